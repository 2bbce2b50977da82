//! The resampling on the CPU. `cuda/resample.cu` is its twin.

use rayon::prelude::*;

use super::{REACH, ResampledRows, Resampling};

const TAPS: usize = 2 * REACH;
/// The taps, filled up with zeros to the width of a vector.
const LANES: usize = 8;
/// Keys's cubic kernel of six points (IEEE Trans. ASSP 29, 1981), for the samples from 2 before a position to 3
/// after it. Each weight is a polynomial in the position's fraction, and these are twelve times the factors of
/// its first, second and third power.
const POWERS: [[f32; LANES]; 3] = [
    [1.0, -8.0, 0.0, 8.0, -1.0, 0.0, 0.0, 0.0],
    [-2.0, 15.0, -28.0, 20.0, -6.0, 1.0, 0.0, 0.0],
    [1.0, -7.0, 16.0, -16.0, 7.0, -1.0, 0.0, 0.0],
];
const AT_A_SAMPLE: [f32; LANES] = [0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0];

/// The first sample that a displaced position reads, and the weights from there on.
#[inline]
fn taps(index: usize, displacement: f32) -> (isize, [f32; LANES]) {
    // `floor` would be a call on processors without SSE4.1, which the build must assume.
    let truncated = displacement as i32;
    let whole = truncated - i32::from(displacement < truncated as f32);
    let fraction = displacement - whole as f32;
    let [first, second, third] = POWERS;
    let weights = std::array::from_fn(|tap| {
        AT_A_SAMPLE[tap] + fraction / 12.0 * (first[tap] + fraction * (second[tap] + fraction * third[tap]))
    });
    (index as isize + whole as isize - (REACH as isize - 1), weights)
}

fn clamped(index: isize, length: usize) -> usize {
    index.clamp(0, length as isize - 1) as usize
}

impl Resampling {
    /// `source` has the source rows, and `output` the wanted ones, each of `views × columns`.
    pub fn on_cpu(&self, source: &[f32], rows: &ResampledRows, columns: usize, output: &mut [f32]) {
        let views = self.shifts.len();
        let mapping = self.mapping;
        let first_row = self.first_source_row(rows);
        output.par_chunks_mut(columns).enumerate().with_min_len(8).for_each(|(index, line)| {
            let row = rows.wanted.start - rows.source.start + index / views;
            let view = index % views;
            let [shift_across, shift_down] = self.shifts[view];
            let down = (first_row + row) as f32 - mapping.middle_row;
            let source_line =
                |row: isize| &source[(clamped(row, rows.source.len()) * views + view) * columns..][..columns];
            let mut lines = [source_line(0); TAPS];
            let mut lines_begin = None;
            for (column, value) in line.iter_mut().enumerate() {
                let across = column as f32 - mapping.axis_column;
                let (left, along_row) =
                    taps(column, across * mapping.cos_less_one + (down * mapping.sin + shift_across));
                let (top, along_column) =
                    taps(row, (down * mapping.cos_less_one + shift_down) - across * mapping.sin);
                if lines_begin != Some(top) {
                    lines = std::array::from_fn(|tap| source_line(top + tap as isize));
                    lines_begin = Some(top);
                }
                let mut sums = [0.0; LANES];
                for (line, weight) in lines.iter().zip(along_column) {
                    for (sum, sample) in sums.iter_mut().zip(samples_from(line, left)) {
                        *sum += weight * sample;
                    }
                }
                *value = sums.iter().zip(along_row).take(TAPS).map(|(sum, weight)| sum * weight).sum();
            }
        });
    }
}

#[inline]
fn samples_from(line: &[f32], first: isize) -> [f32; LANES] {
    match line.get(first as usize..).and_then(<[f32]>::first_chunk) {
        Some(&inside) => inside,
        None => std::array::from_fn(|tap| line[clamped(first + tap as isize, line.len())]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_is_exact_for_cubics() {
        let cubic = |x: f32| 2.0 - x + 0.3 * x * x - 0.05 * x * x * x;
        for displacement in [-2.75, -1.0, 0.0, 0.125, 0.5, 3.9] {
            let (first, weights) = taps(4, displacement);
            let value: f32 = (first..).zip(weights).map(|(at, weight)| weight * cubic(at as f32)).sum();
            assert!((value - cubic(4.0 + displacement)).abs() < 1e-5, "{displacement}");
        }
    }
}
