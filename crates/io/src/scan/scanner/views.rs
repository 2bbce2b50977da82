//! The numbered TIFF files that a scanner's settings describe.

use std::path::{Path, PathBuf};

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Error, Layout, Remark, Result, WarningCode};

use crate::disk::{has_extension, names_in};
use crate::format::frames::SeriesFormat;
use crate::format::tiff::TiffFrames;
use crate::scan::contents::Contents;
use crate::scan::series::listing::IsReady;
use crate::scan::settings::Settings;

/// Previews lie among the views, and have shorter numbers or none.
const LEAST_DIGITS: usize = 4;

pub(super) struct Views {
    /// Each file, after its place in the scan.
    files: Vec<(usize, PathBuf)>,
    /// As many as the settings state.
    pub count: usize,
}

impl Views {
    /// The files of the first prefix that has any. They count from `usual_first`, or from 0 if there is such a file.
    pub fn find(
        settings: &Settings<'_>,
        folder: &Path,
        prefixes: &[String],
        count: f64,
        usual_first: usize,
        is_ready: IsReady<'_>,
    ) -> Result<Self> {
        if !(1.0..=MAX_VIEWS as f64).contains(&count) {
            return Err(Error::file(
                settings.path,
                format!("it states {count} views, but 1 to {MAX_VIEWS} are possible"),
            ));
        }
        let paths: Vec<_> = names_in(folder).into_iter().map(|name| folder.join(name)).collect();
        let with_prefix = |prefix: &String| {
            let numbered = |path: &PathBuf| {
                let digits = path.file_stem()?.to_str()?.strip_prefix(prefix)?;
                let is_view = has_extension(path, &["tif", "tiff"]) && digits.len() >= LEAST_DIGITS;
                Some((digits.parse::<usize>().ok().filter(|_| is_view)?, path.clone()))
            };
            let mut files: Vec<_> = paths.iter().filter_map(numbered).collect();
            files.sort();
            files.dedup_by_key(|(number, _)| *number);
            let first = files.first()?.0.min(usual_first);
            let placed = files.into_iter().map(|(number, path)| (number - first, path));
            Some(placed.filter(|(place, path)| *place < count as usize && is_ready(path)).collect::<Vec<_>>())
                .filter(|files| !files.is_empty())
        };
        let Some(files) = prefixes.iter().find_map(with_prefix) else {
            let first = folder.join(format!("{}0001.tif", prefixes[0]));
            return Err(Error::file(
                settings.path,
                format!("its views are not there, such as {}", first.display()),
            ));
        };
        Ok(Self { files, count: count as usize })
    }

    /// `degrees` gives the angle at each place.
    pub fn open(
        self,
        settings: &Settings<'_>,
        kind: &str,
        degrees: impl Fn(usize) -> f64,
    ) -> Result<Contents> {
        let (places, paths): (Vec<_>, Vec<_>) = self.files.into_iter().unzip();
        let frames = TiffFrames.open_series(&paths, None)?;
        if frames.shape()[0] != paths.len() {
            return Err(Error::file(&paths[0], "it has several pages, where one view was expected"));
        }
        let summary = format!("{kind}, {} TIFF files", paths.len());
        let files = [vec![settings.path.to_owned()], paths].concat();
        let mut contents = Contents::new(summary, frames, 3, Some(Layout::Projections), files);
        contents.set_degrees("the list of angles", places.iter().copied().map(degrees).collect());
        contents.set_places(places, self.count);
        Ok(contents)
    }
}

/// Warns if the pixels' height over their width is not 1.
pub(super) fn check_square(contents: &mut Contents, key: &str, ratio: f64) {
    if (ratio - 1.0).abs() > 0.01 {
        let text =
            format!("{key} gives the pixels sides in the ratio {ratio:.3}, but they are taken as square");
        contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
    }
}
