//! From a scan on disk to a volume on disk: what the `sinoray` command does.
//!
//! ```no_run
//! use sinoray::files::{Options, Watcher, reconstruct};
//!
//! let mut options = Options::default();
//! options.output = Some("tooth.tif".into());
//! options.set("center", "295.9")?;
//! let summary = reconstruct("tooth.h5".as_ref(), &options, &mut Watcher::new())?;
//! println!("{:?} in {}", summary.shape, summary.unit);
//! # Ok::<(), sinoray::Error>(())
//! ```
//!
//! To reconstruct one scan more than once, keep an [`OpenScan`].

mod batch;
mod project;
mod simulate;
pub(crate) mod template;

use std::path::{Path, PathBuf};
use std::time::Instant;

pub use sinoray_core::{Warning, WarningCode};
pub use sinoray_io::units::AngleUnit;
#[doc(hidden)]
pub use sinoray_io::{
    Adjustments, Arrival, Description, FedScan, FrameKind, GrowingScan, SideFile, StoredVolume, span,
    stored_description,
};
pub use sinoray_io::{
    Beam, Compression, Flip, Length, Merged, Metadata, Note, ReferenceFrames, Scan, ScanOptions, Selection,
    Sinograms, Values, ZarrVersion,
};

pub use self::batch::{Batch, BatchOptions, BatchScan, batch};
pub use self::project::{Projected, Projection, project};
pub use self::simulate::{Flaws, Simulation};
pub use crate::open::{CheckFiles, Confidence, Diagnosis, Finding, OpenScan, Summary, Sweep, Trial};
#[doc(hidden)]
pub use crate::open::{Cut, Picture, Ruler};
#[doc(hidden)]
pub use crate::options::{Call, ValueKind};
pub use crate::options::{
    Center, Flag, Gpus, Lamino, Options, PixelSize, Plane, Rings, Section, Series, Shard, Shifts, Tilt,
};
use crate::recipe::{OutputRecipe, Running};
pub use crate::watcher::{Event, Watcher};
use crate::{CenterEstimate, Layout, Result};

/// Reconstructs a scan into `options.output`, which appears only when it is complete.
pub fn reconstruct(input: &Path, options: &Options, watcher: &mut Watcher<'_>) -> Result<Summary> {
    let start = Instant::now();
    // Opening a scan can take long, so what needs no scan is checked first.
    if options.preview.is_none() {
        OutputRecipe::resolve(options, "slices.tif")?;
    }
    let running = Running::resolve(options)?;
    let mut summary = std::thread::scope(|scope| {
        running.start_cuda(scope);
        OpenScan::open(input, options, watcher)?.write(options, watcher)
    })?;
    summary.elapsed = start.elapsed();
    Ok(summary)
}

/// Opens a scan for [`OpenScan::write_corrected`].
pub fn correct(
    input: &Path,
    layout: Layout,
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<[usize; 3]> {
    OutputRecipe::resolve(options, "projections.h5")?;
    OpenScan::open(input, options, watcher)?.write_corrected(layout, options, watcher)
}

/// Opens a scan for [`OpenScan::find_center`].
pub fn find_center(input: &Path, options: &Options, watcher: &mut Watcher<'_>) -> Result<CenterEstimate> {
    let options = options.for_call(Call::Center);
    OpenScan::open(input, &options, watcher)?.find_center(&options, watcher)
}

/// Opens a scan for [`OpenScan::try_centers`].
pub fn try_centers(
    input: &Path,
    centers: &[f64],
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<PathBuf> {
    let options = options.for_call(Call::Center);
    OpenScan::open(input, &options, watcher)?.try_centers(centers, &options, watcher)
}

/// Opens a scan for [`OpenScan::check`].
pub fn check(
    input: &Path,
    options: &Options,
    files: &CheckFiles,
    watcher: &mut Watcher<'_>,
) -> Result<Diagnosis> {
    let running = Running::resolve(options)?;
    std::thread::scope(|scope| {
        // Only the report has slices.
        if files.report.is_some() {
            running.start_cuda(scope);
        }
        OpenScan::open(input, options, watcher)?.check(options, files, watcher)
    })
}

/// Opens a scan for [`OpenScan::sweep`].
pub fn sweep(
    input: &Path,
    name: &str,
    values: &[String],
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<Sweep> {
    // The scan may not open without the option, as one without angles needs its range.
    let first = values.first().map_or(Ok(options.clone()), |value| options.with(name, value))?;
    OpenScan::open(input, &first, watcher)?.sweep(name, values, options, watcher)
}

/// Checks that the shards of `output` are complete and agree, and joins them. HDF5 gets a virtual
/// dataset, `.npy`, TIFF and Zarr get a copy, and a folder is only checked.
pub fn merge(output: &Path, overwrite: bool, watcher: &mut Watcher<'_>) -> Result<Merged> {
    if template::has_field(output, "{index}")
        && !output.exists()
        && !output.with_added_extension("shards").exists()
    {
        return Err(crate::Error::usage(
            "output",
            "merge each volume of a series by its own name, without {index}",
        ));
    }
    let cancel = watcher.cancel.clone();
    let mut progress = |done, total| watcher.progress("merging", "slices", done, total);
    let merged = sinoray_io::merge(output, overwrite, &cancel, &mut progress)?;
    watcher.remarks(&merged.remarks);
    Ok(merged)
}
