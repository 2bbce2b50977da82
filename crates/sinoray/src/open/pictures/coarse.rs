//! Quick stand-ins for pictures, from binned pixels and fewer views.

use std::ops::Range;
use std::sync::Arc;

use super::{Cut, Loaded, Picture, center_of, make, rulers_of, unit_of};
use crate::open::OpenScan;
use crate::open::setup::Setup;
use crate::options::{Options, Rings, Shifts};
use crate::watcher::Watcher;
use crate::{Error, Result};

/// With fewer columns or views than this, a picture shows nothing of what is tuned.
const MIN_LENGTH: usize = 48;

/// The picture at a place, unless the true one is as quick or the options do not allow a coarse one.
pub(super) fn picture(
    setup: &Setup<'_>,
    settled: &Options,
    cut: Cut,
    place: f64,
    coarseness: usize,
    watcher: &Watcher<'_>,
) -> Result<Option<Picture>> {
    let [views, columns] = setup.sinogram_shape();
    let factor = coarseness.min(columns / MIN_LENGTH);
    if factor <= 1 || is_quick_anyway(setup, settled, cut)? {
        return Ok(None);
    }
    let view_step = factor.min(views / MIN_LENGTH).max(1);
    let options = coarser(setup, settled, cut, factor, view_step)?;
    let mut silent = watcher.silent();
    let thin = || {
        let scan = setup.scan.thinned(view_step);
        let open = OpenScan::of_scan(&setup.open.input, scan, &setup.open.opened_with, &mut Watcher::new());
        Ok(Arc::new(OpenScan { coarseness: factor, ..open }))
    };
    let thinned = setup.cache.thinned.get_or_make(factor, thin)?;
    let made = thinned.run_settled(&options, &mut silent, |setup, settled, watcher| {
        let place = if cut == Cut::Projection { place / view_step as f64 } else { place };
        make(setup, settled, cut, rulers_of(setup, cut)?[0].nearest(Some(place)), watcher)
    });
    let mut picture = match made {
        // Such as air columns that hold no whole bin. If the true picture has the fault too, it says so.
        Err(Error::Usage { .. }) => return Ok(None),
        other => other?,
    };
    if picture.made_by.is_some() && setup.recipe.beam.pixel_size_cm.is_none() {
        // Its values are per pixel of its own.
        picture.values /= factor as f32;
        picture.unit = unit_of(setup);
    }
    if cut == Cut::Sinogram {
        picture.pixels[0].step *= view_step as f64;
    }
    Ok(Some(picture))
}

fn is_quick_anyway(setup: &Setup<'_>, settled: &Options, cut: Cut) -> Result<bool> {
    Ok(match cut {
        Cut::Xz | Cut::Yz => Loaded::for_slices(setup, center_of(setup))?.is_some(),
        Cut::Projection => matches!(settled.rings, None | Some(Rings::None)),
        _ => false,
    })
}

/// The options for pixels that are `factor` times as large, with what counts in binned pixels scaled to them.
fn coarser(
    setup: &Setup<'_>,
    settled: &Options,
    cut: Cut,
    factor: usize,
    view_step: usize,
) -> Result<Options> {
    let mut options = settled.clone();
    options.bin = Some(setup.recipe.prepare.bin * factor);
    options.size = settled.size.map(|size| size.div_ceil(factor));
    options.depth = settled.depth.map(|depth| depth.div_ceil(factor));
    options.smooth = settled.smooth.map(|sigma| sigma / factor as f64);
    options.unsharp = settled.unsharp.map(|[coefficient, sigma]| [coefficient, sigma / factor as f64]);
    if settled.roi.is_some() {
        let binned = |pixels: Range<usize>| (pixels.start / factor..pixels.end.div_ceil(factor)).into();
        options.roi = Some(setup.region(center_of(setup))?.map(binned));
    }
    if !cut.is_vertical() {
        options.rows = None;
    }
    options.shifts = Some(match &settled.shifts {
        Some(Shifts::Given(shifts)) => Shifts::Given(shifts.iter().copied().step_by(view_step).collect()),
        _ => Shifts::None,
    });
    // Its cache comes on top of that of the whole scan.
    options.memory = Some(setup.memory / 2);
    Ok(options)
}
