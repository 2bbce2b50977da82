//! The correction that normalises some detector rows. Flats and darks are reduced on the CPU, so
//! that this goes on while CUDA starts.

use ndarray::{Array2, Array3, Axis, s};
use sinoray_core::memory;
use sinoray_io::{ReferenceFrames, Sinograms, Values};

use super::setup::Setup;
use crate::levels::{self, ReducedSeries};
use crate::plausibility::{Probe, rows_to_probe};
use crate::watcher::Watcher;
use crate::{Correction, Reduction, References, Result};

/// The checks need so many columns to tell the edges of a profile from its inside.
const MIN_PROBED_COLUMNS: usize = 100;

/// Reduces each series, a band of rows at a time so that it stays within a quarter of the budget.
fn reduce(
    setup: &Setup<'_>,
    frames: &ReferenceFrames,
    reduction: Reduction,
    rows: &[usize],
) -> Result<Vec<ReducedSeries>> {
    let columns = setup.recipe.input.shape[2];
    let mut all = Vec::new();
    for (index, (position, numbers)) in frames.series().into_iter().enumerate() {
        // Each sample is held as it is stored and as f32.
        let band = (setup.memory as usize / 4 / (8 * numbers.len() * columns)).max(1);
        let mut frame = Array2::zeros((rows.len(), columns));
        let mut sums = vec![0.0; numbers.len()];
        for (rows, mut into) in rows.chunks(band).zip(frame.axis_chunks_iter_mut(Axis(0), band)) {
            let stack = frames.read(index, rows)?;
            into.assign(&reduction.apply(&stack)?);
            for (sum, more) in sums.iter_mut().zip(levels::frame_sums(stack.view())) {
                *sum += more;
            }
        }
        let means = sums.into_iter().map(|sum| (sum / frame.len() as f64) as f32);
        all.push(ReducedSeries { position, levels: numbers.into_iter().zip(means).collect(), frame });
    }
    Ok(all)
}

/// The level that stands in for flats, if counts have none.
fn open_beam_level(setup: &Setup<'_>) -> Result<Option<f32>> {
    if setup.recipe.input.values != Values::Counts || !setup.scan.flats().is_empty() {
        return Ok(None);
    }
    if let Some(&level) = setup.cache.open_beam.get() {
        return Ok(Some(level));
    }
    let sinograms = setup.scan.sinograms();
    let level = levels::open_beam(sinograms.to_array(&[sinograms.shape()[0] / 2])?)?;
    Ok(Some(*setup.cache.open_beam.get_or_init(|| level)))
}

/// The memory that the flats and darks of one detector row take. They are held twice while they are put together.
pub(super) fn bytes_per_row(setup: &Setup<'_>) -> u64 {
    let scan = setup.scan;
    let needs_uniform_flat = setup.recipe.input.values == Values::Counts && scan.flats().is_empty();
    let series = scan.flats().series().len() + scan.darks().series().len() + usize::from(needs_uniform_flat);
    (8 * series * setup.recipe.input.shape[2]) as u64
}

/// All views of some rows, as `rows × views × columns`, and the step between those columns. It is 1
/// unless the samples and the checks' copy of them would take more than `bytes`.
fn sample_within(sinograms: &Sinograms, rows: &[usize], bytes: u64) -> Result<(Array3<f32>, usize)> {
    let [_, views, columns] = sinograms.shape();
    let all_views = Vec::from_iter(0..views);
    let needed = 2 * size_of::<f32>() * rows.len() * views * columns;
    let step = needed.div_ceil(bytes.max(1) as usize).min(columns / MIN_PROBED_COLUMNS);
    if step <= 1 {
        return Ok((sinograms.sample(rows, &all_views)?, 1));
    }
    let mut thinned = memory::zeros3([rows.len(), views, columns.div_ceil(step)])?;
    let band = views.div_ceil(step);
    for (views, mut into) in all_views.chunks(band).zip(thinned.axis_chunks_iter_mut(Axis(1), band)) {
        into.assign(&sinograms.sample(rows, views)?.slice(s![.., .., ..;step]));
    }
    Ok((thinned, step))
}

/// The correction without binning, air or steps. Given the rows' samples and a watcher, it also checks them.
pub(super) fn normalising(
    setup: &Setup<'_>,
    rows: &[usize],
    checked: Option<(&Sinograms, &mut Watcher<'_>)>,
) -> Result<Correction> {
    let scan = setup.scan;
    let input = &setup.recipe.input;
    let open_beam = open_beam_level(setup)?;
    let flats = reduce(setup, scan.flats(), Reduction::Median, rows)?;
    let darks = reduce(setup, scan.darks(), Reduction::Mean, rows)?;
    if let Some((sinograms, watcher)) = checked {
        if let Some(level) = open_beam {
            levels::tell_of_open_beam(level, watcher);
        }
        let probed = rows_to_probe(rows.len());
        let detector_rows: Vec<_> = probed.iter().map(|&index| rows[index]).collect();
        let (raw, column_step) = sample_within(sinograms, &detector_rows, setup.memory / 4)?;
        let sample_type = scan.sample_type();
        let probe = Probe { raw, column_step, sample_type, rows: &probed, flats: &flats, darks: &darks };
        probe.examine(&setup.recipe, open_beam, watcher)?;
    }
    if input.values == Values::Attenuation {
        return Ok(Correction::attenuation());
    }
    if input.values == Values::Transmission {
        return Ok(Correction::transmission());
    }
    let flats = match open_beam {
        Some(level) => References::single(Array2::from_elem((rows.len(), input.shape[2]), level))?,
        None => levels::references(flats)?.expect("counts without flats have an open beam"),
    };
    Ok(levels::counts(flats, levels::references(darks)?, &setup.recipe))
}
