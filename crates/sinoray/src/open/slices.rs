//! Slices in memory, from corrected sinograms that the cache keeps.

use std::path::Path;
use std::sync::Arc;

use ndarray::{Array2, Array3, Axis};
use sinoray_core::memory;
use sinoray_prep::projections::Projections;

use super::cache::Item;
use super::feed::Feed;
use super::gather::{Alternating, Corrected, MemorySink, Picked};
use super::setup::Setup;
use crate::stream::RowMap;
use crate::watcher::Watcher;
use crate::{Job, Plan, Report, Result, Source, checks};

/// Makes the setup's slices about a centre, and also returns the plan that made them.
pub(super) fn reconstruct(
    setup: &Setup<'_>,
    center: f64,
    workplace: &Path,
    watcher: &mut Watcher<'_>,
) -> Result<(Array3<f32>, Arc<Plan>)> {
    if let [slice] = setup.slices[..]
        && setup.rows.has_halo()
        && watcher.is_in_a_hurry
        && setup.rows.max_with_halo(1) as u64 * setup.sinogram_bytes() <= setup.cache_budget()
    {
        return within_halo(setup, slice, center, workplace, watcher);
    }
    let rows = rows_behind(setup, center)?;
    if setup.rows.has_halo() || rows.len() as u64 * setup.sinogram_bytes() > setup.cache_budget() {
        return streamed(setup, center, workplace, watcher);
    }
    let sinograms = corrected(setup, &rows, workplace, watcher)?;
    let plan = kept_plan(setup, center)?;
    Ok((of_corrected(setup, &plan, &Corrected(&sinograms), &rows, workplace, watcher)?, plan))
}

/// One slice of a method that looks at its neighbours. They are kept, so another strength costs only the solving.
fn within_halo(
    setup: &Setup<'_>,
    slice: usize,
    center: f64,
    workplace: &Path,
    watcher: &mut Watcher<'_>,
) -> Result<(Array3<f32>, Arc<Plan>)> {
    let rows = Vec::from_iter(setup.rows.with_coarse_halo(slice, setup.open.coarseness));
    let own = slice - rows[0];
    let noise = setup.cache.noise.get_or_make(setup.recipe.prepare.clone(), || setup.noise())?;
    let sinograms = corrected(setup, &rows, workplace, watcher)?;
    let plan = kept_plan(setup, center)?;
    let mut slices = new_slices(setup, &plan)?;
    let sink = MemorySink::new([(own, slices.index_axis_mut(Axis(0), 0))]);
    let job = Job::new().slices(own..own + 1).noise(noise).cancel(watcher.cancel.clone());
    let report = plan.stream(&Corrected(&sinograms), &sink, job.transferring_with(&setup.cache.transfers))?;
    checks::warn_of_convergence(&report, watcher);
    drop(sink);
    Ok((slices, plan))
}

/// The binned rows that the setup's slices are made from.
pub(super) fn rows_behind(setup: &Setup<'_>, center: f64) -> Result<Vec<usize>> {
    if setup.slices.is_empty() || !setup.recipe.beam.rays.make_a_volume() {
        return Ok(setup.slices.clone());
    }
    let reach = setup.recipe.geometry(center)?.reach().expect("a volume has a reach");
    Ok(reach.inputs_for(&RowMap::span(&setup.slices)).collect())
}

fn of_corrected(
    setup: &Setup<'_>,
    plan: &Plan,
    sinograms: &impl Source,
    rows: &[usize],
    workplace: &Path,
    watcher: &mut Watcher<'_>,
) -> Result<Array3<f32>> {
    let mut slices = new_slices(setup, plan)?;
    // A shard beyond the last slice has none.
    let Some(&first_row) = rows.first() else { return Ok(slices) };
    let job = Job::new().part_of(setup.whole.len()).cancel(watcher.cancel.clone());
    let job = job.transferring_with(&setup.cache.transfers);
    let sink = MemorySink::new(slices.outer_iter_mut().enumerate());
    let report = if plan.volume_geometry().is_some() {
        let sink = Picked::new(&sink, &setup.slices, 0);
        let job = job.slices(RowMap::span(&setup.slices)).starting_at(first_row).picking(sink.rising());
        plan.stream(sinograms, &sink, job.scratch(setup.running.scratch.as_deref().unwrap_or(workplace)))?
    } else {
        plan.stream(sinograms, &sink, job)?
    };
    checks::warn_of_convergence(&report, watcher);
    drop(sink);
    Ok(slices)
}

/// The setup's one slice, and half of the difference between those of its even and its odd views.
pub(super) fn with_halves(
    setup: &Setup<'_>,
    center: f64,
    workplace: &Path,
    watcher: &mut Watcher<'_>,
) -> Result<(Arc<Plan>, [Array2<f32>; 2])> {
    let rows = rows_behind(setup, center)?;
    setup.check_room((rows.len() as u64 + 2) * setup.sinogram_bytes())?;
    let sinograms = corrected(setup, &rows, workplace, watcher)?;
    let plan = kept_plan(setup, center)?;
    let whole = of_corrected(setup, &plan, &Corrected(&sinograms), &rows, workplace, watcher)?;
    let difference =
        of_corrected(setup, &plan, &Alternating(Corrected(&sinograms)), &rows, workplace, watcher)?;
    Ok((plan, [whole, difference].map(|slices| slices.index_axis_move(Axis(0), 0))))
}

pub(super) fn kept_plan(setup: &Setup<'_>, center: f64) -> Result<Arc<Plan>> {
    let resources = setup.running.resources().host_memory(setup.memory - setup.cache_budget());
    let build = || setup.plan(setup.recipe.geometry(center)?, resources).build();
    setup.cache.plan(&setup.recipe, &setup.running, center, build)
}

fn new_slices(setup: &Setup<'_>, plan: &Plan) -> Result<Array3<f32>> {
    let [rows, columns] = plan.geometry().slice_shape();
    memory::zeros3([setup.slices.len(), rows, columns])
}

pub(super) fn judge(report: &Report, samples: usize, watcher: &mut Watcher<'_>) -> Result<()> {
    checks::check_usable(report, samples)?;
    checks::tell_of_samples(report, samples, watcher);
    Ok(())
}

/// Sinograms that need a halo or would not fit in the cache stream past it, as those of a volume do.
fn streamed(
    setup: &Setup<'_>,
    center: f64,
    workplace: &Path,
    watcher: &mut Watcher<'_>,
) -> Result<(Array3<f32>, Arc<Plan>)> {
    setup.cache.drop_plan();
    let memory = setup.memory - setup.cache.shrink(setup.cache_budget());
    let geometry = setup.recipe.geometry(center)?;
    let feed = Feed::new(setup, (&[&setup.slices], geometry.reach()), memory, 0, workplace, watcher)?;
    let plan = feed.plan(geometry).build()?;
    let mut slices = new_slices(setup, &plan)?;
    let sink = MemorySink::new(slices.outer_iter_mut().enumerate());
    let mut first = 0;
    let mut report = Report::default();
    for run in feed.runs(&setup.slices) {
        let slab = feed.slab(run, (first == 0 && !watcher.is_in_a_hurry).then_some(watcher))?;
        let job = Job::new().cancel(watcher.cancel.clone());
        report.add(feed.reconstruct(&slab, &plan, &sink, [first, 0], job)?);
        first += run.len();
    }
    drop(sink);
    judge(&report, feed.raw_samples(&setup.slices), watcher)?;
    Ok((slices, Arc::new(plan)))
}

/// The corrected sinogram of each of these binned rows. Only those that the cache lacks are read.
pub(super) fn corrected(
    setup: &Setup<'_>,
    rows: &[usize],
    workplace: &Path,
    watcher: &mut Watcher<'_>,
) -> Result<Vec<Arc<Array2<f32>>>> {
    let kept = |wanted: usize| {
        setup.cache.find(|item| match item {
            Item::Corrected { prepare, slice, sinogram }
                if *slice == wanted && *prepare == setup.recipe.prepare =>
            {
                Some(Arc::clone(sinogram))
            }
            _ => None,
        })
    };
    // A strict call must meet every doubt itself, so it reads its rows again.
    let found: Vec<_> = rows.iter().map(|&slice| kept(slice).filter(|_| !setup.running.strict)).collect();
    let missing: Vec<_> =
        rows.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(&slice, _)| slice).collect();

    let mut made = Vec::new();
    if !missing.is_empty() {
        // The new sinograms take their room in the cache, and the correction that of a plan's batches.
        let cache_budget = setup.cache_budget();
        setup.cache.shrink(cache_budget.saturating_sub(missing.len() as u64 * setup.sinogram_bytes()));
        setup.cache.drop_plan_on_cpu();
        let feed = Feed::new(
            setup,
            (&[&missing], None),
            setup.memory - cache_budget,
            cache_budget,
            workplace,
            watcher,
        )?;
        let mut report = Report::default();
        for run in feed.runs(&missing) {
            let slab = feed.slab(run, (made.is_empty() && !watcher.is_in_a_hurry).then_some(watcher))?;
            let (sinograms, part) = feed.correct(&slab, 0, &watcher.cancel)?;
            report.add(part);
            made.extend(sinograms);
        }
        judge(&report, setup.raw_samples(missing.len()), watcher)?;
        for (&slice, sinogram) in missing.iter().zip(&made) {
            let item = Item::Corrected {
                prepare: setup.recipe.prepare.clone(),
                slice,
                sinogram: Arc::clone(sinogram),
            };
            feed.keep(item, setup.sinogram_bytes());
        }
    }
    let mut made = made.into_iter();
    Ok(found
        .into_iter()
        .map(|found| found.or_else(|| made.next()).expect("what was missing was made"))
        .collect())
}
