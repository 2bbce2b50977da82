//! Estimates, checks and sweeps.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sinoray::files::{self, Center, CheckFiles, Lamino, OpenScan, Options, Shifts, Sweep, Tilt};

use crate::arrays;
use crate::errors::raise;
use crate::options::PyOptions;
use crate::running::{Listener, watch};

/// The options that estimates give numbers for.
fn numbers_of<'py>(py: Python<'py>, settled: &Options) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    if let Some(Center::At(center)) = settled.center {
        fields.set_item("center", center)?;
    }
    if let Some(Tilt::Degrees(degrees)) = settled.tilt {
        fields.set_item("tilt", degrees)?;
    }
    if let Some(Shifts::Given(shifts)) = &settled.shifts {
        fields.set_item("shifts", &shifts[..])?;
    }
    if let Some(Lamino::Degrees(degrees)) = settled.lamino {
        fields.set_item("lamino", degrees)?;
    }
    if let Some(reverse) = settled.reverse {
        fields.set_item("reverse", reverse)?;
    }
    if let Some(threshold) = settled.outliers {
        fields.set_item("outliers", threshold)?;
    }
    Ok(fields)
}

#[pyfunction]
pub fn settle<'py>(
    py: Python<'py>,
    sinograms: &Bound<'_, PyAny>,
    angles: Option<Vec<f64>>,
    options: PyOptions,
    listener: Listener,
) -> PyResult<Bound<'py, PyDict>> {
    let settled = arrays::inspect(py, sinograms, &listener, |stack, _, watcher| {
        sinoray::arrays::settle(stack, angles, &options.0, watcher)
    })?;
    numbers_of(py, &settled)
}

#[pyfunction]
pub fn settle_file(
    py: Python<'_>,
    input: PathBuf,
    options: PyOptions,
    listener: Listener,
) -> PyResult<Bound<'_, PyDict>> {
    let settled = watch(py, None, &listener, |watcher, _| {
        OpenScan::open(&input, &options.0, watcher)?.settle(&options.0, watcher)
    })?;
    numbers_of(py, &settled)
}

#[pyclass(frozen)]
pub struct Noise(pub sinoray::Noise);

#[pyfunction]
pub fn noise(
    py: Python<'_>,
    integrals: &Bound<'_, PyAny>,
    options: PyOptions,
    listener: Listener,
) -> PyResult<Option<Noise>> {
    arrays::inspect(py, integrals, &listener, |stack, _, _| sinoray::arrays::noise(stack, &options.0))
        .map(|noise| noise.map(Noise))
}

#[pyfunction]
pub fn noise_of_file(
    py: Python<'_>,
    input: PathBuf,
    options: PyOptions,
    listener: Listener,
) -> PyResult<Option<Noise>> {
    watch(py, None, &listener, |watcher, _| {
        OpenScan::open(&input, &options.0, watcher)?.noise(&options.0, watcher)
    })
    .map(|noise| noise.map(Noise))
}

#[pyfunction]
pub fn check(
    py: Python<'_>,
    input: PathBuf,
    report: Option<PathBuf>,
    config: Option<PathBuf>,
    options: PyOptions,
    listener: Listener,
) -> PyResult<Bound<'_, PyDict>> {
    let mut files = CheckFiles::default();
    files.report = report;
    files.config = config;
    let found = watch(py, None, &listener, |watcher, _| files::check(&input, &options.0, &files, watcher))?;
    let findings = found
        .findings
        .into_iter()
        .map(|one| (one.code.name(), one.message, one.confidence.name(), one.option, one.value));
    let fields = PyDict::new(py);
    fields.set_item("findings", Vec::from_iter(findings))?;
    fields.set_item("center", found.center)?;
    fields.set_item("center_error", found.center_error)?;
    fields.set_item("tilt_degrees", found.tilt_degrees)?;
    fields.set_item("tilt_error", found.tilt_error)?;
    fields.set_item("lamino_degrees", found.lamino_degrees)?;
    fields.set_item("rows", <(_, _)>::from(found.rows))?;
    fields.set_item("noise", found.noise)?;
    fields.set_item("resolution", found.resolution)?;
    Ok(fields)
}

#[pyfunction]
pub fn sweep_values(text: &str) -> PyResult<Vec<String>> {
    Sweep::values(text).map_err(raise)
}

/// Each trial's value, file and sharpness.
type Trials = Vec<(String, PathBuf, f64)>;

/// Also returns the contact sheet and the crops.
#[pyfunction]
pub fn sweep(
    py: Python<'_>,
    input: PathBuf,
    name: String,
    values: Vec<String>,
    options: PyOptions,
    listener: Listener,
) -> PyResult<(Trials, PathBuf, PathBuf)> {
    let made =
        watch(py, None, &listener, |watcher, _| files::sweep(&input, &name, &values, &options.0, watcher))?;
    let trials = made.trials.into_iter().map(|trial| (trial.value, trial.path, trial.sharpness));
    Ok((trials.collect(), made.contact_sheet, made.crops))
}
