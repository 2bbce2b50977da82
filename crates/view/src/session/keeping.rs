//! The command, the configuration and the volume of some settings.

use std::path::PathBuf;

use sinoray::files::{Shifts, SideFile};
use sinoray::{Error, Result};

use super::Session;
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::{budgets, unfinished};

impl Session {
    pub fn command(&self, settings: &Settings) -> Result<String> {
        self.check_recon_can_repeat(settings)?;
        self.start.command(self.tunable_scans()?.path(), settings)
    }

    pub fn save_config(&self, settings: &Settings, path: &str, overwrite: bool) -> Result<PathBuf> {
        self.check_recon_can_repeat(settings)?;
        let path = self.folder.below(path.as_ref(), "config")?;
        let options = self.start.options(settings)?.starting_from(self.folder.path());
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

    fn check_recon_can_repeat(&self, settings: &Settings) -> Result<()> {
        let options = self.start.options(settings)?;
        let latest = self.tunable_scans()?.latest();
        latest.map_or(Ok(()), |snapshot| unfinished::check_range_is_filled(&snapshot, &options))
    }
}
