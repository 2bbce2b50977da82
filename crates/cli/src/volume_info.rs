//! What `info` says of a volume that sinoray wrote.

use std::path::Path;

use serde_json::{Value, json};
use sinoray::Result;
use sinoray::files::{Description, StoredVolume};

use crate::console::printable;
use crate::{Answer, add_warnings};

/// Fails if any of its values are lost.
pub fn describe(path: &Path, record: &Description) -> Result<Answer> {
    let format = StoredVolume::open(path, None)?.format().to_owned();
    let shape @ [slices, rows, columns] = record.volume_shape();
    let times = record.time_points().map_or(String::new(), |count| format!("{count} times × "));
    let voxel =
        record.voxel_micrometres().map_or("unknown".into(), |[z, y, x]| format!("{z} × {y} × {x} µm"));
    let window = record.window.map_or(String::new(), |[low, high]| format!(", spanning {low} to {high}"));
    let text_of = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let from_run = |key| record.run.get(key).map_or("unknown".into(), text_of);
    let mut lines = vec![
        ("volume", format.clone()),
        ("shape", format!("{times}{slices} slices × {rows} rows × {columns} columns")),
        ("voxel", voxel),
        ("values", format!("{} in {}{window}", record.sample_type, record.unit)),
        ("compression", record.storage().compress.to_string()),
        ("made from", from_run("input")),
        ("made on", format!("{}, {} kernel", from_run("backend"), from_run("kernel"))),
    ];
    let has_effect = |value: &Value| !value.is_null() && *value != false && *value != "none";
    lines.extend(
        record
            .parameters
            .iter()
            .filter(|(_, value)| has_effect(value))
            .map(|(key, value)| (key.as_str(), text_of(value))),
    );
    let mut json = json!({
        "kind": "volume",
        "format": format,
        "shape": shape,
        "time_points": record.time_points(),
        "dtype": record.sample_type.name(),
        "unit": record.unit,
        "voxel_size_cm": record.voxel_size_cm,
        "window": record.window,
        "center": record.parameters.get("center"),
        "record": record,
        "notes": [],
    });
    add_warnings(&mut json, &[]);
    let text = lines.iter().map(|(label, value)| printable(&format!("{label:13} {value}")) + "\n").collect();
    Ok(Answer { text, json })
}
