//! Examining a scan: what is wrong with it, and the options that mend that.

mod findings;
mod page;
mod proof;

use std::path::{Path, PathBuf};

use sinoray_core::{WarningCode, named_enum};
use sinoray_io::SideFile;
use sinoray_prep::symptoms;

use self::proof::Proof;
use super::references::normalising;
use super::setup::Setup;
use super::{OpenScan, SavedShifts};
use crate::estimates::of_all_views;
use crate::options::{Lamino, Options, Section, Shifts, Tilt};
use crate::recipe::for_option;
use crate::watcher::Watcher;
use crate::{Error, Result};

/// What [`OpenScan::check`] writes. `options.overwrite` lets it replace them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckFiles {
    /// One HTML page with the findings, and with slices before and after they are mended.
    pub report: Option<PathBuf>,
    /// A configuration with the mended options. Their shifts go to `options.save_shifts`, or else beside it.
    pub config: Option<PathBuf>,
}

named_enum! {
    /// How sure a [`Finding`] is.
    pub enum Confidence as "the confidence" {
        /// The measurement is far beyond its error, and has no other usual cause.
        Sure = "sure",
        /// It is worth a look at the slices.
        Likely = "likely",
    }
}

/// Something that is wrong with a scan.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about, for programs.
    pub code: WarningCode,
    /// What was measured, and what to do.
    pub message: String,
    /// How sure it is.
    pub confidence: Confidence,
    /// The option that mends it, with hyphens, if there is one.
    pub option: Option<String>,
    /// That option's value, unless only the user can know it.
    pub value: Option<String>,
    /// That option with its value, and any others that must change with it.
    #[doc(hidden)]
    pub settings: Vec<(String, String)>,
}

/// What [`OpenScan::check`] found. Lengths are in unbinned pixels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Empty for a sound scan.
    pub findings: Vec<Finding>,
    /// The column of the axis at the middle row.
    pub center: f64,
    /// The standard error that noise leaves in it.
    pub center_error: f64,
    /// The tilt, even if it is too small to matter. It is `None` if there are too few rows to show one.
    pub tilt_degrees: Option<f64>,
    /// The standard error that noise leaves in it.
    pub tilt_error: Option<f64>,
    /// For laminography, the angle that the scan shows.
    pub lamino_degrees: Option<f64>,
    /// The first and the last detector row that was examined.
    pub rows: [usize; 2],
    /// With a report: the noise of the mended slice, in its unit, from even against odd views.
    pub noise: Option<f64>,
    /// With a report: the shortest period on which those agree, in the slice's pixels.
    pub resolution: Option<f64>,
    /// The options that were given, with every finding mended.
    pub mended: Options,
}

impl OpenScan {
    /// Examines the scan as these options read it, and finds what they leave wrong. It looks at a band of rows
    /// that it chooses, in all views.
    pub fn check(
        &self,
        options: &Options,
        files: &CheckFiles,
        watcher: &mut Watcher<'_>,
    ) -> Result<Diagnosis> {
        let mut options = self.complete(options);
        let strict = options.strict.take();
        let overwrite = options.overwrite == Some(true);
        let beside_config = files.config.as_ref().map(|config| config.with_extension("shifts.txt"));
        let shifts_path = options.save_shifts.clone().or(beside_config);
        let paths: Vec<_> = [&files.report, &files.config, &shifts_path].into_iter().flatten().collect();
        if (1..paths.len()).any(|index| paths[..index].contains(&paths[index])) {
            return Err(Error::usage(
                "report",
                "it, `save_config` and `save_shifts` each need a file of their own",
            ));
        }
        self.run_unplaced(&options, watcher, |setup, settled, watcher| {
            let claim = |path: &Option<PathBuf>| {
                path.as_ref().map(|path| SideFile::claim(path, overwrite, &setup.inputs)).transpose()
            };
            let [report, config] = [claim(&files.report)?, claim(&files.config)?];
            let (mut diagnosis, curve) = examine(setup, settled, watcher)?;
            diagnosis.mended.strict = strict;
            let shifts = match &diagnosis.mended.shifts {
                Some(Shifts::Given(shifts)) => Some(of_used_views(shifts, setup)),
                _ => options.save_shifts.is_some().then(Vec::new),
            };
            let saved_shifts = match shifts.zip(shifts_path.as_ref()) {
                Some((shifts, path)) => SavedShifts::of(&shifts, setup, path, overwrite)?,
                None => SavedShifts::default(),
            };
            let page = match &report {
                Some(_) => {
                    let proof = Proof::make(setup, settled, &diagnosis, watcher)?;
                    diagnosis.noise = Some(proof.halves.noise);
                    diagnosis.resolution = Some(proof.halves.resolution());
                    page::render(setup, &diagnosis, &curve, &proof)?
                }
                None => String::new(),
            };
            let settings = files
                .config
                .as_ref()
                .map(|path| configuration(&diagnosis.mended, path, shifts_path.as_deref()));
            let settings = settings.transpose()?.unwrap_or_default();
            saved_shifts.write()?;
            config.map_or(Ok(()), |file| file.write(&settings))?;
            report.map_or(Ok(()), |file| file.write(&page))?;
            Ok(diagnosis)
        })
    }
}

/// From those of all views of the scan.
fn of_used_views(all: &[[f64; 2]], setup: &Setup<'_>) -> Vec<[f64; 2]> {
    setup.scan.stored_views().chosen.iter().map(|&view| all[view]).collect()
}

/// Each view's number, with the shifts that are left to undo.
type Curve = Vec<(usize, [f64; 2])>;

fn examine(setup: &Setup<'_>, settled: &Options, watcher: &mut Watcher<'_>) -> Result<(Diagnosis, Curve)> {
    let subject = setup.subject();
    // Whatever was given of the axis is sought again.
    let mut open = settled.clone();
    open.tilt = Some(Tilt::Auto);
    open.lamino = settled.lamino.map(|_| Lamino::Auto);
    let finder =
        subject.axis_finder(&open, &watcher.cancel).filter(|_| !subject.rays.are_level_and_parallel());
    let axis = finder.map(|finder| finder.find_in(setup)).transpose().map_err(for_option("views"))?;
    let symptoms = match &axis {
        Some(axis) => {
            symptoms::examine_about(setup, setup.angles(), axis, setup.recipe.prepare.tilt_degrees())
        }
        None => symptoms::examine(setup, &subject.finder(settled, &watcher.cancel), &watcher.cancel),
    };
    let symptoms = symptoms.map_err(for_option("views"))?;
    let motion = &symptoms.motion;
    let center = ((motion.estimate.center + subject.first_column) * 100.0).round() / 100.0;

    // What `recon` would say of the samples and the angles.
    let mut probe = watcher.silent();
    let [first, last] = symptoms.rows;
    let _ = normalising(setup, &Vec::from_iter(first..=last), Some((setup.scan.sinograms(), &mut probe)))?;
    if symptoms.stretch.is_none() {
        let geometry = setup.recipe.geometry(setup.middle_column())?;
        crate::checks::warn_of_wedges(geometry.plane(), &mut probe);
    }

    let mut mended = settled.clone();
    if let Some(Shifts::Given(shifts)) = &settled.shifts {
        mended.shifts = Some(Shifts::Given(of_all_views(shifts, subject.views).into()));
    }
    let (findings, mended) =
        findings::find(setup, (&symptoms, axis.as_ref()), &probe.doubts, center, mended, watcher.spelling)?;
    let diagnosis = Diagnosis {
        findings,
        center,
        center_error: motion.center_error,
        tilt_degrees: motion.tilt.map(|_| motion.estimate.tilt_degrees),
        tilt_error: motion.tilt.map(|tilt| tilt.error),
        lamino_degrees: axis.and_then(|axis| axis.lamino_degrees),
        rows: symptoms.rows,
        noise: None,
        resolution: None,
        mended,
    };
    Ok((diagnosis, symptoms.motion.curve))
}

/// Where this run wrote, and whether it could replace that, is no part of it.
fn configuration(mended: &Options, path: &Path, shifts_path: Option<&Path>) -> Result<String> {
    let mut saved = mended.only(|flag| {
        flag.section != Section::Output
            || ["dtype", "window", "parts", "compress", "chunks", "zarr-version"]
                .contains(&flag.name.as_str())
    });
    if let (Some(Shifts::Given(_)), Some(file)) = (&saved.shifts, shifts_path) {
        saved.shifts = Some(Shifts::File(file.into()));
    }
    saved.to_config(Some(path.parent().unwrap_or(Path::new(""))))
}
