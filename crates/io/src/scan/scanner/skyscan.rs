//! Bruker SkyScan's `.log`.

use std::path::Path;

use sinoray_core::{Error, Remark, Result, WarningCode};

use super::views::{Views, check_square};
use crate::disk::folder_of;
use crate::scan::contents::{Contents, Metadata};
use crate::scan::series::listing::IsReady;
use crate::scan::settings::Settings;
use crate::text;

const MAX_TABLE_BYTES: u64 = 64 << 20;

/// The log of a reconstruction repeats that of its scan, and is named after it.
pub(super) fn is_acquisition_log(path: &Path) -> bool {
    let is_of_reconstruction = path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with("_rec"));
    !is_of_reconstruction && Settings::read(path).is_ok_and(|settings| is_skyscan(&settings))
}

fn is_skyscan(settings: &Settings<'_>) -> bool {
    settings.has_heading("[Acquisition]") && settings.text("Object to Source (mm)").is_some()
}

pub(super) fn open(path: &Path, is_ready: IsReady<'_>) -> Result<Contents> {
    let settings = Settings::read(path)?;
    if !is_skyscan(&settings) {
        return Err(Error::file(
            path,
            "it is no SkyScan log, which has Object to Source (mm) under [Acquisition]",
        ));
    }
    let source = settings.positive("Object to Source (mm)")? / 10.0;
    let detector = settings.positive("Camera to Source (mm)")? / 10.0;
    let binning = binning(&settings)?;
    // The voxel has more digits than the camera's pixel.
    let pitch = match settings.number("Image Pixel Size (um)")? {
        Some(_) => settings.positive("Image Pixel Size (um)")? / 1e4 * detector / source,
        None => settings.positive("Camera Pixel Size (um)")? / 1e4 * binning,
    };
    let is_clockwise =
        settings.text("Rotation Direction").is_some_and(|text| text.eq_ignore_ascii_case("CW"));
    let step = settings.required("Rotation Step (deg)")? * if is_clockwise { -1.0 } else { 1.0 };

    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let prefixes = [settings.text("Filename Prefix").unwrap_or(&stem), &stem].map(String::from);
    // The last file is no view of the scan.
    let views = Views::find(
        &settings,
        folder_of(path),
        &prefixes,
        settings.required("Number of Files")? - 1.0,
        0,
        is_ready,
    )?;
    let mut contents = views.open(&settings, "SkyScan .log", |place| place as f64 * step)?;

    let bits = settings.number("Depth (bits)")?.unwrap_or(8.0 * contents.frames.sample_type().size() as f64);
    contents.constants.flats = Some(bits.exp2());
    contents.metadata = Metadata {
        center_row: settings.number("Optical Axis (line)")?,
        ..Metadata::of_scanner(source, detector, pitch)
    };
    for key in ["CameraXYRatio", "Camera X/Y Ratio"] {
        check_square(&mut contents, key, settings.number(key)?.unwrap_or(1.0));
    }
    if settings.text("Flat Field Correction").is_some_and(|text| text.eq_ignore_ascii_case("OFF")) {
        let text = "the views were saved without a flat-field correction, so they need `flats`";
        contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
    }
    if settings.number("Number of connected scans")?.is_some_and(|scans| scans > 1.0) {
        let text =
            "the log is of several connected scans, which are not joined; each part has a log of its own";
        contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
    }
    let tables = prefixes.iter().flat_map(|prefix| [format!("{prefix}_TS.csv"), format!("{prefix}TS.csv")]);
    if let Some(table) = tables.map(|name| folder_of(path).join(name)).find(|table| table.is_file()) {
        let places = contents.places.as_deref().expect("numbered views have places");
        contents.shifts = read_shifts(&table, places, binning)?;
        contents.files.push(table);
    }
    Ok(contents)
}

/// From text such as `2x2`.
fn binning(settings: &Settings<'_>) -> Result<f64> {
    let Some(text) = settings.text("Camera binning") else { return Ok(1.0) };
    let factor = text.split(['x', 'X']).next().and_then(|factor| factor.trim().parse::<u8>().ok());
    let refusal = || settings.refuse("Camera binning", "not of the form 2x2");
    factor.filter(|&factor| factor > 0).map(f64::from).ok_or_else(refusal)
}

/// The table of thermal drift has a heading, and then for each view a number and its correction in unbinned pixels.
fn read_shifts(table: &Path, places: &[usize], binning: f64) -> Result<Vec<[f64; 2]>> {
    let mut shifts = Vec::new();
    for (index, line) in text::read(table, MAX_TABLE_BYTES)?.lines().enumerate() {
        let line = line.trim_end_matches([',', ' ']);
        let cells: Vec<_> = line.split(',').map(|cell| cell.trim().parse::<f64>().ok()).collect();
        let is_heading = shifts.is_empty() && cells.iter().any(Option::is_none);
        match cells[..] {
            [_, Some(across), Some(down)] => shifts.push([-across / binning, -down / binning]),
            _ if is_heading || cells.len() == 1 => {}
            _ => {
                let cause = format!(
                    "line {} is not a view and its two shifts, with decimal points; mend it, or move the file away to \
                     use none",
                    index + 1
                );
                return Err(Error::file(table, cause));
            }
        }
    }
    let too_short = || {
        Error::file(table, format!("it has shifts for only {} views; move it away to use none", shifts.len()))
    };
    places.iter().map(|&place| shifts.get(place).copied().ok_or_else(too_short)).collect()
}
