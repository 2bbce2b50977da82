#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod fan;
mod landing;
mod portable;
mod rows;
mod simd;
mod single;
mod stack;

use std::ops::Range;
use std::sync::Mutex;

use ndarray::{ArrayView1, ArrayView3, ArrayViewMut2, ArrayViewMut3, Axis};
use rayon::prelude::*;
use sinoray_core::limits::{check_shape, check_stacks};
use sinoray_core::repair::{BadSamples, Rows};
use sinoray_core::sync::lock;
use sinoray_core::{Cancel, Geometry, NonFinite, Ray, Result, RowWeights, Sample, memory};

use self::fan::Fan;
use self::landing::{Block, SIDE};
use self::rows::RowLayout;
use self::single::Sums;
use self::stack::{SLICES, Workspace};
use crate::Kernel;

/// The two ways in which a kernel adds all views to the sums of a block. They give the same bits.
#[derive(Clone, Copy)]
struct Routines {
    single: fn(&Block<'_>, &mut Sums),
    stack: fn(&Block<'_>, &mut Workspace),
    /// The same two for a fan.
    fan_single: fn(&Block<'_>, &Fan, &mut fan::Sums<1>),
    fan_stack: fn(&Block<'_>, &Fan, &mut fan::Sums<SLICES>),
    /// From this many slices on, `stack` is the faster even with its other lanes empty.
    min_stack: usize,
}

/// The most memory that [`CpuBackprojector::apply`] takes for weighted rows, unless one slice needs more.
const WEIGHTED_BYTES: usize = 256 << 20;

fn implementation(kernel: Kernel) -> Option<Routines> {
    match kernel {
        Kernel::CpuPortable => Some(portable::ROUTINES),
        #[cfg(target_arch = "x86_64")]
        Kernel::CpuAvx2 => avx2::routines(),
        #[cfg(target_arch = "x86_64")]
        Kernel::CpuAvx512 => avx512::routines(),
        #[cfg(not(target_arch = "x86_64"))]
        Kernel::CpuAvx2 | Kernel::CpuAvx512 => None,
        Kernel::Texture | Kernel::Shared | Kernel::Tensor | Kernel::TensorHopper => None,
    }
}

pub(crate) fn supports(kernel: Kernel) -> bool {
    implementation(kernel).is_some()
}

/// Backprojects on the threads of the current rayon pool. A slice does not depend on their number, nor on the
/// other slices of its stack.
pub struct CpuBackprojector {
    kernel: Kernel,
    routines: Routines,
    weights: RowWeights,
    rays: Vec<Ray>,
    fan: Option<Fan>,
    clip: Option<(f32, Vec<Range<usize>>)>,
    slice_shape: [usize; 2],
    gain: f32,
}

impl CpuBackprojector {
    /// The slices that share their work.
    #[doc(hidden)]
    pub const BEST_BATCH: usize = SLICES;

    /// Plans for a geometry, with the given kernel or else the fastest that the processor has.
    pub fn new(geometry: &Geometry, kernel: Option<Kernel>) -> Result<Self> {
        let kernel = kernel.unwrap_or_else(|| Kernel::for_cpu()[0]);
        let Some(mut routines) = implementation(kernel) else {
            let reason =
                if kernel.is_cuda() { "it needs a GPU" } else { "this processor lacks its instructions" };
            return kernel.unavailable(reason);
        };
        let fan = Fan::of(geometry)?;
        if fan.is_some() {
            routines.min_stack = fan::MIN_STACK;
        }
        Ok(Self {
            fan,
            kernel,
            routines,
            weights: geometry.row_weights().clone(),
            rays: geometry.rays(),
            clip: geometry.clip(),
            slice_shape: geometry.slice_shape(),
            gain: geometry.gain(),
        })
    }

    /// The kernel in use.
    pub fn kernel(&self) -> Kernel {
        self.kernel
    }

    /// Backprojects `slices × views × columns` into `output`, and returns how many samples it repaired.
    pub fn apply<'a, 'b, T: Sample>(
        &self,
        sinograms: impl Into<ArrayView3<'a, T>>,
        output: impl Into<ArrayViewMut3<'b, f32>>,
        non_finite: NonFinite,
    ) -> Result<u64> {
        self.weigh_and_apply(&sinograms.into(), output.into(), non_finite)
    }

    fn weigh_and_apply(
        &self,
        rows: &dyn Rows,
        mut output: ArrayViewMut3<'_, f32>,
        non_finite: NonFinite,
    ) -> Result<u64> {
        check_stacks(&rows.shape(), self.weights.input_shape(), output.shape(), self.slice_shape)?;
        let fits = |&slices: &usize| 4 * self.scratch_floats(slices) <= WEIGHTED_BYTES;
        let batch = (1..=SLICES.min(rows.shape()[0])).rev().find(fits).unwrap_or(1);
        let mut scratch = memory::zeros(self.scratch_floats(batch))?;
        let mut repaired = 0;
        for (index, output) in output.axis_chunks_iter_mut(Axis(0), batch).enumerate() {
            let weighted = self.rows_in(&mut scratch, output.dim().0);
            repaired += self.weigh(rows, index * batch, weighted).into_result(non_finite)?;
            self.apply_weighted(&mut scratch, output, &Cancel::new())?;
        }
        Ok(repaired)
    }

    /// Fills `weighted` with the repaired, weighted and extended rows of the slices from `first_slice` on.
    fn weigh(&self, rows: &dyn Rows, first_slice: usize, mut weighted: ArrayViewMut3<'_, f32>) -> BadSamples {
        let weigh_view = |(view, mut slices): (usize, ArrayViewMut2<'_, f32>)| {
            let mut bad_samples = BadSamples::default();
            for (slice, row) in (first_slice..).zip(slices.rows_mut()) {
                let row = row.into_slice().expect("a row is contiguous");
                bad_samples =
                    bad_samples.merge(rows.read_row(slice, view, &mut row[self.weights.detector()]));
                self.weights.apply_before(view, row);
                self.weights.apply_after(view, row);
            }
            bad_samples
        };
        let views = weighted.axis_iter_mut(Axis(1)).into_par_iter();
        views.enumerate().map(weigh_view).reduce(BadSamples::default, BadSamples::merge)
    }

    fn layout(&self, slices: usize) -> RowLayout {
        RowLayout::new(slices, self.weights.output_shape(), self.routines.min_stack)
    }

    /// The size of the buffer for the rows of so many slices. It is enough for fewer too.
    #[doc(hidden)]
    pub fn scratch_floats(&self, slices: usize) -> usize {
        self.layout(slices).floats()
    }

    /// What each thread takes beside that.
    #[doc(hidden)]
    pub fn thread_bytes(&self, slices: usize) -> usize {
        let interleaving = SLICES * self.weights.extended_columns * size_of::<f32>();
        if self.layout(slices).stacked == 0 { 0 } else { Workspace::BYTES.max(interleaving) }
    }

    /// Where [`apply_weighted`](Self::apply_weighted) expects its rows, as `slices × views × columns`.
    #[doc(hidden)]
    pub fn rows_in<'a>(&self, scratch: &'a mut [f32], slices: usize) -> ArrayViewMut3<'a, f32> {
        self.layout(slices).array(scratch)
    }

    /// Backprojects rows that are finite, weighted and extended. It leaves them in another order.
    #[doc(hidden)]
    pub fn apply_weighted(
        &self,
        scratch: &mut [f32],
        output: ArrayViewMut3<'_, f32>,
        cancel: &Cancel,
    ) -> Result<()> {
        let slices = output.dim().0;
        let [height, width] = self.slice_shape;
        check_shape("the output", &[slices, height, width], output.shape())?;
        let layout = self.layout(slices);
        layout.interleave(scratch);
        let rows = &*layout.place(scratch);
        let (stacked, left_over) = output.split_at(Axis(0), layout.stacked);

        let groups = (0..).step_by(SLICES).zip(stacked.into_axis_chunks_iter_mut(Axis(0), SLICES));
        let blocks = groups.flat_map(|(first, slices)| self.blocks(rows, layout, first, slices));
        share_out(blocks, cancel, |workspace: &mut Option<Box<Workspace>>, (block, output)| {
            let workspace = workspace.get_or_insert_with(Workspace::new);
            workspace.sums.as_flattened_mut().fill([0.0; SLICES]);
            match &self.fan {
                _ if !self.keeps_any(&block) => {}
                Some(fan) => (self.routines.fan_stack)(&block, fan, &mut workspace.sums),
                None => (self.routines.stack)(&block, workspace),
            }
            self.store(&block, output, &workspace.sums);
        })?;

        let singles = (layout.stacked..).zip(left_over.into_axis_chunks_iter_mut(Axis(0), 1));
        let blocks = singles.flat_map(|(first, slice)| self.blocks(rows, layout, first, slice));
        share_out(blocks, cancel, |(), (block, output)| {
            let mut sums = [[0.0; SIDE]; SIDE];
            match &self.fan {
                _ if !self.keeps_any(&block) => {}
                Some(fan) => (self.routines.fan_single)(&block, fan, bytemuck::cast_mut(&mut sums)),
                None => (self.routines.single)(&block, &mut sums),
            }
            self.store::<1>(&block, output, bytemuck::cast_ref(&sums));
        })
    }

    /// Cuts the slices from `first_slice` on into blocks, each with its part of all of them.
    fn blocks<'a>(
        &'a self,
        rows: &'a [f32],
        layout: RowLayout,
        first_slice: usize,
        output: ArrayViewMut3<'a, f32>,
    ) -> impl Iterator<Item = (Block<'a>, ArrayViewMut3<'a, f32>)> {
        let columns = self.weights.extended_columns;
        output.into_axis_chunks_iter_mut(Axis(1), SIDE).enumerate().flat_map(move |(down, band)| {
            band.into_axis_chunks_iter_mut(Axis(2), SIDE).enumerate().map(move |(across, pixels)| {
                let (_, height, width) = pixels.dim();
                let block = Block {
                    rays: &self.rays,
                    rows: &rows[first_slice * columns..],
                    view_stride: layout.view_stride,
                    columns,
                    left: across * SIDE,
                    top: down * SIDE,
                    wanted: [width, height],
                };
                (block, pixels)
            })
        })
    }

    /// The columns of a block's row that lie inside the clip circle.
    fn kept(&self, block: &Block<'_>, row: usize) -> Range<usize> {
        let width = block.wanted[0];
        let Some((_, spans)) = &self.clip else { return 0..width };
        let span = &spans[block.top + row];
        let within_block = |column: usize| column.saturating_sub(block.left).min(width);
        within_block(span.start)..within_block(span.end)
    }

    fn keeps_any(&self, block: &Block<'_>) -> bool {
        (0..block.wanted[1]).any(|row| !self.kept(block, row).is_empty())
    }

    /// Scales and clips the sums of a block, which are `[row][column][slice]`.
    fn store<const LANES: usize>(
        &self,
        block: &Block<'_>,
        mut output: ArrayViewMut3<'_, f32>,
        sums: &[[[f32; LANES]; SIDE]; SIDE],
    ) {
        let fill = self.clip.as_ref().map_or(0.0, |(fill, _)| *fill);
        for (row, mut slices) in output.axis_iter_mut(Axis(1)).enumerate() {
            let kept = self.kept(block, row);
            for (slice, mut pixels) in (0..LANES).zip(slices.outer_iter_mut()) {
                let mut values = [fill; SIDE];
                for column in kept.clone() {
                    values[column] = sums[row][column][slice] * self.gain;
                }
                pixels.assign(&ArrayView1::from(&values[..block.wanted[0]]));
            }
        }
    }
}

/// Has each thread take the next item whenever it is free, with a state of its own. Neighbouring blocks are then
/// made at about the same time, and share the bins that they bring to the last cache.
fn share_out<T, State: Default>(
    items: impl Iterator<Item = T> + Send,
    cancel: &Cancel,
    work: impl Fn(&mut State, T) + Sync,
) -> Result<()> {
    let items = Mutex::new(items);
    let next = || lock(&items).next();
    (0..rayon::current_num_threads()).into_par_iter().with_max_len(1).try_for_each(|_| {
        let mut state = State::default();
        while let Some(item) = next() {
            cancel.check()?;
            work(&mut state, item);
        }
        Ok(())
    })
}
