//! Undoing a tilt and shifts: the values, the twins, and that batches do not show.

use anyhow::{Result, ensure};
use ndarray::{Array3, s};
use sinoray::{Alignment, Backend, Correction, Operation, Resources, Step};
use sinoray_tests::relative_error;

use crate::harness::Suite;
use crate::{ensure_within, register};

pub fn register(suite: &mut Suite) {
    register!(suite.on_backends: a_tilt_and_shifts_are_undone, straightening_does_not_depend_on_batches);
    register!(suite.test: shifts_that_do_not_suit_the_scan_are_refused);
}

fn shifts(views: usize) -> Vec<[f64; 2]> {
    (0..views).map(|view| [3.0 * (view as f64).sin(), 2.5 * (view as f64 * 1.7).cos()]).collect()
}

/// The result, and the number of slices in a batch.
fn corrected(
    correction: &Correction,
    raw: &Array3<f32>,
    resources: &Resources,
) -> Result<(Array3<f32>, usize)> {
    let mut made = Array3::from_elem(correction.output_shape(raw.dim().into(), 0)?, f32::NAN);
    let operation = Operation::correction(correction, raw.dim().into(), resources)?;
    let report = operation.stack_with(raw, &mut made, sinoray::Job::new())?;
    Ok((made, report.batch))
}

fn a_tilt_and_shifts_are_undone(backend: Backend) -> Result<()> {
    let [rows, views, columns] = [60, 7, 301];
    let center = 140.25;
    let (sin, cos) = 4f64.to_radians().sin_cos();
    let shifts = shifts(views);
    // Linear interpolation would be wrong by 5% on waves of this length.
    let pattern = |across: f64, down: f64| (0.6 * across).sin() * (0.5 * down + 1.0).cos();
    let recorded = Array3::from_shape_fn((rows, views, columns), |(row, view, column)| {
        let x = column as f64 - center - shifts[view][0];
        let y = row as f64 - 29.5 - shifts[view][1];
        pattern(x * cos - y * sin, x * sin + y * cos) as f32
    });
    let upright = Array3::from_shape_fn(recorded.dim(), |(row, _, column)| {
        pattern(column as f64 - center, row as f64 - 29.5) as f32
    });
    let alignment = Alignment::new(rows, columns).tilt(4.0).center(center).shifts(shifts);
    let (made, _) = corrected(
        &Correction::attenuation().align(alignment),
        &recorded,
        &Resources::new().backend(backend),
    )?;
    let inside = s![18..42, .., 10..290];
    ensure_within!(relative_error(made.slice(inside), upright.slice(inside)), 2e-3, "the straightened waves");
    Ok(())
}

fn straightening_does_not_depend_on_batches(backend: Backend) -> Result<()> {
    let [rows, views, columns] = [400, 12, 66];
    let mut random = fastrand::Rng::with_seed(2);
    let raw = Array3::from_shape_simple_fn((rows, views, columns), || 0.2 + random.f32());
    for bin in [1, 2] {
        let alignment = Alignment::new(rows, columns).tilt(-3.0).shifts(shifts(views));
        let correction = Correction::transmission()
            .bin(bin)
            .step(Step::smooth(1.0)?)
            .step(Step::double_flat(5)?)
            .align(alignment);
        let mut expected = Array3::zeros(correction.output_shape(raw.dim().into(), 0)?);
        correction.apply(&raw, 0, &mut expected)?;
        let resources = Resources::new().backend(backend);
        let (whole, _) = corrected(&correction, &raw, &resources)?;
        ensure_within!(relative_error(whole.view(), expected.view()), 1e-5, "binned by {bin}");
        let tight = if backend == Backend::Cuda {
            resources.gpu_memory(2 << 20)
        } else {
            resources.host_memory(2 << 20)
        };
        let (in_batches, batch) = corrected(&correction, &raw, &tight)?;
        ensure!(batch < rows / bin, "one batch of {batch} slices has no seam");
        ensure!(in_batches == whole, "batches of {batch} slices change the values");
    }
    Ok(())
}

fn shifts_that_do_not_suit_the_scan_are_refused() -> Result<()> {
    let upright = Alignment::new(4, 20);
    let unsuitable = [
        upright.clone().shifts(shifts(4)),
        upright.clone().shifts([[f64::NAN, 0.0]; 5]),
        upright.clone().shifts([[20.0, 0.0]; 5]),
        upright.tilt(46.0),
        Alignment::new(4, 21),
    ];
    for alignment in unsuitable {
        ensure!(
            Correction::attenuation().align(alignment.clone()).output_shape([4, 5, 20], 0).is_err(),
            "{alignment:?}"
        );
    }
    Ok(())
}
