use std::ops::Range;
use std::path::Path;

use sinoray_core::limits::{MAX_COLUMNS, MAX_SLICES, check_count, check_shape};

use super::{Observer, Reach, RowMap, Spread, Work};
use crate::engine::SpareTransfers;
use crate::{Cancel, Correction, Error, Noise, Result};

/// How far a job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Slices that have been written.
    pub done: usize,
    /// Slices in the job.
    pub total: usize,
}

/// The options of one run of a [`Plan`](crate::Plan) or an [`Operation`](crate::Operation).
#[derive(Default)]
#[must_use]
pub struct Job<'a> {
    slices: Option<Range<usize>>,
    correction: Option<&'a Correction>,
    cancel: Cancel,
    whole: Option<usize>,
    noise: Option<Noise>,
    scratch: Option<&'a Path>,
    first_input: Option<usize>,
    picked: Option<&'a [usize]>,
    spare_transfers: Option<&'a SpareTransfers>,
    on_progress: Option<Box<dyn FnMut(Progress) + 'a>>,
}

impl<'a> Job<'a> {
    /// All slices, uncorrected and unobserved.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes only these slices. They keep their numbers.
    pub fn slices(self, slices: Range<usize>) -> Self {
        Self { slices: Some(slices), ..self }
    }

    /// Treats the input as raw detector rows, and corrects them where they are reconstructed.
    /// The plan's geometry describes the result, after any binning.
    pub fn correction(self, correction: &'a Correction) -> Self {
        Self { correction: Some(correction), ..self }
    }

    /// Stops the job once this flag is raised.
    pub fn cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    /// Is called on the caller's thread, at the start and whenever more slices have been written.
    /// It must not use the plan.
    pub fn on_progress(self, report: impl FnMut(Progress) + 'a) -> Self {
        Self { on_progress: Some(Box::new(report)), ..self }
    }

    /// Where a [`VolumeGeometry`](crate::VolumeGeometry) keeps the rows that its slices need, if they do not fit
    /// the memory budget. By default, that is the system's folder for temporary files.
    pub fn scratch(self, folder: &'a Path) -> Self {
        Self { scratch: Some(folder), ..self }
    }

    /// For a volume: says that the source has only the rows that the job needs, from this one of the geometry's on.
    #[cfg(feature = "files")]
    pub(crate) fn starting_at(self, row: usize) -> Self {
        Self { first_input: Some(row), ..self }
    }

    /// For a volume: says that only these rising slices are wanted. Others among them may be made too.
    #[cfg(feature = "files")]
    pub(crate) fn picking(self, slices: &'a [usize]) -> Self {
        Self { picked: Some(slices), ..self }
    }

    /// Says that the source is part of a volume of this many slices, which the kernel is chosen for.
    #[cfg(feature = "files")]
    pub(crate) fn part_of(self, slices: usize) -> Self {
        Self { whole: Some(slices), ..self }
    }

    /// Has a GPU's transfers use these, unless another job is using them.
    #[cfg(feature = "files")]
    pub(crate) fn transferring_with(self, spare: &'a SpareTransfers) -> Self {
        Self { spare_transfers: Some(spare), ..self }
    }

    /// Gives the noise of the whole scan that the input is a part of. Otherwise the input's own is measured.
    #[doc(hidden)]
    pub fn noise(self, noise: Option<Noise>) -> Self {
        Self { noise, ..self }
    }

    /// The shape of an input once it is corrected.
    pub(crate) fn corrected_shape(&self, input: [usize; 3]) -> Result<[usize; 3]> {
        check_count("slices", input[0], MAX_SLICES)?;
        check_count("detector columns", input[2], MAX_COLUMNS)?;
        match self.correction {
            Some(correction) => correction.output_shape(input, 0),
            None => Ok(input),
        }
    }

    /// Checks the job against its input, and the input against the shape that each of its slices must have.
    pub(crate) fn check(
        self,
        input: [usize; 3],
        expected: [usize; 2],
        halo: usize,
        reach: Option<&Reach>,
    ) -> Result<(Work<'a>, Observer<'a>)> {
        let [count, rows, columns] = self.corrected_shape(input)?;
        check_shape("each slice of the input", &expected, &[rows, columns])?;
        let count = match reach {
            Some(Reach::Table { needs, .. }) if self.first_input.is_some() => needs.len(),
            Some(reach) => reach.outputs_of(count)?,
            None => count,
        };
        let slices = self.slices.unwrap_or(0..count);
        if slices.is_empty() || slices.end > count {
            let expected = format!("a range within 0..{count} that is not empty");
            return Err(Error::invalid("the job's slices", expected, format!("{slices:?}")));
        }
        let work = Work {
            correction: self.correction,
            rows: RowMap::new(input[0], self.correction, halo),
            spread: reach.map(|reach| Spread {
                reach: reach.clone(),
                first_input: self.first_input.unwrap_or(0),
                picked: self.picked,
                scratch: self.scratch,
            }),
            noise: self.noise,
            raw_row_shape: [input[1], input[2]],
            slices,
            one_kernel_for: Some(self.whole.unwrap_or(count)),
            spare_transfers: self.spare_transfers,
            cancel: self.cancel,
        };
        Ok((work, Observer(self.on_progress)))
    }

    #[cfg(feature = "files")]
    pub(crate) fn cancel_flag(&self) -> &Cancel {
        &self.cancel
    }

    pub(crate) fn has_correction(&self) -> bool {
        self.correction.is_some()
    }
}
