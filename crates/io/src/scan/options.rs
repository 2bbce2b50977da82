//! What a user says about a scan.

use std::ops::Range;
use std::path::PathBuf;

use sinoray_core::{Layout, named_enum};

use crate::text::selection::Selection;
use crate::text::units::AngleUnit;

named_enum! {
    /// What the samples of a scan are.
    pub enum Values as "the kind of values" {
        /// Detector counts, which need a flat.
        Counts = "counts",
        /// Counts that are already normalised.
        Transmission = "transmission",
        /// Line integrals.
        Attenuation = "attenuation",
    }
}

named_enum! {
    /// How the rays of a view spread.
    pub enum Beam as "the beam" {
        /// Not at all.
        Parallel = "parallel",
        /// Within each slice, which one row sees.
        Fan = "fan",
        /// From one point.
        Cone = "cone",
    }
}

/// A length in the set-up.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Length {
    /// In centimetres.
    Centimetres(f64),
    /// In unbinned pixels, as they are seen at the axis.
    Pixels(f64),
}

named_enum! {
    /// How frames are mirrored as they are read.
    pub enum Flip as "the flip" {
        /// Not at all.
        None = "none",
        /// The columns run backwards.
        LeftRight = "lr",
        /// The rows run backwards.
        UpDown = "ud",
        /// Both do.
        Both = "both",
    }
}

impl Flip {
    pub(super) fn of(left_right: bool, up_down: bool) -> Self {
        match (left_right, up_down) {
            (false, false) => Self::None,
            (true, false) => Self::LeftRight,
            (false, true) => Self::UpDown,
            (true, true) => Self::Both,
        }
    }

    pub(super) fn is_left_right(self) -> bool {
        matches!(self, Self::LeftRight | Self::Both)
    }

    pub(super) fn is_up_down(self) -> bool {
        matches!(self, Self::UpDown | Self::Both)
    }
}

/// What the files leave unsaid, or say wrongly. Each field is the `sinoray recon` flag of its name.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct ScanOptions {
    pub dataset: Option<String>,
    pub layout: Option<Layout>,
    pub values: Option<Values>,
    /// A file, a folder, a glob, `FILE::/DATASET`, or `none`.
    pub flats: Option<PathBuf>,
    pub darks: Option<PathBuf>,
    pub skip_flats: Vec<usize>,
    pub skip_darks: Vec<usize>,
    pub angles: Option<PathBuf>,
    pub angle_unit: Option<AngleUnit>,
    /// In degrees.
    pub range: Option<f64>,
    pub endpoint: bool,
    pub views: Selection,
    /// Counted among the views that `views` chooses.
    pub skip_views: Vec<Range<usize>>,
    pub columns: Option<Range<usize>>,
    pub flip: Option<Flip>,
    pub transpose: Option<bool>,
    pub unsigned: bool,
    pub dark_value: Option<f64>,
    pub flat_scale: Option<f64>,
    /// A heading, or a number from 0.
    pub angle_column: Option<String>,
    /// In bytes. Decoding compressed frames takes up to half of it.
    pub memory: Option<u64>,
}
