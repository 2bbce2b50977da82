//! The layout of the FXI beamline at NSLS-II.

use std::sync::Arc;

use sinoray_core::Result;

use super::reader::ScanReader;
use crate::format::hdf5::DatasetFrames;
use crate::scan::references::{BEFORE_SCAN, ReferenceFrames};
use crate::text::units::{AngleUnit, centimetres, split_quantity};

/// Reads what goes with the projections in `group`.
pub(super) fn read(reader: &mut ScanReader<'_>, group: &str) {
    reader.contents.summary = "NSLS-II FXI HDF5".into();
    reader.contents.references.flats = references(reader, &format!("{group}/img_bkg"));
    reader.contents.references.darks = references(reader, &format!("{group}/img_dark"));
    let angles = format!("{group}/angle");
    if reader.file.has(&angles) {
        reader.read_angles(&angles);
    }
    if let Ok(Some(own)) = &mut reader.contents.angles {
        own.stored.unit.get_or_insert(AngleUnit::Degrees);
    }
    reader.contents.metadata.energy_kev =
        reader.number(&format!("{group}/X_eng")).filter(|&energy| energy > 0.0);
    let pixel = reader.text(&format!("{group}/Pixel Size")).unwrap_or_default();
    let size = split_quantity(&pixel).and_then(|(size, unit)| Some(size * centimetres(unit)?));
    reader.contents.metadata.pixel_size_cm = size.filter(|&size| size > 0.0);
}

/// Some files keep only the mean.
fn references(reader: &ScanReader<'_>, name: &str) -> Result<ReferenceFrames> {
    let name = reader.first_present([name.into(), format!("{name}_avg")]);
    let mut references = ReferenceFrames::default();
    if reader.file.has(&name) {
        let frames = DatasetFrames::within(reader.file.dataset(&name)?, reader.memory)?;
        references.add_all(Arc::new(frames), &reader.file.path, BEFORE_SCAN);
    }
    Ok(references)
}
