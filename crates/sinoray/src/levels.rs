//! Flats and darks, reduced and judged by their levels, for files and for arrays alike.

use ndarray::{Array2, Array3, ArrayView3, Axis};
use rayon::prelude::*;
use sinoray_core::WarningCode;
use sinoray_io::percentiles;

use crate::recipe::Recipe;
use crate::watcher::Watcher;
use crate::{Correction, Error, References, Result, Sample};

/// A frame is doubted if its level is this far from its series', as a share of flat less dark.
const DOUBTFUL_FLAT: f32 = 0.2;
const DOUBTFUL_DARK: f32 = 0.05;
/// A series of flats with less than this share of the brightest one's signal had no beam.
const DIM_SERIES: f32 = 0.1;

/// Frames that were taken together, reduced to one.
#[doc(hidden)]
#[derive(Clone)]
pub struct ReducedSeries {
    /// Counted in views.
    pub(crate) position: f64,
    pub(crate) frame: Array2<f32>,
    /// Each frame's number among all flats or all darks, and its mean.
    pub(crate) levels: Vec<(usize, f32)>,
}

/// The sum of each frame's finite samples.
pub(crate) fn frame_sums<T: Sample>(frames: ArrayView3<'_, T>) -> Vec<f64> {
    let add =
        |sum: f64, value: &T| if value.to_f32().is_finite() { sum + f64::from(value.to_f32()) } else { sum };
    frames.axis_iter(Axis(0)).into_par_iter().map(|frame| frame.fold(0.0, add)).collect()
}

pub(crate) fn references(series: Vec<ReducedSeries>) -> Result<Option<References>> {
    if series.is_empty() {
        return Ok(None);
    }
    References::series(series.into_iter().map(|series| (series.position, series.frame))).map(Some)
}

/// The correction of counts, with each view's own exposure if the scan has them.
pub(crate) fn counts(flats: References, darks: Option<References>, recipe: &Recipe) -> Correction {
    let correction = Correction::counts(flats, darks);
    match &recipe.input.adjustments.exposures {
        Some(exposures) => correction.exposures(exposures.iter().copied()),
        None => correction,
    }
}

fn median_level<'a>(levels: impl IntoIterator<Item = &'a (usize, f32)>) -> f32 {
    percentiles(levels.into_iter().map(|&(_, level)| level), [0.5]).map_or(0.0, |[median]| median)
}

/// The median of the frames' means, or 0 without frames.
pub(crate) fn usual_level(series: &[ReducedSeries]) -> f32 {
    median_level(series.iter().flat_map(|series| &series.levels))
}

/// Checks flats and darks against each other. `flat` is the level of the open beam, and `brightest`
/// that of the brightest hundredth of the projections. Returns whether those look corrected already.
pub(crate) fn check_references(
    flats: &[ReducedSeries],
    darks: &[ReducedSeries],
    flat: f32,
    brightest: f32,
    watcher: &mut Watcher<'_>,
) -> Result<bool> {
    let dark = usual_level(darks);
    if flat <= dark {
        let cause =
            format!("they average {flat:.0}, no brighter than the darks at {dark:.0}; are the two swapped?");
        return Err(Error::usage("flats", cause));
    }
    if !darks.is_empty() && dark == 0.0 {
        let text = "the darks are all zero; unless the detector counts photons, they were never written";
        watcher.warn(WarningCode::ZeroDarks, text);
    }
    let looks_corrected = brightest < 0.01 * flat;
    if looks_corrected {
        watcher.warn(
            WarningCode::LooksCorrected,
            "the projections are nowhere a hundredth as bright as the flats; if they are corrected already, \
             say so with `values`",
        );
    }
    warn_about_outliers("flat", WarningCode::OddFlat, flats, DOUBTFUL_FLAT * (flat - dark), watcher);
    warn_about_dim_series(flats, dark, watcher);
    warn_about_outliers("dark", WarningCode::OddDark, darks, DOUBTFUL_DARK * (flat - dark), watcher);
    Ok(looks_corrected)
}

/// The frames of such a series agree with each other, and views beside it would come out far too bright.
fn warn_about_dim_series(flats: &[ReducedSeries], dark: f32, watcher: &mut Watcher<'_>) {
    let signal = |series: &ReducedSeries| median_level(&series.levels) - dark;
    let brightest = flats.iter().map(signal).fold(0.0, f32::max);
    let dim = flats.iter().filter(|series| signal(series) < DIM_SERIES * brightest);
    let numbers: Vec<_> =
        dim.flat_map(|series| &series.levels).map(|(number, _)| number.to_string()).collect();
    if !numbers.is_empty() {
        let text = format!(
            "{} flats have next to no beam, where others average {:.0}; leave them out with `skip_flats={}`",
            numbers.len(),
            brightest + dark,
            numbers.join(",")
        );
        watcher.warn(WarningCode::OddFlat, text);
    }
}

fn warn_about_outliers(
    name: &str,
    code: WarningCode,
    all: &[ReducedSeries],
    tolerance: f32,
    watcher: &mut Watcher<'_>,
) {
    // Of two frames that differ, neither is the odd one.
    for series in all.iter().filter(|series| series.levels.len() > 2) {
        let usual = median_level(&series.levels);
        let odd: Vec<_> =
            series.levels.iter().filter(|(_, level)| (level - usual).abs() > tolerance).collect();
        let Some((first, level)) = odd.first() else { continue };
        let numbers = odd.iter().map(|(number, _)| number.to_string()).collect::<Vec<_>>().join(",");
        watcher.warn(
            code,
            format!(
                "{name} {first} averages {level:.0} where the others have {usual:.0}; \
                 leave it out with `skip_{name}s={numbers}`"
            ),
        );
    }
}

/// Stands in for flats where counts have none: the level of the brightest hundredth of the middle row.
pub(crate) fn open_beam(middle_row: Array3<f32>) -> Result<f32> {
    match percentiles(middle_row, [0.99]) {
        Some([level]) if level > 0.0 => Ok(level),
        _ => Err(Error::usage("values", "the samples are not positive, so they cannot be counts")),
    }
}

pub(crate) fn tell_of_open_beam(level: f32, watcher: &mut Watcher<'_>) {
    watcher.info(format!(
        "there are no flats, so the open beam is taken as {level:.0} counts; `air` follows it more closely"
    ));
}
