//! A job on the CPU: the size of its batches, and their buffers.

use std::sync::Mutex;
use std::time::Instant;

use sinoray_core::memory;
use sinoray_core::sync::lock;

use super::cpu_pipeline::CpuPipeline;
use super::schedule::MAX_BATCH;
use super::{Algorithm, CpuWorker, Limits, Shapes, Spool, thread_pool};
use crate::stream::{Gathering, Spread, Step, Task};
use crate::{Error, Kernel, Memory, Report, Result};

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

#[derive(Clone, Copy)]
struct Batching {
    slices: usize,
    /// Whether a second exchange buffer lets reading and writing overlap the work.
    overlaps: bool,
    gathering: Option<Gathering>,
}

impl Batching {
    fn intake(self) -> usize {
        self.gathering.map_or(self.slices, |gathering| gathering.intake)
    }
}

/// The lengths of a job's buffers, in words of 8 bytes so that each is aligned for any sample.
#[derive(Clone, Copy)]
struct BufferWords {
    /// Raw rows on the way in, then outputs on the way out.
    exchange: usize,
    second_exchange: usize,
    corrected: usize,
    scratch: usize,
}

impl BufferWords {
    fn total(self) -> usize {
        self.exchange + self.second_exchange + self.corrected + self.scratch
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
        let batching = self.batching(&task)?;
        let words = self.buffer_words(&task, batching);
        let mut arena = std::mem::take(&mut *lock(&self.spare));
        if arena.len() < words.total() {
            drop(arena);
            arena = memory::zeros(words.total())?;
        }
        let (exchange, rest) = arena.split_at_mut(words.exchange);
        let (second_exchange, rest) = rest.split_at_mut(words.second_exchange);
        let (corrected, scratch) = rest.split_at_mut(words.corrected);

        let batch = batching.slices;
        let mut report = Report { kernels: Vec::from_iter(self.kernel()), batch, ..Report::default() };
        let spool = Spool::for_job(&task.work, batching.gathering, None)?;
        report.spooled =
            batching.gathering.map_or(0, |gathering| gathering.spooled_bytes(self.shapes.input_floats()));
        report.stages.setup = start.elapsed();
        let pipeline = CpuPipeline {
            worker: &*self.worker,
            shapes: self.shapes,
            pool: self.pool.as_ref(),
            corrected: bytemuck::cast_slice_mut(corrected),
            scratch: bytemuck::cast_slice_mut(scratch),
            gathering: batching.gathering,
            spool: spool.as_ref(),
            report,
        };
        let end = task.work.slices.end;
        let firsts = task.work.slices.clone().step_by(batch);
        let batches = match (&task.work.spread, &batching.gathering) {
            (Some(spread), Some(gathering)) => spread.steps(&task.work.slices, gathering),
            _ => firsts.map(|first| Step::of(first..end.min(first + batch))).collect(),
        };

        task.reached(task.work.slices.start)?;
        let report = if batching.overlaps {
            let exchanges = [exchange, second_exchange].map(bytemuck::cast_slice_mut);
            pipeline.run_overlapped(task, &batches, exchanges, self.threads())?
        } else {
            pipeline.run_in_turn(task, &batches, bytemuck::cast_slice_mut(exchange))?
        };
        *lock(&self.spare) = arena;
        Ok(report)
    }

    fn threads(&self) -> usize {
        self.pool.as_ref().map_or_else(rayon::current_num_threads, rayon::ThreadPool::current_num_threads)
    }

    fn buffer_words(&self, task: &Task<'_>, batching: Batching) -> BufferWords {
        let Batching { slices, overlaps, gathering } = batching;
        let output_bytes = 4 * slices * self.shapes.output_floats();
        let inputs = task.work.rows.max_with_halo(batching.intake());
        let corrected_floats = task.work.correction.map_or(0, |_| inputs * self.shapes.input_floats());
        let exchange = task.input_bytes(batching.intake()).max(output_bytes).div_ceil(8);
        let scratch_floats = match &gathering {
            Some(gathering) => self.worker.gathering_floats(gathering),
            None => self.worker.scratch_floats(inputs),
        };
        BufferWords {
            exchange,
            second_exchange: if overlaps { exchange } else { 0 },
            corrected: corrected_floats.div_ceil(2),
            scratch: scratch_floats.div_ceil(2),
        }
    }

    /// All the memory that such batches take.
    fn bytes(&self, task: &Task<'_>, batching: Batching) -> u64 {
        let raw_shape = task.work.raw_shape(batching.intake());
        let correction_bytes = task.work.correction.map_or(0, |correction| correction.host_bytes(raw_shape));
        let worker_bytes =
            self.worker.table_bytes() + self.threads() * self.worker.thread_bytes(batching.slices);
        (8 * self.buffer_words(task, batching).total() + correction_bytes + worker_bytes) as u64
    }

    /// Overlaps a stream of several batches, unless the second buffer would make them too small for full speed.
    fn batching(&self, task: &Task<'_>) -> Result<Batching> {
        if let Some(spread) = &task.work.spread {
            return self.gathering(task, spread);
        }
        let in_turn = self.largest_batches(task, false)?;
        if task.input.is_array()
            || !self.worker.writes_its_batch()
            || in_turn.slices == task.work.slices.len()
        {
            return Ok(in_turn);
        }
        let fast_enough = in_turn.slices.min(self.worker.best_batch().max(batch_for_margin(task)));
        match self.largest_batches(task, true) {
            Ok(overlapped) if overlapped.slices >= fast_enough => Ok(overlapped),
            _ => Ok(in_turn),
        }
    }

    /// Computing a volume takes so much longer than moving it that no memory is spent on overlap.
    fn gathering(&self, task: &Task<'_>, spread: &Spread<'_>) -> Result<Batching> {
        let batching = |gathering: Gathering| Batching {
            slices: gathering.outputs,
            overlaps: false,
            gathering: Some(gathering),
        };
        let bytes = |gathering: &Gathering| self.bytes(task, batching(*gathering));
        let budget = (Memory::Host, self.host_memory.unwrap_or_else(|| self.spare_bytes()));
        spread
            .fitting(&task.work.slices, self.worker.best_batch(), self.shapes.input[0], bytes, budget)
            .map(batching)
    }

    /// What can be taken without crowding other programs.
    fn spare_bytes(&self) -> u64 {
        let kept = 8 * lock(&self.spare).len() as u64;
        memory::available().map_or(u64::MAX, |free| free / 2 + kept)
    }

    fn largest_batches(&self, task: &Task<'_>, overlaps: bool) -> Result<Batching> {
        let slices = task.work.slices.len();
        let budget = self.host_memory.unwrap_or(u64::MAX);
        let for_margin = batch_for_margin(task);
        let best = self.worker.best_batch();
        let batching = |slices| Batching { slices, overlaps, gathering: None };
        let suits = |&batch: &usize| {
            let bytes = self.bytes(task, batching(batch));
            let worth_its_size = batch == 1
                || (batch <= for_margin && (self.host_memory.is_some() || bytes <= self.spare_bytes()))
                || bytes <= BATCH_BYTES
                || (batch <= best && bytes <= self.spare_bytes());
            // Where slices share their work, three take as long as four.
            let wastes_nothing = batch == slices || batch.is_multiple_of(best.min(batch.next_power_of_two()));
            bytes <= budget && worth_its_size && wastes_nothing
        };
        let largest = for_margin.clamp(USUAL_BATCH, MAX_BATCH).min(slices);
        let too_small =
            || Error::Budget { memory: Memory::Host, needed: self.bytes(task, batching(1)), budget };
        (1..=largest).rev().find(suits).map(batching).ok_or_else(too_small)
    }
}

/// A margin is corrected again for each batch, so it asks for larger ones.
fn batch_for_margin(task: &Task<'_>) -> usize {
    4 * task.work.rows.margin()
}
