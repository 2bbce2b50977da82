use sinoray_core::Result;
use sinoray_core::limits::check_shape;
use sinoray_device::{
    Device, DeviceBuffer, DeviceSlice, DeviceStack, Function, Launch, Stream, args, embed_ptx,
};

use crate::Weighting;

/// As in `cuda/oblique.cu`.
const THREADS: usize = 256;
const COLUMNS_PER_THREAD: usize = 4;

/// Converts samples to contiguous f32, with a cone's weights if there are any. Unusable ones become NaN.
pub struct CudaWeighing {
    device: Device,
    function: Function,
    weightings: Option<DeviceBuffer<Weighting>>,
}

impl CudaWeighing {
    pub fn new(device: Device, weightings: Option<&[Weighting]>) -> Result<Self> {
        Ok(Self {
            device,
            function: Function::load(device, embed_ptx!("oblique"), c"weigh", 0)?,
            weightings: weightings.map(|all| DeviceBuffer::from_host(device, all)).transpose()?,
        })
    }

    /// `rows` begin with this detector row.
    pub fn enqueue(
        &self,
        stream: &Stream,
        rows: DeviceStack<'_>,
        first_row: usize,
        into: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let [count, views, columns] = rows.shape();
        self.device.check_owns(rows.device())?;
        into.check(self.device, "weighted samples", count * views * columns)?;
        if let Some(weightings) = &self.weightings {
            check_shape("the views", &[weightings.as_slice().len()], &[views])?;
        }
        let weightings = self.weightings.as_ref().map_or(0, DeviceBuffer::address);
        let launch =
            Launch { grid: [views, columns.div_ceil(THREADS * COLUMNS_PER_THREAD), count], threads: THREADS };
        // SAFETY: the arguments follow `weigh`, and the sizes were checked above.
        unsafe {
            stream.launch(
                self.function,
                launch,
                args![rows.arg(), weightings, first_row as i32, into.address()],
            )
        }
    }
}
