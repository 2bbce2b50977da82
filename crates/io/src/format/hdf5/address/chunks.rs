//! Where each compressed chunk of a stack of frames is. Older files list them in a tree, and newer
//! ones in an array, which is extensible if the stack can grow.

use std::path::Path;

use rust_hdf5::Result;
use rust_hdf5::format::UNDEF_ADDR;
use rust_hdf5::format::btree_v1::ChunkBTreeV1Node;
use rust_hdf5::format::chunk_index::extensible_array::{
    EaGeometry, ExtensibleArrayHeader, ExtensibleArraySuperBlock, FilteredChunkEntry, FilteredDataBlock,
    FilteredIndexBlock,
};
use rust_hdf5::format::chunk_index::fixed_array::{
    FixedArrayDataBlock, FixedArrayFilteredChunkElement, FixedArrayHeader, FixedArrayPagedPrefix,
    decode_filtered_page,
};
use rust_hdf5::format::messages::data_layout::{ChunkIndexType, DataLayoutMessage};

use super::headers::{RawFile, USUAL_BYTES};
use super::{layout, unexpected};
use crate::disk::open_file;
use crate::format::hdf5::guarded;

/// The flag of a layout whose chunks at the edges are stored without their filters.
const UNFILTERED_EDGES: u8 = 1;
/// A filter mask and a checksum each have so many bytes.
const WORD_BYTES: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StoredChunk {
    pub address: u64,
    pub bytes: u64,
    /// A bit for each filter that was left out.
    pub skipped_filters: u32,
}

/// Chunks in the order of their frames and then of their rows; `None` where none was written.
type Chunks = Vec<Option<StoredChunk>>;

/// The chunks of a dataset with filters and three axes, of which only the first can grow. They span whole rows, and
/// `grid` says how many there are along the frames and along the rows.
pub(crate) fn stored_chunks(path: &Path, name: &str, grid: [usize; 2]) -> sinoray_core::Result<Chunks> {
    let (file, length) = open_file(path)?;
    let count = grid[0] * grid[1];
    guarded(path, || {
        let file = RawFile::new(file, length)?;
        let mut chunks = match layout(&file, name)? {
            DataLayoutMessage::ChunkedV3 { chunk_dims, b_tree_address } => {
                in_tree(&file, b_tree_address, &chunk_dims, grid)?
            }
            DataLayoutMessage::ChunkedV4 { flags, index_type, index_address, .. }
                if flags & UNFILTERED_EDGES == 0 =>
            {
                match index_type {
                    ChunkIndexType::FixedArray => in_fixed_array(&file, index_address, count)?,
                    ChunkIndexType::ExtensibleArray => in_extensible_array(&file, index_address, count)?,
                    _ => return Err(unexpected("the chunks have an unusual index")),
                }
            }
            _ => return Err(unexpected("the values are not in filtered chunks")),
        };
        chunks.resize(count, None);
        Ok(chunks)
    })
}

fn stored(address: u64, bytes: u64, skipped_filters: u32) -> Option<StoredChunk> {
    (address != UNDEF_ADDR).then_some(StoredChunk { address, bytes, skipped_filters })
}

fn in_tree(
    file: &RawFile,
    root: u64,
    chunk_lengths: &[u64],
    [across_frames, across_rows]: [usize; 2],
) -> Result<Chunks> {
    let mut chunks = vec![None; across_frames * across_rows];
    let mut unread = vec![root];
    // A tree has fewer nodes than twice its chunks, unless it goes round in a circle.
    for _ in 0..=2 * chunks.len() {
        let Some(address) = unread.pop() else { return Ok(chunks) };
        let bytes = file.read(address, USUAL_BYTES)?;
        let node = ChunkBTreeV1Node::decode(&bytes, file.context.sizeof_addr.into(), 3, u16::MAX)?;
        if node.level > 0 {
            unread.extend(node.children);
            if unread.len() > chunks.len() {
                break;
            }
            continue;
        }
        for (key, &address) in node.keys.iter().zip(&node.children) {
            let [frame, row] = [0, 1].map(|axis| (key.offsets[axis] / chunk_lengths[axis]) as usize);
            let is_on_grid = (0..3).all(|axis| key.offsets[axis].is_multiple_of(chunk_lengths[axis]));
            if !is_on_grid || key.offsets[2] != 0 || frame >= across_frames || row >= across_rows {
                return Err(unexpected("a chunk lies outside its dataset"));
            }
            chunks[frame * across_rows + row] = stored(address, key.chunk_size.into(), key.filter_mask);
        }
    }
    Err(unexpected("the tree of chunks has no end"))
}

/// An array's entry is an address, a size and a filter mask. This gives the bytes of the size.
fn size_bytes(file: &RawFile, entry_bytes: u8) -> Result<u8> {
    let size_bytes = entry_bytes.checked_sub(file.context.sizeof_addr + WORD_BYTES);
    size_bytes.filter(|bytes| (1..=8).contains(bytes)).ok_or_else(|| unexpected("the chunks have no sizes"))
}

/// The first `count` chunks, or more.
fn in_fixed_array(file: &RawFile, address: u64, count: usize) -> Result<Chunks> {
    let context = &file.context;
    let header = FixedArrayHeader::decode(&file.read(address, USUAL_BYTES)?, context)?;
    let size_bytes = size_bytes(file, header.element_size)?.into();
    let of_entry =
        |entry: FixedArrayFilteredChunkElement| stored(entry.address, entry.chunk_size, entry.filter_mask);
    let start = file.read(header.data_blk_addr, USUAL_BYTES)?;
    if !header.is_paged() {
        let block =
            FixedArrayDataBlock::decode_filtered(&start, context, header.num_elmts as usize, size_bytes)?;
        return Ok(block.filtered_elements.into_iter().map(of_entry).collect());
    }
    let prefix = FixedArrayPagedPrefix::decode(&start, context, header.npages())?;
    let page_entries = header.dblk_page_nelmts();
    let page_bytes = page_entries * u64::from(header.element_size) + u64::from(WORD_BYTES);
    let mut chunks = Vec::new();
    for page in 0..header.npages().min((count as u64).div_ceil(page_entries)) {
        let entries = page_entries.min(header.num_elmts - page * page_entries) as usize;
        if prefix.page_initialized(page as usize) {
            let bytes =
                file.read(header.data_blk_addr + prefix.prefix_size as u64 + page * page_bytes, page_bytes)?;
            chunks.extend(
                decode_filtered_page(&bytes, context, entries, size_bytes)?.into_iter().map(of_entry),
            );
        } else {
            chunks.resize(count.min(chunks.len() + entries), None);
        }
    }
    Ok(chunks)
}

/// The first `count` chunks, or more. A few are in the index block, and the others in data blocks of growing
/// size. Those come in groups: the index block lists the blocks of the first groups, and a block for each later group.
fn in_extensible_array(file: &RawFile, address: u64, count: usize) -> Result<Chunks> {
    let context = &file.context;
    let header = ExtensibleArrayHeader::decode(&file.read(address, USUAL_BYTES)?, context)?;
    let size_bytes = size_bytes(file, header.raw_elmt_size)?;
    let index_bits = header.max_nelmts_bits;
    let geometry = EaGeometry::new(
        header.idx_blk_elmts,
        header.data_blk_min_elmts,
        header.sup_blk_min_data_ptrs,
        index_bits,
        header.max_dblk_page_nelmts_bits,
    )?;
    let index = FilteredIndexBlock::decode(
        &file.read(header.idx_blk_addr, USUAL_BYTES)?,
        context,
        header.idx_blk_elmts.into(),
        geometry.ndblk_addrs(),
        geometry.nsblk_addrs(),
        size_bytes,
    )?;
    let of_entry = |entry: &FilteredChunkEntry| stored(entry.addr, entry.nbytes, entry.filter_mask);
    let mut chunks: Chunks = index.elements.iter().map(of_entry).collect();
    for (number, group) in geometry.sblk().iter().enumerate() {
        if chunks.len() >= count {
            break;
        }
        if geometry.is_sblk_paged(number) {
            return Err(unexpected("the array of chunks is in pages"));
        }
        let block_count = group.ndblks as usize;
        let blocks = match number.checked_sub(geometry.iblock_nsblks()).map(|later| index.sblk_addrs[later]) {
            None => index.dblk_addrs[group.start_dblk as usize..][..block_count].to_vec(),
            Some(UNDEF_ADDR) => vec![UNDEF_ADDR; block_count],
            Some(list) => {
                ExtensibleArraySuperBlock::decode(
                    &file.read(list, USUAL_BYTES)?,
                    context,
                    index_bits,
                    block_count,
                    0,
                )?
                .dblk_addrs
            }
        };
        let entries = group.dblk_nelmts as usize;
        for block in blocks {
            if block == UNDEF_ADDR {
                chunks.resize(chunks.len() + entries, None);
            } else {
                let bytes = file.read(block, USUAL_BYTES)?;
                let block = FilteredDataBlock::decode(&bytes, context, index_bits, entries, size_bytes)?;
                chunks.extend(block.elements.iter().map(of_entry));
            }
        }
    }
    Ok(chunks)
}
