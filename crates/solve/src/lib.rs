//! The solvers behind sinoray's iterative methods. They know nothing of tomography: each is written once, for a
//! [`Space`] of vectors and a linear [`Operator`] on it.
//!
//! This crate is a part of `sinoray`, and its interface is for that crate alone.
#![doc(hidden)]

mod gpu;
mod host;
mod least_squares;
mod problem;
mod space;
mod total_variation;

pub use gpu::{Gpu, GpuVector};
pub use host::{Host, HostVector};
pub use least_squares::{Cgls, Sirt};
pub use problem::{History, Operator, Preconditioner, Problem, Sizes};
pub use space::{Curve, Denoising, Factor, Map, Space, Vector};
pub use total_variation::{TotalVariation, largest_eigenvalue};
