//! Projections and sinograms, as they are stored and as they are corrected.

use std::sync::Mutex;

use ndarray::{Array2, ArrayView3, Axis, s};
use sinoray_core::memory;
use sinoray_core::sync::lock;
use sinoray_io::{Scan, Sinograms};

use super::{Cut, Loaded, Picture, Ruler};
use crate::open::cache::Item;
use crate::open::feed::Feed;
use crate::open::setup::Setup;
use crate::open::{references, slices};
use crate::options::{Options, Rings};
use crate::watcher::Watcher;
use crate::{Block, Cancel, Job, Result, Sink};

/// So many views are read between two looks at the cancel flag.
const VIEWS_AT_A_TIME: usize = 64;

/// The views that are used, and the binned rows and columns. Columns count from the uncropped detector.
pub(super) fn rulers(scan: &Scan, bin: usize) -> [Ruler; 3] {
    let [rows, views, columns] = scan.sinograms().shape();
    let first_column = scan.adjustments().columns.as_ref().map_or(0, |columns| columns.start);
    let binned = |first: usize, count: usize| Ruler {
        first: first as f64 + (bin - 1) as f64 / 2.0,
        step: bin as f64,
        count: (count / bin).max(1),
    };
    [Ruler::counting(views), binned(0, rows), binned(first_column, columns)]
}

/// It needs no recipe, so it is there even for a scan that lacks its angles.
pub(super) fn raw(
    scan: &Scan,
    cut: Cut,
    place: Option<f64>,
    options: &Options,
    cancel: &Cancel,
) -> Result<Picture> {
    let all = rulers(scan, 1);
    let rulers = cut.axes().map(|axis| all[axis]);
    let index = rulers[0].nearest(place);
    let values = if cut == Cut::RawProjection {
        scan.sinograms().sample(&Vec::from_iter(0..all[1].count), &[index])?.index_axis_move(Axis(1), 0)
    } else {
        raw_sinogram(scan.sinograms(), index, cancel)?
    };
    let unit = scan.values().map_or("stored", |values| values.name());
    Ok(Picture {
        pixel_size_cm: options.pixel_size_cm(scan.metadata()),
        ..Picture::new(values, rulers, index, unit)
    })
}

fn raw_sinogram(sinograms: &Sinograms, row: usize, cancel: &Cancel) -> Result<Array2<f32>> {
    if sinograms.packs_views_together() {
        return Ok(sinograms.to_array(&[row])?.index_axis_move(Axis(0), 0));
    }
    let [_, views, columns] = sinograms.shape();
    let mut sinogram = memory::zeros3([1, views, columns])?;
    let all_views = Vec::from_iter(0..views);
    let parts = sinogram.axis_chunks_iter_mut(Axis(1), VIEWS_AT_A_TIME);
    for (views, mut part) in all_views.chunks(VIEWS_AT_A_TIME).zip(parts) {
        cancel.check()?;
        part.assign(&sinograms.sample(&[row], views)?);
    }
    Ok(sinogram.index_axis_move(Axis(0), 0))
}

pub(super) fn corrected_sinogram(
    setup: &Setup<'_>,
    row: usize,
    watcher: &mut Watcher<'_>,
) -> Result<Array2<f32>> {
    let sinograms = slices::corrected(setup, &[row], &std::env::temp_dir(), watcher)?;
    Ok(Array2::clone(&sinograms[0]))
}

pub(super) fn corrected_projection(
    setup: &Setup<'_>,
    settled: &Options,
    view: usize,
    watcher: &mut Watcher<'_>,
) -> Result<Array2<f32>> {
    if let Some(loaded) = Loaded::with_rows(setup, &(0..setup.rows.slices())) {
        return loaded.projection(view);
    }
    // Only the ring filters look at other views.
    if matches!(settled.rings, None | Some(Rings::None)) {
        corrected_alone(setup, view)
    } else {
        picked_from_all_views(setup, view, watcher)
    }
}

fn corrected_alone(setup: &Setup<'_>, view: usize) -> Result<Array2<f32>> {
    let rows = setup.rows.rows_of(&Vec::from_iter(0..setup.rows.slices()));
    let normalising = match setup.cache.normalising(&rows) {
        Some(kept) => kept,
        None => {
            let correction = references::normalising(setup, &rows, None)?;
            let item = Item::Normalising { rows: rows[..].into(), correction: correction.clone() };
            setup.cache.keep(
                item,
                references::bytes_per_row(setup) * rows.len() as u64,
                setup.cache_budget(),
            );
            correction
        }
    };
    let correction = setup.recipe.prepare.complete(normalising).for_views(&[view]);
    let raw = setup.scan.sinograms().sample(&rows, &[view])?;
    let mut integrals = memory::zeros3(correction.output_shape(raw.dim().into(), 0)?)?;
    correction.apply(&raw, 0, &mut integrals)?;
    Ok(integrals.index_axis_move(Axis(1), 0))
}

fn picked_from_all_views(setup: &Setup<'_>, view: usize, watcher: &mut Watcher<'_>) -> Result<Array2<f32>> {
    let rows = Vec::from_iter(0..setup.rows.slices());
    let [_, columns] = setup.sinogram_shape();
    let sink = OneView { view, projection: Mutex::new(Array2::zeros((rows.len(), columns))) };
    setup.cache.drop_plan_on_cpu();
    let memory = setup.memory - setup.cache.shrink(setup.cache_budget());
    let feed = Feed::new(setup, (&[&rows], None), memory, 0, &std::env::temp_dir(), watcher)?;
    for run in feed.runs(&rows) {
        feed.correct_into(&feed.slab(run, None)?, &sink, run[0], Job::new().cancel(watcher.cancel.clone()))?;
    }
    Ok(std::mem::take(&mut *lock(&sink.projection)))
}

/// Keeps one view of each sinogram.
struct OneView {
    view: usize,
    projection: Mutex<Array2<f32>>,
}

impl Sink for OneView {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        if block.rows.contains(&self.view) {
            let lines = values.index_axis(Axis(1), self.view - block.rows.start);
            lock(&self.projection).slice_mut(s![block.slices.clone(), ..]).assign(&lines);
        }
        Ok(())
    }

    fn takes_partial_slices(&self) -> bool {
        true
    }
}
