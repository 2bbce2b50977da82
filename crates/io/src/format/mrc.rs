//! MRC, as electron microscopes write tilt series. The `mrc` crate parses the header.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use mrc::{FileEndian, Header};
use sinoray_core::{Error, Layout, Result, SampleType};

use super::frames::{FrameFile, FrameFormat, has_signature};
use super::plain::PlainFrames;
use crate::disk::{open_file, truncated};

const EXTENSIONS: &[&str] = &["mrc", "mrcs", "st", "ali"];
const HEADER_BYTES: usize = 1024;
const CENTIMETRES_IN_AN_ANGSTROM: f64 = 1e-8;

#[derive(Debug)]
pub(crate) struct MrcFrames;

impl FrameFormat for MrcFrames {
    fn name(&self) -> &'static str {
        "MRC"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn recognises(&self, file: &File) -> bool {
        has_signature(file, 208, b"MAP")
    }

    fn open(&self, path: &Path) -> Result<FrameFile> {
        let (file, length) = open_file(path)?;
        let mut bytes = [0; HEADER_BYTES];
        file.read_exact_at(&mut bytes, 0).map_err(|_| truncated(path, HEADER_BYTES as u64, length))?;
        let header = Header::decode_from_bytes(&bytes);
        let sample_type = match header.mode {
            0 if header.detect_imod().is_some_and(|imod| !imod.bytes_are_signed) => SampleType::U8,
            0 => SampleType::I8,
            1 => SampleType::I16,
            2 => SampleType::F32,
            6 => SampleType::U16,
            12 => SampleType::F16,
            other => {
                return Err(Error::file(
                    path,
                    format!("its mode is {other}, and only 0, 1, 2, 6 and 12 hold real numbers"),
                ));
            }
        };
        let [Ok(frames), Ok(rows), Ok(columns), Ok(extension)] =
            [header.nz, header.ny, header.nx, header.nsymbt].map(u64::try_from)
        else {
            return Err(Error::file(path, "it is damaged: its header has a negative length"));
        };
        let big_endian = header.detect_endian() == FileEndian::BigEndian;
        let start = HEADER_BYTES as u64 + extension;
        let stack =
            PlainFrames::new((path, length), start, &[frames, rows, columns], sample_type, big_endian)?;
        // Writers that do not know the pixel leave 0 or 1.
        let angstroms = Some(header.xlen / header.mx as f32)
            .filter(|&size| size.is_normal() && size > 0.0 && size != 1.0);
        Ok(FrameFile {
            layout: Some(Layout::Projections),
            pixel_size_cm: angstroms.map(|size| f64::from(size) * CENTIMETRES_IN_AN_ANGSTROM),
            angle_extensions: &["tlt", "rawtlt"],
            ..FrameFile::of_pages("MRC file", Arc::new(stack))
        })
    }
}
