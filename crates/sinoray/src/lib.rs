//! Tomographic reconstruction by filtered backprojection, a Fourier method or iteration, on an
//! NVIDIA GPU if there is one and on the CPU otherwise.
//!
//! ```
//! use sinoray::{Geometry, Plan, phantom::Phantom};
//!
//! let geometry = Geometry::builder(180, 128).center(61.3).build()?; // views, columns
//! let sinogram = Phantom::disc(40.0).sinogram(&geometry);
//! let plan = Plan::new(geometry)?;
//! let slice = plan.slice(&sinogram)?;
//! assert!((slice[[64, 64]] - 1.0).abs() < 0.01);
//! # Ok::<(), sinoray::Error>(())
//! ```
//!
//! A [`Geometry`] describes the scan and the output grid. A [`Plan`] holds the tables, FFT plans and
//! buffers for it, so build one and use it for every slice:
//!
//! | Data | Call |
//! |---|---|
//! | One sinogram, `views × columns` | [`Plan::slice`], [`Plan::slice_into`] |
//! | A stack, `slices × views × columns` | [`Plan::stack`], [`Plan::stack_into`] |
//! | A stack on the GPU | [`Plan::stack_on_device`] |
//! | More than fits in memory | [`Plan::stream`] |
//!
//! For a cone beam or laminography, start with a [`VolumeGeometry`] and [`Plan::for_volume`]. The calls for stacks
//! then take all detector rows, and give all slices.
//!
//! A stack is many times faster than its slices one by one, because tensor cores share the
//! interpolation weights among them. [`Projector`] goes the other way, from slices to sinograms,
//! and an [`Operation`] projects or corrects stacks of any size. The `files` module goes from a scan
//! on disk to a volume on disk.

mod algorithm;
mod builder;
mod convergence;
mod engine;
mod operation;
pub mod phantom;
mod pinned;
mod plan;
mod report;
mod resources;
mod sampling;
mod stream;

#[cfg(feature = "files")]
#[doc(hidden)]
pub mod arrays;
#[cfg(feature = "files")]
mod axis;
#[cfg(feature = "files")]
mod checks;
#[cfg(feature = "files")]
mod estimates;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "files")]
mod levels;
#[cfg(feature = "files")]
mod misalignment;
#[cfg(feature = "files")]
mod open;
#[cfg(feature = "files")]
mod options;
#[cfg(feature = "files")]
mod plausibility;
#[cfg(feature = "files")]
mod quality;
#[cfg(feature = "files")]
mod recipe;
#[cfg(feature = "files")]
mod watcher;

pub use algorithm::{Method, Precision};
pub use builder::PlanBuilder;
pub use convergence::Convergence;
pub use half::f16;
pub use ndarray;
pub use operation::{Operation, correct};
pub use pinned::PinnedArray;
pub use plan::Plan;
pub use report::{Report, Stages};
pub use resources::{Backend, Resources};
pub use sinoray_backproject::Kernel;
pub use sinoray_core::{
    Cancel, Compat, Complex, DeviceError, Error, Filter, Geometry, GeometryBuilder, Layout, Memory,
    NonFinite, Padding, Result, Sample, SampleType, Unit, VolumeBuilder, VolumeGeometry, Wedge, Window,
    even_angles, limits,
};
pub use sinoray_fourier::{Nufft, NufftBuilder, Projector};
#[doc(hidden)]
pub use sinoray_prep::Noise;
pub use sinoray_prep::{
    Alignment, AlignmentEstimate, AlignmentFinder, AxisEstimate, AxisFinder, CenterEstimate, CenterFinder,
    Correction, Domain, Reduction, References, Step,
};
pub use stream::{Block, Job, Progress, Sink, Source};

/// GPUs and their memory.
pub mod device {
    #[doc(hidden)]
    pub use sinoray_device::check_cufft;
    pub use sinoray_device::{
        Capabilities, Device, DeviceBuffer, DeviceInfo, DeviceSlice, DeviceStack, MemoryUse, cufft_version,
        devices, driver_version,
    };
}
