//! A volume as one HDF5 file. Its whole structure is written first, around contiguous values.
//! Threads then write those directly, and a killed run leaves the structure whole.
//! A volume in [`parts`] is several such files, and one with chunks is a [copy](chunked) of one.

mod chunked;
mod exchange;
mod nexus;
mod part_store;
mod parts;
mod write;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use self::nexus::{RECORD, SourceFile, VOLUME, Values, values_name};
use self::part_store::PartStore;
use super::contiguous::{self, ContiguousFile, Envelope};
use super::driver::{Loss, Pace, Store, VolumeFormat, check_no_zarr_version};
use super::raw_scan::WriteRawScan;
use super::shards::{LinkedShard, LinkedVolume, Sharding};
use super::work_paths::WorkPaths;
use crate::disk::{name_is_taken, remove_if_there, rename};
use crate::format::hdf5::{self, Dataset, DatasetFrames, Hdf5, guarded};
use crate::format::samples::Aligned;
use crate::record::{Description, Part, Storage, StoredType};

pub(super) struct Hdf5Volume;

impl VolumeFormat for Hdf5Volume {
    fn extensions(&self) -> &'static [&'static str] {
        hdf5::EXTENSIONS
    }

    fn is_folder(&self) -> bool {
        false
    }

    fn sharding(&self) -> Sharding {
        Sharding::Linked(&Self)
    }

    fn check_storage(&self, storage: Storage) -> Result<()> {
        check_no_zarr_version(storage)
    }

    fn open(&self, paths: &WorkPaths, description: &Description, done: usize) -> Result<Box<dyn Store>> {
        if done == 0 {
            parts::remove(&paths.partial)?;
        }
        match description.part_files {
            Some(_) => Ok(Box::new(PartStore::open(paths, description, done)?)),
            None => contiguous::open(&Self, paths, description, done),
        }
    }

    fn is_occupied(&self, target: &Path, _: Option<Part>) -> bool {
        name_is_taken(target)
    }

    fn stored_json(&self, target: &Path, _: Option<Part>) -> Option<String> {
        Hdf5::open(target).ok()?.dataset(RECORD).ok()?.text()
    }

    fn find_loss(&self, target: &Path, description: &Description) -> Option<Loss> {
        let Ok(values) = open_values(target, description) else { return Some(Loss::Values) };
        if description.part_files.is_some() {
            return parts::find_loss(&values.source_files(), description);
        }
        let is_whole = if values.is_virtual() {
            has_shards(target, description)
        } else {
            holds_values(target, description)
        };
        match is_whole {
            Ok(true) => None,
            Ok(false) | Err(_) => Some(Loss::Values),
        }
    }

    fn discard(&self, partial: &Path) {
        let _ = parts::remove(partial);
        contiguous::discard(&chunked::path(partial));
        contiguous::discard(partial);
    }

    fn own_files(&self, target: &Path) -> Vec<PathBuf> {
        parts::present(target)
    }

    fn check_no_foreign_files(&self, target: &Path, description: &Description) -> Result<()> {
        let folder = parts::folder(target);
        let is_in_the_way = folder.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
        if description.part_files.is_some() && is_in_the_way {
            return Err(Error::file(&folder, "the parts go there, but it is a file or a link; move it away"));
        }
        Ok(())
    }

    fn part_files(&self) -> Option<fn(&Description) -> NonZeroUsize> {
        Some(parts::count_for)
    }

    fn stray_parts(&self, target: &Path) -> Option<PathBuf> {
        let are_stray = !parts::present(target).is_empty()
            && stored_record(target).is_none_or(|record| record.part_files.is_none());
        are_stray.then(|| parts::folder(target))
    }

    /// The master goes first, so that it is never found without its parts.
    fn make_way(&self, target: &Path) -> Result<()> {
        if !parts::present(target).is_empty() {
            remove_if_there(target)?;
        }
        parts::remove(target)
    }

    fn raw_scan_writer(&self) -> Option<WriteRawScan> {
        Some(exchange::write_raw_scan)
    }
}

fn stored_record(path: &Path) -> Option<Description> {
    Description::from_json(&Hdf5Volume.stored_json(path, None)?).ok()
}

fn open_values(path: &Path, description: &Description) -> Result<Dataset> {
    Hdf5::open(path)?.dataset(values_name(description))
}

/// Whether a file has values of this shape and type, up to the last.
fn holds_values(path: &Path, description: &Description) -> Result<bool> {
    if !description.storage.is_compressed() && contiguous::find_loss(path, 0, description).is_some() {
        return Ok(false);
    }
    let volume = open_values(path, description)?;
    let lengths = description.shape.map(|length| length as u64);
    if volume.lengths != lengths || volume.sample_type != Some(description.sample_type) {
        return Ok(false);
    }
    let size = description.sample_type.size();
    let last = lengths.map(|length| length.saturating_sub(1));
    volume.read_box(&last, &[1; 3], size, Aligned::new(size)?.bytes())?;
    Ok(true)
}

/// Whether a merged volume has this shape, and each shard that it refers to is there and whole.
fn has_shards(path: &Path, description: &Description) -> Result<bool> {
    let volume = DatasetFrames::new(open_values(path, description)?)?.dataset;
    for shard in volume.source_files() {
        let Some(record) = stored_record(&shard) else { return Ok(false) };
        let is_whole = match record.part_files {
            Some(_) => Hdf5Volume.find_loss(&shard, &record).is_none(),
            None => holds_values(&shard, &record)?,
        };
        if !is_whole || !record.whole().differences(description).is_empty() {
            return Ok(false);
        }
    }
    Ok(volume.lengths == description.shape.map(|length| length as u64))
}

impl Envelope for Hdf5Volume {
    fn begin(&self, partial: &Path, description: &Description) -> Result<u64> {
        let stored_type = StoredType::of(description.sample_type)?;
        guarded(partial, || {
            nexus::create(partial, description, stored_type, &Values::Contiguous)?.close_no_sync()
        })?;
        self.resume(partial, description)
    }

    fn resume(&self, partial: &Path, description: &Description) -> Result<u64> {
        let name = values_name(description);
        let place = hdf5::contiguous_bytes(partial, name)?;
        if place.end - place.start != description.bytes() {
            let cause =
                format!("{name} has another size than its record says; start again with `overwrite=true`");
            return Err(Error::file(partial, cause));
        }
        Ok(place.start)
    }

    fn complete(&self, _: &ContiguousFile, _: &Description) -> Result<()> {
        Ok(())
    }

    fn pack(&self, file: &ContiguousFile, description: &Description, pace: Pace<'_>) -> Result<()> {
        if description.storage.asks_for_chunks() { chunked::copy(file, description, pace) } else { Ok(()) }
    }

    fn move_into_place(&self, partial: &Path, target: &Path, description: &Description) -> Result<()> {
        self.make_way(target)?;
        if description.storage.asks_for_chunks() {
            return rename(&chunked::path(partial), target).and_then(|()| remove_if_there(partial));
        }
        rename(partial, target)
    }
}

/// A merged volume is a virtual dataset.
impl LinkedVolume for Hdf5Volume {
    fn create(&self, path: &Path, whole: &Description, shards: &[LinkedShard]) -> Result<()> {
        let stored_type = StoredType::of(whole.sample_type)?;
        let mut sources = Vec::new();
        let mut first_slice = 0;
        for shard in shards {
            sources.push(SourceFile { path: shard.path.clone(), first_slice, step: 1, slices: shard.slices });
            first_slice += shard.slices;
        }
        guarded(path, || nexus::create(path, whole, stored_type, &Values::In(&sources))?.close())
    }

    fn recognises(&self, path: &Path) -> bool {
        let Ok(file) = Hdf5::open(path) else { return false };
        let has_record = file.dataset(RECORD).is_ok_and(|record| record.text().is_some());
        // The master of parts is virtual too, but nothing could make it again.
        let has_parts = stored_record(path).is_some_and(|record| record.part_files.is_some());
        has_record && !has_parts && file.dataset(VOLUME).is_ok_and(|volume| volume.is_virtual())
    }
}
