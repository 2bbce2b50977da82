//! The flats and darks that go with a series of projections.

use std::path::Path;

use sinoray_core::Result;

use super::groups::{Group, NumberedFile, Series, groups_in};
use super::listing::{IsReady, is_tiff, subfolders};
use super::names::{is_folder_of, is_named_late, role_beside, role_of, stem};
use crate::scan::references::{AFTER_SCAN, BEFORE_SCAN, ReferenceFrames};
use crate::scan::role::Role;

/// The flats or darks in a folder: files that are so named, or else all in subfolders that are.
pub(super) fn find_references(
    folder: &Path,
    role: Role,
    projections: &Series,
    is_ready: IsReady<'_>,
) -> Vec<Group> {
    // This is a search, so a folder that cannot be read just has none.
    let readable_groups = |folder: &Path| {
        let mut groups = groups_in(folder, is_ready).unwrap_or_else(|_| Vec::new());
        groups.retain(|group| is_tiff(group.first()) || group.format.name() == projections.format.name());
        groups
    };
    let mut groups = readable_groups(folder);
    groups.retain(|group| {
        group.pattern != projections.pattern && role_beside(group.first(), projections.first()) == Some(role)
    });
    keep_those_of_this_scan(&mut groups, projections);
    if groups.is_empty() {
        for subfolder in subfolders(folder) {
            if is_folder_of(&subfolder, role) && projections.first().parent() != Some(&subfolder) {
                groups.extend(readable_groups(&subfolder));
            }
        }
    }
    groups
}

/// A folder may hold the files of several scans. This keeps the ones whose names begin as the
/// projections' do, if any do.
fn keep_those_of_this_scan(groups: &mut Vec<Group>, projections: &Series) {
    let name = |path: &Path| stem(path).to_lowercase();
    let first = name(projections.first());
    let last = name(projections.last());
    let shared: String =
        first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
    // The longest prefix is tried first, and then shorter ones: `s1_tomo_` and `s1_flat_` share only `s1_`.
    for (separator, _) in shared.rmatch_indices(['_', '-', ' ']).filter(|&(index, _)| index > 0) {
        let belongs = |file: &NumberedFile| name(&file.path).starts_with(&shared[..=separator]);
        if groups.iter().flat_map(|group| &group.files).any(belongs) {
            for group in groups.iter_mut() {
                group.files.retain(belongs);
            }
            groups.retain(|group| !group.files.is_empty());
            return;
        }
    }
}

/// Opens flats or darks as those before the scan and those after it. Each file is a stack of its
/// own, since they may differ in type.
pub(in crate::scan) fn open_groups(
    groups: &[Group],
    projections: Option<&Series>,
    dataset: Option<&str>,
) -> Result<ReferenceFrames> {
    let mut before = Vec::new();
    let mut after = Vec::new();
    for group in groups {
        let (early, late) = group.files.split_at(count_before_scan(group, projections));
        before.extend(early.iter().map(|file| (group.format, &file.path)));
        after.extend(late.iter().map(|file| (group.format, &file.path)));
    }
    let mut references = ReferenceFrames::default();
    for (files, position) in [(before, BEFORE_SCAN), (after, AFTER_SCAN)] {
        for (format, path) in files {
            references.add_all(format.open_series(std::slice::from_ref(path), dataset)?, path, position);
        }
    }
    Ok(references)
}

/// How many of a group's files were taken before the scan. The others show by their names, or by
/// numbers that jump past the projections'.
fn count_before_scan(group: &Group, projections: Option<&Series>) -> usize {
    // A word that the projections have too is part of the sample's name.
    let sample_is_named_late = projections.is_some_and(|series| is_named_late(series.first()));
    let files_are_named_late = is_named_late(group.first()) && !sample_is_named_late;
    let folder_is_named_late =
        group.first().parent().is_some_and(|folder| role_of(folder).is_some() && is_named_late(folder));
    if files_are_named_late || folder_is_named_late {
        return 0;
    }
    let Some(projections) = projections else { return group.files.len() };
    let jumps_past_scan = |pair: &[NumberedFile]| {
        let mut fields = pair[0].numbers.iter().zip(&pair[1].numbers);
        fields.any(|(&from, &to)| to >= projections.last_number() && to.saturating_sub(from) > 1)
    };
    match group.files.windows(2).position(jumps_past_scan) {
        Some(last_before) => last_before + 1,
        None => group.files.len(),
    }
}
