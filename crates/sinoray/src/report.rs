use std::time::{Duration, Instant};

use crate::{Convergence, Kernel};

/// Runs `work`, and adds its time to a stage's.
pub(crate) fn timed<R>(stage: &mut Duration, work: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let result = work();
    *stage += start.elapsed();
    result
}

/// What a job did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The kernels that ran, the one that made the most slices first. The Fourier method has none.
    pub kernels: Vec<Kernel>,
    /// The most slices that were worked on together.
    pub batch: usize,
    /// Samples that were unusable and have been repaired.
    pub repaired: u64,
    /// Samples at or below the dark, which were kept as data.
    pub at_dark: u64,
    /// Those, and all other values that release 0.1.0 treated differently for being near the dark.
    pub(crate) near_dark: u64,
    /// The GPU memory that the plan held for it, in bytes; with several GPUs, the most on one.
    pub gpu_memory: u64,
    /// The bytes that it kept in a temporary file, because the rows that a slab needs did not fit the budget.
    pub spooled: u64,
    /// Where the time went.
    pub stages: Stages,
    /// How an iterative method fared.
    pub convergence: Option<Convergence>,
}

impl Report {
    pub(crate) fn add_correction(&mut self, outcome: sinoray_prep::Outcome) {
        let sinoray_prep::Times { normalise, outliers, paganin, blur, rings, align } = outcome.times;
        self.stages.correct += normalise;
        self.stages.outliers += outliers;
        self.stages.paganin += paganin;
        self.stages.blur += blur;
        self.stages.rings += rings;
        self.stages.align += align;
        self.repaired += outcome.repaired;
        self.at_dark += outcome.at_dark;
        self.near_dark += outcome.near_dark;
    }

    pub(crate) fn add_convergence(&mut self, part: Convergence) {
        match &mut self.convergence {
            Some(convergence) => convergence.add(&part),
            None => self.convergence = Some(part),
        }
    }

    /// A halo's samples belong to other batches, so only the share of the batch's own slices is counted.
    pub(crate) fn without_halo(mut self, own: usize, inputs: usize) -> Self {
        for count in [&mut self.repaired, &mut self.at_dark, &mut self.near_dark] {
            *count = (*count * own as u64).div_ceil(inputs.max(1) as u64);
        }
        self
    }

    /// Adds a further part of the same volume.
    pub(crate) fn add(&mut self, part: Report) {
        let Stages {
            setup,
            read,
            correct,
            outliers,
            paganin,
            blur,
            rings,
            align,
            filter,
            backproject,
            write,
        } = part.stages;
        self.stages.setup += setup;
        self.stages.read += read;
        self.stages.correct += correct;
        self.stages.outliers += outliers;
        self.stages.paganin += paganin;
        self.stages.blur += blur;
        self.stages.rings += rings;
        self.stages.align += align;
        self.stages.filter += filter;
        self.stages.backproject += backproject;
        self.stages.write += write;
        self.repaired += part.repaired;
        self.at_dark += part.at_dark;
        self.near_dark += part.near_dark;
        self.batch = self.batch.max(part.batch);
        self.gpu_memory = self.gpu_memory.max(part.gpu_memory);
        self.spooled = self.spooled.max(part.spooled);
        let new: Vec<_> = part.kernels.into_iter().filter(|kernel| !self.kernels.contains(kernel)).collect();
        self.kernels.extend(new);
        if let Some(convergence) = part.convergence {
            self.add_convergence(convergence);
        }
    }
}

/// Time in each stage. In a stream, and on a GPU, reading, computing and writing overlap.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stages {
    /// Allocating buffers, planning FFTs and compiling kernels; next to nothing after a first call.
    pub setup: Duration,
    /// Reading and uploading, averaged over the threads.
    pub read: Duration,
    /// Flat-field correction.
    pub correct: Duration,
    /// Removing bright spots.
    pub outliers: Duration,
    /// Phase retrieval.
    pub paganin: Duration,
    /// Smoothing and the unsharp mask.
    pub blur: Duration,
    /// Removing stripes.
    pub rings: Duration,
    /// Undoing a tilt and shifts.
    pub align: Duration,
    /// Checking, padding, filtering and packing.
    pub filter: Duration,
    /// Backprojection by any method, all of an iterative one, or projection.
    pub backproject: Duration,
    /// Downloading and writing, averaged over the threads.
    pub write: Duration,
}

impl Stages {
    /// Each stage with its name, in the order of the work.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, Duration)> + use<> {
        let Self { setup, read, correct, outliers, paganin, blur, rings, align, filter, backproject, write } =
            *self;
        [
            ("setup", setup),
            ("read", read),
            ("correct", correct),
            ("outliers", outliers),
            ("paganin", paganin),
            ("blur", blur),
            ("rings", rings),
            ("align", align),
            ("filter", filter),
            ("backproject", backproject),
            ("write", write),
        ]
        .into_iter()
    }
}
