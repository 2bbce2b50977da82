//! Writing the slices of a pyramid, and moving it to its place.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use sinoray_core::sync::lock;
use sinoray_core::{Error, Result};

use super::chunks::{ChunkFiles, FileId, Place};
use super::metadata::{self, DisplayWindow};
use super::pyramid::{halved, joined};
use crate::disk::{beside, copy_permissions, create_folder, folder_of, rename, sync_folder};
use crate::format::frames::Frames;
use crate::format::samples::{Aligned, to_f64};
use crate::format::zarr;
use crate::output::driver::{Pace, ReadRows, Store};
use crate::output::work_paths::WorkPaths;
use crate::picture::{display_window, percentiles};
use crate::record::Description;

/// The display window comes from so many slices, of the first level that has at most so many pixels in each.
const WINDOW_SLICES: usize = 16;
const WINDOW_PIXELS: usize = 1 << 16;

pub(super) struct ZarrStore {
    paths: WorkPaths,
    description: Description,
    files: ChunkFiles,
    /// Halved slices that wait for their neighbour, by the place of their mean.
    waiting: Mutex<HashMap<Place, Vec<f32>>>,
    unsynced: Mutex<HashSet<FileId>>,
    /// The values, if an earlier run was stopped after it had begun to compress them.
    completed: Option<Arc<dyn Frames>>,
}

fn remove_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).map_err(|error| Error::io(folder, error))
    } else {
        Ok(())
    }
}

impl ZarrStore {
    pub fn open(paths: &WorkPaths, description: &Description, done: usize) -> Result<Self> {
        let root = &paths.partial;
        let mut store = Self {
            paths: paths.clone(),
            description: description.clone(),
            files: ChunkFiles::new(root, description),
            waiting: Mutex::default(),
            unsynced: Mutex::default(),
            completed: None,
        };
        if done == 0 {
            remove_folder(root)?;
            create_folder(root)?;
            // The successor of a private volume is private before it holds any values.
            copy_permissions(&paths.target, root);
            metadata::write_arrays(root, description, &store.files)?;
        } else if done == description.shape[0] && zarr::attributes(root).is_some() {
            store.complete_files(&mut |_, _| Ok(()))?;
            store.completed = Some(zarr::open(root)?.frames);
        } else {
            store.resume(done)?;
        }
        Ok(store)
    }

    /// Checks the finished slices, and halves those again whose neighbour is still to come.
    fn resume(&self, done: usize) -> Result<()> {
        let next = self.files.place_of(done);
        let finished = |file: &FileId| match file.time.cmp(&next.time) {
            std::cmp::Ordering::Less => self.files.levels[file.level].shape[0],
            std::cmp::Ordering::Equal => next.slice >> file.level,
            std::cmp::Ordering::Greater => 0,
        };
        if let Some(lost) = self.files.all().find(|file| !self.files.holds(*file, finished(file))) {
            let cause = "this finished part is missing or damaged; start again with `overwrite=true`";
            return Err(Error::file(&self.files.plain_path(lost), cause));
        }
        for level in (0..self.files.levels.len()).filter(|level| next.slice >> level & 1 == 1) {
            let alone = Place { level, slice: (next.slice >> level) - 1, ..next };
            self.pass_on(alone, &self.files.read_slice(alone)?)?;
        }
        Ok(())
    }

    fn write_slice(&self, place: Place, slice: &[u8]) -> Result<()> {
        let written = self.files.write(place, slice)?;
        lock(&self.unsynced).extend(written);
        self.pass_on(place, slice)
    }

    /// Of two neighbouring slices, the later to arrive writes their mean to the next level.
    fn pass_on(&self, place: Place, slice: &[u8]) -> Result<()> {
        if place.level + 1 == self.files.levels.len() {
            return Ok(());
        }
        let [depth, _, columns] = self.files.levels[place.level].shape;
        let sample_type = self.description.sample_type;
        let own = halved(slice, columns, sample_type);
        let coarser = Place { level: place.level + 1, slice: place.slice / 2, ..place };
        if place.slice ^ 1 >= depth {
            return self.write_slice(coarser, &joined(&own, &own, sample_type));
        }
        let mut waiting = lock(&self.waiting);
        let Some(other) = waiting.remove(&coarser) else {
            waiting.insert(coarser, own);
            return Ok(());
        };
        drop(waiting);
        self.write_slice(coarser, &joined(&own, &other, sample_type))
    }

    fn display_window(&self) -> Result<DisplayWindow> {
        let levels = &self.files.levels;
        let level = levels.iter().position(|level| level.shape[1] * level.shape[2] <= WINDOW_PIXELS);
        let level = level.unwrap_or(levels.len() - 1);
        let depth = levels[level].shape[0];
        let all = depth * self.description.time_points().unwrap_or(1);
        let mut values = Vec::new();
        for number in
            (0..all.min(WINDOW_SLICES)).map(|index| (2 * index + 1) * all / (2 * all.min(WINDOW_SLICES)))
        {
            let slice =
                self.files.read_slice(Place { level, time: number / depth, slice: number % depth })?;
            let numbers = to_f64(&slice, self.description.sample_type);
            values.extend(
                numbers.iter().step_by(numbers.len().div_ceil(WINDOW_PIXELS)).map(|&number| number as f32),
            );
        }
        let shown = display_window(values.iter().copied());
        let [least, greatest] = percentiles(values, [0.0, 1.0]).unwrap_or(shown);
        Ok(DisplayWindow { extremes: [least.min(shown[0]), greatest.max(shown[1])], shown })
    }

    fn complete_files(&self, pace: Pace<'_>) -> Result<()> {
        let files: Vec<_> = self.files.all().collect();
        let together = 4 * rayon::current_num_threads();
        for (round, some) in files.chunks(together).enumerate() {
            if self.files.is_compressed {
                pace(round * together, files.len())?;
            }
            some.par_iter().try_for_each(|&file| self.files.complete(file))?;
        }
        if self.files.is_compressed { pace(files.len(), files.len()) } else { Ok(()) }
    }
}

impl ReadRows for ZarrStore {
    fn read(&self, slice: usize, row: usize, into: &mut [u8]) -> Result<()> {
        let Some(frames) = &self.completed else { return self.files.read(slice, row, into) };
        // Each read unpacks whole chunks, so a slice's rows go together.
        for (slice, row, into) in self.files.cut_by_slice(slice, row, into) {
            let mut aligned = Aligned::new(into.len())?;
            frames.read(slice..slice + 1, row..row + into.len() / frames.row_bytes(), aligned.bytes())?;
            into.copy_from_slice(aligned.bytes());
        }
        Ok(())
    }
}

impl Store for ZarrStore {
    fn takes_partial_slices(&self) -> bool {
        false
    }

    fn write(&self, slice: usize, row: usize, bytes: &[u8]) -> Result<()> {
        assert_eq!(row, 0, "a pyramid is given whole slices");
        let mut slices = (slice..).zip(bytes.chunks(self.description.slice_bytes()));
        slices.try_for_each(|(slice, bytes)| self.write_slice(self.files.place_of(slice), bytes))
    }

    fn flush(&self) -> Result<()> {
        let unsynced = std::mem::take(&mut *lock(&self.unsynced));
        let paths: Vec<_> = unsynced.into_iter().map(|file| self.files.plain_path(file)).collect();
        for path in &paths {
            File::open(path).and_then(|file| file.sync_data()).map_err(|error| Error::io(path, error))?;
        }
        HashSet::<&Path>::from_iter(paths.iter().map(|path| folder_of(path)))
            .into_iter()
            .for_each(sync_folder);
        Ok(())
    }

    /// The group comes first, since its window is measured on files that are not yet compressed.
    fn pack(&self, pace: Pace<'_>) -> Result<()> {
        if self.completed.is_some() {
            return Ok(());
        }
        metadata::write_group(
            &self.paths.partial,
            &self.description,
            &self.files.levels,
            &self.display_window()?,
        )?;
        self.complete_files(pace)
    }

    /// One folder cannot replace another in one step, so the old one steps aside first.
    fn publish(&self, _: &Description) -> Result<()> {
        let WorkPaths { target, partial, .. } = &self.paths;
        let replaced = beside(partial, "replaced");
        if target.exists() {
            remove_folder(&replaced)?;
            rename(target, &replaced)?;
        }
        rename(partial, target)?;
        remove_folder(&replaced)
    }
}
