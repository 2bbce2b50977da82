//! The superblock and the object headers of a file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rust_hdf5::Result;
use rust_hdf5::format::checksum::checksum_metadata;
use rust_hdf5::format::messages::MSG_OBJ_HEADER_CONTINUATION;
use rust_hdf5::format::messages::continuation::ContinuationMessage;
use rust_hdf5::format::object_header::{OCHK_SIGNATURE, ObjectHeader};
use rust_hdf5::format::superblock::{SuperblockV0V1, SuperblockV2V3, detect_superblock_version};
use rust_hdf5::format::{BlockReader, FormatContext, FormatError, FormatResult};

use super::unexpected;

/// This holds any usual structure whose size shows only once it is decoded.
pub(super) const USUAL_BYTES: u64 = 1 << 16;
/// These bound the work on a damaged file.
const MAX_BLOCK_BYTES: u64 = 4 << 20;
const MAX_CONTINUATIONS: usize = 256;

pub(super) struct RawFile {
    file: File,
    length: u64,
    pub context: FormatContext,
    /// The address of the root group's header.
    pub root: u64,
}

impl RawFile {
    pub fn new(file: File, length: u64) -> Result<Self> {
        let mut start = vec![0; length.min(256) as usize];
        file.read_exact_at(&mut start, 0)?;
        let (sizeof_addr, sizeof_size, root) = if detect_superblock_version(&start)? < 2 {
            let block = SuperblockV0V1::decode(&start)?;
            (block.sizeof_offsets, block.sizeof_lengths, block.root_symbol_table_entry.obj_header_addr)
        } else {
            let block = SuperblockV2V3::decode(&start)?;
            (block.sizeof_offsets, block.sizeof_lengths, block.root_group_object_header_address)
        };
        Ok(Self { file, length, context: FormatContext { sizeof_addr, sizeof_size }, root })
    }

    /// Reads `wanted` bytes, or fewer where the file or [`MAX_BLOCK_BYTES`] ends first.
    pub fn read(&self, address: u64, wanted: u64) -> Result<Vec<u8>> {
        let available = self.length.saturating_sub(address).min(MAX_BLOCK_BYTES);
        let mut bytes = vec![0; wanted.min(available) as usize];
        self.file.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    /// The object header at an address, with the messages of its continuation chunks.
    pub fn header(&self, address: u64) -> Result<ObjectHeader> {
        let first_chunk = self.read(address, USUAL_BYTES)?;
        let is_version_1 = first_chunk.first() == Some(&1);
        let (mut header, _) = ObjectHeader::decode_any(&first_chunk)?;
        for followed in 0..MAX_CONTINUATIONS {
            let Some(pointer) = bodies(&header, MSG_OBJ_HEADER_CONTINUATION).nth(followed) else {
                return Ok(header);
            };
            let (place, _) = ContinuationMessage::decode(pointer, &self.context)?;
            let chunk = self.read(place.offset, place.length)?;
            let added = if is_version_1 {
                add_version_1(&mut header, &chunk)
            } else {
                add_version_2(&mut header, &chunk)
            };
            added.ok_or_else(|| unexpected("the continuation of an object header is damaged"))?;
        }
        Err(unexpected("an object header has no end"))
    }
}

impl BlockReader for &RawFile {
    fn read_block(&mut self, offset: u64, length: u64) -> FormatResult<Vec<u8>> {
        self.read(offset, length).map_err(|error| FormatError::InvalidData(error.to_string()))
    }
}

/// The bodies of a header's messages of one type.
pub(super) fn bodies(header: &ObjectHeader, message_type: u16) -> impl Iterator<Item = &[u8]> {
    let messages = header.messages.iter().filter(move |message| message.msg_type == message_type);
    messages.map(|message| message.data.as_slice())
}

/// The crate's public decoder stops at a header's first chunk. In version 1, a later one is only
/// messages: a 16-bit type, a 16-bit length, flags, three spare bytes and a body.
fn add_version_1(header: &mut ObjectHeader, mut rest: &[u8]) -> Option<()> {
    while let Some((&[type_low, type_high, low, high, flags, _, _, _], after)) = rest.split_first_chunk() {
        let (body, after) = after.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        header.add_message(u16::from_le_bytes([type_low, type_high]), flags, body.to_vec());
        rest = after;
    }
    Some(())
}

/// In version 2 it is a signature, messages and a checksum. Each message is a type, a 16-bit length,
/// flags, perhaps its place in the order of creation, and a body.
fn add_version_2(header: &mut ObjectHeader, chunk: &[u8]) -> Option<()> {
    let (checked, checksum) = chunk.split_last_chunk()?;
    if checksum_metadata(checked) != u32::from_le_bytes(*checksum) {
        return None;
    }
    let mut rest = checked.strip_prefix(&OCHK_SIGNATURE)?;
    // A gap that is too short for a message may come last.
    while let Some((&[message_type, low, high, flags, ..], after)) =
        rest.split_at_checked(header.message_envelope_size())
    {
        let (body, after) = after.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        header.add_message(message_type.into(), flags, body.to_vec());
        rest = after;
    }
    Some(())
}
