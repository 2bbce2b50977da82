//! The flats and darks of Data Exchange, and when they were taken.

use std::sync::Arc;

use sinoray_core::{Layout, Remark, Result};

use super::axes::stated_order;
use super::reader::ScanReader;
use crate::format::frames::{Frames, gather_f32};
use crate::format::hdf5::DatasetFrames;
use crate::format::reordered::{AS_STORED, AxisOrder, ROWS_AS_FRAMES, reordered};
use crate::scan::blank::is_blank;
use crate::scan::references::{AFTER_SCAN, BEFORE_SCAN, ReferenceFrames};
use crate::scan::role::Role;
use crate::text::units::AngleUnit;

/// Two halves of the flats are two series if their levels differ by such a share. Beyond it, one had no beam.
const STEP_BETWEEN_SERIES: std::ops::Range<f64> = 0.02..0.5;
/// The step must also be so many times the spread within either half.
const STEP_OVER_SPREAD: f64 = 4.0;

/// Where a scan's parts are.
pub(super) struct Places<'a> {
    /// The group of the projections.
    pub group: &'a str,
    /// The group that says how the scan was taken.
    pub acquisition: &'a str,
    /// The order in which the projections are stored, if the file says.
    pub order: Option<AxisOrder>,
}

pub(super) fn read(reader: &mut ScanReader<'_>, places: &Places<'_>, role: Role) -> Result<ReferenceFrames> {
    let (colour, kind) = match role {
        Role::Flat => ("white", "flat"),
        Role::Dark => ("dark", "dark"),
    };
    let name = format!("{}/data_{colour}", places.group);
    let settings = format!("{}/{kind}_fields", places.acquisition);
    // Newer files have the short names.
    let setting = |name| {
        reader.first_present([format!("{settings}/{kind}_field_{name}"), format!("{settings}/{name}")])
    };
    let mode = reader.text(&setting("mode")).unwrap_or_default().to_lowercase();
    // The value is 0 unless somebody entered one.
    let constant = reader.number(&setting("value")).filter(|&value| value > 0.0);
    reader.contents.constants[role] = constant;

    let mut references = ReferenceFrames::default();
    let path = &reader.file.path;
    if let Some(stack) = open_stack(reader, &format!("{name}_pre"), places.order)? {
        references.add_all(stack, path, BEFORE_SCAN);
    }
    if let Some(stack) = open_stack(reader, &name, places.order)?
        && !(constant.is_some() && (mode == "none" || is_placeholder(&*stack)?))
    {
        let count = stack.shape()[0];
        let positions = match positions_by_angle(reader, &format!("{}/theta_{colour}", places.group), count) {
            Some(positions) => positions,
            None if mode == "both" && count.is_multiple_of(2) => halves(count),
            None if mode.is_empty() && role == Role::Flat && has_two_levels(&*stack) => {
                let text = format!(
                    "the halves of {name} differ in level, so they are taken as flats before and after the scan"
                );
                reader.contents.remarks.push(Remark::info(text));
                halves(count)
            }
            None => vec![BEFORE_SCAN; count],
        };
        for (index, position) in positions.into_iter().enumerate() {
            references.add(stack.clone(), index, path, position);
        }
    }
    if let Some(stack) = open_stack(reader, &format!("{name}_post"), places.order)? {
        references.add_all(stack, path, AFTER_SCAN);
    }
    Ok(references)
}

/// A dataset as frames of the detector; `None` if there are none.
fn open_stack(
    reader: &mut ScanReader<'_>,
    name: &str,
    order_of_data: Option<AxisOrder>,
) -> Result<Option<Arc<dyn Frames>>> {
    if !reader.file.has(name) {
        return Ok(None);
    }
    let dataset = reader.file.dataset(name)?;
    // Some writers leave an empty dataset where there are no frames.
    if dataset.count() == 0 {
        return Ok(None);
    }
    let frames = DatasetFrames::within(dataset, reader.memory)?;
    reader.contents.files.extend_from_slice(&frames.dataset.files);
    let [first, second, _] = frames.shape();
    let [data_first, data_second, _] = reader.contents.frames.shape();
    // Beside sinograms, a stack may be in either order, and only its lengths tell which.
    let is_by_rows = first == data_first
        && second != data_first
        && (second != data_second || reader.contents.layout == Some(Layout::Sinograms));
    let order = match (stated_order(reader.file, name, &frames), order_of_data) {
        (Some(order), _) => order,
        (None, Some(order)) if order[2] != 2 && frames.axes().len() == 3 => order,
        _ if is_by_rows => ROWS_AS_FRAMES,
        _ => AS_STORED,
    };
    reader.contents.adjustments.axes_are_reordered |= order != AS_STORED;
    Ok(Some(reordered(Arc::new(frames), order)))
}

/// Where no frames were taken, the camera's writer still leaves one that is empty.
fn is_placeholder(stack: &dyn Frames) -> Result<bool> {
    Ok(stack.shape()[0] == 1 && (stack.check_written(0).is_err() || is_blank(stack, Layout::Projections, 0)?))
}

fn halves(count: usize) -> Vec<f64> {
    (0..count).map(|index| if index < count / 2 { BEFORE_SCAN } else { AFTER_SCAN }).collect()
}

/// For each of `count` frames, the view whose angle is nearest to its own; `None` unless that makes several series.
fn positions_by_angle(reader: &mut ScanReader<'_>, name: &str, count: usize) -> Option<Vec<f64>> {
    let (angles, units) = reader.list(name)?;
    if angles.iter().all(|angle| angle.total_cmp(&angles[0]).is_eq()) {
        return None;
    }
    let mut positions = Vec::new();
    if let Ok(Some(own)) = &reader.contents.angles
        && angles.len() == count
        && angles.iter().all(|angle| angle.is_finite())
    {
        let unit = units.and_then(|units| units.parse::<AngleUnit>().ok());
        let factor =
            unit.zip(own.stored.unit).map_or(1.0, |(from, to)| from.to_radians(1.0) / to.to_radians(1.0));
        let views = &own.stored.values;
        for angle in &angles {
            let distance = |view: &usize| (views[*view] - angle * factor).abs();
            positions.push((0..views.len()).min_by(|a, b| distance(a).total_cmp(&distance(b)))? as f64);
        }
    }
    if positions.is_empty() || !positions.is_sorted() {
        reader.warn(format!("{name} does not say between which views each of the {count} frames was taken"));
        return None;
    }
    // Frames that were taken while the stage turned on are still one series.
    let series = positions.chunk_by(|a, b| b - a <= 2.0);
    let joined: Vec<f64> = series.flat_map(|series| vec![series[series.len() / 2]; series.len()]).collect();
    (joined[0] != joined[count - 1]).then_some(joined)
}

/// Whether the two halves of some flats each keep to a level of their own.
fn has_two_levels(stack: &dyn Frames) -> bool {
    let [count, rows, columns] = stack.shape();
    if count < 4 || !count.is_multiple_of(2) {
        return false;
    }
    let mut levels = Vec::new();
    let mut row = vec![0.0; columns];
    for frame in 0..count {
        // A frame that cannot be read is reported when it is needed, since it may be skipped.
        if gather_f32(stack, &[frame], &[rows / 2], &mut row).is_err() {
            return false;
        }
        levels.push(row.iter().map(|&value| f64::from(value)).sum::<f64>());
    }
    let (early, late) = levels.split_at(count / 2);
    let [before, after] = [early, late].map(|half| half.iter().sum::<f64>() / half.len() as f64);
    let step = (before - after).abs();
    let spread = crate::scan::span(early).max(crate::scan::span(late));
    STEP_BETWEEN_SERIES.contains(&(step / before.max(after))) && step > STEP_OVER_SPREAD * spread
}
