//! Files whose names differ only in their numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sinoray_core::Result;

use super::decimals::{self, Digits, ONE};
use super::listing::{IsReady, frame_files, is_tiff};
use super::names::{role_of, stem};
use super::spacing::{Spacing, spacing};
use crate::format::frames::SeriesFormat;
use crate::format::series_format_of;
use crate::volume::stored_description;

/// Fewer files of another format than TIFF are taken for frames only if there is nothing else.
pub(super) const MIN_OTHER_FILES: usize = 8;

/// Numbers in names are kept with this added, so that negative ones sort first.
pub(super) const ZERO: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NumberedFile {
    /// The numbers in its name, from left to right.
    pub numbers: Vec<u64>,
    pub path: PathBuf,
}

/// Files of one format whose names differ only in their numbers. There is at least one.
#[derive(Clone, Debug)]
pub(in crate::scan) struct Group {
    /// What their names share. No other group of the same folder has the same.
    pub(super) pattern: String,
    pub(super) format: &'static dyn SeriesFormat,
    /// They are in numeric order.
    pub(super) files: Vec<NumberedFile>,
    /// Which of their numbers are decimal, and so in millionths.
    pub(super) decimal_fields: Vec<usize>,
}

/// The projections of a folder. There is at least one.
#[derive(Clone, Debug)]
pub(in crate::scan) struct Series {
    /// The pattern of the group that they were taken from.
    pub(super) pattern: String,
    pub(super) format: &'static dyn SeriesFormat,
    pub(super) paths: Vec<PathBuf>,
    /// Each file's number, rising.
    pub(super) numbers: Vec<u64>,
    /// Whether those are decimal, and so in millionths.
    pub(super) is_decimal: bool,
}

/// The groups in a folder, or among the matches of a glob. Each ends before its first file that is not ready.
pub(in crate::scan) fn groups_in(place: &Path, is_ready: IsReady<'_>) -> Result<Vec<Group>> {
    let mut groups = group_files(frame_files(place)?);
    for group in &mut groups {
        // Every file is asked about, so that those after a slow one need not be watched again from the start.
        let ready = Vec::from_iter(group.files.iter().map(|file| is_ready(&file.path)));
        group.files.truncate(ready.iter().take_while(|&&is_ready| is_ready).count());
    }
    groups.retain(|group| !group.files.is_empty());
    groups.retain(|group| is_tiff(group.first()) || !group.is_of_results());
    let longest = |of_tiff: bool| {
        let views = groups
            .iter()
            .filter(|group| is_tiff(group.first()) == of_tiff && role_of(group.first()).is_none());
        views.map(|group| group.files.len()).fold(0, usize::max)
    };
    // Beside TIFF files, a few of another format are results or metadata.
    if longest(false) < MIN_OTHER_FILES.max(longest(true) + 1)
        && groups.iter().any(|group| is_tiff(group.first()))
    {
        groups.retain(|group| is_tiff(group.first()));
    }
    Ok(groups)
}

/// A file's name, cut at its runs of digits.
struct Name {
    path: PathBuf,
    format: &'static dyn SeriesFormat,
    runs: Vec<Digits>,
    /// The text after the last run.
    suffix: String,
}

impl Name {
    fn new(path: PathBuf, format: &'static dyn SeriesFormat) -> Self {
        let name = stem(&path).to_lowercase();
        let mut runs = Vec::new();
        let mut text = String::new();
        for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let run = str::from_utf8(run).expect("a cut beside a digit is between two characters");
            match run.parse::<u64>() {
                Ok(value) if value < ZERO => {
                    // At the start or after a separator, a hyphen is a sign.
                    let is_negative = (runs.is_empty() && text == "-") || text.ends_with("_-");
                    if is_negative {
                        text.pop();
                    }
                    runs.push(Digits {
                        prefix: std::mem::take(&mut text),
                        is_negative,
                        value,
                        count: run.len(),
                    });
                }
                _ => text.push_str(&run.replace('#', "##")),
            }
        }
        Self { path, format, runs, suffix: text }
    }

    /// The runs that begin a number, each with its fraction if that is among `fractions`.
    fn numbers(&self, fractions: &[usize]) -> Vec<(&Digits, Option<&Digits>)> {
        let wholes = (0..self.runs.len()).filter(|field| !fractions.contains(field));
        wholes
            .map(|field| (&self.runs[field], fractions.contains(&(field + 1)).then(|| &self.runs[field + 1])))
            .collect()
    }

    /// The name with `#` for each number, and what else like names share.
    fn pattern(&self, fractions: &[usize]) -> String {
        let numbers = self.numbers(fractions);
        let template: String = numbers.iter().flat_map(|(whole, _)| [&whole.prefix[..], "#"]).collect();
        // No name holds a slash, so the three parts cannot run into one another.
        format!("{template}{}/{}/{}", self.suffix, numbers.len(), self.format.name())
    }

    fn numbered(&self, fractions: &[usize], decimal_fields: &[usize]) -> NumberedFile {
        let mut numbers = Vec::new();
        for (field, (whole, fraction)) in self.numbers(fractions).into_iter().enumerate() {
            let size = if decimal_fields.contains(&field) && whole.fits_as_decimal() {
                whole.value * ONE + fraction.map_or(0, Digits::as_fraction)
            } else {
                whole.value
            };
            numbers.push(if whole.is_negative { ZERO - size } else { ZERO + size });
        }
        NumberedFile { numbers, path: self.path.clone() }
    }
}

/// Sorts files into groups. Those of no format that makes a series are left out.
pub(super) fn group_files(paths: Vec<PathBuf>) -> Vec<Group> {
    let mut alike: BTreeMap<String, Vec<Name>> = BTreeMap::new();
    for path in paths {
        let Some(format) = series_format_of(&path) else { continue };
        let name = Name::new(path, format);
        alike.entry(name.pattern(&[])).or_default().push(name);
    }
    // A decimal number may be written without a point where it is whole, so such names join the others.
    let mut joined: BTreeMap<String, Vec<(Name, Vec<usize>)>> = BTreeMap::new();
    for names in alike.into_values() {
        let fractions = decimals::fractions(&Vec::from_iter(names.iter().map(|name| &name.runs[..])));
        let members = joined.entry(names[0].pattern(&fractions)).or_default();
        members.extend(names.into_iter().map(|name| (name, fractions.clone())));
    }
    let mut groups = Vec::new();
    for (pattern, members) in joined {
        let mut decimal_fields = BTreeSet::new();
        for (name, fractions) in &members {
            let numbers = name.numbers(fractions);
            decimal_fields.extend((0..numbers.len()).filter(|&field| numbers[field].1.is_some()));
        }
        let decimal_fields = Vec::from_iter(decimal_fields);
        let mut files: Vec<_> =
            members.iter().map(|(name, fractions)| name.numbered(fractions, &decimal_fields)).collect();
        files.sort();
        groups.push(Group { pattern, format: members[0].0.format, files, decimal_fields });
    }
    groups
}

impl Group {
    pub fn first(&self) -> &Path {
        &self.files[0].path
    }

    /// Whether they are volumes that sinoray made.
    pub(super) fn is_of_results(&self) -> bool {
        stored_description(self.first()).is_some_and(|record| record.layout().is_none())
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|file| file.path.clone())
    }
}

impl Series {
    pub(in crate::scan) fn first(&self) -> &Path {
        &self.paths[0]
    }

    pub(super) fn last(&self) -> &Path {
        &self.paths[self.paths.len() - 1]
    }

    pub(super) fn last_number(&self) -> u64 {
        self.numbers[self.numbers.len() - 1]
    }

    pub(super) fn spacing(&self) -> Spacing {
        spacing(&self.numbers, self.numbers[0].abs_diff(ZERO), if self.is_decimal { ONE } else { 1 })
    }

    /// Whether the fractions of its decimal numbers all differ, as a counter's values would.
    pub(super) fn fractions_could_count(&self) -> bool {
        let fractions = self.numbers.iter().map(|number| number.abs_diff(ZERO) % ONE);
        self.is_decimal && BTreeSet::from_iter(fractions).len() == self.numbers.len()
    }
}
