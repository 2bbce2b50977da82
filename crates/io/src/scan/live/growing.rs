//! A folder that gains files, or an HDF5 file that a SWMR writer has open.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sinoray_core::sync::lock;
use sinoray_core::{Error, Layout, Result};

use super::ready_files::ReadyFiles;
use super::whole_frames::WholeFrames;
use super::{Arrival, ended, frames_of_views, so_far};
use crate::scan::contents::Contents;
use crate::scan::role::{ByRole, Role};
use crate::scan::series::names::role_of;
use crate::scan::{Scan, ScanOptions, detect};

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
    views: WholeFrames,
    references: ByRole<WholeFrames>,
    /// What an HDF5 file was last seen to plan. Just before its end, it looks like one that plans nothing.
    planned: Option<usize>,
}

impl GrowingScan {
    /// The input need not exist yet. `planned` is how many views it will have.
    pub fn new(input: &Path, planned: Option<usize>) -> Self {
        Self { input: input.into(), planned, seen: Mutex::default() }
    }

    /// The scan as far as it has come. An error may only mean that too little is there yet.
    pub fn look(&self, options: &ScanOptions) -> Result<(Scan, Arrival)> {
        let input = &*self.input;
        let seen = &mut *lock(&self.seen);
        let is_ready = |path: &Path| seen.files.has_whole_frames(path);
        let mut contents = detect::open_scan(input, options.dataset.as_deref(), options.memory, &is_ready)?;
        let is_series = contents.series.is_some() || contents.places.is_some();
        if !is_series && !contents.outlook.is_left_open {
            if !contents.files.iter().all(|file| seen.files.is_at_rest(file)) {
                return Err(Error::file(input, "it is being written"));
            }
            seen.planned = None;
            return ended(contents, input, options);
        }
        check_has_views(&contents, input, options)?;

        for role in Role::ALL {
            if let Ok(frames) = &mut contents.references[role] {
                frames.truncate(seen.references[role].count(&frames.stacks()));
            }
        }
        let frames = frames_of_views(&contents);
        let whole = seen.views.count(&Vec::from_iter(frames.iter().map(|&frame| (&*contents.frames, frame))));
        if !is_series {
            // Space that is reserved for more than the frame being written is a plan too.
            let reserved = Some(frames.len()).filter(|&views| views > whole + 1 && options.angles.is_none());
            let (scan, mut arrival) = so_far(contents, input, options, whole, self.planned)?;
            seen.planned.take_if(|planned| *planned < arrival.views);
            seen.planned = arrival.planned.or(reserved).or(seen.planned);
            arrival.planned = seen.planned;
            return Ok((scan, arrival));
        }
        if whole < frames.len() {
            return so_far(contents, input, options, whole, self.planned);
        }
        let taken = contents.places.as_ref().map_or(whole, |places| places[places.len() - 1] + 1);
        match self.planned_views(&contents, options)? {
            Some(planned) if taken >= planned => ended(contents, input, options),
            _ => so_far(contents, input, options, whole, self.planned),
        }
    }

    /// Nothing else tells that a series of files has ended.
    fn planned_views(&self, contents: &Contents, options: &ScanOptions) -> Result<Option<usize>> {
        Ok(match (self.planned.or(contents.outlook.planned_views), &options.angles) {
            (None, Some(path)) => {
                Some(crate::scan::angles::read_stored(path, options.angle_column.as_deref())?.values.len())
            }
            (planned, _) => planned,
        })
    }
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
