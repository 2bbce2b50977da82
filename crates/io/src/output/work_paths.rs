//! Where an output's files are until it is complete.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::driver::VolumeFormat;
use crate::disk::beside;
use crate::record::Part;

/// In an existing folder the unfinished files stay inside it, under names that begin with this,
/// since its parent may be another file system or not be writable.
const INSIDE: &str = ".sinoray";

#[derive(Clone)]
pub(crate) struct WorkPaths {
    /// The finished output.
    pub target: PathBuf,
    /// The unfinished output.
    pub partial: PathBuf,
    /// The file that says how far it has come.
    pub resume: PathBuf,
}

impl WorkPaths {
    /// `part` is given for a shard that is written within the target.
    pub fn new(target: &Path, driver: &dyn VolumeFormat, part: Option<Part>) -> Self {
        // `.` and `..` have no name that a file beside them could take.
        let has_name = target.file_name().is_some();
        // A run that began before the folder existed goes on beside it.
        let is_shared =
            driver.sharding().is_in_place() && target.is_dir() && !beside(target, "resume").exists();
        let is_beside = part.is_none() && has_name && !is_shared;
        let path =
            |extension| if is_beside { beside(target, extension) } else { inside(target, part, extension) };
        Self { target: target.into(), partial: path("partial"), resume: path("resume") }
    }
}

/// A file of an unfinished run or shard within a target folder.
pub(super) fn inside(target: &Path, part: Option<Part>, extension: &str) -> PathBuf {
    match part {
        Some(part) => target.join(format!("{INSIDE}.{part}.{extension}")),
        None => target.join(format!("{INSIDE}.{extension}")),
    }
}

/// Whether a name within a target folder is that of an unfinished run's file. On NFS a temporary
/// file has a name: `.tmp…` as it is made, and then `.nfs…` until it is closed.
pub(super) fn is_work_file(name: &OsStr) -> bool {
    [INSIDE, ".tmp", ".nfs"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}
