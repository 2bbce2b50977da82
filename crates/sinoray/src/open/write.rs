//! A whole volume, or one shard of it, to disk.

use std::path::Path;
use std::sync::Arc;

use ndarray::ArrayView3;
use sinoray_core::WarningCode;
use sinoray_io::{Description, Destination, Opened, VolumeWriter};

use super::cache::SparePlan;
use super::feed::{Feed, Slab};
use super::preview::{self, Catcher};
use super::saved_shifts::SavedShifts;
use super::setup::Setup;
use super::window::WindowSample;
use super::{Summary, center};
use crate::options::CONFIG_KEY;
use crate::recipe::OutputRecipe;
use crate::watcher::Watcher;
use crate::{Block, Job, Plan, Report, Result, Sink, checks};

/// What a call says of its volume, beyond the recipe.
pub(super) struct Order<'a> {
    pub output: &'a OutputRecipe,
    /// The options for the record.
    pub config: Option<String>,
    pub spare_plan: Option<&'a SparePlan>,
}

impl Order<'_> {
    /// Checks and locks the output.
    pub fn claim(&self, setup: &Setup<'_>) -> Result<Destination> {
        let OutputRecipe { path, existing, .. } = self.output;
        self.output.lay_out(match setup.running.shard {
            Some(part) => Destination::claim_shard(path, part, *existing, &setup.inputs)?,
            None => Destination::claim(path, *existing, &setup.inputs)?,
        })
    }

    pub fn sign(&self, description: &mut Description) {
        description.run.extend(self.config.iter().map(|text| (CONFIG_KEY.to_owned(), text.as_str().into())));
    }
}

/// A volume whose slices can be made.
pub(super) struct Prepared<'a> {
    feed: Feed<'a>,
    plan: Arc<Plan>,
    first_slab: Slab,
    center: f64,
    pub description: Description,
}

impl<'a> Prepared<'a> {
    /// What does not fit the memory is kept in `workplace`. A run that goes on from an earlier one gives its centre.
    pub fn new(
        setup: &'a Setup<'a>,
        workplace: &Path,
        earlier_center: Option<f64>,
        spare_plan: Option<&SparePlan>,
        watcher: &mut Watcher<'_>,
    ) -> Result<Self> {
        // This is near enough for the GPU to warm up on.
        let provisional = setup.recipe.geometry(setup.recipe.beam.center.unwrap_or(setup.middle_column()))?;
        // A volume gets all the GPU's memory, and of the host's what the cache leaves.
        setup.cache.drop_plan();
        let memory = setup.memory - setup.cache.shrink(setup.cache_budget());
        let (sample, feed, first_slab, center) = std::thread::scope(|scope| -> Result<_> {
            if setup.running.may_use_gpu && spare_plan.is_none_or(SparePlan::is_empty) {
                // Its errors come again when the real plan is built.
                scope.spawn(|| setup.plan(provisional, setup.running.resources()).warm_up(setup.whole.len()));
            }
            let sample = WindowSample::choose(setup, &watcher.cancel)?;
            let lists = [&setup.slices[..], &sample.spread, &sample.dense];
            let find_center =
                |watcher: &mut Watcher<'_>| center::to_go_on_with(setup, earlier_center, watcher);
            // The rows of a volume depend on its grid. Otherwise the samples are checked first, as their faults explain more.
            let early_center =
                setup.recipe.beam.rays.make_a_volume().then(|| find_center(watcher)).transpose()?;
            let reach = early_center
                .map(|center| setup.recipe.geometry(center))
                .transpose()?
                .and_then(|geometry| geometry.reach());
            let feed = Feed::new(setup, (&lists, reach), memory, 0, workplace, watcher)?;
            let first_slab = feed.slab(feed.runs(&setup.slices)[0], Some(watcher))?;
            Ok((sample, feed, first_slab, early_center.map_or_else(|| find_center(watcher), Ok)?))
        })?;
        let builder = feed.plan(setup.recipe.geometry(center)?);
        setup.tell_of_faster_method(&builder, watcher)?;
        let plan = match spare_plan {
            Some(spare) => spare.take_or_build(setup, center, feed.resources(), || builder.build())?,
            None => Arc::new(builder.build()?),
        };
        setup.warn_of_geometry(&plan, center, watcher);
        checks::tell_of_fallback(plan.fallback(), watcher);
        setup.check_strict(watcher)?;
        let mut description = setup.describe(&plan, center)?;
        description.mark_numerics();
        // The geometry decides this, and a record without the key has the weights of half the gaps.
        if plan.geometry().shares_near_repeats() {
            description.parameters.insert("view_weights".into(), "shared by near repeats".into());
        }
        if setup.recipe.encoding.needs_measuring() {
            description.window = Some(sample.measure(&feed, &plan, &watcher.cancel)?);
        }
        if let Some(kernel) = feed.kernel(&first_slab, &plan)? {
            description.run.insert("kernel".into(), kernel.name().into());
        }
        Ok(Self { feed, plan, first_slab, center, description })
    }

    /// Of a run that finds nothing left to make.
    pub fn summary_of_complete(&self, description: &Description) -> Summary {
        let planned = Summary::planned(self.feed.setup, &self.plan, self.center, description);
        Summary { resumed: planned.shape[0], ..planned }
    }

    /// Makes the slices that the writer lacks, as its slices from `first` on. The sink passes them to it.
    pub fn make(
        self,
        writer: &VolumeWriter,
        sink: &dyn Sink,
        first: usize,
        watcher: &mut Watcher<'_>,
    ) -> Result<Summary> {
        let Self { feed, plan, first_slab, center, .. } = self;
        let resumed = (writer.done() - first).min(feed.setup.slices.len());
        let clamped_before = writer.clamped();
        let report = write_slices(&feed, &plan, first_slab, sink, [first, resumed], watcher)?;
        let planned = Summary::planned(feed.setup, &plan, center, writer.description());
        let kernel = report.kernels.first().map_or(planned.kernel, |kernel| kernel.name());
        Ok(Summary { kernel, resumed, clamped: writer.clamped() - clamped_before, report, ..planned })
    }

    /// The samples that the slices after the resumed ones are made from.
    pub fn samples_after(&self, resumed: usize) -> usize {
        self.feed.raw_samples(&self.feed.setup.slices[resumed.min(self.feed.setup.slices.len())..])
    }
}

pub(super) fn write(setup: &Setup<'_>, order: &Order<'_>, watcher: &mut Watcher<'_>) -> Result<Summary> {
    let output = order.output;
    // This checks the geometry before any work.
    setup.recipe.geometry(setup.recipe.beam.center.unwrap_or(setup.middle_column()))?;
    if setup.slices.is_empty() {
        return idle_shard(setup, watcher);
    }
    // Of several shards, the one that has the middle slice writes the picture.
    let middle = setup.slices.iter().position(|&slice| slice == setup.whole[setup.whole.len() / 2]);
    let preview = output.preview.as_deref().zip(middle);
    let saved_shifts = SavedShifts::claim(setup, output)?;
    let destination = order.claim(setup)?;
    if let Some((path, _)) = preview {
        preview::check_path(path, output.existing, &setup.inputs)?;
    }
    let prepared = Prepared::new(
        setup,
        destination.workplace(),
        destination.earlier_center(),
        order.spare_plan,
        watcher,
    )?;
    let mut description = prepared.description.clone();
    order.sign(&mut description);
    let opened = destination.open(description)?;
    saved_shifts.write()?;
    let writer = match opened {
        Opened::Writer(writer) => writer,
        Opened::Complete(description) => {
            tell_of_complete(setup, &output.path, preview.map(|(path, _)| path), watcher);
            return Ok(prepared.summary_of_complete(&description));
        }
    };
    let resumed = writer.done();
    if resumed > 0 {
        watcher.info(format!("resuming after {resumed} of {} slices", setup.slices.len()));
    }
    let samples = prepared.samples_after(resumed);
    let sink = VolumeSink(&writer);
    let catcher = preview.map(|_| Catcher::new(&sink, writer.description(), setup.memory));
    let summary = prepared.make(&writer, catcher.as_ref().map_or(&sink, |catcher| catcher), 0, watcher)?;
    warn_of_older_slices(writer.description(), &summary, watcher);
    if let Err(error) = judge(setup, samples, &summary, watcher) {
        // A later run would resume these slices without meeting the fault again.
        writer.discard()?;
        return Err(error);
    }
    if let Some(((path, middle), catcher)) = preview.zip(catcher)
        && preview::may_write(path, output.existing, watcher)
    {
        catcher.into_planes(&writer, resumed, middle)?.write(path)?;
    }
    finish(*writer, watcher)?;
    Ok(summary)
}

/// Gives a volume that has all its slices its name.
pub(crate) fn finish(writer: VolumeWriter, watcher: &mut Watcher<'_>) -> Result<()> {
    if let Some(advice) = writer.advice_on_viewers() {
        watcher.info(advice);
    }
    let cancel = watcher.cancel.clone();
    writer.finish_with(&cancel, &mut |done, total| watcher.progress("compressing", "pieces", done, total))
}

/// Tells of what showed only as the slices were made, and fails if that rules the volume out.
pub(super) fn judge(
    setup: &Setup<'_>,
    samples: usize,
    summary: &Summary,
    watcher: &mut Watcher<'_>,
) -> Result<()> {
    let is_whole = setup.running.shard.is_none() && summary.resumed == 0;
    if is_whole {
        checks::check_usable(&summary.report, samples)?;
    }
    checks::tell_of_samples(&summary.report, samples, watcher);
    tell_of_clamping(setup, summary, watcher);
    setup.check_strict(watcher)
}

/// Names the resumed slices, if an earlier release made them by rules that give other values for this run.
fn warn_of_older_slices(description: &Description, summary: &Summary, watcher: &mut Watcher<'_>) {
    if summary.resumed == 0 || !description.has_older_numerics() {
        return;
    }
    let is_sharpened = description.parameters.get("unsharp").is_some_and(|setting| !setting.is_null());
    let difference = if summary.report.near_dark > 0 {
        "samples at or below the dark, and nearly dead pixels, in another way, and this scan has such"
    } else if is_sharpened {
        "samples that the unsharp mask takes to 0 or below in another way"
    } else {
        return;
    };
    let rows = &description.detector_rows;
    let last = summary.resumed - 1;
    let text = format!(
        "an earlier release began this volume, so slices 0 to {last} (detector rows {} to {}) may differ from the \
         rest: it treated {difference}. Make them all again with `overwrite=true`",
        rows[0], rows[last]
    );
    watcher.warn(WarningCode::OlderSlices, text);
}

/// A shard beyond the last slice has nothing to write.
fn idle_shard(setup: &Setup<'_>, watcher: &mut Watcher<'_>) -> Result<Summary> {
    watcher.info(format!("this shard has none of the {} slices", setup.whole.len()));
    let center = center::given_or_found(setup, watcher)?;
    let plan = setup.plan(setup.recipe.geometry(center)?, setup.running.resources()).build()?;
    Ok(Summary::planned(setup, &plan, center, &setup.describe(&plan, center)?))
}

fn write_slices(
    feed: &Feed<'_>,
    plan: &Plan,
    first_slab: Slab,
    sink: &dyn Sink,
    [offset, resumed]: [usize; 2],
    watcher: &mut Watcher<'_>,
) -> Result<Report> {
    let total = feed.setup.slices.len();
    let mut report = Report::default();
    let mut first_slab = Some(first_slab);
    let mut first = 0;
    for run in feed.runs(&feed.setup.slices) {
        let ready = first_slab.take();
        let skipped = resumed.saturating_sub(first);
        if skipped < run.len() {
            let slab = match ready {
                Some(slab) => slab,
                None => feed.slab(run, None)?,
            };
            let job = Job::new().cancel(watcher.cancel.clone()).on_progress(|progress| {
                // The job may count slices between the run's own.
                let done = progress.done * (run.len() - skipped) / progress.total;
                watcher.progress("reconstructing", "slices", first + skipped + done, total)
            });
            report.add(feed.reconstruct(&slab, plan, sink, [offset + first, skipped], job)?);
        }
        first += run.len();
    }
    Ok(report)
}

fn tell_of_complete(setup: &Setup<'_>, output: &Path, preview: Option<&Path>, watcher: &mut Watcher<'_>) {
    let what = if setup.running.shard.is_some() { "this shard of " } else { "" };
    watcher.info(format!("{what}{} is complete already", output.display()));
    if let Some(path) = preview.filter(|path| !path.exists()) {
        let text = format!(
            "{} is not written, as no slices are made; `preview` alone, without `output`, makes it",
            path.display()
        );
        watcher.warn(WarningCode::PreviewSkipped, text);
    }
}

pub(super) fn tell_of_clamping(setup: &Setup<'_>, summary: &Summary, watcher: &mut Watcher<'_>) {
    let count = summary.clamped;
    match summary.window {
        _ if count == 0 => {}
        Some([low, high]) => {
            let was_given = setup.recipe.encoding.window.is_some();
            let code = if was_given { WarningCode::OutsideWindow } else { WarningCode::ValuesClamped };
            let text = format!(
                "{count} values lay outside the window {low}:{high}, and were clipped; give a wider `window`"
            );
            watcher.warn(code, text);
        }
        None => {
            let text = format!("{count} values lay beyond the range of f16; use `dtype=f32`");
            watcher.warn(WarningCode::ValuesClamped, text);
        }
    }
}

/// Passes a job's slices to a volume.
pub(crate) struct VolumeSink<'a>(pub &'a VolumeWriter);

impl Sink for VolumeSink<'_> {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        let values = values.as_slice().expect("a sink's blocks are contiguous");
        self.0.write(block.slices.start, block.rows.start, values)
    }

    fn takes_partial_slices(&self) -> bool {
        self.0.takes_partial_slices()
    }

    fn written_up_to(&self, end: usize) -> Result<()> {
        self.0.written_up_to(end)
    }
}
