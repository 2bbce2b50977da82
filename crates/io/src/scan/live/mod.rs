//! A scan that is still arriving, in files or from a program. Each look at it gives a [`Scan`] of the frames that are whole.

mod fed;
mod growing;
mod ready_files;
mod whole_frames;

use std::path::Path;

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Error, Layout, Remark, Result, WarningCode};

pub use self::fed::{FedScan, FrameKind};
pub use self::growing::GrowingScan;
use super::angles::{angles_from_range, choose_unit, read_stored, span};
use super::contents::{Contents, OwnAngles, StoredAngles};
use super::open::Scan;
use super::options::ScanOptions;
use crate::text::selection::Selection;
use crate::text::units::AngleUnit;

/// A writer may hold back so many angles, and as many again as it has written, before that is remarked on.
const MAX_LATE_ANGLES: usize = 16;

/// How far a scan has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// The views that can be used.
    pub views: usize,
    /// How many there will be, if that is known.
    pub planned: Option<usize>,
    /// Whether it is known to have ended.
    pub is_complete: bool,
    /// What keeps further views from being used, if that does not seem to pass. It may name options in backticks.
    pub held_up_by: Option<String>,
    /// How many scans this one has taken the place of.
    pub number: usize,
    /// It changes whenever the scan does.
    pub stamp: String,
}

impl Arrival {
    /// Whether it is known that some of these views are still to come.
    pub fn lacks(&self, chosen: Selection) -> bool {
        let planned = self.planned.unwrap_or(0).min(MAX_VIEWS);
        !self.is_complete && chosen.indices(planned).into_iter().any(|view| view >= self.views)
    }

    fn of(scan: &Scan, views: usize, planned: Option<usize>, is_complete: bool) -> Result<Self> {
        let stamp = format!("{} {} {}", scan.fingerprint()?, scan.flats().len(), scan.darks().len());
        Ok(Self { views, planned, is_complete, held_up_by: None, number: 0, stamp })
    }
}

/// The stored frame of each view.
fn frames_of_views(contents: &Contents) -> Vec<usize> {
    contents.views.clone().unwrap_or_else(|| (0..contents.frames.shape()[0]).collect())
}

/// The scan as any run would open it.
fn ended(contents: Contents, input: &Path, options: &ScanOptions) -> Result<(Scan, Arrival)> {
    let scan = Scan::of_contents(contents.finished()?, input, options, 0)?;
    let views = scan.stored_views().count;
    let arrival = Arrival::of(&scan, views, Some(views), true)?;
    Ok((scan, arrival))
}

/// Angles for some or all of the views, before they are matched with those that have arrived.
struct PlannedAngles {
    radians: Vec<f64>,
    counts_by: Counting,
    /// How many of them are known to have been written.
    written: usize,
}

/// What the entries of a list of angles stand for.
#[derive(Clone, Copy, PartialEq)]
enum Counting {
    /// Each view of the plan, even if its file is missing.
    Place,
    /// Each view that is there.
    View,
    /// Each stored frame, flats and darks too.
    Frame,
}

fn planned_angles(
    contents: &mut Contents,
    options: &ScanOptions,
    planned: Option<usize>,
) -> Result<Option<PlannedAngles>> {
    if options.range.is_some() && planned.is_none() {
        return Err(Error::usage("range", "the number of views is not known yet; give it with `planned`"));
    }
    let even =
        angles_from_range(planned.unwrap_or(0), options.range, options.endpoint, options.angles.is_some())?;
    if let Some(radians) = even {
        return Ok(Some(PlannedAngles { written: radians.len(), radians, counts_by: Counting::Place }));
    }
    let stored = match &options.angles {
        Some(path) => {
            contents.files.push(path.clone());
            read_stored(path, options.angle_column.as_deref())?
        }
        None => match contents.take_angles()?.or(contents.outlook.planned_angles.take()) {
            Some(own) => own.stored,
            None => return Ok(None),
        },
    };
    let count = stored.values.len();
    let is_own = options.angles.is_none();
    let counts_by = match &contents.views {
        _ if planned == Some(count) => Counting::Place,
        Some(views) if is_own && count == views.len() => Counting::View,
        Some(_) if is_own || planned.is_some() => Counting::Frame,
        None if is_own && count == contents.frames.shape()[0] => Counting::View,
        _ => Counting::Place,
    };
    let (unit, _) = choose_unit(span(&stored.values), options.angle_unit.or(stored.unit));
    let radians = stored.values.iter().map(|&angle| unit.to_radians(angle)).collect();
    // A writer may reserve the list, which then ends in zeros.
    let may_be_reserved = is_own && contents.outlook.is_left_open;
    let written =
        stored.values.iter().rposition(|&angle| angle != 0.0 || !may_be_reserved).map_or(0, |last| last + 1);
    Ok(Some(PlannedAngles { radians, counts_by, written }))
}

/// The scan of the first `whole` views, at the angles that were planned for them. `planned` is what the user said.
fn so_far(
    mut contents: Contents,
    input: &Path,
    options: &ScanOptions,
    whole: usize,
    planned: Option<usize>,
) -> Result<(Scan, Arrival)> {
    let mut frames = frames_of_views(&contents);
    let stored_views = frames.len();
    let mut places = contents.places.take().unwrap_or_else(|| (0..stored_views).collect());
    let mut planned = planned.or(contents.outlook.planned_views);
    let mut views = whole;
    if let Some(PlannedAngles { radians, counts_by, written }) =
        planned_angles(&mut contents, options, planned)?
    {
        let entry = |view: usize| match counts_by {
            Counting::Place => places[view],
            Counting::View => view,
            Counting::Frame => frames[view],
        };
        // An angle may be written after its frame. The first may well be 0.
        let has_arrived = |view| {
            radians
                .get(entry(view))
                .copied()
                .filter(|angle| angle.is_finite() && (view == 0 || entry(view) < written))
        };
        let values = Vec::from_iter((0..whole).map_while(has_arrived));
        views = values.len();
        // Or just before it, and one more angle than views is then no plan.
        let is_plan = options.angles.is_some() || radians.len() > stored_views + 1;
        if counts_by == Counting::Place && is_plan {
            planned.get_or_insert(radians.len());
        }
        let stored = StoredAngles { values, unit: Some(AngleUnit::Radians) };
        contents.angles = Ok(Some(OwnAngles { name: "the planned angles".into(), stored }));
    }
    if views == 0 {
        return Err(Error::file(input, "no view has arrived yet"));
    }
    frames.truncate(views);
    places.truncate(views);
    contents.views = Some(frames);
    contents.layout = Some(Layout::Projections);
    contents.dimensions = 3;
    // These would only say that the scan is not finished.
    let is_of_the_rest = |remark: &Remark| {
        matches!(remark.code, Some(WarningCode::MissingFiles | WarningCode::MetadataIgnored))
    };
    contents.remarks.retain(|remark| !is_of_the_rest(remark));

    let mut without_angles = options.clone();
    without_angles.range = None;
    without_angles.endpoint = false;
    without_angles.angles = None;
    without_angles.angle_column = None;
    without_angles.angle_unit = None;
    let to_come = planned.unwrap_or(0).min(MAX_VIEWS).saturating_sub(places[views - 1] + 1);
    let scan = Scan::of_contents(contents, input, &without_angles, to_come)?;
    let mut arrival = Arrival::of(&scan, views, planned, false)?;
    if whole > 2 * views + MAX_LATE_ANGLES {
        arrival.held_up_by =
            Some("the file has no angles for its later views yet; give `range` and `planned`".into());
    }
    Ok((scan, arrival))
}
