//! Where a dataset's values lie in a file, which the crate's datasets do not say. This follows the
//! links from the superblock to the dataset's object header, and reads its layout message.
//!
//! It knows the usual structures only, and no file with a user block. Callers that meet other
//! people's files fall back on the crate.

mod chunks;
mod headers;
mod links;

use std::ops::Range;
use std::path::Path;

use rust_hdf5::Hdf5Error;
use rust_hdf5::format::messages::MSG_DATA_LAYOUT;
use rust_hdf5::format::messages::data_layout::DataLayoutMessage;
use sinoray_core::Result;

pub(super) use self::chunks::{StoredChunk, stored_chunks};
use self::headers::{RawFile, bodies};
use super::guarded;
use crate::disk::open_file;

/// The bytes of the file that hold a contiguous dataset's values. The file is only read.
pub(crate) fn contiguous_bytes(path: &Path, name: &str) -> Result<Range<u64>> {
    let (file, length) = open_file(path)?;
    guarded(path, || {
        let DataLayoutMessage::Contiguous { address, size, .. } = layout(&RawFile::new(file, length)?, name)?
        else {
            return Err(unexpected("the values are not contiguous"));
        };
        match address.checked_add(size) {
            Some(end) if end <= length => Ok(address..end),
            _ => Err(unexpected("the values lie beyond the end of the file")),
        }
    })
}

/// The layout of the dataset that a path of hard links leads to.
fn layout(file: &RawFile, name: &str) -> rust_hdf5::Result<DataLayoutMessage> {
    let mut address = file.root;
    for member in name.split('/').filter(|member| !member.is_empty()) {
        address = links::member_address(file, address, member)?;
    }
    let header = file.header(address)?;
    let body = bodies(&header, MSG_DATA_LAYOUT).next().ok_or_else(|| unexpected("it is no dataset"))?;
    Ok(DataLayoutMessage::decode(body, &file.context)?.0)
}

fn unexpected(what: &str) -> Hdf5Error {
    Hdf5Error::InvalidState(what.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::hdf5::Hdf5;

    /// Its links to the volume lie in continuation chunks.
    const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/format-1/volume.h5");
    const VOLUME: &str = "/entry/reconstruction/data";

    #[test]
    fn the_bytes_there_are_the_values_that_the_crate_reads() {
        let path = Path::new(STORED);
        let place = contiguous_bytes(path, VOLUME).unwrap();
        let file = std::fs::read(path).unwrap();
        let (samples, _) = file[place.start as usize..place.end as usize].as_chunks();
        let found: Vec<f64> = samples.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect();
        let expected = Hdf5::open(path).unwrap().dataset(VOLUME).unwrap().numbers().unwrap().unwrap();
        assert_eq!(found.len(), 2 * 8 * 8);
        assert_eq!(found, expected);
    }

    #[test]
    fn a_group_or_an_absent_name_has_no_values() {
        for name in ["/entry/reconstruction", "/entry/nothing"] {
            assert!(contiguous_bytes(STORED.as_ref(), name).is_err(), "{name}");
        }
    }
}
