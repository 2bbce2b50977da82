//! The matched pair, and the iterative methods on the engine. `tests/python/test_iterative.py` judges their slices.

use anyhow::{Result, ensure};
use ndarray::{Array3, ArrayView3, s};
use sinoray::device::{Device, DeviceBuffer, DeviceStack};
use sinoray::{
    Backend, Cancel, Correction, Error, Geometry, GeometryBuilder, Job, Method, NonFinite, Operation, Plan,
    PlanBuilder, Projector, Resources, Step,
};
use sinoray_device::Stream;
use sinoray_solve::{Denoising, Gpu, Host, Space};

use super::noisy_stack;
use crate::harness::Suite;
use crate::{ensure_within, register};

pub fn register(suite: &mut Suite) {
    register!(suite.on_backends:
        the_adjoint_is_the_transpose,
        batches_and_workers_hardly_change_a_volume,
        a_part_of_a_corrected_job_is_that_of_the_whole,
        a_bad_sample_is_located_or_repaired,
        an_empty_scan_gives_empty_slices,
        iteration_stops_when_it_is_cancelled,
    );
    register!(suite.on_gpu: solvers_agree_with_the_cpu, denoising_agrees_across_tiles, the_adjoint_takes_device_buffers);
}

const METHODS: [Method; 3] = [Method::Tv, Method::Sirt, Method::Cgls];

fn noise(shape: [usize; 3], seed: u64) -> Array3<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Array3::from_shape_simple_fn(shape, || random.f32() - 0.5)
}

fn dot(left: ArrayView3<'_, f32>, right: ArrayView3<'_, f32>) -> f64 {
    left.iter().zip(&right).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Of the slice that differs most.
fn distance(made: ArrayView3<'_, f32>, expected: ArrayView3<'_, f32>) -> f64 {
    let of_slice = |index: usize| {
        let [made, expected] =
            [made.slice(s![index..=index, .., ..]), expected.slice(s![index..=index, .., ..])];
        let difference = &made - &expected;
        (dot(difference.view(), difference.view()) / dot(expected, expected)).sqrt()
    };
    (0..made.dim().0).map(of_slice).map(f64::abs).max_by(f64::total_cmp).unwrap()
}

fn geometries() -> Vec<GeometryBuilder> {
    let mut random = fastrand::Rng::with_seed(3);
    let mut several =
        |count: usize, size: f64| Vec::from_iter((0..count).map(|_| size * (random.f64() - 0.5)));
    vec![
        Geometry::builder(40, 48),
        Geometry::builder(31, 57).angles(several(31, 9.0)).axis_shifts(several(31, 6.0)).center(22.3),
        Geometry::builder(50, 40).slice_shape(23, 61).pixel_size_cm(2e-4).scale(3.0).clip_circle(1.0),
        Geometry::builder(64, 40).half_tomo(true).center(6.5).region(3..50, 10..41),
    ]
}

fn the_adjoint_is_the_transpose(backend: Backend) -> Result<()> {
    for geometry in geometries() {
        let geometry = geometry.build()?;
        let stack_of = |[rows, columns]: [usize; 2], seed| noise([11, rows, columns], seed);
        let slices = stack_of(geometry.slice_shape(), 1);
        let sinograms = stack_of(geometry.sinogram_shape(), 2);
        let projector = Projector::new(&geometry, backend.device(0)?)?;
        let forward = dot(projector.stack(&slices)?.view(), sinograms.view());
        let adjoint = projector.adjoint(&sinograms)?;
        ensure_within!((dot(slices.view(), adjoint.view()) / forward - 1.0).abs(), 1e-5, "{projector:?}");

        let mut in_batches = Array3::from_elem(slices.dim(), f32::NAN);
        let operation = Operation::adjoint(&geometry, &Resources::new().backend(backend))?;
        operation.stack_with(&sinograms, &mut in_batches, Job::new())?;
        ensure_within!(distance(in_batches.view(), adjoint.view()), 1e-5, "{operation:?}");
    }
    Ok(())
}

fn the_adjoint_takes_device_buffers(device: Device) -> Result<()> {
    let geometry = Geometry::builder(40, 48).build()?;
    let mut sinograms = noise([3, 40, 48], 1);
    let projector = Projector::new(&geometry, device)?;
    let output = DeviceBuffer::new(device, 3 * 48 * 48)?;
    projector.adjoint_on_device(&DeviceBuffer::from_array(device, sinograms.view())?, &output)?;
    let made = Array3::from_shape_vec([3, 48, 48], output.to_vec()?)?;
    ensure_within!(
        distance(made.view(), Projector::new(&geometry, None)?.adjoint(&sinograms)?.view()),
        1e-5,
        "slices"
    );
    ensure!(projector.adjoint_on_device(&DeviceBuffer::new(device, 40 * 48)?, &output).is_err());
    sinograms[[2, 5, 6]] = f32::NAN;
    let outcome = projector.adjoint_on_device(&DeviceBuffer::from_array(device, sinograms.view())?, &output);
    ensure!(matches!(outcome, Err(Error::NonFinite { slice: 2, view: 5, column: 6 })), "{outcome:?}");
    Ok(())
}

fn builder(method: Method, backend: Backend) -> Result<PlanBuilder> {
    let builder =
        Plan::builder(Geometry::builder(30, 40).center(19.2).build()?).method(method).backend(backend);
    Ok(if method == Method::Tv { builder } else { builder.iterations(6) })
}

fn sinograms(slices: usize) -> Result<Array3<f32>> {
    Ok(noisy_stack(&Geometry::builder(30, 40).center(19.2).build()?, slices))
}

fn solvers_agree_with_the_cpu(device: Device) -> Result<()> {
    for (geometry, slices) in geometries().into_iter().zip([1, 2, 11, 7]) {
        let geometry = geometry.build()?;
        let sinograms = noisy_stack(&geometry, slices);
        let input = DeviceBuffer::from_array(device, sinograms.view())?;
        for method in METHODS {
            let builder = Plan::builder(geometry.clone()).method(method).iterations(4);
            let expected = builder.clone().backend(Backend::Cpu).build()?.stack(&sinograms)?;
            let plan = builder.backend(Backend::Cuda).build()?;
            let output = DeviceBuffer::new(device, expected.len())?;
            plan.stack_on_device(DeviceStack::new(&input, sinograms.dim().into())?, &output)?;
            let made = Array3::from_shape_vec(expected.dim(), output.to_vec()?)?;
            ensure_within!(distance(made.view(), expected.view()), 1e-4, "{method} with {plan:?}");
            ensure!(plan.stack(&sinograms)? == plan.stack(&sinograms)?, "{method} does not repeat");
        }
    }
    Ok(())
}

fn denoising_agrees_across_tiles(device: Device) -> Result<()> {
    fn denoised<S: Space>(mut space: S, values: &Array3<f32>) -> Result<(Array3<f32>, Vec<f32>)> {
        let shape = values.dim().into();
        let mut noisy = space.zeros(shape)?;
        let mut image = space.zeros(shape)?;
        let mut field = space.field(shape)?;
        space.write(values.as_slice().unwrap(), &mut noisy)?;
        for _ in 0..2 {
            space.denoise(Denoising { weight: 0.1, least: -0.05 }, &noisy, &mut field, &mut image)?;
        }
        let norms = space.norms_of(&image)?;
        Ok((Array3::from_shape_vec(shape, space.read(&image)?)?, space.read(&norms)?))
    }

    let stream = Stream::new(device)?;
    for shape in [[1, 39, 23], [7, 77, 45], [2, 1, 3]] {
        let values = noise(shape, 4) + 0.1;
        let floats = Gpu::OWN_FLOATS + 7 * values.len();
        let scratch = DeviceBuffer::new(device, 4 * floats)?;
        let (made, norms) = denoised(Gpu::new(&stream, scratch.as_slice())?, &values)?;
        let (expected, expected_norms) = denoised(Host::new(&mut vec![0.0; floats]), &values)?;
        ensure_within!(distance(made.view(), expected.view()), 1e-4, "the image of {shape:?}");
        ensure_within!(f64::from(norms[0] / expected_norms[0] - 1.0).abs(), 1e-4, "its norm");
    }
    Ok(())
}

fn batches_and_workers_hardly_change_a_volume(backend: Backend) -> Result<()> {
    let sinograms = sinograms(40)?;
    for method in METHODS {
        let run = |builder: PlanBuilder| -> Result<_> {
            let mut slices = Array3::from_elem([40; 3], f32::NAN);
            let report = builder.build()?.stack_into(&sinograms, &mut slices)?;
            Ok((slices, report))
        };
        let (expected, roomy) = run(builder(method, backend)?)?;
        let within = |bytes| -> Result<_> {
            let builder = builder(method, backend)?;
            run(if backend == Backend::Cpu { builder.host_memory(bytes) } else { builder.gpu_memory(bytes) })
        };
        // A refusal names the least that will do.
        let Err(Ok(Error::Budget { needed, .. })) = within(1000).map_err(|error| error.downcast()) else {
            anyhow::bail!("1000 bytes were enough for {method}");
        };
        let budget = needed + needed / 20;
        let (tight_slices, tight) = within(budget)?;
        ensure!(tight.batch < roomy.batch && tight.gpu_memory <= budget, "{tight:?} beside {roomy:?}");
        let (shared_slices, shared) = run(builder(method, backend)?.gpus([0, 0]).cpu_workers(2))?;
        let convergence = roomy.convergence.unwrap();
        // Conjugate gradients magnify rounding, until it can hasten or delay them by an iteration.
        let tolerance = if method == Method::Cgls { convergence.last_change() } else { 1e-3 };
        for (slices, report) in [(tight_slices, tight), (shared_slices, shared)] {
            ensure_within!(
                distance(slices.view(), expected.view()),
                tolerance,
                "{method} in batches of {}",
                report.batch
            );
            for (made, expected) in
                report.convergence.unwrap().residuals().into_iter().zip(convergence.residuals())
            {
                ensure_within!((made / expected - 1.0).abs(), tolerance, "the residuals of {method}");
            }
        }
    }
    Ok(())
}

fn a_part_of_a_corrected_job_is_that_of_the_whole(backend: Backend) -> Result<()> {
    let raw = sinograms(40)?.mapv(|integral| (-integral / 30.0).exp());
    let correction = Correction::transmission().step(Step::smooth(0.7)?);
    let plan = builder(Method::Tv, backend)?.build()?;
    let mut whole = Array3::<f32>::zeros([40; 3]);
    let mut part = whole.clone();
    let job = || Job::new().correction(&correction);
    let of_whole = plan.stack_with(&raw, &mut whole, job())?.convergence.unwrap();
    let of_part = plan.stack_with(&raw, &mut part, job().slices(17..20))?.convergence.unwrap();
    ensure!(of_part.weight() == of_whole.weight() && of_part.weight().is_some());
    let rows = s![17..20, .., ..];
    ensure_within!(distance(part.slice(rows), whole.slice(rows)), 1e-3, "the part");
    ensure!(part.slice(s![..17, .., ..]).iter().all(|&value| value == 0.0), "the halo was written");
    Ok(())
}

fn a_bad_sample_is_located_or_repaired(backend: Backend) -> Result<()> {
    let mut sinograms = sinograms(50)?;
    sinograms[[47, 3, 4]] = f32::INFINITY;
    for method in METHODS {
        let outcome = builder(method, backend)?.build()?.stack(&sinograms);
        ensure!(matches!(outcome, Err(Error::NonFinite { slice: 47, view: 3, column: 4 })), "{outcome:?}");
        let mut slices = Array3::from_elem([50, 40, 40], f32::NAN);
        let plan = builder(method, backend)?.non_finite(NonFinite::Repair).build()?;
        ensure!(plan.stack_into(&sinograms, &mut slices)?.repaired == 1);
        ensure!(slices.iter().all(|value| value.is_finite()));
    }
    Ok(())
}

fn an_empty_scan_gives_empty_slices(backend: Backend) -> Result<()> {
    for method in METHODS {
        let mut slices = Array3::from_elem([2, 40, 40], f32::NAN);
        let report =
            builder(method, backend)?.build()?.stack_into(&Array3::<f32>::zeros([2, 30, 40]), &mut slices)?;
        ensure!(slices.iter().all(|&value| value == 0.0) && report.convergence.unwrap().has_converged());
    }
    Ok(())
}

fn iteration_stops_when_it_is_cancelled(backend: Backend) -> Result<()> {
    let sinograms = sinograms(8)?;
    for method in METHODS {
        let plan = builder(method, backend)?.iterations(10_000).build()?;
        let cancel = Cancel::new();
        let (started, start) = std::sync::mpsc::channel();
        let job = Job::new().cancel(cancel.clone()).on_progress(move |_| started.send(()).unwrap_or(()));
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || {
                let _ = start.recv();
                std::thread::sleep(std::time::Duration::from_millis(10));
                cancel.cancel();
            });
            plan.stack_with(&sinograms, &mut Array3::<f32>::zeros([8, 40, 40]), job)
        });
        ensure!(matches!(outcome, Err(Error::Cancelled)), "{method}: {outcome:?}");
    }
    Ok(())
}
