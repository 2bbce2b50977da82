//! A file that holds only angles, as text or `.npy`.

use std::path::Path;

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Error, Remark, Result};

use super::table;
use super::unit::{choose_unit, span};
use crate::disk::has_extension;
use crate::format::frames::Frames;
use crate::format::npy::{self, NpyArray};
use crate::format::samples::{Aligned, to_f64};
use crate::scan::contents::StoredAngles;
use crate::text;
use crate::text::units::AngleUnit;

const MAX_TEXT_BYTES: u64 = 64 << 20;

/// The angles of a file in radians, and what was assumed of their unit.
pub fn read_angles(path: &Path, unit: Option<AngleUnit>) -> Result<(Vec<f64>, Option<Remark>)> {
    let stored = read_stored(path, None)?;
    if let Some(view) = stored.values.iter().position(|angle| !angle.is_finite()) {
        return Err(not_finite(path, view, stored.values[view]));
    }
    let (unit, remark) = choose_unit(span(&stored.values), unit.or(stored.unit));
    let radians = stored.values.iter().map(|&angle| unit.to_radians(angle)).collect();
    Ok((radians, remark))
}

pub(super) fn not_finite(path: &Path, view: usize, angle: f64) -> Error {
    Error::file(path, format!("the angle of view {view} is {angle}"))
}

/// `column` is the heading or the number of the angles' column, if the user gave it.
pub(in crate::scan) fn read_stored(path: &Path, column: Option<&str>) -> Result<StoredAngles> {
    if has_extension(path, npy::EXTENSIONS) {
        return read_npy(path, column);
    }
    table::parse_column(&text::read(path, MAX_TEXT_BYTES)?, column).map_err(|cause| Error::file(path, cause))
}

fn read_npy(path: &Path, column: Option<&str>) -> Result<StoredAngles> {
    let array = NpyArray::open(path)?;
    let [frames, rows, columns] = array.shape();
    if frames > 1 || (rows.min(columns) > 1 && column.is_none()) || rows * columns > MAX_VIEWS {
        let cause =
            format!("expected one angle for each view, but it holds {frames} × {rows} × {columns} values");
        return Err(Error::file(path, cause));
    }
    let mut samples = Aligned::new(rows * array.row_bytes())?;
    array.read(0..1, 0..rows, samples.bytes())?;
    let mut values = to_f64(samples.bytes(), array.sample_type());
    if let Some(column) = column {
        let width = if rows == 1 { 1 } else { columns };
        let Some(index) = column.trim().parse().ok().filter(|&index: &usize| index < width) else {
            let cause = format!("{} has {width} columns, which are numbered from 0", path.display());
            return Err(Error::usage("angle_column", cause));
        };
        values = values.into_iter().skip(index).step_by(width).collect();
    }
    Ok(StoredAngles { values, unit: None })
}
