//! The corrected line integrals of a scan, to disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ndarray::ArrayView3;
use rayon::prelude::*;
use serde_json::{Value, json};
use sinoray_core::memory;
use sinoray_io::{Beam, Description, Destination, Format, Metadata, Opened, VolumeWriter};

use super::OpenScan;
use super::feed::Feed;
use super::setup::Setup;
use super::write::{VolumeSink, finish};
use crate::options::{Flag, Options, Section};
use crate::recipe::{OutputRecipe, Rays, Record};
use crate::watcher::Watcher;
use crate::{Block, Error, Job, Layout, Report, Result, Sink, checks};

/// A thread gathers up to so many projections at once, which makes its reads so many times longer.
const VIEWS_TOGETHER: usize = 8;

impl Flag {
    /// Whether [`OpenScan::write_corrected`] takes it.
    #[doc(hidden)]
    pub fn bears_on_correction(&self) -> bool {
        let name = self.name.as_str();
        match self.section {
            Section::Reconstruction => ["center", "half-tomo"].contains(&name),
            Section::Output => {
                ["output", "overwrite", "parts", "compress", "chunks", "zarr-version"].contains(&name)
            }
            _ => !["series", "depth", "shard", "precision", "kernel"].contains(&name),
        }
    }
}

impl OpenScan {
    /// Writes the line integrals that a reconstruction would filter to `options.output`, as f32, and returns their shape.
    /// Projections pass through a temporary file of their own size.
    pub fn write_corrected(
        &self,
        layout: Layout,
        options: &Options,
        watcher: &mut Watcher<'_>,
    ) -> Result<[usize; 3]> {
        let mut options = self.complete(options).only(Flag::bears_on_correction);
        let output = OutputRecipe::resolve(&options, "projections.h5")?;
        // In laminography, `rows` would choose among slices.
        if options.lamino.is_some() {
            let rows = options.rows.take();
            options = self.settle_completed(&options, watcher)?;
            (options.rows, options.lamino, options.center_row) = (rows, None, None);
        }
        self.run(&options, watcher, |setup, watcher| write(setup, layout, &output, watcher))
    }
}

fn describe(setup: &Setup<'_>, layout: Layout) -> Result<Description> {
    let [_, columns] = setup.sinogram_shape();
    let mut description = if layout == Layout::Projections {
        Description::of_projections(setup.slices.len(), setup.angles(), columns)
    } else {
        Description::of_sinograms(setup.slices.len(), setup.angles(), columns)
    };
    let mut record = Record::default();
    setup.recipe.input.record(&mut record);
    setup.recipe.prepare.record(&mut record);
    record.set("rows", setup.recipe.rows.to_string());
    description.parameters = record.into_parameters();
    description.voxel_size_cm = setup.recipe.voxel_size_cm();
    description.input_fingerprint = setup.scan.fingerprint()?;
    description.run.insert("input".into(), setup.open.input.display().to_string().into());
    description.run.insert(Metadata::RECORD_KEY.into(), taken_as(setup));
    Ok(description)
}

/// The beam, in the binned rows and columns that are saved.
fn taken_as(setup: &Setup<'_>) -> Value {
    let bin = setup.recipe.prepare.bin as f64;
    let (beam, center_row) = match setup.recipe.beam.rays {
        Rays::Fan { .. } => (Some(Beam::Fan), None),
        Rays::Cone { center_row, .. } => {
            (Some(Beam::Cone), Some((center_row + 0.5) / bin - 0.5 - setup.slices[0] as f64))
        }
        _ => (None, None),
    };
    json!({
        "half_tomo": setup.recipe.beam.half_tomo,
        "beam": beam.map(Beam::name),
        "source_distance_pixels": setup.recipe.beam.rays.source_distance().map(|distance| distance / bin),
        "center_row": center_row,
    })
}

fn write(
    setup: &Setup<'_>,
    layout: Layout,
    output: &OutputRecipe,
    watcher: &mut Watcher<'_>,
) -> Result<[usize; 3]> {
    let destination =
        output.lay_out(Destination::claim(&output.path, output.existing, &setup.inputs)?)?.not_resumable();
    let workplace = setup.running.scratch.as_deref().unwrap_or(destination.workplace()).to_owned();
    if destination.format() != Format::Hdf5 {
        watcher.info("only HDF5 holds the angles, so a reconstruction of this will need `range` or `angles`");
    }
    let description = describe(setup, layout)?;
    let shape = description.shape;
    let Opened::Writer(writer) = destination.open(description)? else { return Ok(shape) };
    if layout == Layout::Projections {
        let file = tempfile::tempfile_in(&workplace).map_err(|error| Error::io(&workplace, error))?;
        let sinograms = SinogramFile { file, folder: &workplace, shape: setup.sinogram_shape() };
        correct(setup, &sinograms, &workplace, watcher)?;
        sinograms.copy_by_view(setup, &writer)?;
    } else {
        correct(setup, &VolumeSink(&writer), &workplace, watcher)?;
    }
    writer.written_up_to(shape[0])?;
    finish(*writer, watcher).map(|()| shape)
}

fn correct(setup: &Setup<'_>, sink: &dyn Sink, workplace: &Path, watcher: &mut Watcher<'_>) -> Result<()> {
    setup.cache.drop_plan();
    let memory = setup.memory - setup.cache.shrink(setup.cache_budget());
    let feed = Feed::new(setup, (&[&setup.slices], None), memory, 0, workplace, watcher)?;
    let total = setup.slices.len();
    let mut report = Report::default();
    let mut first = 0;
    for run in feed.runs(&setup.slices) {
        let slab = feed.slab(run, (first == 0).then_some(&mut *watcher))?;
        let job = Job::new().cancel(watcher.cancel.clone()).on_progress(|progress| {
            watcher.progress("correcting", "rows", first + progress.done * run.len() / progress.total, total)
        });
        report.add(feed.correct_into(&slab, sink, first, job)?);
        first += run.len();
    }
    checks::check_usable(&report, setup.raw_samples(total))?;
    checks::tell_of_samples(&report, setup.raw_samples(total), watcher);
    setup.check_strict(watcher)
}

/// Rows are corrected in all views at once, while most formats take a projection only whole.
struct SinogramFile<'a> {
    file: File,
    folder: &'a Path,
    /// Views and columns.
    shape: [usize; 2],
}

impl SinogramFile<'_> {
    fn offset(&self, row: usize, view: usize) -> u64 {
        (4 * (row * self.shape[0] + view) * self.shape[1]) as u64
    }

    fn copy_by_view(&self, setup: &Setup<'_>, writer: &VolumeWriter) -> Result<()> {
        let [views, rows, columns] = writer.description().shape;
        let affordable = (setup.memory as usize / 2 / (4 * rows * columns)).max(1);
        let together = (affordable / rayon::current_num_threads()).clamp(1, VIEWS_TOGETHER);
        let copy = |&first: &usize| {
            setup.cancel.check()?;
            let count = together.min(views - first);
            let mut projections = memory::zeros::<f32>(count * rows * columns)?;
            let mut lines = vec![0f32; count * columns];
            for row in 0..rows {
                let into = bytemuck::cast_slice_mut(&mut lines);
                self.file
                    .read_exact_at(into, self.offset(row, first))
                    .map_err(|error| Error::io(self.folder, error))?;
                for (projection, line) in projections.chunks_mut(rows * columns).zip(lines.chunks(columns)) {
                    projection[row * columns..][..columns].copy_from_slice(line);
                }
            }
            writer.write(first, 0, &projections)
        };
        let firsts = Vec::from_iter((0..views).step_by(together));
        firsts.chunks(affordable / together).try_for_each(|some| some.par_iter().try_for_each(copy))
    }
}

impl Sink for SinogramFile<'_> {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        let bytes = bytemuck::cast_slice(values.as_slice().expect("a sink's blocks are contiguous"));
        self.file
            .write_all_at(bytes, self.offset(block.slices.start, block.rows.start))
            .map_err(|error| Error::io(self.folder, error))
    }

    fn takes_partial_slices(&self) -> bool {
        true
    }
}
