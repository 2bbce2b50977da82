//! Normalising, binning, repairing and taking the logarithm, in one pass. `cuda/correct.cu` is its twin.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use sinoray_core::repair::{Rows, bridge_row_or, usable};

use crate::References;
use crate::outcome::Tally;
use crate::passes::PassRows;

#[derive(Clone, Debug)]
pub(crate) struct Pointwise {
    pub flats: Option<References>,
    pub darks: Option<References>,
    pub exposures: Option<Arc<[f32]>>,
    pub bin: usize,
    /// Line integrals come in, and become transmissions.
    pub exponential: bool,
    /// What is averaged is a transmission.
    pub transmission: bool,
    pub logarithm: bool,
    /// In binned columns.
    pub air: Range<usize>,
}

impl Default for Pointwise {
    fn default() -> Self {
        Self {
            flats: None,
            darks: None,
            exposures: None,
            bin: 1,
            exponential: false,
            transmission: false,
            logarithm: false,
            air: 0..0,
        }
    }
}

impl Pointwise {
    pub fn output_shape(&self, [rows, views, columns]: [usize; 3]) -> [usize; 3] {
        [rows / self.bin, views, columns / self.bin]
    }

    /// Makes its rows of the result, and counts what went into the wanted ones. `floors` has what the
    /// logarithm clips each row to.
    pub fn on_cpu(
        &self,
        raw: &dyn Rows,
        first_row: usize,
        rows: &PassRows,
        floors: &[f32],
        output: &mut [f32],
    ) -> Tally {
        let [_, views, columns] = self.output_shape(raw.shape());
        let [zeros, ones] = [0.0, 1.0].map(|level| vec![level; raw.shape()[2]]);
        let batch = RawRows { pointwise: self, raw, first_row, floors, columns: raw.shape()[2], zeros, ones };
        // Where repair finds nothing, nothing attenuates.
        let transparent = if self.transmission && !self.logarithm { 1.0 } else { 0.0 };
        let scratch = || [batch.columns, columns].map(|length| vec![0.0; length]);
        let each_row = |[raw_row, counts]: &mut [Vec<f32>; 2], (index, row): (usize, &mut [f32])| {
            let slice = rows.made.start + index / views;
            let view = index % views;
            let (tally, has_clipped) = batch.integrate_row(slice, view, raw_row, counts, row);
            let air = mean(&row[self.air.clone()]);
            if tally.unusable > 0 {
                bridge_row_or(transparent, row, view, views, |view, column| {
                    batch.integral(slice, view, column)
                });
            }
            // What lies just above 0 beside a clipped value must not come out denser than it.
            let ceiling = if has_clipped { -batch.floor(slice).ln() } else { f32::INFINITY };
            for value in row {
                *value = value.min(ceiling) - air;
            }
            if rows.wanted.contains(&slice) { tally } else { Tally::default() }
        };
        let lines = output.par_chunks_mut(columns).enumerate().with_min_len(16);
        lines.map_init(scratch, each_row).reduce(Tally::default, Tally::plus)
    }

    /// Whether a bin's mean has no logarithm, and needs one.
    fn must_clip(&self, mean: f32) -> bool {
        self.logarithm && mean <= 0.0
    }

    fn finish(&self, mean: f32, floor: f32) -> f32 {
        let mean = if self.must_clip(mean) { floor } else { mean };
        // Negating would give air a negative zero.
        if self.logarithm { 0.0 - mean.ln() } else { mean }
    }
}

/// The mean of the usable values, or 0 if there are none.
fn mean(values: &[f32]) -> f32 {
    let mut sum = 0.0;
    let mut count = 0u32;
    for &value in values {
        if usable(value) {
            sum += value;
            count += 1;
        }
    }
    sum / count.max(1) as f32
}

/// Raw rows, with all that it takes to convert them.
struct RawRows<'a> {
    pointwise: &'a Pointwise,
    raw: &'a dyn Rows,
    first_row: usize,
    floors: &'a [f32],
    columns: usize,
    /// A row of each, for a scan without darks or flats.
    zeros: Vec<f32>,
    ones: Vec<f32>,
}

/// A row between two others.
struct Mixed<'a> {
    from: &'a [f32],
    to: &'a [f32],
    share: f32,
}

impl Mixed<'_> {
    fn starting_at(&self, column: usize) -> impl Iterator<Item = f32> {
        let share = self.share;
        self.from[column..].iter().zip(&self.to[column..]).map(move |(from, to)| from + share * (to - from))
    }
}

impl RawRows<'_> {
    /// A pass before the binning has more rows than there are floors, but takes no logarithm.
    fn floor(&self, slice: usize) -> f32 {
        if self.pointwise.logarithm { self.floors[slice] } else { 0.0 }
    }

    /// One row of the references at a view. Without any, it is `constant`.
    fn reference<'a>(
        &self,
        references: &'a Option<References>,
        row: usize,
        view: usize,
        constant: &'a [f32],
    ) -> Mixed<'a> {
        let Some(references) = references else { return Mixed { from: constant, to: constant, share: 0.0 } };
        let mix = references.mix(view);
        let start = (self.first_row + row) * self.columns;
        let row_of = |frame: u32| {
            &references.pixels[frame as usize * references.frame_length() + start..][..self.columns]
        };
        // The last frame has no next one, and then nothing of the next is mixed in.
        let next = mix.frame + u32::from(mix.towards_next != 0.0);
        Mixed { from: row_of(mix.frame), to: row_of(next), share: mix.towards_next }
    }

    /// Normalises the samples of a row from column `first` on. An unusable pixel becomes NaN.
    fn normalise(&self, row: usize, view: usize, first: usize, samples: &mut [f32]) {
        let darks = self.reference(&self.pointwise.darks, row, view, &self.zeros);
        let flats = self.reference(&self.pointwise.flats, row, view, &self.ones);
        let exposure = self.pointwise.exposures.as_ref().map_or(1.0, |exposures| exposures[view]);
        // Each loop is free of branches, so that it is vectorised.
        for ((sample, dark), flat) in
            samples.iter_mut().zip(darks.starting_at(first)).zip(flats.starting_at(first))
        {
            let value = (*sample - dark) / ((flat - dark) * exposure);
            *sample = if flat > dark { value } else { f32::NAN };
        }
        if self.pointwise.exponential {
            samples.iter_mut().for_each(|value| *value = (-*value).exp());
        }
        samples.iter_mut().for_each(|value| *value = if usable(*value) { *value } else { f32::NAN });
    }

    /// Leaves NaN in empty bins, and returns what it met and whether it clipped a bin.
    fn integrate_row(
        &self,
        slice: usize,
        view: usize,
        raw_row: &mut [f32],
        counts: &mut [f32],
        sums: &mut [f32],
    ) -> (Tally, bool) {
        let bin = self.pointwise.bin;
        sums.fill(0.0);
        counts.fill(0.0);
        let mut tally = Tally::default();
        for row in slice * bin..(slice + 1) * bin {
            self.raw.copy_row(row, view, raw_row);
            self.normalise(row, view, 0, raw_row);
            let binned = &raw_row[..sums.len() * bin];
            let unusable: u32 = binned.iter().map(|value| u32::from(value.is_nan())).sum();
            let not_positive: u32 = binned.iter().map(|&value| u32::from(value <= 0.0)).sum();
            tally.unusable += u64::from(unusable);
            tally.not_positive += if self.pointwise.transmission { not_positive.into() } else { 0 };
            if unusable == 0 && bin == 1 {
                sums.copy_from_slice(binned);
                counts.fill(1.0);
            } else if unusable == 0 {
                for (values, sum) in binned.chunks_exact(bin).zip(&mut *sums) {
                    *sum = values.iter().fold(*sum, |sum, value| sum + value);
                }
                counts.iter_mut().for_each(|count| *count += bin as f32);
            } else {
                for ((values, sum), count) in binned.chunks_exact(bin).zip(&mut *sums).zip(&mut *counts) {
                    for value in values.iter().filter(|value| !value.is_nan()) {
                        *sum += value;
                        *count += 1.0;
                    }
                }
            }
        }
        let floor = self.floor(slice);
        let mut has_clipped = false;
        for (sum, count) in sums.iter_mut().zip(counts) {
            let mean = *sum / *count;
            has_clipped |= self.pointwise.must_clip(mean);
            *sum = self.pointwise.finish(mean, floor);
        }
        (tally, has_clipped)
    }

    /// One value of [`Self::integrate_row`], for the repair of a row with nothing usable.
    fn integral(&self, slice: usize, view: usize, column: usize) -> f32 {
        let bin = self.pointwise.bin;
        let mut sum = 0.0;
        let mut count = 0.0;
        for row in slice * bin..(slice + 1) * bin {
            for x in column * bin..(column + 1) * bin {
                let mut value = self.raw.sample(row, view, x);
                self.normalise(row, view, x, std::slice::from_mut(&mut value));
                if !value.is_nan() {
                    sum += value;
                    count += 1.0;
                }
            }
        }
        self.pointwise.finish(sum / count, self.floor(slice))
    }
}
