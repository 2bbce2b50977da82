//! Backprojection and projection where a slice and a detector row do not correspond: cone beams and laminography.
//!
//! Both directions are linear, and take their input as a [`Ring`] that holds some lines of some planes. So a
//! scan or a volume of any size can pass through in parts. The `sinoray` crate arranges that, and has the calls
//! that users want.
#![allow(missing_docs, reason = "every item serves the `sinoray` crate alone")]
#![doc(hidden)]

mod cpu;
mod cuda;
mod rays;
mod ring;

pub use cpu::{CpuBackprojection, CpuRayProjection, CpuSpread, WeightedRows};
pub use cuda::{CudaBackprojection, CudaRayProjection, CudaSpread, CudaWeighing, Footprint};
pub use rays::{Rays, Weighting};
pub use ring::Ring;
