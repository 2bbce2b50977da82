//! The Fourier method: the filter, then gridding and a 2D FFT.

use sinoray_device::{Device, Staged, StagedLayout, Stream};
use sinoray_fourier::{CpuFourier, CudaFourier, Footprint, FourierTables, HostBytes};

use super::Settings;
use super::filter_stage::{CpuFilterStage, FilterSize, GpuFilterStage};
use crate::engine::schedule::{Batch, Costs, JobSize, MAX_BATCH, STREAM_BATCHES, Schedule};
use crate::engine::{Algorithm, CpuBatch, CpuWorker, GpuBatch, GpuWorker, Shapes, TableNeeds};
use crate::report::timed;
use crate::{Geometry, Report, Result};

/// Gridding is at full speed from 8 slices on, and takes more only to outweigh the wait at the end
/// of a batch. It aims for this many bytes of rows, in a stream and for data on the GPU.
const STREAM_BYTES: usize = 512 << 20;
const DEVICE_BYTES: usize = 2 << 30;

/// The best batch for gridding in either direction, when one slice has `input_bytes` to grid.
pub(super) fn gridding_batch(job: &JobSize<'_>, input_bytes: usize) -> usize {
    let worthwhile = if job.streams() {
        (STREAM_BYTES / job.output_bytes.max(input_bytes)).min(job.slices / STREAM_BATCHES)
    } else {
        DEVICE_BYTES / input_bytes
    };
    let batch = worthwhile.max(job.batch_for_margin()).clamp(CudaFourier::BEST_BATCH, MAX_BATCH);
    1 << batch.ilog2()
}

pub(super) struct Fourier<'a> {
    geometry: &'a Geometry,
    settings: &'a Settings,
    /// Made for the first GPU, and uploaded to each.
    tables: Option<FourierTables>,
}

impl<'a> Fourier<'a> {
    pub fn new(geometry: &'a Geometry, settings: &'a Settings) -> Self {
        Self { geometry, settings, tables: None }
    }
}

impl Algorithm for Fourier<'_> {
    fn shapes(&self) -> Shapes {
        Shapes { input: self.geometry.sinogram_shape(), output: self.geometry.slice_shape() }
    }

    fn routine(&self) -> &'static str {
        "gridding"
    }

    fn has_costly_tables(&self) -> bool {
        true
    }

    fn table_needs(&self) -> TableNeeds {
        let HostBytes { building, on_cpu } = HostBytes::of_backprojection(self.geometry);
        TableNeeds { building, on_cpu: on_cpu + 4 * FilterSize::of(self.geometry).floats(1) }
    }

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>> {
        let fourier = CpuFourier::new(self.geometry)?;
        Ok(Box::new(OnCpu { filter: CpuFilterStage::new(self.geometry, self.settings)?, fourier }))
    }

    fn on_gpu(&mut self, device: Device) -> Result<Box<dyn GpuWorker>> {
        let tables = match &self.tables {
            Some(tables) => tables,
            None => self.tables.insert(FourierTables::new(self.geometry)?),
        };
        Ok(Box::new(OnGpu {
            fourier: CudaFourier::new(device, self.geometry, tables)?,
            filter: GpuFilterStage::new(device, self.geometry, self.settings)?,
            costs: FourierCosts::new(self.geometry, tables.footprint()),
        }))
    }
}

struct OnCpu {
    filter: CpuFilterStage,
    fourier: CpuFourier,
}

impl CpuWorker for OnCpu {
    fn best_batch(&self) -> usize {
        CpuFourier::BEST_BATCH
    }

    fn table_bytes(&self) -> usize {
        self.fourier.table_bytes()
    }

    fn scratch_floats(&self, slices: usize) -> usize {
        self.filter.size.floats(slices) + self.fourier.scratch_floats(slices)
    }

    fn run<'a>(&self, batch: CpuBatch<'a>, scratch: &mut [f32], report: &mut Report) -> Result<&'a [f32]> {
        let (filtered, scratch) = self.filter.run(&batch, scratch, report)?;
        let cancel = batch.cancel;
        timed(&mut report.stages.backproject, || {
            batch.write(|slices| self.fourier.apply_weighted(filtered, slices, scratch, cancel))
        })
    }
}

struct OnGpu {
    filter: GpuFilterStage,
    fourier: CudaFourier,
    costs: FourierCosts,
}

impl GpuWorker for OnGpu {
    fn costs(&self) -> Box<dyn Costs> {
        Box::new(self.costs)
    }

    fn has_room_for(&self, schedule: &Schedule) -> bool {
        let gridded_together = schedule.batch().min(CudaFourier::BEST_BATCH);
        self.filter.has_room_for(schedule) && self.fourier.reserved_slices() >= gridded_together
    }

    fn reserve(&mut self, schedule: &Schedule) -> Result<()> {
        self.filter.reserve(schedule)?;
        self.fourier.reserve(schedule.batch())
    }

    fn release(&mut self) {
        self.fourier.release();
    }

    fn run(&mut self, stream: &Stream, batch: GpuBatch<'_>, report: &mut Report) -> Result<()> {
        let [views, columns] = self.filter.size.shape;
        let staged = Staged::new(batch.scratch, StagedLayout::Planar, [batch.slices, views, columns])?;
        let rows = batch.scratch.slice(0..4 * self.filter.size.floats(batch.slices))?.cast()?;
        let grid = |peak_scan: &_| self.fourier.enqueue(stream, rows, peak_scan, batch.output);
        self.filter.run(stream, (batch.input, batch.first), &staged, report, grid)
    }
}

#[derive(Clone, Copy)]
pub(super) struct FourierCosts {
    filter: FilterSize,
    footprint: Footprint,
}

impl FourierCosts {
    pub fn new(geometry: &Geometry, footprint: Footprint) -> Self {
        Self { filter: FilterSize::of(geometry), footprint }
    }
}

impl Costs for FourierCosts {
    fn table_bytes(&self) -> usize {
        self.filter.table_bytes() + self.footprint.table_bytes
    }

    fn best_batch(&self, job: &JobSize<'_>) -> usize {
        gridding_batch(job, StagedLayout::Planar.bytes(1, self.filter.shape))
    }

    fn scratch_bytes(&self, batch: &Batch) -> usize {
        StagedLayout::Planar.bytes(batch.slices, self.filter.shape)
    }

    fn work_bytes(&self, slices: usize, chunk_bytes: usize) -> usize {
        self.filter.work_bytes(slices, chunk_bytes) + self.footprint.work_bytes(slices)
    }
}
