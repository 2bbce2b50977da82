//! The command, the configuration and the volume of some settings.

use std::path::PathBuf;

use sinoray::files::{Options, Shifts, SideFile};
use sinoray::{Error, Result};

use super::Session;
use crate::refusal::Refusal;
use crate::settings::{self, Settings};
use crate::{budgets, unfinished};

impl Session {
    pub fn command(&self, settings: &Settings) -> Result<String> {
        let options = self.options_for_recon(settings)?;
        settings::command(self.tunable_scans()?.path(), &options, settings)
    }

    pub fn save_config(&self, settings: &Settings, path: &str, overwrite: bool) -> Result<PathBuf> {
        let options = self.options_for_recon(settings)?.starting_from(self.folder.path());
        let path = self.folder.below(path.as_ref(), "config")?;
        let mut inputs =
            self.tunable_scans()?.latest().map_or(Vec::new(), |latest| latest.open.scan().files().to_vec());
        if let Some(Shifts::File(shifts)) = &self.start.options.shifts {
            inputs.push(shifts.clone());
        }
        let text = options.to_config(path.parent())?;
        SideFile::claim(&path, overwrite, &inputs)?.write(&text)?;
        Ok(path)
    }

    pub fn start_volume(&self, settings: &Settings, overwrite: bool, resume: bool) -> Result<(), Refusal> {
        let given = self.start.options(settings)?;
        let output =
            given.output.as_deref().ok_or_else(|| Error::usage("output", "give the volume a name"))?;
        let mut options = budgets::one_share(&given, self.folder.path());
        options.output = Some(self.folder.below(output, "output")?);
        options.overwrite = Some(overwrite);
        options.resume = Some(resume);
        let snapshot =
            self.tunable_scans()?.read_with(&budgets::for_pictures(&given, self.folder.path()), true)?;
        unfinished::check_has_arrived(&snapshot, &options)?;
        Ok(self.job.start(&output.display().to_string(), move |watcher| {
            Ok(snapshot.open.write(&options, watcher)?)
        })?)
    }

    /// The options of some settings, unless `recon` would make another volume with them.
    fn options_for_recon(&self, settings: &Settings) -> Result<Options> {
        let options = self.start.options(settings)?;
        if let Some(snapshot) = self.tunable_scans()?.latest() {
            unfinished::check_range_is_filled(&snapshot, &options)?;
        }
        Ok(options)
    }
}
