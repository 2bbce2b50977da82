//! What `sinoray.torch` is made of: the matched pair on a caller's stream, and the factors of FBP.
#![allow(unsafe_code, reason = "borrows memory and a stream that belong to PyTorch")]

use ndarray::{Array1, Array2};
use numpy::IntoPyArray;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use sinoray::arrays::Response;
use sinoray::device::{Device, DeviceSlice};
use sinoray::{Complex, Filter, Result};
use sinoray_device::Stream;
use sinoray_fourier::{SharedPair, Way};

use crate::errors::raise;
use crate::options::PyOptions;
use crate::plan::Geometry;
use crate::running::run;

#[pyclass(frozen)]
pub struct GpuPair {
    device: Device,
    pair: SharedPair,
}

#[pymethods]
impl GpuPair {
    #[new]
    fn new(py: Python<'_>, geometry: &Geometry, gpu: usize) -> PyResult<Self> {
        run(py, None, |_| {
            let device = Device::open(gpu)?;
            Ok(Self { device, pair: SharedPair::new(device, &geometry.0)? })
        })
    }

    /// Each array is the address and the length of contiguous float32 on the pair's GPU.
    fn enqueue(
        &self,
        py: Python<'_>,
        is_adjoint: bool,
        input: (u64, usize),
        output: (u64, usize),
        stream: usize,
    ) -> PyResult<()> {
        let way = if is_adjoint { Way::Adjoint } else { Way::Forward };
        // SAFETY: the Python layer passes tensors of this GPU and its current stream. PyTorch reuses a tensor's memory
        // only for later work on that stream.
        let (stream, [input, output]) = unsafe {
            let borrow = |(address, length)| DeviceSlice::from_raw(self.device, address, length);
            (Stream::borrowed(self.device, stream), [input, output].map(borrow))
        };
        py.detach(|| self.pair.enqueue(&stream, way, input, output)).map_err(raise)
    }
}

/// FBP as steps that PyTorch can differentiate. Rows are multiplied by `before`, gathered from `sources`, filtered by
/// `response`, cut to the columns of `after` and multiplied by it, and go through the adjoint of `geometry`.
struct Factors {
    before: Array2<f32>,
    /// For each place of a padded row, its detector column. One past the last column stands for a zero.
    sources: Array1<i64>,
    /// At the frequencies of a real FFT that is not normalised.
    response: Option<Vec<Complex<f32>>>,
    after: Array2<f32>,
}

impl Factors {
    fn of(geometry: &sinoray::Geometry, filter: &Filter) -> Result<Self> {
        let weights = geometry.row_weights();
        let [views, columns] = weights.output_shape();
        let mut before = Array2::ones((views, columns));
        let mut after = Array2::from_elem((views, columns), geometry.gain());
        for (view, (before, after)) in before.outer_iter_mut().zip(after.outer_iter_mut()).enumerate() {
            weights.apply_before(view, before.into_slice().expect("a new array is contiguous"));
            weights.apply_after(view, after.into_slice().expect("a new array is contiguous"));
        }
        let detector = weights.detector();
        let response = filter.response(columns, geometry.compat())?;
        let source = |index: usize| {
            let wrap = if index < response.right_end(columns) { 0 } else { response.length };
            let column = response.padding.source(index as isize - wrap as isize, columns);
            column.filter(|column| detector.contains(column)).unwrap_or(detector.end) as i64
                - detector.start as i64
        };
        Ok(Self {
            before: before.slice_move(ndarray::s![.., detector.clone()]),
            sources: (0..response.length).map(source).collect(),
            response: response.spectrum.as_ref().map(|spectrum| spectrum[..=response.length / 2].to_vec()),
            after,
        })
    }
}

#[pyfunction]
pub fn fbp_factors<'py>(
    py: Python<'py>,
    shape: [usize; 2],
    extras: crate::plan::Extras,
    response: Response,
    options: PyOptions,
) -> PyResult<Bound<'py, PyDict>> {
    let (geometry, filter) =
        sinoray::arrays::geometry_and_filter(shape, extras.into(), response, &options.0).map_err(raise)?;
    let Factors { before, sources, response, after } = Factors::of(&geometry, &filter).map_err(raise)?;
    let clip = geometry
        .clip()
        .map(|(fill, spans)| (fill, Vec::from_iter(spans.iter().map(|span| (span.start, span.end)))));
    let fields = PyDict::new(py);
    fields.set_item("before", before.into_pyarray(py))?;
    fields.set_item("sources", sources.into_pyarray(py))?;
    fields.set_item("response", response.map(|response| response.into_pyarray(py)))?;
    fields.set_item("after", after.into_pyarray(py))?;
    fields.set_item("clip", clip)?;
    fields.set_item("geometry", Geometry(geometry.of_filtered_rows()))?;
    Ok(fields)
}
