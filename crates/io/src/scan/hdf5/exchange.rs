//! The Data Exchange layout, which keeps projections, flats and darks in datasets of their own.

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Layout, Remark};

use super::axes::is_from_elettra;
use super::exchange_references::{self, Places};
use super::exchange_unused;
use super::reader::ScanReader;
use crate::format::hdf5::names::parent;
use crate::format::reordered::AxisOrder;
use crate::scan::contents::{Metadata, OwnAngles, StoredAngles};
use crate::scan::exposure::Exposure;
use crate::scan::role::Role;
use crate::text::excerpt;
use crate::text::units::{AngleUnit, centimetres, kilo_electronvolts, seconds, split_quantity};

// These are the places under `measurement/instrument` where writers keep each quantity, the best first.
const SAMPLE_PIXEL_SIZE: &[&str] = &[
    "detection_system/objective/resolution",
    "detection_system/resolution",
    "objective/resolution",
    "detector/actual_pixel_size_x",
    "detector/x_actual_pixel_size",
];
const CAMERA_PIXEL_SIZE: &[&str] = &["detector/pixel_size", "detector/pixel_size_x", "detector/x_pixel_size"];
const MAGNIFICATION: &[&str] = &[
    "detection_system/objective/magnification",
    "detection_system/objective/camera_objective",
    "objective/magnification",
    "detector/objective/magnification",
];
const ENERGY: &[&str] = &["monochromator/energy"];
const DISTANCE: &[&str] = &[
    "detector_motor_stack/setup/z",
    "sample_motor_stack/detector_distance",
    "sample/detector_distance",
    "camera/setup/camera_distance",
];

/// The groups that say how a scan was taken. Older files have the second.
const ACQUISITION: [&str; 2] = ["process/acquisition", "measurement/instrument/acquisition"];
/// The first angle, the step and the number of views, under such a group.
const EVEN_ANGLES: [[&str; 3]; 4] = [
    ["rotation/rotation_start", "rotation/rotation_step", "rotation/num_angles"],
    ["rotation/start", "rotation/step", "rotation/num_angles"],
    ["setup/rotation_start_angle", "setup/angular_step", "setup/number_of_projections"],
    ["rotation_start_angle", "angular_step", "number_of_projections"],
];

/// Reads what goes with the projections in `group`, whose axes the file may say are in this `order`.
pub(super) fn read(reader: &mut ScanReader<'_>, group: &str, order: Option<AxisOrder>) {
    let instrument = format!("{}/measurement/instrument", parent(group));
    let acquisition = reader.first_present(ACQUISITION.map(|name| format!("{}/{name}", parent(group))));
    let views = reader.contents.view_axis_length(reader.contents.layout.unwrap_or(Layout::Projections));
    reader.contents.summary = format!("Data Exchange HDF5, {group}/data");
    let theta = format!("{group}/theta");
    // The encoder's list may cover flats and darks too, and then nothing says which entries are the views'.
    let encoder = format!("{acquisition}/image_theta");
    if reader.file.has(&theta) {
        reader.read_angles(&theta);
    } else if reader.list(&encoder).is_some_and(|(angles, _)| angles.len() == views) {
        reader.read_angles(&encoder);
    }
    if matches!(reader.contents.angles, Ok(None)) {
        reader.contents.angles = Ok(even_angles(reader, &acquisition, views));
    }
    let places = Places { group, acquisition: &acquisition, order };
    for role in Role::ALL {
        reader.contents.references[role] = exchange_references::read(reader, &places, role);
    }
    read_exposures(reader, &instrument, &acquisition, views);
    reader.contents.metadata = read_metadata(reader, &instrument);
    reader.contents.metadata.half_tomo = reader.switch(&format!("{acquisition}/flip_stitch"));
    exchange_unused::warn(reader, &instrument, &acquisition, views);
}

/// The angles that a stored start and step make. Their number is the file's own if it has one, so
/// that frames which were dropped show as a mismatch.
fn even_angles(reader: &mut ScanReader<'_>, acquisition: &str, views: usize) -> Option<OwnAngles> {
    for names in EVEN_ANGLES {
        let [start, step, count] = names.map(|name| format!("{acquisition}/{name}"));
        let (Some(first), Some(spacing)) = (reader.number(&start), reader.number(&step)) else { continue };
        let unit = reader.list(&step)?.1.and_then(|units| units.parse().ok()).unwrap_or(AngleUnit::Degrees);
        let angles_of = |views: usize| {
            let values = (0..views).map(|view| first + spacing * view as f64).collect();
            OwnAngles { name: step.clone(), stored: StoredAngles { values, unit: Some(unit) } }
        };
        if let Some(planned) = reader.number(&count).filter(|&planned| planned != views as f64) {
            reader.warn(format!(
                "{count} is {planned} but there are {views} views, so {step} is not used; give `angles`"
            ));
            reader.contents.outlook.planned_angles = Some(angles_of((planned as usize).min(MAX_VIEWS)));
            return None;
        }
        let text = format!("the angles are taken from {start} and {step}");
        reader.contents.remarks.push(Remark::info(text));
        return Some(angles_of(views));
    }
    None
}

/// The flats' own time counts unless the file says that they had the projections'.
fn read_exposures(reader: &mut ScanReader<'_>, instrument: &str, acquisition: &str, views: usize) {
    let name_of_views = format!("{instrument}/detector/exposure_time");
    let name_of_flats = reader.first_present([
        format!("{acquisition}/flat_fields/flat_exposure_time"),
        format!("{instrument}/detector/exposure_time_flat"),
        format!("{instrument}/detector/brightfield_exposure_time"),
    ]);
    let switch = reader.first_present([
        format!("{acquisition}/flat_fields/different_flat_exposure"),
        format!("{instrument}/detector/different_flat_exposure"),
    ]);
    let flats_differ = !reader.file.has(&switch)
        || reader.switch(&switch)
        || reader.text(&switch).is_some_and(|word| word.eq_ignore_ascii_case("different"));
    let of_flats = reader.per_frame(&name_of_flats, 1, seconds).map(|times| times[0]);
    let of_flats = of_flats.filter(|&time| flats_differ && time > 0.0);
    let of_views = reader.per_frame(&name_of_views, views, seconds);
    let Some(of_views) = of_views.filter(|times| times.iter().any(|&time| time > 0.0)) else {
        if of_flats.is_some() {
            reader.warn(format!(
                "{name_of_flats} is not used, since the projections' time is unknown; give their ratio with \
                 `flat_scale`"
            ));
        }
        return;
    };
    let exposure = |seconds| Exposure { seconds, milliamperes: None };
    if let Ok(flats) = &mut reader.contents.references.flats {
        flats.set_exposures(|_| exposure(of_flats));
    }
    reader.contents.exposures = of_views.into_iter().map(|time| exposure(Some(time))).collect();
}

/// The first of some datasets that holds a positive number, which may be text such as `5x`.
fn magnification(reader: &mut ScanReader<'_>, names: &[String]) -> Option<f64> {
    for name in names {
        let factor = match reader.text(name).filter(|text| !text.is_empty()) {
            None => reader.number(name),
            Some(text) => match split_quantity(text.replace(',', ".").trim_matches(['x', 'X', '×'])) {
                Some((factor, "")) => Some(factor),
                _ => {
                    reader.warn(format!("{name} is {}, and is not used; give `pixel_size`", excerpt(&text)));
                    None
                }
            },
        };
        if factor.is_some_and(|factor| factor > 0.0) {
            return factor;
        }
    }
    None
}

fn read_metadata(reader: &mut ScanReader<'_>, instrument: &str) -> Metadata {
    let paths =
        |names: &[&str]| -> Vec<String> { names.iter().map(|name| format!("{instrument}/{name}")).collect() };
    let mut pixel_size_cm = reader.quantity(&paths(SAMPLE_PIXEL_SIZE), centimetres);
    if pixel_size_cm.is_none()
        && let Some(at_camera) = reader.quantity(&paths(CAMERA_PIXEL_SIZE), centimetres)
    {
        pixel_size_cm = Some(at_camera / magnification(reader, &paths(MAGNIFICATION)).unwrap_or(1.0));
        // Writers differ in whether the pixel that they state is the binned one.
        let binning = format!("{instrument}/detector/binning_x");
        if let Some(factor) = reader.number(&binning).filter(|&factor| factor > 1.0) {
            reader.warn(format!(
                "{binning} is {factor}, and the pixel size may not allow for it; give `pixel_size`"
            ));
        }
    }
    // Elettra gives electronvolts, with or without the unit.
    let without_unit =
        reader.list(&paths(ENERGY)[0]).filter(|(_, unit)| unit.is_none() && is_from_elettra(reader.file));
    let in_electronvolts = without_unit.map(|(energies, _)| energies[0] / 1e3).filter(|&energy| energy > 0.0);
    Metadata {
        pixel_size_cm,
        energy_kev: in_electronvolts.or_else(|| reader.quantity(&paths(ENERGY), kilo_electronvolts)),
        distance_cm: reader.quantity(&paths(DISTANCE), centimetres),
        half_tomo: false,
        ..Metadata::default()
    }
}
