//! What an output format has to provide.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::raw_scan::WriteRawScan;
use super::shards::Sharding;
use super::work_paths::WorkPaths;
use crate::record::{Description, Part, Storage, ZarrVersion};

/// One format of volumes. Where a method takes a `part`, that is `Some` only for a shard that is
/// [written in place](Sharding::InPlace). Any other shard is a volume of its own.
pub(crate) trait VolumeFormat: Sync {
    /// The extensions that ask for it, with the usual one first.
    fn extensions(&self) -> &'static [&'static str];

    /// Whether a volume is a folder, and not a file.
    fn is_folder(&self) -> bool;

    /// Where its shards go, and how they are joined.
    fn sharding(&self) -> Sharding;

    /// Refuses chunks, compression or a version that it does not have.
    fn check_storage(&self, storage: Storage) -> Result<()> {
        check_no_zarr_version(storage)?;
        let option = if storage.is_compressed() { "compress" } else { "chunks" };
        if storage.asks_for_chunks() {
            return Err(Error::usage(
                option,
                "it applies only to HDF5 and Zarr; end `output` in .h5 or .zarr",
            ));
        }
        Ok(())
    }

    /// Whether it can hold a [time series](Description::in_time).
    fn has_time_axis(&self) -> bool {
        false
    }

    /// What to say if the usual viewers cannot open such a volume.
    fn advice_on_viewers(&self, _description: &Description) -> Option<&'static str> {
        None
    }

    /// Starts the partial output afresh if `done` is 0. Otherwise it opens the one that is there,
    /// and fails unless that has its first `done` slices.
    fn open(&self, paths: &WorkPaths, description: &Description, done: usize) -> Result<Box<dyn Store>>;

    /// Whether there is something at the target that only an overwriting run may replace.
    fn is_occupied(&self, target: &Path, part: Option<Part>) -> bool;

    /// The record of a finished output; `None` if it is absent or is not sinoray's.
    fn stored_json(&self, target: &Path, part: Option<Part>) -> Option<String>;

    /// What a finished output with this record has lost since, if anything.
    fn find_loss(&self, target: &Path, description: &Description) -> Option<Loss>;

    /// Removes an unfinished output as far as it can. This runs on the way out of a failure too,
    /// so it has no error of its own.
    fn discard(&self, partial: &Path);

    /// The file beside the target that holds the record, if the format has no room for it.
    fn sidecar(&self, _target: &Path) -> Option<PathBuf> {
        None
    }

    /// The files within the target, or parts beside it, that a new volume may replace or remove.
    fn own_files(&self, _target: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Refuses a volume that would replace other people's files within the target.
    fn check_no_foreign_files(&self, _target: &Path, _description: &Description) -> Result<()> {
        Ok(())
    }

    /// Among how many files beside the target it deals out this volume, if it is asked to.
    fn part_files(&self) -> Option<fn(&Description) -> NonZeroUsize> {
        None
    }

    /// The folder beside the target, if that holds parts which are not the target's.
    fn stray_parts(&self, _target: &Path) -> Option<PathBuf> {
        None
    }

    /// Removes an old output that one rename could not replace, because it has parts.
    fn make_way(&self, _target: &Path) -> Result<()> {
        Ok(())
    }

    /// How to write a raw scan, if the format has room for flats, darks and angles.
    fn raw_scan_writer(&self) -> Option<WriteRawScan> {
        None
    }
}

pub(super) fn check_no_zarr_version(storage: Storage) -> Result<()> {
    if storage.zarr_version != ZarrVersion::default() {
        return Err(Error::usage("zarr_version", "it applies only to Zarr; end `output` in .zarr"));
    }
    Ok(())
}

/// Hears how many of how many pieces are done, and stops the work with an error.
pub(crate) type Pace<'a> = &'a mut dyn FnMut(usize, usize) -> Result<()>;

/// What is missing from a finished output.
pub(crate) enum Loss {
    /// The file of this name in a folder is absent or too short.
    File(String),
    /// The one file ends early, or holds another array than its record says.
    Values,
}

/// The rows of a volume, as little-endian samples of its stored type.
pub(crate) trait ReadRows {
    /// Fills `into` with whole rows, from `row` of `slice` on and perhaps from the following slices.
    fn read(&self, slice: usize, row: usize, into: &mut [u8]) -> Result<()>;
}

/// An unfinished output. Several threads may write to it at once, each to rows of its own.
pub(crate) trait Store: ReadRows + Send + Sync {
    /// Whether [`write`](Self::write) accepts some rows of a slice. Otherwise it gets whole slices.
    fn takes_partial_slices(&self) -> bool;

    /// Writes whole rows, from `row` of `slice` on and perhaps into the following slices.
    fn write(&self, slice: usize, row: usize, bytes: &[u8]) -> Result<()>;

    /// Waits until what has been written would survive a power cut.
    fn flush(&self) -> Result<()>;

    /// Puts all the values in their final form, if they were written in another.
    fn pack(&self, _pace: Pace<'_>) -> Result<()> {
        Ok(())
    }

    /// Completes it with its record, and gives it the target's name.
    fn publish(&self, description: &Description) -> Result<()>;
}
