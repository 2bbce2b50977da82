//! Runs an [`Algorithm`] over a stack: batches, budgets, corrections, overlap, cancellation and
//! several GPUs. Nothing here knows a method.

mod algorithm;
mod cpu;
mod cpu_pipeline;
mod cuda;
pub(crate) mod multi_gpu;
mod pipeline;
pub(crate) mod schedule;
mod spool;
mod transfers;
mod workspace;

pub(crate) use self::algorithm::{
    Algorithm, CpuBatch, CpuWorker, Gathered, GpuBatch, GpuWorker, Shapes, TableNeeds, stack_in,
};
pub(crate) use self::cpu::CpuEngine;
pub(crate) use self::cuda::CudaEngine;
pub(crate) use self::spool::{Parts, Spool};
pub(crate) use self::transfers::SpareTransfers;
use crate::device::Device;
use crate::stream::Task;
use crate::{Error, Kernel, Report, Result};

/// The most bytes in a block, unless a sink wants whole slices.
const BLOCK_BYTES: usize = 4 << 20;

/// What one engine may use. `None` is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub gpu_memory: Option<u64>,
    pub host_memory: Option<u64>,
    pub threads: Option<usize>,
}

impl Limits {
    /// Nine tenths of a GPU's free memory and the `held` bytes that the budget covers too, unless less was asked for.
    pub fn gpu_budget(&self, device: Device, held: u64) -> Result<u64> {
        let possible = device.free_memory()? / 10 * 9 + held;
        Ok(possible.min(self.gpu_memory.unwrap_or(u64::MAX)))
    }
}

pub(crate) enum Engine {
    Cpu(Box<CpuEngine>),
    Cuda(Box<CudaEngine>),
}

impl Engine {
    pub fn device(&self) -> Option<Device> {
        match self {
            Self::Cpu(_) => None,
            Self::Cuda(engine) => Some(engine.device),
        }
    }

    /// The kernel that suits so many slices, if the algorithm has kernels.
    pub fn kernel(&self, slices: usize) -> Option<Kernel> {
        match self {
            Self::Cpu(engine) => engine.kernel(),
            Self::Cuda(engine) => engine.kernel(slices),
        }
    }

    pub fn run(&self, task: Task<'_>) -> Result<Report> {
        task.work.cancel.check()?;
        match self {
            Self::Cpu(engine) => engine.run(task),
            Self::Cuda(engine) => engine.run(task),
        }
    }
}

pub(crate) fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    let builder =
        rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("sinoray-{index}"));
    builder.build().map_err(Error::external)
}
