use std::sync::Mutex;

use ndarray::{Array2, Array3, ArrayView2, ArrayView3, ArrayViewMut3, Axis, s};
use rayon::prelude::*;
use sinoray_core::limits::{MAX_COLUMNS, check_count, check_shape, check_stacks};
use sinoray_core::repair::{Findings, Rows};
use sinoray_core::sync::lock;
use sinoray_core::{Cancel, Error, Geometry, Result, Sample, memory};
use sinoray_device::{Device, DeviceSlice, DeviceStack, Stream, Survey};

use crate::cpu::{CpuGrid, CpuLines, affordable_lanes, with_lanes};
use crate::cuda::CudaLines;
use crate::lines::Lines;

struct OnGpu {
    lines: CudaLines,
    survey: Survey,
    stream: Stream,
}

enum Engine {
    Cpu(Box<CpuLines>),
    Cuda(Device, Box<Mutex<OnGpu>>),
}

/// Forward projection: the line integrals through slices that a geometry's detector would see.
///
/// Slices lie on the geometry's grid and are in its unit, so reconstructing the result gives
/// them back. Its clip circle, scale and view weights play no part. It is the adjoint of the
/// Fourier method's backprojection. A pixel that is not finite is an error.
///
/// ```
/// use ndarray::Array2;
/// use sinoray_fourier::{Geometry, Projector};
///
/// let projector = Projector::new(&Geometry::builder(90, 64).build()?, None)?;
/// let sinogram = projector.slice(&Array2::<f32>::ones((64, 64)))?;
/// assert!((sinogram[[0, 32]] - 64.0).abs() < 0.1);
/// # Ok::<(), sinoray_fourier::Error>(())
/// ```
pub struct Projector {
    slice_shape: [usize; 2],
    sinogram_shape: [usize; 2],
    gain: f32,
    engine: Engine,
}

impl std::fmt::Debug for Projector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Projector({:?} to {:?})", self.slice_shape, self.sinogram_shape)
    }
}

fn refuse(findings: Findings) -> Result<()> {
    findings.first.map_or(Ok(()), |[slice, row, column]| Err(Error::NonFinitePixel { slice, row, column }))
}

impl OnGpu {
    /// Comes before a call's projections, and returns how many slices they take at a time.
    fn reserve(&mut self, slices: usize) -> Result<usize> {
        let lanes = self.lines.grid.affordable_lanes(slices.div_ceil(2))?;
        self.lines.reserve(lanes).map(|()| 2 * lanes)
    }

    /// It waits even after a failure.
    fn project(&mut self, slices: DeviceStack<'_>, gain: f32, output: DeviceSlice<'_, f32>) -> Result<()> {
        self.survey.enqueue(&self.stream, slices)?;
        let queued = self.lines.enqueue_projection(&self.stream, slices, &self.survey, gain, output);
        refuse(self.survey.findings(&self.stream)?).and(queued)
    }
}

impl Projector {
    /// Plans for a geometry, on a GPU or with `None` on the CPU.
    pub fn new(geometry: &Geometry, device: impl Into<Option<Device>>) -> Result<Self> {
        check_count("columns of a slice to project", geometry.slice_shape()[1], MAX_COLUMNS)?;
        let lines = Lines::for_projection(geometry)?;
        let engine = match device.into() {
            None => Engine::Cpu(Box::new(CpuLines::new(lines))),
            Some(device) => {
                let lines = CudaLines::new(device, &lines, None)?;
                let on_gpu = OnGpu { lines, survey: Survey::new(device)?, stream: Stream::new(device)? };
                Engine::Cuda(device, Box::new(Mutex::new(on_gpu)))
            }
        };
        let gain = geometry.pixel_size_cm().unwrap_or(1.0) as f32;
        Ok(Self {
            slice_shape: geometry.slice_shape(),
            sinogram_shape: geometry.sinogram_shape(),
            gain,
            engine,
        })
    }

    /// The GPU, if one is used.
    pub fn device(&self) -> Option<Device> {
        if let Engine::Cuda(device, _) = self.engine { Some(device) } else { None }
    }

    /// Projects one slice to `views × columns`.
    pub fn slice<'a, T: Sample>(&self, slice: impl Into<ArrayView2<'a, T>>) -> Result<Array2<f32>> {
        let slice = slice.into();
        check_shape("the slice", &self.slice_shape, slice.shape())?;
        Ok(self.stack(slice.insert_axis(Axis(0)))?.remove_axis(Axis(0)))
    }

    /// Projects a volume to `slices × views × columns`.
    pub fn stack<'a, T: Sample>(&self, slices: impl Into<ArrayView3<'a, T>>) -> Result<Array3<f32>> {
        let (slices, [views, columns]) = (slices.into(), self.sinogram_shape);
        let shape = [slices.dim().0, views, columns];
        check_stacks(slices.shape(), self.slice_shape, &shape, self.sinogram_shape)?;
        let mut sinograms = memory::zeros3(shape)?;
        self.stack_into(slices, &mut sinograms, &Cancel::new())?;
        Ok(sinograms)
    }

    /// [`stack`](Self::stack) into a given array, unless it is cancelled.
    pub fn stack_into<'a, 'b, T: Sample>(
        &self,
        slices: impl Into<ArrayView3<'a, T>>,
        sinograms: impl Into<ArrayViewMut3<'b, f32>>,
        cancel: &Cancel,
    ) -> Result<()> {
        let (slices, sinograms) = (slices.into(), sinograms.into());
        check_stacks(slices.shape(), self.slice_shape, sinograms.shape(), self.sinogram_shape)?;
        match &self.engine {
            Engine::Cpu(lines) => self.on_cpu(lines, &slices, sinograms, cancel),
            Engine::Cuda(device, on_gpu) => {
                let on_gpu = &mut *lock(on_gpu);
                let group = on_gpu.reserve(slices.dim().0)?;
                let work = |from: DeviceStack<'_>, to: DeviceSlice<'_, f32>| {
                    cancel.check().and_then(|()| on_gpu.project(from, self.gain, to)).map(|()| 0)
                };
                device.round_trip(slices, sinograms, group, work).map(drop)
            }
        }
    }

    /// Projects slices that are on the projector's GPU into contiguous sinograms there. Whatever
    /// writes the input must have finished; the output is complete on return.
    pub fn stack_on_device<'a>(
        &self,
        slices: DeviceStack<'_>,
        sinograms: impl Into<DeviceSlice<'a, f32>>,
    ) -> Result<()> {
        let Engine::Cuda(device, on_gpu) = &self.engine else {
            return Err(Error::invalid("the back end for device buffers", "cuda", "cpu"));
        };
        let (sinograms, count, [views, columns]) = (sinograms.into(), slices.shape()[0], self.sinogram_shape);
        check_stacks(&slices.shape(), self.slice_shape, &[count, views, columns], self.sinogram_shape)?;
        sinograms.check(*device, "samples in the output", count * views * columns)?;
        let on_gpu = &mut *lock(on_gpu);
        let group = on_gpu.reserve(count)?;
        (0..count).step_by(group).try_for_each(|first| {
            let end = count.min(first + group);
            let output = sinograms.slice(first * views * columns..end * views * columns)?;
            on_gpu
                .project(slices.slices(first..end)?, self.gain, output)
                .map_err(|error| error.in_batch_at(first))
        })
    }

    fn on_cpu(
        &self,
        lines: &CpuLines,
        slices: &dyn Rows,
        mut sinograms: ArrayViewMut3<'_, f32>,
        cancel: &Cancel,
    ) -> Result<()> {
        let ([count, rows, columns], floats) =
            (slices.shape(), CpuGrid::forward_floats(&lines.lines.gridding));
        let lanes = affordable_lanes(count.div_ceil(2), floats + 2 * rows * columns);
        let (mut scratch, mut pixels) =
            (memory::zeros(lanes * floats)?, memory::zeros(count.min(2 * lanes) * rows * columns)?);
        for first in (0..count).step_by(2 * lanes) {
            let end = count.min(first + 2 * lanes);
            let pixels = &mut pixels[..(end - first) * rows * columns];
            let read = |(at, row)| slices.read_row(first + at / rows, at % rows, row);
            refuse(
                pixels
                    .par_chunks_mut(columns)
                    .enumerate()
                    .map(read)
                    .reduce(Findings::default, Findings::merge),
            )?;
            let output = sinograms.slice_mut(s![first..end, .., ..]);
            with_lanes!(lanes, N => lines.project::<N>(pixels, output, self.gain, &mut scratch, cancel))?;
        }
        Ok(())
    }
}
