//! Running a correction on the CPU.

use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3};
use sinoray_core::limits::check_shape;
use sinoray_core::repair::Rows;
use sinoray_core::{Result, Sample, memory};

use crate::Correction;
use crate::alignment::ResampledRows;
use crate::outcome::{Clock, Outcome};
use crate::passes::{CorrectionPass, PassRows};

impl Correction {
    /// Corrects raw sinograms on the CPU, and returns how many pixels were unusable. They are
    /// `rows × views × columns` and begin at `first_row` of the reference frames.
    pub fn apply<'a, 'b, T: Sample>(
        &self,
        raw: impl Into<ArrayView3<'a, T>>,
        first_row: usize,
        output: impl Into<ArrayViewMut3<'b, f32>>,
    ) -> Result<u64> {
        let raw = raw.into();
        let mut output = output.into();
        let shape = self.output_shape(raw.dim().into(), first_row)?;
        check_shape("the output", &shape, output.shape())?;
        if let Some(values) = output.as_slice_mut() {
            return Ok(self.apply_rows(&raw, first_row, 0..shape[0], values)?.repaired);
        }
        let mut contiguous = memory::zeros3(shape)?;
        let repaired = self.apply(raw, first_row, &mut contiguous)?;
        output.assign(&contiguous);
        Ok(repaired)
    }
}

/// What the engine needs.
#[doc(hidden)]
impl Correction {
    /// The host memory that [`apply_rows`](Self::apply_rows) takes for raw rows of this shape.
    pub fn host_bytes(&self, raw: [usize; 3]) -> usize {
        let mut shape = raw;
        let mut arrays = 0;
        // Each step frees its scratch memory before the next begins, so only the largest counts.
        let mut scratch = 0;
        for pass in self.passes() {
            shape = pass.pointwise.output_shape(shape);
            arrays += size_of::<f32>() * pass.array_length(shape);
            for planned in &pass.steps {
                scratch = scratch.max(planned.step.0.host_bytes(shape));
            }
        }
        let unaligned =
            if self.alignment.is_some() { size_of::<f32>() * shape.iter().product::<usize>() } else { 0 };
        arrays + scratch + unaligned
    }

    /// Makes the `wanted` rows of the result. The others are their margin.
    pub fn apply_rows(
        &self,
        raw: &dyn Rows,
        first_row: usize,
        wanted: Range<usize>,
        output: &mut [f32],
    ) -> Result<Outcome> {
        let [slices, views, columns] = self.output_shape(raw.shape(), first_row)?;
        check_shape(
            "the wanted rows",
            &[slices.max(wanted.end), wanted.len() * views * columns],
            &[slices, output.len()],
        )?;
        let Some(alignment) = &self.alignment else {
            return self.run_passes(raw, first_row, [&wanted; 2], output);
        };
        let rows =
            ResampledRows { first_raw_row: first_row, source: self.finished_rows(&wanted, slices), wanted };
        let mut unaligned = memory::zeros(rows.source.len() * views * columns)?;
        let mut outcome = self.run_passes(raw, first_row, [&rows.source, &rows.wanted], &mut unaligned)?;
        let resampling = alignment.resampling(self.bin, views);
        outcome.times.measure(Clock::Align, || resampling.on_cpu(&unaligned, &rows, columns, output));
        Ok(outcome)
    }

    /// Puts the `finished` rows into `output`, and counts what went into the `wanted` ones.
    fn run_passes(
        &self,
        raw: &dyn Rows,
        first_row: usize,
        [finished, wanted]: [&Range<usize>; 2],
        output: &mut [f32],
    ) -> Result<Outcome> {
        let [slices, views, _] = self.output_shape(raw.shape(), first_row)?;
        let near_dark = self.nearly_dead(first_row, wanted.clone(), views);
        let mut outcome = Outcome { near_dark, ..Outcome::default() };
        let floors = self.floors(first_row, slices);
        let mut shape = raw.shape();
        // What the pass before made, which has `shape`.
        let mut previous: Option<Vec<f32>> = None;
        for (index, pass) in self.passes().into_iter().enumerate() {
            let previous_view = previous.as_deref().map(|values| {
                ArrayView3::from_shape(shape, values).expect("a pass makes an array of its shape")
            });
            let from: &dyn Rows = match &previous_view {
                Some(view) => view,
                None => raw,
            };
            shape = pass.pointwise.output_shape(shape);
            let rows = pass.rows(shape[0], slices, [finished, wanted]);
            let mut array = memory::zeros(pass.array_length(shape))?;
            let to = if pass.is_last { &mut *output } else { &mut array };
            let convert = || pass.pointwise.on_cpu(from, first_row, &rows, &floors, to);
            let tally = outcome.times.measure(Clock::Normalise, convert);
            outcome.add_pass(index, tally);
            run_steps(&pass, &rows, shape, to, &mut outcome)?;
            previous = Some(array);
        }
        Ok(outcome)
    }
}

fn run_steps(
    pass: &CorrectionPass,
    rows: &PassRows,
    [_, views, columns]: [usize; 3],
    to: &mut [f32],
    outcome: &mut Outcome,
) -> Result<()> {
    for planned in &pass.steps {
        let step = &planned.step.0;
        let range = rows.for_step(planned);
        let part = &mut to[range.start * views * columns..range.end * views * columns];
        let shape = [range.len(), views, columns];
        outcome.times.measure(step.clock(), || step.on_cpu(part, shape, pass.domain))?;
    }
    Ok(())
}
