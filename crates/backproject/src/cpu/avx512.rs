//! The kernels for AVX-512. For one slice, a tile meets so few lines that they fit in registers,
//! and choosing each pixel's is a permute instead of a gather.
#![allow(unsafe_code, reason = "SIMD")]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::Routines;
use super::fan::{self, Fan};
use super::landing::{ABSCISSA_MASK, Block, FRACTION_BITS, VIEWS, tiles};
use super::simd::{Lanes, Simd};
use super::single::{LINES, Sums, Windows};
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
        min_stack: 13,
    };
    is_x86_feature_detected!("avx512f").then_some(routines)
}

#[target_feature(enable = "avx512f")]
fn of_fan<const LANES: usize>(block: &Block<'_>, fan: &Fan, sums: &mut fan::Sums<LANES>) {
    fan::add_views(block, fan, sums);
}

#[target_feature(enable = "avx512f")]
fn stack(block: &Block<'_>, workspace: &mut Workspace) {
    add_views::<_, 16>(Avx512, block, workspace);
}

/// A tile of 16×16 pixels spans under 22 bins. A vector is one of its rows.
#[target_feature(enable = "avx512f")]
fn single(block: &Block<'_>, sums: &mut Sums) {
    const TILE: [usize; 2] = [16, 16];
    let mask = _mm512_set1_epi32(ABSCISSA_MASK);
    let mut windows = Windows::new();
    let mut from_corner = [_mm512_setzero_si512(); VIEWS];
    for first_view in (0..block.rays.len()).step_by(VIEWS) {
        windows.load(Avx512, block, first_view);
        for (view, offsets) in from_corner.iter_mut().enumerate() {
            *offsets = cast(windows.run.offsets::<16>(view, TILE[0]));
        }
        for (x, y) in tiles(block.wanted, TILE) {
            let (firsts, corners) = windows.place_tile::<32>(x, y, TILE);
            let mut tile = [_mm512_setzero_ps(); 16];
            for view in 0..windows.views.min(VIEWS) {
                // SAFETY: `place_tile` keeps these 32 lines inside the window.
                let load = |window: &[f32; LINES], half: usize| unsafe {
                    _mm512_loadu_ps(window.as_ptr().add(firsts[view] as usize + 16 * half))
                };
                let slopes = [load(&windows.slopes[view], 0), load(&windows.slopes[view], 1)];
                let intercepts = [load(&windows.intercepts[view], 0), load(&windows.intercepts[view], 1)];
                let dy = _mm512_set1_epi32(windows.run.dy[view]);
                let mut position = _mm512_add_epi32(_mm512_set1_epi32(corners[view]), from_corner[view]);
                for sum in &mut tile {
                    let interval = _mm512_srli_epi32::<FRACTION_BITS>(position);
                    let abscissa = _mm512_castsi512_ps(_mm512_and_si512(position, mask));
                    let slope = _mm512_permutex2var_ps(slopes[0], interval, slopes[1]);
                    let intercept = _mm512_permutex2var_ps(intercepts[0], interval, intercepts[1]);
                    *sum = _mm512_add_ps(*sum, _mm512_fmadd_ps(slope, abscissa, intercept));
                    position = _mm512_add_epi32(position, dy);
                }
            }
            for (row, sum) in sums[y..].iter_mut().zip(tile) {
                let total: &mut Lanes = row[x..].first_chunk_mut().expect("a block is whole tiles");
                *total = cast(_mm512_add_ps(cast(*total), sum));
            }
        }
    }
}

/// Only the two functions above make one, and they have the instructions.
#[derive(Clone, Copy)]
struct Avx512;

impl Simd for Avx512 {
    type Vector = __m512;

    #[inline(always)]
    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { _mm512_add_ps(left, right) }
    }

    #[inline(always)]
    fn sub(self, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { _mm512_sub_ps(left, right) }
    }

    #[inline(always)]
    fn mul(self, values: Self::Vector, factor: f32) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { _mm512_mul_ps(values, _mm512_set1_ps(factor)) }
    }

    #[inline(always)]
    fn mul_add(self, values: Self::Vector, factor: f32, addends: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { _mm512_fmadd_ps(values, _mm512_set1_ps(factor), addends) }
    }

    #[inline(always)]
    fn add_integer(self, values: Self::Vector, addend: i32) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { cast(_mm512_add_epi32(cast(values), _mm512_set1_epi32(addend))) }
    }

    #[inline(always)]
    fn mask(self, values: Self::Vector, mask: i32) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { cast(_mm512_and_si512(cast(values), _mm512_set1_epi32(mask))) }
    }

    #[inline(always)]
    fn high_halves(self, values: Self::Vector) -> Self::Vector {
        // SAFETY: `self` exists, so the processor has the instruction.
        unsafe { cast(_mm512_srli_epi32::<16>(cast(values))) }
    }

    #[inline(always)]
    fn prefetch(self, value: &f32) {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(value).cast()) }
    }
}
