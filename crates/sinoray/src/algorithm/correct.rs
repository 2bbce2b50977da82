//! Correction alone. The engine corrects the input of any algorithm, so this one only passes it on.

use sinoray_device::{Device, Stream};

use crate::engine::schedule::{Batch, Costs, JobSize, MAX_BATCH, Schedule};
use crate::engine::{Algorithm, CpuBatch, CpuWorker, GpuBatch, GpuWorker, Shapes, TableNeeds};
use crate::{Report, Result};

/// A batch of this many bytes fills a GPU.
const BATCH_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Correct {
    /// Views and columns of a corrected sinogram.
    pub shape: [usize; 2],
}

impl Algorithm for Correct {
    fn shapes(&self) -> Shapes {
        Shapes { input: self.shape, output: self.shape }
    }

    fn routine(&self) -> &'static str {
        "correction"
    }

    fn has_costly_tables(&self) -> bool {
        false
    }

    fn table_needs(&self) -> TableNeeds {
        TableNeeds::default()
    }

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>> {
        Ok(Box::new(*self))
    }

    fn on_gpu(&mut self, _: Device) -> Result<Box<dyn GpuWorker>> {
        Ok(Box::new(*self))
    }
}

impl CpuWorker for Correct {
    fn table_bytes(&self) -> usize {
        0
    }

    fn scratch_floats(&self, _: usize) -> usize {
        0
    }

    fn writes_its_batch(&self) -> bool {
        false
    }

    fn run<'a>(&self, batch: CpuBatch<'a>, _: &mut [f32], _: &mut Report) -> Result<&'a [f32]> {
        Ok(batch.corrected().expect("the operation gives each job its correction"))
    }
}

impl GpuWorker for Correct {
    fn costs(&self) -> Box<dyn Costs> {
        Box::new(*self)
    }

    fn has_room_for(&self, _: &Schedule) -> bool {
        true
    }

    fn reserve(&mut self, _: &Schedule) -> Result<()> {
        Ok(())
    }

    fn run(&mut self, stream: &Stream, batch: GpuBatch<'_>, _: &mut Report) -> Result<()> {
        stream.copy(batch.corrected.expect("the operation gives each job its correction"), batch.output)?;
        stream.synchronize()
    }
}

impl Costs for Correct {
    fn table_bytes(&self) -> usize {
        0
    }

    fn best_batch(&self, job: &JobSize<'_>) -> usize {
        let filling = (BATCH_BYTES / job.corrected_bytes).clamp(1, 8 * MAX_BATCH);
        filling.max(job.batch_for_margin())
    }

    fn scratch_bytes(&self, _: &Batch) -> usize {
        0
    }

    fn work_bytes(&self, _: usize, _: usize) -> usize {
        0
    }
}
