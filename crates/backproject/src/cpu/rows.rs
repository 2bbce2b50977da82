//! How the filtered rows of a batch lie in memory.
//!
//! They are written as `[view][slice][bin]`. Within each view, every group of 16 slices is then turned in place into
//! `[bin][slice]` for the stack kernel. A few slices that are left over stay as they are.

use ndarray::{ArrayViewMut3, ShapeBuilder};
use rayon::prelude::*;
use wide::f32x4;

use super::stack::SLICES;

/// The floats in a cache line.
const LINE: usize = 16;

#[derive(Clone, Copy)]
pub struct RowLayout {
    views: usize,
    columns: usize,
    slices: usize,
    /// The leading slices that go through the stack kernel.
    pub stacked: usize,
    /// The floats from one view to the next.
    pub view_stride: usize,
}

impl RowLayout {
    /// A last group of at least `min_stack` slices is filled up with zeros.
    pub fn new(slices: usize, [views, columns]: [usize; 2], min_stack: usize) -> Self {
        let left_over = slices % SLICES;
        let stacked = if left_over >= min_stack { slices } else { slices - left_over };
        let view_stride = if stacked == 0 {
            slices * columns
        } else {
            // Without a spare row, the views of the usual detectors would all fall on the same cache sets.
            let rows = slices.max(stacked.next_multiple_of(SLICES)) + 1;
            (rows * columns).next_multiple_of(LINE)
        };
        Self { views, columns, slices, stacked, view_stride }
    }

    /// The size of the buffer, with room to start a stack on a cache line.
    pub fn floats(&self) -> usize {
        self.views * self.view_stride + if self.stacked == 0 { 0 } else { LINE - 1 }
    }

    /// The part of the buffer that holds the views.
    pub fn place<'a>(&self, buffer: &'a mut [f32]) -> &'a mut [f32] {
        let used = self.views * self.view_stride;
        let skipped = buffer.as_ptr().align_offset(LINE * size_of::<f32>()).min(self.floats() - used);
        &mut buffer[skipped..][..used]
    }

    /// The rows as `slices × views × columns`, until they are interleaved.
    pub fn array<'a>(&self, buffer: &'a mut [f32]) -> ArrayViewMut3<'a, f32> {
        let shape = [self.slices, self.views, self.columns].strides([self.columns, self.view_stride, 1]);
        ArrayViewMut3::from_shape(shape, self.place(buffer)).expect("the buffer was cut to the layout")
    }

    pub fn interleave(&self, buffer: &mut [f32]) {
        if self.stacked == 0 {
            return;
        }
        self.place(buffer).par_chunks_mut(self.view_stride).for_each_init(Vec::new, |spare, view| {
            for first in (0..self.stacked).step_by(SLICES) {
                let group = &mut view[first * self.columns..][..SLICES * self.columns];
                interleave_group(group, SLICES.min(self.stacked - first), spare);
            }
        });
    }
}

/// Turns a group's rows in one view from `[slice][bin]` into `[bin][slice]`. Only the first `slices` are read; the rest become zero.
fn interleave_group(view: &mut [f32], slices: usize, spare: &mut Vec<f32>) {
    let columns = view.len() / SLICES;
    spare.clear();
    spare.extend_from_slice(&view[..slices * columns]);
    spare.resize(view.len(), 0.0);
    let rows: [&[f32]; SLICES] = std::array::from_fn(|slice| &spare[slice * columns..][..columns]);
    let bins = view.as_chunks_mut::<SLICES>().0;
    let (fours, rest) = bins.as_chunks_mut::<4>();
    for (index, four) in fours.iter_mut().enumerate() {
        for first in (0..SLICES).step_by(4) {
            let square = [0, 1, 2, 3].map(|slice| f32x4::from(&rows[first + slice][4 * index..][..4]));
            for (bin, values) in four.iter_mut().zip(f32x4::transpose(square)) {
                bin[first..first + 4].copy_from_slice(values.as_array());
            }
        }
    }
    for (bin, column) in rest.iter_mut().zip(4 * fours.len()..) {
        *bin = rows.map(|row| row[column]);
    }
}
