//! Files that a writer has open in SWMR mode, or left so when it died. Their chunks lie beyond the
//! end that the superblock records, where only the crate's SWMR reader looks.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rust_hdf5::FileLocking;
use rust_hdf5::swmr::SwmrFileReader;
use sinoray_core::sync::lock;
use sinoray_core::{Error, Result};

use super::guarded;
use crate::disk::open_file;
use crate::format::samples::to_native_order;

/// The bit among a superblock's flags that a SWMR writer clears when it closes the file.
const SWMR_WRITE: u8 = 4;

/// Whether the superblock at this offset says that a SWMR writer has not closed the file.
pub(super) fn is_left_open(path: &Path, superblock: u64) -> Result<bool> {
    let (file, _) = open_file(path)?;
    let mut start = [0; 12];
    file.read_exact_at(&mut start, superblock).map_err(|error| Error::io(path, error))?;
    let [.., version, _, _, flags] = start;
    Ok(version >= 3 && flags & SWMR_WRITE != 0)
}

/// The chunks of one dataset in such a file.
pub(super) struct SwmrChunks {
    path: PathBuf,
    name: String,
    big_endian: bool,
    /// Those that no thread is using. Each reads one thing at a time, and may have to decode it.
    idle_readers: Mutex<Vec<SwmrFileReader>>,
}

fn open_reader(path: &Path) -> Result<SwmrFileReader> {
    guarded(path, || SwmrFileReader::open_with_locking(path, FileLocking::Disabled))
}

impl SwmrChunks {
    pub fn open(path: &Path, name: &str, big_endian: bool) -> Result<Self> {
        let name = name.trim_start_matches('/').into();
        Ok(Self { path: path.into(), name, big_endian, idle_readers: Mutex::new(vec![open_reader(path)?]) })
    }

    fn read<T>(&self, call: impl FnOnce(&mut SwmrFileReader) -> rust_hdf5::Result<T>) -> Result<T> {
        let idle = lock(&self.idle_readers).pop();
        let mut reader = idle.map_or_else(|| open_reader(&self.path), Ok)?;
        let outcome = guarded(&self.path, || call(&mut reader));
        lock(&self.idle_readers).push(reader);
        outcome
    }

    pub fn read_box(&self, starts: &[u64], counts: &[u64], size: usize, into: &mut [u8]) -> Result<()> {
        let bytes = self.read(|reader| reader.read_slice_raw(&self.name, starts, counts))?;
        if bytes.len() != into.len() {
            return Err(Error::file(
                &self.path,
                format!("{} has changed while it was being read", self.name),
            ));
        }
        into.copy_from_slice(&bytes);
        to_native_order(into, size, self.big_endian);
        Ok(())
    }

    pub fn has_chunk(&self, chunk: &[u64]) -> bool {
        self.read(|reader| reader.read_chunk_raw(&self.name, chunk)).is_ok()
    }
}
