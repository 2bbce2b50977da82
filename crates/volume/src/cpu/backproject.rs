//! Backprojection onto a volume. A few views at a time are turned so that their columns are contiguous, and each
//! block of pixels then adds them to its runs of voxels along z.

use std::ops::Range;

use glam::DVec3;
use ndarray::{ArrayViewMut3, Axis};
use rayon::prelude::*;
use sinoray_core::{Cancel, Result, ViewMatrix, VolumeGeometry};

use super::CpuSpread;
use super::runs::{self, AddRun, LANES, PADDING, Run};
use crate::Ring;

/// Pixels along a block.
const SIDE: usize = 16;
/// The columns that one task turns.
const TURNED_TOGETHER: usize = 16;

pub struct CpuBackprojection {
    matrices: Vec<ViewMatrix>,
    first_voxel: DVec3,
    columns: usize,
    clip: Option<(f32, Vec<Range<usize>>)>,
    gain: f32,
    add_run: AddRun,
}

/// One view as `[column][row]`, with a column of zeros at either side and [`PADDING`] at either end of each.
#[derive(Clone, Copy)]
struct Frame<'a> {
    bins: &'a [f32],
    height: usize,
    /// It counts those columns and rows.
    matrix: ViewMatrix,
}

impl CpuBackprojection {
    pub fn new(geometry: &VolumeGeometry) -> Self {
        let plane = geometry.plane();
        Self {
            matrices: geometry.matrices(),
            first_voxel: geometry.position([0; 3]).into(),
            columns: plane.row_weights().extended_columns,
            clip: plane.clip(),
            gain: plane.gain(),
            add_run: runs::fastest(),
        }
    }

    /// Adds views to one block, whose first voxel has this slice, row and column.
    fn add_block(
        &self,
        frames: &[Frame<'_>],
        first: [usize; 3],
        mut block: ArrayViewMut3<'_, f32>,
        adds: bool,
    ) {
        let [first_slice, top, left] = first;
        let (slices, height, width) = block.dim();
        let kept = |row: usize| match &self.clip {
            Some((_, spans)) => {
                spans[top + row].start.saturating_sub(left)
                    ..spans[top + row].end.saturating_sub(left).min(width)
            }
            None => 0..width,
        };
        let run_length = slices.next_multiple_of(LANES);
        let mut sums = vec![0.0; height * width * run_length];
        for frame in frames {
            for (row, runs) in sums.chunks_mut(width * run_length).enumerate() {
                for column in kept(row) {
                    let offset = DVec3::new((left + column) as f64, (top + row) as f64, first_slice as f64);
                    let run = &mut runs[column * run_length..][..run_length];
                    if frame.matrix.is_upright() {
                        frame.add_upright(self.first_voxel + offset, run, slices, self.add_run);
                    } else {
                        frame.add_oblique(self.first_voxel + offset, &mut run[..slices]);
                    }
                }
            }
        }
        let fill = self.clip.as_ref().map_or(0.0, |(fill, _)| *fill);
        for (slice, mut pixels) in block.outer_iter_mut().enumerate() {
            for (row, mut pixels) in pixels.outer_iter_mut().enumerate() {
                let kept = kept(row);
                for (column, voxel) in pixels.iter_mut().enumerate() {
                    let sum = self.gain * sums[(row * width + column) * run_length + slice];
                    let before = if adds { *voxel } else { 0.0 };
                    *voxel = if kept.contains(&column) { before + sum } else { fill };
                }
            }
        }
    }
}

impl<'a> Frame<'a> {
    /// The two columns either side of a position, and how far it is from the first, unless they are not there.
    #[inline]
    fn columns_at(&self, position: f64) -> Option<([&'a [f32]; 2], f32)> {
        let column = position as usize;
        let pair = self.bins.get(column.checked_mul(self.height)?..)?.get(..2 * self.height)?;
        (position >= 0.0).then(|| (pair.split_at(self.height).into(), (position - column as f64) as f32))
    }

    #[inline]
    fn add_upright(&self, first_voxel: DVec3, sums: &mut [f32], wanted: usize, add_run: AddRun) {
        let ViewMatrix { across, down, depth } = self.matrix;
        let voxel = first_voxel.extend(1.0);
        let magnification = depth.dot(voxel).recip();
        let Some((columns, fraction)) = self.columns_at(across.dot(voxel) * magnification) else { return };
        let weight = (magnification * magnification) as f32;
        let weights = [weight - weight * fraction, weight * fraction];
        let run = Run {
            columns,
            weights,
            first_row: down.dot(voxel) * magnification,
            step: down.z * magnification,
        };
        if wanted <= 2 { runs::add_one_by_one(&run, &mut sums[..wanted]) } else { add_run(&run, sums) }
    }

    fn add_oblique(&self, first_voxel: DVec3, sums: &mut [f32]) {
        for (slice, sum) in sums.iter_mut().enumerate() {
            let voxel = first_voxel + slice as f64 * DVec3::Z;
            self.add_upright(voxel, std::slice::from_mut(sum), 1, runs::add_one_by_one);
        }
    }
}

/// Fills `frame` with one view of a ring, laid out as a [`Frame`].
fn turn(ring: &Ring<&[f32]>, view: usize, frame: &mut [f32]) {
    let height = ring.planes.len() + 2 * PADDING;
    frame.fill(0.0);
    let pieces = frame[height..][..ring.columns * height].chunks_mut(TURNED_TOGETHER * height);
    for (first, columns) in (0..).step_by(TURNED_TOGETHER).zip(pieces) {
        for (row, plane) in (PADDING..).zip(ring.planes.clone()) {
            let bins = &ring.plane(plane)[(view - ring.lines.start) * ring.columns + first..];
            for (column, &bin) in columns.chunks_mut(height).zip(bins) {
                column[row] = bin;
            }
        }
    }
}

impl CpuSpread for CpuBackprojection {
    fn scratch_floats(&self, planes: usize, lines: usize) -> usize {
        lines * (self.columns + 2) * (planes + 2 * PADDING)
    }

    fn thread_bytes(&self, slices: usize) -> usize {
        size_of::<f32>() * SIDE * SIDE * slices.next_multiple_of(LANES)
    }

    fn add(
        &self,
        ring: &Ring<&[f32]>,
        slices: Range<usize>,
        mut into: ArrayViewMut3<'_, f32>,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        let height = ring.planes.len() + 2 * PADDING;
        let frame_floats = self.scratch_floats(ring.planes.len(), 1);
        let together = (scratch.len() / frame_floats).min(ring.lines.len());
        for first in ring.lines.clone().step_by(together) {
            let views = first..ring.lines.end.min(first + together);
            let turned = scratch.par_chunks_exact_mut(frame_floats).zip(views).map(|(bins, view)| {
                turn(ring, view, bins);
                let matrix = self.matrices[view].shifted(1.0, PADDING as f64 - ring.planes.start as f64);
                Frame { bins, height, matrix }
            });
            let frames: Vec<_> = turned.collect();
            let bands = into.axis_chunks_iter_mut(Axis(1), SIDE).into_par_iter().enumerate();
            bands.try_for_each(|(down, mut band)| {
                let blocks = band.axis_chunks_iter_mut(Axis(2), SIDE).into_par_iter().enumerate();
                blocks.try_for_each(|(across, block)| -> Result<()> {
                    cancel.check()?;
                    self.add_block(&frames, [slices.start, down * SIDE, across * SIDE], block, first > 0);
                    Ok(())
                })
            })?;
        }
        Ok(())
    }
}
