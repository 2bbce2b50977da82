//! Corrections and the axis finder, on arrays.

use pyo3::prelude::*;
use sinoray::arrays::{Origin, ReducedSeries};
use sinoray::{Operation, Reduction};

use crate::arrays::{self, with_view};
use crate::errors::raise;
use crate::options::PyOptions;
use crate::running::{Listener, run};

/// Frames that were taken together: the median of flats, or the mean of darks.
#[pyclass(frozen)]
pub struct Series(ReducedSeries);

#[pymethods]
impl Series {
    #[new]
    fn new(
        py: Python<'_>,
        frames: &Bound<'_, PyAny>,
        median: bool,
        position: f64,
        first_number: usize,
    ) -> PyResult<Self> {
        let reduction = if median { Reduction::Median } else { Reduction::Mean };
        with_view!(frames, frames => run(py, None, |_| sinoray::arrays::reduce(frames, reduction, position, first_number))).map(Self)
    }
}

/// A `sinoray._normalising.Origin`.
#[derive(FromPyObject)]
struct PyOrigin {
    exposures: Option<Vec<f32>>,
    angles: Option<Vec<f64>>,
    band: Option<[usize; 2]>,
}

#[pyclass(frozen)]
pub struct Correction {
    correction: sinoray::Correction,
    options: PyOptions,
    #[pyo3(get)]
    shape: (usize, usize, usize),
}

#[pymethods]
impl Correction {
    #[new]
    fn new(
        py: Python<'_>,
        raw: &Bound<'_, PyAny>,
        flats: Vec<Py<Series>>,
        darks: Vec<Py<Series>>,
        origin: PyOrigin,
        options: PyOptions,
        listener: Listener,
    ) -> PyResult<Self> {
        let PyOrigin { exposures, angles, band } = origin;
        let [flats, darks] =
            [flats, darks].map(|all| all.iter().map(|series| series.get().0.clone()).collect());
        let (correction, shape) = arrays::inspect(py, raw, &listener, |raw, _, watcher| {
            let correction = sinoray::arrays::correction(
                raw,
                flats,
                darks,
                Origin { exposures, angles, band },
                &options.0,
                watcher,
            )?;
            let shape = correction.output_shape(raw.shape(), 0)?;
            Ok((correction, shape))
        })?;
        Ok(Self { correction, options, shape: shape.into() })
    }

    fn run(
        &self,
        py: Python<'_>,
        raw: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        listener: Listener,
    ) -> PyResult<arrays::HeldBytes> {
        // Only now is it known where the work runs: raw data follows an output that is on a GPU.
        let operation = arrays::inspect(py, raw, &listener, |raw, device, _| {
            Operation::correction(
                &self.correction,
                raw.shape(),
                &sinoray::arrays::resources(&self.options.0, device)?,
            )
        })?;
        arrays::apply(py, &operation, raw, output, &listener)
    }
}

#[pyfunction]
pub fn find_center(
    py: Python<'_>,
    sinograms: &Bound<'_, PyAny>,
    angles: Option<Vec<f64>>,
    options: PyOptions,
    listener: Listener,
) -> PyResult<f64> {
    arrays::inspect(py, sinograms, &listener, |stack, _, watcher| {
        sinoray::arrays::find_center(stack, angles, &options.0, watcher)
    })
}

/// Each band's first row, its end and its wanted slices.
#[pyfunction]
pub fn bands(
    detector_shape: [usize; 3],
    rows: Vec<usize>,
    options: PyOptions,
) -> PyResult<Vec<(usize, usize, Vec<usize>)>> {
    let bands = sinoray::arrays::bands(detector_shape, &rows, &options.0).map_err(raise)?;
    Ok(bands.into_iter().map(|band| (band.rows.start, band.rows.end, band.slices)).collect())
}

#[pyfunction]
pub fn open_beam(py: Python<'_>, middle_row: &Bound<'_, PyAny>, listener: Listener) -> PyResult<f32> {
    arrays::inspect(py, middle_row, &listener, |row, _, watcher| sinoray::arrays::open_beam(row, watcher))
}
