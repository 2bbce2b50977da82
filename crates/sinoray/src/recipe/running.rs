use std::path::PathBuf;
use std::thread::Scope;

use sinoray_core::limits::MAX_THREADS;
use sinoray_core::memory::{self, Bytes};
use sinoray_io::Part;

use super::launcher::{Placement, placement};
use crate::device::{Device, cufft_version, devices};
use crate::engine::thread_pool;
use crate::options::{Gpus, Options};
use crate::{Backend, Error, Kernel, Memory, Resources, Result};

const USUAL_MEMORY: u64 = 4 << 30;

/// Where a run happens, and what it may use. None of it bears on the values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Running {
    backend: Backend,
    /// Neither the back end nor a forced kernel rules a GPU out.
    pub may_use_gpu: bool,
    gpus: Option<Gpus>,
    /// A shard picks its GPU by its rank on the node, and shares the node's memory with the other ranks.
    placement: Option<Placement>,
    pub shard: Option<Part>,
    pub memory: Option<u64>,
    gpu_memory: Option<u64>,
    pub threads: Option<usize>,
    pub scratch: Option<PathBuf>,
    pub strict: bool,
}

impl Running {
    pub fn resolve(options: &Options) -> Result<Self> {
        let placement = options.shard.map(placement).transpose()?;
        let slurm_cores = placement.and_then(|placement| placement.cores);
        let threads = options.threads.or(slurm_cores.map(|cores| cores.min(rayon::current_num_threads())));
        if let Some(threads) = threads.filter(|threads| !(1..=MAX_THREADS).contains(threads)) {
            return Err(Error::usage("threads", format!("expected 1 to {MAX_THREADS}, but it is {threads}")));
        }
        let backend = options.backend.unwrap_or_default();
        Ok(Self {
            backend,
            may_use_gpu: backend != Backend::Cpu && options.kernel.is_none_or(Kernel::is_cuda),
            gpus: options.gpus.clone(),
            placement,
            shard: placement.map(|placement| placement.part),
            memory: options.memory,
            gpu_memory: options.gpu_memory,
            threads,
            scratch: options.scratch.clone(),
            strict: options.strict == Some(true),
        })
    }

    /// The host memory for a run on files, with slices of this side and so many views. By default it
    /// is raised by `extra_bytes`.
    pub fn memory_budget(&self, side: usize, views: usize, extra_bytes: u64) -> u64 {
        let available = memory::available().unwrap_or(2 * USUAL_MEMORY);
        if let Some(bytes) = self.memory {
            return bytes.min(available);
        }
        // The largest detectors need more than the usual amount for a few slices.
        let side = side.min(1 << 20) as u64;
        let usual = USUAL_MEMORY.max(8 * side * (side + 4 * views as u64));
        let own = self.placement.map_or(available, |placement| placement.share_of(available));
        (usual + extra_bytes).min(own / 2)
    }

    /// Runs `work` on as many threads as are allowed.
    pub fn with_threads<R: Send>(&self, work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        match self.threads {
            Some(threads) => thread_pool(threads)?.install(work),
            None => work(),
        }
    }

    /// With no GPU in sight this is the first, so that opening it says what is missing.
    fn gpu_numbers(&self) -> Vec<usize> {
        let visible = || if self.may_use_gpu { devices().map_or(1, |all| all.len()) } else { 1 };
        match (&self.gpus, self.placement) {
            (Some(Gpus::These(numbers)), _) => numbers.clone(),
            (Some(Gpus::All), _) => (0..visible()).collect(),
            (None, Some(placement)) => vec![placement.local_rank % visible()],
            (None, None) => vec![0],
        }
    }

    /// Has options without the shard keep its GPU, its cores and its share of the memory.
    pub fn pin(&self, options: &mut Options) {
        options.gpus = Some(Gpus::These(self.gpu_numbers()));
        options.threads = self.threads;
        let usual = self.memory_budget(0, 0, 0);
        options.memory = self.memory.or((usual < USUAL_MEMORY).then_some(usual));
    }

    /// The back end, the GPUs and their memory. The caller shares out the host's memory and threads.
    pub fn resources(&self) -> Resources {
        let resources = Resources::new().backend(self.backend).gpus(self.gpu_numbers());
        match self.gpu_memory {
            Some(bytes) => resources.gpu_memory(bytes),
            None => resources,
        }
    }

    /// The first GPU that would be used, or `None` for the CPU.
    pub fn first_device(&self) -> Result<Option<Device>> {
        if self.may_use_gpu { self.backend.device(self.gpu_numbers()[0]) } else { Ok(None) }
    }

    /// The GPU for work that takes only one, or `None` for the CPU.
    pub fn only_device(&self) -> Result<Option<Device>> {
        match self.gpu_numbers()[..] {
            [gpu] => self.backend.device(gpu),
            _ => Err(Error::usage("gpus", "this runs on one GPU; name only one")),
        }
    }

    /// CUDA takes most of a second to start, so it does that beside other work. Its errors come
    /// again when a plan is built.
    pub fn start_cuda<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        if self.may_use_gpu {
            scope.spawn(|| self.gpu_numbers().into_iter().try_for_each(|gpu| Device::open(gpu).map(drop)));
            scope.spawn(cufft_version);
        }
    }
}

/// Restates a budget error in terms of the option. A plan gets only a share of `host_budget`.
pub(crate) fn explain_budget(error: Error, host_budget: u64) -> Error {
    let Error::Budget { memory, needed, budget } = error else { return error };
    let too_little = |option: &str, given: u64, needed: u64| {
        let cause =
            format!("{} is too little: one slice needs about {}", Bytes(given), Bytes(needed + needed / 8));
        Error::usage(option, cause)
    };
    if memory == Memory::Device {
        return too_little("gpu_memory", budget, needed);
    }
    let share = budget.max(1) as f64 / host_budget as f64;
    too_little("memory", host_budget, (needed as f64 / share) as u64)
}
