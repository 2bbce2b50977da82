//! Single-distance phase retrieval (Paganin, Mayo, Gureyev, Miller and Wilkins, 2002).

mod cpu;
mod cufft;
mod fused;

use std::f64::consts::{PI, TAU};

use rayon::prelude::*;
use rustfft::FftPlanner;
use sinoray_core::{Complex, Result, padded_length};
use sinoray_device::{Device, RowFft};

use self::cufft::CufftPaganin;
use self::fused::FusedPaganin;
use super::frames::chunk_length;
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
        cpu::filter(self, data, shape)
    }

    /// The chunk, as much again for cuFFT or the fused kernels' gains, and the smaller tables.
    fn gpu_bytes(&self, shape: [usize; 3]) -> usize {
        let [height, width] = self.padded(shape);
        let tables =
            4 * (height / 2 + 1) * (width / 2 + 1) + RowFft::table_bytes(height) + RowFft::table_bytes(width);
        2 * 8 * self.pairs_per_chunk(shape) * height * width + tables
    }

    fn on_gpu(&self, device: Device, shape: [usize; 3]) -> Result<Box<dyn CudaStep>> {
        Ok(match FusedPaganin::new(self, device, shape)? {
            Some(fused) => Box::new(fused),
            None => Box::new(CufftPaganin::new(self, device, shape)?),
        })
    }
}
