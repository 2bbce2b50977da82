//! File formats, from bytes to frames and back. Nothing here knows of scans or of records.
//!
//! A new format of frames is a module that implements [`FrameFormat`], and an entry in
//! [`FRAME_FORMATS`]. If cameras write it as a folder of files, it has one in [`SERIES_FORMATS`] too. HDF5 is not among
//! the former, because its files hold many arrays, among which `scan::hdf5` has to find the scan.

pub(crate) mod compound;
pub(crate) mod decoding;
pub(crate) mod edf;
mod fits;
pub(crate) mod frames;
pub(crate) mod hdf5;
pub(crate) mod joined;
mod mrc;
pub(crate) mod npy;
pub(crate) mod plain;
pub(crate) mod reordered;
pub(crate) mod samples;
pub(crate) mod tiff;
pub(crate) mod zarr;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sinoray_core::Result;

use self::frames::{FrameFormat, Frames, SeriesFormat};
use crate::disk::has_extension;

/// The formats whose files hold one stack of frames, in the order in which they are tried.
pub(crate) const FRAME_FORMATS: &[&dyn FrameFormat] =
    &[&tiff::TiffFrames, &npy::NpyFrames, &fits::FitsFrames, &edf::EdfFrames, &mrc::MrcFrames];

pub(crate) const EDF_SERIES: &dyn SeriesFormat = &FileByFile(&edf::EdfFrames);

/// The formats of which a folder of files can be one scan.
pub(crate) const SERIES_FORMATS: &[&dyn SeriesFormat] =
    &[&tiff::TiffFrames, &FileByFile(&fits::FitsFrames), EDF_SERIES, &hdf5::series::Hdf5Series];

/// A series whose files are each opened as they would be alone.
#[derive(Debug)]
struct FileByFile(&'static dyn FrameFormat);

impl SeriesFormat for FileByFile {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn extensions(&self) -> &'static [&'static str] {
        self.0.extensions()
    }

    fn open_series(&self, paths: &[PathBuf], _: Option<&str>) -> Result<Arc<dyn Frames>> {
        joined::open_each(paths, |path| Ok(self.0.open(path)?.frames))
    }
}

/// The format of a file that may belong to a series. Its extension decides, so that listing a
/// folder opens no file.
pub(crate) fn series_format_of(path: &Path) -> Option<&'static dyn SeriesFormat> {
    SERIES_FORMATS.iter().copied().find(|format| has_extension(path, format.extensions()))
}

/// What the files of a series may be, for a message.
pub(crate) fn series_format_names() -> String {
    let names: Vec<_> = SERIES_FORMATS.iter().map(|format| format.name()).collect();
    crate::text::alternatives(&names)
}
