//! The window of an integer volume, measured on a sample of its slices. Every shard measures the same.

use std::sync::Mutex;

use ndarray::{Array3, ArrayView1, ArrayView3, Axis, s};
use sinoray_core::sync::lock;
use sinoray_io::percentiles;
use sinoray_prep::projections::evenly;

use super::feed::Feed;
use super::references::normalising;
use super::setup::Setup;
use crate::recipe::Rays;
use crate::{Block, Cancel, Job, Plan, Result, Sink};

/// How many slices are spread evenly, and how many more are chosen for their small dense features.
const SPREAD_SLICES: usize = 8;
const DENSE_SLICES: usize = 8;
const INCLINED_SLICES: usize = 64;
/// For the percentiles, each slice is thinned to this side.
const SIDE: usize = 256;
/// The views in which dense features are sought. A feature is in all of them, and a bright spot in one.
const VIEWS: usize = 7;
/// A feature is measured against the samples this many binned columns to either side.
const REACH: usize = 3;

/// The slices that a window is measured on. Both are empty if there is none to measure.
#[derive(Default)]
pub(super) struct WindowSample {
    pub spread: Vec<usize>,
    pub dense: Vec<usize>,
}

impl WindowSample {
    pub fn choose(setup: &Setup<'_>, cancel: &Cancel) -> Result<Self> {
        if !setup.recipe.encoding.needs_measuring() {
            return Ok(Self::default());
        }
        let spread_out =
            |count: usize| Vec::from_iter(evenly(setup.whole.len(), count).map(|index| setup.whole[index]));
        // No row shows which slice of a plate has its dense features, and a plate may fill only a few.
        if matches!(setup.recipe.beam.rays, Rays::Inclined { .. }) {
            return Ok(Self { spread: spread_out(INCLINED_SLICES), dense: Vec::new() });
        }
        let spread = spread_out(SPREAD_SLICES);
        let others: Vec<_> = setup.whole.iter().copied().filter(|slice| !spread.contains(slice)).collect();
        let mut scored: Vec<_> = contrasts(setup, &others, cancel)?.into_iter().zip(others).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut dense: Vec<_> = scored.into_iter().take(DENSE_SLICES).map(|(_, slice)| slice).collect();
        dense.sort_unstable();
        Ok(Self { spread, dense })
    }

    /// All but the extremes of the spread slices and a tenth more at either end, widened to any value
    /// of the sample that lies beyond that.
    pub fn measure(&self, feed: &Feed<'_>, plan: &Plan, cancel: &Cancel) -> Result<[f64; 2]> {
        let spread = sample(&self.spread, feed, plan, cancel)?;
        let dense = sample(&self.dense, feed, plan, cancel)?;
        // Slices that are all clipped to NaN have no percentiles.
        let [low, high] = percentiles(spread.lattice, [1e-4, 1.0 - 1e-4]).unwrap_or([0.0; 2]).map(f64::from);
        let usual = with_margin(low, high);
        let least = f64::from(spread.least.min(dense.least));
        let greatest = f64::from(spread.greatest.max(dense.greatest));
        if usual[0] <= least && greatest <= usual[1] {
            return Ok(usual);
        }
        Ok(with_margin(least, greatest))
    }
}

pub(super) fn with_margin(low: f64, high: f64) -> [f64; 2] {
    let margin = if high > low { 0.1 * (high - low) } else { low.abs().max(1.0) };
    // Three digits are easy to pass to another run, and hide the differences between kernels.
    let digit = margin.log10().floor() as i32 - 1;
    let rounded =
        |value: f64| format!("{}e{digit}", (value / 10f64.powi(digit)).round()).parse().unwrap_or(value);
    [rounded(low - margin), rounded(high + margin)]
}

/// For each slice, how far its sharpest feature stands out in a few views. That ranks the slices' peaks
/// without making them.
fn contrasts(setup: &Setup<'_>, slices: &[usize], cancel: &Cancel) -> Result<Vec<f32>> {
    let [_, all_views, columns] = setup.recipe.input.shape;
    let views: Vec<_> = evenly(all_views, VIEWS).collect();
    let bin = setup.recipe.prepare.bin;
    // The raw samples, their line integrals and the flats take a quarter of the budget.
    let band = (setup.memory as usize / 4 / (16 * VIEWS * bin * columns)).max(1);
    let mut contrasts = Vec::new();
    for slices in slices.chunks(band) {
        cancel.check()?;
        let rows = setup.rows.rows_of(slices);
        let raw = setup.scan.sinograms().sample(&rows, &views)?;
        let mut integrals = Array3::zeros((slices.len(), views.len(), columns / bin));
        normalising(setup, &rows, None)?.for_views(&views).bin(bin).apply(&raw, 0, &mut integrals)?;
        for sinogram in integrals.outer_iter() {
            let peaks = sinogram.map_axis(Axis(1), sharpest_peak);
            contrasts.push(percentiles(peaks, [0.5]).map_or(0.0, |[median]| median));
        }
    }
    Ok(contrasts)
}

fn sharpest_peak(row: ArrayView1<'_, f32>) -> f32 {
    let height = |around: ArrayView1<'_, f32>| around[REACH] - (around[0] + around[2 * REACH]) / 2.0;
    row.windows(2 * REACH + 1).into_iter().map(height).fold(0.0, f32::max)
}

struct Values {
    /// A lattice of each slice's pixels.
    lattice: Vec<f32>,
    /// The extremes of all pixels.
    least: f32,
    greatest: f32,
}

struct Sampler(Mutex<Values>);

impl Sink for Sampler {
    fn write(&self, _: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        let (_, rows, columns) = values.dim();
        let finite = || values.iter().copied().filter(|value| value.is_finite());
        let least = finite().fold(f32::INFINITY, f32::min);
        let greatest = finite().fold(f32::NEG_INFINITY, f32::max);
        let mut kept = lock(&self.0);
        kept.lattice.extend(values.slice(s![.., ..;rows.div_ceil(SIDE), ..;columns.div_ceil(SIDE)]));
        kept.least = kept.least.min(least);
        kept.greatest = kept.greatest.max(greatest);
        Ok(())
    }
}

fn sample(slices: &[usize], feed: &Feed<'_>, plan: &Plan, cancel: &Cancel) -> Result<Values> {
    let sampler = Sampler(Mutex::new(Values {
        lattice: Vec::new(),
        least: f32::INFINITY,
        greatest: f32::NEG_INFINITY,
    }));
    for run in feed.runs(slices) {
        feed.reconstruct(&feed.slab(run, None)?, plan, &sampler, [0, 0], Job::new().cancel(cancel.clone()))?;
    }
    Ok(sampler.0.into_inner().expect("the sampler's lock is never held across a panic"))
}

/// The narrowest window that holds them all.
pub(crate) fn spanning(windows: impl IntoIterator<Item = [f64; 2]>) -> Option<[f64; 2]> {
    windows.into_iter().reduce(|[low, high], other| [low.min(other[0]), high.max(other[1])])
}
