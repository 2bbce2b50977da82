//! The file that `save_shifts` asks for.

use std::path::Path;

use sinoray_io::text::shifts;
use sinoray_io::{Existing, SideFile};

use super::setup::Setup;
use crate::estimates::of_all_views;
use crate::recipe::OutputRecipe;
use crate::{Error, Result};

/// A file with its text, unless there is nothing to write.
#[derive(Default)]
pub(super) struct SavedShifts(Option<(SideFile, String)>);

impl SavedShifts {
    /// For the shifts that a volume is made with.
    pub fn claim(setup: &Setup<'_>, output: &OutputRecipe) -> Result<Self> {
        let Some(path) = &output.shifts else { return Ok(Self::default()) };
        if *path == output.path || Some(path) == output.preview.as_ref() {
            return Err(Error::usage("save_shifts", "it names another output; give it a file of its own"));
        }
        let overwrite = matches!(output.existing, Existing::Overwrite | Existing::ResumeOrOverwrite);
        Self::of(setup.recipe.prepare.shifts().unwrap_or_default(), setup, path, overwrite)
    }

    /// It has a line for every view of the scan, so that it serves any choice of views.
    pub fn of(of_used_views: &[[f64; 2]], setup: &Setup<'_>, path: &Path, overwrite: bool) -> Result<Self> {
        let all = of_all_views(of_used_views, setup.scan.stored_views());
        // Another shard, or the run that is resumed, may have written it.
        if path.is_file() && shifts::read(path).is_ok_and(|saved| saved == all) {
            return Ok(Self::default());
        }
        Ok(Self(Some((SideFile::claim(path, overwrite, &setup.inputs)?, shifts::to_text(&all)))))
    }

    pub fn write(self) -> Result<()> {
        self.0.map_or(Ok(()), |(file, text)| file.write(&text))
    }
}
