//! Daubechies filters, and linear maps along one axis as tables that either back end applies.

use std::f64::consts::{SQRT_2, TAU};

use bytemuck::{Pod, Zeroable};
use sinoray_core::Complex;

use super::mirrored;

/// The analysis low-pass with `order` vanishing moments, by spectral factorisation.
pub fn daubechies(order: usize) -> Vec<f64> {
    let mut polynomial = vec![1.0];
    for power in 1..order {
        polynomial.push(polynomial[power - 1] * (order - 1 + power) as f64 / power as f64);
    }
    let roots = roots_of(&polynomial);
    let inside_the_circle = |root: &Complex<f64>| {
        let middle: Complex<f64> = 1.0 - 2.0 * root;
        let zero = middle + (middle * middle - 1.0).sqrt();
        if zero.norm() < 1.0 { zero } else { zero.inv() }
    };
    let mut taps = vec![Complex::from(1.0)];
    for zero in roots.iter().map(inside_the_circle).chain(std::iter::repeat_n((-1.0).into(), order)) {
        taps.insert(0, Complex::default());
        for at in 0..taps.len() - 1 {
            taps[at] = taps[at] - zero * taps[at + 1];
        }
    }
    let total: f64 = taps.iter().map(|tap| tap.re).sum();
    taps.iter().map(|tap| tap.re * SQRT_2 / total).collect()
}

/// All roots of a polynomial whose coefficients are given from the constant up, by Durand and Kerner's
/// iteration.
fn roots_of(polynomial: &[f64]) -> Vec<Complex<f64>> {
    let degree = polynomial.len() - 1;
    let mut roots: Vec<Complex<f64>> =
        (1..=degree).map(|index| 0.4 * Complex::new(0.4, 0.9).powi(index as i32)).collect();
    for _ in 0..500 {
        for index in 0..degree {
            let root = roots[index];
            let value = polynomial
                .iter()
                .rev()
                .fold(Complex::<f64>::default(), |sum, coefficient| sum * root + coefficient);
            let others: Complex<f64> =
                (0..degree).filter(|&other| other != index).map(|other| root - roots[other]).product();
            roots[index] -= value / (others * polynomial[degree]);
        }
    }
    roots
}

pub fn high_pass(low_pass: &[f64]) -> Vec<f64> {
    low_pass.iter().rev().zip([-1.0, 1.0].into_iter().cycle()).map(|(tap, sign)| tap * sign).collect()
}

/// `Tap` of `cuda/munch.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tap {
    pub input: u32,
    pub weight: f32,
}

/// A matrix with the same number of entries in each row.
pub struct Map {
    pub inputs: usize,
    pub outputs: usize,
    /// `[tap][output]`
    pub taps: Vec<Tap>,
}

impl Map {
    /// `entry` gives the input and the weight for an output and one of its `count` taps.
    fn new(
        inputs: usize,
        outputs: usize,
        count: usize,
        entry: impl Fn(usize, usize) -> (usize, f64),
    ) -> Self {
        let mut taps = Vec::with_capacity(count * outputs);
        for tap in 0..count {
            for output in 0..outputs {
                let (input, weight) = entry(output, tap);
                taps.push(Tap { input: input as u32, weight: weight as f32 });
            }
        }
        Self { inputs, outputs, taps }
    }

    /// The length that [`analysis`](Self::analysis) leaves.
    pub fn halved(length: usize, filter: &[f64]) -> usize {
        (length + filter.len() - 1) / 2
    }

    /// Filters and keeps every second value, with the ends mirrored.
    pub fn analysis(length: usize, filter: &[f64]) -> Self {
        Self::new(length, Self::halved(length, filter), filter.len(), |output, tap| {
            (mirrored(2 * output as isize + 1 - tap as isize, length), filter[tap])
        })
    }

    /// This filter's share of the inverse of [`analysis`](Self::analysis), times `gain`.
    pub fn synthesis(length: usize, filter: &[f64], gain: f64) -> Self {
        Self::new(Self::halved(length, filter), length, filter.len() / 2, |output, tap| {
            (output / 2 + tap, gain * filter[2 * tap + 1 - output % 2])
        })
    }

    /// The two halves of a Gaussian low-pass of `sigma` cycles. It passes so few harmonics that
    /// these are cheaper than an FFT, whose result they equal to 1e-8.
    pub fn harmonics(length: usize, sigma: f64) -> [Self; 2] {
        let count = 2 * (length / 2).min((6.0 * sigma).ceil() as usize) + 1;
        let wave = |harmonic: usize, at: usize| {
            let (sin, cos) = (TAU * (harmonic.div_ceil(2) * at % length) as f64 / length as f64).sin_cos();
            if harmonic % 2 == 1 { sin } else { cos }
        };
        let gain = |harmonic: usize| {
            let cycles = harmonic.div_ceil(2);
            // A frequency stands for its negative too, except at 0 and at the Nyquist frequency.
            let copies = if (2 * cycles).is_multiple_of(length) { 1.0 } else { 2.0 };
            (-0.5 * (cycles as f64 / sigma).powi(2)).exp() * copies / length as f64
        };
        [
            Self::new(length, count, length, |harmonic, at| (at, wave(harmonic, at))),
            Self::new(count, length, count, |at, harmonic| (harmonic, gain(harmonic) * wave(harmonic, at))),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use sinoray_device::abi::assert_element;

    use super::*;

    #[test]
    fn a_tap_matches_the_cuda_source() {
        let offsets = [("input", offset_of!(Tap, input)), ("weight", offset_of!(Tap, weight))];
        assert_element::<Tap>(include_str!("../../../../cuda/munch.cu"), "Tap", &offsets);
    }

    #[test]
    fn every_order_is_orthonormal() {
        assert!((daubechies(2)[0] - (1.0 - 3f64.sqrt()) / (4.0 * SQRT_2)).abs() < 1e-12);
        for filter in (1..=20).map(daubechies) {
            for shift in (0..filter.len()).step_by(2) {
                let product: f64 = filter.iter().zip(&filter[shift..]).map(|(a, b)| a * b).sum();
                assert!(
                    (product - f64::from(shift == 0)).abs() < 1e-8,
                    "{} taps, shift {shift}: {product}",
                    filter.len()
                );
            }
        }
    }
}
