//! The only owner of CUDA resources in sinoray: contexts, streams, events, device and pinned
//! memory, textures, PTX modules and cuFFT plans.
//!
//! The driver and cuFFT are loaded at run time, so this builds and runs without CUDA; asking for
//! a GPU is then an error that says what is missing.
//!
//! Whatever queued work may still use waits for the GPU before it is released, and a copy to or
//! from host memory returns only when it is done. Device memory behaves like a `Cell`: it holds
//! plain numbers, and is written through shared references.
#![allow(unsafe_code, reason = "this crate is the boundary to CUDA")]

#[doc(hidden)]
pub mod abi;
mod clip;
mod cufft;
mod device;
mod driver;
mod fft;
mod foreign;
mod memory;
mod module;
mod peak_scan;
mod pinned;
mod row_fft;
mod runs;
mod stack;
mod staged;
mod stream;
mod tensor_map;
mod texture;

pub use clip::DeviceClip;
pub use cufft::{check_cufft, cufft_version};
pub use device::{Capabilities, Device, DeviceInfo, MemoryUse, devices};
pub use driver::driver_version;
pub use fft::{Direction, FftPlan};
pub use memory::{DeviceBuffer, DeviceSlice};
pub use module::{Arg, Function, Launch, Ptx};
pub use peak_scan::PeakScan;
pub use pinned::PinnedBuffer;
pub use row_fft::{RowFft, RowFftArg};
pub use runs::DeviceRuns;
pub use stack::{DeviceStack, StackArg};
pub use staged::{DeviceWeights, Staged, StagedArg, StagedLayout, WeightsArg};
pub use stream::{Event, Stream};
pub use tensor_map::TensorMap;
pub use texture::Texture;
