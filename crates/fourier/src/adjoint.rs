//! A projector's transpose. It needs more tables than projection does, so they are made when it is first used.

use std::sync::{Arc, Mutex};

use ndarray::{ArrayViewMut3, Axis};
use rayon::prelude::*;
use sinoray_core::repair::{BadSamples, Rows};
use sinoray_core::sync::lock;
use sinoray_core::{Cancel, Geometry, NonFinite, Result, memory};
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, DeviceStack, PeakScan, Stream};

use crate::{CpuFourier, CpuPair, SharedPair, Way};

pub(crate) struct Adjoint {
    geometry: Geometry,
    on_cpu: Mutex<Option<Arc<CpuPair>>>,
    on_gpu: Mutex<Option<Arc<SharedPair>>>,
}

/// The lock is not held while `make` runs, since a thread of its pool may take up a call that wants the same lock.
fn kept<T>(place: &Mutex<Option<Arc<T>>>, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    if let Some(made) = lock(place).clone() {
        return Ok(made);
    }
    let made = Arc::new(make()?);
    Ok(Arc::clone(lock(place).get_or_insert(made)))
}

impl Adjoint {
    pub fn new(geometry: &Geometry) -> Self {
        Self { geometry: geometry.clone(), on_cpu: Mutex::default(), on_gpu: Mutex::default() }
    }

    /// The shapes must have been checked.
    pub fn on_host(
        &self,
        device: Option<Device>,
        sinograms: &dyn Rows,
        mut slices: ArrayViewMut3<'_, f32>,
    ) -> Result<()> {
        let [count, views, columns] = sinograms.shape();
        let group = count.min(CpuFourier::BEST_BATCH);
        let mut samples = memory::zeros(group * views * columns)?;
        for (index, output) in slices.axis_chunks_iter_mut(Axis(0), group).enumerate() {
            let samples = &mut samples[..output.dim().0 * views * columns];
            let read_row = |(row, into)| sinograms.read_row(index * group + row / views, row % views, into);
            let each_row = samples.par_chunks_mut(columns).enumerate().map(read_row);
            each_row.reduce(BadSamples::default, BadSamples::merge).into_result(NonFinite::Refuse)?;
            if let Some(device) = device {
                let result = DeviceBuffer::new(device, output.len())?;
                self.on_device(
                    device,
                    DeviceBuffer::from_host(device, samples)?.as_slice(),
                    result.as_slice(),
                )?;
                result.copy_to(output)?;
            } else {
                let pair = kept(&self.on_cpu, || CpuPair::new(&self.geometry))?;
                let mut scratch = memory::zeros(pair.scratch_floats(group))?;
                pair.apply(Way::Adjoint, samples, output, &mut scratch, &Cancel::new())?;
            }
        }
        Ok(())
    }

    pub fn on_device(
        &self,
        device: Device,
        sinograms: DeviceSlice<'_, f32>,
        slices: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let [views, columns] = self.geometry.sinogram_shape();
        let count = sinograms.len().div_ceil(views * columns);
        let stack = DeviceStack::new(sinograms, [count, views, columns])?;
        let stream = Stream::new(device)?;
        let mut peak_scan = PeakScan::new(device)?;
        for first in (0..count).step_by(PeakScan::MAX_SLICES) {
            peak_scan.enqueue(&stream, stack.slices(first..count.min(first + PeakScan::MAX_SLICES))?)?;
            peak_scan
                .bad_samples(&stream)?
                .into_result(NonFinite::Refuse)
                .map_err(|error| error.in_batch_at(first))?;
        }
        let pair = kept(&self.on_gpu, || SharedPair::new(device, &self.geometry))?;
        let queued = pair.enqueue(&stream, Way::Adjoint, sinograms, slices);
        stream.synchronize().and(queued)
    }
}
