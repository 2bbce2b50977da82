//! The viewer, which serves on threads of its own.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ndarray::Ix2;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use sinoray_core::sync::lock;
use sinoray_core::with_sample_type;
use sinoray_view::{FrameKind, Serving};

use crate::arrays::{read, sample_type};
use crate::errors::raise;
use crate::options::PyOptions;
use crate::running::{Listener, watch};

#[pyclass(frozen)]
pub struct Viewer {
    #[pyo3(get)]
    url: String,
    /// `None` once it is closed. A call that is under way keeps it open until it returns.
    open: Mutex<Option<Arc<sinoray_view::Viewer>>>,
    /// The process that has its threads.
    process: u32,
}

impl Viewer {
    fn open(&self) -> PyResult<Arc<sinoray_view::Viewer>> {
        if self.process != std::process::id() {
            return Err(PyValueError::new_err("the viewer belongs to the process that started it"));
        }
        lock(&self.open).clone().ok_or_else(|| PyValueError::new_err("the viewer is closed"))
    }
}

#[pymethods]
impl Viewer {
    #[new]
    fn new(
        py: Python<'_>,
        input: Option<PathBuf>,
        options: PyOptions,
        given: (IpAddr, u16, bool, Option<usize>),
        listener: Listener,
    ) -> PyResult<Self> {
        let mut serving = Serving::default();
        (serving.host, serving.port, serving.follow, serving.planned) = given;
        let viewer = watch(py, None, &listener, |watcher, _| match &input {
            Some(input) => sinoray_view::Viewer::open(input, &options.0, &serving, watcher),
            None => sinoray_view::Viewer::for_frames(&options.0, &serving),
        })?;
        Ok(Self {
            url: viewer.url().into(),
            open: Mutex::new(Some(Arc::new(viewer))),
            process: std::process::id(),
        })
    }

    fn feed(&self, py: Python<'_>, frame: &Bound<'_, PyAny>, kind: &str, angle: Option<f64>) -> PyResult<()> {
        let kind = match kind {
            "projection" => FrameKind::Projection(angle),
            "flat" => FrameKind::Flat,
            "dark" => FrameKind::Dark,
            _ => {
                return Err(PyValueError::new_err(format!(
                    "kind: expected projection, flat or dark, but it is {kind:?}"
                )));
            }
        };
        let viewer = self.open()?;
        with_sample_type!(sample_type(frame)?, T => {
            let frame = read::<T, Ix2>(frame)?;
            py.detach(move || viewer.feed(kind, frame)).map_err(raise)
        })
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let viewer = self.open()?;
        py.detach(move || viewer.finish()).map_err(raise)
    }

    fn close(&self, py: Python<'_>) {
        if self.process == std::process::id() {
            let viewer = lock(&self.open).take();
            py.detach(move || drop(viewer));
        }
    }
}

impl Drop for Viewer {
    /// A forked child has none of the threads that closing waits for.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.open.get_mut().ok().and_then(Option::take));
        }
    }
}
