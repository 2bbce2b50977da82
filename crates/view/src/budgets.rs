//! How the user's budgets are shared. Two lanes and a volume may be at work together.

use std::path::Path;

use sinoray::files::{Gpus, Options};

pub(crate) const SHARES: u64 = 3;
/// Half of the GPU's budget is for the corrected scan.
pub(crate) const GPU_SHARES: u64 = 2 * SHARES;
/// What a volume on disk is read within, unless there is a budget.
const USUAL_MEMORY: u64 = 1 << 30;

/// The options for one lane or for a volume. Temporary files go below `folder`, unless the user named another.
pub(crate) fn one_share(options: &Options, folder: &Path) -> Options {
    let mut share = options.clone();
    share.memory = options.memory.map(|bytes| bytes / SHARES);
    share.gpu_memory = options.gpu_memory.map(|bytes| bytes / GPU_SHARES);
    share.scratch.get_or_insert_with(|| folder.into());
    share
}

/// The same for pictures, which gain nothing from a second GPU.
pub(crate) fn for_pictures(options: &Options, folder: &Path) -> Options {
    let mut share = one_share(options, folder);
    share.gpus = match &options.gpus {
        Some(Gpus::These(numbers)) => Some(Gpus::These(numbers.iter().copied().take(1).collect())),
        _ => None,
    };
    share.strict = None;
    share
}

pub(crate) fn for_loading(options: &Options) -> Option<u64> {
    options.gpu_memory.map(|bytes| bytes / 2)
}

pub(crate) fn for_stored_volume(options: &Options) -> u64 {
    options.memory.unwrap_or(USUAL_MEMORY)
}
