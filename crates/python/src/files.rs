//! Scans and volumes on disk.

use std::path::PathBuf;

use ndarray::Array3;
use numpy::IntoPyArray;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use sinoray::files::{self, BatchOptions, BatchScan, Call, OpenScan, ReferenceFrames, Scan, Summary};
use sinoray::{Cancel, Error, Layout, Result, Sample};
use sinoray_core::{memory, with_sample_type};

use crate::errors::raise;
use crate::options::PyOptions;
use crate::running::{Listener, run, watch};

/// The most bytes that are read between two looks at the cancel flag, unless a frame has more.
const PIECE_BYTES: usize = 16 << 20;

#[pyfunction]
pub fn reconstruct(
    py: Python<'_>,
    input: PathBuf,
    options: PyOptions,
    listener: Listener,
) -> PyResult<Bound<'_, PyDict>> {
    let summary = watch(py, None, &listener, |watcher, _| files::reconstruct(&input, &options.0, watcher))?;
    summary_fields(py, &summary)
}

/// Gives the fields of each scan, and the paths of the table and the page.
#[pyfunction]
pub fn batch<'py>(
    py: Python<'py>,
    inputs: Vec<PathBuf>,
    options: PyOptions,
    given: (bool, Option<PathBuf>, Option<PathBuf>),
    listener: Listener,
) -> PyResult<(Vec<Bound<'py, PyDict>>, PathBuf, PathBuf)> {
    let mut settings = BatchOptions::default();
    (settings.shared_window, settings.table, settings.report) = given;
    let done =
        watch(py, None, &listener, |watcher, _| files::batch(&inputs, &options.0, &settings, watcher))?;
    let fields_of = |scan: &BatchScan| {
        let fields = PyDict::new(py);
        fields.set_item("name", &scan.name)?;
        fields.set_item("input", &scan.input)?;
        fields.set_item("output", &scan.output)?;
        fields.set_item("status", scan.status())?;
        fields.set_item(
            "summary",
            scan.outcome.as_ref().ok().map(|summary| summary_fields(py, summary)).transpose()?,
        )?;
        fields.set_item("error", scan.outcome.as_ref().err())?;
        fields.set_item(
            "warning_codes",
            PyTuple::new(py, scan.warnings.iter().map(|warning| warning.code.name()))?,
        )?;
        fields.set_item("stands_out", PyTuple::new(py, &scan.stands_out)?)?;
        Ok(fields)
    };
    Ok((done.scans.iter().map(fields_of).collect::<PyResult<_>>()?, done.table, done.report))
}

fn summary_fields<'py>(py: Python<'py>, summary: &Summary) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("volumes", summary.volumes)?;
    fields.set_item("center", summary.center)?;
    fields.set_item("shape", <(_, _, _)>::from(summary.shape))?;
    fields.set_item("unit", summary.unit.name())?;
    fields.set_item("voxel_size_cm", summary.voxel_size_cm)?;
    fields.set_item("window", summary.window.map(<(_, _)>::from))?;
    fields.set_item("shard", summary.shard.map(<(_, _)>::from))?;
    fields.set_item("backend", summary.backend.name())?;
    fields.set_item("method", summary.method.name())?;
    fields.set_item("kernel", summary.kernel)?;
    fields.set_item("repaired", summary.report.repaired)?;
    fields.set_item("clamped", summary.clamped)?;
    fields.set_item("resumed", summary.resumed)?;
    fields.set_item("tilt_degrees", summary.tilt_degrees)?;
    if let Some(convergence) = &summary.report.convergence {
        fields.set_item("residuals", PyTuple::new(py, convergence.residuals())?)?;
        fields.set_item("last_change", convergence.last_change())?;
        fields.set_item("weight", convergence.weight())?;
    }
    fields.set_item("seconds", summary.elapsed.as_secs_f64())?;
    Ok(fields)
}

#[pyfunction]
pub fn merge(
    py: Python<'_>,
    output: PathBuf,
    overwrite: bool,
    listener: Listener,
) -> PyResult<(usize, usize, usize)> {
    Ok(watch(py, None, &listener, |watcher, _| files::merge(&output, overwrite, watcher))?.shape.into())
}

#[pyfunction]
pub fn find_center_of_file(
    py: Python<'_>,
    input: PathBuf,
    options: PyOptions,
    listener: Listener,
) -> PyResult<f64> {
    watch(py, None, &listener, |watcher, _| files::find_center(&input, &options.0, watcher))
        .map(|found| found.center)
}

/// The samples of some rows, as `rows × views × columns` but in memory as they are stored.
fn read_samples<T: Sample>(scan: &Scan, rows: &[usize], cancel: &Cancel) -> Result<Array3<T>> {
    use rayon::prelude::*;
    let sinograms = scan.sinograms();
    let [_, views, columns] = sinograms.shape();
    let by_view = sinograms.layout() == Layout::Projections;
    let mut samples =
        memory::zeros3(if by_view { [views, rows.len(), columns] } else { [rows.len(), views, columns] })?;
    let frame = samples.dim().1 * columns;
    let frames = (PIECE_BYTES / (frame * size_of::<T>())).max(1);
    samples
        .as_slice_mut()
        .expect("a new array is contiguous")
        .par_chunks_mut(frames * frame)
        .enumerate()
        .try_for_each(|(index, into)| {
            cancel.check()?;
            let part = index * frames..index * frames + into.len() / frame;
            if by_view {
                sinograms.read(rows, part, into)
            } else {
                sinograms.read(&rows[part], 0..views, into)
            }
        })?;
    Ok(if by_view { samples.permuted_axes([1, 0, 2]) } else { samples })
}

#[pyfunction]
pub fn read_scan(
    py: Python<'_>,
    input: PathBuf,
    options: PyOptions,
    listener: Listener,
) -> PyResult<Bound<'_, PyDict>> {
    let options = options.0.for_call(Call::ReadScan);
    let (open, rows) = watch(py, None, &listener, |watcher, _| {
        let open = OpenScan::open(&input, &options, watcher)?;
        let chosen = options.rows.unwrap_or_default();
        let count = open.scan().sinograms().shape()[0];
        let rows = chosen.indices(count);
        if rows.is_empty() {
            return Err(Error::usage("rows", format!("{chosen} picks none of the {count} rows")));
        }
        Ok((open, rows))
    })?;
    let scan = open.scan();
    let fields = PyDict::new(py);
    with_sample_type!(scan.sample_type(), T => {
        fields.set_item("sinograms", run(py, options.threads, |cancel| read_samples::<T>(scan, &rows, cancel))?.into_pyarray(py))?;
    });
    let read = |frames: &ReferenceFrames| {
        let each = |(series, (position, _))| {
            Ok((position, run(py, options.threads, |_| frames.read(series, &rows))?.into_pyarray(py)))
        };
        frames.series().into_iter().enumerate().map(each).collect::<PyResult<Vec<_>>>()
    };
    fields.set_item("flat_series", read(scan.flats())?)?;
    fields.set_item("dark_series", read(scan.darks())?)?;
    fields.set_item("angles", scan.angles().ok().map(|angles| angles.to_vec().into_pyarray(py)))?;
    fields.set_item("values", scan.values().ok().map(|values| values.name()))?;
    let adjustments = scan.adjustments();
    fields.set_item("exposures", adjustments.exposures.as_deref())?;
    fields.set_item("first_column", adjustments.columns.as_ref().map_or(0, |columns| columns.start))?;
    fields.set_item("rows", &rows)?;
    fields.set_item("detector_shape", <(_, _, _)>::from(scan.sinograms().shape()))?;
    fields.set_item("format", scan.format())?;
    fields.set_item("pixel_size_cm", options.pixel_size_cm(scan.metadata()))?;
    fields.set_item("energy_kev", scan.metadata().energy_kev)?;
    let beam = sinoray::arrays::stated_beam(&scan.metadata(), &options).map_err(raise)?;
    fields.set_item("distance_cm", beam.distance_cm)?;
    fields.set_item("beam", scan.metadata().beam.map(|beam| beam.name()))?;
    fields.set_item("source_distance_pixels", beam.source_distance_pixels)?;
    fields.set_item("center_row", scan.metadata().center_row)?;
    fields.set_item("half_tomo", scan.metadata().half_tomo)?;
    Ok(fields)
}
