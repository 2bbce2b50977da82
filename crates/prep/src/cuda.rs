//! Running a correction, and reducing frames, on a GPU.
#![allow(unsafe_code, reason = "launches the kernels of cuda/correct.cu")]

use std::ops::Range;

use ndarray::{Array2, ArrayView3, ArrayViewMut3};
use sinoray_core::limits::{check_count, check_shape};
use sinoray_core::{Error, Result, Sample};
use sinoray_device::{
    Device, DeviceBuffer, DeviceSlice, DeviceStack, Function, Launch, Stream, args, embed_ptx,
};

use crate::alignment::{CudaResampling, ResampledRows};
use crate::outcome::{Clock, Outcome, Tally};
use crate::passes::{CorrectionPass, PassRows};
use crate::references::Mix;
use crate::steps::CudaStep;
use crate::{Correction, Reduction, References};

const THREADS: usize = 256;
/// The most blocks along a grid's second axis.
const MAX_SLICES: usize = 65_535;

/// `Reference` of `cuda/correct.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ReferenceArg {
    frames: u64,
    mixes: u64,
    frame_stride: i64,
}

/// `Correction` of `cuda/correct.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct CorrectionArg {
    darks: ReferenceArg,
    flats: ReferenceArg,
    exposures: u64,
    floors: u64,
    bin: i32,
    exponential: i32,
    transmission: i32,
    logarithm: i32,
    counted: [i32; 2],
    air: [i32; 2],
}

struct DeviceReferences {
    pixels: DeviceBuffer<f32>,
    mixes: DeviceBuffer<Mix>,
    frame_length: usize,
}

impl DeviceReferences {
    /// Uploads the frames, if there are any, and how each of so many views mixes them.
    fn upload(device: Device, references: Option<&References>, views: usize) -> Result<Option<Self>> {
        let Some(references) = references else { return Ok(None) };
        let mixes: Vec<_> = (0..views).map(|view| references.mix(view)).collect();
        Ok(Some(Self {
            pixels: DeviceBuffer::from_host(device, &references.pixels)?,
            mixes: DeviceBuffer::from_host(device, &mixes)?,
            frame_length: references.frame_length(),
        }))
    }
}

impl ReferenceArg {
    /// Points at one pixel of the first frame. Without references it is null, which the kernel tests for.
    fn new(references: Option<&DeviceReferences>, first_pixel: usize) -> Self {
        let Some(references) = references else { return Self::default() };
        Self {
            frames: references.pixels.address() + (size_of::<f32>() * first_pixel) as u64,
            mixes: references.mixes.address(),
            frame_stride: references.frame_length as i64,
        }
    }
}

struct CudaPass {
    pass: CorrectionPass,
    flats: Option<DeviceReferences>,
    darks: Option<DeviceReferences>,
    exposures: Option<DeviceBuffer<f32>>,
    /// `None` for the last pass, which writes the output.
    array: Option<DeviceBuffer<f32>>,
    steps: Vec<Box<dyn CudaStep>>,
}

impl CudaPass {
    /// Prepares a pass that makes an array of this shape, or with fewer rows.
    fn new(device: Device, pass: CorrectionPass, shape: [usize; 3]) -> Result<Self> {
        let flats = DeviceReferences::upload(device, pass.pointwise.flats.as_ref(), shape[1])?;
        let darks = DeviceReferences::upload(device, pass.pointwise.darks.as_ref(), shape[1])?;
        let exposures = match &pass.pointwise.exposures {
            Some(exposures) => Some(DeviceBuffer::from_host(device, exposures)?),
            None => None,
        };
        let array =
            if pass.is_last { None } else { Some(DeviceBuffer::new(device, pass.array_length(shape))?) };
        let mut steps = Vec::new();
        for planned in &pass.steps {
            steps.push(planned.step.0.on_gpu(device, shape)?);
        }
        Ok(Self { pass, flats, darks, exposures, array, steps })
    }

    /// The conversion of raw rows of `raw_columns`, which begin at `first_row` of the reference frames.
    /// `floors` is the address of one floor for each row that the last pass makes.
    fn arg(&self, rows: &PassRows, first_row: usize, raw_columns: usize, floors: u64) -> CorrectionArg {
        let pointwise = &self.pass.pointwise;
        let first_pixel = (first_row + rows.made.start * pointwise.bin) * raw_columns;
        CorrectionArg {
            darks: ReferenceArg::new(self.darks.as_ref(), first_pixel),
            flats: ReferenceArg::new(self.flats.as_ref(), first_pixel),
            exposures: self.exposures.as_ref().map_or(0, DeviceBuffer::address),
            floors,
            bin: pointwise.bin as i32,
            exponential: pointwise.exponential.into(),
            transmission: pointwise.transmission.into(),
            logarithm: pointwise.logarithm.into(),
            counted: [rows.wanted.start, rows.wanted.end].map(|row| (row - rows.made.start) as i32),
            air: [pointwise.air.start as i32, pointwise.air.end as i32],
        }
    }
}

#[doc(hidden)]
impl Correction {
    /// The GPU memory that a [`CudaCorrection`] takes for raw rows of this shape.
    pub fn gpu_bytes(&self, raw: [usize; 3]) -> usize {
        // This much is for the tallies and the floors.
        let mut bytes = 64 + size_of::<f32>() * raw[0];
        for references in [&self.flats, &self.darks].into_iter().flatten() {
            bytes += size_of::<f32>() * references.pixels.len() + size_of::<Mix>() * raw[1];
        }
        if let Some(exposures) = &self.exposures {
            bytes += size_of::<f32>() * exposures.len();
        }
        let mut shape = raw;
        for pass in self.passes() {
            shape = pass.pointwise.output_shape(shape);
            bytes += size_of::<f32>() * pass.array_length(shape);
            for planned in &pass.steps {
                bytes += planned.step.0.gpu_bytes(shape);
            }
        }
        if self.alignment.is_some() {
            bytes += CudaResampling::bytes(shape);
        }
        bytes
    }
}

/// A [`Correction`] with its flats, darks and working memory on a GPU.
pub struct CudaCorrection {
    device: Device,
    correction: Correction,
    shape: [usize; 3],
    passes: Vec<CudaPass>,
    resampling: Option<CudaResampling>,
    function: Function,
    /// One for each pass.
    tallies: DeviceBuffer<Tally>,
    floors: DeviceBuffer<f32>,
}

impl CudaCorrection {
    /// Prepares for raw sinograms of `rows × views × columns`, or with fewer rows.
    pub fn new(device: Device, correction: &Correction, raw_shape: [usize; 3]) -> Result<Self> {
        correction.output_shape(raw_shape, 0)?;
        check_count("rows in one call", raw_shape[0], MAX_SLICES)?;
        let mut shape = raw_shape;
        let mut passes = Vec::new();
        for pass in correction.passes() {
            shape = pass.pointwise.output_shape(shape);
            passes.push(CudaPass::new(device, pass, shape)?);
        }
        let resampling =
            correction.alignment.as_ref().map(|alignment| alignment.resampling(correction.bin, shape[1]));
        Ok(Self {
            device,
            resampling: resampling
                .map(|resampling| CudaResampling::new(device, resampling, shape))
                .transpose()?,
            correction: correction.clone(),
            shape: raw_shape,
            function: Function::load(device, embed_ptx!("correct"), c"correct", 0)?,
            tallies: DeviceBuffer::new(device, passes.len())?,
            floors: DeviceBuffer::new(device, shape[0])?,
            passes,
        })
    }

    /// The twin of [`Correction::apply`]. The samples travel to the GPU in their own type.
    pub fn apply<'a, 'b, T: Sample>(
        &mut self,
        raw: impl Into<ArrayView3<'a, T>>,
        first_row: usize,
        output: impl Into<ArrayViewMut3<'b, f32>>,
    ) -> Result<u64> {
        let raw = raw.into();
        let output = output.into();
        let shape = self.correction.output_shape(raw.dim().into(), first_row)?;
        check_shape("the output", &shape, output.shape())?;
        self.device.with_copies(raw, output, |from, to| self.apply_on_device(from, first_row, to))
    }

    /// [`apply`](Self::apply) on device memory, into contiguous sinograms. Whatever writes the
    /// input must have finished; the output is complete on return.
    pub fn apply_on_device<'a>(
        &mut self,
        raw: DeviceStack<'_>,
        first_row: usize,
        output: impl Into<DeviceSlice<'a, f32>>,
    ) -> Result<u64> {
        let slices = self.correction.output_shape(raw.shape(), first_row)?[0];
        let stream = Stream::new(self.device)?;
        Ok(self.run(&stream, raw, first_row, 0..slices, output.into())?.repaired)
    }

    /// Makes the `wanted` rows of the result, the others being their margin, and waits.
    #[doc(hidden)]
    pub fn run(
        &mut self,
        stream: &Stream,
        raw: DeviceStack<'_>,
        first_row: usize,
        wanted: Range<usize>,
        output: DeviceSlice<'_, f32>,
    ) -> Result<Outcome> {
        let [slices, views, columns] = self.correction.output_shape(raw.shape(), first_row)?;
        let [max_rows, planned_views, raw_columns] = self.shape;
        check_shape(
            "the raw rows",
            &[max_rows.min(raw.shape()[0]), planned_views, raw_columns],
            &raw.shape(),
        )?;
        check_count("wanted rows", wanted.end, slices)?;
        output.check(self.device, "samples in the output", wanted.len() * views * columns)?;
        self.device.check_owns(raw.device())?;
        stream.zero(self.tallies.as_slice())?;
        let floors = self.correction.floors(first_row, slices);
        stream.upload(&floors, self.floors.as_slice().slice(0..slices)?)?;
        let finished = self.correction.finished_rows(&wanted, slices);
        let finished_floors = self.floors.address() + (size_of::<f32>() * finished.start) as u64;
        let unaligned = match &self.resampling {
            Some(resampling) => resampling.source(finished.len())?,
            None => output,
        };
        let near_dark = self.correction.nearly_dead(first_row, wanted.clone(), views);
        let mut outcome = Outcome { near_dark, ..Outcome::default() };
        let mut from = raw;
        for (index, prepared) in self.passes.iter_mut().enumerate() {
            let tally = self.tallies.address() + (size_of::<Tally>() * index) as u64;
            let [all_rows, _, columns] = prepared.pass.pointwise.output_shape(from.shape());
            let rows = prepared.pass.rows(all_rows, slices, [&finished, &wanted]);
            let correction = prepared.arg(&rows, first_row, raw_columns, finished_floors);
            let CudaPass { pass, array, steps, .. } = prepared;
            let to = match array {
                Some(array) => array.as_slice().slice(0..all_rows * views * columns)?,
                None => unaligned,
            };
            let bin = pass.pointwise.bin;
            let source = from.slices(rows.made.start * bin..rows.made.end * bin)?;
            let launch = Launch { grid: [views, rows.made.len(), 1], threads: THREADS };
            outcome.times.measure(Clock::Normalise, || {
                // SAFETY: the arguments follow `correct`. `output_shape` has checked that the references and
                // the air columns cover the rows, each view has its mix and exposure, and `to` holds
                // the rows made, each of which has a floor in the pass that takes the logarithm.
                unsafe {
                    stream.launch(
                        self.function,
                        launch,
                        args![source.arg(), correction, to.address(), tally],
                    )?;
                }
                stream.synchronize()
            })?;
            for (planned, step) in pass.steps.iter().zip(steps) {
                let range = rows.for_step(planned);
                let part = to.slice(range.start * views * columns..range.end * views * columns)?;
                outcome.times.measure(planned.step.0.clock(), || {
                    step.enqueue(stream, part, range.len(), pass.domain)?;
                    stream.synchronize()
                })?;
            }
            from = DeviceStack::new(to, [rows.made.len(), views, columns])?;
        }
        if let Some(resampling) = &self.resampling {
            let rows = ResampledRows { first_raw_row: first_row, source: finished, wanted };
            outcome.times.measure(Clock::Align, || {
                resampling.enqueue(stream, &rows, output)?;
                stream.synchronize()
            })?;
        }
        let mut tallies = vec![Tally::default(); self.passes.len()];
        stream.download(self.tallies.as_slice(), &mut tallies)?;
        for (index, tally) in tallies.into_iter().enumerate() {
            outcome.add_pass(index, tally);
        }
        Ok(outcome)
    }
}

impl Reduction {
    /// The twin of [`apply`](Self::apply), for `frames × rows × columns` on a GPU.
    pub fn apply_on_device(self, frames: DeviceStack<'_>) -> Result<Array2<f32>> {
        let device = frames.device();
        let [_, rows, columns] = frames.shape();
        let is_median: i32 = match self {
            Self::Mean => 0,
            Self::Median => 1,
        };
        let function = Function::load(device, embed_ptx!("correct"), c"reduce", 0)?;
        let reduced = DeviceBuffer::<f32>::new(device, rows * columns)?;
        let launch = Launch { grid: [rows, columns.div_ceil(THREADS), 1], threads: THREADS };
        let stream = Stream::new(device)?;
        // SAFETY: the arguments follow `reduce`, which writes one value for each pixel of a frame.
        unsafe { stream.launch(function, launch, args![frames.arg(), is_median, reduced.address()])? };
        Array2::from_shape_vec((rows, columns), reduced.to_vec()?).map_err(Error::external)
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use sinoray_device::StackArg;
    use sinoray_device::abi::{assert_element, assert_parameter};

    use super::*;

    const SOURCE: &str = include_str!("../../../cuda/correct.cu");

    #[test]
    fn the_arguments_match_the_ptx() {
        assert_parameter::<StackArg>(embed_ptx!("correct"), &["correct", "reduce"], 0);
        assert_parameter::<CorrectionArg>(embed_ptx!("correct"), &["correct"], 1);
    }

    #[test]
    fn a_reference_and_its_mixes_match_the_cuda_source() {
        let offsets = [
            ("frames", offset_of!(ReferenceArg, frames)),
            ("mixes", offset_of!(ReferenceArg, mixes)),
            ("frame_stride", offset_of!(ReferenceArg, frame_stride)),
        ];
        assert_element::<ReferenceArg>(SOURCE, "Reference", &offsets);
        let offsets = [("frame", offset_of!(Mix, frame)), ("towards_next", offset_of!(Mix, towards_next))];
        assert_element::<Mix>(SOURCE, "Mix", &offsets);
    }

    #[test]
    fn a_tally_matches_the_cuda_source() {
        let offsets =
            [("unusable", offset_of!(Tally, unusable)), ("not_positive", offset_of!(Tally, not_positive))];
        assert_element::<Tally>(SOURCE, "Tally", &offsets);
    }
}
