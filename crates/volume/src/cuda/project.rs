use std::ops::Range;

use sinoray_core::{Result, View};
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Function, Launch, Stream, args, embed_ptx};

use super::{CudaSpread, Footprint, RingArg};
use crate::{Rays, Ring};

/// As in `cuda/rays.cu`.
const COLUMNS: usize = 32;
const ROWS: usize = 8;

/// `View` of `cuda/rays.cu`.
type ViewArg = [[[f32; 3]; 3]; 2];

/// An `int2`: the first of a range, and its length.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct SpanArg([i32; 2]);

impl From<&Range<usize>> for SpanArg {
    fn from(range: &Range<usize>) -> Self {
        Self([range.start as i32, range.len() as i32])
    }
}

pub struct CudaRayProjection {
    device: Device,
    function: Function,
    views: DeviceBuffer<ViewArg>,
    columns: usize,
    gain: f32,
}

impl CudaRayProjection {
    pub fn new(device: Device, rays: &Rays) -> Result<Self> {
        let for_kernel =
            |view: &View| [view.start, view.direction].map(|parts| parts.map(|part| part.as_vec3().into()));
        Ok(Self {
            device,
            function: Function::load(device, embed_ptx!("rays"), c"project", 0)?,
            views: DeviceBuffer::from_host(
                device,
                &Vec::<ViewArg>::from_iter(rays.views.iter().map(for_kernel)),
            )?,
            columns: rays.columns,
            gain: rays.gain,
        })
    }
}

impl CudaSpread for CudaRayProjection {
    fn footprint(&self) -> Footprint {
        Footprint { table_bytes: size_of::<ViewArg>() * self.views.as_slice().len(), line_bytes: 0 }
    }

    fn peaks(&self) -> Option<DeviceSlice<'_, f32>> {
        None
    }

    fn enqueue(
        &self,
        stream: &Stream,
        ring: &Ring<DeviceSlice<'_, f32>>,
        rows: Range<usize>,
        into: DeviceSlice<'_, f32>,
        _: DeviceSlice<'_, u8>,
    ) -> Result<()> {
        let held = RingArg::checked(ring, self.device)?;
        let views = self.views.as_slice().len();
        into.check(self.device, "samples in the output", rows.len() * views * self.columns)?;
        let grid = [views, self.columns.div_ceil(COLUMNS), rows.len().div_ceil(ROWS)];
        let [lines, rows] = [&ring.lines, &rows].map(SpanArg::from);
        let accumulate = i32::from(ring.continues());
        // SAFETY: the arguments follow `project`, which checks each voxel against the ring. The sizes of the ring
        // and the output were checked above.
        unsafe {
            stream.launch(
                self.function,
                Launch { grid, threads: COLUMNS * ROWS },
                args![
                    held,
                    lines,
                    self.views.address(),
                    rows,
                    self.columns as i32,
                    self.gain,
                    accumulate,
                    into.address()
                ],
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;

    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        let ptx = embed_ptx!("rays");
        assert_parameter::<RingArg>(ptx, &["project"], 0);
        assert_parameter::<SpanArg>(ptx, &["project"], 1);
        assert_parameter::<SpanArg>(ptx, &["project"], 3);
    }
}
