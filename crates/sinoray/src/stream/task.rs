//! A checked job, as the engines take it.

use std::ops::Range;

use super::{Input, Output, Progress, RowMap, Spread};
use crate::engine::SpareTransfers;
use crate::{Cancel, Correction, Noise, Result};

/// What is to be made, wherever the data lies.
#[derive(Clone)]
pub(crate) struct Work<'a> {
    pub correction: Option<&'a Correction>,
    pub rows: RowMap,
    /// For an algorithm whose outputs each need many inputs.
    pub spread: Option<Spread<'a>>,
    /// For an algorithm that needs it.
    pub noise: Option<Noise>,
    /// The views and columns of one input row, before any correction.
    pub raw_row_shape: [usize; 2],
    pub slices: Range<usize>,
    /// The number of slices that a single kernel is chosen for; `None` lets each batch have its own.
    pub one_kernel_for: Option<usize>,
    pub spare_transfers: Option<&'a SpareTransfers>,
    pub cancel: Cancel,
}

/// What one batch does. Usually the two ranges are the same. In a [`Spread`], either may be empty.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    /// The corrected slices of the source that it takes in, without any halo.
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
}

impl Step {
    pub fn of(slices: Range<usize>) -> Self {
        Self { inputs: slices.clone(), outputs: slices }
    }
}

impl Work<'_> {
    /// The rows that must be read for a step.
    pub fn input_rows(&self, step: &Step) -> Range<usize> {
        if step.inputs.is_empty() { 0..0 } else { self.rows.input_rows(&step.inputs) }
    }

    /// The largest input of a batch of so many slices.
    pub fn raw_shape(&self, slices: usize) -> [usize; 3] {
        let [views, columns] = self.raw_row_shape;
        [self.rows.max_input_rows(slices), views, columns]
    }
}

/// The caller's progress callback, which stays on the caller's thread.
pub(crate) struct Observer<'a>(pub Option<Box<dyn FnMut(Progress) + 'a>>);

impl Observer<'_> {
    /// Says that the slices before `end` are written.
    pub fn reached(&mut self, work: &Work<'_>, end: usize) {
        if let Some(callback) = &mut self.0 {
            callback(Progress { done: end - work.slices.start, total: work.slices.len() });
        }
    }
}

/// Work on data that is read from the host and written to it.
pub(crate) struct Task<'a> {
    pub input: &'a dyn Input,
    pub output: &'a dyn Output,
    pub work: Work<'a>,
    pub observer: Observer<'a>,
    /// A part of a job cannot know that the slices before its own are written.
    pub is_whole_job: bool,
}

impl<'a> Task<'a> {
    pub fn new(input: &'a dyn Input, output: &'a dyn Output, work: Work<'a>, observer: Observer<'a>) -> Self {
        Self { input, output, work, observer, is_whole_job: true }
    }

    /// One engine's share of a job.
    pub fn part(
        input: &'a dyn Input,
        output: &'a dyn Output,
        work: Work<'a>,
        on_progress: impl FnMut(Progress) + 'a,
    ) -> Self {
        Self { input, output, work, observer: Observer(Some(Box::new(on_progress))), is_whole_job: false }
    }

    /// The size of the largest input of a batch of so many slices.
    pub fn input_bytes(&self, slices: usize) -> usize {
        self.work.raw_shape(slices).iter().product::<usize>() * self.input.sample_type().size()
    }

    /// Tells the sink and the caller that the slices before `end` are written.
    pub fn reached(&mut self, end: usize) -> Result<()> {
        if self.is_whole_job && end > self.work.slices.start {
            self.output.written_up_to(end)?;
        }
        self.observer.reached(&self.work, end);
        Ok(())
    }
}
