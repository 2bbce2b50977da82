//! Settling the options that leave a value to the scan or to a file, for files and arrays alike. A recipe is made
//! from settled options, so what was estimated gives the same slices when it is passed back.

use std::sync::{Arc, Mutex};

use sinoray_core::WarningCode;
use sinoray_core::sync::lock;
use sinoray_io::{Metadata, StoredViews, Values};
use sinoray_prep::projections::{Projections, Straightened};
use sinoray_prep::symptoms::outlier_threshold;

use crate::options::{Center, Lamino, Options, Shifts, Tilt};
use crate::recipe::{AlignRecipe, Rays, for_option};
use crate::watcher::Watcher;
use crate::{
    AlignmentEstimate, AlignmentFinder, AxisEstimate, AxisFinder, Cancel, CenterEstimate, CenterFinder,
    Domain, Error, Result,
};

/// A scan that estimates are made of. They run on the CPU, so they are the same on every machine and need not
/// wait for CUDA to start.
pub(crate) struct Subject<'a> {
    pub scan: &'a dyn Projections,
    /// What it holds before it is normalised.
    pub values: Values,
    pub angles: &'a [f64],
    /// The detector column that its samples begin with.
    pub first_column: f64,
    pub views: &'a StoredViews,
    pub rays: Rays,
    pub metadata: Metadata,
    /// The bytes that the axis finder may hold at a time.
    pub memory: u64,
}

/// The last value that was made, with what it depends on.
pub(crate) struct Memo<K, V>(Mutex<Option<(K, V)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<K: PartialEq, V: Clone> Memo<K, V> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some((_, value)) = lock(&self.0).as_ref().filter(|(kept, _)| *kept == key) {
            return Ok(value.clone());
        }
        let value = make()?;
        *lock(&self.0) = Some((key, value.clone()));
        Ok(value)
    }
}

/// The options and the angles that an alignment was found for.
type AlignmentQuestion = (Option<Tilt>, Option<Shifts>, Vec<f64>);

#[derive(Default)]
pub(crate) struct Estimates {
    threshold: Memo<Domain, f64>,
    alignment: Memo<AlignmentQuestion, AlignmentEstimate>,
    /// With the signs that the file's horizontal and vertical shifts are taken with.
    axis: Memo<AxisFinder, (AxisEstimate, [f64; 2])>,
}

#[derive(Clone)]
pub(crate) struct FoundCenter {
    pub estimate: CenterEstimate,
    /// What opposite views alone give.
    pub of_pairs: f64,
}

impl Options {
    /// Without the options that may need settling.
    pub(crate) fn as_recorded(&self) -> Self {
        let mut options = self.clone();
        options.tilt = None;
        options.shifts = None;
        options.outliers = None;
        options.outlier_size = None;
        // The steepest angle gives the most slices, so `rows` is not refused too early.
        if options.lamino == Some(Lamino::Auto) {
            options.lamino = Some(Lamino::Degrees(crate::limits::MAX_INCLINATION));
        }
        options
    }

    /// Reads any file of shifts, and keeps those of the views that are used.
    pub(crate) fn read_shifts(&mut self, views: &StoredViews) -> Result<()> {
        let (all, source): (Arc<[_]>, _) = match &self.shifts {
            Some(Shifts::File(path)) => {
                (sinoray_io::text::shifts::read(path)?.into(), path.display().to_string())
            }
            Some(Shifts::Given(shifts)) => (Arc::clone(shifts), "the list".into()),
            _ => return Ok(()),
        };
        let used = views.chosen.len();
        self.shifts = Some(Shifts::Given(match all.len() {
            count if count == views.count => views.chosen.iter().map(|&view| all[view]).collect(),
            count if count == used => all,
            count => {
                let of_which =
                    if used < views.count { format!(", of which {used} are used") } else { String::new() };
                let cause = format!(
                    "{source} has shifts for {count} views, but the scan has {}{of_which}",
                    views.count
                );
                return Err(Error::usage("shifts", cause));
            }
        }));
        Ok(())
    }

    /// What the outlier filter works on.
    pub(crate) fn outlier_domain(&self, values: Values) -> Domain {
        if values == Values::Attenuation && self.paganin.is_none() {
            Domain::Attenuation
        } else {
            Domain::Transmission
        }
    }

    pub(crate) fn settle_outliers(
        &mut self,
        scan: &dyn Projections,
        values: Values,
        kept: &Estimates,
        watcher: &mut Watcher<'_>,
    ) -> Result<()> {
        if self.outliers == Some(Self::AUTO_OUTLIERS) {
            let threshold = kept.threshold.get_or_make(self.outlier_domain(values), || {
                outlier_threshold(scan, self.outlier_domain(values))
            })?;
            watcher.info(format!("the threshold for outliers is {threshold}"));
            self.outliers = Some(threshold);
        }
        Ok(())
    }
}

/// The shifts of the views that are used, for all views of the scan. The others get none.
pub(crate) fn of_all_views(shifts: &[[f64; 2]], views: &StoredViews) -> Vec<[f64; 2]> {
    let mut all = vec![[0.0; 2]; views.count];
    for (&view, &shift) in views.chosen.iter().zip(shifts) {
        all[view] = shift;
    }
    all
}

impl Subject<'_> {
    /// The options with a number for each that was left to the scan, but for the centre. Unless the rays are level and
    /// parallel, that is found with the rest and comes beside them.
    pub fn settle(
        &self,
        options: &Options,
        kept: &Estimates,
        watcher: &mut Watcher<'_>,
    ) -> Result<(Options, Option<AxisEstimate>)> {
        let mut settled = options.clone();
        settled.read_shifts(self.views)?;
        let has_stated_shifts =
            !self.views.shifts.is_empty() && matches!(settled.shifts, None | Some(Shifts::Stored));
        if has_stated_shifts {
            watcher.info("the shifts that the file states are undone (`shifts`)");
            settled.shifts = Some(Shifts::Given(self.views.shifts.clone().into()));
        }
        if self.metadata.is_tilted && !self.rays.are_level_and_parallel() {
            settled.tilt.get_or_insert(Tilt::Auto);
        }
        settled.settle_outliers(self.scan, self.values, kept, watcher)?;
        let axis = match self.axis_finder(&settled, &watcher.cancel) {
            Some(finder) => self.settle_axis(finder, &mut settled, has_stated_shifts, &kept.axis, watcher)?,
            None => {
                self.settle_alignment(&mut settled, kept, watcher)?;
                None
            }
        };
        Ok((settled, axis))
    }

    fn settle_alignment(
        &self,
        settled: &mut Options,
        kept: &Estimates,
        watcher: &mut Watcher<'_>,
    ) -> Result<()> {
        let finds_tilt = settled.tilt == Some(Tilt::Auto);
        let finds_shifts = matches!(settled.shifts, Some(Shifts::Auto | Shifts::Stored));
        if !finds_tilt && !finds_shifts {
            return Ok(());
        }
        let key = (settled.tilt, settled.shifts.clone(), self.angles.to_vec());
        let mut estimate =
            kept.alignment.get_or_make(key, || self.find_alignment(settled, &watcher.cancel))?;
        if finds_tilt {
            watcher.info(format!("the tilt is {}°", estimate.tilt_degrees));
            settled.tilt = Some(Tilt::Degrees(estimate.tilt_degrees));
        }
        if finds_shifts {
            if let Some(Center::At(center)) = settled.center {
                estimate = estimate.about(center - self.first_column);
            }
            let [across, down] =
                [0, 1].map(|way| estimate.shifts.iter().map(|shift| shift[way].abs()).fold(0.0, f64::max));
            watcher
                .info(format!("the views are shifted by up to {across:.2} pixels across and {down:.2} down"));
            settled.shifts = Some(Shifts::Given(estimate.shifts.into()));
        }
        if let Some(doubt) = &estimate.doubt {
            let what = if finds_shifts { "the shifts are" } else { "the tilt is" };
            watcher.warn(
                WarningCode::AlignmentUnsure,
                format!("{what} unsure: {doubt}. Compare slices with and without"),
            );
        }
        Ok(())
    }

    /// A finder that keeps the tilt and the shifts that the options give, once any file is read.
    pub fn finder(&self, options: &Options, cancel: &Cancel) -> AlignmentFinder {
        let mut finder = AlignmentFinder::new(self.angles).cancel(cancel.clone());
        finder = match options.tilt {
            Some(Tilt::Auto) => finder,
            Some(Tilt::Degrees(degrees)) => finder.tilt(degrees),
            None => finder.tilt(0.0),
        };
        match &options.shifts {
            Some(Shifts::Auto) => finder.movements(self.views.movements.clone(), true),
            Some(Shifts::Stored) => finder.movements(self.views.movements.clone(), false),
            Some(Shifts::Given(shifts)) => finder.shifts(shifts.iter().copied()),
            _ => finder.shifts(vec![[0.0; 2]; self.angles.len()]),
        }
    }

    /// Its centre counts from the first column that is used.
    pub fn find_alignment(&self, options: &Options, cancel: &Cancel) -> Result<AlignmentEstimate> {
        if options.shifts == Some(Shifts::Stored) && self.views.movements.is_empty() {
            let cause =
                "the scan stores no translations that change, in a known unit; `shifts=auto` estimates them";
            return Err(Error::usage("shifts", cause));
        }
        let option = if options.tilt == Some(Tilt::Auto) { "tilt" } else { "shifts" };
        self.finder(options, cancel).find_in(self.scan).map_err(for_option(option))
    }

    /// The axis among these rising rows, once a tilt and shifts are undone. The tilt that it gives is what is left.
    pub fn find_center(
        &self,
        rows: &[usize],
        undone: Option<&AlignRecipe>,
        cancel: &Cancel,
    ) -> Result<FoundCenter> {
        let columns = self.scan.shape()[2];
        let finder = CenterFinder::new(self.angles, rows.len(), columns)
            .map_err(|error| Error::usage("center", format!("give it, as it cannot be found: {error}")))?;
        let middle = (columns - 1) as f64 / 2.0;
        let straightened = undone
            .map(|undone| Straightened { recorded: self.scan, alignment: undone.alignment().center(middle) });
        let scan = straightened.as_ref().map_or(self.scan, |scan| scan as &dyn Projections);
        let sampled: Vec<_> = finder.rows().iter().map(|&index| rows[index]).collect();
        let mut bands = Vec::new();
        // A compressed view is decoded again for each part, so the parts are as large as the budget allows.
        for rows in sampled.chunks(finder.rows_within(self.memory)) {
            bands.extend(finder.match_bands(scan.read(rows, 1, finder.views())?.view())?);
        }
        let of_pairs = finder.find_in_bands(&bands);
        // The frames were turned about their middle.
        let on_detector = |center: f64| match undone {
            Some(undone) => {
                self.first_column + middle + (center - middle) / undone.tilt_degrees.to_radians().cos()
            }
            None => self.first_column + center,
        };
        let pair_center = on_detector(of_pairs.center);
        let mut estimate = finder.refine(of_pairs, scan, rows, cancel)?;
        estimate.center = on_detector(estimate.center);
        Ok(FoundCenter { estimate, of_pairs: pair_center })
    }
}

impl FoundCenter {
    /// What is printed must give the same slices when it is passed back.
    pub fn rounded(mut self) -> Self {
        for center in [&mut self.estimate.center, &mut self.of_pairs] {
            *center = (*center * 100.0).round() / 100.0;
        }
        self
    }
}
