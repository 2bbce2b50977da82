//! Checking that the shards of an output are all there, and belong together.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use sinoray_core::{Error, Result};

use crate::output::{Loss, VolumeFormat, WorkPaths};
use crate::record::{Description, Part};

/// A message names so many shards for each kind of trouble.
const MAX_NAMED: usize = 24;
/// So many different volumes get votes. Without a limit, shards that all differ would take quadratic time.
const MAX_CANDIDATES: usize = 16;

pub(super) struct FinishedShard {
    pub part: Part,
    pub description: Description,
}

/// Finished shards that make one whole volume.
pub(super) struct ShardSet {
    pub whole: Description,
    /// How many shards the volume was cut into, those without slices included.
    pub count: usize,
    /// The shards that hold slices, in order.
    pub shards: Vec<FinishedShard>,
}

impl ShardSet {
    /// Fails with a list of the shards that are missing, unfinished, damaged or different.
    pub fn find(output: &Path, driver: &dyn VolumeFormat) -> Result<Self> {
        let present = driver.sharding().present(output);
        let count = common_count(&present, &driver.sharding().folder(output))?;
        let inspected: Vec<_> = present.iter().map(|&part| inspect(output, driver, part)).collect();
        let whole = most_common_whole(inspected.iter().flatten());

        let mut shards = Vec::new();
        let mut troubles = Troubles::default();
        for (&part, outcome) in present.iter().zip(inspected) {
            match outcome {
                Ok(description) => {
                    let usual = whole.as_ref().expect("there is a finished shard, so there is a whole");
                    match disagreement(usual, &description.whole()) {
                        None => shards.push(FinishedShard { part, description }),
                        Some(how) => troubles.add(format!("different from the others ({how})"), part.index()),
                    }
                }
                Err(trouble) => troubles.add(trouble, part.index()),
            }
        }
        // With more shards than slices, the last ones write nothing.
        let expected = whole.as_ref().map_or(count, |whole| whole.shape[0].min(count));
        for index in 0..expected {
            if present.binary_search_by_key(&index, |part| part.index()).is_err() {
                troubles.add("missing".into(), index);
            }
        }
        match whole {
            Some(whole) if troubles.0.is_empty() => Ok(Self { whole, count, shards }),
            _ => Err(troubles.into_error(output, count)),
        }
    }
}

/// The number of shards, on which all that are present must agree. They are sorted by it.
fn common_count(present: &[Part], folder: &Path) -> Result<usize> {
    let Some(first) = present.first() else {
        return Err(Error::file(
            folder,
            "there are no shards; recon `shard` makes them, with the same `output`",
        ));
    };
    let last = present[present.len() - 1];
    if first.count() != last.count() {
        let cause =
            format!("it holds shards of {} and of {}; remove those of one run", first.count(), last.count());
        return Err(Error::file(folder, cause));
    }
    Ok(first.count())
}

/// The record of a finished shard, or what is wrong with it.
fn inspect(output: &Path, driver: &dyn VolumeFormat, part: Part) -> Result<Description, String> {
    let sharding = driver.sharding();
    let target = sharding.target(output, part);
    let part_in_target = sharding.is_in_place().then_some(part);
    let json = driver.stored_json(&target, part_in_target);
    let paths = WorkPaths::new(&target, driver, part_in_target);
    if paths.resume.exists() && (paths.partial.exists() || json.is_none()) {
        return Err("unfinished".into());
    }
    let Some(json) = json else {
        let has_own_file = !sharding.is_in_place() && target.exists();
        return Err(if has_own_file { "damaged" } else { "missing" }.into());
    };
    let description = Description::from_json(&json).map_err(|cause| format!("unreadable: {cause}"))?;
    let is_this_shard = description.shard.as_ref().is_some_and(|membership| {
        membership.part == part && membership.own_rows() == description.detector_rows
    });
    if !is_this_shard || description.check().is_err() {
        return Err("damaged, or another shard's file".into());
    }
    match driver.find_loss(&target, &description) {
        Some(Loss::File(name)) => Err(format!("without a whole {name}")),
        Some(Loss::Values) => Err("damaged".into()),
        None => Ok(description),
    }
}

/// The volume that most shards belong to, so that the others are the ones called different. In a
/// tie the earliest shard wins.
fn most_common_whole<'a>(shards: impl Iterator<Item = &'a Description>) -> Option<Description> {
    let mut votes: Vec<(Description, usize)> = Vec::new();
    for whole in shards.map(Description::whole) {
        match votes.iter().position(|(known, _)| disagreement(known, &whole).is_none()) {
            Some(index) => votes[index].1 += 1,
            None if votes.len() < MAX_CANDIDATES => votes.push((whole, 1)),
            None => {}
        }
    }
    let (whole, _) = votes.into_iter().min_by_key(|&(_, count)| Reverse(count))?;
    Some(whole)
}

/// How two whole volumes differ, if they do. Their windows count too, since shards share one scale.
pub(super) fn disagreement(usual: &Description, other: &Description) -> Option<String> {
    let differences = other.differences(usual);
    if !differences.is_empty() {
        return Some(differences.join("; "));
    }
    let [low, high] = usual.window?;
    let [other_low, other_high] = other.window?;
    (usual.window != other.window)
        .then(|| format!("the window was {low}:{high} and is now {other_low}:{other_high}"))
}

/// The numbers of the shards that have each kind of trouble.
#[derive(Default)]
struct Troubles(BTreeMap<String, Vec<usize>>);

impl Troubles {
    fn add(&mut self, trouble: String, index: usize) {
        self.0.entry(trouble).or_default().push(index);
    }

    fn into_error(self, output: &Path, count: usize) -> Error {
        let clauses: Vec<_> =
            self.0.iter().map(|(trouble, indices)| format!("{} {trouble}", subject(indices))).collect();
        let advice =
            "Run them again with `resume=true`, or where they differ or are damaged with `overwrite=true`";
        Error::file(output, format!("of {count} shards, {}. {advice}", clauses.join("; ")))
    }
}

/// The start of a sentence about some shards.
fn subject(indices: &[usize]) -> String {
    let listed: Vec<_> = indices.iter().take(MAX_NAMED).map(ToString::to_string).collect();
    match indices.len() {
        1 => format!("shard {} is", indices[0]),
        ..=MAX_NAMED => format!("shards {} are", listed.join(", ")),
        count => format!("shards {} and {} more are", listed.join(", "), count - MAX_NAMED),
    }
}
