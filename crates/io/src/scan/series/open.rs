//! From a folder or a glob to the contents of a scan.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Layout, Remark, Result, WarningCode};

use super::groups::{Group, MIN_OTHER_FILES, Series, ZERO, groups_in};
use super::listing::{IsReady, is_tiff, listed, subfolders};
use super::names::{is_folder_of, role_of};
use super::projections::find_projections;
use super::references::{find_references, open_groups};
use super::spacing::Spacing;
use crate::disk::has_extension;
use crate::format::{SERIES_FORMATS, hdf5, series_format_names};
use crate::output::{check_not_moving, is_own_folder};
use crate::scan::contents::Contents;
use crate::scan::hdf5::pieces;
use crate::scan::role::Role;
use crate::text::alternatives;
use crate::volume::recorded_layout;

pub(in crate::scan) fn open(input: &Path, dataset: Option<&str>, is_ready: IsReady<'_>) -> Result<Contents> {
    let mut groups = groups_in(input, is_ready)?;
    let mut subfolder = None;
    if input.is_dir()
        && !could_hold_projections(&groups)
        && let Some(found) = find_subfolder(input, is_ready)?
    {
        groups = found.groups;
        subfolder = Some(found.path);
    }
    let projections = find_projections(&groups)?.ok_or_else(|| no_files(input))?;
    let mut contents = open_projections(input, &projections, dataset)?;
    if let Some(subfolder) = &subfolder {
        contents.remarks.push(Remark::info(format!("the projections are those in {}", subfolder.display())));
    }

    let folder = projections.first().parent().expect("a file is in a folder");
    check_not_moving(folder)?;
    let folder_above = if subfolder.is_some() {
        Some(input.to_owned())
    } else if contents.frames.sample_type().is_float() {
        // The folder above may serve several scans, so only raw counts are matched with its frames.
        None
    } else {
        Some(folder.join(".."))
    };
    let mut beside = Vec::new();
    for role in Role::ALL {
        let mut found = find_references(folder, role, &projections, is_ready);
        if found.is_empty()
            && let Some(above) = &folder_above
        {
            found = find_references(above, role, &projections, is_ready);
        }
        remark_on_references(&mut contents.remarks, role, &found, folder);
        if !contents.has_references(role) {
            contents.references[role] = open_groups(&found, Some(&projections), dataset);
        }
        contents.files.extend(found.iter().flat_map(Group::paths));
        beside.extend(found);
    }
    warn_of_strays(&mut contents, &groups);
    note_gaps(&mut contents, &projections, &beside);
    contents.adjustments.is_in_decimal_order = projections.fractions_could_count();
    contents.series = Some(projections);
    Ok(contents)
}

fn could_hold_projections(groups: &[Group]) -> bool {
    let is_long_enough = |group: &Group| is_tiff(group.first()) || group.files.len() >= MIN_OTHER_FILES;
    groups
        .iter()
        .any(|group| role_of(group.first()).is_none() && is_long_enough(group) && !group.is_of_results())
}

struct Subfolder {
    path: PathBuf,
    groups: Vec<Group>,
}

/// The one folder within `input` that could hold the projections.
fn find_subfolder(input: &Path, is_ready: IsReady<'_>) -> Result<Option<Subfolder>> {
    let mut found = Vec::new();
    for path in subfolders(input) {
        if Role::ALL.into_iter().any(|role| is_folder_of(&path, role)) {
            continue;
        }
        let Ok(groups) = groups_in(&path, is_ready) else { continue };
        // Slices that sinoray wrote there earlier are no projections.
        if could_hold_projections(&groups) && !is_own_folder(&path) {
            found.push(Subfolder { path, groups });
        }
    }
    let has_tiff = |subfolder: &Subfolder| subfolder.groups.iter().any(|group| is_tiff(group.first()));
    if found.iter().any(has_tiff) {
        found.retain(has_tiff);
    }
    if found.len() > 1 {
        let paths: Vec<_> = found.into_iter().map(|subfolder| subfolder.path).collect();
        let cause = format!(
            "several of its folders hold {} files ({}); name the one with the projections",
            series_format_names(),
            listed(&paths)
        );
        return Err(Error::file(input, cause));
    }
    Ok(found.pop())
}

fn no_files(input: &Path) -> Error {
    let usual_extensions = SERIES_FORMATS.iter().map(|format| format.extensions()[0]);
    let dotted: Vec<_> = usual_extensions.map(|extension| format!(".{extension}")).collect();
    Error::file(
        input,
        format!("there are no {} files ({}) there", series_format_names(), alternatives(&dotted)),
    )
}

fn open_projections(input: &Path, projections: &Series, dataset: Option<&str>) -> Result<Contents> {
    let paths = &projections.paths;
    let is_hdf5 = has_extension(&paths[0], hdf5::EXTENSIONS);
    if dataset.is_some() && !is_hdf5 {
        return Err(Error::usage("dataset", format!("{} is not an HDF5 file", paths[0].display())));
    }
    if is_hdf5 && paths.len() == 1 {
        return Err(Error::file(
            input,
            format!("it holds no series of frames; if {} is the scan, name that", paths[0].display()),
        ));
    }
    let frames = projections.format.open_series(paths, dataset)?;
    let summary = format!(
        "{} {} files, {} to {}",
        paths.len(),
        projections.format.name(),
        listed(&paths[..1]),
        listed(&paths[paths.len() - 1..])
    );
    let dimensions = if frames.shape()[0] == 1 { 2 } else { 3 };
    let layout = if paths.len() == 1 {
        // The pages of a single file could be either.
        None
    } else {
        recorded_layout(input).or(Some(Layout::Projections))
    };
    let mut contents = Contents::new(summary, frames, dimensions, layout, paths.clone());
    contents.take_degrees_from_headers();
    if is_hdf5 {
        pieces::add_to(&mut contents, paths, dataset)?;
    }
    Ok(contents)
}

/// Says so if flats or darks were found away from the projections' `folder`, or under several names.
fn remark_on_references(remarks: &mut Vec<Remark>, role: Role, groups: &[Group], folder: &Path) {
    let name = role.plural();
    let firsts: Vec<_> = groups.iter().map(|group| group.first().to_owned()).collect();
    if let Some(first) = firsts.first()
        && first.parent() != Some(folder)
    {
        remarks.push(Remark::info(format!("the {name} found are {} and those like it", first.display())));
    }
    if firsts.len() > 1 {
        remarks.push(Remark::info(format!("the {name} have several names: {}", listed(&firsts))));
    }
}

fn warn_of_strays(contents: &mut Contents, groups: &[Group]) {
    let used: HashSet<&PathBuf> = contents.files.iter().collect();
    let strays: Vec<_> = groups.iter().flat_map(Group::paths).filter(|path| !used.contains(path)).collect();
    if !strays.is_empty() {
        let text = format!("left out, as not part of the series ({}): {}", strays.len(), listed(&strays));
        contents.remarks.push(Remark::warning(WarningCode::FilesLeftOut, text));
    }
}

/// How many numbers are missing before the first projection. That shows only where flats and darks
/// each count from 0, or each from 1, so that the projections had a counter of their own too.
fn missing_at_start(projections: &Series, references: &[Group]) -> usize {
    let starts: Vec<_> = references.iter().map(|group| group.files[0].numbers.last().copied()).collect();
    let [Some(start), _, ..] = starts[..] else { return 0 };
    let counts_by_one = projections.numbers.windows(2).any(|pair| pair[1] - pair[0] == 1);
    let missing = projections.numbers[0].saturating_sub(start) as usize;
    let count_alike = (ZERO..=ZERO + 1).contains(&start) && starts.iter().all(|&other| other == Some(start));
    // Programs differ in whether they begin at 0 or 1, so 1 is no sign of a loss.
    if count_alike
        && counts_by_one
        && projections.numbers[0] > ZERO + 1
        && missing < projections.numbers.len()
    {
        missing
    } else {
        0
    }
}

/// Warns of missing numbers, and keeps each frame's place so that it gets the right angle.
fn note_gaps(contents: &mut Contents, projections: &Series, references: &[Group]) {
    let paths = &projections.paths;
    let mut places = match projections.spacing() {
        Spacing::Even => Vec::from_iter(0..paths.len()),
        Spacing::Gaps(places) => places,
        Spacing::Unclear(index) => {
            contents.doubt_of_range = Some(format!(
                "the numbering is uneven, first after {}, but the views are taken as evenly spaced; if some \
                 are missing, give `angles`",
                listed(&paths[index..=index])
            ));
            return;
        }
    };
    let mut before_gaps = Vec::new();
    for (pair, path) in places.windows(2).zip(paths) {
        if pair[1] - pair[0] > 1 {
            before_gaps.push(path.clone());
        }
    }
    if !before_gaps.is_empty() {
        let missing = places[places.len() - 1] + 1 - places.len();
        let text = format!("the numbering has gaps: {missing} missing, after {}", listed(&before_gaps));
        contents.remarks.push(Remark::warning(WarningCode::MissingFiles, text));
    }
    let at_start = missing_at_start(projections, references);
    if at_start > 0 {
        let text = format!(
            "the projections begin with {}, later than the flats and darks, so {at_start} are taken as missing; \
             if none is, give `angles`",
            listed(&paths[..1])
        );
        contents.remarks.push(Remark::warning(WarningCode::MissingFiles, text));
        places.iter_mut().for_each(|place| *place += at_start);
    }
    if before_gaps.is_empty() && at_start == 0 {
        return;
    }
    let frames = contents.frames.shape()[0];
    if frames.is_multiple_of(paths.len()) && contents.views.is_none() {
        let pages = frames / paths.len();
        contents.places = Some(places.iter().flat_map(|place| place * pages..(place + 1) * pages).collect());
    } else {
        let text = "files of unequal length are missing, so the views are not evenly spaced; give `angles`";
        contents.doubt_of_range = Some(text.into());
    }
}
