//! Either method on one GPU: its memory, and the way of a job through it.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Instant;

use sinoray_backproject::{CudaBackprojector, Variant};
use sinoray_core::sync::lock;
use sinoray_core::with_sample_type;
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, DeviceStack, Texture};
use sinoray_fourier::{CudaFourier, Footprint, FourierTables};
use sinoray_prep::CudaCorrection;

use super::compute::{Backprojector, Compute, Places};
use super::pipeline;
use super::transfers::Transfers;
use crate::builder::Settings;
use crate::schedule::{self, Demand, Schedule};
use crate::stream::Task;
use crate::{Error, Geometry, Kernel, Layout, Memory, Report, Result};

pub(crate) struct CudaEngine {
    pub device: Device,
    way: Way,
    settings: Settings,
    /// The sizes that do not depend on the call.
    demand: Demand<'static>,
    sinogram_shape: [usize; 2],
    slice_shape: [usize; 2],
    workspace: Mutex<Workspace>,
}

/// What the planner needs to know of the method.
enum Way {
    Direct(Vec<&'static Variant>),
    Fourier(Footprint),
}

struct Workspace {
    budget: u64,
    arena: Option<DeviceBuffer<u8>>,
    /// The bound on memory of the schedule that the arena was made for, without its tables.
    held_bytes: usize,
    compute: Compute,
    transfers: Option<Transfers>,
}

fn fixed_demand(geometry: &Geometry, method_bytes: usize) -> Demand<'static> {
    let filtered_shape = geometry.row_weights().output_shape();
    Demand {
        slices: 0,
        filtered_shape,
        fft_length: geometry.padded_length(),
        batch_bytes: &|_| [0; 2],
        margin: 0,
        corrected_bytes: 0,
        output_bytes: 0,
        // Rays, weights, the response and the clip spans, rounded well up.
        fixed_bytes: 80 * filtered_shape[0]
            + 12 * geometry.padded_length()
            + 8 * geometry.slice_shape()[0]
            + method_bytes
            + (16 << 10),
    }
}

impl CudaEngine {
    pub fn direct(device: Device, geometry: &Geometry, settings: Settings) -> Result<Self> {
        let (budget, [views, columns]) =
            (settings.gpu_budget(device, 0)?, geometry.row_weights().output_shape());
        let direct = CudaBackprojector::new(device, geometry, settings.kernel)?;
        let texture_bytes = match settings.kernel {
            Some(Kernel::Texture) => Texture::bytes([views.min(2048), columns]),
            _ => 0,
        };
        let (way, demand) = (Way::Direct(direct.choices().to_vec()), fixed_demand(geometry, texture_bytes));
        Self::new(device, geometry, settings, budget, (way, demand), Backprojector::Direct(Box::new(direct)))
    }

    pub fn fourier(
        device: Device,
        geometry: &Geometry,
        tables: &FourierTables,
        settings: Settings,
    ) -> Result<Self> {
        let (budget, footprint) = (settings.gpu_budget(device, 0)?, tables.footprint());
        let demand = fixed_demand(geometry, footprint.table_bytes);
        let fourier = Backprojector::Fourier(Box::new(CudaFourier::new(device, geometry, tables)?));
        Self::new(device, geometry, settings, budget, (Way::Fourier(footprint), demand), fourier)
    }

    fn new(
        device: Device,
        geometry: &Geometry,
        settings: Settings,
        budget: u64,
        (way, demand): (Way, Demand<'static>),
        backprojector: Backprojector,
    ) -> Result<Self> {
        let compute = Compute::new(device, geometry, &settings, backprojector)?;
        Ok(Self {
            device,
            way,
            settings,
            demand,
            sinogram_shape: geometry.sinogram_shape(),
            slice_shape: geometry.slice_shape(),
            workspace: Mutex::new(Workspace { budget, arena: None, held_bytes: 0, compute, transfers: None }),
        })
    }

    pub fn kernel(&self, slices: usize) -> Option<Kernel> {
        let Way::Direct(choices) = &self.way else { return None };
        Some(schedule::by_kernel(choices, slices)[0][0].kernel)
    }

    /// Does the slow part of preparing for a stream of this many slices, which stays cached.
    #[cfg(feature = "files")]
    pub fn warm_up(&self, slices: usize) -> Result<()> {
        let Workspace { budget, compute, .. } = &mut *lock(&self.workspace);
        let demand =
            Demand { slices, output_bytes: 4 * self.slice_shape[0] * self.slice_shape[1], ..self.demand };
        let schedule = self.schedule(&demand, Some(slices), *budget)?;
        compute.reserve(&schedule)?;
        compute.load(&schedule)
    }

    pub fn run_on_device(&self, sinograms: DeviceStack<'_>, output: DeviceSlice<'_, f32>) -> Result<Report> {
        let workspace = &mut *lock(&self.workspace);
        let (schedule, mut report) =
            self.prepare(workspace, &Demand { slices: sinograms.shape()[0], ..self.demand }, None)?;
        let Workspace { arena: Some(arena), compute, .. } = workspace else { unreachable!("prepared above") };
        let (staging, pixels) =
            (arena.as_slice().slice(schedule.staged.clone())?, self.slice_shape[0] * self.slice_shape[1]);
        for (slices, &batch) in schedule.ranges(0).zip(&schedule.batches) {
            let output = output.slice(slices.start * pixels..slices.end * pixels)?;
            let places =
                Places { first: slices.start, sinograms: sinograms.slices(slices)?, staging, output };
            compute.reconstruct(batch, places, &mut report)?;
        }
        Ok(report)
    }

    pub fn run(&self, mut task: Task<'_>) -> Result<Report> {
        let workspace = &mut *lock(&self.workspace);
        let start = Instant::now();
        let ([views, columns], pixels) = (self.sinogram_shape, self.slice_shape[0] * self.slice_shape[1]);
        let extent = task.extent;
        let batch_bytes = |slices| {
            [
                extent.input_bytes(slices),
                extent.correction.map_or(0, |correction| correction.gpu_bytes(extent.input_shape(slices))),
            ]
        };
        let demand = Demand {
            slices: task.slices.len(),
            batch_bytes: &batch_bytes,
            margin: extent.margin,
            corrected_bytes: extent.correction.map_or(0, |_| 4 * views * columns),
            output_bytes: 4 * pixels,
            ..self.demand
        };
        let (schedule, mut report) = self.prepare(workspace, &demand, task.one_kernel_for)?;
        let largest = extent.input_shape(schedule.batch());
        let mut correction = extent
            .correction
            .map(|correction| CudaCorrection::new(self.device, correction, largest))
            .transpose()?;
        let Workspace { arena: Some(arena), compute, transfers, .. } = workspace else {
            unreachable!("prepared above")
        };
        let transfers = match transfers {
            Some(transfers) => transfers,
            None => transfers.insert(Transfers::new(self.device, self.settings.threads)?),
        };
        let place = |range: &Range<usize>| arena.as_slice().slice(range.clone());
        let (staging, corrected) = (place(&schedule.staged)?, place(&schedule.corrected)?.cast::<f32>()?);
        let inputs = schedule.inputs.iter().map(place).collect::<Result<Vec<_>>>()?;
        let outputs =
            schedule.outputs.iter().map(|range| place(range)?.cast()).collect::<Result<Vec<_>>>()?;
        let ranges: Vec<_> = schedule.ranges(task.slices.start).collect();
        let traffic = transfers.prepare(
            &task,
            &ranges,
            self.slice_shape,
            &inputs,
            &outputs,
            self.settings.host_memory,
        )?;
        report.stages.setup = start.elapsed();

        let input = task.input;
        let compute_batch = |index: usize| {
            let slices = &ranges[index];
            let (count, input_rows) = (slices.len(), extent.input_rows(slices));
            let (rows, raw_columns) = (input_rows.len(), input.shape()[2]);
            let bytes = inputs[index % inputs.len()].slice(0..rows * views * extent.input_row_bytes())?;
            let mut sinograms = with_sample_type!(input.sample_type(), T => match input.layout() {
                Layout::Projections => DeviceStack::from_projections(bytes.cast::<T>()?, [views, rows, raw_columns]),
                _ => DeviceStack::new(bytes.cast::<T>()?, [rows, views, raw_columns]),
            })?;
            if let Some(correction) = &mut correction {
                let corrected = corrected.slice(0..count * views * columns)?;
                report.add_correction(correction.run(
                    &compute.stream,
                    sinograms,
                    input_rows.start,
                    extent.within_margin(slices),
                    corrected,
                )?);
                sinograms = DeviceStack::new(corrected, [count, views, columns])?;
            }
            let output = outputs[index % outputs.len()].slice(0..count * pixels)?;
            let places = Places { first: slices.start, sinograms, staging, output };
            compute.reconstruct(schedule.batches[index], places, &mut report)
        };
        task.reached(task.slices.start)?;
        let cancel = task.cancel.clone();
        let busy = pipeline::run(&traffic, &cancel, compute_batch, |index| task.reached(ranges[index].end))?;
        [report.stages.read, report.stages.write] = busy;
        Ok(report)
    }

    /// Makes a schedule, and allocates and compiles whatever it needs that is not there yet.
    fn prepare(
        &self,
        workspace: &mut Workspace,
        demand: &Demand<'_>,
        one_kernel_for: Option<usize>,
    ) -> Result<(Schedule, Report)> {
        let start = Instant::now();
        let attempt = |workspace: &mut Workspace| {
            let schedule = self.schedule(demand, one_kernel_for, workspace.budget)?;
            workspace.fit(self.device, &schedule).map(|()| schedule)
        };
        let schedule = attempt(workspace).or_else(|error| match error {
            // What is free may have changed since the budget was set.
            Error::OutOfMemory { memory: Memory::Device, .. } | Error::Budget { .. } => {
                workspace.release();
                workspace.budget = self.settings.gpu_budget(self.device, self.demand.fixed_bytes as u64)?;
                attempt(workspace)
            }
            other => Err(other),
        });
        let schedule = schedule.map_err(|error| match error {
            Error::Budget { memory, needed, budget } if Some(budget) != self.settings.gpu_memory => {
                Error::OutOfMemory { memory, needed, available: Some(budget) }
            }
            other => other,
        })?;
        workspace.compute.load(&schedule)?;
        let gpu_memory = (workspace.held_bytes + schedule.other_bytes) as u64;
        let mut report =
            Report { kernels: schedule.kernels(), batch: schedule.batch(), gpu_memory, ..Report::default() };
        report.stages.setup = start.elapsed();
        Ok((schedule, report))
    }

    fn schedule(&self, demand: &Demand<'_>, one_kernel_for: Option<usize>, budget: u64) -> Result<Schedule> {
        let within = |budget| match (&self.way, one_kernel_for) {
            (Way::Direct(choices), None) => Schedule::direct(choices, demand, budget),
            (Way::Direct(choices), Some(slices)) => {
                schedule::with_one_kernel(choices, slices, demand, budget)
            }
            (Way::Fourier(footprint), _) => {
                Schedule::fourier(|slices| footprint.work_bytes(slices), demand, budget)
            }
        };
        let is_open_stream = demand.output_bytes > 0 && self.settings.gpu_memory.is_none();
        if is_open_stream { schedule::modest(budget, within) } else { within(budget) }
    }
}

impl Workspace {
    fn release(&mut self) {
        self.arena = None;
        self.compute.release();
    }

    /// Keeps the buffers if they are large enough and within the budget, and otherwise replaces them.
    fn fit(&mut self, device: Device, schedule: &Schedule) -> Result<()> {
        let large_enough =
            self.arena.as_ref().is_some_and(|arena| arena.as_slice().len() >= schedule.arena_bytes)
                && self.compute.has_room_for(schedule);
        if !large_enough || (self.held_bytes + schedule.other_bytes) as u64 > self.budget {
            self.release();
            self.compute.reserve(schedule)?;
            self.arena = Some(DeviceBuffer::new(device, schedule.arena_bytes)?);
            self.held_bytes = schedule.total_bytes - schedule.other_bytes;
        }
        Ok(())
    }
}
