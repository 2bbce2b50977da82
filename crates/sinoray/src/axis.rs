//! Settling what a fan, a cone or laminography leaves to the scan, and saying what the geometry came to.

use sinoray_core::WarningCode;

use crate::estimates::{Memo, Subject};
use crate::options::{Center, Lamino, Options, Shifts, Tilt};
use crate::recipe::{Rays, Recipe};
use crate::watcher::Watcher;
use crate::{AxisEstimate, AxisFinder, Cancel, Error, Result};

/// Stated shifts are taken with the other sign if that leaves at most this share of the disagreement.
const OTHER_SIGN_LEAVES: f64 = 0.85;
/// Horizontal, then vertical. Both come first, since a weak vertical shift most likely follows the horizontal one.
const OTHER_SIGNS: [[f64; 2]; 3] = [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0]];

impl Subject<'_> {
    /// A finder that keeps what the options give, once any file of shifts is read. Level, parallel rays need none.
    pub fn axis_finder(&self, options: &Options, cancel: &Cancel) -> Option<AxisFinder> {
        let finder = match (self.rays, options.lamino) {
            (_, Some(Lamino::Auto)) => AxisFinder::laminography(self.angles, None),
            (rays, _) if rays.are_level_and_parallel() => return None,
            (Rays::Inclined { degrees, .. }, _) => AxisFinder::laminography(self.angles, Some(degrees)),
            (Rays::Cone { source_distance, center_row }, _) => {
                AxisFinder::cone(self.angles, source_distance, center_row)
            }
            (rays, _) => AxisFinder::fan(self.angles, rays.source_distance()?),
        };
        let finder = finder.cancel(cancel.clone()).tilt(match options.tilt {
            Some(Tilt::Auto) => None,
            Some(Tilt::Degrees(degrees)) => Some(degrees),
            None => Some(0.0),
        });
        Some(match &options.shifts {
            Some(Shifts::Given(shifts)) => finder.shifts(shifts.iter().copied()),
            _ => finder,
        })
    }

    /// Gives `settled` its tilt, its laminography angle and its sense, as far as those are left to the scan. Unless
    /// the caller is in a hurry, the scan is examined even if none is, since a wrong sense would ruin it without a word.
    pub fn settle_axis(
        &self,
        finder: AxisFinder,
        settled: &mut Options,
        has_stated_shifts: bool,
        kept: &Memo<AxisFinder, (AxisEstimate, [f64; 2])>,
        watcher: &mut Watcher<'_>,
    ) -> Result<Option<AxisEstimate>> {
        if matches!(settled.shifts, Some(Shifts::Auto | Shifts::Stored)) {
            return Err(Error::usage(
                "shifts",
                "they can be estimated only for level, parallel rays; give a file",
            ));
        }
        let with_signs = |signs: [f64; 2]| -> Vec<_> {
            self.views.shifts.iter().map(|shift| [signs[0] * shift[0], signs[1] * shift[1]]).collect()
        };
        let find = || {
            let mut best = (finder.find_in(self.scan)?, [1.0; 2]);
            for signs in OTHER_SIGNS.into_iter().filter(|_| has_stated_shifts) {
                let other = finder.clone().shifts(with_signs(signs)).find_in(self.scan)?;
                if 1.001 - other.score < OTHER_SIGN_LEAVES * (1.0 - best.0.score) {
                    best = (other, signs);
                }
            }
            Ok(best)
        };
        let sought = [
            ("lamino", settled.lamino == Some(Lamino::Auto)),
            ("tilt", settled.tilt == Some(Tilt::Auto)),
            ("center", !matches!(settled.center, Some(Center::At(_)))),
        ];
        let has_own_angles = settled.range.is_none() && settled.angles.is_none();
        let is_sense_open = self.metadata.is_sense_unsure
            && has_own_angles
            && settled.reverse.is_none()
            && settled.lamino.is_none();
        if watcher.is_in_a_hurry
            && !has_stated_shifts
            && !is_sense_open
            && !sought.iter().any(|sought| sought.1)
        {
            return Ok(None);
        }
        let (mut estimate, signs) =
            match (kept.get_or_make(finder.clone(), find), sought.iter().find(|sought| sought.1)) {
                (Ok(found), _) => found,
                (Err(error @ Error::Invalid { .. }), Some((option, _))) => {
                    return Err(Error::usage(option, format!("give it, as it cannot be found: {error}")));
                }
                // All that was needed is given.
                (Err(Error::Invalid { .. } | Error::Usage { .. }), None) => return Ok(None),
                (Err(error), _) => return Err(error),
            };
        estimate.center += self.first_column;
        if signs != [1.0; 2] {
            let which = match signs.map(f64::is_sign_negative) {
                [true, false] => "horizontal shifts",
                [false, true] => "vertical shifts",
                _ => "shifts",
            };
            watcher.info(format!("the file's {which} fit the scan with the other sign, and are taken so"));
            settled.shifts = Some(Shifts::Given(with_signs(signs).into()));
        }
        if settled.tilt == Some(Tilt::Auto) {
            let degrees = estimate.tilt_degrees.unwrap_or(0.0);
            watcher.info(format!("the tilt is {degrees}°"));
            settled.tilt = Some(Tilt::Degrees(degrees));
            if let Some(doubt) = &estimate.doubt {
                let text = format!("the tilt is unsure: {doubt}. Compare slices with and without");
                watcher.warn(WarningCode::AlignmentUnsure, text);
            }
        }
        if let (Some(Lamino::Auto), Some(degrees)) = (settled.lamino, estimate.lamino_degrees) {
            watcher.info(format!("the laminography angle is {degrees}°"));
            settled.lamino = Some(Lamino::Degrees(degrees));
            if let Some(doubt) = &estimate.doubt {
                let text = format!(
                    "the laminography angle is unsure: {doubt}. Check it with a sweep, and give `lamino`"
                );
                watcher.warn(WarningCode::LaminoUnsure, text);
            }
        }
        if is_sense_open {
            if estimate.is_reversed {
                watcher.info("the stage turns against the file's angles, so those are reversed (`reverse`)");
            }
            settled.reverse = Some(estimate.is_reversed);
        } else if estimate.is_reversed {
            watcher.warn(WarningCode::WrongSense, wrong_sense(&estimate, settled));
        }
        Ok(Some(estimate))
    }
}

pub(crate) fn wrong_sense(estimate: &AxisEstimate, options: &Options) -> String {
    match estimate.lamino_degrees {
        Some(degrees) => format!(
            "the views fit the other sign of the laminography angle, and this one blurs the slices; give `lamino={}`",
            -degrees
        ),
        None => format!(
            "the stage turns the other way than the angles say, which doubles edges; give `reverse={}`",
            options.reverse != Some(true)
        ),
    }
}

/// Scanners' files are read by guesswork in part, so what was made of them is said.
pub(crate) fn tell_of_geometry(recipe: &Recipe, watcher: &mut Watcher<'_>) {
    let lengths = &recipe.beam.lengths;
    let source = |pixels: f64| {
        let physical = lengths.source_cm.zip(lengths.pixel_cm).map(|(source, pixel)| {
            format!(" ({} mm, with pixels of {} µm there)", (10.0 * source) as f32, (1e4 * pixel) as f32)
        });
        format!("its source {pixels:.1} pixels from the axis{}", physical.unwrap_or_default())
    };
    match recipe.beam.rays {
        Rays::Parallel => {}
        Rays::Fan { source_distance } => {
            watcher.info(format!("the beam is a fan, with {}", source(source_distance)))
        }
        Rays::Cone { source_distance, center_row } => watcher.info(format!(
            "the beam is a cone, with {} and its central ray at row {}",
            source(source_distance),
            center_row as f32
        )),
        Rays::Inclined { degrees, center_row, .. } => watcher.info(format!(
            "the beam is inclined by {degrees}°, and the volume has {} slices about row {center_row}",
            recipe.depth()
        )),
    }
}
