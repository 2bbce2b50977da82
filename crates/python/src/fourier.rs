//! Forward projection and the NUFFT.

use ndarray::{Axis, Ix2, Ix3};
use pyo3::prelude::*;
use sinoray::{Complex, Operation};

use crate::arrays::{self, on_gpu};
use crate::options::PyOptions;
use crate::plan::{Extras, Geometry, gpu_numbers};
use crate::running::{Listener, run, watch};

/// Images between two looks at the cancel flag.
const IMAGES: usize = 16;

#[pyclass(frozen)]
pub struct Projector {
    operation: Operation,
    #[pyo3(get)]
    geometry: Py<Geometry>,
}

#[pymethods]
impl Projector {
    #[new]
    fn new(
        py: Python<'_>,
        shape: [usize; 2],
        extras: Extras,
        options: PyOptions,
        listener: Listener,
    ) -> PyResult<Self> {
        let (geometry, operation) = watch(py, options.0.threads, &listener, |watcher, _| {
            sinoray::arrays::projection(shape, extras.into(), &options.0, watcher)
        })?;
        Ok(Self { operation, geometry: Py::new(py, Geometry(geometry))? })
    }

    #[getter]
    fn gpus(&self) -> Vec<usize> {
        gpu_numbers(self.operation.devices())
    }

    fn run(
        &self,
        py: Python<'_>,
        input: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        listener: Listener,
    ) -> PyResult<arrays::HeldBytes> {
        arrays::apply(py, &self.operation, input, output, &listener)
    }
}

#[pyclass(frozen)]
pub struct Nufft {
    nufft: sinoray::Nufft,
    threads: Option<usize>,
}

#[pymethods]
impl Nufft {
    #[new]
    fn new(
        py: Python<'_>,
        shape: [usize; 2],
        positions: &Bound<'_, PyAny>,
        tolerance: f64,
        weights: Option<&Bound<'_, PyAny>>,
        options: PyOptions,
        listener: Listener,
    ) -> PyResult<Self> {
        let positions = arrays::read::<f64, Ix2>(positions)?;
        let threads = options.0.threads;
        let mut builder = sinoray::Nufft::builder(shape, positions).tolerance(tolerance);
        if let Some(weights) = weights {
            builder = builder.weights(arrays::read::<f32, ndarray::Ix1>(weights)?.iter().copied());
        }
        Ok(Self {
            nufft: watch(py, threads, &listener, |_, _| {
                builder.on(sinoray::arrays::only_device(&options.0)?).build()
            })?,
            threads,
        })
    }

    #[getter]
    fn gpus(&self) -> Vec<usize> {
        gpu_numbers(self.nufft.device().into_iter())
    }

    fn forward(&self, py: Python<'_>, images: &Bound<'_, PyAny>, samples: &Bound<'_, PyAny>) -> PyResult<()> {
        if let Some([images, samples]) = on_gpu(images, samples)? {
            return run(py, None, |_| self.nufft.forward_on_device(images.complex()?, samples.complex()?));
        }
        let images = arrays::read::<Complex<f32>, Ix3>(images)?;
        let mut samples = arrays::write::<_, Ix2>(samples)?;
        run(py, self.threads, |cancel| {
            let mut parts =
                images.axis_chunks_iter(Axis(0), IMAGES).zip(samples.axis_chunks_iter_mut(Axis(0), IMAGES));
            parts.try_for_each(|(images, samples)| {
                cancel.check()?;
                self.nufft.forward_into(images, samples)
            })
        })
    }

    fn adjoint(&self, py: Python<'_>, samples: &Bound<'_, PyAny>, images: &Bound<'_, PyAny>) -> PyResult<()> {
        if let Some([samples, images]) = on_gpu(samples, images)? {
            return run(py, None, |_| self.nufft.adjoint_on_device(samples.complex()?, images.complex()?));
        }
        let samples = arrays::read::<Complex<f32>, Ix2>(samples)?;
        let mut images = arrays::write::<_, Ix3>(images)?;
        run(py, self.threads, |cancel| {
            let mut parts =
                samples.axis_chunks_iter(Axis(0), IMAGES).zip(images.axis_chunks_iter_mut(Axis(0), IMAGES));
            parts.try_for_each(|(samples, images)| {
                cancel.check()?;
                self.nufft.adjoint_into(samples, images)
            })
        })
    }
}
