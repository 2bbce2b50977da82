//! A scan that stays open, and what is made of it.

mod cache;
mod center;
mod check;
mod corrected;
mod feed;
mod gather;
mod pictures;
mod planes;
mod preview;
mod projections;
mod references;
mod saved_shifts;
mod series;
mod setup;
mod slices;
mod summary;
mod sweep;
mod trials;
mod window;
mod write;

use std::path::{Path, PathBuf};
use std::time::Instant;

use ndarray::Array3;
use sinoray_core::{Remark, WarningCode};
use sinoray_io::{Scan, ScanOptions, Selection};

use self::cache::Cache;
pub(crate) use self::cache::SparePlan;
pub use self::check::{CheckFiles, Confidence, Diagnosis, Finding};
pub use self::pictures::{Cut, Picture, Ruler};
use self::saved_shifts::SavedShifts;
use self::setup::Setup;
pub use self::summary::Summary;
pub use self::sweep::{Sweep, Trial};
pub(crate) use self::window::spanning;
use self::write::{Order, Prepared};
pub(crate) use self::write::{VolumeSink, finish};
use crate::options::{Call, Center, Lamino, Options, Section, Shifts, Tilt};
use crate::recipe::{OutputRecipe, Running, explain_budget};
use crate::watcher::Watcher;
use crate::{AlignmentEstimate, CenterEstimate, Noise, Result, checks};

/// A scan that is opened once and then reconstructed any number of times, with other options each time.
///
/// It keeps the axis and the alignment that it found, unpacked rows, reduced flats and darks, corrected sinograms and
/// its last plan. They share a quarter of `memory`, and what was used longest ago goes first. Threads may
/// share it, and [`slices`](Self::slices) does not wait for a [`write`](Self::write).
///
/// Where a call leaves out an option of [`Section::Input`] or [`Section::Running`], the one that the
/// scan was opened with applies. A call that changes one of [`Options::for_scan`] opens the scan
/// again for itself, and so keeps nothing unless only the angles changed.
///
/// ```no_run
/// use sinoray::files::{OpenScan, Options, Watcher};
///
/// let mut watcher = Watcher::new();
/// let mut options = Options::default();
/// let scan = OpenScan::open("tooth.h5".as_ref(), &options, &mut watcher)?;
/// options.set("rows", "1")?;
/// for center in ["295", "296"] {
///     options.set("center", center)?;
///     let slice = scan.slices(&options, &mut watcher)?; // the row is read and corrected once
///     println!("{center}: {}", slice.std(0.0));
/// }
/// # Ok::<(), sinoray::Error>(())
/// ```
pub struct OpenScan {
    input: PathBuf,
    scan: Scan,
    /// What calls fall back on.
    opened_with: Options,
    cache: Cache,
    /// Above 1 if it stands in for another scan in coarse pictures, whose pixels are so many times as large.
    coarseness: usize,
}

impl std::fmt::Debug for OpenScan {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "OpenScan({:?}, {:?})", self.input, self.scan.sinograms().shape())
    }
}

impl OpenScan {
    /// Reads the headers of a file, a folder of frames or a glob of them, and says what was assumed.
    pub fn open(input: &Path, options: &Options, watcher: &mut Watcher<'_>) -> Result<Self> {
        watcher.remarks(options.remarks());
        let running = Running::resolve(options)?;
        let mut for_scan = options.for_scan();
        for_scan.memory = running.memory;
        let scan = running
            .with_threads(|| Scan::open(input, &for_scan))
            .map_err(|error| explain_budget(error, running.memory.unwrap_or(u64::MAX)))?;
        Ok(Self::of_scan(input, scan, options, watcher))
    }

    /// The same for a scan that was opened with these options already.
    #[doc(hidden)]
    pub fn of_scan(input: &Path, scan: Scan, options: &Options, watcher: &mut Watcher<'_>) -> Self {
        watcher.remarks(&remarks_of(&scan, options));
        let opened_with = options.only(|flag| matches!(flag.section, Section::Input | Section::Running));
        Self { input: input.into(), scan, opened_with, cache: Cache::default(), coarseness: 1 }
    }

    /// Starts CUDA, if the options may use it, so that the first slice need not wait for that.
    #[doc(hidden)]
    pub fn start_cuda(options: &Options) -> Result<()> {
        let running = Running::resolve(options)?;
        std::thread::scope(|scope| running.start_cuda(scope));
        Ok(())
    }

    /// What the files hold.
    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    /// Finds the column of the rotation axis, in unbinned pixels. It looks at the chosen `rows`. A
    /// reconstruction that finds its own centre looks at all rows, so that no slice depends on the others.
    pub fn find_center(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<CenterEstimate> {
        let options = self.complete(options).for_call(Call::Center);
        self.run_unplaced(&options, watcher, |setup, _, watcher| {
            let estimate = center::of_chosen_rows(setup, watcher)?;
            setup.warn_of_center(estimate.center, watcher);
            setup.check_strict(watcher)?;
            if let Some(path) = &options.save_shifts {
                let shifts = setup.recipe.prepare.shifts().unwrap_or_default();
                SavedShifts::of(shifts, setup, path, options.overwrite == Some(true))?.write()?;
            }
            Ok(estimate)
        })
    }

    /// The centre, the tilt and the shifts that a reconstruction with these options would use. Set `tilt` or
    /// `shifts` to `auto` to have them estimated. There are shifts for each view that is used.
    pub fn find_alignment(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<AlignmentEstimate> {
        self.run(&self.complete(options), watcher, |setup, watcher| {
            let prepare = &setup.recipe.prepare;
            let shifts = prepare.shifts().map_or(vec![[0.0; 2]; setup.angles().len()], Vec::from);
            let mut estimate = AlignmentEstimate::new(
                center::given_or_found(setup, watcher)?,
                prepare.tilt_degrees(),
                shifts,
            );
            let is_of_estimates =
                |code| matches!(code, WarningCode::AlignmentUnsure | WarningCode::CenterUnsure);
            let doubt = watcher.doubts.iter().find(|doubt| doubt.code.is_some_and(is_of_estimates));
            estimate.doubt = doubt.map(|doubt| watcher.spelling.apply(&doubt.text));
            Ok(estimate)
        })
    }

    /// The options with numbers for what they leave to the scan, the centre too.
    #[doc(hidden)]
    pub fn settle(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Options> {
        self.settle_completed(&self.complete(options), watcher)
    }

    fn settle_completed(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Options> {
        self.run_unplaced(options, watcher, |setup, settled, watcher| {
            let mut settled = settled.clone();
            settled.center = Some(Center::At(center::given_or_found(setup, watcher)?));
            Ok(settled)
        })
    }

    /// The noise that the method of these options is told, if it needs any.
    #[doc(hidden)]
    pub fn noise(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Option<Noise>> {
        self.run_unplaced(&self.complete(options), watcher, |setup, _, _| setup.noise())
    }

    /// Reconstructs the chosen `rows` in memory, as `slices × rows × columns`. They are the values that
    /// [`write`](Self::write) stores as f32. Doubts of the flats and darks are told when those are read.
    pub fn slices(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Array3<f32>> {
        self.run(&self.complete(options), watcher, |setup, watcher| {
            let center = center::given_or_found(setup, watcher)?;
            let (slices, plan) = slices::reconstruct(setup, center, &std::env::temp_dir(), watcher)?;
            setup.warn_of_geometry(&plan, center, watcher);
            checks::tell_of_fallback(plan.fallback(), watcher);
            setup.check_strict(watcher)?;
            Ok(slices)
        })
    }

    /// Reconstructs into `options.output`, which appears only when it is complete. With a `preview` and no
    /// `output`, only the picture's planes are made.
    pub fn write(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Summary> {
        self.write_sharing(options, None, watcher)
    }

    /// The same with a plan that other scans may have left, and may use.
    pub(crate) fn write_sharing(
        &self,
        options: &Options,
        spare_plan: Option<&SparePlan>,
        watcher: &mut Watcher<'_>,
    ) -> Result<Summary> {
        let start = Instant::now();
        let options = &self.complete(options);
        let summary = match (&options.output, &options.preview, options.series) {
            (None, Some(picture), _) => self.write_preview(options, picture, watcher)?,
            (_, _, Some(series)) => {
                let output = &OutputRecipe::resolve(options, "volume_{index}.h5")?;
                let own_plan = SparePlan::default();
                let order = Order {
                    output,
                    config: options.for_record(),
                    spare_plan: spare_plan.or(Some(&own_plan)),
                };
                self.write_series(options, series, &order, watcher)?
            }
            _ => self.write_one(options, spare_plan, watcher)?,
        };
        Ok(Summary { elapsed: start.elapsed(), ..summary })
    }

    fn write_one(
        &self,
        options: &Options,
        spare_plan: Option<&SparePlan>,
        watcher: &mut Watcher<'_>,
    ) -> Result<Summary> {
        let output = &OutputRecipe::resolve(options, "slices.tif")?;
        let order = Order { output, config: options.for_record(), spare_plan };
        if let Some(plane) = output.plane {
            return self.write_plane(options, plane, &order, watcher);
        }
        self.run(options, watcher, |setup, watcher| {
            series::warn_of_several_turns(setup.angles(), setup.recipe.beam.rays, watcher);
            write::write(setup, &order, watcher)
        })
    }

    /// The window that an integer volume of these options would get.
    pub(crate) fn measure_window(&self, options: &Options, watcher: &Watcher<'_>) -> Result<[f64; 2]> {
        let options = options.only(|flag| !["shard", "strict"].contains(&flag.name.as_str()));
        self.run(&options, &mut watcher.silent(), |setup, watcher| {
            let prepared = Prepared::new(setup, &std::env::temp_dir(), None, None, watcher)?;
            prepared
                .description
                .window
                .ok_or_else(|| crate::Error::usage("dtype", "only integers have a window"))
        })
    }

    /// Reconstructs the middle one of the chosen rows about each centre, into the folder
    /// `options.output`: one `center_X.tif` each, and `contact_sheet.png`, whose path it returns.
    pub fn try_centers(
        &self,
        centers: &[f64],
        options: &Options,
        watcher: &mut Watcher<'_>,
    ) -> Result<PathBuf> {
        let mut options = self.complete(options).for_call(Call::Center);
        let output = OutputRecipe::resolve(&options, "trials")?;
        options.rows = Some(self.middle_row(&options, watcher)?);
        if options.tilt.is_some() {
            // One resampling serves all trials.
            options.center = centers.get(centers.len() / 2).copied().map(Center::At);
        }
        self.run(&options, watcher, |setup, watcher| trials::write(setup, centers, &output, watcher))
    }

    /// A call's options, over those that the scan was opened with.
    fn complete(&self, options: &Options) -> Options {
        options.clone().or(self.opened_with.clone())
    }

    /// The middle one of the chosen rows.
    fn middle_row(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Selection> {
        let of_setup = |setup: &Setup<'_>| Selection::from(setup.middle_row()..setup.middle_row() + 1);
        // Nothing else that is left to the scan bears on the number of slices.
        if options.lamino == Some(Lamino::Auto) {
            return self.run_unplaced(options, watcher, |setup, _, _| Ok(of_setup(setup)));
        }
        let other = self.reopened(options, watcher)?;
        Setup::new(other.as_ref().unwrap_or(self), &options.as_recorded(), &watcher.cancel)
            .map(|setup| of_setup(&setup))
    }

    /// The scan as these options read it, if that is not as it was opened.
    fn reopened(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Option<Self>> {
        let [wanted, own] = [options, &self.opened_with].map(Options::for_scan);
        if wanted == own {
            return Ok(None);
        }
        let mut other = Self::open(&self.input, options, watcher)?;
        if without_angles(wanted) == without_angles(own) {
            other.cache = self.cache.for_other_angles();
        }
        Ok(Some(other))
    }

    /// Settles and resolves the options, and runs `work` with what they come to.
    fn run<R: Send>(
        &self,
        options: &Options,
        watcher: &mut Watcher<'_>,
        work: impl FnOnce(&Setup<'_>, &mut Watcher<'_>) -> Result<R> + Send,
    ) -> Result<R> {
        self.run_unplaced(options, watcher, |setup, settled, watcher| {
            let placed = placed(setup, settled, watcher)?;
            if placed.center == settled.center {
                return work(setup, watcher);
            }
            work(&setup.with(&placed)?, watcher)
        })
    }

    /// The same, but a tilt may yet lack the centre to turn about. `work` gets the settled options too.
    fn run_unplaced<R: Send>(
        &self,
        options: &Options,
        watcher: &mut Watcher<'_>,
        work: impl FnOnce(&Setup<'_>, &Options, &mut Watcher<'_>) -> Result<R> + Send,
    ) -> Result<R> {
        if let Some(other) = self.reopened(options, watcher)? {
            return other.run_unplaced(options, watcher, work);
        }
        // What was said when the scan was opened counts for each call.
        watcher.start_call(options.remarks().iter().chain(&remarks_of(&self.scan, options)));
        options.check_rules()?;
        let mut recorded = Setup::new(self, &options.as_recorded(), &watcher.cancel)?;
        if let Some(Shifts::File(path)) = &options.shifts {
            recorded.inputs.push(path.clone());
        }
        // A source within the slices is refused before anything is estimated.
        if recorded.recipe.beam.rays.source_distance().is_some() {
            recorded.recipe.geometry(recorded.recipe.beam.center.unwrap_or(recorded.middle_column()))?;
        }
        recorded.running.with_threads(|| {
            let (settled, axis) = recorded.subject().settle(options, &self.cache.estimates, watcher)?;
            let setup = Setup { axis, ..recorded.with(&settled)? };
            crate::axis::tell_of_geometry(&setup.recipe, watcher);
            work(&setup, &settled, watcher).map_err(|error| explain_budget(error, setup.memory))
        })
    }
}

/// Settled options with the centre that their tilt turns about.
fn placed(setup: &Setup<'_>, settled: &Options, watcher: &mut Watcher<'_>) -> Result<Options> {
    let mut placed = settled.clone();
    if matches!(settled.tilt, Some(Tilt::Degrees(degrees)) if degrees != 0.0) {
        placed.center = Some(Center::At(center::given_or_found(setup, watcher)?));
    }
    Ok(placed)
}

fn remarks_of(scan: &Scan, options: &Options) -> Vec<Remark> {
    if options.shifts.is_some() { scan.remarks_with_shifts() } else { scan.remarks() }
}

fn without_angles(mut options: ScanOptions) -> ScanOptions {
    options.range = None;
    options.endpoint = false;
    options.angles = None;
    options.angle_unit = None;
    options.angle_column = None;
    options
}
