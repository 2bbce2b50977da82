//! Finding a group's member. A group keeps its links in its header, in a heap once they are many,
//! or in older files in a symbol table.

use rust_hdf5::format::UNDEF_ADDR;
use rust_hdf5::format::btree_v1::BTreeV1Node;
use rust_hdf5::format::dense_link::read_dense_links;
use rust_hdf5::format::local_heap::{LocalHeapHeader, local_heap_get_bytes, local_heap_header_size};
use rust_hdf5::format::messages::link::{LinkMessage, LinkTarget};
use rust_hdf5::format::messages::link_info::LinkInfoMessage;
use rust_hdf5::format::messages::{MSG_LINK, MSG_LINK_INFO, MSG_SYMBOL_TABLE};
use rust_hdf5::format::symbol_table::SymbolTableNode;
use rust_hdf5::{Hdf5Error, Result};

use super::headers::{RawFile, USUAL_BYTES, bodies};
use super::unexpected;

/// No tree of names is deeper, unless it goes round in a circle.
const MAX_DEPTH: usize = 16;

/// The address of the header that a hard link leads to.
pub(super) fn member_address(mut file: &RawFile, group: u64, name: &str) -> Result<u64> {
    let context = file.context;
    let header = file.header(group)?;
    if let Some(table) = bodies(&header, MSG_SYMBOL_TABLE).next() {
        return in_symbol_table(file, table, name);
    }
    let mut links = Vec::new();
    for body in bodies(&header, MSG_LINK) {
        links.push(LinkMessage::decode(body, &context)?.0);
    }
    if let Some(body) = bodies(&header, MSG_LINK_INFO).next() {
        let (info, _) = LinkInfoMessage::decode(body, &context)?;
        if info.fractal_heap_address != UNDEF_ADDR {
            links = read_dense_links(&info, &context, &mut file)?.whole()?;
        }
    }
    match links.into_iter().find(|link| link.name == name) {
        Some(LinkMessage { target: LinkTarget::Hard { address }, .. }) => Ok(address),
        _ => Err(Hdf5Error::NotFound(name.into())),
    }
}

/// `table` holds the addresses of a tree that is sorted by name, and of a heap with the names.
fn in_symbol_table(file: &RawFile, table: &[u8], name: &str) -> Result<u64> {
    let address_bytes = usize::from(file.context.sizeof_addr);
    let size_bytes = usize::from(file.context.sizeof_size);
    let little_endian =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
    let addresses: Vec<u64> = table.chunks_exact(address_bytes).map(little_endian).collect();
    let [mut address, heap_address, ..] = addresses[..] else {
        return Err(unexpected("a symbol table is damaged"));
    };
    let heap_header = file.read(heap_address, local_heap_header_size(address_bytes, size_bytes) as u64)?;
    let heap = LocalHeapHeader::decode(&heap_header, address_bytes, size_bytes)?;
    let names = file.read(heap.data_addr, heap.data_size)?;
    let name_at = |offset: u64| local_heap_get_bytes(&names, offset).ok();
    let absent = || Hdf5Error::NotFound(name.into());

    for _ in 0..MAX_DEPTH {
        let node =
            BTreeV1Node::decode(&file.read(address, USUAL_BYTES)?, address_bytes, size_bytes, u16::MAX)?;
        // The key after each child is the last name in it.
        let mut children = node.children.iter().zip(node.keys.iter().skip(1));
        address = *children.find(|&(_, &last)| name_at(last) >= Some(name.as_bytes())).ok_or_else(absent)?.0;
        if node.level == 0 {
            let leaf = SymbolTableNode::decode(
                &file.read(address, USUAL_BYTES)?,
                address_bytes,
                size_bytes,
                u16::MAX,
            )?;
            let entry = leaf.entries.iter().find(|entry| name_at(entry.name_offset) == Some(name.as_bytes()));
            return Ok(entry.ok_or_else(absent)?.obj_header_addr);
        }
    }
    Err(unexpected("a symbol table has no end"))
}
