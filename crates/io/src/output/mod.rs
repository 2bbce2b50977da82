//! The formats of a volume on disk. `volume` decides what is written when, and these modules say how.
//!
//! A new format is a module that implements [`VolumeFormat`], and in this file a variant of
//! [`Format`] with its arm in `driver`. Nothing else asks which format it has.

mod contiguous;
mod driver;
mod folder;
mod hdf5;
mod imagej;
mod npy;
mod ome_tiff;
mod raw_scan;
mod shards;
mod tiff;
#[cfg_attr(not(target_os = "linux"), path = "tmpfs/absent.rs")]
mod tmpfs;
mod work_paths;
mod zarr;

use std::path::Path;

use sinoray_core::{Error, Result, named_enum};

pub(crate) use self::driver::{Loss, Store, VolumeFormat};
pub(crate) use self::folder::{check_not_moving, is_own_folder};
pub use self::raw_scan::RawScan;
pub(crate) use self::shards::{LinkedShard, LinkedVolume, OpenShard, Sharding};
pub(crate) use self::work_paths::WorkPaths;
use crate::disk::has_extension;

named_enum! {
    /// How a volume is stored.
    pub enum Format as "the output format" {
        /// `.npy`, with its metadata in `.npy.json`.
        Npy = "npy",
        /// `.tif` or `.tiff`: one page a slice, and BigTIFF past 4 GiB. `.ome.tif` is OME-TIFF.
        Tiff = "tiff",
        /// `.h5`, `.hdf5`, `.nx` or `.nxs`: NeXus, with the volume at `/entry/reconstruction/data`.
        Hdf5 = "hdf5",
        /// A path that ends in `/`, is a folder or has no extension: one TIFF file a slice.
        Folder = "folder",
        /// `.zarr`: OME-Zarr, with a pyramid.
        Zarr = "zarr",
    }
}

impl Format {
    pub(crate) fn driver(self) -> &'static dyn VolumeFormat {
        match self {
            Self::Npy => &npy::NpyVolume,
            Self::Tiff => &tiff::TiffVolume,
            Self::Hdf5 => &hdf5::Hdf5Volume,
            Self::Folder => &folder::FolderVolume,
            Self::Zarr => &zarr::ZarrVolume,
        }
    }

    /// The format that a path asks for.
    pub fn of(path: &Path) -> Result<Self> {
        let text = path.as_os_str().as_encoded_bytes();
        if text.is_empty() || text == b"-" {
            return Err(Error::usage("output", "it must name a file or a folder"));
        }
        // A folder of slices may have any name.
        if text.ends_with(b"/") || (has_extension(path, &["zarr"]) && folder::has_manifest(path)) {
            return Ok(Self::Folder);
        }
        if let Some(&format) =
            Self::ALL.iter().find(|format| has_extension(path, format.driver().extensions()))
        {
            return Ok(format);
        }
        if path.is_dir() || path.extension().is_none() {
            return Ok(Self::Folder);
        }
        let usual: Vec<_> =
            Self::ALL.iter().filter_map(|format| format.driver().extensions().first()).collect();
        let listed: String = usual.iter().map(|extension| format!(".{extension}, ")).collect();
        Err(Error::usage("output", format!("{} must end in {listed}or / for a folder", path.display())))
    }

    /// The format of a volume that exists. A shell puts a slash after any folder.
    pub(crate) fn of_existing(path: &Path) -> Result<Self> {
        if crate::format::zarr::recognises(path) { Ok(Self::Zarr) } else { Self::of(path) }
    }

    /// Whether it can hold a [time series](crate::Description::in_time).
    pub fn has_time_axis(self) -> bool {
        self.driver().has_time_axis()
    }

    /// Whether a [`RawScan`], with its flats, darks and angles, can be written in this format.
    #[doc(hidden)]
    pub fn holds_raw_scans(self) -> bool {
        self.driver().raw_scan_writer().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_extension_belongs_to_one_format() {
        for &format in Format::ALL {
            for extension in format.driver().extensions() {
                let name = format!("x.{}", extension.to_uppercase());
                assert_eq!(Format::of(name.as_ref()).unwrap(), format);
                assert_eq!(Format::of(format!("{name}/").as_ref()).unwrap(), Format::Folder);
            }
        }
        let message = Format::of("x.png".as_ref()).unwrap_err().to_string();
        assert!(message.starts_with("--output: x.png must end in .npy, .tif, .h5, "), "{message}");
    }
}
