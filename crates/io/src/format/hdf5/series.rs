//! HDF5 files that each hold a frame or a few of one scan.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sinoray_core::{Error, Result, SampleType};

use super::find::find_data;
use super::{DatasetFrames, EXTENSIONS, Hdf5};
use crate::format::frames::{Frames, SeriesFormat};
use crate::format::joined::open_each;

#[derive(Debug)]
pub(crate) struct Hdf5Series;

impl SeriesFormat for Hdf5Series {
    fn name(&self) -> &'static str {
        "HDF5"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn open_series(&self, paths: &[PathBuf], dataset: Option<&str>) -> Result<Arc<dyn Frames>> {
        open_each(paths, |path| {
            let file = Hdf5::open(path)?;
            let name = find_data(&file, dataset)?;
            let frames = DatasetFrames::new(file.dataset(&name)?)?;
            Ok(ClosedDataset::of(path, name, &frames))
        })
    }
}

/// A dataset that is opened for each read, since a series may have more files than a process can hold open.
struct ClosedDataset {
    path: PathBuf,
    name: String,
    shape: [usize; 3],
    sample_type: SampleType,
    packed_unit: Option<[usize; 2]>,
}

impl ClosedDataset {
    fn of(path: &Path, name: String, frames: &DatasetFrames) -> Arc<dyn Frames> {
        let shape = frames.shape();
        // Opening it costs as much as decoding a small frame, so rows are best not read a few at a time.
        let packed_unit =
            frames.packed_unit().or(Some([1, shape[1]]).filter(|_| frames.dataset.inner.is_chunked()));
        Arc::new(Self { path: path.into(), name, shape, sample_type: frames.sample_type(), packed_unit })
    }

    fn open(&self) -> Result<DatasetFrames> {
        let frames = DatasetFrames::unread(Hdf5::open(&self.path)?.dataset(&self.name)?)?;
        if frames.shape() != self.shape || frames.sample_type() != self.sample_type {
            return Err(Error::file(&self.path, "it has changed since the scan was opened"));
        }
        Ok(frames)
    }
}

impl Frames for ClosedDataset {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        self.packed_unit
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        self.open()?.read(frames, rows, into)
    }

    fn check_written(&self, frame: usize) -> Result<()> {
        self.open()?.check_written(frame)
    }
}
