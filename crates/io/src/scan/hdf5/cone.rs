//! The beam that a NeXus file states: by CIL's attributes, or by a source that is near.

use sinoray_core::Remark;

use super::reader::ScanReader;
use crate::format::hdf5::Dataset;
use crate::scan::contents::Metadata;
use crate::scan::options::{Beam, Length};
use crate::text::units::centimetres;

/// A source within so many widths of the detector blurs a parallel reconstruction.
const NEAR_WIDTHS: f64 = 100.0;

/// CIL states lengths without a unit, so only their ratios are used.
pub(super) fn read_cil(reader: &mut ScanReader<'_>, data: &str, dataset: &Dataset) {
    let is_cone = |name: &&str| dataset.attribute(name).is_some_and(|kind| kind.eq_ignore_ascii_case("cone"));
    if !["geom_type", "geometry"].iter().any(is_cone) {
        return;
    }
    let is_flat = dataset.attribute("dimension").is_some_and(|dimension| dimension == "2D");
    let number = |name: &str| dataset.numeric_attribute(name).first().copied();
    let config = format!("{}/config", data.strip_suffix("/data/data").unwrap_or(""));
    let vector = |name: &str| {
        let (mut parts, _) = reader.list(&format!("{config}/{name}"))?;
        parts.resize(3, 0.0);
        Some(glam::DVec3::from_slice(&parts))
    };
    let by_attributes =
        number("dist_source_center").zip(number("dist_center_detector")).map(|(near, far)| near + far);
    let to_detector = vector("detector/position").zip(vector("source/position")).map(|(to, from)| to - from);
    let across = vector("detector/direction_x").unwrap_or(glam::DVec3::X);
    let down = vector("detector/direction_y").unwrap_or(glam::DVec3::Z);
    let by_vectors = to_detector.map(|ray| ray.dot(across.cross(down).normalize()).abs());
    let pitch = number("pixel_size_h");
    let pixels = by_attributes.or(by_vectors).zip(pitch).map(|(distance, pitch)| distance / pitch);

    let rows = dataset.numeric_attribute("num_pixels_v").first().copied();
    let is_from_top = dataset.attribute("panel_origin").is_some_and(|origin| origin.starts_with("top"));
    let raised = to_detector.zip(number("pixel_size_v")).map(|(ray, pitch)| ray.dot(down) / pitch);
    let axis = vector("rotation_axis/direction").unwrap_or(down).normalize();
    let metadata = &mut reader.contents.metadata;
    metadata.beam = Some(if is_flat { Beam::Fan } else { Beam::Cone });
    metadata.source_distance =
        pixels.filter(|pixels| pixels.is_finite() && *pixels > 0.0).map(Length::Pixels);
    metadata.center_row = rows
        .zip(raised)
        .map(|(rows, raised)| (rows - 1.0) / 2.0 + if is_from_top { raised } else { -raised })
        .filter(|row| row.is_finite() && !is_flat);
    metadata.is_sense_unsure = true;
    metadata.is_tilted = !is_flat && axis.dot(across).abs() > 1e-4;
    if !is_flat && axis.dot(across.cross(down)).abs() > 2e-3 {
        reader
            .warn(format!("{config}/rotation_axis/direction leans towards the source, which is not applied"));
    }
}

/// NXtomo counts from the sample, so the source's distance is negative.
pub(super) fn read_source(reader: &mut ScanReader<'_>, entry: &str, detector: &str) {
    let length = |name: String| {
        let (values, units) = reader.list(&name)?;
        Some(values.first()?.abs() * centimetres(&units?)?)
            .filter(|length| length.is_finite() && *length > 0.0)
    };
    let Some(source) = length(format!("{entry}/instrument/source/distance")) else { return };
    let to_detector = length(format!("{detector}/distance")).map(|beyond| source + beyond);
    let pitch = length(format!("{detector}/x_pixel_size"));
    let at_sample = length(format!("{entry}/sample/x_pixel_size"));
    let stated = reader.contents.metadata;
    reader.contents.metadata.source_distance = Some(Length::Centimetres(source));
    let Some(pixel) = at_sample.or(pitch.zip(to_detector).map(|(pitch, far)| pitch * source / far)) else {
        return;
    };
    if source < NEAR_WIDTHS * pixel * reader.contents.frames.shape()[2] as f64 {
        let to_detector = to_detector.unwrap_or(source);
        reader.contents.metadata = Metadata {
            energy_kev: stated.energy_kev,
            half_tomo: stated.half_tomo,
            ..Metadata::of_scanner(source, to_detector, pixel * to_detector / source)
        };
        let text = format!("{entry}/instrument/source/distance is so short that the beam is a cone (`beam`)");
        reader.contents.remarks.push(Remark::info(text));
    }
}
