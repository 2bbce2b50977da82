use std::sync::Arc;

use ndarray::{Array2, Axis, Zip};

use crate::limits::{MAX_COLUMNS, MAX_VIEWS, check_count};
use crate::{Error, Result, memory};

/// The smooth half-tomo weight: 0 on the detector's near edge, 1 as far beyond the axis, and
/// summing to 1 over opposite rays. It is a quintic, because the jump in curvature at the ends of a
/// sine leaves a ring three times as strong.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Blend {
    /// The axis in each view.
    pub axes: Vec<f32>,
    /// One over the distance from the axis to where the weight reaches 1.
    pub slope: f32,
}

/// The factors on a sinogram's samples, before and after filtering. `cuda/staged.cuh` applies
/// the same ones.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RowWeights {
    pub columns: usize,
    /// The length of a row once half-tomo has made it symmetric about the axis.
    pub extended_columns: usize,
    /// The zeros that this puts before the detector's first column.
    pub extension: usize,
    pub blend: Option<Blend>,
    /// A factor for each detector column before filtering: in one row for all views, or in a row for each.
    pub by_sample: Option<Arc<Array2<f32>>>,
    /// A factor for each column. These and the views' weights are applied after filtering.
    pub by_column: Option<Vec<f32>>,
    pub views: Vec<f32>,
}

impl RowWeights {
    pub fn unit(views: usize, columns: usize) -> Result<Self> {
        check_count("views", views, MAX_VIEWS)?;
        check_count("detector columns", columns, MAX_COLUMNS)?;
        Ok(Self::ones(views, columns))
    }

    /// For sizes that need no check.
    pub(super) fn ones(views: usize, columns: usize) -> Self {
        Self {
            columns,
            extended_columns: columns,
            extension: 0,
            blend: None,
            by_sample: None,
            by_column: None,
            views: vec![1.0; views],
        }
    }

    pub fn input_shape(&self) -> [usize; 2] {
        [self.views.len(), self.columns]
    }

    pub fn output_shape(&self) -> [usize; 2] {
        [self.views.len(), self.extended_columns]
    }

    /// The detector's part of an extended row.
    pub fn detector(&self) -> std::ops::Range<usize> {
        self.extension..self.extension + self.columns
    }

    /// Weights an extended row whose detector part has been read, and zeroes the rest.
    pub fn apply_before(&self, view: usize, row: &mut [f32]) {
        if let Some(factors) = &self.by_sample {
            for (value, factor) in row[self.detector()].iter_mut().zip(factors.row(view % factors.nrows())) {
                *value *= factor;
            }
        }
        let Some(Blend { axes, slope }) = &self.blend else { return };
        row[..self.extension].fill(0.0);
        row[self.detector().end..].fill(0.0);
        for (column, value) in row[self.detector()].iter_mut().enumerate() {
            let phase = (column as f32 - axes[view]) * slope;
            let p = phase.clamp(-1.0, 1.0);
            let square = phase.powi(2).min(1.0);
            *value *= 0.5 + p * (15.0 + square * (3.0 * square - 10.0)) / 16.0;
        }
    }

    pub fn apply_after(&self, view: usize, row: &mut [f32]) {
        let weight = self.views[view];
        match &self.by_column {
            Some(by_column) => {
                for (value, factor) in row.iter_mut().zip(by_column) {
                    *value *= weight * factor;
                }
            }
            None => {
                for value in row {
                    *value *= weight;
                }
            }
        }
    }

    /// `factor` takes a view and a column.
    pub(super) fn weigh_samples(
        &mut self,
        differs_by_view: bool,
        factor: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Result<()> {
        let rows = if differs_by_view { self.views.len() } else { 1 };
        let mut factors = memory::zeros3([1, rows, self.columns])?.remove_axis(Axis(0));
        Zip::indexed(&mut factors).par_for_each(|(view, column), value| *value = factor(view, column) as f32);
        self.by_sample = Some(Arc::new(factors));
        Ok(())
    }

    pub(super) fn blend_before_filtering(&mut self, center: f64, axes: &[f64]) -> Result<()> {
        let last = (self.columns - 1) as f64;
        if let Some(&axis) = axes.iter().find(|&&axis| axis.min(last - axis) < 1.0) {
            return Err(self.no_overlap(axis));
        }
        let near_left = center < last / 2.0;
        let to_near_edge = |axis: &f64| if near_left { *axis } else { last - axis };
        let half_overlap = axes.iter().map(|&axis| axis.min(last - axis)).fold(f64::MAX, f64::min);
        let nearest = axes.iter().map(to_near_edge).fold(f64::MAX, f64::min);
        let added = (last - 2.0 * nearest).ceil() as usize;
        self.extended_columns = self.columns + added;
        self.extension = if near_left { added } else { 0 };
        let sign = if near_left { 1.0 } else { -1.0 };
        let slope = sign / (half_overlap + 0.5);
        self.blend =
            Some(Blend { axes: axes.iter().map(|&axis| axis as f32).collect(), slope: slope as f32 });
        Ok(())
    }

    pub(super) fn ramp_after_filtering(&mut self, center: f64, overlap: f64) -> Result<()> {
        if center >= self.columns as f64 {
            return Ok(());
        }
        if overlap < 2.0 {
            return Err(self.no_overlap(center));
        }
        let mut ramp: Vec<_> =
            (0..self.columns).map(|column| (column as f64 / (overlap - 1.0)).min(1.0) as f32).collect();
        if center >= (self.columns - 1) as f64 / 2.0 {
            ramp.reverse();
        }
        self.by_column = Some(ramp);
        Ok(())
    }

    fn no_overlap(&self, axis: f64) -> Error {
        let expected =
            format!("between columns 1 and {}, so that the halves overlap", self.columns.saturating_sub(2));
        Error::invalid("the axis of a half-tomo scan", expected, axis)
    }
}
