//! Rows of frames that are compressed with bitshuffle and LZ4, as many detectors write them.
//!
//! The crate decodes a chunk whole. But such a chunk is made of blocks of about 8 KiB that were compressed
//! alone, so here any rows are decoded straight from the file, and the scan need not be unpacked first.

mod chunk;
mod unshuffle;

use std::fs::File;
use std::ops::Range;

use rust_hdf5::format::nbit_scaleoffset::datatype_needs_bit_conversion;
use rust_hdf5::{ByteOrder, DatatypeMessage};
use sinoray_core::{Error, Result};

use self::chunk::{Chunk, Encoding};
use super::address::stored_chunks;
use super::{Dataset, guarded};
use crate::disk::open_file;
use crate::format::frames::cut_at_multiples;
use crate::format::samples::to_native_order;

/// HDF5's number for the filter, and the filter's for LZ4.
const BITSHUFFLE: u16 = 32008;
const LZ4: u32 = 2;
/// With more chunks the table of them would be large, and each is small enough to be decoded whole.
const MAX_CHUNKS: usize = 100_000;
/// Larger blocks would be decoded again for each batch of rows.
const MAX_BLOCK_BYTES: usize = 64 << 10;

pub(super) struct BitshuffledRows {
    file: File,
    encoding: Encoding,
    big_endian: bool,
    row_bytes: usize,
    /// The frames and the rows of a chunk.
    chunk_shape: [usize; 2],
    chunks_per_frame: usize,
    /// `None` where none was written.
    chunks: Vec<Option<Chunk>>,
}

/// Whether plain numbers are big-endian; `None` for any other type.
fn is_big_endian(datatype: &DatatypeMessage) -> Option<bool> {
    match datatype {
        _ if datatype_needs_bit_conversion(datatype) => None,
        DatatypeMessage::FixedPoint { byte_order, .. }
        | DatatypeMessage::FloatingPoint { byte_order, .. } => Some(*byte_order == ByteOrder::BigEndian),
        _ => None,
    }
}

impl BitshuffledRows {
    /// `None` if the dataset is stored in any other way, or its chunks cannot be found. The crate then
    /// reads it, or says what is wrong.
    pub fn of(dataset: &Dataset) -> Option<Self> {
        let path = &dataset.path;
        let sample_bytes = dataset.sample_type?.size();
        let filters = guarded(path, || dataset.inner.filters()).ok()?;
        let [filter] = &filters[..] else { return None };
        let [_, _, shuffled_bytes, _, LZ4, ..] = filter.cd_values[..] else { return None };
        if filter.id != BITSHUFFLE || shuffled_bytes as usize != sample_bytes || dataset.swmr.is_some() {
            return None;
        }
        let [frames, rows, columns] = dataset.lengths[..] else { return None };
        let [chunk_frames @ (1..), chunk_rows @ (1..), chunk_columns] = dataset.inner.chunk_dims()?[..]
        else {
            return None;
        };
        let limits = guarded(path, || dataset.inner.max_shape()).ok()?;
        let grid = [frames.div_ceil(chunk_frames) as usize, rows.div_ceil(chunk_rows) as usize];
        if chunk_columns != columns
            || limits.get(1..)? != [Some(rows), Some(columns)]
            || grid[0] * grid[1] > MAX_CHUNKS
        {
            return None;
        }

        let big_endian = is_big_endian(&guarded(path, || dataset.inner.datatype()).ok()?)?;
        let stored = stored_chunks(path, &dataset.identity().1, grid).ok()?;
        let chunks: Vec<_> = stored.into_iter().map(|stored| stored.map(Chunk::new)).collect();
        let row_bytes = columns as usize * sample_bytes;
        let chunk_shape = [chunk_frames as usize, chunk_rows as usize];
        let chunk_bytes = chunk_shape[0] * chunk_shape[1] * row_bytes;
        let encoding = Encoding { sample_bytes, chunk_bytes };
        let (file, _) = open_file(path).ok()?;
        let first = chunks.iter().flatten().find(|chunk| chunk.is_compressed())?;
        if first.block_bytes(&file, &encoding).ok()? > MAX_BLOCK_BYTES {
            return None;
        }
        Some(Self { file, encoding, big_endian, row_bytes, chunk_shape, chunks_per_frame: grid[1], chunks })
    }

    fn chunk_with(&self, frame: usize, row: usize) -> Option<&Chunk> {
        let [chunk_frames, chunk_rows] = self.chunk_shape;
        self.chunks[frame / chunk_frames * self.chunks_per_frame + row / chunk_rows].as_ref()
    }

    pub fn is_written(&self, frame: usize, row: usize) -> bool {
        self.chunk_with(frame, row).is_some()
    }

    /// Reads as [`Frames::read`](crate::format::frames::Frames::read) does. What was never written is zeros.
    pub fn read(
        &self,
        dataset: &Dataset,
        frames: Range<usize>,
        rows: Range<usize>,
        into: &mut [u8],
    ) -> Result<()> {
        let [chunk_frames, chunk_rows] = self.chunk_shape;
        for (frame, into) in frames.zip(into.chunks_mut(rows.len() * self.row_bytes)) {
            for band in cut_at_multiples(rows.clone(), chunk_rows) {
                let part =
                    &mut into[(band.start - rows.start) * self.row_bytes..][..band.len() * self.row_bytes];
                let Some(chunk) = self.chunk_with(frame, band.start) else {
                    part.fill(0);
                    continue;
                };
                let start = (frame % chunk_frames * chunk_rows + band.start % chunk_rows) * self.row_bytes;
                let outcome = chunk.read(&self.file, &self.encoding, start, part);
                outcome.map_err(|error| match error.raw_os_error() {
                    Some(_) => Error::io(&dataset.path, error),
                    None => dataset.error(format!("is truncated or damaged at frame {frame}: {error}")),
                })?;
            }
            to_native_order(into, self.encoding.sample_bytes, self.big_endian);
        }
        Ok(())
    }
}
