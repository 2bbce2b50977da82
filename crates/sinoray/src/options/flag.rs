//! The columns of the table of options.

use sinoray_core::named_enum;

use super::Options;

/// What an option is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Section {
    Input,
    Corrections,
    Reconstruction,
    Running,
    Output,
    Geometry,
}

/// An option as a front end shows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Flag {
    /// Its name, with hyphens.
    pub name: String,
    /// What stands for its value; empty for a switch.
    pub value_name: &'static str,
    /// What it does, with its default in brackets.
    pub help: &'static str,
    /// Where it belongs.
    pub section: Section,
    #[doc(hidden)]
    pub kind: ValueKind,
    /// The commands and Python functions that take it.
    #[doc(hidden)]
    pub calls: Vec<Call>,
    /// Its name, with underscores.
    pub(super) field: &'static str,
    pub(super) rules: Vec<Rule>,
}

named_enum! {
    /// What a front end must know to turn a value into text.
    #[doc(hidden)]
    pub enum ValueKind as "the kind of value" {
        Switch = "switch",
        Path = "path",
        /// Whole numbers, as in a Python slice.
        Indices = "indices",
        /// Two ends.
        Interval = "interval",
        /// One of so many.
        Fraction = "fraction",
        List = "list",
        /// A number or a word.
        Scalar = "scalar",
    }
}

impl ValueKind {
    /// What stands between the items of a sequence that is given for such a value.
    pub fn separator(self) -> &'static str {
        match self {
            Self::Indices | Self::Interval => ":",
            Self::Fraction => "/",
            // The space keeps the pair (1, 5) from passing for a number with a decimal comma.
            Self::List | Self::Switch | Self::Path | Self::Scalar => ", ",
        }
    }
}

named_enum! {
    /// Something that takes options: a command, or a function of the Python package.
    #[doc(hidden)]
    pub enum Call as "the call" {
        Recon = "recon",
        Info = "info",
        Center = "center",
        Project = "project",
        ReadScan = "read_scan",
        FindCenter = "find_center",
        Correct = "correct",
        FilterSinogram = "filter_sinogram",
        Reconstructor = "reconstructor",
        Projector = "projector",
        Nufft = "nufft",
    }
}

/// How an option, when it is set, depends on another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    pub other: &'static str,
    pub holds: fn(&Options) -> bool,
    /// The error if it does not hold. A rule without one only settles flags against a configuration,
    /// since the library below refuses the pair itself.
    pub complaint: Option<&'static str>,
}

impl Rule {
    pub fn needs(other: &'static str, complaint: &'static str, holds: fn(&Options) -> bool) -> Self {
        Self { other, holds, complaint: Some(complaint) }
    }

    pub fn suits(other: &'static str, holds: fn(&Options) -> bool) -> Self {
        Self { other, holds, complaint: None }
    }
}
