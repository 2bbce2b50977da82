//! What a correction reports: the pixels that it repaired, and where its time went.

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

/// What a correction did.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub repaired: u64,
    /// Samples at or below the dark.
    pub at_dark: u64,
    /// Those, the values that a step left at or below 0, and the samples of nearly dead pixels. Without any,
    /// the result does not depend on how they are treated.
    pub near_dark: u64,
    pub times: Times,
}

impl Outcome {
    /// Adds what the pass of this number met. Only the first sees the samples themselves.
    pub(crate) fn add_pass(&mut self, index: usize, tally: Tally) {
        self.repaired += tally.unusable;
        self.near_dark += tally.not_positive;
        if index == 0 {
            self.at_dark += tally.not_positive;
        }
    }
}

/// What a pass met in its input. `Tally` of `cuda/correct.cu`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    pub unusable: u64,
    /// Transmissions of 0 or less.
    pub not_positive: u64,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self {
            unusable: self.unusable + other.unusable,
            not_positive: self.not_positive + other.not_positive,
        }
    }
}

/// Where a correction's time went.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// Normalising, binning and the logarithm.
    pub normalise: Duration,
    pub outliers: Duration,
    pub paganin: Duration,
    pub blur: Duration,
    pub rings: Duration,
    pub align: Duration,
}

/// Names one field of [`Times`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    Normalise,
    Outliers,
    Paganin,
    Blur,
    Rings,
    Align,
}

impl Times {
    /// Runs `work`, and adds the time that it takes to a clock.
    pub(crate) fn measure<R>(&mut self, clock: Clock, work: impl FnOnce() -> R) -> R {
        let total = match clock {
            Clock::Normalise => &mut self.normalise,
            Clock::Outliers => &mut self.outliers,
            Clock::Paganin => &mut self.paganin,
            Clock::Blur => &mut self.blur,
            Clock::Rings => &mut self.rings,
            Clock::Align => &mut self.align,
        };
        let start = Instant::now();
        let result = work();
        *total += start.elapsed();
        result
    }
}
