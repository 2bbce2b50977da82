//! The kernel for a stack. Its lanes are slices, so a pixel's interval and abscissa are found once for all
//! of them, and nothing is permuted. Loads are what limit it.
#![allow(unsafe_code, reason = "SIMD")]

use bytemuck::{Pod, Zeroable, cast};
use sinoray_core::Ray;

use super::landing::{
    ABSCISSA_MASK, Block, FRACTION_BITS, INTERVALS, Landing, Run, SIDE, VIEWS, bins_from, lines, tiles,
};
use super::simd::{Lanes, Simd};

/// The slices that go through the kernel together. One value of each fills a cache line.
pub const SLICES: usize = super::simd::LANES;
/// Pixels along a tile. The lines that one meets in a run of views take about 20 KiB, and so stay in L1.
const TILE: usize = 4;
const TILE_PIXELS: usize = TILE * TILE;
/// The lines from one view's window to the next. It is odd, so that views fall on different cache sets.
const WINDOW: usize = INTERVALS | 1;
/// With this many lines from the start of each window, no load can stray.
const REACHABLE: usize = 128;
/// Makes the high half of a position the offset of its line in bytes, under `REACHABLE` lines.
const BYTES_MASK: i32 = ((REACHABLE - 1) * size_of::<Line>()) as i32;
const _: () = assert!(size_of::<Line>() == 1 << (FRACTION_BITS - 16));
/// With this many for each tile, a whole block gets through the bins of a run.
const BINS_PER_TILE: usize = 18;
const LINES: usize = (VIEWS - 1) * WINDOW + REACHABLE;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line {
    intercepts: Lanes,
    slopes: Lanes,
}

/// What one thread works in. It fits in L2.
#[repr(C, align(64))]
pub struct Workspace {
    /// As `[row][column]`.
    pub sums: [[Lanes; SIDE]; SIDE],
    lines: Box<[Line]>,
    /// How far each pixel of a tile lands from its corner.
    offsets: [[i32; TILE_PIXELS]; VIEWS],
    run: Run,
}

/// Where the pixels of one tile land in one view.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
struct Places {
    /// From the first line of all to the pixel's line.
    bytes: [u32; TILE_PIXELS],
    abscissas: [f32; TILE_PIXELS],
}

/// Adds all views to the workspace's sums, `PIXELS` of them at a time in registers.
#[inline(always)]
pub fn add_views<S: Simd, const PIXELS: usize>(simd: S, block: &Block<'_>, workspace: &mut Workspace) {
    let mut places = [Places::zeroed(); VIEWS];
    for (run, rays) in block.rays.chunks(VIEWS).enumerate() {
        workspace.load(simd, block, rays);
        let places = &mut places[..rays.len()];
        // The sinograms are too large for any cache, so each tile asks for a few bins of the next run.
        let next_rays = block.rays.iter().skip((run + 1) * VIEWS).take(VIEWS);
        let mut upcoming = next_rays.flat_map(|ray| block.bins_met::<Lanes>(ray).chunks(BINS_PER_TILE));
        for (x, y) in tiles(block.wanted, [TILE, TILE]) {
            for bin in upcoming.next().unwrap_or_default() {
                simd.prefetch(&bin[0]);
            }
            workspace.place_tile(simd, x, y, places);
            for first in (0..TILE_PIXELS).step_by(PIXELS) {
                let sums = workspace.sum_pixels::<S, PIXELS>(simd, places, first);
                for (pixel, sum) in (first..).zip(sums) {
                    let total = &mut workspace.sums[y + pixel / TILE][x + pixel % TILE];
                    *total = cast(simd.add(cast(*total), sum));
                }
            }
        }
    }
}

impl Workspace {
    pub const BYTES: usize = size_of::<Self>() + LINES * size_of::<Line>();

    pub fn new() -> Box<Self> {
        Box::new(Self {
            sums: [[[0.0; SLICES]; SIDE]; SIDE],
            lines: bytemuck::zeroed_slice_box(LINES),
            offsets: [[0; TILE_PIXELS]; VIEWS],
            run: Run::default(),
        })
    }

    /// Makes the lines that a block meets in a run of views.
    #[inline(always)]
    fn load(&mut self, simd: impl Simd, block: &Block<'_>, rays: &[Ray]) {
        let mut spare = [[0.0; SLICES]; INTERVALS + 1];
        for (view, ray) in rays.iter().enumerate() {
            let landing = Landing::new(ray, block.left, block.top);
            self.run.set(view, &landing);
            self.offsets[view] = self.run.offsets(view, TILE);

            let bins = bins_from(block.row(ray), landing.first_bin, &mut spare[..=landing.intervals]);
            for (into, ends) in self.lines[view * WINDOW..].iter_mut().zip(bins.windows(2)) {
                let [intercepts, slopes] = lines(simd, &ends[0], &ends[1]);
                *into = Line { intercepts, slopes };
            }
        }
    }

    #[inline(always)]
    fn place_tile(&self, simd: impl Simd, x: usize, y: usize, places: &mut [Places]) {
        let corners = self.run.positions(x, y);
        for (view, places) in places.iter_mut().enumerate().take(VIEWS) {
            let positions = simd.add_integer(cast(self.offsets[view]), corners[view]);
            let within_window = simd.mask(simd.high_halves(positions), BYTES_MASK);
            places.bytes = cast(simd.add_integer(within_window, (view * WINDOW * size_of::<Line>()) as i32));
            places.abscissas = cast(simd.mask(positions, ABSCISSA_MASK));
        }
    }

    /// The sums over a run of views, for the pixels of a tile from `first` on.
    #[inline(always)]
    fn sum_pixels<S: Simd, const PIXELS: usize>(
        &self,
        simd: S,
        places: &[Places],
        first: usize,
    ) -> [S::Vector; PIXELS] {
        let lines = &self.lines[..LINES];
        let mut sums = [S::Vector::zeroed(); PIXELS];
        for places in places {
            for (pixel, sum) in (first..).zip(&mut sums) {
                // SAFETY: `bytes` is zero, or `place_tile` made it the size of fewer than `LINES` whole lines.
                let line = unsafe { &*lines.as_ptr().byte_add(places.bytes[pixel] as usize) };
                let value = simd.mul_add(cast(line.slopes), places.abscissas[pixel], cast(line.intercepts));
                *sum = simd.add(*sum, value);
            }
        }
        sums
    }
}
