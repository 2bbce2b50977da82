//! The filter alone, without a geometry's weights.

use sinoray_core::padded_length;
use sinoray_device::{Device, Staged, StagedLayout, Stream};
use sinoray_filter::{CpuFilter, CudaFilter};

use super::filter_stage::{CpuFilterStage, FilterSize, GpuFilterStage};
use crate::engine::schedule::{Batch, Costs, JobSize, MAX_BATCH, STREAM_BATCHES, Schedule};
use crate::engine::{Algorithm, CpuBatch, CpuWorker, GpuBatch, GpuWorker, Shapes, TableNeeds};
use crate::{Compat, Filter, NonFinite, Report, Result};

pub(crate) struct FilterRows<'a> {
    pub filter: &'a Filter,
    /// Views and columns.
    pub shape: [usize; 2],
    pub compat: Compat,
    pub non_finite: NonFinite,
}

impl FilterRows<'_> {
    fn size(&self) -> FilterSize {
        FilterSize { shape: self.shape, fft_length: padded_length(self.shape[1]), weight_bytes: 0 }
    }
}

impl Algorithm for FilterRows<'_> {
    fn shapes(&self) -> Shapes {
        Shapes { input: self.shape, output: self.shape }
    }

    fn routine(&self) -> &'static str {
        "filter"
    }

    fn has_costly_tables(&self) -> bool {
        false
    }

    fn table_needs(&self) -> TableNeeds {
        TableNeeds::default()
    }

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>> {
        let filter = CpuFilter::new(self.filter, self.shape, self.compat)?;
        Ok(Box::new(OnCpu(CpuFilterStage { filter, size: self.size(), non_finite: self.non_finite })))
    }

    fn on_gpu(&mut self, device: Device) -> Result<Box<dyn GpuWorker>> {
        let filter = CudaFilter::new(device, self.filter, self.shape, self.compat)?;
        Ok(Box::new(OnGpu(GpuFilterStage::with_filter(device, filter, self.size(), self.non_finite)?)))
    }
}

struct OnCpu(CpuFilterStage);

impl CpuWorker for OnCpu {
    fn table_bytes(&self) -> usize {
        0
    }

    fn scratch_floats(&self, slices: usize) -> usize {
        self.0.size.floats(slices)
    }

    fn run<'a>(&self, batch: CpuBatch<'a>, scratch: &mut [f32], report: &mut Report) -> Result<&'a [f32]> {
        let (filtered, _) = self.0.run(&batch, scratch, report)?;
        batch.write(|mut output| {
            output.as_slice_mut().expect("a batch's outputs are contiguous").copy_from_slice(filtered);
            Ok(())
        })
    }
}

struct OnGpu(GpuFilterStage);

impl GpuWorker for OnGpu {
    fn costs(&self) -> Box<dyn Costs> {
        Box::new(FilterCosts(self.0.size))
    }

    fn has_room_for(&self, schedule: &Schedule) -> bool {
        self.0.has_room_for(schedule)
    }

    fn reserve(&mut self, schedule: &Schedule) -> Result<()> {
        self.0.reserve(schedule)
    }

    fn run(&mut self, stream: &Stream, batch: GpuBatch<'_>, report: &mut Report) -> Result<()> {
        let [views, columns] = self.0.size.shape;
        let output = Staged::new(batch.output.cast()?, StagedLayout::Planar, [batch.slices, views, columns])?;
        self.0.run(stream, (batch.input, batch.first), &output, report, |_| Ok(()))
    }
}

struct FilterCosts(FilterSize);

impl Costs for FilterCosts {
    fn table_bytes(&self) -> usize {
        self.0.table_bytes()
    }

    fn best_batch(&self, job: &JobSize<'_>) -> usize {
        if job.streams() { (job.slices / STREAM_BATCHES).clamp(1, MAX_BATCH) } else { MAX_BATCH }
    }

    fn scratch_bytes(&self, _: &Batch) -> usize {
        0
    }

    fn work_bytes(&self, slices: usize, chunk_bytes: usize) -> usize {
        self.0.work_bytes(slices, chunk_bytes)
    }
}
