//! Moving blocks between a source or sink and the GPU. Each thread stages through a pinned buffer
//! of its own, and pinned arrays need no staging.

use std::ops::Range;
use std::sync::Mutex;

use sinoray_core::sync::lock;
use sinoray_device::{Device, DeviceRuns, DeviceSlice, Event, PinnedBuffer, Stream};

use super::pipeline::{Direction, Transfers};
use super::{BLOCK_BYTES, thread_pool};
use crate::stream::{Input, Output, Split, Step, Task};
use crate::{Error, Layout, Memory, Result};

/// More threads than this cannot copy faster than the bus takes it away.
const MAX_THREADS: usize = 32;
/// A small job is cut this fine, so that all threads help with it.
const MIN_BLOCK_BYTES: usize = 256 << 10;
/// Pinned arrays need no copying by the host, so a few threads with large blocks keep the bus full.
const PINNED_THREADS: usize = 4;
const PINNED_BLOCK_BYTES: usize = 32 << 20;

/// What one thread of the pool copies with.
struct Copier {
    staging: Option<PinnedBuffer<u8>>,
    copied: Event,
}

impl Copier {
    fn staging_bytes(&self) -> usize {
        self.staging.as_ref().map_or(0, |staging| staging.len())
    }
}

/// The threads, buffers and streams that are kept from job to job.
pub(super) struct TransferPool {
    device: Device,
    pool: rayon::ThreadPool,
    copiers: Vec<Mutex<Copier>>,
    uploads: Stream,
    downloads: Stream,
    margins: Stream,
}

/// A pool that outlives the plans that use it. For one slice, making its threads and pinning its buffers would take
/// longer than the work.
#[derive(Default)]
pub(crate) struct SpareTransfers(pub(super) Mutex<Option<TransferPool>>);

/// The buffers on the GPU that batches take in turn.
pub(super) struct DeviceBuffers<'a> {
    pub inputs: Vec<DeviceSlice<'a, u8>>,
    pub outputs: Vec<DeviceSlice<'a, f32>>,
}

impl<'a> DeviceBuffers<'a> {
    pub fn input(&self, batch: usize) -> DeviceSlice<'a, u8> {
        self.inputs[batch % self.inputs.len()]
    }

    pub fn output(&self, batch: usize) -> DeviceSlice<'a, f32> {
        self.outputs[batch % self.outputs.len()]
    }
}

/// The blocks of one job.
pub(super) struct JobTransfers<'a> {
    pool: &'a TransferPool,
    threads: usize,
    input: &'a dyn Input,
    output: &'a dyn Output,
    /// The input rows of each batch. It reads all but the first few, which the batch before hands on.
    input_rows: Vec<Range<usize>>,
    reads: Vec<Split>,
    writes: Vec<Split>,
    slice_shape: [usize; 2],
    buffers: &'a DeviceBuffers<'a>,
}

fn thread_count(given: Option<usize>) -> usize {
    // The thread that launches the kernels needs a core too.
    let cores = rayon::current_num_threads();
    given.unwrap_or((cores - usize::from(cores > 4)).min(MAX_THREADS))
}

impl TransferPool {
    pub fn new(device: Device, threads: Option<usize>) -> Result<Self> {
        let threads = thread_count(threads);
        let copier = |_| Ok(Mutex::new(Copier { staging: None, copied: Event::quick(device)? }));
        Ok(Self {
            device,
            pool: thread_pool(threads)?,
            copiers: (0..threads).map(copier).collect::<Result<_>>()?,
            uploads: Stream::new(device)?,
            downloads: Stream::new(device)?,
            margins: Stream::new(device)?,
        })
    }

    pub fn suits(&self, device: Device, threads: Option<usize>) -> bool {
        self.device.check_owns(device).is_ok() && self.copiers.len() == thread_count(threads)
    }

    /// Cuts the batches into blocks, and makes sure of the staging buffers for them.
    pub fn prepare<'a, 'b: 'a>(
        &'a mut self,
        task: &Task<'b>,
        batches: &[Step],
        slice_shape @ [height, width]: [usize; 2],
        buffers: &'a DeviceBuffers<'a>,
        host_memory: Option<u64>,
    ) -> Result<JobTransfers<'a>> {
        let Task { input, output, .. } = *task;
        let least_rows = if output.takes_partial_slices() { 1 } else { height };
        let least_output_bytes = if output.is_pinned() { 0 } else { 4 * least_rows * width };
        let least_bytes = input.row_bytes().max(least_output_bytes);
        let budget = host_memory.unwrap_or(u64::MAX);
        if least_bytes as u64 > budget {
            return Err(Error::Budget { memory: Memory::Host, needed: least_bytes as u64, budget });
        }

        let mut threads = self.copiers.len().min(budget as usize / least_bytes);
        let all_pinned = input.pinned().is_some() && output.is_pinned();
        let block_bytes = if all_pinned {
            threads = threads.min(PINNED_THREADS);
            PINNED_BLOCK_BYTES
        } else {
            let bytes = |step: &Step| {
                task.input_bytes(step.inputs.len()).max(step.outputs.len() * 4 * height * width)
            };
            let batch_bytes = batches.iter().map(bytes).fold(0, usize::max);
            (batch_bytes / threads).clamp(MIN_BLOCK_BYTES, BLOCK_BYTES).min(budget as usize / threads)
        };

        let input_rows: Vec<_> = batches.iter().map(|step| task.work.input_rows(step)).collect();
        // With one buffer, the rows would overwrite each other on their way.
        let hands_on = buffers.inputs.len() > 1
            && input_rows.iter().all(|rows| rows.len() * input.row_bytes() <= DeviceRuns::MAX_PITCH);
        let read = |batch: usize| {
            let Range { start, end } = input_rows[batch];
            // A batch arrives with its last block, so it reads one row at least.
            let start = match batch.checked_sub(1).map(|before| &input_rows[before]) {
                Some(before) if hands_on && start < end && before.contains(&start) => before.end.min(end - 1),
                _ => start,
            };
            Split::new(start..end, input.shape()[1], input.layout(), block_bytes / input.row_bytes())
        };
        let write = |step: &Step| {
            Split::new(
                step.outputs.clone(),
                height,
                Layout::Sinograms,
                (block_bytes / (4 * width)).max(least_rows),
            )
        };
        let reads: Vec<_> = (0..batches.len()).map(read).collect();
        let writes: Vec<_> = batches.iter().map(write).collect();
        let threads = threads.min(reads.iter().chain(&writes).map(Split::count).sum());
        if !all_pinned {
            self.reserve_staging(threads, block_bytes.max(least_bytes), budget)?;
        }
        Ok(JobTransfers {
            pool: self,
            threads,
            input,
            output,
            input_rows,
            reads,
            writes,
            slice_shape,
            buffers,
        })
    }

    /// Gives each of the first `threads` a staging buffer of at least `bytes`.
    fn reserve_staging(&mut self, threads: usize, bytes: usize, budget: u64) -> Result<()> {
        let held = |copier: &Mutex<Copier>| lock(copier).staging_bytes();
        let (working, idle) = self.copiers.split_at(threads);
        let total_if_kept = working.iter().map(|copier| held(copier).max(bytes)).sum::<usize>()
            + idle.iter().map(held).sum::<usize>();
        if total_if_kept as u64 > budget {
            for copier in &self.copiers {
                lock(copier).staging = None;
            }
        }
        if working.iter().all(|copier| held(copier) >= bytes) {
            return Ok(());
        }
        // Pinning is slow, so each thread does its own.
        let allocate = |thread: rayon::BroadcastContext<'_>| {
            let copier = &mut *lock(&self.copiers[thread.index()]);
            if thread.index() < threads && copier.staging_bytes() < bytes {
                copier.staging = None;
                copier.staging = Some(PinnedBuffer::zeros(self.device, bytes)?);
            }
            Ok(())
        };
        self.pool.broadcast(allocate).into_iter().collect()
    }
}

impl JobTransfers<'_> {
    /// Where some views of some input rows lie in a batch's buffer.
    fn place(&self, batch: usize, rows: &Range<usize>, views: &Range<usize>) -> Result<DeviceRuns<'_>> {
        let held = &self.input_rows[batch];
        let rows = rows.start - held.start..rows.end - held.start;
        let (outer, inner, inner_length) = match self.input.layout() {
            Layout::Projections => (views, &rows, held.len()),
            _ => (&rows, views, self.input.shape()[1]),
        };
        let row_bytes = self.input.row_bytes();
        let pitch = inner_length * row_bytes;
        let start = outer.start * pitch + inner.start * row_bytes;
        DeviceRuns::new(self.buffers.input(batch), start, [outer.len(), inner.len() * row_bytes], pitch)
    }

    /// Copies the margin that a batch shares with the next into that one's buffer, so that it is not read
    /// again. It must be called before the batch's own buffer is given up.
    pub fn hand_on(&self, batch: usize) -> Result<()> {
        let Some(next) = self.reads.get(batch + 1) else { return Ok(()) };
        let shared = self.input_rows[batch + 1].start..next.slices().start;
        if shared.is_empty() {
            return Ok(());
        }
        let views = 0..self.input.shape()[1];
        let stream = &self.pool.margins;
        stream.copy_runs(self.place(batch, &shared, &views)?, self.place(batch + 1, &shared, &views)?)?;
        stream.synchronize()
    }

    fn upload(&self, batch: usize, index: usize, staging: &mut [u8], copied: &mut Event) -> Result<()> {
        let (block, rows) = self.reads[batch].block(index);
        let row_bytes = self.input.row_bytes();
        let bytes = rows.len() * row_bytes;
        let from = match self.input.pinned() {
            Some(all) => {
                let first_row = block.slices.start * self.input.shape()[1] + block.rows.start;
                &all[first_row * row_bytes..][..bytes]
            }
            None => {
                self.input.read(&block, &mut staging[..bytes])?;
                &staging[..bytes]
            }
        };
        self.pool.uploads.upload_runs(from, self.place(batch, &block.slices, &block.rows)?, Some(copied))
    }

    fn download(&self, batch: usize, index: usize, staging: &mut [u8], copied: &mut Event) -> Result<()> {
        let (block, rows) = self.writes[batch].block(index);
        let [height, width] = self.slice_shape;
        let from = self.buffers.output(batch).slice(rows.start * width..rows.end * width)?;
        let stream = &self.pool.downloads;
        if let Some(slices) = self.output.on_device(block.slices.start) {
            let start = block.rows.start * width;
            stream.copy(from, slices?.slice(start..start + from.len())?)?;
            stream.record(copied)?;
            return copied.wait();
        }
        if self.output.is_pinned() {
            return self.output.fill_pinned(block.slices.clone(), &mut |slice, to| {
                let start = (slice - block.slices.start) * height * width;
                stream.download_then(from.slice(start..start + to.len())?, to, Some(&mut *copied))
            });
        }
        let values = bytemuck::cast_slice_mut(&mut staging[..4 * from.len()]);
        stream.download_then(from, values, Some(copied))?;
        self.output.write(&block, values)
    }
}

impl Transfers for JobTransfers<'_> {
    fn pool(&self) -> (&rayon::ThreadPool, usize) {
        (&self.pool.pool, self.threads)
    }

    fn batches(&self) -> usize {
        self.reads.len()
    }

    fn depth(&self) -> usize {
        self.buffers.inputs.len()
    }

    fn blocks(&self, direction: Direction, batch: usize) -> usize {
        match direction {
            Direction::In => self.reads[batch].count(),
            Direction::Out => self.writes[batch].count(),
        }
    }

    fn transfer(&self, thread: usize, direction: Direction, batch: usize, block: usize) -> Result<()> {
        let Copier { staging, copied } = &mut *lock(&self.pool.copiers[thread]);
        // A job between pinned arrays has no staging buffers, and touches none.
        let staging = staging.as_deref_mut().unwrap_or(&mut []);
        match direction {
            Direction::In => self.upload(batch, block, staging, copied),
            Direction::Out => self.download(batch, block, staging, copied),
        }
    }
}
