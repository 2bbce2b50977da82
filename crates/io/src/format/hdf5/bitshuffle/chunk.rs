//! One chunk of bitshuffle and LZ4. It has a header with its decoded size and that of a block, and then
//! its blocks, each after its stored length. Fewer than eight samples that are left over come last, as they are.
//!
//! So a block can be found only from the one before it. Some of their places are noted on the way, and later
//! reads start from those.

use std::fs::File;
use std::io::{Error, Result};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, OnceLock};

use sinoray_core::sync::lock;

use super::unshuffle::unshuffle;
use crate::format::hdf5::address::StoredChunk;

const HEADER_BYTES: usize = 12;
const LENGTH_BYTES: usize = 4;
/// Bits are shuffled among a multiple of so many samples.
const GROUP: usize = 8;
/// The place of every so many blocks is noted. With the usual blocks that takes 1/16384 of the decoded size.
const BLOCKS_PER_MARK: usize = 8;
/// This much is read from the file at a time, so that it is still in the cache when it is decoded.
const MAX_READ_BYTES: usize = 128 << 10;

/// What all chunks of a dataset share.
pub(super) struct Encoding {
    pub sample_bytes: usize,
    /// The decoded size.
    pub chunk_bytes: usize,
}

pub(super) struct Chunk {
    stored: StoredChunk,
    /// From its header, once that has been read.
    block_bytes: OnceLock<usize>,
    /// Where blocks 0, [`BLOCKS_PER_MARK`] and so on start in the stored chunk, as far as is known.
    marks: Mutex<Vec<u32>>,
}

impl Chunk {
    pub fn new(stored: StoredChunk) -> Self {
        Self { stored, block_bytes: OnceLock::new(), marks: Mutex::new(vec![HEADER_BYTES as u32]) }
    }

    /// A writer may leave the filter out for any chunk.
    pub fn is_compressed(&self) -> bool {
        self.stored.skipped_filters & 1 == 0
    }

    /// The decoded size of each block but the last.
    pub fn block_bytes(&self, file: &File, encoding: &Encoding) -> Result<usize> {
        if let Some(&known) = self.block_bytes.get() {
            return Ok(known);
        }
        let mut header = [0; HEADER_BYTES];
        self.read_stored(file, 0, &mut header)?;
        let [chunk_bytes @ .., a, b, c, d] = header;
        let block_bytes = u32::from_be_bytes([a, b, c, d]) as usize;
        let are_whole_groups = block_bytes > 0 && block_bytes.is_multiple_of(GROUP * encoding.sample_bytes);
        if u64::from_be_bytes(chunk_bytes) != encoding.chunk_bytes as u64 || !are_whole_groups {
            return Err(Error::other("its chunk has a wrong header"));
        }
        Ok(*self.block_bytes.get_or_init(|| block_bytes))
    }

    fn read_stored(&self, file: &File, start: usize, into: &mut [u8]) -> Result<()> {
        if (start + into.len()) as u64 > self.stored.bytes {
            return Err(Error::other("its chunk ends early"));
        }
        let outcome = file.read_exact_at(into, self.stored.address.saturating_add(start as u64));
        outcome.map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Error::other("the file ends before its chunk does"),
            _ => error,
        })
    }

    /// Fills `into` with the decoded bytes from `start` on.
    pub fn read(&self, file: &File, encoding: &Encoding, start: usize, into: &mut [u8]) -> Result<()> {
        if !self.is_compressed() {
            return self.read_stored(file, start, into);
        }
        let block_bytes = self.block_bytes(file, encoding)?;
        let end = start + into.len();
        let end_block = end.div_ceil(block_bytes);
        let (first_block, mut place) = self.mark_before(start / block_bytes);
        let usual_stored_bytes = self.stored.bytes as usize / encoding.chunk_bytes.div_ceil(block_bytes);
        let mut reader = Reader { chunk: self, file, buffer: Vec::new(), held: 0..0 };
        let mut shuffled = Vec::new();
        // A block of which only a part is wanted goes here first.
        let mut edge = Vec::new();
        for block in first_block..end_block {
            self.note(block, place);
            let decoded = block * block_bytes..encoding.chunk_bytes.min((block + 1) * block_bytes);
            // Blocks differ a little in length, and a second read costs more than a few bytes too many.
            let ahead = (usual_stored_bytes.saturating_mul(end_block - block) / 16).saturating_mul(17);
            let length = reader.stored_length(place, decoded.len(), encoding.sample_bytes, ahead)?;
            if decoded.end > start {
                let stored = reader.get(place..place + length, ahead)?;
                let wanted = decoded.start.max(start)..decoded.end.min(end);
                let part = &mut into[wanted.start - start..wanted.end - start];
                if wanted == decoded {
                    decode(stored, encoding.sample_bytes, &mut shuffled, part)?;
                } else {
                    edge.resize(decoded.len(), 0);
                    decode(stored, encoding.sample_bytes, &mut shuffled, &mut edge)?;
                    part.copy_from_slice(&edge[wanted.start - decoded.start..][..wanted.len()]);
                }
            }
            place += length;
        }
        self.note(end_block, place);
        Ok(())
    }

    /// The last block up to this one whose place is known, and that place.
    fn mark_before(&self, block: usize) -> (usize, usize) {
        let marks = lock(&self.marks);
        let mark = (block / BLOCKS_PER_MARK).min(marks.len() - 1);
        (mark * BLOCKS_PER_MARK, marks[mark] as usize)
    }

    fn note(&self, block: usize, place: usize) {
        if block.is_multiple_of(BLOCKS_PER_MARK) {
            let mut marks = lock(&self.marks);
            if marks.len() == block / BLOCKS_PER_MARK {
                marks.extend(u32::try_from(place));
            }
        }
    }
}

/// Decodes all that is stored of one block. `shuffled` is room to work in.
fn decode(stored: &[u8], sample_bytes: usize, shuffled: &mut Vec<u8>, into: &mut [u8]) -> Result<()> {
    let (grouped, left_over) = into.split_at_mut(into.len() - into.len() % (GROUP * sample_bytes));
    let (compressed, as_they_are) = stored.split_at(stored.len() - left_over.len());
    left_over.copy_from_slice(as_they_are);
    if grouped.is_empty() {
        return Ok(());
    }
    shuffled.resize(grouped.len(), 0);
    if lz4_flex::block::decompress_into(&compressed[LENGTH_BYTES..], shuffled).ok() != Some(grouped.len()) {
        return Err(Error::other("a block of its chunk cannot be decoded"));
    }
    unshuffle(shuffled, sample_bytes, grouped);
    Ok(())
}

/// Goes forwards through a stored chunk.
struct Reader<'a> {
    chunk: &'a Chunk,
    file: &'a File,
    /// It begins with the `held` bytes of the chunk.
    buffer: Vec<u8>,
    held: Range<usize>,
}

impl Reader<'_> {
    /// Some bytes of the chunk. If they have to be read, up to `ahead` bytes are.
    fn get(&mut self, bytes: Range<usize>, ahead: usize) -> Result<&[u8]> {
        if bytes.end > self.held.end {
            let left = (self.chunk.stored.bytes as usize).saturating_sub(bytes.start);
            let length = ahead.min(MAX_READ_BYTES).min(left).max(bytes.len());
            if self.buffer.len() < length {
                self.buffer = vec![0; length];
            }
            self.chunk.read_stored(self.file, bytes.start, &mut self.buffer[..length])?;
            self.held = bytes.start..bytes.start + length;
        }
        Ok(&self.buffer[bytes.start - self.held.start..][..bytes.len()])
    }

    /// All that is stored of the block at `place`, with any samples that are left over after it.
    fn stored_length(
        &mut self,
        place: usize,
        decoded_bytes: usize,
        sample_bytes: usize,
        ahead: usize,
    ) -> Result<usize> {
        let left_over = decoded_bytes % (GROUP * sample_bytes);
        if left_over == decoded_bytes {
            return Ok(left_over);
        }
        let prefix = self.get(place..place + LENGTH_BYTES, ahead)?;
        let length = u32::from_be_bytes(prefix.try_into().expect("it has the size of a length")) as usize;
        // LZ4 makes nothing that much longer.
        if length > 2 * decoded_bytes + 16 {
            return Err(Error::other("a block of its chunk has a wrong length"));
        }
        Ok(LENGTH_BYTES + length + left_over)
    }
}
