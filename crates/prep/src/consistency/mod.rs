//! Measuring a scan's geometry by how consistent its views are.
//!
//! A moment of degree `k` of a projection, taken about the axis, can only vary with the angle as harmonics up
//! to `k` that are even or odd as `k` is (Helgason and Ludwig). That holds for any sample and any angles. So what
//! the moments hold beyond those harmonics is noise or misalignment, and the centre, the tilt and the shifts are
//! those that leave the least of it.
//!
//! This is matching each view to the reprojection of all views, without the slices being made. Opposite and
//! repeated views, and the seam of a half turn, are special cases of it.

mod block;
mod finder;
mod harmonics;
mod lines;
mod moments;
mod solver;

use std::f64::consts::PI;

use ndarray::Array2;
use rayon::prelude::*;
use sinoray_core::{Cancel, Result};

use self::block::Block;
pub use self::finder::{AlignmentEstimate, AlignmentFinder};
pub(crate) use self::finder::{drift_of, estimate_of, without_gauge};
use self::harmonics::{Harmonics, Parity};
pub(crate) use self::lines::{Cover, Line, max_lines, spline};
pub(crate) use self::solver::DRIFT_DEGREE;
use self::solver::{Step, Unknowns};
use crate::survey::Survey;

/// How finely one stage of a fit looks. Coarse stages reach far, and fine ones are precise.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    /// The most harmonics that a moment may have.
    pub harmonics: usize,
    /// The vertical blur, in rows of the survey.
    pub blur: f64,
}

pub(crate) const LEVELS: [Level; 4] = [
    Level { harmonics: 10, blur: 4.0 },
    Level { harmonics: 22, blur: 2.5 },
    Level { harmonics: 46, blur: 1.5 },
    Level { harmonics: 96, blur: 1.0 },
];
const MAX_STEPS: usize = 8;
/// With fewer views, the harmonics leave nothing to compare.
pub(crate) const MIN_VIEWS: usize = 12;

/// How the views of a survey lie on the detector.
#[derive(Clone, Debug)]
pub(crate) struct Pose {
    /// The axis's column at the middle row.
    pub center: f64,
    /// In radians.
    pub tilt: f64,
    /// Across and down, for each view of the survey.
    pub shifts: Vec<[f64; 2]>,
}

impl Pose {
    pub fn upright(center: f64, survey: &Survey) -> Self {
        Self { center, tilt: 0.0, shifts: vec![[0.0; 2]; survey.views.len()] }
    }
}

/// What a fit may change beside the centre.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Freedom {
    pub tilt: bool,
    pub drift: bool,
    pub jitter: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Fit {
    pub pose: Pose,
    /// The standard errors that the noise leaves.
    pub center_error: f64,
    pub tilt_error: f64,
    /// The same of one view's shifts, across and down.
    pub shift_errors: [f64; 2],
    pub has_converged: bool,
    pub misfit: Misfit,
}

/// How inconsistent the views still are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Misfit {
    /// The mean logarithm of the power in forbidden harmonics. Only differences between poses mean anything.
    pub cost: f64,
    /// How much of that is above the noise of the highest harmonics.
    pub excess: f64,
}

/// A survey with angles for its views, which may be other than its own.
pub(crate) struct Consistency<'a> {
    pub survey: &'a Survey,
    pub angles: Vec<f64>,
    harmonics: Harmonics,
    cancel: Cancel,
}

impl<'a> Consistency<'a> {
    pub fn new(survey: &'a Survey, angles: Vec<f64>, cancel: &Cancel) -> Self {
        Self { survey, harmonics: Harmonics::new(&angles), angles, cancel: cancel.clone() }
    }

    /// In a half turn of a sample that is wider than the field, a slow drift across is much like another sample.
    pub fn shows_drift(&self) -> bool {
        self.survey.extent.is_inside() || is_full_turn(&self.angles)
    }

    /// Refines a pose through these levels.
    pub fn fit(&self, start: Pose, freedom: Freedom, levels: &[Level]) -> Result<Fit> {
        // The centre and the tilt need no gauge, and are spared the making of its basis.
        let moves = freedom.drift || freedom.jitter;
        let gauge =
            if moves { self.harmonics.basis(Parity::Any, 3).to_owned() } else { Array2::default((0, 0)) };
        let mut unknowns = Unknowns::new(self.survey, start, freedom, self.shows_drift(), gauge);
        let mut last = Step::default();
        let mut misfit = Misfit { cost: 0.0, excess: 0.0 };
        for &level in levels {
            let lines = self.lines(&unknowns.pose(), level);
            for _ in 0..MAX_STEPS {
                self.cancel.check()?;
                let blocks = self.blocks(&lines, &unknowns.pose(), level, Some(unknowns.directions()));
                misfit = Block::misfit(&blocks);
                last = unknowns.improve(&blocks);
                if last.is_negligible {
                    break;
                }
            }
        }
        let Step { center_error, tilt_error, shift_errors, is_small, .. } = last;
        let pose = unknowns.pose();
        let is_on_detector = (self.survey.first_column..self.survey.last_column()).contains(&pose.center);
        let has_converged = is_small && is_on_detector;
        Ok(Fit { pose, center_error, tilt_error, shift_errors, has_converged, misfit })
    }

    pub fn lines(&self, pose: &Pose, level: Level) -> Vec<Line> {
        lines::choose(self.survey, pose, level, is_full_turn(&self.angles))
    }

    pub fn misfit(&self, lines: &[Line], pose: &Pose, level: Level) -> Misfit {
        Block::misfit(&self.blocks(lines, pose, level, None))
    }

    /// The straightened sinogram of a line.
    pub fn sinogram(&self, line: &Line, pose: &Pose, level: Level) -> Array2<f32> {
        line.sample(self.survey, pose, level.blur).values
    }

    /// `directions` says which of across, down and turning need their slopes.
    fn blocks(
        &self,
        lines: &[Line],
        pose: &Pose,
        level: Level,
        directions: Option<[bool; 3]>,
    ) -> Vec<Block<'_>> {
        let of_line = |line: &Line| {
            let samples = line.sample(self.survey, pose, level.blur);
            moments::blocks(line, &samples, &self.harmonics, level, self.survey, directions)
        };
        lines.par_iter().flat_map_iter(of_line).collect()
    }
}

/// Whether the angles leave no gap of more than a twelfth of a turn.
pub(crate) fn is_full_turn(angles: &[f64]) -> bool {
    let mut directions: Vec<f64> = angles.iter().map(|angle| angle.rem_euclid(2.0 * PI)).collect();
    directions.sort_by(f64::total_cmp);
    directions.push(directions[0] + 2.0 * PI);
    directions.windows(2).all(|pair| pair[1] - pair[0] < PI / 6.0)
}
