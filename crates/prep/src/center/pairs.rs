//! Choosing projections that look through the sample from opposite sides.

use std::f64::consts::{PI, TAU};

/// A full turn gives about this many pairs divided by its columns. Narrow views get more pairs, because
/// each costs less and tells less.
const SAMPLES: usize = 48 * 2048;

/// A projection as a weighted sum of views. It holds each with its signed distance, the nearest first.
#[derive(Clone)]
pub struct ViewBlend(Vec<(f64, usize)>);

impl ViewBlend {
    pub fn views(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&(_, view)| view)
    }

    /// Leaves out some views, but not all.
    pub fn without(&self, views: &[usize]) -> Self {
        Self(self.0.iter().copied().filter(|(_, view)| !views.contains(view)).collect())
    }

    /// The weights that give the value, at the projection's direction, of a straight line through the views.
    pub fn weights(&self) -> Vec<(usize, f32)> {
        // The fit is linear in the values, so a view's weight is the fit to 1 at that view and 0 at the
        // others.
        let weight = |own: usize| {
            let points = self.0.iter().map(move |&(distance, view)| (distance, f64::from(view == own), 1.0));
            crate::fit::line(points).intercept
        };
        let weights: Vec<_> = self.views().map(|view| (view, weight(view) as f32)).collect();
        // Reaching far beyond the views would only amplify their noise.
        if weights.iter().all(|(_, weight)| weight.abs() < 3.0) { weights } else { vec![(self.0[0].1, 1.0)] }
    }
}

pub struct Pairs {
    pub pairs: Vec<[ViewBlend; 2]>,
    /// Whether most views have one opposite them.
    pub full_turn: bool,
    /// How far the best pair is from opposite, in radians, beyond one step.
    pub shortfall: f64,
}

/// Each view's direction within a turn and its number, sorted by direction.
struct SortedViews(Vec<(f64, usize)>);

impl SortedViews {
    /// The `count` nearest views, each with its signed distance.
    fn nearest(&self, direction: f64, count: usize) -> Vec<(f64, usize)> {
        let length = self.0.len();
        let direction = direction.rem_euclid(TAU);
        let start = self.0.partition_point(|view| view.0 < direction) + length - count.min(length / 2);
        let around = (start..start + length.min(2 * count)).map(|at| self.0[at % length]);
        let mut near: Vec<_> =
            around.map(|(angle, view)| ((angle - direction + PI).rem_euclid(TAU) - PI, view)).collect();
        near.sort_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
        near.truncate(count);
        near
    }

    fn blend(&self, direction: f64, count: usize) -> ViewBlend {
        ViewBlend(self.nearest(direction, count))
    }
}

impl Pairs {
    pub fn falls_short(&self) -> bool {
        self.shortfall > 2f64.to_radians()
    }

    pub fn new(angles: &[f64], columns: usize) -> Self {
        let mut sorted: Vec<_> = angles.iter().map(|angle| angle.rem_euclid(TAU)).zip(0..).collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut steps: Vec<_> = sorted.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        steps.sort_by(f64::total_cmp);
        let step = steps.get(steps.len() * 3 / 4).copied().unwrap_or(0.0).max(1e-6);
        let directions = SortedViews(sorted);
        let miss = |&(angle, _): &(f64, usize)| directions.nearest(angle + PI, 1)[0].0;
        let opposed: Vec<_> = directions.0.iter().filter(|view| miss(view).abs() <= 0.75 * step).collect();
        if opposed.len() >= 8 {
            let pair = |&&(angle, view): &&(f64, usize)| {
                [ViewBlend(vec![(0.0, view)]), directions.blend(angle + PI, 2)]
            };
            let max_pairs = (SAMPLES / columns).clamp(48, 384);
            let pairs = opposed.iter().step_by(opposed.len().div_ceil(max_pairs)).map(pair).collect();
            return Self { pairs, full_turn: 4 * opposed.len() > 3 * angles.len(), shortfall: 0.0 };
        }
        // A half turn has one seam, and each side is extrapolated to it. As many views take part as
        // it takes the edge of the field to move six pixels.
        let best = directions.0.iter().min_by(|a, b| miss(a).abs().total_cmp(&miss(b).abs()));
        let best = *best.expect("the caller has checked that there are views");
        let seam = best.0 + miss(&best) / 2.0;
        let count = ((12.0 / columns as f64 / step) as usize).clamp(3, 32).min(angles.len().div_ceil(2));
        let pairs = vec![[seam, seam + PI].map(|direction| directions.blend(direction, count))];
        Self { pairs, full_turn: false, shortfall: (miss(&best).abs() - step).max(0.0) }
    }
}
