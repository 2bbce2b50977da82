//! The finest level of an OME-Zarr image, or a plain Zarr array, through `zarrs`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use sinoray_core::{Error, Result, SampleType};
use zarrs::array::{Array, ArrayBytes, ArrayShardedExt, ArraySubset, CodecOptions, data_type};
use zarrs::filesystem::FilesystemStore;

use super::frames::{FrameFile, Frames, checked_shape, cut_at_multiples};
use crate::disk::read_whole;

pub(crate) const V3_NODE: &str = "zarr.json";
pub(crate) const V2_GROUP: &str = ".zgroup";
pub(crate) const V2_ARRAY: &str = ".zarray";
pub(crate) const V2_ATTRIBUTES: &str = ".zattrs";
const MAX_JSON_BYTES: u64 = 16 << 20;
/// This bounds what damaged metadata can allocate.
const MAX_CHUNK_VOXELS: u64 = 1 << 28;

pub(crate) fn recognises(folder: &Path) -> bool {
    [V3_NODE, V2_GROUP, V2_ARRAY].iter().any(|name| folder.join(name).is_file())
}

/// Those of the group or array in a folder, in either version.
pub(crate) fn attributes(folder: &Path) -> Option<Value> {
    let read =
        |name| serde_json::from_slice::<Value>(&read_whole(&folder.join(name), MAX_JSON_BYTES).ok()?).ok();
    read(V3_NODE).and_then(|node| node.get("attributes").cloned()).or_else(|| read(V2_ATTRIBUTES))
}

/// Any axes before the last three, such as time, count on among the frames.
pub(crate) fn open(folder: &Path) -> Result<FrameFile> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Error::file(folder, format!("it is damaged, or no Zarr image that can be read ({error})"))
    };
    let attributes = attributes(folder).unwrap_or_default();
    let finest = &attributes.get("ome").unwrap_or(&attributes)["multiscales"][0]["datasets"][0]["path"];
    let store = FilesystemStore::new(folder).map_err(|error| unreadable(&error))?;
    let array = Array::open(Arc::new(store), &format!("/{}", finest.as_str().unwrap_or("")))
        .map_err(|error| unreadable(&error))?;
    let types = [
        (data_type::uint8(), SampleType::U8),
        (data_type::uint16(), SampleType::U16),
        (data_type::int16(), SampleType::I16),
        (data_type::float16(), SampleType::F16),
        (data_type::float32(), SampleType::F32),
        (data_type::float64(), SampleType::F64),
    ];
    let Some((_, sample_type)) = types.into_iter().find(|(kind, _)| kind == array.data_type()) else {
        return Err(Error::file(folder, "its samples are not u8, u16, i16 or floats"));
    };
    let [ref leading @ .., rows, columns] = *array.shape() else {
        return Err(unreadable(&"it has too few axes"));
    };
    let shape =
        checked_shape(folder, &[leading.iter().copied().fold(1, u64::saturating_mul), rows, columns])?;
    let chunk = match array.subchunk_shape() {
        Some(chunk) => chunk,
        None => array.chunk_shape(&vec![0; array.dimensionality()]).map_err(|error| unreadable(&error))?,
    };
    if chunk.iter().map(|side| side.get()).fold(1, u64::saturating_mul) > MAX_CHUNK_VOXELS {
        return Err(Error::file(
            folder,
            format!("its chunks have more than the limit of {MAX_CHUNK_VOXELS} voxels"),
        ));
    }
    let side = |from_end: usize| chunk.iter().rev().nth(from_end).map_or(1, |side| side.get() as usize);
    let is_compressed = !array.codecs().bytes_to_bytes_codecs().is_empty()
        || ["zstd", "gzip"].iter().any(|name| format!("{:?}", array.metadata()).contains(name));
    let dimensions = array.dimensionality().min(3);
    let frames = ZarrFrames {
        path: folder.into(),
        shape,
        sample_type,
        packed_unit: is_compressed.then(|| [side(2), side(1)]),
        array,
    };
    Ok(FrameFile::new("Zarr array", Arc::new(frames), dimensions, None))
}

struct ZarrFrames {
    path: PathBuf,
    array: Array<FilesystemStore>,
    shape: [usize; 3],
    sample_type: SampleType,
    packed_unit: Option<[usize; 2]>,
}

impl Frames for ZarrFrames {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        self.packed_unit
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, mut into: &mut [u8]) -> Result<()> {
        let failed =
            |error: &dyn std::fmt::Display| Error::file(&self.path, format!("it is damaged ({error})"));
        let leading = &self.array.shape()[..self.array.dimensionality() - 2];
        // The callers have threads of their own.
        let options = CodecOptions::default().with_concurrent_target(1);
        for run in cut_at_multiples(frames, leading.last().map_or(1, |&depth| depth as usize)) {
            let mut ranges = vec![0..self.shape[2] as u64, rows.start as u64..rows.end as u64];
            let mut index = run.start as u64;
            for (from_end, length) in leading.iter().rev().enumerate() {
                ranges
                    .push(index % length..index % length + if from_end == 0 { run.len() as u64 } else { 1 });
                index /= length;
            }
            ranges.reverse();
            let subset = ArraySubset::new_with_ranges(&ranges);
            let bytes: ArrayBytes<'_> =
                self.array.retrieve_array_subset_opt(&subset, &options).map_err(|error| failed(&error))?;
            let bytes = bytes.into_fixed().map_err(|error| failed(&error))?;
            into.split_off_mut(..bytes.len()).expect("the buffer holds all frames").copy_from_slice(&bytes);
        }
        Ok(())
    }
}
