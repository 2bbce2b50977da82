//! A batched two-dimensional non-uniform FFT ([`Nufft`]), and what tomography makes of it:
//! forward projection ([`Projector`]) and the backprojection behind sinoray's Fourier method.
//! Each runs on the CPU or on a GPU.
//!
//! ```
//! use ndarray::{Array3, array};
//! use sinoray_fourier::{Complex, Nufft};
//!
//! let positions = array![[0.0, 0.0], [0.1, -0.37]]; // cycles a pixel, down and across
//! let nufft = Nufft::builder([32, 48], &positions).tolerance(1e-5).build()?;
//! let samples = nufft.forward(&Array3::from_elem((1, 32, 48), Complex::new(1.0, 0.0)))?;
//! assert!((samples[[0, 0]].re - 32.0 * 48.0).abs() < 0.02);
//! # Ok::<(), sinoray_fourier::Error>(())
//! ```

mod adjoint;
mod bins;
mod cpu;
mod cuda;
mod gridding;
mod host_bytes;
mod lines;
mod nufft;
mod pair;
mod projection;
mod projector;
mod window;

pub use cpu::CpuFourier;
pub use cuda::{CudaFourier, Footprint, FourierTables};
pub use host_bytes::HostBytes;
pub use nufft::{Nufft, NufftBuilder};
pub use num_complex::Complex;
pub use pair::{CpuPair, CudaPair, SharedPair, Way};
pub use projection::{CpuProjection, CudaProjection, read_pixels};
pub use projector::Projector;
pub use sinoray_core::{Error, Geometry, Result};

/// The most complex images that are gridded together, sharing the window's weights.
const MAX_LANES: usize = 4;

/// The lanes that this many complex images take: 1, 2 or 4.
fn lanes_for(images: usize) -> usize {
    images.next_power_of_two().min(MAX_LANES)
}

/// The most lanes that are of use for so many images and whose `bytes` fit the budget. It is at least one.
fn lanes_within(images: usize, budget: u64, bytes: impl Fn(usize) -> usize) -> usize {
    let fits = |&lanes: &usize| lanes <= lanes_for(images) && bytes(lanes) as u64 <= budget;
    [4, 2].into_iter().find(fits).unwrap_or(1)
}
