//! Copying a volume's contiguous values into a file with chunks. A file whose chunks arrive one by one is not whole
//! until it is closed, so it could not be resumed.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rust_hdf5::format::messages::filter::{FilterPipeline, apply_filters};
use sinoray_core::{Error, Result};

use super::nexus::{self, Values, values_name};
use crate::disk::{beside, copy_permissions, remove_if_there, write_afresh};
use crate::format::hdf5::guarded;
use crate::output::contiguous::ContiguousFile;
use crate::output::driver::Pace;
use crate::record::{Description, StoredType};

/// Viewers of HDF5 show a slice at a time and cache 1 MiB, so chunks are flat.
const USUAL_CHUNK: [usize; 3] = [4, 256, 256];
const ZSTD_LEVEL: u32 = 1;

/// The copy, until it takes the target's name.
pub(super) fn path(partial: &Path) -> PathBuf {
    beside(partial, "chunked")
}

/// The samples of one chunk, with zeros beyond the volume.
fn gather(
    file: &ContiguousFile,
    description: &Description,
    chunk: [usize; 3],
    index: [usize; 3],
) -> Result<Vec<u8>> {
    let size = description.sample_type.size();
    let first = [0, 1, 2].map(|axis| index[axis] * chunk[axis]);
    let [slices, rows, columns] =
        [0, 1, 2].map(|axis| chunk[axis].min(description.shape[axis] - first[axis]));
    let mut bytes = vec![0; chunk.iter().product::<usize>() * size];
    for (slice, row) in ndarray::indices((slices, rows)) {
        let into = &mut bytes[(slice * chunk[1] + row) * chunk[2] * size..][..columns * size];
        file.read_at(into, file.offset(first[0] + slice, first[1] + row) + (first[2] * size) as u64)?;
    }
    Ok(bytes)
}

pub(super) fn copy(file: &ContiguousFile, description: &Description, pace: Pace<'_>) -> Result<()> {
    let path = &path(&file.path);
    let wanted = description.storage.chunks.unwrap_or(USUAL_CHUNK);
    let chunk = [0, 1, 2].map(|axis| wanted[axis].min(description.shape[axis]));
    let filters = description.storage.is_compressed().then(|| {
        let mut filters = FilterPipeline::shuffle();
        filters.filters[0].cd_values = vec![description.sample_type.size() as u32];
        filters.filters.extend(FilterPipeline::zstd(ZSTD_LEVEL).filters);
        filters
    });
    let stored_type = StoredType::of(description.sample_type)?;
    write_afresh(path, &[])?;
    let values = Values::InChunks(chunk.map(|side| side as u64), filters.clone());
    let copy = guarded(path, || nexus::create(path, description, stored_type, &values))?;
    copy_permissions(&file.path, path);
    let dataset = guarded(path, || copy.dataset_writer(values_name(description).trim_start_matches('/')))?;

    let counts = [0, 1, 2].map(|axis| description.shape[axis].div_ceil(chunk[axis]));
    let indices: Vec<[usize; 3]> = ndarray::indices(counts).into_iter().map(Into::into).collect();
    let encode = |&index: &[usize; 3]| {
        let bytes = gather(file, description, chunk, index)?;
        filters
            .as_ref()
            .map_or(Ok(None), |filters| apply_filters(filters, &bytes).map(Some))
            .map(|packed| packed.unwrap_or(bytes))
            .map_err(|error| Error::file(path, error))
    };
    let together = 2 * rayon::current_num_threads();
    let mut copy_all = || -> Result<()> {
        for (round, some) in indices.chunks(together).enumerate() {
            pace(round * together, indices.len())?;
            for (index, bytes) in some.iter().zip(some.par_iter().map(encode).collect::<Result<Vec<_>>>()?) {
                let index = index.map(|number| number as u64);
                guarded(path, || match filters {
                    Some(_) => dataset.write_chunk_raw_at(&index, &bytes, 0),
                    None => dataset.write_chunk_at(&index, &bytes),
                })?;
            }
        }
        pace(indices.len(), indices.len())
    };
    let outcome = copy_all().and(guarded(path, || copy.close()));
    if outcome.is_err() {
        remove_if_there(path)?;
    }
    outcome
}
