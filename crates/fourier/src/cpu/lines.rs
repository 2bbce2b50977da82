//! Backprojection and projection. Two real slices travel as one complex image.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView2, ArrayViewMut3, Axis, s};
use rayon::prelude::*;
use rustfft::{Fft, FftPlanner};
use sinoray_core::limits::check_shape;
use sinoray_core::{Cancel, Complex, Error, Geometry, Result};

use super::grid::Transform;
use super::{CpuGrid, Lanes, with_lanes};
use crate::bins::Bins;
use crate::lines::{Line, Lines};
use crate::{MAX_LANES, lanes_for};

/// The factors on a slice before and after its transform. The first is a power of two that brings its peak
/// near 1, so that the rounding errors of the slice that shares its complex image cannot drown it.
#[derive(Clone, Copy)]
struct Scales {
    before: f32,
    /// It undoes `before`. It is 0 for an empty slice, which so comes back exactly empty.
    after: f32,
}

impl Scales {
    fn of(values: &[f32]) -> Self {
        // Finite magnitudes are ordered like their bits.
        let peak = |part: &[f32]| part.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
        let peak = values.par_chunks(1 << 16).map(peak).max().unwrap_or(0);
        let power = f32::from_bits((peak >> 23).clamp(16, 238) << 23);
        Self { before: power.recip(), after: if peak == 0 { 0.0 } else { power } }
    }
}

pub(crate) struct CpuLines {
    pub lines: Lines,
    grid: CpuGrid,
    forward: Arc<dyn Fft<f32>>,
    inverse: Arc<dyn Fft<f32>>,
}

impl CpuLines {
    pub fn new(lines: Lines) -> Self {
        let mut planner = FftPlanner::new();
        let forward = planner.plan_fft_forward(lines.length);
        let inverse = planner.plan_fft_inverse(lines.length);
        Self { grid: CpuGrid::new(&lines.gridding), lines, forward, inverse }
    }

    /// For each frequency of a line, its place in the row's spectrum and the factor on it.
    fn factors(&self, line: &Line, factors: &mut Vec<(usize, Complex<f32>)>) {
        let step = Complex::cis(TAU * line.middle as f64 / 2f64.powi(64));
        let highest = self.lines.response.len() - 1;
        let mut phase = Complex::new(1.0, 0.0);
        factors.resize(self.lines.frequencies(), Default::default());
        for (k, &response) in self.lines.response.iter().enumerate() {
            let factor = Complex::new(phase.re as f32, phase.im as f32) * response;
            factors[highest - k] = (self.lines.length - k, factor.conj());
            factors[highest + k] = (k, factor);
            phase *= step;
        }
    }

    /// The floats of scratch memory for projecting a stack of this many slices.
    pub fn projection_floats(&self, slices: usize) -> usize {
        let gridding = &self.lines.gridding;
        lanes_for(slices.div_ceil(2)) * CpuGrid::forward_floats(gridding.grid, gridding.image)
    }

    /// Projects contiguous, finite slices, and multiplies by `gain`.
    pub fn project(
        &self,
        pixels: &[f32],
        mut sinograms: ArrayViewMut3<'_, f32>,
        gain: f32,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        let [rows, columns] = self.lines.gridding.image;
        let lanes = lanes_for(sinograms.dim().0.div_ceil(2));
        let groups = pixels.chunks(2 * lanes * rows * columns);
        for (pixels, output) in groups.zip(sinograms.axis_chunks_iter_mut(Axis(0), 2 * lanes)) {
            with_lanes!(lanes, N => self.project_group::<N>(pixels, output, gain, scratch, cancel))?;
        }
        Ok(())
    }

    /// Projects up to `N` slices.
    fn project_group<const N: usize>(
        &self,
        slices: &[f32],
        mut output: ArrayViewMut3<'_, f32>,
        gain: f32,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        let Lines { gridding, length, views, .. } = &self.lines;
        let slices = slices.chunks(gridding.image[0] * gridding.image[1]);
        let scales: Vec<_> = slices.clone().map(Scales::of).collect();
        let mut planes = Vec::new();
        for (pixels, scales) in slices.zip(&scales) {
            let plane = ArrayView2::from_shape(gridding.image, pixels).map_err(Error::external)?;
            planes.push((plane, scales.before));
        }
        let sample = self.grid.forward::<N>(gridding, &planes, scratch, cancel)?;
        let buffers = || (Transform::new(&*self.inverse, N / 2 * length), Vec::new());
        let each_view = output.axis_iter_mut(Axis(1)).into_par_iter().zip(views).enumerate();
        each_view.try_for_each_init(buffers, |(rows, factors), (view, (mut output, line))| {
            cancel.check()?;
            self.factors(line, factors);
            rows.values.fill(Complex::default());
            for (at, (place, factor)) in (view * factors.len()..).zip(&*factors) {
                for (lane, &[re, im]) in sample(at).as_chunks().0.iter().enumerate() {
                    rows.values[lane * length + place] += Complex::new(re, im) * factor.conj();
                }
            }
            for lane in 0..planes.len().div_ceil(2) {
                rows.run(lane * length);
            }
            output.fill(0.0);
            let values: &[[f32; 2]] = bytemuck::cast_slice(&rows.values);
            for (slice, mut row) in output.outer_iter_mut().enumerate() {
                let seen = row.slice_mut(s![line.first as usize..(line.first + line.count) as usize]);
                for (to, from) in seen.into_iter().zip(&values[slice / 2 * length..]) {
                    *to = from[slice % 2] * scales[slice].after * gain;
                }
            }
            Ok(())
        })
    }

    /// Transforms the rows of up to `N` sinograms into the samples of their lines.
    fn sample_lines<const N: usize>(&self, sinograms: &[(&[f32], Scales)], samples: &mut [Lanes<N>]) {
        let Lines { views, columns, length, .. } = &self.lines;
        let buffers = || (Transform::new(&*self.forward, N / 2 * length), Vec::new());
        let each_view = samples.par_chunks_mut(self.lines.frequencies()).zip(views).enumerate();
        each_view.for_each_init(buffers, |(spectra, factors), (view, (samples, line))| {
            let values: &mut [[f32; 2]] = bytemuck::cast_slice_mut(&mut spectra.values);
            values.fill([0.0; 2]);
            for (slice, &(rows, scales)) in sinograms.iter().enumerate() {
                let seen = &rows[view * columns + line.first as usize..][..line.count as usize];
                for (to, from) in values[slice / 2 * length..].iter_mut().zip(seen) {
                    to[slice % 2] = from * scales.before;
                }
            }
            for lane in 0..sinograms.len().div_ceil(2) {
                spectra.run(lane * length);
            }
            self.factors(line, factors);
            for (sample, (place, factor)) in samples.iter_mut().zip(&*factors) {
                for (lane, parts) in sample.as_chunks_mut().0.iter_mut().enumerate() {
                    let value = spectra.values[lane * length + place] * factor;
                    *parts = [value.re, value.im];
                }
            }
        });
    }
}

/// The Fourier method's backprojection of filtered rows, on the CPU.
#[doc(hidden)]
pub struct CpuFourier {
    pub(crate) lines: CpuLines,
    bins: Bins,
    clip: Option<(f32, Vec<Range<usize>>)>,
    pub(crate) gain: f32,
}

impl CpuFourier {
    /// Slices that share the work of gridding.
    pub const BEST_BATCH: usize = 2 * MAX_LANES;

    pub fn new(geometry: &Geometry) -> Result<Self> {
        let lines = Lines::for_backprojection(geometry)?;
        let bins = super::bins(&lines.gridding)?;
        Ok(Self { lines: CpuLines::new(lines), bins, clip: geometry.clip(), gain: geometry.gain() })
    }

    /// The memory that it holds.
    pub fn table_bytes(&self) -> usize {
        // Each sample has a position of 8 bytes, and an entry of 4 in the bins.
        12 * self.bins.order.len() + 4 * self.bins.starts.len()
    }

    /// The floats of scratch memory for a batch of this many slices.
    pub fn scratch_floats(&self, slices: usize) -> usize {
        let gridding = &self.lines.lines.gridding;
        lanes_for(slices.div_ceil(2))
            * (2 * self.bins.order.len() + CpuGrid::adjoint_floats(gridding.grid, gridding.image))
    }

    /// Backprojects contiguous rows that are finite, weighted and extended.
    pub fn apply_weighted(
        &self,
        rows: &[f32],
        mut output: ArrayViewMut3<'_, f32>,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        let Lines { views, columns, gridding, .. } = &self.lines.lines;
        let samples = views.len() * columns;
        let [height, width] = gridding.image;
        check_shape("the output", &[rows.len() / samples, height, width], output.shape())?;
        let groups = rows.chunks(Self::BEST_BATCH * samples);
        for (rows, output) in groups.zip(output.axis_chunks_iter_mut(Axis(0), Self::BEST_BATCH)) {
            let lanes = lanes_for(output.dim().0.div_ceil(2));
            with_lanes!(lanes, N => self.group::<N>(rows, output, scratch, cancel))?;
        }
        if let Some((fill, spans)) = &self.clip {
            output.axis_iter_mut(Axis(1)).into_par_iter().zip(spans).for_each(|(mut rows, span)| {
                rows.slice_mut(s![.., ..span.start]).fill(*fill);
                rows.slice_mut(s![.., span.end..]).fill(*fill);
            });
        }
        Ok(())
    }

    /// Backprojects up to `N` slices.
    fn group<const N: usize>(
        &self,
        rows: &[f32],
        mut output: ArrayViewMut3<'_, f32>,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        let Lines { views, columns, gridding, .. } = &self.lines.lines;
        let sinograms: Vec<_> =
            rows.chunks(views.len() * columns).map(|rows| (rows, Scales::of(rows))).collect();
        let (samples, scratch) = scratch.split_at_mut(N * gridding.positions.len());
        let samples = samples.as_chunks_mut::<N>().0;
        self.lines.sample_lines(&sinograms, samples);
        let factors = sinograms.iter().map(|(_, scales)| scales.after * self.gain);
        let mut planes: Vec<_> = output.outer_iter_mut().zip(factors).collect();
        self.lines.grid.adjoint(gridding, &self.bins, samples, scratch, &mut planes, cancel)
    }
}
