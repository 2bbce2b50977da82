//! A virtual dataset whose frames are read from its sources, and not through the crate. That has two uses.
//!
//! The crate would hold very many files all open and search them all for each read, so here each is opened
//! only while it is read. And it would decode whole chunks of sources whose rows can be read alone.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use rust_hdf5::{Selection, VirtualMapping};
use sinoray_core::Result;

use super::storage::VirtualSource;
use super::{Dataset, DatasetFrames, guarded};
use crate::format::frames::Frames;

/// Up to so many files are held open.
const MAX_OPEN_FILES: usize = 64;

/// Whole frames that follow each other in one source.
struct Run {
    frames: Range<usize>,
    source: VirtualSource,
    /// The first of them in the source.
    first: usize,
}

pub(super) struct Sources {
    /// They rise, and do not overlap.
    runs: Vec<Run>,
    /// Those that stay open.
    held: HashMap<VirtualSource, DatasetFrames>,
}

/// The frames of a selection that is one box of whole frames, in a dataset of these lengths.
fn whole_frames(selection: &Selection, lengths: &[u64]) -> Option<Range<usize>> {
    match &selection.to_boxes(lengths).ok()?[..] {
        [(starts, counts)] if counts.len() == 3 && counts[1..] == lengths[1..] => {
            Some(starts[0] as usize..starts[0].checked_add(counts[0])? as usize)
        }
        _ => None,
    }
}

fn run_of(dataset: &Dataset, mapping: &VirtualMapping) -> Option<Run> {
    let frames = whole_frames(&mapping.virtual_selection, &dataset.lengths)?;
    let source = dataset.source_of(mapping);
    let opened = dataset.open_source(&source).ok()?;
    if opened.sample_type != dataset.sample_type || !opened.lengths.ends_with(&dataset.lengths[1..]) {
        return None;
    }
    let in_source = match (opened.lengths.len(), &mapping.source_selection) {
        (3, selection) => whole_frames(selection, &opened.lengths)?,
        (2, Selection::All) => 0..1,
        _ => return None,
    };
    (in_source.len() == frames.len()).then_some(Run { frames, source, first: in_source.start })
}

impl Sources {
    /// `None` unless the dataset has many sources, and they do no more than supply its frames.
    pub fn if_many(dataset: &Dataset) -> Option<Self> {
        let mappings = guarded(&dataset.path, || dataset.inner.virtual_mappings()).ok()?;
        let files: HashSet<_> = mappings.iter().map(|mapping| &mapping.source_file_name).collect();
        if files.len() <= MAX_OPEN_FILES {
            return None;
        }
        Self::new(dataset, &mappings, HashMap::new())
    }

    /// `None` unless it has a few sources that do no more than supply its frames, and any rows of each can be read alone.
    pub fn if_read_by_rows(dataset: &Dataset) -> Option<Self> {
        let mappings = guarded(&dataset.path, || dataset.inner.virtual_mappings()).ok()?;
        let distinct: HashSet<_> = mappings.iter().map(|mapping| dataset.source_of(mapping)).collect();
        if !(1..=MAX_OPEN_FILES).contains(&distinct.len()) {
            return None;
        }
        let mut held = HashMap::new();
        for source in distinct {
            let mut frames = DatasetFrames::unread(dataset.open_source(&source).ok()?).ok()?;
            frames.find_bitshuffled_rows();
            if frames.packed_unit().is_some() {
                return None;
            }
            held.insert(source, frames);
        }
        Self::new(dataset, &mappings, held)
    }

    fn new(
        dataset: &Dataset,
        mappings: &[VirtualMapping],
        held: HashMap<VirtualSource, DatasetFrames>,
    ) -> Option<Self> {
        if dataset.lengths.len() != 3 {
            return None;
        }
        let mut runs = mappings.iter().map(|mapping| run_of(dataset, mapping)).collect::<Option<Vec<_>>>()?;
        runs.sort_by_key(|run| run.frames.start);
        runs.is_sorted_by(|a, b| a.frames.end <= b.frames.start).then_some(Self { runs, held })
    }

    fn run_with(&self, frame: usize) -> Option<&Run> {
        let run = self.runs.get(self.runs.partition_point(|run| run.frames.end <= frame))?;
        run.frames.contains(&frame).then_some(run)
    }

    pub fn has(&self, frame: usize) -> bool {
        self.run_with(frame).is_some()
    }

    /// Reads as [`Frames::read`] does. A frame without a source is zeros.
    pub fn read(
        &self,
        dataset: &Dataset,
        frames: Range<usize>,
        rows: Range<usize>,
        into: &mut [u8],
    ) -> Result<()> {
        let frame_bytes = into.len() / frames.len();
        let mut frame = frames.start;
        while frame < frames.end {
            let run = self.run_with(frame);
            let count = run.map_or(1, |run| run.frames.end.min(frames.end) - frame);
            let part = &mut into[(frame - frames.start) * frame_bytes..][..count * frame_bytes];
            match run {
                Some(run) => {
                    let source = match self.held.get(&run.source) {
                        Some(held) => held,
                        None => &DatasetFrames::unread(dataset.open_source(&run.source)?)?,
                    };
                    if source.sample_type().size() * source.shape()[2] * rows.len() != frame_bytes {
                        return Err(source.dataset.error("has changed while it was being read"));
                    }
                    let first = run.first + frame - run.frames.start;
                    source.read(first..first + count, rows.clone(), part)?;
                }
                None => part.fill(0),
            }
            frame += count;
        }
        Ok(())
    }
}
