//! The axis of a half turn from all of its views. One pair of views holds too few photons on a weak or noisy
//! scan, and too coarse a seam on one of few views.

use ndarray::Axis;
use sinoray_core::{Cancel, Result};

use super::{CenterEstimate, CenterFinder};
use crate::consistency::{Consistency, Fit, Freedom, LEVELS, MIN_VIEWS, Pose, is_full_turn};
use crate::projections::Projections;
use crate::survey::Survey;

/// A pair that matches this well is as precise as all views, and is less disturbed by an uneven beam.
const PRECISE_SCORE: f64 = 0.9995;
/// Of each band, at most so many rows are read in every view.
const ROWS_PER_BAND: usize = 8;
/// The survey needs so many columns.
const MIN_COLUMNS: usize = 32;
/// All views are sure of an axis whose error is below so many pixels, unless they leave so much unexplained.
const SURE_ERROR: f64 = 0.5;
const MAX_EXCESS: f64 = 1.0;
const GOOD_SCORE: f64 = 0.95;
/// From this error on, in columns of the survey, the mean of the bands is tried too. It must be this much better.
const NOISY_ERROR: f64 = 0.1;
const MERGING_GAIN: f64 = 1.2;
/// A share of the width.
const NEAR: f64 = 0.02;

impl CenterFinder {
    /// Improves on what the pairs gave, if the scan is a half turn on which that is worth reading all views.
    /// `rows` has the scan's row for each row that the finder was told of.
    #[doc(hidden)]
    pub fn refine(
        &self,
        of_pairs: CenterEstimate,
        scan: &dyn Projections,
        rows: &[usize],
        cancel: &Cancel,
    ) -> Result<CenterEstimate> {
        let is_precise = of_pairs.score >= PRECISE_SCORE && of_pairs.doubt.is_none();
        let is_half_turn = self.pairs.pairs.len() == 1 && !self.pairs.falls_short();
        let is_large_enough = self.angles.len() >= MIN_VIEWS && self.shape[2] >= MIN_COLUMNS;
        if is_precise || !is_half_turn || !is_large_enough {
            return Ok(of_pairs);
        }
        let is_good = of_pairs.score >= GOOD_SCORE && of_pairs.doubt.is_none();
        // Rows that a tilt crosses are not consistent, and the pairs have seen where the axis leans.
        if of_pairs.tilt_degrees.is_some() && is_good {
            return Ok(of_pairs);
        }
        let thickness = self.rows_per_band.min(ROWS_PER_BAND);
        let middles = self
            .rows
            .chunks(self.rows_per_band)
            .flat_map(|band| &band[(band.len() - thickness) / 2..][..thickness]);
        let read_rows: Vec<usize> = middles.map(|&row| rows[row]).collect();
        let survey = Survey::of_bands(scan, &self.angles, &read_rows, thickness)?;
        let is_inside = survey.extent.is_inside();
        // Views of a sample that is wider than the field are consistent only roughly, but for the pair.
        if !is_inside && is_good {
            return Ok(of_pairs);
        }
        let [step, width] = [survey.column_step, survey.width()];
        let fit_of = |survey: &Survey| {
            let consistency = Consistency::new(survey, survey.angles.clone(), cancel);
            consistency.fit(start(&consistency, &of_pairs)?.pose, Freedom::default(), &LEVELS[1..])
        };
        let mut fit = fit_of(&survey)?;
        if survey.heights.len() > 1 && (!fit.has_converged || fit.center_error > NOISY_ERROR * step) {
            let merged = fit_of(&survey.merged())?;
            if merged.has_converged
                && (!fit.has_converged || merged.center_error < MERGING_GAIN * fit.center_error)
            {
                fit = merged;
            }
        }
        let center = fit.pose.center;
        let agrees = (center - of_pairs.center).abs() < NEAR * width;
        let is_usable = fit.has_converged && fit.center_error < NEAR * width && (is_inside || agrees);
        let is_sure = is_usable && fit.center_error < SURE_ERROR && fit.misfit.excess < MAX_EXCESS;
        Ok(if is_sure {
            CenterEstimate { center, doubt: None, tilt_degrees: None, ..of_pairs }
        } else if is_usable && (of_pairs.doubt.is_some() || fit.misfit.excess < MAX_EXCESS) {
            CenterEstimate { center, tilt_degrees: None, ..of_pairs }
        } else {
            of_pairs
        })
    }
}

/// A coarse fit from where the pair put the axis. If that is unsure, the middle may be a better start.
fn start(consistency: &Consistency<'_>, of_pairs: &CenterEstimate) -> Result<Fit> {
    let survey = consistency.survey;
    let fit_from =
        |center: f64| consistency.fit(Pose::upright(center, survey), Freedom::default(), &LEVELS[..2]);
    let first = fit_from(of_pairs.center)?;
    if of_pairs.doubt.is_none() || !survey.extent.is_inside() {
        return Ok(first);
    }
    let other = fit_from(survey.first_column + survey.width() / 2.0)?;
    let is_elsewhere = (other.pose.center - first.pose.center).abs() > survey.column_step;
    let is_better =
        other.has_converged && (!first.has_converged || other.misfit.excess < first.misfit.excess);
    Ok(if is_elsewhere && is_better { other } else { first })
}

/// An axis that is near enough for a fit to start from, whatever the tilt and the shifts.
pub(crate) fn rough(consistency: &Consistency<'_>) -> Result<f64> {
    let survey = consistency.survey;
    let mut sinograms = survey.frames.view();
    sinograms.swap_axes(0, 1);
    let (rows, _, columns) = sinograms.dim();
    let finder = CenterFinder::new(&consistency.angles, rows, columns)?;
    let sample = sinograms.select(Axis(0), finder.rows()).select(Axis(1), finder.views());
    let estimate = finder.find_in_sample(sample.view())?;
    let center = survey.column_at(estimate.center);
    if estimate.doubt.is_none() || is_full_turn(&consistency.angles) {
        return Ok(center);
    }
    Ok(start(consistency, &CenterEstimate { center, ..estimate })?.pose.center)
}
