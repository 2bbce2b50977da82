//! Writing a volume so that it appears under its name only when it is complete: claiming the name,
//! resuming, shards and merging. It is the same for every format, and reaches those through
//! [`VolumeFormat`](crate::output::VolumeFormat).

mod claim;
mod destination;
mod finished;
mod inputs;
mod merge;
mod raw_scan;
mod resume;
mod shards;
mod side_file;
#[cfg(test)]
mod tests;
mod writer;

pub use self::claim::Existing;
pub use self::destination::{Destination, Opened};
pub use self::finished::stored_description;
pub(crate) use self::finished::{check_parts, check_shards, recorded_layout};
pub use self::inputs::check_not_an_input;
pub use self::merge::{Merged, merge};
pub use self::side_file::SideFile;
pub use self::writer::VolumeWriter;
