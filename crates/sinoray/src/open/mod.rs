//! A scan that stays open, and what is made of it.

mod cache;
mod center;
mod feed;
mod gather;
mod references;
mod setup;
mod slices;
mod summary;
mod trials;
mod window;
mod write;

use std::path::{Path, PathBuf};
use std::time::Instant;

use ndarray::Array3;
use sinoray_io::Scan;

use self::cache::Cache;
use self::setup::Setup;
pub use self::summary::Summary;
pub(crate) use self::write::VolumeSink;
use crate::options::{Call, Options, Section};
use crate::recipe::{OutputRecipe, Recipe, Running, ScanFacts, explain_budget};
use crate::watcher::Watcher;
use crate::{CenterEstimate, Result, checks};

/// A scan that is opened once and then reconstructed any number of times, with other options each time.
///
/// It keeps the axis that it found, unpacked rows, reduced flats and darks, corrected sinograms and
/// its last plan. They share a quarter of `memory`, and what was used longest ago goes first. Threads may
/// share it, and [`slices`](Self::slices) does not wait for a [`write`](Self::write).
///
/// Where a call leaves out an option of [`Section::Input`] or [`Section::Running`], the one that the
/// scan was opened with applies. A call that changes one of [`Options::for_scan`] opens the scan
/// again for itself, and so keeps nothing.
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
        watcher.remarks(&scan.remarks());
        let opened_with = options.only(|flag| matches!(flag.section, Section::Input | Section::Running));
        Ok(Self { input: input.into(), scan, opened_with, cache: Cache::default() })
    }

    /// What the files hold.
    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    /// Finds the column of the rotation axis, in unbinned pixels. It looks at the chosen `rows`. A
    /// reconstruction that finds its own centre looks at all rows, so that no slice depends on the others.
    pub fn find_center(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<CenterEstimate> {
        self.run(&self.complete(options).for_call(Call::Center), watcher, |setup, watcher| {
            let estimate = center::of_chosen_rows(setup, watcher)?;
            setup.warn_of_center(estimate.center, watcher);
            setup.check_strict(watcher)?;
            Ok(estimate)
        })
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

    /// Reconstructs into `options.output`, which appears only when it is complete.
    pub fn write(&self, options: &Options, watcher: &mut Watcher<'_>) -> Result<Summary> {
        let start = Instant::now();
        let output = OutputRecipe::resolve(options, "slices.tif")?;
        let summary = self
            .run(&self.complete(options), watcher, |setup, watcher| write::write(setup, &output, watcher))?;
        Ok(Summary { elapsed: start.elapsed(), ..summary })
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
        let row = self.run(&options, watcher, |setup, _| Ok(setup.middle_row()))?;
        options.rows = Some((row..row + 1).into());
        self.run(&options, watcher, |setup, watcher| trials::write(setup, centers, &output, watcher))
    }

    /// A call's options, over those that the scan was opened with.
    fn complete(&self, options: &Options) -> Options {
        options.clone().or(self.opened_with.clone())
    }

    /// Resolves the options, and runs `work` with what they come to.
    fn run<R: Send>(
        &self,
        options: &Options,
        watcher: &mut Watcher<'_>,
        work: impl FnOnce(&Setup<'_>, &mut Watcher<'_>) -> Result<R> + Send,
    ) -> Result<R> {
        if options.for_scan() != self.opened_with.for_scan() {
            return Self::open(&self.input, options, watcher)?.run(options, watcher, work);
        }
        // What was said when the scan was opened counts for each call.
        watcher.start_call(options.remarks().iter().chain(&self.scan.remarks()));
        let running = Running::resolve(options)?;
        let recipe = Recipe::resolve(options, &ScanFacts::of_scan(&self.scan)?)?;
        let setup = Setup::new(&self.input, &self.scan, &self.cache, recipe, running)?;
        setup
            .running
            .with_threads(|| work(&setup, watcher))
            .map_err(|error| explain_budget(error, setup.memory))
    }
}
