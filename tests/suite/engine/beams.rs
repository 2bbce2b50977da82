//! Fans, cones and laminography through the Rust interface. The Python tests compare them with float64.

use anyhow::{Result, ensure};
use ndarray::{Array3, ArrayView3};
use sinoray::device::Device;
use sinoray::phantom::{Ball, Balls};
use sinoray::{Backend, Error, Geometry, Job, Kernel, Operation, Plan, Precision, Resources, VolumeGeometry};

use super::{noisy_stack, tolerance};
use crate::harness::Suite;
use crate::{ensure_within, register};

pub fn register(suite: &mut Suite) {
    register!(suite.on_backends: a_ball_reads_its_density, projection_agrees_with_exact_balls);
    register!(suite.on_kernels: every_kernel_makes_the_same_fans);
    register!(suite.on_gpu: small_volumes_agree_with_the_cpu, small_fans_agree_with_the_cpu, steep_beams_agree_with_the_cpu);
}

fn distance(made: ArrayView3<'_, f32>, expected: ArrayView3<'_, f32>) -> f64 {
    let norm = |values: ArrayView3<'_, f32>| {
        values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt()
    };
    norm((&made - &expected).view()) / norm(expected)
}

fn reconstruct(plan: &Plan, scan: &Array3<f32>, shape: [usize; 3]) -> Result<Array3<f32>> {
    let mut volume = Array3::from_elem(shape, f32::NAN);
    plan.stack_into(scan.view(), volume.view_mut())?;
    Ok(volume)
}

/// A cone and an inclined beam, and what a ball of density 1 reads in each.
fn both_beams(views: usize) -> Result<[(VolumeGeometry, f64); 2]> {
    let scan = || Geometry::builder(views, 64).center(32.2);
    Ok([
        (VolumeGeometry::cone(scan(), 49, 300.0).center_row(24.3).build()?, 1.0),
        (VolumeGeometry::laminography(scan(), 60, -30.0).depth(49).build()?, 30f64.to_radians().cos()),
    ])
}

fn a_ball_reads_its_density(backend: Backend) -> Result<()> {
    for (geometry, expected) in both_beams(120)? {
        let scan = Balls::from_iter([Ball::new(1.0, [0.5, 0.5, 0.0], 20.0)]).scan(&geometry);
        let shape = geometry.volume_shape();
        let volume = reconstruct(&Plan::for_volume(geometry).backend(backend).build()?, &scan, shape)?;
        ensure_within!((f64::from(volume[[24, 32, 32]]) / expected - 1.0).abs(), 5e-3, "the ball's middle");
    }
    Ok(())
}

fn projection_agrees_with_exact_balls(backend: Backend) -> Result<()> {
    // Voxels would make steps of a single surface, so the density rises in thin shells.
    let shells = |middle, radius: f64| {
        (1..=40).map(move |shell| Ball::new(0.1, middle, radius * f64::from(shell) / 40.0))
    };
    let balls = Balls::from_iter(shells([3.0, -5.0, 2.0], 18.0).chain(shells([-9.0, 7.0, -6.0], 10.0)));
    for (geometry, _) in both_beams(7)? {
        let volume = Array3::from_shape_fn(geometry.volume_shape(), |voxel| {
            let middle = geometry.position(voxel.into());
            let corner =
                |index: usize| [0, 1, 2].map(|axis| middle[axis] + (index >> axis & 1) as f64 / 2.0 - 0.25);
            (0..8).map(|index| balls.density(corner(index))).sum::<f64>() as f32 / 8.0
        });
        let mut scan = Array3::zeros(geometry.scan_shape());
        Operation::volume_projection(&geometry, &Resources::new().backend(backend))?.stack_with(
            volume.view(),
            scan.view_mut(),
            Job::new(),
        )?;
        ensure_within!(distance(scan.view(), balls.scan(&geometry).view()), 0.01, "the views");
    }
    Ok(())
}

fn fans_agree(geometry: Geometry, slices: usize, kernel: Kernel) -> Result<()> {
    let scan = noisy_stack(&geometry, slices);
    let [rows, columns] = geometry.slice_shape();
    let exact = Plan::builder(geometry.clone()).backend(Backend::Cpu).build()?;
    let has_wide_fan = geometry.source_distance().is_some_and(|distance| distance < 200.0);
    let is_tensor = matches!(kernel, Kernel::Tensor | Kernel::TensorHopper);
    let plan = Plan::builder(geometry).kernel(kernel).build();
    if kernel == Kernel::Texture || (is_tensor && has_wide_fan && columns > 100) {
        ensure!(matches!(plan, Err(Error::KernelUnavailable { .. })));
        return Ok(());
    }
    let plan = plan?;
    let [made, expected] = [plan, exact].map(|plan| reconstruct(&plan, &scan, [slices, rows, columns]));
    ensure_within!(
        distance(made?.view(), expected?.view()),
        tolerance(kernel),
        "{slices} fans with {kernel}"
    );
    Ok(())
}

fn every_kernel_makes_the_same_fans(kernel: Kernel) -> Result<()> {
    for (slices, source_distance) in [(1, 160.0), (19, 4000.0), (70, 420.0), (130, 300.0)] {
        let geometry =
            Geometry::builder(61, 150).center(77.7).slice_shape(131, 150).source_distance(source_distance);
        fans_agree(geometry.build()?, slices, kernel)?;
    }
    Ok(())
}

fn small_fans_agree_with_the_cpu(device: Device) -> Result<()> {
    for kernel in Kernel::for_gpu(&device.info().capabilities) {
        for slices in [3, 17, 65] {
            fans_agree(Geometry::builder(18, 20).source_distance(200.0).build()?, slices, kernel)?;
        }
    }
    Ok(())
}

fn volumes_agree(geometry: &VolumeGeometry) -> Result<()> {
    let scan = noisy_stack(geometry.plane(), geometry.scan_shape()[0]);
    let make = |backend, precision| {
        let plan = Plan::for_volume(geometry.clone()).backend(backend).precision(precision).build()?;
        reconstruct(&plan, &scan, geometry.volume_shape())
    };
    let expected = make(Backend::Cpu, Precision::F32)?;
    ensure!(expected.iter().any(|&value| value != 0.0));
    for (precision, limit) in [(Precision::F32, 2e-5), (Precision::Auto, 2e-3)] {
        let error = distance(make(Backend::Cuda, precision)?.view(), expected.view());
        ensure_within!(error, limit, "{:?} in {precision}", geometry.volume_shape());
    }
    Ok(())
}

fn small_volumes_agree_with_the_cpu(_: Device) -> Result<()> {
    for rows in [1, 5, 70] {
        volumes_agree(&VolumeGeometry::cone(Geometry::builder(9, 20), rows, 200.0).build()?)?;
        volumes_agree(&VolumeGeometry::laminography(Geometry::builder(9, 20), rows, 20.0).build()?)?;
    }
    Ok(())
}

fn steep_beams_agree_with_the_cpu(_: Device) -> Result<()> {
    let scan = || Geometry::builder(37, 141).center(66.6).slice_shape(97, 150);
    for source_distance in [100.0, 150.0, 260.0, 5000.0] {
        for center_row in [-20.5, 80.3, 170.0] {
            volumes_agree(
                &VolumeGeometry::cone(scan(), 203, source_distance).center_row(center_row).build()?,
            )?;
        }
    }
    for degrees in [-80.0, -45.0, 0.1, 60.0] {
        volumes_agree(&VolumeGeometry::laminography(scan(), 111, degrees).depth(333).build()?)?;
    }
    Ok(())
}
