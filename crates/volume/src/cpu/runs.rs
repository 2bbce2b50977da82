//! Adding one view to a run of voxels along z, which all land between the same two columns.
#![allow(unsafe_code, reason = "SIMD")]

/// A run's length is a multiple of this.
pub const LANES: usize = 8;
/// The zeros at either end of a column. A group of lanes reads this many rows.
pub const PADDING: usize = 2 * LANES;

pub struct Run<'a> {
    pub columns: [&'a [f32]; 2],
    pub weights: [f32; 2],
    /// Where the first voxel lands along the columns, and how much further each of the others.
    pub first_row: f64,
    pub step: f64,
}

pub type AddRun = fn(&Run<'_>, &mut [f32]);

pub fn fastest() -> AddRun {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: the processor has the function's instructions.
        return |run, sums| unsafe { avx2::add(run, sums) };
    }
    add_one_by_one
}

#[inline]
pub fn add_one_by_one(run: &Run<'_>, sums: &mut [f32]) {
    let Run { columns: [left, right], weights, .. } = *run;
    for (index, sum) in (0u32..).zip(sums) {
        let position = run.first_row + run.step * f64::from(index);
        let row = position as usize;
        if row < left.len() - 1 {
            let [upper, lower] = [row, row + 1].map(|row| weights[0] * left[row] + weights[1] * right[row]);
            // Above the column, both are zeros of its padding.
            *sum += upper + (position - row as f64) as f32 * (lower - upper);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{LANES, PADDING, Run, add_one_by_one};

    /// Eight voxels meet at most 16 rows, so choosing each one's is a permute instead of a gather.
    #[target_feature(enable = "avx2,fma")]
    pub fn add(run: &Run<'_>, sums: &mut [f32]) {
        if !(0.0..=1.99).contains(&run.step) {
            return add_one_by_one(run, sums);
        }
        let from_first =
            _mm256_mul_ps(cast([0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]), _mm256_set1_ps(run.step as f32));
        let weights = [_mm256_set1_ps(run.weights[0]), _mm256_set1_ps(run.weights[1])];
        let last_top = (run.columns[0].len() - PADDING) as u64;
        let mut first = run.first_row - LANES as f64 * run.step;
        for sums in sums.as_chunks_mut::<LANES>().0 {
            first += LANES as f64 * run.step;
            let top = first.floor();
            let index = _mm_cvttsd_si64(_mm_set_sd(top)) as u64;
            if index > last_top {
                continue;
            }
            // SAFETY: both columns have 16 rows from `index` on, as just checked.
            let blend = |from: usize| unsafe {
                let left = _mm256_loadu_ps(run.columns[0].as_ptr().add(index as usize + from));
                let right = _mm256_loadu_ps(run.columns[1].as_ptr().add(index as usize + from));
                _mm256_fmadd_ps(left, weights[0], _mm256_mul_ps(right, weights[1]))
            };
            let halves = [blend(0), blend(LANES)];
            let choose = |rows: __m256i| {
                let is_second = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(rows));
                _mm256_blendv_ps(
                    _mm256_permutevar8x32_ps(halves[0], rows),
                    _mm256_permutevar8x32_ps(halves[1], rows),
                    is_second,
                )
            };
            let positions = _mm256_add_ps(from_first, _mm256_set1_ps((first - top) as f32));
            let rows = _mm256_cvttps_epi32(positions);
            let fractions = _mm256_sub_ps(positions, _mm256_cvtepi32_ps(rows));
            let upper = choose(rows);
            let lower = choose(_mm256_add_epi32(rows, _mm256_set1_epi32(1)));
            let values = _mm256_fmadd_ps(fractions, _mm256_sub_ps(lower, upper), upper);
            *sums = cast(_mm256_add_ps(cast(*sums), values));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_way_agrees_with_the_plain_one_past_both_ends() {
        let column = |seed: f32| -> Vec<f32> {
            let values = (0..40).map(|row| (seed * row as f32).sin());
            [vec![0.0; PADDING], values.collect(), vec![0.0; PADDING]].concat()
        };
        let [left, right] = [1.3, 2.9].map(column);
        for (first_row, step) in
            [(-30.2, 1.98), (3.7, 1.0), (20.01, 0.4), (-0.5, 1.3), (70.0, -1.1), (2.0, 3.0)]
        {
            let run = Run { columns: [&left, &right], weights: [0.3, 0.9], first_row, step };
            let [mut fast, mut plain] = [[1.0; 64]; 2];
            fastest()(&run, &mut fast);
            add_one_by_one(&run, &mut plain);
            assert!(plain.iter().any(|&sum| sum != 1.0));
            assert!(fast.iter().zip(plain).all(|(fast, plain)| (fast - plain).abs() < 1e-5), "step {step}");
        }
    }
}
