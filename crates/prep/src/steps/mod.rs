//! The steps that clean a scan. Each works in place on f32 `rows × views × columns`.
//!
//! A step is one module here. It holds a constructor on [`Step`], a type that implements [`StepImpl`],
//! and that type's twin on a GPU, which implements [`CudaStep`]. Nothing else in the crate names a step.

mod beam_hardening;
mod blur;
mod double_flat;
mod frames;
mod munch;
mod outliers;
mod paganin;
mod sinograms;
mod vo;
mod wavelets;

use std::fmt::Debug;
use std::sync::Arc;

use ndarray::{ArrayView3, ArrayViewMut3};
use sinoray_core::limits::{MAX_COLUMNS, MAX_VIEWS, check_count, within};
use sinoray_core::repair::usable;
use sinoray_core::{Error, Result};
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Stream};

use crate::outcome::Clock;

/// What the values that a step works on are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Domain {
    /// Normalised intensities: bright is high, and a pixel's error is a factor.
    Transmission,
    /// Line integrals: bright is low, and a pixel's error is an offset.
    Attenuation,
}

impl Domain {
    fn name(self) -> &'static str {
        match self {
            Self::Transmission => "transmission",
            Self::Attenuation => "attenuation",
        }
    }
}

/// When a [`Correction`](crate::Correction) runs a step. The phases follow each other in this order, and
/// the steps of one phase run in the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// On the detector's own pixels, once they are normalised. All later phases work on bins.
    BeforeBinning,
    /// Phase retrieval, which models projections that no filter has touched.
    Retrieval,
    /// Filters within a projection.
    Projections,
    /// Work on sinograms, before the logarithm.
    Sinograms,
    /// On the finished line integrals. The margin is gone by then, so a step here cannot have one.
    AfterLogarithm,
    /// Changes of their scale, after which a stripe would no longer be an offset. It has no margin either.
    Linearisation,
}

/// What a correction must know of a step, and its work on the CPU. No method has a default, because a wrong
/// one would give wrong values or budgets without an error.
pub(crate) trait StepImpl: Debug + Send + Sync {
    /// What errors call it.
    fn name(&self) -> &'static str;

    fn phase(&self) -> Phase;

    /// Where its time is reported.
    fn clock(&self) -> Clock;

    /// The one domain that it can work in, or `None` if either will do. A correction turns line integrals
    /// into transmissions for a step that needs them. Only the last two phases are sure to have line integrals.
    fn needed_domain(&self) -> Option<Domain>;

    /// Whether it treats each sinogram alone, so that it may be given any of the rows without the others.
    fn is_per_sinogram(&self) -> bool;

    /// Rows either side that a row of the result depends on.
    fn margin(&self) -> usize;

    /// Over how many pixels it spreads one count: the inverse of the largest weight of a filter that
    /// smooths, and otherwise 1.
    fn pixels_averaged(&self) -> f32;

    /// The host memory to set aside for [`on_cpu`](Self::on_cpu). The few projections that its threads
    /// hold at a time need not be counted.
    fn host_bytes(&self, shape: [usize; 3]) -> usize;

    fn on_cpu(&self, data: &mut [f32], shape: [usize; 3], domain: Domain) -> Result<()>;

    /// The GPU memory that [`on_gpu`](Self::on_gpu) takes.
    fn gpu_bytes(&self, shape: [usize; 3]) -> usize;

    /// Prepares for stacks of this shape, or with fewer rows.
    fn on_gpu(&self, device: Device, shape: [usize; 3]) -> Result<Box<dyn CudaStep>>;
}

/// A step with its kernels and memory on a GPU.
pub(crate) trait CudaStep: Send {
    /// Queues the step on `data`. The caller has checked that `data` holds exactly `rows` rows, that they
    /// have the prepared views and columns, and that `rows` is at most the prepared number.
    fn enqueue(
        &mut self,
        stream: &Stream,
        data: DeviceSlice<'_, f32>,
        rows: usize,
        domain: Domain,
    ) -> Result<()>;
}

/// One way of cleaning a scan. Add it to a [`Correction`](crate::Correction), or apply it alone.
#[derive(Clone, Debug)]
pub struct Step(pub(crate) Arc<dyn StepImpl>);

/// Refuses a median's window that has no middle, or is too large.
fn check_window(what: &str, size: usize, max_size: usize) -> Result<usize> {
    if size % 2 == 1 && (3..=max_size).contains(&size) {
        Ok(size)
    } else {
        Err(Error::invalid(what, format!("odd, from 3 to {max_size}"), size))
    }
}

/// The index that `index` repeats in `b a | a b c d | d c`.
fn mirrored(index: isize, length: usize) -> usize {
    sinoray_core::Padding::Symmetric.source(index, length).expect("symmetric padding always repeats a sample")
}

/// How many of `slices` to clean at a time within `room`, if each needs `bytes` of scratch memory.
fn slices_per_group(slices: usize, bytes: usize, room: usize) -> usize {
    (room / bytes).clamp(1, slices.min(1024))
}

/// A bound on the host memory for removing the stripes of one sinogram: four arrays of its size, with
/// room for the wavelets' borders.
fn stripe_removal_host_bytes([_, views, columns]: [usize; 3]) -> usize {
    4 * size_of::<f32>() * (views + 40) * (columns + 40)
}

impl Step {
    fn new(step: impl StepImpl + 'static) -> Self {
        Self(Arc::new(step))
    }

    /// Rows either side that a row of the result depends on.
    pub fn margin(&self) -> usize {
        self.0.margin()
    }

    fn check(&self, [rows, views, columns]: [usize; 3], domain: Domain) -> Result<()> {
        check_count("detector rows", rows, MAX_VIEWS)?;
        check_count("views", views, MAX_VIEWS)?;
        check_count("detector columns", columns, MAX_COLUMNS)?;
        self.check_domain(domain)
    }

    pub(crate) fn check_domain(&self, domain: Domain) -> Result<()> {
        match self.0.needed_domain() {
            Some(needed) if needed != domain => {
                Err(Error::invalid(format!("the input of {}", self.0.name()), needed.name(), domain.name()))
            }
            _ => Ok(()),
        }
    }

    /// Runs `work` on the values as one contiguous run.
    fn contiguous(
        &self,
        mut stack: ArrayViewMut3<'_, f32>,
        domain: Domain,
        work: impl FnOnce(&mut [f32], [usize; 3]) -> Result<()>,
    ) -> Result<()> {
        let shape = stack.dim().into();
        self.check(shape, domain)?;
        if let Some(((slice, view, column), _)) = stack.indexed_iter().find(|(_, value)| !usable(**value)) {
            return Err(Error::NonFinite { slice, view, column });
        }
        if let Some(values) = stack.as_slice_mut() {
            return work(values, shape);
        }
        let mut values: Vec<f32> = stack.iter().copied().collect();
        work(&mut values, shape)?;
        stack.assign(&ArrayView3::from_shape(shape, &values).map_err(Error::external)?);
        Ok(())
    }

    /// Cleans `rows × views × columns` in place, on the CPU.
    pub fn apply<'a>(&self, stack: impl Into<ArrayViewMut3<'a, f32>>, domain: Domain) -> Result<()> {
        self.contiguous(stack.into(), domain, |values, shape| self.0.on_cpu(values, shape, domain))
    }

    /// The twin of [`apply`](Self::apply) on a GPU, for a host array that fits its memory.
    pub fn apply_on_gpu<'a>(
        &self,
        device: Device,
        stack: impl Into<ArrayViewMut3<'a, f32>>,
        domain: Domain,
    ) -> Result<()> {
        self.contiguous(stack.into(), domain, |values, shape| {
            let buffer = DeviceBuffer::from_host(device, values)?;
            self.apply_on_device(&buffer, shape, domain)?;
            Stream::new(device)?.download(buffer.as_slice(), values)
        })
    }

    /// The same on contiguous, finite values in device memory. Whatever writes them must have
    /// finished; they are complete on return.
    pub fn apply_on_device<'a>(
        &self,
        values: impl Into<DeviceSlice<'a, f32>>,
        shape: [usize; 3],
        domain: Domain,
    ) -> Result<()> {
        let values = values.into();
        self.check(shape, domain)?;
        values.check(values.device(), "values in the stack", shape.iter().product())?;
        let stream = Stream::new(values.device())?;
        let mut step = self.0.on_gpu(values.device(), shape)?;
        step.enqueue(&stream, values, shape[0], domain)?;
        stream.synchronize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_parameter_is_refused_alone_as_by_its_constructor() {
        let energy = Step::check_energy(0.0).unwrap_err();
        assert_eq!(energy.to_string(), Step::paganin(1.0, 0.0, 1.0, 1.0).unwrap_err().to_string());
        let distance = Step::check_distance(f64::NAN).unwrap_err();
        assert_eq!(distance.to_string(), Step::paganin(1.0, 1.0, f64::NAN, 1.0).unwrap_err().to_string());
        let size = Step::check_outlier_size(4).unwrap_err();
        assert_eq!(size.to_string(), Step::outliers(0.1, 4).unwrap_err().to_string());
    }

    #[test]
    fn a_good_parameter_comes_back_unchanged() {
        assert_eq!(Step::check_energy(20.0).unwrap(), 20.0);
        assert_eq!(Step::check_distance(3.5).unwrap(), 3.5);
        assert_eq!(Step::check_outlier_size(5).unwrap(), 5);
    }
}
