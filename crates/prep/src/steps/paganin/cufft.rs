//! Paganin's filter through cuFFT, for frames of any shape.
#![allow(unsafe_code, reason = "launches kernels of cuda/frames.cu")]

use sinoray_core::Result;
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Direction, FftPlan, Function, Stream, args};

use super::Paganin;
use crate::steps::frames::{ChunkArg, kernel, over_lines};
use crate::steps::{CudaStep, Domain};

pub struct CufftPaganin {
    gains: DeviceBuffer<f32>,
    shape: [usize; 3],
    padded: [usize; 2],
    pairs: usize,
    /// `None` for frames of one pixel, which the filter leaves alone.
    plan: Option<FftPlan>,
    work: DeviceBuffer<[f32; 2]>,
    pad: Function,
    filter: Function,
    crop: Function,
}

impl CufftPaganin {
    pub fn new(paganin: &Paganin, device: Device, shape: [usize; 3]) -> Result<Self> {
        let padded = paganin.padded(shape);
        let pairs = paganin.pairs_per_chunk(shape);
        let axes: Vec<usize> = padded.into_iter().filter(|&length| length > 1).collect();
        // Neighbouring threads take neighbouring columns, so the table is turned.
        let gains = paganin.gains(padded);
        let down = padded[0] / 2 + 1;
        let turned: Vec<f32> =
            (0..down).flat_map(|y| gains[y..].iter().step_by(down)).map(|&gain| gain as f32).collect();
        Ok(Self {
            gains: DeviceBuffer::from_host(device, &turned)?,
            shape,
            padded,
            pairs,
            plan: if axes.is_empty() { None } else { Some(FftPlan::new(device, &axes, pairs)?) },
            work: DeviceBuffer::new(device, pairs * padded[0] * padded[1])?,
            pad: kernel(device, c"paganin_pad")?,
            filter: kernel(device, c"paganin_filter")?,
            crop: kernel(device, c"paganin_crop")?,
        })
    }
}

impl CudaStep for CufftPaganin {
    fn enqueue(&mut self, stream: &Stream, data: DeviceSlice<'_, f32>, rows: usize, _: Domain) -> Result<()> {
        let Some(plan) = &mut self.plan else { return Ok(()) };
        let [height, width] = self.padded.map(|length| length as i32);
        let work = self.work.address();
        for chunk in ChunkArg::all(data, [rows, self.shape[1], self.shape[2]], 2 * self.pairs) {
            let padded = over_lines((chunk.count as usize).div_ceil(2) * self.padded[0], self.padded[1]);
            // SAFETY: the arguments follow cuda/frames.cu, `work` holds a chunk's padded pairs, and the gains
            // were made for their shape.
            unsafe {
                stream.launch(self.pad, padded, args![chunk, work, height, width])?;
                plan.enqueue(stream, self.work.as_slice(), Direction::Forward)?;
                stream.launch(self.filter, padded, args![work, height, width, self.gains.address()])?;
                plan.enqueue(stream, self.work.as_slice(), Direction::Inverse)?;
                stream.launch(self.crop, chunk.launch(), args![chunk, work, height, width])?;
            }
        }
        Ok(())
    }
}
