//! Estimating the tilt and the shifts of a scan.

use std::sync::Arc;

use ndarray::ArrayView3;
use sinoray_core::limits::check_shape;
use sinoray_core::{Cancel, Error, Result, Sample};

use super::solver::drift_patterns;
use super::{Consistency, Fit, Freedom, LEVELS, MIN_VIEWS, Pose};
use crate::fit::least_squares;
use crate::projections::Projections;
use crate::survey::{MIN_IMAGE_ROWS, Survey};
use crate::{Alignment, CenterFinder};

/// Estimates with larger errors than these are doubted: in degrees, and in columns of the survey.
const SURE_TILT: f64 = 0.05;
const SURE_SHIFT: f64 = 0.5;
/// A stored movement describes the image if it lowers the cost by this much.
const DESCRIBES: f64 = 0.02;

/// How a scan lies on its detector. Lengths are in pixels.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AlignmentEstimate {
    /// The column of the axis at the middle row.
    pub center: f64,
    /// As [`Alignment::tilt`] takes it.
    pub tilt_degrees: f64,
    /// As [`Alignment::shifts`] takes them. Those that only move the sample are left out, since no scan shows
    /// them: `a·cos θ + b·sin θ` across, and a constant down.
    pub shifts: Vec<[f64; 2]>,
    /// Why it may be wrong, if there is a reason.
    pub doubt: Option<String>,
}

impl AlignmentEstimate {
    #[doc(hidden)]
    pub fn new(center: f64, tilt_degrees: f64, shifts: Vec<[f64; 2]>) -> Self {
        Self { center, tilt_degrees, shifts, doubt: None }
    }

    /// The same with shifts that count from another column, as they must for an axis that is given.
    #[must_use]
    pub fn about(mut self, center: f64) -> Self {
        for [across, _] in &mut self.shifts {
            *across = rounded(*across + self.center - center);
        }
        Self { center, ..self }
    }
}

/// Adding zero turns a negative zero into a plain one.
fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3 + 0.0
}

/// Estimates the tilt of the axis and the shifts of each view, as those that make all views consistent. What it
/// is told, it keeps. It runs on the CPU, on a binned band of rows.
#[derive(Clone, Debug)]
#[must_use]
pub struct AlignmentFinder {
    angles: Vec<f64>,
    tilt_degrees: Option<f64>,
    shifts: Option<Arc<[[f64; 2]]>>,
    /// Lists of what may have moved the image, each with a value in pixels for each view.
    movements: Vec<Vec<f64>>,
    /// Whether the shifts are taken from those and not refined.
    trusts_movements: bool,
    cancel: Cancel,
}

impl AlignmentFinder {
    /// For a scan with these angles, in radians.
    pub fn new(angles: &[f64]) -> Self {
        Self {
            angles: angles.to_vec(),
            tilt_degrees: None,
            shifts: None,
            movements: Vec::new(),
            trusts_movements: false,
            cancel: Cancel::new(),
        }
    }

    /// The tilt is known.
    pub fn tilt(self, degrees: f64) -> Self {
        Self { tilt_degrees: Some(degrees), ..self }
    }

    /// The shifts are known.
    pub fn shifts(self, shifts: impl IntoIterator<Item = [f64; 2]>) -> Self {
        Self { shifts: Some(shifts.into_iter().collect()), ..self }
    }

    /// Positions of motors, in pixels for each view. Files do not agree on their axes and signs, so each is tried
    /// both ways in both directions. Those that fit are the shifts, or with `refine` the start of their estimate.
    #[doc(hidden)]
    pub fn movements(self, movements: Vec<Vec<f64>>, refine: bool) -> Self {
        Self { movements, trusts_movements: !refine, ..self }
    }

    /// Stops once this flag is raised.
    pub fn cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    /// From line integrals of the whole scan, `rows × views × columns`.
    pub fn find<'a, T: Sample>(&self, sinograms: impl Into<ArrayView3<'a, T>>) -> Result<AlignmentEstimate> {
        self.find_in(&sinograms.into())
    }

    #[doc(hidden)]
    pub fn find_in(&self, scan: &dyn Projections) -> Result<AlignmentEstimate> {
        let survey = self.survey(scan)?;
        if self.tilt_degrees.is_none() && !survey.is_image() {
            let expected = format!("at least {MIN_IMAGE_ROWS} rows high");
            return Err(Error::invalid("a scan whose tilt is sought", expected, scan.shape()[0]));
        }
        let consistency = Consistency::new(&survey, survey.angles.clone(), &self.cancel);
        let fit = self.fit(&consistency)?;
        Ok(self.estimate(&consistency, &fit))
    }

    pub(crate) fn survey(&self, scan: &dyn Projections) -> Result<Survey> {
        let [rows, views, columns] = scan.shape();
        check_shape("the angles", &[views], &[self.angles.len()])?;
        // This checks the angles and the size of the detector.
        CenterFinder::new(&self.angles, rows, columns)?;
        if views < MIN_VIEWS {
            return Err(Error::invalid(
                "a scan that is to be aligned",
                format!("{MIN_VIEWS} views or more"),
                views,
            ));
        }
        let mut known = Alignment::new(rows, columns).tilt(self.tilt_degrees.unwrap_or(0.0));
        if let Some(shifts) = &self.shifts {
            known = known.shifts(shifts.iter().copied());
        }
        known.check(views, columns)?;
        Survey::of_image(scan, &self.angles)
    }

    fn finds_shifts(&self) -> bool {
        self.shifts.is_none() && !self.trusts_movements
    }

    /// The pose of what is known, about a rough axis.
    pub(crate) fn start(&self, consistency: &Consistency<'_>) -> Result<Pose> {
        let survey = consistency.survey;
        let mut pose = Pose::upright(crate::center::rough(consistency)?, survey);
        pose.tilt = self.tilt_degrees.unwrap_or(0.0).to_radians();
        match &self.shifts {
            Some(shifts) => pose.shifts = survey.views.iter().map(|&view| shifts[view]).collect(),
            None if self.movements.is_empty() => {}
            None => pose = self.with_movements(consistency, pose)?,
        }
        Ok(pose)
    }

    fn fit(&self, consistency: &Consistency<'_>) -> Result<Fit> {
        let shifts = self.finds_shifts();
        let freedom = Freedom { tilt: self.tilt_degrees.is_none(), drift: shifts, jitter: shifts };
        consistency.fit(self.start(consistency)?, freedom, &LEVELS)
    }

    /// Takes for each direction the stored movement that makes the views most consistent, if any does.
    fn with_movements(&self, consistency: &Consistency<'_>, start: Pose) -> Result<Pose> {
        let survey = consistency.survey;
        let freedom = Freedom { tilt: self.tilt_degrees.is_none(), ..Freedom::default() };
        let mut best = consistency.fit(start, freedom, &LEVELS[..1])?.pose;
        for direction in 0..if survey.is_image() { 2 } else { 1 } {
            let before = best.clone();
            for (movement, sign) in self.movements.iter().flat_map(|list| [(list, 1.0), (list, -1.0)]) {
                let mean = movement.iter().sum::<f64>() / movement.len() as f64;
                let mut trial = before.clone();
                for (shift, &view) in trial.shifts.iter_mut().zip(&survey.views) {
                    shift[direction] = sign * (movement[view] - mean);
                }
                let trial = consistency.fit(trial, freedom, &LEVELS[..1])?.pose;
                let lines = consistency.lines(&trial, LEVELS[1]);
                let cost = |pose: &Pose| consistency.misfit(&lines, pose, LEVELS[1]).cost;
                if cost(&trial) < cost(&best) - DESCRIBES {
                    best = trial;
                }
            }
        }
        if self.trusts_movements && best.shifts.as_flattened().iter().all(|&shift| shift == 0.0) {
            let cause = "no stored translation describes how the image moves; `shifts=auto` estimates that";
            return Err(Error::usage("shifts", cause));
        }
        Ok(best)
    }

    fn estimate(&self, consistency: &Consistency<'_>, fit: &Fit) -> AlignmentEstimate {
        let survey = consistency.survey;
        let mut pose = fit.pose.clone();
        if self.finds_shifts() {
            pose = without_gauge(pose, &survey.angles);
        }
        let found = estimate_of(&pose, survey, self.angles.len());
        AlignmentEstimate {
            center: found.center,
            tilt_degrees: self.tilt_degrees.unwrap_or(found.tilt_degrees),
            shifts: self.shifts.as_deref().map_or(found.shifts, Vec::from),
            doubt: self.doubt(consistency, fit),
        }
    }

    fn doubt(&self, consistency: &Consistency<'_>, fit: &Fit) -> Option<String> {
        let survey = consistency.survey;
        let tilt_error = fit.tilt_error.to_degrees();
        if self.tilt_degrees.is_none() && tilt_error > SURE_TILT {
            return Some(format!(
                "the sample has too little contrast to show the tilt to better than {tilt_error:.2}°"
            ));
        }
        if self.finds_shifts() && fit.shift_errors[0] > SURE_SHIFT * survey.column_step {
            return Some("the sample has too little contrast to show where one view lies".into());
        }
        if !fit.has_converged {
            return Some("it did not converge".into());
        }
        let misses_drift = self.finds_shifts() && !consistency.shows_drift();
        misses_drift.then(|| {
            "a half turn of a sample wider than the field shows jitter, but no slow drift across".into()
        })
    }
}

/// A pose for all of a scan's views. It is rounded, so that what is printed or saved gives the same slices when it
/// is passed back.
pub(crate) fn estimate_of(pose: &Pose, survey: &Survey, views: usize) -> AlignmentEstimate {
    // A bad view lies as the last good one does.
    let place = |view: usize| survey.views.partition_point(|&good| good <= view).saturating_sub(1);
    AlignmentEstimate {
        center: (pose.center * 100.0).round() / 100.0,
        tilt_degrees: rounded(pose.tilt.to_degrees()),
        shifts: (0..views).map(|view| pose.shifts[place(view)].map(rounded)).collect(),
        doubt: None,
    }
}

/// Takes from the shifts what only moves the sample, and gives their constant to the centre.
pub(crate) fn without_gauge(pose: Pose, angles: &[f64]) -> Pose {
    let along = |direction: usize| Vec::from_iter(pose.shifts.iter().map(|shift| shift[direction]));
    let of_angles = |function: fn(f64) -> f64| Vec::from_iter(angles.iter().copied().map(function));
    let constant = vec![1.0; angles.len()];
    let across = least_squares(&[constant.clone(), of_angles(f64::cos), of_angles(f64::sin)], &along(0));
    let down = least_squares(&[constant], &along(1));
    Pose {
        // Moving the image up along a tilted axis moves the axis sideways.
        center: pose.center + across.factors[0] - down.factors[0] * pose.tilt.tan(),
        tilt: pose.tilt,
        shifts: across.residuals.into_iter().zip(down.residuals).map(Into::into).collect(),
    }
}

/// The smooth part of shifts that have no gauge.
pub(crate) fn drift_of(survey: &Survey, angles: &[f64], shifts: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let mut terms: Vec<Vec<f64>> =
        drift_patterns(&survey.views).iter().map(|pattern| pattern.to_vec()).collect();
    terms.push(vec![1.0; angles.len()]);
    terms.extend([f64::cos, f64::sin].map(|function| angles.iter().copied().map(function).collect()));
    let [across, down] = [0, 1].map(|direction| {
        least_squares(&terms, &Vec::from_iter(shifts.iter().map(|shift| shift[direction]))).residuals
    });
    (0..shifts.len()).map(|view| [shifts[view][0] - across[view], shifts[view][1] - down[view]]).collect()
}
