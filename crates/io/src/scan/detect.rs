//! Finding out what kind of input a path is, and opening it as that.

use std::path::Path;

use sinoray_core::{Error, Layout, Remark, Result, WarningCode};

use super::contents::{Contents, Metadata};
use super::series::listing::{IsReady, is_glob};
use super::{als, angles, esrf, hdf5, scanner, series};
use crate::disk::{self, has_extension};
use crate::format::frames::FrameFile;
use crate::format::{self, FRAME_FORMATS};
use crate::text::alternatives;
use crate::volume::{recorded_layout, stored_description};

/// Opens a file, a folder or a glob. Only an HDF5 file has a `dataset`. No chunk is decoded that does
/// not fit the `memory`.
pub(super) fn open(
    input: &Path,
    dataset: Option<&str>,
    memory: Option<u64>,
    is_ready: IsReady<'_>,
) -> Result<Contents> {
    if format::zarr::recognises(input) {
        Ok(contents_of(input, format::zarr::open(input)?))
    } else if input.is_dir() || is_glob(input) {
        series::open(input, dataset, is_ready)
    } else {
        open_file(input, dataset, memory)
    }
}

/// The same for a scan, which a scanner's or a beamline's file may describe.
pub(super) fn open_scan(
    input: &Path,
    dataset: Option<&str>,
    memory: Option<u64>,
    is_ready: IsReady<'_>,
) -> Result<Contents> {
    if dataset.is_none() {
        let of_scanner = if input.is_dir() {
            scanner::open_folder(input, is_ready).map(Ok)
        } else {
            scanner::open(input, is_ready)
        };
        if let Some(contents) =
            of_scanner.or_else(|| esrf::open(input, is_ready)).or_else(|| als::open_folder(input, is_ready))
        {
            return contents;
        }
    }
    let mut contents = open(input, dataset, memory, is_ready)?;
    if let Some(record) = stored_description(input).filter(|record| record.layout().is_some()) {
        contents.metadata = Metadata::of_record(&record).unwrap_or(contents.metadata);
    }
    if let Some(folder) = contents.series.as_ref().map(|series| disk::folder_of(series.first()).to_owned()) {
        scanner::warn_of_unused(&folder, &mut contents);
    }
    Ok(contents)
}

pub(super) fn open_file(path: &Path, dataset: Option<&str>, memory: Option<u64>) -> Result<Contents> {
    let (file, length) = disk::open_file(path)?;
    let frame_format = FRAME_FORMATS.iter().find(|format| format.recognises(&file));
    // MRC's signature is three letters that any other header may happen to have.
    if frame_format.is_none_or(|format| format.name() == "MRC") && format::hdf5::recognises(&file, length) {
        return hdf5::open(path, dataset, memory);
    }
    let Some(frame_format) = frame_format else {
        if format::compound::recognises(&file) && dataset.is_none() {
            return scanner::zeiss::open(path);
        }
        return Err(if length == 0 { Error::file(path, "it is empty") } else { unknown_format(path) });
    };
    if dataset.is_some() {
        return Err(Error::usage("dataset", format!("{} is not an HDF5 file", path.display())));
    }
    Ok(contents_of(path, frame_format.open(path)?))
}

fn contents_of(path: &Path, opened: FrameFile) -> Contents {
    let recorded = recorded_layout(path);
    // Projections of one row are still several frames.
    let dimensions = if recorded == Some(Layout::Projections) { 3 } else { opened.dimensions };
    let mut contents = Contents::new(
        opened.summary.into(),
        opened.frames,
        dimensions,
        recorded.or(opened.layout),
        vec![path.into()],
    );
    contents.metadata.pixel_size_cm = opened.pixel_size_cm;
    contents.take_degrees_from_headers();
    if opened.has_more {
        let text = "it has further images, and only the first is read; save a scan as one 3D image, or a file for each view";
        contents.remarks.push(Remark::warning(WarningCode::FilesLeftOut, text));
    }
    let beside = |extension| [path.with_extension(extension), disk::beside(path, extension)];
    if let Some(angle_file) =
        opened.angle_extensions.iter().copied().flat_map(beside).find(|path| path.is_file())
    {
        contents
            .remarks
            .push(Remark::info(format!("the angles are those of {} (`angles`)", angle_file.display())));
        match angles::read_stored(&angle_file, None) {
            Ok(stored) => contents.set_degrees(&angle_file.display().to_string(), stored.values),
            Err(error) => contents.angles = Err(error),
        }
        contents.files.push(angle_file);
    }
    contents
}

fn unknown_format(path: &Path) -> Error {
    let mut names = vec!["HDF5"];
    names.extend(FRAME_FORMATS.iter().map(|format| format.name()));
    let has_known_extension = has_extension(path, format::hdf5::EXTENSIONS)
        || FRAME_FORMATS.iter().any(|format| has_extension(path, format.extensions()));
    let other_cause = if has_known_extension { ", or its start is damaged" } else { "" };
    Error::file(path, format!("it is not an {} file{other_cause}", alternatives(&names)))
}
