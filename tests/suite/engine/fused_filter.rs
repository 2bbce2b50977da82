//! The filter as one kernel, against the path through cuFFT.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};

use ndarray::Array3;
use sinoray::device::{Device, DeviceBuffer, DeviceStack};
use sinoray::{Filter, Geometry, NonFinite, Padding, Window, even_angles, f16};
use sinoray_device::{PeakScan, Staged, StagedLayout, Stream};
use sinoray_filter::CudaFilter;
use sinoray_tests::relative_error;

use crate::harness::Suite;
use crate::{ensure_within, register};

pub fn register(suite: &mut Suite) {
    register!(suite.on_gpu: every_padded_length, every_window_and_padding_with_half_tomo, packed_rows_are_alike);
}

/// The fused filter, and its twin.
fn both_paths(device: Device, filter: &Filter, geometry: &Geometry) -> Result<[CudaFilter; 2]> {
    let fused = CudaFilter::for_geometry(device, filter, geometry)?;
    let chunked = CudaFilter::through_cufft(device, filter, geometry)?;
    ensure!(!chunked.is_fused());
    Ok([fused, chunked])
}

fn noise(geometry: &Geometry, slices: usize) -> Array3<f32> {
    let [views, columns] = geometry.sinogram_shape();
    let mut random = fastrand::Rng::with_seed(3);
    Array3::from_shape_simple_fn((slices, views, columns), || random.f32() - 0.3)
}

/// The distance between what the two paths make, which must repair the same number of samples.
fn difference(paths: [CudaFilter; 2], geometry: &Geometry, stack: &Array3<f32>) -> Result<f64> {
    let [views, columns] = geometry.row_weights().output_shape();
    let mut results = Vec::new();
    for mut path in paths {
        let mut rows = Array3::from_elem((stack.dim().0, views, columns), f32::NAN);
        let repaired = path.apply(stack, &mut rows, NonFinite::Repair)?;
        ensure!(repaired as usize == stack.iter().filter(|value| !value.is_finite()).count());
        results.push(rows);
    }
    Ok(relative_error(results[0].view(), results[1].view()))
}

/// The CPU's twin stands in for most lengths, since cuFFT takes long to plan each.
fn every_padded_length(device: Device) -> Result<()> {
    let widest_of_its_length = |columns| Ok(Geometry::builder(1, columns).build()?.padded_length() / 2);
    let mut widths = (1..=14_000).map(widest_of_its_length).collect::<Result<Vec<_>>>()?;
    widths.dedup();
    let fitting_columns = device.info().capabilities.shared_memory / 21;
    for columns in widths {
        let geometry = Geometry::builder(3, columns).build()?;
        let stack = noise(&geometry, 2);
        let filter = Filter::default();
        let mut on_gpu = CudaFilter::new(device, &filter, [3, columns], geometry.compat())?;
        ensure!(on_gpu.is_fused() || columns > fitting_columns, "{columns} columns are not fused");
        let mut made = Array3::from_elem(stack.dim(), f32::NAN);
        let mut expected = made.clone();
        on_gpu.apply(&stack, &mut made, NonFinite::Refuse)?;
        let on_cpu = sinoray_filter::CpuFilter::new(&filter, [3, columns], geometry.compat())?;
        on_cpu.apply(&stack, &mut expected, NonFinite::Refuse)?;
        ensure_within!(relative_error(made.view(), expected.view()), 1e-6, "{columns} columns");
        if [1024, 2016, 2048, 2160, 2448, 2560, 3232, 4096].contains(&columns) {
            let paths = both_paths(device, &filter, &geometry)?;
            ensure_within!(difference(paths, &geometry, &stack)?, 1e-6, "{columns} columns, against cuFFT");
        }
    }
    Ok(())
}

fn every_window_and_padding_with_half_tomo(device: Device) -> Result<()> {
    let whole = Geometry::builder(5, 90).build()?;
    let half = |center| {
        Geometry::builder(7, 90).angles(even_angles(7, TAU, false)).center(center).half_tomo(true).build()
    };
    for geometry in [whole, half(20.3)?, half(71.0)?] {
        let mut stack = noise(&geometry, 2);
        stack[[0, 4, 0]] = f32::NAN;
        stack[[1, 1, 33]] = f32::INFINITY;
        for &window in Window::ALL {
            for &padding in Padding::ALL {
                let paths = both_paths(device, &Filter::new(window).cutoff(0.8).padding(padding), &geometry)?;
                ensure!(paths[0].is_fused());
                ensure_within!(difference(paths, &geometry, &stack)?, 1e-6, "{window}, {padding}");
            }
        }
    }
    Ok(())
}

/// The f16 rows of `room` slices, and the bytes of the factors that undo their scales.
fn packed(
    path: &mut CudaFilter,
    device: Device,
    stack: &Array3<f32>,
    room: usize,
) -> Result<(Vec<f32>, Vec<u8>)> {
    let (slices, views, columns) = stack.dim();
    let layout = StagedLayout::Packed(room);
    let memory = DeviceBuffer::from_host(device, &vec![u8::MAX; layout.bytes(slices, [views, columns])])?;
    let staged = Staged::new(memory.as_slice(), layout, [slices, views, columns])?;
    let input = DeviceBuffer::from_host(device, stack.as_slice().expect("it is contiguous"))?;
    let stream = Stream::new(device)?;
    let mut peak_scan = PeakScan::new(device)?;
    path.reserve(128)?;
    path.enqueue(&stream, DeviceStack::new(&input, [slices, views, columns])?, &mut peak_scan, &staged)?;
    stream.synchronize()?;
    let mut bytes = memory.to_vec()?;
    let factors = bytes.split_off(2 * room * views * columns)[..4 * room].to_vec();
    Ok((bytes.chunks(2).map(|pair| f16::from_le_bytes([pair[0], pair[1]]).into()).collect(), factors))
}

/// Slices and views differ widely in size, so that a wrong scale shows.
fn packed_rows_are_alike(device: Device) -> Result<()> {
    for (slices, room, columns) in [(3, 16, 1), (17, 32, 64), (64, 64, 131), (67, 128, 70)] {
        let geometry = Geometry::builder(5, columns).build()?;
        let mut stack = noise(&geometry, slices);
        for ((slice, view, _), value) in stack.indexed_iter_mut() {
            *value *= if slice == 1 { 0.0 } else { 2f32.powi(slice as i32 % 9 * 8 - 30 + view as i32) };
        }
        let [mut fused, mut chunked] =
            both_paths(device, &Filter::default().padding(Padding::Zeros), &geometry)?;
        let (made, factors) = packed(&mut fused, device, &stack, room)?;
        let (expected, expected_factors) = packed(&mut chunked, device, &stack, room)?;
        ensure!(factors == expected_factors, "the scales of {slices} slices differ");
        // Now and then a value rounds to the next f16.
        let error = relative_error(ndarray::aview1(&made), ndarray::aview1(&expected));
        ensure_within!(error, 1e-4, "{slices} slices of {columns} columns");
    }
    Ok(())
}
