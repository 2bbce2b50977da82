//! Measurements that tell what is wrong with a scan. What they mean to a user is put into words elsewhere.

mod beam;
mod glance;
mod motion;
mod opposites;
mod pixels;
mod range;

use sinoray_core::{Cancel, Result};

pub use self::beam::BeamChange;
pub use self::glance::Glance;
pub use self::motion::{Measured, Motion};
pub use self::opposites::Opposites;
pub use self::pixels::{Pixels, Spots, Stripes, outlier_threshold};
use crate::consistency::{Consistency, LEVELS, Pose, is_full_turn};
use crate::projections::Projections;
pub use crate::survey::Extent;
use crate::survey::Survey;
use crate::{AlignmentEstimate, AlignmentFinder, AxisEstimate};

/// Another range must lower the cost by this much.
const BETTER_RANGE: f64 = 0.03;

pub struct Symptoms {
    pub bad_views: Vec<usize>,
    pub extent: Extent,
    /// The factor on the angles, if they cover another range than was said.
    pub stretch: Option<f64>,
    pub is_full_turn: bool,
    /// How opposite views disagree, if they do.
    pub opposites: Option<Opposites>,
    pub motion: Motion,
    pub beam: Option<BeamChange>,
    pub pixels: Pixels,
    /// The first and the last detector row that was examined.
    pub rows: [usize; 2],
}

/// Examines a scan. `known` has its angles, and any tilt and shifts that are undone already.
pub fn examine(scan: &dyn Projections, known: &AlignmentFinder, cancel: &Cancel) -> Result<Symptoms> {
    let survey = known.survey(scan)?;
    let mut consistency = Consistency::new(&survey, survey.angles.clone(), cancel);
    let mut start = known.start(&consistency)?;
    let mut fit = motion::free_fit(&consistency, start.clone())?;

    // A tilt or a drift can look like another range, so that must explain the views better than they do.
    let mut stretch = None;
    if let Some(factor) = range::search(&survey).map(|found| found.stretch) {
        let stretched =
            Consistency::new(&survey, survey.angles.iter().map(|angle| angle * factor).collect(), cancel);
        let other_start = known.start(&stretched)?;
        let other = motion::free_fit(&stretched, other_start.clone())?;
        let lines = stretched.lines(&other.pose, LEVELS[2]);
        let gain = consistency.misfit(&lines, &fit.pose, LEVELS[2]).cost
            - stretched.misfit(&lines, &other.pose, LEVELS[2]).cost;
        if gain > BETTER_RANGE {
            (stretch, consistency, start, fit) = (Some(factor), stretched, other_start, other);
        }
    }
    let compare = |pose: &Pose| {
        is_full_turn(&consistency.angles).then(|| opposites::compare(&consistency, pose)).flatten()
    };
    let mut opposites = compare(&fit.pose);
    // A drift takes up a part of a fan, which is measured better without.
    if let Some(Opposites::Fan { .. }) = opposites
        && let fan @ Some(Opposites::Fan { .. }) =
            compare(&Pose { shifts: start.shifts.clone(), ..fit.pose.clone() })
    {
        opposites = fan;
    }
    let motion = motion::judge(&consistency, &start, fit, scan.shape())?;

    Ok(Symptoms {
        stretch,
        opposites,
        is_full_turn: is_full_turn(&consistency.angles),
        ..of_samples(scan, &survey, motion)?
    })
}

/// Examines a fan, a cone or laminography, whose axis has been found. The tilt counts from `known_tilt` degrees.
pub fn examine_about(
    scan: &dyn Projections,
    angles: &[f64],
    axis: &AxisEstimate,
    known_tilt: f64,
) -> Result<Symptoms> {
    let [rows, views, columns] = scan.shape();
    let tilt = axis.tilt_degrees.unwrap_or(known_tilt);
    let lean = (tilt - known_tilt).abs().to_radians() * rows.max(columns) as f64 / 2.0;
    let motion = Motion {
        estimate: AlignmentEstimate {
            doubt: axis.doubt.clone(),
            ..AlignmentEstimate::new(axis.center, tilt, vec![[0.0; 2]; views])
        },
        center_error: axis.center_error(),
        tilt: axis
            .tilt_degrees
            .map(|value| Measured { value, error: (2.0 * axis.center_error() / rows as f64).to_degrees() }),
        is_tilted: axis.doubt.is_none()
            && lean > 1.0
            && (tilt - known_tilt).abs().to_radians() * rows as f64 > 5.0 * axis.center_error(),
        drift: None,
        jitter: None,
        shift_error: f64::INFINITY,
        curve: Vec::new(),
    };
    of_samples(scan, &Survey::of_image(scan, angles)?, motion)
}

/// All that does not depend on the beam's geometry.
fn of_samples(scan: &dyn Projections, survey: &Survey, motion: Motion) -> Result<Symptoms> {
    let middle_row = (scan.shape()[0] - 1) as f64 / 2.0;
    let rows = survey.height_range().map(|height| (middle_row + height).round() as usize);
    let slope = motion.estimate.tilt_degrees.to_radians().tan();
    let axis_at = |row: usize| motion.estimate.center + slope * (row as f64 - middle_row);
    Ok(Symptoms {
        beam: beam::change(survey),
        pixels: pixels::examine(scan, rows, &survey.views, axis_at)?,
        bad_views: survey.bad_views.clone(),
        extent: survey.extent.clone(),
        stretch: None,
        is_full_turn: is_full_turn(&survey.angles),
        opposites: None,
        motion,
        rows,
    })
}
