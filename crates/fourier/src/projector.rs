use std::sync::Mutex;

use ndarray::{Array2, Array3, ArrayView2, ArrayView3, ArrayViewMut3, Axis, s};
use sinoray_core::limits::{check_shape, check_stacks};
use sinoray_core::repair::Rows;
use sinoray_core::sync::lock;
use sinoray_core::{Cancel, Error, Geometry, Result, Sample, memory};
use sinoray_device::{Device, DeviceSlice, DeviceStack, Stream};

use crate::adjoint::Adjoint;
use crate::projection::{CpuProjection, CudaProjection, read_pixels};

struct GpuProjector {
    projection: CudaProjection,
    stream: Stream,
}

enum ProjectorEngine {
    Cpu(Box<CpuProjection>),
    Cuda(Device, Box<Mutex<GpuProjector>>),
}

/// Forward projection: the line integrals through slices that a geometry's detector would see.
///
/// Slices lie on the geometry's grid and are in its unit, so reconstructing the result gives
/// them back. Its clip circle, scale and view weights play no part. [`adjoint`](Self::adjoint) is its exact
/// transpose. A pixel that is not finite is an error.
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
    engine: ProjectorEngine,
    adjoint: Adjoint,
}

impl std::fmt::Debug for Projector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Projector({:?} to {:?})", self.slice_shape, self.sinogram_shape)
    }
}

impl Projector {
    /// Plans for a geometry, on a GPU or with `None` on the CPU.
    pub fn new(geometry: &Geometry, device: impl Into<Option<Device>>) -> Result<Self> {
        let engine = match device.into() {
            None => ProjectorEngine::Cpu(Box::new(CpuProjection::new(geometry)?)),
            Some(device) => {
                let projection = CudaProjection::new(device, geometry)?;
                let stream = Stream::new(device)?;
                ProjectorEngine::Cuda(device, Box::new(Mutex::new(GpuProjector { projection, stream })))
            }
        };
        let adjoint = Adjoint::new(geometry);
        Ok(Self {
            slice_shape: geometry.slice_shape(),
            sinogram_shape: geometry.sinogram_shape(),
            engine,
            adjoint,
        })
    }

    /// The GPU, if one is used.
    pub fn device(&self) -> Option<Device> {
        match self.engine {
            ProjectorEngine::Cpu(_) => None,
            ProjectorEngine::Cuda(device, _) => Some(device),
        }
    }

    /// Projects one slice to `views × columns`.
    pub fn slice<'a, T: Sample>(&self, slice: impl Into<ArrayView2<'a, T>>) -> Result<Array2<f32>> {
        let slice = slice.into();
        check_shape("the slice", &self.slice_shape, slice.shape())?;
        Ok(self.stack(slice.insert_axis(Axis(0)))?.remove_axis(Axis(0)))
    }

    /// Projects a volume to `slices × views × columns`.
    pub fn stack<'a, T: Sample>(&self, slices: impl Into<ArrayView3<'a, T>>) -> Result<Array3<f32>> {
        let slices = slices.into();
        let [views, columns] = self.sinogram_shape;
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
        let slices = slices.into();
        let sinograms = sinograms.into();
        check_stacks(slices.shape(), self.slice_shape, sinograms.shape(), self.sinogram_shape)?;
        match &self.engine {
            ProjectorEngine::Cpu(projection) => project_on_cpu(projection, slices, sinograms, cancel),
            ProjectorEngine::Cuda(device, on_gpu) => {
                let GpuProjector { projection, stream } = &mut *lock(on_gpu);
                projection.reserve_affordable(slices.dim().0)?;
                let group = projection.reserved_slices();
                let work = |from: DeviceStack<'_>, to: DeviceSlice<'_, f32>| {
                    cancel.check()?;
                    projection.project(stream, from, to)?;
                    // Projection refuses bad pixels, so it never repairs any.
                    Ok(0)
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
        let ProjectorEngine::Cuda(device, on_gpu) = &self.engine else {
            return Err(Error::invalid("the back end for device buffers", "cuda", "cpu"));
        };
        let sinograms = sinograms.into();
        let count = slices.shape()[0];
        let [views, columns] = self.sinogram_shape;
        check_stacks(&slices.shape(), self.slice_shape, &[count, views, columns], self.sinogram_shape)?;
        sinograms.check(*device, "samples in the output", count * views * columns)?;
        let GpuProjector { projection, stream } = &mut *lock(on_gpu);
        projection.reserve_affordable(count)?;
        projection.project(stream, slices, sinograms)
    }

    /// The transpose of [`stack`](Self::stack), from `slices × views × columns` to a volume: `⟨A·x, y⟩ = ⟨x, Aᵀ·y⟩`.
    /// Unlike backprojection, it gives the views no weights. Its first call makes its tables.
    pub fn adjoint<'a, T: Sample>(&self, sinograms: impl Into<ArrayView3<'a, T>>) -> Result<Array3<f32>> {
        let sinograms = sinograms.into();
        let [rows, columns] = self.slice_shape;
        let shape = [sinograms.dim().0, rows, columns];
        check_stacks(sinograms.shape(), self.sinogram_shape, &shape, self.slice_shape)?;
        let mut slices = memory::zeros3(shape)?;
        self.adjoint.on_host(self.device(), &sinograms, slices.view_mut())?;
        Ok(slices)
    }

    /// [`adjoint`](Self::adjoint) of contiguous sinograms on the projector's GPU, into contiguous slices there.
    /// Whatever writes the input must have finished; the output is complete on return.
    pub fn adjoint_on_device<'a, 'b>(
        &self,
        sinograms: impl Into<DeviceSlice<'a, f32>>,
        slices: impl Into<DeviceSlice<'b, f32>>,
    ) -> Result<()> {
        let device =
            self.device().ok_or_else(|| Error::invalid("the back end for device buffers", "cuda", "cpu"))?;
        self.adjoint.on_device(device, sinograms.into(), slices.into())
    }
}

fn project_on_cpu<T: Sample>(
    projection: &CpuProjection,
    slices: ArrayView3<'_, T>,
    mut sinograms: ArrayViewMut3<'_, f32>,
    cancel: &Cancel,
) -> Result<()> {
    let [count, rows, columns] = Rows::shape(&slices);
    let group = projection.affordable_slices(count);
    let mut scratch = memory::zeros(projection.scratch_floats(group))?;
    let mut pixels = memory::zeros(group * rows * columns)?;
    for first in (0..count).step_by(group) {
        let end = count.min(first + group);
        let pixels = &mut pixels[..(end - first) * rows * columns];
        read_pixels(&slices.slice(s![first..end, .., ..]), pixels)
            .map_err(|error| error.in_batch_at(first))?;
        projection.project(pixels, sinograms.slice_mut(s![first..end, .., ..]), &mut scratch, cancel)?;
    }
    Ok(())
}
