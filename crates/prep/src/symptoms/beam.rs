//! Whether the beam keeps its strength through the scan, as the air beside the sample shows.

use std::ops::Range;

use ndarray::{ArrayView2, s};

use crate::statistics::{quantile, spread};
use crate::survey::Survey;

/// A change counts from this share of the beam on, and from this many times the noise of its measurement.
const LEAST_CHANGE: f32 = 0.02;
const SIGNIFICANCE: f32 = 8.0;

#[derive(Clone, Debug)]
pub struct BeamChange {
    /// How much weaker the weakest beam is than the strongest, as a share of that.
    pub share: f64,
    /// Whether it is mostly a steady fall or rise.
    pub is_steady: bool,
    /// Columns that never see the sample.
    pub air: Range<usize>,
}

pub(super) fn change(survey: &Survey) -> Option<BeamChange> {
    // The outer half of the air is safely clear of the sample in the rows that were not read, too.
    let [left, right] = survey.extent.air.clone();
    let outer_halves = [
        left.map(|air| air.start..air.end - air.len() / 2),
        right.map(|air| air.start + air.len() / 2..air.end),
    ];
    let air = outer_halves.iter().flatten().max_by_key(|air| air.len())?.clone();
    let index = |column: usize| {
        ((column as f64 - 0.5 - survey.first_column) / survey.column_step + 0.5).round() as usize
    };
    // Both sides count alike, since a beam that only moves sideways brightens one as it dims the other.
    let sides: Vec<_> = outer_halves.iter().flatten().map(|air| index(air.start)..index(air.end)).collect();
    let level = |frame: ArrayView2<'_, f32>| {
        let of_side = |side: &Range<usize>| frame.slice(s![.., side.clone()]).mean().unwrap_or(0.0);
        sides.iter().map(of_side).sum::<f32>() / sides.len() as f32
    };
    let levels: Vec<f32> = survey.frames.outer_iter().map(level).collect();
    let samples = survey.frames.dim().1 * sides.iter().map(Range::len).min()?.max(1) * sides.len();

    let first_view = survey.frames.slice(s![0, .., ..]);
    let steps =
        first_view.rows().into_iter().flat_map(|row| (&row.slice(s![1..]) - &row.slice(s![..-1])).to_vec());
    let noise = spread(steps) / (2.0 * samples as f32).sqrt();
    let between = |levels: &[f32]| {
        Some(quantile(levels.iter().copied(), 0.97)? - quantile(levels.iter().copied(), 0.03)?)
    };
    let tenths: Vec<f32> = levels
        .chunks(levels.len().div_ceil(10))
        .map(|run| run.iter().sum::<f32>() / run.len() as f32)
        .collect();
    let fast = between(&levels)?;
    let slow = between(&tenths)?;
    let slow_noise = noise / (levels.len() as f32 / 10.0).sqrt();
    let is_steady = slow > LEAST_CHANGE.max(SIGNIFICANCE * slow_noise) && slow > (fast - 4.0 * noise) / 2.0;
    let is_changing = is_steady || fast > LEAST_CHANGE.max(SIGNIFICANCE * noise);
    let change = if is_steady { slow / 0.9 } else { fast };
    is_changing.then(|| BeamChange { share: 1.0 - (-f64::from(change)).exp(), is_steady, air })
}
