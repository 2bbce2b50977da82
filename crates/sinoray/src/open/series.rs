//! A time series: a volume for each window of views of a continuous rotation.

use std::f64::consts::{PI, TAU};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;

use sinoray_core::WarningCode;
use sinoray_io::{Destination, Format, Opened, StoredViews, VolumeWriter};

use super::window::spanning;
use super::write::{Order, Prepared, VolumeSink, finish, judge};
use super::{OpenScan, Summary};
use crate::files::template::{fill, has_field};
use crate::options::{Options, Series};
use crate::recipe::Encoding;
use crate::recipe::Rays;
use crate::watcher::{Event, Watcher};
use crate::{Error, Result};

const INDEX: &str = "{index}";
/// A full turn with some overlap is still one scan.
const SEVERAL_TURNS: f64 = 1.4 * TAU;
/// With longer steps than this, as of the golden angle, the order of the views says nothing of turns.
const LONGEST_STEP: f64 = PI / 6.0;

/// How far the stage has turned at each view. The angles may start again at each turn.
fn rotation(angles: &[f64]) -> Vec<f64> {
    let mut turned = vec![0.0];
    for pair in angles.windows(2) {
        turned.push(turned[turned.len() - 1] + (pair[1] - pair[0] + PI).rem_euclid(TAU) - PI);
    }
    turned.into_iter().map(f64::abs).collect()
}

pub(super) fn warn_of_several_turns(angles: &[f64], rays: Rays, watcher: &mut Watcher<'_>) {
    let total = rotation(angles)[angles.len() - 1];
    let step = total / (angles.len() - 1).max(1) as f64;
    if total > SEVERAL_TURNS && step < LONGEST_STEP {
        let (window, name) = if rays.are_level_and_parallel() { (PI, "half turn") } else { (TAU, "turn") };
        let text = format!(
            "the views cover {:.1} turns, which are averaged into one volume; if the sample changed, `series={:.0}` \
             gives a volume for each {name}",
            (total + step) / TAU,
            window / step
        );
        watcher.warn(WarningCode::SeveralTurns, text);
    }
}

/// The options with only some of the views that they use.
fn with_views(options: &Options, views: &StoredViews, window: Range<usize>) -> Result<Options> {
    let chosen = &views.chosen[window];
    let step = options.views.unwrap_or_default().step();
    let stop = usize::try_from(chosen[chosen.len() - 1] as i64 + step.signum())
        .map_or(String::new(), |stop| stop.to_string());
    let mut narrowed = options.clone();
    narrowed.series = None;
    narrowed.views = Some(format!("{}:{stop}:{step}", chosen[0]).parse()?);
    let place = |view: usize| view.abs_diff(chosen[0]) / step.unsigned_abs() as usize;
    let gaps: Vec<_> = chosen
        .windows(2)
        .map(|pair| place(pair[0]) + 1..place(pair[1]))
        .filter(|gap| !gap.is_empty())
        .collect();
    narrowed.skip_views = Some(gaps).filter(|gaps| !gaps.is_empty());
    Ok(narrowed)
}

impl OpenScan {
    pub(super) fn write_series(
        &self,
        options: &Options,
        series: Series,
        order: &Order<'_>,
        watcher: &mut Watcher<'_>,
    ) -> Result<Summary> {
        let output = order.output;
        let has_time_axis = !has_field(&output.path, INDEX);
        if has_time_axis
            && (!Format::of(&output.path)?.has_time_axis()
                || options.shard.is_some()
                || options.plane.is_some())
        {
            let cause = "with `series` it must have {index}, unless it is Zarr without `shard` and `plane`";
            return Err(Error::usage("output", cause));
        }
        for (name, path) in [("preview", &output.preview), ("save_shifts", &output.shifts)] {
            if path.as_ref().is_some_and(|path| has_time_axis || !has_field(path, INDEX)) {
                return Err(Error::usage(name, "with `series`, both it and `output` must have {index}"));
            }
        }
        watcher.without_repeats(|watcher, emit| {
            let windows = self.windows(options, series, watcher)?;
            let total = windows.len();
            let progress =
                |done| emit(Event::Progress { stage: "reconstructing", unit: "volumes", done, total });
            progress(0);
            if has_time_axis {
                return self.write_in_time(&windows, series, order, &progress, watcher);
            }
            // Numbers of one length sort rightly in any viewer.
            let width = (total - 1).to_string().len();
            let numbered = |path: &Path, index: usize| fill(path, INDEX, format!("{index:0width$}").as_ref());
            if options.shard.is_none() {
                for index in 0..total {
                    Destination::claim(&numbered(&output.path, index), output.existing, self.scan.files())?;
                }
            }
            let mut summaries = Vec::new();
            for (index, mut window) in windows.into_iter().enumerate() {
                for path in
                    [&mut window.output, &mut window.preview, &mut window.save_shifts].into_iter().flatten()
                {
                    *path = numbered(path, index);
                }
                summaries.push(self.write_one(&window, order.spare_plan, watcher)?);
                progress(index + 1);
            }
            Ok(summaries.into_iter().reduce(Summary::followed_by).expect("there is a window"))
        })
    }

    /// The options of each volume. They share the axis, which comes from the first turn, and any window of integers.
    fn windows(
        &self,
        options: &Options,
        Series { views: length, step }: Series,
        watcher: &mut Watcher<'_>,
    ) -> Result<Vec<Options>> {
        let other = self.reopened(options, watcher)?;
        let scan = &other.as_ref().unwrap_or(self).scan;
        let views = scan.stored_views();
        let count = views.chosen.len();
        if length > count || length == 0 || step == 0 {
            return Err(Error::usage(
                "series",
                format!("expected 1 to {count} views in a volume, but it is {length}"),
            ));
        }
        let turned = rotation(scan.angles()?);
        let first_turn = turned.iter().take_while(|&&angle| angle < TAU - 1e-6).count().max(length);
        let settled = self.settle_completed(&with_views(options, views, 0..first_turn)?, watcher)?;
        let mut shared = options.clone();
        (shared.center, shared.tilt, shared.outliers) = (settled.center, settled.tilt, settled.outliers);
        (shared.lamino, shared.reverse) = (settled.lamino, settled.reverse);

        let starts = (0..=count - length).step_by(step);
        let mut windows = starts
            .map(|start| with_views(&shared, views, start..start + length))
            .collect::<Result<Vec<_>>>()?;
        let left_over = count - length - (windows.len() - 1) * step;
        let unused = if left_over > 0 {
            format!("; the last {left_over} views make no whole one")
        } else {
            String::new()
        };
        watcher.info(format!("there are {} volumes of {length} views{unused}", windows.len()));
        if Encoding::resolve(options)?.needs_measuring() {
            let mut sample = vec![0, windows.len() / 2, windows.len() - 1];
            sample.dedup();
            let measured = sample.into_iter().map(|index| self.measure_window(&windows[index], watcher));
            let window = spanning(measured.collect::<Result<Vec<_>>>()?);
            windows.iter_mut().for_each(|options| options.window = window);
        }
        Ok(windows)
    }

    /// One array has all the volumes, so that a run resumes at any slice of any.
    fn write_in_time(
        &self,
        windows: &[Options],
        series: Series,
        order: &Order<'_>,
        progress: &dyn Fn(usize),
        watcher: &mut Watcher<'_>,
    ) -> Result<Summary> {
        let output = order.output;
        let time_points = NonZeroUsize::new(windows.len()).expect("there is a window");
        let destination =
            output.lay_out(Destination::claim(&output.path, output.existing, self.scan.files())?)?;
        let workplace = destination.workplace().to_owned();
        let spare_plan = order.spare_plan;
        let (opened, complete) = self.run(&windows[0], watcher, |setup, watcher| {
            let prepared = Prepared::new(setup, &workplace, None, spare_plan, watcher)?;
            let mut description = prepared.description.clone().in_time(time_points);
            description.parameters.insert("series".into(), vec![series.views, series.step].into());
            order.sign(&mut description);
            Ok((destination.open(description)?, prepared.summary_of_complete(&prepared.description)))
        })?;
        let depth = complete.shape[0];
        let Opened::Writer(writer) = opened else {
            watcher.info(format!("{} is complete already", output.path.display()));
            return Ok(Summary { volumes: windows.len(), resumed: windows.len() * depth, ..complete });
        };
        let mut summaries = vec![complete; writer.done() / depth];
        for (index, window) in windows.iter().enumerate().skip(summaries.len()) {
            let made = self.run(window, watcher, |setup, watcher| {
                make_at(
                    Prepared::new(setup, &workplace, None, spare_plan, watcher)?,
                    setup,
                    &writer,
                    index * depth,
                    watcher,
                )
            });
            if let Err(Error::Doubt(_)) = made {
                // A later run would resume these slices without meeting the fault again.
                writer.discard()?;
                return made;
            }
            summaries.push(made?);
            progress(index + 1);
        }
        finish(*writer, watcher)?;
        Ok(summaries.into_iter().reduce(Summary::followed_by).expect("there is a window"))
    }
}

fn make_at(
    prepared: Prepared<'_>,
    setup: &super::Setup<'_>,
    writer: &VolumeWriter,
    first: usize,
    watcher: &mut Watcher<'_>,
) -> Result<Summary> {
    let samples = prepared.samples_after(writer.done() - first);
    let summary = prepared.make(writer, &VolumeSink(writer), first, watcher)?;
    judge(setup, samples, &summary, watcher).map(|()| summary)
}
