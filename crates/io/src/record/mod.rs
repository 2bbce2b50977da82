//! The record that every output holds: what a volume is, how it was made, and how two of them differ.

mod compare;
mod description;
mod json;
mod numerics;
mod part;
mod storage;
mod values;

pub use self::description::Description;
pub(crate) use self::json::read_json;
pub use self::part::Part;
pub use self::storage::{Compression, Storage, ZarrVersion};
pub(crate) use self::values::StoredType;
