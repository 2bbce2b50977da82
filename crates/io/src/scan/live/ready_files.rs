//! Telling the files that a camera has finished from those that it is writing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::format::series_format_of;

/// A file is at rest once it has been seen not to change for this long.
const REST: Duration = Duration::from_millis(200);
/// One whose own time is this long ago is so at first sight.
const LONG_AGO: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ReadyFiles(RefCell<HashMap<PathBuf, Sighting>>);

struct Sighting {
    length: u64,
    modified: SystemTime,
    /// When it was first seen like this.
    since: Instant,
    /// Whether it holds all that its header describes, once that has been looked at.
    is_whole: Option<bool>,
}

impl ReadyFiles {
    pub fn is_at_rest(&self, path: &Path) -> bool {
        let Ok(metadata) = path.metadata() else { return false };
        let Ok(modified) = metadata.modified() else { return false };
        let present = || Sighting { length: metadata.len(), modified, since: Instant::now(), is_whole: None };
        let mut sightings = self.0.borrow_mut();
        let sighting = sightings.entry(path.into()).or_insert_with(present);
        if sighting.length != metadata.len() || sighting.modified != modified {
            *sighting = present();
            return false;
        }
        sighting.since.elapsed() >= REST || modified.elapsed().is_ok_and(|age| age >= LONG_AGO)
    }

    /// A file that has been at rest for this long, and still lacks some of what its header describes.
    pub fn broken_for(&self, time: Duration) -> Option<PathBuf> {
        let sightings = self.0.borrow();
        let is_broken = |(path, sighting): &(&PathBuf, &Sighting)| {
            sighting.is_whole == Some(false) && sighting.since.elapsed() >= time && path.exists()
        };
        sightings.iter().filter(is_broken).map(|(path, _)| path.clone()).min()
    }

    /// Whether a file is at rest, and as long as its header says.
    pub fn has_whole_frames(&self, path: &Path) -> bool {
        if !self.is_at_rest(path) {
            return false;
        }
        let mut sightings = self.0.borrow_mut();
        let sighting = sightings.get_mut(path).expect("it was just seen");
        if sighting.is_whole != Some(true) {
            // An HDF5 file with several stacks cannot be opened without the name of one. Its scan says so.
            let is_refused = |error| !matches!(error, sinoray_core::Error::Usage { .. });
            let opened = series_format_of(path).map(|format| format.open_series(&[path.into()], None));
            sighting.is_whole = Some(opened.is_some_and(|opened| !opened.is_err_and(is_refused)));
        }
        sighting.is_whole == Some(true)
    }
}
