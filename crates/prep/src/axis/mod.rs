//! The axis of a scan whose opposite views are no mirror images: a fan, a cone or laminography.

mod common_lines;
mod conjugates;
mod fans;
mod inclined;

use std::cell::OnceCell;

use ndarray::ArrayView3;
use sinoray_core::limits::{MAX_INCLINATION, MAX_SOURCE_DISTANCE, check_shape, within};
use sinoray_core::{Cancel, Error, Result, Sample};

use crate::Alignment;
use crate::projections::{Projections, Straightened};

const MIN_VIEWS: usize = 12;
const MIN_COLUMNS: usize = 16;
/// A tilt that is sought is measured again on straightened frames, at most so many times and until it changes by
/// less than so many degrees.
const TILT_ROUNDS: usize = 5;
const SETTLED_TILT: f64 = 0.01;
const MAX_GAIN: f64 = 4.0;
/// A fan's tilt is then refined in steps that move the detector's edge by so many pixels.
const TILT_STEPS: [f64; 3] = [2.0, 0.5, 0.15];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rays {
    /// A cone has a central row.
    Fans {
        source_distance: f64,
        center_row: Option<f64>,
    },
    Inclined {
        degrees: Option<f64>,
    },
}

/// What an [`AxisFinder`] found. Lengths are in pixels.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AxisEstimate {
    /// The column of the axis at the middle row.
    pub center: f64,
    /// As [`Alignment::tilt`] takes it, if one was given or sought, or is plain to see.
    pub tilt_degrees: Option<f64>,
    /// For laminography, its angle.
    pub lamino_degrees: Option<f64>,
    /// Whether the scan fits clearly better with the signs of its angles changed. The rest then holds for those.
    pub is_reversed: bool,
    /// How well the rays that must agree do so, from 0 to 1.
    pub score: f64,
    /// Why it may be wrong, if there is a reason.
    pub doubt: Option<String>,
}

impl AxisEstimate {
    /// About how far off the centre is on simulated scans of this score, in pixels.
    pub(crate) fn center_error(&self) -> f64 {
        0.05 / self.score.max(0.01).sqrt()
    }
}

/// Finds the axis of a fan, a cone or laminography, on the CPU.
///
/// In a fan, a line is met again from its other end. That holds in the mid-plane of a cone too, and nearly so beside
/// it. In laminography, any two views share one direction, along which their profiles agree.
#[derive(Clone, Debug)]
#[must_use]
pub struct AxisFinder {
    angles: Vec<f64>,
    rays: Rays,
    /// `None` if it is sought.
    tilt_degrees: Option<f64>,
    shifts: Option<Vec<[f64; 2]>>,
    cancel: Cancel,
}

/// Finders are equal if they would find the same.
impl PartialEq for AxisFinder {
    fn eq(&self, other: &Self) -> bool {
        let Self { angles, rays, tilt_degrees, shifts, cancel: _ } = self;
        (angles, rays, tilt_degrees, shifts)
            == (&other.angles, &other.rays, &other.tilt_degrees, &other.shifts)
    }
}

impl AxisFinder {
    fn new(angles: &[f64], rays: Rays) -> Self {
        Self { angles: angles.to_vec(), rays, tilt_degrees: Some(0.0), shifts: None, cancel: Cancel::new() }
    }

    /// For a stack of fans with these angles in radians, whose source is so many pixels from the axis.
    pub fn fan(angles: &[f64], source_distance: f64) -> Self {
        Self::new(angles, Rays::Fans { source_distance, center_row: None })
    }

    /// The same for a cone, whose central ray meets this row.
    pub fn cone(angles: &[f64], source_distance: f64, center_row: f64) -> Self {
        Self::new(angles, Rays::Fans { source_distance, center_row: Some(center_row) })
    }

    /// For laminography at so many degrees. With `None`, that angle is sought too.
    pub fn laminography(angles: &[f64], degrees: Option<f64>) -> Self {
        Self::new(angles, Rays::Inclined { degrees })
    }

    /// The tilt, which is 0 by default. With `None`, it is sought too.
    pub fn tilt(self, degrees: Option<f64>) -> Self {
        Self { tilt_degrees: degrees, ..self }
    }

    /// Shifts that are known, as [`Alignment::shifts`] takes them.
    pub fn shifts(self, shifts: impl IntoIterator<Item = [f64; 2]>) -> Self {
        Self { shifts: Some(shifts.into_iter().collect()), ..self }
    }

    /// Stops once this flag is raised.
    pub fn cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    /// From line integrals of the whole scan, `rows × views × columns`.
    pub fn find<'a, T: Sample>(&self, scan: impl Into<ArrayView3<'a, T>>) -> Result<AxisEstimate> {
        self.find_in(&scan.into())
    }

    #[doc(hidden)]
    pub fn find_in(&self, scan: &dyn Projections) -> Result<AxisEstimate> {
        self.check(scan.shape())?;
        let mut tilt = self.tilt_degrees.unwrap_or(0.0);
        let mut estimate = self.with_tilt_undone(scan, tilt)?;
        if self.tilt_degrees.is_none() {
            let mut before: Option<[f64; 2]> = None;
            for round in 1..=TILT_ROUNDS {
                let Some(left) = estimate.tilt_degrees else {
                    estimate.doubt.get_or_insert("too few rows show the axis to give its tilt".into());
                    break;
                };
                // Round features show no tilt, so a measurement may give only a share of it. Two show which share.
                let gain = before.map_or(1.0, |[was, left_then]| (tilt - was) / (left_then - left));
                before = Some([tilt, left]);
                tilt =
                    Alignment::check_tilt(tilt + left * if gain > 1.0 { gain.min(MAX_GAIN) } else { 1.0 })?;
                if left.abs() < SETTLED_TILT || round == TILT_ROUNDS {
                    break;
                }
                estimate = self.with_tilt_undone(scan, tilt)?;
            }
            if let Rays::Fans { source_distance, center_row } = self.rays
                && estimate.doubt.is_none()
            {
                let distance = if estimate.is_reversed { -source_distance } else { source_distance };
                tilt = self.best_fitting_tilt(scan, tilt, |search| {
                    fans::fit(search, distance, center_row, estimate.center)
                })?;
                estimate = self.with_tilt_undone(scan, tilt)?;
            }
            estimate.tilt_degrees = Some(0.0);
        }
        // What is printed must give the same slices when it is passed back. Adding zero loses a minus sign.
        let rounded = |value: f64, scale: f64| (value * scale).round() / scale + 0.0;
        let total = estimate.tilt_degrees.map(|left| tilt + left).or((tilt != 0.0).then_some(tilt));
        Ok(AxisEstimate {
            center: rounded(estimate.center, 100.0),
            tilt_degrees: total.map(|degrees| rounded(degrees, 1000.0)),
            lamino_degrees: estimate.lamino_degrees.map(|degrees| rounded(degrees, 100.0)),
            ..estimate
        })
    }

    fn check(&self, [rows, views, columns]: [usize; 3]) -> Result<()> {
        check_shape("the angles", &[views], &[self.angles.len()])?;
        if views < MIN_VIEWS || columns < MIN_COLUMNS {
            let expected = format!("at least {MIN_VIEWS} views of {MIN_COLUMNS} columns");
            return Err(Error::invalid(
                "a scan whose axis is sought",
                expected,
                format!("{views} of {columns}"),
            ));
        }
        for &angle in &self.angles {
            within("each angle", angle, -1e12..=1e12)?;
        }
        match self.rays {
            Rays::Fans { source_distance, center_row } => {
                within("the source's distance in pixels", source_distance, 1.0..=MAX_SOURCE_DISTANCE)?;
                within("the central row", center_row.unwrap_or(0.0), -1e6..=1e6)?;
            }
            Rays::Inclined { degrees } => {
                within("the laminography angle", degrees.unwrap_or(0.0), -MAX_INCLINATION..=MAX_INCLINATION)?;
            }
        }
        self.alignment([rows, columns], self.tilt_degrees.unwrap_or(0.0)).check(views, columns)
    }

    fn alignment(&self, [rows, columns]: [usize; 2], tilt: f64) -> Alignment {
        let alignment = Alignment::new(rows, columns).tilt(tilt);
        match &self.shifts {
            Some(shifts) => alignment.shifts(shifts.iter().copied()),
            None => alignment,
        }
    }

    /// Climbs from `start` in ever smaller steps.
    fn best_fitting_tilt(
        &self,
        recorded: &dyn Projections,
        start: f64,
        fit: impl Fn(&Search<'_>) -> Result<f64>,
    ) -> Result<f64> {
        let [rows, _, columns] = recorded.shape();
        let failure = OnceCell::new();
        let score = |tilt| {
            self.search(recorded, tilt, &fit).unwrap_or_else(|error| {
                let _ = failure.set(error);
                0.0
            })
        };
        let mut tilt = start;
        for pixels in TILT_STEPS {
            let step = (2.0 * pixels / rows.max(columns) as f64).to_degrees().min(1.0);
            tilt = Peak::near(tilt, step, 6, score).at;
        }
        failure.into_inner().map_or_else(|| Alignment::check_tilt(tilt), Err)
    }

    fn search<R>(
        &self,
        recorded: &dyn Projections,
        tilt: f64,
        look: impl FnOnce(&Search<'_>) -> Result<R>,
    ) -> Result<R> {
        self.cancel.check()?;
        let [rows, _, columns] = recorded.shape();
        let straightened = Straightened { recorded, alignment: self.alignment([rows, columns], tilt) };
        let scan = if tilt == 0.0 && self.shifts.is_none() { recorded } else { &straightened };
        look(&Search {
            scan,
            angles: &self.angles,
            seeks_tilt: self.tilt_degrees.is_none(),
            cancel: &self.cancel,
        })
    }

    /// The tilt that it gives is what is left. Unless that is sought, it must be plain to see.
    fn with_tilt_undone(&self, recorded: &dyn Projections, tilt: f64) -> Result<AxisEstimate> {
        let mut estimate = self.search(recorded, tilt, |search| match self.rays {
            Rays::Fans { source_distance, center_row } => fans::find(search, source_distance, center_row),
            Rays::Inclined { degrees } => inclined::find(search, degrees),
        })?;
        // The frames were turned about their middle.
        let middle = (recorded.shape()[2] - 1) as f64 / 2.0;
        estimate.center = middle + (estimate.center - middle) / tilt.to_radians().cos();
        Ok(estimate)
    }
}

struct Search<'a> {
    scan: &'a dyn Projections,
    angles: &'a [f64],
    seeks_tilt: bool,
    cancel: &'a Cancel,
}

impl Search<'_> {
    /// A tilt that was not sought is told if it moves a corner of the frame by a pixel.
    fn tells_of(&self, tilt: f64) -> bool {
        let [rows, _, columns] = self.scan.shape();
        self.seeks_tilt || tilt.abs() * rows.max(columns) as f64 / 2.0 > 1.0
    }
}

/// A value of a parameter, and how well it fits.
#[derive(Clone, Copy, Debug)]
struct Peak {
    at: f64,
    score: f64,
}

impl Peak {
    /// The best of scores at `first`, `first + step` and so on, refined by a parabola unless it is at an end.
    fn among(first: f64, step: f64, scores: &[f64]) -> Self {
        let best =
            (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).expect("some were tried");
        let offset = match (best.checked_sub(1), scores.get(best + 1)) {
            (Some(before), Some(after)) => {
                0.5 * (after - scores[before]) / (2.0 * scores[best] - scores[before] - after).max(1e-30)
            }
            _ => 0.0,
        };
        Self { at: first + step * (best as f64 + offset), score: scores[best] }
    }

    /// Walks uphill from `start`, for at most so many steps.
    fn near(start: f64, step: f64, max_steps: usize, score: impl Fn(f64) -> f64) -> Self {
        let mut middle = start;
        let mut scores = [-step, 0.0, step].map(|offset| score(start + offset));
        for _ in 0..max_steps {
            if scores[0] > scores[1].max(scores[2]) {
                middle -= step;
                scores = [score(middle - step), scores[0], scores[1]];
            } else if scores[2] > scores[1] {
                middle += step;
                scores = [scores[1], scores[2], score(middle + step)];
            } else {
                break;
            }
        }
        Self::among(middle - step, step, &scores)
    }
}

/// The weights of four neighbouring samples, for a position this far past the second. A cubic B-spline smooths noise
/// almost alike at every fraction, so it favours none.
fn spline(fraction: f64) -> [f32; 4] {
    crate::consistency::spline(fraction as f32)[0]
}
