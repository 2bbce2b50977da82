//! The detector as it is used: mirrored, transposed, cropped, or with unsigned samples.

use std::ops::Range;
use std::sync::Arc;

use sinoray_core::{Error, Layout, Result, SampleType};

use super::options::Flip;
use crate::format::frames::Frames;
use crate::format::reordered::{COLUMNS_AS_FRAMES, COLUMNS_AS_ROWS, reordered};
use crate::format::samples::{Aligned, NumberKind};

/// What is done alike to projections, flats and darks, in the order of its fields.
pub(super) struct Detector {
    pub flip: Flip,
    pub is_transposed: bool,
    pub columns: Option<Range<usize>>,
    pub is_unsigned: bool,
}

impl Detector {
    /// Refuses columns that frames of this stored shape do not have.
    pub fn check_columns(&self, [rows, columns]: [usize; 2]) -> Result<()> {
        let width = if self.is_transposed { rows } else { columns };
        match &self.columns {
            Some(kept) if kept.is_empty() || kept.end > width => Err(Error::usage(
                "columns",
                format!("{}:{} is not within the detector's {width} columns", kept.start, kept.end),
            )),
            _ => Ok(()),
        }
    }

    /// A shift across and down the stored frames, as it is on those that are used.
    pub fn moved(&self, [across, down]: [f64; 2]) -> [f64; 2] {
        let across = if self.flip.is_left_right() { -across } else { across };
        let down = if self.flip.is_up_down() { -down } else { down };
        if self.is_transposed { [down, across] } else { [across, down] }
    }

    /// Where a place among so many stored rows lies, if they are still rows.
    pub fn row(&self, stored: f64, rows: usize) -> Option<f64> {
        let row = if self.flip.is_up_down() { (rows - 1) as f64 - stored } else { stored };
        (!self.is_transposed).then_some(row)
    }

    /// The stack must have the columns, as [`check_columns`](Self::check_columns) makes sure.
    pub fn apply(&self, mut stack: Arc<dyn Frames>, layout: Layout) -> Arc<dyn Frames> {
        let is_by_view = layout == Layout::Projections;
        let mut mirrors_columns = self.flip.is_left_right();
        let mut mirrors_rows = self.flip.is_up_down();
        if self.is_transposed {
            stack = reordered(stack, if is_by_view { COLUMNS_AS_ROWS } else { COLUMNS_AS_FRAMES });
            std::mem::swap(&mut mirrors_columns, &mut mirrors_rows);
        }
        let stored_type = stack.sample_type();
        let sample_type = if self.is_unsigned && NumberKind::of(stored_type) == NumberKind::Signed {
            NumberKind::Unsigned.with_size(stored_type.size()).expect("each signed type has an unsigned one")
        } else {
            stored_type
        };
        if self.flip == Flip::None && self.columns.is_none() && sample_type == stored_type {
            return stack;
        }
        Arc::new(DetectorFrames {
            mirrored: [mirrors_rows && !is_by_view, mirrors_rows && is_by_view, mirrors_columns],
            columns: self.columns.clone().unwrap_or(0..stack.shape()[2]),
            sample_type,
            source: stack,
        })
    }
}

struct DetectorFrames {
    source: Arc<dyn Frames>,
    /// Whether the frames, the rows and the columns run backwards.
    mirrored: [bool; 3],
    /// Counted after mirroring.
    columns: Range<usize>,
    sample_type: SampleType,
}

impl DetectorFrames {
    fn in_source(&self, axis: usize, range: Range<usize>) -> Range<usize> {
        let length = self.source.shape()[axis];
        if self.mirrored[axis] { length - range.end..length - range.start } else { range }
    }

    /// Where one of `count` stored frames or rows goes.
    fn place(&self, axis: usize, index: usize, count: usize) -> usize {
        if self.mirrored[axis] { count - 1 - index } else { index }
    }
}

impl Frames for DetectorFrames {
    fn shape(&self) -> [usize; 3] {
        let [frames, rows, _] = self.source.shape();
        [frames, rows, self.columns.len()]
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        self.source.packed_unit()
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let size = self.sample_type.size();
        let frames = self.in_source(0, frames);
        let rows = self.in_source(1, rows);
        let columns = self.in_source(2, self.columns.clone());
        let row_bytes = self.row_bytes();
        let mut stored = Aligned::new(0)?;
        for block in self.source.blocks(frames.clone()) {
            stored.resize(block.len() * rows.len() * self.source.row_bytes())?;
            self.source.read(block.clone(), rows.clone(), stored.bytes())?;
            for (index, stored_row) in stored.bytes().chunks(self.source.row_bytes()).enumerate() {
                let frame = self.place(0, block.start - frames.start + index / rows.len(), frames.len());
                let row = self.place(1, index % rows.len(), rows.len());
                let target = &mut into[(frame * rows.len() + row) * row_bytes..][..row_bytes];
                target.copy_from_slice(&stored_row[columns.start * size..columns.end * size]);
                if self.mirrored[2] {
                    reverse_samples(target, size);
                }
            }
        }
        Ok(())
    }
}

fn reverse_samples(row: &mut [u8], size: usize) {
    match size {
        1 => row.reverse(),
        2 => row.as_chunks_mut::<2>().0.reverse(),
        4 => row.as_chunks_mut::<4>().0.reverse(),
        8 => row.as_chunks_mut::<8>().0.reverse(),
        _ => unreachable!("no sample type has {size} bytes"),
    }
}
