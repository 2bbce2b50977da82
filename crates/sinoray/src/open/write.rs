//! A whole volume, or one shard of it, to disk.

use std::path::Path;

use ndarray::ArrayView3;
use sinoray_core::WarningCode;
use sinoray_io::{
    Description, Destination, Existing, Opened, VolumeWriter, already_exists, check_not_an_input,
    write_preview,
};

use super::feed::{Feed, Slab};
use super::saved_shifts::SavedShifts;
use super::setup::Setup;
use super::window::WindowSample;
use super::{Summary, center};
use crate::recipe::OutputRecipe;
use crate::watcher::Watcher;
use crate::{Block, Error, Job, Plan, Report, Result, Sink, checks};

const PREVIEW_SIDE: usize = 4096;

pub(super) fn write(setup: &Setup<'_>, output: &OutputRecipe, watcher: &mut Watcher<'_>) -> Result<Summary> {
    // This checks the geometry before any work, and is near enough for the GPU to warm up on.
    let provisional = setup.recipe.geometry(setup.recipe.beam.center.unwrap_or(setup.middle_column()))?;
    if setup.slices.is_empty() {
        return idle_shard(setup, watcher);
    }
    let preview = preview_of(setup, output);
    let saved_shifts = SavedShifts::claim(setup, output)?;
    let destination = claim(setup, output, preview)?;
    // A volume gets all the GPU's memory, and of the host's what the cache leaves.
    setup.cache.drop_plan();
    let cached_bytes = setup.cache.shrink(setup.cache_budget());

    let memory = setup.memory - cached_bytes;
    let (sample, feed, first_slab, center) = std::thread::scope(|scope| -> Result<_> {
        if setup.running.may_use_gpu {
            // Its errors come again when the real plan is built.
            scope.spawn(|| setup.plan(provisional, setup.running.resources()).warm_up(setup.whole.len()));
        }
        let sample = WindowSample::choose(setup, &watcher.cancel)?;
        let lists = [&setup.slices[..], &sample.spread, &sample.dense];
        let find_center =
            |watcher: &mut Watcher<'_>| center::to_go_on_with(setup, destination.earlier_center(), watcher);
        // The rows of a volume depend on its grid. Otherwise the samples are checked first, as their faults explain more.
        let early_center =
            setup.recipe.beam.rays.make_a_volume().then(|| find_center(watcher)).transpose()?;
        let reach = early_center
            .map(|center| setup.recipe.geometry(center))
            .transpose()?
            .and_then(|geometry| geometry.reach());
        let feed = Feed::new(setup, (&lists, reach), memory, 0, destination.workplace(), watcher)?;
        let first_slab = feed.slab(feed.runs(&setup.slices)[0], Some(watcher))?;
        Ok((sample, feed, first_slab, early_center.map_or_else(|| find_center(watcher), Ok)?))
    })?;
    let builder = feed.plan(setup.recipe.geometry(center)?);
    setup.tell_of_faster_method(&builder, watcher)?;
    let plan = builder.build()?;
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

    let opened = destination.open(description)?;
    saved_shifts.write()?;
    let writer = match opened {
        Opened::Writer(writer) => writer,
        Opened::Complete(description) => {
            tell_of_complete(setup, &output.path, preview, watcher);
            return Ok(Summary {
                resumed: description.shape[0],
                ..Summary::planned(setup, &plan, center, &description)
            });
        }
    };
    let resumed = writer.done();
    if resumed > 0 {
        watcher.info(format!("resuming after {resumed} of {} slices", setup.slices.len()));
    }
    let report = write_slices(&feed, &plan, first_slab, &writer, watcher)?;
    let planned = Summary::planned(setup, &plan, center, writer.description());
    let kernel = report.kernels.first().map_or(planned.kernel, |kernel| kernel.name());
    let summary = Summary { kernel, resumed, clamped: writer.clamped(), report, ..planned };
    warn_of_older_slices(writer.description(), &summary, watcher);
    if let Err(error) = judge(&feed, &summary, watcher) {
        // A later run would resume these slices without meeting the fault again.
        writer.discard()?;
        return Err(error);
    }
    // The picture takes the memory that these had.
    drop(plan);
    drop(feed);
    if let Some(preview) = preview {
        preview.write(&writer, output.existing, memory, watcher)?;
    }
    writer.finish()?;
    Ok(summary)
}

/// Tells of what showed only as the slices were made, and fails if that rules the volume out.
fn judge(feed: &Feed<'_>, summary: &Summary, watcher: &mut Watcher<'_>) -> Result<()> {
    let setup = feed.setup;
    let samples = feed.raw_samples(&setup.slices[summary.resumed..]);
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

#[derive(Clone, Copy)]
struct Preview<'a> {
    /// Where the volume's middle slice is among this run's.
    slice: usize,
    path: &'a Path,
}

impl Preview<'_> {
    fn write(
        self,
        writer: &VolumeWriter,
        existing: Existing,
        memory: u64,
        watcher: &mut Watcher<'_>,
    ) -> Result<()> {
        // A run that only resumes cannot know whose picture this is.
        if existing == Existing::Resume && self.path.exists() {
            let text = format!(
                "{} exists and is left as it is; replace it with `overwrite=true`",
                self.path.display()
            );
            watcher.warn(WarningCode::PreviewSkipped, text);
            return Ok(());
        }
        // Each pixel is held as f32, again while the window is found, and as a grey level.
        let side = (memory as usize / 12).isqrt().clamp(1, PREVIEW_SIDE);
        let [_, rows, columns] = writer.description().shape;
        write_preview(self.path, writer.read_slice(self.slice, rows.max(columns).div_ceil(side))?.view())
    }
}

/// Of several shards, the one that has the middle slice writes its picture.
fn preview_of<'a>(setup: &Setup<'_>, output: &'a OutputRecipe) -> Option<Preview<'a>> {
    let middle = setup.whole[setup.whole.len() / 2];
    let slice = setup.slices.iter().position(|&slice| slice == middle)?;
    Some(Preview { slice, path: output.preview.as_deref()? })
}

fn claim(setup: &Setup<'_>, output: &OutputRecipe, preview: Option<Preview<'_>>) -> Result<Destination> {
    let inputs = &setup.inputs;
    let destination = match setup.running.shard {
        Some(part) => Destination::claim_shard(&output.path, part, output.existing, inputs)?,
        None => Destination::claim(&output.path, output.existing, inputs)?,
    };
    if let Some(Preview { path, .. }) = preview {
        check_not_an_input(path, inputs)?;
        let is_png = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png"));
        if !is_png || path.is_dir() {
            return Err(Error::usage(
                "preview",
                format!("{} must be a file that ends in .png", path.display()),
            ));
        }
        if path.exists() && output.existing == Existing::Refuse {
            return Err(already_exists(path));
        }
    }
    output.lay_out(destination)
}

fn write_slices(
    feed: &Feed<'_>,
    plan: &Plan,
    first_slab: Slab,
    writer: &VolumeWriter,
    watcher: &mut Watcher<'_>,
) -> Result<Report> {
    let total = feed.setup.slices.len();
    let resumed = writer.done();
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
            report.add(feed.reconstruct(&slab, plan, &VolumeSink(writer), [first, skipped], job)?);
        }
        first += run.len();
    }
    Ok(report)
}

fn tell_of_complete(
    setup: &Setup<'_>,
    output: &Path,
    preview: Option<Preview<'_>>,
    watcher: &mut Watcher<'_>,
) {
    let what = if setup.running.shard.is_some() { "this shard of " } else { "" };
    watcher.info(format!("{what}{} is complete already", output.display()));
    if let Some(Preview { path, .. }) = preview.filter(|preview| !preview.path.exists()) {
        let text = format!("{} is not written, as there is nothing to resume", path.display());
        watcher.warn(WarningCode::PreviewSkipped, text);
    }
}

fn tell_of_clamping(setup: &Setup<'_>, summary: &Summary, watcher: &mut Watcher<'_>) {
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
