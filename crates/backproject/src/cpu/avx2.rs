//! The kernels for AVX2 and FMA. For one slice, a tile meets so few lines that they fit in registers,
//! and choosing each pixel's is a permute instead of a gather.
#![allow(unsafe_code, reason = "SIMD")]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::Routines;
use super::fan::{self, Fan};
use super::landing::{ABSCISSA_MASK, Block, FRACTION_BITS, VIEWS, tiles};
use super::simd::Simd;
use super::single::{LINES, Sums, Windows, add_tile};
use super::stack::{Workspace, add_views};

pub fn routines() -> Option<Routines> {
    let routines = Routines {
        // SAFETY: the function is returned only if the processor has its instructions.
        single: |block, sums| unsafe { single(block, sums) },
        // SAFETY: likewise.
        stack: |block, workspace| unsafe { stack(block, workspace) },
        // SAFETY: likewise.
        fan_single: |block, fan, sums| unsafe { of_fan(block, fan, sums) },
        // SAFETY: likewise.
        fan_stack: |block, fan, sums| unsafe { of_fan(block, fan, sums) },
        min_stack: 10,
    };
    (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(routines)
}

#[target_feature(enable = "avx2,fma")]
fn of_fan<const LANES: usize>(block: &Block<'_>, fan: &Fan, sums: &mut fan::Sums<LANES>) {
    fan::add_views(block, fan, sums);
}

#[target_feature(enable = "avx2,fma")]
fn stack(block: &Block<'_>, workspace: &mut Workspace) {
    add_views::<_, 4>(Avx2, block, workspace);
}

/// A tile of 4×6 pixels spans under 6 bins. A vector is two of its rows.
#[target_feature(enable = "avx2,fma")]
fn single(block: &Block<'_>, sums: &mut Sums) {
    const TILE: [usize; 2] = [4, 6];
    let mask = _mm256_set1_epi32(ABSCISSA_MASK);
    let mut windows = Windows::new();
    let mut from_corner = [[_mm256_setzero_si256(); 3]; VIEWS];
    for first_view in (0..block.rays.len()).step_by(VIEWS) {
        windows.load(Avx2, block, first_view);
        for (view, offsets) in from_corner.iter_mut().enumerate() {
            *offsets = cast(windows.run.offsets::<24>(view, TILE[0]));
        }
        for (x, y) in tiles(block.wanted, TILE) {
            let (firsts, corners) = windows.place_tile::<8>(x, y, TILE);
            let mut tile = [_mm256_setzero_ps(); 3];
            for view in 0..windows.views.min(VIEWS) {
                // SAFETY: `place_tile` keeps these 8 lines inside the window.
                let load = |window: &[f32; LINES]| unsafe {
                    _mm256_loadu_ps(window.as_ptr().add(firsts[view] as usize))
                };
                let slopes = load(&windows.slopes[view]);
                let intercepts = load(&windows.intercepts[view]);
                let corner = _mm256_set1_epi32(corners[view]);
                for (sum, &offsets) in tile.iter_mut().zip(&from_corner[view]) {
                    let position = _mm256_add_epi32(corner, offsets);
                    let interval = _mm256_srli_epi32::<{ FRACTION_BITS as i32 }>(position);
                    let abscissa = _mm256_castsi256_ps(_mm256_and_si256(position, mask));
                    let slope = _mm256_permutevar8x32_ps(slopes, interval);
                    let intercept = _mm256_permutevar8x32_ps(intercepts, interval);
                    *sum = _mm256_add_ps(*sum, _mm256_fmadd_ps(slope, abscissa, intercept));
                }
            }
            add_tile::<4>(&cast::<_, [[f32; 4]; 6]>(tile), x, y, sums);
        }
    }
}

/// Only the two functions above make one, and they have the instructions.
#[derive(Clone, Copy)]
struct Avx2;

impl Simd for Avx2 {
    type Vector = [__m256; 2];

    #[inline(always)]
    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { [_mm256_add_ps(left[0], right[0]), _mm256_add_ps(left[1], right[1])] }
    }

    #[inline(always)]
    fn sub(self, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { [_mm256_sub_ps(left[0], right[0]), _mm256_sub_ps(left[1], right[1])] }
    }

    #[inline(always)]
    fn mul(self, values: Self::Vector, factor: f32) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe {
            [
                _mm256_mul_ps(values[0], _mm256_set1_ps(factor)),
                _mm256_mul_ps(values[1], _mm256_set1_ps(factor)),
            ]
        }
    }

    #[inline(always)]
    fn mul_add(self, values: Self::Vector, factor: f32, addends: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe {
            [
                _mm256_fmadd_ps(values[0], _mm256_set1_ps(factor), addends[0]),
                _mm256_fmadd_ps(values[1], _mm256_set1_ps(factor), addends[1]),
            ]
        }
    }

    #[inline(always)]
    fn add_integer(self, values: Self::Vector, addend: i32) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe {
            [
                cast(_mm256_add_epi32(cast(values[0]), _mm256_set1_epi32(addend))),
                cast(_mm256_add_epi32(cast(values[1]), _mm256_set1_epi32(addend))),
            ]
        }
    }

    #[inline(always)]
    fn mask(self, values: Self::Vector, mask: i32) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe {
            [
                cast(_mm256_and_si256(cast(values[0]), _mm256_set1_epi32(mask))),
                cast(_mm256_and_si256(cast(values[1]), _mm256_set1_epi32(mask))),
            ]
        }
    }

    #[inline(always)]
    fn high_halves(self, values: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe {
            [cast(_mm256_srli_epi32::<16>(cast(values[0]))), cast(_mm256_srli_epi32::<16>(cast(values[1])))]
        }
    }

    #[inline(always)]
    fn prefetch(self, value: &f32) {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(value).cast()) }
    }
}
