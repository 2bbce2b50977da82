use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use sinoray_io::{
    Adjustments, Digest, Flip, Metadata, ReferenceFrames, Scan, Selection, StoredViews, Values,
};

use super::Record;
use crate::options::Options;
use crate::{Layout, Result};

/// What the options are resolved against. A file gives it, and so does an array.
#[derive(Clone, Debug)]
pub(crate) struct ScanFacts {
    /// Detector rows, views and columns.
    pub shape: [usize; 3],
    /// In radians. Only an array may be without, and then has a geometry's default.
    pub angles: Option<Arc<[f64]>>,
    pub values: Values,
    pub metadata: Metadata,
    pub adjustments: Adjustments,
    /// The scan's views, and the steps among them from the first that is used to the last.
    pub steps: [isize; 2],
    layout: Layout,
    flats: FrameCount,
    darks: FrameCount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct FrameCount {
    frames: usize,
    series: usize,
}

impl ScanFacts {
    pub fn of_scan(scan: &Scan) -> Result<Self> {
        let count =
            |frames: &ReferenceFrames| FrameCount { frames: frames.len(), series: frames.series().len() };
        let StoredViews { count: views, chosen, .. } = scan.stored_views();
        Ok(Self {
            steps: [*views as isize, chosen[chosen.len() - 1] as isize - chosen[0] as isize],
            shape: scan.sinograms().shape(),
            angles: Some(scan.angles()?.into()),
            values: scan.values()?,
            metadata: scan.metadata(),
            adjustments: scan.adjustments().clone(),
            layout: scan.sinograms().layout(),
            flats: count(scan.flats()),
            darks: count(scan.darks()),
        })
    }

    /// Line integrals that are cropped already, so that `columns` says only where a centre counts from.
    pub fn of_samples(shape: [usize; 3], options: &Options) -> Self {
        let mut facts = Self::of_array(shape, None, Values::Attenuation);
        facts.adjustments.columns = options.columns.clone();
        facts
    }

    pub fn of_array(shape: [usize; 3], angles: Option<Vec<f64>>, values: Values) -> Self {
        Self {
            shape,
            steps: [shape[1] as isize, shape[1] as isize - 1],
            angles: angles.map(Arc::from),
            values,
            metadata: Metadata::default(),
            adjustments: Adjustments::default(),
            layout: Layout::Sinograms,
            flats: FrameCount::default(),
            darks: FrameCount::default(),
        }
    }
}

/// Which data is read, and what it is taken for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InputRecipe {
    pub shape: [usize; 3],
    pub angles: Option<Arc<[f64]>>,
    /// As [`ScanFacts`] has them.
    pub steps: [isize; 2],
    pub angle_file: Option<PathBuf>,
    pub values: Values,
    /// Whether the user said what the values are, so that they need not be doubted.
    pub values_are_stated: bool,
    layout: Layout,
    dataset: Option<String>,
    views: Selection,
    pub adjustments: Adjustments,
    pub flats: ReferenceRecipe,
    pub darks: ReferenceRecipe,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReferenceRecipe {
    /// `None` for the scan's own.
    pub source: Option<PathBuf>,
    count: FrameCount,
    skipped: Option<Vec<usize>>,
}

impl InputRecipe {
    pub fn resolve(options: &Options, facts: &ScanFacts) -> Self {
        Self {
            shape: facts.shape,
            angles: facts.angles.as_ref().map(|angles| match options.reverse {
                Some(true) => angles.iter().map(|angle| -angle).collect(),
                _ => Arc::clone(angles),
            }),
            steps: facts.steps,
            angle_file: options.angles.clone(),
            values: facts.values,
            values_are_stated: options.values.is_some(),
            layout: facts.layout,
            dataset: options.dataset.clone(),
            views: options.views.unwrap_or_default(),
            adjustments: facts.adjustments.clone(),
            flats: ReferenceRecipe {
                source: options.flats.clone(),
                count: facts.flats,
                skipped: options.skip_flats.clone(),
            },
            darks: ReferenceRecipe {
                source: options.darks.clone(),
                count: facts.darks,
                skipped: options.skip_darks.clone(),
            },
        }
    }

    /// The columns that are used, counted on the uncropped detector as a centre is.
    pub fn columns(&self) -> Range<usize> {
        let first = self.adjustments.columns.as_ref().map_or(0, |columns| columns.start);
        first..first + self.shape[2]
    }

    /// A view's number as `skip_views` takes it, which counts those that are skipped too.
    pub fn view_number(&self, view: usize) -> usize {
        let skipped = self.adjustments.skipped_views.iter();
        skipped.fold(view, |number, &skipped| number + usize::from(skipped <= number))
    }

    /// The input's fingerprint covers the shape, and the files that angles, flats and darks come from.
    pub fn record(&self, record: &mut Record) {
        let Self {
            shape: _,
            angles,
            steps: _,
            angle_file: _,
            values,
            values_are_stated: _,
            layout,
            dataset,
            views,
            adjustments,
            flats,
            darks,
        } = self;
        if let Some(angles) = angles {
            record.set_angles(angles);
        }
        record.set("values", values.name());
        record.set("layout", layout.name());
        record.set("dataset", dataset.as_deref());
        record.set("views", views.to_string());
        record_adjustments(adjustments, record);
        for (key, ReferenceRecipe { source: _, count, skipped }) in [("flats", flats), ("darks", darks)] {
            record.set(key, json!({ "count": count.frames, "series": count.series, "skipped": skipped }));
        }
    }
}

fn record_adjustments(adjustments: &Adjustments, record: &mut Record) {
    let Adjustments {
        axes_are_reordered,
        is_in_decimal_order,
        flip,
        is_transposed,
        columns,
        is_unsigned,
        skipped_views,
        dark_value,
        flat_value,
        exposures,
    } = adjustments;
    record.set("axes", axes_are_reordered.then_some("reordered"));
    record.set("file_order", is_in_decimal_order.then_some("decimal"));
    record.set("flip", flip.map(Flip::name));
    record.set("transpose", is_transposed.then_some(true));
    record.set("columns", columns.as_ref().map(|columns| vec![columns.start, columns.end]));
    record.set("unsigned", is_unsigned.then_some(true));
    record.set("skip_views", (!skipped_views.is_empty()).then(|| skipped_views.clone()));
    record.set("dark_value", *dark_value);
    record.set("flat_value", *flat_value);
    if let Some(exposures) = exposures {
        let digest =
            exposures.iter().fold(Digest::default(), |digest, factor| digest.with(&factor.to_le_bytes()));
        let summary =
            json!({ "first": exposures.first(), "last": exposures.last(), "digest": digest.to_string() });
        record.set("exposures", summary);
    }
}
