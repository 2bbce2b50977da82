//! A whole corrected scan that stays on the GPU. A vertical plane needs every row, and so is quick only from there.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, Array3, Axis};
use sinoray_core::memory;
use sinoray_core::sync::lock;
use sinoray_device::{DeviceRuns, Stream};

use super::center_of;
use crate::device::{DeviceBuffer, DeviceSlice, DeviceStack};
use crate::open::feed::Feed;
use crate::open::setup::Setup;
use crate::open::{OpenScan, slices};
use crate::options::Options;
use crate::recipe::PrepareRecipe;
use crate::stream::RowMap;
use crate::watcher::Watcher;
use crate::{Error, Job, Plan, Report, Result, checks};

pub(in crate::open) struct Loaded {
    prepare: PrepareRecipe,
    /// Which binned rows it holds.
    rows: Range<usize>,
    /// Views and columns.
    sinogram_shape: [usize; 2],
    sinograms: DeviceBuffer<f32>,
}

impl OpenScan {
    /// Corrects the rows that the volume needs and keeps them on the GPU, for the [pictures](Self::picture) that follow.
    /// It says whether they are there: they may take `max_bytes`, and half of the GPU's free memory.
    #[doc(hidden)]
    pub fn load(&self, options: &Options, max_bytes: Option<u64>, watcher: &mut Watcher<'_>) -> Result<bool> {
        self.run_settled(&self.for_pictures(options), watcher, |setup, _, watcher| {
            let Some(device) = setup.running.first_device()?.filter(|_| !setup.rows.has_halo()) else {
                return Ok(false);
            };
            let rows = RowMap::span(&slices::rows_behind(setup, center_of(setup))?);
            if Loaded::with_rows(setup, &rows).is_some() {
                return Ok(true);
            }
            setup.open.unload();
            let bytes = rows.len() as u64 * setup.sinogram_bytes();
            if rows.is_empty() || bytes > (device.free_memory()? / 2).min(max_bytes.unwrap_or(u64::MAX)) {
                return Ok(false);
            }
            let loaded = Loaded {
                prepare: setup.recipe.prepare.clone(),
                rows,
                sinogram_shape: setup.sinogram_shape(),
                sinograms: DeviceBuffer::new(device, bytes as usize / size_of::<f32>())?,
            };
            loaded.fill(setup, watcher)?;
            *lock(&setup.cache.loaded) = Some(Arc::new(loaded));
            Ok(true)
        })
    }

    /// Frees what [`load`](Self::load) keeps.
    #[doc(hidden)]
    pub fn unload(&self) {
        // Freeing waits for the GPU, so the lock is given up first.
        let loaded = lock(&self.cache.loaded).take();
        drop(loaded);
    }
}

impl Loaded {
    /// What is loaded, if it is corrected as the setup asks and has these rows.
    pub(super) fn with_rows(setup: &Setup<'_>, rows: &Range<usize>) -> Option<Arc<Self>> {
        let loaded = lock(&setup.cache.loaded).clone()?;
        let has_rows = !rows.is_empty() && loaded.rows.start <= rows.start && rows.end <= loaded.rows.end;
        (has_rows && loaded.prepare == setup.recipe.prepare && setup.running.may_use_gpu).then_some(loaded)
    }

    /// The same for the rows that the setup's slices need.
    pub(super) fn for_slices(setup: &Setup<'_>, center: f64) -> Result<Option<Arc<Self>>> {
        let rows = RowMap::span(&slices::rows_behind(setup, center)?);
        Ok(Self::with_rows(setup, &rows).filter(|_| !setup.rows.has_halo()))
    }

    fn part(&self, rows: &Range<usize>) -> Result<DeviceSlice<'_, f32>> {
        let [views, columns] = self.sinogram_shape;
        let offset = |row: usize| (row - self.rows.start) * views * columns;
        self.sinograms.as_slice().slice(offset(rows.start)..offset(rows.end))
    }

    fn fill(&self, setup: &Setup<'_>, watcher: &mut Watcher<'_>) -> Result<()> {
        let rows = Vec::from_iter(self.rows.clone());
        let memory = setup.memory - setup.cache.shrink(setup.cache_budget());
        let feed = Feed::new(setup, (&[&rows], None), memory, 0, &std::env::temp_dir(), watcher)?;
        let mut report = Report::default();
        for run in feed.runs(&rows) {
            let slab = feed.slab(run, None)?;
            report.add(feed.correct_to_device(&slab, self.part(&RowMap::span(run))?, &watcher.cancel)?);
        }
        slices::judge(&report, setup.raw_samples(rows.len()), watcher)
    }

    /// Does what [`slices::reconstruct`] does.
    pub(super) fn reconstruct(
        &self,
        setup: &Setup<'_>,
        center: f64,
        watcher: &mut Watcher<'_>,
    ) -> Result<(Array3<f32>, Arc<Plan>)> {
        let rows = RowMap::span(&slices::rows_behind(setup, center)?);
        let span = RowMap::span(&setup.slices);
        let plan = slices::kept_plan(setup, center)?;
        let mut job = Job::new().part_of(setup.whole.len()).cancel(watcher.cancel.clone());
        if plan.volume_geometry().is_some() {
            job = job.slices(span.clone()).starting_at(rows.start);
        }
        if let Some(folder) = &setup.running.scratch {
            job = job.scratch(folder);
        }
        let [views, columns] = self.sinogram_shape;
        let input = DeviceStack::new(self.part(&rows)?, [rows.len(), views, columns])?;
        let [height, width] = plan.geometry().slice_shape();
        let mut values = memory::zeros3([span.len(), height, width])?;
        let output = DeviceBuffer::new(input.device(), values.len())?;
        let report = plan.operation.stream_on_device(input, output.as_slice(), job)?;
        checks::warn_of_convergence(&report, watcher);
        output.copy_to(values.view_mut())?;
        if !setup.slices.iter().copied().eq(span.clone()) {
            let picked = Vec::from_iter(setup.slices.iter().map(|slice| slice - span.start));
            values = values.select(Axis(0), &picked);
        }
        Ok((values, plan))
    }

    /// One view of all rows.
    pub(super) fn projection(&self, view: usize) -> Result<Array2<f32>> {
        let [views, columns] = self.sinogram_shape;
        let all = self.sinograms.as_slice();
        let projection = DeviceBuffer::<f32>::new(all.device(), self.rows.len() * columns)?;
        let line_bytes = columns * size_of::<f32>();
        let lines = [self.rows.len(), line_bytes];
        let from = DeviceRuns::new(all.cast()?, view * line_bytes, lines, views * line_bytes)?;
        let to = DeviceRuns::new(projection.as_slice().cast()?, 0, lines, line_bytes)?;
        let stream = Stream::new(all.device())?;
        stream.copy_runs(from, to)?;
        stream.synchronize()?;
        Array2::from_shape_vec((self.rows.len(), columns), projection.to_vec()?).map_err(Error::external)
    }
}
