use crate::named_enum;

named_enum! {
    /// What a [`Warning`] is about. The names are stable, while messages may be reworded.
    pub enum WarningCode as "the warning code" {
        /// The file numbers of a series have gaps.
        MissingFiles = "missing-files",
        /// Files beside a series were left out of it.
        FilesLeftOut = "files-left-out",
        /// Something that the file states was not used.
        MetadataIgnored = "metadata-ignored",
        /// The stored angles are not finite, or are all the same.
        AnglesUnusable = "angles-unusable",
        /// The span of the angles does not suit their unit.
        AngleUnit = "angle-unit",
        /// Some directions have no views.
        MissingWedge = "missing-wedge",
        /// The axis was found, but with doubt.
        CenterUnsure = "center-unsure",
        /// The axis is not on the detector.
        CenterOffDetector = "center-off-detector",
        /// The axis leans in the detector's plane.
        AxisTilted = "axis-tilted",
        /// A full turn has its axis near an edge, and is not treated as half-tomo.
        LooksLikeHalfTomo = "looks-like-half-tomo",
        /// Counts are taken for line integrals.
        LooksLikeCounts = "looks-like-counts",
        /// Transmission is taken for line integrals.
        LooksLikeTransmission = "looks-like-transmission",
        /// Unsigned counts are stored as signed ones.
        LooksUnsigned = "looks-unsigned",
        /// Counts are at the top of the detector's range.
        Saturated = "saturated",
        /// The flats were taken without beam.
        FlatsWithoutBeam = "flats-without-beam",
        /// Some views were taken without beam.
        ViewsWithoutBeam = "views-without-beam",
        /// Air does not transmit 1.
        AirNotOne = "air-not-one",
        /// Corrected values are taken for counts.
        LooksCorrected = "looks-corrected",
        /// A raw scan is taken for a volume.
        LooksLikeScan = "looks-like-scan",
        /// The darks are all zero.
        ZeroDarks = "zero-darks",
        /// A flat differs from the others of its series.
        OddFlat = "odd-flat",
        /// A dark differs from the others of its series.
        OddDark = "odd-dark",
        /// More than a hundredth of the samples were repaired.
        ManyRepairs = "many-repairs",
        /// Values lay beyond the range of f16, or beyond a window that was measured.
        ValuesClamped = "values-clamped",
        /// Values lay beyond the window that was given.
        OutsideWindow = "outside-window",
        /// A tensor's gradient does not flow through the call.
        GradientDropped = "gradient-dropped",
        /// Pixels of a volume were not finite.
        NonFinitePixels = "non-finite-pixels",
        /// A volume's axis may not be in its middle.
        VolumeOffAxis = "volume-off-axis",
        /// The preview was not written.
        PreviewSkipped = "preview-skipped",
        /// A line of a configuration file was not taken as a setting.
        ConfigLineSkipped = "config-line-skipped",
        /// A key of a configuration file may not mean what it seems to.
        ConfigAmbiguous = "config-ambiguous",
        /// Some slices of a volume come from a release that computed them differently.
        OlderSlices = "older-slices",
        /// The tilt or the shifts were estimated, but with doubt.
        AlignmentUnsure = "alignment-unsure",
        /// The views cover another range than their angles say.
        WrongRange = "wrong-range",
        /// The rays are not parallel.
        FanBeam = "fan-beam",
        /// The image jumps from view to view.
        Jitter = "jitter",
        /// The image moves slowly through the scan.
        Drift = "drift",
        /// The axis is not where it was said to be.
        WrongCenter = "wrong-center",
        /// Opposite views disagree, for no cause that was found.
        OppositesDiffer = "opposites-differ",
        /// Some views are unlike those around them.
        BadViews = "bad-views",
        /// The sample leaves the field of view.
        WiderThanField = "wider-than-field",
        /// The beam's strength changes through the scan.
        BeamDecay = "beam-decay",
        /// Some pixels have another gain than in the flats.
        Rings = "rings",
        /// Some samples are bright spots.
        Spots = "spots",
        /// There are too few views for the detector's width.
        FewViews = "few-views",
        /// Too few photons pass through the sample.
        FewPhotons = "few-photons",
        /// An iterative method stopped while the slices were still changing.
        NotConverged = "not-converged",
        /// The slices of an iterative method are far from fitting the data.
        PoorFit = "poor-fit",
        /// The stage turns the other way than its angles say, which matters unless the rays are parallel.
        WrongSense = "wrong-sense",
        /// The laminography angle was estimated, but with doubt.
        LaminoUnsure = "lamino-unsure",
        /// The laminography angle is not what it was said to be.
        WrongLamino = "wrong-lamino",
        /// Views that were given one by one are far from a circular scan.
        NotCircular = "not-circular",
        /// Several turns are averaged into one volume.
        SeveralTurns = "several-turns",
    }
}

impl WarningCode {
    /// Whether a strict run fails on it. The others leave the values as they were asked for.
    pub fn bears_on_values(self) -> bool {
        !matches!(
            self,
            Self::PreviewSkipped | Self::OutsideWindow | Self::GradientDropped | Self::SeveralTurns
        )
    }
}

/// Something that may make a result wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// What it is about, for programs.
    pub code: WarningCode,
    /// What it is about, for people.
    pub message: String,
}

impl Warning {
    #[doc(hidden)]
    pub fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// What was found, assumed or doubted, with its options not yet [spelled](crate::wording).
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// Only warnings have one.
    pub code: Option<WarningCode>,
    pub text: String,
}

impl Remark {
    pub fn info(text: impl Into<String>) -> Self {
        Self { code: None, text: text.into() }
    }

    pub fn warning(code: WarningCode, text: impl Into<String>) -> Self {
        Self { code: Some(code), text: text.into() }
    }
}
