//! Solvers that fit the data alone, each slice by itself. Only stopping early keeps the noise down.

use sinoray_core::Result;

use crate::Factor::{Constant, Each, SquaredRatio};
use crate::{Curve, History, Map, Problem, Sizes, Space, Vector};

/// The simultaneous iterative reconstruction technique: `x += C·Aᵀ·R·(b − A·x)`, where `R` and `C` divide by the
/// sums of the rows and of the columns of `A`.
pub struct Sirt {
    pub is_positive: bool,
}

impl Sirt {
    /// Smaller sums count as this. They belong to rays that graze the image, and pixels that hardly any ray meets.
    const LEAST_SUM: f32 = 1.0;

    /// The scratch memory that it takes.
    pub fn floats(sizes: Sizes, slices: usize, iterations: usize) -> usize {
        slices * sizes.floats(2, 1, iterations) + 2 * (sizes.image + sizes.data)
    }

    /// `images` must be zero.
    pub fn solve<S: Space>(&self, mut problem: Problem<'_, S>, images: &mut S::Vector) -> Result<History> {
        let [by_pixel, by_ray] = Self::weights(&mut problem, images.shape())?;
        let mut residual = problem.space.zeros(problem.data.shape())?;
        let mut update = problem.space.zeros(images.shape())?;
        let mut change = problem.space.zeros(images.shape())?;
        let mut residuals = Vec::new();
        for iteration in 1..=problem.iterations {
            problem.cancel.check()?;
            if iteration == problem.iterations {
                problem.space.add(1.0, images, &mut change)?;
            }
            problem.residual(images, &mut residual)?;
            residuals.push(problem.space.norms_of(&residual)?);
            problem.space.combine(Constant(0.0), problem.data, Each(-1.0, &by_ray), &mut residual)?;
            problem.operator.adjoint(&residual, &mut update)?;
            problem.space.combine(Each(1.0, &by_pixel), &update, Constant(1.0), images)?;
            if self.is_positive {
                problem.space.map(Map::at_least(0.0), images)?;
            }
        }
        problem.space.add(-1.0, images, &mut change)?;
        problem.history(&residuals, &change, images)
    }

    /// `C` and `R`, of one slice.
    fn weights<S: Space>(
        problem: &mut Problem<'_, S>,
        [_, rows, columns]: [usize; 3],
    ) -> Result<[S::Vector; 2]> {
        let [_, views, rays] = problem.data.shape();
        let mut ones = |shape| {
            let mut vector = problem.space.zeros(shape)?;
            problem.space.map(Map::constant(1.0), &mut vector).map(|()| vector)
        };
        let image = ones([1, rows, columns])?;
        let data = ones([1, views, rays])?;
        let mut by_pixel = problem.space.zeros(image.shape())?;
        let mut by_ray = problem.space.zeros(data.shape())?;
        problem.operator.forward(&image, &mut by_ray)?;
        problem.operator.adjoint(&data, &mut by_pixel)?;
        let reciprocal = Map { curve: Curve::Reciprocal, ..Map::at_least(Self::LEAST_SUM) };
        problem.space.map(reciprocal, &mut by_pixel)?;
        problem.space.map(reciprocal, &mut by_ray)?;
        Ok([by_pixel, by_ray])
    }
}

/// Conjugate gradients on the normal equations (Hestenes and Stiefel, 1952).
pub struct Cgls;

impl Cgls {
    /// The scratch memory that it takes.
    pub fn floats(sizes: Sizes, slices: usize, iterations: usize) -> usize {
        slices * sizes.floats(2, 2, iterations)
    }

    /// `images` must be zero.
    pub fn solve<S: Space>(&self, mut problem: Problem<'_, S>, images: &mut S::Vector) -> Result<History> {
        let mut residual = problem.space.copy_of(problem.data)?;
        let mut response = problem.space.zeros(problem.data.shape())?;
        let mut descent = problem.space.zeros(images.shape())?;
        let mut direction = problem.space.zeros(images.shape())?;
        let mut descent_norms = problem.scalars()?;
        // While these are zero, the direction is that of steepest descent.
        let mut earlier_norms = problem.scalars()?;
        let mut response_norms = problem.scalars()?;
        let mut residuals = Vec::new();
        for iteration in 1..=problem.iterations {
            problem.cancel.check()?;
            residuals.push(problem.space.norms_of(&residual)?);
            problem.operator.adjoint(&residual, &mut descent)?;
            problem.space.norms(&descent, &mut descent_norms)?;
            let kept = SquaredRatio { sign: 1.0, top: &descent_norms, bottom: &earlier_norms };
            problem.space.combine(Constant(1.0), &descent, kept, &mut direction)?;
            problem.operator.forward(&direction, &mut response)?;
            problem.space.norms(&response, &mut response_norms)?;
            let length = |sign| SquaredRatio { sign, top: &descent_norms, bottom: &response_norms };
            problem.space.combine(length(1.0), &direction, Constant(1.0), images)?;
            problem.space.combine(length(-1.0), &response, Constant(1.0), &mut residual)?;
            if iteration == problem.iterations {
                problem.space.combine(length(1.0), &direction, Constant(0.0), &mut descent)?;
            }
            std::mem::swap(&mut descent_norms, &mut earlier_norms);
        }
        problem.history(&residuals, &descent, images)
    }
}
