use clap::{ArgMatches, Command};
use serde_json::json;
use sinoray::Result;
use sinoray::files::span;
use sinoray::files::{
    Adjustments, Beam, Call, Description, Event, Flip, Length, Note, OpenScan, ReferenceFrames, Watcher,
    stored_description,
};

use crate::{Answer, add_warnings, arguments, volume_info};

pub fn command() -> Command {
    arguments::scan_command(
        Call::Info,
        "Say what is found in a scan and what would be assumed, or describe a volume",
    )
}

fn counted(frames: &ReferenceFrames) -> String {
    match (frames.len(), frames.series().len()) {
        (0, _) => "none".into(),
        (count, 1) => count.to_string(),
        (count, series) => format!("{count} in {series} series, interpolated"),
    }
}

fn extremes(exposures: &[f32]) -> [f32; 2] {
    [f32::min, f32::max].map(|pick| exposures.iter().copied().reduce(pick).unwrap_or(1.0))
}

/// A line for each thing that is done to the stored samples.
fn applied(adjustments: &Adjustments) -> Vec<(&'static str, String)> {
    let skipped = adjustments.skipped_views.len();
    let exposures = adjustments.exposures.as_deref().map(extremes);
    let lines = [
        ("axes", adjustments.axes_are_reordered.then(|| "put in the usual order".into())),
        ("file order", adjustments.is_in_decimal_order.then(|| "by the decimal number in the names".into())),
        ("flip", adjustments.flip.map(|flip| flip.to_string())),
        ("transpose", adjustments.is_transposed.then(|| "yes".into())),
        ("columns", adjustments.columns.as_ref().map(|columns| format!("{}:{}", columns.start, columns.end))),
        ("unsigned", adjustments.is_unsigned.then(|| "yes".into())),
        ("skipped", (skipped > 0).then(|| format!("{skipped} of the views"))),
        ("dark value", adjustments.dark_value.map(|level| level.to_string())),
        ("flat value", adjustments.flat_value.map(|level| level.to_string())),
        (
            "exposure",
            exposures.map(|[least, most]| format!("{least:.4} to {most:.4} times the flats', scaled")),
        ),
    ];
    lines.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

pub fn run(matches: &ArgMatches) -> Result<Answer> {
    let options = arguments::options(matches)?.for_call(Call::Info);
    let input = arguments::input(matches);
    // With a layout or a dataset, the user asks for it as a scan.
    let is_volume = |record: &Description| {
        record.layout().is_none() && options.layout.is_none() && options.dataset.is_none()
    };
    if let Some(record) = stored_description(input).filter(is_volume) {
        return volume_info::describe(input, &record);
    }
    let mut events = Vec::new();
    let open = OpenScan::open(input, &options, &mut Watcher::new().on_event(|event| events.push(event)))?;
    let scan = open.scan();
    let [rows, views, columns] = scan.sinograms().shape();
    let metadata = scan.metadata();
    let rows = options.rows.unwrap_or_default().indices(rows).len();
    let pixel_size_cm = options.pixel_size_cm(metadata);
    let degrees =
        scan.angles().map(|angles| angles.iter().map(|angle| angle.to_degrees()).collect::<Vec<_>>());
    let shown = |value: Option<f64>, factor: f64, unit: &str| {
        value.map_or("unknown".into(), |value| format!("{} {unit}", (value * factor) as f32))
    };
    let needs = |error: &sinoray::Error| format!("unknown ({error})");
    let mut lines = vec![
        ("format", scan.format().to_owned()),
        (
            "shape",
            format!(
                "{views} views × {rows} rows × {columns} columns, stored as {}",
                scan.sinograms().layout()
            ),
        ),
        ("type", scan.sample_type().to_string()),
        ("values", scan.values().as_ref().map_or_else(needs, ToString::to_string)),
        ("flats", counted(scan.flats())),
        ("darks", counted(scan.darks())),
        (
            "angles",
            degrees.as_ref().map_or_else(needs, |all| {
                format!("{:.3}° to {:.3}°, a span of {:.3}°", all[0], all[views - 1], span(all))
            }),
        ),
        ("pixel size", shown(pixel_size_cm, 1e4, "µm")),
        ("energy", shown(metadata.energy_kev, 1.0, "keV")),
        ("distance", shown(metadata.distance_cm, 1.0, "cm")),
        ("half-tomo", if metadata.half_tomo { "yes" } else { "not stated" }.into()),
    ];
    let (source_cm, source_pixels) = match metadata.source_distance {
        Some(Length::Centimetres(length)) => (Some(length), None),
        Some(Length::Pixels(pixels)) => (None, Some(pixels)),
        _ => (None, None),
    };
    if let Some(beam) = metadata.beam {
        let source =
            source_pixels.map_or(shown(source_cm, 10.0, "mm"), |pixels| format!("{pixels:.1} pixels"));
        lines.extend([
            ("beam", beam.to_string()),
            ("source", format!("{source} from the axis")),
            (
                "detector",
                format!(
                    "{} from the source, pitch {}",
                    shown(metadata.detector_distance_cm, 10.0, "mm"),
                    shown(metadata.detector_pixel_cm, 1e4, "µm")
                ),
            ),
            ("center row", metadata.center_row.map_or("not stated".into(), |row| (row as f32).to_string())),
        ]);
    }
    let adjustments = scan.adjustments();
    lines.extend(applied(adjustments));
    let mut notes = Vec::new();
    let mut warnings = Vec::new();
    for event in events {
        match event {
            Event::Note(Note::Info(text)) => {
                lines.push(("note", text.clone()));
                notes.push(text);
            }
            Event::Warning(warning) => {
                lines.push(("warning", warning.message.clone()));
                warnings.push(warning);
            }
            _ => {}
        }
    }
    let mut json = json!({
        "kind": "scan",
        "format": scan.format(),
        "shape": [views, rows, columns],
        "views": views,
        "rows": rows,
        "columns": columns,
        "layout": scan.sinograms().layout().name(),
        "dtype": scan.sample_type().name(),
        "values": scan.values().ok().map(|values| values.name()),
        "flats": scan.flats().len(),
        "darks": scan.darks().len(),
        "angles_deg": degrees.ok().map(|all| json!({ "first": all[0], "last": all[views - 1], "span": span(&all) })),
        "pixel_size_cm": pixel_size_cm,
        "energy_kev": metadata.energy_kev,
        "distance_cm": metadata.distance_cm,
        "half_tomo": metadata.half_tomo,
        "beam": metadata.beam.unwrap_or(Beam::Parallel).name(),
        "source_distance_cm": source_cm,
        "source_distance_pixels": source_pixels.or(source_cm.zip(pixel_size_cm).map(|(source, pixel)| source / pixel)),
        "detector_distance_cm": metadata.detector_distance_cm,
        "detector_pixel_cm": metadata.detector_pixel_cm,
        "center_row": metadata.center_row,
        "flat_series": scan.flats().series().len(),
        "dark_series": scan.darks().series().len(),
        "axes_reordered": adjustments.axes_are_reordered,
        "decimal_file_order": adjustments.is_in_decimal_order,
        "flip": adjustments.flip.unwrap_or(Flip::None).name(),
        "transpose": adjustments.is_transposed,
        "column_range": adjustments.columns.as_ref().map(|columns| [columns.start, columns.end]),
        "unsigned": adjustments.is_unsigned,
        "skipped_views": adjustments.skipped_views,
        "dark_value": adjustments.dark_value,
        "flat_value": adjustments.flat_value,
        "exposure_range": adjustments.exposures.as_deref().map(extremes),
        "notes": notes,
    });
    add_warnings(&mut json, &warnings);
    Ok(Answer { text: lines.iter().map(|(label, value)| format!("{label:11} {value}\n")).collect(), json })
}
