//! The axis, the tilt and the shifts of line integrals in memory.

use sinoray_io::{Metadata, StoredViews, Values};

use super::{Extras, Stack, resolve};
use crate::estimates::{Estimates, Subject};
use crate::options::{Center, Options};
use crate::recipe::{AlignRecipe, ScanFacts};
use crate::sampling::Normalised;
use crate::watcher::Watcher;
use crate::{Correction, Result, checks};

fn with_subject<R>(
    stack: &dyn Stack,
    angles: Option<Vec<f64>>,
    options: &Options,
    work: impl FnOnce(&Subject<'_>) -> Result<R>,
) -> Result<R> {
    let [rows, views, columns] = stack.shape();
    let first_column = options.columns.as_ref().map_or(0.0, |columns| columns.start as f64);
    // Half-tomo needs some centre before it gives its angles.
    let mut about_the_middle = options.as_recorded();
    about_the_middle.center = Some(Center::At(first_column + (columns - 1) as f64 / 2.0));
    let (recipe, geometry) = resolve(
        [views, columns],
        Extras { angles, rows: Some(rows), ..Extras::default() },
        &about_the_middle,
    )?;
    let scan = Normalised { raw: stack, correction: Correction::attenuation() };
    work(&Subject {
        scan: &scan,
        values: Values::Attenuation,
        angles: geometry.plane().angles(),
        rays: recipe.beam.rays,
        metadata: Metadata::default(),
        first_column,
        views: &StoredViews::all(views),
        memory: u64::MAX,
    })
}

/// Finds the axis.
pub fn find_center(
    stack: &dyn Stack,
    angles: Option<Vec<f64>>,
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<f64> {
    let rows = stack.shape()[0];
    with_subject(stack, angles, options, |subject| {
        if let (_, Some(axis)) = subject.settle(options, &Estimates::default(), watcher)? {
            checks::tell_of_axis(&axis, rows, 0.0, watcher);
            return Ok(axis.center);
        }
        let estimate = subject.find_center(&Vec::from_iter(0..rows), None, &watcher.cancel)?.estimate;
        checks::tell_of_estimate(&estimate, rows, 0.0, watcher);
        Ok(estimate.center)
    })
}

/// The options with numbers for what they leave to the scan, the centre too.
pub fn settle(
    stack: &dyn Stack,
    angles: Option<Vec<f64>>,
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<Options> {
    let rows = stack.shape()[0];
    with_subject(stack, angles, options, |subject| {
        let (mut settled, axis) = subject.settle(options, &Estimates::default(), watcher)?;
        let align = AlignRecipe::resolve(&settled, &ScanFacts::of_samples(stack.shape(), options))?;
        let undone = align.as_ref().map_or(0.0, |align| align.tilt_degrees);
        if matches!(settled.center, Some(Center::At(_))) {
            return Ok(settled);
        }
        if let Some(axis) = axis {
            checks::tell_of_axis(&axis, rows, undone, watcher);
            settled.center = Some(Center::At(axis.center));
        } else {
            let estimate = subject
                .find_center(&Vec::from_iter(0..rows), align.as_ref(), &watcher.cancel)?
                .rounded()
                .estimate;
            checks::tell_of_estimate(&estimate, rows, undone, watcher);
            settled.center = Some(Center::At(estimate.center));
        }
        Ok(settled)
    })
}
