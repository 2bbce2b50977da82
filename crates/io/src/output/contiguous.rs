//! A volume in one file whose values are one contiguous run, as in `.npy`, TIFF and HDF5.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::driver::{Loss, Pace, ReadRows, Store};
use super::tmpfs::TmpfsWriter;
use super::work_paths::WorkPaths;
use crate::disk::{copy_permissions, file_length, make_writable, remove_if_there, rename};
use crate::record::Description;

pub(super) struct ContiguousFile {
    pub path: PathBuf,
    file: File,
    /// The offset of the first value.
    start: u64,
    slice_bytes: usize,
    row_bytes: usize,
}

impl ContiguousFile {
    pub fn new(path: &Path, file: File, start: u64, description: &Description) -> Self {
        Self {
            path: path.into(),
            file,
            start,
            slice_bytes: description.slice_bytes(),
            row_bytes: description.row_bytes(),
        }
    }

    /// Opens a finished file for reading.
    pub fn open_finished(path: &Path, start: u64, description: &Description) -> Result<Box<dyn ReadRows>> {
        let file = File::open(path).map_err(|error| Error::io(path, error))?;
        Ok(Box::new(Self::new(path, file, start, description)))
    }

    pub fn offset(&self, slice: usize, row: usize) -> u64 {
        self.start + (slice * self.slice_bytes + row * self.row_bytes) as u64
    }

    pub fn read_at(&self, into: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(into, offset).map_err(|error| Error::io(&self.path, error))
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(|error| Error::io(&self.path, error))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|error| Error::io(&self.path, error))
    }
}

impl ReadRows for ContiguousFile {
    fn read(&self, slice: usize, row: usize, into: &mut [u8]) -> Result<()> {
        self.read_at(into, self.offset(slice, row))
    }
}

/// What a format puts around the contiguous values.
pub(super) trait Envelope: Send + Sync {
    /// Writes what must exist before the values, and gives their offset. There is no file yet.
    fn begin(&self, partial: &Path, description: &Description) -> Result<u64>;

    /// The offset of the values in a file that an earlier run began. It changes nothing.
    fn resume(&self, partial: &Path, description: &Description) -> Result<u64>;

    /// Writes the rest, once all the values are there.
    fn complete(&self, file: &ContiguousFile, description: &Description) -> Result<()>;

    /// See [`Store::pack`].
    fn pack(&self, _file: &ContiguousFile, _description: &Description, _pace: Pace<'_>) -> Result<()> {
        Ok(())
    }

    /// Gives the complete file the target's name, together with anything that goes beside it.
    fn move_into_place(&self, partial: &Path, target: &Path, _description: &Description) -> Result<()> {
        rename(partial, target)
    }
}

struct ContiguousStore {
    envelope: &'static dyn Envelope,
    partial: ContiguousFile,
    tmpfs: Option<TmpfsWriter>,
    target: PathBuf,
    description: Description,
}

/// Starts the partial file afresh, or with `done` slices opens the one that is there.
pub(super) fn open(
    envelope: &'static dyn Envelope,
    paths: &WorkPaths,
    description: &Description,
    done: usize,
) -> Result<Box<dyn Store>> {
    let path = &paths.partial;
    let failed = |error| Error::io(path, error);
    let is_new = done == 0;
    let start = if is_new {
        remove_if_there(path)?;
        envelope.begin(path, description)?
    } else {
        // It may have the permissions of a read-only target.
        make_writable(path);
        envelope.resume(path, description)?
    };
    let file =
        File::options().read(true).write(true).create(is_new).truncate(false).open(path).map_err(failed)?;
    // The successor of a private volume is private before it holds any values.
    copy_permissions(&paths.target, path);
    let partial = ContiguousFile::new(path, file, start, description);
    if !is_new && partial.file.metadata().map_err(failed)?.len() < partial.offset(done, 0) {
        let cause = "it is shorter than its resume record says; start again with `overwrite=true`";
        return Err(Error::file(path, cause));
    }
    let tmpfs = TmpfsWriter::new(&partial.file, start + description.bytes());
    Ok(Box::new(ContiguousStore {
        envelope,
        partial,
        tmpfs,
        target: paths.target.clone(),
        description: description.clone(),
    }))
}

/// A loss, if the file is too short for values that begin at `start`.
pub(super) fn find_loss(path: &Path, start: u64, description: &Description) -> Option<Loss> {
    let is_whole = file_length(path).is_some_and(|length| length >= start + description.bytes());
    if is_whole { None } else { Some(Loss::Values) }
}

pub(super) fn discard(partial: &Path) {
    let _ = remove_if_there(partial);
}

impl ReadRows for ContiguousStore {
    fn read(&self, slice: usize, row: usize, into: &mut [u8]) -> Result<()> {
        self.partial.read(slice, row, into)
    }
}

impl Store for ContiguousStore {
    fn takes_partial_slices(&self) -> bool {
        true
    }

    fn write(&self, slice: usize, row: usize, bytes: &[u8]) -> Result<()> {
        let offset = self.partial.offset(slice, row);
        let written = self.tmpfs.as_ref().map_or(0, |tmpfs| tmpfs.write(&self.partial.file, bytes, offset));
        self.partial.write_at(&bytes[written..], offset + written as u64)
    }

    fn flush(&self) -> Result<()> {
        self.partial.sync()
    }

    fn pack(&self, pace: Pace<'_>) -> Result<()> {
        self.envelope.pack(&self.partial, &self.description, pace)
    }

    fn publish(&self, description: &Description) -> Result<()> {
        self.envelope.complete(&self.partial, description)?;
        self.partial.sync()?;
        copy_permissions(&self.target, &self.partial.path);
        self.envelope.move_into_place(&self.partial.path, &self.target, description)
    }
}
