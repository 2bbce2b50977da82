//! Whether the opposite views of a full turn agree, and whether a fan beam explains it if they do not.

use std::f64::consts::{PI, TAU};

use ndarray::{Array1, Array2, Axis};

use crate::consistency::{Consistency, Cover, LEVELS, Line, Pose};
use crate::survey::pooled;

/// Views are compared in about this many bins, and at most so many of them and so many lines.
const BINS: usize = 64;
const VIEWS: usize = 96;
const LINES: usize = 4;
/// The widest fan that is tried, as the tangent of its half angle, and the number of trials on each side.
const WIDEST_FAN: f64 = 0.6;
const TRIALS: i32 = 24;
/// A fan must leave at most this share of the mismatch, and move the field's edge by this many pixels.
const FAN_LEAVES: f64 = 0.6;
const LEAST_BLUR: f64 = 1.0;
/// Otherwise opposite views must differ by this many times as much as neighbours, and this share of the contrast.
const WORSE: f64 = 2.5;
const LEAST_SHARE: f64 = 0.08;

#[derive(Clone, Copy, Debug)]
pub enum Opposites {
    /// The rays spread from a source that is so many pixels from the axis. The stage may turn against the angles.
    Fan { source_distance: f64, is_reversed: bool },
    /// They differ by this share of their contrast.
    Differ { share: f64 },
}

/// A straightened sinogram that is symmetric about the axis.
struct Symmetric {
    /// `views × bins`
    values: Array2<f32>,
    /// Pixels to a bin.
    step: f64,
}

/// The views by direction, with the first again a turn later.
struct Directions(Vec<(f64, usize)>);

impl Directions {
    fn new(angles: &[f64]) -> Self {
        let mut sorted: Vec<_> = angles.iter().map(|angle| angle.rem_euclid(TAU)).zip(0..).collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        sorted.push((sorted[0].0 + TAU, sorted[0].1));
        Self(sorted)
    }

    fn value_at(&self, sinogram: &Symmetric, angle: f64, bin: usize) -> f32 {
        let angle = (angle - self.0[0].0).rem_euclid(TAU) + self.0[0].0;
        let next = self.0.partition_point(|view| view.0 <= angle).clamp(1, self.0.len() - 1);
        let [(from, before), (to, after)] = [self.0[next - 1], self.0[next]];
        let share = ((angle - from) / (to - from).max(1e-12)) as f32;
        (1.0 - share) * sinogram.values[[before, bin]] + share * sinogram.values[[after, bin]]
    }
}

pub(super) fn compare(consistency: &Consistency<'_>, pose: &Pose) -> Option<Opposites> {
    let mut lines = consistency.lines(pose, LEVELS[1]);
    lines.retain(|line| line.cover != Cover::Side);
    let symmetric = |line: &Line| {
        // The bins must mirror too. An odd width allows that for any number of samples.
        let bin = (line.samples / BINS) | 1;
        let left_over = line.samples % bin;
        let spare = if left_over.is_multiple_of(2) { left_over } else { left_over + bin };
        let mut values = consistency.sinogram(line, pose, LEVELS[1]);
        values.slice_axis_inplace(Axis(1), (spare / 2..line.samples - spare / 2).into());
        Symmetric { values: pooled(values.view(), [1, bin]), step: line.step * bin as f64 }
    };
    let sinograms: Vec<_> = lines.iter().step_by(lines.len().div_ceil(LINES).max(1)).map(symmetric).collect();
    let half_width = sinograms
        .iter()
        .map(|sinogram| sinogram.step * sinogram.values.ncols() as f64 / 2.0)
        .reduce(f64::max)?;

    let angles = &consistency.angles;
    let directions = Directions::new(angles);
    // The mean square of each view less another, of which `other` gives a bin from the first's angle and bin.
    let mismatch = |other: &dyn Fn(&Symmetric, f64, usize) -> f32| {
        let mut sum = 0.0;
        for sinogram in &sinograms {
            for view in (0..angles.len()).step_by(angles.len().div_ceil(VIEWS)) {
                let own = sinogram.values.row(view);
                let others = Array1::from_shape_fn(own.len(), |bin| other(sinogram, angles[view], bin));
                sum += f64::from((&own - &others).var(0.0));
            }
        }
        sum
    };
    // In a fan, a ray is met again from the other side a little before or after half a turn.
    let with_fan = |tangent: f64| {
        mismatch(&|sinogram, angle, bin| {
            let last = sinogram.values.ncols() - 1;
            let from_axis = (bin as f64 - last as f64 / 2.0) * sinogram.step;
            directions.value_at(
                sinogram,
                angle + PI + 2.0 * (tangent * from_axis / half_width).atan(),
                last - bin,
            )
        })
    };
    let parallel = with_fan(0.0);
    let best_of = |tangents: &mut dyn Iterator<Item = f64>| {
        tangents
            .map(|tangent| (tangent, with_fan(tangent)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("some are tried")
    };
    let trial = |index: f64| WIDEST_FAN * index * index.abs() / f64::from(TRIALS * TRIALS);
    let (rough, _) = best_of(&mut (-TRIALS..=TRIALS).map(|index| trial(index.into())));
    let (tangent, of_fan) = best_of(&mut (-6..=6).map(|index| rough * (1.0 + 0.02 * f64::from(index))));
    let step = TAU / angles.len() as f64;
    let of_neighbours = mismatch(&|sinogram, angle, bin| directions.value_at(sinogram, angle + step, bin));
    let share = (parallel / mismatch(&|_, _, _| 0.0)).sqrt();
    if of_fan < FAN_LEAVES * parallel && tangent.abs() * half_width > 2.0 * LEAST_BLUR {
        return Some(Opposites::Fan {
            source_distance: half_width / tangent.abs(),
            is_reversed: tangent > 0.0,
        });
    }
    (parallel > WORSE * WORSE * of_neighbours && share > LEAST_SHARE).then_some(Opposites::Differ { share })
}
