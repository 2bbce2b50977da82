//! A correction as its caller describes it, and the checks that it suits a scan.

use std::ops::Range;
use std::sync::Arc;

use sinoray_core::limits::{MAX_VIEWS, check_count, check_shape};
use sinoray_core::{Error, Result};

use crate::beam::{BeamRow, judge_flats};
use crate::steps::Phase;
use crate::{Alignment, Domain, References, Step};

/// The largest binning factor.
const MAX_BIN: usize = 64;
/// The least transmission that the logarithm clips to. The rounding of a filter reaches a tenth of it.
const MIN_FLOOR: f32 = 1e-6;
/// Flats that are dimmer than this were normalised, and say nothing of the size of a count.
const MIN_COUNTS: f32 = 2.0;

/// How raw samples become line integrals: normalising, any [`Step`]s, binning, the logarithm and any
/// [`Alignment`].
///
/// A pixel is unusable if it is not finite, or if its flat is no brighter than its dark or far dimmer than
/// those beside it in its row. It is left out of its bin and counted, and an empty bin is interpolated as by
/// [`NonFinite::Repair`](sinoray_core::NonFinite::Repair).
///
/// Samples at or below the dark are data, and go through the binning and the steps. If a row of a view still
/// has any at the logarithm, it is clipped to the transmission of half a count, or to 1e-6 without flats.
#[derive(Clone, Debug)]
#[must_use]
pub struct Correction {
    pub(crate) flats: Option<References>,
    pub(crate) darks: Option<References>,
    /// One for each row of the flats.
    pub(crate) beam: Arc<[BeamRow]>,
    /// One for each view.
    pub(crate) exposures: Option<Arc<[f32]>>,
    pub(crate) input: Domain,
    pub(crate) bin: usize,
    pub(crate) air: Option<Range<usize>>,
    /// In the order in which they run.
    pub(crate) steps: Vec<Step>,
    pub(crate) alignment: Option<Alignment>,
}

impl Correction {
    /// For detector counts: `−ln((sample − dark) / (flat − dark))`.
    pub fn counts(mut flats: References, darks: Option<References>) -> Self {
        let beam = judge_flats(&mut flats, darks.as_ref()).into();
        Self { flats: Some(flats), darks, beam, ..Self::transmission() }
    }

    /// For normalised samples: `−ln(sample)`.
    pub fn transmission() -> Self {
        Self { input: Domain::Transmission, ..Self::attenuation() }
    }

    /// For samples that are line integrals already.
    pub fn attenuation() -> Self {
        Self {
            flats: None,
            darks: None,
            beam: Arc::default(),
            exposures: None,
            input: Domain::Attenuation,
            bin: 1,
            air: None,
            steps: Vec::new(),
            alignment: None,
        }
    }

    /// Divides `sample − dark` by one positive factor for each view: its exposure relative to the flats'.
    /// Transmissions are divided as they are. Line integrals cannot have exposures.
    pub fn exposures(self, relative: impl IntoIterator<Item = f32>) -> Self {
        Self { exposures: Some(relative.into_iter().collect()), ..self }
    }

    /// Averages squares of `factor × factor` pixels before the logarithm. Columns left over are dropped.
    pub fn bin(self, factor: usize) -> Self {
        Self { bin: factor, ..self }
    }

    /// Shifts each row of each view so that these unbinned columns, which must never see the sample,
    /// average zero. This follows a beam that drifts.
    pub fn air(self, columns: Range<usize>) -> Self {
        Self { air: Some(columns), ..self }
    }

    /// Adds a step. Whatever the order of the calls, they run as outliers, binning, Paganin, blurs,
    /// Vo, the logarithm, Münch or the double flat, beam hardening. So only outliers are measured in unbinned
    /// pixels.
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        // The sort is stable, so the steps of one phase keep the order of the calls.
        self.steps.sort_by_key(|step| step.0.phase());
        self
    }

    /// Straightens the line integrals, after every step, since stripes lie in the detector's own columns.
    pub fn align(self, alignment: Alignment) -> Self {
        Self { alignment: Some(alignment), ..self }
    }

    /// The same correction for a scan that holds only these views.
    #[doc(hidden)]
    pub fn for_views(self, views: &[usize]) -> Self {
        let flats = self.flats.map(|flats| flats.for_views(views));
        let darks = self.darks.map(|darks| darks.for_views(views));
        // A view without an exposure leaves the list short, which `output_shape` refuses.
        let exposures =
            self.exposures.map(|all| views.iter().filter_map(|&view| all.get(view).copied()).collect());
        let alignment = self.alignment.map(|alignment| alignment.for_views(views));
        Self { flats, darks, exposures, alignment, ..self }
    }

    /// Rows of the result either side of a row that it depends on.
    pub fn margin(&self) -> usize {
        let binned_margin = |step: &Step| match step.0.phase() {
            Phase::BeforeBinning => step.margin().div_ceil(self.bin.max(1)),
            Phase::Retrieval
            | Phase::Projections
            | Phase::Sinograms
            | Phase::AfterLogarithm
            | Phase::Linearisation => step.margin(),
        };
        let of_alignment = self.alignment.as_ref().map_or(0, |alignment| alignment.margin(self.bin.max(1)));
        self.steps.iter().map(binned_margin).sum::<usize>() + of_alignment
    }

    /// The rows that the passes must finish for the `wanted` ones, among so many.
    pub(crate) fn finished_rows(&self, wanted: &Range<usize>, slices: usize) -> Range<usize> {
        match &self.alignment {
            Some(alignment) => alignment.source_rows(self.bin, wanted, slices),
            None => wanted.clone(),
        }
    }

    /// The shape of the result for raw sinograms of `rows × views × columns`, which begin at
    /// `first_row` of the reference frames.
    pub fn output_shape(&self, [rows, views, columns]: [usize; 3], first_row: usize) -> Result<[usize; 3]> {
        check_count("views", views, MAX_VIEWS)?;
        if !(1..=MAX_BIN.min(rows).min(columns)).contains(&self.bin) {
            let expected = format!("from 1 to {MAX_BIN}, and at most the {rows} rows and {columns} columns");
            return Err(Error::invalid("the binning factor", expected, self.bin));
        }
        for (what, references) in [("the flats", &self.flats), ("the darks", &self.darks)] {
            if let Some(References { shape, .. }) = references {
                check_shape(what, &[shape[0].max(first_row.saturating_add(rows)), columns], shape)?;
            }
        }
        self.check_exposures(views)?;
        if let Some(alignment) = &self.alignment {
            alignment.check(views, columns)?;
        }
        if let Some(air) = &self.air
            && (air.end > columns || self.binned_air().is_empty())
        {
            let expected = format!("a range of whole bins within 0..{columns}");
            return Err(Error::invalid("the air columns", expected, format!("{air:?}")));
        }
        Ok([rows / self.bin, views, columns / self.bin])
    }

    fn check_exposures(&self, views: usize) -> Result<()> {
        let Some(exposures) = &self.exposures else { return Ok(()) };
        if self.input == Domain::Attenuation {
            return Err(Error::invalid(
                "samples with exposures",
                "counts or transmissions",
                "line integrals",
            ));
        }
        check_shape("the exposures", &[views], &[exposures.len()])?;
        for (view, &exposure) in exposures.iter().enumerate() {
            if !(exposure.is_finite() && exposure > 0.0) {
                return Err(Error::invalid(
                    format!("the exposure of view {view}"),
                    "positive and finite",
                    exposure,
                ));
            }
        }
        Ok(())
    }

    /// The transmission that the logarithm clips to, for each of so many rows of the result. It is half of what
    /// one count leaves after the binning and the steps, so it lies below all that was measured.
    pub(crate) fn floors(&self, first_row: usize, rows: usize) -> Vec<f32> {
        let averaged: f32 = self.steps.iter().map(|step| step.0.pixels_averaged()).product();
        let pixels = averaged * (self.bin * self.bin) as f32;
        let floor = |row: usize| {
            let level = self.beam_rows(first_row, row..row + 1).map(|row| row.level).fold(0.0, f32::max);
            if level < MIN_COUNTS { MIN_FLOOR } else { (0.5 / (level * pixels)).max(MIN_FLOOR) }
        };
        (0..rows).map(floor).collect()
    }

    /// The samples of nearly dead pixels behind some rows of the result.
    pub(crate) fn nearly_dead(&self, first_row: usize, rows: Range<usize>, views: usize) -> u64 {
        self.beam_rows(first_row, rows).map(|row| (row.nearly_dead * views) as u64).sum()
    }

    fn beam_rows(&self, first_row: usize, rows: Range<usize>) -> impl Iterator<Item = &BeamRow> {
        self.beam.iter().skip(first_row + rows.start * self.bin).take(rows.len() * self.bin)
    }

    /// The bins that lie wholly within the air columns.
    pub(crate) fn binned_air(&self) -> Range<usize> {
        match &self.air {
            Some(air) => air.start.div_ceil(self.bin)..air.end / self.bin,
            None => 0..0,
        }
    }
}

/// What the pipeline needs.
#[doc(hidden)]
impl Correction {
    /// Whether one is an unchanged clone of the other, so that what was prepared for one serves both.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        // The beam follows from the flats and darks.
        let Self { flats, darks, beam: _, exposures, input, bin, air, steps, alignment } = self;
        let same_frames = |own: &Option<References>, others: &Option<References>| match (own, others) {
            (Some(own), Some(others)) => own.is_clone_of(others),
            (own, others) => own.is_none() && others.is_none(),
        };
        let same_steps = steps.len() == other.steps.len()
            && steps.iter().zip(&other.steps).all(|(own, others)| Arc::ptr_eq(&own.0, &others.0));
        same_frames(flats, &other.flats)
            && same_frames(darks, &other.darks)
            && same_steps
            && *exposures == other.exposures
            && *input == other.input
            && *bin == other.bin
            && *air == other.air
            && *alignment == other.alignment
    }

    /// Raw rows for each row of the result.
    pub fn rows_per_slice(&self) -> usize {
        self.bin
    }
}
