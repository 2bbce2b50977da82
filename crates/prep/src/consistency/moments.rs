//! The moments of a line's samples, and the harmonics that each may have.

use std::f64::consts::PI;

use ndarray::{Array1, Array2, Axis};

use super::Level;
use super::block::{Block, Moments};
use super::harmonics::{Harmonics, Parity};
use super::lines::{Cover, Line, Samples};
use crate::survey::Survey;

/// The highest degree, as a share of the samples. Beyond it the survey's aliasing would count.
const MAX_DEGREE: f64 = 0.37;
/// No scan is taken to have less noise than this share of its contrast.
const LEAST_NOISE: f32 = 2e-3;
/// At least this many functions must lie beyond those of a moment.
const MIN_FORBIDDEN: usize = 2;

/// The highest harmonic of a moment.
fn highest_harmonic(line: &Line, degree: usize) -> usize {
    match line.cover {
        Cover::Whole => degree,
        // A wave of frequency ω has harmonics up to ω times the radius, and the window widens it by 2 degrees.
        Cover::Middle | Cover::Side => {
            let frequency = PI * (degree + 2) as f64 / (line.samples as f64 * line.step);
            (frequency * line.radius).ceil() as usize + 1
        }
    }
}

/// The weights of the moments of each degree, as `degrees × samples` and of length 1. They are polynomials where
/// the line holds the whole sample. Elsewhere those would swing too fast at the ends, so waves in a window serve.
fn weights(line: &Line, degrees: usize) -> Array2<f32> {
    let place = Array1::from_shape_fn(line.samples, |at| (2 * at + 1) as f64 / line.samples as f64 - 1.0);
    let window = (&place * (PI / 2.0)).cos().pow2();
    let mut weights = Array2::<f64>::zeros((degrees, line.samples));
    for degree in 0..degrees {
        let mut row = match (line.cover, degree) {
            (Cover::Whole, 0) => Array1::ones(line.samples),
            (Cover::Whole, 1) => place.clone(),
            (Cover::Whole, _) => {
                let raised = &weights.row(degree - 1) * &place;
                let before = weights.row(degree - 2);
                &raised - &(&before * before.dot(&raised))
            }
            (_, 0) => window.clone(),
            _ => {
                let wave =
                    (&place * (degree as f64 * PI / 2.0) - (degree % 2) as f64 * PI / 2.0).cos() * &window;
                // A beam that flickers adds a constant to each view, which this does not see.
                &wave - &(&window * (wave.sum() / window.sum()))
            }
        };
        row /= row.dot(&row).sqrt();
        weights.row_mut(degree).assign(&row);
    }
    weights.mapv(|weight| weight as f32)
}

/// One block for the even moments of a line and one for the odd, or one for all if it is not about the axis.
pub fn blocks<'a>(
    line: &Line,
    samples: &Samples,
    harmonics: &'a Harmonics,
    level: Level,
    survey: &Survey,
    directions: Option<[bool; 3]>,
) -> Vec<Block<'a>> {
    let parity_of = |degree: usize| match line.cover {
        Cover::Side => Parity::Any,
        _ if degree.is_multiple_of(2) => Parity::Even,
        _ => Parity::Odd,
    };
    let allowed = |degree: usize| parity_of(degree).functions_up_to(highest_harmonic(line, degree));
    // Even the coarsest level needs a few moments.
    let limit = level.harmonics.max(allowed(3));
    let basis_of = |parity: Parity| harmonics.basis(parity, limit + limit / 3 + 8);
    let is_usable = |&degree: &usize| {
        let parity = parity_of(degree);
        let is_constrained =
            allowed(degree) + MIN_FORBIDDEN <= basis_of(parity).nrows() || harmonics.is_exhausted(parity);
        allowed(degree) <= limit && is_constrained
    };
    let degrees = (0..(MAX_DEGREE * line.samples as f64) as usize).take_while(is_usable).count();
    let all_weights = weights(line, degrees);
    let positions = Array1::from_shape_fn(line.samples, |index| line.position(index) as f32);
    let least_power = (LEAST_NOISE * survey.contrast).powi(2) + 1e-20;

    let block_of = |parity: Parity| {
        let own: Vec<usize> = (0..degrees).filter(|&degree| parity_of(degree) == parity).collect();
        if own.is_empty() {
            return None;
        }
        let weights = all_weights.select(Axis(0), &own);
        let moments = |values: Array2<f32>, parity: Parity, added: usize| {
            let allowed = |&degree: &usize| parity.functions_up_to(highest_harmonic(line, degree) + added);
            Moments {
                values,
                basis: basis_of(parity),
                allowed: own.iter().map(allowed).collect(),
                fixed_noise: survey.fixed_noise,
            }
        };
        let values = moments(weights.dot(&samples.values.t()), parity, 0);
        let [across, down, turning] = directions.unwrap_or_default();
        let by_across = (across || turning).then(|| weights.dot(&samples.across.t()));
        // Turning moves a point across by its height, and up by its distance from the axis.
        let by_turning = by_across
            .as_ref()
            .filter(|_| turning)
            .map(|by_across| by_across * line.height as f32 - (&weights * &positions).dot(&samples.down.t()));
        let slopes = [
            by_across.map(|values| moments(values, parity.opposite(), 0)),
            down.then(|| moments(weights.dot(&samples.down.t()), parity, 0)),
            by_turning.map(|values| moments(values, parity.opposite(), 1)),
        ];
        Some(Block::new(values, slopes, least_power))
    };
    [Parity::Even, Parity::Odd, Parity::Any].into_iter().filter_map(block_of).collect()
}
