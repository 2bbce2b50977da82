//! Filtered backprojection, by the kernels of `sinoray-backproject`.

use sinoray_backproject::{CpuBackprojector, CudaBackprojector, Pass, Variant};
use sinoray_device::{Device, Staged, StagedLayout, Stream, Texture};

use super::Settings;
use super::filter_stage::{CpuFilterStage, FilterSize, GpuFilterStage};
use crate::engine::schedule::{Batch, Costs, JobSize, MAX_BATCH, STREAM_BATCHES, Schedule};
use crate::engine::{Algorithm, CpuBatch, CpuWorker, GpuBatch, GpuWorker, Shapes, TableNeeds};
use crate::report::timed;
use crate::{Geometry, Kernel, Precision, Report, Result};

/// Below this, the tensor kernels slow down by more than overlap gains.
const MIN_STREAM_BATCH: usize = 32;
/// A kernel that gains nothing from a batch streams about this many bytes at a time.
const PLANAR_STREAM_BYTES: usize = 32 << 20;
/// A texture holds the views of one launch.
const TEXTURE_VIEWS: usize = 2048;
/// More slices than this do not change which kernel is fastest.
const DECISIVE_SLICES: usize = 1 << 12;

pub(super) struct Fbp<'a> {
    geometry: &'a Geometry,
    settings: &'a Settings,
}

impl<'a> Fbp<'a> {
    pub fn new(geometry: &'a Geometry, settings: &'a Settings) -> Self {
        Self { geometry, settings }
    }
}

impl Algorithm for Fbp<'_> {
    fn shapes(&self) -> Shapes {
        Shapes { input: self.geometry.sinogram_shape(), output: self.geometry.slice_shape() }
    }

    fn routine(&self) -> &'static str {
        "backprojection"
    }

    fn has_costly_tables(&self) -> bool {
        false
    }

    fn table_needs(&self) -> TableNeeds {
        TableNeeds::default()
    }

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>> {
        let backprojector = CpuBackprojector::new(self.geometry, self.settings.kernel)?;
        Ok(Box::new(OnCpu { filter: CpuFilterStage::new(self.geometry, self.settings)?, backprojector }))
    }

    fn on_gpu(&mut self, device: Device) -> Result<Box<dyn GpuWorker>> {
        let for_precision = (self.settings.precision == Precision::F32).then_some(Kernel::Shared);
        let backprojector =
            CudaBackprojector::new(device, self.geometry, self.settings.kernel.or(for_precision))?;
        let costs = FbpCosts::new(self.geometry, backprojector.choices());
        let filter = GpuFilterStage::new(device, self.geometry, self.settings)?;
        Ok(Box::new(OnGpu { filter, backprojector, costs }))
    }
}

struct OnCpu {
    filter: CpuFilterStage,
    backprojector: CpuBackprojector,
}

impl CpuWorker for OnCpu {
    fn kernel(&self) -> Option<Kernel> {
        Some(self.backprojector.kernel())
    }

    fn best_batch(&self) -> usize {
        CpuBackprojector::BEST_BATCH
    }

    /// The rays take less than one row of each sinogram.
    fn table_bytes(&self) -> usize {
        0
    }

    fn scratch_floats(&self, slices: usize) -> usize {
        self.backprojector.scratch_floats(slices)
    }

    fn thread_bytes(&self, slices: usize) -> usize {
        self.backprojector.thread_bytes(slices)
    }

    fn run<'a>(&self, batch: CpuBatch<'a>, scratch: &mut [f32], report: &mut Report) -> Result<&'a [f32]> {
        self.filter.run_into(&batch, self.backprojector.rows_in(scratch, batch.slices), report)?;
        let cancel = batch.cancel;
        timed(&mut report.stages.backproject, || {
            batch.write(|slices| self.backprojector.apply_weighted(scratch, slices, cancel))
        })
    }
}

struct OnGpu {
    filter: GpuFilterStage,
    backprojector: CudaBackprojector,
    costs: FbpCosts,
}

impl GpuWorker for OnGpu {
    fn costs(&self) -> Box<dyn Costs> {
        Box::new(self.costs.clone())
    }

    fn has_room_for(&self, schedule: &Schedule) -> bool {
        self.filter.has_room_for(schedule)
    }

    fn reserve(&mut self, schedule: &Schedule) -> Result<()> {
        self.filter.reserve(schedule)
    }

    fn compile(&self, schedule: &Schedule) -> Result<()> {
        for batch in &schedule.batches {
            self.backprojector.load(self.costs.variants[batch.variant])?;
        }
        Ok(())
    }

    fn run(&mut self, stream: &Stream, batch: GpuBatch<'_>, report: &mut Report) -> Result<()> {
        let variant = self.costs.variants[batch.variant];
        let [views, columns] = self.filter.size.shape;
        let staged = Staged::new(batch.scratch, variant.layout(), [batch.slices, views, columns])?;
        let backproject = |_: &_| self.backprojector.enqueue(stream, variant, &staged, batch.output);
        self.filter.run(stream, (batch.input, batch.first), &staged, report, backproject)
    }
}

#[derive(Clone)]
pub(super) struct FbpCosts {
    /// All that the card runs. [`Batch::variant`] is an index into them.
    pub variants: Vec<&'static Variant>,
    /// Leaves out the variants of all other kernels.
    only: Option<Kernel>,
    filter: FilterSize,
    table_bytes: usize,
}

impl FbpCosts {
    pub fn new(geometry: &Geometry, variants: &[&'static Variant]) -> Self {
        let filter = FilterSize::of(geometry);
        let [views, columns] = filter.shape;
        let has_texture = variants.iter().any(|variant| variant.kernel == Kernel::Texture);
        let texture_bytes = if has_texture { Texture::bytes([views.min(TEXTURE_VIEWS), columns]) } else { 0 };
        let clip_bytes = 8 * geometry.slice_shape()[0];
        let table_bytes = filter.table_bytes() + clip_bytes + texture_bytes;
        Self { variants: variants.to_vec(), only: None, filter, table_bytes }
    }

    fn allowed(&self) -> Vec<&'static Variant> {
        let is_allowed = |variant: &&Variant| self.only.is_none_or(|kernel| variant.kernel == kernel);
        self.variants.iter().copied().filter(is_allowed).collect()
    }

    fn index_of(&self, variant: &Variant) -> usize {
        let is_it = |other: &&Variant| std::ptr::eq(*other, variant);
        self.variants.iter().position(is_it).expect("passes are made of these variants")
    }
}

impl Costs for FbpCosts {
    fn table_bytes(&self) -> usize {
        self.table_bytes
    }

    fn best_batch(&self, job: &JobSize<'_>) -> usize {
        if !job.streams() {
            return MAX_BATCH;
        }
        let wanted = (job.slices / STREAM_BATCHES).max(job.batch_for_margin());
        wanted.next_power_of_two().clamp(MIN_STREAM_BATCH, MAX_BATCH)
    }

    fn batches(&self, job: &JobSize<'_>, at_most: usize) -> Vec<Batch> {
        // A half-empty variant would take the memory that this batch size is meant to save.
        let mut variants = self.allowed();
        let narrowest = variants.iter().map(|variant| variant.max_slices).fold(usize::MAX, usize::min);
        variants.retain(|variant| {
            variant.layout() == StagedLayout::Planar || variant.max_slices <= at_most.max(narrowest)
        });

        let mut batches = Vec::new();
        for Pass { variant, slices } in Pass::cover(&variants, job.slices, at_most) {
            let piece = if job.streams() && variant.layout() == StagedLayout::Planar {
                (PLANAR_STREAM_BYTES / (2 * job.output_bytes)).max(job.batch_for_margin()).max(1)
            } else {
                slices
            };
            for first in (0..slices).step_by(piece) {
                let slices = piece.min(slices - first);
                batches.push(Batch { slices, kernel: Some(variant.kernel), variant: self.index_of(variant) });
            }
        }
        batches
    }

    fn scratch_bytes(&self, batch: &Batch) -> usize {
        self.variants[batch.variant].layout().bytes(batch.slices, self.filter.shape)
    }

    fn work_bytes(&self, slices: usize, chunk_bytes: usize) -> usize {
        self.filter.work_bytes(slices, chunk_bytes)
    }

    fn by_kernel(&self, slices: usize) -> Vec<(Kernel, Box<dyn Costs>)> {
        let variants = self.allowed();
        let mut families: Vec<_> = variants.chunk_by(|a, b| a.kernel == b.kernel).collect();
        let time = |family: &[&'static Variant]| -> f32 {
            Pass::cover(family, slices.min(DECISIVE_SLICES), MAX_BATCH).iter().map(Pass::cost).sum()
        };
        families.sort_by(|a, b| time(a).total_cmp(&time(b)));
        let alone = |family: &[&Variant]| -> (Kernel, Box<dyn Costs>) {
            let kernel = family[0].kernel;
            (kernel, Box::new(Self { only: Some(kernel), ..self.clone() }))
        };
        families.into_iter().map(alone).collect()
    }
}
