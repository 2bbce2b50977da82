//! What the kernels for one slice share. Their lanes are pixels.

use super::landing::{Block, FRACTION_BITS, Landing, Run, SIDE, VIEWS, bins_from, interval, lines};
use super::simd::{LANES, Simd};

/// The intervals that a block meets, and room for whole-vector loads.
pub const LINES: usize = 96;
/// The lines that are filled: the block's, in whole vectors. Those after them are loaded but never chosen.
const FILLED: usize = 80;

/// The sums of a block, as `[row][column]`.
pub type Sums = [[f32; SIDE]; SIDE];

/// The lines that one block meets in a run of views. They fit in L1.
#[repr(C, align(64))]
pub struct Windows {
    pub intercepts: [[f32; LINES]; VIEWS],
    pub slopes: [[f32; LINES]; VIEWS],
    pub run: Run,
    pub views: usize,
}

impl Windows {
    #[inline(always)]
    pub fn new() -> Self {
        let lines = [[0.0; LINES]; VIEWS];
        Self { intercepts: lines, slopes: lines, run: Run::default(), views: 0 }
    }

    #[inline(always)]
    pub fn load(&mut self, simd: impl Simd, block: &Block<'_>, first_view: usize) {
        let (rays, later) = block.rays[first_view..].split_at(VIEWS.min(block.rays.len() - first_view));
        self.views = rays.len();
        let mut spare = [0.0; FILLED + 1];
        for (view, ray) in rays.iter().enumerate() {
            let landing = Landing::new(ray, block.left, block.top);
            self.run.set(view, &landing);

            let bins = &bins_from(block.row(ray), landing.first_bin, &mut spare)[..=FILLED];
            let ends = bins[..FILLED].as_chunks().0.iter().zip(bins[1..].as_chunks().0);
            for (at, (left, right)) in (0..).step_by(LANES).zip(ends) {
                let [intercepts, slopes] = lines(simd, left, right);
                self.intercepts[view][at..at + LANES].copy_from_slice(&intercepts);
                self.slopes[view][at..at + LANES].copy_from_slice(&slopes);
            }
        }
        // Each view is on another page, where the processor would not look ahead by itself.
        for ray in later.iter().take(VIEWS) {
            let bins = block.bins_met::<f32>(ray);
            for bin in bins.iter().step_by(LANES).chain(bins.last()) {
                simd.prefetch(bin);
            }
        }
    }

    /// For each view, the first of the `LOADED` lines that a tile needs, which all lie inside the window, and
    /// the position of the tile's corner counted from that line.
    #[inline(always)]
    pub fn place_tile<const LOADED: usize>(
        &self,
        x: usize,
        y: usize,
        [width, height]: [usize; 2],
    ) -> ([i32; VIEWS], [i32; VIEWS]) {
        let mut firsts = [0; VIEWS];
        let mut corners = self.run.positions(x, y);
        for view in 0..VIEWS {
            let dx = self.run.dx[view];
            let dy = self.run.dy[view];
            let lowest = corners[view] + (width as i32 - 1) * dx.min(0) + (height as i32 - 1) * dy.min(0);
            firsts[view] = interval(lowest).min((LINES - LOADED) as i32);
            corners[view] -= firsts[view] << FRACTION_BITS;
        }
        (firsts, corners)
    }
}

#[inline(always)]
pub fn add_tile<const WIDTH: usize>(tile: &[[f32; WIDTH]], x: usize, y: usize, sums: &mut Sums) {
    for (row, values) in sums[y..].iter_mut().zip(tile) {
        for (sum, value) in row[x..x + WIDTH].iter_mut().zip(values) {
            *sum += value;
        }
    }
}
