//! The samples sorted by where they lie, so that a part of the grid can gather its own.

use std::ops::Range;

use rayon::prelude::*;
use sinoray_core::{Result, memory};

use crate::gridding::Gridding;

/// Samples that one task sorts into lines of bins.
const CHUNK: usize = 1 << 20;

/// A sample is in the bin of the first cell that it reaches.
pub(crate) struct Bins {
    /// Lines of bins, and the bins of a line.
    pub shape: [usize; 2],
    /// The numbers of the samples, bin after bin, and where each bin's begin and the last's end.
    pub order: Vec<u32>,
    pub starts: Vec<u32>,
}

/// A stable counting sort into `order`. It leaves where each key begins in `starts`, which were zeros.
fn sort(
    samples: impl DoubleEndedIterator<Item = u32> + Clone,
    key: impl Fn(u32) -> usize,
    order: &mut [u32],
    starts: &mut [u32],
) {
    // Each entry is first the end of its key, and moves to the start as that fills.
    samples.clone().for_each(|sample| starts[key(sample)] += 1);
    (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
    samples.rev().for_each(|sample| {
        let start = &mut starts[key(sample)];
        *start -= 1;
        order[*start as usize] = sample;
    });
}

impl Bins {
    /// Bins of `side × side` cells, whose lines are rows if `outer` is axis 0, and else columns.
    pub fn new(gridding: &Gridding, side: usize, outer: usize) -> Result<Self> {
        let (axes, count) = ([outer, 1 - outer], gridding.positions.len());
        let shape @ [lines, each] = axes.map(|axis| gridding.grid[axis] / side);
        let shift = side.ilog2();
        let bin =
            |sample: u32, axis| gridding.first_cell(gridding.positions[sample as usize], axis).0 >> shift;

        let mut by_line = memory::zeros::<u32>(count)?;
        let sort_chunk = |(index, order): (usize, &mut [u32])| {
            let (first, mut starts) = ((index * CHUNK) as u32, vec![0; lines + 1]);
            sort(first..first + order.len() as u32, |sample| bin(sample, axes[0]), order, &mut starts);
            starts
        };
        let chunks: Vec<_> = by_line.par_chunks_mut(CHUNK).enumerate().map(sort_chunk).collect();
        let parts = |line: usize| {
            let sorted = by_line.chunks(CHUNK).zip(&chunks);
            sorted.map(move |(order, starts)| &order[starts[line] as usize..starts[line + 1] as usize])
        };

        let (mut order, mut starts) = (memory::zeros(count)?, memory::zeros(lines * each + 1)?);
        let (mut rest, mut places) = (&mut order[..], Vec::new());
        for line in 0..lines {
            let first = (count - rest.len()) as u32;
            let (place, after) = rest.split_at_mut(parts(line).map(<[u32]>::len).sum());
            places.push((first, place));
            rest = after;
        }
        starts[lines * each] = count as u32;
        places.into_par_iter().zip(starts.par_chunks_exact_mut(each)).enumerate().for_each(
            |(line, ((first, order), starts))| {
                sort(parts(line).flatten().copied(), |sample| bin(sample, axes[1]), order, starts);
                starts.iter_mut().for_each(|start| *start += first);
            },
        );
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
    use crate::window::Window;

    #[test]
    fn several_chunks_sort_as_one() {
        let scattered = |at: u32| [at.wrapping_mul(2_654_435_761), at.wrapping_mul(at).wrapping_mul(40_503)];
        let positions = (0..2 * CHUNK as u32 + 77).map(scattered).collect();
        let gridding = Gridding::new([12, 20], Window::new(5, 2.0), positions).unwrap();
        let bins = Bins::new(&gridding, 4, 1).unwrap();
        let mut expected = vec![Vec::new(); 10 * 6];
        for (sample, &position) in gridding.positions.iter().enumerate() {
            let [down, across] = [0, 1].map(|axis| gridding.first_cell(position, axis).0 / 4);
            expected[across * 6 + down].push(sample as u32);
        }
        assert!(expected.iter().enumerate().all(|(bin, samples)| bins.samples(bin / 6, bin % 6) == samples));
    }
}
