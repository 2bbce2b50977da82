//! NXtomo and other NeXus layouts, which keep all frames in one dataset and tell them apart by a key.

use sinoray_core::{Error, Layout, Remark, Result};

use super::reader::ScanReader;
use super::{cone, nexus_flip};
use crate::format::hdf5::Hdf5;
use crate::format::hdf5::names::{leaf, parent, walk};
use crate::format::reordered::{ROWS_AS_FRAMES, reordered};
use crate::scan::contents::Metadata;
use crate::scan::exposure::Exposure;
use crate::scan::references::ReferenceFrames;
use crate::scan::role::{ByRole, Role};
use crate::text::units::{centimetres, kilo_electronvolts, milliamperes, seconds};

/// The places within an entry where writers keep the energy, the best first.
const ENERGY: [&str; 4] = [
    "instrument/beam/incident_energy",
    "beam/incident_energy",
    "sample/beam/incident_energy",
    "instrument/monochromator/energy",
];
/// Words in the name of a rotation angle, the surest first.
const ANGLE_WORDS: [&str; 5] = ["rotation", "theta", "angle", "rot", "omega"];
/// Words in the path of another kind of angle.
const OTHER_ANGLES: [&str; 6] = ["mono", "mirror", "crystal", "source", "dcm", "bragg"];

// These are the values of `image_key`.
const PROJECTION: f64 = 0.0;
const FLAT: f64 = 1.0;
const DARK: f64 = 2.0;
const INVALID: f64 = 3.0;
const ALIGNMENT: f64 = -1.0;

/// The NeXus entry that a stack of frames belongs to.
struct NexusEntry<'a> {
    file: &'a Hdf5,
    /// The entry's own path.
    path: &'a str,
    /// The stack's path.
    data: &'a str,
    /// Every path within the entry.
    names: Vec<String>,
    frames: usize,
}

/// Reads what goes with the frames in the dataset `data`.
pub(super) fn read(reader: &mut ScanReader<'_>, data: &str) -> Result<()> {
    let file = reader.file;
    let path = match data.split_once("/instrument/") {
        Some((entry, _)) => entry,
        None => parent(parent(data)),
    };
    let layout = reader.contents.layout.unwrap_or(Layout::Projections);
    let frames = reader.contents.view_axis_length(layout);
    let entry = NexusEntry { file, path, data, names: walk(file, path), frames };

    if let Some(key) = entry.find_key() {
        reader.contents.summary = format!("NeXus HDF5, {data}");
        if layout == Layout::Sinograms {
            // The key tells frames apart, so each line of a sinogram has to be one.
            reader.contents.frames = reordered(reader.contents.frames.clone(), ROWS_AS_FRAMES);
            reader.contents.layout = Some(Layout::Projections);
            reader.contents.dimensions = 3;
        }
        sort_frames(reader, &key)?;
    }
    if let Some(name) = entry.standard_angles() {
        reader.read_angles(&name);
    } else if let Some(name) = entry.likeliest_angles() {
        reader.contents.remarks.push(Remark::info(format!("the file's angles are taken to be {name}")));
        reader.read_angles(name);
    }
    reader.contents.metadata = read_metadata(reader, &entry);
    cone::read_source(reader, path, &entry.detector());
    read_exposures(reader, &entry);
    reader.contents.adjustments.flip = Some(nexus_flip::read(reader, path, &entry.detector()));
    remark_on_unused(reader, &entry);
    Ok(())
}

impl NexusEntry<'_> {
    /// The group that describes the detector.
    fn detector(&self) -> String {
        if self.data.contains("/instrument/") {
            parent(self.data).into()
        } else {
            format!("{}/instrument/detector", self.path)
        }
    }

    fn has_number_per_frame(&self, name: &str) -> bool {
        self.file
            .dataset(name)
            .is_ok_and(|dataset| dataset.sample_type.is_some() && dataset.count() == self.frames as u64)
    }

    /// The `image_key` beside the frames, or else one of the entry that fits them.
    fn find_key(&self) -> Option<String> {
        let beside = format!("{}/image_key", parent(self.data));
        if self.file.has(&beside) {
            return Some(beside);
        }
        let keys: Vec<_> =
            self.names.iter().filter(|name| leaf(name) == "image_key" && !self.file.is_group(name)).collect();
        if let Some(&key) = keys.iter().find(|key| self.has_number_per_frame(key)) {
            return Some(key.clone());
        }
        // With a standard detector, a key of another length is a fault and not another detector's.
        if self.data.ends_with("/detector/data") { keys.first().copied().cloned() } else { None }
    }

    fn standard_angles(&self) -> Option<String> {
        let names = ["sample", "data"].map(|group| format!("{}/{group}/rotation_angle", self.path));
        names.into_iter().find(|name| self.file.has(name))
    }

    /// The dataset that is named most like a rotation angle. Those of the sample come first.
    fn likeliest_angles(&self) -> Option<&str> {
        let mut ranked = Vec::new();
        for name in &self.names {
            if let Some(rank) = angle_rank(name)
                && self.has_number_per_frame(name)
            {
                let is_elsewhere = !name.contains("/sample");
                ranked.push((is_elsewhere, rank, name));
            }
        }
        let (_, _, name) = ranked.into_iter().min()?;
        Some(name)
    }
}

/// How surely a path names a rotation angle, from 0 for the surest; `None` if it does not.
fn angle_rank(name: &str) -> Option<usize> {
    // `_set` holds where the motor was sent, and the name without it where the motor was.
    if name.ends_with("_set") || OTHER_ANGLES.iter().any(|other| name.to_lowercase().contains(other)) {
        return None;
    }
    // A positioner is a group, whose numbers are in `value`.
    let own_name = if leaf(name) == "value" { leaf(parent(name)) } else { leaf(name) }.to_lowercase();
    let words: Vec<_> = own_name.split(|character: char| !character.is_alphabetic()).collect();
    ANGLE_WORDS.iter().position(|word| words.contains(word))
}

/// Sorts the frames into projections, flats and darks by the dataset `key_name`.
fn sort_frames(reader: &mut ScanReader<'_>, key_name: &str) -> Result<()> {
    let file = reader.file;
    let stack = reader.contents.frames.clone();
    let count = stack.shape()[0];
    let refuse = |predicate: String| Error::file(&file.path, format!("{key_name} {predicate}"));
    let Some(keys) = reader.numbers(&mut file.dataset(key_name)?)? else {
        return Err(refuse("does not hold numbers".into()));
    };
    if keys.len() != count {
        reader.contents.outlook.fault = Some(refuse(format!("has {} keys for {count} frames", keys.len())));
    }
    let control_keys = read_control_keys(reader, key_name);
    let is_view = |frame: &usize| keys[*frame] == PROJECTION && control_keys.get(*frame) != Some(&ALIGNMENT);
    let planned_views = (0..keys.len()).filter(is_view).count();
    let count = count.min(keys.len());

    let mut views = Vec::new();
    let mut references = ByRole::<ReferenceFrames>::default();
    for (frame, &key) in keys[..count].iter().enumerate() {
        if control_keys.get(frame) == Some(&ALIGNMENT) {
            continue;
        }
        let between_views = views.len() as f64 - 0.5;
        match key {
            PROJECTION => views.push(frame),
            FLAT => references.flats.add(stack.clone(), frame, &file.path, between_views),
            DARK => references.darks.add(stack.clone(), frame, &file.path, between_views),
            INVALID | ALIGNMENT => {}
            _ => return Err(refuse(format!("is {key} at frame {frame}, where 0, 1, 2 or 3 was expected"))),
        }
    }
    let left_out = count - views.len() - references.flats.len() - references.darks.len();
    if left_out > 0 {
        let text = format!("{left_out} frames are marked as invalid or for alignment, and are left out");
        reader.contents.remarks.push(Remark::info(text));
    }
    // Keys that are written along with their frames may be one ahead, which is no plan.
    reader.contents.outlook.planned_views = (keys.len() > count + 1).then_some(planned_views);
    reader.contents.views = Some(views);
    reader.contents.references = ByRole { flats: Ok(references.flats), darks: Ok(references.darks) };
    Ok(())
}

/// ESRF marks alignment shots in a second key, and as projections in the first. Other files have no
/// such key, and then the list is empty.
fn read_control_keys(reader: &mut ScanReader<'_>, key_name: &str) -> Vec<f64> {
    if let Ok(mut dataset) = reader.file.dataset(&format!("{key_name}_control"))
        && let Ok(Some(keys)) = reader.numbers(&mut dataset)
    {
        return keys;
    }
    Vec::new()
}

fn read_metadata(reader: &mut ScanReader<'_>, entry: &NexusEntry<'_>) -> Metadata {
    let path = entry.path;
    // What the sample's group says comes first, since it allows for magnification.
    let places = |in_sample: &str, in_detector: &str| {
        [
            format!("{path}/sample/{in_sample}"),
            format!("{}/{in_detector}", parent(entry.data)),
            format!("{path}/instrument/detector/{in_detector}"),
        ]
    };
    let detector = entry.detector();
    let field_of_view = reader.text(&format!("{detector}/field_of_view"));
    let half_tomo = reader.switch(&format!("{detector}/half_acquisition"))
        || field_of_view.is_some_and(|text| text.eq_ignore_ascii_case("half"));
    Metadata {
        pixel_size_cm: reader.quantity(&places("x_pixel_size", "x_pixel_size"), centimetres),
        energy_kev: reader.quantity(&ENERGY.map(|name| format!("{path}/{name}")), kilo_electronvolts),
        distance_cm: reader.quantity(&places("propagation_distance", "distance"), centimetres),
        half_tomo,
        ..Metadata::default()
    }
}

fn read_exposures(reader: &mut ScanReader<'_>, entry: &NexusEntry<'_>) {
    let times = reader.per_frame(&format!("{}/count_time", entry.detector()), entry.frames, seconds);
    let currents = reader.per_frame(&format!("{}/control/data", entry.path), entry.frames, milliamperes);
    let exposure = |frame: usize| Exposure {
        seconds: times.as_ref().map(|times| times[frame]),
        milliamperes: currents.as_ref().map(|currents| currents[frame]),
    };
    reader.contents.exposures = (0..entry.frames).map(exposure).collect();
    for role in Role::ALL {
        if let Ok(frames) = &mut reader.contents.references[role] {
            frames.set_exposures(exposure);
        }
    }
}

/// Names what the entry states that bears on the values, but is not applied.
fn remark_on_unused(reader: &mut ScanReader<'_>, entry: &NexusEntry<'_>) {
    for axis in ["x", "y", "z"] {
        let name = format!("{}/sample/{axis}_translation", entry.path);
        let Some((mut places, units)) = reader.list(&name) else { continue };
        // The sample is moved away for the flats.
        if let Some(views) = &reader.contents.views {
            places = views.iter().filter_map(|&view| places.get(view).copied()).collect();
        }
        reader.add_movement(&name, places, units, false);
    }
    let detector = entry.detector();
    for group in [format!("{}/sample", entry.path), detector.clone()] {
        let size = |axis: &str| {
            let (sizes, units) = reader.list(&format!("{group}/{axis}_pixel_size"))?;
            Some(sizes[0] * centimetres(&units?)?).filter(|&size| size > 0.0)
        };
        if let (Some(width), Some(height)) = (size("x"), size("y"))
            && (height / width - 1.0).abs() > 0.01
        {
            reader
                .warn(format!("{group}/y_pixel_size differs from the width, but pixels are taken as square"));
            break;
        }
    }
    let estimate = format!("{detector}/x_rotation_axis_pixel_position");
    if let Some(position) = reader.number(&estimate) {
        let text =
            format!("{estimate} is {position}, which is only an estimate and is not taken for `center`");
        reader.contents.remarks.push(Remark::info(text));
    }
}
