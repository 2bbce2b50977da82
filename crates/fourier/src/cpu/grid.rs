//! The NUFFT of a few images. Of the grid's columns, only those of the image are ever transformed.

use std::sync::Arc;

use ndarray::{ArrayView2, ArrayViewMut2, ArrayViewMut3, Axis, s};
use rayon::prelude::*;
use rustfft::{Fft, FftDirection, FftPlanner};
use sinoray_core::{Cancel, Complex, Error, Result};

use super::spread::{gather_band, interpolate};
use super::{Lanes, SIDE};
use crate::bins::Bins;
use crate::gridding::Gridding;

/// Rows of the grid, and columns of an image, in one task.
const BAND: usize = 2 * SIDE;
const STRIP: usize = 16;
/// Keeps the columns of a strip out of each other's cache sets.
const STRIP_PADDING: usize = 8;

/// The real or the imaginary part of an image, and a factor on it.
type Plane<V> = (V, f32);

/// An FFT with room for some rows.
pub(super) struct Transform<'a> {
    fft: &'a dyn Fft<f32>,
    pub values: Vec<Complex<f32>>,
    scratch: Vec<Complex<f32>>,
}

impl<'a> Transform<'a> {
    pub fn new(fft: &'a dyn Fft<f32>, values: usize) -> Self {
        let zeros = |length| vec![Complex::default(); length];
        Self { fft, values: zeros(values), scratch: zeros(fft.get_inplace_scratch_len()) }
    }

    pub fn run(&mut self, start: usize) {
        self.fft.process_with_scratch(&mut self.values[start..][..self.fft.len()], &mut self.scratch);
    }
}

pub(crate) struct CpuGrid {
    /// Down and across.
    forward: [Arc<dyn Fft<f32>>; 2],
    inverse: [Arc<dyn Fft<f32>>; 2],
}

impl CpuGrid {
    pub fn new(gridding: &Gridding) -> Self {
        let mut planner = FftPlanner::new();
        let mut plans = |direction| gridding.grid.map(|cells| planner.plan_fft(cells, direction));
        Self { forward: plans(FftDirection::Forward), inverse: plans(FftDirection::Inverse) }
    }

    /// The floats of scratch memory that each lane of [`adjoint`](Self::adjoint) needs.
    pub fn adjoint_floats(gridding: &Gridding) -> usize {
        2 * gridding.grid[0] * gridding.image[1]
    }

    /// And of [`forward`](Self::forward).
    pub fn forward_floats(gridding: &Gridding) -> usize {
        Self::adjoint_floats(gridding) + 2 * gridding.grid[0] * (gridding.grid[1] + SIDE)
    }

    /// Each two `planes` are a lane of the samples. There may be fewer than `N`.
    pub fn adjoint<const N: usize>(
        &self,
        gridding: &Gridding,
        bins: &Bins,
        samples: &[Lanes<N>],
        scratch: &mut [f32],
        planes: &mut [Plane<ArrayViewMut2<'_, f32>>],
        cancel: &Cancel,
    ) -> Result<()> {
        let ([rows, columns], width, lanes) = (gridding.grid, gridding.image[1], planes.len().div_ceil(2));
        // Transformed across but not down, as `[row][lane][column]`.
        let halfway: &mut [Complex<f32>] = bytemuck::cast_slice_mut(&mut scratch[..2 * rows * lanes * width]);
        let buffers = || (vec![[0.0; N]; BAND * columns], Transform::new(&*self.inverse[1], columns));
        halfway.par_chunks_mut(BAND * lanes * width).enumerate().try_for_each_init(
            buffers,
            |(band, across), (index, output)| -> Result<()> {
                cancel.check()?;
                let band = &mut band[..output.len() / (lanes * width) * columns];
                gather_band(gridding, bins, samples, index * BAND / SIDE, band);
                for (at, output) in output.chunks_mut(width).enumerate() {
                    let (cells, lane) = (&band[at / lanes * columns..], at % lanes % (N / 2));
                    for (value, cell) in across.values.iter_mut().zip(cells) {
                        *value = Complex::new(cell[2 * lane], cell[2 * lane + 1]);
                    }
                    across.run(0);
                    output[..width / 2].copy_from_slice(&across.values[columns - width / 2..]);
                    output[width / 2..].copy_from_slice(&across.values[..width - width / 2]);
                }
                Ok(())
            },
        )?;

        let (halfway, pitch, mut strips) = (&*halfway, rows + STRIP_PADDING, Vec::new());
        for (lane, pair) in planes.chunks_mut(2).enumerate() {
            let mut parts: Vec<_> = pair
                .iter_mut()
                .map(|(plane, factor)| (plane.axis_chunks_iter_mut(Axis(1), STRIP), *factor))
                .collect();
            for left in (0..width).step_by(STRIP) {
                let parts = parts.iter_mut().filter_map(|(strips, factor)| Some((strips.next()?, *factor)));
                strips.push((lane, left, parts.collect::<Vec<_>>()));
            }
        }
        let buffer = || Transform::new(&*self.inverse[0], STRIP * pitch);
        strips.into_par_iter().try_for_each_init(buffer, |down, (lane, left, parts)| {
            cancel.check()?;
            let count = STRIP.min(width - left);
            for y in 0..rows {
                for (x, &value) in halfway[(y * lanes + lane) * width + left..][..count].iter().enumerate() {
                    down.values[x * pitch + y] = value;
                }
            }
            (0..count).for_each(|x| down.run(x * pitch));
            let values: &[[f32; 2]] = bytemuck::cast_slice(&down.values);
            for (part, (mut strip, factor)) in parts.into_iter().enumerate() {
                for (y, mut pixels) in strip.rows_mut().into_iter().enumerate() {
                    let (cell, by_row) = (gridding.cell_of(y, 0), gridding.corrections[0][y]);
                    for (x, (pixel, by_column)) in
                        pixels.iter_mut().zip(&gridding.corrections[1][left..]).enumerate()
                    {
                        *pixel = values[x * pitch + cell][part % 2] * (by_row * by_column) * factor;
                    }
                }
            }
            Ok(())
        })
    }

    /// Transforms the planes, and returns the function that then gives each sample.
    pub fn forward<'a, const N: usize>(
        &self,
        gridding: &'a Gridding,
        planes: &[Plane<ArrayView2<'_, f32>>],
        scratch: &'a mut [f32],
        cancel: &Cancel,
    ) -> Result<impl Fn(usize) -> Lanes<N> + Sync + use<'a, N>> {
        let ([rows, columns], width, lanes) = (gridding.grid, gridding.image[1], N / 2);
        let (halfway, grid) = scratch.split_at_mut(2 * rows * lanes * width);
        let halfway: &mut [Complex<f32>] = bytemuck::cast_slice_mut(halfway);
        let mut by_strip =
            ArrayViewMut3::from_shape([rows, lanes, width], &mut *halfway).map_err(Error::external)?;
        let pitch = rows + STRIP_PADDING;
        by_strip.axis_chunks_iter_mut(Axis(2), STRIP).into_par_iter().enumerate().try_for_each_init(
            || Transform::new(&*self.forward[0], STRIP * pitch),
            |down, (index, mut output)| -> Result<()> {
                cancel.check()?;
                let (left, count) = (index * STRIP, output.dim().2);
                for (lane, pair) in planes.chunks(2).enumerate() {
                    let values: &mut [[f32; 2]] = bytemuck::cast_slice_mut(&mut down.values);
                    values.fill([0.0; 2]);
                    for (part, (plane, factor)) in pair.iter().enumerate() {
                        for (y, pixels) in plane.slice(s![.., left..left + count]).outer_iter().enumerate() {
                            let (cell, by_row) = (gridding.cell_of(y, 0), gridding.corrections[0][y]);
                            for (x, (pixel, by_column)) in
                                pixels.iter().zip(&gridding.corrections[1][left..]).enumerate()
                            {
                                values[x * pitch + cell][part] = pixel * factor * (by_row * by_column);
                            }
                        }
                    }
                    (0..count).for_each(|x| down.run(x * pitch));
                    for (y, mut row) in output.index_axis_mut(Axis(1), lane).outer_iter_mut().enumerate() {
                        row.iter_mut().enumerate().for_each(|(x, value)| *value = down.values[x * pitch + y]);
                    }
                }
                Ok(())
            },
        )?;

        let grid = &mut grid.as_chunks_mut::<N>().0[..rows * (columns + SIDE)];
        grid.par_chunks_mut(columns + SIDE).zip(halfway.par_chunks(lanes * width)).for_each_init(
            || Transform::new(&*self.forward[1], columns),
            |across, (cells, input)| {
                cells.fill([0.0; N]);
                for (lane, input) in input.chunks(width).enumerate().take(planes.len().div_ceil(2)) {
                    across.values.fill(Complex::default());
                    across.values[columns - width / 2..].copy_from_slice(&input[..width / 2]);
                    across.values[..width - width / 2].copy_from_slice(&input[width / 2..]);
                    across.run(0);
                    for (cell, value) in cells.iter_mut().zip(&across.values) {
                        [cell[2 * lane], cell[2 * lane + 1]] = [value.re, value.im];
                    }
                }
                cells.copy_within(..SIDE, columns);
            },
        );
        let grid = &*grid;
        Ok(move |sample: usize| interpolate(gridding, grid, gridding.positions[sample]))
    }
}
