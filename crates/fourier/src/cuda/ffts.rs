//! FFTs of contiguous rows, of which each lane has the same number.

use sinoray_core::Result;
use sinoray_device::{Device, DeviceSlice, Direction, FftPlan, Stream};

use super::Cell;

/// A lane of this many cells fills a GPU. Taking one at a time then keeps cuFFT's work area small.
const LARGE_LANE: usize = 4 << 20;

pub(super) struct LaneFfts {
    plan: FftPlan,
    lane_cells: usize,
    together: usize,
}

fn together(lane_cells: usize, lanes: usize) -> usize {
    if lane_cells >= LARGE_LANE { 1 } else { lanes }
}

impl LaneFfts {
    /// For lengths without large prime factors, cuFFT's work area is at most the size of the data.
    pub fn most_work_cells(lane_cells: usize, lanes: usize) -> usize {
        lane_cells * together(lane_cells, lanes)
    }

    pub fn new(device: Device, [rows, length]: [usize; 2], lanes: usize) -> Result<Self> {
        let (lane_cells, together) = (rows * length, together(rows * length, lanes));
        Ok(Self { plan: FftPlan::new(device, &[length], together * rows)?, lane_cells, together })
    }

    /// Transforms the first `lanes` of memory that has room for all that were planned. It may
    /// transform further ones too, whose contents then mean nothing.
    pub fn enqueue(
        &mut self,
        stream: &Stream,
        memory: DeviceSlice<'_, Cell>,
        lanes: usize,
        direction: Direction,
    ) -> Result<()> {
        (0..lanes).step_by(self.together).try_for_each(|first| {
            let cells = first * self.lane_cells..(first + self.together) * self.lane_cells;
            self.plan.enqueue(stream, memory.slice(cells)?, direction)
        })
    }
}
