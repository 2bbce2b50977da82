//! The unknowns of a fit, and one Gauss–Newton step in them.
//!
//! A view's shift is a smooth drift plus its own jitter. Each unknown has a normal prior, so that one which
//! the data do not decide stays near 0. The shifts that only move the sample or the axis are left out: nothing
//! holds them, so the least error in a slope would drive them far.

use ndarray::{Array1, Array2, ArrayView1, s};
use rayon::prelude::*;

use super::block::{Block, Motion};
use super::{Freedom, Pose};
use crate::fit::Cholesky;
use crate::statistics::root_mean_square;
use crate::survey::Survey;

const ACROSS: usize = 0;
const DOWN: usize = 1;
const TURNING: usize = 2;
/// Drift is a polynomial in time of this degree.
pub(crate) const DRIFT_DEGREE: usize = 5;
/// The usual drift and the jitter to begin with, as shares of the detector's width.
const USUAL_DRIFT: f64 = 0.01;
const FIRST_JITTER: f64 = 0.01;
/// The least jitter that is allowed for, in columns of the survey.
const LEAST_JITTER: f64 = 0.002;
/// The longest step: in radians, and as a share of the width.
const MAX_TURN: f64 = 0.035;
const MAX_MOVE: f64 = 0.1;
const MAX_TILT: f64 = 0.35;
const MAX_ITERATIONS: usize = 16;

/// A way in which all views move together.
struct Mode {
    direction: usize,
    /// For each view.
    pattern: Array1<f32>,
    variance: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Step {
    /// Whether it was far below the errors, and whether it was no larger than they.
    pub is_negligible: bool,
    pub is_small: bool,
    pub center_error: f64,
    pub tilt_error: f64,
    pub shift_errors: [f64; 2],
}

pub struct Unknowns {
    start: Pose,
    /// The centre comes first, and then any tilt.
    modes: Vec<Mode>,
    /// The directions that have jitter, each with its variance. That is learnt from the data too.
    jitters: Vec<(usize, f64)>,
    /// One for each mode, and then for each view in each direction that has jitter.
    values: Array1<f64>,
    /// A constant, the cosine and the sine, made orthonormal, as `3 × views`.
    gauge: Array2<f32>,
    width: f64,
    column_step: f64,
}

/// Legendre's polynomials from degree 1 up, at each view's time.
pub(crate) fn drift_patterns(views: &[usize]) -> Vec<Array1<f64>> {
    let last = views[views.len() - 1].max(1) as f64;
    let time: Array1<f64> = views.iter().map(|&view| 2.0 * view as f64 / last - 1.0).collect();
    let mut patterns = vec![Array1::ones(views.len()), time.clone()];
    for degree in 1..DRIFT_DEGREE {
        let n = degree as f64;
        let next = (&time * &patterns[degree] * (2.0 * n + 1.0) - &patterns[degree - 1] * n) / (n + 1.0);
        patterns.push(next);
    }
    patterns.split_off(1)
}

/// Across, all of the gauge is taken out, and down its constant.
fn off_gauge(shifts: Array1<f32>, gauge: &Array2<f32>, direction: usize) -> Array1<f32> {
    let gauge = if direction == ACROSS { gauge.view() } else { gauge.slice(s![..1, ..]) };
    let inside = gauge.dot(&shifts).dot(&gauge);
    shifts - inside
}

impl Unknowns {
    pub fn new(
        survey: &Survey,
        start: Pose,
        freedom: Freedom,
        drifts_across: bool,
        gauge: Array2<f32>,
    ) -> Self {
        let views = survey.views.len();
        let width = survey.width();
        let mut modes =
            vec![Mode { direction: ACROSS, pattern: Array1::ones(views), variance: width * width }];
        if freedom.tilt && survey.is_image() {
            modes.push(Mode { direction: TURNING, pattern: Array1::ones(views), variance: 0.01 });
        }
        let mut jitters = Vec::new();
        for direction in [ACROSS, DOWN].into_iter().take(if survey.is_image() { 2 } else { 1 }) {
            if freedom.drift && (drifts_across || direction == DOWN) {
                for (degree, pattern) in (1..).zip(drift_patterns(&survey.views)) {
                    let variance = (USUAL_DRIFT * width / f64::from(degree * degree)).powi(2);
                    let pattern = off_gauge(pattern.mapv(|value| value as f32), &gauge, direction);
                    modes.push(Mode { direction, pattern, variance });
                }
            }
            if freedom.jitter {
                jitters.push((direction, (FIRST_JITTER * width).powi(2)));
            }
        }
        let values = Array1::zeros(modes.len() + jitters.len() * views);
        Self { start, modes, jitters, values, gauge, width, column_step: survey.column_step }
    }

    /// Whether anything moves across, down, and by turning.
    pub fn directions(&self) -> [bool; 3] {
        let directions = || {
            let of_modes = self.modes.iter().map(|mode| mode.direction);
            of_modes.chain(self.jitters.iter().map(|&(direction, _)| direction))
        };
        [ACROSS, DOWN, TURNING].map(|wanted| directions().any(|direction| direction == wanted))
    }

    pub fn pose(&self) -> Pose {
        let mut without_center = self.values.clone();
        without_center[0] = 0.0;
        let motion = self.motion(without_center.view());
        let moved = |(view, [across, down]): (usize, &[f64; 2])| {
            [across + f64::from(motion[[ACROSS, view]]), down + f64::from(motion[[DOWN, view]])]
        };
        Pose {
            center: self.start.center + self.values[0],
            tilt: (self.start.tilt + f64::from(motion[[TURNING, 0]])).clamp(-MAX_TILT, MAX_TILT),
            shifts: self.start.shifts.iter().enumerate().map(moved).collect(),
        }
    }

    fn views(&self) -> usize {
        self.start.shifts.len()
    }

    /// Where the jitter of one direction is among the unknowns.
    fn jitter_range(&self, index: usize) -> std::ops::Range<usize> {
        let first = self.modes.len() + index * self.views();
        first..first + self.views()
    }

    fn motion(&self, values: ArrayView1<'_, f64>) -> Motion {
        let mut motion = Motion::zeros((3, self.views()));
        for (mode, &amount) in self.modes.iter().zip(values) {
            motion.row_mut(mode.direction).scaled_add(amount as f32, &mode.pattern);
        }
        for (index, &(direction, _)) in self.jitters.iter().enumerate() {
            let jitter = values.slice(s![self.jitter_range(index)]).mapv(|amount| amount as f32);
            motion.row_mut(direction).scaled_add(1.0, &off_gauge(jitter, &self.gauge, direction));
        }
        motion
    }

    /// The transpose of [`motion`](Self::motion).
    fn gathered(&self, motion: &Motion) -> Array1<f64> {
        let of_modes = self.modes.iter().map(|mode| motion.row(mode.direction).dot(&mode.pattern));
        let of_jitter =
            |direction: usize| off_gauge(motion.row(direction).to_owned(), &self.gauge, direction);
        let of_jitters = self.jitters.iter().flat_map(|&(direction, _)| of_jitter(direction));
        of_modes.chain(of_jitters).map(f64::from).collect()
    }

    /// How firmly the data hold each view's jitter by itself. The modes get 0.
    fn stiffness(&self, blocks: &[Block<'_>]) -> Array1<f64> {
        let stiffness = self.sum(blocks, |block| block.stiffness());
        let of_jitters = self.jitters.iter().flat_map(|&(direction, _)| stiffness.row(direction).to_vec());
        self.modes.iter().map(|_| 0.0).chain(of_jitters).map(f64::from).collect()
    }

    /// The inverse of each unknown's variance.
    fn priors(&self) -> Array1<f64> {
        let of_jitters = self.jitters.iter().flat_map(|&(_, variance)| vec![variance; self.views()]);
        self.modes.iter().map(|mode| mode.variance).chain(of_jitters).map(f64::recip).collect()
    }

    /// The blocks are added in their order, so that the sum does not depend on the threads.
    fn sum(&self, blocks: &[Block<'_>], term: impl Fn(&Block<'_>) -> Motion + Sync + Send) -> Motion {
        let terms: Vec<Motion> = blocks.par_iter().map(term).collect();
        terms.iter().fold(Motion::zeros((3, self.views())), |sum, term| sum + term)
    }

    /// `blocks` must be those of the present pose.
    pub fn improve(&mut self, blocks: &[Block<'_>]) -> Step {
        let priors = self.priors();
        let normal = |values: &Array1<f64>| {
            let motion = self.motion(values.view());
            self.gathered(&self.sum(blocks, |block| block.response(&motion))) + &priors * values
        };
        let modes = self.modes.len();
        let mut of_modes = Array2::zeros((modes, modes));
        for (mode, mut row) in of_modes.outer_iter_mut().enumerate() {
            let unit = Array1::from_shape_fn(self.values.len(), |at| f64::from(at == mode));
            row.assign(&normal(&unit).slice(s![..modes]));
        }
        let of_modes = Cholesky::of(of_modes.view());
        let stiffness = self.stiffness(blocks);
        let precondition = |residual: &Array1<f64>| {
            let mut guess = residual / &(&stiffness + &priors);
            guess.slice_mut(s![..modes]).assign(&of_modes.solve(residual.slice(s![..modes])));
            guess
        };
        let descent = -self.gathered(&self.sum(blocks, |block| block.gradient())) - &priors * &self.values;
        let iterations = if self.jitters.is_empty() { 0 } else { MAX_ITERATIONS };
        let step = conjugate_gradients(normal, precondition, &descent, iterations);

        let motion = self.motion(step.view());
        let [across, down, turn] = [ACROSS, DOWN, TURNING]
            .map(|row| root_mean_square(motion.row(row).iter().map(|&by| f64::from(by))));
        let too_long = (across.max(down) / (MAX_MOVE * self.width)).max(turn / MAX_TURN).max(1.0);
        if step.iter().all(|value| value.is_finite()) {
            self.values.scaled_add(1.0 / too_long, &step);
        }
        let shift_errors = self.learn_jitter(&stiffness);

        // One is the square of a step that is as long as the errors.
        let significance = step.dot(&descent) / self.values.len() as f64;
        let columns = across.max(down).max(turn * self.width / 2.0) / self.column_step;
        let has_tilt = self.directions()[TURNING];
        Step {
            is_negligible: significance < 0.05 || columns < 0.004,
            is_small: significance < 1.0 || columns < 0.03,
            center_error: of_modes.inverse_at(0).sqrt(),
            tilt_error: if has_tilt { of_modes.inverse_at(1).sqrt() } else { f64::INFINITY },
            shift_errors,
        }
    }

    /// Sets each jitter's variance to the likeliest (MacKay's rule), and returns the error of one view's.
    fn learn_jitter(&mut self, stiffness: &Array1<f64>) -> [f64; 2] {
        let mut errors = [f64::INFINITY; 2];
        for index in 0..self.jitters.len() {
            let range = self.jitter_range(index);
            let (direction, variance) = &mut self.jitters[index];
            let stiffness = stiffness.slice(s![range.clone()]);
            let decided = stiffness.mapv(|stiffness| stiffness / (stiffness + 1.0 / *variance)).sum();
            let likeliest = self.values.slice(s![range]).pow2().sum() / decided.max(1.0);
            // While views are far apart their contrast is blurred, so the variance must not fall too fast.
            let least = (LEAST_JITTER * self.column_step).powi(2).max(*variance / 8.0);
            *variance = likeliest.clamp(least.min(self.width), self.width.max(least));
            errors[*direction] = stiffness.mean().unwrap_or(0.0).recip().sqrt();
        }
        errors
    }
}

/// Solves `normal(x) = right`. With no iterations, the preconditioner must be exact.
fn conjugate_gradients(
    normal: impl Fn(&Array1<f64>) -> Array1<f64>,
    precondition: impl Fn(&Array1<f64>) -> Array1<f64>,
    right: &Array1<f64>,
    iterations: usize,
) -> Array1<f64> {
    let mut direction = precondition(right);
    if iterations == 0 {
        return direction;
    }
    let mut solution = Array1::zeros(right.len());
    let mut residual = right.clone();
    let mut size = residual.dot(&direction);
    let enough = 1e-3 * size;
    for _ in 0..iterations {
        if size <= enough {
            break;
        }
        let response = normal(&direction);
        let length = size / direction.dot(&response);
        solution.scaled_add(length, &direction);
        residual.scaled_add(-length, &response);
        let guess = precondition(&residual);
        let next_size = residual.dot(&guess);
        direction = guess + direction * (next_size / size);
        size = next_size;
    }
    solution
}
