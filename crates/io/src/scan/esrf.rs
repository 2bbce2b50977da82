//! A folder of EDF files as the ESRF wrote them: `NAME0000.edf` and on, `NAME.info`, and references by the view.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Layout, Remark, Result};

use super::contents::Contents;
use super::references::{BEFORE_SCAN, ReferenceFrames};
use super::series::listing::IsReady;
use super::settings::Settings;
use crate::disk::{folder_of, has_extension, names_in};
use crate::format::plain::Scaled;
use crate::format::{EDF_SERIES, edf};

const LEAST_DIGITS: usize = 4;

/// The scan that an `.info` file describes, given that file or its folder; `None` if there is none.
pub(super) fn open(input: &Path, is_ready: IsReady<'_>) -> Option<Result<Contents>> {
    let is_info = |path: &Path| has_extension(path, &["info"]);
    let folder = if is_info(input) && input.is_file() { folder_of(input) } else { input };
    let paths: Vec<_> = names_in(folder).into_iter().map(|name| folder.join(name)).collect();
    let files =
        Files(paths.iter().filter(|path| has_extension(path, edf::EXTENSIONS) && is_ready(path)).collect());
    let is_meant =
        |path: &&PathBuf| is_info(path) && (folder == input || path.file_name() == input.file_name());
    let with_views = |path| {
        Some((path, files.numbered(Path::file_stem(path)?.to_str()?))).filter(|(_, views)| !views.is_empty())
    };
    let described: Vec<_> =
        paths.iter().filter(is_meant).map(PathBuf::as_path).filter_map(with_views).collect();
    let [(info, views)] = <[_; 1]>::try_from(described).ok()?;
    Some(read(info, views, &files))
}

/// The EDF files of a folder.
struct Files<'a>(Vec<&'a PathBuf>);

impl Files<'_> {
    /// Those whose name `number_of` accepts, with their numbers, in order.
    fn matching(&self, number_of: impl Fn(&str) -> Option<usize>) -> Vec<(usize, PathBuf)> {
        let numbered = |path: &&PathBuf| Some((number_of(path.file_stem()?.to_str()?)?, path.to_path_buf()));
        let mut files: Vec<_> = self.0.iter().filter_map(numbered).collect();
        files.sort();
        files
    }

    fn numbered(&self, prefix: &str) -> Vec<(usize, PathBuf)> {
        self.matching(|stem| {
            let rest = stem.strip_prefix(prefix)?;
            rest.strip_prefix('_').unwrap_or(rest).parse().ok().filter(|_| rest.len() >= LEAST_DIGITS)
        })
    }
}

fn read(info: &Path, mut views: Vec<(usize, PathBuf)>, files: &Files<'_>) -> Result<Contents> {
    let settings = Settings::read(info)?;
    let planned = settings.positive("TOMO_N")?;
    if planned > MAX_VIEWS as f64 {
        return Err(settings.refuse("TOMO_N", &format!("{planned}, beyond the limit of {MAX_VIEWS}")));
    }
    let returns = views.split_off(views.partition_point(|(number, _)| *number < planned as usize));
    if views.is_empty() {
        return Err(settings.refuse("TOMO_N", &format!("{planned}, but no view has a lower number")));
    }
    let (places, paths): (Vec<_>, Vec<_>) = views.into_iter().unzip();
    let frames = EDF_SERIES.open_series(&paths, None)?;
    if frames.shape()[0] != paths.len() {
        return Err(settings.refuse("TOMO_N", "a count of files, but they have several frames each"));
    }
    let summary = format!("ESRF scan, {} EDF files", paths.len());
    let mut contents =
        Contents::new(summary, frames, 3, Some(Layout::Projections), [paths, vec![info.into()]].concat());
    if !returns.is_empty() {
        let text = format!(
            "the {} files numbered from {planned} on are return views, and are left out",
            returns.len()
        );
        contents.remarks.push(Remark::info(text));
    }
    if let Some(range) = settings.number("ScanRange")? {
        contents
            .set_degrees("ScanRange", places.iter().map(|&place| range * place as f64 / planned).collect());
    }
    contents.take_degrees_from_headers();

    // The reduced flats are medians of the raw ones. Each is named for the view that it was taken before.
    let mut flats = files.numbered("refHST");
    if flats.is_empty() {
        flats = files.matching(|stem| stem.strip_prefix("ref")?.split_once('_')?.1.parse().ok());
    }
    let position = |view: usize| places.partition_point(|&place| place < view) as f64 + BEFORE_SCAN;
    contents.references.flats = references(flats.iter().map(|(view, path)| (path, position(*view))), 1.0);
    let mut darks = files.matching(|stem| ["dark", "darkHST", "darkHST0000"].contains(&stem).then_some(0));
    let mut summed = 1.0;
    if darks.is_empty() {
        darks = files.numbered("darkend");
        // One such file is the sum of all darks.
        if darks.len() == 1 {
            summed = settings.number("DARK_N")?.unwrap_or(1.0).max(1.0);
        }
    }
    if summed > 1.0 {
        let text = format!(
            "{} is taken as the sum of {summed} darks, as DARK_N says (`darks`)",
            darks[0].1.display()
        );
        contents.remarks.push(Remark::info(text));
    }
    contents.references.darks = references(darks.iter().map(|(_, path)| (path, BEFORE_SCAN)), summed);
    contents.files.extend(flats.into_iter().chain(darks).map(|(_, path)| path));
    contents.set_places(places, planned as usize);

    let positive = |key| settings.number(key).map(|number| number.filter(|&number| number > 0.0));
    contents.metadata.pixel_size_cm = positive("PixelSize")?.map(|micrometres| micrometres / 1e4);
    contents.metadata.distance_cm = positive("Distance")?.map(|millimetres| millimetres / 10.0);
    contents.metadata.energy_kev = positive("Energy")?;
    Ok(contents)
}

/// Files with their positions among the views, each the sum of so many exposures.
fn references<'a>(files: impl Iterator<Item = (&'a PathBuf, f64)>, summed: f64) -> Result<ReferenceFrames> {
    let mut references = ReferenceFrames::default();
    for (path, position) in files {
        let mut frames = EDF_SERIES.open_series(std::slice::from_ref(path), None)?;
        if summed > 1.0 {
            frames = Arc::new(Scaled { stored: frames, offset: 0.0, factor: summed.recip() });
        }
        references.add_all(frames, path, position);
    }
    Ok(references)
}
