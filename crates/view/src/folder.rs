//! The folder below which the viewer may write.

use std::path::{Component, Path, PathBuf};

use sinoray::{Error, Result};

pub(crate) struct Folder(PathBuf);

impl Folder {
    /// The present working folder. A later change of that does not move it.
    pub fn working() -> Result<Self> {
        let here = Path::new(".");
        here.canonicalize().map(Self).map_err(|error| Error::io(here, error))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The whole path of an output, if it lies below the folder once links are followed. `option` is blamed otherwise.
    pub fn below(&self, given: &Path, option: &str) -> Result<PathBuf> {
        let whole = self.0.join(given);
        let is_plain = whole.components().all(|part| part != Component::ParentDir);
        // Collecting drops a final slash, with which a link that leads nowhere would pass for absent.
        let trimmed: PathBuf = whole.components().collect();
        let existing = trimmed.ancestors().find(|path| path.symlink_metadata().is_ok());
        let is_below = existing.is_some_and(|existing| match existing.canonicalize() {
            // Work files lie beside an output, so the folder itself cannot be one.
            Ok(real) => real.starts_with(&self.0) && (real != self.0 || existing != trimmed),
            Err(_) => false,
        });
        if is_plain && is_below {
            return Ok(whole);
        }
        let cause = format!("the viewer writes only below {}, where it was started", self.0.display());
        Err(Error::usage(option, cause))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_leads_out() {
        let above = tempfile::tempdir().unwrap();
        let above = above.path().canonicalize().unwrap();
        let folder = Folder(above.join("work"));
        std::fs::create_dir_all(folder.0.join("own")).unwrap();
        std::fs::create_dir(above.join("workshop")).unwrap();
        for (link, target) in [("out", ".."), ("nowhere", "../new"), ("here", "."), ("within", "own")] {
            symlink(target, folder.0.join(link)).unwrap();
        }
        let allowed = ["a.h5", "./a/", "new/deeper/a.tif", "within/a.h5", "here/a.h5", "own"];
        for path in allowed.map(PathBuf::from).into_iter().chain([folder.0.join("a.h5")]) {
            assert!(folder.below(&path, "output").is_ok(), "{path:?}");
        }
        let refused = [
            "",
            ".",
            "./",
            "../a.h5",
            "new/../../a.h5",
            "out/a.h5",
            "nowhere",
            "nowhere/",
            "nowhere/a",
            "here",
        ];
        for path in refused.map(PathBuf::from).into_iter().chain([above.join("workshop/a.h5")]) {
            assert!(folder.below(&path, "output").is_err(), "{path:?}");
        }
    }
}
