//! Whether a tilt, a drift or jitter is there, and not only fitted to noise.

use sinoray_core::Result;

use crate::AlignmentEstimate;
use crate::consistency::{
    Consistency, DRIFT_DEGREE, Fit, Freedom, LEVELS, Pose, drift_of, estimate_of, is_full_turn, without_gauge,
};
use crate::statistics::root_mean_square;

/// Shifts count from this root mean square on, and a tilt from when it moves a corner of the frame this far. Both
/// are in pixels.
const LEAST_SHIFT: f64 = 0.3;
const LEAST_LEAN: f64 = 0.6;
/// A tilt must be this many times its error, and jitter this many times that of one view.
const TILT_ERRORS: f64 = 6.0;
const JITTER_ERRORS: f64 = 1.5;
/// In degrees. With less contrast than that, noise leads the fit astray by far more.
const MAX_TILT_ERROR: f64 = 0.05;
/// A drift must lower the cost by this much, and on a half turn leave no more than this share of the excess.
const DRIFT_GAIN: f64 = 0.03;
const DRIFT_LEAVES: f64 = 0.5;

/// A value with its standard error.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub value: f64,
    pub error: f64,
}

/// What moves beyond what is undone already.
pub struct Motion {
    /// All that was found, with what was known. It has only the known shifts unless there is drift or jitter.
    pub estimate: AlignmentEstimate,
    pub center_error: f64,
    /// In degrees, with the known tilt, or `None` if the scan has too few rows to show one.
    pub tilt: Option<Measured>,
    pub is_tilted: bool,
    /// The range across and down, in pixels.
    pub drift: Option<[f64; 2]>,
    /// The root mean square across and down, in pixels.
    pub jitter: Option<[f64; 2]>,
    /// The error of one view's shift across.
    pub shift_error: f64,
    /// Each good view's number, and its shifts beyond the known ones, whether or not they count.
    pub curve: Vec<(usize, [f64; 2])>,
}

pub(super) fn free_fit(consistency: &Consistency<'_>, start: Pose) -> Result<Fit> {
    consistency.fit(start, Freedom { tilt: true, drift: true, jitter: true }, &LEVELS)
}

fn difference(from: &[[f64; 2]], less: &[[f64; 2]]) -> Vec<[f64; 2]> {
    from.iter().zip(less).map(|(a, b)| [a[0] - b[0], a[1] - b[1]]).collect()
}

fn sizes(shifts: &[[f64; 2]]) -> [f64; 2] {
    [0, 1].map(|direction| root_mean_square(shifts.iter().map(|shift| shift[direction])))
}

fn ranges(shifts: &[[f64; 2]]) -> [f64; 2] {
    [0, 1].map(|direction| {
        let values = || shifts.iter().map(|shift| shift[direction]);
        values().fold(f64::MIN, f64::max) - values().fold(f64::MAX, f64::min)
    })
}

/// `free` is the fit in which everything could move, from `start`.
pub(super) fn judge(
    consistency: &Consistency<'_>,
    start: &Pose,
    free: Fit,
    [rows, views, columns]: [usize; 3],
) -> Result<Motion> {
    let survey = consistency.survey;
    let angles = &consistency.angles;
    let beyond = without_gauge(
        Pose { shifts: difference(&free.pose.shifts, &start.shifts), ..free.pose.clone() },
        angles,
    );
    let drift = drift_of(survey, angles, &beyond.shifts);
    let jitter = sizes(&difference(&beyond.shifts, &drift));
    let has_jitter = (0..2).any(|way| jitter[way] > LEAST_SHIFT.max(JITTER_ERRORS * free.shift_errors[way]));

    // Jitter has a smooth part by chance.
    let by_chance = 2.5 * (DRIFT_DEGREE as f64 / angles.len() as f64).sqrt();
    let is_large = (0..2).any(|way| sizes(&drift)[way] > LEAST_SHIFT.max(by_chance * jitter[way]));
    let only_tilt = Freedom { tilt: true, ..Freedom::default() };
    let has_drift = is_large && {
        let steady = Pose { shifts: difference(&free.pose.shifts, &drift), ..free.pose.clone() };
        let steady = consistency.fit(steady, only_tilt, &LEVELS[1..2])?.pose;
        let lines = consistency.lines(&free.pose, LEVELS[1]);
        let [with, without] = [&free.pose, &steady].map(|pose| consistency.misfit(&lines, pose, LEVELS[1]));
        // On a half turn, a drift can take up part of any flaw. On a full turn, opposite views bear it out.
        let is_explained = is_full_turn(angles) || with.excess < DRIFT_LEAVES * without.excess;
        without.cost - with.cost > DRIFT_GAIN && is_explained
    };

    let shift_error = free.shift_errors[0];
    let fit = if has_jitter || has_drift {
        Fit { pose: without_gauge(free.pose, angles), ..free }
    } else {
        let still = Pose { shifts: start.shifts.clone(), ..beyond.clone() };
        consistency.fit(still, only_tilt, &LEVELS[2..])?
    };
    let lean = (fit.pose.tilt - start.tilt).abs();
    let is_tilted = lean * rows.max(columns) as f64 / 2.0 > LEAST_LEAN
        && lean > TILT_ERRORS * fit.tilt_error
        && fit.has_converged
        && fit.tilt_error.to_degrees() < MAX_TILT_ERROR;
    let tilt = Measured { value: fit.pose.tilt.to_degrees(), error: fit.tilt_error.to_degrees() };
    let doubt = (!fit.has_converged).then(|| "it did not converge".into());
    Ok(Motion {
        estimate: AlignmentEstimate { doubt, ..estimate_of(&fit.pose, survey, views) },
        center_error: fit.center_error,
        tilt: survey.is_image().then_some(tilt),
        is_tilted,
        drift: has_drift.then(|| ranges(&drift)),
        jitter: has_jitter.then_some(jitter),
        shift_error,
        curve: survey.views.iter().copied().zip(beyond.shifts).collect(),
    })
}
