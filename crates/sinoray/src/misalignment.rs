//! Words for the gross faults of a scan's geometry, and the glance at one sinogram that finds them at little cost.

use ndarray::ArrayView2;
use sinoray_core::WarningCode;
use sinoray_prep::symptoms::Glance;

use crate::Result;
use crate::recipe::{InputRecipe, Recipe};
use crate::watcher::Watcher;

/// `sinogram` has the line integrals of every `column_step`th column.
pub(crate) fn glance(
    sinogram: ArrayView2<'_, f32>,
    column_step: usize,
    recipe: &Recipe,
    watcher: &mut Watcher<'_>,
) -> Result<()> {
    let Some(angles) = recipe.input.angles.as_ref().filter(|_| recipe.beam.rays.are_level_and_parallel())
    else {
        return Ok(());
    };
    let Glance { stretch, source_distance, jitter } = Glance::at(sinogram, angles)?;
    let step = column_step as f64;
    if let Some(stretch) = stretch {
        watcher.warn(WarningCode::WrongRange, true_range(&recipe.input, stretch).text);
    }
    // The sinogram is as it was recorded, and what is undone in it could pass for either.
    if recipe.prepare.shifts().is_some() {
        return Ok(());
    }
    if let Some(distance) = source_distance {
        watcher.warn(WarningCode::FanBeam, fan_text(distance * step, recipe.input.shape[0]));
    }
    if let Some(pixels) = jitter {
        let text = format!("the views jitter by about {:.1} pixels rms; add `shifts=auto`", pixels * step);
        watcher.warn(WarningCode::Jitter, text);
    }
    Ok(())
}

pub(crate) fn fan_text(source_distance: f64, rows: usize) -> String {
    format!(
        "opposite views match only as in a fan beam, with its source about {source_distance:.0} pixels from the axis. \
         The rays are taken as parallel, so slices blur towards their rim; give `beam={}`, and \
         `source_distance={source_distance:.0}px` or the true one",
        if rows > 1 { "cone" } else { "fan" }
    )
}

pub(crate) struct TrueRange {
    pub text: String,
    /// Whether it is a number of half turns.
    pub is_round: bool,
    pub has_endpoint: bool,
}

/// The range of all the scan's views, if the angles between them are `stretch` times what was said.
pub(crate) fn true_range(input: &InputRecipe, stretch: f64) -> TrueRange {
    let angles = input.angles.as_deref().expect("only a scan with angles has a range");
    let [count, used] = input.steps;
    let stated_step = (angles[angles.len() - 1] - angles[0]).to_degrees() / used as f64;
    // Angles that end on a half turn were meant to include their end.
    let to_the_end = stated_step * (count - 1) as f64;
    let has_endpoint = ((to_the_end / 180.0).round() * 180.0 - to_the_end).abs() < stated_step.abs() / 4.0;
    let stated = stated_step * (count - isize::from(has_endpoint)) as f64;
    let measured = stated * stretch;
    let half_turns = (measured / 180.0).round() * 180.0;
    let is_round = half_turns != 0.0
        && (measured - half_turns).abs() < (2.0 * stated_step * stretch).abs().max(0.01 * half_turns.abs());
    let range = if is_round { half_turns } else { (measured * 10.0).round() / 10.0 };
    let endpoint = if has_endpoint { " and `endpoint=true`" } else { "" };
    let text = format!(
        "the views cover {range}°, and not the {stated:.1}° that their angles say; give `range={range}`{endpoint}"
    );
    TrueRange { text, is_round, has_endpoint }
}
