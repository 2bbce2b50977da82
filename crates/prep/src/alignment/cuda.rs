//! The resampling on a GPU.
#![allow(unsafe_code, reason = "launches the kernel of cuda/resample.cu")]

use sinoray_core::Result;
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Function, Launch, Stream, args, embed_ptx};

use super::{ResampledRows, Resampling};

/// As in `cuda/resample.cu`.
const THREADS: usize = 256;
/// The most blocks along a grid's second axis.
const MAX_VIEWS_AT_ONCE: usize = 65_535;

pub(crate) struct CudaResampling {
    resampling: Resampling,
    columns: usize,
    shifts: DeviceBuffer<f32>,
    /// The line integrals before they are straightened.
    source: DeviceBuffer<f32>,
    function: Function,
}

impl CudaResampling {
    pub fn bytes([rows, views, columns]: [usize; 3]) -> usize {
        size_of::<f32>() * views * (rows * columns + 2)
    }

    /// Prepares for sources of this shape, or with fewer rows.
    pub fn new(device: Device, resampling: Resampling, [rows, views, columns]: [usize; 3]) -> Result<Self> {
        Ok(Self {
            columns,
            shifts: DeviceBuffer::from_host(device, resampling.shifts.as_flattened())?,
            source: DeviceBuffer::new(device, rows * views * columns)?,
            function: Function::load(device, embed_ptx!("resample"), c"resample", 0)?,
            resampling,
        })
    }

    /// Where so many source rows must be put.
    pub fn source(&self, rows: usize) -> Result<DeviceSlice<'_, f32>> {
        self.source.as_slice().slice(0..rows * self.resampling.shifts.len() * self.columns)
    }

    pub fn enqueue(&self, stream: &Stream, rows: &ResampledRows, output: DeviceSlice<'_, f32>) -> Result<()> {
        let views = self.resampling.shifts.len();
        let source = self.source(rows.source.len())?;
        output.check(source.device(), "straightened samples", rows.wanted.len() * views * self.columns)?;
        for first_view in (0..views).step_by(MAX_VIEWS_AT_ONCE) {
            let grid = [rows.wanted.len(), MAX_VIEWS_AT_ONCE.min(views - first_view), 1];
            // SAFETY: the arguments follow `resample`, which clamps its reads to the source's rows and columns.
            // Each view has its shifts, and both arrays have just been checked.
            unsafe {
                stream.launch(
                    self.function,
                    Launch { grid, threads: THREADS },
                    args![
                        source.address(),
                        output.address(),
                        self.resampling.mapping,
                        self.shifts.address(),
                        rows.source.len() as i32,
                        views as i32,
                        self.columns as i32,
                        self.resampling.first_source_row(rows) as i32,
                        (rows.wanted.start - rows.source.start) as i32,
                        first_view as i32
                    ],
                )?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;

    use super::super::Mapping;
    use super::*;

    #[test]
    fn the_mapping_matches_the_ptx() {
        assert_parameter::<Mapping>(embed_ptx!("resample"), &["resample"], 2);
    }
}
