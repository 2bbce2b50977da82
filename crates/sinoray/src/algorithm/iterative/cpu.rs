//! An iterative method on the CPU.

use std::ops::Range;
use std::sync::OnceLock;

use ndarray::{ArrayView3, ArrayViewMut3, s};
use sinoray_filter::CpuFilter;
use sinoray_fourier::{CpuFourier, CpuPair, Way};
use sinoray_solve::{Host, HostVector, Operator, Preconditioner, Space, largest_eigenvalue};

use super::{Part, Setup};
use crate::algorithm::filter_stage::{CpuFilterStage, FilterSize};
use crate::engine::{CpuBatch, CpuWorker, stack_in};
use crate::report::timed;
use crate::{Cancel, Compat, Filter, Method, Report, Result, Window};

struct Pair<'a> {
    pair: &'a CpuPair,
    scratch: &'a mut [f32],
    cancel: &'a Cancel,
}

impl<'a> Operator<Host<'a>> for Pair<'_> {
    fn forward(&mut self, images: &HostVector<'a>, data: &mut HostVector<'a>) -> Result<()> {
        self.pair.apply(Way::Forward, images.values(), data.view_mut(), self.scratch, self.cancel)
    }

    fn adjoint(&mut self, data: &HostVector<'a>, images: &mut HostVector<'a>) -> Result<()> {
        self.pair.apply(Way::Adjoint, data.values(), images.view_mut(), self.scratch, self.cancel)
    }
}

struct RowFilter(CpuFilter);

impl RowFilter {
    fn new(filter: &Filter, setup: &Setup) -> Result<Self> {
        CpuFilter::new(filter, setup.wanted.sinogram_shape(), Compat::Sinoray).map(Self)
    }
}

impl<'a> Preconditioner<Host<'a>> for RowFilter {
    fn apply(&mut self, data: &HostVector<'a>, into: &mut HostVector<'a>) -> Result<()> {
        self.0.apply_rows(&data.view(), into.view_mut()).map(drop)
    }
}

/// The FBP that total variation starts from.
struct Start {
    filter: CpuFilter,
    size: FilterSize,
    fourier: CpuFourier,
}

impl Start {
    fn scratch_floats(&self, slices: usize) -> usize {
        self.size.floats(slices.min(CpuFourier::BEST_BATCH)) + self.fourier.scratch_floats(slices)
    }

    fn run(&self, data: &HostVector<'_>, images: &mut HostVector<'_>, pair: &mut Pair<'_>) -> Result<()> {
        let slices = data.view().dim().0;
        for first in (0..slices).step_by(CpuFourier::BEST_BATCH) {
            let end = slices.min(first + CpuFourier::BEST_BATCH);
            let (rows, scratch) = pair.scratch.split_at_mut(self.size.floats(end - first));
            let group = s![first..end, .., ..];
            self.filter
                .apply_rows(&data.view().slice_move(group), stack_in(rows, end - first, self.size.shape))?;
            self.fourier.apply_weighted(rows, images.view_mut().slice_move(group), scratch, pair.cancel)?;
        }
        Ok(())
    }
}

pub(super) struct OnCpu {
    setup: Setup,
    /// It converts the input, and refuses or repairs what is not finite.
    reader: CpuFilterStage,
    pair: CpuPair,
    start: Option<Start>,
    /// The first batch measures it, since only a batch has scratch memory.
    eigenvalue: OnceLock<f32>,
}

impl OnCpu {
    pub fn new(setup: Setup) -> Result<Self> {
        let geometry = &setup.grid.geometry;
        let reader = CpuFilterStage {
            filter: RowFilter::new(&Window::None.into(), &setup)?.0,
            size: FilterSize::of(&geometry.unweighted()),
            non_finite: setup.non_finite,
        };
        let mut start = None;
        if setup.solver.method == Method::Tv {
            let filter = CpuFilter::for_geometry(&Setup::first_filter(), geometry)?;
            start =
                Some(Start { filter, size: FilterSize::of(geometry), fourier: CpuFourier::new(geometry)? });
        }
        Ok(Self { pair: CpuPair::new(geometry)?, setup, reader, start, eigenvalue: OnceLock::new() })
    }

    fn gridding_floats(&self, slices: usize) -> usize {
        self.pair
            .scratch_floats(slices)
            .max(self.start.as_ref().map_or(0, |start| start.scratch_floats(slices)))
    }

    fn dual_steps(&self, pair: &mut Pair<'_>, scratch: &mut [f32]) -> Result<[RowFilter; 2]> {
        let eigenvalue = match self.eigenvalue.get() {
            Some(&eigenvalue) => eigenvalue,
            None => {
                let geometry = &self.setup.grid.geometry;
                let measured = largest_eigenvalue(
                    &mut Host::new(scratch),
                    pair,
                    &mut RowFilter::new(&self.setup.ramp(|ramp| ramp), &self.setup)?,
                    geometry.slice_shape(),
                    geometry.sinogram_shape(),
                )?;
                *self.eigenvalue.get_or_init(|| measured)
            }
        };
        let [even, counted] = self.setup.dual_steps(eigenvalue);
        Ok([RowFilter::new(&even, &self.setup)?, RowFilter::new(&counted, &self.setup)?])
    }

    fn write(&self, images: ArrayView3<'_, f32>, own: Range<usize>, mut output: ArrayViewMut3<'_, f32>) {
        let [slices, rows, columns] = self.setup.crop(own);
        output.zip_mut_with(&images.slice(s![slices, rows, columns]), |to, from| {
            *to = self.setup.grid.gain * from
        });
        if let Some((fill, spans)) = self.setup.wanted.clip() {
            for (row, span) in spans.iter().enumerate() {
                output.slice_mut(s![.., row, ..span.start]).fill(fill);
                output.slice_mut(s![.., row, span.end..]).fill(fill);
            }
        }
    }
}

impl CpuWorker for OnCpu {
    fn best_batch(&self) -> usize {
        CpuFourier::BEST_BATCH
    }

    fn table_bytes(&self) -> usize {
        self.pair.table_bytes() + self.start.as_ref().map_or(0, |start| start.fourier.table_bytes())
    }

    fn scratch_floats(&self, slices: usize) -> usize {
        self.gridding_floats(slices) + self.setup.floats::<Host<'_>>(slices)
    }

    fn run<'a>(&self, batch: CpuBatch<'a>, scratch: &mut [f32], report: &mut Report) -> Result<&'a [f32]> {
        let (gridding, scratch) = scratch.split_at_mut(self.gridding_floats(batch.slices));
        let mut pair = Pair { pair: &self.pair, scratch: gridding, cancel: batch.cancel };
        let dual_steps = self
            .start
            .as_ref()
            .map(|_| timed(&mut report.stages.setup, || self.dual_steps(&mut pair, scratch)));
        let mut dual_steps = dual_steps.transpose()?;

        let mut space = Host::new(scratch);
        let mut data = space.zeros(self.setup.data_shape(batch.slices))?;
        let mut images = space.zeros(self.setup.image_shape(batch.slices))?;
        self.reader.run_into(&batch, data.view_mut(), report)?;
        let convergence = timed(&mut report.stages.backproject, || {
            if let Some(start) = &self.start {
                start.run(&data, &mut images, &mut pair)?;
            }
            let part = Part { own: batch.own.clone(), noise: batch.noise, cancel: batch.cancel };
            self.setup.solve(&mut space, &mut pair, dual_steps.as_mut(), &data, &mut images, part)
        })?;
        report.add_convergence(convergence);
        let own = batch.own.clone();
        batch.write(|output| {
            self.write(images.view(), own, output);
            Ok(())
        })
    }
}
