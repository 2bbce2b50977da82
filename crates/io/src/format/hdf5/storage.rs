//! Whether a dataset's values are really there. HDF5 reads what is missing as a fill value, with no error.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use rust_hdf5::{Selection, VirtualMapping};
use sinoray_core::Result;

use super::dataset::{Dataset, count_of};
use super::{Hdf5, guarded, locate};
use crate::disk::{folder_of, open_file, truncated};

/// The filters that the crate can undo, by HDF5's numbers: gzip, shuffle, Fletcher-32, szip, n-bit,
/// scale-offset, bzip2, LZF, Blosc, LZ4, bitshuffle, zstd, two kinds of rounding, and Blosc2.
const KNOWN_FILTERS: [u16; 15] =
    [1, 2, 3, 4, 5, 6, 307, 32000, 32001, 32004, 32008, 32015, 32022, 32023, 32026];
/// HDF5 itself allows no larger chunk.
const MAX_CHUNK_BYTES: u64 = 1 << 32;

/// The dataset that one mapping of a virtual dataset reads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct VirtualSource {
    path: PathBuf,
    name: String,
}

/// A name with the counter `%b` maps whichever files exist, so only the first of them can be missing.
fn first_of_pattern(pattern: &str) -> String {
    let pieces: Vec<_> = pattern.split("%%").map(|piece| piece.replace("%b", "0")).collect();
    pieces.join("%")
}

impl Dataset {
    /// Makes sure that the values can be read, and gives the lengths of a chunk if they are compressed.
    pub(super) fn check_storage(&mut self) -> Result<Option<Vec<u64>>> {
        let filters = guarded(&self.path, || self.inner.filters())?;
        let mappings = guarded(&self.path, || self.inner.virtual_mappings())?;
        if let Some(filter) = filters.iter().find(|filter| !KNOWN_FILTERS.contains(&filter.id)) {
            let name = filter.name.as_deref().and_then(|name| name.split([';', '\0']).next());
            return Err(self.error(format!(
                "is compressed with HDF5 filter {} ({}), which is not supported; repack it with gzip",
                filter.id,
                name.unwrap_or("unnamed")
            )));
        }
        let chunk = self.inner.chunk_dims();
        if let Some(lengths) = &chunk
            && count_of(lengths).saturating_mul(self.inner.element_size() as u64) > MAX_CHUNK_BYTES
        {
            return Err(self.error(format!("is damaged: it claims chunks of {lengths:?}")));
        }
        if !mappings.is_empty() {
            return self.check_sources(&mappings);
        }
        self.open_swmr_chunks()?;
        self.check_external_files()?;
        Ok(if filters.is_empty() { None } else { chunk })
    }

    /// Checks that the raw files of a dataset with external storage hold all its values, and counts
    /// them among its files.
    fn check_external_files(&mut self) -> Result<()> {
        let mut needed = self.count().saturating_mul(self.inner.element_size() as u64);
        for segment in guarded(&self.path, || self.inner.external_files())? {
            let bytes = segment.size.min(needed);
            if bytes == 0 {
                continue;
            }
            needed -= bytes;
            let path = self.external_folder().join(&segment.name);
            let (_, length) = open_file(&path)?;
            let end = segment.offset.saturating_add(bytes);
            if length < end {
                return Err(truncated(&path, end, length));
            }
            self.files.push(path);
        }
        Ok(())
    }

    /// Where HDF5 looks for raw files: the working folder, unless the environment names another.
    fn external_folder(&self) -> PathBuf {
        let prefix = std::env::var("HDF5_EXTFILE_PREFIX").unwrap_or_default();
        match prefix.strip_prefix("${ORIGIN}") {
            Some(rest) => folder_of(&self.path).join(rest.trim_start_matches('/')),
            None => prefix.into(),
        }
    }

    /// Checks that each source of a virtual dataset exists and is long enough, and gives the
    /// largest of their compressed chunks.
    fn check_sources(&mut self, mappings: &[VirtualMapping]) -> Result<Option<Vec<u64>>> {
        // Thousands of mappings may share one source, which is opened only once.
        let mut known_lengths = HashMap::new();
        let mut largest_chunk = None;
        for mapping in mappings {
            let source = self.source_of(mapping);
            let lengths = match known_lengths.entry(source.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    if !source.path.exists() {
                        let path = source.path.display();
                        return Err(
                            self.error(format!("is a virtual dataset whose source {path} is missing"))
                        );
                    }
                    let mut dataset = self.open_source(&source)?;
                    largest_chunk = largest_chunk.max(dataset.check_storage()?);
                    self.files.append(&mut dataset.files);
                    unknown.insert(dataset.lengths)
                }
            };
            if self.reaches_beyond(mapping, lengths) {
                return Err(self.error(format!(
                    "is a virtual dataset that needs more than the {lengths:?} values in {}",
                    source.path.display()
                )));
            }
        }
        Ok(largest_chunk)
    }

    /// Whether a mapping asks for more than a source of these lengths has.
    fn reaches_beyond(&self, mapping: &VirtualMapping, source_lengths: &[u64]) -> bool {
        if let Selection::All = mapping.source_selection
            && let Ok(boxes) = mapping.virtual_selection.to_boxes(&self.lengths)
        {
            let needed = boxes.iter().map(|(_, lengths)| count_of(lengths)).fold(0, u64::saturating_add);
            return needed > count_of(source_lengths);
        }
        let Some((_, last)) = mapping.source_selection.bounds() else { return false };
        last.iter().zip(source_lengths).any(|(last, length)| last >= length)
    }

    /// Whether the value at these indices has storage. Gaps between a detector's modules are no fault,
    /// so a virtual frame needs only some mapping.
    pub(super) fn is_written(&self, indices: &[u64]) -> Result<bool> {
        if let Some(lengths) = self.inner.chunk_dims() {
            let chunk: Vec<_> =
                indices.iter().zip(lengths).map(|(index, length)| index / length.max(1)).collect();
            return Ok(match &self.swmr {
                Some(chunks) => chunks.has_chunk(&chunk),
                None => guarded(&self.path, || self.inner.read_chunk_raw_at(&chunk)).is_ok(),
            });
        }
        let frame = indices[0];
        let mappings = guarded(&self.path, || self.inner.virtual_mappings())?;
        for mapping in &mappings {
            let Some((first, last)) = mapping.virtual_selection.bounds() else { return Ok(true) };
            if (first[0]..=last[0]).contains(&frame) {
                return self.is_written_in_source(mapping, frame - first[0], last[0] - first[0]);
            }
        }
        Ok(mappings.is_empty())
    }

    /// `frame` and `last_frame` count from the mapping's first frame.
    fn is_written_in_source(&self, mapping: &VirtualMapping, frame: u64, last_frame: u64) -> Result<bool> {
        let source = self.open_source(&self.source_of(mapping))?;
        let (from, to) = mapping.source_selection.bounds().unwrap_or_else(|| {
            let far_corner = source.lengths.iter().map(|length| length.saturating_sub(1)).collect();
            (vec![0; 3], far_corner)
        });
        // Only a plain shift of frames can be followed further.
        let is_shift =
            source.lengths.len() == 3 && to.len() == 3 && to[0].checked_sub(from[0]) == Some(last_frame);
        if is_shift { source.is_written(&[from[0] + frame, from[1], from[2]]) } else { Ok(true) }
    }

    /// The file of each mapping of a virtual dataset, in order.
    pub fn source_files(&self) -> Vec<PathBuf> {
        let mappings = guarded(&self.path, || self.inner.virtual_mappings()).unwrap_or_default();
        mappings.iter().map(|mapping| self.source_of(mapping).path).collect()
    }

    pub(super) fn source_of(&self, mapping: &VirtualMapping) -> VirtualSource {
        let path = match first_of_pattern(&mapping.source_file_name).as_str() {
            "." => self.path.clone(),
            other => locate(&self.path, other, "HDF5_VDS_PREFIX"),
        };
        VirtualSource { path, name: first_of_pattern(&mapping.source_dset_name) }
    }

    pub(super) fn open_source(&self, source: &VirtualSource) -> Result<Self> {
        Hdf5::open(&source.path)?.follow(&source.name, self.hops + 1)
    }
}
