//! Which flats and darks a scan uses: its own, those that the options name, or none.

use std::path::{Path, PathBuf};

use sinoray_core::{Error, Layout, Remark, Result};

use super::contents::{Contents, Views};
use super::detect;
use super::detector::Detector;
use super::options::{ScanOptions, Values};
use super::references::{BEFORE_SCAN, ReferenceFrames};
use super::role::{ByRole, Role};
use super::series::groups::{Group, Series, groups_in};
use super::series::listing::{ALL_READY, is_glob};
use super::series::names::role_of;
use super::series::references::open_groups;
use crate::format::decoding::DecodingBudget;
use crate::format::reordered::{COLUMNS_AS_ROWS, reordered};
use crate::format::series_format_names;

/// In place of a path, this turns off the scan's own flats or darks.
const NONE: &str = "none";

/// The flats and darks that the options ask for, checked against stored projections of `frame_shape`.
pub(super) fn resolve(
    contents: &mut Contents,
    options: &ScanOptions,
    frame_shape: [usize; 2],
    detector: &Detector,
    views: &Views,
    decoding: &DecodingBudget,
) -> Result<ByRole<ReferenceFrames>> {
    let places = ByRole { flats: options.flats.as_deref(), darks: options.darks.as_deref() };
    let skipped = ByRole { flats: &options.skip_flats, darks: &options.skip_darks };
    let are_needed = match options.values {
        None | Some(Values::Counts) => true,
        Some(Values::Transmission | Values::Attenuation) => false,
    };
    let mut references = ByRole::<ReferenceFrames>::default();
    if !are_needed {
        for role in Role::ALL {
            if places[role].is_some_and(|place| place != Path::new(NONE)) {
                return Err(Error::usage(
                    role.plural(),
                    "they apply only to counts, and `values` says otherwise",
                ));
            }
        }
        for (option, value) in [("dark_value", options.dark_value), ("flat_scale", options.flat_scale)] {
            if value.is_some() {
                return Err(Error::usage(option, "it applies only to counts, and `values` says otherwise"));
            }
        }
        return Ok(references);
    }
    if options.dark_value.is_some() && places.darks.is_some_and(|place| place != Path::new(NONE)) {
        return Err(Error::usage("dark_value", "give either `dark_value` or `darks`, not both"));
    }
    for role in Role::ALL {
        let mut frames = match places[role] {
            _ if role == Role::Dark && options.dark_value.is_some() => {
                constant(contents, role, options.dark_value, frame_shape)?
            }
            None => own(contents, role, frame_shape)?,
            Some(place) if place == Path::new(NONE) => ReferenceFrames::default(),
            Some(place) if place.is_dir() || (is_glob(place) && !split_dataset(place).0.is_file()) => {
                from_series(place, role, contents.series.as_ref(), &mut contents.files)?
            }
            Some(place) => from_file(place, role, options, &mut contents.files)?,
        };
        frames.check_shape(role, frame_shape)?;
        frames.skip(role, skipped[role])?;
        frames.adapt(|stack| detector.apply(decoding.limit(stack), Layout::Projections));
        frames.count_in_chosen_views(views, options.views.step());
        references[role] = frames;
    }
    Ok(references)
}

/// The scan's own frames, or else the level that its file gives in their place.
fn own(contents: &mut Contents, role: Role, frame_shape: [usize; 2]) -> Result<ReferenceFrames> {
    let frames = contents.take_references(role)?;
    let level = contents.constants[role];
    if frames.is_empty() {
        return constant(contents, role, level, frame_shape);
    }
    if let Some(level) = level {
        let text = format!("the file has {}, so its level of {level} for them is not needed", role.plural());
        contents.remarks.push(Remark::info(text));
    }
    Ok(frames)
}

/// A level of 0 is the same as no frames.
fn constant(
    contents: &mut Contents,
    role: Role,
    level: Option<f64>,
    frame_shape: [usize; 2],
) -> Result<ReferenceFrames> {
    let Some(level) = level.filter(|&level| level != 0.0) else { return Ok(ReferenceFrames::default()) };
    if !(level as f32).is_finite() {
        return Err(Error::invalid("the level of flats or darks", "within the range of f32", level));
    }
    match role {
        Role::Flat => contents.adjustments.flat_value = Some(level),
        Role::Dark => contents.adjustments.dark_value = Some(level),
    }
    // Frames that a program feeds have no file.
    let path = contents.files.first().cloned().unwrap_or_default();
    Ok(ReferenceFrames::constant(level, frame_shape, &path))
}

/// The frames in a folder or a glob. The files that are read are added to `files`.
fn from_series(
    place: &Path,
    role: Role,
    projections: Option<&Series>,
    files: &mut Vec<PathBuf>,
) -> Result<ReferenceFrames> {
    let mut groups = groups_in(place, ALL_READY)?;
    // A folder may hold the whole scan, while a glob says exactly what is meant.
    if place.is_dir() && groups.iter().any(|group| role_of(group.first()).is_some()) {
        groups.retain(|group| role_of(group.first()) == Some(role));
    }
    if groups.is_empty() {
        let cause = format!("there are no {} files of {} there", series_format_names(), role.plural());
        return Err(Error::file(place, cause));
    }
    files.extend(groups.iter().flat_map(Group::paths));
    open_groups(&groups, projections, None)
}

/// The flats or darks of another scan, or else all frames of a file. The files that are read are
/// added to `files`.
fn from_file(
    place: &Path,
    role: Role,
    options: &ScanOptions,
    files: &mut Vec<PathBuf>,
) -> Result<ReferenceFrames> {
    let (path, dataset) = split_dataset(place);
    let mut contents = detect::open_file(path, dataset, options.memory)?.finished()?;
    files.append(&mut contents.files);
    if contents.is_column_major && options.transpose != Some(false) {
        contents.frames = reordered(contents.frames, COLUMNS_AS_ROWS);
    }
    let mut references = contents.take_references(role)?;
    if !references.is_empty() {
        // Another scan's frames say nothing about moments of this one.
        references.join_series();
        return Ok(references);
    }
    if contents.has_references(role.other()) {
        return Err(Error::file(path, format!("it has {} but no {}", role.other().plural(), role.plural())));
    }
    match contents.views {
        Some(indices) => {
            for index in indices {
                references.add(contents.frames.clone(), index, path, BEFORE_SCAN);
            }
        }
        None => references.add_all(contents.frames, path, BEFORE_SCAN),
    }
    Ok(references)
}

/// Splits `FILE::/DATASET`, unless a file really has that name.
fn split_dataset(place: &Path) -> (&Path, Option<&str>) {
    match place.to_str().and_then(|text| text.rsplit_once("::")) {
        Some((path, dataset)) if !place.exists() => (Path::new(path), Some(dataset)),
        _ => (place, None),
    }
}
