//! From a volume on disk to sinograms on disk.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use ndarray::ArrayViewMut3;
use sinoray_core::WarningCode;
use sinoray_core::repair::usable;
use sinoray_io::{Description, Destination, Opened, StoredVolume};

use super::{Call, Options, Watcher};
use crate::open::{VolumeSink, finish};
use crate::recipe::{OutputRecipe, ProjectionRecipe, Running, explain_budget};
use crate::{Backend, Block, Error, Job, Result, Source, checks};

/// The detector of [`project`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Projection {
    /// The number of views over `options.range`. An angle file needs none.
    pub views: Option<usize>,
    /// Detector columns; by default as many as a slice has.
    pub width: Option<usize>,
    /// Detector rows, for a cone or laminography. By default a cone has one for each slice, and laminography as
    /// many as hold the volume.
    pub height: Option<usize>,
}

/// What a projection made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Projected {
    /// Detector rows, views and columns.
    pub shape: [usize; 3],
    /// The column of the rotation axis.
    pub center: f64,
    /// Where it ran.
    pub backend: Backend,
}

/// Writes the line integrals through a volume, whose slices are centred on the axis, to
/// `options.output` as sinograms. Pixels that are not finite count as empty.
pub fn project(
    input: &Path,
    projection: Projection,
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<Projected> {
    let options = options.for_call(Call::Project);
    let output = OutputRecipe::resolve(&options, "sinograms.npy")?;
    let running = Running::resolve(&options)?;
    watcher.remarks(options.remarks());
    running.with_threads(|| {
        let mut volume = StoredVolume::open(input, options.dataset.clone())?;
        if let Some(count) = volume.description().and_then(Description::time_points) {
            return Err(Error::file(
                input,
                format!("it is a time series of {count} volumes, and only one can be projected"),
            ));
        }
        watcher.remarks(&volume.remarks());
        let recipe = ProjectionRecipe::resolve(&options, projection, &volume, watcher)?;
        let [views, columns] = recipe.geometry.plane().sinogram_shape();
        let memory = running.memory_budget(2 * columns.max(volume.shape()[2]), views, 0);
        write(input, &mut volume, &recipe, &output, &running, memory, watcher)
            .map_err(|error| explain_budget(error, memory))
    })
}

fn write(
    input: &Path,
    volume: &mut StoredVolume,
    recipe: &ProjectionRecipe,
    output: &OutputRecipe,
    running: &Running,
    memory: u64,
    watcher: &mut Watcher<'_>,
) -> Result<Projected> {
    let geometry = recipe.geometry.plane();
    let inputs: Vec<_> = volume.files().iter().chain(&recipe.angle_file).cloned().collect();
    let destination =
        output.lay_out(Destination::claim(&output.path, output.existing, &inputs)?)?.not_resumable();
    let operation = recipe.geometry.projection(&running.resources().host_memory(memory))?;
    checks::tell_of_fallback(operation.fallback(), watcher);

    let slices = operation.outputs_of(volume.shape()[0])?;
    let scratch = destination.workplace().to_owned();
    let [views, columns] = geometry.sinogram_shape();
    let mut description = Description::of_sinograms(slices, geometry.angles(), columns);
    description.voxel_size_cm = geometry.pixel_size_cm();
    description.parameters = recipe.record().into_parameters();
    description.run.insert("input".into(), input.display().to_string().into());
    if let Opened::Writer(writer) = destination.open(description)? {
        let cancel = watcher.cancel.clone();
        volume.unpack(&scratch, memory / 2, &cancel, &mut |done, total| {
            watcher.progress("unpacking", "pieces", done, total)
        })?;
        let source = VolumeSource { volume, not_finite: AtomicU64::new(0) };
        let job = Job::new()
            .scratch(&scratch)
            .cancel(watcher.cancel.clone())
            .on_progress(|progress| watcher.progress("projecting", "slices", progress.done, progress.total));
        operation.stream(&source, &VolumeSink(&writer), job)?;
        finish(*writer, watcher)?;
        if let count @ 1.. = source.not_finite.into_inner() {
            let text = format!("{count} pixels were not finite, and were taken as empty");
            watcher.warn(WarningCode::NonFinitePixels, text);
        }
    }
    Ok(Projected { shape: [slices, views, columns], center: geometry.center(), backend: operation.backend() })
}

/// A volume's values, with zero for those that are not finite.
struct VolumeSource<'a> {
    volume: &'a StoredVolume,
    not_finite: AtomicU64,
}

impl Source for VolumeSource<'_> {
    type Sample = f32;

    fn shape(&self) -> [usize; 3] {
        self.volume.shape()
    }

    fn read(&self, block: &Block, mut into: ArrayViewMut3<'_, f32>) -> Result<()> {
        let values = self.volume.read_rows(block.slices.clone(), block.rows.clone())?;
        let mut not_finite = 0;
        into.zip_mut_with(&values, |to, &value| {
            not_finite += u64::from(!usable(value));
            *to = if usable(value) { value } else { 0.0 };
        });
        self.not_finite.fetch_add(not_finite, Ordering::Relaxed);
        Ok(())
    }
}
