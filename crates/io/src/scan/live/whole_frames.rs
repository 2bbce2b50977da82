//! Telling whole frames from those whose space was reserved and is not yet filled. Only their samples show that.

use std::time::{Duration, Instant};

use sinoray_core::Result;

use crate::format::frames::Frames;
use crate::format::samples::Aligned;
use crate::scan::role::Role;

/// An end of a frame is blank if so many samples there have the fill value.
const END_SAMPLES: usize = 64;
/// A frame that stays half blank for this long was taken so, as with very few photons.
const PATIENCE: Duration = Duration::from_secs(30);

/// The last flat or dark is compared with so many others.
const COMPARED: usize = 4;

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

/// Follows the views, which arrive in order.
#[derive(Default)]
pub(super) struct WholeViews {
    /// How many were whole at the last look.
    count: usize,
    /// Since when the one after them has been doubted. Space that is only reserved is not.
    doubted_since: Option<Instant>,
    /// Whether blanks in part of a frame have turned out to mean nothing here.
    trusts_all: bool,
}

impl WholeViews {
    /// How many of the first views are whole. Those that will not be used are `None`, and pass.
    pub fn count(&mut self, views: &[Option<Frame<'_>>]) -> usize {
        let blanks =
            |view: usize| views.get(view).copied().flatten().and_then(|frame| Blanks::of(frame).ok());
        // A detector's edge may always be blank. The first frame is finished once the second is begun.
        let mut first_two = views.iter().flatten().map(|&frame| Blanks::of(frame).ok());
        let usual = match (first_two.next().flatten(), first_two.next().flatten()) {
            (Some(first), Some(second)) if first != Blanks::ALL && second != Blanks::ALL => first,
            _ => Blanks::NONE,
        };
        let trusts_all = self.trusts_all;
        let is_whole = |view: usize| match views.get(view) {
            Some(None) => true,
            _ => blanks(view).is_some_and(|own| own.are_within(usual) || (trusts_all && own != Blanks::ALL)),
        };
        // If the last of those that were whole is no longer so, another scan has taken their place.
        let known = if self.count > 0 && is_whole(self.count - 1) { self.count } else { 0 };
        let new = Vec::from_iter((known..views.len()).filter(|&view| views[view].is_some()));
        let is_packed = views.iter().flatten().next().is_some_and(|(stack, _)| stack.packed_unit().is_some());
        let whole_ones = match new.last() {
            // Decoding each would not keep up, and a writer that packs frames stores them one after another.
            Some(&last) if is_packed && is_whole(last) => new.len(),
            _ if is_packed => new.partition_point(|&view| is_whole(view)),
            _ => new.iter().take_while(|&&view| is_whole(view)).count(),
        };
        let mut count = new.get(whole_ones).copied().unwrap_or(views.len());
        if count < views.len() {
            // Nothing shows that the unused ones just before it have arrived.
            count = views[..count].iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        }

        let is_begun = |&view: &usize| blanks(view).is_some_and(|own| own != Blanks::ALL);
        let is_doubted = new[whole_ones..].iter().take(2).any(is_begun);
        if count != self.count || !is_doubted {
            self.doubted_since = None;
        }
        if is_doubted && self.doubted_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
            self.trusts_all = true;
        }
        self.count = count;
        count
    }

    /// How long the view after the whole ones has been doubted.
    pub fn doubted_for(&self) -> Duration {
        self.doubted_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// Follows the flats or the darks, of which only the last can be half written.
#[derive(Default)]
pub(super) struct WholeReferences {
    /// How many there were when the last was first doubted, and when that was.
    doubt: Option<(usize, Instant)>,
}

impl WholeReferences {
    /// How many of the first frames are whole.
    pub fn count(&mut self, frames: &[Frame<'_>], role: Role) -> usize {
        let Some((&last, earlier)) = frames.split_last() else { return 0 };
        let has_blanks = |&frame: &Frame<'_>| !Blanks::of(frame).is_ok_and(|blanks| blanks == Blanks::NONE);
        // Darks are often mostly zeros, and a detector's edge may be so in flats too.
        let may_have_blanks =
            || earlier.iter().take(COMPARED).any(has_blanks) || (earlier.is_empty() && role == Role::Dark);
        if !has_blanks(&last) || may_have_blanks() {
            self.doubt = None;
            return frames.len();
        }
        self.doubt.take_if(|(count, _)| *count != frames.len());
        let (_, since) = self.doubt.get_or_insert_with(|| (frames.len(), Instant::now()));
        if since.elapsed() >= PATIENCE { frames.len() } else { earlier.len() }
    }
}
