//! A volume on disk, whichever program wrote it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use ndarray::Array3;
use sinoray_core::{Cancel, Error, Layout, Remark, Result, WarningCode};

use super::detect;
use super::notes::{Note, as_notes};
use super::role::Role;
use super::series::listing::ALL_READY;
use super::sinograms::Sinograms;
use crate::output::Format;
use crate::record::Description;
use crate::volume::{check_parts, check_shards, stored_description};

/// Slices in any of the formats that scans may have.
pub struct StoredVolume {
    format: String,
    slices: Sinograms,
    /// The slices and the rows that can only be decoded together.
    packed_unit: [usize; 2],
    description: Option<Description>,
    remarks: Vec<Remark>,
    /// The remarks again, since [`StoredVolume::notes`] lends them out.
    notes: Vec<Note>,
    files: Vec<PathBuf>,
}

impl StoredVolume {
    /// Opens a file, a folder of TIFF files or a glob of them. A 2D array is one slice.
    pub fn open(input: &Path, dataset: Option<String>) -> Result<Self> {
        // Any folder is read as a series, so one that lacks a shard would just seem to have fewer slices.
        check_shards(input, Format::Folder.driver())?;
        // A file's record describes its volume, and not whichever dataset the user names.
        let description = if dataset.is_none() { stored_description(input) } else { None };
        if let Some(description) = &description {
            check_parts(input, description)?;
        }
        let contents = detect::open(input, dataset.as_deref(), None, ALL_READY)?.finished()?;
        if contents.dimensions < 2 {
            return Err(Error::file(input, "expected a slice or a volume, but the array has one dimension"));
        }
        let looks_like_scan = Role::ALL.into_iter().any(|role| contents.has_references(role));
        let shape = contents.frames.shape();
        // Where the slices are just those of the record, gaps in their numbers are no news.
        let is_as_recorded = description.as_ref().is_some_and(|description| description.shape == shape);
        let mut remarks = if is_as_recorded { Vec::new() } else { contents.remarks };
        if looks_like_scan {
            let text = "it has flats or darks, so it looks like a scan and not a volume";
            remarks.push(Remark::warning(WarningCode::LooksLikeScan, text));
        }
        Ok(Self {
            format: contents.summary,
            packed_unit: contents.frames.packed_unit().unwrap_or([1, 1]),
            slices: Sinograms::new(contents.frames, Layout::Sinograms, (0..shape[1]).collect()),
            description,
            notes: as_notes(&remarks),
            remarks,
            files: contents.files,
        })
    }

    /// Slices, rows and columns.
    pub fn shape(&self) -> [usize; 3] {
        self.slices.shape()
    }

    /// The slices and the rows that can only be decoded together, and so should be read together.
    #[doc(hidden)]
    pub fn packed_unit(&self) -> [usize; 2] {
        self.packed_unit
    }

    /// Its record, if sinoray wrote it.
    pub fn description(&self) -> Option<&Description> {
        self.description.as_ref()
    }

    /// What was assumed, left out or found doubtful.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// [`notes`](Self::notes) with their codes, for any front end.
    #[doc(hidden)]
    pub fn remarks(&self) -> Vec<Remark> {
        self.remarks.clone()
    }

    /// Every file that it is read from.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// What kind of file or folder it is, in a few words.
    pub fn format(&self) -> &str {
        &self.format
    }

    /// Decodes a compressed volume once, if reading it slice by slice would do so many times. It is kept in files in
    /// `folder`. Decoding takes about `memory` bytes, and reports how many of how many pieces are done.
    pub fn unpack(
        &mut self,
        folder: &Path,
        memory: u64,
        cancel: &Cancel,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<()> {
        if self.packed_unit[0] > 1 {
            self.slices = self.slices.unpack(
                &Vec::from_iter(0..self.shape()[0]),
                Some(folder),
                memory,
                cancel,
                progress,
            )?;
            self.packed_unit = [1, 1];
        }
        Ok(())
    }

    /// Some slices. Integers that sinoray wrote become the values that they stand for.
    pub fn read(&self, slices: Range<usize>) -> Result<Array3<f32>> {
        self.read_rows(slices, 0..self.shape()[1])
    }

    /// The same for only some rows of each slice.
    pub fn read_rows(&self, slices: Range<usize>, rows: Range<usize>) -> Result<Array3<f32>> {
        let mut values = self.slices.views_to_array(&Vec::from_iter(slices), rows)?;
        if let Some(description) = &self.description
            && description.sample_type == self.slices.sample_type()
            && let Some((offset, step)) = description.offset_and_step()
        {
            values.par_mapv_inplace(|level| (offset + step * f64::from(level)) as f32);
        }
        Ok(values)
    }
}
