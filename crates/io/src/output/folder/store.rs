//! Writing the slices of a folder, and moving them to their place.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::manifest::{
    MANIFEST, is_slice_name, manifest_name, own_rows, parts, record, records, slice_name, slice_names,
};
use super::moving::{self, UNMOVED_LIST};
use crate::disk::{
    beside, copy_permissions, create_folder, file_length, names_in, remove_if_there, rename, replace,
    sync_folder, write_afresh,
};
use crate::format::tiff::write::{DATA_START, Pages};
use crate::output::driver::{ReadRows, Store};
use crate::output::imagej;
use crate::output::work_paths::WorkPaths;
use crate::record::{Description, Part};

pub(super) struct FolderStore {
    target: PathBuf,
    partial: PathBuf,
    /// These number the files.
    detector_rows: Vec<usize>,
    slice_bytes: usize,
    row_bytes: usize,
    /// What goes before the pixels, which is the same in every file.
    header: Vec<u8>,
    /// What goes after them, and where.
    directory: Vec<u8>,
    directory_start: u64,
}

/// Removes an unfinished run's files, and the folder if that empties it.
pub(super) fn discard(partial: &Path) {
    for name in names_in(partial) {
        let Some(name) = name.to_str() else { continue };
        let path = partial.join(name);
        if name.starts_with(MANIFEST) && name.ends_with(".partial") && path.is_dir() {
            // Release 0.1.0 leaves this folder if it is killed while it writes the manifest.
            let _ = fs::remove_dir_all(path);
        } else if name.starts_with(MANIFEST) || name == UNMOVED_LIST || is_slice_name(name) {
            let _ = fs::remove_file(path);
        }
    }
    let _ = fs::remove_dir(partial);
}

/// The record as each slice holds it. tifffile takes `shape` for the shape of the file, so that key
/// states the slice's own.
fn slice_json(description: &Description) -> String {
    let [slices, rows, columns] = description.shape;
    let both_shapes = format!("\"shape\":[{rows},{columns}],\"volume_shape\":[{slices},");
    description.to_json().replacen(&format!("\"shape\":[{slices},"), &both_shapes, 1)
}

impl FolderStore {
    pub fn open(paths: &WorkPaths, description: &Description, done: usize) -> Result<Self> {
        if done == 0 {
            discard(&paths.partial);
        }
        create_folder(&paths.partial)?;
        let descriptions =
            Vec::from_iter([slice_json(description)].into_iter().chain(imagej::calibration(description, 1)));
        let store = Self::new(paths, description, &descriptions);
        let Err(error) = store.check_finished_slices(done) else { return Ok(store) };
        // A run of release 0.1.0 goes on as it began, with the record alone.
        let older = Self::new(paths, description, &descriptions[..1]);
        older.check_finished_slices(done).map(|()| older).map_err(|_| error)
    }

    fn new(paths: &WorkPaths, description: &Description, descriptions: &[String]) -> Self {
        let [_, rows, columns] = description.shape;
        let pages = Pages {
            shape: [1, rows, columns],
            sample_type: description.sample_type,
            descriptions,
            pixel_size_cm: description.voxel_size_cm,
        };
        Self {
            target: paths.target.clone(),
            partial: paths.partial.clone(),
            detector_rows: description.detector_rows.clone(),
            slice_bytes: description.slice_bytes(),
            row_bytes: description.row_bytes(),
            header: pages.padded_header(pages.is_big()),
            directory: pages.directories(pages.is_big()),
            directory_start: pages.directories_start(),
        }
    }

    fn check_finished_slices(&self, done: usize) -> Result<()> {
        let expected_length = self.directory_start + self.directory.len() as u64;
        for slice in 0..done {
            let path = self.finished_slice(slice);
            let is_whole = file_length(&path) == Some(expected_length);
            // In the target, an older volume's slice may have the same name and length.
            if !is_whole || !(path.starts_with(&self.partial) || self.has_own_record(&path)) {
                let cause = "this finished slice is missing or damaged; start again with `overwrite=true`";
                return Err(Error::file(&self.partial.join(slice_name(self.detector_rows[slice])), cause));
            }
        }
        Ok(())
    }

    fn has_own_record(&self, path: &Path) -> bool {
        let mut directory = vec![0; self.directory.len()];
        let outcome =
            File::open(path).and_then(|file| file.read_exact_at(&mut directory, self.directory_start));
        outcome.is_ok() && directory == self.directory
    }

    /// A finished slice is in the partial folder, unless a run was killed while it moved them.
    fn finished_slice(&self, slice: usize) -> PathBuf {
        let name = slice_name(self.detector_rows[slice]);
        let folder = if self.partial.join(&name).exists() { &self.partial } else { &self.target };
        folder.join(name)
    }

    fn write_slice(&self, path: &Path, pixels: &[u8]) -> io::Result<()> {
        let mut file = File::create(path)?;
        file.write_all(&self.header)?;
        file.write_all(pixels)?;
        file.write_all_at(&self.directory, self.directory_start)?;
        file.sync_data()
    }

    /// Marks the target as a mix, and removes what the new slices will not replace: the old manifests,
    /// and the slices of other rows. A shard removes only what was its own.
    fn make_way(&self, part: Option<Part>) -> Result<()> {
        let target = &self.target;
        let replaced = if part.is_some() { vec![part] } else { parts(target) };
        let mut rows: BTreeSet<usize> = replaced.iter().flat_map(|&old| own_rows(target, old)).collect();
        rows.extend(&self.detector_rows);
        moving::begin(target, part, &self.partial, &rows)?;

        for old in replaced {
            if record(target, old).is_some() {
                remove_if_there(&target.join(manifest_name(old)))?;
            }
            if old != part {
                moving::end(target, old)?;
            }
        }
        let rows_of_others = records(target).flat_map(|(_, record)| record.detector_rows);
        let kept: BTreeSet<usize> = rows_of_others.chain(self.detector_rows.iter().copied()).collect();
        for &row in rows.difference(&kept) {
            remove_if_there(&target.join(slice_name(row)))?;
        }
        Ok(())
    }
}

impl ReadRows for FolderStore {
    fn read(&self, slice: usize, row: usize, into: &mut [u8]) -> Result<()> {
        let mut offset = row * self.row_bytes;
        let mut slice = slice;
        let mut rest = into;
        while !rest.is_empty() {
            let (in_this_slice, after) = rest.split_at_mut(rest.len().min(self.slice_bytes - offset));
            let path = self.finished_slice(slice);
            let failed = |error| Error::io(&path, error);
            let file = File::open(&path).map_err(failed)?;
            file.read_exact_at(in_this_slice, DATA_START + offset as u64).map_err(failed)?;
            offset = 0;
            slice += 1;
            rest = after;
        }
        Ok(())
    }
}

impl Store for FolderStore {
    fn takes_partial_slices(&self) -> bool {
        false
    }

    fn write(&self, slice: usize, row: usize, bytes: &[u8]) -> Result<()> {
        assert_eq!(row, 0, "a folder is given whole slices");
        for (&detector_row, pixels) in self.detector_rows[slice..].iter().zip(bytes.chunks(self.slice_bytes))
        {
            let path = self.partial.join(slice_name(detector_row));
            self.write_slice(&path, pixels).map_err(|error| Error::io(&path, error))?;
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        // Each file is synced as it is written.
        sync_folder(&self.partial);
        Ok(())
    }

    /// A new folder appears in one step. In an existing one, which may hold other people's files,
    /// the slices move one by one and the manifest last, and a resumed run finishes the move.
    fn publish(&self, description: &Description) -> Result<()> {
        let manifest = self.partial.join(MANIFEST);
        let unfinished_manifest = beside(&manifest, "partial");
        write_afresh(&unfinished_manifest, format!("{}\n", description.to_json()).as_bytes())?;
        replace(&unfinished_manifest, &manifest)?;
        if !self.target.exists() {
            return rename(&self.partial, &self.target);
        }
        let part = description.part();
        let moved_manifest = self.target.join(manifest_name(part));
        copy_permissions(&moved_manifest, &manifest);
        self.make_way(part)?;
        for name in slice_names(description) {
            let unmoved = self.partial.join(&name);
            if unmoved.exists() {
                replace(&unmoved, &self.target.join(name))?;
            }
        }
        rename(&manifest, &moved_manifest)?;
        sync_folder(&self.target);
        moving::end(&self.target, part)?;
        discard(&self.partial);
        Ok(())
    }
}
