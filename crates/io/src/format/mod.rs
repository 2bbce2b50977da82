//! File formats, from bytes to frames and back. Nothing here knows of scans or of records.
//!
//! A new format of frames is a module that implements [`FrameFormat`], and an entry in
//! [`FRAME_FORMATS`]. HDF5 has no entry, because its files hold many arrays, among which
//! `scan::hdf5` has to find the scan.

pub(crate) mod compound;
pub(crate) mod decoding;
pub(crate) mod frames;
pub(crate) mod hdf5;
pub(crate) mod npy;
pub(crate) mod reordered;
pub(crate) mod samples;
pub(crate) mod tiff;

use std::path::Path;

use self::frames::{FrameFormat, SeriesFormat};
use crate::disk::has_extension;

/// The formats whose files hold one stack of frames, in the order in which they are tried.
pub(crate) const FRAME_FORMATS: &[&dyn FrameFormat] = &[&tiff::TiffFrames, &npy::NpyFrames];

/// The formats of which a folder of files can be one scan.
pub(crate) fn series_formats() -> impl Iterator<Item = &'static dyn SeriesFormat> {
    FRAME_FORMATS.iter().filter_map(|format| format.as_series())
}

/// The format of a file that may belong to a series. Its extension decides, so that listing a
/// folder opens no file.
pub(crate) fn series_format_of(path: &Path) -> Option<&'static dyn SeriesFormat> {
    series_formats().find(|format| has_extension(path, format.extensions()))
}

/// What the files of a series may be, for a message.
pub(crate) fn series_format_names() -> String {
    let names: Vec<_> = series_formats().map(|format| format.name()).collect();
    crate::text::alternatives(&names)
}
