//! The GPU memory of a plan, known before any is allocated.

use super::bins::SplitBins;
use super::ffts::{FusedFft, LaneFfts};
use crate::gridding::Gridding;
use crate::lanes_for;

/// Room for the window's table.
const WINDOW_BYTES: usize = 50 << 10;

/// Sizes of a plan's memory. All but the tables count the cells of one lane.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Footprint {
    /// The memory that it always holds, rounded up.
    pub table_bytes: usize,
    pub(super) grid: usize,
    /// The image's rows of the grid, between the two FFTs.
    pub(super) halfway: usize,
    pub(super) samples: usize,
    /// The sums of the pieces of split bins.
    pub(super) partial: usize,
    /// The cells that the grid's owner borrows from it between transforms, and runs FFTs of its own on.
    pub(super) lent: usize,
}

impl Footprint {
    pub(super) fn new(gridding: &Gridding, bins: Option<&SplitBins>, lent: usize) -> Self {
        let Gridding { image, grid, .. } = *gridding;
        let samples = gridding.positions.len();
        Self {
            table_bytes: 8 * samples
                + 4 * (image[0] + image[1])
                + WINDOW_BYTES
                + FusedFft::table_bytes(grid[1])
                + bins.map_or(0, SplitBins::bytes),
            grid: grid[0] * grid[1],
            halfway: image[0] * grid[1],
            samples,
            partial: bins.map_or(0, SplitBins::partial_cells),
            lent,
        }
    }

    /// The lengths of the two buffers. Each serves two uses that are never needed at the same time.
    pub(super) fn buffers(&self) -> [usize; 2] {
        [self.grid.max(self.lent), self.halfway.max(self.samples + self.partial)]
    }

    pub(super) fn lane_bytes(&self, lanes: usize) -> usize {
        let ffts = [self.grid, self.halfway, self.lent].map(|cells| LaneFfts::max_work_cells(cells, lanes));
        8 * (lanes * self.buffers().iter().sum::<usize>() + ffts.iter().sum::<usize>())
    }

    /// A bound on the memory beside the tables, for gridding this many real slices at a time.
    pub fn work_bytes(&self, slices: usize) -> usize {
        self.lane_bytes(lanes_for(slices.div_ceil(2)))
    }
}
