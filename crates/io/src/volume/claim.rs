//! The right to write one output: the checks before any work, the lock, and the cleaning up.

use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::inputs::{check_none_is_an_input, check_not_an_input};
use super::resume::{ResumeFile, RunState};
use crate::disk::{
    already_exists, create_folder, folder_of, name_is_taken, names_in, remove_if_there, without_detours,
};
use crate::output::{Format, VolumeFormat, WorkPaths};
use crate::record::{Description, Part, read_json};

/// What to do about an output, finished or not, that is there already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// Fail.
    #[default]
    Refuse,
    /// Start afresh. A finished output stays whole until the new one is.
    Overwrite,
    /// Keep the finished slices of an earlier run with the same input and parameters.
    Resume,
    /// Resume if there is such a run, and otherwise overwrite.
    ResumeOrOverwrite,
}

impl Existing {
    /// What the options `resume` and `overwrite` ask for.
    #[doc(hidden)]
    pub fn from_flags(resume: bool, overwrite: bool) -> Self {
        match (resume, overwrite) {
            (false, false) => Self::Refuse,
            (false, true) => Self::Overwrite,
            (true, false) => Self::Resume,
            (true, true) => Self::ResumeOrOverwrite,
        }
    }

    pub(super) fn may_overwrite(self) -> bool {
        match self {
            Self::Overwrite | Self::ResumeOrOverwrite => true,
            Self::Refuse | Self::Resume => false,
        }
    }
}

/// A link to an output is written through, not replaced. A final slash is dropped.
pub(super) fn through_link(path: &Path) -> PathBuf {
    let path = without_detours(path);
    if path.is_symlink()
        && let Ok(real) = path.canonicalize()
    {
        return real;
    }
    path
}

/// A locked output. Dropping it removes the unfinished files, unless `keep_partial` is set.
pub(super) struct Claim {
    pub format: Format,
    pub paths: WorkPaths,
    /// Which shard this is, if it is written within the whole output.
    pub part: Option<Part>,
    /// If it is a shard that is a volume of its own, the output that it will be merged into.
    merged_output: Option<PathBuf>,
    pub existing: Existing,
    pub resume_file: ResumeFile,
    /// The run that this one may go on from.
    pub earlier: Option<RunState>,
    /// Whether the partial output holds work worth resuming.
    pub keep_partial: bool,
    pub resumable: bool,
}

impl Claim {
    pub fn of_volume(path: &Path, existing: Existing, inputs: &[PathBuf]) -> Result<Self> {
        Self::new(path, None, existing, inputs)
    }

    pub fn of_shard(path: &Path, part: Part, existing: Existing, inputs: &[PathBuf]) -> Result<Self> {
        let sharding = Format::of(path)?.driver().sharding();
        check_not_an_input(path, inputs)?;
        let output = through_link(path);
        let present = sharding.present(&output);
        if let Some(other) = present.iter().find(|other| other.count() != part.count()) {
            return Err(other_shard_count(&sharding.folder(&output), part, other.count()));
        }
        if sharding.is_in_place() {
            return Self::new(path, Some(part), existing, inputs);
        }
        // A resumed shard expects a merged output only if there are signs of an earlier sharded run.
        let may_exist = match existing {
            Existing::Refuse => false,
            Existing::Resume => !present.is_empty() || sharding.is_linked_volume(&output),
            Existing::Overwrite | Existing::ResumeOrOverwrite => true,
        };
        if !may_exist && name_is_taken(&output) {
            return Err(already_exists(path));
        }
        let mut claim = Self::of_volume(&sharding.target(&output, part), existing, inputs)?;
        claim.merged_output = Some(output);
        Ok(claim)
    }

    fn new(path: &Path, part: Option<Part>, existing: Existing, inputs: &[PathBuf]) -> Result<Self> {
        let format = Format::of(path)?;
        let driver = format.driver();
        let paths = WorkPaths::new(&through_link(path), driver, part);
        check_kind_of_file(path, &paths.target, driver)?;
        check_none_is_an_input(&touched_paths(&paths, driver), inputs)?;
        if existing == Existing::Refuse && driver.is_occupied(&paths.target, part) {
            return Err(already_exists(path));
        }
        if !existing.may_overwrite() && paths.partial.exists() && !paths.resume.exists() {
            let cause = "it is in the way, and has no resume record; start again with `overwrite=true`";
            return Err(Error::file(&paths.partial, cause));
        }

        create_folder(folder_of(&paths.partial))?;
        let resume_file = ResumeFile::lock(&paths.resume)?;
        let mut earlier = match resume_file.read() {
            Ok(earlier) => earlier,
            Err(_) if existing.may_overwrite() => None,
            Err(error) => return Err(error),
        };
        // A run that was killed just after it published leaves its count, but no slices to go on from.
        if let Some(earlier) = &mut earlier
            && !paths.partial.exists()
        {
            earlier.done = 0;
        }
        // Until a new run really starts, an earlier one's slices are safe from its mistakes.
        let keep_partial = earlier.as_ref().is_some_and(|earlier| earlier.done > 0);
        if keep_partial && existing == Existing::Refuse {
            let cause = "an earlier run left it unfinished; go on with `resume=true`, or start again \
                         with `overwrite=true`";
            return Err(Error::file(path, cause));
        }
        let goes_on_replacing = keep_partial && earlier.as_ref().is_some_and(|earlier| earlier.replaces);
        // Such a run was killed as it published, and may have moved its parts already.
        let has_all_slices =
            earlier.as_ref().is_some_and(|earlier| earlier.done == earlier.description.shape[0]);
        let claim = Self {
            format,
            paths,
            part,
            merged_output: None,
            existing,
            resume_file,
            earlier: if existing == Existing::Overwrite { None } else { earlier },
            keep_partial,
            resumable: true,
        };
        if !existing.may_overwrite() && !goes_on_replacing {
            claim.check_no_foreign_sidecar()?;
            if !has_all_slices {
                check_no_stray_parts(&claim.paths.target, driver)?;
            }
        }
        Ok(claim)
    }

    fn check_no_foreign_sidecar(&self) -> Result<()> {
        let Some(sidecar) = self.driver().sidecar(&self.paths.target) else { return Ok(()) };
        let is_record = read_json(&sidecar).is_some_and(|json| Description::from_json(&json).is_ok());
        if sidecar.exists() && !is_record {
            let cause = "the volume's metadata would replace it; allow that with `overwrite=true`";
            return Err(Error::file(&sidecar, cause));
        }
        Ok(())
    }

    pub fn driver(&self) -> &'static dyn VolumeFormat {
        self.format.driver()
    }

    /// A merged volume that refers to its shards would mix a new one with the old ones, so it goes
    /// until they are merged again.
    pub fn remove_linked_volume(&self) -> Result<()> {
        match &self.merged_output {
            Some(output) if self.driver().sharding().is_linked_volume(output) => remove_if_there(output),
            _ => Ok(()),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.keep_partial {
            self.driver().discard(&self.paths.partial);
            let _ = self.resume_file.remove();
        }
    }
}

/// Parts without their master may be those of one that was renamed.
pub(super) fn check_no_stray_parts(target: &Path, driver: &dyn VolumeFormat) -> Result<()> {
    match driver.stray_parts(target) {
        Some(folder) => {
            Err(Error::file(&folder, "it holds another volume's parts; remove them with `overwrite=true`"))
        }
        None => Ok(()),
    }
}

fn other_shard_count(folder: &Path, part: Part, others: usize) -> Error {
    let cause = format!(
        "it holds shards of {others}, and this is shard {} of {}. To go on with them, submit all {others} \
         again or give `shard=I/{others}`; to start afresh, remove it",
        part.index(),
        part.count()
    );
    Error::file(folder, cause)
}

/// Refuses a file where a folder is wanted, and anything but a file where a file is. The error
/// names the path as it was `given`.
fn check_kind_of_file(given: &Path, target: &Path, driver: &dyn VolumeFormat) -> Result<()> {
    let Ok(metadata) = target.metadata() else { return Ok(()) };
    if driver.is_folder() && !metadata.is_dir() {
        return Err(Error::file(given, "it is a file, not a folder"));
    }
    if !driver.is_folder() && !metadata.is_file() {
        return Err(Error::file(given, "it is not a regular file"));
    }
    Ok(())
}

/// All that a run may write, replace or remove, but for files that do not exist yet within a folder.
fn touched_paths(paths: &WorkPaths, driver: &dyn VolumeFormat) -> Vec<PathBuf> {
    let mut touched = vec![paths.target.clone(), paths.partial.clone(), paths.resume.clone()];
    touched.extend(driver.sidecar(&paths.target));
    touched.extend(driver.sidecar(&paths.partial));
    touched.extend(driver.own_files(&paths.target));
    touched.extend(driver.own_files(&paths.partial));
    touched.extend(names_in(&paths.partial).into_iter().map(|name| paths.partial.join(name)));
    touched
}
