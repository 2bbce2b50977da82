//! Single-distance phase retrieval (Paganin, Mayo, Gureyev, Miller and Wilkins, 2002).
#![allow(unsafe_code, reason = "launches kernels of cuda/frames.cu")]

use std::f64::consts::{PI, TAU};
use std::sync::Arc;

use ndarray::ArrayViewMut3;
use rayon::prelude::*;
use rustfft::{Fft, FftPlanner};
use sinoray_core::{Complex, Result, padded_length};
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Direction, FftPlan, Function, Stream, args};

use super::frames::{ChunkArg, chunk_length, each_projection, kernel, over_lines};
use super::{CudaStep, Domain, Phase, Step, StepImpl, within};
use crate::outcome::Clock;

/// Planck's constant times the speed of light, in keV·cm.
const HC: f64 = 1.239_841_99e-7;

impl Step {
    /// Paganin's phase retrieval: divides the spectrum of each projection's transmission by
    /// `1 + π·λ·distance·(δ/β)·|f|²`, with its edges extended. Down the rows its kernel ends at
    /// [`margin`](Self::margin), where 1e-4 of it is left.
    pub fn paganin(delta_beta: f64, energy_kev: f64, distance_cm: f64, pixel_size_cm: f64) -> Result<Self> {
        let wavelength_cm = HC / Self::check_energy(energy_kev)?;
        let distance_cm = Self::check_distance(distance_cm)?;
        let delta_beta = within("δ/β", delta_beta, 1e-3..=1e6)?;
        let pixel_size_cm = within("the pixel size in cm", pixel_size_cm, 1e-12..=1e6)?;
        let area = PI * wavelength_cm * distance_cm * delta_beta;
        let paganin = Paganin { strength: area / pixel_size_cm.powi(2) };
        // The width is rounded so that the error does not print all its digits.
        within("the filter's width in pixels", (paganin.width() * 10.0).round() / 10.0, 0.0..=1000.0)?;
        Ok(Self::new(paganin))
    }

    /// Returns the energy, if [`paganin`](Self::paganin) accepts it.
    #[doc(hidden)]
    pub fn check_energy(kev: f64) -> Result<f64> {
        within("the energy in keV", kev, 1e-3..=1e5)
    }

    /// Returns the distance, if [`paganin`](Self::paganin) accepts it.
    #[doc(hidden)]
    pub fn check_distance(cm: f64) -> Result<f64> {
        within("the distance in cm", cm, 1e-6..=1e5)
    }
}

/// Divides the spectrum by `1 + strength·|f|²`, with `f` in cycles a pixel.
#[derive(Clone, Copy, Debug)]
struct Paganin {
    strength: f64,
}

impl Paganin {
    /// The distance over which the filter's kernel falls by a factor e, in pixels.
    fn width(&self) -> f64 {
        self.strength.sqrt() / TAU
    }

    /// The shape of a padded frame. A single row is constant downwards, and needs no padding there.
    fn padded(&self, [rows, _, columns]: [usize; 3]) -> [usize; 2] {
        [rows, columns]
            .map(|length| if length == 1 { 1 } else { padded_length(length.div_ceil(2) + self.margin()) })
    }

    /// The gains of a padded frame, as `[across][down]` for the frequencies from 0 to the highest. They include
    /// the division that an inverse FFT leaves out.
    ///
    /// The kernel is cut off at the margin. The whole one falls off only as the square of the distance if it
    /// is narrow, so a row would depend on where its batch ends.
    fn gains(&self, [height, width]: [usize; 2]) -> Vec<f64> {
        let reach = self.margin();
        // The kernel is worked out on a period that is the same for every height.
        let period = (4 * reach).next_power_of_two();
        let mut planner = FftPlanner::<f64>::new();
        let to_kernel = planner.plan_fft_inverse(period);
        let to_gains = planner.plan_fft_forward(height);
        let square =
            |at: usize, length: usize| self.strength * (at.min(length - at) as f64 / length as f64).powi(2);
        let column = |x: usize| {
            let base = 1.0 + square(x, width);
            let mut kernel: Vec<Complex<f64>> =
                (0..period).map(|y| (base + square(y, period)).recip().into()).collect();
            to_kernel.process(&mut kernel);
            // The tail alternates in sign, so half of the last weight stands for all the rest.
            kernel[reach] /= 2.0;
            let mut cut = vec![Complex::default(); height];
            cut[0] = kernel[0];
            for distance in 1..=reach {
                cut[distance % height] += kernel[distance];
                cut[(height - distance % height) % height] += kernel[distance];
            }
            to_gains.process(&mut cut);
            // What is constant down the rows gets exactly the gain of the whole kernel.
            let scale = (cut[0].re * base * (height * width) as f64).recip();
            cut.into_iter().take(height / 2 + 1).map(move |gain| gain.re * scale)
        };
        (0..width / 2 + 1).into_par_iter().flat_map_iter(column).collect()
    }

    fn pairs_per_chunk(&self, shape: [usize; 3]) -> usize {
        chunk_length(shape[1].div_ceil(2), 8 * self.padded(shape).iter().product::<usize>())
    }
}

/// The pixel that an index of the padded frame repeats. The frame starts at index 0. The first half of the
/// padding repeats its last pixel, and the second half, which wraps round to its start, the first.
fn unpadded(index: usize, length: usize, padded: usize) -> usize {
    if index < (length + padded) / 2 { index.min(length - 1) } else { 0 }
}

/// The transforms along one axis of the padded frame.
struct PaddedAxis {
    forward: Arc<dyn Fft<f64>>,
    inverse: Arc<dyn Fft<f64>>,
}

impl PaddedAxis {
    fn new(planner: &mut FftPlanner<f64>, length: usize) -> Self {
        Self { forward: planner.plan_fft_forward(length), inverse: planner.plan_fft_inverse(length) }
    }
}

/// Filters one or two views, which travel as the real and imaginary parts of one frame.
///
/// It works in f64. The rounding of an FFT changes with the height of a batch, and in f32 that would be enough
/// to tip the decisions of Vo's method.
fn filter_pair(mut pair: ArrayViewMut3<'_, f32>, down: &PaddedAxis, across: &PaddedAxis, gains: &[f64]) {
    let (rows, _, columns) = pair.dim();
    let height = down.forward.len();
    let width = across.forward.len();
    // The rows of the padding are copies, so they are made only after the transform along the rows.
    let mut spectra = vec![Complex::<f64>::default(); rows * width];
    for (row, spectrum) in spectra.chunks_mut(width).enumerate() {
        let value = |part: usize, x: usize| {
            pair.get([row, part, unpadded(x, columns, width)]).map_or(0.0, |&value| f64::from(value))
        };
        for (x, to) in spectrum.iter_mut().enumerate() {
            *to = Complex::new(value(0, x), value(1, x));
        }
    }
    across.forward.process(&mut spectra);
    let scratch_length = down.forward.get_inplace_scratch_len().max(down.inverse.get_inplace_scratch_len());
    let mut scratch = vec![Complex::default(); scratch_length];
    let mut line = vec![Complex::default(); height];
    for x in 0..width {
        for (y, to) in line.iter_mut().enumerate() {
            *to = spectra[unpadded(y, rows, height) * width + x];
        }
        down.forward.process_with_scratch(&mut line, &mut scratch);
        let gains = &gains[x.min(width - x) * (height / 2 + 1)..];
        for (y, value) in line.iter_mut().enumerate() {
            *value *= gains[y.min(height - y)];
        }
        down.inverse.process_with_scratch(&mut line, &mut scratch);
        for (row, &value) in line[..rows].iter().enumerate() {
            spectra[row * width + x] = value;
        }
    }
    across.inverse.process(&mut spectra);
    for ((row, part, column), value) in pair.indexed_iter_mut() {
        let filtered = spectra[row * width + column];
        *value = if part == 0 { filtered.re as f32 } else { filtered.im as f32 };
    }
}

impl StepImpl for Paganin {
    fn name(&self) -> &'static str {
        "Paganin's filter"
    }

    fn phase(&self) -> Phase {
        Phase::Retrieval
    }

    fn clock(&self) -> Clock {
        Clock::Paganin
    }

    fn needed_domain(&self) -> Option<Domain> {
        Some(Domain::Transmission)
    }

    fn is_per_sinogram(&self) -> bool {
        false
    }

    /// Nine widths leave 1e-4 of the kernel. The rest is for the ripple that sampling gives a narrow one.
    fn margin(&self) -> usize {
        (9.0 * self.width()).ceil() as usize + 12
    }

    /// Its kernel has a sharp peak, so this takes the area under its body.
    fn pixels_averaged(&self) -> f32 {
        1.0 + (TAU * self.width().powi(2)) as f32
    }

    fn host_bytes(&self, _: [usize; 3]) -> usize {
        0
    }

    fn on_cpu(&self, data: &mut [f32], shape: [usize; 3], _: Domain) -> Result<()> {
        let [height, width] = self.padded(shape);
        let mut planner = FftPlanner::new();
        let down = PaddedAxis::new(&mut planner, height);
        let across = PaddedAxis::new(&mut planner, width);
        let gains = self.gains([height, width]);
        each_projection(data, shape, 2, |pair| {
            filter_pair(pair, &down, &across, &gains);
            Ok(())
        })
    }

    /// The chunk, as much again for cuFFT, and the gains.
    fn gpu_bytes(&self, shape: [usize; 3]) -> usize {
        let [height, width] = self.padded(shape);
        2 * 8 * self.pairs_per_chunk(shape) * height * width + 4 * (height / 2 + 1) * (width / 2 + 1)
    }

    fn on_gpu(&self, device: Device, shape: [usize; 3]) -> Result<Box<dyn CudaStep>> {
        let padded = self.padded(shape);
        let pairs = self.pairs_per_chunk(shape);
        let axes: Vec<usize> = padded.into_iter().filter(|&length| length > 1).collect();
        // Neighbouring threads take neighbouring columns, so the table is turned.
        let gains = self.gains(padded);
        let down = padded[0] / 2 + 1;
        let turned: Vec<f32> =
            (0..down).flat_map(|y| gains[y..].iter().step_by(down)).map(|&gain| gain as f32).collect();
        Ok(Box::new(CudaPaganin {
            gains: DeviceBuffer::from_host(device, &turned)?,
            shape,
            padded,
            pairs,
            plan: if axes.is_empty() { None } else { Some(FftPlan::new(device, &axes, pairs)?) },
            work: DeviceBuffer::new(device, pairs * padded[0] * padded[1])?,
            pad: kernel(device, c"paganin_pad")?,
            filter: kernel(device, c"paganin_filter")?,
            crop: kernel(device, c"paganin_crop")?,
        }))
    }
}

struct CudaPaganin {
    gains: DeviceBuffer<f32>,
    shape: [usize; 3],
    padded: [usize; 2],
    pairs: usize,
    /// `None` for frames of one pixel, which the filter leaves alone.
    plan: Option<FftPlan>,
    work: DeviceBuffer<[f32; 2]>,
    pad: Function,
    filter: Function,
    crop: Function,
}

impl CudaStep for CudaPaganin {
    fn enqueue(&mut self, stream: &Stream, data: DeviceSlice<'_, f32>, rows: usize, _: Domain) -> Result<()> {
        let Some(plan) = &mut self.plan else { return Ok(()) };
        let [height, width] = self.padded.map(|length| length as i32);
        let work = self.work.address();
        for chunk in ChunkArg::all(data, [rows, self.shape[1], self.shape[2]], 2 * self.pairs) {
            let padded = over_lines((chunk.count as usize).div_ceil(2) * self.padded[0], self.padded[1]);
            // SAFETY: the arguments follow cuda/frames.cu, `work` holds a chunk's padded pairs, and the gains
            // were made for their shape.
            unsafe {
                stream.launch(self.pad, padded, args![chunk, work, height, width])?;
                plan.enqueue(stream, self.work.as_slice(), Direction::Forward)?;
                stream.launch(self.filter, padded, args![work, height, width, self.gains.address()])?;
                plan.enqueue(stream, self.work.as_slice(), Direction::Inverse)?;
                stream.launch(self.crop, chunk.launch(), args![chunk, work, height, width])?;
            }
        }
        Ok(())
    }
}
