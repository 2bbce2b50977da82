//! What all solvers are given, and what they tell of their progress.

use sinoray_core::{Cancel, Result};

use crate::{Space, Vector};

/// A linear map that treats each slice alone, and its exact transpose. Each overwrites its output.
pub trait Operator<S: Space> {
    fn forward(&mut self, images: &S::Vector, data: &mut S::Vector) -> Result<()>;

    fn adjoint(&mut self, data: &S::Vector, images: &mut S::Vector) -> Result<()>;
}

/// A symmetric, positive map from data to data.
pub trait Preconditioner<S: Space> {
    fn apply(&mut self, data: &S::Vector, into: &mut S::Vector) -> Result<()>;
}

/// Finding images that the operator takes to the data.
pub struct Problem<'a, S: Space> {
    pub space: &'a mut S,
    pub operator: &'a mut dyn Operator<S>,
    pub data: &'a S::Vector,
    /// At least one.
    pub iterations: usize,
    pub cancel: &'a Cancel,
}

/// The floats in one image, and in its data.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub image: usize,
    pub data: usize,
}

impl Sizes {
    /// For one slice: so many images and sets of data, and all its norms.
    pub(crate) fn floats(self, images: usize, data: usize, iterations: usize) -> usize {
        images * self.image + data * self.data + iterations + 8
    }
}

/// Norms, one for each slice.
#[derive(Clone, Debug)]
pub struct History {
    /// Of the residual that each iteration began with.
    pub residuals: Vec<Vec<f32>>,
    pub data: Vec<f32>,
    /// Of what the last iteration changed.
    pub change: Vec<f32>,
    pub images: Vec<f32>,
}

impl<S: Space> Problem<'_, S> {
    /// Sets `residual` to `A·images − data`.
    pub(crate) fn residual(&mut self, images: &S::Vector, residual: &mut S::Vector) -> Result<()> {
        self.operator.forward(images, residual)?;
        self.space.add(-1.0, self.data, residual)
    }

    /// A vector that holds one number for each slice.
    pub(crate) fn scalars(&mut self) -> Result<S::Vector> {
        self.space.zeros([self.data.shape()[0], 1, 1])
    }

    /// Only now do the norms of the `residuals` come to the host.
    pub(crate) fn history(
        &mut self,
        residuals: &[S::Vector],
        change: &S::Vector,
        images: &S::Vector,
    ) -> Result<History> {
        let mut measure = |values| {
            let norms = self.space.norms_of(values)?;
            self.space.read(&norms)
        };
        Ok(History {
            data: measure(self.data)?,
            change: measure(change)?,
            images: measure(images)?,
            residuals: residuals.iter().map(|norms| self.space.read(norms)).collect::<Result<_>>()?,
        })
    }
}
