//! The arrays that the Python layer hands over. Those of one call are all in the same place.
#![allow(unsafe_code, reason = "borrows memory that belongs to other libraries")]

use ndarray::{ArrayView, ArrayViewMut, Dimension, Ix3};
use numpy::{Element, PyArray, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use sinoray::arrays::{Stack, tell_of_samples};
use sinoray::device::{Device, DeviceSlice, DeviceStack};
use sinoray::files::Watcher;
use sinoray::{Complex, Job, Noise, Operation, Report, Result, SampleType};

use crate::errors::raise;
use crate::running::{Listener, watch};

/// `sinoray._gpu.OnGpu`, which keeps the memory alive and has waited for whatever writes it.
#[derive(Clone, FromPyObject)]
pub struct OnGpu {
    gpu: usize,
    address: u64,
    pub shape: Vec<usize>,
    /// In elements.
    strides: Vec<isize>,
    sample_type: String,
}

impl OnGpu {
    pub fn stack(&self) -> Result<DeviceStack<'_>> {
        let three = |length| sinoray_core::limits::check_shape("the dimensions", &[3], &[length]);
        three(self.shape.len()).and(three(self.strides.len()))?;
        let shape = [0, 1, 2].map(|axis| self.shape[axis]);
        let strides = [0, 1, 2].map(|axis| self.strides[axis]);
        // SAFETY: the array's own library gave its address, shape and strides, which the Python layer found aligned.
        unsafe {
            DeviceStack::from_raw(
                Device::open(self.gpu)?,
                self.address,
                self.sample_type.parse()?,
                shape,
                strides,
            )
        }
    }

    /// For an array that the Python layer found to be contiguous float32.
    pub fn floats(&self) -> Result<DeviceSlice<'_, f32>> {
        // SAFETY: as for `stack`.
        Ok(unsafe {
            DeviceSlice::from_raw(Device::open(self.gpu)?, self.address, self.shape.iter().product())
        })
    }

    /// Likewise for complex64.
    pub fn complex(&self) -> Result<DeviceSlice<'_, Complex<f32>>> {
        // SAFETY: as for `stack`.
        Ok(unsafe {
            DeviceSlice::from_raw(Device::open(self.gpu)?, self.address, self.shape.iter().product())
        })
    }
}

/// Both arrays of a call, if they are on a GPU.
pub fn on_gpu(input: &Bound<'_, PyAny>, output: &Bound<'_, PyAny>) -> PyResult<Option<[OnGpu; 2]>> {
    if input.is_instance_of::<PyUntypedArray>() {
        Ok(None)
    } else {
        Ok(Some([input.extract()?, output.extract()?]))
    }
}

pub fn sample_type(array: &Bound<'_, PyAny>) -> PyResult<SampleType> {
    let dtype = array.cast::<PyUntypedArray>()?.dtype();
    format!("{}{}", char::from(dtype.kind()), 8 * dtype.itemsize())
        .parse()
        .map_err(|error| PyTypeError::new_err(raise(error).to_string()))
}

pub fn read<'a, T: Element, D: Dimension + 'a>(array: &'a Bound<'_, PyAny>) -> PyResult<ArrayView<'a, T, D>> {
    // SAFETY: the array is held and aligned, and shares no element with the call's output. As in NumPy
    // itself, other threads are the caller's affair: rust-numpy's own check would refuse those that
    // write to interleaved parts of one array.
    Ok(unsafe { array.cast::<PyArray<T, D>>()?.as_array() })
}

pub fn write<'a, T: Element, D: Dimension + 'a>(
    array: &'a Bound<'_, PyAny>,
) -> PyResult<ArrayViewMut<'a, T, D>> {
    // SAFETY: as for `read`, and the Python layer found it writeable, with elements that do not overlap.
    Ok(unsafe { array.cast::<PyArray<T, D>>()?.as_array_mut() })
}

/// Evaluates `$body` with `$view` as a three-dimensional view of a NumPy array, in its own type.
macro_rules! with_view {
    ($array:expr, $view:ident => $body:expr) => {
        sinoray_core::with_sample_type!($crate::arrays::sample_type($array)?, T => {
            let $view = $crate::arrays::read::<T, ndarray::Ix3>($array)?;
            $body
        })
    };
}
pub(crate) use with_view;

/// The memory that an operation holds after a call, on the host and on all its GPUs.
pub type HeldBytes = (u64, u64);

/// Runs an operation from one array into another, wherever they are.
pub fn apply(
    py: Python<'_>,
    operation: &Operation,
    input: &Bound<'_, PyAny>,
    output: &Bound<'_, PyAny>,
    listener: &Listener,
) -> PyResult<HeldBytes> {
    apply_with_noise(py, operation, [input, output], None, listener)
}

/// The same, where the input is a part of a scan whose noise is known.
pub fn apply_with_noise(
    py: Python<'_>,
    operation: &Operation,
    [input, output]: [&Bound<'_, PyAny>; 2],
    noise: Option<Noise>,
    listener: &Listener,
) -> PyResult<HeldBytes> {
    let samples = input.getattr("shape")?.extract::<[usize; 3]>()?.iter().product();
    let finish = |report: Report, watcher: &mut Watcher<'_>| {
        tell_of_samples(&report, samples, watcher);
        (operation.held_host_bytes(), report.gpu_memory * operation.devices().count() as u64)
    };
    if let Some([input, output]) = on_gpu(input, output)? {
        return watch(py, None, listener, |watcher, cancel| {
            let job = Job::new().noise(noise).cancel(cancel.clone());
            Ok(finish(operation.stack_on_device_with(input.stack()?, output.floats()?, job)?, watcher))
        });
    }
    let output = write::<f32, Ix3>(output)?;
    with_view!(input, input => watch(py, None, listener, |watcher, cancel| {
        Ok(finish(operation.stack_with(input, output, Job::new().noise(noise).cancel(cancel.clone()))?, watcher))
    }))
}

/// Runs `work` on sinograms that it only takes samples of, wherever they are.
pub fn inspect<R: Send>(
    py: Python<'_>,
    sinograms: &Bound<'_, PyAny>,
    listener: &Listener,
    work: impl FnOnce(&dyn Stack, Option<Device>, &mut Watcher<'_>) -> Result<R> + Send,
) -> PyResult<R> {
    if sinograms.is_instance_of::<PyUntypedArray>() {
        return with_view!(sinograms, view => watch(py, None, listener, |watcher, _| work(&view, None, watcher)));
    }
    let sinograms: OnGpu = sinograms.extract()?;
    watch(py, None, listener, |watcher, _| {
        let stack = sinograms.stack()?;
        work(&stack, Some(stack.device()), watcher)
    })
}
