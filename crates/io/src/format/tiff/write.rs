//! The frame around uncompressed pages: a header, all the pixels, then the directories. Every
//! page's place is known from the start, so threads write pages in any order and a run can resume,
//! which the `tiff` crate's encoder does not allow.

use sinoray_core::SampleType;
use tiff::tags::{CompressionMethod, PhotometricInterpretation, ResolutionUnit, SampleFormat, Tag, Type};

use crate::format::samples::NumberKind;

/// Where the pixels begin. It is a whole page of memory, so that large writes are aligned.
pub(crate) const DATA_START: u64 = 4096;
/// No page's directory is larger than this, apart from its descriptions.
const MAX_DIRECTORY_BYTES: u64 = 400;

pub(crate) struct Pages<'a> {
    /// Pages, rows and columns.
    pub shape: [usize; 3],
    pub sample_type: SampleType,
    /// ASCII texts for the first page, each in a tag of its own.
    pub descriptions: &'a [String],
    pub pixel_size_cm: Option<f64>,
}

/// One entry of a directory, with its value in little-endian bytes.
struct Entry {
    tag: Tag,
    kind: Type,
    value: Vec<u8>,
}

impl Entry {
    fn short(tag: Tag, value: u16) -> Self {
        Self { tag, kind: Type::SHORT, value: value.to_le_bytes().into() }
    }

    fn long(tag: Tag, value: u32) -> Self {
        Self { tag, kind: Type::LONG, value: value.to_le_bytes().into() }
    }

    /// A place or a length in the file, which has 64 bits in a BigTIFF.
    fn offset(tag: Tag, value: u64, big: bool) -> Self {
        if big {
            Self { tag, kind: Type::LONG8, value: value.to_le_bytes().into() }
        } else {
            Self::long(tag, value as u32)
        }
    }

    fn text(tag: Tag, value: &str) -> Self {
        Self { tag, kind: Type::ASCII, value: [value.as_bytes(), &[0]].concat() }
    }

    /// The denominator is as large as lets both parts fit 32 bits.
    fn rational(tag: Tag, value: f64) -> Self {
        let denominator = (1e9 / value).clamp(1.0, 1e9) as u32;
        let numerator = (value * f64::from(denominator)).round() as u32;
        Self {
            tag,
            kind: Type::RATIONAL,
            value: [numerator.to_le_bytes(), denominator.to_le_bytes()].concat(),
        }
    }
}

impl Pages<'_> {
    fn page_bytes(&self) -> u64 {
        (self.shape[1] * self.shape[2] * self.sample_type.size()) as u64
    }

    /// Where [`directories`](Self::directories) go.
    pub fn directories_start(&self) -> u64 {
        (DATA_START + self.shape[0] as u64 * self.page_bytes()).next_multiple_of(2)
    }

    /// Whether offsets outgrow 32 bits, so that the file must be a BigTIFF.
    pub fn is_big(&self) -> bool {
        let text_bytes: usize = self.descriptions.iter().map(String::len).sum();
        let directory_bytes = self.shape[0] as u64 * MAX_DIRECTORY_BYTES + text_bytes as u64;
        self.directories_start() + directory_bytes > u32::MAX.into()
    }

    /// The signature, and the offset of the first directory.
    pub fn header(&self, big: bool) -> Vec<u8> {
        let first = self.directories_start().to_le_bytes();
        if big { [&b"II\x2b\0\x08\0\0\0"[..], &first].concat() } else { [b"II\x2a\0", &first[..4]].concat() }
    }

    /// All that comes before the pixels.
    pub fn padded_header(&self, big: bool) -> Vec<u8> {
        let mut bytes = self.header(big);
        bytes.resize(DATA_START as usize, 0);
        bytes
    }

    /// All that comes after the pixels.
    pub fn directories(&self, big: bool) -> Vec<u8> {
        let mut bytes = Vec::new();
        for page in 0..self.shape[0] {
            let start = self.directories_start() + bytes.len() as u64;
            bytes.extend(self.directory(page, start, big));
        }
        bytes
    }

    /// A directory at the offset `start`. It holds the number of entries, the entries, the offset of
    /// the next directory, and then the values that are too long for their entries.
    fn directory(&self, page: usize, start: u64, big: bool) -> Vec<u8> {
        let word_bytes = if big { 8 } else { 4 };
        let count_bytes = if big { 8 } else { 2 };
        let word = |value: u64| value.to_le_bytes()[..word_bytes].to_vec();
        let entries = self.entries(page, big);
        let entry_bytes = 4 + 2 * word_bytes;
        let long_values_start = start + (count_bytes + entries.len() * entry_bytes + word_bytes) as u64;

        let mut bytes = (entries.len() as u64).to_le_bytes()[..count_bytes].to_vec();
        let mut long_values: Vec<u8> = Vec::new();
        for Entry { tag, kind, mut value } in entries {
            let count = if kind == Type::ASCII { value.len() } else { 1 };
            bytes.extend(tag.to_u16().to_le_bytes());
            bytes.extend(kind.to_u16().to_le_bytes());
            bytes.extend(word(count as u64));
            if value.len() > word_bytes {
                bytes.extend(word(long_values_start + long_values.len() as u64));
                // TIFF wants every offset to be even.
                value.resize(value.len().next_multiple_of(2), 0);
                long_values.extend(value);
            } else {
                value.resize(word_bytes, 0);
                bytes.extend(value);
            }
        }
        let is_last = page + 1 == self.shape[0];
        let next_directory = if is_last { 0 } else { long_values_start + long_values.len() as u64 };
        bytes.extend(word(next_directory));
        bytes.extend(long_values);
        bytes
    }

    /// A page's entries, in the order of their tags as TIFF requires.
    fn entries(&self, page: usize, big: bool) -> Vec<Entry> {
        let [_, rows, columns] = self.shape;
        let pixels_per_unit = self.pixel_size_cm.map_or(1.0, f64::recip);
        let unit =
            if self.pixel_size_cm.is_some() { ResolutionUnit::Centimeter } else { ResolutionUnit::None };
        let sample_format = match NumberKind::of(self.sample_type) {
            NumberKind::Unsigned => SampleFormat::Uint,
            NumberKind::Signed => SampleFormat::Int,
            NumberKind::Float => SampleFormat::IEEEFP,
        };
        let mut entries = vec![
            Entry::long(Tag::ImageWidth, columns as u32),
            Entry::long(Tag::ImageLength, rows as u32),
            Entry::short(Tag::BitsPerSample, 8 * self.sample_type.size() as u16),
            Entry::short(Tag::Compression, CompressionMethod::None.to_u16()),
            Entry::short(Tag::PhotometricInterpretation, PhotometricInterpretation::BlackIsZero.to_u16()),
            Entry::offset(Tag::StripOffsets, DATA_START + page as u64 * self.page_bytes(), big),
            Entry::short(Tag::SamplesPerPixel, 1),
            Entry::long(Tag::RowsPerStrip, rows as u32),
            Entry::offset(Tag::StripByteCounts, self.page_bytes(), big),
            Entry::rational(Tag::XResolution, pixels_per_unit),
            Entry::rational(Tag::YResolution, pixels_per_unit),
            Entry::short(Tag::ResolutionUnit, unit.to_u16()),
            Entry::short(Tag::SampleFormat, sample_format.to_u16()),
        ];
        if page == 0 {
            entries.extend(self.descriptions.iter().map(|text| Entry::text(Tag::ImageDescription, text)));
            entries.push(Entry::text(Tag::Software, concat!("sinoray ", env!("CARGO_PKG_VERSION"))));
        }
        entries.sort_by_key(|entry| entry.tag.to_u16());
        entries
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use tiff::decoder::{Decoder, DecodingResult};

    use super::*;

    /// The files are sparse, so 4 GiB cost nothing.
    #[test]
    fn a_file_becomes_a_bigtiff_only_past_4_gib_and_its_last_page_reads_back() {
        for (count, big) in [(1023, false), (1025, true)] {
            let pages = Pages {
                shape: [count, 1024, 1024],
                sample_type: SampleType::F32,
                descriptions: &["{}".into()],
                pixel_size_cm: Some(1e-4),
            };
            assert_eq!(pages.is_big(), big);
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(&pages.header(big), 0).unwrap();
            file.write_all_at(&7.5f32.to_le_bytes(), pages.directories_start() - 4).unwrap();
            file.write_all_at(&pages.directories(big), pages.directories_start()).unwrap();
            let mut decoder = Decoder::new(std::io::BufReader::new(file)).unwrap();
            decoder.seek_to_image(count - 1).unwrap();
            let DecodingResult::F32(last) = decoder.read_image().unwrap() else { panic!("not f32") };
            assert_eq!(last.last(), Some(&7.5));
            assert!(!decoder.more_images());
        }
    }
}
