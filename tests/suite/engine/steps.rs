//! The cleaning steps and the axis finder: their twins agree, and batches do not show.
//! `tests/python/test_steps.py` compares them with algotom, nabu and SciPy.

use std::f64::consts::{PI, TAU};

use anyhow::{Result, ensure};
use ndarray::{Array3, Axis, s};
use sinoray::device::Device;
use sinoray::{
    Backend, CenterFinder, Correction, Domain, Error, Geometry, Job, Plan, Precision, Step, even_angles,
};
use sinoray_tests::relative_error;

use super::noisy_stack;
use crate::harness::{Suite, gpu};
use crate::{ensure_within, register};

pub fn register(suite: &mut Suite) {
    register!(suite.on_gpu: twins_agree_on_small_stacks, twins_agree_on_large_stacks, every_form_of_vo_matches_the_cpu);
    register!(suite.on_gpu: margins_pass_between_batches_in_either_layout);
    register!(suite.on_backends: batches_do_not_show, the_axis_is_found_in_noise, empty_rows_and_a_tilt, nothing_to_match_is_doubted);
    register!(suite.on_backends: what_is_fixed_to_the_detector_is_passed_over, a_weak_paganin_filter_ends_at_its_margin);
    register!(suite.test: bad_parameters_and_values_are_refused);
}

fn steps() -> Result<Vec<(&'static str, Step)>> {
    Ok(vec![
        ("outliers", Step::outliers(0.04, 3)?),
        ("wide outliers", Step::outliers(0.01, 5)?),
        ("paganin", Step::paganin(30.0, 20.0, 5.0, 2e-4)?),
        ("unsharp", Step::unsharp(1.5, 1.2)?),
        ("smooth", Step::smooth(2.0)?),
        ("vo", Step::vo(3.0, 51, 21)?),
        ("munch", Step::munch(4, 8, 1.0)?),
        ("double flat", Step::double_flat(7)?),
        ("beam hardening", Step::beam_hardening(0.1, -0.01)?),
    ])
}

/// Transmissions with stripes, a dead column and bright spots.
fn flawed([rows, views, columns]: [usize; 3]) -> Result<Array3<f32>> {
    let mut random = fastrand::Rng::with_seed(9);
    let mut stack = noisy_stack(&Geometry::builder(views, columns).build()?, rows)
        .mapv(|integral| (-0.4 * integral).exp());
    for mut column in stack.lanes_mut(Axis(1)) {
        column *= if random.f32() < 0.1 { 0.9 + 0.2 * random.f32() } else { 1.0 };
    }
    stack.slice_mut(s![.., .., columns / 3]).fill(0.5);
    stack.map_inplace(|value| *value += if random.f32() < 0.003 { 1.0 } else { 0.0 });
    Ok(stack)
}

fn compare_twins(device: Device, shapes: &[[usize; 3]]) -> Result<()> {
    for &shape in shapes {
        let stack = flawed(shape)?;
        for (name, step) in steps()? {
            let domains: &[Domain] = match name {
                "paganin" => &[Domain::Transmission],
                "double flat" | "beam hardening" => &[Domain::Attenuation],
                _ => &[Domain::Transmission, Domain::Attenuation],
            };
            for &domain in domains {
                let mut on_cpu = stack.clone();
                let mut on_gpu = stack.clone();
                step.apply(&mut on_cpu, domain)?;
                step.apply_on_gpu(device, &mut on_gpu, domain)?;
                ensure!(on_cpu != stack || shape[2] < 8, "{name} changed nothing");
                ensure_within!(
                    relative_error(on_gpu.view(), on_cpu.view()),
                    1e-5,
                    "{name}, {domain:?}, {shape:?}"
                );
            }
        }
    }
    Ok(())
}

fn twins_agree_on_small_stacks(device: Device) -> Result<()> {
    compare_twins(device, &[[1, 1, 1], [2, 3, 5], [2, 37, 70]])
}

/// One has more views than shared memory sorts, one several chunks of views and groups of slices, and one
/// rows too long for an FFT in shared memory.
fn twins_agree_on_large_stacks(device: Device) -> Result<()> {
    compare_twins(device, &[[1, 7700, 40], [125, 701, 800], [2, 3, 30_000]])
}

/// The sort and the medians are compiled for several sizes, and these lie at either side of each limit.
fn every_form_of_vo_matches_the_cpu(device: Device) -> Result<()> {
    let sorts = [960, 961, 1920, 1921, 3840, 3841, 7680, 7681].map(|views| ([1, views, 12], [7, 3]));
    let medians = [[21, 3], [23, 21], [53, 51], [103, 101]].map(|sizes| ([2, 20, 300], sizes));
    for (shape, [large, small]) in sorts.into_iter().chain(medians) {
        let step = Step::vo(3.0, large, small)?;
        let mut on_cpu = flawed(shape)?;
        let mut on_gpu = on_cpu.clone();
        step.apply(&mut on_cpu, Domain::Transmission)?;
        step.apply_on_gpu(device, &mut on_gpu, Domain::Transmission)?;
        ensure_within!(relative_error(on_gpu.view(), on_cpu.view()), 1e-5, "{shape:?}, {large}, {small}");
    }
    Ok(())
}

fn batches_do_not_show(backend: Backend) -> Result<()> {
    let stack = flawed([150, 40, 65])?;
    let mut cases = Vec::new();
    let mut all = Correction::transmission().bin(2);
    for (name, step) in steps()? {
        cases.push((name, Correction::transmission().step(step.clone()), 1));
        all = all.step(step);
    }
    cases.push(("all, with paganin", all, 2));
    for (name, correction, bin) in cases {
        let mut integrals = Array3::zeros(correction.output_shape(stack.dim().into(), 0)?);
        correction.apply(&stack, 0, &mut integrals)?;
        let builder = Plan::builder(Geometry::builder(40, 65 / bin).build()?)
            .backend(backend)
            .precision(Precision::F32);
        let expected = builder.clone().build()?.stack(&integrals)?;
        let plan = builder.host_memory(if bin == 2 { 1 << 30 } else { 2_500_000 }).build()?;
        let mut made = Array3::<f32>::zeros(expected.dim());
        for part in [0..1, 1..40, 40..150 / bin] {
            plan.stack_with(&stack, &mut made, Job::new().correction(&correction).slices(part))?;
        }
        // On a GPU, the rounding of the FFT can swap ranks in Vo's method.
        let limit = if name == "all, with paganin" { 1e-3 } else { 2e-5 };
        ensure_within!(relative_error(made.view(), expected.view()), limit, "{name}");
    }
    Ok(())
}

/// A batch hands its margin on to the next. Odd rows of 16 bits lie at every alignment.
fn margins_pass_between_batches_in_either_layout(device: Device) -> Result<()> {
    let [rows, views, columns] = [150, 9, 33];
    let counts = flawed([rows, views, columns])?.mapv(|value| (value * 1000.0) as u16);
    let frames = counts.view().permuted_axes([1, 0, 2]).as_standard_layout().into_owned();
    // The second margin is wider than a batch.
    for sigma in [1.0, 10.0] {
        let correction = Correction::attenuation().step(Step::smooth(sigma)?);
        let mut integrals = Array3::zeros(counts.dim());
        correction.apply(&counts, 0, &mut integrals)?;
        let geometry = Geometry::builder(views, columns).build()?;
        let builder = Plan::builder(geometry).gpu(device.info().index).kernel(sinoray::Kernel::Shared);
        let plan = builder.build()?;
        let expected = plan.stack(&integrals)?;
        for stack in [counts.view(), frames.view().permuted_axes([1, 0, 2])] {
            let mut made = Array3::from_elem(expected.dim(), f32::NAN);
            let report = plan.stack_with(stack, &mut made, Job::new().correction(&correction))?;
            ensure!(report.batch < rows / 3, "batches of {} slices share too few margins", report.batch);
            ensure_within!(
                relative_error(made.view(), expected.view()),
                2e-5,
                "sigma {sigma}, {:?}",
                stack.strides()
            );
        }
    }
    Ok(())
}

fn a_weak_paganin_filter_ends_at_its_margin(backend: Backend) -> Result<()> {
    let step = Step::paganin(5.0, 20.0, 1.0, 2e-4)?;
    let filtered = |mut stack: Array3<f32>| -> Result<Array3<f32>> {
        match backend {
            Backend::Cuda => step.apply_on_gpu(gpu()?, &mut stack, Domain::Transmission)?,
            _ => step.apply(&mut stack, Domain::Transmission)?,
        }
        Ok(stack)
    };
    let stack = flawed([90, 5, 65])?;
    let margin = step.margin();
    let whole = filtered(stack.clone())?;
    let part = filtered(stack.slice(s![40 - margin..43 + margin, .., ..]).to_owned())?;
    let error = relative_error(part.slice(s![margin..margin + 3, .., ..]), whole.slice(s![40..43, .., ..]));
    ensure_within!(error, if backend == Backend::Cuda { 1e-6 } else { 1e-8 }, "three rows with their margin");
    Ok(())
}

fn finder(backend: Backend, angles: &[f64], rows: usize, columns: usize) -> Result<CenterFinder> {
    let finder = CenterFinder::new(angles, rows, columns)?;
    Ok(if backend == Backend::Cuda { finder.on(gpu()?) } else { finder })
}

/// Beads that fit the field of view, peaking near 2, with uniform noise whose deviation is 0.03.
fn scan(
    angles: &[f64],
    columns: usize,
    radius: f64,
    rows: usize,
    center: impl Fn(usize) -> f64,
) -> Result<Array3<f32>> {
    let mut stack = Array3::zeros((rows, angles.len(), columns));
    let mut random = fastrand::Rng::with_seed(4);
    for (row, mut sinogram) in stack.outer_iter_mut().enumerate() {
        let geometry = Geometry::builder(angles.len(), columns)
            .angles(angles.iter().copied())
            .center(center(row))
            .build()?;
        sinogram.assign(
            &(sinoray::phantom::Phantom::beads(radius, row as f64).sinogram(&geometry) / radius as f32),
        );
    }
    Ok(stack.mapv(|integral: f32| integral + 0.104 * (random.f32() - 0.5)))
}

fn the_axis_is_found_in_noise(backend: Backend) -> Result<()> {
    let golden = (0..300).map(|view| (f64::from(view) * 1.941_611) % PI).collect();
    let half_turns = [
        even_angles(180, PI, false),
        even_angles(181, PI, true),
        even_angles(400, -PI, false),
        even_angles(200, 3.3, false),
        golden,
    ];
    let full_turns =
        [even_angles(360, TAU, false), even_angles(301, TAU, false), even_angles(361, TAU, true)];
    let mut cases = Vec::new();
    for (center, radius) in [(170.0, 80.0), (127.5, 115.0), (101.3, 90.0), (133.8, 170.0)] {
        cases.extend(half_turns.iter().chain(&full_turns).map(|angles| (angles, center, radius)));
    }
    // Only a full turn covers an object whose axis is near an edge.
    for (center, radius) in [(12.3, 220.0), (230.6, 210.0)] {
        cases.extend(full_turns.iter().map(|angles| (angles, center, radius)));
    }
    for (angles, center, radius) in cases {
        for rows in [1, 12] {
            let found =
                finder(backend, angles, rows, 256)?.find(&scan(angles, 256, radius, rows, |_| center)?)?;
            let what = format!("{} views, {rows} rows, axis at {center}: {found:?}", angles.len());
            ensure_within!((found.center - center).abs(), 0.25, "{what}");
            // An overlap of 25 columns holds about as much noise as contrast, which deserves a warning.
            ensure!(found.doubt.is_none() || radius > 200.0, "{what}");
            ensure!(found.tilt_degrees.is_none(), "{what}");
        }
    }
    Ok(())
}

fn empty_rows_and_a_tilt(backend: Backend) -> Result<()> {
    let angles = even_angles(180, PI, false);
    let mut stack = scan(&angles, 128, 50.0, 32, |_| 60.4)?;
    let empty = scan(&angles, 128, 1e-3, 24, |_| 1e4)?;
    stack.slice_mut(s![..24, .., ..]).assign(&empty);
    let found = finder(backend, &angles, 32, 128)?.find(&stack)?;
    ensure!((found.center - 60.4).abs() < 0.25 && found.doubt.is_none(), "{found:?}");

    let leaning =
        scan(&angles, 128, 50.0, 64, |row| 60.4 + (row as f64 - 31.5) * (-2f64).to_radians().tan())?;
    let found = finder(backend, &angles, 64, 128)?.find(&leaning)?;
    ensure!(
        (found.center - 60.4).abs() < 0.25 && found.tilt_degrees.is_some_and(|tilt| (tilt + 2.0).abs() < 0.2),
        "{found:?}"
    );
    Ok(())
}

fn what_is_fixed_to_the_detector_is_passed_over(backend: Backend) -> Result<()> {
    /// What is recorded in place of a line integral, given its view and column.
    type Flaw = fn(f32, usize, usize) -> f32;
    let flaws: [(&str, Flaw); 7] = [
        ("slits", |value, _, column| if (20..236).contains(&column) { value } else { value + 4.0 }),
        ("one noisy border", |value, _, column| if column < 230 { value } else { 8.0 + 20.0 * value }),
        ("a soft beam", |value, _, column| value + 6.0 * (column as f32 / 128.0 - 1.0).powi(4)),
        ("stuck columns", |value, _, column| if (150..156).contains(&column) { 9.0 } else { value }),
        ("a speck", |value, _, column| if (140..150).contains(&column) { value + 5.0 } else { value }),
        ("a saturated frame", |value, view, _| if view == 0 { -1.0 } else { value }),
        ("a dark frame", |value, view, _| if view == 1 { 9.0 } else { value }),
    ];
    for angles in [even_angles(180, PI, false), even_angles(360, TAU, false)] {
        let clean = scan(&angles, 256, 80.0, 4, |_| 116.3)?;
        for (name, flaw) in flaws {
            let stack = Array3::from_shape_fn(clean.dim(), |at| flaw(clean[at], at.1, at.2));
            let found = finder(backend, &angles, 4, 256)?.find(&stack)?;
            let what = format!("{name}, {} views: {found:?}", angles.len());
            ensure_within!((found.center - 116.3).abs(), 0.5, "{what}");
            // These two are not masked, and at the seam of a half turn little moves beside the noise.
            let may_be_unsure = angles.len() == 180 && ["a soft beam", "a speck"].contains(&name);
            ensure!(found.doubt.is_none() || may_be_unsure, "{what}");
        }
    }
    Ok(())
}

fn nothing_to_match_is_doubted(backend: Backend) -> Result<()> {
    let half_turn = even_angles(180, PI, false);
    let third = even_angles(120, TAU / 3.0, false);
    let noise = scan(&half_turn, 128, 1e-3, 4, |_| 1e4)?;
    for (angles, stack) in
        [(&half_turn, &noise * 0.0), (&half_turn, noise), (&third, scan(&third, 128, 50.0, 4, |_| 60.0)?)]
    {
        let found = finder(backend, angles, 4, 128)?.find(&stack)?;
        ensure!(found.doubt.is_some() && found.center.is_finite(), "{found:?}");
    }
    Ok(())
}

fn bad_parameters_and_values_are_refused() -> Result<()> {
    let bad = [
        Step::outliers(-1.0, 3),
        Step::outliers(0.1, 4),
        Step::paganin(f64::NAN, 20.0, 1.0, 1e-4),
        Step::paganin(1e6, 1.0, 1e4, 1e-7),
        Step::unsharp(1.0, 0.0),
        Step::smooth(1e9),
        Step::vo(3.0, 50, 21),
        Step::munch(0, 8, 1.0),
        Step::munch(4, 99, 1.0),
    ];
    ensure!(bad.iter().all(|step| matches!(step, Err(Error::Invalid { .. }))));
    let mut stack = Array3::ones((2, 3, 4));
    stack[[1, 2, 0]] = f32::NAN;
    ensure!(matches!(
        Step::vo(3.0, 5, 3)?.apply(&mut stack, Domain::Transmission),
        Err(Error::NonFinite { slice: 1, view: 2, column: 0 })
    ));
    Ok(())
}
