//! The records of finished outputs.

use std::path::Path;

use sinoray_core::{Error, Layout, Result};

use super::shards::ShardSet;
use crate::output::{Format, Loss, VolumeFormat};
use crate::record::{Description, Part};

/// The record of a finished output, or of one shard within it. Where shards are written in place,
/// a complete set of them is a finished output too.
pub(super) fn stored_json(target: &Path, driver: &dyn VolumeFormat, part: Option<Part>) -> Option<String> {
    if let Some(json) = driver.stored_json(target, part) {
        return Some(json);
    }
    if part.is_none() && driver.sharding().is_in_place() {
        return ShardSet::find(target, driver).ok().map(|set| set.whole.to_json());
    }
    None
}

/// Refuses an output that holds shards which do not make one whole volume.
pub(crate) fn check_shards(output: &Path, driver: &dyn VolumeFormat) -> Result<()> {
    let sharding = driver.sharding();
    // A volume that was made without shards has replaced them, though unfinished ones leave their files.
    if sharding.is_in_place()
        && driver.stored_json(output, None).is_none()
        && !sharding.present(output).is_empty()
    {
        ShardSet::find(output, driver)?;
    }
    Ok(())
}

/// The record of a finished output, if that is what the path is.
pub fn stored_description(path: &Path) -> Option<Description> {
    let driver = Format::of_existing(path).ok()?.driver();
    Description::from_json(&stored_json(path, driver, None)?).ok()
}

/// Refuses a volume in parts of which one is lost, or has been replaced by another volume's.
pub(crate) fn check_parts(path: &Path, description: &Description) -> Result<()> {
    let format = Format::of_existing(path)?;
    // Readers of these two make up what is lost.
    if description.part_files.is_none() && format != Format::Zarr {
        return Ok(());
    }
    match format.driver().find_loss(path, description) {
        Some(Loss::File(name)) => {
            Err(Error::file(path, format!("its part {name} is missing, damaged or another volume's")))
        }
        Some(Loss::Values) => Err(Error::file(path, "it is damaged: it does not refer to its parts")),
        None => Ok(()),
    }
}

/// The order of its line integrals, if the path is an output of sinoray's that holds such.
pub(crate) fn recorded_layout(path: &Path) -> Option<Layout> {
    stored_description(path)?.layout()
}
