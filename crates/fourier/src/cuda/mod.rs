//! The transforms on a GPU.
#![allow(unsafe_code, reason = "launches the kernels of cuda/gridding.cu, images.cu and lines.cu")]

mod bins;
mod ffts;
mod footprint;
mod grid;
mod lines;

use sinoray_device::Launch;

pub(crate) use self::bins::SplitBins;
pub use self::footprint::Footprint;
pub(crate) use self::grid::{CudaGrid, Images};
pub(crate) use self::lines::CudaLines;
pub use self::lines::{CudaFourier, FourierTables};

type Cell = [f32; 2];

const THREADS: usize = 256;

/// A thread for each of `items`.
fn flat(items: usize) -> Launch {
    Launch { grid: [items.div_ceil(THREADS), 1, 1], threads: THREADS }
}

/// A thread for each element of `lanes × rows × columns`.
fn by_rows(rows: usize, columns: usize, lanes: usize) -> Launch {
    Launch { grid: [rows, columns.div_ceil(THREADS), lanes], threads: THREADS }
}
