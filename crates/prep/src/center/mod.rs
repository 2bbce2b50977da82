//! Finding the rotation axis, about which a projection mirrors the one half a turn later.

mod all_views;
mod fixed;
mod mirror;
mod pairs;

use std::ops::RangeInclusive;

use ndarray::{Array1, Array2, ArrayView2, ArrayView3, ArrayViewMut2, Axis, s};
use rayon::prelude::*;
use sinoray_core::limits::{MAX_COLUMNS, MAX_VIEWS, check_count, check_shape};
use sinoray_core::repair::Rows;
use sinoray_core::{Cancel, Error, Geometry, Result, Sample};
use sinoray_device::Device;

pub(crate) use self::all_views::rough;
pub(crate) use self::fixed::lit_columns_of;
pub(crate) use self::mirror::Mirror;
use self::pairs::{Pairs, ViewBlend};
use crate::fit::{self, FittedLine};

/// Bands of rows that are each matched alone, to pass over empty ones and to see a tilt.
const BANDS: usize = 9;
const MIN_COLUMNS: usize = 16;
/// A band is passed over below this score, or below this share of the best band's contrast.
const USABLE_SCORE: f64 = 0.5;
const USABLE_CONTRAST: f64 = 0.02;
const SURE_SCORE: f64 = 0.8;
/// What moves must match this well at the seam of a half turn, and better still on a narrow detector, where
/// noise has few columns in which to differ.
const SEAM_SCORE: f64 = 0.9;
const NARROW_SEAM_SCORE: f64 = 0.99;
const NARROW_COLUMNS: usize = 128;
/// Whole projections have misled if what moves puts the axis this far away, and matches this much better there.
const MISLED_COLUMNS: f64 = 0.5;
const MISLED_MISMATCH: f64 = 2.0;

/// Where the rotation axis is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CenterEstimate {
    /// Its column, at the middle row if it is tilted.
    pub center: f64,
    /// How well opposite projections match there, from 0 to 1.
    pub score: f64,
    /// If it drifts by more than a pixel over the rows: its tilt, positive where it moves to higher
    /// columns in later rows.
    pub tilt_degrees: Option<f64>,
    /// Why it may be wrong, if there is a reason.
    pub doubt: Option<String>,
}

impl From<crate::AxisEstimate> for CenterEstimate {
    fn from(estimate: crate::AxisEstimate) -> Self {
        Self {
            center: estimate.center,
            score: estimate.score,
            tilt_degrees: estimate.tilt_degrees,
            doubt: estimate.doubt,
        }
    }
}

/// How the opposite projections of one band of rows match.
#[doc(hidden)]
pub struct BandMatch {
    whole: Mirror,
    /// Without their mean over the views, which holds all that is fixed to the detector. It also holds all that
    /// is round and centred on the axis, so this serves only where the whole projections mislead.
    moving: Mirror,
}

/// Finds the axis from a sample of a scan's rows and views, which it chooses. It passes over what is fixed to
/// the detector, such as slits and stuck columns.
pub struct CenterFinder {
    angles: Vec<f64>,
    pairs: Pairs,
    shape: [usize; 3],
    rows: Vec<usize>,
    rows_per_band: usize,
    views: Vec<usize>,
    device: Option<Device>,
}

impl CenterFinder {
    /// For a scan with these angles in radians, which must cover about a half turn or more.
    pub fn new(angles: &[f64], rows: usize, columns: usize) -> Result<Self> {
        check_count("detector rows", rows, MAX_VIEWS)?;
        check_count("detector columns", columns, MAX_COLUMNS)?;
        Geometry::builder(angles.len(), columns).angles(angles.iter().copied()).build()?;
        if columns < MIN_COLUMNS || angles.len() < 2 {
            let received = format!("{} views of {columns} columns", angles.len());
            return Err(Error::invalid(
                "a scan whose axis is sought",
                format!("at least 2 views of {MIN_COLUMNS} columns"),
                received,
            ));
        }
        let pairs = Pairs::new(angles, columns);
        let mut views: Vec<usize> = pairs.pairs.iter().flatten().flat_map(ViewBlend::views).collect();
        views.sort_unstable();
        views.dedup();
        // With one pair of views, more rows must average the noise away.
        let bands = BANDS.min(rows);
        let rows_per_band = (rows / bands).min(if pairs.pairs.len() > 1 { 4 } else { 24 });
        let band = |index: usize| ((2 * index + 1) * rows - bands * rows_per_band) / (2 * bands);
        let chosen = (0..bands).flat_map(|index| band(index)..band(index) + rows_per_band).collect();
        Ok(Self {
            angles: angles.to_vec(),
            pairs,
            shape: [rows, angles.len(), columns],
            rows: chosen,
            rows_per_band,
            views,
            device: None,
        })
    }

    /// Correlates on this GPU instead of the CPU.
    #[must_use]
    pub fn on(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The detector rows that it looks at, rising.
    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    /// The views that it looks at, rising.
    pub fn views(&self) -> &[usize] {
        &self.views
    }

    /// From line integrals of the whole scan, `rows × views × columns`. On a half turn, it uses all views
    /// unless the first and the last match closely.
    pub fn find<'a, T: Sample>(&self, sinograms: impl Into<ArrayView3<'a, T>>) -> Result<CenterEstimate> {
        let sinograms = sinograms.into();
        check_shape("the sinograms", &self.shape, sinograms.shape())?;
        let sample = ndarray::Array3::from_shape_fn(
            [self.rows.len(), self.views.len(), self.shape[2]],
            |(row, view, column)| sinograms[[self.rows[row], self.views[view], column]].to_f32(),
        );
        let of_pairs = self.find_in_sample(sample.view())?;
        self.refine(of_pairs, &sinograms, &Vec::from_iter(0..self.shape[0]), &Cancel::new())
    }

    /// From line integrals of just [`rows`](Self::rows) × [`views`](Self::views) × all columns. On a half
    /// turn, those are the few views at its seam.
    pub fn find_in_sample(&self, sample: ArrayView3<'_, f32>) -> Result<CenterEstimate> {
        check_shape("the sample", &[self.rows.len(), self.views.len(), self.shape[2]], sample.shape())?;
        Ok(self.find_in_bands(&self.match_bands(sample)?))
    }

    /// How many of [`rows`](Self::rows) to give [`match_bands`](Self::match_bands) at a time, so that they, their
    /// raw samples and the work fit in `bytes`. It is at least one band.
    #[doc(hidden)]
    pub fn rows_within(&self, bytes: u64) -> usize {
        let band_bytes = 4 * size_of::<f32>() * self.rows_per_band * self.views.len() * self.shape[2];
        (bytes / band_bytes as u64).clamp(1, BANDS as u64) as usize * self.rows_per_band
    }

    /// Matches a part of the sample that holds whole bands.
    #[doc(hidden)]
    pub fn match_bands(&self, part: ArrayView3<'_, f32>) -> Result<Vec<BandMatch>> {
        part.axis_chunks_iter(Axis(0), self.rows_per_band)
            .into_par_iter()
            .map(|band| self.match_band(&band))
            .collect()
    }

    /// From the matches of all bands, in order.
    #[doc(hidden)]
    pub fn find_in_bands(&self, bands: &[BandMatch]) -> CenterEstimate {
        let whole: Vec<_> = bands.iter().map(|band| &band.whole).collect();
        let moving: Vec<_> = bands.iter().map(|band| &band.moving).collect();
        let by_whole = self.estimate(&whole);
        let by_moving = self.estimate(&moving);
        let moving = pool(&moving);
        let mismatch = |estimate: &CenterEstimate| {
            let position = ((2.0 * estimate.center).round() as usize).min(2 * self.shape[2] - 2);
            1.0 - moving.agreement(position)
        };
        let is_misled = (by_whole.center - by_moving.center).abs() > MISLED_COLUMNS
            && mismatch(&by_whole) > MISLED_MISMATCH * mismatch(&by_moving);
        // One pair of noisy views can match by chance. What moves is a second try at that, so at the seam of a
        // half turn it must match better, and over half of the detector.
        let is_seam = self.pairs.pairs.len() == 1;
        let columns = self.shape[2] as f64;
        if is_seam && !(columns / 4.0..=columns * 3.0 / 4.0).contains(&by_moving.center) {
            return by_whole;
        }
        let seam_score = if self.shape[2] < NARROW_COLUMNS { NARROW_SEAM_SCORE } else { SEAM_SCORE };
        let is_sure = by_moving.doubt.is_none() && (!is_seam || by_moving.score >= seam_score);
        if is_sure && (is_misled || by_whole.doubt.is_some()) {
            return by_moving;
        }
        // Of two unsure answers the better match is the better guess, and it stays unsure.
        if is_misled && by_whole.doubt.is_some() && by_moving.score > by_whole.score.max(USABLE_SCORE) {
            let doubt = Some("something that is fixed to the detector disturbs the match".into());
            return CenterEstimate { doubt, ..by_moving };
        }
        by_whole
    }

    fn match_band(&self, band: &dyn Rows) -> Result<BandMatch> {
        let [rows, views, columns] = band.shape();
        let mut sinograms = Vec::new();
        let mut lasting = Array1::zeros(columns);
        for row in 0..rows {
            let mut sinogram = Array2::zeros((views, columns));
            for (view, mut line) in sinogram.rows_mut().into_iter().enumerate() {
                band.read_row(row, view, line.as_slice_mut().expect("a new array is contiguous"));
            }
            fixed::bridge_stuck_columns(&mut sinogram);
            lasting += &(fixed::lasting_attenuation(sinogram.view()) / rows as f32);
            sinograms.push(sinogram);
        }
        let mut lit = fixed::lit_columns(&lasting.to_vec(), self.pairs.full_turn);
        if lit.len() < MIN_COLUMNS {
            lit = 0..columns;
        }

        let mut profiles = Vec::new();
        for sinogram in sinograms {
            self.add_profiles(sinogram.slice(s![.., lit.clone()]), &mut profiles);
        }
        let mirror = |profiles: &[f32]| -> Result<Mirror> {
            let mirror = Mirror::new(profiles, lit.len(), self.device)?;
            Ok(mirror.widened(&lit, columns, &self.sought(lit.len())))
        };
        let whole = mirror(&profiles)?;
        let shape = (2 * self.pairs.pairs.len(), lit.len());
        for of_row in profiles.chunks_mut(shape.0 * shape.1) {
            let mut of_row = ArrayViewMut2::from_shape(shape, of_row).map_err(Error::external)?;
            let mean = of_row.sum_axis(Axis(0)) / shape.0 as f32;
            of_row -= &mean;
        }
        Ok(BandMatch { whole, moving: mirror(&profiles)? })
    }

    /// Appends the opposite projections of one row of the sample, as `[pair][2][column]`, free of single bright
    /// pixels and smoothed.
    fn add_profiles(&self, sinogram: ArrayView2<'_, f32>, profiles: &mut Vec<f32>) {
        let columns = sinogram.ncols();
        let sigma = (self.shape[2] as f32 / 400.0).max(1.2);
        let radius = (3.0 * sigma).ceil() as usize;
        let bell: Vec<f32> =
            (0..=2 * radius).map(|at| (-0.5 * ((at as f32 - radius as f32) / sigma).powi(2)).exp()).collect();
        let mut padded = vec![0.0; columns + 2 * radius];
        for blend in self.pairs.pairs.iter().flatten() {
            padded.fill(0.0);
            for (view, weight) in self.without_spoilt(blend, sinogram).weights() {
                let line = sinogram.row(self.place_in_sample(view));
                add_despeckled(
                    line.as_slice().expect("the rows are contiguous"),
                    weight,
                    radius,
                    &mut padded,
                );
            }
            let start = profiles.len();
            profiles.resize(start + columns, 0.0);
            for (tap, weight) in bell.iter().enumerate() {
                for (sum, value) in profiles[start..].iter_mut().zip(&padded[tap..]) {
                    *sum += weight * (value - padded[0]);
                }
            }
        }
    }

    fn place_in_sample(&self, view: usize) -> usize {
        self.views.partition_point(|&other| other < view)
    }

    /// A half turn has only one pair, which a single bad frame would ruin. It takes three views to tell which.
    fn without_spoilt(&self, blend: &ViewBlend, sinogram: ArrayView2<'_, f32>) -> ViewBlend {
        let views: Vec<_> = blend.views().collect();
        if views.len() < 3 {
            return blend.clone();
        }
        let places: Vec<_> = views.iter().map(|&view| self.place_in_sample(view)).collect();
        let spoilt = fixed::spoilt_views(sinogram.select(Axis(0), &places).view());
        blend.without(&Vec::from_iter(spoilt.into_iter().map(|index| views[index])))
    }

    /// The positions of the axis that leave enough overlap, in half columns.
    fn sought(&self, columns: usize) -> RangeInclusive<usize> {
        let min_overlap = if self.pairs.full_turn { (columns / 50).max(10) } else { columns / 4 };
        min_overlap - 1..=2 * columns - 1 - min_overlap
    }

    /// The axis of each band that matches well. A tilt may take it some way from `rough`, that of all bands.
    fn band_axes<'a>(&self, bands: &[&'a Mirror], rough: usize) -> Vec<BandAxis<'a>> {
        let sought = self.sought(self.shape[2]);
        let max_distance = self.shape[2] / 4;
        let max_contrast = bands.iter().map(|band| band.contrast()).fold(0.0, f64::max);
        let mut axes = Vec::new();
        for (&mirror, rows) in bands.iter().zip(self.rows.chunks(self.rows_per_band)) {
            let nearby = sought.clone().filter(|s| s.abs_diff(rough) <= max_distance);
            let Some(best) = mirror.best(nearby) else { continue };
            let agreement = mirror.agreement(best);
            let contrast = mirror.contrast();
            if agreement >= USABLE_SCORE && contrast >= USABLE_CONTRAST * max_contrast {
                let row = (rows[0] + rows[rows.len() - 1]) as f64 / 2.0;
                axes.push(BandAxis {
                    mirror,
                    row,
                    column: mirror.refine(best, &sought),
                    contrast,
                    agreement,
                });
            }
        }
        axes
    }

    fn estimate(&self, bands: &[&Mirror]) -> CenterEstimate {
        let [rows, _, columns] = self.shape;
        let sought = self.sought(self.shape[2]);
        let all = pool(bands);
        let rough = all.best(sought.clone()).unwrap_or(columns - 1);
        let axes = self.band_axes(bands, rough);
        let pooled = axes.iter().map(|axis| axis.mirror.clone()).reduce(Mirror::pooled).unwrap_or(all);
        let best = pooled.best(sought.clone()).unwrap_or(rough);

        let mut center = pooled.refine(best, &sought);
        let mut score = pooled.agreement(best);
        let mut tilt_degrees = None;
        let mut scatter = 0.0;
        if let Some(trend) = Trend::through(&axes) {
            scatter = trend.scatter;
            if trend.drift.abs() > (5.0 * scatter).max(1.0) {
                let FittedLine { intercept, slope } = trend.line;
                center = intercept + slope * (rows - 1) as f64 / 2.0;
                tilt_degrees = Some(slope.atan().to_degrees());
                score = trend.agreement;
            }
        }
        // With nothing to match, the middle is the least bad answer.
        if score < 0.2 {
            center = (columns - 1) as f64 / 2.0;
        }
        let doubt = self.doubt(&pooled, best, score, scatter);
        CenterEstimate { center, score: score.clamp(0.0, 1.0), tilt_degrees, doubt }
    }

    /// The gravest reason to distrust the position `best`, if there is one.
    fn doubt(&self, pooled: &Mirror, best: usize, score: f64, scatter: f64) -> Option<String> {
        let sought = self.sought(self.shape[2]);
        if self.pairs.falls_short() {
            let degrees = self.pairs.shortfall.to_degrees();
            return Some(format!("no two views are within {degrees:.0}° of opposite"));
        }
        if score < SURE_SCORE {
            return Some(format!("opposite views match poorly ({score:.2} of 1)"));
        }
        if best == *sought.start() || best == *sought.end() {
            return Some("the best match is at the end of the range searched".into());
        }
        if scatter > 1.0 {
            return Some(format!("the rows disagree by {scatter:.1} pixels"));
        }
        let is_other_peak = |&s: &usize| {
            s.abs_diff(best) > 16 && pooled.score(s) >= pooled.score(s - 1).max(pooled.score(s + 1))
        };
        let rival = pooled.best(sought.filter(is_other_peak))?;
        let is_close = 1.0 - pooled.agreement(rival) < 1.5 * (1.0 - score);
        is_close.then(|| format!("column {} matches nearly as well", rival as f64 / 2.0))
    }
}

fn pool(bands: &[&Mirror]) -> Mirror {
    bands.iter().copied().cloned().reduce(Mirror::pooled).expect("there is at least one row")
}

/// Adds `weight` times the median of each three columns of a view to `padded`, which is longer by `radius`
/// at either end. There the view's ends are repeated.
fn add_despeckled(view: &[f32], weight: f32, radius: usize, padded: &mut [f32]) {
    let last = view.len() - 1;
    for (at, sum) in padded.iter_mut().enumerate() {
        let column = at.saturating_sub(radius).min(last);
        let left = view[column.saturating_sub(1)];
        let right = view[(column + 1).min(last)];
        *sum += weight * view[column].max(left.min(right)).min(left.max(right));
    }
}

/// Where one band of rows puts the axis.
struct BandAxis<'a> {
    mirror: &'a Mirror,
    /// The band's middle row.
    row: f64,
    column: f64,
    contrast: f64,
    agreement: f64,
}

/// A straight line through the bands' axes. Each band counts by its contrast.
struct Trend {
    /// The axis's column as a function of the row.
    line: FittedLine,
    /// The columns that the line moves from the first band to the last.
    drift: f64,
    /// The root mean square of the axes' distances from the line.
    scatter: f64,
    /// The mean of the bands' agreements.
    agreement: f64,
}

impl Trend {
    /// `None` for fewer than three bands, since a line through two cannot show whether they agree.
    fn through(axes: &[BandAxis<'_>]) -> Option<Self> {
        let [first, _, .., last] = axes else { return None };
        let line = fit::line(axes.iter().map(|axis| (axis.row, axis.column, axis.contrast)));
        let total: f64 = axes.iter().map(|axis| axis.contrast).sum();
        let residual = |axis: &BandAxis<'_>| axis.column - line.intercept - line.slope * axis.row;
        let squares: f64 = axes.iter().map(|axis| axis.contrast * residual(axis).powi(2)).sum();
        let agreements: f64 = axes.iter().map(|axis| axis.contrast * axis.agreement).sum();
        Some(Self {
            drift: line.slope * (last.row - first.row),
            scatter: (squares / total).sqrt(),
            agreement: agreements / total,
            line,
        })
    }
}
