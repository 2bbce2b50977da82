//! Finding the dataset that holds the projections.

use sinoray_core::{Error, Result};

use super::Hdf5;
use super::names::{leaf, parent, walk};

/// The projections of the FXI beamline at NSLS-II.
pub(crate) const FXI_DATA: &str = "img_tomo";
/// A message names so many datasets.
const MAX_NAMED: usize = 8;

/// The kinds of dataset that could be the scan.
#[derive(Clone, Copy)]
enum Candidate {
    /// `instrument/detector/data` beside an `image_key`, as NXtomo has it.
    Standard,
    /// Any other 3D `data` beside an `image_key`.
    KeyedStack,
    /// A `data` beside an `image_key` that cannot be opened. It counts, so that the error names it.
    KeyedButBroken,
    Stack,
    Sinogram,
}

impl Candidate {
    const SUREST_FIRST: [Self; 5] =
        [Self::Standard, Self::KeyedStack, Self::KeyedButBroken, Self::Stack, Self::Sinogram];

    fn matches(self, file: &Hdf5, name: &str) -> bool {
        let has_axes = |count: usize| {
            file.dataset(name)
                .is_ok_and(|dataset| dataset.sample_type.is_some() && dataset.stack_axes().len() == count)
        };
        match self {
            Self::Standard => {
                name.split_once("/instrument/").is_some_and(|(_, rest)| rest == "detector/data")
                    && is_keyed(file, name)
            }
            Self::KeyedStack => is_keyed(file, name) && has_axes(3),
            Self::KeyedButBroken => is_keyed(file, name) && file.dataset(name).is_err(),
            Self::Stack => has_axes(3),
            Self::Sinogram => has_axes(2),
        }
    }
}

fn is_keyed(file: &Hdf5, name: &str) -> bool {
    leaf(name) == "data" && file.has(&format!("{}/image_key", parent(name)))
}

/// The path of the projections. `chosen` is that path, or a group in which to look.
pub(crate) fn find_data(file: &Hdf5, chosen: Option<&str>) -> Result<String> {
    let start = format!("/{}", chosen.unwrap_or("").trim_matches('/'));
    if file.is_group(&start) { find_in(file, start.trim_end_matches('/')) } else { Ok(start) }
}

/// The path of the one scan under a group, which is empty for the root.
fn find_in(file: &Hdf5, group: &str) -> Result<String> {
    let exchange_data = if leaf(group).starts_with("exchange") {
        format!("{group}/data")
    } else {
        format!("{group}/exchange/data")
    };
    if let Some(usual) =
        [exchange_data, format!("{group}/{FXI_DATA}")].into_iter().find(|name| file.has(name))
    {
        return Ok(usual);
    }
    let names = walk(file, group);
    for candidate in Candidate::SUREST_FIRST {
        let matching = names.iter().map(String::as_str).filter(|name| candidate.matches(file, name));
        let found = without_aliases(file, matching);
        if found.is_empty() {
            continue;
        }
        if found.len() == 1 || are_one_scan(file, &found) {
            return Ok(found[0].into());
        }
        let listed = found[..found.len().min(MAX_NAMED)].join(", ");
        let cause = format!("{} holds {} scans; choose one of {listed}", file.path.display(), found.len());
        return Err(Error::usage("dataset", cause));
    }
    // A `data` that cannot be opened is the likeliest reason, so its error says the most.
    for name in names.iter().filter(|name| leaf(name) == "data" && !file.is_group(name)) {
        file.dataset(name)?;
    }
    Err(Error::file(&file.path, "it holds no 2D or 3D array of numbers; name the scan with `dataset`"))
}

/// NeXus links one dataset into several groups. This keeps the first of its names.
fn without_aliases<'a>(file: &Hdf5, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut distinct = Vec::new();
    let mut identities = Vec::new();
    for name in names {
        if let Ok(dataset) = file.dataset(name) {
            let identity = dataset.identity();
            if identities.contains(&identity) {
                continue;
            }
            identities.push(identity);
        }
        distinct.push(name);
    }
    distinct
}

/// Hard links cannot be told from copies, but one entry with one detector is one scan.
fn are_one_scan(file: &Hdf5, names: &[&str]) -> bool {
    let lengths = |name: &str| file.dataset(name).ok().map(|dataset| dataset.lengths);
    let first = names[0];
    let detectors = names.iter().filter(|name| name.contains("/instrument/")).count();
    detectors == 1
        && names.iter().all(|name| {
            is_keyed(file, name) && top_group(name) == top_group(first) && lengths(name) == lengths(first)
        })
}

fn top_group(name: &str) -> Option<&str> {
    name.split('/').nth(1)
}
