//! The mathematics that every part of sinoray shares: geometry, view weights, filter responses,
//! sample types and errors. Most users want the `sinoray` crate, which re-exports these.

mod cancel;
mod error;
mod filter;
mod geometry;
pub mod limits;
#[doc(hidden)]
pub mod memory;
mod named;
#[doc(hidden)]
pub mod repair;
mod sample;
#[doc(hidden)]
pub mod sync;
mod warning;
#[doc(hidden)]
pub mod wording;

pub use cancel::Cancel;
pub use error::{DeviceError, Error, Memory, Result};
pub use filter::{Filter, Padding, Response, Window, padded_length};
pub use geometry::{
    Blend, Compat, FanRay, Geometry, GeometryBuilder, Ray, RowWeights, SolverGrid, Unit, View, ViewMatrix,
    VolumeBuilder, VolumeGeometry, Wedge, even_angles,
};
pub use repair::NonFinite;
pub use rustfft::num_complex::Complex;
pub use sample::{ExhaustiveSampleType, Layout, Sample, SampleType};
pub use warning::{Remark, Warning, WarningCode};
