//! OLE compound files, in which Zeiss keeps a stream for each frame and for each setting.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cfb::CompoundFile;
use sinoray_core::sync::lock;
use sinoray_core::{Error, Result, SampleType};

use super::frames::{Frames, has_signature};
use super::samples::to_native_order;
use crate::disk;

/// No list of settings is longer than this.
const MAX_LIST_BYTES: u64 = 16 << 20;

pub(crate) fn recognises(file: &File) -> bool {
    has_signature(file, 0, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
}

pub(crate) struct Compound {
    pub path: PathBuf,
    /// A reader has one position, so each thread takes its own.
    idle: Mutex<Vec<CompoundFile<File>>>,
}

impl Compound {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let file = Self { path: path.into(), idle: Mutex::default() };
        file.with_reader(|_| Ok(()))?;
        Ok(Arc::new(file))
    }

    fn with_reader<R>(&self, work: impl FnOnce(&mut CompoundFile<File>) -> std::io::Result<R>) -> Result<R> {
        let damaged = |error| Error::file(&self.path, format!("it is damaged or cut short ({error})"));
        let idle = lock(&self.idle).pop();
        let mut reader = match idle {
            Some(reader) => reader,
            None => CompoundFile::open(disk::open_file(&self.path)?.0).map_err(damaged)?,
        };
        let outcome = work(&mut reader).map_err(damaged)?;
        lock(&self.idle).push(reader);
        Ok(outcome)
    }

    /// The bytes in a stream, if there is one of that name.
    pub fn length(&self, name: &str) -> Result<Option<u64>> {
        self.with_reader(|reader| {
            Ok(reader.entry(name).ok().filter(|entry| entry.is_stream()).map(|entry| entry.len()))
        })
    }

    fn read(&self, name: &str, offset: usize, into: &mut [u8]) -> Result<()> {
        self.with_reader(|reader| {
            let mut stream = reader.open_stream(name)?;
            stream.seek(SeekFrom::Start(offset as u64))?;
            stream.read_exact(into)
        })
    }

    /// The words of a stream, of which one that is absent has none.
    fn words(&self, name: &str) -> Result<Vec<[u8; 4]>> {
        let mut words = vec![[0; 4]; self.length(name)?.unwrap_or(0).min(MAX_LIST_BYTES) as usize / 4];
        if !words.is_empty() {
            self.read(name, 0, words.as_flattened_mut())?;
        }
        Ok(words)
    }

    pub fn integer(&self, name: &str) -> Result<Option<u32>> {
        Ok(self.words(name)?.first().copied().map(u32::from_le_bytes))
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.words(name)?.into_iter().map(|word| f32::from_le_bytes(word).into()).collect())
    }
}

/// Streams that each hold one little-endian frame.
pub(crate) struct StreamFrames {
    file: Arc<Compound>,
    names: Vec<String>,
    frame_shape: [usize; 2],
    sample_type: SampleType,
}

impl StreamFrames {
    /// Fails unless every stream is there, with the size of a frame.
    pub fn new(
        file: &Arc<Compound>,
        names: impl Iterator<Item = String>,
        frame_shape @ [rows, columns]: [usize; 2],
        sample_type: SampleType,
    ) -> Result<Self> {
        let bytes = (rows * columns * sample_type.size()) as u64;
        let checked = |name: String| match file.length(&name)? {
            Some(length) if length == bytes => Ok(name),
            Some(length) => Err(Error::file(
                &file.path,
                format!("{name} has {length} bytes, but {rows} × {columns} of {sample_type} take {bytes}"),
            )),
            None => Err(Error::file(&file.path, format!("it lacks {name}"))),
        };
        Ok(Self {
            names: names.map(checked).collect::<Result<_>>()?,
            file: Arc::clone(file),
            frame_shape,
            sample_type,
        })
    }
}

impl Frames for StreamFrames {
    fn shape(&self) -> [usize; 3] {
        [self.names.len(), self.frame_shape[0], self.frame_shape[1]]
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        None
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        for (name, into) in self.names[frames].iter().zip(into.chunks_mut(rows.len() * self.row_bytes())) {
            self.file.read(name, rows.start * self.row_bytes(), into)?;
            to_native_order(into, self.sample_type.size(), false);
        }
        Ok(())
    }
}
