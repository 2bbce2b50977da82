//! Vertical planes, made without the rest of the volume.

use std::path::Path;

use ndarray::{Array2, Axis, s};
use sinoray_io::{Description, Existing, Opened, Selection, percentiles};

use super::preview::{self, Thinning};
use super::saved_shifts::SavedShifts;
use super::setup::Setup;
use super::window::with_margin;
use super::write::{Order, finish};
use super::{OpenScan, Summary, center, slices};
use crate::options::{Options, Plane};
use crate::watcher::Watcher;
use crate::{Error, Result, checks};

/// A slice or a vertical plane, with what describes the volume that it is all of.
struct Image {
    values: Array2<f32>,
    description: Description,
    summary: Summary,
}

/// The setup's slices, of which one axis has the length 1.
fn image(setup: &Setup<'_>, flat_axis: usize, workplace: &Path, watcher: &mut Watcher<'_>) -> Result<Image> {
    let center = center::given_or_found(setup, watcher)?;
    let (values, plan) = slices::reconstruct(setup, center, workplace, watcher)?;
    setup.warn_of_geometry(&plan, center, watcher);
    checks::tell_of_fallback(plan.fallback(), watcher);
    setup.check_strict(watcher)?;
    let description = setup.describe(&plan, center)?;
    let summary = Summary::planned(setup, &plan, center, &description);
    Ok(Image { values: values.index_axis_move(Axis(flat_axis), 0), description, summary })
}

/// The options with the region of a plane, and the volume's axis that is then flat.
pub(super) fn narrowed(options: &Options, plane: Plane) -> (Options, usize) {
    let [x, y] = options.roi.unwrap_or_default();
    let one = |index: usize| Selection::from(index..index.saturating_add(1));
    let mut narrowed = options.clone();
    let (region, flat_axis) = match plane {
        Plane::Xz(row) => ([x, one(row)], 1),
        Plane::Yz(column) => ([one(column), y], 2),
    };
    narrowed.roi = Some(region);
    (narrowed, flat_axis)
}

impl OpenScan {
    /// Writes one vertical plane as a volume of one slice, whose rows are the heights.
    pub(super) fn write_plane(
        &self,
        options: &Options,
        plane: Plane,
        order: &Order<'_>,
        watcher: &mut Watcher<'_>,
    ) -> Result<Summary> {
        if options.shard.is_some()
            || options.preview.is_some()
            || options.rows.is_some_and(|rows| rows.step().abs() != 1)
        {
            return Err(Error::usage("plane", "it goes without `shard`, `preview`, and a step in `rows`"));
        }
        let (narrowed, flat_axis) = narrowed(options, plane);
        let write = |setup: &Setup<'_>, watcher: &mut Watcher<'_>| {
            let saved_shifts = SavedShifts::claim(setup, order.output)?;
            let destination = order.claim(setup)?.not_resumable();
            let Image { values, mut description, summary } =
                image(setup, flat_axis, destination.workplace(), watcher)?;
            description.shape = [1, values.nrows(), values.ncols()];
            description.detector_rows = vec![0];
            description.parameters.insert("plane".into(), plane.to_string().into());
            if setup.recipe.encoding.needs_measuring() {
                let [least, greatest] = percentiles(values.iter().copied(), [0.0, 1.0]).unwrap_or_default();
                description.window = Some(with_margin(least.into(), greatest.into()));
            }
            order.sign(&mut description);
            let mut summary = Summary { shape: description.shape, window: description.window, ..summary };
            if let Opened::Writer(writer) = destination.open(description)? {
                writer.write(0, 0, &Vec::from_iter(values))?;
                writer.written_up_to(1)?;
                summary.clamped = writer.clamped();
                super::write::tell_of_clamping(setup, &summary, watcher);
                finish(*writer, watcher)?;
            } else {
                summary.resumed = 1;
            }
            saved_shifts.write().map(|()| summary)
        };
        self.run(&narrowed, watcher, write).map_err(|error| match error {
            Error::Usage { option, cause } if option == "roi" && options.roi.is_none() => {
                Error::usage("plane", cause)
            }
            other => other,
        })
    }

    /// Makes the three middle planes and nothing else, and writes their picture.
    pub(super) fn write_preview(
        &self,
        options: &Options,
        path: &Path,
        watcher: &mut Watcher<'_>,
    ) -> Result<Summary> {
        if options.shard.is_some()
            || options.series.is_some()
            || options.plane.is_some()
            || options.save_shifts.is_some()
        {
            return Err(Error::usage(
                "output",
                "it is required with `shard`, `series`, `plane` or `save_shifts`",
            ));
        }
        let existing = Existing::from_flags(false, options.overwrite == Some(true));
        preview::check_path(path, existing, self.scan.files())?;
        let workplace = &std::env::temp_dir();
        watcher.without_repeats(|watcher, _| {
            let mut middle = options.clone();
            middle.rows = Some(self.middle_row(options, watcher)?);
            let (xy, [columns, rows], memory) = self.run(&middle, watcher, |setup, watcher| {
                let region = setup.region(center::given_or_found(setup, watcher)?)?;
                Ok((image(setup, 0, workplace, watcher)?, region, setup.memory))
            })?;
            let mut vertical = |plane| {
                let (narrowed, flat_axis) = narrowed(options, plane);
                self.run(&narrowed, watcher, |setup, watcher| image(setup, flat_axis, workplace, watcher))
            };
            let xz = vertical(Plane::Xz(rows.start + rows.len() / 2))?;
            let yz = vertical(Plane::Yz(columns.start + columns.len() / 2))?;
            let mut whole = xz.description;
            whole.shape[1] = rows.len();
            let thinning = Thinning::new(&whole, memory);
            let shown = xy.values.slice(s![..;thinning.step, ..;thinning.step]).to_owned();
            let planes = [shown, thinning.vertical(xz.values.view()), thinning.vertical(yz.values.view())];
            thinning.planes(&whole, planes).write(path)?;
            Ok(Summary { shape: whole.shape, window: None, ..xy.summary })
        })
    }
}
