//! The filter, as the first stage of an algorithm.

use std::time::Duration;

use ndarray::ArrayViewMut3;
use sinoray_core::repair::Rows;
use sinoray_device::{Device, DeviceStack, Event, PeakScan, RowFft, Staged, Stream};
use sinoray_filter::{CpuFilter, CudaFilter};

use super::Settings;
use crate::engine::schedule::Schedule;
use crate::engine::{CpuBatch, stack_in};
use crate::report::timed;
use crate::{Geometry, NonFinite, Report, Result};

/// A batch that takes longer than this is not worth a core spent polling for its end.
const PATIENCE: Duration = Duration::from_millis(4);

/// The sizes that decide the filter's memory.
#[derive(Clone, Copy)]
pub(super) struct FilterSize {
    /// Views and columns of a filtered sinogram.
    pub shape: [usize; 2],
    pub fft_length: usize,
    /// Of a table with a weight for each sample.
    pub weight_bytes: usize,
}

impl FilterSize {
    pub fn of(geometry: &Geometry) -> Self {
        let weights = geometry.row_weights();
        let weight_bytes = weights.by_sample.as_ref().map_or(0, |factors| 4 * factors.len());
        Self { shape: weights.output_shape(), fft_length: geometry.padded_length(), weight_bytes }
    }

    /// The samples in so many filtered sinograms.
    pub fn floats(&self, slices: usize) -> usize {
        slices * self.shape[0] * self.shape[1]
    }

    /// The weights, the response, the FFT's tables and a backprojector's rays, rounded well up.
    pub fn table_bytes(&self) -> usize {
        self.weight_bytes
            + 80 * self.shape[0]
            + 12 * self.fft_length
            + RowFft::table_bytes(self.fft_length)
            + (16 << 10)
    }

    pub fn chunk_rows(&self, slices: usize, chunk_bytes: usize) -> usize {
        CudaFilter::chunk_rows(
            self.fft_length,
            self.shape[0],
            slices,
            chunk_bytes.min(CudaFilter::CHUNK_BYTES),
        )
    }

    pub fn work_bytes(&self, slices: usize, chunk_bytes: usize) -> usize {
        CudaFilter::work_bytes(self.fft_length, self.shape[0], self.chunk_rows(slices, chunk_bytes))
    }
}

pub(super) struct CpuFilterStage {
    pub filter: CpuFilter,
    pub size: FilterSize,
    pub non_finite: NonFinite,
}

impl CpuFilterStage {
    pub fn new(geometry: &Geometry, settings: &Settings) -> Result<Self> {
        let filter = CpuFilter::for_geometry(&settings.filter, geometry)?;
        Ok(Self { filter, size: FilterSize::of(geometry), non_finite: settings.non_finite })
    }

    /// Filters a batch into the start of `scratch`. Returns the filtered rows, and the rest of `scratch`.
    pub fn run<'a>(
        &self,
        batch: &CpuBatch<'_>,
        scratch: &'a mut [f32],
        report: &mut Report,
    ) -> Result<(&'a [f32], &'a mut [f32])> {
        let (filtered, rest) = scratch.split_at_mut(self.size.floats(batch.slices));
        self.run_into(batch, stack_in(filtered, batch.slices, self.size.shape), report)?;
        Ok((filtered, rest))
    }

    pub fn run_into(
        &self,
        batch: &CpuBatch<'_>,
        into: ArrayViewMut3<'_, f32>,
        report: &mut Report,
    ) -> Result<()> {
        self.run_rows(&*batch.input(), batch.first, into, report)
    }

    /// `first` is the number of the first slice, for errors.
    pub fn run_rows(
        &self,
        rows: &dyn Rows,
        first: usize,
        into: ArrayViewMut3<'_, f32>,
        report: &mut Report,
    ) -> Result<()> {
        let bad_samples = timed(&mut report.stages.filter, || self.filter.apply_rows(rows, into))?;
        report.repaired +=
            bad_samples.into_result(self.non_finite).map_err(|error| error.in_batch_at(first))?;
        Ok(())
    }
}

pub(super) struct GpuFilterStage {
    filter: CudaFilter,
    pub size: FilterSize,
    non_finite: NonFinite,
    peak_scan: PeakScan,
    started: Event,
    filtered: Event,
    finished: Event,
}

impl GpuFilterStage {
    pub fn new(device: Device, geometry: &Geometry, settings: &Settings) -> Result<Self> {
        let filter = CudaFilter::for_geometry(device, &settings.filter, geometry)?;
        Self::with_filter(device, filter, FilterSize::of(geometry), settings.non_finite)
    }

    pub fn with_filter(
        device: Device,
        filter: CudaFilter,
        size: FilterSize,
        non_finite: NonFinite,
    ) -> Result<Self> {
        Ok(Self {
            filter,
            size,
            non_finite,
            peak_scan: PeakScan::new(device)?,
            started: Event::timed(device, PATIENCE)?,
            filtered: Event::timed(device, PATIENCE)?,
            finished: Event::timed(device, PATIENCE)?,
        })
    }

    pub fn has_room_for(&self, schedule: &Schedule) -> bool {
        self.filter.reserved_rows() >= self.size.chunk_rows(schedule.batch_with_halo, schedule.chunk_bytes)
    }

    pub fn reserve(&mut self, schedule: &Schedule) -> Result<()> {
        self.filter.reserve(self.size.chunk_rows(schedule.batch_with_halo, schedule.chunk_bytes))
    }

    /// Queues the filtering of a batch into `staged`, has `backproject` queue what follows, and waits for both.
    /// The input comes with the number of its first slice, for errors.
    pub fn run(
        &mut self,
        stream: &Stream,
        (input, first): (DeviceStack<'_>, usize),
        staged: &Staged<'_>,
        report: &mut Report,
        backproject: impl FnOnce(&PeakScan) -> Result<()>,
    ) -> Result<()> {
        stream.record(&mut self.started)?;
        self.filter.enqueue(stream, input, &mut self.peak_scan, staged)?;
        stream.record(&mut self.filtered)?;
        backproject(&self.peak_scan)?;
        stream.record(&mut self.finished)?;

        self.finished.wait()?;
        report.stages.filter += self.filtered.since(&self.started)?;
        report.stages.backproject += self.finished.since(&self.filtered)?;
        let bad_samples = self.peak_scan.bad_samples(stream)?;
        report.repaired +=
            bad_samples.into_result(self.non_finite).map_err(|error| error.in_batch_at(first))?;
        Ok(())
    }
}
