//! Reconstruction, and the filter alone.

use pyo3::prelude::*;
use sinoray::arrays::Response;
use sinoray::device::Device;
use sinoray::{NonFinite, Operation};

use crate::arrays;
use crate::doctor::Noise;
use crate::errors::raise;
use crate::options::PyOptions;
use crate::running::{Listener, watch};

/// A `sinoray._geometry.Extras`.
#[derive(FromPyObject)]
pub struct Extras {
    angles: Option<Vec<f64>>,
    axis_shifts: Option<Vec<f64>>,
    slice_shape: Option<[usize; 2]>,
    centered: Option<bool>,
    scale: Option<f64>,
    slices: Option<usize>,
    rows: Option<usize>,
    depth: Option<usize>,
    vectors: Option<Vec<[f64; 12]>>,
}

impl From<Extras> for sinoray::arrays::Extras {
    fn from(extras: Extras) -> Self {
        let Extras { angles, axis_shifts, slice_shape, centered, scale, slices, rows, depth, vectors } =
            extras;
        Self { angles, axis_shifts, slice_shape, centered, scale, slices, rows, depth, vectors }
    }
}

#[pyclass(frozen)]
pub struct Geometry(pub sinoray::Geometry);

#[pymethods]
impl Geometry {
    #[new]
    fn new(shape: [usize; 2], extras: Extras, options: PyOptions) -> PyResult<Self> {
        let (geometry, _) =
            sinoray::arrays::geometry_and_filter(shape, extras.into(), None, &options.0).map_err(raise)?;
        Ok(Self(geometry))
    }

    #[getter]
    fn sinogram_shape(&self) -> (usize, usize) {
        self.0.sinogram_shape().into()
    }

    #[getter]
    fn slice_shape(&self) -> (usize, usize) {
        self.0.slice_shape().into()
    }

    #[getter]
    fn angles(&self) -> &[f64] {
        self.0.angles()
    }

    #[getter]
    fn center(&self) -> f64 {
        self.0.center()
    }

    #[getter]
    fn unit(&self) -> &'static str {
        self.0.unit().name()
    }
}

fn policy(repair: bool) -> NonFinite {
    if repair { NonFinite::Repair } else { NonFinite::Refuse }
}

pub fn gpu_numbers(devices: impl Iterator<Item = Device>) -> Vec<usize> {
    devices.map(|device| device.info().index).collect()
}

#[pyclass(frozen)]
pub struct Plan {
    plan: sinoray::Plan,
    #[pyo3(get)]
    geometry: Py<Geometry>,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(
        py: Python<'_>,
        shape: [usize; 2],
        extras: Extras,
        response: Response,
        repair: bool,
        options: PyOptions,
        listener: Listener,
    ) -> PyResult<Self> {
        let (geometry, plan) = watch(py, options.0.threads, &listener, |watcher, _| {
            sinoray::arrays::plan(shape, extras.into(), response, policy(repair), &options.0, watcher)
        })?;
        Ok(Self { plan, geometry: Py::new(py, Geometry(geometry.plane().clone()))? })
    }

    #[getter]
    fn method(&self) -> &'static str {
        self.plan.method().name()
    }

    #[getter]
    fn gpus(&self) -> Vec<usize> {
        gpu_numbers(self.plan.devices())
    }

    fn outputs_of(&self, inputs: usize) -> PyResult<usize> {
        self.plan.operation().outputs_of(inputs).map_err(raise)
    }

    fn run(
        &self,
        py: Python<'_>,
        input: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        listener: Listener,
    ) -> PyResult<arrays::HeldBytes> {
        arrays::apply(py, self.plan.operation(), input, output, &listener)
    }

    fn run_with_noise(
        &self,
        py: Python<'_>,
        input: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        noise: &Noise,
        listener: Listener,
    ) -> PyResult<arrays::HeldBytes> {
        arrays::apply_with_noise(py, self.plan.operation(), [input, output], Some(noise.0), &listener)
    }
}

#[pyclass(frozen)]
pub struct Filter(Operation);

#[pymethods]
impl Filter {
    /// `gpu` is the one that holds the data, if one does.
    #[new]
    fn new(
        py: Python<'_>,
        shape: [usize; 2],
        gpu: Option<usize>,
        response: Response,
        repair: bool,
        options: PyOptions,
        listener: Listener,
    ) -> PyResult<Self> {
        watch(py, None, &listener, |_, _| {
            let device = gpu.map(Device::open).transpose()?;
            sinoray::arrays::filtering(shape, response, policy(repair), &options.0, device).map(Self)
        })
    }

    fn run(
        &self,
        py: Python<'_>,
        input: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        listener: Listener,
    ) -> PyResult<arrays::HeldBytes> {
        arrays::apply(py, &self.0, input, output, &listener)
    }
}
