//! `sinoray._native`. The Python package beside it checks and reshapes arrays, and is the only caller.

mod arrays;
mod autograd;
mod corrections;
mod dlpack;
mod doctor;
mod errors;
mod files;
mod fourier;
mod gpu_memory;
mod options;
mod plan;
mod running;
mod view;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::autograd::{GpuPair, fbp_factors};
    #[pymodule_export]
    use crate::corrections::{Correction, Series, bands, find_center, open_beam};
    #[pymodule_export]
    use crate::dlpack::read_dlpack;
    #[pymodule_export]
    use crate::doctor::{Noise, check, noise, noise_of_file, settle, settle_file, sweep, sweep_values};
    #[pymodule_export]
    use crate::files::{batch, find_center_of_file, merge, read_scan, reconstruct};
    #[pymodule_export]
    use crate::fourier::{Nufft, Projector};
    #[pymodule_export]
    use crate::gpu_memory::{GpuMemory, gpu_holding, wait_for_writer};
    #[pymodule_export]
    use crate::options::{OptionRow, option_table};
    #[pymodule_export]
    use crate::plan::{Filter, Geometry, Plan};
    #[pymodule_export]
    use crate::view::Viewer;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn remember_process(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::running::is_forked();
        Ok(())
    }

    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| sinoray_cli::run(arguments))
    }
}
