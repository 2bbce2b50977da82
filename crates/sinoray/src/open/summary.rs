use std::time::Duration;

use sinoray_io::Description;

use super::setup::Setup;
use crate::{Backend, Method, Plan, Report, Unit};

/// What a run made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The column of the rotation axis, in unbinned pixels.
    pub center: f64,
    /// The tilt that was undone.
    pub tilt_degrees: f64,
    /// Slices, rows and columns. A shard counts only its own slices, and may have none.
    pub shape: [usize; 3],
    /// How many such volumes a time series has; otherwise 1.
    pub volumes: usize,
    /// Which shard it was, and of how many.
    pub shard: Option<[usize; 2]>,
    /// The unit of the values.
    pub unit: Unit,
    /// The side of a voxel, if it is known.
    pub voxel_size_cm: Option<f64>,
    /// The values that integers span.
    pub window: Option<[f64; 2]>,
    /// Where it ran.
    pub backend: Backend,
    /// How it was reconstructed.
    pub method: Method,
    /// The name of the [`Kernel`](crate::Kernel), or `gridding` for the Fourier method and the iterative ones.
    pub kernel: &'static str,
    /// Slices that an earlier run had finished.
    pub resumed: usize,
    /// Values beyond the window, or beyond the range of f16.
    pub clamped: u64,
    /// Repairs, batches and the time in each stage.
    pub report: Report,
    /// The time of the whole run.
    pub elapsed: Duration,
}

impl Summary {
    /// The summary of a run that has made nothing yet.
    pub(super) fn planned(setup: &Setup<'_>, plan: &Plan, center: f64, description: &Description) -> Self {
        Self {
            center,
            tilt_degrees: setup.recipe.prepare.tilt_degrees(),
            shape: description.volume_shape(),
            volumes: 1,
            shard: setup.running.shard.map(|part| [part.index(), part.count()]),
            unit: plan.geometry().unit(),
            voxel_size_cm: description.voxel_size_cm,
            window: description.window,
            backend: plan.backend(),
            method: plan.method(),
            kernel: setup.planned_kernel(plan),
            resumed: 0,
            clamped: 0,
            report: Report::default(),
            elapsed: Duration::ZERO,
        }
    }
}

impl Summary {
    /// That of a time series, with one more volume.
    pub(super) fn followed_by(mut self, next: Self) -> Self {
        self.volumes += next.volumes;
        self.resumed += next.resumed;
        self.clamped += next.clamped;
        self.report.add(next.report);
        self
    }
}
