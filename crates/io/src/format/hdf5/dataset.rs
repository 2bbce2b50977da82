//! One dataset: its type, its attributes and its values.

use std::path::PathBuf;

use rust_hdf5::{ByteOrder, DatatypeMessage, FillValue, H5Attribute, H5Dataset};
use sinoray_core::limits::MAX_VIEWS;
use sinoray_core::{Error, Result, SampleType};

use super::swmr::SwmrChunks;
use super::{Hdf5, guarded};
use crate::format::samples::{Aligned, NumberKind, to_f64};

const MAX_STRING_BYTES: usize = 1 << 20;

pub(crate) struct Dataset {
    pub(super) path: PathBuf,
    name: String,
    pub(super) inner: H5Dataset,
    pub lengths: Vec<u64>,
    /// `None` if it holds something other than real numbers.
    pub sample_type: Option<SampleType>,
    /// Every file that reading it involves.
    pub files: Vec<PathBuf>,
    /// How many links and virtual sources led to it.
    pub(super) hops: usize,
    /// Whether a SWMR writer has not closed its file.
    pub is_left_open: bool,
    /// What reads its values if its file is left open, once its storage has been checked.
    pub(super) swmr: Option<SwmrChunks>,
}

/// The number of values in an array of these lengths, which a damaged file may make absurd.
pub(super) fn count_of(lengths: &[u64]) -> u64 {
    lengths.iter().copied().fold(1, u64::saturating_mul)
}

fn sample_type_of(datatype: DatatypeMessage) -> Option<SampleType> {
    match datatype {
        DatatypeMessage::Enum { base, .. } => sample_type_of(*base),
        DatatypeMessage::FixedPoint { size, signed: true, .. } => NumberKind::Signed.with_size(size as usize),
        DatatypeMessage::FixedPoint { size, .. } => NumberKind::Unsigned.with_size(size as usize),
        // bfloat16 has the size of f16 but not its exponent.
        DatatypeMessage::FloatingPoint { size: 2, exponent_size: 6.., .. } => None,
        DatatypeMessage::FloatingPoint { size, .. } => NumberKind::Float.with_size(size as usize),
        _ => None,
    }
}

/// The crate converts only within floats and within integers.
pub(super) fn attribute_numbers(attribute: &H5Attribute) -> rust_hdf5::Result<Vec<f64>> {
    attribute
        .read_numeric_as::<f64>()
        .or_else(|_| Ok(attribute.read_numeric_as::<i64>()?.into_iter().map(|value| value as f64).collect()))
}

/// Strings of a fixed length are padded with spaces or zeros.
pub(super) fn unpadded(text: &str) -> String {
    text.trim_matches([' ', '\0']).into()
}

impl Dataset {
    pub(super) fn open(file: &Hdf5, name: &str, hops: usize) -> Result<Self> {
        if file.is_group(name) {
            return Err(Error::file(&file.path, format!("{name} is a group, not a dataset")));
        }
        guarded(&file.path, || {
            let inner = file.file.dataset(name)?;
            Ok(Self {
                path: file.path.clone(),
                name: name.into(),
                lengths: inner.shape()?,
                sample_type: sample_type_of(inner.datatype()?),
                inner,
                files: vec![file.path.clone()],
                hops,
                is_left_open: file.is_left_open,
                swmr: None,
            })
        })
    }

    /// Its file and its name once soft and external links are followed.
    pub fn identity(&self) -> (PathBuf, String) {
        (self.path.clone(), self.name.clone())
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        count_of(&self.lengths)
    }

    /// The axes that make a stack of frames. Beyond three, those of length 1 are passed over.
    pub fn stack_axes(&self) -> Vec<usize> {
        let mut axes = Vec::from_iter(0..self.lengths.len());
        while axes.len() > 3
            && let Some(place) = axes.iter().position(|&axis| self.lengths[axis] == 1)
        {
            axes.remove(place);
        }
        axes
    }

    /// Prepares to read chunks that were added after a SWMR writer began.
    pub(super) fn open_swmr_chunks(&mut self) -> Result<()> {
        if self.is_left_open && self.inner.is_chunked() {
            let big_endian = matches!(
                guarded(&self.path, || self.inner.datatype())?,
                DatatypeMessage::FixedPoint { byte_order: ByteOrder::BigEndian, .. }
                    | DatatypeMessage::FloatingPoint { byte_order: ByteOrder::BigEndian, .. }
            );
            self.swmr = Some(SwmrChunks::open(&self.path, &self.name, big_endian)?);
        }
        Ok(())
    }

    /// The bytes of the fill value, if the writer chose one.
    pub(super) fn fill_value(&self) -> Vec<u8> {
        match guarded(&self.path, || self.inner.fill_value()) {
            Ok(FillValue::UserDefined(bytes)) => bytes,
            _ => Vec::new(),
        }
    }

    /// Whether its values are in other datasets.
    pub fn is_virtual(&self) -> bool {
        guarded(&self.path, || self.inner.virtual_mappings()).is_ok_and(|mappings| !mappings.is_empty())
    }

    /// An error whose cause begins with the dataset's name.
    pub(super) fn error(&self, predicate: impl std::fmt::Display) -> Error {
        Error::file(&self.path, format!("{} {predicate}", self.name))
    }

    /// Reads a box of samples of `size` bytes each into aligned memory.
    pub fn read_box(&self, starts: &[u64], counts: &[u64], size: usize, into: &mut [u8]) -> Result<()> {
        if let Some(chunks) = &self.swmr {
            return chunks.read_box(starts, counts, size, into);
        }
        // The crate checks only the size of the type, and converts the byte order.
        guarded(&self.path, || match size {
            1 => self.inner.read_slice_into::<u8>(into, starts, counts),
            2 => self.inner.read_slice_into::<u16>(bytemuck::cast_slice_mut(into), starts, counts),
            4 => self.inner.read_slice_into::<u32>(bytemuck::cast_slice_mut(into), starts, counts),
            8 => self.inner.read_slice_into::<u64>(bytemuck::cast_slice_mut(into), starts, counts),
            _ => unreachable!("no sample type has {size} bytes"),
        })
    }

    /// All values of a small dataset; `None` if there are none, or they are not numbers.
    pub fn numbers(&mut self) -> Result<Option<Vec<f64>>> {
        let Some(sample_type) = self.sample_type else { return Ok(None) };
        let count = self.count();
        if count > MAX_VIEWS as u64 {
            return Err(self.error(format!("claims {count} values, and the limit is {MAX_VIEWS}")));
        }
        self.check_storage()?;
        if count == 0 || self.inner.is_null() {
            return Ok(None);
        }
        if self.lengths.is_empty() {
            return self.scalar(sample_type).map(Some);
        }
        let mut bytes = Aligned::new(count as usize * sample_type.size())?;
        let origin = vec![0; self.lengths.len()];
        self.read_box(&origin, &self.lengths, sample_type.size(), bytes.bytes())?;
        Ok(Some(to_f64(bytes.bytes(), sample_type)))
    }

    /// The value of a dataset without axes, which cannot be read as a box.
    fn scalar(&self, sample_type: SampleType) -> Result<Vec<f64>> {
        if sample_type.is_float() {
            return guarded(&self.path, || self.inner.read_numeric_as::<f64>());
        }
        // A boolean is an enum of one byte, which the crate does not convert.
        if sample_type.size() == 1 {
            return Ok(to_f64(&guarded(&self.path, || self.inner.read_raw_bytes())?, sample_type));
        }
        let integers = guarded(&self.path, || self.inner.read_numeric_as::<i64>())?;
        Ok(integers.into_iter().map(|value| value as f64).collect())
    }

    /// The value of a dataset that holds one valid string.
    pub fn text(&self) -> Option<String> {
        if self.count() != 1 || self.inner.element_size() >= MAX_STRING_BYTES {
            return None;
        }
        let strings = guarded(&self.path, || self.inner.read_strings()).ok()?;
        strings.first().map(|text| unpadded(text))
    }

    /// A text attribute. The strings of a list are joined with colons, as NeXus once wrote axes.
    pub fn attribute(&self, name: &str) -> Option<String> {
        let strings = guarded(&self.path, || self.inner.attr(name)?.read_strings_lossy()).ok()?;
        Some(unpadded(&strings.join(":")))
    }

    /// The numbers of an attribute; none if it has none.
    pub fn numeric_attribute(&self, name: &str) -> Vec<f64> {
        guarded(&self.path, || attribute_numbers(&self.inner.attr(name)?)).unwrap_or_default()
    }

    pub fn units(&self) -> Option<String> {
        self.attribute("units").or_else(|| self.attribute("unit")).filter(|units| !units.is_empty())
    }
}
