//! A decoded copy of the wanted part of a compressed scan. A scan is compressed frame by frame but
//! reconstructed row by row, so without one every batch would decode every frame.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use rayon::prelude::*;
use sinoray_core::memory::{self, Bytes};
use sinoray_core::{Cancel, Error, Memory, Result, SampleType};

use crate::format::decoding::{MIN_WORKING_BYTES, unit_bytes};
use crate::format::frames::{Frames, runs};
use crate::format::samples::Aligned;

/// Frames are dealt out to this many files, because writes to one file take turns.
const MAX_FILES: usize = 32;
/// A thread decodes this much at a time, unless the file's own units are larger.
const PIECE_BYTES: usize = 16 << 20;
/// Each thread decodes so many pieces between two reports of progress.
const PIECES_PER_ROUND: usize = 16;

/// Where the decoded frames are kept.
enum Backing {
    /// One buffer for each frame, allocated by the thread that first writes to it.
    Memory(Vec<RwLock<Vec<u8>>>),
    /// Temporary files, which have no names and so vanish with the process.
    Files { folder: PathBuf, files: Vec<File> },
}

/// Frames and rows are counted in two ways here: as in the source, or by their slot among the kept ones.
pub(super) struct Spool {
    /// The source's shape.
    shape: [usize; 3],
    sample_type: SampleType,
    /// The source's frames that are kept, rising.
    frames: Vec<usize>,
    /// The source's rows that are kept, rising.
    rows: Vec<usize>,
    backing: Backing,
}

/// What one thread decodes in one read.
struct Piece {
    frame_slots: Range<usize>,
    row_slots: Range<usize>,
}

fn sorted_and_distinct(indices: &[usize]) -> Vec<usize> {
    let mut indices = indices.to_vec();
    indices.sort_unstable();
    indices.dedup();
    indices
}

/// Cuts rising indices into ranges of slots. Each range lies within one multiple of `piece`, and
/// skips no whole packed `unit`, so that reading it decodes nothing in vain.
fn cut(indices: &[usize], unit: usize, piece: usize) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    for run in indices.chunk_by(|a, b| a / piece == b / piece && b / unit - a / unit <= 1) {
        ranges.push(start..start + run.len());
        start += run.len();
    }
    ranges
}

/// The range from the first of some rising indices to the last.
fn covering(indices: &[usize]) -> Range<usize> {
    indices[0]..indices[indices.len() - 1] + 1
}

/// The slot of the first of the `wanted` indices, all of which must be kept.
fn first_slot(kept: &[usize], wanted: &Range<usize>) -> Result<usize> {
    match kept.binary_search(&wanted.start) {
        Ok(first) if kept.get(first + wanted.len() - 1) == Some(&(wanted.end - 1)) => Ok(first),
        _ => Err(Error::invalid("the part to read", "among those that were unpacked", format!("{wanted:?}"))),
    }
}

impl Spool {
    /// An empty spool, in memory or with a `folder` in files there.
    pub fn new(source: &dyn Frames, frames: &[usize], rows: &[usize], folder: Option<&Path>) -> Result<Self> {
        let frames = sorted_and_distinct(frames);
        let rows = sorted_and_distinct(rows);
        let backing = match folder {
            None => Backing::Memory(frames.iter().map(|_| RwLock::default()).collect()),
            Some(folder) => {
                let mut files = Vec::new();
                for _ in 0..MAX_FILES.min(frames.len()) {
                    files.push(tempfile::tempfile_in(folder).map_err(|error| Error::io(folder, error))?);
                }
                Backing::Files { folder: folder.into(), files }
            }
        };
        Ok(Self { shape: source.shape(), sample_type: source.sample_type(), frames, rows, backing })
    }

    fn frame_bytes(&self) -> usize {
        self.rows.len() * self.row_bytes()
    }

    /// The file that holds a row, and its offset there.
    fn place<'a>(&self, files: &'a [File], frame_slot: usize, row_slot: usize) -> (&'a File, u64) {
        let offset = frame_slot / files.len() * self.frame_bytes() + row_slot * self.row_bytes();
        (&files[frame_slot % files.len()], offset as u64)
    }

    fn write_rows(&self, frame_slot: usize, row_slot: usize, bytes: &[u8]) -> Result<()> {
        match &self.backing {
            Backing::Memory(buffers) => {
                let mut buffer = buffers[frame_slot].write().unwrap_or_else(PoisonError::into_inner);
                if buffer.is_empty() {
                    *buffer = memory::zeros(self.frame_bytes())?;
                }
                buffer[row_slot * self.row_bytes()..][..bytes.len()].copy_from_slice(bytes);
                Ok(())
            }
            Backing::Files { folder, files } => {
                let (file, offset) = self.place(files, frame_slot, row_slot);
                file.write_all_at(bytes, offset).map_err(|error| {
                    let size = Bytes((self.frames.len() * self.frame_bytes()) as u64);
                    let cause = format!(
                        "the compressed scan cannot be unpacked there ({size}): {error}; choose a folder \
                         with `scratch`"
                    );
                    Error::File { path: folder.clone(), cause, kind: Some(error.kind()) }
                })
            }
        }
    }

    fn read_rows(&self, frame_slot: usize, row_slot: usize, into: &mut [u8]) -> Result<()> {
        match &self.backing {
            Backing::Memory(buffers) => {
                let buffer = buffers[frame_slot].read().unwrap_or_else(PoisonError::into_inner);
                into.copy_from_slice(&buffer[row_slot * self.row_bytes()..][..into.len()]);
                Ok(())
            }
            Backing::Files { folder, files } => {
                let (file, offset) = self.place(files, frame_slot, row_slot);
                file.read_exact_at(into, offset).map_err(|error| Error::io(folder, error))
            }
        }
    }

    /// Decodes each of the source's packed units that is wanted, exactly once. A unit cannot be decoded
    /// in parts, so one that does not fit the working memory is an error.
    pub fn fill(
        &self,
        source: &dyn Frames,
        working_memory: u64,
        cancel: &Cancel,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<()> {
        let [unit_frames, unit_rows] = source.packed_unit().unwrap_or([1, 1]);
        let unit_bytes = unit_bytes(source);
        // A decoder holds the stored bytes and a stage of its filters beside the piece, which so gets a third.
        let bytes_for_pieces = working_memory as usize / 3;
        let max_threads = rayon::current_num_threads();
        let piece_bytes = PIECE_BYTES.min(bytes_for_pieces / max_threads).max(unit_bytes);

        let row_cuts = cut(&self.rows, unit_rows, piece_bytes / unit_bytes * unit_rows);
        let mut pieces = Vec::new();
        for frame_slots in cut(&self.frames, unit_frames, unit_frames) {
            for row_slots in &row_cuts {
                pieces.push(Piece { frame_slots: frame_slots.clone(), row_slots: row_slots.clone() });
            }
        }
        // Only the wanted rows are copied out of the decoder, and they may be few of a large unit's.
        let buffer_bytes = pieces.iter().map(|piece| self.box_bytes(piece)).fold(0, usize::max);
        let thread_bytes = 2 * piece_bytes + buffer_bytes;
        if thread_bytes > MIN_WORKING_BYTES.max(working_memory as usize) {
            return Err(Error::Budget {
                memory: Memory::Host,
                needed: thread_bytes as u64,
                budget: working_memory,
            });
        }
        let threads = (working_memory as usize / thread_bytes).clamp(1, max_threads);
        let mut buffers = (0..threads).map(|_| Aligned::new(buffer_bytes)).collect::<Result<Vec<_>>>()?;
        // The work goes in rounds, so that progress is reported from the caller's thread.
        let mut done = 0;
        for round in pieces.chunks(PIECES_PER_ROUND * threads) {
            progress(done, pieces.len());
            buffers.par_iter_mut().enumerate().try_for_each(|(thread, buffer)| -> Result<()> {
                for piece in round.iter().skip(thread).step_by(threads) {
                    cancel.check()?;
                    self.fill_piece(source, piece, buffer.bytes())?;
                }
                Ok(())
            })?;
            done += round.len();
        }
        progress(done, pieces.len());
        Ok(())
    }

    /// The size of the box around a piece.
    fn box_bytes(&self, piece: &Piece) -> usize {
        let frames = covering(&self.frames[piece.frame_slots.clone()]);
        let rows = covering(&self.rows[piece.row_slots.clone()]);
        frames.len() * rows.len() * self.row_bytes()
    }

    /// Reads the box around a piece, and keeps the wanted rows of it.
    fn fill_piece(&self, source: &dyn Frames, piece: &Piece, buffer: &mut [u8]) -> Result<()> {
        let row_bytes = self.row_bytes();
        let kept_rows = &self.rows[piece.row_slots.clone()];
        let box_frames = covering(&self.frames[piece.frame_slots.clone()]);
        let box_rows = covering(kept_rows);
        let buffer = &mut buffer[..self.box_bytes(piece)];
        source.read(box_frames.clone(), box_rows.clone(), buffer)?;
        for frame_slot in piece.frame_slots.clone() {
            let frame_in_box = self.frames[frame_slot] - box_frames.start;
            let mut row_slot = piece.row_slots.start;
            for run in runs(kept_rows) {
                let start = frame_in_box * box_rows.len() + run.start - box_rows.start;
                self.write_rows(frame_slot, row_slot, &buffer[start * row_bytes..][..run.len() * row_bytes])?;
                row_slot += run.len();
            }
        }
        Ok(())
    }
}

impl Frames for Spool {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        None
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let first_frame_slot = first_slot(&self.frames, &frames)?;
        let row_slot = first_slot(&self.rows, &rows)?;
        for (frame_slot, into) in (first_frame_slot..).zip(into.chunks_mut(rows.len() * self.row_bytes())) {
            self.read_rows(frame_slot, row_slot, into)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Mutex;

    use super::*;
    use crate::format::frames::gather;

    /// Frames whose rows each hold their frame's number and their own.
    struct LoggedFrames {
        unit: [usize; 2],
        /// Every unit that each read has touched.
        decoded: Mutex<Vec<[usize; 2]>>,
    }

    fn samples(frames: &[usize], rows: &[usize]) -> Vec<u8> {
        frames.iter().flat_map(|&frame| rows.iter().flat_map(move |&row| [frame as u8, row as u8])).collect()
    }

    impl Frames for LoggedFrames {
        fn shape(&self) -> [usize; 3] {
            [13, 50, 2]
        }

        fn sample_type(&self) -> SampleType {
            SampleType::U8
        }

        fn packed_unit(&self) -> Option<[usize; 2]> {
            Some(self.unit)
        }

        fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
            into.copy_from_slice(&samples(&Vec::from_iter(frames.clone()), &Vec::from_iter(rows.clone())));
            let mut units = BTreeSet::new();
            for frame in frames {
                units.extend(rows.clone().map(|row| [frame / self.unit[0], row / self.unit[1]]));
            }
            self.decoded.lock().unwrap().extend(units);
            Ok(())
        }
    }

    #[test]
    fn each_packed_unit_is_decoded_once_however_the_rows_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let frames = [12, 1, 2, 3, 7];
        let rows: Vec<_> = (3..45).filter(|row| row % 7 != 0).collect();
        let cases = [([1, 50], 1 << 20, None), ([4, 16], 1, Some(folder.path())), ([13, 1], 999, None)];
        for (unit, memory, folder) in cases {
            let source = LoggedFrames { unit, decoded: Mutex::default() };
            let spool = Spool::new(&source, &frames, &rows, folder).unwrap();
            spool.fill(&source, memory, &Cancel::new(), &mut |_, _| {}).unwrap();
            for batch in rows.chunks(4) {
                let mut read = vec![0; frames.len() * batch.len() * 2];
                gather(&spool, &frames, batch, &mut read).unwrap();
                assert_eq!(read, samples(&frames, batch));
            }
            let decoded = source.decoded.into_inner().unwrap();
            assert_eq!(BTreeSet::from_iter(&decoded).len(), decoded.len(), "{decoded:?}");
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
