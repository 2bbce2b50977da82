//! The files of a volume in parts. `x.h5` is a virtual dataset over `x.h5.parts/part_00.h5` and on.
//!
//! Slices are dealt out to the parts in turn, because those that are written at the same time are
//! neighbours. Each part is a volume of its own, with a record of its own slices.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::nexus::SourceFile;
use super::{holds_values, stored_record};
use crate::disk::{beside, names_in, remove_if_there};
use crate::output::driver::Loss;
use crate::record::Description;

/// As many threads as this write at once.
const MAX_PARTS: usize = 32;
/// A reader keeps all parts of all shards open, and may usually have 1024 open files.
const MAX_PARTS_OF_ALL_SHARDS: usize = 512;

/// How many parts a new volume or shard gets.
pub(super) fn count_for(description: &Description) -> NonZeroUsize {
    let shards = description.part().map_or(1, |shard| shard.count());
    let count = MAX_PARTS.min(MAX_PARTS_OF_ALL_SHARDS / shards).min(description.shape[0]);
    NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN)
}

/// The folder with the parts of a master file, finished or not.
pub(super) fn folder(master: &Path) -> PathBuf {
    beside(master, "parts")
}

fn name(index: usize) -> String {
    format!("part_{index:02}.h5")
}

pub(super) fn path(master: &Path, index: usize) -> PathBuf {
    folder(master).join(name(index))
}

/// The parts that are there. Their folder may hold other people's files too.
pub(super) fn present(master: &Path) -> Vec<PathBuf> {
    let names = names_in(&folder(master));
    let is_there = |&index: &usize| names.iter().any(|other| *other == *name(index));
    (0..MAX_PARTS).filter(is_there).map(|index| path(master, index)).collect()
}

/// Removes the parts, and their folder if that empties it.
pub(super) fn remove(master: &Path) -> Result<()> {
    let parts = present(master);
    parts.iter().try_for_each(|part| remove_if_there(part))?;
    let _ = fs::remove_dir(folder(master));
    Ok(())
}

/// The records of a volume's parts, in order.
pub(super) fn descriptions(whole: &Description) -> Vec<Description> {
    let count = whole.part_files.map_or(0, usize::from).min(whole.detector_rows.len());
    let mut parts = Vec::new();
    for index in 0..count {
        let mut part = whole.clone();
        part.detector_rows = whole.detector_rows[index..].iter().step_by(count).copied().collect();
        part.shape[0] = part.detector_rows.len();
        part.shard = None;
        part.part_files = None;
        parts.push(part);
    }
    parts
}

/// The parts as their master refers to them. The paths are relative, so that the set can be moved.
pub(super) fn sources(master: &Path, parts: &[Description]) -> Result<Vec<SourceFile>> {
    let Some(master_name) = master.file_name().and_then(|name| name.to_str()) else {
        return Err(Error::file(master, "a volume in parts cannot have a name that is not Unicode"));
    };
    let source = |(index, part): (usize, &Description)| SourceFile {
        path: path(master_name.as_ref(), index).display().to_string(),
        first_slice: index,
        step: parts.len(),
        slices: part.shape[0],
    };
    Ok(parts.iter().enumerate().map(source).collect())
}

/// Whether a file is this very part, and has its full length.
pub(super) fn is_whole(path: &Path, part: &Description) -> bool {
    stored_record(path).is_some_and(|record| record.to_json() == part.to_json())
        && holds_values(path, part).unwrap_or(false)
}

/// The first of the `files` that a master refers to which is absent, damaged or another volume's.
pub(super) fn find_loss(files: &[PathBuf], whole: &Description) -> Option<Loss> {
    let parts = descriptions(whole);
    if files.len() != parts.len() {
        return Some(Loss::Values);
    }
    let (lost, _) = files.iter().zip(&parts).find(|(file, part)| !is_whole(file, part))?;
    Some(Loss::File(lost.file_name()?.display().to_string()))
}
