//! Forward projection of one batch, on either back end. The caller cuts the batches and owns the buffers.

use ndarray::ArrayViewMut3;
use rayon::prelude::*;
use sinoray_core::limits::{MAX_COLUMNS, check_count};
use sinoray_core::repair::{BadSamples, Rows};
use sinoray_core::{Cancel, Error, Geometry, Result};
use sinoray_device::{Device, DeviceSlice, DeviceStack, PeakScan, Stream};

use crate::cpu::{CpuLines, affordable_lanes};
use crate::cuda::CudaLines;
use crate::lines::Lines;
use crate::{Footprint, lanes_for};

fn lines_of(geometry: &Geometry) -> Result<Lines> {
    check_count("columns of a slice to project", geometry.slice_shape()[1], MAX_COLUMNS)?;
    Lines::for_projection(geometry)
}

/// Values per centimetre are summed over pixels of this size.
fn gain_of(geometry: &Geometry) -> f32 {
    geometry.pixel_size_cm().unwrap_or(1.0) as f32
}

fn refuse(bad_samples: BadSamples) -> Result<()> {
    match bad_samples.first {
        Some([slice, row, column]) => Err(Error::NonFinitePixel { slice, row, column }),
        None => Ok(()),
    }
}

/// Converts slices to contiguous f32, and refuses a pixel that is not finite.
#[doc(hidden)]
pub fn read_pixels(slices: &dyn Rows, pixels: &mut [f32]) -> Result<()> {
    let [_, rows, columns] = slices.shape();
    let read_row = |(index, row)| slices.read_row(index / rows, index % rows, row);
    let each_row = pixels.par_chunks_mut(columns).enumerate().map(read_row);
    refuse(each_row.reduce(BadSamples::default, BadSamples::merge))
}

#[doc(hidden)]
pub struct CpuProjection {
    lines: CpuLines,
    gain: f32,
}

impl CpuProjection {
    pub fn new(geometry: &Geometry) -> Result<Self> {
        Ok(Self { lines: CpuLines::new(lines_of(geometry)?), gain: gain_of(geometry) })
    }

    /// The memory that it holds.
    pub fn table_bytes(&self) -> usize {
        size_of_val(&self.lines.lines.gridding.positions[..])
    }

    /// The floats of scratch memory for a batch of this many slices.
    pub fn scratch_floats(&self, slices: usize) -> usize {
        self.lines.projection_floats(slices)
    }

    /// How many of so many slices to project together, given the memory that is available.
    pub(crate) fn affordable_slices(&self, slices: usize) -> usize {
        let [rows, columns] = self.lines.lines.gridding.image;
        let floats_per_lane = self.scratch_floats(2) + 2 * rows * columns;
        slices.min(2 * affordable_lanes(slices.div_ceil(2), floats_per_lane))
    }

    /// Projects contiguous, finite slices.
    pub fn project(
        &self,
        pixels: &[f32],
        sinograms: ArrayViewMut3<'_, f32>,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        self.lines.project(pixels, sinograms, self.gain, scratch, cancel)
    }
}

#[doc(hidden)]
pub struct CudaProjection {
    lines: CudaLines,
    peak_scan: PeakScan,
    footprint: Footprint,
    gain: f32,
}

impl CudaProjection {
    pub fn new(device: Device, geometry: &Geometry) -> Result<Self> {
        let tables = lines_of(geometry)?;
        let lines = CudaLines::new(device, &tables, None)?;
        let mut footprint = lines.grid.footprint;
        footprint.table_bytes += size_of_val(&tables.views[..]) + size_of_val(&tables.response[..]);
        Ok(Self { lines, peak_scan: PeakScan::new(device)?, footprint, gain: gain_of(geometry) })
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    /// Allocates and plans for gridding up to this many slices at a time.
    pub fn reserve(&mut self, slices: usize) -> Result<()> {
        self.lines.reserve(lanes_for(slices.div_ceil(2)))
    }

    /// The same, but for fewer slices if memory is short.
    pub(crate) fn reserve_affordable(&mut self, slices: usize) -> Result<()> {
        let lanes = self.lines.grid.affordable_lanes(slices.div_ceil(2))?;
        self.lines.reserve(lanes)
    }

    /// The slices that it has room to grid together.
    pub fn reserved_slices(&self) -> usize {
        self.lines.reserved_slices()
    }

    /// Frees what [`reserve`](Self::reserve) took.
    pub fn release(&mut self) {
        self.lines.release();
    }

    /// Projects into contiguous sinograms. It waits for the stream, even after a failure.
    pub fn project(
        &mut self,
        stream: &Stream,
        slices: DeviceStack<'_>,
        sinograms: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let count = slices.shape()[0];
        let samples = sinograms.len() / count;
        let group = self.reserved_slices().max(1);
        for first in (0..count).step_by(group) {
            let end = count.min(first + group);
            let input = slices.slices(first..end)?;
            let output = sinograms.slice(first * samples..end * samples)?;
            self.peak_scan.enqueue(stream, input)?;
            let queued = self.lines.enqueue_projection(stream, input, &self.peak_scan, self.gain, output);
            refuse(self.peak_scan.bad_samples(stream)?).map_err(|error| error.in_batch_at(first))?;
            queued?;
        }
        Ok(())
    }
}
