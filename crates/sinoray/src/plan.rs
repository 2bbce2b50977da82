use ndarray::{Array2, Array3, ArrayView2, ArrayView3, ArrayViewMut2, ArrayViewMut3, Axis};
use sinoray_core::limits::{MAX_SLICES, check_shape};
use sinoray_core::memory;
use sinoray_device::{Device, DeviceSlice, DeviceStack};

use crate::{
    Backend, DeviceError, Geometry, Job, Kernel, Method, Operation, PinnedArray, PlanBuilder, Report, Result,
    Sample, Sink, Source, VolumeGeometry,
};

/// Everything that reconstructing one geometry needs. Buffers grow to fit the largest call and
/// are kept. Threads may share a plan; on a GPU their calls take turns.
///
/// Arrays may have any strides and any [`Sample`] type, and hold line integrals. After an error,
/// an output that was passed in holds unspecified values.
pub struct Plan {
    pub(crate) geometry: Geometry,
    pub(crate) volume: Option<VolumeGeometry>,
    pub(crate) method: Method,
    /// What the method calls its inner loop, if it has no [`Kernel`].
    #[cfg_attr(not(feature = "files"), expect(dead_code))]
    pub(crate) routine: &'static str,
    pub(crate) operation: Operation,
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let from = self.geometry.sinogram_shape();
        let to = self.geometry.slice_shape();
        write!(formatter, "Plan({from:?} to {to:?} on {})", self.backend())
    }
}

impl Plan {
    /// A plan with the plain ramp filter, on the fastest back end.
    pub fn new(geometry: Geometry) -> Result<Self> {
        Self::builder(geometry).build()
    }

    /// Starts a plan with other choices.
    pub fn builder(geometry: Geometry) -> PlanBuilder {
        PlanBuilder::new(geometry)
    }

    /// Starts a plan for a cone beam or laminography, by filtered backprojection. Its calls for stacks take all
    /// detector rows, `rows × views × columns`, and give the volume. [`Job::slices`] reads only the rows that
    /// those slices need.
    ///
    /// ```
    /// use sinoray::phantom::{Ball, Balls};
    /// use sinoray::{Geometry, Plan, VolumeGeometry};
    ///
    /// let cone = VolumeGeometry::cone(Geometry::builder(120, 48), 33, 150.0).build()?;
    /// let scan = Balls::from_iter([Ball::new(1.0, [0.0; 3], 12.0)]).scan(&cone);
    /// let volume = Plan::for_volume(cone).build()?.stack(&scan)?;
    /// assert!((volume[[16, 24, 24]] - 1.0).abs() < 0.01);
    /// # Ok::<(), sinoray::Error>(())
    /// ```
    pub fn for_volume(geometry: VolumeGeometry) -> PlanBuilder {
        PlanBuilder::for_volume(geometry)
    }

    /// That of [`for_volume`](Self::for_volume).
    pub fn volume_geometry(&self) -> Option<&VolumeGeometry> {
        self.volume.as_ref()
    }

    /// The geometry that it was built for, or the plane of its volume.
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// The method that it was built for.
    pub fn method(&self) -> Method {
        self.method
    }

    /// [`Backend::Cpu`] or [`Backend::Cuda`].
    pub fn backend(&self) -> Backend {
        self.operation.backend()
    }

    /// The GPU, or the first of several.
    pub fn device(&self) -> Option<Device> {
        self.devices().next()
    }

    /// Every GPU that it uses.
    pub fn devices(&self) -> impl Iterator<Item = Device> {
        self.operation.devices()
    }

    /// Why [`Backend::Auto`] chose the CPU.
    pub fn fallback(&self) -> Option<&DeviceError> {
        self.operation.fallback()
    }

    /// The kernel that suits a stack of this many slices, or `None` unless it makes single slices by [`Method::Fbp`]. A
    /// [`Report`] says which ones ran.
    pub fn kernel(&self, slices: usize) -> Option<Kernel> {
        self.operation.engines[0].kernel(slices.clamp(1, MAX_SLICES))
    }

    /// An array of zeros in pinned memory, or in ordinary memory if the plan uses the CPU.
    pub fn pinned<T: Sample>(&self, shape: [usize; 3]) -> Result<PinnedArray<T>> {
        PinnedArray::zeros(self.device(), shape)
    }

    /// The calls that it shares with projection and correction.
    #[doc(hidden)]
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// Reconstructs one sinogram, `views × columns`.
    pub fn slice<'a, T: Sample>(&self, sinogram: impl Into<ArrayView2<'a, T>>) -> Result<Array2<f32>> {
        let sinogram = sinogram.into();
        check_shape("the sinogram", &self.geometry.sinogram_shape(), sinogram.shape())?;
        Ok(self.stack(sinogram.insert_axis(Axis(0)))?.remove_axis(Axis(0)))
    }

    /// Reconstructs one sinogram into a given array. Values are rounded to its type.
    pub fn slice_into<'a, 'b, T: Sample, U: Sample>(
        &self,
        sinogram: impl Into<ArrayView2<'a, T>>,
        slice: impl Into<ArrayViewMut2<'b, U>>,
    ) -> Result<Report> {
        let sinogram = sinogram.into();
        let slice = slice.into();
        check_shape("the sinogram", &self.geometry.sinogram_shape(), sinogram.shape())?;
        check_shape("the slice", &self.geometry.slice_shape(), slice.shape())?;
        self.stack_into(sinogram.insert_axis(Axis(0)), slice.insert_axis(Axis(0)))
    }

    /// Reconstructs a stack, `slices × views × columns`. For projections, pass a view with the
    /// first two axes swapped.
    pub fn stack<'a, T: Sample>(&self, sinograms: impl Into<ArrayView3<'a, T>>) -> Result<Array3<f32>> {
        let sinograms = sinograms.into();
        let [rows, columns] = self.geometry.slice_shape();
        let shape = [self.operation.outputs_of(sinograms.dim().0)?, rows, columns];
        self.operation.check(sinograms.shape(), &shape)?;
        let mut slices = memory::zeros3(shape)?;
        self.stack_into(sinograms, &mut slices)?;
        Ok(slices)
    }

    /// Reconstructs a stack into a given array. Values are rounded to its type.
    pub fn stack_into<'a, 'b, T: Sample, U: Sample>(
        &self,
        sinograms: impl Into<ArrayView3<'a, T>>,
        slices: impl Into<ArrayViewMut3<'b, U>>,
    ) -> Result<Report> {
        self.stack_with(sinograms, slices, Job::new())
    }

    /// [`stack_into`](Self::stack_into) with progress, cancellation or a correction.
    pub fn stack_with<'a, 'b, T: Sample, U: Sample>(
        &self,
        sinograms: impl Into<ArrayView3<'a, T>>,
        slices: impl Into<ArrayViewMut3<'b, U>>,
        job: Job<'_>,
    ) -> Result<Report> {
        self.operation.stack_with(sinograms, slices, job)
    }

    /// Reconstructs sinograms that are on a GPU of the plan into contiguous slices there, with no
    /// copy. Whatever writes the input must have finished; the output is complete on return.
    pub fn stack_on_device<'a>(
        &self,
        sinograms: DeviceStack<'_>,
        slices: impl Into<DeviceSlice<'a, f32>>,
    ) -> Result<Report> {
        self.stack_on_device_with(sinograms, slices, Job::new())
    }

    /// [`stack_on_device`](Self::stack_on_device) with progress, cancellation or a correction.
    pub fn stack_on_device_with<'a>(
        &self,
        sinograms: DeviceStack<'_>,
        slices: impl Into<DeviceSlice<'a, f32>>,
        job: Job<'_>,
    ) -> Result<Report> {
        self.operation.stack_on_device_with(sinograms, slices, job)
    }

    /// Reconstructs from a source to a sink in batches, within the plan's memory budgets. Reading
    /// and writing overlap the work; on the CPU, only if the budget has room for a second batch.
    ///
    /// One kernel, chosen for the size of the whole source, makes every slice. So the parts of a
    /// job that is split with [`Job::slices`] agree with the whole.
    pub fn stream(&self, source: &impl Source, sink: &impl Sink, job: Job<'_>) -> Result<Report> {
        self.operation.stream(source, sink, job)
    }
}
