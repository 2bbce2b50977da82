//! Frames that lie one after another in a file, after a header of any format.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sinoray_core::{Error, Result, SampleType};

use super::frames::{Frames, checked_shape, gather_f32};
use super::samples::to_native_order;
use crate::disk::truncated;

pub(super) struct PlainFrames {
    path: PathBuf,
    start: u64,
    shape: [usize; 3],
    sample_type: SampleType,
    big_endian: bool,
    /// Whether the top bit of each sample is stored inverted, as FITS does to hold unsigned integers.
    pub has_top_bit_inverted: bool,
    pub degrees: Option<f64>,
}

impl PlainFrames {
    /// Refuses absurd lengths, and a file that is too short for them.
    pub fn new(
        (path, file_length): (&Path, u64),
        start: u64,
        lengths: &[u64],
        sample_type: SampleType,
        big_endian: bool,
    ) -> Result<Self> {
        let shape = checked_shape(path, lengths)?;
        let frames = Self {
            path: path.into(),
            start,
            shape,
            sample_type,
            big_endian,
            has_top_bit_inverted: false,
            degrees: None,
        };
        if frames.end() > file_length {
            return Err(truncated(path, frames.end(), file_length));
        }
        Ok(frames)
    }

    /// The offset after the last sample.
    pub fn end(&self) -> u64 {
        self.start.saturating_add((self.shape[0] * self.shape[1] * self.row_bytes()) as u64)
    }
}

impl Frames for PlainFrames {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        None
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let failed = |error| Error::io(&self.path, error);
        // A series may have more files than a process can hold open.
        let file = File::open(&self.path).map_err(failed)?;
        let size = self.sample_type.size();
        for (frame, into) in frames.zip(into.chunks_mut(rows.len() * self.row_bytes())) {
            let offset = self.start + ((frame * self.shape[1] + rows.start) * self.row_bytes()) as u64;
            file.read_exact_at(into, offset).map_err(failed)?;
            if self.has_top_bit_inverted {
                let top = if self.big_endian { 0 } else { size - 1 };
                into[top..].iter_mut().step_by(size).for_each(|byte| *byte ^= 0x80);
            }
            to_native_order(into, size, self.big_endian);
        }
        Ok(())
    }

    fn degrees(&self, _: usize) -> Option<f64> {
        self.degrees
    }
}

/// Frames whose values are `offset + factor × sample`.
pub(crate) struct Scaled {
    pub stored: Arc<dyn Frames>,
    pub offset: f64,
    pub factor: f64,
}

impl Frames for Scaled {
    fn shape(&self) -> [usize; 3] {
        self.stored.shape()
    }

    fn sample_type(&self) -> SampleType {
        SampleType::F32
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        self.stored.packed_unit()
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let values = bytemuck::cast_slice_mut(into);
        gather_f32(&*self.stored, &Vec::from_iter(frames), &Vec::from_iter(rows), values)?;
        values.iter_mut().for_each(|value| *value = (self.offset + self.factor * f64::from(*value)) as f32);
        Ok(())
    }
}
