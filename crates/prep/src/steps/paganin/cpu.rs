//! Paganin's filter on the CPU.

use std::sync::Arc;

use ndarray::ArrayViewMut3;
use rustfft::{Fft, FftPlanner};
use sinoray_core::{Complex, Result};

use super::Paganin;
use crate::steps::frames::each_projection;

pub fn filter(paganin: &Paganin, data: &mut [f32], shape: [usize; 3]) -> Result<()> {
    let [height, width] = paganin.padded(shape);
    let mut planner = FftPlanner::new();
    let down = PaddedAxis::new(&mut planner, height);
    let across = PaddedAxis::new(&mut planner, width);
    let gains = paganin.gains([height, width]);
    each_projection(data, shape, 2, |pair| {
        filter_pair(pair, &down, &across, &gains);
        Ok(())
    })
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
