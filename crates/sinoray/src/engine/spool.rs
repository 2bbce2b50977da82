//! A ring of inputs in a temporary file, for a job whose ring does not fit its budget. The system keeps the file in
//! its cache if it has memory to spare.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rayon::prelude::*;

use crate::stream::{Gathering, Work};
use crate::{Error, Result};

/// What a GPU stages its copies in, if the budget allows.
const STAGING_BYTES: u64 = 64 << 20;
/// What one thread reads or writes at a time.
const PIECE_FLOATS: usize = 256 << 10;

pub(crate) struct Spool {
    /// It has no name, so nothing is left of it however the process ends.
    file: File,
    folder: PathBuf,
    slots: usize,
    pub staging_bytes: usize,
}

/// Some inputs as one run of floats, of each of which only a part is wanted.
pub(crate) struct Parts {
    pub inputs: Range<usize>,
    /// The floats in an input, and those of them that are wanted.
    pub input_floats: usize,
    pub part: Range<usize>,
}

impl Parts {
    pub fn floats(&self) -> usize {
        self.inputs.len() * self.part.len()
    }
}

impl Spool {
    pub(super) fn for_job(
        work: &Work<'_>,
        gathering: Option<Gathering>,
        host_memory: Option<u64>,
    ) -> Result<Option<Self>> {
        let (Some(spread), Some(Gathering { is_spooled: true, slots, .. })) = (&work.spread, gathering)
        else {
            return Ok(None);
        };
        let folder = spread.scratch.map_or_else(std::env::temp_dir, PathBuf::from);
        let file = tempfile::tempfile_in(&folder).map_err(|error| failure(&folder, error))?;
        let staging_bytes = (host_memory.unwrap_or(u64::MAX) / 2).min(STAGING_BYTES) as usize;
        Ok(Some(Self { file, folder, slots, staging_bytes }))
    }

    /// The places in the file of so many floats of the parts, from `start` on: a byte offset and a count each.
    fn pieces(&self, parts: &Parts, start: usize, count: usize) -> Vec<(u64, usize)> {
        let mut pieces = Vec::new();
        let mut done = start;
        while done < start + count {
            let slot = (parts.inputs.start + done / parts.part.len()) % self.slots;
            let within = parts.part.start + done % parts.part.len();
            let length = (parts.part.end - within).min(start + count - done).min(PIECE_FLOATS);
            pieces.push((4 * (slot * parts.input_floats + within) as u64, length));
            done += length;
        }
        pieces
    }

    /// Threads that write one file only wait for each other.
    pub fn write(&self, parts: &Parts, start: usize, mut values: &[f32]) -> Result<()> {
        for (offset, length) in self.pieces(parts, start, values.len()) {
            let piece = values.split_off(..length).expect("the pieces cover the values");
            self.file
                .write_all_at(bytemuck::cast_slice(piece), offset)
                .map_err(|error| failure(&self.folder, error))?;
        }
        Ok(())
    }

    pub fn read(&self, parts: &Parts, start: usize, mut into: &mut [f32]) -> Result<()> {
        let mut pieces = Vec::new();
        for (offset, length) in self.pieces(parts, start, into.len()) {
            pieces.push((offset, into.split_off_mut(..length).expect("the pieces cover the values")));
        }
        let read = |(offset, into): (u64, &mut [f32])| {
            self.file.read_exact_at(bytemuck::cast_slice_mut(into), offset)
        };
        pieces.into_par_iter().try_for_each(read).map_err(|error| failure(&self.folder, error))
    }
}

fn failure(folder: &std::path::Path, error: std::io::Error) -> Error {
    let cause = format!(
        "the rows that a slab needs do not fit the memory budget, and cannot be kept there either ({error}); name \
         another folder with `scratch`"
    );
    Error::file(folder, cause)
}
