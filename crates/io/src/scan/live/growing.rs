//! A folder that gains files, or an HDF5 file that a SWMR writer has open.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::sync::lock;
use sinoray_core::{Error, Layout, Result};

use super::ready_files::ReadyFiles;
use super::whole_frames::{WholeReferences, WholeViews};
use super::{Arrival, ended, frames_of_views, so_far};
use crate::scan::angles::read_stored;
use crate::scan::contents::Contents;
use crate::scan::role::{ByRole, Role};
use crate::scan::series::names::role_of;
use crate::scan::{Scan, ScanOptions, detect};

/// A frame that has not become whole in this time is named, since it holds up all later ones.
const SUSPICIOUS: Duration = Duration::from_secs(3);

/// A scan on disk that may still be growing.
pub struct GrowingScan {
    input: PathBuf,
    planned: Option<usize>,
    seen: Mutex<Seen>,
}

/// What earlier looks found.
#[derive(Default)]
struct Seen {
    files: ReadyFiles,
    views: WholeViews,
    references: ByRole<WholeReferences>,
    /// What an HDF5 file was last seen to plan. Just before its end, it looks like one that plans nothing.
    planned: Option<usize>,
    last: Option<Arrival>,
}

impl GrowingScan {
    /// The input need not exist yet. `planned` is how many views it will have.
    pub fn new(input: &Path, planned: Option<usize>) -> Self {
        Self { input: input.into(), planned, seen: Mutex::default() }
    }

    /// The scan as far as it has come. An error may only mean that too little is there yet.
    pub fn look(&self, options: &ScanOptions) -> Result<(Scan, Arrival)> {
        let seen = &mut *lock(&self.seen);
        let contents = self.open(options, seen)?;
        let (scan, mut arrival) = if contents.series.is_some() || contents.places.is_some() {
            self.of_series(contents, options, seen)?
        } else if contents.outlook.is_left_open {
            self.of_unfinished_file(contents, options, seen)?
        } else {
            self.of_closed_file(contents, options, seen)?
        };
        if let Some(last) = &seen.last {
            arrival.number = last.number + usize::from(2 * arrival.views < last.views);
        }
        if !arrival.is_complete && seen.views.doubted_for() >= SUSPICIOUS {
            let advice = "if it is lost, leave it out with `skip_views`";
            arrival.held_up_by = Some(format!("view {} is blank or half written; {advice}", arrival.views));
        } else if let Some(path) = seen.files.broken_for(SUSPICIOUS).filter(|_| !arrival.is_complete) {
            arrival.held_up_by =
                Some(format!("{} is not whole; if it is lost, move it away", path.display()));
        }
        seen.last = Some(arrival.clone());
        Ok((scan, arrival))
    }

    fn open(&self, options: &ScanOptions, seen: &Seen) -> Result<Contents> {
        let is_ready = |path: &Path| seen.files.has_whole_frames(path);
        detect::open_scan(&self.input, options.dataset.as_deref(), options.memory, &is_ready)
    }

    /// Nothing but the plan tells that a series of files has ended.
    fn of_series(
        &self,
        mut contents: Contents,
        options: &ScanOptions,
        seen: &mut Seen,
    ) -> Result<(Scan, Arrival)> {
        let planned = match (self.planned.or(contents.outlook.planned_views), &options.angles) {
            (None, Some(path)) => Some(read_stored(path, options.angle_column.as_deref())?.values.len()),
            (planned, _) => planned,
        };
        let whole = self.whole_views(&contents, options, planned, seen)?;
        let has_whole_references = keep_whole_references(&mut contents, seen);
        let taken = contents.places.as_ref().map_or(whole, |places| places[places.len() - 1] + 1);
        let has_all_views =
            whole == frames_of_views(&contents).len() && planned.is_some_and(|planned| taken >= planned);
        if has_all_views && has_whole_references {
            ended(contents, &self.input, options)
        } else {
            so_far(contents, &self.input, options, whole, self.planned)
        }
    }

    fn of_unfinished_file(
        &self,
        mut contents: Contents,
        options: &ScanOptions,
        seen: &mut Seen,
    ) -> Result<(Scan, Arrival)> {
        let whole = self.whole_views(&contents, options, self.planned.or(seen.planned), seen)?;
        keep_whole_references(&mut contents, seen);
        // Space that is reserved for more than the frame being written is a plan too.
        let stored = frames_of_views(&contents).len();
        let reserved = Some(stored).filter(|_| stored > whole + 1 && options.angles.is_none());
        let (scan, mut arrival) = so_far(contents, &self.input, options, whole, self.planned)?;
        seen.planned.take_if(|planned| *planned < arrival.views);
        seen.planned = arrival.planned.or(reserved).or(seen.planned);
        arrival.planned = seen.planned;
        Ok((scan, arrival))
    }

    /// One that was cut short keeps the angles that were planned, and does not count as complete.
    fn of_closed_file(
        &self,
        contents: Contents,
        options: &ScanOptions,
        seen: &mut Seen,
    ) -> Result<(Scan, Arrival)> {
        if !contents.files.iter().all(|file| seen.files.is_at_rest(file)) {
            return Err(Error::file(&self.input, "it is being written"));
        }
        let fault = match ended(contents, &self.input, options) {
            Ok((scan, arrival)) if self.planned.is_none_or(|planned| arrival.views >= planned) => {
                seen.planned = None;
                return Ok((scan, arrival));
            }
            outcome => outcome.err(),
        };
        let (scan, mut arrival) = match self.of_unfinished_file(self.open(options, seen)?, options, seen) {
            Ok(so_far) => so_far,
            Err(error) => return Err(fault.unwrap_or(error)),
        };
        arrival.held_up_by = Some("the file was closed before all its views were written".into());
        Ok((scan, arrival))
    }

    fn whole_views(
        &self,
        contents: &Contents,
        options: &ScanOptions,
        planned: Option<usize>,
        seen: &mut Seen,
    ) -> Result<usize> {
        check_has_views(contents, &self.input, options)?;
        let frames = frames_of_views(contents);
        let mut views = Vec::from_iter(frames.iter().map(|&frame| Some((&*contents.frames, frame))));
        let selected = options.views.indices(planned.unwrap_or(0).clamp(frames.len(), MAX_VIEWS));
        for (place, view) in selected.into_iter().enumerate() {
            if view < views.len() && options.skip_views.iter().any(|skipped| skipped.contains(&place)) {
                views[view] = None;
            }
        }
        Ok(seen.views.count(&views))
    }
}

/// Leaves out a flat or a dark that is being written, and says whether there was none.
fn keep_whole_references(contents: &mut Contents, seen: &mut Seen) -> bool {
    let mut are_whole = true;
    for role in Role::ALL {
        if let Ok(frames) = &mut contents.references[role] {
            let whole = seen.references[role].count(&frames.stacks(), role);
            are_whole &= whole == frames.len();
            frames.truncate(whole);
        }
    }
    are_whole
}

fn check_has_views(contents: &Contents, input: &Path, options: &ScanOptions) -> Result<()> {
    // Until there are more views than that, the flats or the darks pass for them.
    let is_named_as_references =
        contents.series.as_ref().is_some_and(|series| role_of(series.first()).is_some());
    let has_flats = contents.has_references(Role::Flat) || options.flats.is_some();
    if (is_named_as_references && !has_flats) || (contents.series.is_some() && contents.dimensions == 2) {
        return Err(Error::file(input, "too few views have arrived yet"));
    }
    if options.layout.or(contents.layout) == Some(Layout::Sinograms) {
        return Err(Error::file(input, "it holds sinograms, and only projections can be followed"));
    }
    Ok(())
}
