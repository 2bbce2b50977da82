//! A dataset as a stack of frames.

use std::ops::Range;
use std::path::PathBuf;

use sinoray_core::{Error, Result, SampleType};

use super::Dataset;
use super::bitshuffle::BitshuffledRows;
use super::sources::Sources;
use crate::disk::file_length;
use crate::format::decoding::check_unit_fits;
use crate::format::frames::{Frames, checked_shape, cut_at_multiples, is_constant};
use crate::format::samples::Aligned;

pub(crate) struct DatasetFrames {
    pub dataset: Dataset,
    /// The dataset's axes that make the stack.
    axes: Vec<usize>,
    shape: [usize; 3],
    sample_type: SampleType,
    packed_unit: Option<[usize; 2]>,
    /// How many rows share their storage: those of a chunk, or else all.
    band_rows: usize,
    /// In the file's byte order. It is empty if the fill value is zero.
    fill: Vec<u8>,
    /// The length that each of the dataset's files had when it was opened.
    file_lengths: Vec<(PathBuf, u64)>,
    sources: Option<Sources>,
    bitshuffled: Option<BitshuffledRows>,
}

/// The frames and rows in a chunk of these lengths.
fn packed_unit_of(chunk: &[u64]) -> [usize; 2] {
    let unit = match *chunk {
        [ref frames @ .., rows, _] => [frames.iter().copied().max().unwrap_or(1), rows],
        _ => [1, 1],
    };
    unit.map(|length| length.max(1) as usize)
}

impl DatasetFrames {
    pub fn new(dataset: Dataset) -> Result<Self> {
        Self::within(dataset, None)
    }

    /// The same, but chunks that cannot be decoded within `memory` are refused before any is.
    pub fn within(dataset: Dataset, memory: Option<u64>) -> Result<Self> {
        let mut stack = Self::unread(dataset)?;
        stack.find_bitshuffled_rows();
        if stack.packed_unit.is_some()
            && let Some(sources) = Sources::if_read_by_rows(&stack.dataset)
        {
            stack.sources = Some(sources);
            stack.packed_unit = None;
        }
        check_unit_fits(&stack, memory)?;
        // The very last row is read, so that a file that was cut short fails before any work.
        let [frames, rows, _] = stack.shape;
        let mut last_row = Aligned::new(stack.row_bytes())?;
        stack.read_as_stored(frames - 1..frames, rows - 1..rows, last_row.bytes())?;
        Ok(stack)
    }

    /// The same without reading any samples.
    pub(super) fn unread(mut dataset: Dataset) -> Result<Self> {
        let sample_type = dataset.sample_type.ok_or_else(|| dataset.error("does not hold real numbers"))?;
        let axes = dataset.stack_axes();
        let lengths: Vec<u64> = axes.iter().map(|&axis| dataset.lengths[axis]).collect();
        let shape = checked_shape(&dataset.path, &lengths)?;
        let of_stack = |chunk: Vec<u64>| -> Vec<u64> {
            // The chunk of a virtual dataset's source may have any number of axes.
            if chunk.len() > 3 && axes.iter().all(|&axis| axis < chunk.len()) && axes[2] + 1 == chunk.len() {
                axes.iter().map(|&axis| chunk[axis]).collect()
            } else {
                chunk
            }
        };
        let packed_unit = dataset.check_storage()?.map(|chunk| packed_unit_of(&of_stack(chunk)));
        let band_rows =
            dataset.inner.chunk_dims().map_or(shape[1], |chunk| packed_unit_of(&of_stack(chunk))[1]);
        let fill = dataset.fill_value();
        let sources = Sources::if_many(&dataset);
        // Sources that are opened for each read are checked then.
        let held_files = if sources.is_some() { &[] } else { &dataset.files[..] };
        let file_lengths =
            held_files.iter().filter_map(|path| Some((path.clone(), file_length(path)?))).collect();
        Ok(Self {
            dataset,
            axes,
            shape,
            sample_type,
            packed_unit,
            band_rows,
            fill,
            file_lengths,
            sources,
            bitshuffled: None,
        })
    }

    /// Lets any rows be read alone, if the chunks allow that. It takes a table of them, which pays only
    /// if the stack stays open.
    pub(super) fn find_bitshuffled_rows(&mut self) {
        self.bitshuffled = BitshuffledRows::of(&self.dataset);
        if self.bitshuffled.is_some() {
            self.packed_unit = None;
        }
    }

    /// The dataset's axes that make the stack.
    pub fn axes(&self) -> &[usize] {
        &self.axes
    }

    /// A frame, a row and a column as numbers for each axis of the dataset, with `others` for the rest.
    fn in_dataset(&self, numbers: [usize; 3], others: u64) -> Vec<u64> {
        let mut all = vec![others; self.dataset.lengths.len()];
        for (&axis, &number) in self.axes.iter().rev().zip(numbers.iter().rev()) {
            all[axis] = number as u64;
        }
        all
    }

    fn read_as_stored(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        if let Some(sources) = &self.sources {
            return sources.read(&self.dataset, frames, rows, into);
        }
        if let Some(bitshuffled) = &self.bitshuffled {
            return bitshuffled.read(&self.dataset, frames, rows, into);
        }
        let starts = self.in_dataset([frames.start, rows.start, 0], 0);
        let counts = self.in_dataset([frames.len(), rows.len(), self.shape[2]], 1);
        self.dataset.read_box(&starts, &counts, self.sample_type.size(), into)
    }

    fn check_row_written(&self, frame: usize, row: usize) -> Result<()> {
        let is_written = match (&self.sources, &self.bitshuffled) {
            (Some(sources), _) => sources.has(frame),
            (None, Some(bitshuffled)) => bitshuffled.is_written(frame, row),
            (None, None) => self.dataset.is_written(&self.in_dataset([frame, row, 0], 0))?,
        };
        if is_written {
            return Ok(());
        }
        let part = if self.axes.len() < 3 {
            format!("row {row} of {}", self.shape[1])
        } else {
            format!("frame {frame} of {}", self.shape[0])
        };
        Err(self.dataset.error(format!(
            "has no data for {part}; if the scan was cut short, choose what exists with `views`, `rows`, \
             `skip_flats` or `skip_darks`"
        )))
    }

    /// The crate reads what lies beyond the end of a file as zeros.
    fn check_not_shortened(&self, checks_all_files: bool) -> Result<()> {
        for (path, length) in &self.file_lengths {
            if (checks_all_files || *path == self.dataset.path)
                && file_length(path).is_some_and(|now| now < *length)
            {
                return Err(Error::file(path, "it has become shorter while it was being read"));
            }
        }
        Ok(())
    }
}

impl Frames for DatasetFrames {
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
        self.read_as_stored(frames.clone(), rows.clone(), into)?;
        // What was never written reads as one fill value, so the slow checks are rarely needed.
        let row_bytes = self.row_bytes();
        let mut has_constant_part = false;
        for (frame, bytes) in frames.zip(into.chunks(rows.len() * row_bytes)) {
            for band in cut_at_multiples(rows.clone(), self.band_rows) {
                let samples = &bytes[(band.start - rows.start) * row_bytes..][..band.len() * row_bytes];
                if is_constant(samples, self.sample_type.size()) {
                    has_constant_part = true;
                    self.check_row_written(frame, band.start)?;
                }
            }
        }
        self.check_not_shortened(has_constant_part)
    }

    fn check_written(&self, frame: usize) -> Result<()> {
        self.check_row_written(frame, 0)
    }

    fn is_fill(&self, sample: &[u8]) -> bool {
        sample.iter().all(|&byte| byte == 0) || sample == self.fill || sample.iter().rev().eq(&self.fill)
    }
}
