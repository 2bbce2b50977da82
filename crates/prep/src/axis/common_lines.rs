//! How well pairs of inclined views agree along the direction that they share.
//!
//! Two parallel projections both hold the sample's profile along the one direction that is square to both beams.
//! For views `2h` apart at the angle `a`, it lies along `(∓ sin a·sin h, cos h)` on the detector.

use std::f64::consts::{PI, TAU};

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::{Peak, spline};
use crate::survey::pooled;

/// How far apart the views of a pair are, in degrees. The last shows only the axis, but does so at any angle.
const SEPARATIONS: [f64; 5] = [60.0, 90.0, 120.0, 150.0, 180.0];
/// A pair may miss its separation by this much.
const MOST_MISS: f64 = 8.0 * PI / 180.0;
/// The share of each side of a frame over which it fades. A plate goes on beyond the field.
const FADING: f64 = 0.12;

/// Frames that fade towards their edges, each also transposed.
pub struct Views {
    frames: Vec<[Array2<f32>; 2]>,
    /// Two frames, and half of the angle from the first to the second.
    pairs: Vec<([usize; 2], f64)>,
    /// The detector pixels along one of their own.
    pub bin: usize,
}

/// The angle and the tilt in radians, and the axis's column among the views' own.
#[derive(Clone, Copy, Debug)]
pub struct Pose {
    pub inclination: f64,
    pub tilt: f64,
    pub center: f64,
}

impl Views {
    /// Bins frames that are binned already by so much more. Only every `stride`th of them begins pairs.
    pub fn new(frames: &[Array2<f32>], angles: &[f64], [read_bin, bin]: [usize; 2], stride: usize) -> Self {
        let prepare = |frame: &Array2<f32>| {
            let mut frame = pooled(frame.view(), [bin, bin]);
            frame -= frame.mean().unwrap_or(0.0);
            let (rows, columns) = frame.dim();
            frame *= &fading(columns);
            frame *= &fading(rows).insert_axis(Axis(1));
            [frame.t().as_standard_layout().into_owned(), frame]
        };
        let mut pairs = Vec::new();
        for (first, separation) in
            (0..angles.len()).step_by(stride).flat_map(|first| SEPARATIONS.map(|by| (first, by)))
        {
            let apart = |other: usize| (angles[other] - angles[first]).rem_euclid(TAU);
            let miss = |other: usize| (apart(other) - separation.to_radians()).abs();
            let second =
                (0..angles.len()).min_by(|&a, &b| miss(a).total_cmp(&miss(b))).expect("there are views");
            if miss(second) < MOST_MISS {
                pairs.push(([first, second], apart(second) / 2.0));
            }
        }
        Self { frames: frames.par_iter().map(prepare).collect(), pairs, bin: read_bin * bin }
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.frames[0][1].dim().into()
    }

    pub fn has_pairs(&self) -> bool {
        !self.pairs.is_empty()
    }

    /// The best axis within `reach` of the pose's, with its mean correlation.
    pub fn best_center(&self, pose: Pose, reach: f64) -> Peak {
        const STEP: f64 = 0.25;
        let trials = 2 * (reach / STEP).ceil() as usize + 1;
        let first = -STEP * (trials / 2) as f64;
        let of_pair = |&([one, other], half): &([usize; 2], f64)| {
            let [across, down] = match half.cos() {
                // Opposite views share the direction of the rows, even if they are not inclined.
                down if down.abs() < 1e-4 => [1.0, 0.0],
                down => [pose.inclination.sin() * half.sin(), down],
            };
            let direction = |across: f64| {
                let (sin, cos) = (across.atan2(down) + pose.tilt).sin_cos();
                [sin, cos]
            };
            let directions = [direction(-across), direction(across)];
            let profiles = [(one, directions[0]), (other, directions[1])]
                .map(|(frame, along)| self.profile(frame, along, pose.center));
            // Moving the axis moves the two profiles against each other.
            let lag_per_column = directions[0][0] - directions[1][0];
            let most = (lag_per_column.abs() * first.abs()).ceil() as isize + 2;
            let power = (profiles[0].dot(&profiles[0]) * profiles[1].dot(&profiles[1])).sqrt() + 1e-30;
            let products: Vec<_> = (-most..=most).map(|lag| product(&profiles, lag) / power).collect();
            let at = |trial: usize| {
                interpolated(&products, most as f64 + lag_per_column * (first + STEP * trial as f64))
            };
            Array1::from_shape_fn(trials, |trial| f64::from(at(trial)))
        };
        // The pairs are added in their order, so that the sum does not depend on the threads.
        let each: Vec<_> = self.pairs.par_iter().map(of_pair).collect();
        let mean = each.iter().fold(Array1::zeros(trials), |sum, scores| sum + scores) / each.len() as f64;
        Peak::among(pose.center + first, STEP, mean.as_slice().expect("a new array is contiguous"))
    }

    /// The fine detail of a frame's sums across a direction, in steps of one pixel along it. The middle of the profile
    /// is where the axis crosses the middle row.
    fn profile(&self, frame: usize, [across, down]: [f64; 2], center: f64) -> Array1<f32> {
        let [rows, columns] = self.shape();
        let middle_row = (rows - 1) as f64 / 2.0;
        let [by_column, by_row] = &self.frames[frame];
        let (sums, origin, pitch) = if down.abs() >= across.abs() {
            let (sums, offset) = sheared_sums(by_column.view(), center, across / down);
            (sums, middle_row + offset, down)
        } else {
            let (sums, offset) = sheared_sums(by_row.view(), middle_row, down / across);
            (sums, center + offset, across)
        };
        let reach = (rows as f64).hypot(columns as f64) as isize / 2;
        let sums = sums.as_slice().expect("a new array is contiguous");
        let even: Array1<f32> =
            (-reach..=reach).map(|step| interpolated(sums, origin + step as f64 / pitch)).collect();
        // These taps blur and take a slope.
        let last = even.len() - 4;
        let from = |first: usize| even.slice(s![first..first + last]);
        (&from(3) - &from(1)) * 2.0 + from(4) - from(0)
    }
}

fn fading(length: usize) -> Array1<f32> {
    let of = |index: usize| {
        let from_edge = (index.min(length - 1 - index) as f64 + 0.5) / (FADING * length as f64);
        (from_edge.min(1.0) * PI / 2.0).sin().powi(2) as f32
    };
    Array1::from_shape_fn(length, of)
}

/// Adds up lines, each moved by `slope` times its distance from the `pivot`. Also returns where that one begins.
fn sheared_sums(lines: ArrayView2<'_, f32>, pivot: f64, slope: f64) -> (Array1<f32>, f64) {
    let (count, length) = lines.dim();
    let moves = [0, count - 1].map(|line| slope * (line as f64 - pivot));
    let offset = 1.0 - moves[0].min(moves[1]);
    let mut sums = Array1::zeros(length + (moves[0] - moves[1]).abs() as usize + 4);
    for (index, line) in lines.outer_iter().enumerate() {
        let start = offset + slope * (index as f64 - pivot);
        let share = start.fract() as f32;
        for (first, weight) in [(start as usize, 1.0 - share), (start as usize + 1, share)] {
            sums.slice_mut(s![first..first + length]).scaled_add(weight, &line);
        }
    }
    (sums, offset)
}

/// Beyond their ends, the values are 0.
fn interpolated(values: &[f32], position: f64) -> f32 {
    let first = position.floor() as isize - 1;
    let weighted =
        |(index, weight): (isize, f32)| values.get(index as usize).map_or(0.0, |value| weight * value);
    (first..).zip(spline(position - position.floor())).map(weighted).sum()
}

/// The sum of the first profile, `lag` further on, times the second.
fn product([first, second]: &[Array1<f32>; 2], lag: isize) -> f32 {
    let skipped = lag.unsigned_abs().min(first.len());
    let overlap = |ahead: ArrayView1<'_, f32>, behind: ArrayView1<'_, f32>| {
        ahead.slice(s![skipped..]).dot(&behind.slice(s![..behind.len() - skipped]))
    };
    if lag >= 0 { overlap(first.view(), second.view()) } else { overlap(second.view(), first.view()) }
}
