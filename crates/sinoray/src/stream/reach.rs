//! Jobs in which each output needs many inputs, as a slice of a cone needs many rows. Each input is read and
//! corrected once, and kept in a ring for as long as outputs need it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Step;
use crate::{Error, Memory, Result};

/// Keeping the ring in a file is faster than making fewer outputs at a time than this.
const FEWEST_WORTH_HOLDING: usize = 16;
/// Each batch reads a spooled ring again, so those batches may be this many times as large.
const SPOOLED_GROWTH: usize = 4;
const SPOOLED_INTAKE: usize = 32;
/// The lines that are spread at a time, if memory allows.
const LINES: usize = 80;
/// Outputs between wanted ones are made too, unless there are more than this.
const LARGEST_GAP: usize = 8;

/// The inputs that each output needs.
#[derive(Clone, Debug)]
pub(crate) enum Reach {
    /// The one of its own number.
    Own,
    Table {
        inputs: usize,
        needs: Arc<[Range<usize>]>,
    },
}

impl Reach {
    pub fn outputs_of(&self, count: usize) -> Result<usize> {
        match self {
            Self::Own => Ok(count),
            Self::Table { inputs, needs } if *inputs == count => Ok(needs.len()),
            Self::Table { inputs, .. } => Err(Error::Count {
                what: "detector rows or slices in the input",
                expected: *inputs,
                received: count,
            }),
        }
    }

    pub fn inputs_for(&self, outputs: &Range<usize>) -> Range<usize> {
        let Self::Table { needs, .. } = self else { return outputs.clone() };
        let hull = |all: Range<usize>, own: Range<usize>| all.start.min(own.start)..all.end.max(own.end);
        needs[outputs.clone()].iter().cloned().reduce(hull).unwrap_or(0..0)
    }
}

/// A job's part of a reach.
#[derive(Clone)]
pub(crate) struct Spread<'a> {
    pub reach: Reach,
    /// The input that the source begins with.
    pub first_input: usize,
    /// The rising outputs that are wanted, if not all are.
    pub picked: Option<&'a [usize]>,
    /// The folder for a ring that does not fit.
    pub scratch: Option<&'a Path>,
}

/// The sizes of a job's batches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gathering {
    /// The most that one batch makes, and the most inputs that it takes in.
    pub outputs: usize,
    pub intake: usize,
    /// The inputs that the ring holds.
    pub slots: usize,
    /// Their lines that are spread at a time.
    pub lines: usize,
    /// Whether the ring is a file, of which only so many lines are in memory.
    pub is_spooled: bool,
}

impl Gathering {
    /// About the size of the file, for inputs of this size.
    pub fn spooled_bytes(&self, floats: usize) -> u64 {
        if self.is_spooled { 4 * (self.slots * floats) as u64 } else { 0 }
    }
}

impl Spread<'_> {
    fn wanted(&self, outputs: &Range<usize>) -> Vec<usize> {
        match self.picked {
            Some(picked) => picked.iter().copied().filter(|output| outputs.contains(output)).collect(),
            None => outputs.clone().collect(),
        }
    }

    /// One of so many engines' part of the outputs, unless there are too few.
    pub fn share(&self, outputs: &Range<usize>, index: usize, engines: usize) -> Option<Range<usize>> {
        let wanted = self.wanted(outputs);
        let start = |index: usize| wanted.get(index * wanted.len() / engines).copied().unwrap_or(outputs.end);
        Some(start(index)..start(index + 1)).filter(|share| !share.is_empty())
    }

    /// The outputs of each batch.
    fn batches(&self, outputs: &Range<usize>, at_most: usize) -> Vec<Range<usize>> {
        let mut batches: Vec<Range<usize>> = Vec::new();
        for output in self.wanted(outputs) {
            match batches.last_mut() {
                Some(last) if output < last.start + at_most && output <= last.end + LARGEST_GAP => {
                    last.end = output + 1
                }
                _ => batches.push(output..output + 1),
            }
        }
        batches
    }

    /// For each batch, the inputs that the one before did not need, below those that it did and above.
    fn new_inputs(&self, batches: &[Range<usize>]) -> Vec<[Range<usize>; 2]> {
        let mut held = 0..0;
        let new = |outputs: &Range<usize>| {
            let needed = self.reach.inputs_for(outputs);
            let new = [needed.start..held.start.min(needed.end), held.end.max(needed.start)..needed.end];
            held = needed;
            new
        };
        batches.iter().map(new).collect()
    }

    pub fn steps(&self, outputs: &Range<usize>, gathering: &Gathering) -> Vec<Step> {
        let batches = self.batches(outputs, gathering.outputs);
        let mut steps = Vec::new();
        for (batch, new) in batches.iter().zip(self.new_inputs(&batches)) {
            let piece = |inputs: &Range<usize>, first: usize| {
                first - self.first_input..inputs.end.min(first + gathering.intake) - self.first_input
            };
            let mut pieces: Vec<_> = new
                .iter()
                .flat_map(|inputs| inputs.clone().step_by(gathering.intake).map(|first| piece(inputs, first)))
                .collect();
            let last = pieces.pop().unwrap_or(0..0);
            steps.extend(pieces.into_iter().map(|inputs| Step { inputs, outputs: batch.start..batch.start }));
            steps.push(Step { inputs: last, outputs: batch.clone() });
        }
        // The job must be seen to reach its end.
        if batches.last().is_none_or(|last| last.end < outputs.end) {
            steps.push(Step { inputs: 0..0, outputs: outputs.end..outputs.end });
        }
        steps
    }

    fn sizes(&self, outputs: &Range<usize>, at_most: usize, all_lines: usize, is_spooled: bool) -> Gathering {
        let batches = self.batches(outputs, at_most);
        let longest = |lengths: &mut dyn Iterator<Item = usize>| lengths.fold(1, usize::max);
        let slots = longest(&mut batches.iter().map(|batch| self.reach.inputs_for(batch).len()));
        // Once the ring is full, a batch should be one step, so that all its transfers overlap the work.
        let steady = longest(&mut self.new_inputs(&batches)[1..].iter().flatten().map(Range::len));
        let intake = if is_spooled {
            at_most.min(SPOOLED_INTAKE)
        } else {
            steady.clamp(at_most.div_ceil(2), 2 * at_most)
        };
        Gathering {
            outputs: longest(&mut batches.iter().map(Range::len)),
            intake: intake.min(slots),
            slots,
            lines: LINES.min(2 * at_most - 1).min(all_lines),
            is_spooled,
        }
    }

    /// The fastest sizes whose `bytes` are within the budget, for inputs of so many lines.
    pub fn fitting(
        &self,
        outputs: &Range<usize>,
        best_batch: usize,
        all_lines: usize,
        bytes: impl Fn(&Gathering) -> u64,
        (memory, budget): (Memory, u64),
    ) -> Result<Gathering> {
        let halvings =
            |from: usize| std::iter::successors(Some(from), |&size| (size > 1).then_some(size / 2));
        let (large, small): (Vec<_>, Vec<_>) =
            halvings(best_batch).partition(|&size| size >= FEWEST_WORTH_HOLDING);
        let held = |sizes: Vec<usize>| sizes.into_iter().map(|size| (size, false));
        // A ring of each output's own input gains nothing from a file.
        let may_spool = matches!(self.reach, Reach::Table { .. });
        let spooled = halvings(SPOOLED_GROWTH * best_batch).filter(|_| may_spool).map(|size| (size, true));
        let mut needed = u64::MAX;
        for (at_most, is_spooled) in held(large).chain(spooled).chain(held(small)) {
            let gathering = self.sizes(outputs, at_most, all_lines, is_spooled);
            let total = bytes(&gathering);
            if total <= budget {
                return Ok(gathering);
            }
            needed = needed.min(total);
        }
        Err(Error::Budget { memory, needed, budget })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(needs: impl Iterator<Item = Range<usize>>) -> Spread<'static> {
        let reach = Reach::Table { inputs: 1000, needs: needs.collect() };
        Spread { reach, first_input: 0, picked: None, scratch: None }
    }

    /// Plays the steps on a ring, and returns the inputs that they read and the outputs that they made.
    fn play(spread: &Spread<'_>, outputs: Range<usize>, at_most: usize) -> [Vec<usize>; 2] {
        let gathering = spread.sizes(&outputs, at_most, 100, false);
        let mut ring = vec![None; gathering.slots];
        let [mut read, mut made] = [Vec::new(), Vec::new()];
        let steps = spread.steps(&outputs, &gathering);
        for step in &steps {
            assert!(step.inputs.len() <= gathering.intake && step.outputs.len() <= gathering.outputs);
            for input in step.inputs.clone() {
                ring[input % gathering.slots] = Some(input);
                read.push(input);
            }
            let mut needed = spread.reach.inputs_for(&step.outputs);
            assert!(needed.all(|input| ring[input % gathering.slots] == Some(input)));
            made.extend(step.outputs.clone());
        }
        assert_eq!(steps[steps.len() - 1].outputs.end, outputs.end);
        read.sort_unstable();
        [read, made]
    }

    #[test]
    fn each_input_is_read_once_whichever_way_the_needs_move() {
        let need = |output: usize| output * 2..(output * 3 + 150).min(700);
        for at_most in [1, 7, 64, 500] {
            for spread in [spread((0..300).map(need)), spread((0..300).rev().map(need))] {
                assert_eq!(play(&spread, 0..300, at_most), [Vec::from_iter(0..700), Vec::from_iter(0..300)]);
            }
        }
    }

    #[test]
    fn outputs_that_are_far_apart_are_made_alone() {
        let picked = [3, 5, 100, 200];
        let spread = Spread { picked: Some(&picked), ..spread((0..300).map(|output| output..output + 120)) };
        assert_eq!(play(&spread, 3..250, 64), [Vec::from_iter(3..320), vec![3, 4, 5, 100, 200]]);
        let shares: Vec<_> = (0..8).filter_map(|index| spread.share(&(3..201), index, 8)).collect();
        assert_eq!(shares, [3..5, 5..100, 100..200, 200..201]);
    }
}
