//! How well the two meetings with each line of a fan agree.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::spline;
use crate::statistics::median;
use crate::survey::{pooled, running_median};

const MAX_DIRECTIONS: usize = 2048;
/// Views further apart than this many usual steps have nothing between them.
const WIDEST_GAP: f64 = 4.5;
/// Slopes are compared and not values, since an uneven beam would pass for another axis. They span so many columns.
const SLOPE_COLUMNS: usize = 3;

/// A sinogram at evenly spaced directions round a whole turn.
pub struct Turn {
    /// `columns × directions`, with NaN where the scan has no views.
    values: Array2<f32>,
    /// The detector columns in one of its own.
    pub bin: usize,
}

/// What is taken out of a sinogram, since it is fixed to the detector, matches nothing and does not average out.
#[derive(Clone, Copy, PartialEq)]
pub enum Without {
    /// What single columns have beyond their neighbours.
    Stripes,
    /// Each column's mean. That takes any uneven beam, but also all of a sample that looks alike from every side.
    Means,
}

impl Turn {
    /// From line integrals, `views × columns`.
    pub fn new(sinogram: ArrayView2<'_, f32>, angles: &[f64], without: Without) -> Self {
        let mut sorted: Vec<_> =
            angles.iter().map(|angle| (angle - angles[0]).rem_euclid(TAU)).zip(0..).collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        sorted.push((TAU, 0));
        let gaps = sorted.windows(2).map(|pair| (pair[1].0 - pair[0].0) as f32).filter(|&gap| gap > 1e-5);
        let step = f64::from(median(gaps).unwrap_or(1.0)).max(TAU / MAX_DIRECTIONS as f64);
        let directions = 2 * (TAU / step / 2.0).round().max(4.0) as usize;

        let mean = sinogram.mean_axis(Axis(0)).expect("a scan has views");
        let stripes = if without == Without::Means { mean } else { &mean - &running_median(mean.view()) };
        let mut values = Array2::from_elem((sinogram.ncols(), directions), f32::NAN);
        for (direction, mut line) in values.axis_iter_mut(Axis(1)).enumerate() {
            let angle = TAU * direction as f64 / directions as f64;
            let next = sorted.partition_point(|view| view.0 <= angle);
            let [(from, before), (to, after)] = [sorted[next - 1], sorted[next]];
            if to - from < WIDEST_GAP * step {
                let share = ((angle - from) / (to - from)) as f32;
                line.assign(
                    &(&sinogram.row(before) * (1.0 - share) + &sinogram.row(after) * share - &stripes),
                );
            }
        }
        Self { values, bin: 1 }
    }

    /// The same with at most so many columns, and as few directions as suit them.
    pub fn shrunk(&self, max_columns: usize) -> Self {
        let (columns, directions) = self.values.dim();
        let bin = columns.div_ceil(max_columns);
        // A turn must keep an even number of whole bins.
        let most = (directions / (2 * max_columns)).max(1);
        let together = (1..=most).rev().find(|&count| directions.is_multiple_of(2 * count)).unwrap_or(1);
        Self { values: pooled(self.values.view(), [bin, together]), bin: self.bin * bin }.blurred()
    }

    fn blurred(mut self) -> Self {
        let last = self.columns() - 1;
        for _ in 0..2 {
            let inner = (&self.values.slice(s![..last - 1, ..]) + &self.values.slice(s![2.., ..])) * 0.25;
            self.values
                .slice_mut(s![1..last, ..])
                .zip_mut_with(&inner, |own, others| *own = 0.5 * *own + others);
        }
        self
    }

    pub fn columns(&self) -> usize {
        self.values.nrows()
    }

    /// A position on the detector, from one among its own columns, and the reverse.
    pub fn on_detector(&self, column: f64) -> f64 {
        (column + 0.5) * self.bin as f64 - 0.5
    }

    pub fn own_column(&self, on_detector: f64) -> f64 {
        (on_detector + 0.5) / self.bin as f64 - 0.5
    }

    /// A column at each direction plus `turned` radians.
    fn line(&self, column: f64, turned: f64) -> Array1<f32> {
        let directions = self.values.ncols();
        let mut blend = Array1::zeros(directions);
        for (offset, weight) in (-1..).zip(spline(column - column.floor())) {
            let own = (column.floor() as isize + offset).clamp(0, self.columns() as isize - 1);
            blend.scaled_add(weight, &self.values.row(own as usize));
        }
        let shift = (turned / TAU).rem_euclid(1.0) * directions as f64;
        let mut rotated = blend.to_vec();
        rotated.rotate_left(shift as usize % directions);
        rotated.push(rotated[0]);
        let share = shift.fract() as f32;
        rotated.iter().zip(&rotated[1..]).map(|(near, far)| near + share * (far - near)).collect()
    }

    /// From 1 if the rays either side of an axis at this column of its own agree, to 0 if they are unrelated. A
    /// negative distance stands for the other sense of rotation.
    pub fn agreement(&self, center: f64, source_distance: f64) -> f64 {
        let reach = center.min((self.columns() - 1) as f64 - center);
        // Each side is read as a parallel beam would give it.
        let sides = |step: usize| {
            let offset = step as f64;
            let slant = (offset * self.bin as f64 / source_distance).atan();
            [self.line(center + offset, slant), self.line(center - offset, TAU / 2.0 - slant)]
        };
        let steps = Vec::from_iter(0..=reach.max(0.0) as usize);
        let sums_of = |steps: &[usize]| {
            let lines: Vec<_> =
                (steps[0].saturating_sub(SLOPE_COLUMNS)..=steps[steps.len() - 1]).map(sides).collect();
            let mut sums = [0.0; 2];
            for (inner, outer) in lines.iter().zip(lines.iter().skip(SLOPE_COLUMNS)) {
                let [right, left] = [0, 1].map(|side| &outer[side] - &inner[side]);
                let or_zero = |value: f32| if value.is_nan() { 0.0 } else { value };
                let product = ndarray::Zip::from(&right).and(&left).map_collect(|a, b| or_zero(2.0 * a * b));
                let power = ndarray::Zip::from(&right).and(&left).map_collect(|a, b| or_zero(a * a + b * b));
                sums = [sums[0] + f64::from(product.sum()), sums[1] + f64::from(power.sum())];
            }
            sums
        };
        // The parts are added in their order, so that the sum does not depend on the threads.
        let parts: Vec<_> = steps.par_chunks(64).map(sums_of).collect();
        let [product, power] = [0, 1].map(|index| parts.iter().map(|part| part[index]).sum::<f64>());
        product / (power + 1e-30)
    }
}
