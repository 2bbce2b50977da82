//! How the values of a volume are laid out, where its format leaves a choice.

use serde::{Deserialize, Serialize};
use sinoray_core::{Error, Result, named_enum};

/// Smaller chunks would make millions of files, and larger ones are slow to show.
const CHUNK_VOXELS: std::ops::RangeInclusive<usize> = 1 << 12..=1 << 21;

named_enum! {
    /// How the chunks of a volume are compressed.
    #[derive(Default)]
    pub enum Compression as "the compression" {
        /// Not at all.
        #[default]
        None = "none",
        /// With Zstandard, which loses nothing.
        Zstd = "zstd",
    }
}

named_enum! {
    /// A version of OME-Zarr.
    #[derive(Default)]
    pub enum ZarrVersion as "the version of OME-Zarr" {
        /// On Zarr 2, with a file for each chunk.
        V0_4 = "0.4",
        /// On Zarr 3, with several chunks in a file.
        #[default]
        V0_5 = "0.5",
    }
}

/// None of this bears on the values. Each field is the `sinoray recon` flag of its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Storage {
    #[serde(with = "super::json::by_name")]
    pub compress: Compression,
    /// Slices, rows and columns.
    pub chunks: Option<[usize; 3]>,
    #[serde(with = "super::json::by_name")]
    pub zarr_version: ZarrVersion,
}

impl Storage {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.compress != Compression::None
    }

    pub(crate) fn asks_for_chunks(&self) -> bool {
        self.is_compressed() || self.chunks.is_some()
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.chunks.map(|sides| sides.into_iter().fold(1, usize::saturating_mul)) {
            Some(voxels) if !CHUNK_VOXELS.contains(&voxels) => Err(Error::usage(
                "chunks",
                format!(
                    "a chunk may have {} to {} voxels, but this has {voxels}",
                    CHUNK_VOXELS.start(),
                    CHUNK_VOXELS.end()
                ),
            )),
            _ => Ok(()),
        }
    }
}
