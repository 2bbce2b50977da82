//! NumPy's `.npy`. `ndarray-npy` parses the header. The values are read here, a few rows at a time.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray_npy::npy::header::Header;
use sinoray_core::{Error, Layout, Result, SampleType, memory};

use super::frames::{FrameFile, FrameFormat, Frames, checked_shape, has_signature};
use super::samples::{NumberKind, to_native_order};
use crate::disk::{open_file, truncated};
use crate::text::excerpt;

pub(crate) const EXTENSIONS: &[&str] = &["npy"];
/// Where the values begin after [`header`]. The format asks for a multiple of 64.
pub(crate) const DATA_START: u64 = 128;
const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 16;
/// The parser's time doubles with each level of brackets. An array of numbers needs two brackets.
const MAX_BRACKETS: usize = 12;

#[derive(Debug)]
pub(super) struct NpyFrames;

impl FrameFormat for NpyFrames {
    fn name(&self) -> &'static str {
        ".npy"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn recognises(&self, file: &File) -> bool {
        has_signature(file, 0, MAGIC)
    }

    fn open(&self, path: &Path) -> Result<FrameFile> {
        let array = NpyArray::open(path)?;
        let dimensions = array.dimensions;
        Ok(FrameFile::new("NumPy array", Arc::new(array), dimensions, Some(Layout::Sinograms)))
    }
}

pub(crate) struct NpyArray {
    path: PathBuf,
    file: File,
    data_start: u64,
    dimensions: usize,
    shape: [usize; 3],
    sample_type: SampleType,
    big_endian: bool,
    fortran: bool,
}

impl NpyArray {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, file_length) = open_file(path)?;
        let (header, data_start) = read_header(path, &file)?;
        // The type of a structured array is a list, which is shown as it was written.
        let descriptor = match header.type_descriptor.as_string() {
            Some(descriptor) => descriptor.clone(),
            None => header.type_descriptor.to_string(),
        };
        let Some(sample_type) = sample_type_of(&descriptor) else {
            let cause = format!("its type {} is not a real number of up to 64 bits", excerpt(&descriptor));
            return Err(Error::file(path, cause));
        };
        let lengths: Vec<u64> = header.shape.iter().map(|&length| length as u64).collect();
        let shape = checked_shape(path, &lengths)?;
        let needed = data_start + (shape.iter().product::<usize>() * sample_type.size()) as u64;
        if needed > file_length {
            return Err(truncated(path, needed, file_length));
        }
        Ok(Self {
            path: path.into(),
            file,
            data_start,
            dimensions: lengths.len(),
            shape,
            sample_type,
            big_endian: descriptor.starts_with('>'),
            fortran: header.layout.is_fortran(),
        })
    }

    fn read_at(&self, sample: usize, into: &mut [u8]) -> Result<()> {
        let offset = self.data_start + (sample * self.sample_type.size()) as u64;
        self.file.read_exact_at(into, offset).map_err(|error| Error::io(&self.path, error))
    }

    /// In Fortran order the first axis runs fastest, so a column's rows of all frames lie together.
    fn read_transposed(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let [all_frames, all_rows, columns] = self.shape;
        let size = self.sample_type.size();
        let mut run = memory::zeros(all_frames * rows.len() * size)?;
        for column in 0..columns {
            self.read_at((column * all_rows + rows.start) * all_frames, &mut run)?;
            for (place, frame) in frames.clone().enumerate() {
                for row in 0..rows.len() {
                    let from = row * all_frames + frame;
                    let to = (place * rows.len() + row) * columns + column;
                    into[to * size..][..size].copy_from_slice(&run[from * size..][..size]);
                }
            }
        }
        Ok(())
    }
}

impl Frames for NpyArray {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        self.fortran.then_some([self.shape[0], 1])
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let [_, all_rows, columns] = self.shape;
        if self.fortran {
            self.read_transposed(frames, rows, into)?;
        } else {
            for (frame, into) in frames.zip(into.chunks_mut(rows.len() * self.row_bytes())) {
                self.read_at((frame * all_rows + rows.start) * columns, into)?;
            }
        }
        to_native_order(into, self.sample_type.size(), self.big_endian);
        Ok(())
    }
}

fn invalid(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::file(path, format!("it is not a valid .npy file: {cause}"))
}

/// The header, and the offset of the values that follow it.
fn read_header(path: &Path, file: &File) -> Result<(Header, u64)> {
    let failed = |error| Error::io(path, error);
    // The parser would allocate whatever length a damaged file claims, so that is checked first.
    let mut lead = [0; 12];
    file.read_exact_at(&mut lead, 0).map_err(failed)?;
    let (start, length) = match lead.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => (10, u16::from_le_bytes([a, b]) as usize),
        Some(&[2 | 3, _, a, b, c, d]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err(invalid(path, "its signature or version is unknown")),
    };
    if length > MAX_HEADER_BYTES {
        return Err(invalid(path, format!("it claims a header of {length} bytes")));
    }
    let mut dictionary = vec![0; length];
    file.read_exact_at(&mut dictionary, start).map_err(failed)?;
    if dictionary.iter().filter(|byte| b"([{".contains(byte)).count() > MAX_BRACKETS {
        return Err(Error::file(path, "its type has fields, and is not a real number of up to 64 bits"));
    }
    match Header::from_reader(&mut as_version_3(dictionary).as_slice()) {
        Ok(header) => Ok((header, start + length as u64)),
        Err(error) => {
            // After its first line, a syntax error draws the whole header.
            let cause = error.to_string();
            Err(invalid(path, cause.lines().next().unwrap_or("its header is damaged")))
        }
    }
}

/// A whole header around a dictionary. NumPy reads two things that the parser does not, and they
/// are blanked out: Python 2's `L` after an integer, and a line end that is not the last byte.
fn as_version_3(mut dictionary: Vec<u8>) -> Vec<u8> {
    for at in 1..dictionary.len() {
        let is_suffix = dictionary[at] == b'L' && dictionary[at - 1].is_ascii_digit();
        if is_suffix || dictionary[at].is_ascii_control() {
            dictionary[at] = b' ';
        }
    }
    dictionary.push(b'\n');
    [MAGIC, &[3, 0], &(dictionary.len() as u32).to_le_bytes(), &dictionary].concat()
}

/// The type that a descriptor such as `<f4` names. Booleans are read as bytes.
fn sample_type_of(descriptor: &str) -> Option<SampleType> {
    match descriptor.trim_start_matches(['<', '>', '|', '=']) {
        "b1" => Some(SampleType::U8),
        code => NumberKind::of_name(code)?.with_size(code[1..].parse().ok()?),
    }
}

/// The [`DATA_START`] bytes before the values of a little-endian array in C order. Their number
/// does not depend on the shape, so the values can be written first.
pub(crate) fn header([slices, rows, columns]: [usize; 3], sample_type: SampleType) -> Vec<u8> {
    let descriptor = format!("<{}{}", NumberKind::of(sample_type).letter(), sample_type.size());
    let dictionary = format!(
        "{{'descr': '{descriptor}', 'fortran_order': False, 'shape': ({slices}, {rows}, {columns}), }}"
    );
    // Version 1.0 is followed by the length of the rest, which is 118.
    [MAGIC, &[1, 0, 118, 0], format!("{dictionary:117}\n").as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::frames::gather_f32;

    /// Reads a file of six big-endian numbers under this dictionary.
    fn read(version: u8, dictionary: &str) -> Result<Vec<f32>> {
        let length = (dictionary.len() as u32).to_le_bytes();
        let length = if version == 1 { &length[..2] } else { &length[..] };
        let values: Vec<u8> = (1..=6u16).flat_map(u16::to_be_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [MAGIC, &[version, 0], length, dictionary.as_bytes(), &values].concat())
            .unwrap();
        let array = NpyArray::open(file.path())?;
        assert_eq!(array.shape(), [1, 2, 3]);
        let mut values = vec![0.0; 6];
        gather_f32(&array, &[0], &[0, 1], &mut values)?;
        Ok(values)
    }

    #[test]
    fn headers_of_every_version_and_writer_give_the_same_values() {
        let dictionaries = [
            "{'descr': '>u2', 'fortran_order': False, 'shape': (2, 3), }   \n",
            "{'descr': '>u2', 'fortran_order': False, 'shape': (2L, 3L), }\n",
            "{\"shape\":(2,3,),\"fortran_order\":False,\"descr\":\">u2\"}",
            "{'descr': '>u2',\r\n 'fortran_order': False,\r\n 'shape': (2, 3)}\n    ",
        ];
        for dictionary in dictionaries {
            for version in 1..=3 {
                assert_eq!(
                    read(version, dictionary).unwrap(),
                    [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
                    "{dictionary}"
                );
            }
        }
        let fortran = "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3)}\n";
        assert_eq!(read(1, fortran).unwrap(), [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
    }

    #[test]
    fn a_damaged_header_is_refused_in_one_line() {
        let deep = format!("{{'descr': {}", "(".repeat(5000));
        let cases = [
            ("{'descr': '>u2', 'fortran_order': False, 'shape': (2, 3\n", "not a valid .npy file"),
            ("{'descr': '>u2', 'shape': (2, 3)}\n", "fortran_order"),
            ("{'descr': '>u2', 'fortran_order': False, 'shape': (2, -3)}\n", "shape"),
            ("{'descr': '>c8', 'fortran_order': False, 'shape': (2, 3)}\n", "\">c8\" is not a real number"),
            (&deep, "not a real number"),
        ];
        for (dictionary, expected) in cases {
            let message = read(1, dictionary).unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains('\n'), "{message}");
        }
    }

    #[test]
    fn the_written_header_has_a_fixed_length_and_parses() {
        let shape = [1 << 24, 2_000_000, 2_000_000];
        let bytes = header(shape, SampleType::F16);
        assert_eq!(bytes.len() as u64, DATA_START);
        let parsed = Header::from_reader(&mut bytes.as_slice()).unwrap();
        assert_eq!(parsed.shape, shape);
        assert_eq!(parsed.type_descriptor.as_string().unwrap(), "<f2");
    }
}
