//! Finding the axis of a scan on disk.

use super::setup::Setup;
use crate::estimates::FoundCenter;
use crate::stream::RowMap;
use crate::watcher::Watcher;
use crate::{AxisEstimate, CenterEstimate, Result, checks};

/// A centre that is found comes from all rows, so that no slice depends on which others are made.
pub(super) fn given_or_found(setup: &Setup<'_>, watcher: &mut Watcher<'_>) -> Result<f64> {
    to_go_on_with(setup, None, watcher)
}

/// The same, unless an `earlier` run took its centre from opposite views alone, as releases before all views
/// were used did. Its slices and the new ones must share one axis.
pub(super) fn to_go_on_with(
    setup: &Setup<'_>,
    earlier: Option<f64>,
    watcher: &mut Watcher<'_>,
) -> Result<f64> {
    if let Some(center) = setup.recipe.beam.center {
        return Ok(center);
    }
    if let Some(axis) = &setup.axis {
        tell_of_axis(setup, axis, watcher);
        return Ok(axis.center);
    }
    let FoundCenter { mut estimate, of_pairs } = of_all_rows(setup, watcher)?;
    if earlier == Some(of_pairs) {
        estimate.center = of_pairs;
    }
    checks::tell_of_estimate(
        &estimate,
        setup.recipe.input.shape[0],
        setup.recipe.prepare.tilt_degrees(),
        watcher,
    );
    Ok(estimate.center)
}

fn tell_of_axis(setup: &Setup<'_>, axis: &AxisEstimate, watcher: &mut Watcher<'_>) {
    checks::tell_of_axis(axis, setup.recipe.input.shape[0], setup.recipe.prepare.tilt_degrees(), watcher);
}

fn of_all_rows(setup: &Setup<'_>, watcher: &Watcher<'_>) -> Result<FoundCenter> {
    let rows = Vec::from_iter(0..setup.recipe.input.shape[0]);
    setup.cache.center.get_or_make(setup.recipe.prepare.align.clone(), || search(setup, &rows, watcher))
}

pub(super) fn of_chosen_rows(setup: &Setup<'_>, watcher: &mut Watcher<'_>) -> Result<CenterEstimate> {
    if let Some(axis) = &setup.axis {
        tell_of_axis(setup, axis, watcher);
        return Ok(axis.clone().into());
    }
    let mut rows = setup.recipe.rows.indices(setup.recipe.input.shape[0]);
    rows.sort_unstable();
    let is_whole = rows.len() == setup.recipe.input.shape[0];
    let mut estimate =
        if is_whole { of_all_rows(setup, watcher)? } else { search(setup, &rows, watcher)? }.estimate;
    // The finder took the rows for neighbours.
    let step = setup.recipe.rows.step().unsigned_abs() as f64;
    estimate.tilt_degrees =
        estimate.tilt_degrees.map(|tilt| (tilt.to_radians().tan() / step).atan().to_degrees());
    let undone = setup.recipe.prepare.tilt_degrees();
    checks::tell_of_estimate(&estimate, RowMap::span(&rows).len(), undone, watcher);
    if undone != 0.0 {
        estimate.tilt_degrees = Some(undone + estimate.tilt_degrees.unwrap_or(0.0));
    }
    Ok(estimate)
}

fn search(setup: &Setup<'_>, rows: &[usize], watcher: &Watcher<'_>) -> Result<FoundCenter> {
    Ok(setup.subject().find_center(rows, setup.recipe.prepare.align.as_ref(), &watcher.cancel)?.rounded())
}
