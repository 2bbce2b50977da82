//! Finding out what kind of input a path is, and opening it as that.

use std::path::Path;

use sinoray_core::{Error, Layout, Result};

use super::contents::Contents;
use super::series::listing::is_glob;
use super::{hdf5, scanner, series};
use crate::disk::{self, has_extension};
use crate::format::{self, FRAME_FORMATS};
use crate::text::alternatives;
use crate::volume::holds_sinograms;

/// Opens a file, a folder or a glob. Only an HDF5 file has a `dataset`. No chunk is decoded that does
/// not fit the `memory`.
pub(super) fn open(input: &Path, dataset: Option<&str>, memory: Option<u64>) -> Result<Contents> {
    if dataset.is_none() && (input.is_dir() || is_glob(input)) {
        series::open(input)
    } else {
        open_file(input, dataset, memory)
    }
}

/// The same for a scan, which a scanner's file may describe.
pub(super) fn open_scan(input: &Path, dataset: Option<&str>, memory: Option<u64>) -> Result<Contents> {
    if dataset.is_none() {
        let described =
            if input.is_dir() { scanner::open_folder(input).map(Ok) } else { scanner::open(input) };
        if let Some(contents) = described {
            return contents;
        }
    }
    let mut contents = open(input, dataset, memory)?;
    if let Some(folder) = contents.series.as_ref().map(|series| disk::folder_of(series.first()).to_owned()) {
        scanner::warn_of_unused(&folder, &mut contents);
    }
    Ok(contents)
}

pub(super) fn open_file(path: &Path, dataset: Option<&str>, memory: Option<u64>) -> Result<Contents> {
    let (file, length) = disk::open_file(path)?;
    let Some(frame_format) = FRAME_FORMATS.iter().find(|format| format.recognises(&file)) else {
        if format::hdf5::recognises(&file, length) {
            return hdf5::open(path, dataset, memory);
        }
        if format::compound::recognises(&file) && dataset.is_none() {
            return scanner::zeiss::open(path);
        }
        return Err(if length == 0 { Error::file(path, "it is empty") } else { unknown_format(path) });
    };
    if dataset.is_some() {
        return Err(Error::usage("dataset", format!("{} is not an HDF5 file", path.display())));
    }
    let opened = frame_format.open(path)?;
    let layout = opened.layout.or_else(|| holds_sinograms(path).then_some(Layout::Sinograms));
    Ok(Contents::new(opened.summary.into(), opened.frames, opened.dimensions, layout, vec![path.into()]))
}

fn unknown_format(path: &Path) -> Error {
    let mut names = vec!["HDF5"];
    names.extend(FRAME_FORMATS.iter().map(|format| format.name()));
    let has_known_extension = has_extension(path, format::hdf5::EXTENSIONS)
        || FRAME_FORMATS.iter().any(|format| has_extension(path, format.extensions()));
    let other_cause = if has_known_extension { ", or its start is damaged" } else { "" };
    Error::file(path, format!("it is not an {} file{other_cause}", alternatives(&names)))
}
