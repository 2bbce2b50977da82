//! The options in a volume's record, with which its run is repeated.

use serde_json::Value;
use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Remark, WarningCode};
use sinoray_io::angles_from_range;

use super::{Options, Section, Shifts, config};
use crate::recipe::Record;

/// The key of a record's `run` that holds them, as the text of a configuration.
pub(crate) const CONFIG_KEY: &str = "config";
/// Those among `parameters` that are an option's own text or list.
const AS_GIVEN: &[&str] = &[
    "air",
    "bin",
    "center",
    "clip_circle",
    "compat",
    "cutoff",
    "dataset",
    "dtype",
    "fill",
    "filter",
    "half_tomo",
    "kernel",
    "layout",
    "method",
    "munch",
    "padding",
    "precision",
    "rings",
    "roi",
    "rows",
    "size",
    "smooth",
    "unsharp",
    "values",
    "views",
    "vo",
    "window",
];
/// These are read apart, or follow from the others and from the scan.
const DERIVED: &[&str] = &[
    "angles",
    "axes",
    "darks",
    "exposures",
    "file_order",
    "flats",
    "numerics",
    "outliers",
    "paganin",
    "paganin_reach",
    "pixel_size_cm",
    "view_weights",
];

impl Options {
    /// Those that bear on the values, as they were given. `None` if no text can hold them.
    pub(crate) fn for_record(&self) -> Option<String> {
        let bears_on_values = |flag: &super::Flag| {
            !matches!(flag.section, Section::Running | Section::Output)
                || ["dtype", "window", "plane", "precision", "kernel"].contains(&flag.field)
        };
        let has_shifts_in_memory = matches!(self.shifts, Some(Shifts::Given(_)));
        self.only(bears_on_values).to_config(None).ok().filter(|_| !has_shifts_in_memory)
    }
}

pub(super) fn options_of(record: &Value) -> Result<Options, String> {
    match record["run"][CONFIG_KEY].as_str() {
        Some(text) => config::parse(text),
        None if record["parameters"]["filter"].is_null() => {
            Err("its record is not that of a reconstruction".into())
        }
        None => of_parameters(record),
    }
}

fn as_text(value: &Value, separator: &str) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(Value::to_string)).join(separator),
        other => other.to_string(),
    }
}

/// Records of release 0.1.0 have only what the options came to.
fn of_parameters(record: &Value) -> Result<Options, String> {
    let parameters = &record["parameters"];
    let is_read = |key: &&String| AS_GIVEN.contains(&key.as_str()) || DERIVED.contains(&key.as_str());
    if let Some(key) = parameters.as_object().into_iter().flat_map(|all| all.keys()).find(|key| !is_read(key))
    {
        return Err(format!(
            "its record has {key}, but not the option that gave it, so the run cannot be repeated from it"
        ));
    }
    let others = [
        ("outliers", &parameters["outliers"]["threshold"], ""),
        ("outlier_size", &parameters["outliers"]["size"], ""),
        ("paganin", &parameters["paganin"]["delta_beta"], ""),
        ("energy", &parameters["paganin"]["energy_kev"], "keV"),
        ("distance", &parameters["paganin"]["distance_cm"], "cm"),
        ("pixel_size", &parameters["pixel_size_cm"], "cm"),
        ("skip_flats", &parameters["flats"]["skipped"], ""),
        ("skip_darks", &parameters["darks"]["skipped"], ""),
        ("flats", &record["run"]["flats"], ""),
        ("darks", &record["run"]["darks"], ""),
        ("angles", &record["run"]["angles"], ""),
    ];
    let mut options = Options { pixel_size: Some(super::PixelSize::None), ..Options::default() };
    for (name, value, unit) in AS_GIVEN.iter().map(|&name| (name, &parameters[name], "")).chain(others) {
        if !value.is_null() {
            let text = as_text(value, if ["air", "window"].contains(&name) { ":" } else { ", " });
            options.set(name, &(text + unit)).map_err(|error| format!("its record is damaged ({error})"))?;
        }
    }
    options.fill.take_if(|_| options.clip_circle != Some(true));
    let mut remarks =
        vec![Remark::info(format!("the centre is that of the volume, {} (`center`)", parameters["center"]))];
    match even_range(&parameters["angles"]) {
        _ if options.angles.is_some() => {}
        Some((range, endpoint)) => (options.range, options.endpoint) = (Some(range), Some(endpoint)),
        None => remarks.push(Remark::warning(
            WarningCode::ConfigAmbiguous,
            "its record does not say where the angles came from; if the run had `range`, give that again",
        )),
    }
    options.config_remarks.0 = remarks;
    Ok(options)
}

/// The range, and whether it has its end, that give exactly the recorded angles.
fn even_range(recorded: &Value) -> Option<(f64, bool)> {
    let count = recorded["count"].as_u64().filter(|&count| (2..=MAX_VIEWS as u64).contains(&count))? as usize;
    let last = recorded["last_deg"].as_f64()?;
    let without_end = (last * count as f64 / (count - 1) as f64 * 1e4).round() / 1e4;
    [(without_end, false), (last, true)].into_iter().find(|&(range, endpoint)| {
        let mut record = Record::default();
        record.set_angles(
            &angles_from_range(count, Some(range), endpoint, false).ok().flatten().unwrap_or_default(),
        );
        record.into_parameters()["angles"]["digest"] == recorded["digest"]
    })
}
