//! Where work runs, and what it may use there.

use sinoray_core::limits::{MAX_THREADS, check_count};
use sinoray_core::named_enum;
use sinoray_device::{Device, check_cufft};

use crate::algorithm::{Machine, Processor};
use crate::engine::{Algorithm, CpuEngine, CudaEngine, Engine, Limits};
use crate::{DeviceError, Error, Memory, Result};

const MAX_WORKERS: usize = 64;

named_enum! {
    /// Where the work runs.
    #[derive(Default)]
    pub enum Backend as "the back end" {
        /// A GPU if one can be used, and otherwise the CPU. [`Plan::fallback`](crate::Plan::fallback) says why.
        #[default]
        Auto = "auto",
        /// The CPU.
        Cpu = "cpu",
        /// An NVIDIA GPU, or an error.
        Cuda = "cuda",
    }
}

impl Backend {
    /// The GPU of this number if it is to be used, or `None` for the CPU.
    pub fn device(self, gpu: usize) -> Result<Option<Device>> {
        Ok(self.choose(gpu)?.0)
    }

    /// Also says why [`Auto`](Self::Auto) takes the CPU.
    fn choose(self, gpu: usize) -> Result<(Option<Device>, Option<DeviceError>)> {
        if self == Self::Cpu {
            return Ok((None, None));
        }
        match Device::open(gpu).and_then(|device| check_cufft(device).map(|()| device)) {
            Ok(device) => Ok((Some(device), None)),
            // Asking for a GPU that is not among those present is a mistake, not an absence.
            Err(Error::Device(reason))
                if self == Self::Auto && !matches!(reason, DeviceError::NoSuchGpu { .. }) =>
            {
                Ok((None, Some(reason)))
            }
            Err(error) => Err(error),
        }
    }
}

/// The back end, GPUs, memory and threads of an [`Operation`](crate::Operation). Each method means
/// what it does on a [`PlanBuilder`](crate::PlanBuilder), and has the same default.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Resources {
    pub(crate) backend: Backend,
    gpus: Vec<usize>,
    /// The caller has chosen the GPU, so it is used even where cuFFT is missing.
    is_chosen: bool,
    pub(crate) cpu_workers: usize,
    limits: Limits,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            gpus: vec![0],
            is_chosen: false,
            cpu_workers: 1,
            limits: Limits::default(),
        }
    }
}

impl Resources {
    /// The first GPU if there is one, and otherwise all cores.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forces the CPU or a GPU.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, is_chosen: false, ..self }
    }

    /// Which of the visible GPUs to use.
    pub fn gpus(self, indices: impl IntoIterator<Item = usize>) -> Self {
        // An endless iterator must end in an error.
        Self { gpus: indices.into_iter().take(MAX_WORKERS + 1).collect(), ..self }
    }

    /// A GPU that is open already, or with `None` the CPU.
    #[doc(hidden)]
    pub fn device(self, device: Option<Device>) -> Self {
        match device {
            Some(device) => {
                Self { backend: Backend::Cuda, gpus: vec![device.info().index], is_chosen: true, ..self }
            }
            None => self.backend(Backend::Cpu),
        }
    }

    /// The most memory to allocate on each GPU, in bytes.
    pub fn gpu_memory(mut self, bytes: u64) -> Self {
        self.limits.gpu_memory = Some(bytes);
        self
    }

    /// The most host memory for tables, batches and staging buffers, in bytes.
    pub fn host_memory(mut self, bytes: u64) -> Self {
        self.limits.host_memory = Some(bytes);
        self
    }

    /// Threads that compute, or that feed a GPU.
    pub fn threads(mut self, threads: usize) -> Self {
        self.limits.threads = Some(threads);
        self
    }

    /// Half of each memory budget, for one of two operations that run in turn.
    #[cfg(feature = "files")]
    pub(crate) fn halved(mut self) -> Self {
        self.limits.gpu_memory = self.limits.gpu_memory.map(|bytes| bytes / 2);
        self.limits.host_memory = self.limits.host_memory.map(|bytes| bytes / 2);
        self
    }

    /// The first GPU, or `None` for the CPU and why [`Backend::Auto`] took it.
    fn first_device(&self) -> Result<(Option<Device>, Option<DeviceError>)> {
        check_count("GPUs", self.gpus.len(), MAX_WORKERS)?;
        check_count("workers", self.cpu_workers, MAX_WORKERS)?;
        if let Some(threads) = self.limits.threads {
            check_count("threads", threads, MAX_THREADS)?;
        }
        if self.is_chosen {
            Ok((Some(Device::open(self.gpus[0])?), None))
        } else {
            self.backend.choose(self.gpus[0])
        }
    }

    /// What a method is chosen for. It leaves out what is free just now, so that shards choose alike.
    pub(crate) fn machine(&self) -> Result<Machine> {
        let processor = match self.first_device()?.0 {
            Some(device) => Processor::Gpu {
                card: device.info().capabilities,
                count: self.gpus.len(),
                memory: device.info().memory.min(self.limits.gpu_memory.unwrap_or(u64::MAX)),
            },
            None => {
                Processor::Cpu { threads: self.limits.threads.unwrap_or_else(rayon::current_num_threads) }
            }
        };
        Ok(Machine { processor, host_memory: self.limits.host_memory.unwrap_or(u64::MAX) })
    }

    /// An engine for each GPU, and why [`Backend::Auto`] took the CPU instead.
    pub(crate) fn engines(
        &self,
        algorithm: &mut dyn Algorithm,
    ) -> Result<(Vec<Engine>, Option<DeviceError>)> {
        let (device, fallback) = self.first_device()?;
        self.check_tables(algorithm, device.is_some())?;

        let mut engines = Vec::new();
        if device.is_none() {
            let limits = self.shared_among(self.cpu_workers);
            for _ in 0..self.cpu_workers {
                engines.push(Engine::Cpu(Box::new(CpuEngine::new(algorithm, limits)?)));
            }
            return Ok((engines, fallback));
        }
        for &gpu in &self.gpus {
            let device = Device::open(gpu)?;
            let mut limits = self.shared_among(self.gpus.len());
            let sharers = self.gpus.iter().filter(|&&other| other == gpu).count();
            if sharers > 1 {
                limits.gpu_memory = Some(limits.gpu_budget(device, 0)? / sharers as u64);
            }
            engines.push(Engine::Cuda(Box::new(CudaEngine::new(algorithm, device, limits)?)));
        }
        Ok((engines, fallback))
    }

    /// Refuses tables that would exceed the host's budget, before they are made.
    fn check_tables(&self, algorithm: &dyn Algorithm, on_gpu: bool) -> Result<()> {
        let Some(budget) = self.limits.host_memory else { return Ok(()) };
        let tables = algorithm.table_needs();
        // GPUs get their tables in turn, while each worker on the CPU keeps its own.
        let copies = if on_gpu { 1 } else { self.cpu_workers };
        if (copies * tables.building) as u64 <= budget {
            return Ok(());
        }
        // The figure must be enough for the work too, or following it would end in another refusal.
        let shapes = algorithm.shapes();
        // Its two buffers are rounded up to words of 8 bytes.
        let exchange = 4 * shapes.input_floats().max(shapes.output_floats()) + 16;
        let working = if on_gpu { 0 } else { tables.on_cpu + exchange };
        let needed = (copies * tables.building.max(working)) as u64;
        Err(Error::Budget { memory: Memory::Host, needed, budget })
    }

    /// One engine's part of the host's threads and memory.
    fn shared_among(&self, engines: usize) -> Limits {
        if engines == 1 {
            return self.limits;
        }
        let threads = self.limits.threads.unwrap_or_else(rayon::current_num_threads);
        Limits {
            threads: Some((threads / engines).max(1)),
            host_memory: self.limits.host_memory.map(|bytes| bytes / engines as u64),
            ..self.limits
        }
    }
}
