//! The files of laboratory scanners. None has a public specification, and other readers disagree on their signs. So
//! the axis and the sense of rotation are left to the data.

mod nikon;
mod skyscan;
mod views;
pub(super) mod zeiss;

use std::path::{Path, PathBuf};

use sinoray_core::{Remark, Result, WarningCode};

use super::contents::Contents;
use super::series::listing::{ALL_READY, IsReady};
use crate::disk::{has_extension, names_in};

/// Opens a scan by the text file that describes it, if it has the extension of one.
pub(super) fn open(path: &Path, is_ready: IsReady<'_>) -> Option<Result<Contents>> {
    if has_extension(path, &["xtekct"]) {
        return Some(nikon::open(path, is_ready));
    }
    has_extension(path, &["log"]).then(|| skyscan::open(path, is_ready))
}

/// The scanners' files in a folder, with Waygate's, which is not read.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = names_in(folder).into_iter().map(|name| folder.join(name)).collect();
    paths.retain(|path| {
        has_extension(path, &["xtekct", "pca"])
            || (has_extension(path, &["log"]) && skyscan::is_acquisition_log(path))
    });
    paths.sort();
    paths
}

/// The scan that the one scanner's file in a folder describes, if there is one and it can be read.
pub(super) fn open_folder(folder: &Path, is_ready: IsReady<'_>) -> Option<Contents> {
    let [path] = &files_in(folder)[..] else { return None };
    let mut contents = open(path, is_ready)?.ok()?;
    contents.remarks.insert(0, Remark::info(format!("the scan is read as {} describes it", path.display())));
    Some(contents)
}

/// Warns of scanners' files beside a series that was read without them.
pub(super) fn warn_of_unused(folder: &Path, contents: &mut Contents) {
    for path in files_in(folder) {
        let advice = match open(&path, ALL_READY) {
            Some(Ok(_)) => "name that file as the input".into(),
            Some(Err(error)) => {
                format!("it cannot be read ({error}), so give `beam=cone` and `source_distance`")
            }
            None => "give `beam=cone`, with its FOD as `source_distance` and its VoxelSizeX as `pixel_size`"
                .into(),
        };
        let text = format!("{} describes a cone beam, and is not used; {advice}", path.display());
        contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
    }
}
