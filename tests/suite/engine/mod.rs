mod accuracy;
mod alignment;
mod arrays;
mod bad_input;
mod beams;
mod correction;
mod cpu_batches;
mod fourier;
mod fused_filter;
mod golden;
mod iterative;
mod nufft;
mod operations;
mod projection;
mod random;
mod sizes;
mod stages;
mod steps;
mod streaming;

use anyhow::Result;
use ndarray::{Array3, ArrayView2, Axis};
use sinoray::{Geometry, Kernel, Plan};
use sinoray_tests::{Case, Reference, noisy_sinogram};

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    accuracy::register(suite);
    alignment::register(suite);
    arrays::register(suite);
    bad_input::register(suite);
    beams::register(suite);
    correction::register(suite);
    cpu_batches::register(suite);
    fourier::register(suite);
    fused_filter::register(suite);
    golden::register(suite);
    iterative::register(suite);
    nufft::register(suite);
    operations::register(suite);
    projection::register(suite);
    random::register(suite);
    sizes::register(suite);
    stages::register(suite);
    steps::register(suite);
    streaming::register(suite);
}

/// The relative error allowed against float64 on any data, pure noise included. On noise, rounding
/// weights to 8 bits gives about 3e-3, and rounding weights and samples to f16 about 3e-4.
pub fn tolerance(kernel: Kernel) -> f64 {
    match kernel {
        Kernel::Texture => 5e-3,
        _ if kernel.is_f32() => 2e-5,
        _ => 5e-4,
    }
}

fn plan(case: &Case, kernel: Kernel) -> Result<Plan> {
    Ok(Plan::builder(case.geometry()?).filter(case.filter()).kernel(kernel).build()?)
}

/// Sinograms that all differ.
fn noisy_stack(geometry: &Geometry, slices: usize) -> Array3<f32> {
    let sinograms: Vec<_> = (0..slices).map(|slice| noisy_sinogram(geometry, slice as u64)).collect();
    ndarray::stack(Axis(0), &sinograms.iter().map(|sinogram| sinogram.view()).collect::<Vec<_>>())
        .expect("equal shapes")
}

/// The error of a slice, relative to the reference's norm or, where that is smaller, its noise level.
/// Clipped pixels must match exactly.
fn error_of(case: &Case, sinogram: ArrayView2<'_, f32>, slice: ArrayView2<'_, f32>) -> f64 {
    error_from(case, &case.reference(sinogram), slice)
}

fn error_from(case: &Case, reference: &Reference<'_>, slice: ArrayView2<'_, f32>) -> f64 {
    let expected = reference.lattice(1);
    assert_eq!(slice.shape(), expected.shape());
    let mut distance = 0.0;
    let mut norm = 0.0;
    let mut count = 0.0;
    for (&got, &expected) in slice.iter().zip(&expected) {
        if case.clip_circle.is_some_and(|fill| f64::from(fill) == expected) {
            distance += if f64::from(got) == expected { 0.0 } else { f64::INFINITY };
        } else {
            distance += (f64::from(got) - expected).powi(2);
            norm += expected * expected;
            count += 1.0;
        }
    }
    if distance == 0.0 {
        0.0
    } else {
        (distance / f64::max(norm, count * reference.incoherent_level().powi(2))).sqrt()
    }
}
