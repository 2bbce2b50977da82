//! What an engine holds on its GPU between calls.

use std::ops::Range;

use sinoray_device::{Device, DeviceBuffer, DeviceSlice, DeviceStack, Stream};
use sinoray_prep::CudaCorrection;

use super::schedule::Schedule;
use super::{Gathered, GpuBatch, GpuWorker, Shapes, Spool};
use crate::report::timed;
use crate::stream::{Step, Work};
use crate::{Correction, Report, Result};

/// The memory that a schedule lays out, as one allocation.
#[derive(Default)]
pub(super) struct Arena {
    buffer: Option<DeviceBuffer<u8>>,
    /// The bound on the memory of the schedule that it was made for, without tables and correction.
    pub held_bytes: usize,
}

impl Arena {
    pub fn place(&self, bytes: &Range<usize>) -> Result<DeviceSlice<'_, u8>> {
        let buffer = self.buffer.as_ref().expect("a workspace is fitted before it is used");
        buffer.as_slice().slice(bytes.clone())
    }
}

/// A correction with its flats, arrays and FFT plans on the GPU.
struct KeptCorrection {
    original: Correction,
    raw_shape: [usize; 3],
    prepared: CudaCorrection,
}

/// What computes a batch that is on the GPU.
pub(super) struct Compute {
    shapes: Shapes,
    stream: Stream,
    pub worker: Box<dyn GpuWorker>,
    correction: Option<KeptCorrection>,
}

pub(super) struct Workspace {
    pub budget: u64,
    pub arena: Arena,
    pub compute: Compute,
}

impl Workspace {
    pub fn new(device: Device, shapes: Shapes, worker: Box<dyn GpuWorker>, budget: u64) -> Result<Self> {
        let compute = Compute { shapes, stream: Stream::new(device)?, worker, correction: None };
        Ok(Self { budget, arena: Arena::default(), compute })
    }

    pub fn release(&mut self) {
        self.arena.buffer = None;
        self.compute.correction = None;
        self.compute.worker.release();
    }

    /// Keeps what is large enough and within the budget, and replaces the rest.
    pub fn fit(&mut self, schedule: &Schedule, work: &Work<'_>) -> Result<()> {
        let device = self.compute.stream.device();
        let raw_shape = work.raw_shape(schedule.intake());
        // Another correction's memory is not in the schedule, so it goes before anything is allocated.
        self.compute.correction.take_if(|kept| {
            let is_same = work.correction.is_some_and(|correction| correction.is_clone_of(&kept.original));
            !is_same || kept.raw_shape != raw_shape
        });

        let arena_fits =
            self.arena.buffer.as_ref().is_some_and(|buffer| buffer.as_slice().len() >= schedule.arena_bytes);
        let within_budget = (self.arena.held_bytes + schedule.other_bytes) as u64 <= self.budget;
        if !(arena_fits && within_budget && self.compute.worker.has_room_for(schedule)) {
            self.release();
            self.compute.worker.reserve(schedule)?;
            // Data that is on the GPU may need no arena, but an allocation cannot be empty.
            self.arena.buffer = Some(DeviceBuffer::new(device, schedule.arena_bytes.max(1))?);
            self.arena.held_bytes = schedule.total_bytes - schedule.other_bytes;
        }

        if let (Some(correction), None) = (work.correction, &self.compute.correction) {
            let prepared = CudaCorrection::new(device, correction, raw_shape)?;
            self.compute.correction =
                Some(KeptCorrection { original: correction.clone(), raw_shape, prepared });
        }
        self.compute.worker.compile(schedule)
    }
}

/// One batch of a schedule, with its data in place.
pub(super) struct PlacedBatch<'a> {
    pub step: &'a Step,
    pub variant: usize,
    /// Its input rows with their margin, if it has any.
    pub raw: Option<DeviceStack<'a>>,
    pub spool: Option<&'a Spool>,
    pub output: DeviceSlice<'a, f32>,
}

impl Compute {
    /// Corrects a batch and has the worker compute it. It waits even after a failure, so that no
    /// work outlives the borrow of the output.
    pub fn run(
        &mut self,
        arena: &Arena,
        schedule: &Schedule,
        work: &Work<'_>,
        batch: PlacedBatch<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let outcome = self.correct_and_compute(arena, schedule, work, batch, report);
        if outcome.is_err() {
            let _ = self.stream.synchronize();
        }
        outcome
    }

    fn correct_and_compute(
        &mut self,
        arena: &Arena,
        schedule: &Schedule,
        work: &Work<'_>,
        placed: PlacedBatch<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let gathered = Gathered::of(work, placed.step, schedule.gathering, placed.spool);
        let memory = (arena.place(&schedule.scratch)?, placed.output);
        self.take_in(arena, schedule, work, placed, gathered.clone(), report)?;
        match gathered.filter(|gathered| !gathered.outputs.is_empty()) {
            Some(gathered) => timed(&mut report.stages.backproject, || {
                self.worker.emit(&self.stream, &gathered, memory, &work.cancel)
            }),
            None => Ok(()),
        }
    }

    fn take_in(
        &mut self,
        arena: &Arena,
        schedule: &Schedule,
        work: &Work<'_>,
        placed: PlacedBatch<'_>,
        gathered: Option<Gathered<'_>>,
        report: &mut Report,
    ) -> Result<()> {
        let PlacedBatch { step, variant, raw: Some(raw), output, .. } = placed else { return Ok(()) };
        let slices = step.inputs.clone();
        let inputs = work.rows.with_halo(&slices);
        let mut part = Report::default();
        let mut batch = GpuBatch {
            first: inputs.start,
            slices: inputs.len(),
            own: work.rows.within_halo(&slices),
            noise: work.noise,
            cancel: &work.cancel,
            gathered,
            variant,
            input: raw,
            corrected: None,
            scratch: arena.place(&schedule.scratch)?,
            output,
        };
        if let Some(KeptCorrection { prepared, .. }) = &mut self.correction {
            let floats = inputs.len() * self.shapes.input_floats();
            let corrected = arena.place(&schedule.corrected)?.cast::<f32>()?.slice(0..floats)?;
            let first_row = work.rows.input_rows(&slices).start;
            let wanted = work.rows.within_margin(&slices);
            part.add_correction(prepared.run(&self.stream, raw, first_row, wanted, corrected)?);
            let [views, columns] = self.shapes.input;
            batch.input = DeviceStack::new(corrected, [inputs.len(), views, columns])?;
            batch.corrected = Some(corrected);
        }
        self.worker.run(&self.stream, batch, &mut part)?;
        report.add(part.without_halo(slices.len(), inputs.len()));
        Ok(())
    }
}
