//! Where samples lie on the oversampled grid. All images of a plan share it, on either back end.

use sinoray_core::Result;
use sinoray_core::limits::check_count;

use crate::window::{KaiserBessel, STEP_BITS, TAPS, TableRow};

/// A frequency down and across, in 2⁻³² cycles a pixel. It wraps round, as the spectrum does.
pub(crate) type Position = [u32; 2];

/// Samples are numbered in 32 bits, with room for a kernel to count past the last.
pub(crate) const MAX_SAMPLES: usize = 2_000_000_000;

pub(crate) fn position(cycles: [f64; 2]) -> Position {
    // It gives what `round` does, which on x86-64 is a call into the C library.
    let nearest = |value: f64| (value + 0.5f64.next_down().copysign(value)) as i64;
    cycles.map(|cycles| nearest(cycles * 2f64.powi(32)) as u32)
}

/// The shortest length of at least `min_length` and 16 that FFTs do fastest: a multiple of 8 that is a power
/// of two times 1, 3, 5, 7 or 9.
pub(crate) fn fast_length(min_length: usize) -> usize {
    let length = |odd: usize| odd * min_length.max(16).div_ceil(odd).next_power_of_two().max(8);
    [1, 3, 5, 7, 9].into_iter().map(length).min().expect("the list is not empty")
}

pub(crate) fn grid_shape(image: [usize; 2], oversampling: f64) -> [usize; 2] {
    image.map(|side| fast_length((side as f64 * oversampling).ceil() as usize))
}

pub(crate) struct Gridding {
    /// Rows and columns of an image, and of the grid.
    pub image: [usize; 2],
    pub grid: [usize; 2],
    pub width: usize,
    pub table: Vec<TableRow>,
    /// What undoes the window's taper, for each row and for each column of an image.
    pub corrections: [Vec<f32>; 2],
    pub positions: Vec<Position>,
}

impl Gridding {
    pub fn new(image: [usize; 2], window: KaiserBessel, positions: Vec<Position>) -> Result<Self> {
        check_count("samples", positions.len(), MAX_SAMPLES)?;
        let grid = grid_shape(image, window.oversampling);
        let corrections = [0, 1].map(|axis| {
            let frequency = |pixel: usize| (pixel as f64 - (image[axis] / 2) as f64) / grid[axis] as f64;
            (0..image[axis]).map(|pixel| window.transform(frequency(pixel)).recip() as f32).collect()
        });
        Ok(Self { image, grid, width: window.width, table: window.table(), corrections, positions })
    }

    /// The first cell that a sample reaches along an axis, and the sample's offset in 2⁻³² cells.
    #[inline]
    pub fn first_cell(&self, position: Position, axis: usize) -> (usize, u32) {
        let cells = self.grid[axis] as u64;
        let fixed = u64::from(position[axis]) * cells + (cells << 32) - ((self.width as u64 - 2) << 31);
        let first = fixed >> 32;
        let wrapped = if first >= cells { first - cells } else { first };
        (wrapped as usize, fixed as u32)
    }

    /// The window's weight on each cell that a sample reaches, interpolated between two rows of the table.
    #[inline]
    pub fn weights(&self, offset: u32) -> [f32; TAPS] {
        let between = (offset << STEP_BITS >> STEP_BITS) as i32 as f32 / (1 << (32 - STEP_BITS)) as f32;
        self.table[(offset >> (32 - STEP_BITS)) as usize].map(|[weight, change]| weight + change * between)
    }

    /// Where a pixel lies in the transformed grid, whose origin is the image's middle.
    #[inline]
    pub fn cell_of(&self, pixel: usize, axis: usize) -> usize {
        let middle = self.image[axis] / 2;
        if pixel < middle { pixel + self.grid[axis] - middle } else { pixel - middle }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn positions_round_to_the_nearest_step() {
        for steps in [0.0, 0.5f64.next_down(), 0.5, 1.5f64.next_down(), 1.5, 2.5, 2e9 + 0.5, 2f64.powi(31)] {
            let expected = [steps, -steps].map(|steps| steps.round() as i64 as u32);
            assert_eq!(
                super::position([steps, -steps].map(|steps| steps / 2f64.powi(32))),
                expected,
                "{steps}"
            );
        }
    }

    #[test]
    fn fast_lengths_are_whole_bins() {
        assert_eq!([1, 17, 100, 2504, 3072, 3073].map(super::fast_length), [16, 24, 112, 2560, 3072, 3584]);
    }
}
