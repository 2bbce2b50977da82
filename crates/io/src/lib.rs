//! Scans in, volumes out. `docs/formats.md` describes what is recognised, and `docs/outputs.md` what is written.
//!
//! A [`Scan`] is whatever an instrument saved: HDF5, TIFF, FITS, EDF, MRC or `.npy`, with its flats, darks and
//! angles. A [`Destination`] becomes a [`VolumeWriter`], whose output appears under its name only
//! when it is complete, and which can be resumed until then. `sinoray::files` joins the two.
//!
//! ```no_run
//! use sinoray_io::{Scan, ScanOptions};
//!
//! let scan = Scan::open("tooth.h5".as_ref(), &ScanOptions::default())?;
//! let first_sinogram = scan.sinograms().to_array(&[0])?;
//! assert_eq!(first_sinogram.dim().1, scan.angles()?.len());
//! # Ok::<(), sinoray_core::Error>(())
//! ```

// The modules form layers, and each uses only those before it in this order:
// `disk` and `digest`, `text`, `picture`, `format`, `record`, `output`, `volume`, `scan`.
mod digest;
mod disk;
mod format;
#[cfg(test)]
mod fuzz;
mod output;
mod picture;
mod record;
mod scan;
#[doc(hidden)]
pub mod text;
mod volume;

pub use output::Format;
pub use record::{Compression, Description, Part, Storage, ZarrVersion};
pub use scan::{
    Beam, Flip, Length, Metadata, Note, ReferenceFrames, Scan, ScanOptions, Sinograms, StoredVolume, Values,
};
pub use text::selection::Selection;
pub use text::units::AngleUnit;
pub use volume::{Destination, Existing, Merged, Opened, VolumeWriter, merge};
#[doc(hidden)]
pub use {
    digest::Digest,
    disk::already_exists,
    output::RawScan,
    picture::{Planes, display_window, percentiles, png_bytes, shrunk, write_contact_sheet, write_preview},
    scan::{
        Adjustments, Arrival, FedScan, FrameKind, GrowingScan, StoredViews, angles_from_range, read_angles,
        span,
    },
    text::units,
    volume::{SideFile, check_not_an_input, stored_description},
};
