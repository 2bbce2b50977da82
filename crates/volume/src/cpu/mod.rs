mod backproject;
mod project;
mod runs;

use std::ops::Range;

use ndarray::ArrayViewMut3;
use sinoray_core::repair::Rows;
use sinoray_core::{Cancel, Result};

pub use self::backproject::CpuBackprojection;
pub use self::project::CpuRayProjection;
use crate::{Ring, Weighting};

/// Spreads planes over outputs, on the threads of the current rayon pool.
pub trait CpuSpread: Send + Sync {
    /// For a ring of so many planes, of which it takes so many lines at a time.
    fn scratch_floats(&self, planes: usize, lines: usize) -> usize;

    /// What each thread takes beside that, for so many outputs.
    fn thread_bytes(&self, _outputs: usize) -> usize {
        0
    }

    /// Makes these outputs, or adds to them if the ring does not begin with the first line.
    fn add(
        &self,
        ring: &Ring<&[f32]>,
        outputs: Range<usize>,
        into: ArrayViewMut3<'_, f32>,
        scratch: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()>;
}

/// Some detector rows, with a cone's weights if there are any.
pub struct WeightedRows<'a> {
    pub rows: &'a dyn Rows,
    pub taken: Range<usize>,
    pub weightings: Option<&'a [Weighting]>,
    /// The detector row of the first that is taken.
    pub first_row: usize,
}

impl Rows for WeightedRows<'_> {
    fn shape(&self) -> [usize; 3] {
        let [_, views, columns] = self.rows.shape();
        [self.taken.len(), views, columns]
    }

    fn copy_row(&self, slice: usize, view: usize, into: &mut [f32]) {
        self.rows.copy_row(self.taken.start + slice, view, into);
        self.weigh(slice, view, 0, into);
    }

    fn sample(&self, slice: usize, view: usize, column: usize) -> f32 {
        let mut sample = [self.rows.sample(self.taken.start + slice, view, column)];
        self.weigh(slice, view, column, &mut sample);
        sample[0]
    }
}

impl WeightedRows<'_> {
    fn weigh(&self, slice: usize, view: usize, first_column: usize, samples: &mut [f32]) {
        if let Some(weightings) = self.weightings {
            weightings[view].apply(self.first_row + slice, first_column, samples);
        }
    }
}
