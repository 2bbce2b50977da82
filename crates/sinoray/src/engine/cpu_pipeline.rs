//! The way of a job's batches on the CPU: each is read, corrected, computed and written.

use std::time::Duration;

use rayon::prelude::*;

use super::{BLOCK_BYTES, CpuBatch, CpuWorker, Gathered, Shapes, Spool, thread_pool};
use crate::report::timed;
use crate::stream::{Gathering, Input, Output, Split, Step, Task, Work, rows_in};
use crate::{Layout, Report, Result};

/// More threads than this read and write no faster.
const MAX_TRANSFER_THREADS: usize = 16;

/// What computes the batches of one job. An exchange buffer holds a batch's raw rows, and then its outputs.
pub(super) struct CpuPipeline<'a> {
    pub worker: &'a dyn CpuWorker,
    pub shapes: Shapes,
    /// `None` uses the caller's rayon pool.
    pub pool: Option<&'a rayon::ThreadPool>,
    pub corrected: &'a mut [f32],
    pub scratch: &'a mut [f32],
    pub gathering: Option<Gathering>,
    pub spool: Option<&'a Spool>,
    pub report: Report,
}

impl CpuPipeline<'_> {
    /// All threads read, compute and write each batch in turn.
    pub fn run_in_turn(
        mut self,
        mut task: Task<'_>,
        batches: &[Step],
        exchange: &mut [u8],
    ) -> Result<Report> {
        let mut transfers = Transfers::new(&task, self.shapes);
        for step in batches {
            install(self.pool, || {
                transfers.read(step, exchange)?;
                let outputs = self.compute(task.input, &task.work, step, exchange)?;
                transfers.write(step, outputs)
            })?;
            task.reached(step.outputs.end)?;
        }
        Ok(transfers.add_times(self.report))
    }

    /// While one batch is computed, further threads write the last from the other buffer and read the next into it.
    /// They mostly wait for the disk, so they are not taken from those that compute.
    pub fn run_overlapped(
        mut self,
        mut task: Task<'_>,
        batches: &[Step],
        [mut computing, mut moving]: [&mut [u8]; 2],
        threads: usize,
    ) -> Result<Report> {
        let transfer_pool = thread_pool(threads.min(MAX_TRANSFER_THREADS))?;
        let mut transfers = Transfers::new(&task, self.shapes);
        let mut was_read = transfer_pool.install(|| transfers.read(&batches[0], computing));
        let mut unwritten: Option<&Step> = None;

        // After the last batch, or one that could not be read, a turn only writes what is left.
        for turn in 0..=batches.len() {
            let current = batches.get(turn).filter(|_| was_read.is_ok());
            let next = current.and(batches.get(turn + 1));
            let mut written = Ok(());
            let computed = transfer_pool.in_place_scope(|scope| {
                scope.spawn(|_| {
                    if let Some(step) = unwritten {
                        written = transfers.write_and_tell_sink(step, moving);
                    }
                    if let (Some(step), Ok(())) = (next, &written) {
                        was_read = transfers.read(step, moving);
                    }
                });
                let Some(step) = current else { return Ok(()) };
                install(self.pool, || self.compute(task.input, &task.work, step, computing).map(drop))
            });
            written?;
            if let Some(step) = unwritten {
                task.observer.reached(&task.work, step.outputs.end);
            }
            computed?;
            if current.is_none() {
                break;
            }
            unwritten = current;
            std::mem::swap(&mut computing, &mut moving);
        }
        was_read?;
        Ok(transfers.add_times(self.report))
    }

    /// Corrects the raw rows in `exchange`, and has the worker make the outputs.
    fn compute<'a>(
        &'a mut self,
        input: &dyn Input,
        work: &'a Work<'_>,
        step: &Step,
        exchange: &'a mut [u8],
    ) -> Result<&'a [f32]> {
        work.cancel.check()?;
        let slices = &step.inputs;
        let inputs = work.rows.with_halo(slices);
        let mut report = Report::default();
        let mut corrected = None;
        if let Some(correction) = work.correction.filter(|_| !slices.is_empty()) {
            let rows = work.rows.input_rows(slices);
            let [_, views, columns] = input.shape();
            let raw = rows_in(exchange, input.sample_type(), input.layout(), [rows.len(), views, columns]);
            let values = &mut self.corrected[..inputs.len() * self.shapes.input_floats()];
            let outcome =
                correction.apply_rows(&*raw, rows.start, work.rows.within_margin(slices), values)?;
            report.add_correction(outcome);
            corrected = Some(&*values);
        }

        let batch = CpuBatch {
            first: inputs.start,
            slices: inputs.len(),
            own: work.rows.within_halo(slices),
            noise: work.noise,
            cancel: &work.cancel,
            gathered: Gathered::of(work, step, self.gathering, self.spool),
            shapes: self.shapes,
            exchange,
            sample_type: input.sample_type(),
            layout: input.layout(),
            corrected,
        };
        let outputs = self.worker.run(batch, self.scratch, &mut report)?;
        self.report.add(report.without_halo(slices.len(), inputs.len()));
        Ok(outputs)
    }
}

fn install<R: Send>(pool: Option<&rayon::ThreadPool>, work: impl FnOnce() -> R + Send) -> R {
    match pool {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

/// Reads and writes batches, a block on each thread of the current pool.
struct Transfers<'a> {
    input: &'a dyn Input,
    output: &'a dyn Output,
    work: Work<'a>,
    is_whole_job: bool,
    shapes: Shapes,
    reading: Duration,
    writing: Duration,
}

impl<'a> Transfers<'a> {
    fn new(task: &Task<'a>, shapes: Shapes) -> Self {
        Self {
            input: task.input,
            output: task.output,
            work: task.work.clone(),
            is_whole_job: task.is_whole_job,
            shapes,
            reading: Duration::ZERO,
            writing: Duration::ZERO,
        }
    }

    /// Reads the rows that some slices need into the start of `exchange`.
    fn read(&mut self, step: &Step, mut exchange: &mut [u8]) -> Result<()> {
        let rows = self.work.input_rows(step);
        let row_bytes = self.input.row_bytes();
        let split = Split::new(rows, self.input.shape()[1], self.input.layout(), BLOCK_BYTES / row_bytes);
        let mut parts = Vec::new();
        for index in 0..split.count() {
            let (block, place) = split.block(index);
            let into = exchange.split_off_mut(..place.len() * row_bytes).expect("the buffer holds a batch");
            parts.push((block, into));
        }
        timed(&mut self.reading, || {
            parts.into_par_iter().try_for_each(|(block, into)| {
                self.work.cancel.check()?;
                self.input.read(&block, into)
            })
        })
    }

    fn write(&mut self, step: &Step, values: &[f32]) -> Result<()> {
        let [height, width] = self.shapes.output;
        let least_rows = if self.output.takes_partial_slices() { 1 } else { height };
        let max_rows = (BLOCK_BYTES / (4 * width)).max(least_rows);
        let split = Split::new(step.outputs.clone(), height, Layout::Sinograms, max_rows);
        timed(&mut self.writing, || {
            (0..split.count()).into_par_iter().try_for_each(|index| {
                let (block, place) = split.block(index);
                self.output.write(&block, &values[place.start * width..place.end * width])
            })
        })
    }

    /// A volume may sync when it is told, so that overlaps the work too.
    fn write_and_tell_sink(&mut self, step: &Step, exchange: &[u8]) -> Result<()> {
        self.write(step, bytemuck::cast_slice(exchange))?;
        if self.is_whole_job { self.output.written_up_to(step.outputs.end) } else { Ok(()) }
    }

    fn add_times(&self, mut report: Report) -> Report {
        report.stages.read += self.reading;
        report.stages.write += self.writing;
        report
    }
}
