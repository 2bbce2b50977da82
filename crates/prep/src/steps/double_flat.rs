//! The double flat field: the gentlest removal of stripes, which takes one number from each column.
#![allow(unsafe_code, reason = "launches kernels of cuda/integrals.cu")]

use rayon::prelude::*;
use sinoray_core::Result;
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Function, Launch, Stream, args, embed_ptx};

use super::sinograms::{SinogramsArg, running_median};
use super::{CudaStep, Domain, Phase, Step, StepImpl, check_window};
use crate::outcome::Clock;

/// As in `cuda/integrals.cu`.
const THREADS: usize = 256;
const BLOCK_COLUMNS: usize = 32;
/// The most blocks along a grid's second axis.
const MAX_SLICES: usize = 65_535;

impl Step {
    /// Subtracts from every view of line integrals the fine part of their mean over all views: what it has
    /// above its median over `size` columns. That takes constant stripes of less than half that width, and
    /// keeps the edges of a tube about the axis. Usual is 7.
    pub fn double_flat(size: usize) -> Result<Self> {
        Ok(Self::new(DoubleFlat { radius: check_window("the median's width", size, 501)? / 2 }))
    }
}

#[derive(Clone, Copy, Debug)]
struct DoubleFlat {
    radius: usize,
}

impl DoubleFlat {
    fn clean(self, sinogram: &mut [f32], [views, columns]: [usize; 2]) {
        let mut sums = vec![0.0; columns];
        for row in sinogram.chunks(columns) {
            for (sum, &value) in sums.iter_mut().zip(row) {
                *sum += f64::from(value);
            }
        }
        let means: Vec<f32> = sums.iter().map(|sum| (sum / views as f64) as f32).collect();
        let mut medians = vec![0.0; columns];
        running_median(&means, self.radius, &mut medians);
        for row in sinogram.chunks_mut(columns) {
            for ((value, mean), median) in row.iter_mut().zip(&means).zip(&medians) {
                *value -= mean - median;
            }
        }
    }
}

impl StepImpl for DoubleFlat {
    fn name(&self) -> &'static str {
        "the double flat field"
    }

    fn phase(&self) -> Phase {
        Phase::AfterLogarithm
    }

    fn clock(&self) -> Clock {
        Clock::Rings
    }

    fn needed_domain(&self) -> Option<Domain> {
        Some(Domain::Attenuation)
    }

    fn is_per_sinogram(&self) -> bool {
        true
    }

    fn margin(&self) -> usize {
        0
    }

    fn pixels_averaged(&self) -> f32 {
        1.0
    }

    fn host_bytes(&self, _: [usize; 3]) -> usize {
        0
    }

    fn on_cpu(&self, data: &mut [f32], [_, views, columns]: [usize; 3], _: Domain) -> Result<()> {
        data.par_chunks_mut(views * columns).for_each(|sinogram| self.clean(sinogram, [views, columns]));
        Ok(())
    }

    fn gpu_bytes(&self, [rows, _, columns]: [usize; 3]) -> usize {
        size_of::<f32>() * rows.min(MAX_SLICES) * columns
    }

    fn on_gpu(&self, device: Device, [rows, views, columns]: [usize; 3]) -> Result<Box<dyn CudaStep>> {
        let load = |name| Function::load(device, embed_ptx!("integrals"), name, 0);
        Ok(Box::new(CudaDoubleFlat {
            radius: self.radius,
            shape: [views, columns],
            means: DeviceBuffer::new(device, rows.min(MAX_SLICES) * columns)?,
            column_means: load(c"column_means")?,
            subtract_stripes: load(c"subtract_stripes")?,
        }))
    }
}

struct CudaDoubleFlat {
    radius: usize,
    shape: [usize; 2],
    means: DeviceBuffer<f32>,
    column_means: Function,
    subtract_stripes: Function,
}

impl CudaStep for CudaDoubleFlat {
    fn enqueue(&mut self, stream: &Stream, data: DeviceSlice<'_, f32>, rows: usize, _: Domain) -> Result<()> {
        let [views, columns] = self.shape;
        let means = self.means.address();
        for first in (0..rows).step_by(MAX_SLICES) {
            let end = rows.min(first + MAX_SLICES);
            let sinograms =
                SinogramsArg::new(data.slice(first * views * columns..end * views * columns)?, self.shape);
            let launch = Launch { grid: [columns.div_ceil(BLOCK_COLUMNS), end - first, 1], threads: THREADS };
            // SAFETY: the arguments follow cuda/integrals.cu, and there is a mean for each column of these rows.
            unsafe {
                stream.launch(self.column_means, launch, args![sinograms, means])?;
                stream.launch(self.subtract_stripes, launch, args![sinograms, means, self.radius as i32])?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;

    use super::*;

    #[test]
    fn the_sinograms_match_the_ptx() {
        assert_parameter::<SinogramsArg>(embed_ptx!("integrals"), &["column_means", "subtract_stripes"], 0);
    }
}
