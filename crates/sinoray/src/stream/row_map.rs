//! The one place that knows which detector rows a slice needs.

use std::ops::Range;

use crate::Correction;

/// Slice `i` is bin `i` of the detector's rows, and its correction looks at a margin of slices either side.
/// A method may need a halo of corrected slices either side too.
/// Bins start at row 0 whatever is reconstructed, so that a slice does not depend on the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowMap {
    detector_rows: usize,
    rows_per_slice: usize,
    /// The correction's margin and the halo together.
    margin: usize,
    halo: usize,
}

impl RowMap {
    pub fn new(detector_rows: usize, correction: Option<&Correction>, halo: usize) -> Self {
        Self {
            detector_rows,
            rows_per_slice: correction.map_or(1, Correction::rows_per_slice),
            margin: correction.map_or(0, Correction::margin) + halo,
            halo,
        }
    }

    pub fn margin(&self) -> usize {
        self.margin
    }

    /// The number of slices. Rows that do not fill a bin are dropped, unless they are all there is.
    pub fn slices(&self) -> usize {
        (self.detector_rows / self.rows_per_slice).max(1)
    }

    /// Some slices, and those that their correction looks at.
    pub fn with_margin(&self, slices: &Range<usize>) -> Range<usize> {
        slices.start.saturating_sub(self.margin)..self.slices().min(slices.end + self.margin)
    }

    /// Some slices, and those that the method takes with them.
    pub fn with_halo(&self, slices: &Range<usize>) -> Range<usize> {
        slices.start.saturating_sub(self.halo)..self.slices().min(slices.end + self.halo)
    }

    /// The most slices that so many neighbouring ones are with their halo.
    pub fn max_with_halo(&self, slices: usize) -> usize {
        self.slices().min(slices + 2 * self.halo)
    }

    /// Where some slices lie among [`with_halo`](Self::with_halo) of them.
    pub fn within_halo(&self, slices: &Range<usize>) -> Range<usize> {
        let before = slices.start.min(self.halo);
        before..before + slices.len()
    }

    /// Where some slices and their halo lie among [`with_margin`](Self::with_margin) of them.
    pub fn within_margin(&self, slices: &Range<usize>) -> Range<usize> {
        let first = self.with_margin(slices).start;
        let Range { start, end } = self.with_halo(slices);
        start - first..end - first
    }

    /// The rows that must be read for some slices.
    pub fn input_rows(&self, slices: &Range<usize>) -> Range<usize> {
        let Range { start, end } = self.with_margin(slices);
        self.first_row(start)..self.first_row(end)
    }

    /// The most rows that so many neighbouring slices need.
    pub fn max_input_rows(&self, slices: usize) -> usize {
        self.slices().min(slices + 2 * self.margin) * self.rows_per_slice
    }

    pub fn first_row(&self, slice: usize) -> usize {
        slice * self.rows_per_slice
    }
}

#[cfg(feature = "files")]
impl RowMap {
    pub fn has_halo(&self) -> bool {
        self.halo > 0
    }

    /// A slice that is `coarseness` times as thick as it should be, with a halo that is as deep as that of a thin one.
    pub fn with_coarse_halo(&self, slice: usize, coarseness: usize) -> Range<usize> {
        Self { halo: self.halo.div_ceil(coarseness), ..*self }.with_halo(&(slice..slice + 1))
    }

    /// From the lowest of some slices to the highest.
    pub fn span(slices: &[usize]) -> Range<usize> {
        let lowest = slices.iter().copied().fold(usize::MAX, usize::min);
        lowest..slices.iter().copied().fold(0, usize::max) + 1
    }

    /// Cuts slices where their margins part, so that no row need be corrected twice.
    pub fn groups<'a>(&self, slices: &'a [usize]) -> impl Iterator<Item = &'a [usize]> + use<'a> {
        let margin = self.margin;
        slices.chunk_by(move |a, b| margin == 0 || a.abs_diff(*b) <= 2 * margin)
    }

    /// The slice that a row belongs to, unless the row is dropped.
    fn slice_of(&self, row: usize) -> Option<usize> {
        Some(row / self.rows_per_slice).filter(|&slice| slice < self.slices())
    }

    /// The slices that some rows belong to.
    pub fn slices_of(&self, rows: &[usize]) -> Vec<usize> {
        let mut slices: Vec<_> = rows.iter().filter_map(|&row| self.slice_of(row)).collect();
        slices.dedup();
        slices
    }

    /// The rows of any slices, without a margin. A detector that does not fill one bin repeats its last row.
    pub fn rows_of(&self, slices: &[usize]) -> Vec<usize> {
        let rows = slices.iter().flat_map(|&slice| self.first_row(slice)..self.first_row(slice + 1));
        rows.map(|row| row.min(self.detector_rows - 1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins_end_at_the_last_whole_bin() {
        let map = RowMap { detector_rows: 21, rows_per_slice: 2, margin: 3, halo: 0 };
        assert_eq!((map.input_rows(&(1..3)), map.within_margin(&(1..3))), (0..12, 1..3));
        assert_eq!((map.input_rows(&(5..9)), map.within_margin(&(5..9))), (4..20, 3..7));
        assert_eq!([1, 9].map(|slices| map.max_input_rows(slices)), [14, 20]);
    }

    #[test]
    fn a_halo_is_corrected_and_has_the_margin_beyond_it() {
        let map = RowMap { detector_rows: 20, rows_per_slice: 1, margin: 5, halo: 3 };
        let places = |slices| [map.input_rows(&slices), map.within_margin(&slices), map.within_halo(&slices)];
        assert_eq!(places(8..10), [3..15, 2..10, 3..5]);
        assert_eq!(places(1..19), [0..20, 0..20, 1..19]);
    }

    #[test]
    #[cfg(feature = "files")]
    fn a_coarse_halo_has_fewer_slices_but_never_none() {
        let map = RowMap { detector_rows: 20, rows_per_slice: 1, margin: 8, halo: 8 };
        assert_eq!([1, 4, 16].map(|coarseness| map.with_coarse_halo(9, coarseness)), [1..18, 7..12, 8..11]);
    }
}
