//! Corrected sinograms in memory, as a sink for a correction and a source for a plan.

use std::sync::{Arc, Mutex};

use ndarray::{Array2, ArrayView3, ArrayViewMut2, ArrayViewMut3, Axis, s};
use sinoray_core::sync::lock;

use crate::{Block, Result, Sink, Source};

pub(super) struct Corrected<'a>(pub &'a [Arc<Array2<f32>>]);

impl Source for Corrected<'_> {
    type Sample = f32;

    fn shape(&self) -> [usize; 3] {
        let (views, columns) = self.0[0].dim();
        [self.0.len(), views, columns]
    }

    fn read(&self, block: &Block, mut into: ArrayViewMut3<'_, f32>) -> Result<()> {
        for (sinogram, mut into) in self.0[block.slices.clone()].iter().zip(into.outer_iter_mut()) {
            into.assign(&sinogram.slice(s![block.rows.clone(), ..]));
        }
        Ok(())
    }
}

/// The same with the sign of every odd view changed.
pub(super) struct Alternating<'a>(pub Corrected<'a>);

impl Source for Alternating<'_> {
    type Sample = f32;

    fn shape(&self) -> [usize; 3] {
        self.0.shape()
    }

    fn read(&self, block: &Block, mut into: ArrayViewMut3<'_, f32>) -> Result<()> {
        self.0.read(block, into.view_mut())?;
        let first_odd = (1 - block.rows.start % 2).min(block.rows.len());
        into.slice_mut(s![.., first_odd..;2, ..]).mapv_inplace(|value| -value);
        Ok(())
    }
}

/// Arrays that several threads fill, by their slice's number. Slices that have none are dropped.
pub(super) struct MemorySink<'a>(Vec<Option<Mutex<ArrayViewMut2<'a, f32>>>>);

impl<'a> MemorySink<'a> {
    pub fn new(arrays: impl IntoIterator<Item = (usize, ArrayViewMut2<'a, f32>)>) -> Self {
        let mut places = Vec::new();
        for (slice, array) in arrays {
            places.resize_with(places.len().max(slice + 1), || None);
            places[slice] = Some(Mutex::new(array));
        }
        Self(places)
    }
}

impl Sink for MemorySink<'_> {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        for (place, values) in self.0[block.slices.clone()].iter().zip(values.outer_iter()) {
            if let Some(array) = place {
                lock(array).slice_mut(s![block.rows.clone(), ..]).assign(&values);
            }
        }
        Ok(())
    }

    fn takes_partial_slices(&self) -> bool {
        true
    }
}

/// Passes slice `from` of a job on as slice `to`, and the later ones likewise.
pub(super) struct Renumbered<'a> {
    pub sink: &'a dyn Sink,
    pub from: usize,
    pub to: usize,
}

impl Sink for Renumbered<'_> {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        let first = block.slices.start - self.from + self.to;
        self.sink.write(&Block::new(first..first + block.slices.len(), block.rows.clone()), values)
    }

    fn takes_partial_slices(&self) -> bool {
        self.sink.takes_partial_slices()
    }

    fn written_up_to(&self, end: usize) -> Result<()> {
        self.sink.written_up_to(end - self.from + self.to)
    }
}

/// Passes only some slices of a job on, which rise or fall, numbered from `first`.
pub(super) struct Picked<'a> {
    sink: &'a dyn Sink,
    rising: Vec<usize>,
    is_falling: bool,
    first: usize,
}

impl<'a> Picked<'a> {
    pub fn new(sink: &'a dyn Sink, slices: &[usize], first: usize) -> Self {
        let mut rising = slices.to_vec();
        rising.sort_unstable();
        Self { sink, is_falling: rising != slices, rising, first }
    }

    pub fn rising(&self) -> &[usize] {
        &self.rising
    }
}

impl Sink for Picked<'_> {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        for (slice, values) in block.slices.clone().zip(values.axis_chunks_iter(Axis(0), 1)) {
            if let Ok(index) = self.rising.binary_search(&slice) {
                let number = self.first + if self.is_falling { self.rising.len() - 1 - index } else { index };
                self.sink.write(&Block::new(number..number + 1, block.rows.clone()), values)?;
            }
        }
        Ok(())
    }

    fn takes_partial_slices(&self) -> bool {
        self.sink.takes_partial_slices()
    }

    fn written_up_to(&self, end: usize) -> Result<()> {
        let count = self.rising.partition_point(|&slice| slice < end);
        // Of falling slices, the first is made last.
        if self.is_falling && count < self.rising.len() {
            Ok(())
        } else {
            self.sink.written_up_to(self.first + count)
        }
    }
}
