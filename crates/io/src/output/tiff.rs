//! A volume as one TIFF file, with a page for each slice and the record in the first page's description.

use std::path::Path;

use sinoray_core::Result;

use super::contiguous::{self, ContiguousFile, Envelope};
use super::driver::{Loss, Store, VolumeFormat};
use super::shards::Sharding;
use super::work_paths::WorkPaths;
use super::{imagej, ome_tiff};
use crate::disk::name_is_taken;
use crate::format::tiff;
use crate::format::tiff::write::{DATA_START, Pages};
use crate::record::{Description, Part};

pub(super) struct TiffVolume;

impl VolumeFormat for TiffVolume {
    fn extensions(&self) -> &'static [&'static str] {
        tiff::EXTENSIONS
    }

    fn is_folder(&self) -> bool {
        false
    }

    fn sharding(&self) -> Sharding {
        Sharding::Copied(|path, description| ContiguousFile::open_finished(path, DATA_START, description))
    }

    fn open(&self, paths: &WorkPaths, description: &Description, done: usize) -> Result<Box<dyn Store>> {
        if !ome_tiff::is_asked_for(&paths.target) {
            return contiguous::open(&TiffEnvelope { is_ome: false }, paths, description, done);
        }
        ome_tiff::pixel_type(description)?;
        contiguous::open(&TiffEnvelope { is_ome: true }, paths, description, done)
    }

    fn is_occupied(&self, target: &Path, _: Option<Part>) -> bool {
        name_is_taken(target)
    }

    fn stored_json(&self, target: &Path, _: Option<Part>) -> Option<String> {
        let text = tiff::image_description(target)?;
        Some(ome_tiff::record(&text).unwrap_or(&text).into())
    }

    fn find_loss(&self, target: &Path, description: &Description) -> Option<Loss> {
        contiguous::find_loss(target, DATA_START, description)
    }

    fn discard(&self, partial: &Path) {
        contiguous::discard(partial);
    }

    fn advice_on_viewers(&self, description: &Description) -> Option<&'static str> {
        imagej::advice(description, pages(description, &[description.to_json()]).is_big())
    }
}

fn pages<'a>(description: &Description, descriptions: &'a [String]) -> Pages<'a> {
    let Description { shape, sample_type, voxel_size_cm, .. } = *description;
    Pages { shape, sample_type, descriptions, pixel_size_cm: voxel_size_cm }
}

struct TiffEnvelope {
    is_ome: bool,
}

impl Envelope for TiffEnvelope {
    fn begin(&self, _: &Path, _: &Description) -> Result<u64> {
        Ok(DATA_START)
    }

    fn resume(&self, _: &Path, _: &Description) -> Result<u64> {
        Ok(DATA_START)
    }

    /// The header comes last, so that no program takes an unfinished file for a volume.
    fn complete(&self, file: &ContiguousFile, description: &Description) -> Result<()> {
        let mut descriptions =
            vec![if self.is_ome { ome_tiff::xml(description)? } else { description.to_json() }];
        descriptions.extend(imagej::calibration(description, description.shape[0]));
        let pages = pages(description, &descriptions);
        file.write_at(&pages.directories(pages.is_big()), pages.directories_start())?;
        file.write_at(&pages.header(pages.is_big()), 0)
    }
}
