//! The scan as a run reads it, in slabs. A volume is one slab, unless its flats and darks would
//! not fit the memory budget, or its slices have margins and are not all neighbours. A cone or
//! laminography is always one, of the rows that its slices need.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::{Array2, ArrayViewMut3, Axis};
use sinoray_core::memory::{self, Bytes};
use sinoray_core::with_sample_type;
use sinoray_io::Sinograms;

use super::cache::Item;
use super::gather::{Corrected, MemorySink, Picked, Renumbered};
use super::references::{self, normalising};
use super::setup::Setup;
use crate::device::DeviceSlice;
use crate::recipe::AnyGeometry;
use crate::stream::{Reach, RowMap};
use crate::watcher::Watcher;
use crate::{
    Backend, Block, Cancel, Correction, Job, Kernel, Layout, Noise, Operation, Plan, PlanBuilder, Report,
    Resources, Result, Sample, Sink, Source,
};

pub(super) struct Feed<'a> {
    pub setup: &'a Setup<'a>,
    sinograms: Sinograms,
    /// The rows that each slice needs, if those are not its own.
    reach: Option<Reach>,
    /// The folder for what does not fit the memory.
    scratch: PathBuf,
    /// The most slices that a slab spans, and the most of them that are gathered in memory.
    slab_span: usize,
    max_gathered: usize,
    /// Whether any slab's slices are corrected apart from the plan, which then shares the budgets.
    gathers: bool,
    /// How much the scan's cache may hold for it. A whole volume streams past the cache, with none.
    cache_budget: u64,
    /// What is left of the memory budget for batches.
    batch_memory: u64,
    /// That of the whole scan, if the method needs it.
    noise: Option<Noise>,
}

pub(super) struct Slab {
    /// The detector rows that are read.
    rows: Vec<usize>,
    /// Where each of its own slices is among those that the rows make. With a reach, they keep their numbers.
    own: Vec<usize>,
    /// `None` if the rows are line integrals that need nothing done.
    correction: Option<Correction>,
}

fn are_neighbours(slices: &[usize]) -> bool {
    slices.windows(2).all(|pair| pair[0] + 1 == pair[1])
}

impl<'a> Feed<'a> {
    /// Prepares to read the slices of any of these lists within `memory`. What does not fit is kept in
    /// `workplace`, unless there is a scratch folder.
    pub fn new(
        setup: &'a Setup<'a>,
        (lists, reach): (&[&[usize]], Option<Reach>),
        memory: u64,
        cache_budget: u64,
        workplace: &Path,
        watcher: &mut Watcher<'_>,
    ) -> Result<Self> {
        let bytes_per_slice = references::bytes_per_row(setup) * setup.recipe.prepare.bin as u64;
        let mut feed = Self {
            setup,
            sinograms: setup.scan.sinograms().clone(),
            reach,
            scratch: setup.running.scratch.as_deref().unwrap_or(workplace).into(),
            slab_span: (memory / 8 / bytes_per_slice.max(1)).clamp(1, setup.rows.slices() as u64) as usize,
            max_gathered: (memory / 4 / setup.sinogram_bytes()).max(1) as usize,
            gathers: false,
            cache_budget,
            batch_memory: memory,
            noise: setup.noise()?,
        };
        let runs: Vec<_> = lists.iter().flat_map(|slices| feed.runs(slices)).collect();
        let widest = runs.iter().map(|run| feed.with_margin(run).len()).fold(0, usize::max);
        let gathered =
            runs.iter().filter(|run| feed.must_gather(run)).map(|run| run.len()).fold(0, usize::max);
        feed.gathers = gathered > 0;
        let held = widest as u64 * bytes_per_slice + gathered as u64 * setup.sinogram_bytes();
        feed.batch_memory = memory.saturating_sub(held);
        if feed.sinograms.needs_unpacking() {
            feed.unpack(&runs, memory, watcher)?;
        }
        Ok(feed)
    }

    fn unpack(&mut self, runs: &[&[usize]], memory: u64, watcher: &mut Watcher<'_>) -> Result<()> {
        let setup = self.setup;
        let slices: BTreeSet<usize> = runs.iter().flat_map(|run| self.with_margin(run)).collect();
        let rows = setup.rows.rows_of(&Vec::from_iter(slices));
        let covering = setup.cache.find(|item| match item {
            Item::Unpacked { rows: kept, sinograms }
                if rows.iter().all(|row| kept.binary_search(row).is_ok()) =>
            {
                Some(sinograms.clone())
            }
            _ => None,
        });
        if let Some(sinograms) = covering {
            self.sinograms = sinograms;
            return Ok(());
        }

        let rows = if watcher.is_in_a_hurry { self.with_neighbours(rows) } else { rows };
        let bytes = self.sinograms.bytes(rows.len());
        let folder = (bytes > memory / 2).then_some(self.scratch.as_path());
        match folder {
            Some(folder) => watcher.info(format!(
                "the scan is compressed, so {} are unpacked to temporary files in {}",
                Bytes(bytes),
                folder.display()
            )),
            None => self.batch_memory = self.batch_memory.saturating_sub(bytes),
        }
        let cancel = watcher.cancel.clone();
        let mut progress = |done, total| watcher.progress("unpacking", "pieces", done, total);
        self.sinograms = self.sinograms.unpack(&rows, folder, memory / 2, &cancel, &mut progress)?;
        self.keep(Item::Unpacked { rows: rows.into(), sinograms: self.sinograms.clone() }, bytes);
        Ok(())
    }

    /// A packed projection is decoded whole for any row, so a viewer keeps the rows that it may want next too.
    fn with_neighbours(&self, rows: Vec<usize>) -> Vec<usize> {
        let affordable = (self.cache_budget / 2 / self.sinograms.bytes(1)) as usize;
        let span = RowMap::span(&rows);
        if self.sinograms.layout() != Layout::Projections || span.len() >= affordable {
            return rows;
        }
        let reach = (affordable - span.len()) / 2;
        (span.start.saturating_sub(reach)..self.sinograms.shape()[0].min(span.end + reach)).collect()
    }

    pub fn keep(&self, item: Item, bytes: u64) {
        if self.cache_budget > 0 {
            self.setup.cache.keep(item, bytes, self.cache_budget);
        }
    }

    /// Cuts slices into those that share a slab.
    pub fn runs<'b>(&self, slices: &'b [usize]) -> Vec<&'b [usize]> {
        if self.reach.is_some() {
            return Vec::from_iter(Some(slices).filter(|slices| !slices.is_empty()));
        }
        let mut runs = Vec::new();
        for group in self.setup.rows.groups(slices) {
            let step = group.windows(2).map(|pair| pair[0].abs_diff(pair[1])).fold(1, usize::max);
            if self.must_gather(group) {
                runs.extend(group.chunks(self.slab_span.div_ceil(step).min(self.max_gathered)));
            } else if self.setup.rows.has_halo() {
                // The engine makes slices in rising order.
                runs.extend(group.chunks(if group.is_sorted() { self.slab_span.div_ceil(step) } else { 1 }));
            } else {
                runs.extend(group.chunks(self.slab_span));
            }
        }
        runs
    }

    /// The engine makes neighbouring slices of the rows that it is given. With a margin those rows
    /// must be neighbours too, so any other slices are corrected together first, and then picked out.
    /// With a halo, all between them are reconstructed too.
    fn must_gather(&self, run: &[usize]) -> bool {
        self.reach.is_none()
            && self.setup.rows.margin() > 0
            && !self.setup.rows.has_halo()
            && !are_neighbours(run)
    }

    fn with_margin(&self, run: &[usize]) -> Vec<usize> {
        match (&self.reach, self.setup.rows.margin()) {
            (Some(reach), _) => self.setup.rows.with_margin(&reach.inputs_for(&RowMap::span(run))).collect(),
            (None, 0) => run.to_vec(),
            (None, _) => self.setup.rows.with_margin(&RowMap::span(run)).collect(),
        }
    }

    /// The samples that these slices are made from.
    pub fn raw_samples(&self, slices: &[usize]) -> usize {
        self.setup.raw_samples(match &self.reach {
            Some(reach) if !slices.is_empty() => reach.inputs_for(&RowMap::span(slices)).len(),
            _ => slices.len(),
        })
    }

    /// The slab of one of [`runs`](Self::runs). With a watcher, it also checks what it reads.
    pub fn slab(&self, run: &[usize], watcher: Option<&mut Watcher<'_>>) -> Result<Slab> {
        let setup = self.setup;
        let slices = self.with_margin(run);
        let rows = setup.rows.rows_of(&slices);
        let kept = setup.cache.normalising(&rows);
        // A volume and a strict call must meet every doubt themselves.
        let must_check = watcher.is_some() && (self.cache_budget == 0 || setup.running.strict);
        let plain = match kept {
            Some(correction) if !must_check => correction,
            _ => {
                let correction =
                    normalising(setup, &rows, watcher.map(|watcher| (&self.sinograms, watcher)))?;
                let item = Item::Normalising { rows: Arc::from(&rows[..]), correction: correction.clone() };
                self.keep(item, references::bytes_per_row(setup) * rows.len() as u64);
                correction
            }
        };
        let own = match setup.rows.margin() {
            _ if self.reach.is_some() => run.to_vec(),
            0 => (0..run.len()).collect(),
            _ => run.iter().map(|slice| slice - slices[0]).collect(),
        };
        Ok(Slab {
            correction: setup.needs_correction().then(|| setup.recipe.prepare.complete_from(rows[0], plain)),
            own,
            rows,
        })
    }

    /// The budgets of the plan, and the same again for a correction that runs beside it.
    pub fn resources(&self) -> Resources {
        let resources = self.setup.running.resources();
        if self.gathers {
            resources.host_memory(self.batch_memory).halved()
        } else {
            resources.host_memory(self.batch_memory)
        }
    }

    pub fn plan(&self, geometry: AnyGeometry) -> PlanBuilder {
        self.setup.plan(geometry, self.resources())
    }

    /// The kernel that the budget leaves for a slab.
    pub fn kernel(&self, slab: &Slab, plan: &Plan) -> Result<Option<Kernel>> {
        if self.reach.is_some() {
            return Ok(None);
        }
        let job = Job::new().part_of(self.setup.whole.len());
        if self.must_gather(&slab.own) {
            let [views, columns] = plan.geometry().sinogram_shape();
            return plan.operation.kernel_of_stream([slab.own.len(), views, columns], 4, job);
        }
        let sample_bytes = self.sinograms.sample_type().size();
        plan.operation.kernel_of_stream(self.raw_shape(slab), sample_bytes, slab.correcting(job, 0))
    }

    /// Makes a slab's slices, but for the first `skipped`. The sink gets its first as number `first`.
    pub fn reconstruct(
        &self,
        slab: &Slab,
        plan: &Plan,
        sink: &dyn Sink,
        [first, skipped]: [usize; 2],
        job: Job<'_>,
    ) -> Result<Report> {
        let job = job.part_of(self.setup.whole.len()).noise(self.noise);
        if self.reach.is_some() {
            let sink = Picked::new(sink, &slab.own[skipped..], first + skipped);
            let first_row = slab.rows[0] / self.setup.recipe.prepare.bin;
            let job = job.starting_at(first_row).picking(sink.rising()).scratch(&self.scratch);
            return self.stream(slab, &plan.operation, &sink, slab.correcting(job, skipped));
        }
        if are_neighbours(&slab.own) {
            let sink = Renumbered { sink, from: slab.own[0], to: first };
            return self.stream(slab, &plan.operation, &sink, slab.correcting(job, skipped));
        }
        if !self.must_gather(&slab.own) {
            let own = &slab.own[skipped..];
            let sink = Picked::new(sink, own, first + skipped);
            let report = self.stream(slab, &plan.operation, &sink, slab.correcting(job, skipped))?;
            return Ok(report.without_halo(own.len(), RowMap::span(own).len()));
        }
        let (sinograms, mut report) = self.correct(slab, skipped, job.cancel_flag())?;
        report.add(plan.stream(
            &Corrected(&sinograms),
            &Renumbered { sink, from: 0, to: first + skipped },
            job,
        )?);
        Ok(report)
    }

    /// The corrected sinograms of a slab's slices, but for the first `skipped`.
    pub fn correct(
        &self,
        slab: &Slab,
        skipped: usize,
        cancel: &Cancel,
    ) -> Result<(Vec<Arc<Array2<f32>>>, Report)> {
        let operation = self.correction_of(slab)?;
        let [views, columns] = self.setup.sinogram_shape();
        let wanted = &slab.own[skipped..];
        let mut sinograms = Vec::new();
        for _ in wanted {
            sinograms.push(memory::zeros3([1, views, columns])?.remove_axis(Axis(0)));
        }
        let sink = MemorySink::new(
            wanted.iter().copied().zip(sinograms.iter_mut().map(|sinogram| sinogram.view_mut())),
        );
        let span = RowMap::span(wanted);
        let mut job = Job::new().slices(span.clone()).cancel(cancel.clone());
        if self.cache_budget > 0 {
            job = job.transferring_with(&self.setup.cache.transfers);
        }
        let mut report = self.stream(slab, &operation, &sink, job)?;
        drop(sink);
        // The slices between the wanted ones were repaired too, and are not this run's to count.
        report.repaired = report.repaired * wanted.len() as u64 / span.len() as u64;
        report.at_dark = report.at_dark * wanted.len() as u64 / span.len() as u64;
        Ok((sinograms.into_iter().map(Arc::new).collect(), report))
    }

    /// The same into a sink, which gets the first as number `first`.
    pub fn correct_into(&self, slab: &Slab, sink: &dyn Sink, first: usize, job: Job<'_>) -> Result<Report> {
        let sink = Picked::new(sink, &slab.own, first);
        self.stream(slab, &self.correction_of(slab)?, &sink, job.slices(RowMap::span(&slab.own)))
    }

    /// The same into a GPU's memory. The slab's slices must be neighbours.
    pub fn correct_to_device(
        &self,
        slab: &Slab,
        to: DeviceSlice<'_, f32>,
        cancel: &Cancel,
    ) -> Result<Report> {
        let operation = self.correction_of(slab)?;
        let job = Job::new().slices(RowMap::span(&slab.own)).cancel(cancel.clone());
        with_sample_type!(self.sinograms.sample_type(), T => {
            operation.stream_to_device(&self.source::<T>(slab), to, job)
        })
    }

    fn correction_of(&self, slab: &Slab) -> Result<Operation> {
        // One that does nothing still converts to f32 and repairs, as the filter would.
        let correction = slab.correction.clone().unwrap_or_else(Correction::attenuation);
        let mut resources = self.resources();
        if !self.setup.running.may_use_gpu {
            resources = resources.backend(Backend::Cpu);
        }
        Operation::correction(&correction, self.raw_shape(slab), &resources)
    }

    fn raw_shape(&self, slab: &Slab) -> [usize; 3] {
        let [_, views, columns] = self.sinograms.shape();
        [slab.rows.len(), views, columns]
    }

    fn stream(&self, slab: &Slab, operation: &Operation, sink: &impl Sink, job: Job<'_>) -> Result<Report> {
        with_sample_type!(self.sinograms.sample_type(), T => operation.stream(&self.source::<T>(slab), sink, job))
    }

    fn source<'b, T>(&'b self, slab: &'b Slab) -> RowSource<'b, T> {
        RowSource { sinograms: &self.sinograms, rows: &slab.rows, sample: PhantomData }
    }
}

impl Slab {
    /// Has a job correct and make the slab's own slices, and any between them.
    fn correcting<'a>(&'a self, job: Job<'a>, skipped: usize) -> Job<'a> {
        let job = job.slices(RowMap::span(&self.own[skipped..]));
        match &self.correction {
            Some(correction) => job.correction(correction),
            None => job,
        }
    }
}

/// Some detector rows of a scan.
struct RowSource<'a, T> {
    sinograms: &'a Sinograms,
    rows: &'a [usize],
    sample: PhantomData<T>,
}

impl<T: Sample> Source for RowSource<'_, T> {
    type Sample = T;

    fn shape(&self) -> [usize; 3] {
        let [_, views, columns] = self.sinograms.shape();
        [self.rows.len(), views, columns]
    }

    fn layout(&self) -> Layout {
        self.sinograms.layout()
    }

    fn read(&self, block: &Block, mut into: ArrayViewMut3<'_, T>) -> Result<()> {
        let samples = into.as_slice_memory_order_mut().expect("a source's blocks are contiguous");
        self.sinograms.read(&self.rows[block.slices.clone()], block.rows.clone(), samples)
    }
}
