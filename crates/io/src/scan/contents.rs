//! What a file or folder holds, before any option is applied.

use std::path::PathBuf;
use std::sync::Arc;

use sinoray_core::{Error, Layout, Remark, Result, WarningCode};

use super::adjustments::Adjustments;
use super::exposure::Exposure;
use super::options::{Beam, Length, Values};
use super::references::ReferenceFrames;
use super::role::{ByRole, Role};
use super::series::groups::Series;
use crate::format::frames::Frames;
use crate::record::Description;
use crate::text::units::AngleUnit;

/// What the files say of the set-up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// The side of an unbinned pixel.
    pub pixel_size_cm: Option<f64>,
    /// The beam's energy.
    pub energy_kev: Option<f64>,
    /// From the sample to the detector.
    pub distance_cm: Option<f64>,
    /// Whether the axis is near one edge of the detector.
    pub half_tomo: bool,
    /// How the rays spread. The pixel size is then that at the axis.
    pub beam: Option<Beam>,
    /// From the source to the axis.
    pub source_distance: Option<Length>,
    /// From the source to the detector.
    pub detector_distance_cm: Option<f64>,
    /// The pitch of the detector itself.
    pub detector_pixel_cm: Option<f64>,
    /// The row that the central ray meets.
    pub center_row: Option<f64>,
    /// Whether the format leaves open which way the stage turns.
    pub is_sense_unsure: bool,
    /// Whether the file states a tilt of the axis. Its sign is not known, so it is measured.
    pub is_tilted: bool,
}

impl Metadata {
    /// The key of a record's `run` that says how corrected line integrals were taken.
    #[doc(hidden)]
    pub const RECORD_KEY: &str = "scan";

    pub(super) fn of_record(record: &Description) -> Option<Self> {
        let scan = record.run.get(Self::RECORD_KEY)?;
        Some(Self {
            pixel_size_cm: record.voxel_size_cm,
            half_tomo: scan["half_tomo"] == true,
            beam: scan["beam"].as_str().and_then(|beam| beam.parse().ok()),
            source_distance: scan["source_distance_pixels"].as_f64().map(Length::Pixels),
            center_row: scan["center_row"].as_f64(),
            ..Self::default()
        })
    }

    /// A cone, with lengths in centimetres.
    pub(super) fn of_scanner(source: f64, detector: f64, pitch: f64) -> Self {
        Self {
            pixel_size_cm: Some(pitch * source / detector),
            distance_cm: Some(detector - source).filter(|&beyond| beyond > 0.0),
            beam: Some(Beam::Cone),
            source_distance: Some(Length::Centimetres(source)),
            detector_distance_cm: Some(detector),
            detector_pixel_cm: Some(pitch),
            is_sense_unsure: true,
            ..Self::default()
        }
    }
}

/// Angles as a file holds them.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct StoredAngles {
    pub values: Vec<f64>,
    /// `None` if the file does not say.
    pub unit: Option<AngleUnit>,
}

/// The angles that a scan's own file holds.
pub(super) struct OwnAngles {
    /// Their dataset.
    pub name: String,
    pub stored: StoredAngles,
}

/// What the files say of a scan that may not be finished.
#[derive(Default)]
pub(super) struct Outlook {
    /// Whether a SWMR writer has not closed the file of the frames.
    pub is_left_open: bool,
    /// How many views the scan was meant to have.
    pub planned_views: Option<usize>,
    /// The angles of all of those, where they are not taken as the scan's own because views are missing.
    pub planned_angles: Option<OwnAngles>,
    /// What is wrong with the files unless they are still being written.
    pub fault: Option<Error>,
}

pub(super) struct Contents {
    /// What kind of input it is, in a few words.
    pub summary: String,
    pub frames: Arc<dyn Frames>,
    /// How many axes the stored array has.
    pub dimensions: usize,
    /// `None` where the format does not say.
    pub layout: Option<Layout>,
    /// The frames that are projections, where not all are.
    pub views: Option<Vec<usize>>,
    /// Where each frame would stand if no file of its series were missing; `None` if none is.
    pub places: Option<Vec<usize>>,
    /// The projections' files, if they are a series.
    pub series: Option<Series>,
    /// An error here matters only if no option replaces those frames, so it waits until they are needed.
    pub references: ByRole<Result<ReferenceFrames>>,
    /// An error here waits in the same way.
    pub angles: Result<Option<OwnAngles>>,
    /// Why evenly spaced angles may not suit the frames.
    pub doubt_of_range: Option<String>,
    /// The levels that the file gives for flats and darks that were not taken.
    pub constants: ByRole<Option<f64>>,
    /// For each index of the stored axis of views; empty if the file says nothing.
    pub exposures: Vec<Exposure>,
    /// For each motor that moved, its position in pixels at each view.
    pub movements: Vec<Vec<f64>>,
    /// How far the image of each view lies towards higher columns and rows; empty unless the file states that.
    pub shifts: Vec<[f64; 2]>,
    /// What the format's samples always are.
    pub values: Option<Values>,
    /// Whether each stored frame has its columns first, as MATLAB writes them.
    pub is_column_major: bool,
    /// What the file itself asks for.
    pub adjustments: Adjustments,
    pub metadata: Metadata,
    pub remarks: Vec<Remark>,
    /// Every file that is read.
    pub files: Vec<PathBuf>,
    pub outlook: Outlook,
}

impl Contents {
    /// A stack of frames and nothing else.
    pub fn new(
        summary: String,
        frames: Arc<dyn Frames>,
        dimensions: usize,
        layout: Option<Layout>,
        files: Vec<PathBuf>,
    ) -> Self {
        Self {
            summary,
            frames,
            dimensions,
            layout,
            views: None,
            places: None,
            series: None,
            references: ByRole {
                flats: Ok(ReferenceFrames::default()),
                darks: Ok(ReferenceFrames::default()),
            },
            angles: Ok(None),
            doubt_of_range: None,
            constants: ByRole::default(),
            exposures: Vec::new(),
            movements: Vec::new(),
            shifts: Vec::new(),
            values: None,
            is_column_major: false,
            adjustments: Adjustments::default(),
            metadata: Metadata::default(),
            remarks: Vec::new(),
            files,
            outlook: Outlook::default(),
        }
    }

    /// Refuses what only a scan that is still arriving may have.
    pub fn finished(mut self) -> Result<Self> {
        self.outlook.fault.take().map_or(Ok(self), Err)
    }

    /// Takes these as the angles of the views. `name` is what a message calls them.
    pub fn set_degrees(&mut self, name: &str, values: Vec<f64>) {
        let stored = StoredAngles { values, unit: Some(AngleUnit::Degrees) };
        self.angles = Ok(Some(OwnAngles { name: name.into(), stored }));
    }

    /// Takes the angles that the frames' headers state, if all do and they differ.
    pub fn take_degrees_from_headers(&mut self) {
        let degrees: Option<Vec<_>> =
            (0..self.frames.shape()[0]).map(|frame| self.frames.degrees(frame)).collect();
        if let Some(degrees) = degrees.filter(|degrees| degrees.iter().any(|&angle| angle != degrees[0])) {
            self.set_degrees("the list of angles in the headers", degrees);
        }
    }

    /// Keeps each view's place among the `planned` ones, and warns if some are missing.
    pub fn set_places(&mut self, places: Vec<usize>, planned: usize) {
        if places.len() < planned {
            let first = (0..).zip(&places).position(|(index, &place)| index != place).unwrap_or(places.len());
            let missing = planned - places.len();
            let text =
                format!("{missing} of the {planned} views are missing, the first of them view {first}");
            self.remarks.push(Remark::warning(WarningCode::MissingFiles, text));
        }
        self.places = Some(places);
        self.outlook.planned_views = Some(planned);
    }

    /// The length of the stored axis along which the views run.
    pub fn view_axis_length(&self, layout: Layout) -> usize {
        let [frames, rows, _] = self.frames.shape();
        if layout == Layout::Sinograms { rows } else { frames }
    }

    /// Whether it has flats, or darks, that can be read.
    pub fn has_references(&self, role: Role) -> bool {
        self.references[role].as_ref().is_ok_and(|frames| !frames.is_empty())
    }

    pub fn take_references(&mut self, role: Role) -> Result<ReferenceFrames> {
        std::mem::replace(&mut self.references[role], Ok(ReferenceFrames::default()))
    }

    pub fn take_angles(&mut self) -> Result<Option<OwnAngles>> {
        std::mem::replace(&mut self.angles, Ok(None))
    }
}

/// The views of a scan, and those of them that are used.
pub(super) struct Views {
    /// Each view's index along the stored axis, which may hold flats and darks too.
    pub all: Vec<usize>,
    /// Indices into `all`. There is at least one.
    pub chosen: Vec<usize>,
    /// Those that the selection picks, before any is skipped.
    pub selected: Vec<usize>,
    /// The places in `selected` that are left out, rising.
    pub skipped: Vec<usize>,
}
