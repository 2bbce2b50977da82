//! Minimises `½·Σ (A·x − b)² / variance + weight·TV(x)` by the primal-dual method of Chambolle and Pock (2011).
//!
//! The dual step is a preconditioner `G`, which changes the path but not the minimiser. It converges if
//! `G = S / (1 + m·S)`, where `m` bounds the variances and no eigenvalue of `step·Aᵀ·S·A` exceeds 1.

use sinoray_core::Result;

use crate::Factor::{Constant, Each};
use crate::{Denoising, History, Map, Operator, Preconditioner, Problem, Sizes, Space, Vector};

const POWER_STEPS: usize = 20;
/// The power method comes from below, and after those steps is within this factor.
const POWER_MARGIN: f32 = 1.03;

pub struct TotalVariation<'a, S: Space> {
    pub weight: f32,
    /// The primal step.
    pub step: f32,
    pub is_positive: bool,
    /// What makes each datum's variance of its value. Without it, all are 1.
    pub variance: Option<Map>,
    pub preconditioner: &'a mut dyn Preconditioner<S>,
}

impl<S: Space> TotalVariation<'_, S> {
    /// The scratch memory that it takes.
    pub fn floats(sizes: Sizes, slices: usize, iterations: usize) -> usize {
        slices * sizes.floats(2 + S::FIELD_FLOATS, 4, iterations)
    }

    /// Goes on from `images`. Their variation counts across the slices too.
    pub fn solve(self, mut problem: Problem<'_, S>, images: &mut S::Vector) -> Result<History> {
        let least = if self.is_positive { 0.0 } else { f32::NEG_INFINITY };
        let denoising = Denoising { weight: self.step * self.weight, least };
        problem.space.map(Map::at_least(least), images)?;
        let mut variances = None;
        if let Some(map) = self.variance {
            let values = variances.insert(problem.space.copy_of(problem.data)?);
            problem.space.map(map, values)?;
        }
        let mut ahead = problem.space.copy_of(images)?;
        let mut noisy = problem.space.zeros(images.shape())?;
        let mut field = problem.space.field(images.shape())?;
        let mut dual = problem.space.zeros(problem.data.shape())?;
        let mut residual = problem.space.zeros(problem.data.shape())?;
        let mut dual_step = problem.space.zeros(problem.data.shape())?;
        let mut residuals = Vec::new();
        for _ in 0..problem.iterations {
            problem.cancel.check()?;
            problem.residual(&ahead, &mut residual)?;
            residuals.push(problem.space.norms_of(&residual)?);
            let less_variance = variances.as_ref().map_or(Constant(-1.0), |variances| Each(-1.0, variances));
            problem.space.combine(less_variance, &dual, Constant(1.0), &mut residual)?;
            self.preconditioner.apply(&residual, &mut dual_step)?;
            problem.space.add(1.0, &dual_step, &mut dual)?;

            problem.operator.adjoint(&dual, &mut noisy)?;
            problem.space.combine(Constant(1.0), images, Constant(-self.step), &mut noisy)?;
            std::mem::swap(images, &mut ahead);
            problem.space.denoise(denoising, &noisy, &mut field, images)?;
            // As far beyond the new images as the old ones lie behind them.
            problem.space.combine(Constant(2.0), images, Constant(-1.0), &mut ahead)?;
        }
        problem.space.add(-1.0, images, &mut ahead)?;
        problem.history(&residuals, &ahead, images)
    }
}

/// A bound on the eigenvalues of `Aᵀ·H·A`, by the power method. It takes two images and two sets of data.
pub fn largest_eigenvalue<S: Space>(
    space: &mut S,
    operator: &mut dyn Operator<S>,
    preconditioner: &mut dyn Preconditioner<S>,
    [rows, columns]: [usize; 2],
    [views, rays]: [usize; 2],
) -> Result<f32> {
    let mut image = space.zeros([1, rows, columns])?;
    let mut next = space.zeros(image.shape())?;
    let mut data = space.zeros([1, views, rays])?;
    let mut filtered = space.zeros(data.shape())?;
    let mut norms = space.zeros([1; 3])?;
    let mut random = fastrand::Rng::with_seed(0);
    space.write(&Vec::from_iter((0..rows * columns).map(|_| random.f32() - 0.5)), &mut next)?;
    let mut growth = 1.0;
    for _ in 0..POWER_STEPS {
        space.combine(Constant(1.0 / growth), &next, Constant(0.0), &mut image)?;
        operator.forward(&image, &mut data)?;
        preconditioner.apply(&data, &mut filtered)?;
        operator.adjoint(&filtered, &mut next)?;
        space.norms(&next, &mut norms)?;
        // If no ray meets the image, any step will do.
        growth = space.read(&norms)?[0].max(1e-6);
    }
    Ok(POWER_MARGIN * growth)
}
