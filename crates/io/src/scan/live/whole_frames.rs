//! Telling whole frames from those whose space was reserved and is not yet filled. Only their samples show that.

use std::time::{Duration, Instant};

use sinoray_core::Result;

use crate::format::frames::Frames;
use crate::format::samples::Aligned;

/// An end of a frame is blank if so many samples there have the fill value.
const END_SAMPLES: usize = 64;
/// A frame that stays half blank for this long was taken so, as with very few photons.
const PATIENCE: Duration = Duration::from_secs(30);

/// A frame's stack, and its number there.
type Frame<'a> = (&'a dyn Frames, usize);

/// Which parts of a frame have only the fill value.
#[derive(Clone, Copy, PartialEq)]
struct Blanks {
    start: bool,
    middle_row: bool,
    end: bool,
}

impl Blanks {
    const NONE: Self = Self { start: false, middle_row: false, end: false };
    const ALL: Self = Self { start: true, middle_row: true, end: true };

    fn of((stack, frame): Frame<'_>) -> Result<Self> {
        let [_, rows, _] = stack.shape();
        let size = stack.sample_type().size();
        let row_bytes = stack.row_bytes();
        let end_bytes = row_bytes.min(END_SAMPLES * size);
        let mut samples = Aligned::new(row_bytes)?;
        let mut is_blank = |row: usize, bytes: std::ops::Range<usize>| -> Result<bool> {
            stack.read(frame..frame + 1, row..row + 1, samples.bytes())?;
            Ok(samples.bytes()[bytes].chunks(size).all(|sample| stack.is_fill(sample)))
        };
        Ok(Self {
            start: is_blank(0, 0..end_bytes)?,
            middle_row: is_blank(rows / 2, 0..row_bytes)?,
            end: is_blank(rows - 1, row_bytes - end_bytes..row_bytes)?,
        })
    }

    fn are_within(self, usual: Self) -> bool {
        self.start <= usual.start && self.middle_row <= usual.middle_row && self.end <= usual.end
    }
}

/// Follows the frames of one kind, which arrive in order.
#[derive(Default)]
pub(super) struct WholeFrames {
    /// How many were whole at the last look.
    count: usize,
    /// Since when the one after them has been half blank.
    doubted_since: Option<Instant>,
    /// Whether blanks have turned out to mean nothing here.
    trusts_all: bool,
}

impl WholeFrames {
    /// How many of the first frames are whole.
    pub fn count(&mut self, frames: &[Frame<'_>]) -> usize {
        let blanks = |index: usize| frames.get(index).and_then(|&frame| Blanks::of(frame).ok());
        // A detector's edge may always be blank. The first frame is finished once the second is begun.
        let usual = match (blanks(0), blanks(1)) {
            (Some(first), Some(second)) if first != Blanks::ALL && second != Blanks::ALL => first,
            _ => Blanks::NONE,
        };
        let trusts_all = self.trusts_all;
        let is_whole = |index: usize| {
            blanks(index).is_some_and(|own| own.are_within(usual) || (trusts_all && own != Blanks::ALL))
        };
        // If the last of those that were whole is no longer so, another scan has taken their place.
        let known = if self.count > 0 && is_whole(self.count - 1) { self.count } else { 0 };
        let new = Vec::from_iter(known..frames.len());
        let is_packed = frames.last().is_some_and(|(stack, _)| stack.packed_unit().is_some());
        let count = known
            + match new.last() {
                // Decoding each would not keep up, and a writer that packs frames stores them one after another.
                Some(&last) if is_packed && is_whole(last) => new.len(),
                _ if is_packed => new.partition_point(|&index| is_whole(index)),
                _ => new.iter().take_while(|&&index| is_whole(index)).count(),
            };

        let is_half_blank = blanks(count).is_some_and(|own| own != Blanks::ALL);
        if count != self.count || !is_half_blank {
            self.doubted_since = None;
        }
        if is_half_blank && self.doubted_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
            self.trusts_all = true;
        }
        self.count = count;
        count
    }
}
