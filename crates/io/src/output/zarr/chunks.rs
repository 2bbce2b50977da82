//! The files that hold a pyramid's values.
//!
//! A chunk that is not compressed has a known place, so each slice goes straight to its files. `zarrs` would take only
//! whole shards, and a layer of those is gigabytes that could be neither kept within a budget nor resumed.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ndarray::indices;
use sinoray_core::{Error, Result};

use super::pyramid::{Level, levels};
use crate::disk::{beside, create_folder, file_length, folder_of, remove_if_there, rename};
use crate::output::driver::ReadRows;
use crate::record::{Description, ZarrVersion};

pub(super) const ZSTD_LEVEL: i32 = 1;
/// The offset and the length of a chunk that lies beyond the array.
const ABSENT: [u64; 2] = [u64::MAX; 2];

/// A slice of one level, at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub level: usize,
    pub time: usize,
    pub slice: usize,
}

/// A shard, or in Zarr 2 a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FileId {
    pub level: usize,
    pub time: usize,
    pub index: [usize; 3],
}

pub(super) struct ChunkFiles {
    root: PathBuf,
    pub levels: Vec<Level>,
    time_points: Option<usize>,
    sample_bytes: usize,
    has_shards: bool,
    pub is_compressed: bool,
}

impl ChunkFiles {
    pub fn new(root: &Path, description: &Description) -> Self {
        Self {
            root: root.into(),
            levels: levels(description),
            time_points: description.time_points(),
            sample_bytes: description.sample_type.size(),
            has_shards: description.storage.zarr_version == ZarrVersion::V0_5,
            // A shard of a volume is only read again, by the merge.
            is_compressed: description.storage.is_compressed() && description.shard.is_none(),
        }
    }

    /// Where a slice of the writer's is, which counts on through the times.
    pub fn place_of(&self, slice: usize) -> Place {
        let depth = self.levels[0].shape[0];
        Place { level: 0, time: slice / depth, slice: slice % depth }
    }

    /// Cuts a buffer for rows of the finest level into each slice's part, with that slice and the part's first row.
    pub fn cut_by_slice<'a>(
        &self,
        slice: usize,
        row: usize,
        buffer: &'a mut [u8],
    ) -> impl Iterator<Item = (usize, usize, &'a mut [u8])> {
        let [_, rows, columns] = self.levels[0].shape;
        let row_bytes = columns * self.sample_bytes;
        let (first, rest) = buffer.split_at_mut(buffer.len().min((rows - row) * row_bytes));
        let later =
            (slice + 1..).zip(rest.chunks_mut(rows * row_bytes)).map(|(slice, part)| (slice, 0, part));
        std::iter::once((slice, row, first)).chain(later)
    }

    pub fn all(&self) -> impl Iterator<Item = FileId> {
        indices((self.time_points.unwrap_or(1), self.levels.len())).into_iter().flat_map(|(time, level)| {
            let files = indices(self.levels[level].file_counts());
            files.into_iter().map(move |index| FileId { level, time, index: index.into() })
        })
    }

    /// Its path within the store.
    pub fn key(&self, FileId { level, time, index: [slice, row, column] }: FileId) -> String {
        let prefix = if self.has_shards { "c/" } else { "" };
        let time = self.time_points.map_or(String::new(), |_| format!("{time}/"));
        format!("{level}/{prefix}{time}{slice}/{row}/{column}")
    }

    /// The file that slices are written to. One that is to be compressed has another name until then.
    pub fn plain_path(&self, file: FileId) -> PathBuf {
        let path = self.root.join(self.key(file));
        if self.is_compressed { beside(&path, "plain") } else { path }
    }

    fn chunk_bytes(&self, level: usize) -> usize {
        self.levels[level].chunk.iter().product::<usize>() * self.sample_bytes
    }

    fn plain_bytes(&self, file: FileId) -> u64 {
        (self.levels[file.level].chunks_in(file.index).iter().product::<usize>()
            * self.chunk_bytes(file.level)) as u64
    }

    /// The file with a slice's part of a chunk, and where that part begins.
    fn locate(&self, place: Place, chunk_row: usize, chunk_column: usize) -> (FileId, u64) {
        let level = &self.levels[place.level];
        let chunk = [place.slice / level.chunk[0], chunk_row, chunk_column];
        let index = [0, 1, 2].map(|axis| chunk[axis] / level.per_file[axis]);
        let counts = level.chunks_in(index);
        let number =
            (0..3).fold(0, |number, axis| number * counts[axis] + chunk[axis] % level.per_file[axis]);
        let planes = number * level.chunk[0] + place.slice % level.chunk[0];
        let offset = planes * self.chunk_bytes(place.level) / level.chunk[0];
        (FileId { level: place.level, time: place.time, index }, offset as u64)
    }

    /// Writes a whole slice, and gives the files that it went to.
    pub fn write(&self, place: Place, slice: &[u8]) -> Result<Vec<FileId>> {
        let level = &self.levels[place.level];
        let row_bytes = level.shape[2] * self.sample_bytes;
        let part_bytes = level.chunk[2] * self.sample_bytes;
        let mut plane = vec![0; level.chunk[1] * part_bytes];
        let [_, down, across] = level.file_counts();
        let mut written = Vec::new();
        for turn in 0..down * across {
            // Threads have neighbouring slices, and would wait for each other if they began with the same file.
            let number = (turn + 5 * place.slice) % (down * across);
            let [top, left] = [number / across * level.per_file[1], number % across * level.per_file[2]];
            let (id, _) = self.locate(place, top, left);
            let path = self.plain_path(id);
            let file = open_to_write(&path)?;
            let [_, rows, columns] = level.chunks_in(id.index);
            for (row, column) in indices((rows, columns)) {
                let band = slice.chunks(row_bytes).skip((top + row) * level.chunk[1]);
                let start = (left + column) * part_bytes;
                let length = part_bytes.min(row_bytes - start);
                if length < part_bytes || band.len() < level.chunk[1] {
                    plane.fill(0);
                }
                for (into, from) in plane.chunks_mut(part_bytes).zip(band) {
                    into[..length].copy_from_slice(&from[start..start + length]);
                }
                let (_, offset) = self.locate(place, top + row, left + column);
                file.write_all_at(&plane, offset).map_err(|error| Error::io(&path, error))?;
            }
            written.push(id);
        }
        Ok(written)
    }

    /// Fills `into` with whole rows of one slice that is not yet compressed.
    pub fn read_rows(&self, place: Place, first_row: usize, mut into: &mut [u8]) -> Result<()> {
        let level = &self.levels[place.level];
        let row_bytes = level.shape[2] * self.sample_bytes;
        let part_bytes = level.chunk[2] * self.sample_bytes;
        let mut row = first_row;
        while !into.is_empty() {
            let skipped = row % level.chunk[1];
            let count = (level.chunk[1] - skipped).min(into.len() / row_bytes);
            let band = into.split_off_mut(..count * row_bytes).expect("the band is no longer than the rest");
            let mut part = vec![0; count * part_bytes];
            for column in 0..level.chunk_counts()[2] {
                let (id, offset) = self.locate(place, row / level.chunk[1], column);
                let path = self.plain_path(id);
                File::open(&path)
                    .and_then(|file| file.read_exact_at(&mut part, offset + (skipped * part_bytes) as u64))
                    .map_err(|error| Error::io(&path, error))?;
                let start = column * part_bytes;
                let length = part_bytes.min(row_bytes - start);
                for (into, from) in band.chunks_mut(row_bytes).zip(part.chunks(part_bytes)) {
                    into[start..start + length].copy_from_slice(&from[..length]);
                }
            }
            row += count;
        }
        Ok(())
    }

    pub fn read_slice(&self, place: Place) -> Result<Vec<u8>> {
        let [_, rows, columns] = self.levels[place.level].shape;
        let mut slice = vec![0; rows * columns * self.sample_bytes];
        self.read_rows(place, 0, &mut slice)?;
        Ok(slice)
    }

    /// Whether a file is long enough for its part of the first so many slices of its level.
    pub fn holds(&self, file: FileId, slices: usize) -> bool {
        let level = &self.levels[file.level];
        let depth = level.chunk[0] * level.per_file[0];
        let end = slices.min((file.index[0] + 1) * depth);
        if end <= file.index[0] * depth {
            return true;
        }
        let counts = level.chunks_in(file.index);
        let [row, column] = [1, 2].map(|axis| file.index[axis] * level.per_file[axis] + counts[axis] - 1);
        let (_, offset) =
            self.locate(Place { level: file.level, time: file.time, slice: end - 1 }, row, column);
        let needed = offset + (self.chunk_bytes(file.level) / level.chunk[0]) as u64;
        file_length(&self.plain_path(file)).is_some_and(|length| length >= needed)
    }

    /// Whether a file has been completed. The length of one that is compressed says little.
    pub fn is_complete(&self, file: FileId) -> bool {
        let least =
            if self.is_compressed { 1 } else { self.plain_bytes(file) + self.index(file, &[]).len() as u64 };
        file_length(&self.root.join(self.key(file))).is_some_and(|length| length >= least)
    }

    /// What ends a shard: the offset and the length of each chunk, and a checksum.
    fn index(&self, file: FileId, lengths: &[u64]) -> Vec<u8> {
        if !self.has_shards {
            return Vec::new();
        }
        let level = &self.levels[file.level];
        let counts = level.chunks_in(file.index);
        let mut lengths = lengths.iter();
        let mut end = 0;
        let mut bytes = Vec::new();
        for (slice, row, column) in indices(level.per_file) {
            let is_within = slice < counts[0] && row < counts[1] && column < counts[2];
            let length = if is_within { lengths.next() } else { None };
            bytes.extend(length.map_or(ABSENT, |&length| [end, length]).map(u64::to_le_bytes).as_flattened());
            end += length.unwrap_or(&0);
        }
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    /// Gives a file that has all its slices its final form. After a kill, this can be done again.
    pub fn complete(&self, id: FileId) -> Result<()> {
        let plain = self.plain_path(id);
        let path = self.root.join(self.key(id));
        if self.is_compressed && !plain.exists() && path.exists() {
            return Ok(());
        }
        let failed = |error| Error::io(&path, error);
        let file = File::options().read(true).write(true).open(&plain).map_err(failed)?;
        let chunk_bytes = self.chunk_bytes(id.level);
        let count = self.plain_bytes(id) as usize / chunk_bytes;
        // The last chunks reach beyond the last slice.
        file.set_len(self.plain_bytes(id)).map_err(failed)?;
        if !self.is_compressed {
            let index = self.index(id, &vec![chunk_bytes as u64; count]);
            return file
                .write_all_at(&index, self.plain_bytes(id))
                .and_then(|()| file.sync_data())
                .map_err(failed);
        }
        let unfinished = beside(&path, "partial");
        let compress = || -> io::Result<()> {
            let mut packed = File::create(&unfinished)?;
            let mut chunk = vec![0; chunk_bytes];
            let mut lengths = Vec::new();
            for number in 0..count {
                file.read_exact_at(&mut chunk, (number * chunk_bytes) as u64)?;
                let compressed = zstd::bulk::compress(&chunk, ZSTD_LEVEL)?;
                packed.write_all(&compressed)?;
                lengths.push(compressed.len() as u64);
            }
            packed.write_all(&self.index(id, &lengths))?;
            packed.sync_data()
        };
        compress().map_err(failed)?;
        rename(&unfinished, &path)?;
        remove_if_there(&plain)
    }
}

fn open_to_write(path: &Path) -> Result<File> {
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create_folder(folder_of(path)).map(|()| open())?
        }
        outcome => outcome,
    }
    .map_err(|error| Error::io(path, error))
}

impl ReadRows for ChunkFiles {
    fn read(&self, slice: usize, row: usize, into: &mut [u8]) -> Result<()> {
        self.cut_by_slice(slice, row, into)
            .try_for_each(|(slice, row, into)| self.read_rows(self.place_of(slice), row, into))
    }
}
