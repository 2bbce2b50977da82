//! Keeping outputs off the inputs.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use crate::disk::{folder_of, has_extension, without_detours};
use crate::format::{hdf5, series_format_of};
use crate::output::Format;

/// The device and the inode, which all names of one file share.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Refuses a path that is one of the inputs under any name, or the folder of their series.
pub fn check_not_an_input(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    check_none_is_an_input(&[output.into()], inputs)
}

/// The same for all the paths that a run may write, replace or remove.
pub(super) fn check_none_is_an_input(outputs: &[PathBuf], inputs: &[PathBuf]) -> Result<()> {
    let existing: HashMap<_, _> =
        outputs.iter().filter_map(|output| Some((identity(&without_detours(output))?, output))).collect();
    if existing.is_empty() {
        return Ok(());
    }
    for input in inputs {
        if let Some(output) = protected_paths(input).iter().find_map(|path| existing.get(&identity(path)?)) {
            let cause = format!("it is or holds an input, {}; choose another output", input.display());
            return Err(Error::file(output, cause));
        }
    }
    Ok(())
}

/// An input, the folder of its series, and the file that holds its record.
fn protected_paths(input: &Path) -> Vec<PathBuf> {
    let mut paths = vec![input.to_owned()];
    // An HDF5 file is more often a whole scan than one of a series.
    if series_format_of(input).is_some() && !has_extension(input, hdf5::EXTENSIONS) {
        paths.push(folder_of(input).into());
    }
    if let Ok(format) = Format::of(input) {
        paths.extend(format.driver().sidecar(input));
    }
    paths
}
