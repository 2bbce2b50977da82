//! A scan, whatever its format: projections, flats, darks, angles and what else the files say.
//!
//! `detect` finds out what a path is, and `series`, `scanner`, `esrf`, `als` or `hdf5` reads its [`Contents`](contents::Contents).
//! `open` then applies the options to those, which makes a [`Scan`]. `live` does so for a scan that is still arriving.

mod adjustments;
mod als;
mod angles;
mod blank;
mod contents;
mod detect;
mod detector;
mod esrf;
mod exposure;
mod hdf5;
mod live;
mod movements;
mod notes;
mod open;
mod options;
mod reference_choice;
mod references;
mod role;
mod scanner;
mod series;
mod settings;
mod sinograms;
mod spool;
mod stored;

pub use self::adjustments::Adjustments;
pub use self::angles::{angles_from_range, read_angles, span};
pub use self::contents::Metadata;
pub use self::live::{Arrival, FedScan, FrameKind, GrowingScan};
pub use self::movements::StoredViews;
pub use self::notes::Note;
pub use self::open::Scan;
pub use self::options::{Beam, Flip, Length, ScanOptions, Values};
pub use self::references::ReferenceFrames;
pub use self::sinograms::Sinograms;
pub use self::stored::StoredVolume;
