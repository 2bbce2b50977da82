//! An algorithm on its engines, with the calls that run it.

use ndarray::{ArrayView3, ArrayViewMut3};
use sinoray_core::limits::{MAX_SLICES, check_count, check_shape};

use crate::algorithm::{Correct, FilterRows, Project, ProjectRays, Settings};
use crate::device::{Device, DeviceSlice, DeviceStack};
use crate::engine::{Algorithm, CudaEngine, Engine, Shapes, multi_gpu};
use crate::sampling::{OnHost, Stack, noise_of};
use crate::stream::{ArrayInput, ArrayOutput, Observer, Reach, SinkOutput, SourceInput, Task, Work};
use crate::{
    Backend, Cancel, Compat, Correction, DeviceError, Error, Filter, Geometry, Job, Method, NonFinite,
    Report, Resources, Result, Sample, Sink, Source, VolumeGeometry, Window,
};

/// Projection or correction, run as a [`Plan`](crate::Plan) runs reconstruction: in batches, within
/// memory budgets, with transfers that overlap the work, and on several GPUs. Threads may share it.
///
/// ```
/// use sinoray::ndarray::Array3;
/// use sinoray::{Geometry, Job, Operation, Resources};
///
/// let geometry = Geometry::builder(90, 64).build()?;
/// let projection = Operation::projection(&geometry, &Resources::new().host_memory(1 << 20))?;
/// let mut sinograms = Array3::<f32>::zeros((20, 90, 64));
/// projection.stack_with(&Array3::<f32>::ones((20, 64, 64)), &mut sinograms, Job::new())?;
/// assert!((sinograms[[19, 0, 32]] - 64.0).abs() < 0.1);
/// # Ok::<(), sinoray::Error>(())
/// ```
pub struct Operation {
    shapes: Shapes,
    halo: usize,
    reach: Option<Reach>,
    needs_noise: bool,
    /// One for each GPU, and never none.
    pub(crate) engines: Vec<Engine>,
    fallback: Option<DeviceError>,
    /// What every job of [`Operation::correction`] gets.
    correction: Option<Correction>,
}

impl std::fmt::Debug for Operation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "Operation({:?} to {:?} on {})",
            self.shapes.input,
            self.shapes.output,
            self.backend()
        )
    }
}

impl Operation {
    pub(crate) fn new(algorithm: &mut dyn Algorithm, resources: &Resources) -> Result<Self> {
        let (engines, fallback) = resources.engines(algorithm)?;
        Ok(Self {
            shapes: algorithm.shapes(),
            halo: algorithm.halo(),
            reach: algorithm.reach(),
            needs_noise: algorithm.needs_noise(),
            engines,
            fallback,
            correction: None,
        })
    }

    /// From slices to sinograms, with the values of a [`Projector`](crate::Projector). A fan is projected ray by ray.
    pub fn projection(geometry: &Geometry, resources: &Resources) -> Result<Self> {
        match ProjectRays::of_fans(geometry)? {
            Some(mut fans) => Self::new(&mut fans, resources),
            None => Self::new(&mut Project(geometry), resources),
        }
    }

    /// From a whole volume to `rows × views × columns`, ray by ray with Joseph's interpolation.
    pub fn volume_projection(geometry: &VolumeGeometry, resources: &Resources) -> Result<Self> {
        Self::new(&mut ProjectRays::of_volume(geometry), resources)
    }

    /// From sinograms to slices, as the exact transpose of [`projection`](Self::projection).
    pub fn adjoint(geometry: &Geometry, resources: &Resources) -> Result<Self> {
        let settings = Settings { filter: Window::None.into(), ..Settings::default() };
        Self::new(&mut *Method::Fourier.algorithm(&geometry.unweighted(), &settings)?, resources)
    }

    /// From raw sinograms of `rows × views × columns` to line integrals.
    pub fn correction(correction: &Correction, raw_shape: [usize; 3], resources: &Resources) -> Result<Self> {
        let [_, views, columns] = Job::new().correction(correction).corrected_shape(raw_shape)?;
        let operation = Self::new(&mut Correct { shape: [views, columns] }, resources)?;
        Ok(Self { correction: Some(correction.clone()), ..operation })
    }

    /// Filters sinograms of `views × columns`.
    #[doc(hidden)]
    pub fn filtering(
        filter: &Filter,
        shape: [usize; 2],
        compat: Compat,
        non_finite: NonFinite,
        resources: &Resources,
    ) -> Result<Self> {
        Self::new(&mut FilterRows { filter, shape, compat, non_finite }, resources)
    }

    /// [`Backend::Cpu`] or [`Backend::Cuda`].
    pub fn backend(&self) -> Backend {
        if self.devices().next().is_some() { Backend::Cuda } else { Backend::Cpu }
    }

    /// Every GPU that it uses.
    pub fn devices(&self) -> impl Iterator<Item = Device> {
        self.engines.iter().filter_map(Engine::device)
    }

    /// Why [`Backend::Auto`] chose the CPU.
    pub fn fallback(&self) -> Option<&DeviceError> {
        self.fallback.as_ref()
    }

    /// The tables and buffers that it keeps for work on the CPU, in bytes.
    #[doc(hidden)]
    pub fn held_host_bytes(&self) -> u64 {
        let held = |engine: &Engine| match engine {
            Engine::Cpu(engine) => engine.held_bytes(),
            Engine::Cuda(_) => 0,
        };
        self.engines.iter().map(held).sum()
    }

    /// Runs on arrays in host memory, of any strides. Values are rounded to the output's type.
    pub fn stack_with<'a, 'b, T: Sample, U: Sample>(
        &self,
        input: impl Into<ArrayView3<'a, T>>,
        output: impl Into<ArrayViewMut3<'b, U>>,
        job: Job<'_>,
    ) -> Result<Report> {
        let input = input.into();
        let output = output.into();
        let job = self.complete(job)?;
        self.check(&job.corrected_shape(input.dim().into())?, output.shape())?;
        let device = self.devices().next();
        let input = ArrayInput::new(input, device);
        let (mut work, observer) = self.work(job, &OnHost(&input))?;
        work.one_kernel_for = None;
        let output = ArrayOutput::new(output, device);
        multi_gpu::run(&self.engines, Task::new(&input, &output, work, observer))
    }

    /// Runs on data that is on one of its GPUs, into contiguous values there. Whatever writes the
    /// input must have finished; the output is complete on return.
    pub fn stack_on_device_with<'a>(
        &self,
        input: DeviceStack<'_>,
        output: impl Into<DeviceSlice<'a, f32>>,
        job: Job<'_>,
    ) -> Result<Report> {
        let output = output.into();
        let job = self.complete(job)?;
        let corrected = job.corrected_shape(input.shape())?;
        let [rows, columns] = self.shapes.output;
        let outputs = self.outputs_of(corrected[0])?;
        self.check(&corrected, &[outputs, rows, columns])?;

        let engine = self.engine_on(input.device())?;
        output.check(engine.device, "pixels in the output", outputs * rows * columns)?;
        let (mut work, mut observer) = self.work(job, &input)?;
        work.one_kernel_for = None;
        let own_output = output.slice(work.slices.start * rows * columns..output.len())?;
        engine.run_on_device(input, own_output, &work, &mut observer)
    }

    fn engine_on(&self, device: Device) -> Result<&CudaEngine> {
        let is_on_it = |engine: &&Engine| engine.device().is_some_and(|own| own.check_owns(device).is_ok());
        // If none is, the first says why not.
        let Engine::Cuda(engine) = self.engines.iter().find(is_on_it).unwrap_or(&self.engines[0]) else {
            return Err(Error::invalid("the back end for device buffers", Backend::Cuda, Backend::Cpu));
        };
        engine.device.check_owns(device)?;
        Ok(engine)
    }

    /// Runs as [`stream`](Self::stream) does, on data that is on a GPU. The output holds only the job's slices.
    #[cfg(feature = "files")]
    pub(crate) fn stream_on_device(
        &self,
        input: DeviceStack<'_>,
        output: DeviceSlice<'_, f32>,
        job: Job<'_>,
    ) -> Result<Report> {
        let engine = self.engine_on(input.device())?;
        let (work, mut observer) = self.work(self.complete(job)?, &input)?;
        output.check(
            engine.device,
            "pixels in the output",
            work.slices.len() * self.shapes.output_floats(),
        )?;
        engine.run_on_device(input, output, &work, &mut observer)
    }

    /// Runs from a source to a GPU, where the output holds only the job's slices.
    #[cfg(feature = "files")]
    pub(crate) fn stream_to_device(
        &self,
        source: &impl Source,
        values: DeviceSlice<'_, f32>,
        job: Job<'_>,
    ) -> Result<Report> {
        let engine = self.engine_on(values.device())?;
        let input = SourceInput(source);
        let (work, observer) = self.work(self.complete(job)?, &OnHost(&input))?;
        let slice_floats = self.shapes.output_floats();
        values.check(engine.device, "pixels in the output", work.slices.len() * slice_floats)?;
        let output = crate::stream::DeviceOutput { values, first_slice: work.slices.start, slice_floats };
        engine.run(Task::new(&input, &output, work, observer))
    }

    /// Runs from a source to a sink, as [`Plan::stream`](crate::Plan::stream) does.
    pub fn stream(&self, source: &impl Source, sink: &impl Sink, job: Job<'_>) -> Result<Report> {
        let input = SourceInput(source);
        let (work, observer) = self.work(self.complete(job)?, &OnHost(&input))?;
        let output = SinkOutput { sink, slice_shape: self.shapes.output };
        multi_gpu::run(&self.engines, Task::new(&input, &output, work, observer))
    }

    /// The kernel that [`stream`](Self::stream) would run, within the budget, on a source of this shape.
    #[cfg(feature = "files")]
    pub(crate) fn kernel_of_stream(
        &self,
        shape: [usize; 3],
        sample_bytes: usize,
        job: Job<'_>,
    ) -> Result<Option<crate::Kernel>> {
        let (work, _) =
            self.complete(job)?.check(shape, self.shapes.input, self.halo, self.reach.as_ref())?;
        match &self.engines[0] {
            Engine::Cpu(engine) => Ok(engine.kernel()),
            Engine::Cuda(engine) => engine.kernel_of_stream(&work, sample_bytes),
        }
    }

    /// Checks a job. Any noise is measured on all of the input, so that it is the same for each part of a job.
    fn work<'a>(&self, job: Job<'a>, input: &dyn Stack) -> Result<(Work<'a>, Observer<'a>)> {
        let (mut work, observer) =
            job.check(input.shape(), self.shapes.input, self.halo, self.reach.as_ref())?;
        if self.needs_noise && work.noise.is_none() {
            work.noise = Some(noise_of(input, work.correction)?);
        }
        Ok((work, observer))
    }

    /// Gives a job the operation's own correction.
    fn complete<'a>(&'a self, job: Job<'a>) -> Result<Job<'a>> {
        match &self.correction {
            None => Ok(job),
            Some(_) if job.has_correction() => {
                Err(Error::invalid("the correction of a job that is a correction already", "absent", "given"))
            }
            Some(correction) => Ok(job.correction(correction)),
        }
    }

    /// Checks the shapes of a corrected input and its output.
    pub(crate) fn check(&self, input: &[usize], output: &[usize]) -> Result<()> {
        check_count("slices", input[0], MAX_SLICES)?;
        let Shapes { input: [views, bins], output: [rows, columns] } = self.shapes;
        check_shape("the input", &[input[0], views, bins], input)?;
        check_shape("the output", &[self.outputs_of(input[0])?, rows, columns], output)
    }

    /// How many outputs so many corrected inputs give. A volume needs all of its inputs.
    #[doc(hidden)]
    pub fn outputs_of(&self, inputs: usize) -> Result<usize> {
        self.reach.as_ref().map_or(Ok(inputs), |reach| reach.outputs_of(inputs))
    }
}

/// Corrects raw sinograms of `rows × views × columns` into an array, on a GPU or with
/// `None` on the CPU, and returns how many pixels were unusable. It works in batches, so it takes
/// little memory beside the two arrays. [`Operation::correction`] has more choices.
pub fn correct<T: Sample>(
    correction: &Correction,
    raw: ArrayView3<'_, T>,
    output: ArrayViewMut3<'_, f32>,
    device: Option<Device>,
    cancel: &Cancel,
) -> Result<u64> {
    check_shape("the output", &correction.output_shape(raw.dim().into(), 0)?, output.shape())?;
    let operation = Operation::correction(correction, raw.dim().into(), &Resources::new().device(device))?;
    Ok(operation.stack_with(raw, output, Job::new().cancel(cancel.clone()))?.repaired)
}
