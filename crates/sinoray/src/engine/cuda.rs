//! A job on one GPU: its schedule, and the way of its batches through the workspace.

use std::sync::Mutex;
use std::time::Instant;

use sinoray_core::sync::lock;
use sinoray_core::with_sample_type;
use sinoray_device::{Device, DeviceSlice, DeviceStack};

use super::schedule::{Costs, JobSize, Schedule, cap_stream_memory};
use super::transfers::{DeviceBuffers, TransferPool};
use super::workspace::{PlacedBatch, Workspace};
use super::{Algorithm, Limits, Shapes, Spool, pipeline};
use crate::stream::{Input, Observer, Task, Work};
use crate::{Error, Kernel, Layout, Memory, Report, Result};

pub(crate) struct CudaEngine {
    pub device: Device,
    shapes: Shapes,
    /// They stand apart from the worker, so that asking them never waits for a job.
    costs: Box<dyn Costs>,
    limits: Limits,
    workspace: Mutex<Workspace>,
    /// Made by the first job that streams, and locked only under the workspace's lock.
    transfer_pool: Mutex<Option<TransferPool>>,
}

impl CudaEngine {
    pub fn new(algorithm: &mut dyn Algorithm, device: Device, limits: Limits) -> Result<Self> {
        // The budget covers the tables, so it is measured before they are uploaded.
        let budget = limits.gpu_budget(device, 0)?;
        let shapes = algorithm.shapes();
        let worker = algorithm.on_gpu(device)?;
        Ok(Self {
            device,
            shapes,
            costs: worker.costs(),
            limits,
            workspace: Mutex::new(Workspace::new(device, shapes, worker, budget)?),
            transfer_pool: Mutex::default(),
        })
    }

    pub fn kernel(&self, slices: usize) -> Option<Kernel> {
        self.costs.by_kernel(slices).first().map(|(kernel, _)| *kernel)
    }

    /// Compiles kernels and plans FFTs for a stream of this many slices. The process keeps both.
    #[cfg(feature = "files")]
    pub fn warm_up(&self, slices: usize) -> Result<()> {
        let workspace = &mut *lock(&self.workspace);
        let size = JobSize { output_bytes: 4 * self.shapes.output_floats(), ..JobSize::on_device(slices) };
        let schedule = self.schedule(&size, Some(slices), workspace.budget)?;
        workspace.compute.worker.reserve(&schedule)?;
        workspace.compute.worker.compile(&schedule)
    }

    /// Prepares for a stream of samples of this size, and says which kernel it gets.
    #[cfg(feature = "files")]
    pub fn kernel_of_stream(&self, work: &Work<'_>, sample_bytes: usize) -> Result<Option<Kernel>> {
        let input_bytes = |slices| work.raw_shape(slices).iter().product::<usize>() * sample_bytes;
        let (_, report) =
            self.prepare(&mut lock(&self.workspace), work, &input_bytes, 4 * self.shapes.output_floats())?;
        Ok(report.kernels.first().copied())
    }

    /// Runs a job whose input and output are on this GPU. The output begins with the job's first slice.
    pub fn run_on_device(
        &self,
        input: DeviceStack<'_>,
        output: DeviceSlice<'_, f32>,
        work: &Work<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        let workspace = &mut *lock(&self.workspace);
        let (schedule, mut report) = self.prepare(workspace, work, &|_| 0, 0)?;
        let Workspace { arena, compute, .. } = workspace;
        let floats = self.shapes.output_floats();
        observer.reached(work, work.slices.start);
        let spool = Spool::for_job(work, schedule.gathering, self.limits.host_memory)?;
        for (index, step) in schedule.steps(work).iter().enumerate() {
            work.cancel.check()?;
            let rows = work.input_rows(step);
            // A step that only gathers inputs has no place among the outputs.
            let first = step.outputs.start.saturating_sub(work.slices.start);
            let placed = PlacedBatch {
                step,
                variant: schedule.variant(index),
                raw: (!rows.is_empty()).then(|| input.slices(rows)).transpose()?,
                spool: spool.as_ref(),
                output: output.slice(first * floats..(first + step.outputs.len()) * floats)?,
            };
            compute.run(arena, &schedule, work, placed, &mut report)?;
            observer.reached(work, step.outputs.end);
        }
        Ok(report)
    }

    pub fn run(&self, mut task: Task<'_>) -> Result<Report> {
        let workspace = &mut *lock(&self.workspace);
        let start = Instant::now();
        let work = task.work.clone();
        let input = task.input;
        let floats = self.shapes.output_floats();
        let (schedule, mut report) =
            self.prepare(workspace, &work, &|slices| task.input_bytes(slices), 4 * floats)?;
        let Workspace { arena, compute, .. } = workspace;

        let inputs = schedule.inputs.iter().map(|bytes| arena.place(bytes));
        let outputs = schedule.outputs.iter().map(|bytes| arena.place(bytes)?.cast());
        let buffers = DeviceBuffers {
            inputs: inputs.collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
        };
        let steps = schedule.steps(&work);
        let spool = Spool::for_job(&work, schedule.gathering, self.limits.host_memory)?;
        let staging_bytes = spool.as_ref().map_or(0, |spool| spool.staging_bytes as u64);
        let host_memory = self.limits.host_memory.map(|bytes| bytes - staging_bytes);
        let mut spare = work.spare_transfers.and_then(|spare| spare.0.try_lock().ok());
        if let Some(spare) = &mut spare {
            spare.take_if(|pool| !pool.suits(self.device, self.limits.threads));
        }
        let transfer_pool = &mut *spare.unwrap_or_else(|| lock(&self.transfer_pool));
        let transfer_pool = match transfer_pool {
            Some(pool) => pool,
            None => transfer_pool.insert(TransferPool::new(self.device, self.limits.threads)?),
        };
        let transfers = transfer_pool.prepare(&task, &steps, self.shapes.output, &buffers, host_memory)?;
        report.stages.setup = start.elapsed();

        let compute_batch = |index: usize| {
            let step = &steps[index];
            let rows = work.input_rows(step).len();
            let placed = PlacedBatch {
                step,
                variant: schedule.variant(index),
                raw: (rows > 0).then(|| uploaded(input, rows, buffers.input(index))).transpose()?,
                spool: spool.as_ref(),
                output: buffers.output(index).slice(0..step.outputs.len() * floats)?,
            };
            compute.run(arena, &schedule, &work, placed, &mut report)?;
            transfers.hand_on(index)
        };
        task.reached(work.slices.start)?;
        let written = |index: usize| task.reached(steps[index].outputs.end);
        [report.stages.read, report.stages.write] =
            pipeline::run(&transfers, &work.cancel, compute_batch, written)?;
        Ok(report)
    }

    /// Makes a schedule, and allocates and compiles whatever it needs that is not there yet. The
    /// sizes are those of [`JobSize`].
    fn prepare(
        &self,
        workspace: &mut Workspace,
        work: &Work<'_>,
        input_bytes: &dyn Fn(usize) -> usize,
        output_bytes: usize,
    ) -> Result<(Schedule, Report)> {
        let start = Instant::now();
        let correction_bytes =
            |slices| work.correction.map_or(0, |correction| correction.gpu_bytes(work.raw_shape(slices)));
        let size = JobSize {
            slices: work.slices.len(),
            margin: work.rows.margin(),
            with_halo: &|slices| work.rows.max_with_halo(slices),
            input_bytes,
            correction_bytes: &correction_bytes,
            corrected_bytes: work.correction.map_or(0, |_| 4 * self.shapes.input_floats()),
            output_bytes,
        };
        let attempt = |workspace: &mut Workspace| {
            let lines = self.shapes.input[0];
            let schedule = match &work.spread {
                Some(spread) => {
                    Schedule::gathering(&*self.costs, &size, (spread, &work.slices), lines, workspace.budget)?
                }
                None => self.schedule(&size, work.one_kernel_for, workspace.budget)?,
            };
            workspace.fit(&schedule, work)?;
            Ok(schedule)
        };
        let mut outcome = attempt(workspace);
        if let Err(Error::OutOfMemory { memory: Memory::Device, .. } | Error::Budget { .. }) = outcome {
            // What is free may have changed since the budget was set.
            workspace.release();
            workspace.budget = self.limits.gpu_budget(self.device, self.costs.table_bytes() as u64)?;
            outcome = attempt(workspace);
        }
        let schedule = outcome.map_err(|error| match error {
            // A budget that the caller did not set is what was free.
            Error::Budget { memory, needed, budget } if Some(budget) != self.limits.gpu_memory => {
                Error::OutOfMemory { memory, needed, available: Some(budget) }
            }
            other => other,
        })?;

        let gpu_memory = (workspace.arena.held_bytes + schedule.other_bytes) as u64;
        let mut report =
            Report { kernels: schedule.kernels(), batch: schedule.batch(), gpu_memory, ..Report::default() };
        report.spooled =
            schedule.gathering.map_or(0, |gathering| gathering.spooled_bytes(self.shapes.input_floats()));
        report.stages.setup = start.elapsed();
        Ok((schedule, report))
    }

    fn schedule(&self, size: &JobSize<'_>, one_kernel_for: Option<usize>, budget: u64) -> Result<Schedule> {
        let within = |budget| match one_kernel_for {
            Some(slices) => Schedule::with_one_kernel(&*self.costs, slices, size, budget),
            None => Schedule::fitting(&*self.costs, size, budget),
        };
        if size.streams() && self.limits.gpu_memory.is_none() {
            cap_stream_memory(budget, size, within)
        } else {
            within(budget)
        }
    }
}

/// So many rows of an input, at the start of the buffer that they were uploaded to.
fn uploaded<'a>(input: &dyn Input, rows: usize, buffer: DeviceSlice<'a, u8>) -> Result<DeviceStack<'a>> {
    let [_, views, columns] = input.shape();
    let bytes = buffer.slice(0..rows * views * input.row_bytes())?;
    with_sample_type!(input.sample_type(), T => {
        if input.layout() == Layout::Projections {
            DeviceStack::from_projections(bytes.cast::<T>()?, [views, rows, columns])
        } else {
            DeviceStack::new(bytes.cast::<T>()?, [rows, views, columns])
        }
    })
}
