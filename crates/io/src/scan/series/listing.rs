//! The files and folders that a path stands for.

use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use crate::disk::{has_extension, or_current_folder};
use crate::format::{series_format_of, tiff};

/// A message names so many files.
const MAX_NAMED: usize = 10;

/// Says whether a file of frames may be read. One that is still being written is passed over.
pub(in crate::scan) type IsReady<'a> = &'a dyn Fn(&Path) -> bool;

/// For a scan that is finished.
pub(in crate::scan) const ALL_READY: IsReady<'static> = &|_| true;

pub(super) fn is_tiff(path: &Path) -> bool {
    has_extension(path, tiff::EXTENSIONS)
}

pub(in crate::scan) fn is_glob(path: &Path) -> bool {
    !path.exists() && path.to_string_lossy().contains(['*', '?', '['])
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// The entries of a folder that are not hidden, in order.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let failed = |error| Error::io(folder, error);
    let mut paths = Vec::new();
    for entry in or_current_folder(folder).read_dir().map_err(failed)? {
        paths.push(folder.join(entry.map_err(failed)?.file_name()));
    }
    paths.retain(|path| !is_hidden(path));
    paths.sort();
    Ok(paths)
}

/// The files in a folder, or that match a glob, which could belong to a series.
pub(super) fn frame_files(place: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = if is_glob(place) {
        let matches = glob::glob(&place.to_string_lossy())
            .map_err(|error| Error::file(place, format!("it is not a valid glob ({error})")))?;
        matches.flatten().collect()
    } else {
        entries(place)?
    };
    paths.retain(|path| series_format_of(path).is_some() && !is_hidden(path) && !path.is_dir());
    Ok(paths)
}

/// The folders in a folder. One that cannot be read has none.
pub(super) fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let Ok(mut paths) = entries(folder) else { return Vec::new() };
    // The name is tested first, which spares a system call for each of thousands of frames.
    paths.retain(|path| series_format_of(path).is_none() && path.is_dir());
    paths
}

/// The last names of the first few paths, for a message.
pub(super) fn listed(paths: &[PathBuf]) -> String {
    let names = paths.iter().take(MAX_NAMED).filter_map(|path| path.file_name());
    let names: Vec<_> = names.map(|name| name.to_string_lossy()).collect();
    let ellipsis = if paths.len() > MAX_NAMED { ", …" } else { "" };
    format!("{}{ellipsis}", names.join(", "))
}
