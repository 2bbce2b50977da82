//! Ramp filtering of sinograms: [`CudaFilter`] on a GPU, and its twin [`CpuFilter`].
//!
//! ```
//! use ndarray::Array3;
//! use sinoray_filter::{Compat, CpuFilter, Filter, NonFinite, Window};
//!
//! let sinograms = Array3::<f32>::ones((2, 90, 64));
//! let mut filtered = Array3::zeros(sinograms.dim());
//! let filter = CpuFilter::new(&Filter::new(Window::Hann), [90, 64], Compat::default())?;
//! filter.apply(&sinograms, &mut filtered, NonFinite::Refuse)?;
//! assert!(filtered.iter().all(|value| value.abs() < 0.01));
//! # Ok::<(), sinoray_filter::Error>(())
//! ```

mod cpu;
mod cuda;

pub use cpu::CpuFilter;
pub use cuda::CudaFilter;
pub use sinoray_core::{Compat, Error, Filter, Geometry, NonFinite, Padding, Result, Window};
