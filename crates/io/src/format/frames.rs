//! What every input format offers: a stack of 2D frames.

use std::fmt::Debug;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sinoray_core::limits::{MAX_COLUMNS, MAX_VIEWS};
use sinoray_core::{Error, Layout, Result, Sample, SampleType, with_sample_type};

use super::samples::Aligned;

/// A format whose files hold one stack of frames.
pub(crate) trait FrameFormat: Debug + Sync {
    /// What messages call it, as in "12 TIFF files".
    fn name(&self) -> &'static str;

    /// Its extensions, with the usual ones first.
    fn extensions(&self) -> &'static [&'static str];

    /// Whether a file begins as this format does. Instruments use too many extensions to go by those.
    fn recognises(&self, file: &File) -> bool;

    /// Reads the headers of one file.
    fn open(&self, path: &Path) -> Result<FrameFile>;
}

/// A format in which cameras save a scan as a folder of numbered files.
pub(crate) trait SeriesFormat: Debug + Sync {
    /// What messages call it.
    fn name(&self) -> &'static str;

    /// Its extensions, with the usual ones first.
    fn extensions(&self) -> &'static [&'static str];

    /// Reads the headers of files whose frames follow one another. Only HDF5 has a `dataset`.
    fn open_series(&self, paths: &[PathBuf], dataset: Option<&str>) -> Result<Arc<dyn Frames>>;
}

/// One open file of a [`FrameFormat`].
pub(crate) struct FrameFile {
    /// What kind of input it is, in a few words.
    pub summary: &'static str,
    pub frames: Arc<dyn Frames>,
    /// How many axes the stored array has.
    pub dimensions: usize,
    /// What a stack in this format usually is; `None` if there is no custom.
    pub layout: Option<Layout>,
    pub pixel_size_cm: Option<f64>,
    /// The extensions of the file that may lie beside it with its angles in degrees.
    pub angle_extensions: &'static [&'static str],
    /// Whether it has further images, which are not read.
    pub has_more: bool,
}

impl FrameFile {
    pub fn new(
        summary: &'static str,
        frames: Arc<dyn Frames>,
        dimensions: usize,
        layout: Option<Layout>,
    ) -> Self {
        Self {
            summary,
            frames,
            dimensions,
            layout,
            pixel_size_cm: None,
            angle_extensions: &[],
            has_more: false,
        }
    }

    /// One frame is a sinogram, and several may be anything.
    pub fn of_pages(summary: &'static str, frames: Arc<dyn Frames>) -> Self {
        let dimensions = if frames.shape()[0] == 1 { 2 } else { 3 };
        Self::new(summary, frames, dimensions, None)
    }
}

pub(crate) trait Frames: Send + Sync {
    /// Frames, rows and columns.
    fn shape(&self) -> [usize; 3];

    fn sample_type(&self) -> SampleType;

    /// The frames and rows that can only be decoded together; `None` if any rows can be read alone.
    fn packed_unit(&self) -> Option<[usize; 2]>;

    /// Fills `into`, which is aligned for the sample type, in native byte order.
    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()>;

    /// Fails if a frame has a place in the file but was never written.
    fn check_written(&self, _frame: usize) -> Result<()> {
        Ok(())
    }

    /// Whether a sample has the value that is read where nothing was written.
    fn is_fill(&self, sample: &[u8]) -> bool {
        sample.iter().all(|&byte| byte == 0)
    }

    /// The stage's angle in degrees, if the frame's own header states it.
    fn degrees(&self, _frame: usize) -> Option<f64> {
        None
    }

    /// Cuts frames into the smallest blocks that can be read without decoding anything twice.
    fn blocks(&self, frames: Range<usize>) -> Vec<Range<usize>> {
        cut_at_multiples(frames, self.packed_unit().map_or(1, |[frames, _]| frames)).collect()
    }

    fn row_bytes(&self) -> usize {
        self.shape()[2] * self.sample_type().size()
    }
}

/// The parts of a range that lie between two multiples of `unit`.
pub(super) fn cut_at_multiples(range: Range<usize>, unit: usize) -> impl Iterator<Item = Range<usize>> {
    (range.start / unit..range.end.div_ceil(unit))
        .map(move |part| range.start.max(part * unit)..range.end.min((part + 1).saturating_mul(unit)))
}

/// Whether all samples of `size` bytes are the same. Real ones differ within a few bytes, so this costs little.
pub(crate) fn is_constant(bytes: &[u8], size: usize) -> bool {
    bytes[size..] == bytes[..bytes.len() - size]
}

/// Whether a file has these bytes at this offset.
pub(super) fn has_signature(file: &File, offset: u64, signature: &[u8]) -> bool {
    let mut bytes = vec![0; signature.len()];
    file.read_exact_at(&mut bytes, offset).is_ok() && bytes == signature
}

/// The runs of consecutive numbers among some indices.
pub(crate) fn runs(indices: &[usize]) -> impl Iterator<Item = Range<usize>> {
    indices.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len())
}

/// Reads any frames and rows, in as few calls as their runs allow.
pub(crate) fn gather(source: &dyn Frames, frames: &[usize], rows: &[usize], into: &mut [u8]) -> Result<()> {
    let row_bytes = source.row_bytes();
    if into.len() < frames.len() * rows.len() * row_bytes {
        return Err(Error::external("the buffer is too short"));
    }
    let row_runs: Vec<_> = runs(rows).collect();
    let rows_are_packed = source.packed_unit().is_some_and(|[_, unit_rows]| unit_rows != 1);
    if row_runs.len() > 1 && rows_are_packed {
        return gather_packed(source, frames, rows, into);
    }

    let mut filled = 0;
    let mut read_next = |frames: Range<usize>, rows: Range<usize>| {
        let start = filled;
        filled += frames.len() * rows.len() * row_bytes;
        source.read(frames, rows, &mut into[start..filled])
    };
    if let [all_rows] = &row_runs[..] {
        for frame_run in runs(frames) {
            read_next(frame_run, all_rows.clone())?;
        }
    } else {
        for &frame in frames {
            for row_run in &row_runs {
                read_next(frame..frame + 1, row_run.clone())?;
            }
        }
    }
    Ok(())
}

/// Rows that are packed together are decoded once, and the wanted ones are then picked out.
fn gather_packed(source: &dyn Frames, frames: &[usize], rows: &[usize], into: &mut [u8]) -> Result<()> {
    let row_bytes = source.row_bytes();
    let first = *rows.iter().min().expect("there are several rows");
    let last = *rows.iter().max().expect("there are several rows");
    let mut decoded = Aligned::new((last + 1 - first) * row_bytes)?;
    for (&frame, frame_into) in frames.iter().zip(into.chunks_mut(rows.len() * row_bytes)) {
        source.read(frame..frame + 1, first..last + 1, decoded.bytes())?;
        for (row, row_into) in rows.iter().zip(frame_into.chunks_mut(row_bytes)) {
            row_into.copy_from_slice(&decoded.bytes()[(row - first) * row_bytes..][..row_bytes]);
        }
    }
    Ok(())
}

/// [`gather`], converted to f32.
pub(crate) fn gather_f32(
    source: &dyn Frames,
    frames: &[usize],
    rows: &[usize],
    into: &mut [f32],
) -> Result<()> {
    let mut raw = Aligned::new(into.len() * source.sample_type().size())?;
    gather(source, frames, rows, raw.bytes())?;
    with_sample_type!(source.sample_type(), T => {
        let samples: &[T] = bytemuck::cast_slice(raw.bytes());
        for (value, &sample) in into.iter_mut().zip(samples) {
            *value = Sample::to_f32(sample);
        }
    });
    Ok(())
}

/// Pads the lengths of an array to three axes, and refuses absurd ones before anything is allocated.
pub(crate) fn checked_shape(path: &Path, lengths: &[u64]) -> Result<[usize; 3]> {
    let shape = match *lengths {
        [columns] => [1, 1, columns],
        [rows, columns] => [1, rows, columns],
        [frames, rows, columns] => [frames, rows, columns],
        _ => {
            let cause = format!("expected an array of 2 or 3 dimensions, but its shape is {lengths:?}");
            return Err(Error::file(path, cause));
        }
    };
    if shape.contains(&0) {
        return Err(Error::file(path, format!("the array is empty: its shape is {lengths:?}")));
    }
    // An array of one dimension is a list of angles, with an entry for each view.
    let max_columns = if lengths.len() == 1 { MAX_VIEWS } else { MAX_COLUMNS };
    let limits = [MAX_VIEWS, MAX_VIEWS, max_columns];
    if shape.iter().zip(limits).any(|(&length, limit)| length > limit as u64) {
        let cause = format!(
            "it claims a shape of {lengths:?}, beyond the limits of {MAX_VIEWS} frames or rows and \
             {MAX_COLUMNS} columns"
        );
        return Err(Error::file(path, cause));
    }
    Ok(shape.map(|length| length as usize))
}
