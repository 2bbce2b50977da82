//! Projection with its exact transpose. Both run on one set of tables, and neither weights, filters nor clips.

use std::sync::Mutex;

use ndarray::ArrayViewMut3;
use sinoray_core::limits::{MAX_COLUMNS, check_count};
use sinoray_core::sync::lock;
use sinoray_core::{Cancel, Geometry, Result};
use sinoray_device::{Device, DeviceSlice, DeviceStack, Event, PeakScan, Stream};

use crate::{CpuFourier, CudaFourier, FourierTables};

/// Which of the two.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// From slices to sinograms.
    Forward,
    /// From sinograms to slices.
    Adjoint,
}

impl Way {
    /// The shapes of one input and one output.
    pub fn shapes(self, geometry: &Geometry) -> [[usize; 2]; 2] {
        match self {
            Self::Forward => [geometry.slice_shape(), geometry.sinogram_shape()],
            Self::Adjoint => [geometry.sinogram_shape(), geometry.slice_shape()],
        }
    }
}

#[doc(hidden)]
pub struct CpuPair(CpuFourier);

impl CpuPair {
    pub fn new(geometry: &Geometry) -> Result<Self> {
        CpuFourier::new(&geometry.unweighted()).map(Self)
    }

    pub fn table_bytes(&self) -> usize {
        self.0.table_bytes()
    }

    /// The floats of scratch memory for a stack of this many slices.
    pub fn scratch_floats(&self, slices: usize) -> usize {
        self.0.lines.projection_floats(slices).max(self.0.scratch_floats(slices))
    }

    /// The input must be contiguous and finite.
    pub fn apply(
        &self,
        way: Way,
        input: &[f32],
        output: ArrayViewMut3<'_, f32>,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        match way {
            Way::Forward => self.0.lines.project(input, output, self.0.gain, scratch, cancel),
            Way::Adjoint => self.0.apply_weighted(input, output, scratch, cancel),
        }
    }
}

#[doc(hidden)]
pub struct CudaPair {
    fourier: CudaFourier,
    geometry: Geometry,
    peak_scan: PeakScan,
}

impl CudaPair {
    /// What [`new`](Self::new) needs, on any GPU.
    pub fn tables(geometry: &Geometry) -> Result<FourierTables> {
        check_count("columns of a slice to project", geometry.slice_shape()[1], MAX_COLUMNS)?;
        FourierTables::new(&geometry.unweighted())
    }

    pub fn new(device: Device, geometry: &Geometry, tables: &FourierTables) -> Result<Self> {
        let geometry = geometry.unweighted();
        Ok(Self {
            fourier: CudaFourier::new(device, &geometry, tables)?,
            geometry,
            peak_scan: PeakScan::new(device)?,
        })
    }

    /// Allocates and plans for gridding up to this many slices at a time.
    pub fn reserve(&mut self, slices: usize) -> Result<()> {
        self.fourier.reserve(slices)
    }

    pub fn reserved_slices(&self) -> usize {
        self.fourier.reserved_slices()
    }

    pub fn release(&mut self) {
        self.fourier.release();
    }

    /// Queues the work on contiguous stacks, and does not wait. A value that is not finite spoils its own slice and
    /// one beside it.
    pub fn enqueue(
        &mut self,
        stream: &Stream,
        way: Way,
        input: DeviceSlice<'_, f32>,
        output: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let [[rows, columns], output_shape] = way.shapes(&self.geometry);
        let input_floats = rows * columns;
        let output_floats = output_shape[0] * output_shape[1];
        let slices = input.len() / input_floats;
        input.check(stream.device(), "values in the input", slices * input_floats)?;
        output.check(stream.device(), "values in the output", slices * output_floats)?;
        let group = self.reserved_slices().max(1);
        for first in (0..slices).step_by(group) {
            let end = slices.min(first + group);
            let from = input.slice(first * input_floats..end * input_floats)?;
            let to = output.slice(first * output_floats..end * output_floats)?;
            let stack = DeviceStack::new(from, [end - first, rows, columns])?;
            self.peak_scan.enqueue(stream, stack)?;
            let CudaFourier { lines, gain, .. } = &mut self.fourier;
            match way {
                Way::Forward => lines.enqueue_projection(stream, stack, &self.peak_scan, *gain, to)?,
                Way::Adjoint => self.fourier.enqueue(stream, from, &self.peak_scan, to)?,
            }
        }
        Ok(())
    }
}

/// A pair that any threads may queue on any streams. Their work shares memory, so on the GPU it takes turns.
#[doc(hidden)]
pub struct SharedPair(Mutex<(CudaPair, Event)>);

impl SharedPair {
    pub fn new(device: Device, geometry: &Geometry) -> Result<Self> {
        let pair = CudaPair::new(device, geometry, &CudaPair::tables(geometry)?)?;
        Ok(Self(Mutex::new((pair, Event::quick(device)?))))
    }

    /// As [`CudaPair::enqueue`]. The host waits only if memory must first be allocated.
    pub fn enqueue(
        &self,
        stream: &Stream,
        way: Way,
        input: DeviceSlice<'_, f32>,
        output: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let (pair, last_use) = &mut *lock(&self.0);
        let [[rows, columns], _] = way.shapes(&pair.geometry);
        let lines = &mut pair.fourier.lines;
        let lanes = lines.grid.affordable_lanes((input.len() / (rows * columns)).div_ceil(2))?;
        lines.reserve(lanes)?;
        stream.wait_for(last_use)?;
        let queued = pair.enqueue(stream, way, input, output);
        stream.record(last_use).and(queued)
    }
}
