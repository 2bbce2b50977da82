//! Backprojection of parallel rays and fans: [`CudaBackprojector`], and its twin [`CpuBackprojector`].
//!
//! Both take rows that are already filtered, or that are meant to stay unfiltered. They apply the
//! geometry's view weights, half-tomo multiply, scale and clip circle. Quantitative half-tomo needs
//! its weights before the filter, which the `sinoray` crate arranges.
//!
//! ```
//! use ndarray::Array3;
//! use sinoray_backproject::{CpuBackprojector, Geometry, NonFinite};
//!
//! let geometry = Geometry::builder(90, 64).build()?;
//! let mut slices = Array3::zeros((1, 64, 64));
//! let rows = Array3::<f32>::ones((1, 90, 64));
//! CpuBackprojector::new(&geometry, None)?.apply(&rows, &mut slices, NonFinite::Refuse)?;
//! assert!((slices[[0, 32, 32]] - std::f32::consts::PI).abs() < 1e-4);
//! # Ok::<(), sinoray_backproject::Error>(())
//! ```

mod cpu;
mod cuda;
mod kernel;

pub use cpu::CpuBackprojector;
pub use cuda::{CudaBackprojector, Pass, Variant};
pub use kernel::Kernel;
pub use sinoray_core::{Compat, Error, Geometry, NonFinite, Result};
