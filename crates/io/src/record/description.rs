//! The fields of a record.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sinoray_core::limits::{MAX_SLICES, MAX_VIEWS, check_count};
use sinoray_core::{Error, Layout, Result, SampleType, Unit};

use super::json::escape_non_ascii;
use super::part::{Membership, Part};
use super::storage::Storage;

/// The version of the JSON that outputs and resume records hold.
const FORMAT_VERSION: u32 = 1;
/// The unit that marks a record as one of sinograms.
const LINE_INTEGRAL: &str = "line integral";
/// Offsets within a volume of this size cannot overflow.
const MAX_VOLUME_BYTES: usize = 1 << 56;

/// What a volume is and how it was made. Every output holds it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Description {
    software: String,
    version: String,
    format_version: u32,
    /// Slices, rows and columns.
    pub shape: [usize; 3],
    /// `f32`, `f16`, `u16` or `u8`.
    #[serde(rename = "dtype", with = "super::json::by_name")]
    pub sample_type: SampleType,
    /// The unit of the values.
    pub unit: String,
    /// The side of a voxel, if it is known.
    pub voxel_size_cm: Option<f64>,
    /// For integers, the values that 0 and the largest integer stand for.
    pub window: Option<[f64; 2]>,
    /// The first detector row of each slice, which also numbers the files of a folder.
    #[serde(with = "super::json::as_runs")]
    pub detector_rows: Vec<usize>,
    /// Detector rows in one slice.
    pub rows_a_slice: usize,
    /// Changes with the input.
    pub input_fingerprint: String,
    /// Everything that decides the values. A run resumes only with the same.
    pub parameters: BTreeMap<String, Value>,
    /// Facts that do not, such as the input's path and the hardware. Of the paths `flats` and `darks`,
    /// a resumed run must keep the datasets and the roles.
    pub run: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shard: Option<Membership>,
    /// How many files beside the output hold its values, if it does not hold them itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) part_files: Option<NonZeroUsize>,
    #[serde(default, skip_serializing_if = "Storage::is_default")]
    pub(crate) storage: Storage,
    /// For a time series in one array, how many volumes follow each other among the slices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) time_points: Option<NonZeroUsize>,
    /// Whether line integrals are stored as projections, and not as sinograms.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) by_view: bool,
    /// For sinograms, the angles in radians, which an HDF5 file stores beside them.
    #[serde(skip)]
    pub(crate) angles: Option<Vec<f64>>,
}

impl Description {
    /// A volume of f32 values per pixel, whose slices are numbered from 0.
    pub fn new(shape: [usize; 3]) -> Self {
        Self {
            software: "sinoray".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            format_version: FORMAT_VERSION,
            shape,
            sample_type: SampleType::F32,
            unit: Unit::PerPixel.to_string(),
            voxel_size_cm: None,
            window: None,
            detector_rows: (0..shape[0].min(MAX_SLICES)).collect(),
            rows_a_slice: 1,
            input_fingerprint: String::new(),
            parameters: BTreeMap::new(),
            run: BTreeMap::new(),
            shard: None,
            part_files: None,
            storage: Storage::default(),
            time_points: None,
            by_view: false,
            angles: None,
        }
    }

    /// Sinograms of line integrals in place of slices, with their angles in radians.
    pub fn of_sinograms(slices: usize, angles: &[f64], columns: usize) -> Self {
        Self {
            unit: LINE_INTEGRAL.into(),
            angles: Some(angles.into()),
            ..Self::new([slices, angles.len(), columns])
        }
    }

    /// The same as projections.
    pub fn of_projections(rows: usize, angles: &[f64], columns: usize) -> Self {
        let mut description = Self::of_sinograms(rows, angles, columns);
        description.shape.swap(0, 1);
        description.detector_rows = (0..angles.len()).collect();
        description.by_view = true;
        description
    }

    /// So many volumes like this one, one after another. Only OME-Zarr holds them.
    #[must_use]
    pub fn in_time(mut self, time_points: NonZeroUsize) -> Self {
        self.shape[0] = self.shape[0].saturating_mul(time_points.get());
        // A count beyond the limit is refused when the volume is opened.
        self.detector_rows =
            self.detector_rows.iter().copied().cycle().take(self.shape[0].min(MAX_SLICES)).collect();
        self.time_points = Some(time_points);
        self
    }

    /// How many volumes it holds, if it has a time axis.
    pub fn time_points(&self) -> Option<usize> {
        self.time_points.map(usize::from)
    }

    /// The slices, rows and columns of one of those, or of the only one.
    pub fn volume_shape(&self) -> [usize; 3] {
        [self.shape[0] / self.time_points().unwrap_or(1), self.shape[1], self.shape[2]]
    }

    /// How the values are laid out.
    pub fn storage(&self) -> Storage {
        self.storage
    }

    /// The distance between slices, in voxels. It is more than 1 if rows were passed over.
    pub fn slice_spacing(&self) -> f64 {
        let rows = self.shard.as_ref().map_or(&self.detector_rows, |shard| &shard.volume_rows);
        match rows[..] {
            [first, second, ..] if first != second && !self.by_view => {
                first.abs_diff(second) as f64 / self.rows_a_slice as f64
            }
            _ => 1.0,
        }
    }

    /// The voxel's size along the slices, rows and columns, if it is known.
    pub fn voxel_micrometres(&self) -> Option<[f64; 3]> {
        let side = self.voxel_size_cm? * 1e4;
        // The change of unit must not turn 2 into 2.0000000000000004.
        let rounded = |size: f64| format!("{size:.11e}").parse().unwrap_or(size);
        Some([side * self.slice_spacing(), side, side].map(rounded))
    }

    /// The description of one shard of this volume.
    #[must_use]
    pub fn shard(mut self, part: Part) -> Self {
        let membership = Membership { part, volume_rows: std::mem::take(&mut self.detector_rows) };
        self.detector_rows = membership.own_rows().to_vec();
        self.shape[0] = self.detector_rows.len();
        self.shard = Some(membership);
        self
    }

    pub(crate) fn part(&self) -> Option<Part> {
        self.shard.as_ref().map(|shard| shard.part)
    }

    /// The volume that this is a shard of, or else itself.
    pub(crate) fn whole(&self) -> Self {
        let mut whole = self.clone();
        if let Some(Membership { volume_rows, .. }) = whole.shard.take() {
            whole.shape[0] = volume_rows.len();
            whole.detector_rows = volume_rows;
            whole.part_files = None;
        }
        whole
    }

    /// The order of its line integrals; `None` if it holds slices.
    pub fn layout(&self) -> Option<Layout> {
        (self.unit == LINE_INTEGRAL).then_some(if self.by_view {
            Layout::Projections
        } else {
            Layout::Sinograms
        })
    }

    /// The size of the values.
    pub fn bytes(&self) -> u64 {
        self.shape[0] as u64 * self.slice_bytes() as u64
    }

    pub(crate) fn slice_bytes(&self) -> usize {
        self.shape[1] * self.row_bytes()
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.shape[2] * self.sample_type.size()
    }

    /// One line of ASCII, as TIFF requires, whatever a user's paths hold.
    pub fn to_json(&self) -> String {
        escape_non_ascii(&serde_json::to_string(self).expect("every key of a record is a string"))
    }

    /// The error is the cause in a message about the file that held the JSON.
    pub(crate) fn from_json(json: &str) -> Result<Self, String> {
        let damaged = |error| format!("its record is damaged ({error})");
        let value: Value = serde_json::from_str(json).map_err(damaged)?;
        if value["software"] != "sinoray" {
            return Err("sinoray did not write it".into());
        }
        if let Some(version) = value["format_version"].as_u64()
            && version > FORMAT_VERSION.into()
        {
            return Err(format!("a newer sinoray wrote it, in format {version}"));
        }
        serde_json::from_value(value).map_err(damaged)
    }

    /// Refuses a volume that cannot be written.
    pub(crate) fn check(&self) -> Result<()> {
        let [slices, rows, columns] = self.shape;
        check_count("slices", slices, MAX_SLICES)?;
        // The rows of a sinogram are views, which have the larger limit.
        check_count("rows or columns", rows, MAX_VIEWS)?;
        check_count("rows or columns", columns, MAX_VIEWS)?;
        check_count("bytes in a volume", slices.saturating_mul(self.slice_bytes()), MAX_VOLUME_BYTES)?;
        if self.detector_rows.len() != slices {
            return Err(Error::Count {
                what: "detector rows",
                expected: slices,
                received: self.detector_rows.len(),
            });
        }
        self.storage.check()?;
        self.check_window()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_any_text_and_any_rows() {
        let mut description = Description::new([7, 2, 2]);
        description.detector_rows = vec![9, 6, 3, 0, 50, 52, 53];
        description.run.insert("input".into(), "é \"shape\": 😀\n\0\\".into());
        let json = description.to_json();
        assert!(json.bytes().all(|byte| (32..127).contains(&byte)));
        assert_eq!(Description::from_json(&json), Ok(description));
        let newer = json.replace("\"format_version\":1", "\"format_version\":2");
        assert!(Description::from_json(&newer).unwrap_err().contains("newer"));
    }
}
