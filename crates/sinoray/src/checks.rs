//! The warnings that files and arrays share.

use sinoray_core::WarningCode;
use sinoray_core::limits::MAX_ITERATIONS;
use sinoray_core::memory::Bytes;
use sinoray_core::wording::Spelling;

use crate::watcher::Watcher;
use crate::{AxisEstimate, CenterEstimate, DeviceError, Error, Geometry, Report, Result};

/// With less than this many degrees covered, the angles were probably converted twice.
const NEXT_TO_NO_ARC: f64 = 15.0;

pub(crate) fn tell_of_fallback(reason: Option<&DeviceError>, watcher: &mut Watcher<'_>) {
    if let Some(reason) = reason {
        watcher.info(format!("using the CPU: {reason}"));
    }
}

pub(crate) fn warn_of_wedges(geometry: &Geometry, watcher: &mut Watcher<'_>) {
    let angles = geometry.angles();
    if angles.len() > 1 && angles.iter().all(|&angle| angle == angles[0]) {
        let text =
            format!("every angle is {}, so this is no scan; give the true ones, or `range`", angles[0]);
        return watcher.warn(WarningCode::AnglesUnusable, text);
    }
    let Some(first) = geometry.missing_wedges().first() else { return };
    let missing: f64 = geometry.missing_wedges().iter().map(|wedge| wedge.width.to_degrees()).sum();
    let needed = (10.0 * geometry.needed_arc().to_degrees()).round() / 10.0;
    let hint = if missing > needed - NEXT_TO_NO_ARC { "; check the unit of the angles" } else { "" };
    let start = first.start.to_degrees();
    watcher.warn(
        WarningCode::MissingWedge,
        format!(
            "{missing:.1}° of the {needed}° needed have no views, from {start:.1}° on, so slices will have streaks{hint}"
        ),
    );
}

/// The centre and the columns count unbinned pixels of the uncropped detector.
pub(crate) fn warn_of_center(
    center: f64,
    columns: std::ops::Range<usize>,
    angles: &[f64],
    half_tomo: bool,
    watcher: &mut Watcher<'_>,
) {
    let cropped_center = center - columns.start as f64;
    let from_edge = cropped_center.min((columns.len() - 1) as f64 - cropped_center);
    if from_edge < 0.0 {
        watcher.warn(WarningCode::CenterOffDetector, format!("the centre, {center}, is not on the detector"));
    }
    let columns = columns.len();
    let is_full_turn = || {
        let scan = Geometry::builder(angles.len(), columns).angles(angles.iter().copied());
        scan.center(cropped_center)
            .half_tomo(true)
            .build()
            .is_ok_and(|geometry| geometry.missing_wedges().is_empty())
    };
    if !half_tomo && from_edge < columns as f64 / 4.0 && is_full_turn() {
        watcher.warn(
            WarningCode::LooksLikeHalfTomo,
            format!(
                "this 360° scan has its axis {from_edge:.0} columns from an edge, which looks like half-tomo; \
                 add `half_tomo=true`"
            ),
        );
    }
}

/// The same for a fan, a cone or laminography, whose estimate has the whole tilt.
pub(crate) fn tell_of_axis(axis: &AxisEstimate, rows: usize, undone: f64, watcher: &mut Watcher<'_>) {
    let mut estimate = CenterEstimate::from(axis.clone());
    estimate.tilt_degrees = axis.tilt_degrees.map(|whole| whole - undone).filter(|left| left.abs() > 1e-3);
    tell_of_estimate(&estimate, rows, undone, watcher);
}

/// Says what the axis finder made of a detector of so many rows, once a tilt was `undone`.
pub(crate) fn tell_of_estimate(
    estimate: &CenterEstimate,
    rows: usize,
    undone: f64,
    watcher: &mut Watcher<'_>,
) {
    let center = (estimate.center * 100.0).round() / 100.0;
    watcher.info(format!("the centre is at column {center}"));
    if let Some(doubt) = &estimate.doubt {
        let [from, to] = [-10.0, 10.0].map(|offset| center.round() + offset);
        let trials = match watcher.spelling {
            Spelling::Flags => format!("sinoray center --try {from}:{to}:1 -o DIR"),
            Spelling::Keywords => format!("slices about centres from {from} to {to}"),
        };
        let text = format!("the centre is unsure: {doubt}. Check it with {trials}, and give `center`");
        watcher.warn(WarningCode::CenterUnsure, text);
    }
    if let Some(tilt) = estimate.tilt_degrees {
        let drift = tilt.to_radians().tan() * (rows - 1) as f64;
        let still = if undone == 0.0 { "" } else { " still" };
        watcher.warn(
            WarningCode::AxisTilted,
            format!(
                "the axis is{still} tilted by {tilt:.2}°: it moves {drift:+.1} columns from the first row to the last, \
                 and {center} suits the middle row; `tilt=auto` measures and undoes that"
            ),
        );
    }
}

/// Fails if every one of so many samples was dead or at the dark. It is not for a part of a volume, which may
/// lie wholly outside the beam.
pub(crate) fn check_usable(report: &Report, samples: usize) -> Result<()> {
    let unusable = report.repaired + report.at_dark;
    if unusable > 0 && unusable >= samples as u64 {
        return Err(Error::NothingUsable { samples: samples as u64 });
    }
    Ok(())
}

pub(crate) fn warn_of_convergence(report: &Report, watcher: &mut Watcher<'_>) {
    let Some(convergence) = &report.convergence else { return };
    if let Some(residual) = convergence.poor_fit() {
        let text = format!(
            "the slices leave {:.0}% of the data unexplained. If values can be negative, give `positive=false`; \
             otherwise check `strength`, `extend` and `center`",
            100.0 * residual
        );
        watcher.warn(WarningCode::PoorFit, text);
    }
    if !convergence.has_converged() {
        let iterations = convergence.residuals().len();
        let text = format!(
            "iteration {iterations}, the last, still changed the slices by {:.1}%; try `iterations={}`",
            100.0 * convergence.last_change(),
            (2 * iterations).clamp(10, MAX_ITERATIONS)
        );
        watcher.warn(WarningCode::NotConverged, text);
    }
}

/// Says how many of so many samples were repaired, how many were at the dark, and if a method did not converge.
pub fn tell_of_samples(report: &Report, samples: usize, watcher: &mut Watcher<'_>) {
    tell_of_repairs(report.repaired, samples, watcher);
    tell_of_dark_samples(report.at_dark, watcher);
    warn_of_convergence(report, watcher);
    if report.spooled > 0 {
        watcher.info(format!(
            "the rows that a slab needs did not fit the budget, so {} were kept in a temporary file (`scratch`)",
            Bytes(report.spooled)
        ));
    }
}

fn tell_of_repairs(repaired: u64, samples: usize, watcher: &mut Watcher<'_>) {
    if repaired == 0 {
        return;
    }
    let text = format!("{repaired} samples were dead or not finite, and were repaired from their neighbours");
    let percent = 100.0 * repaired as f64 / samples as f64;
    if percent > 1.0 {
        let text = format!("{text}. That is {percent:.1}% of all; check the flats, the darks and `values`");
        watcher.warn(WarningCode::ManyRepairs, text);
    } else {
        watcher.info(text);
    }
}

fn tell_of_dark_samples(at_dark: u64, watcher: &mut Watcher<'_>) {
    if at_dark > 0 {
        watcher.info(format!(
            "{at_dark} samples were at or below the dark, and were kept as data. If they leave streaks, \
             `bin` or `smooth` pools few photons, and `rings=vo` mends stuck columns"
        ));
    }
}
