//! The angle of each view, from a range, an angle file or the scan itself.

mod column;
mod commas;
mod file;
mod range;
mod resolve;
mod table;
mod unit;

pub use self::file::read_angles;
pub(super) use self::file::read_stored;
pub use self::range::angles_from_range;
pub(super) use self::resolve::resolve;
pub(super) use self::unit::choose_unit;
pub use self::unit::span;
