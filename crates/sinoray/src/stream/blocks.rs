use std::ops::Range;

use super::{Block, Layout};

/// Cuts a batch into blocks that each lie contiguously in the batch's buffer.
#[derive(Clone, Debug)]
pub(crate) struct Split {
    slices: Range<usize>,
    layout: Layout,
    /// The lengths of the buffer's two outer axes, and of a block along them.
    lengths: [usize; 2],
    steps: [usize; 2],
}

impl Split {
    /// Blocks of at most `max_rows` rows in all, from slices of `rows` rows each.
    pub fn new(slices: Range<usize>, rows: usize, layout: Layout, max_rows: usize) -> Self {
        let lengths = if layout == Layout::Projections { [rows, slices.len()] } else { [slices.len(), rows] };
        let max_rows = max_rows.max(1);
        // A batch without slices has no blocks.
        let inner = lengths[1].max(1);
        let steps = [(max_rows / inner).max(1), inner.div_ceil(inner.div_ceil(max_rows))];
        Self { slices, layout, lengths, steps }
    }

    pub fn slices(&self) -> Range<usize> {
        self.slices.clone()
    }

    pub fn count(&self) -> usize {
        self.lengths[0].div_ceil(self.steps[0]) * self.lengths[1].div_ceil(self.steps[1])
    }

    /// A block, and the rows of the buffer that it takes up.
    pub fn block(&self, index: usize) -> (Block, Range<usize>) {
        let across = self.lengths[1].div_ceil(self.steps[1]);
        let part = |axis: usize, at: usize| {
            at * self.steps[axis]..self.lengths[axis].min((at + 1) * self.steps[axis])
        };
        let outer = part(0, index / across);
        let inner = part(1, index % across);
        let start = outer.start * self.lengths[1] + inner.start;
        let place = start..start + outer.len() * inner.len();
        let (slices, rows) = if self.layout == Layout::Projections { (inner, outer) } else { (outer, inner) };
        (Block::new(self.slices.start + slices.start..self.slices.start + slices.end, rows), place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_tile_the_buffer_in_order_and_keep_to_their_size() {
        for (&layout, max_rows) in
            Layout::ALL.iter().flat_map(|layout| [1, 3, 5, 7, 15, 100].map(|rows| (layout, rows)))
        {
            let split = Split::new(10..15, 7, layout, max_rows);
            let mut end = 0;
            for (block, place) in (0..split.count()).map(|index| split.block(index)) {
                let slice = block.slices.start - 10;
                let row = block.rows.start;
                assert_eq!(
                    place.start,
                    if layout == Layout::Sinograms { slice * 7 + row } else { row * 5 + slice }
                );
                assert_eq!((place.start, place.len()), (end, block.slices.len() * block.rows.len()));
                assert!(place.len() <= max_rows);
                end = place.end;
            }
            assert_eq!(end, 35);
        }
    }
}
