//! Forward projection and the NUFFT.

use std::sync::OnceLock;

use ndarray::{Axis, Ix2, Ix3};
use pyo3::prelude::*;
use sinoray::arrays::AnyGeometry;
use sinoray::{Backend, Complex, Error, Operation, Resources};

use crate::arrays::{self, on_gpu};
use crate::errors::raise;
use crate::options::PyOptions;
use crate::plan::{Extras, Geometry, gpu_numbers};
use crate::running::{Listener, run, watch};

/// Images between two looks at the cancel flag.
const IMAGES: usize = 16;

#[pyclass(frozen)]
pub struct Projector {
    operation: Operation,
    /// It has tables of its own, so it is made when it is first used.
    adjoint: OnceLock<Operation>,
    resources: Resources,
    threads: Option<usize>,
    is_of_volume: bool,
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
        let threads = options.0.threads;
        let ((geometry, operation), resources) = watch(py, threads, &listener, |watcher, _| {
            let projection = sinoray::arrays::projection(shape, extras.into(), &options.0, watcher)?;
            Ok((projection, sinoray::arrays::resources(&options.0, None)?))
        })?;
        Ok(Self {
            operation,
            adjoint: OnceLock::new(),
            resources,
            threads,
            is_of_volume: matches!(geometry, AnyGeometry::Volume(_)),
            geometry: Py::new(py, Geometry(geometry.plane().clone()))?,
        })
    }

    #[staticmethod]
    fn on_cpu(py: Python<'_>, geometry: Py<Geometry>) -> PyResult<Self> {
        let resources = Resources::new().backend(Backend::Cpu);
        let operation = run(py, None, |_| Operation::projection(&geometry.get().0, &resources))?;
        Ok(Self {
            operation,
            adjoint: OnceLock::new(),
            resources,
            threads: None,
            is_of_volume: false,
            geometry,
        })
    }

    #[getter]
    fn gpus(&self) -> Vec<usize> {
        gpu_numbers(self.operation.devices())
    }

    fn outputs_of(&self, inputs: usize) -> PyResult<usize> {
        self.operation.outputs_of(inputs).map_err(raise)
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

    fn adjoint(
        &self,
        py: Python<'_>,
        input: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        listener: Listener,
    ) -> PyResult<arrays::HeldBytes> {
        if self.is_of_volume {
            return Err(raise(Error::invalid(
                "the beam of an adjoint",
                "parallel and level",
                "a cone, or inclined",
            )));
        }
        let adjoint = match self.adjoint.get() {
            Some(adjoint) => adjoint,
            None => {
                let made =
                    run(py, self.threads, |_| Operation::adjoint(&self.geometry.get().0, &self.resources))?;
                self.adjoint.get_or_init(|| made)
            }
        };
        arrays::apply(py, adjoint, input, output, &listener)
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
