//! Deciding from which slice on a claimed output is written.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::claim::{Claim, Existing};
use super::finished::{check_shards, stored_json};
use super::resume::RunState;
use super::writer::VolumeWriter;
use crate::disk::{copy_permissions, folder_of, remove_if_there, rename};
use crate::output::{Format, Loss};
use crate::record::{Description, Part, Storage};

/// The outcome of [`Destination::open`].
pub enum Opened {
    /// There are slices to write.
    Writer(Box<VolumeWriter>),
    /// An earlier run finished this very volume.
    Complete(Box<Description>),
}

/// An output that has been checked and locked. If it is dropped with no slice finished, it leaves
/// nothing behind.
pub struct Destination {
    claim: Claim,
    /// Given if the volume is to be written in parts.
    count_parts: Option<fn(&Description) -> NonZeroUsize>,
    storage: Option<Storage>,
}

impl Destination {
    /// Checks the path, which decides the [`Format`], before any work is done.
    pub fn claim(path: &Path, existing: Existing, inputs: &[PathBuf]) -> Result<Self> {
        Ok(Self { claim: Claim::of_volume(path, existing, inputs)?, count_parts: None, storage: None })
    }

    /// The same for one shard of the output, which touches no file of any other.
    pub fn claim_shard(path: &Path, part: Part, existing: Existing, inputs: &[PathBuf]) -> Result<Self> {
        Ok(Self { claim: Claim::of_shard(path, part, existing, inputs)?, count_parts: None, storage: None })
    }

    /// For work that cannot be resumed: its unfinished output is never kept.
    #[must_use]
    pub fn not_resumable(mut self) -> Self {
        self.claim.resumable = false;
        self
    }

    /// Has an HDF5 output written as a master file over parts, which threads can write at the same
    /// time. Other formats are refused.
    pub fn in_parts(mut self) -> Result<Self> {
        self.count_parts = self.claim.driver().part_files();
        if self.count_parts.is_none() {
            return Err(Error::usage("parts", "only an HDF5 output has parts; end `output` in .h5"));
        }
        Ok(self)
    }

    /// Has an HDF5 or Zarr output laid out like this. Other formats take only the default.
    pub fn stored_as(mut self, storage: Storage) -> Result<Self> {
        storage.check()?;
        self.claim.driver().check_storage(storage)?;
        self.storage = Some(storage);
        Ok(self)
    }

    /// The format that the path asks for.
    pub fn format(&self) -> Format {
        self.claim.format
    }

    /// A folder on the output's file system that can be written to.
    pub fn workplace(&self) -> &Path {
        folder_of(&self.claim.paths.partial)
    }

    /// The centre of the run that would be resumed, finished or not.
    #[doc(hidden)]
    pub fn earlier_center(&self) -> Option<f64> {
        let claim = &self.claim;
        let center = |description: &Description| description.parameters.get("center")?.as_f64();
        match (&claim.earlier, claim.existing) {
            (Some(earlier), _) => center(&earlier.description).filter(|_| earlier.done > 0),
            (None, Existing::Resume | Existing::ResumeOrOverwrite) => {
                let json = stored_json(&claim.paths.target, claim.driver(), claim.part)?;
                center(&Description::from_json(&json).ok()?)
            }
            (None, _) => None,
        }
    }

    /// Starts or resumes the volume. A resumed one keeps the window that it began with.
    pub fn open(mut self, mut description: Description) -> Result<Opened> {
        description.storage = self.storage.unwrap_or(description.storage);
        description.check()?;
        self.claim.driver().check_storage(description.storage)?;
        if self.count_parts.is_some() && description.storage.asks_for_chunks() {
            return Err(Error::usage(
                "parts",
                "they have no chunks; leave out either them, or `compress` and `chunks`",
            ));
        }
        if description.time_points.is_some()
            && (!self.format().has_time_axis() || description.shard.is_some())
        {
            return Err(Error::usage("series", "only a Zarr output without shards has a time axis"));
        }
        description.part_files = self.count_parts.map(|count| count(&description));
        let run = self.starting_point(description)?;
        let driver = self.claim.driver();
        // With every slice done, an earlier run was killed as it published, and the target may be half its own.
        if run.done < run.description.shape[0]
            && let Some(finished) = self.check_existing_output(&run)?
        {
            self.claim.keep_partial = false;
            return Ok(Opened::Complete(Box::new(finished)));
        }
        driver.check_no_foreign_files(&self.claim.paths.target, &run.description)?;
        if run.done == 0 {
            self.claim.keep_partial = false;
            self.claim.resume_file.restart(&run.description, run.replaces)?;
        }
        let store = driver.open(&self.claim.paths, &run.description, run.done)?;
        let writer = VolumeWriter::new(self.claim, store, run.description, run.done);
        Ok(Opened::Writer(Box::new(writer)))
    }

    /// Where an unfinished run of the same volume stopped, or else the start.
    fn starting_point(&mut self, description: Description) -> Result<RunState> {
        let may_overwrite = self.claim.existing.may_overwrite();
        let afresh = RunState { description, done: 0, replaces: may_overwrite };
        let Some(earlier) = self.claim.earlier.take() else { return Ok(afresh) };
        let differences = differences(&afresh.description, &earlier.description);
        if !differences.is_empty() {
            let would_lose_slices = earlier.done > 0 && !may_overwrite;
            return if would_lose_slices {
                Err(self.cannot_resume(&differences.join("; ")))
            } else {
                Ok(afresh)
            };
        }
        // Slices that were lost since are an error when the output is opened, unless it may start afresh.
        let can_go_on =
            || self.claim.driver().open(&self.claim.paths, &earlier.description, earlier.done).is_ok();
        let has_slices = earlier.done > 0 && (!may_overwrite || can_go_on());
        let replaces = may_overwrite || earlier.replaces;
        Ok(RunState { replaces, ..if has_slices { earlier } else { afresh } })
    }

    /// Refuses an output at the target that the run may not replace. If that is this very volume,
    /// so that there is nothing to do, it gives its record.
    fn check_existing_output(&self, run: &RunState) -> Result<Option<Description>> {
        let claim = &self.claim;
        if claim.existing == Existing::Overwrite
            || !claim.driver().is_occupied(&claim.paths.target, claim.part)
        {
            return Ok(None);
        }
        match self.finished_as(&run.description) {
            Ok(finished) if run.done == 0 => Ok(Some(finished)),
            Err(cause) if !run.replaces => Err(self.cannot_resume(&cause)),
            Ok(_) | Err(_) => Ok(None),
        }
    }

    /// The record of the finished output, if it is this volume; otherwise why not.
    fn finished_as(&self, description: &Description) -> Result<Description, String> {
        let driver = self.claim.driver();
        let target = &self.claim.paths.target;
        if self.claim.part.is_none() && check_shards(target, driver).is_err() {
            return Err("it holds shards that are incomplete or differ; sinoray merge says which".into());
        }
        let json =
            stored_json(target, driver, self.claim.part).ok_or("it exists, and sinoray did not write it")?;
        let finished = Description::from_json(&json)?;
        match driver.find_loss(target, &finished) {
            Some(Loss::File(name)) => return Err(format!("{name} is missing or damaged")),
            Some(Loss::Values) => return Err("some of its values are missing".into()),
            None => {}
        }
        let differences = differences(description, &finished);
        if differences.is_empty() { Ok(finished) } else { Err(differences.join("; ")) }
    }

    fn cannot_resume(&self, cause: &str) -> Error {
        let cause = format!("it cannot be resumed: {cause}. Start again with `overwrite=true`");
        Error::file(&self.claim.paths.target, cause)
    }

    /// Has the whole output written in one go, in place of any unfinished one.
    pub(super) fn write_at_once(mut self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.claim.keep_partial = false;
        let paths = &self.claim.paths;
        // An earlier run's count must not be taken for that of the new partial file.
        self.claim.resume_file.clear()?;
        remove_if_there(&paths.partial)?;
        write(&paths.partial)?;
        copy_permissions(&paths.target, &paths.partial);
        self.claim.driver().make_way(&paths.target)?;
        rename(&paths.partial, &paths.target)
    }
}

/// How an earlier run differs in its values, or in how it stores them. Shards may differ in the latter.
fn differences(now: &Description, earlier: &Description) -> Vec<String> {
    let mut differences = now.differences(earlier);
    if now.storage != earlier.storage {
        differences.push("it was written with another `compress`, `chunks` or `zarr_version`".into());
    }
    match (earlier.part_files, now.part_files) {
        (Some(_), None) => differences.push("it was written with `parts=true`".into()),
        (None, Some(_)) => differences.push("it was written without `parts`".into()),
        _ => {}
    }
    differences
}
