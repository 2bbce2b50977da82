//! Warnings about samples that cannot be what they are taken for. They rest on a few rows of all views.

use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, Axis, s};
use sinoray_core::WarningCode;
use sinoray_io::{Values, percentiles};

use crate::levels::{self, ReducedSeries};
use crate::misalignment::glance;
use crate::recipe::Recipe;
use crate::watcher::Watcher;
use crate::{Error, Result, SampleType};

/// How many rows are looked at.
const ROWS: usize = 3;
/// Air is doubted outside these transmissions. A beam may drift by less.
const USUAL_AIR: std::ops::RangeInclusive<f32> = 0.8..=1.25;
/// If air transmits more than this, the flats were taken with the shutter closed.
const AIR_WITHOUT_FLATS: f32 = 20.0;
/// A view has no beam if it is this much darker than the usual one.
const NO_BEAM: f32 = 0.1;
/// The shares of the flat, and of any one view, that may be at the top of the range. Hot pixels and spots are fewer.
const SATURATED_FLAT: f32 = 0.01;
const SATURATED_VIEW: f32 = 0.05;

/// Which of so many rows to look at.
pub(crate) fn rows_to_probe(rows: usize) -> Vec<usize> {
    let count = ROWS.min(rows);
    (0..count).map(|index| (2 * index + 1) * rows / (2 * count)).collect()
}

/// Some rows of a scan, as they are stored.
pub(crate) struct Probe<'a> {
    /// `rows × views × columns`
    pub raw: Array3<f32>,
    /// `raw` has every so many of the detector's columns.
    pub column_step: usize,
    pub sample_type: SampleType,
    /// Where the rows are in the flats and darks.
    pub rows: &'a [usize],
    pub flats: &'a [ReducedSeries],
    pub darks: &'a [ReducedSeries],
}

impl Probe<'_> {
    /// Runs every check that suits the kind of values. `open_beam` is the level that stands in for missing flats.
    pub fn examine(&self, recipe: &Recipe, open_beam: Option<f32>, watcher: &mut Watcher<'_>) -> Result<()> {
        let values = recipe.input.values;
        if values == Values::Attenuation {
            if !recipe.input.values_are_stated {
                self.check_line_integrals(watcher);
            }
            return glance(self.transmission().view(), self.column_step, recipe, watcher);
        }
        // Where one fault explains the samples, later checks would blame the wrong cause.
        let mut levels_are_true = true;
        if values == Values::Counts {
            if self.check_sign(watcher)? {
                return Ok(());
            }
            let flat = open_beam.unwrap_or_else(|| levels::usual_level(self.flats));
            let brightest = percentiles(self.raw.iter().copied(), [0.99]).map_or(f32::NAN, |[level]| level);
            let is_corrected = levels::check_references(self.flats, self.darks, flat, brightest, watcher)?;
            // Without flats, the open beam is the brightest level by construction.
            levels_are_true = !self.check_saturation(recipe, watcher) && !is_corrected && open_beam.is_none();
        }
        let mut transmission = self.transmission();
        if let Some(exposures) = &recipe.input.adjustments.exposures {
            for (mut view, &exposure) in transmission.outer_iter_mut().zip(exposures.iter()) {
                view /= exposure;
            }
        }
        check_beam_in_views(&transmission, recipe, watcher);
        if levels_are_true {
            check_air(&transmission, recipe, watcher);
        }
        transmission.par_mapv_inplace(|share| -share.ln());
        glance(transmission.view(), self.column_step, recipe, watcher)
    }

    /// Returns whether it warned.
    fn check_sign(&self, watcher: &mut Watcher<'_>) -> Result<bool> {
        let top = match self.sample_type {
            SampleType::I8 => f32::from(i8::MAX),
            SampleType::I16 => f32::from(i16::MAX),
            SampleType::I32 => i32::MAX as f32,
            _ => return Ok(false),
        };
        // Taking a dark off leaves small negative numbers, while counts that wrap round leave large ones.
        let has_wrapped = |value: f32| value < -top / 8.0;
        let text = format!(
            "the counts are stored as {} and many are far below zero, so they were unsigned; add `unsigned=true`",
            self.sample_type
        );
        let flats = self.flats.iter().flat_map(|series| series.frame.iter());
        if share(flats, has_wrapped) > 0.5 {
            return Err(Error::usage("flats", text));
        }
        let warns = share(self.raw.iter(), has_wrapped) > 0.001;
        if warns {
            watcher.warn(WarningCode::LooksUnsigned, text);
        }
        Ok(warns)
    }

    /// The probed rows of a reference at a view, interpolated between series.
    fn reference(&self, all: &[ReducedSeries], view: usize) -> Option<Array2<f32>> {
        let distance = |series: &&ReducedSeries| (series.position - view as f64).abs();
        let nearest = |before: bool| {
            let side = all.iter().filter(|series| (series.position <= view as f64) == before);
            side.min_by(|a, b| distance(a).total_cmp(&distance(b)))
        };
        let rows_of = |series: &ReducedSeries| {
            series.frame.slice(s![.., ..;self.column_step]).select(Axis(0), self.rows)
        };
        match (nearest(true), nearest(false)) {
            (Some(before), Some(after)) => {
                let towards_after = (distance(&before) / (after.position - before.position)) as f32;
                Some(rows_of(before) * (1.0 - towards_after) + rows_of(after) * towards_after)
            }
            (before, after) => before.or(after).map(rows_of),
        }
    }

    /// `views × columns`. Rows are summed before they are divided, so that one dead pixel does not count for much.
    fn transmission(&self) -> Array2<f32> {
        let (rows, views, columns) = self.raw.dim();
        let mut transmission = Array2::zeros((views, columns));
        for (view, mut into) in transmission.outer_iter_mut().enumerate() {
            let dark = self.reference(self.darks, view).unwrap_or_else(|| Array2::zeros((rows, columns)));
            let signal = (&self.raw.index_axis(Axis(1), view) - &dark).sum_axis(Axis(0));
            match self.reference(self.flats, view) {
                Some(flat) => into.assign(&(signal / (flat - &dark).sum_axis(Axis(0)))),
                None => into.assign(&(signal / rows as f32)),
            }
        }
        transmission
    }

    /// Returns whether it warned.
    fn check_saturation(&self, recipe: &Recipe, watcher: &mut Watcher<'_>) -> bool {
        let flats = || self.flats.iter().flat_map(|series| series.frame.iter());
        let top = flats().chain(&self.raw).copied().fold(0.0, f32::max);
        if self.sample_type.is_float() || !is_full_scale(top) {
            return false;
        }
        let of_flats = share(flats(), |value| value == top);
        let is_saturated = |view: &usize| {
            share(self.raw.index_axis(Axis(1), *view).iter(), |value| value == top) > SATURATED_VIEW
        };
        let views: Vec<_> =
            (0..self.raw.dim().1).filter(is_saturated).map(|view| recipe.input.view_number(view)).collect();
        let text = if of_flats > SATURATED_FLAT {
            format!(
                "{:.0}% of the flat is saturated at {top}, so values will be too low; give flats of a shorter \
                 exposure with `flats` and `flat_scale`",
                100.0 * of_flats
            )
        } else if 2 * views.len() > self.raw.dim().1 {
            format!(
                "most views are saturated at {top} in places; if that is only air, leave it out with `columns`"
            )
        } else if !views.is_empty() {
            format!("{} saturated at {top}; {}", views_are(&views), leave_out(&views))
        } else {
            return false;
        };
        watcher.warn(WarningCode::Saturated, text);
        true
    }

    /// Doubts samples that nobody said were line integrals.
    fn check_line_integrals(&self, watcher: &mut Watcher<'_>) {
        let Some([darkest, brightest]) = percentiles(self.raw.iter().copied(), [0.01, 0.99]) else { return };
        if darkest > 20.0 {
            watcher.warn(
                WarningCode::LooksLikeCounts,
                format!("hardly a sample is below {darkest:.0}, which looks like counts; give `flats`, or `values=counts`"),
            );
            return;
        }
        // A sample makes line integrals rise from the edges inwards, and makes transmission fall.
        let profile = profile_of(self.transmission().view());
        let [left, right] = edges(profile.view()).map(|[outer, _]| outer);
        let edge = left.max(right);
        if USUAL_AIR.contains(&edge)
            && USUAL_AIR.contains(&brightest)
            && mean(profile.view()) < 0.98 * left.min(right)
        {
            watcher.warn(
                WarningCode::LooksLikeTransmission,
                format!(
                    "the samples are {edge:.2} at the edge and lower inside, which looks like transmission and not \
                     like line integrals; add `values=transmission`"
                ),
            );
        }
    }
}

/// Whether a level is the top of a camera of 8 bits or more, whose bits may be shifted up to 16.
fn is_full_scale(level: f32) -> bool {
    let level = level as u64;
    let is_unshifted = level >= 255 && (level + 1).is_power_of_two();
    is_unshifted || [65_472, 65_520, 65_532].contains(&level)
}

fn share<'a>(values: impl Iterator<Item = &'a f32>, is_counted: impl Fn(f32) -> bool) -> f32 {
    let mut all = 0usize;
    let mut counted = 0usize;
    for &value in values {
        all += 1;
        counted += usize::from(is_counted(value));
    }
    counted as f32 / all.max(1) as f32
}

/// The mean of the finite values, or NaN.
fn mean(values: ArrayView1<'_, f32>) -> f32 {
    let finite = || values.iter().filter(|value| value.is_finite());
    finite().sum::<f32>() / finite().count() as f32
}

fn median(values: ArrayView1<'_, f32>) -> f32 {
    percentiles(values.iter().copied(), [0.5]).map_or(f32::NAN, |[median]| median)
}

/// Each column's mean over the views.
fn profile_of(transmission: ArrayView2<'_, f32>) -> Array1<f32> {
    transmission.map_axis(Axis(0), mean)
}

/// For the left and the right edge, the level of the outermost fiftieth of a profile and of the next.
fn edges(profile: ArrayView1<'_, f32>) -> [[f32; 2]; 2] {
    let width = (profile.len() / 50).max(1);
    [profile, profile.slice(s![..;-1])].map(|inwards| {
        let part =
            |index: usize| (index * width).min(inwards.len())..((index + 1) * width).min(inwards.len());
        [0, 1].map(|index| median(inwards.slice(s![part(index)])))
    })
}

fn check_beam_in_views(transmission: &Array2<f32>, recipe: &Recipe, watcher: &mut Watcher<'_>) {
    let levels = transmission.map_axis(Axis(1), mean);
    let usual = median(levels.view());
    let dark: Vec<_> = (0..levels.len())
        .filter(|&view| levels[view] < NO_BEAM * usual)
        .map(|view| recipe.input.view_number(view))
        .collect();
    if usual > 0.0 && !dark.is_empty() {
        watcher.warn(
            WarningCode::ViewsWithoutBeam,
            format!("{} without beam; {}", views_are(&dark), leave_out(&dark)),
        );
    }
}

fn check_air(transmission: &Array2<f32>, recipe: &Recipe, watcher: &mut Watcher<'_>) {
    let values = recipe.input.values;
    let profile = profile_of(transmission.view());
    let Some([darkest, middle]) = percentiles(profile.iter().copied(), [0.05, 0.5]) else { return };
    if values == Values::Counts && middle > AIR_WITHOUT_FLATS {
        watcher.warn(
            WarningCode::FlatsWithoutBeam,
            format!(
                "the projections are {middle:.0} times as bright as the flats, so those had no beam; give others \
                 with `flats`, or `flats=none` and `values=counts`"
            ),
        );
        return;
    }
    // A sample that is wider than the field also leaves the edges dark, but only air is level there.
    let [[left, inside_left], [right, inside_right]] = edges(profile.view());
    let tolerance = 0.02 * (left.min(right) - darkest);
    let differences = [left - inside_left, right - inside_right, (left - right) / 4.0];
    let edges_are_air = differences.iter().all(|difference| difference.abs() < tolerance);
    // Nothing is brighter than air, wherever it is. Columns outside the beam are noise over noise, and are few.
    let air = if edges_are_air { (left + right) / 2.0 } else { middle.max(1.0) };
    if USUAL_AIR.contains(&air) || recipe.prepare.has_air_columns() {
        return;
    }
    let remedy = if values == Values::Counts {
        // The option replaces the ratio of exposures that is already applied.
        let exposures = recipe.input.adjustments.exposures.as_ref();
        let scale = air * exposures.map_or(1.0, |exposures| median(ArrayView1::from(&exposures[..])));
        format!(
            "the flats may have had another exposure: add `flat_scale={scale:.3}`, or name empty columns with `air`"
        )
    } else {
        "name empty columns with `air`".into()
    };
    watcher.warn(WarningCode::AirNotOne, format!("air transmits {air:.2} and not 1; {remedy}"));
}

/// Rising numbers as runs of neighbours, each with its first and last.
fn runs(views: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    views.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1]))
}

pub(crate) fn views_are(views: &[usize]) -> String {
    let name = |(first, last)| if first == last { format!("{first}") } else { format!("{first} to {last}") };
    let listed = runs(views).map(name).collect::<Vec<_>>().join(", ");
    if views.len() == 1 { format!("view {listed} is") } else { format!("views {listed} are") }
}

pub(crate) fn leave_out(views: &[usize]) -> String {
    let name =
        |(first, last)| if first == last { format!("{first}") } else { format!("{first}:{}", last + 1) };
    format!("leave that out with `skip_views={}`", runs(views).map(name).collect::<Vec<_>>().join(","))
}
