//! The shapes of the levels, and the means that make each from the one before.

use sinoray_core::{Sample, SampleType, with_sample_type};

use crate::record::{Description, ZarrVersion};

/// The last level has no side longer than this.
const SMALLEST_SIDE: usize = 64;
const USUAL_CHUNK: usize = 64;

/// One array of the pyramid. All lengths are slices, rows and columns.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub shape: [usize; 3],
    /// The voxels of the finest level in one of its own.
    pub factors: [usize; 3],
    pub chunk: [usize; 3],
    /// The chunks in a file.
    pub per_file: [usize; 3],
}

impl Level {
    pub fn chunk_counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.shape[axis].div_ceil(self.chunk[axis]))
    }

    pub fn file_counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.chunk_counts()[axis].div_ceil(self.per_file[axis]))
    }

    /// The chunks of a file that lie within the array.
    pub fn chunks_in(&self, file: [usize; 3]) -> [usize; 3] {
        let counts = self.chunk_counts();
        [0, 1, 2].map(|axis| self.per_file[axis].min(counts[axis] - file[axis] * self.per_file[axis]))
    }
}

/// The finest comes first. A shard has no others, since they are made as it is merged.
pub(super) fn levels(description: &Description) -> Vec<Level> {
    let has_shards = description.storage.zarr_version == ZarrVersion::V0_5;
    // Without shards, larger chunks keep the files few.
    let chunk =
        description.storage.chunks.unwrap_or([if has_shards { USUAL_CHUNK } else { 2 * USUAL_CHUNK }; 3]);
    let per_file = match has_shards {
        true if chunk.iter().product::<usize>() <= USUAL_CHUNK.pow(3) => 4,
        true => 2,
        false => 1,
    };
    let level = |shape: [usize; 3], factors| {
        let chunk = [0, 1, 2].map(|axis| chunk[axis].min(shape[axis]));
        let per_file = [0, 1, 2].map(|axis| shape[axis].div_ceil(chunk[axis]).min(per_file));
        Level { shape, factors, chunk, per_file }
    };
    let coarser = |finer: &Level| {
        let factors = [0, 1, 2].map(|axis| finer.factors[axis] * finer.shape[axis].min(2));
        let is_wanted = description.shard.is_none() && finer.shape.iter().any(|&side| side > SMALLEST_SIDE);
        is_wanted.then(|| level(finer.shape.map(|side| side.div_ceil(2)), factors))
    };
    std::iter::successors(Some(level(description.volume_shape(), [1; 3])), coarser).collect()
}

/// The means of 2 × 2 pixels of a stored slice. An odd last row or column stands alone.
pub(super) fn halved(slice: &[u8], columns: usize, sample_type: SampleType) -> Vec<f32> {
    with_sample_type!(sample_type, T => {
        let (samples, _) = slice.as_chunks::<{ size_of::<T>() }>();
        let value = |bytes| Sample::to_f32(T::from_le_bytes(bytes));
        let mut means = Vec::with_capacity((samples.len() / columns).div_ceil(2) * columns.div_ceil(2));
        for rows in samples.chunks(2 * columns) {
            let (upper, odd_upper) = rows[..columns].as_chunks::<2>();
            let (lower, odd_lower) = rows[rows.len() - columns..].as_chunks::<2>();
            means.extend(upper.iter().zip(lower).map(|(&[a, b], &[c, d])| 0.25 * ((value(a) + value(c)) + (value(b) + value(d)))));
            means.extend(odd_upper.iter().zip(odd_lower).map(|(&a, &b)| 0.5 * (value(a) + value(b))));
        }
        means
    })
}

/// The mean of two halved slices, as it is stored.
pub(super) fn joined(first: &[f32], second: &[f32], sample_type: SampleType) -> Vec<u8> {
    with_sample_type!(sample_type, T => {
        let mean = |(a, b): (&f32, &f32)| <T as Sample>::from_f32(0.5 * (a + b)).to_le_bytes();
        first.iter().zip(second).map(mean).collect::<Vec<_>>().into_flattened()
    })
}
