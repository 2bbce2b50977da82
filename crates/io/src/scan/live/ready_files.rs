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
    /// Whether it has been found to hold all that its header describes.
    is_whole: bool,
}

impl ReadyFiles {
    pub fn is_at_rest(&self, path: &Path) -> bool {
        let Ok(metadata) = path.metadata() else { return false };
        let Ok(modified) = metadata.modified() else { return false };
        let present =
            || Sighting { length: metadata.len(), modified, since: Instant::now(), is_whole: false };
        let mut sightings = self.0.borrow_mut();
        let sighting = sightings.entry(path.into()).or_insert_with(present);
        if sighting.length != metadata.len() || sighting.modified != modified {
            *sighting = present();
            return false;
        }
        sighting.since.elapsed() >= REST || modified.elapsed().is_ok_and(|age| age >= LONG_AGO)
    }

    /// Whether a file is at rest, and as long as its header says.
    pub fn has_whole_frames(&self, path: &Path) -> bool {
        if !self.is_at_rest(path) {
            return false;
        }
        let mut sightings = self.0.borrow_mut();
        let sighting = sightings.get_mut(path).expect("it was just seen");
        if !sighting.is_whole {
            // An HDF5 file with several stacks cannot be opened without the name of one. Its scan says so.
            let is_refused = |error| !matches!(error, sinoray_core::Error::Usage { .. });
            let opened = series_format_of(path).map(|format| format.open_series(&[path.into()], None));
            sighting.is_whole = opened.is_some_and(|opened| !opened.is_err_and(is_refused));
        }
        sighting.is_whole
    }
}
