use crate::algorithm::{BackprojectVolume, Estimate, Settings, Use};
use crate::{
    Backend, Compat, Error, Filter, Geometry, Kernel, Method, NonFinite, Operation, Plan, Precision,
    Resources, Result, VolumeGeometry, Window,
};

/// Collects the choices for a [`Plan`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PlanBuilder {
    geometry: Geometry,
    /// `geometry` is then its plane.
    volume: Option<VolumeGeometry>,
    method: Method,
    usage: Use,
    settings: Settings,
    resources: Resources,
}

impl PlanBuilder {
    pub(crate) fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            volume: None,
            method: Method::default(),
            usage: Use::default(),
            settings: Settings::default(),
            resources: Resources::new(),
        }
    }

    pub(crate) fn for_volume(volume: VolumeGeometry) -> Self {
        let plane = Self::new(volume.plane().clone());
        Self { volume: Some(volume), ..plane }
    }

    /// A [`Filter`], or just a [`Window`].
    pub fn filter(mut self, filter: impl Into<Filter>) -> Self {
        self.settings.filter = filter.into();
        self
    }

    /// Direct backprojection, as by default, the Fourier method, the faster of them, or an iterative method.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// For an iterative method: by default 100 for [`Method::Sirt`], and 20 for the others.
    pub fn iterations(mut self, iterations: usize) -> Self {
        self.settings.iterating.iterations = Some(iterations);
        self
    }

    /// A factor on the weight that [`Method::Tv`] takes from the input's noise. More is smoother.
    pub fn strength(mut self, factor: f64) -> Self {
        self.settings.iterating.strength = Some(factor);
        self
    }

    /// Whether an iterative method allows no negative values. By default only [`Method::Tv`] does so, and CGLS cannot.
    pub fn positive(mut self, is_positive: bool) -> Self {
        self.settings.iterating.is_positive = Some(is_positive);
        self
    }

    /// Has an iterative method solve on a grid that is this many times as wide as the field of view, for a sample
    /// that is wider. The slices keep their size.
    pub fn extend(mut self, factor: f64) -> Self {
        self.settings.iterating.extension = Some(factor);
        self
    }

    /// The slices in each call that [`Method::Auto`] chooses for; by default a long stack. The plan takes
    /// any number all the same.
    pub fn expected_slices(mut self, slices: usize) -> Self {
        self.usage.slices = slices;
        self
    }

    /// Has [`Method::Auto`] count the time for making the plan.
    #[cfg(feature = "files")]
    pub(crate) fn used_once(mut self) -> Self {
        self.usage.is_once = true;
        self
    }

    /// Replaces the back end, the GPUs, the memory budgets and the threads.
    pub fn resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    /// Forces the CPU or a GPU.
    pub fn backend(self, backend: Backend) -> Self {
        Self { resources: self.resources.backend(backend), ..self }
    }

    /// Forces a kernel of [`Method::Fbp`], and with it its back end.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.settings.kernel = Some(kernel);
        self
    }

    /// [`Precision::F32`] rules out f16 operands.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.settings.precision = precision;
        self
    }

    /// Which of the visible GPUs to use; 0 by default.
    pub fn gpu(self, index: usize) -> Self {
        self.gpus([index])
    }

    /// Several GPUs, each with a pipeline of its own. Slices go to whichever is free. A GPU that
    /// is named twice gets two pipelines. [`devices`](crate::device::devices) lists them all.
    pub fn gpus(self, indices: impl IntoIterator<Item = usize>) -> Self {
        Self { resources: self.resources.gpus(indices), ..self }
    }

    /// Shares work on the CPU as it is shared among GPUs, so that tests need none.
    #[doc(hidden)]
    pub fn cpu_workers(mut self, count: usize) -> Self {
        self.resources.cpu_workers = count;
        self
    }

    /// The most memory that the plan allocates on each GPU, in bytes; by default nine tenths of what is
    /// free. A smaller budget means smaller batches. CUDA's own context comes on top.
    pub fn gpu_memory(self, bytes: u64) -> Self {
        Self { resources: self.resources.gpu_memory(bytes), ..self }
    }

    /// The most host memory for the plan's batches and staging buffers, in bytes.
    pub fn host_memory(self, bytes: u64) -> Self {
        Self { resources: self.resources.host_memory(bytes), ..self }
    }

    /// Threads that compute, or that feed a GPU. By default, one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { resources: self.resources.threads(threads), ..self }
    }

    /// Whether a NaN or infinity is an error, as by default, or is repaired and counted.
    pub fn non_finite(mut self, policy: NonFinite) -> Self {
        self.settings.non_finite = policy;
        self
    }

    pub(crate) fn estimate(&self) -> Result<Estimate> {
        Ok(Estimate::new(&self.geometry, self.settings.precision, self.resources.machine()?, self.usage))
    }

    /// The method itself, which is never [`Method::Auto`].
    pub(crate) fn chosen_method(&self) -> Result<Method> {
        Ok(match self.method {
            Method::Auto if self.settings.kernel.is_some() || !self.geometry.is_parallel() => Method::Fbp,
            Method::Auto => self.estimate()?.faster(),
            named => named,
        })
    }

    /// Picks the back end and prepares its tables.
    pub fn build(self) -> Result<Plan> {
        let method = self.chosen_method()?;
        let Self { mut geometry, volume, settings, mut resources, .. } = self;
        if geometry.compat() == Compat::Nabu && settings.filter.window() == Some(Window::None) {
            // nabu divides the filter by the pixel size, so without a filter it does not divide.
            geometry = geometry.without_pixel_size();
        }
        if let Some(kernel) = settings.kernel {
            resources.backend = backend_of(kernel, resources.backend, settings.precision, method)?;
        }
        let mut algorithm = match &volume {
            Some(volume) if method == Method::Fbp => Box::new(BackprojectVolume::new(volume, &settings)?),
            _ => method.algorithm(&geometry, &settings)?,
        };
        let operation = Operation::new(&mut *algorithm, &resources)?;
        let routine = algorithm.routine();
        drop(algorithm);
        Ok(Plan { geometry, volume, method, routine, operation })
    }

    /// Starts CUDA, compiles kernels and plans FFTs for a stream of so many slices. The process keeps
    /// all that, so a like plan is then built quickly.
    #[cfg(feature = "files")]
    pub(crate) fn warm_up(mut self, slices: usize) -> Result<()> {
        self.method = self.chosen_method()?;
        if self.method.algorithm(&self.geometry, &self.settings)?.has_costly_tables() {
            // The real plan will have another centre and so other tables. A token geometry has next to none.
            self.geometry = Geometry::builder(1, 1).build()?;
        }
        for engine in &self.build()?.operation.engines {
            if let crate::engine::Engine::Cuda(engine) = engine {
                engine.warm_up(slices)?;
            }
        }
        Ok(())
    }
}

/// The back end that a kernel belongs to, unless the other choices rule the kernel out.
fn backend_of(kernel: Kernel, asked: Backend, precision: Precision, method: Method) -> Result<Backend> {
    let own = if kernel.is_cuda() { Backend::Cuda } else { Backend::Cpu };
    let reason = if method != Method::Fbp {
        format!("it belongs to the fbp method, and {method} was asked for")
    } else if asked != Backend::Auto && asked != own {
        format!("it belongs to the {own} back end, and {asked} was asked for")
    } else if precision == Precision::F32 && !kernel.is_f32() {
        "it is less precise than the f32 that was asked for".into()
    } else {
        return Ok(own);
    };
    Err(Error::KernelUnavailable { kernel: kernel.name(), reason })
}
