//! A folder of trial slices with their contact sheet, to choose a setting by eye.

use std::path::{Path, PathBuf};

use ndarray::{Array2, Array3, Axis};
use sinoray_io::{
    Description, Destination, Existing, Opened, already_exists, check_not_an_input, shrunk,
    write_contact_sheet,
};

use super::setup::Setup;
use super::slices;
use crate::recipe::OutputRecipe;
use crate::watcher::Watcher;
use crate::{Error, Result};

pub(super) const MAX_TRIALS: usize = 400;
pub(super) const CONTACT_SHEET: &str = "contact_sheet.png";
/// The side of a slice on a sheet, if the budget allows.
const THUMBNAIL: usize = 512;
const MIN_THUMBNAIL: usize = 32;

/// Makes the folder, unless one of these files in it is an input or may not be replaced.
pub(super) fn claim_folder(output: &OutputRecipe, files: &[PathBuf], inputs: &[PathBuf]) -> Result<()> {
    check_not_an_input(&output.path, inputs)?;
    for path in files {
        if path.exists() {
            check_not_an_input(path, inputs)?;
            if output.existing == Existing::Refuse {
                return Err(already_exists(path));
            }
        }
    }
    std::fs::create_dir_all(&output.path).map_err(|error| Error::io(&output.path, error))
}

/// The side of each of so many pictures that are held until their sheet is written.
pub(super) fn thumbnail_side(setup: &Setup<'_>, count: usize) -> usize {
    // A pixel is held as f32, again while the window is found, and as a grey level.
    (setup.memory as usize / 4 / (10 * count)).isqrt().clamp(MIN_THUMBNAIL, THUMBNAIL)
}

/// Makes the setup's one slice about a centre, and writes it.
pub(super) fn write_trial(
    setup: &Setup<'_>,
    center: f64,
    path: &Path,
    output: &OutputRecipe,
    watcher: &mut Watcher<'_>,
) -> Result<Array2<f32>> {
    let (slice, plan) = slices::reconstruct(setup, center, &output.path, watcher)?;
    setup.check_strict(watcher)?;
    write_slice(
        &slice,
        setup.describe(&plan, center)?,
        Destination::claim(path, output.existing, &setup.inputs)?,
    )?;
    Ok(slice.index_axis_move(Axis(0), 0))
}

fn write_slice(slice: &Array3<f32>, description: Description, destination: Destination) -> Result<()> {
    let Opened::Writer(writer) = destination.open(description)? else { return Ok(()) };
    writer.write(0, 0, slice.as_slice().expect("a new array is contiguous"))?;
    writer.written_up_to(1)?;
    writer.finish()
}

/// The shortest labels, all with the same decimals, that are exactly the centres.
fn labels(centers: &[f64]) -> Vec<String> {
    let are_exact =
        |decimals: &usize| centers.iter().all(|center| format!("{center:.decimals$}").parse() == Ok(*center));
    let label = |center: &f64| match (1..10).find(are_exact) {
        Some(decimals) => format!("{center:.decimals$}"),
        None => center.to_string(),
    };
    centers.iter().map(label).collect()
}

/// Writes the setup's one slice about each centre, and returns the path of the contact sheet.
pub(super) fn write(
    setup: &Setup<'_>,
    centers: &[f64],
    output: &OutputRecipe,
    watcher: &mut Watcher<'_>,
) -> Result<PathBuf> {
    if !(1..=MAX_TRIALS).contains(&centers.len()) {
        return Err(Error::usage(
            "try",
            format!("expected 1 to {MAX_TRIALS} centres, but there are {}", centers.len()),
        ));
    }
    watcher.info(format!("the trial slices are of row {}", setup.middle_row()));
    for &center in centers {
        setup.recipe.geometry(center).map_err(|error| match error {
            Error::Usage { option, cause } if option == "center" => Error::usage("try", cause),
            other => other,
        })?;
    }
    let labels = labels(centers);
    let sheet = output.path.join(CONTACT_SHEET);
    let mut paths: Vec<_> =
        labels.iter().map(|label| output.path.join(format!("center_{label}.tif"))).collect();
    paths.push(sheet.clone());
    claim_folder(output, &paths, &setup.inputs)?;

    let mut thumbnails = Vec::new();
    for (index, (&center, path)) in centers.iter().zip(&paths).enumerate() {
        watcher.progress("reconstructing", "trials", index, centers.len());
        let slice = write_trial(setup, center, path, output, watcher)?;
        thumbnails.push(shrunk(slice.view(), thumbnail_side(setup, centers.len())));
    }
    watcher.progress("reconstructing", "trials", centers.len(), centers.len());
    write_contact_sheet(&sheet, &thumbnails, &labels)?;
    Ok(sheet)
}
