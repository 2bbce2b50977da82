//! Vectors in a GPU's memory, worked on by one stream.
#![allow(unsafe_code, reason = "launches the kernels of cuda/vectors.cu and denoise.cu")]

use std::ffi::CStr;
use std::ops::Range;

use sinoray_core::limits::check_count;
use sinoray_core::{Error, Result};
use sinoray_device::{DeviceClip, DeviceSlice, Function, Launch, Stream, args, embed_ptx};

use crate::space::{DENOISING_STEPS, check_shape, out_of_scratch};
use crate::{Denoising, Factor, Map, Space, Vector};

/// As in `cuda/vectors.cu`.
const THREADS: usize = 256;
const PER_THREAD: usize = 4;
const NORM_PIECES: usize = 128;
/// As in `cuda/denoise.cu`: the steps of a launch, a block's threads, and the rows and columns that it finishes.
const FUSED_STEPS: usize = 5;
const DENOISING_THREADS: usize = 384;
const TILE: [usize; 2] = [38, 22];
/// Images start on a line of the cache.
const ALIGNED_FLOATS: usize = 32;

pub struct GpuVector<'a> {
    values: DeviceSlice<'a, f32>,
    shape: [usize; 3],
}

impl<'a> GpuVector<'a> {
    pub fn values(&self) -> DeviceSlice<'a, f32> {
        self.values
    }

    fn slice_length(&self) -> usize {
        self.shape[1] * self.shape[2]
    }

    /// Threads for all its values.
    fn launch(&self) -> Launch {
        Launch {
            grid: [self.slice_length().div_ceil(THREADS * PER_THREAD), self.shape[0], 1],
            threads: THREADS,
        }
    }
}

impl Vector for GpuVector<'_> {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }
}

/// `Factor` of `cuda/vectors.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct FactorArg {
    top: u64,
    bottom: u64,
    each: u64,
    each_stride: i64,
    constant: f32,
}

impl Factor<'_, GpuVector<'_>> {
    fn arg(&self) -> FactorArg {
        match *self {
            Self::Constant(constant) => FactorArg { constant, ..FactorArg::default() },
            Self::SquaredRatio { sign, top, bottom } => FactorArg {
                top: top.values.address(),
                bottom: bottom.values.address(),
                constant: sign,
                ..FactorArg::default()
            },
            Self::Each(constant, weights) => FactorArg {
                each: weights.values.address(),
                each_stride: if weights.shape[0] == 1 { 0 } else { weights.slice_length() as i64 },
                constant,
                ..FactorArg::default()
            },
        }
    }
}

pub struct Gpu<'a> {
    stream: &'a Stream,
    free: DeviceSlice<'a, f32>,
    /// The partial sums of each slice's norm.
    pieces: DeviceSlice<'a, f64>,
}

impl<'a> Gpu<'a> {
    pub const MAX_SLICES: usize = 128;
    /// The scratch memory that it takes beside a solver's: for the norms, and to align 32 vectors.
    pub const OWN_FLOATS: usize = 2 * Self::MAX_SLICES * NORM_PIECES + 32 * ALIGNED_FLOATS;

    pub fn new(stream: &'a Stream, scratch: DeviceSlice<'a, u8>) -> Result<Self> {
        scratch.check(stream.device(), "bytes of scratch memory", scratch.len())?;
        let piece_bytes = size_of::<f64>() * Self::MAX_SLICES * NORM_PIECES;
        let pieces = scratch.slice(0..piece_bytes)?.cast()?;
        Ok(Self { stream, pieces, free: scratch.slice(piece_bytes..scratch.len())?.cast()? })
    }

    fn kernel(&self, name: &CStr) -> Result<Function> {
        Function::load(self.stream.device(), embed_ptx!("vectors"), name, 0)
    }

    /// Queues a copy of these slices, rows and columns, times `gain` within the clip circle.
    pub fn crop(
        &self,
        from: &GpuVector<'_>,
        part: [Range<usize>; 3],
        gain: f32,
        clip: &DeviceClip,
        to: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        if part.iter().zip(from.shape).any(|(range, length)| range.is_empty() || range.end > length) {
            return Err(Error::invalid("a crop", format!("within {:?}", from.shape), format!("{part:?}")));
        }
        let [slices, rows, columns] = part;
        let device = self.stream.device();
        to.check(device, "pixels in the output", slices.len() * rows.len() * columns.len())?;
        let first = slices.start * from.slice_length() + rows.start * from.shape[2] + columns.start;
        // SAFETY: the arguments follow `crop`. The part, the output and the spans were checked.
        unsafe {
            self.stream.launch(
                self.kernel(c"crop")?,
                Launch { grid: [rows.len(), slices.len(), 1], threads: THREADS },
                args![
                    from.values.slice(first..first + 1)?.address(),
                    from.slice_length() as i64,
                    from.shape[2] as i32,
                    columns.len() as i32,
                    clip.spans(device, rows.len())?,
                    clip.fill,
                    gain,
                    to.address()
                ],
            )
        }
    }
}

impl<'a> Space for Gpu<'a> {
    type Vector = GpuVector<'a>;

    /// There are two copies, since a launch must not change what its other blocks read. Each has 8 bytes a voxel.
    const FIELD_FLOATS: usize = 4;

    fn zeros(&mut self, shape: [usize; 3]) -> Result<GpuVector<'a>> {
        check_count("slices that are solved together", shape[0], Self::MAX_SLICES)?;
        let first_float = self.free.address() as usize / size_of::<f32>();
        let is_norms = shape[1..] == [1, 1];
        let start = if is_norms { 0 } else { first_float.next_multiple_of(ALIGNED_FLOATS) - first_float };
        let end = start + shape.iter().product::<usize>();
        let values = self.free.slice(start..end).map_err(|_| out_of_scratch())?;
        self.free = self.free.slice(end..self.free.len())?;
        self.stream.zero(values)?;
        Ok(GpuVector { values, shape })
    }

    fn combine(
        &self,
        a: Factor<'_, GpuVector<'a>>,
        x: &GpuVector<'a>,
        b: Factor<'_, GpuVector<'a>>,
        y: &mut GpuVector<'a>,
    ) -> Result<()> {
        check_shape(x, y.shape).and(a.check(y.shape)).and(b.check(y.shape))?;
        // SAFETY: the arguments follow `combine`, and all shapes were checked.
        unsafe {
            self.stream.launch(
                self.kernel(c"combine")?,
                y.launch(),
                args![a.arg(), x.values.address(), b.arg(), y.values.address(), y.slice_length() as i64],
            )
        }
    }

    fn map(&self, Map { offset, bounds: [low, high], curve }: Map, values: &mut GpuVector<'a>) -> Result<()> {
        // SAFETY: the arguments follow `map`, and the launch is the vector's own.
        unsafe {
            self.stream.launch(
                self.kernel(c"map")?,
                values.launch(),
                args![values.values.address(), values.slice_length() as i64, offset, low, high, curve as i32],
            )
        }
    }

    fn norms(&self, values: &GpuVector<'a>, norms: &mut GpuVector<'a>) -> Result<()> {
        let slices = values.shape[0];
        check_shape(norms, [slices, 1, 1])?;
        // SAFETY: the arguments follow cuda/vectors.cu, and there are pieces for the most slices that a vector has.
        unsafe {
            self.stream.launch(
                self.kernel(c"sum_squares")?,
                Launch { grid: [NORM_PIECES, slices, 1], threads: THREADS },
                args![values.values.address(), values.slice_length() as i64, self.pieces.address()],
            )?;
            self.stream.launch(
                self.kernel(c"finish_norms")?,
                Launch { grid: [1, slices, 1], threads: 32 },
                args![self.pieces.address(), norms.values.address()],
            )
        }
    }

    fn denoise(
        &self,
        denoising: Denoising,
        noisy: &GpuVector<'a>,
        field: &mut GpuVector<'a>,
        image: &mut GpuVector<'a>,
    ) -> Result<()> {
        const {
            assert!(DENOISING_STEPS == 2 * FUSED_STEPS, "two launches bring the field back to its first copy")
        };
        let [slices, rows, columns] = noisy.shape;
        check_shape(image, noisy.shape).and(check_shape(field, [slices, rows, 4 * columns]))?;
        let function = Function::load(self.stream.device(), embed_ptx!("denoise"), c"denoise", 0)?;
        let launch = Launch {
            grid: [columns.div_ceil(TILE[1]), rows.div_ceil(TILE[0]), 1],
            threads: DENOISING_THREADS,
        };
        let first = field.values.cast::<u64>()?.address();
        let second = first + (size_of::<u64>() * noisy.values.len()) as u64;
        for (from, to, image) in [(first, second, 0), (second, first, image.values.address())] {
            // SAFETY: the arguments follow `denoise`, and the shapes and the field's alignment were checked.
            unsafe {
                self.stream.launch(
                    function,
                    launch,
                    args![
                        noisy.values.address(),
                        from,
                        to,
                        image,
                        slices as i32,
                        rows as i32,
                        columns as i32,
                        denoising.weight,
                        denoising.step(slices),
                        denoising.least
                    ],
                )?;
            }
        }
        Ok(())
    }

    fn read(&self, values: &GpuVector<'a>) -> Result<Vec<f32>> {
        let mut copy = vec![0.0; values.values.len()];
        self.stream.download(values.values, &mut copy)?;
        Ok(copy)
    }

    fn write(&self, values: &[f32], into: &mut GpuVector<'a>) -> Result<()> {
        self.stream.upload(values, into.values)
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;

    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        for place in [0, 2] {
            assert_parameter::<FactorArg>(embed_ptx!("vectors"), &["combine"], place);
        }
    }
}
