//! The samples sorted by where they lie, so that a part of the grid can gather its own.

use std::ops::Range;

use rayon::prelude::*;
use sinoray_core::{Result, memory};

use crate::gridding::{Gridding, Position};

/// One task sorts up to `2^MAX_CHUNK_BITS` samples into lines of bins.
const MAX_CHUNK_BITS: u32 = 20;

/// A sample is in the bin of the first cell that it reaches.
pub(crate) struct Bins {
    /// Lines of bins, and the bins of a line.
    pub shape: [usize; 2],
    /// The numbers of the samples, bin after bin.
    pub order: Vec<u32>,
    /// Where each bin begins in `order`, and then where the last one ends.
    pub starts: Vec<u32>,
}

/// A stable counting sort of keys and values, which puts the values into `order`. It leaves where each key
/// begins in `starts`, which were zeros.
fn sort(items: impl DoubleEndedIterator<Item = (usize, u32)> + Clone, order: &mut [u32], starts: &mut [u32]) {
    // Each entry of `starts` first marks the end of its key, and moves to the start as the values are
    // placed. `for_each` goes through flattened items a part at a time, where a `for` loop would test
    // each step.
    items.clone().for_each(|(key, _)| starts[key] += 1);
    for at in 1..starts.len() {
        starts[at] += starts[at - 1];
    }

    items.rev().for_each(|(key, value)| {
        let start = &mut starts[key];
        *start -= 1;
        order[*start as usize] = value;
    });
}

impl Bins {
    /// Bins of `side × side` cells, whose lines are rows if `outer` is axis 0, and else columns.
    pub fn new(gridding: &Gridding, side: usize, outer: usize) -> Result<Self> {
        let axes = [outer, 1 - outer];
        let count = gridding.positions.len();
        let shape @ [lines, bins_per_line] = axes.map(|axis| gridding.grid[axis] / side);
        let shift = side.ilog2();
        let bin = |position, axis| gridding.first_cell(position, axis).0 >> shift;

        // Both sorts run in parallel: first each chunk by line, and then each line by bin. In between, an
        // entry has the sample's bin above its number in the chunk. Looking its position up again would
        // miss the cache every time.
        let chunk_bits = MAX_CHUNK_BITS.min((bins_per_line as u32 - 1).leading_zeros());
        let chunk = 1 << chunk_bits;
        let mut by_line = memory::zeros::<u32>(count)?;
        let sort_chunk = |(entries, positions): (&mut [u32], &[Position])| {
            let line_and_entry = |(number, &position): (usize, &Position)| {
                (bin(position, axes[0]), ((bin(position, axes[1]) << chunk_bits) | number) as u32)
            };
            let mut starts = vec![0; lines + 1];
            sort(positions.iter().enumerate().map(line_and_entry), entries, &mut starts);
            starts
        };
        let chunks = by_line.par_chunks_mut(chunk).zip(gridding.positions.par_chunks(chunk));
        let line_starts: Vec<_> = chunks.map(sort_chunk).collect();
        let parts = |line: usize| {
            let sorted = by_line.chunks(chunk).zip(&line_starts);
            sorted.map(move |(entries, starts)| &entries[starts[line] as usize..starts[line + 1] as usize])
        };
        let bins_and_samples = |line: usize| {
            parts(line).enumerate().flat_map(move |(index, entries)| {
                entries.iter().map(move |&entry| {
                    let number = entry as usize & (chunk - 1);
                    (entry as usize >> chunk_bits, (index * chunk + number) as u32)
                })
            })
        };

        let mut order = memory::zeros(count)?;
        let mut starts = memory::zeros(lines * bins_per_line + 1)?;
        let mut rest = &mut order[..];
        let mut places = Vec::new();
        for line in 0..lines {
            let first = (count - rest.len()) as u32;
            let (place, after) = rest.split_at_mut(parts(line).map(<[u32]>::len).sum());
            places.push((first, place));
            rest = after;
        }
        starts[lines * bins_per_line] = count as u32;
        let each_line = places.into_par_iter().zip(starts.par_chunks_exact_mut(bins_per_line));
        each_line.enumerate().for_each(|(line, ((first, order), starts))| {
            sort(bins_and_samples(line), order, starts);
            for start in starts {
                *start += first;
            }
        });
        Ok(Self { shape, order, starts })
    }

    /// The entries of `order` that some bins of a line take.
    pub fn entries(&self, line: usize, bins: Range<usize>) -> Range<u32> {
        self.starts[line * self.shape[1] + bins.start]..self.starts[line * self.shape[1] + bins.end]
    }

    pub fn samples(&self, line: usize, bin: usize) -> &[u32] {
        let entries = self.entries(line, bin..bin + 1);
        &self.order[entries.start as usize..entries.end as usize]
    }

    /// The line that is `by` before this one, wrapping round.
    pub fn line_before(&self, line: usize, by: usize) -> usize {
        if line >= by { line - by } else { line + self.shape[0] - by }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::KaiserBessel;

    #[test]
    fn several_chunks_sort_as_one() {
        let scattered = |at: u32| [at.wrapping_mul(2_654_435_761), at.wrapping_mul(at).wrapping_mul(40_503)];
        let positions: Vec<_> = (0..(2 << MAX_CHUNK_BITS) + 77).map(scattered).collect();
        // The second has so many bins in a line that its chunks are shorter.
        for (image, lines, bins_per_line) in [([12, 20], 10, 6), ([1 << 14, 8], 4, 1 << 13)] {
            let gridding = Gridding::new(image, KaiserBessel::new(5, 2.0), positions.clone()).unwrap();
            let bins = Bins::new(&gridding, 4, 1).unwrap();
            let mut expected = vec![Vec::new(); lines * bins_per_line];
            for (sample, &position) in gridding.positions.iter().enumerate() {
                let [down, across] = [0, 1].map(|axis| gridding.first_cell(position, axis).0 / 4);
                expected[across * bins_per_line + down].push(sample as u32);
            }
            for (bin, samples) in expected.iter().enumerate() {
                assert_eq!(bins.samples(bin / bins_per_line, bin % bins_per_line), samples);
            }
        }
    }
}
