//! FFTs of rows: contiguous ones by cuFFT, and those that a kernel transforms on its way.

use sinoray_core::Result;
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Direction, FftPlan, RowFft, Stream};

use super::Cell;

/// A lane of this many cells fills a GPU. Taking one at a time then keeps cuFFT's work area small.
const LARGE_LANE: usize = 4 << 20;

/// FFTs of contiguous rows, of which each lane has the same number.
pub(super) struct LaneFfts {
    device: Device,
    shape: [usize; 2],
    lanes_per_plan: usize,
    /// Planning is slow, and a [`FusedFft`] may do the work, so it waits until it is needed.
    plan: Option<FftPlan>,
}

fn lanes_per_plan(lane_cells: usize, lanes: usize) -> usize {
    if lane_cells >= LARGE_LANE { 1 } else { lanes }
}

impl LaneFfts {
    /// For lengths without large prime factors, cuFFT's work area is at most the size of the data.
    pub fn max_work_cells(lane_cells: usize, lanes: usize) -> usize {
        lane_cells * lanes_per_plan(lane_cells, lanes)
    }

    pub fn new(device: Device, shape @ [rows, length]: [usize; 2], lanes: usize) -> Self {
        Self { device, shape, lanes_per_plan: lanes_per_plan(rows * length, lanes), plan: None }
    }

    /// Makes the plan, unless it is there.
    pub fn plan(&mut self) -> Result<&mut FftPlan> {
        let [rows, length] = self.shape;
        let plan = match self.plan.take() {
            Some(plan) => plan,
            None => FftPlan::new(self.device, &[length], self.lanes_per_plan * rows)?,
        };
        Ok(self.plan.insert(plan))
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
        let lane_cells = self.shape[0] * self.shape[1];
        for first in (0..lanes).step_by(self.lanes_per_plan) {
            let cells = first * lane_cells..(first + self.lanes_per_plan) * lane_cells;
            self.plan()?.enqueue(stream, memory.slice(cells)?, direction)?;
        }
        Ok(())
    }
}

/// An FFT inside a kernel, with the two tables of its digit-reversed order.
pub(super) struct FusedFft {
    pub fft: RowFft,
    /// The place of each index.
    pub places: DeviceBuffer<u32>,
    /// The index at each place.
    pub indices: DeviceBuffer<u32>,
}

impl FusedFft {
    /// `None` if the rows are too long for this GPU's shared memory.
    pub fn new(device: Device, length: usize) -> Result<Option<Self>> {
        let Some(fft) = RowFft::new(device, length)? else { return Ok(None) };
        let places: Vec<_> = (0..length).map(|index| fft.place(index) as u32).collect();
        let mut indices = vec![0; length];
        for (index, &place) in (0..).zip(&places) {
            indices[place as usize] = index;
        }
        let places = DeviceBuffer::from_host(device, &places)?;
        Ok(Some(Self { fft, places, indices: DeviceBuffer::from_host(device, &indices)? }))
    }

    pub fn table_bytes(length: usize) -> usize {
        RowFft::table_bytes(length) + 2 * size_of::<u32>() * length
    }
}
