//! Slices as PNG pictures, for a quick look.

mod contact_sheet;
mod letters;
mod planes;
mod preview;

pub use self::contact_sheet::{shrunk, write_contact_sheet};
pub use self::planes::Planes;
pub use self::preview::{display_window, percentiles, png_bytes, write_preview};
