//! A small file that is written beside a run, such as a report.

use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result};

use super::check_not_an_input;
use crate::disk::{already_exists, create_folder, folder_of, name_is_taken, without_detours, write_whole};

/// A path that may be written.
pub struct SideFile(PathBuf);

impl SideFile {
    /// Refuses an input, a folder, and without `overwrite` any file.
    pub fn claim(path: &Path, overwrite: bool, inputs: &[PathBuf]) -> Result<Self> {
        check_not_an_input(path, inputs)?;
        let direct = without_detours(path);
        if direct.is_dir() {
            return Err(Error::file(path, "it is a folder; name a file"));
        }
        if name_is_taken(&direct) && !overwrite {
            return Err(already_exists(path));
        }
        Ok(Self(direct))
    }

    /// The file is whole or absent.
    pub fn write(&self, text: &str) -> Result<()> {
        create_folder(folder_of(&self.0))?;
        write_whole(&self.0, text.as_bytes())
    }
}
