//! A volume as OME-Zarr: a folder with a pyramid of ever coarser arrays, and the record among its attributes.

mod chunks;
mod metadata;
mod pyramid;
mod store;

use std::path::{Path, PathBuf};

use sinoray_core::{Error, Result, SampleType};

use self::chunks::ChunkFiles;
use self::store::ZarrStore;
use super::driver::{Loss, Store, VolumeFormat};
use super::shards::Sharding;
use super::work_paths::WorkPaths;
use crate::disk::names_in;
use crate::format::zarr::{self, V2_ATTRIBUTES, V2_GROUP, V3_NODE};
use crate::record::{Description, Part, Storage};

pub(super) struct ZarrVolume;

impl VolumeFormat for ZarrVolume {
    fn extensions(&self) -> &'static [&'static str] {
        &["zarr"]
    }

    fn is_folder(&self) -> bool {
        true
    }

    fn sharding(&self) -> Sharding {
        Sharding::Copied(|path, description| Ok(Box::new(ChunkFiles::new(path, description))))
    }

    fn check_storage(&self, _: Storage) -> Result<()> {
        Ok(())
    }

    fn has_time_axis(&self) -> bool {
        true
    }

    fn open(&self, paths: &WorkPaths, description: &Description, done: usize) -> Result<Box<dyn Store>> {
        Ok(Box::new(ZarrStore::open(paths, description, done)?))
    }

    fn is_occupied(&self, target: &Path, _: Option<Part>) -> bool {
        !names_in(target).is_empty()
    }

    fn stored_json(&self, target: &Path, _: Option<Part>) -> Option<String> {
        Some(zarr::attributes(target)?.get(metadata::RECORD)?.to_string())
    }

    fn find_loss(&self, target: &Path, description: &Description) -> Option<Loss> {
        if description.check().is_err() {
            return Some(Loss::Values);
        }
        let files = ChunkFiles::new(target, description);
        files.all().find(|&file| !files.is_complete(file)).map(|file| Loss::File(files.key(file)))
    }

    fn discard(&self, partial: &Path) {
        let _ = std::fs::remove_dir_all(partial);
    }

    fn own_files(&self, target: &Path) -> Vec<PathBuf> {
        names_in(target).into_iter().map(|name| target.join(name)).collect()
    }

    /// The whole folder is replaced, so it must hold nothing else, such as a viewer's labels.
    fn check_no_foreign_files(&self, target: &Path, _: &Description) -> Result<()> {
        let is_sinorays = self.stored_json(target, None).is_some();
        let is_own = |name: &str| {
            name.parse::<u8>().is_ok() || [V3_NODE, V2_GROUP, V2_ATTRIBUTES, ".DS_Store"].contains(&name)
        };
        match names_in(target).iter().find(|name| !is_sinorays || !name.to_str().is_some_and(is_own)) {
            Some(name) => Err(Error::file(
                &target.join(name),
                "sinoray did not write it and will not remove it; move it, or choose another output",
            )),
            None => Ok(()),
        }
    }

    fn advice_on_viewers(&self, description: &Description) -> Option<&'static str> {
        (description.sample_type == SampleType::F16)
            .then_some("Neuroglancer and Fiji cannot show f16; use `dtype=u16` or f32 for them")
    }
}
