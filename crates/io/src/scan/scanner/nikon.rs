//! Nikon's `.xtekct`, whose lengths are in millimetres.

use std::path::Path;

use sinoray_core::{Error, Remark, Result, WarningCode};

use super::views::{Views, check_square};
use crate::disk::folder_of;
use crate::scan::contents::{Contents, Metadata};
use crate::scan::series::listing::IsReady;
use crate::scan::settings::Settings;
use crate::text;

const MAX_TABLE_BYTES: u64 = 64 << 20;
/// A stated lean matters if it moves the detector's ends by this many pixels.
const LEAST_LEAN: f64 = 0.25;

pub(super) fn open(path: &Path, is_ready: IsReady<'_>) -> Result<Contents> {
    let settings = Settings::read(path)?;
    if !settings.has_heading("[XTekCT]") {
        return Err(Error::file(path, "it lacks the heading [XTekCT] of a Nikon scan"));
    }
    let source = settings.positive("SrcToObject")?;
    let detector = settings.positive("SrcToDetector")?;
    let pitch = settings.positive("DetectorPixelSizeX")?;
    let first = settings.number("InitialAngle")?.unwrap_or(0.0);
    let step = settings.required("AngularStep")?;

    let folder = folder_of(path);
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let names = [settings.text("Name").unwrap_or(&stem), &stem];
    let separator = settings.text("InputSeparator").unwrap_or("_");
    // The folder may be a path on the scanner's own computer.
    let within =
        settings.text("InputFolderName").map(|name| folder.join(name)).filter(|within| within.is_dir());
    let prefixes = names.map(|name| format!("{name}{separator}"));
    let views = Views::find(
        &settings,
        within.as_deref().unwrap_or(folder),
        &prefixes,
        settings.required("Projections")?,
        1,
        is_ready,
    )?;

    let tables = names.into_iter().flat_map(|name| [format!("{name}.ang"), format!("{name}_ctdata.txt")]);
    let table =
        tables.chain(["_ctdata.txt".into()]).map(|name| folder.join(name)).find(|table| table.is_file());
    let measured = table.as_ref().map(|table| read_angles(table, views.count, step)).transpose()?;
    // Seen along the detector's columns, the stage turns against its own numbers.
    let degrees =
        |place: usize| -measured.as_ref().map_or(first + place as f64 * step, |angles| angles[place]);
    let mut contents = views.open(&settings, "Nikon .xtekct", degrees)?;
    if let Some(table) = table {
        contents.remarks.push(Remark::info(format!("the angles are those in {}", table.display())));
        contents.files.push(table);
    }

    let [_, rows, columns] = contents.frames.shape();
    let number = |key: &str| settings.number(key).map(|value| value.unwrap_or(0.0));
    let lean = (number("CentreOfRotationTop")? - number("CentreOfRotationBottom")?) / pitch
        + number("ObjectRoll")?.to_radians() * rows as f64;
    contents.constants.flats = Some(settings.positive("WhiteLevel")?);
    contents.metadata = Metadata {
        center_row: Some((rows - 1) as f64 / 2.0 + number("DetectorOffsetY")? / pitch),
        is_tilted: lean.abs() / 2.0 > LEAST_LEAN,
        ..Metadata::of_scanner(source / 10.0, detector / 10.0, pitch / 10.0)
    };
    check_square(
        &mut contents,
        "DetectorPixelSizeY",
        settings.number("DetectorPixelSizeY")?.unwrap_or(pitch) / pitch,
    );
    let stated_rows = settings.number("DetectorPixelsY")?.unwrap_or(rows as f64);
    let stated_columns = settings.number("DetectorPixelsX")?.unwrap_or(columns as f64);
    if [stated_rows, stated_columns] != [rows as f64, columns as f64] {
        let text = format!(
            "the detector has {stated_rows} rows and {stated_columns} columns, but the views have {rows} and {columns}, \
             which are taken as its middle"
        );
        let binning = (stated_columns / columns as f64).round();
        contents.remarks.push(if binning > 1.0 && (stated_rows / rows as f64).round() == binning {
            let text = format!("{text}; if they were binned, give `detector_pixel={}mm`", binning * pitch);
            Remark::warning(WarningCode::MetadataIgnored, text)
        } else {
            Remark::info(text)
        });
    }
    if number("ObjectTilt")?.abs() > 0.1 {
        let text = "ObjectTilt leans the axis towards the source, which is not applied";
        contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
    }
    Ok(contents)
}

/// Both kinds of table have a line for each view, with its number and then its angle. They differ in sign, so the
/// angles are made to run as the stated `step` does.
fn read_angles(table: &Path, views: usize, step: f64) -> Result<Vec<f64>> {
    let angle = |line: &str| {
        let mut cells = line.split([':', '\t', ' ']).filter(|cell| !cell.is_empty());
        let number = cells.next()?.parse::<usize>().ok()?;
        Some((number, cells.next()?.replace(',', ".").parse::<f64>().ok()?))
    };
    let lines: Vec<_> = text::read(table, MAX_TABLE_BYTES)?.lines().filter_map(angle).collect();
    // A heading may have a line of numbers too, so the views are those of the last run.
    let listed = lines.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0)).next_back().unwrap_or_default();
    if listed.len() < views {
        let cause =
            format!("it has {} angles for {views} views; move it away to use the stated step", listed.len());
        return Err(Error::file(table, cause));
    }
    let turned =
        listed.get(1).map_or(step, |second| (second.1 - listed[0].1 + 180.0).rem_euclid(360.0) - 180.0);
    let sign = (turned * step).signum();
    Ok(listed.iter().map(|(_, angle)| sign * angle).collect())
}
