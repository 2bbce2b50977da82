//! What a Data Exchange file may state that bears on the values, but is not applied.

use super::reader::ScanReader;
use crate::scan::span;
use crate::text::units::centimetres;

/// A ring that is topped up keeps its current within this share, and a camera its exposure time.
const STEADY: f64 = 0.02;
/// The width and the height of a pixel, under the detector's group.
const PIXEL_SIDES: [[&str; 2]; 5] = [
    ["actual_pixel_size_x", "actual_pixel_size_y"],
    ["x_actual_pixel_size", "y_actual_pixel_size"],
    ["pixel_size_x", "pixel_size_y"],
    ["x_pixel_size", "y_pixel_size"],
    ["binning_x", "binning_y"],
];

pub(super) fn warn(reader: &mut ScanReader<'_>, instrument: &str, acquisition: &str, views: usize) {
    let scan_type = reader.text(&format!("{acquisition}/scan_type"));
    if scan_type.is_some_and(|kind| kind.eq_ignore_ascii_case("helical")) {
        reader.warn("the scan is helical, but the sample is taken to stay at one height".into());
    }
    let steps = format!("{instrument}/setup/interferometer/number_of_grid_steps");
    if let Some(count) = reader.number(&steps).filter(|&count| count > 1.0) {
        reader.warn(format!("{steps} is {count}, but each frame is taken for a view of its own"));
    }
    let complete = format!("{acquisition}/image_is_complete");
    if reader.list(&complete).is_some_and(|(flags, _)| flags.contains(&0.0)) {
        reader.warn(format!("{complete} says that some frames lack pixels; `skip_views` leaves views out"));
    }
    read_movements(reader, acquisition, views);
    for name in [format!("{instrument}/source/current"), format!("{acquisition}/image_exposure_time")] {
        warn_of_drift(reader, &name);
    }
    warn_of_oblong_pixels(reader, &format!("{instrument}/detector"));
}

fn read_movements(reader: &mut ScanReader<'_>, acquisition: &str, views: usize) {
    for field in ["position_x", "position_y", "position_z", "image_shift_x", "image_shift_y"] {
        let name = format!("{acquisition}/sample_{field}");
        // A longer list covers the flats too, for which the sample is moved away.
        let Some((places, units)) = reader.list(&name).filter(|(places, _)| places.len() == views) else {
            continue;
        };
        reader.add_movement(&name, places, units, field.starts_with("image_shift"));
    }
}

/// Nothing says which entries of such a list are the flats', so the views cannot be scaled to those.
fn warn_of_drift(reader: &mut ScanReader<'_>, name: &str) {
    let Some((levels, _)) = reader.list(name) else { return };
    let highest = levels.iter().copied().fold(0.0, f64::max);
    if highest > 0.0 && span(&levels) > STEADY * highest {
        let percent = 100.0 * span(&levels) / highest;
        reader.warn(format!(
            "{name} varies by {percent:.0}%, which is not applied; `air` follows a drifting beam"
        ));
    }
}

fn warn_of_oblong_pixels(reader: &mut ScanReader<'_>, detector: &str) {
    let length = |name: &str| {
        let (values, units) = reader.list(&format!("{detector}/{name}"))?;
        let factor = units.as_deref().and_then(centimetres).unwrap_or(1.0);
        Some(values[0] * factor).filter(|&length| length > 0.0)
    };
    for [across, up] in PIXEL_SIDES {
        if let (Some(width), Some(height)) = (length(across), length(up))
            && (height / width - 1.0).abs() > 0.01
        {
            reader.warn(format!("{detector}/{up} differs from {across}, but pixels are taken as square"));
            return;
        }
    }
}
