//! The ESRF data format: for each frame, `key = value ;` lines between braces, and then its samples.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Error, Result, SampleType};

use super::frames::{FrameFile, FrameFormat, Frames, has_signature};
use super::joined::join;
use super::plain::PlainFrames;
use crate::disk::open_file;
use crate::text::excerpt;

pub(crate) const EXTENSIONS: &[&str] = &["edf"];
const SIGNATURES: [&[u8]; 4] = [b"{\n", b"{\r\n", b"\n{\n", b"\n{\r\n"];
/// A header is a multiple of 512 bytes, and is read in pieces of this size.
const PIECE_BYTES: u64 = 4096;
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The usual names of the rotation's motor.
const ROTATIONS: [&str; 2] = ["srot", "somega"];
/// `Long` has 32 bits here.
const TYPES: [(&[&str], SampleType); 10] = [
    (&["unsignedbyte", "unsigned8"], SampleType::U8),
    (&["signedbyte", "signed8"], SampleType::I8),
    (&["unsignedshort", "unsigned16", "unsignedshortinteger"], SampleType::U16),
    (&["signedshort", "signed16"], SampleType::I16),
    (&["unsignedinteger", "unsignedlong", "unsigned32"], SampleType::U32),
    (&["signedinteger", "signedlong", "signed32"], SampleType::I32),
    (&["unsigned64"], SampleType::U64),
    (&["signed64"], SampleType::I64),
    (&["floatvalue", "float", "floatieee32", "float32"], SampleType::F32),
    (&["doublevalue", "double", "floatieee64", "doubleieee64"], SampleType::F64),
];

#[derive(Debug)]
pub(crate) struct EdfFrames;

impl FrameFormat for EdfFrames {
    fn name(&self) -> &'static str {
        "EDF"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn recognises(&self, file: &File) -> bool {
        SIGNATURES.iter().any(|signature| has_signature(file, 0, signature))
    }

    fn open(&self, path: &Path) -> Result<FrameFile> {
        let (file, length) = open_file(path)?;
        let mut frames: Vec<(&Path, Arc<dyn Frames>)> = Vec::new();
        let mut offset = 0;
        // A few bytes may follow the last frame, such as the end of a line.
        while frames.is_empty() || (offset + 8 < length && frames.len() <= MAX_VIEWS) {
            let header = Header::read(path, &file, offset..length)?;
            let (frame, end) = header.frame(length)?;
            frames.push((path, Arc::new(frame)));
            offset = end;
        }
        Ok(FrameFile::of_pages("EDF file", join(frames)?))
    }
}

struct Header<'a> {
    path: &'a Path,
    text: String,
    /// The offset of the samples.
    end: u64,
}

impl<'a> Header<'a> {
    fn read(path: &'a Path, file: &File, place: std::ops::Range<u64>) -> Result<Self> {
        let mut bytes = Vec::new();
        loop {
            let start = place.start + bytes.len() as u64;
            let mut piece = vec![0; PIECE_BYTES.min(place.end - start) as usize];
            file.read_exact_at(&mut piece, start).map_err(|error| Error::io(path, error))?;
            bytes.extend(&piece);
            if piece.is_empty()
                || bytes.len() > MAX_HEADER_BYTES
                || !bytes.trim_ascii_start().starts_with(b"{")
            {
                let cause = format!(
                    "it is truncated or damaged: there is no whole EDF header at byte {}",
                    place.start
                );
                return Err(Error::file(path, cause));
            }
            let ends_at = |ending: &[u8]| {
                Some(bytes.windows(ending.len()).position(|some| some == ending)? + ending.len())
            };
            if let Some(length) = [ends_at(b"}\n"), ends_at(b"}\r\n")].into_iter().flatten().min() {
                let text = String::from_utf8_lossy(&bytes[..length]).replacen('{', "", 1);
                return Ok(Self { path, text, end: place.start + length as u64 });
            }
        }
    }

    /// Keys ignore case.
    fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = self.text.split([';', '\n']).filter_map(|line| line.split_once('='));
        pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
    }

    fn refuse(&self, key: &str) -> Error {
        let value = self.get(key).map_or("missing".into(), excerpt);
        Error::file(
            self.path,
            format!("it is damaged, or not an EDF file that can be read: its {key} is {value}"),
        )
    }

    fn count(&self, key: &str) -> Result<Option<u64>> {
        self.get(key).map(|text| text.parse().map_err(|_| self.refuse(key))).transpose()
    }

    /// The frames that follow it, and where the next header would begin.
    fn frame(&self, file_length: u64) -> Result<(PlainFrames, u64)> {
        if self.get("Compression").is_some_and(|kind| !kind.to_lowercase().starts_with("no")) {
            return Err(self.refuse("Compression"));
        }
        let name = self.get("DataType").unwrap_or_default().to_lowercase();
        let (_, sample_type) = TYPES
            .iter()
            .find(|(names, _)| names.contains(&name.as_str()))
            .ok_or_else(|| self.refuse("DataType"))?;
        let big_endian = match self.get("ByteOrder").map(str::to_lowercase).as_deref() {
            Some("highbytefirst") => true,
            Some("lowbytefirst") => false,
            _ => return Err(self.refuse("ByteOrder")),
        };
        let columns = self.count("Dim_1")?.ok_or_else(|| self.refuse("Dim_1"))?;
        let rows = self.count("Dim_2")?.ok_or_else(|| self.refuse("Dim_2"))?;
        let lengths = [self.count("Dim_3")?.unwrap_or(1), rows, columns];
        let mut frames =
            PlainFrames::new((self.path, file_length), self.end, &lengths, *sample_type, big_endian)?;
        frames.degrees = self.degrees();
        let size_key = if self.get("EDF_BinarySize").is_some() { "EDF_BinarySize" } else { "Size" };
        let end = self.count(size_key)?.map_or(frames.end(), |size| self.end.saturating_add(size));
        if end < frames.end() {
            return Err(self.refuse(size_key));
        }
        Ok((frames, end.min(file_length)))
    }

    fn degrees(&self) -> Option<f64> {
        let mut motors =
            self.get("motor_mne")?.split_whitespace().zip(self.get("motor_pos")?.split_whitespace());
        motors.find(|(name, _)| ROTATIONS.contains(name))?.1.parse().ok()
    }
}
