//! Taking from a survey what belongs to the detector, since that would hold every estimate back.

use ndarray::{Array1, ArrayView1, ArrayViewMut2, ArrayViewMut3, Axis};
use rayon::prelude::*;

use crate::statistics::{median, noise_of};

/// A spot lies this many times further below both neighbours than neighbours usually differ.
const SPOT_DEPTH: f32 = 3.0;
/// No feature of a sample is one pixel wide and has a line integral this much above both neighbours.
const DROPOUT: f32 = 1.0;
/// Even the best flats leave this much.
const LEAST_FIXED_NOISE: f32 = 0.05;

/// Bridges single line integrals that are far too low.
pub fn remove_spots(line: &mut [f32]) {
    let usual = line.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum::<f32>() / line.len() as f32;
    let last = line.len() - 1;
    for column in 0..=last {
        let left = line[column.abs_diff(1).min(last)];
        let right = line[if column < last { column + 1 } else { last.saturating_sub(1) }];
        if line[column] < left.min(right) - SPOT_DEPTH * usual {
            line[column] = (left + right) / 2.0;
        }
    }
}

/// Bridges single line integrals that are far too high, as those of a pixel that fails now and then are.
pub fn remove_dropouts(line: &mut [f32]) {
    for column in 1..line.len().saturating_sub(1) {
        let [left, right] = [line[column - 1], line[column + 1]];
        if line[column] > left.max(right) + DROPOUT {
            line[column] = (left + right) / 2.0;
        }
    }
}

/// Subtracts from `views × rows × columns` the stripes of the mean of all views. It returns the variance of the
/// noise that all views share, as that of the flats, over that of one view's own.
pub fn remove_stripes(mut frames: ArrayViewMut3<'_, f32>) -> f32 {
    let of_row = |mut sinogram: ArrayViewMut2<'_, f32>| {
        let mean = sinogram.mean_axis(Axis(0)).expect("a survey has views");
        let own = noise_of((&sinogram.row(sinogram.nrows() / 2) - &mean).view());
        sinogram -= &(&mean - running_median(mean.view()));
        (noise_of(mean.view()) / (own + 1e-12)).powi(2)
    };
    let ratios: Vec<f32> = frames.axis_iter_mut(Axis(1)).into_par_iter().map(of_row).collect();
    median(ratios).unwrap_or(0.0).clamp(LEAST_FIXED_NOISE, 100.0)
}

/// The median of the five values nearest to each. It keeps edges and slopes, and loses stripes.
pub fn running_median(profile: ArrayView1<'_, f32>) -> Array1<f32> {
    Array1::from_shape_fn(profile.len(), |column| {
        let first = column.saturating_sub(2).min(profile.len().saturating_sub(5));
        median(profile.iter().skip(first).take(5).copied()).expect("a column is near itself")
    })
}
