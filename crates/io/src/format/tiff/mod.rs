//! Grey-level TIFF. It is read here and not by the `tiff` crate, which inverts MinIsWhite data, refuses
//! files without that tag, sees one page of a large ImageJ stack, fails on partial LZW tiles, and
//! cannot read a few rows of a large strip.

mod decode;
mod directory;
mod page;
mod tags;
pub(crate) mod write;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use sinoray_core::{Error, Result, SampleType};

pub(crate) use self::directory::image_description;
use self::page::Page;
use super::frames::{FrameFile, FrameFormat, Frames, SeriesFormat, checked_shape, has_signature};
use super::joined::{check_alike, check_frame_counts};

pub(crate) const EXTENSIONS: &[&str] = &["tif", "tiff", "btf", "tf8"];
/// Classic TIFF and BigTIFF, each in both byte orders.
const SIGNATURES: [&[u8]; 4] = [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"];

#[derive(Debug)]
pub(crate) struct TiffFrames;

impl FrameFormat for TiffFrames {
    fn name(&self) -> &'static str {
        "TIFF"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn recognises(&self, file: &File) -> bool {
        SIGNATURES.iter().any(|signature| has_signature(file, 0, signature))
    }

    fn open(&self, path: &Path) -> Result<FrameFile> {
        Ok(FrameFile::of_pages("TIFF file", self.open_series(&[path.to_owned()], None)?))
    }
}

impl SeriesFormat for TiffFrames {
    fn name(&self) -> &'static str {
        "TIFF"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn open_series(&self, paths: &[PathBuf], _: Option<&str>) -> Result<Arc<dyn Frames>> {
        Ok(Arc::new(TiffStack::open(paths)?))
    }
}

/// The pages of one or more files, all of one size and type.
struct TiffStack {
    pages: Vec<Page>,
}

impl TiffStack {
    fn open(paths: &[PathBuf]) -> Result<Self> {
        let files: Vec<_> = paths.par_iter().map(|path| directory::read_pages(path)).collect();
        // Errors are looked at in order, so that the first bad file is the one that is named.
        let files = files.into_iter().collect::<Result<Vec<_>>>()?;
        check_frame_counts(paths.iter().map(PathBuf::as_path).zip(files.iter().map(Vec::len)))?;
        let pages = files.concat();
        let Some(first) = pages.first() else {
            return Err(Error::Empty { what: "TIFF files" });
        };
        check_alike(&Vec::from_iter(
            pages.iter().map(|page| (page.path.as_path(), page.shape, page.sample_type)),
        ))?;
        let [rows, columns] = first.shape;
        checked_shape(&first.path, &[pages.len() as u64, rows as u64, columns as u64])?;
        Ok(Self { pages })
    }
}

impl Frames for TiffStack {
    fn shape(&self) -> [usize; 3] {
        let [rows, columns] = self.pages[0].shape;
        [self.pages.len(), rows, columns]
    }

    fn sample_type(&self) -> SampleType {
        self.pages[0].sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        // The pages of a series are nearly always alike, and a wrong guess costs only time.
        let first = self.pages[0].packed_rows();
        let last = self.pages[self.pages.len() - 1].packed_rows();
        first.max(last).map(|rows| [1, rows])
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let mut buffers = into.chunks_mut(rows.len() * self.row_bytes());
        // Files are opened as they are needed, since a series may have more than a process can hold open.
        for pages in self.pages[frames].chunk_by(|a, b| Arc::ptr_eq(&a.path, &b.path)) {
            let path = &*pages[0].path;
            let file = File::open(path).map_err(|error| Error::io(path, error))?;
            for (page, buffer) in pages.iter().zip(&mut buffers) {
                page.read(&file, rows.clone(), buffer)?;
            }
        }
        Ok(())
    }
}
