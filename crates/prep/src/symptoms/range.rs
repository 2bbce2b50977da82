//! The true range of the angles: half a turn has passed where a view mirrors the first.

use std::f64::consts::PI;

use ndarray::{Array3, ArrayView1, s};
use rayon::prelude::*;

use crate::center::Mirror;
use crate::survey::Survey;

/// Views are compared in at most so many rows and columns, in which neighbours differ little.
const SHAPE: [usize; 2] = [16, 96];
/// At most so many views are tried at first.
const TRIALS: usize = 200;
/// The stated half turn is doubted if it matches this many times worse than it should.
const WORSE: f64 = 2.0;
/// The true half turn must be this many steps from the stated one, and this share of it.
const LEAST_STEPS: f64 = 1.5;
const LEAST_SHARE: f64 = 0.005;
const MIN_VIEWS: usize = 24;

pub struct OtherRange {
    /// The factor on the angles.
    pub stretch: f64,
    /// How many times worse the stated half turn matches than this one, which was seen to match as well as
    /// neighbouring views do. It is 0 if the scan ends before it.
    pub contrast: f64,
}

/// Compares views whatever their horizontal shifts.
struct Matcher {
    /// `views × rows × columns`
    views: Array3<f32>,
}

impl Matcher {
    /// From 0 for views that are alike to about 1, with the second mirrored or not.
    fn mismatch(&self, first: usize, second: usize, is_mirrored: bool) -> f64 {
        let (_, rows, columns) = self.views.dim();
        let direction = if is_mirrored { 1 } else { -1 };
        let mut mismatch = 0.0;
        let mut contrast = f64::MIN_POSITIVE;
        // Each row has its own axis, so that a tilt does little harm.
        for row in 0..rows {
            let mut pair = smoothed(self.views.slice(s![first, row, ..]));
            pair.extend(smoothed(self.views.slice(s![second, row, ..;direction])));
            let mirror = Mirror::on_cpu(&pair, columns);
            mismatch += mirror.contrast() * mirror.least_disagreement(columns / 2..=columns * 3 / 2 - 2);
            contrast += mirror.contrast();
        }
        mismatch / contrast
    }
}

fn smoothed(line: ArrayView1<'_, f32>) -> Vec<f32> {
    let near = |column: usize, tap: usize| line[(column + tap).saturating_sub(2).min(line.len() - 1)];
    let at =
        |column| (0..).zip([1.0, 4.0, 6.0, 4.0, 1.0]).map(|(tap, weight)| weight * near(column, tap)).sum();
    (0..line.len()).map(at).collect()
}

/// `None` if the stated angles fit, or are not those of one sweep.
pub fn search(survey: &Survey) -> Option<OtherRange> {
    let turned: Vec<f64> = survey.angles.iter().map(|angle| (angle - survey.angles[0]).abs()).collect();
    let last = turned.len() - 1;
    if turned.len() < MIN_VIEWS || !turned.is_sorted() || turned[last] == 0.0 {
        return None;
    }
    let step = turned[last] / last as f64;
    let matcher = Matcher { views: survey.shrunk(SHAPE) };
    let of_neighbours = matcher.mismatch(0, 1, false).max(matcher.mismatch(last, last - 1, false));
    let stated = turned.partition_point(|&angle| angle < PI - step / 2.0).min(last);
    let of_stated = matcher.mismatch(0, stated, true);
    let is_half_turn = turned[last] > PI - 2.5 * step;
    if is_half_turn && of_stated < WORSE * of_neighbours {
        return None;
    }

    let mirrored = |views: Vec<usize>| -> Vec<(usize, f64)> {
        views.into_par_iter().map(|view| (view, matcher.mismatch(0, view, true))).collect()
    };
    let best_of =
        |tried: &[(usize, f64)]| *tried.iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("some were tried");
    let stride = last.div_ceil(TRIALS);
    let mut tried = mirrored((last / 10..=last).rev().step_by(stride).collect());
    // After one and a half turns a view mirrors the first again.
    let (rough, least) = best_of(&tried);
    let around_third = |&(view, _): &(usize, f64)| (3 * view).abs_diff(rough) <= 3 * stride;
    if tried.iter().any(|trial| around_third(trial) && trial.1 < 2.0 * least.min(of_neighbours)) {
        tried.retain(around_third);
    }
    let rough = best_of(&tried).0;
    let (best, of_best) =
        best_of(&mirrored((rough.saturating_sub(stride).max(1)..=last.min(rough + stride)).collect()));

    let mut contrast =
        if of_best < WORSE * of_neighbours { of_stated / of_best.max(of_neighbours) } else { 0.0 };
    let half_turn = if best < last {
        let [before, after] = [best - 1, best + 1].map(|view| matcher.mismatch(0, view, true));
        let curvature = before - 2.0 * of_best + after;
        turned[best] + step * (0.5 * (before - after) / curvature.max(1e-30)).clamp(-0.5, 0.5)
    } else {
        // The scan ends first. The gap is as wide as makes its own views differ by as much.
        let differ_by =
            |gap: usize| (matcher.mismatch(0, gap, false) + matcher.mismatch(last, last - gap, false)) / 2.0;
        let gap = (1..last / 3).find(|&gap| differ_by(gap) >= 0.9 * of_best)?;
        contrast = if gap <= 2 { contrast } else { 0.0 };
        turned[last] + step * gap as f64
    };
    let differs = (half_turn - PI).abs() > (LEAST_STEPS * step).max(LEAST_SHARE * PI);
    // A scan that is said to be short of a half turn, and is, has nothing to go by.
    let is_seen = is_half_turn || contrast > WORSE;
    (differs && is_seen).then_some(OtherRange { stretch: PI / half_turn, contrast })
}
