use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ndarray::{ArrayView3, s};
use sinoray_core::sync::lock;
use sinoray_io::{
    Description, Destination, Existing, Opened, VolumeWriter, check_not_an_input, percentiles, write_preview,
};

use super::feed::{Feed, Slab};
use super::launcher::{Placement, placement};
use super::references::open_beam_level;
use super::setup::{Setup, kernel_name, with_threads};
use super::{Center, Gpus, Options, Scan, Watcher};
use crate::device::{Device, cufft_version};
use crate::engine::Engine;
use crate::{Backend, Block, Error, Geometry, Job, Method, Plan, Report, Result, Sink, Unit};

/// The window of an integer volume is measured on slices that are thinned to this side.
const WINDOW_SIDE: usize = 256;
const PREVIEW_SIDE: usize = 4096;

/// What a run made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The column of the rotation axis, in unbinned pixels.
    pub center: f64,
    /// Slices, rows and columns. A shard counts only its own slices, and may have none.
    pub shape: [usize; 3],
    /// Which shard it was, and of how many.
    pub shard: Option<[usize; 2]>,
    /// The unit of the values.
    pub unit: Unit,
    /// The side of a voxel, if it is known.
    pub voxel_size_cm: Option<f64>,
    /// The values that integers span.
    pub window: Option<[f64; 2]>,
    /// Where it ran.
    pub backend: Backend,
    /// How it was reconstructed.
    pub method: Method,
    /// The name of the [`Kernel`](crate::Kernel), or `gridding` for the Fourier method.
    pub kernel: &'static str,
    /// Slices that an earlier run had finished.
    pub resumed: usize,
    /// Values beyond the window, or beyond the range of f16.
    pub clamped: u64,
    /// Repairs, batches and the time in each stage.
    pub report: Report,
    /// The time of the whole run.
    pub elapsed: Duration,
}

/// Reconstructs a scan into `options.output`, which appears only when it is complete.
pub fn reconstruct(input: &Path, options: &Options, watcher: &mut Watcher<'_>) -> Result<Summary> {
    let start = Instant::now();
    let output = options
        .output
        .as_deref()
        .ok_or_else(|| Error::usage("output", "it is required, as in -o slices.tif"))?;
    let placement = options.shard.map(placement).transpose()?;
    let options = &placement.iter().fold(options.clone(), with_shard_defaults);
    let summary = std::thread::scope(|scope| {
        // CUDA takes most of a second to start. Its errors come again when the plan is built.
        if options.may_use_gpu() {
            scope.spawn(|| options.gpu_numbers().into_iter().try_for_each(|gpu| Device::open(gpu).map(drop)));
            scope.spawn(cufft_version);
        }
        with_threads(options, || {
            let scan = Scan::open(input, &options.for_scan())?;
            scan.notes().iter().for_each(|note| watcher.note(note.clone()));
            let setup = Setup::new(&scan, options)?.for_shard(placement.map(|placement| placement.part));
            run(&setup, input, output, watcher).map_err(|error| setup.explain(error))
        })
    })?;
    Ok(Summary { elapsed: start.elapsed(), ..summary })
}

fn with_shard_defaults(mut options: Options, placement: &Placement) -> Options {
    options.gpus.get_or_insert(Gpus::ByRank(placement.local_rank));
    options.threads =
        options.threads.or(placement.cores.map(|cores| cores.min(rayon::current_num_threads())));
    options
}

fn claim(setup: &Setup<'_>, output: &Path) -> Result<Destination> {
    let (options, inputs) = (setup.options, setup.scan.files());
    let existing = match (options.resume == Some(true), options.overwrite == Some(true)) {
        (true, true) => Existing::ResumeOrOverwrite,
        (true, false) => Existing::Resume,
        (false, true) => Existing::Overwrite,
        (false, false) => Existing::Refuse,
    };
    setup.sample_type()?;
    let destination = match setup.part {
        Some(part) => Destination::claim_shard(output, part, existing, inputs),
        None => Destination::claim(output, existing, inputs),
    }?;
    if let Some((_, preview)) = setup.preview() {
        check_not_an_input(preview, inputs)?;
        if !preview.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png"))
            || preview.is_dir()
        {
            return Err(Error::usage(
                "preview",
                format!("{} must be a file that ends in .png", preview.display()),
            ));
        }
        if preview.exists() && existing == Existing::Refuse {
            return Err(Error::file(preview, "it exists; replace it with --overwrite"));
        }
    }
    Ok(destination)
}

/// Starts CUDA, compiles kernels and plans the FFT, which stay cached, while the caller reads flats.
fn warm_up(setup: &Setup<'_>, geometry: Geometry) {
    let geometry = match setup.options.method {
        // Its tables depend on the centre and take long to make, so a token plan stands in.
        Some(Method::Fourier) => Geometry::builder(1, 1).build(),
        _ => Ok(geometry),
    };
    if setup.options.may_use_gpu()
        && let Ok(plan) = geometry.and_then(|geometry| setup.plan(geometry, setup.memory))
    {
        for engine in &plan.engines {
            if let Engine::Cuda(engine) = engine {
                let _ = engine.warm_up(setup.whole.len());
            }
        }
    }
}

fn summarise(setup: &Setup<'_>, plan: &Plan, center: f64, description: &Description) -> Summary {
    Summary {
        center,
        shape: description.shape,
        shard: setup.part.map(|part| [part.index(), part.count()]),
        unit: plan.geometry().unit(),
        voxel_size_cm: description.voxel_size_cm,
        window: description.window,
        backend: plan.backend(),
        method: plan.method(),
        kernel: kernel_name(plan.kernel(setup.whole.len())),
        resumed: 0,
        clamped: 0,
        report: Report::default(),
        elapsed: Duration::ZERO,
    }
}

/// A shard beyond the last slice has nothing to write.
fn idle(
    setup: &Setup<'_>,
    input: &Path,
    given_center: Option<f64>,
    watcher: &mut Watcher<'_>,
) -> Result<Summary> {
    watcher.info(format!("this shard has none of the {} slices", setup.whole.len()));
    let mut find =
        || super::center::estimate(setup, open_beam_level(setup)?, watcher).map(|found| found.center);
    let center = given_center.map_or_else(&mut find, Ok)?;
    let plan = setup.plan(setup.geometry(center)?, setup.memory)?;
    Ok(summarise(setup, &plan, center, &setup.describe(&plan, center, input)?))
}

fn run(setup: &Setup<'_>, input: &Path, output: &Path, watcher: &mut Watcher<'_>) -> Result<Summary> {
    let given_center = if let Some(Center::At(center)) = setup.options.center { Some(center) } else { None };
    let provisional = setup.geometry(given_center.unwrap_or(setup.middle_column()))?;
    if setup.slices.is_empty() {
        return idle(setup, input, given_center, watcher);
    }
    let destination = claim(setup, output)?;
    let (feed, first_slab, center) = std::thread::scope(|scope| -> Result<_> {
        scope.spawn(|| warm_up(setup, provisional));
        let feed = Feed::new(setup, destination.workplace(), watcher)?;
        let first_slab = feed.slab(feed.runs(&setup.slices).next().unwrap_or_default(), Some(watcher))?;
        let center = given_center.map_or_else(
            || super::center::estimate(setup, feed.open_beam, watcher).map(|found| found.center),
            Ok,
        )?;
        Ok((feed, first_slab, center))
    })?;
    let plan = setup.plan(setup.geometry(center)?, feed.plan_memory)?;
    setup.warn_of_geometry(plan.geometry(), center, watcher);
    setup.warn_of_half_tomo(center, watcher)?;
    if let Some(reason) = plan.fallback() {
        watcher.info(format!("using the CPU: {reason}"));
    }
    let mut description = setup.describe(&plan, center, input)?;
    if !description.sample_type.is_float() && description.window.is_none() {
        description.window = Some(measure_window(&feed, &plan, watcher)?);
    }

    let writer = match destination.open(description)? {
        Opened::Writer(writer) => writer,
        Opened::Complete(description) => {
            let what = if setup.part.is_some() { "this shard of " } else { "" };
            watcher.info(format!("{what}{} is complete already", output.display()));
            if let Some((_, preview)) = setup.preview().filter(|(_, preview)| !preview.exists()) {
                watcher.warn(format!("{} is not written, as there is nothing to resume", preview.display()));
            }
            return Ok(Summary {
                resumed: description.shape[0],
                ..summarise(setup, &plan, center, &description)
            });
        }
    };
    let resumed = writer.done();
    if resumed > 0 {
        watcher.info(format!("resuming after {resumed} of {} slices", setup.slices.len()));
    }
    let report = write_slices(&feed, &plan, first_slab, &writer, watcher)?;
    if let Some((middle, preview)) = setup.preview() {
        let [_, rows, columns] = writer.description().shape;
        write_preview(preview, writer.read_slice(middle, rows.max(columns).div_ceil(PREVIEW_SIDE))?.view())?;
    }
    let planned = summarise(setup, &plan, center, writer.description());
    let kernel = report.kernels.first().map_or(planned.kernel, |kernel| kernel.name());
    let summary = Summary { kernel, resumed, clamped: writer.clamped(), report, ..planned };
    writer.finish()?;
    tell_of_repairs(setup, &summary, watcher);
    Ok(summary)
}

pub(super) fn write_slices(
    feed: &Feed<'_>,
    plan: &Plan,
    first_slab: Slab,
    writer: &VolumeWriter,
    watcher: &mut Watcher<'_>,
) -> Result<Report> {
    let (total, done) = (feed.setup.slices.len(), writer.done());
    let (mut report, mut ready, mut first) = (Report::default(), Some(first_slab), 0);
    for run in feed.runs(&feed.setup.slices) {
        let (ready, finished) = (ready.take(), done.saturating_sub(first));
        if finished < run.len() {
            let slab = ready.map_or_else(|| feed.slab(run, None), Ok)?;
            let job = Job::new().cancel(watcher.cancel.clone());
            let job = job.on_progress(|progress| {
                watcher.progress("reconstructing", "slices", first + finished + progress.done, total)
            });
            let sink = VolumeSink { writer, first, margin: slab.own.start };
            report.add(feed.stream(&slab, slab.own.start + finished..slab.own.end, plan, &sink, job)?);
        }
        first += run.len();
    }
    Ok(report)
}

fn tell_of_repairs(setup: &Setup<'_>, summary: &Summary, watcher: &mut Watcher<'_>) {
    let ([_, views, columns], repaired) = (setup.scan.sinograms().shape(), summary.report.repaired);
    let share = repaired as f64 / ((summary.shape[0] - summary.resumed) * setup.bin * views * columns) as f64;
    let repairs = format!(
        "{repaired} samples were dead, below the dark or not finite, and were repaired from their neighbours"
    );
    match repaired {
        0 => {}
        _ if share > 0.01 => watcher.warn(format!(
            "{repairs}. That is {:.1}% of all; check the flats, the darks and --values",
            100.0 * share
        )),
        _ => watcher.info(repairs),
    }
    match (summary.clamped, summary.window) {
        (0, _) => {}
        (count, Some([low, high])) => {
            watcher.info(format!("{count} values lay outside the window {low}:{high} (--window)"))
        }
        (count, None) => watcher.warn(format!("{count} values lay beyond the range of f16; use --dtype f32")),
    }
}

struct VolumeSink<'a> {
    writer: &'a VolumeWriter,
    /// The volume's slice at which the slab's own begin, and the slab's.
    first: usize,
    margin: usize,
}

impl Sink for VolumeSink<'_> {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        self.writer.write(
            self.first + block.slices.start - self.margin,
            block.rows.start,
            values.as_slice().unwrap_or_default(),
        )
    }

    fn takes_partial_slices(&self) -> bool {
        self.writer.takes_partial_slices()
    }

    fn written_up_to(&self, end: usize) -> Result<()> {
        self.writer.written_up_to(self.first + end - self.margin)
    }
}

/// Keeps a lattice of each slice's pixels.
#[derive(Default)]
struct Sampler(Mutex<Vec<f32>>);

impl Sink for Sampler {
    fn write(&self, _: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        let [down, across] = [values.dim().1, values.dim().2].map(|length| length.div_ceil(WINDOW_SIDE));
        lock(&self.0).extend(values.slice(s![.., ..;down, ..;across]));
        Ok(())
    }
}

/// All but the extreme values of some evenly spread slices, and a tenth more at either end.
fn measure_window(feed: &Feed<'_>, plan: &Plan, watcher: &Watcher<'_>) -> Result<[f64; 2]> {
    let (spread, sampler) = (feed.setup.window_slices(), Sampler::default());
    for run in feed.runs(&spread) {
        let slab = feed.slab(run, None)?;
        feed.stream(&slab, slab.own.clone(), plan, &sampler, Job::new().cancel(watcher.cancel.clone()))?;
    }
    let [low, high] =
        percentiles(lock(&sampler.0).drain(..), [1e-4, 1.0 - 1e-4]).unwrap_or_default().map(f64::from);
    let margin = if high > low { 0.1 * (high - low) } else { low.abs().max(1.0) };
    // Three digits are easy to pass to another run, and hide the differences between kernels.
    let digit = margin.log10().floor() as i32 - 1;
    let rounded =
        |value: f64| format!("{}e{digit}", (value / 10f64.powi(digit)).round()).parse().unwrap_or(value);
    Ok([rounded(low - margin), rounded(high + margin)])
}
