//! A job on the CPU. Each batch is read, corrected, computed and written in turn, by all threads.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Instant;

use rayon::prelude::*;
use sinoray_core::memory;
use sinoray_core::sync::lock;

use super::schedule::MAX_BATCH;
use super::{Algorithm, BLOCK_BYTES, CpuBatch, CpuWorker, Limits, Shapes, thread_pool};
use crate::report::timed;
use crate::stream::{Input, Output, Split, Task, Work, rows_in};
use crate::{Error, Kernel, Layout, Memory, Report, Result};

/// A batch grows to about this size, which is enough to keep many cores busy on small slices and
/// to read projections in long runs.
const BATCH_BYTES: u64 = 256 << 20;
/// The most slices in a batch, unless a margin asks for more.
const USUAL_BATCH: usize = 32;

pub(crate) struct CpuEngine {
    worker: Box<dyn CpuWorker>,
    shapes: Shapes,
    /// `None` uses the caller's rayon pool.
    pool: Option<rayon::ThreadPool>,
    host_memory: Option<u64>,
    /// The last call's buffers. Calls that overlap each take their own.
    spare: Mutex<Vec<u64>>,
}

/// The lengths of a batch's buffers, in words of 8 bytes so that each is aligned for any sample.
#[derive(Clone, Copy)]
struct BufferWords {
    exchange: usize,
    corrected: usize,
    scratch: usize,
}

struct Buffers<'a> {
    /// Raw rows on the way in, then outputs on the way out.
    exchange: &'a mut [u8],
    corrected: &'a mut [f32],
    scratch: &'a mut [f32],
}

impl BufferWords {
    fn total(self) -> usize {
        self.exchange + self.corrected + self.scratch
    }

    fn cut(self, arena: &mut [u64]) -> Buffers<'_> {
        let (exchange, rest) = arena.split_at_mut(self.exchange);
        let (corrected, scratch) = rest.split_at_mut(self.corrected);
        Buffers {
            exchange: bytemuck::cast_slice_mut(exchange),
            corrected: bytemuck::cast_slice_mut(corrected),
            scratch: bytemuck::cast_slice_mut(scratch),
        }
    }
}

impl CpuEngine {
    pub fn new(algorithm: &mut dyn Algorithm, limits: Limits) -> Result<Self> {
        Ok(Self {
            worker: algorithm.on_cpu()?,
            shapes: algorithm.shapes(),
            pool: limits.threads.map(thread_pool).transpose()?,
            host_memory: limits.host_memory,
            spare: Mutex::default(),
        })
    }

    pub fn kernel(&self) -> Option<Kernel> {
        self.worker.kernel()
    }

    /// The memory that it keeps between calls.
    pub fn held_bytes(&self) -> u64 {
        (8 * lock(&self.spare).len() + self.worker.table_bytes()) as u64
    }

    pub fn run(&self, mut task: Task<'_>) -> Result<Report> {
        let start = Instant::now();
        let batch = self.batch_size(&task)?;
        let words = self.buffer_words(&task, batch);
        let mut arena = std::mem::take(&mut *lock(&self.spare));
        if arena.len() < words.total() {
            drop(arena);
            arena = memory::zeros(words.total())?;
        }
        let mut buffers = words.cut(&mut arena);
        let mut report = Report { kernels: Vec::from_iter(self.kernel()), batch, ..Report::default() };
        report.stages.setup = start.elapsed();

        let Range { start, end } = task.work.slices;
        task.reached(start)?;
        for first in (start..end).step_by(batch) {
            let slices = first..end.min(first + batch);
            self.install(|| {
                self.run_batch(task.input, task.output, &task.work, slices.clone(), &mut buffers, &mut report)
            })?;
            task.reached(slices.end)?;
        }
        *lock(&self.spare) = arena;
        Ok(report)
    }

    fn buffer_words(&self, task: &Task<'_>, batch: usize) -> BufferWords {
        let output_bytes = 4 * batch * self.shapes.output_floats();
        let corrected_floats = task.work.correction.map_or(0, |_| batch * self.shapes.input_floats());
        BufferWords {
            exchange: task.input_bytes(batch).max(output_bytes).div_ceil(8),
            corrected: corrected_floats.div_ceil(2),
            scratch: self.worker.scratch_floats(batch).div_ceil(2),
        }
    }

    /// All the memory that a batch of this size takes.
    fn bytes(&self, task: &Task<'_>, batch: usize) -> u64 {
        let raw_shape = task.work.raw_shape(batch);
        let correction_bytes = task.work.correction.map_or(0, |correction| correction.host_bytes(raw_shape));
        (8 * self.buffer_words(task, batch).total() + correction_bytes + self.worker.table_bytes()) as u64
    }

    fn batch_size(&self, task: &Task<'_>) -> Result<usize> {
        let slices = task.work.slices.len();
        let budget = self.host_memory.unwrap_or(u64::MAX);
        // A margin is corrected again for each batch, so it asks for larger ones.
        let for_margin = 4 * task.work.rows.margin();
        let best = self.worker.best_batch();
        let spare_bytes = || {
            let kept = 8 * lock(&self.spare).len() as u64;
            memory::available().map_or(u64::MAX, |free| free / 2 + kept)
        };
        let suits = |&batch: &usize| {
            let bytes = self.bytes(task, batch);
            let worth_its_size = batch <= for_margin.max(1)
                || bytes <= BATCH_BYTES
                || (batch <= best && bytes <= spare_bytes());
            // Where slices share their work, three take as long as four.
            let wastes_nothing = batch == slices || batch.is_multiple_of(best.min(batch.next_power_of_two()));
            bytes <= budget && worth_its_size && wastes_nothing
        };
        let largest = for_margin.clamp(USUAL_BATCH, MAX_BATCH).min(slices);
        let too_small = || Error::Budget { memory: Memory::Host, needed: self.bytes(task, 1), budget };
        (1..=largest).rev().find(suits).ok_or_else(too_small)
    }

    fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match &self.pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }

    fn run_batch(
        &self,
        input: &dyn Input,
        output: &dyn Output,
        work: &Work<'_>,
        slices: Range<usize>,
        buffers: &mut Buffers<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let rows = work.rows.input_rows(&slices);
        timed(&mut report.stages.read, || read(input, work, rows.clone(), buffers.exchange))?;

        let mut corrected = None;
        if let Some(correction) = work.correction {
            let [_, views, columns] = input.shape();
            let raw =
                rows_in(buffers.exchange, input.sample_type(), input.layout(), [rows.len(), views, columns]);
            let values = &mut buffers.corrected[..slices.len() * self.shapes.input_floats()];
            let outcome =
                correction.apply_rows(&*raw, rows.start, work.rows.within_margin(&slices), values)?;
            report.add_correction(outcome);
            corrected = Some(&*values);
        }

        let batch = CpuBatch {
            first: slices.start,
            slices: slices.len(),
            cancel: &work.cancel,
            shapes: self.shapes,
            exchange: buffers.exchange,
            sample_type: input.sample_type(),
            layout: input.layout(),
            corrected,
        };
        let values = self.worker.run(batch, buffers.scratch, report)?;
        timed(&mut report.stages.write, || write(output, slices, self.shapes.output, values))
    }
}

/// Reads some rows into the start of `buffer`, a block on each thread.
fn read(input: &dyn Input, work: &Work<'_>, rows: Range<usize>, mut buffer: &mut [u8]) -> Result<()> {
    let row_bytes = input.row_bytes();
    let split = Split::new(rows, input.shape()[1], input.layout(), BLOCK_BYTES / row_bytes);
    let mut parts = Vec::new();
    for index in 0..split.count() {
        let (block, place) = split.block(index);
        let into = buffer.split_off_mut(..place.len() * row_bytes).expect("the buffer holds a batch");
        parts.push((block, into));
    }
    parts.into_par_iter().try_for_each(|(block, into)| {
        work.cancel.check()?;
        input.read(&block, into)
    })
}

fn write(
    output: &dyn Output,
    slices: Range<usize>,
    [height, width]: [usize; 2],
    values: &[f32],
) -> Result<()> {
    let least_rows = if output.takes_partial_slices() { 1 } else { height };
    let split = Split::new(slices, height, Layout::Sinograms, (BLOCK_BYTES / (4 * width)).max(least_rows));
    (0..split.count()).into_par_iter().try_for_each(|index| {
        let (block, place) = split.block(index);
        output.write(&block, &values[place.start * width..place.end * width])
    })
}
