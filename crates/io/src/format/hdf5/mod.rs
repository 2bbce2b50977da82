//! HDF5 through the `rust-hdf5` crate: groups, links and datasets, whatever they are called.

mod address;
mod bitshuffle;
mod dataset;
pub(crate) mod find;
mod frames;
pub(crate) mod names;
pub(crate) mod series;
mod sources;
mod storage;
mod swmr;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use rust_hdf5::{H5File, H5Group, Hdf5Error, LinkClass};
use sinoray_core::{Error, Result};

pub(crate) use self::address::contiguous_bytes;
pub(crate) use self::dataset::Dataset;
use self::dataset::{attribute_numbers, unpadded};
pub(crate) use self::frames::DatasetFrames;
use super::frames::has_signature;
use crate::disk::open_file;

pub(crate) const EXTENSIONS: &[&str] = &["h5", "hdf5", "hdf", "nx", "nxs", "nx5", "he5"];
const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
/// So many links and virtual sources are followed in a row. HDF5 itself stops there too.
const MAX_HOPS: usize = 16;

/// Whether a file is HDF5. Its signature may follow a user block of 512 bytes or a power of two above.
pub(crate) fn recognises(file: &File, length: u64) -> bool {
    let offsets = std::iter::once(0).chain((9..40).map(|power| 1 << power));
    offsets.take_while(|&offset| offset < length).any(|offset| has_signature(file, offset, SIGNATURE))
}

/// Runs a call into the crate. It is young, so a panic on a damaged file becomes an error too.
pub(crate) fn guarded<T>(path: &Path, call: impl FnOnce() -> rust_hdf5::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(Hdf5Error::Io(error))) if error.raw_os_error().is_some() => Err(Error::io(path, error)),
        Ok(Err(error)) => Err(Error::file(
            path,
            format!("it is truncated, damaged or uses an HDF5 feature that is not supported ({error})"),
        )),
        Err(_) => Err(Error::file(path, "it is damaged: its HDF5 structure cannot be decoded")),
    }
}

/// A file that is open for reading.
pub(crate) struct Hdf5 {
    pub path: PathBuf,
    file: H5File,
    /// Whether a SWMR writer has not closed it.
    is_left_open: bool,
}

impl Hdf5 {
    pub fn open(path: &Path) -> Result<Self> {
        // This refuses a pipe, on which the crate would wait for ever.
        open_file(path)?;
        // Locks fail on many network file systems, and while acquisition software holds the file.
        let file = guarded(path, || H5File::options().no_locking().open(path))?;
        let is_left_open = swmr::is_left_open(path, file.userblock_size())?;
        Ok(Self { path: path.into(), file, is_left_open })
    }

    fn group(&self, name: &str) -> Option<H5Group> {
        let root = self.file.root_group();
        if name.trim_matches('/').is_empty() {
            Some(root)
        } else {
            guarded(&self.path, || root.group(name)).ok()
        }
    }

    pub fn is_group(&self, name: &str) -> bool {
        self.group(name).is_some()
    }

    /// A text attribute of a group. The strings of a list are joined with colons.
    pub fn group_attribute(&self, group: &str, name: &str) -> Option<String> {
        let group = self.group(group)?;
        let strings = guarded(&self.path, || group.attr(name)?.read_strings_lossy()).ok()?;
        Some(unpadded(&strings.join(":")))
    }

    /// An attribute of a group that is a number, or a number as text.
    pub fn group_number(&self, group: &str, name: &str) -> Option<f64> {
        if let Some(text) = self.group_attribute(group, name) {
            return text.trim().parse().ok();
        }
        let group = self.group(group)?;
        guarded(&self.path, || attribute_numbers(&group.attr(name)?)).ok()?.first().copied()
    }

    /// The paths of a group's members, dangling links included; none if it is no group.
    pub fn members(&self, name: &str) -> Vec<String> {
        let Some(group) = self.group(name) else { return Vec::new() };
        let Ok(mut members) = guarded(&self.path, || group.link_names()) else { return Vec::new() };
        members.sort();
        let parent = name.trim_end_matches('/');
        members.into_iter().map(|member| format!("{parent}/{member}")).collect()
    }

    fn link(&self, name: &str) -> Option<LinkClass> {
        guarded(&self.path, || self.file.root_group().link_class(name)).ok()
    }

    /// Whether the name exists, even as a link that leads nowhere.
    pub fn has(&self, name: &str) -> bool {
        self.link(name).is_some()
    }

    /// Whether the name leads to an object of this file with no soft or external link.
    pub fn is_hard_link(&self, name: &str) -> bool {
        matches!(self.link(name), Some(LinkClass::Hard))
    }

    /// Opens a dataset, following links one at a time so that a broken one can be named.
    pub fn dataset(&self, name: &str) -> Result<Dataset> {
        self.follow(name, 0)
    }

    /// `hops` counts the links and virtual sources that led here.
    fn follow(&self, name: &str, hops: usize) -> Result<Dataset> {
        if hops > MAX_HOPS {
            let cause = format!("the links or virtual sources at {name} go round in a circle");
            return Err(Error::file(&self.path, cause));
        }
        let parts: Vec<_> = name.split('/').filter(|part| !["", "."].contains(part)).collect();
        let full_name = format!("/{}", parts.join("/"));
        for count in 1..=parts.len() {
            let rest = parts[count..].join("/");
            match self.link(&format!("/{}", parts[..count].join("/"))) {
                Some(LinkClass::Hard) => {}
                Some(LinkClass::Soft { path }) if path.starts_with('/') => {
                    return self.follow(&format!("{path}/{rest}"), hops + 1);
                }
                Some(LinkClass::Soft { path }) => {
                    let parent = parts[..count - 1].join("/");
                    return self.follow(&format!("{parent}/{path}/{rest}"), hops + 1);
                }
                Some(LinkClass::External { file, path }) => {
                    let target = locate(&self.path, &file, "HDF5_EXT_PREFIX");
                    if !target.exists() {
                        let cause = format!("{full_name} links to {}, which is missing", target.display());
                        return Err(Error::file(&self.path, cause));
                    }
                    let mut dataset = Self::open(&target)?.follow(&format!("{path}/{rest}"), hops + 1)?;
                    dataset.files.push(self.path.clone());
                    return Ok(dataset);
                }
                _ => return Err(Error::file(&self.path, format!("it has no dataset {full_name}"))),
            }
        }
        Dataset::open(self, &full_name, hops)
    }
}

/// Finds the file that the one at `referrer` calls `other`. If it is nowhere, this is where it
/// should have been.
fn locate(referrer: &Path, other: &str, prefix_variable: &str) -> PathBuf {
    let folder = referrer.parent().unwrap_or(Path::new(""));
    let as_written = folder.join(other);
    let mut candidates = Vec::new();
    // HDF5 lets an environment variable list folders to look in first.
    if let Ok(prefixes) = std::env::var(prefix_variable) {
        let prefixes = prefixes.replace("${ORIGIN}", &folder.to_string_lossy());
        for prefix in prefixes.split(':').filter(|prefix| !prefix.is_empty()) {
            candidates.push(Path::new(prefix).join(other));
        }
    }
    candidates.push(as_written.clone());
    // A scan that was copied from the beamline has all its files in one folder.
    if let Some(name) = Path::new(other).file_name() {
        candidates.push(folder.join(name));
    }
    // If the referrer is a symbolic link, its companions are beside the real file.
    if let Ok(real) = referrer.canonicalize()
        && let Some(real_folder) = real.parent()
    {
        candidates.push(real_folder.join(other));
    }
    candidates.into_iter().find(|path| path.is_file()).unwrap_or(as_written)
}
