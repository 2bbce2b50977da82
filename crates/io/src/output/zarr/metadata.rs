//! The JSON that makes the files a Zarr hierarchy, and that an image.

use std::path::Path;

use serde_json::{Value, json};
use sinoray_core::{Result, SampleType};

use super::chunks::{ChunkFiles, ZSTD_LEVEL};
use super::pyramid::Level;
use crate::disk::{create_folder, write_afresh};
use crate::format::samples::NumberKind;
use crate::format::zarr::{V2_ARRAY, V2_ATTRIBUTES, V2_GROUP, V3_NODE};
use crate::record::{Description, ZarrVersion};

/// The attribute that holds the record.
pub(super) const RECORD: &str = "sinoray";

/// In stored numbers.
pub(super) struct DisplayWindow {
    pub extremes: [f32; 2],
    pub shown: [f32; 2],
}

fn write(path: &Path, json: &Value) -> Result<()> {
    write_afresh(path, format!("{json:#}\n").as_bytes())
}

/// Some values along z, y and x, after that of any time axis.
fn along_axes<T>(description: &Description, time: T, space: [T; 3]) -> Vec<T> {
    description.time_points().map(|_| time).into_iter().chain(space).collect()
}

pub(super) fn write_arrays(root: &Path, description: &Description, files: &ChunkFiles) -> Result<()> {
    for (number, level) in files.levels.iter().enumerate() {
        let folder = root.join(number.to_string());
        create_folder(&folder)?;
        let shape = along_axes(description, description.time_points().unwrap_or(1), level.shape);
        let chunk = along_axes(description, 1, level.chunk);
        let sample_type = description.sample_type;
        // A lost file is read as this, and NaN at least shows.
        let fill = if sample_type.is_float() { json!("NaN") } else { json!(0) };
        if description.storage.zarr_version == ZarrVersion::V0_4 {
            let order = if sample_type == SampleType::U8 { '|' } else { '<' };
            let array = json!({
                "zarr_format": 2,
                "shape": shape,
                "chunks": chunk,
                "dtype": format!("{order}{}{}", NumberKind::of(sample_type).letter(), sample_type.size()),
                "compressor": files.is_compressed.then(|| json!({ "id": "zstd", "level": ZSTD_LEVEL })),
                "fill_value": fill,
                "order": "C",
                "filters": null,
                "dimension_separator": "/",
            });
            write(&folder.join(V2_ARRAY), &array)?;
            continue;
        }
        let bytes = json!({ "name": "bytes", "configuration": { "endian": "little" } });
        let zstd = json!({ "name": "zstd", "configuration": { "level": ZSTD_LEVEL, "checksum": false } });
        let shard =
            along_axes(description, 1, [0, 1, 2].map(|axis| level.chunk[axis] * level.per_file[axis]));
        let array = json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "data_type": format!("{}{}", if sample_type.is_float() { "float" } else { "uint" }, 8 * sample_type.size()),
            "fill_value": fill,
            "chunk_grid": { "name": "regular", "configuration": { "chunk_shape": shard } },
            "chunk_key_encoding": { "name": "default", "configuration": { "separator": "/" } },
            "codecs": [{
                "name": "sharding_indexed",
                "configuration": {
                    "chunk_shape": chunk,
                    "codecs": if files.is_compressed { json!([bytes, zstd]) } else { json!([bytes]) },
                    "index_codecs": [bytes, { "name": "crc32c" }],
                    "index_location": "end",
                },
            }],
            "dimension_names": along_axes(description, "t", ["z", "y", "x"]),
        });
        write(&folder.join(V3_NODE), &array)?;
    }
    Ok(())
}

/// A voxel's place is that of its middle, so a coarse one lies amid those that it is the mean of. Heights count from the
/// first detector row, so that volumes of different rows line up.
fn transformations(description: &Description, level: &Level) -> Value {
    let voxel = description.voxel_micrometres().unwrap_or([description.slice_spacing(), 1.0, 1.0]);
    let rows = &description.detector_rows[..description.volume_shape()[0]];
    let first_row = if rows.is_sorted() { rows[0] } else { 0 };
    let origin = [first_row as f64 / description.rows_a_slice as f64 * voxel[1], 0.0, 0.0];
    let scale = [0, 1, 2].map(|axis| voxel[axis] * level.factors[axis] as f64);
    let translation = [0, 1, 2].map(|axis| origin[axis] + (scale[axis] - voxel[axis]) / 2.0);
    json!([
        { "type": "scale", "scale": along_axes(description, 1.0, scale) },
        { "type": "translation", "translation": along_axes(description, 0.0, translation) },
    ])
}

pub(super) fn write_group(
    root: &Path,
    description: &Description,
    levels: &[Level],
    window: &DisplayWindow,
) -> Result<()> {
    let in_space = |name| match description.voxel_size_cm {
        Some(_) => json!({ "name": name, "type": "space", "unit": "micrometer" }),
        None => json!({ "name": name, "type": "space" }),
    };
    let dataset = |(number, level): (usize, &Level)| json!({ "path": number.to_string(), "coordinateTransformations": transformations(description, level) });
    let mut multiscales = json!({
        "name": "volume",
        "axes": along_axes(description, json!({ "name": "t", "type": "time" }), ["z", "y", "x"].map(in_space)),
        "datasets": Vec::from_iter(levels.iter().enumerate().map(dataset)),
        "type": "mean",
        "metadata": { "description": "each voxel is the mean of 2 x 2 x 2 of the level before" },
    });
    let DisplayWindow { extremes: [min, max], shown: [start, end] } = window;
    let omero = json!({
        "channels": [{
            "label": description.unit,
            "color": "FFFFFF",
            "active": true,
            "window": { "min": min, "max": max, "start": start, "end": end },
        }],
        "rdefs": { "model": "greyscale", "defaultZ": levels[0].shape[0] / 2, "defaultT": 0 },
    });
    let version = description.storage.zarr_version;
    if version == ZarrVersion::V0_4 {
        multiscales["version"] = version.name().into();
        write(&root.join(V2_GROUP), &json!({ "zarr_format": 2 }))?;
        return write(
            &root.join(V2_ATTRIBUTES),
            &json!({ "multiscales": [multiscales], "omero": omero, RECORD: description }),
        );
    }
    let ome = json!({ "version": version.name(), "multiscales": [multiscales], "omero": omero });
    let group =
        json!({ "zarr_format": 3, "node_type": "group", "attributes": { "ome": ome, RECORD: description } });
    write(&root.join(V3_NODE), &group)
}
