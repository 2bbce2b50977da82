//! What the planner makes of each method's costs, on cards that need not be here.

use sinoray_backproject::{Pass, Variant};
use sinoray_device::Capabilities;

use super::fbp::FbpCosts;
use super::fourier::gridding_batch;
use crate::engine::schedule::{Batch, Costs, JobSize, Schedule, cap_stream_memory};
use crate::{Error, Geometry, Kernel};

const GIB: u64 = 1 << 30;
const SINOGRAM_BYTES: usize = 4 * 1800 * 2048;

fn with_driver(compute: (u32, u32), shared_kib: usize, driver: u32) -> FbpCosts {
    let variants = Variant::choices(&Capabilities::new(compute, shared_kib << 10, driver), None).unwrap();
    FbpCosts::new(&Geometry::builder(1800, 2048).build().unwrap(), &variants)
}

fn card(compute: (u32, u32), shared_kib: usize) -> FbpCosts {
    with_driver(compute, shared_kib, 12_040)
}

fn standard_stream(slices: usize) -> JobSize<'static> {
    JobSize {
        input_bytes: &|slices| slices * SINOGRAM_BYTES,
        corrected_bytes: SINOGRAM_BYTES,
        output_bytes: 4 * 2048 * 2048,
        ..JobSize::on_device(slices)
    }
}

fn kernels(costs: &FbpCosts, slices: usize) -> Vec<Kernel> {
    Schedule::fitting(costs, &JobSize::on_device(slices), 70 * GIB).unwrap().kernels()
}

#[test]
fn each_card_gets_the_kernels_it_runs() {
    assert_eq!(kernels(&card((9, 0), 227), 1), [Kernel::Shared]);
    assert_eq!(kernels(&card((9, 0), 227), 128), [Kernel::TensorHopper]);
    assert_eq!(kernels(&card((9, 0), 227), 129), [Kernel::TensorHopper, Kernel::Shared]);
    assert_eq!(kernels(&card((10, 0), 227), 128), [Kernel::Tensor]);
    assert_eq!(kernels(&card((7, 5), 64), 128), [Kernel::Shared]);
    assert_eq!(kernels(&with_driver((9, 0), 227, 12_000), 128), [Kernel::Tensor]);
}

#[test]
fn one_kernel_makes_a_whole_stream_and_gives_way_only_to_the_budget() {
    let costs = card((9, 0), 227);
    let kernels =
        |budget| Schedule::with_one_kernel(&costs, 129, &standard_stream(129), budget).unwrap().kernels();
    assert_eq!(kernels(70 * GIB), [Kernel::TensorHopper]);
    assert_eq!(kernels(80 << 20), [Kernel::Shared]);
}

#[test]
fn a_workstation_card_runs_the_largest_portable_batch_in_8_gb() {
    let schedule = Schedule::fitting(&card((8, 6), 99), &standard_stream(2048), 7 * GIB).unwrap();
    assert_eq!((schedule.kernels(), schedule.batch(), schedule.inputs.len()), (vec![Kernel::Tensor], 64, 2));
}

#[test]
fn one_more_slice_never_costs_more_than_one_slice_alone() {
    for costs in [card((9, 0), 227), card((8, 6), 99)] {
        let time = |slices| -> f32 {
            let schedule = Schedule::fitting(&costs, &JobSize::on_device(slices), 70 * GIB).unwrap();
            assert_eq!(schedule.batches.iter().map(|batch| batch.slices).sum::<usize>(), slices);
            let pass = |batch: &Batch| Pass { variant: costs.variants[batch.variant], slices: batch.slices };
            schedule.batches.iter().map(|batch| pass(batch).cost()).sum()
        };
        for slices in 1..400 {
            assert!(time(slices + 1) <= time(slices) + time(1) + 0.05, "after {slices} slices");
        }
    }
}

#[test]
fn the_standard_stream_takes_at_most_12_gib_however_much_is_free() {
    let schedule = Schedule::fitting(&card((9, 0), 227), &standard_stream(100_000), 70 * GIB).unwrap();
    assert!(schedule.total_bytes as u64 <= 12 * GIB, "{}", schedule.total_bytes);
}

#[test]
fn corrections_halve_the_batch_to_stay_within_12_gib_but_no_further() {
    let costs = card((9, 0), 227);
    let batch = |bytes_per_slice: usize| {
        let job = JobSize {
            input_bytes: &|_| 0,
            correction_bytes: &|slices| slices * bytes_per_slice,
            ..standard_stream(4096)
        };
        cap_stream_memory(70 * GIB, &job, |budget| Schedule::fitting(&costs, &job, budget)).unwrap().batch()
    };
    assert_eq!([0, 80 << 20, 300 << 20].map(batch), [128, 64, 128]);
}

/// Gridding that takes 128 MiB for each of up to 8 slices.
struct Gridding;

impl Costs for Gridding {
    fn table_bytes(&self) -> usize {
        1 << 20
    }

    fn best_batch(&self, job: &JobSize<'_>) -> usize {
        gridding_batch(job, SINOGRAM_BYTES)
    }

    fn scratch_bytes(&self, batch: &Batch) -> usize {
        batch.slices * SINOGRAM_BYTES
    }

    fn work_bytes(&self, slices: usize, _: usize) -> usize {
        slices.min(8) << 27
    }
}

#[test]
fn an_algorithms_own_memory_counts() {
    let batch =
        |job, budget| Schedule::fitting(&Gridding, &job, budget).map(|schedule| schedule.batch()).ok();
    let streamed = [70 * GIB, GIB, 100 << 20].map(|budget| batch(standard_stream(1000), budget));
    assert_eq!(streamed, [Some(32), Some(4), None]);
    assert_eq!(batch(JobSize::on_device(1000), 70 * GIB), Some(128));
}

#[test]
fn a_smaller_budget_means_smaller_batches_until_one_slice_does_not_fit() {
    let costs = card((9, 0), 227);
    let job = standard_stream(4096);
    let batch = |budget| {
        let schedule = Schedule::fitting(&costs, &job, budget).unwrap();
        assert!(schedule.total_bytes as u64 <= budget);
        schedule.batch()
    };
    assert_eq!([12 * GIB, 6 * GIB, 3 * GIB, 2 * GIB, 80 << 20].map(batch), [128, 64, 32, 16, 1]);
    let Err(Error::Budget { needed, .. }) = Schedule::fitting(&costs, &job, 1 << 20) else {
        panic!("1 MiB was enough")
    };
    assert_eq!(batch(needed), 1);
}
