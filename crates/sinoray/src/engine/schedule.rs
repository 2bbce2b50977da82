//! The planner: which batches a GPU runs, and where they lie in its memory. It is plain data,
//! worked out without a GPU.

use std::ops::Range;

use crate::stream::{Gathering, Spread, Step, Work};
use crate::{Error, Kernel, Memory, Result};

/// The most slices that the kernels take together.
pub(crate) const MAX_BATCH: usize = 128;
/// A stream is cut into about this many batches, because its first upload and last download overlap nothing.
pub(crate) const STREAM_BATCHES: usize = 16;
/// A stream gains little from more memory than this.
const STREAM_BYTES: u64 = 12 << 30;
const ALIGNMENT: usize = 1024;

/// The sizes of a job. Its input and output take no bytes if they are on the GPU already.
#[derive(Clone, Copy)]
pub(crate) struct JobSize<'a> {
    pub slices: usize,
    /// Slices either side of a batch that are read and corrected with it.
    pub margin: usize,
    /// For a batch of so many slices, the most inputs that the algorithm gets.
    pub with_halo: &'a dyn Fn(usize) -> usize,
    /// For a batch of so many slices, the size of its raw rows.
    pub input_bytes: &'a dyn Fn(usize) -> usize,
    /// Likewise the correction's own memory.
    pub correction_bytes: &'a dyn Fn(usize) -> usize,
    /// The size of one corrected input, and of one output.
    pub corrected_bytes: usize,
    pub output_bytes: usize,
}

impl JobSize<'_> {
    /// A job whose data is on the GPU and needs no correction.
    #[cfg(any(test, feature = "files"))]
    pub fn on_device(slices: usize) -> JobSize<'static> {
        JobSize {
            slices,
            margin: 0,
            with_halo: &|slices| slices,
            input_bytes: &|_| 0,
            correction_bytes: &|_| 0,
            corrected_bytes: 0,
            output_bytes: 0,
        }
    }

    /// Whether the data comes from the host and goes back there.
    pub fn streams(&self) -> bool {
        self.output_bytes > 0
    }

    /// A margin is corrected again for each batch. With this many slices, that adds half at most.
    pub fn batch_for_margin(&self) -> usize {
        4 * self.margin
    }
}

/// How an algorithm likes a job cut, and the GPU memory that it then takes.
pub(crate) trait Costs: Send + Sync {
    /// The memory that it always holds.
    fn table_bytes(&self) -> usize;

    /// The batch that is fastest if memory allows.
    fn best_batch(&self, job: &JobSize<'_>) -> usize;

    /// Cuts a job into batches of at most so many slices.
    fn batches(&self, job: &JobSize<'_>, at_most: usize) -> Vec<Batch> {
        let batch =
            |first: usize| Batch { slices: at_most.min(job.slices - first), kernel: None, variant: 0 };
        (0..job.slices).step_by(at_most).map(batch).collect()
    }

    /// The scratch memory that the engine must lend it for a batch. Here and below, slices count with their halo.
    fn scratch_bytes(&self, batch: &Batch) -> usize;

    /// What takes the place of that, for an algorithm with a reach.
    fn gathering_bytes(&self, _gathering: &Gathering) -> usize {
        0
    }

    /// A bound on what it allocates itself for batches of so many slices, given [`Schedule::chunk_bytes`].
    fn work_bytes(&self, slices: usize, chunk_bytes: usize) -> usize;

    /// If it has a choice of kernels: its costs with each one alone, the fastest on so many slices first.
    fn by_kernel(&self, _slices: usize) -> Vec<(Kernel, Box<dyn Costs>)> {
        Vec::new()
    }
}

/// Slices that are worked on together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub slices: usize,
    pub kernel: Option<Kernel>,
    /// The algorithm's own number for the code that runs it.
    pub variant: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub batches: Vec<Batch>,
    /// For an algorithm with a reach. Its steps follow from this, and one batch stands for all.
    pub gathering: Option<Gathering>,
    /// The most inputs in a batch.
    pub batch_with_halo: usize,
    /// The memory for work that an algorithm does in chunks. With 0 it takes as little as it can.
    pub chunk_bytes: usize,
    /// Places in the arena, which is one allocation. With two inputs and outputs, transfers overlap
    /// the computation.
    pub inputs: Vec<Range<usize>>,
    pub outputs: Vec<Range<usize>>,
    pub corrected: Range<usize>,
    pub scratch: Range<usize>,
    pub arena_bytes: usize,
    /// The tables and the correction, which do not grow and shrink with the arena.
    pub other_bytes: usize,
    /// An upper bound on all the GPU memory that the plan holds.
    pub total_bytes: usize,
}

impl Schedule {
    /// The fastest schedule within the budget. It halves the batch, then gives up overlap, and last the chunks.
    pub fn fitting(costs: &dyn Costs, job: &JobSize<'_>, budget: u64) -> Result<Self> {
        let roomy_chunk = budget as usize / 16;
        let halvings =
            std::iter::successors(Some(costs.best_batch(job)), |&size| (size > 1).then_some(size / 2));
        let attempts = halvings.map(|size| (size, 2, roomy_chunk)).chain([(1, 1, roomy_chunk), (1, 1, 0)]);
        let mut needed = usize::MAX;
        for (at_most, depth, chunk_bytes) in attempts {
            let schedule = Self::lay_out(costs, job, at_most, depth, chunk_bytes);
            if schedule.total_bytes as u64 <= budget {
                return Ok(schedule);
            }
            needed = needed.min(schedule.total_bytes);
        }
        Err(Error::Budget { memory: Memory::Device, needed: needed as u64, budget })
    }

    /// [`fitting`](Self::fitting) with only the kernel that suits `slices`, or the next best that fits.
    pub fn with_one_kernel(costs: &dyn Costs, slices: usize, job: &JobSize<'_>, budget: u64) -> Result<Self> {
        let kernels = costs.by_kernel(slices);
        if kernels.is_empty() {
            return Self::fitting(costs, job, budget);
        }
        let mut least_needed = u64::MAX;
        for (_, costs) in kernels {
            match Self::fitting(&*costs, job, budget) {
                Err(Error::Budget { needed, .. }) => least_needed = least_needed.min(needed),
                outcome => return outcome,
            }
        }
        Err(Error::Budget { memory: Memory::Device, needed: least_needed, budget })
    }

    /// The fastest schedule within the budget, for an algorithm with a reach. Its inputs have so many lines.
    pub fn gathering(
        costs: &dyn Costs,
        job: &JobSize<'_>,
        (spread, outputs): (&Spread<'_>, &Range<usize>),
        lines: usize,
        budget: u64,
    ) -> Result<Self> {
        let of = |gathering: Gathering| {
            let batches = vec![Batch { slices: gathering.outputs, kernel: None, variant: 0 }];
            let depth = spread.steps(outputs, &gathering).len().min(2);
            let chunk_bytes = if gathering.is_spooled { 0 } else { budget as usize / 16 };
            let scratch_bytes = costs.gathering_bytes(&gathering);
            Self::place(costs, job, (batches, Some(gathering)), scratch_bytes, depth, chunk_bytes)
        };
        let bytes = |gathering: &Gathering| of(*gathering).total_bytes as u64;
        spread.fitting(outputs, costs.best_batch(job), lines, bytes, (Memory::Device, budget)).map(of)
    }

    /// `depth` is the number of input buffers, and of output buffers.
    fn lay_out(
        costs: &dyn Costs,
        job: &JobSize<'_>,
        at_most: usize,
        depth: usize,
        chunk_bytes: usize,
    ) -> Self {
        let batches = costs.batches(job, at_most);
        let scratch_of =
            |batch: &Batch| costs.scratch_bytes(&Batch { slices: (job.with_halo)(batch.slices), ..*batch });
        let scratch_bytes = batches.iter().map(scratch_of).fold(0, usize::max);
        let depth = depth.min(batches.len());
        Self::place(costs, job, (batches, None), scratch_bytes, depth, chunk_bytes)
    }

    fn place(
        costs: &dyn Costs,
        job: &JobSize<'_>,
        (batches, gathering): (Vec<Batch>, Option<Gathering>),
        scratch_bytes: usize,
        depth: usize,
        chunk_bytes: usize,
    ) -> Self {
        let slices = batches.iter().map(|batch| batch.slices).max().expect("a job has slices");
        let intake = gathering.map_or(slices, |gathering| gathering.intake);
        let batch_with_halo = (job.with_halo)(intake);
        let mut arena_bytes = 0;
        let mut place = |bytes: usize| {
            let start = arena_bytes;
            arena_bytes += bytes.next_multiple_of(ALIGNMENT);
            start..start + bytes
        };
        let inputs = (0..depth).map(|_| place((job.input_bytes)(intake))).collect();
        let outputs = (0..depth).map(|_| place(slices * job.output_bytes)).collect();
        let corrected = place(batch_with_halo * job.corrected_bytes);
        let scratch = place(scratch_bytes);

        let other_bytes = costs.table_bytes() + (job.correction_bytes)(intake);
        let total_bytes = arena_bytes + other_bytes + costs.work_bytes(batch_with_halo, chunk_bytes);
        Self {
            batches,
            gathering,
            batch_with_halo,
            chunk_bytes,
            inputs,
            outputs,
            corrected,
            scratch,
            arena_bytes,
            other_bytes,
            total_bytes,
        }
    }

    /// The slices in the largest batch.
    pub fn batch(&self) -> usize {
        self.batches.iter().map(|batch| batch.slices).fold(0, usize::max)
    }

    /// The most inputs that a batch takes in, without their halo.
    pub fn intake(&self) -> usize {
        self.gathering.map_or(self.batch(), |gathering| gathering.intake)
    }

    pub fn steps(&self, work: &Work<'_>) -> Vec<Step> {
        if let (Some(spread), Some(gathering)) = (&work.spread, &self.gathering) {
            return spread.steps(&work.slices, gathering);
        }
        let mut steps = Vec::new();
        let mut start = work.slices.start;
        for batch in &self.batches {
            steps.push(Step::of(start..start + batch.slices));
            start += batch.slices;
        }
        steps
    }

    /// That of a step.
    pub fn variant(&self, step: usize) -> usize {
        self.batches.get(step).map_or(0, |batch| batch.variant)
    }

    /// The kernels, the one with the most slices first.
    pub fn kernels(&self) -> Vec<Kernel> {
        let slices_of = |kernel: &Kernel| -> usize {
            let batches = self.batches.iter().filter(|batch| batch.kernel == Some(*kernel));
            batches.map(|batch| batch.slices).sum()
        };
        let mut kernels: Vec<_> =
            Kernel::ALL.iter().copied().filter(|kernel| slices_of(kernel) > 0).collect();
        kernels.sort_by_key(|kernel| std::cmp::Reverse(slices_of(kernel)));
        kernels
    }
}

/// A schedule within 12 GiB if that still has large batches, and otherwise within the whole budget.
pub(crate) fn cap_stream_memory(
    budget: u64,
    job: &JobSize<'_>,
    schedule: impl Fn(u64) -> Result<Schedule>,
) -> Result<Schedule> {
    if budget > STREAM_BYTES
        && let Ok(capped) = schedule(STREAM_BYTES)
        && capped.batch() >= job.batch_for_margin().clamp(MAX_BATCH / 2, MAX_BATCH)
    {
        return Ok(capped);
    }
    schedule(budget)
}
