//! FITS, which many neutron cameras write. `fitsrs` parses the headers. Rows keep their stored order, as in Astropy.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use fitsrs::hdu::header::extension::image::Image;
use fitsrs::{Fits, HDU};
use sinoray_core::{Error, Result};

use super::frames::{FrameFile, FrameFormat, Frames, has_signature};
use super::plain::{PlainFrames, Scaled};
use super::samples::NumberKind;
use crate::disk::open_file;

const EXTENSIONS: &[&str] = &["fits", "fit", "fts"];
/// The image must begin within so many bytes. Without a limit, a header that has no end would fill the memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 2880;

#[derive(Debug)]
pub(crate) struct FitsFrames;

impl FrameFormat for FitsFrames {
    fn name(&self) -> &'static str {
        "FITS"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn recognises(&self, file: &File) -> bool {
        has_signature(file, 0, b"SIMPLE  =")
    }

    fn open(&self, path: &Path) -> Result<FrameFile> {
        let (file, length) = open_file(path)?;
        for unit in Fits::from_reader(BufReader::new((&file).take(MAX_HEADER_BYTES))) {
            match unit.map_err(|error| damaged(path, error))? {
                HDU::Primary(image) | HDU::XImage(image)
                    if !image.get_header().get_xtension().get_naxis().is_empty() =>
                {
                    let opened = FrameFile::of_pages("FITS file", frames((path, length), &image)?);
                    let next = image.get_data_unit_byte_offset()
                        + image.get_data_unit_byte_size().next_multiple_of(BLOCK_BYTES);
                    return Ok(FrameFile {
                        has_more: has_signature(&file, next, b"XTENSION= 'IMAGE"),
                        ..opened
                    });
                }
                HDU::XBinaryTable(table) if table.get_header().get("ZIMAGE").is_some() => {
                    return Err(Error::file(
                        path,
                        "its image is compressed in tiles; unpack it with funpack",
                    ));
                }
                _ => {}
            }
        }
        Err(Error::file(path, "it holds no image"))
    }
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::file(path, format!("it is damaged, or not a FITS file that can be read ({cause})"))
}

fn frames(file @ (path, _): (&Path, u64), image: &fitsrs::fits::HDU<Image>) -> Result<Arc<dyn Frames>> {
    let header = image.get_header();
    let number = |key, default| match header.get_parsed::<Option<f64>>(key) {
        Ok(number) if number.is_none_or(f64::is_finite) => Ok(number.unwrap_or(default)),
        _ => Err(damaged(path, format!("its {key} is no number"))),
    };
    let offset = number("BZERO", 0.0)?;
    let factor = number("BSCALE", 1.0)?;
    let bits = header.get_xtension().get_bitpix() as i32;
    // Bytes are unsigned and wider integers signed. An offset of half their range gives the other kind.
    let half_range = if bits == 8 { -128.0 } else { 2f64.powi(bits - 1) };
    let is_other_kind = bits > 0 && factor == 1.0 && offset == half_range;
    let kind = match bits {
        ..0 => NumberKind::Float,
        _ if (bits == 8) != is_other_kind => NumberKind::Unsigned,
        _ => NumberKind::Signed,
    };
    let sample_type =
        kind.with_size(bits.unsigned_abs() as usize / 8).expect("every BITPIX is a sample type");
    // The fastest axis comes first.
    let mut lengths = header.get_xtension().get_naxis().to_vec();
    while lengths.len() > 3 && lengths.pop_if(|length| *length == 1).is_some() {}
    lengths.reverse();
    let mut stored = PlainFrames::new(file, image.get_data_unit_byte_offset(), &lengths, sample_type, true)?;
    stored.has_top_bit_inverted = is_other_kind;
    if is_other_kind || (factor == 1.0 && offset == 0.0) {
        return Ok(Arc::new(stored));
    }
    Ok(Arc::new(Scaled { stored: Arc::new(stored), offset, factor }))
}
