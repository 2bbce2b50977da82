//! Paganin's filter by kernels that do their own FFTs, for frames whose sides fit shared memory.
#![allow(unsafe_code, reason = "launches the kernels of cuda/paganin.cu")]

use sinoray_core::Result;
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Function, Launch, RowFft, Stream, args, embed_ptx};

use super::Paganin;
use crate::steps::frames::ChunkArg;
use crate::steps::{CudaStep, Domain};

/// Neighbouring places that are transformed down together: two sectors of the GPU's memory.
const PLACES_TOGETHER: usize = 8;
/// The most blocks along a grid's second axis.
const MAX_PAIRS: usize = 65_535;

pub struct FusedPaganin {
    shape: [usize; 3],
    width: usize,
    pairs: usize,
    block_places: usize,
    down: RowFft,
    across: RowFft,
    gains: DeviceBuffer<f32>,
    work: DeviceBuffer<[f32; 2]>,
    transform_across: Function,
    filter_down: Function,
    restore_across: Function,
}

/// A response for each block of `filter_down`, whose columns lie end to end.
fn block_gains(
    paganin: &Paganin,
    [height, width]: [usize; 2],
    [down, across]: [&RowFft; 2],
    block_places: usize,
) -> Vec<f32> {
    let gains = paganin.gains([height, width]);
    let block_length = block_places * height;
    let places_down: Vec<_> = (0..height).map(|y| down.place(y)).collect();
    let mut table = vec![0.0; height * width];
    for x in 0..width {
        let column = &gains[x.min(width - x) * (height / 2 + 1)..];
        let place = across.place(x);
        let response = &mut table[place / block_places * block_length..][..block_length];
        for (y, place_down) in places_down.iter().enumerate() {
            let index = down.response_index(place % block_places * height + place_down, block_places);
            response[index] = column[y.min(height - y)] as f32;
        }
    }
    table
}

impl FusedPaganin {
    /// `None` if a side of the padded frame is 1, or too long for this GPU.
    pub fn new(paganin: &Paganin, device: Device, shape: [usize; 3]) -> Result<Option<Self>> {
        let padded @ [height, width] = paganin.padded(shape);
        let (Some(down), Some(across)) = (RowFft::new(device, height)?, RowFft::new(device, width)?) else {
            return Ok(None);
        };
        let block_places = down.rows_per_block(PLACES_TOGETHER.min(across.run()));
        // Without the rows of the padding, more pairs fit the same chunk.
        let pairs =
            (paganin.pairs_per_chunk(shape) * height / shape[0]).min(shape[1].div_ceil(2)).min(MAX_PAIRS);
        let ptx = embed_ptx!("paganin");
        Ok(Some(Self {
            shape,
            width,
            pairs,
            block_places,
            gains: DeviceBuffer::from_host(
                device,
                &block_gains(paganin, padded, [&down, &across], block_places),
            )?,
            work: DeviceBuffer::new(device, pairs * shape[0] * width)?,
            transform_across: across.kernel(ptx, c"transform_across", 1)?,
            filter_down: down.kernel(ptx, c"filter_down", block_places)?,
            restore_across: across.kernel(ptx, c"restore_across", 1)?,
            down,
            across,
        }))
    }
}

impl CudaStep for FusedPaganin {
    fn enqueue(&mut self, stream: &Stream, data: DeviceSlice<'_, f32>, rows: usize, _: Domain) -> Result<()> {
        let Self { width, block_places, .. } = *self;
        let work = self.work.address();
        let across = self.across.arg(1);
        let down = self.down.arg(block_places);
        let bits = block_places.ilog2() as i32;
        for chunk in ChunkArg::all(data, [rows, self.shape[1], self.shape[2]], 2 * self.pairs) {
            let pairs = (chunk.count as usize).div_ceil(2);
            let by_rows = Launch { grid: [rows, pairs, 1], threads: self.across.threads(1) };
            let by_places =
                Launch { grid: [width / block_places, pairs, 1], threads: self.down.threads(block_places) };
            // SAFETY: the arguments follow cuda/paganin.cu. `work` holds a chunk's pairs, the caller has checked
            // the rows, and the gains were made for these blocks, whose places divide the width.
            unsafe {
                stream.launch(self.transform_across, by_rows, args![chunk, across, work])?;
                stream.launch(
                    self.filter_down,
                    by_places,
                    args![work, rows as i32, width as i32, bits, down, self.gains.address()],
                )?;
                stream.launch(self.restore_across, by_rows, args![chunk, across, work])?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::RowFftArg;
    use sinoray_device::abi::assert_parameter;

    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        let ptx = embed_ptx!("paganin");
        assert_parameter::<ChunkArg>(ptx, &["transform_across", "restore_across"], 0);
        assert_parameter::<RowFftArg>(ptx, &["transform_across", "restore_across"], 1);
        assert_parameter::<RowFftArg>(ptx, &["filter_down"], 4);
    }
}
