//! A volume as a folder with one TIFF file for each slice. The folder may hold other people's files too.

mod manifest;
mod moving;
mod store;

use std::fs;
use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result, SampleType};

pub(crate) use self::manifest::{check_not_moving, is_own_folder};
use self::manifest::{is_moving, manifest_name, own_names, records, slice_names};
use self::store::FolderStore;
use super::driver::{Loss, Store, VolumeFormat};
use super::raw_scan::{RawScan, WriteRawScan};
use super::shards::Sharding;
use super::work_paths::{WorkPaths, is_work_file};
use crate::disk::{create_folder, file_length, name_is_taken, names_in};
use crate::format::tiff::write::{DATA_START, Pages};
use crate::record::{Description, Part, read_json};

pub(super) struct FolderVolume;

impl VolumeFormat for FolderVolume {
    fn extensions(&self) -> &'static [&'static str] {
        &[]
    }

    fn is_folder(&self) -> bool {
        true
    }

    fn sharding(&self) -> Sharding {
        Sharding::InPlace
    }

    fn open(&self, paths: &WorkPaths, description: &Description, done: usize) -> Result<Box<dyn Store>> {
        Ok(Box::new(FolderStore::open(paths, description, done)?))
    }

    fn is_occupied(&self, target: &Path, part: Option<Part>) -> bool {
        match part {
            Some(_) => target.join(manifest_name(part)).exists(),
            None => names_in(target).iter().any(|name| !is_work_file(name)),
        }
    }

    fn stored_json(&self, target: &Path, part: Option<Part>) -> Option<String> {
        if is_moving(target, part) || is_moving(target, None) {
            return None;
        }
        read_json(&target.join(manifest_name(part)))
    }

    fn find_loss(&self, target: &Path, description: &Description) -> Option<Loss> {
        let pixels_end = DATA_START + description.slice_bytes() as u64;
        let is_whole = |name: &str| file_length(&target.join(name)).is_some_and(|length| length > pixels_end);
        slice_names(description).find(|name| !is_whole(name)).map(Loss::File)
    }

    fn discard(&self, partial: &Path) {
        store::discard(partial);
    }

    fn own_files(&self, target: &Path) -> Vec<PathBuf> {
        own_names(target).into_iter().map(|name| target.join(name)).collect()
    }

    fn check_no_foreign_files(&self, target: &Path, description: &Description) -> Result<()> {
        if description.part().is_some() {
            check_cut_alike(target, description)?;
        }
        let own = own_names(target);
        for name in slice_names(description).chain([manifest_name(description.part())]) {
            let path = target.join(&name);
            if !own.contains(&name) && name_is_taken(&path) {
                let cause =
                    "sinoray did not write it and will not replace it; move it, or choose another folder";
                return Err(Error::file(&path, cause));
            }
        }
        Ok(())
    }

    fn advice_on_viewers(&self, description: &Description) -> Option<&'static str> {
        super::imagej::advice(description, false)
    }

    fn raw_scan_writer(&self) -> Option<WriteRawScan> {
        Some(write_raw_scan)
    }
}

/// Whether a folder holds slices of sinoray's, finished or not.
pub(super) fn has_manifest(folder: &Path) -> bool {
    names_in(folder).iter().any(|name| name.to_string_lossy().trim_start_matches('.').starts_with("sinoray."))
}

/// A shard touches only its own files, so it cannot clear away a volume that is cut otherwise.
fn check_cut_alike(target: &Path, shard: &Description) -> Result<()> {
    let volume_rows = shard.whole().detector_rows;
    let is_cut_otherwise =
        records(target).any(|(part, record)| part.is_none() || record.whole().detector_rows != volume_rows);
    if is_cut_otherwise || is_moving(target, None) {
        let cause =
            "it holds a volume with other rows or without shards; remove it, or choose another folder";
        return Err(Error::file(target, cause));
    }
    Ok(())
}

/// Writes a TIFF file for each frame, and `angles.txt`.
fn write_raw_scan(folder: &Path, scan: &RawScan<'_>) -> Result<()> {
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.join(name);
        fs::write(&path, bytes).map_err(|error| Error::io(&path, error))
    };
    create_folder(folder)?;
    let lines: String = scan.angles.iter().map(|angle| format!("{:.9}\n", angle.to_degrees())).collect();
    write("angles.txt", format!("angle (deg)\n{lines}").as_bytes())?;

    let [rows, columns] = scan.frame_shape;
    let pages = Pages {
        shape: [1, rows, columns],
        sample_type: SampleType::U16,
        descriptions: &["simulated counts".into()],
        pixel_size_cm: None,
    };
    for stack in scan.stacks("proj", "flat", "dark") {
        for index in 0..stack.count {
            let mut bytes = pages.padded_header(pages.is_big());
            bytes.extend((stack.make_frame)(index)?.into_iter().flat_map(u16::to_le_bytes));
            bytes.extend(pages.directories(pages.is_big()));
            write(&format!("{}_{index:05}.tif", stack.name), &bytes)?;
        }
    }
    Ok(())
}
