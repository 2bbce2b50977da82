//! The older scans of beamline 8.3.2 at the Advanced Light Source: TIFF files, or datasets that are named like them.
//!
//! A view is `NAME_0000_nnnn.tif`. A flat or dark is `NAMEbak_kkkk_nnnn.tif` or `NAMEdrk_kkkk_nnnn.tif`, taken at view `nnnn`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Error, Layout, Result};

use super::contents::Contents;
use super::references::{BEFORE_SCAN, ReferenceFrames};
use super::role::{ByRole, Role};
use super::series::listing::IsReady;
use crate::disk::names_in;
use crate::format::frames::{Frames, SeriesFormat};
use crate::format::hdf5::names::leaf;
use crate::format::hdf5::{DatasetFrames, Hdf5};
use crate::format::joined::join;
use crate::format::tiff::TiffFrames;
use crate::text;

const MAX_LOG_BYTES: u64 = 1 << 20;

/// The names of some frames by their view, and then by their place among those of that view.
type Names = BTreeMap<[usize; 2], String>;

struct Sorted {
    scan: String,
    views: Names,
    references: ByRole<Names>,
}

/// `None` unless the names are those of one such scan.
fn sort(names: impl Iterator<Item = String>) -> Option<Sorted> {
    let mut by_prefix: BTreeMap<String, Names> = BTreeMap::new();
    let parts = |name: &str| {
        let (rest, view) = name.strip_suffix(".tif")?.rsplit_once('_')?;
        // With one number, a flat or dark does not say when it was taken.
        if rest.ends_with("bak") || rest.ends_with("drk") {
            return Some((rest.to_owned(), [0, view.parse().ok()?]));
        }
        let (prefix, repeat) = rest.rsplit_once('_')?;
        Some((prefix.to_owned(), [view.parse().ok()?, repeat.parse().ok()?]))
    };
    for name in names.filter(|name| !name.starts_with('.')) {
        if let Some((prefix, numbers)) = parts(&name) {
            by_prefix.entry(prefix).or_default().insert(numbers, name);
        }
    }
    let with_flats: Vec<_> =
        by_prefix.keys().filter(|scan| by_prefix.contains_key(&format!("{scan}bak"))).cloned().collect();
    let [scan] = <[_; 1]>::try_from(with_flats).ok()?;
    let mut take = |ending| by_prefix.remove(&format!("{scan}{ending}")).unwrap_or_default();
    let views = take("");
    let references = ByRole { flats: take("bak"), darks: take("drk") };
    views.keys().all(|&[_, repeat]| repeat == 0).then_some(Sorted { scan, views, references })
}

/// The scan in a folder, if it holds one. Its settings are in `NAME.sct`, as lines of `-key value`.
pub(super) fn open_folder(folder: &Path, is_ready: IsReady<'_>) -> Option<Result<Contents>> {
    let names = names_in(folder).into_iter().filter_map(|name| name.into_string().ok());
    let sorted = sort(names.filter(|name| name.ends_with(".tif") && is_ready(&folder.join(name))))?;
    let log = Some(folder.join(format!("{}.sct", sorted.scan))).filter(|log| log.exists());
    let paths = |names: &[&String]| Vec::from_iter(names.iter().map(|name| folder.join(name)));
    let read = || {
        let settings = log.as_ref().map_or(Ok(String::new()), |log| text::read(log, MAX_LOG_BYTES))?;
        let number = |key: &str| {
            settings.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [name, value, ..] if name.strip_prefix('-') == Some(key) => value.parse().ok(),
                _ => None,
            })
        };
        let all = [&sorted.views, &sorted.references.flats, &sorted.references.darks];
        let mut files = paths(&Vec::from_iter(all.into_iter().flat_map(Names::values)));
        files.extend(log.clone());
        assemble(
            &sorted,
            "ALS scan of TIFF files",
            files,
            &|names| TiffFrames.open_series(&paths(names), None),
            &number,
        )
    };
    Some(read())
}

/// The scan in a file's one group, if that holds one. Its settings are the group's attributes.
pub(super) fn open_file(file: &Hdf5, chosen: Option<&str>) -> Option<Result<Contents>> {
    let [group] = match chosen {
        Some(group) => [format!("/{}", group.trim_matches('/'))],
        None => <[_; 1]>::try_from(file.members("/")).ok()?,
    };
    let sorted = sort(file.members(&group).iter().map(|member| leaf(member).to_owned()))?;
    let open = |names: &[&String]| {
        let open_one = |name| -> Result<(&Path, Arc<dyn Frames>)> {
            Ok((&file.path, Arc::new(DatasetFrames::new(file.dataset(&format!("{group}/{name}"))?)?)))
        };
        join(names.iter().map(open_one).collect::<Result<_>>()?)
    };
    let summary = format!("ALS HDF5, {group}");
    Some(assemble(&sorted, &summary, vec![file.path.clone()], &open, &|key| file.group_number(&group, key)))
}

type Open<'a> = &'a dyn Fn(&[&String]) -> Result<Arc<dyn Frames>>;

fn assemble(
    sorted: &Sorted,
    summary: &str,
    files: Vec<PathBuf>,
    open: Open<'_>,
    number: &dyn Fn(&str) -> Option<f64>,
) -> Result<Contents> {
    let path = files[0].clone();
    let places: Vec<_> = sorted.views.keys().map(|&[view, _]| view).collect();
    let frames = open(&Vec::from_iter(sorted.views.values()))?;
    let last = places[places.len() - 1];
    if frames.shape()[0] != places.len() || last >= MAX_VIEWS {
        return Err(Error::file(
            &path,
            "its views are named as those of the ALS, but are not one frame each in order",
        ));
    }
    let mut contents = Contents::new(summary.into(), frames, 3, Some(Layout::Projections), files);
    let positive = |key| number(key).filter(|value| value.is_finite() && *value > 0.0);
    let planned = positive("nangles").map_or(0, |count| count as usize).clamp(last + 1, MAX_VIEWS);
    if let Some(range) = positive("arange") {
        // The last view is at the end of the range.
        contents.set_degrees(
            "arange",
            places.iter().map(|&place| range * place as f64 / (planned - 1).max(1) as f64).collect(),
        );
    }
    for role in Role::ALL {
        let mut references = ReferenceFrames::default();
        let added = sorted.references[role].iter().try_for_each(|(&[view, _], name)| {
            // Those of the last view were taken after it.
            let before = if view + 1 == planned { planned } else { view };
            let position = places.partition_point(|&place| place < before) as f64 + BEFORE_SCAN;
            open(&[name]).map(|frames| references.add_all(frames, &path, position))
        });
        contents.references[role] = added.map(|()| references);
    }
    contents.set_places(places, planned);
    contents.metadata.pixel_size_cm = positive("pxsize").map(|millimetres| millimetres / 10.0);
    contents.metadata.energy_kev = positive("senergy").map(|electronvolts| electronvolts / 1e3);
    Ok(contents)
}
