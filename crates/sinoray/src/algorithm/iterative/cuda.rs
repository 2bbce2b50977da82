//! An iterative method on a GPU. The host waits only before the first iteration and after the last.

use std::time::Instant;

use sinoray_device::{Device, DeviceClip, DeviceSlice, DeviceStack, PeakScan, Staged, StagedLayout, Stream};
use sinoray_filter::CudaFilter;
use sinoray_fourier::{CudaFourier, CudaPair, Footprint, FourierTables, Way};
use sinoray_solve::{Gpu, GpuVector, Operator, Preconditioner, Space, Vector, largest_eigenvalue};

use super::{Part, Setup};
use crate::algorithm::filter_stage::{FilterSize, GpuFilterStage};
use crate::algorithm::fourier::gridding_batch;
use crate::engine::schedule::{Batch, Costs, JobSize, MAX_BATCH, Schedule};
use crate::engine::{GpuBatch, GpuWorker};
use crate::{Compat, Filter, Method, Report, Result, Window};

/// The first FBP is a small part of the work, so it takes the least memory: that for two slices.
const START_SLICES: usize = 2;
/// Without a halo, a larger batch gains nothing.
const PLAIN_BATCH: usize = 32;

pub(super) struct Tables {
    pair: FourierTables,
    start: Option<FourierTables>,
}

impl Tables {
    pub fn new(setup: &Setup) -> Result<Self> {
        let geometry = &setup.grid.geometry;
        let start = (setup.solver.method == Method::Tv).then(|| FourierTables::new(geometry));
        Ok(Self { pair: CudaPair::tables(geometry)?, start: start.transpose()? })
    }
}

struct Pair<'a> {
    pair: &'a mut CudaPair,
    stream: &'a Stream,
}

impl<'a> Operator<Gpu<'a>> for Pair<'_> {
    fn forward(&mut self, images: &GpuVector<'a>, data: &mut GpuVector<'a>) -> Result<()> {
        self.pair.enqueue(self.stream, Way::Forward, images.values(), data.values())
    }

    fn adjoint(&mut self, data: &GpuVector<'a>, images: &mut GpuVector<'a>) -> Result<()> {
        self.pair.enqueue(self.stream, Way::Adjoint, data.values(), images.values())
    }
}

struct RowFilter {
    filter: CudaFilter,
    size: FilterSize,
    peak_scan: PeakScan,
}

impl RowFilter {
    /// Rows are filtered this many slices at a time, in chunks of at most so many bytes.
    const SLICES: usize = CudaFourier::BEST_BATCH;

    fn new(device: Device, mut filter: CudaFilter, size: FilterSize) -> Result<Self> {
        filter.reserve(size.chunk_rows(Self::SLICES, Self::chunk_bytes(size)))?;
        Ok(Self { filter, size, peak_scan: PeakScan::new(device)? })
    }

    fn plain(device: Device, filter: &Filter, setup: &Setup) -> Result<Self> {
        let size = FilterSize::of(&setup.wanted.unweighted());
        Self::new(device, CudaFilter::new(device, filter, size.shape, Compat::Sinoray)?, size)
    }

    fn chunk_bytes(size: FilterSize) -> usize {
        4 * size.floats(1)
    }

    fn bytes(size: FilterSize) -> usize {
        size.table_bytes() + size.work_bytes(Self::SLICES, Self::chunk_bytes(size))
    }

    fn enqueue(&mut self, stream: &Stream, data: DeviceStack<'_>, into: DeviceSlice<'_, f32>) -> Result<()> {
        let slices = data.shape()[0];
        let [views, columns] = self.size.shape;
        for first in (0..slices).step_by(Self::SLICES) {
            let end = slices.min(first + Self::SLICES);
            let memory = into.slice(self.size.floats(first)..self.size.floats(end))?.cast()?;
            let staged = Staged::new(memory, StagedLayout::Planar, [end - first, views, columns])?;
            self.filter.enqueue(stream, data.slices(first..end)?, &mut self.peak_scan, &staged)?;
        }
        Ok(())
    }
}

struct OnStream<'a>(&'a mut RowFilter, &'a Stream);

impl<'a> Preconditioner<Gpu<'a>> for OnStream<'_> {
    fn apply(&mut self, data: &GpuVector<'a>, into: &mut GpuVector<'a>) -> Result<()> {
        self.0.enqueue(self.1, DeviceStack::new(data.values(), data.shape())?, into.values())
    }
}

/// The FBP that total variation starts from.
struct Start {
    filter: RowFilter,
    fourier: CudaFourier,
}

impl Start {
    fn enqueue(
        &mut self,
        space: &mut Gpu<'_>,
        stream: &Stream,
        data: &GpuVector<'_>,
        images: &GpuVector<'_>,
    ) -> Result<()> {
        let [slices, rows, columns] = images.shape();
        let [views, filtered_columns] = self.filter.size.shape;
        let filtered = space.zeros([START_SLICES, views, filtered_columns])?.values();
        let stack = DeviceStack::new(data.values(), data.shape())?;
        for first in (0..slices).step_by(START_SLICES) {
            let end = slices.min(first + START_SLICES);
            let filtered = filtered.slice(0..self.filter.size.floats(end - first))?;
            self.filter.enqueue(stream, stack.slices(first..end)?, filtered)?;
            let output = images.values().slice(first * rows * columns..end * rows * columns)?;
            self.fourier.enqueue(stream, filtered, &self.filter.peak_scan, output)?;
        }
        Ok(())
    }
}

pub(super) struct OnGpu {
    costs: IterativeCosts,
    /// It converts the input, and refuses or repairs what is not finite.
    reader: GpuFilterStage,
    pair: CudaPair,
    start: Option<Start>,
    /// The first batch makes them, since only a batch has the scratch memory to measure them in.
    dual_steps: Option<[RowFilter; 2]>,
    clip: DeviceClip,
}

impl OnGpu {
    pub fn new(device: Device, setup: Setup, tables: &Tables) -> Result<Self> {
        let geometry = &setup.grid.geometry;
        let size = FilterSize::of(&geometry.unweighted());
        let converter = CudaFilter::new(device, &Window::None.into(), size.shape, Compat::Sinoray)?;
        let mut start = None;
        if let Some(tables) = &tables.start {
            let filter = CudaFilter::for_geometry(device, &Setup::first_filter(), geometry)?;
            let filter = RowFilter::new(device, filter, FilterSize::of(geometry))?;
            start = Some(Start { filter, fourier: CudaFourier::new(device, geometry, tables)? });
        }
        Ok(Self {
            reader: GpuFilterStage::with_filter(device, converter, size, setup.non_finite)?,
            pair: CudaPair::new(device, geometry, &tables.pair)?,
            start,
            dual_steps: None,
            clip: DeviceClip::new(device, &setup.wanted)?,
            costs: IterativeCosts {
                size,
                pair: tables.pair.footprint(),
                start: tables.start.as_ref().map(FourierTables::footprint),
                setup,
            },
        })
    }

    fn measure_dual_steps(
        &mut self,
        stream: &Stream,
        scratch: DeviceSlice<'_, u8>,
    ) -> Result<[RowFilter; 2]> {
        let device = stream.device();
        let setup = &self.costs.setup;
        let eigenvalue = largest_eigenvalue(
            &mut Gpu::new(stream, scratch)?,
            &mut Pair { pair: &mut self.pair, stream },
            &mut OnStream(&mut RowFilter::plain(device, &setup.ramp(|ramp| ramp), setup)?, stream),
            setup.grid.geometry.slice_shape(),
            setup.wanted.sinogram_shape(),
        )?;
        let [even, counted] = setup.dual_steps(eigenvalue);
        Ok([RowFilter::plain(device, &even, setup)?, RowFilter::plain(device, &counted, setup)?])
    }
}

impl GpuWorker for OnGpu {
    fn costs(&self) -> Box<dyn Costs> {
        Box::new(self.costs.clone())
    }

    fn has_room_for(&self, schedule: &Schedule) -> bool {
        let gridded_together = schedule.batch_with_halo.min(CudaFourier::BEST_BATCH);
        self.reader.has_room_for(schedule) && self.pair.reserved_slices() >= gridded_together
    }

    fn reserve(&mut self, schedule: &Schedule) -> Result<()> {
        self.reader.reserve(schedule)?;
        if let Some(start) = &mut self.start {
            start.fourier.reserve(START_SLICES)?;
        }
        self.pair.reserve(schedule.batch_with_halo)
    }

    fn release(&mut self) {
        self.pair.release();
        if let Some(start) = &mut self.start {
            start.fourier.release();
        }
    }

    fn run(&mut self, stream: &Stream, batch: GpuBatch<'_>, report: &mut Report) -> Result<()> {
        if self.start.is_some() && self.dual_steps.is_none() {
            let began = Instant::now();
            self.dual_steps = Some(self.measure_dual_steps(stream, batch.scratch)?);
            report.stages.setup += began.elapsed();
        }
        let setup = &self.costs.setup;
        let mut space = Gpu::new(stream, batch.scratch)?;
        let data = space.zeros(setup.data_shape(batch.slices))?;
        let mut images = space.zeros(setup.image_shape(batch.slices))?;
        let staged = Staged::new(data.values().cast()?, StagedLayout::Planar, data.shape())?;
        self.reader.run(stream, (batch.input, batch.first), &staged, report, |_| Ok(()))?;

        let began = Instant::now();
        if let Some(start) = &mut self.start {
            start.enqueue(&mut space, stream, &data, &images)?;
        }
        let mut pair = Pair { pair: &mut self.pair, stream };
        let mut dual_steps =
            self.dual_steps.as_mut().map(|both| both.each_mut().map(|filter| OnStream(filter, stream)));
        let part = Part { own: batch.own.clone(), noise: batch.noise, cancel: batch.cancel };
        report.add_convergence(setup.solve(
            &mut space,
            &mut pair,
            dual_steps.as_mut(),
            &data,
            &mut images,
            part,
        )?);
        space.crop(&images, setup.crop(batch.own), setup.grid.gain, &self.clip, batch.output)?;
        stream.synchronize()?;
        report.stages.backproject += began.elapsed();
        Ok(())
    }
}

#[derive(Clone)]
struct IterativeCosts {
    setup: Setup,
    /// Of the data's rows.
    size: FilterSize,
    pair: Footprint,
    start: Option<Footprint>,
}

impl Costs for IterativeCosts {
    fn table_bytes(&self) -> usize {
        let filters =
            RowFilter::bytes(FilterSize::of(&self.setup.grid.geometry)) + 2 * RowFilter::bytes(self.size);
        let of_start = self.start.map_or(0, |start| start.table_bytes + filters);
        let spans = 8 * self.setup.wanted.slice_shape()[0];
        self.size.table_bytes() + self.pair.table_bytes + of_start + spans
    }

    fn best_batch(&self, job: &JobSize<'_>) -> usize {
        match self.setup.solver.method.halo() {
            0 => gridding_batch(job, 4 * self.size.floats(1)).min(PLAIN_BATCH),
            _ if (job.with_halo)(job.slices) <= MAX_BATCH => job.slices,
            halo => MAX_BATCH - 2 * halo,
        }
    }

    fn scratch_bytes(&self, batch: &Batch) -> usize {
        let filtered =
            self.start.map_or(0, |_| FilterSize::of(&self.setup.grid.geometry).floats(START_SLICES));
        4 * (Gpu::OWN_FLOATS + filtered + self.setup.floats::<Gpu<'_>>(batch.slices))
    }

    fn work_bytes(&self, slices: usize, chunk_bytes: usize) -> usize {
        let of_start = self.start.map_or(0, |start| start.work_bytes(START_SLICES));
        self.size.work_bytes(slices, chunk_bytes) + self.pair.work_bytes(slices) + of_start
    }
}
