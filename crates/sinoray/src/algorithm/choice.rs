//! Which method is faster for a job, from times that were measured on an H100 and on AVX2 cores.
//!
//! Nothing is timed here, so one job on one machine always gets the same method.

use sinoray_backproject::{Pass, Variant};
use sinoray_device::Capabilities;
use sinoray_fourier::{CpuFourier, CudaFourier, HostBytes};

use super::{Method, Precision};
use crate::engine::schedule::MAX_BATCH;
use crate::{Geometry, Kernel};

/// Times are for the standard slice, of 1800 views × 2048 columns, and are scaled to the job's.
const STANDARD_VIEWS: f64 = 1800.0;
const STANDARD_SIDE: f64 = 2048.0;
/// Beyond this many slices, the time of a job is taken as proportional to them.
const LONG_STACK: usize = 1 << 10;

/// What a job runs on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Processor {
    Cpu { threads: usize },
    Gpu { card: Capabilities, count: usize, memory: u64 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub processor: Processor,
    pub host_memory: u64,
}

/// What a plan will be asked to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    /// In one call.
    pub slices: usize,
    /// The plan is made for that call alone, so making it counts too.
    pub is_once: bool,
}

impl Default for Use {
    fn default() -> Self {
        Self { slices: LONG_STACK, is_once: false }
    }
}

/// The seconds that a job takes by each method, without the filter, which both share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    fbp: f64,
    /// Infinite if its tables do not fit the memory.
    fourier: f64,
    /// Reading, correcting, filtering and writing.
    rest: f64,
}

/// A geometry's sizes, as multiples of the standard slice's.
struct Sizes {
    /// Pixels times views.
    updates: f64,
    /// The frequencies of all views.
    samples: f64,
    pixels: f64,
}

impl Sizes {
    fn of(geometry: &Geometry) -> Self {
        let [views, columns] = geometry.row_weights().output_shape().map(|length| length as f64);
        let [height, width] = geometry.slice_shape().map(|length| length as f64);
        let unclipped = match geometry.clip() {
            Some((_, spans)) => spans.iter().map(|span| span.len() as f64).sum(),
            None => height * width,
        };
        let side = height.max(width);
        Self {
            updates: views / STANDARD_VIEWS * unclipped / STANDARD_SIDE.powi(2),
            // A row's period lies between the slice's width and that of the columns which it sees.
            samples: views / STANDARD_VIEWS * (side + columns.min(side)) / (2.0 * STANDARD_SIDE),
            pixels: height * width / STANDARD_SIDE.powi(2),
        }
    }
}

/// The seconds for slices that go in groups, each of which costs something whatever it holds.
fn in_groups(slices: usize, group: usize, per_group: f64, per_slice: f64) -> f64 {
    slices.div_ceil(group) as f64 * per_group + slices as f64 * per_slice
}

impl Estimate {
    pub fn new(geometry: &Geometry, precision: Precision, machine: Machine, usage: Use) -> Self {
        let sizes = Sizes::of(geometry);
        let tables = HostBytes::of_backprojection(geometry);
        let slices = usage.slices.clamp(1, LONG_STACK);
        let gridding = 0.4 * sizes.samples + 0.6 * sizes.pixels;
        let data = (sizes.samples + sizes.pixels) / 2.0;
        let (estimate, workers, planning, fits) = match machine.processor {
            Processor::Cpu { threads } => {
                let fbp = sizes.updates * cpu_backprojection_seconds(slices);
                let fourier = gridding * in_groups(slices, CpuFourier::BEST_BATCH, 0.6, 0.11);
                let estimate = Self { fbp, fourier, rest: 0.05 * data * slices as f64 };
                let planning = 0.2 * sizes.samples / threads as f64;
                (estimate, threads, planning, tables.on_cpu as u64 <= machine.host_memory)
            }
            Processor::Gpu { card, count, memory } => {
                let fbp = sizes.updates * gpu_backprojection_seconds(&card, precision, slices);
                let fourier =
                    in_groups(slices, CudaFourier::BEST_BATCH, 3e-5 + 4e-4 * gridding, 0.95e-4 * gridding);
                let estimate = Self { fbp, fourier, rest: 1e-3 * data * slices as f64 };
                // cuFFT's plan takes most of this. A GPU holds the tables and grids of the CPU, and FFTs' work areas.
                (estimate, count, 0.15 + 0.03 * sizes.samples, 3 * tables.on_cpu as u64 <= memory)
            }
        };
        let scale = usage.slices.max(1) as f64 / (slices * workers) as f64;
        let planning = if usage.is_once { planning } else { 0.0 };
        let fits = fits && tables.building as u64 <= machine.host_memory;
        Self {
            fbp: scale * estimate.fbp,
            fourier: if fits { scale * estimate.fourier + planning } else { f64::INFINITY },
            rest: scale * estimate.rest,
        }
    }

    pub fn faster(&self) -> Method {
        if self.fourier < self.fbp { Method::Fourier } else { Method::Fbp }
    }

    /// How many times as fast the whole job would be by the Fourier method, if that is worth telling.
    #[cfg(feature = "files")]
    pub fn notable_gain(&self) -> Option<f64> {
        let gain = (self.fbp + self.rest) / (self.fourier + self.rest);
        let saved_seconds = self.fbp - self.fourier;
        (gain > 2.0 && saved_seconds > 2.0).then_some(gain)
    }
}

/// On one core.
fn cpu_backprojection_seconds(slices: usize) -> f64 {
    (1.44 * slices as f64).min(in_groups(slices, 16, 15.2, 0.0))
}

fn gpu_backprojection_seconds(card: &Capabilities, precision: Precision, slices: usize) -> f64 {
    let kernel = (precision == Precision::F32).then_some(Kernel::Shared);
    // A card without a kernel is refused when its plan is built.
    let variants = Variant::choices(card, kernel).unwrap_or_default();
    1e-3 * Pass::cover(&variants, slices, MAX_BATCH).iter().map(|pass| f64::from(pass.cost())).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(compute: (u32, u32), shared_kib: usize) -> Machine {
        let card = Capabilities::new(compute, shared_kib << 10, 13_000);
        Machine { processor: Processor::Gpu { card, count: 1, memory: 8 << 30 }, host_memory: 4 << 30 }
    }

    fn estimate(machine: Machine, [views, columns]: [usize; 2], slices: usize, is_once: bool) -> Estimate {
        let geometry = Geometry::builder(views, columns).build().unwrap();
        Estimate::new(&geometry, Precision::Auto, machine, Use { slices, is_once })
    }

    #[test]
    fn on_a_gpu_the_methods_cross_where_they_were_measured_to() {
        let faster = |shape, slices, is_once| estimate(gpu((9, 0), 227), shape, slices, is_once).faster();
        assert_eq!(faster([900, 1024], 128, false), Method::Fbp);
        assert_eq!(faster([1800, 2048], 128, false), Method::Fourier);
        assert_eq!(faster([200, 2048], 128, false), Method::Fbp);
        assert_eq!(faster([1800, 2048], 1, false), Method::Fourier);
        assert_eq!(faster([1800, 2048], 1, true), Method::Fbp, "the plan takes longer than the slice");
        assert_eq!(estimate(gpu((7, 0), 96), [900, 1024], 128, false).faster(), Method::Fourier);
    }

    #[test]
    fn tables_that_do_not_fit_leave_backprojection() {
        let cores = |host_memory| Machine { processor: Processor::Cpu { threads: 8 }, host_memory };
        assert_eq!(estimate(cores(4 << 30), [1800, 2048], 128, true).faster(), Method::Fourier);
        assert_eq!(estimate(cores(32 << 20), [1800, 2048], 128, true).faster(), Method::Fbp);
    }

    #[cfg(feature = "files")]
    #[test]
    fn only_a_gain_on_the_whole_job_is_notable() {
        assert_eq!(estimate(gpu((9, 0), 227), [1800, 2048], 2048, true).notable_gain(), None);
        assert!(estimate(gpu((7, 0), 96), [3600, 4096], 2048, true).notable_gain().is_some());
    }
}
