use std::sync::Arc;

use serde_json::json;
use sinoray_io::Digest;

use super::{Record, ScanFacts, for_option};
use crate::options::{Center, Options, Shifts, Tilt};
use crate::{Alignment, Error, Result};

/// The tilt and the shifts that are undone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AlignRecipe {
    pub tilt_degrees: f64,
    /// For each view that is used, unless all are 0.
    pub shifts: Option<Arc<[[f64; 2]]>>,
    /// What a tilt turns about, among the columns that are used. The record has it as the centre.
    pivot: Option<f64>,
    frame_shape: [usize; 2],
}

impl AlignRecipe {
    /// `None` if there is nothing to undo. The options must be [settled](crate::estimates).
    pub fn resolve(options: &Options, facts: &ScanFacts) -> Result<Option<Self>> {
        let unsettled =
            |option| Error::usage(option, "it needs a scan with its angles; use find_alignment first");
        let tilt_degrees = match options.tilt {
            None => 0.0,
            Some(Tilt::Degrees(degrees)) => Alignment::check_tilt(degrees).map_err(for_option("tilt"))?,
            Some(Tilt::Auto) => return Err(unsettled("tilt")),
        };
        let shifts = match &options.shifts {
            None | Some(Shifts::None) => None,
            Some(Shifts::Given(shifts)) => Some(Arc::clone(shifts)),
            Some(_) => return Err(unsettled("shifts")),
        };
        let first_column = facts.adjustments.columns.as_ref().map_or(0, |columns| columns.start);
        let pivot = match options.center {
            Some(Center::At(center)) if tilt_degrees != 0.0 => Some(center - first_column as f64),
            _ => None,
        };
        let [rows, views, columns] = facts.shape;
        let mut recipe = Self { tilt_degrees, shifts, pivot: None, frame_shape: [rows, columns] };
        recipe.alignment().check(views, columns).map_err(for_option("shifts"))?;
        recipe.pivot = pivot;
        recipe.alignment().check(views, columns).map_err(for_option("center"))?;
        recipe.shifts.take_if(|shifts| shifts.as_flattened().iter().all(|&shift| shift == 0.0));
        Ok((tilt_degrees != 0.0 || recipe.shifts.is_some()).then_some(recipe))
    }

    pub fn record(&self, record: &mut Record) {
        let Self { tilt_degrees, shifts, pivot: _, frame_shape: _ } = self;
        record.set("tilt", (*tilt_degrees != 0.0).then_some(*tilt_degrees));
        if let Some(shifts) = shifts {
            // Adding zero turns a negative zero into a plain one.
            let values = shifts.as_flattened().iter().map(|shift| shift + 0.0);
            let digest =
                values.clone().fold(Digest::default(), |digest, shift| digest.with(&shift.to_le_bytes()));
            let largest = values.map(f64::abs).fold(0.0, f64::max);
            record.set("shifts", json!({ "largest": largest, "digest": digest.to_string() }));
        }
    }

    pub fn alignment(&self) -> Alignment {
        let [rows, columns] = self.frame_shape;
        let mut alignment = Alignment::new(rows, columns).tilt(self.tilt_degrees);
        if let Some(pivot) = self.pivot {
            alignment = alignment.center(pivot);
        }
        match &self.shifts {
            Some(shifts) => alignment.shifts(shifts.iter().copied()),
            None => alignment,
        }
    }
}
