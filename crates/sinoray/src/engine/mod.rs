//! The back ends behind a plan.

mod compute;
mod cpu;
mod cuda;
mod pipeline;
pub(crate) mod team;
mod transfers;

pub(crate) use self::cpu::CpuEngine;
pub(crate) use self::cuda::CudaEngine;
use crate::device::{Device, DeviceSlice, DeviceStack};
use crate::stream::Task;
use crate::{Backend, Error, Report, Result};

/// The most bytes in a block, unless a sink wants whole slices.
const BLOCK_BYTES: usize = 4 << 20;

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

    pub fn run(&self, task: Task<'_>) -> Result<Report> {
        task.cancel.check()?;
        match self {
            Self::Cpu(engine) => engine.run(task),
            Self::Cuda(engine) => engine.run(task),
        }
    }

    pub fn run_on_device(
        &self,
        sinograms: DeviceStack<'_>,
        output: DeviceSlice<'_, f32>,
        pixels: usize,
    ) -> Result<Report> {
        let Self::Cuda(engine) = self else {
            return Err(Error::invalid("the back end for device buffers", Backend::Cuda, Backend::Cpu));
        };
        engine.device.check_owns(sinograms.device())?;
        output.check(engine.device, "pixels in the output", pixels)?;
        engine.run_on_device(sinograms, output)
    }
}

pub(crate) fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    let builder =
        rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("sinoray-{index}"));
    builder.build().map_err(Error::external)
}
