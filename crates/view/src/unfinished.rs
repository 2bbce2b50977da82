//! What cannot be estimated from the first views of a scan, and what stands in for it until then.

use std::f64::consts::{PI, TAU};

use sinoray::Error;
use sinoray::files::{Center, Lamino, Options, Shifts, Tilt, span};

use crate::refusal::Refusal;
use crate::scans::Snapshot;

/// Changes the options for a scan that is still arriving, and returns what the user should be told of that.
pub(crate) fn stand_in(snapshot: &Snapshot, options: &mut Options) -> Result<Vec<&'static str>, Refusal> {
    let mut notes = Vec::new();
    let scan = snapshot.open.scan();
    let (Some(arrival), Ok(angles)) = (&snapshot.arrival, scan.angles()) else { return Ok(notes) };
    if arrival.is_complete {
        return Ok(notes);
    }
    let is_half_tomo = options.half_tomo.unwrap_or(scan.metadata().half_tomo);
    let needed_arc = if is_half_tomo || options.lamino.is_some() { TAU } else { PI };
    // The last view of an arc is a step short of its end.
    let step = span(angles) / (angles.len() - 1).max(1) as f64;
    let is_short = span(angles) + 1.5 * step < needed_arc;
    let has_all_views = arrival.planned.is_some() && !snapshot.lacks_views(options);
    if has_all_views || (!is_short && arrival.planned.is_none()) {
        return Ok(notes);
    }

    if options.lamino == Some(Lamino::Auto) {
        return Err(Refusal::Waiting(
            "the laminography angle is found once the scan has ended; give it until then".into(),
        ));
    }
    let leaves_tilt =
        options.tilt == Some(Tilt::Auto) || (options.tilt.is_none() && scan.metadata().is_tilted);
    if leaves_tilt {
        options.tilt = Some(Tilt::Degrees(0.0));
        notes.push("The tilt is found once the scan has ended.");
    }
    if matches!(options.shifts, Some(Shifts::Auto | Shifts::Stored)) {
        options.shifts = Some(Shifts::None);
        notes.push("The shifts are found once the scan has ended.");
    }
    if is_short && scan.metadata().is_sense_unsure {
        options.reverse.get_or_insert(false);
    }
    if is_short && !matches!(options.center, Some(Center::At(_))) {
        let first_column = options.columns.as_ref().map_or(0, |columns| columns.start);
        options.center =
            Some(Center::At(first_column as f64 + (scan.sinograms().shape()[2] - 1) as f64 / 2.0));
        notes.push("The axis cannot be found until opposite views have arrived, so the middle column stands in for it.");
    }
    Ok(notes)
}

/// Refuses work that needs the whole scan, while views are missing or anything stands in.
pub(crate) fn check_has_arrived(snapshot: &Snapshot, options: &Options) -> Result<(), Refusal> {
    let Some(arrival) = &snapshot.arrival else { return Ok(()) };
    if let Some(planned) = arrival.planned.filter(|_| snapshot.lacks_views(options)) {
        let views = arrival.views;
        let reason = format!(
            "only {views} of the {planned} views have arrived; if no more will, set views to :{views}"
        );
        return Err(Refusal::Waiting(reason));
    }
    match stand_in(snapshot, &mut options.clone())?.first() {
        Some(note) => Err(Refusal::Waiting((*note).into())),
        None => Ok(()),
    }
}

/// Refuses options that take the scan as cut short, if `recon` would give its views other angles than were planned.
/// Options that still wait for views are for the finished scan, and are right for that.
pub(crate) fn check_range_is_filled(snapshot: &Snapshot, options: &Options) -> Result<(), Error> {
    let Some(arrival) = &snapshot.arrival else { return Ok(()) };
    let Some(planned) = arrival.planned.filter(|&planned| arrival.views < planned) else { return Ok(()) };
    if options.range.is_none() || arrival.is_complete || snapshot.lacks_views(options) {
        return Ok(());
    }
    Err(Error::external(format!(
        "only {} of the {planned} views have arrived, and recon would spread them over the whole range; \
         wait for the rest, or reconstruct from the page",
        arrival.views
    )))
}
