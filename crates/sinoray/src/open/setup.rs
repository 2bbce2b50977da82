//! One call on an open scan: its recipe, its slices and its memory.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::json;
use sinoray_io::{Description, Scan, Values};

use super::OpenScan;
use super::cache::Cache;
use crate::options::Options;
use crate::recipe::{AnyGeometry, Rays, Recipe, Running, ScanFacts};
use crate::stream::RowMap;
use crate::watcher::Watcher;
use crate::{
    AxisEstimate, Cancel, Correction, Error, NonFinite, Plan, PlanBuilder, Resources, Result, checks,
};

pub(super) struct Setup<'a> {
    pub open: &'a OpenScan,
    pub scan: &'a Scan,
    pub cache: &'a Cache,
    pub recipe: Recipe,
    pub running: Running,
    pub rows: RowMap,
    /// The slices of the whole volume, by their row of the binned detector.
    pub whole: Vec<usize>,
    /// Those that this call makes: all of them, or one shard's.
    pub slices: Vec<usize>,
    /// The budget for host memory.
    pub memory: u64,
    /// The files that no output may replace.
    pub inputs: Vec<PathBuf>,
    /// What was found while the options were settled, unless the rays are level and parallel.
    pub axis: Option<AxisEstimate>,
    pub cancel: Cancel,
}

impl<'a> Setup<'a> {
    /// The options must be settled.
    pub fn new(open: &'a OpenScan, options: &Options, cancel: &Cancel) -> Result<Self> {
        let OpenScan { scan, cache, .. } = open;
        let running = Running::resolve(options)?;
        let recipe = Recipe::resolve(options, &ScanFacts::of_scan(scan)?)?;
        let rows = recipe.row_map();
        // The slices of laminography are chosen as the rows of a detector of their own would be.
        let bin = recipe.prepare.bin;
        let is_inclined = matches!(recipe.beam.rays, Rays::Inclined { .. });
        let choices = if is_inclined { recipe.depth() * bin } else { recipe.input.shape[0] };
        let numbering = RowMap::new(choices, Some(&Correction::attenuation().bin(bin)), 0);
        let whole = numbering.slices_of(&recipe.rows.indices(choices));
        if whole.is_empty() {
            let usable = numbering.first_row(numbering.slices());
            return Err(Error::usage("rows", format!("{} picks none of the {usable} rows", recipe.rows)));
        }
        let slices = match running.shard {
            Some(part) => whole[part.slices(whole.len())].to_vec(),
            None => whole.clone(),
        };
        let [_, views, columns] = recipe.input.shape;
        // On the CPU, a margin is held as it is read and as f32.
        let margin_bytes = 24 * rows.margin() * recipe.prepare.bin * views * columns;
        let extra_bytes = margin_bytes as u64 + solver_bytes(&recipe);
        let memory = running.memory_budget(recipe.grid.size.unwrap_or(2 * columns), views, extra_bytes);
        Ok(Self {
            open,
            scan,
            cache,
            recipe,
            running,
            rows,
            whole,
            slices,
            memory,
            inputs: scan.files().to_vec(),
            axis: None,
            cancel: cancel.clone(),
        })
    }

    /// The same call with other settled options, which must read the scan alike.
    pub fn with(&self, options: &Options) -> Result<Self> {
        Ok(Self {
            inputs: self.inputs.clone(),
            axis: self.axis.clone(),
            ..Self::new(self.open, options, &self.cancel)?
        })
    }

    pub fn middle_column(&self) -> f64 {
        self.recipe.middle_column()
    }

    /// The first detector row of the volume's middle slice.
    pub fn middle_row(&self) -> usize {
        self.rows.first_row(self.whole[self.whole.len() / 2])
    }

    /// The columns and the rows of a whole slice about this centre that are made.
    pub fn region(&self, center: f64) -> Result<[Range<usize>; 2]> {
        let whole = Recipe { grid: self.recipe.grid.without_region(), ..self.recipe.clone() };
        self.recipe.grid.region(whole.geometry(center)?.plane().slice_shape())
    }

    pub fn needs_correction(&self) -> bool {
        self.recipe.input.values != Values::Attenuation || !self.recipe.prepare.does_nothing()
    }

    /// The samples behind so many binned rows.
    pub fn raw_samples(&self, slices: usize) -> usize {
        let [_, views, columns] = self.recipe.input.shape;
        let bin = self.recipe.prepare.bin;
        slices * bin * views * (columns / bin * bin)
    }

    /// The views and columns of one corrected sinogram.
    pub fn sinogram_shape(&self) -> [usize; 2] {
        let [_, views, columns] = self.recipe.input.shape;
        [views, columns / self.recipe.prepare.bin]
    }

    pub fn sinogram_bytes(&self) -> u64 {
        let [views, columns] = self.sinogram_shape();
        (4 * views * columns) as u64
    }

    /// With `strict`, fails if the call has met a doubt that bears on the values.
    pub fn check_strict(&self, watcher: &Watcher<'_>) -> Result<()> {
        match watcher.first_doubt().filter(|_| self.running.strict) {
            Some(doubt) => Err(Error::Doubt(doubt)),
            None => Ok(()),
        }
    }

    pub fn angles(&self) -> &[f64] {
        self.recipe.input.angles.as_deref().expect("the facts of a file have angles")
    }

    /// A scan's bad samples are repaired and counted, since nobody can mend them by hand.
    pub fn plan(&self, geometry: AnyGeometry, resources: Resources) -> PlanBuilder {
        let builder = self.recipe.plan(geometry, resources).non_finite(NonFinite::Repair);
        // Every shard must choose the same method, so each chooses for the whole volume.
        builder.expected_slices(self.whole.len()).used_once()
    }

    /// Says so if the user has not chosen a method, and the default is much the slower one.
    pub fn tell_of_faster_method(&self, builder: &PlanBuilder, watcher: &mut Watcher<'_>) -> Result<()> {
        if self.recipe.method.is_unchosen()
            && self.recipe.beam.rays == Rays::Parallel
            && let Some(gain) = builder.estimate()?.notable_gain()
        {
            watcher.info(format!(
                "`method=fourier` would be about {gain:.0} times as fast here, and `method=auto` takes the faster one"
            ));
        }
        Ok(())
    }

    pub fn warn_of_center(&self, center: f64, watcher: &mut Watcher<'_>) {
        checks::warn_of_center(
            center,
            self.recipe.input.columns(),
            self.angles(),
            self.recipe.beam.half_tomo,
            watcher,
        );
    }

    pub fn warn_of_geometry(&self, plan: &Plan, center: f64, watcher: &mut Watcher<'_>) {
        checks::warn_of_wedges(plan.geometry(), watcher);
        self.warn_of_center(center, watcher);
    }

    /// The name of what the plan would make the volume with.
    pub fn planned_kernel(&self, plan: &Plan) -> &'static str {
        plan.kernel(self.whole.len()).map_or(plan.routine, |kernel| kernel.name())
    }

    /// Describes the volume, but for an integer window that has yet to be measured.
    pub fn describe(&self, plan: &Plan, center: f64) -> Result<Description> {
        let recipe = &self.recipe;
        let [rows, columns] = plan.geometry().slice_shape();
        let mut description = Description::new([self.whole.len(), rows, columns]);
        description.sample_type = recipe.encoding.sample_type;
        description.window = recipe.encoding.window;
        description.unit = plan.geometry().unit().to_string();
        description.voxel_size_cm = recipe.voxel_size_cm();
        description.detector_rows = self.whole.iter().map(|&slice| self.rows.first_row(slice)).collect();
        description.rows_a_slice = recipe.prepare.bin;
        description.input_fingerprint = self.scan.fingerprint()?;
        description.parameters = recipe.record(center).into_parameters();
        // What `auto` chose decides the values.
        description.parameters.insert("method".into(), plan.method().name().into());

        let shown = |path: Option<&Path>| json!(path.map(|path| path.display().to_string()));
        let run = [
            ("input", shown(Some(&self.open.input))),
            ("input_format", json!(self.scan.format())),
            ("angles", shown(recipe.input.angle_file.as_deref())),
            ("flats", shown(recipe.input.flats.source.as_deref())),
            ("darks", shown(recipe.input.darks.source.as_deref())),
            ("backend", json!(plan.backend().name())),
            ("kernel", json!(self.planned_kernel(plan))),
            ("gpu", json!(plan.device().map(|device| device.info().name.as_str()))),
        ];
        description.run = run.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Ok(match self.running.shard {
            Some(part) => description.shard(part),
            None => description,
        })
    }
}

/// About what an iterative method holds on the CPU, for a batch of a good size and its halo.
fn solver_bytes(recipe: &Recipe) -> u64 {
    let Some(extension) = recipe.method.extension() else { return 0 };
    let [_, views, columns] = recipe.input.shape;
    let columns = (columns / recipe.prepare.bin) as f64;
    let side = extension * columns * if recipe.beam.half_tomo { 2.0 } else { 1.0 };
    let slices = (6 * recipe.method.halo()).max(8) as f64;
    (32.0 * slices * (side * side + views as f64 * columns)) as u64
}
