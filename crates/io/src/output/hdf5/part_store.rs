//! Writing the parts of a volume, and moving them to their place.

use std::fs::File;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::nexus::{self, SourceFile, Values};
use super::{Hdf5Volume, parts};
use crate::disk::{
    copy_permissions, create_folder, folder_of, make_writable, remove_if_there, rename, sync_folder,
    write_afresh,
};
use crate::format::hdf5::guarded;
use crate::output::contiguous::{ContiguousFile, Envelope};
use crate::output::driver::{ReadRows, Store};
use crate::output::work_paths::WorkPaths;
use crate::record::{Description, StoredType};

pub(super) struct PartStore {
    paths: WorkPaths,
    files: Vec<ContiguousFile>,
    sources: Vec<SourceFile>,
    slice_bytes: usize,
    row_bytes: usize,
}

impl PartStore {
    /// With `done` of 0, no earlier run's files may be left.
    pub fn open(paths: &WorkPaths, description: &Description, done: usize) -> Result<Self> {
        let descriptions = parts::descriptions(description);
        let sources = parts::sources(&paths.target, &descriptions)?;
        if done == 0 {
            // The master stays empty until the end, so that no program takes it for a volume.
            write_afresh(&paths.partial, &[])?;
            create_folder(&parts::folder(&paths.partial))?;
        }
        let mut files = Vec::new();
        for (index, part) in descriptions.iter().enumerate() {
            let mut path = parts::path(&paths.partial, index);
            // A run that was killed as it published has moved some parts already.
            if done == description.shape[0] && !path.exists() {
                path = parts::path(&paths.target, index);
            }
            let start = if done == 0 { Hdf5Volume.begin(&path, part)? } else { resume(&path, part)? };
            let opened = File::options().read(true).write(true).open(&path);
            let file = opened.map_err(|error| Error::io(&path, error))?;
            // The successor of a private volume is private before it holds any values.
            copy_permissions(&paths.target, &path);
            files.push(ContiguousFile::new(&path, file, start, part));
        }
        sync_folder(&parts::folder(&paths.partial));
        Ok(Self {
            paths: paths.clone(),
            files,
            sources,
            slice_bytes: description.slice_bytes(),
            row_bytes: description.row_bytes(),
        })
    }

    /// The part that has a slice, and the slice's number there.
    fn place(&self, slice: usize) -> (&ContiguousFile, usize) {
        (&self.files[slice % self.files.len()], slice / self.files.len())
    }

    fn write_master(&self, description: &Description) -> Result<()> {
        let master = &self.paths.partial;
        let stored_type = StoredType::of(description.sample_type)?;
        // An earlier run may have given it the permissions of a read-only target.
        make_writable(master);
        guarded(master, || {
            nexus::create(master, description, stored_type, &Values::In(&self.sources))?.close()
        })?;
        copy_permissions(&self.paths.target, master);
        Ok(())
    }
}

/// The offset of the values in a part that an earlier run began.
fn resume(path: &Path, part: &Description) -> Result<u64> {
    if !parts::is_whole(path, part) {
        return Err(Error::file(path, "this part is missing or damaged; start again with `overwrite=true`"));
    }
    make_writable(path);
    Hdf5Volume.resume(path, part)
}

impl ReadRows for PartStore {
    fn read(&self, slice: usize, row: usize, into: &mut [u8]) -> Result<()> {
        let left_in_slice = self.slice_bytes - row * self.row_bytes;
        let (first, rest) = into.split_at_mut(left_in_slice.min(into.len()));
        let (file, number) = self.place(slice);
        file.read(number, row, first)?;
        for (slice, into) in (slice + 1..).zip(rest.chunks_mut(self.slice_bytes)) {
            let (file, number) = self.place(slice);
            file.read(number, 0, into)?;
        }
        Ok(())
    }
}

impl Store for PartStore {
    /// Threads that shared a slice would take turns at its file.
    fn takes_partial_slices(&self) -> bool {
        false
    }

    fn write(&self, slice: usize, row: usize, bytes: &[u8]) -> Result<()> {
        assert_eq!(row, 0, "parts are given whole slices");
        for (slice, values) in (slice..).zip(bytes.chunks(self.slice_bytes)) {
            let (file, number) = self.place(slice);
            file.write_at(values, file.offset(number, 0))?;
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.files.iter().try_for_each(ContiguousFile::sync)
    }

    /// The old master goes first and the new one comes last, so that neither is ever found with the
    /// other's parts. A resumed run finishes the move.
    fn publish(&self, description: &Description) -> Result<()> {
        let WorkPaths { target, partial, .. } = &self.paths;
        self.write_master(description)?;
        remove_if_there(target)?;
        sync_folder(folder_of(target));
        create_folder(&parts::folder(target))?;
        let own: Vec<PathBuf> = (0..self.files.len()).map(|index| parts::path(target, index)).collect();
        for old in parts::present(target).iter().filter(|old| !own.contains(old)) {
            remove_if_there(old)?;
        }
        for (index, moved) in own.iter().enumerate() {
            let unmoved = parts::path(partial, index);
            if unmoved.exists() {
                rename(&unmoved, moved)?;
            }
        }
        sync_folder(&parts::folder(target));
        parts::remove(partial)?;
        rename(partial, target)
    }
}
