//! The kernels of four lanes, for any processor.

use bytemuck::cast;
use wide::{f32x4, f32x16, i32x4, i32x16};

use super::landing::{ABSCISSA_MASK, Block, FRACTION_BITS, VIEWS, tiles};
use super::simd::Simd;
use super::single::{Sums, Windows, add_tile};
use super::stack::{Workspace, add_views};
use super::{Routines, fan};

pub const ROUTINES: Routines =
    Routines { single, stack, fan_single: fan::add_views, fan_stack: fan::add_views, min_stack: 3 };

fn stack(block: &Block<'_>, workspace: &mut Workspace) {
    add_views::<_, 2>(Portable, block, workspace);
}

/// The lanes are a quad of 2×2 pixels. It spans under 1.5 bins, so three lines serve it without a gather.
fn single(block: &Block<'_>, sums: &mut Sums) {
    const TILE: [usize; 2] = [2, 2];
    let mask = i32x4::splat(ABSCISSA_MASK);
    // The last position in the first interval, and in the second.
    let ends = [mask, mask + i32x4::splat(1 << FRACTION_BITS)];
    let mut windows = Windows::new();
    for first_view in (0..block.rays.len()).step_by(VIEWS) {
        windows.load(Portable, block, first_view);
        let from_corner: [i32x4; VIEWS] =
            std::array::from_fn(|view| windows.run.offsets::<4>(view, TILE[0]).into());
        for (x, y) in tiles(block.wanted, TILE) {
            let (firsts, corners) = windows.place_tile::<3>(x, y, TILE);
            let mut sum = f32x4::ZERO;
            for view in 0..windows.views.min(VIEWS) {
                let position = i32x4::splat(corners[view]) + from_corner[view];
                let past: [f32x4; 2] = ends.map(|end| cast(position.simd_gt(end)));
                let choose = |window: &[f32]| {
                    let three = &window[firsts[view] as usize..][..3];
                    let first_two = past[0].bitselect(f32x4::splat(three[1]), f32x4::splat(three[0]));
                    past[1].bitselect(f32x4::splat(three[2]), first_two)
                };
                let slope = choose(&windows.slopes[view]);
                let intercept = choose(&windows.intercepts[view]);
                sum += slope.mul_add(cast(position & mask), intercept);
            }
            add_tile::<2>(&cast::<_, [[f32; 2]; 2]>(sum), x, y, sums);
        }
    }
}

#[derive(Clone, Copy)]
struct Portable;

impl Simd for Portable {
    type Vector = f32x16;

    #[inline(always)]
    fn add(self, left: f32x16, right: f32x16) -> f32x16 {
        left + right
    }

    #[inline(always)]
    fn sub(self, left: f32x16, right: f32x16) -> f32x16 {
        left - right
    }

    #[inline(always)]
    fn mul(self, values: f32x16, factor: f32) -> f32x16 {
        values * f32x16::splat(factor)
    }

    #[inline(always)]
    fn mul_add(self, values: f32x16, factor: f32, addends: f32x16) -> f32x16 {
        values.mul_add(f32x16::splat(factor), addends)
    }

    #[inline(always)]
    fn add_integer(self, values: f32x16, addend: i32) -> f32x16 {
        cast(cast::<_, i32x16>(values) + i32x16::splat(addend))
    }

    #[inline(always)]
    fn mask(self, values: f32x16, mask: i32) -> f32x16 {
        cast(cast::<_, i32x16>(values) & i32x16::splat(mask))
    }

    #[inline(always)]
    fn high_halves(self, values: f32x16) -> f32x16 {
        cast(cast::<_, i32x16>(values) >> 16)
    }
}
