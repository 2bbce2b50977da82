//! From raw frames to line integrals, on a GPU or the CPU: reducing flats and darks,
//! normalising, binning and the logarithm ([`Correction`]); bright spots, phase retrieval, blurs and
//! rings ([`Step`]); tilt and shifts ([`Alignment`], [`AlignmentFinder`]); and the rotation axis
//! ([`CenterFinder`], or [`AxisFinder`] if the beam spreads or is inclined).
//!
//! ```
//! use ndarray::Array3;
//! use sinoray_prep::{Correction, Reduction, References};
//!
//! // Frames are `frames × rows × columns`; raw sinograms are `rows × views × columns`.
//! let flat = Reduction::Median.apply(&Array3::from_elem((5, 2, 8), 1000u16))?;
//! let correction = Correction::counts(References::single(flat)?, None);
//! let mut integrals = Array3::zeros((2, 90, 8));
//! let repaired = correction.apply(&Array3::from_elem((2, 90, 8), 500u16), 0, &mut integrals)?;
//! assert_eq!((repaired, integrals[[0, 0, 0]]), (0, 2f32.ln()));
//! # Ok::<(), sinoray_core::Error>(())
//! ```

mod alignment;
mod axis;
mod beam;
mod center;
mod consistency;
mod correction;
mod cpu;
mod cuda;
mod fit;
mod noise;
mod outcome;
mod passes;
mod pointwise;
#[doc(hidden)]
pub mod projections;
mod reduction;
mod references;
mod statistics;
mod steps;
mod survey;
#[doc(hidden)]
pub mod symptoms;

pub use alignment::Alignment;
pub use axis::{AxisEstimate, AxisFinder};
pub use center::{BandMatch, CenterEstimate, CenterFinder};
pub use consistency::{AlignmentEstimate, AlignmentFinder};
pub use correction::Correction;
pub use cuda::CudaCorrection;
pub use noise::Noise;
pub use outcome::{Outcome, Times};
pub use reduction::Reduction;
pub use references::References;
pub use steps::{Domain, Step};
