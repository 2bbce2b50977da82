//! What solvers may do with vectors, wherever those lie.

use sinoray_core::{Error, Result};

/// The steps of one call of [`Space::denoise`].
pub(crate) const DENOISING_STEPS: usize = 10;

/// A contiguous stack of f32.
pub trait Vector {
    /// Slices, rows and columns.
    fn shape(&self) -> [usize; 3];
}

/// What a vector is multiplied by.
pub enum Factor<'a, V> {
    Constant(f32),
    /// `sign · (top / bottom)²` of each slice's own norms, or 0 where `bottom` is.
    SquaredRatio {
        sign: f32,
        top: &'a V,
        bottom: &'a V,
    },
    /// A constant times a weight for each value. Weights of one slice serve all slices.
    Each(f32, &'a V),
}

impl<V: Vector> Factor<'_, V> {
    pub(crate) fn check(&self, shape @ [slices, rows, columns]: [usize; 3]) -> Result<()> {
        match self {
            Self::Constant(_) => Ok(()),
            Self::SquaredRatio { top, bottom, .. } => {
                check_shape(*top, [slices, 1, 1]).and(check_shape(*bottom, [slices, 1, 1]))
            }
            Self::Each(_, weights) => {
                check_shape(*weights, [1, rows, columns]).or(check_shape(*weights, shape))
            }
        }
    }
}

pub(crate) fn check_shape(vector: &impl Vector, expected: [usize; 3]) -> Result<()> {
    sinoray_core::limits::check_shape("a solver's vector", &expected, &vector.shape())
}

pub(crate) fn out_of_scratch() -> Error {
    Error::invalid("a solver's scratch memory", "enough for its vectors", "less")
}

/// `cuda/vectors.cu` has the same order.
#[derive(Clone, Copy, Debug)]
pub enum Curve {
    Identity,
    Reciprocal,
    Exponential,
}

/// The function `curve(clamp(value + offset))`.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    pub offset: f32,
    pub bounds: [f32; 2],
    pub curve: Curve,
}

impl Map {
    pub fn constant(value: f32) -> Self {
        Self { offset: 0.0, bounds: [value; 2], curve: Curve::Identity }
    }

    pub fn at_least(least: f32) -> Self {
        Self { offset: 0.0, bounds: [least, f32::INFINITY], curve: Curve::Identity }
    }
}

/// The problem of minimising `½‖image − noisy‖² + weight · TV(image)`, with no value below `least`.
#[derive(Clone, Copy, Debug)]
pub struct Denoising {
    pub weight: f32,
    pub least: f32,
}

impl Denoising {
    /// The gradient's squared norm is at most 4 for each dimension.
    pub(crate) fn step(&self, slices: usize) -> f32 {
        let dimensions = if slices > 1 { 3.0 } else { 2.0 };
        1.0 / (4.0 * dimensions * self.weight)
    }
}

/// Vectors that are cut from scratch memory, and arithmetic on them. On a GPU, all but [`read`](Self::read) only
/// queues work. No result depends on the number of threads.
pub trait Space {
    type Vector: Vector;

    /// The floats of a field for each voxel of its image.
    const FIELD_FLOATS: usize;

    fn zeros(&mut self, shape: [usize; 3]) -> Result<Self::Vector>;

    /// Sets `y` to `a·x + b·y`.
    fn combine(
        &self,
        a: Factor<'_, Self::Vector>,
        x: &Self::Vector,
        b: Factor<'_, Self::Vector>,
        y: &mut Self::Vector,
    ) -> Result<()>;

    fn map(&self, map: Map, values: &mut Self::Vector) -> Result<()>;

    /// Writes the Euclidean norm of each slice into a vector of `slices × 1 × 1`.
    fn norms(&self, values: &Self::Vector, norms: &mut Self::Vector) -> Result<()>;

    /// Takes some of Chambolle's projected steps. `field` is his dual variable, from [`field`](Self::field), and
    /// the next call goes on from it.
    fn denoise(
        &self,
        denoising: Denoising,
        noisy: &Self::Vector,
        field: &mut Self::Vector,
        image: &mut Self::Vector,
    ) -> Result<()>;

    fn read(&self, values: &Self::Vector) -> Result<Vec<f32>>;

    fn write(&self, values: &[f32], into: &mut Self::Vector) -> Result<()>;

    fn field(&mut self, [slices, rows, columns]: [usize; 3]) -> Result<Self::Vector> {
        self.zeros([slices, rows, Self::FIELD_FLOATS * columns])
    }

    fn copy_of(&mut self, values: &Self::Vector) -> Result<Self::Vector> {
        let mut copy = self.zeros(values.shape())?;
        self.add(1.0, values, &mut copy)?;
        Ok(copy)
    }

    /// Adds `a·x` to `y`.
    fn add(&self, a: f32, x: &Self::Vector, y: &mut Self::Vector) -> Result<()> {
        self.combine(Factor::Constant(a), x, Factor::Constant(1.0), y)
    }

    /// The norm of each slice, as a new vector.
    fn norms_of(&mut self, values: &Self::Vector) -> Result<Self::Vector> {
        let mut norms = self.zeros([values.shape()[0], 1, 1])?;
        self.norms(values, &mut norms)?;
        Ok(norms)
    }
}
