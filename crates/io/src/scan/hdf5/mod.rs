//! A scan in an HDF5 file: Data Exchange, NeXus, a beamline's own layout, or a dataset on its own.

mod axes;
mod cone;
mod exchange;
mod exchange_references;
mod exchange_unused;
mod fxi;
mod nexus;
mod nexus_flip;
pub(super) mod pieces;
mod reader;

use std::path::Path;
use std::sync::Arc;

use sinoray_core::{Layout, Result};

use self::reader::ScanReader;
use super::contents::Contents;
use crate::format::hdf5::find::{FXI_DATA, find_data};
use crate::format::hdf5::names::{leaf, parent};
use crate::format::hdf5::{DatasetFrames, Hdf5};
use crate::format::reordered::{AS_STORED, ROWS_AS_FRAMES, reordered};

/// `chosen` is the dataset of the projections, or a group in which to look for it.
pub(super) fn open(path: &Path, chosen: Option<&str>, memory: Option<u64>) -> Result<Contents> {
    let file = Hdf5::open(path)?;
    if let Some(contents) = super::als::open_file(&file, chosen) {
        return contents;
    }
    let data = find_data(&file, chosen)?;

    let frames = DatasetFrames::within(file.dataset(&data)?, memory)?;
    let dimensions = frames.axes().len();
    let files = frames.dataset.files.clone();
    let is_column_major = frames.dataset.attribute("MATLAB_class").is_some();
    let is_left_open = frames.dataset.is_left_open;
    let stated_order = axes::stated_order(&file, &data, &frames);
    let (layout, order) = match stated_order {
        Some(ROWS_AS_FRAMES) => (Layout::Sinograms, AS_STORED),
        Some([views, rows, columns]) if dimensions == 2 => (Layout::Sinograms, [rows, views, columns]),
        Some(order) => (Layout::Projections, order),
        None if dimensions == 2 => (Layout::Sinograms, AS_STORED),
        None => (Layout::Projections, AS_STORED),
    };
    let frames = reordered(Arc::new(frames), order);
    let mut contents = Contents::new(format!("HDF5 dataset {data}"), frames, dimensions, Some(layout), files);
    contents.is_column_major = is_column_major;
    contents.outlook.is_left_open = is_left_open;
    contents.adjustments.axes_are_reordered = order != AS_STORED;

    let mut reader = ScanReader { file: &file, contents, memory };
    let group = parent(&data);
    if leaf(group).starts_with("exchange") && leaf(&data) == "data" {
        exchange::read(&mut reader, group, stated_order);
    } else if leaf(&data) == FXI_DATA {
        fxi::read(&mut reader, group);
    } else if dimensions >= 2 {
        nexus::read(&mut reader, &data)?;
    }
    cone::read_cil(&mut reader, &data, &file.dataset(&data)?);
    Ok(reader.contents)
}
