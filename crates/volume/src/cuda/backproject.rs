//! Backprojection onto a volume, by the upright kernel where that applies and otherwise by the oblique one.

use std::ops::Range;

use sinoray_core::limits::check_shape;
use sinoray_core::{Error, Result, ViewMatrix, VolumeGeometry};
use sinoray_device::{Device, DeviceClip, DeviceSlice, Function, Stream, args, embed_ptx};

use super::upright::Upright;
use super::{CudaSpread, Footprint, LAUNCH_VIEWS, RingArg, SlabArg, ViewsArg};
use crate::Ring;

/// As in `cuda/oblique.cu`.
const RUN: usize = 16;

pub struct CudaBackprojection {
    device: Device,
    matrices: Vec<ViewMatrix>,
    /// Of the filtered rows.
    columns: usize,
    volume_shape: [usize; 3],
    first_voxel: [f64; 3],
    clip: DeviceClip,
    gain: f32,
    upright: Option<Upright>,
}

impl CudaBackprojection {
    /// The upright kernel has f16 operands, which `needs_f32` rules out.
    pub fn new(device: Device, geometry: &VolumeGeometry, needs_f32: bool) -> Result<Self> {
        let plane = geometry.plane();
        let matrices = geometry.matrices();
        let is_upright = !needs_f32 && matrices.iter().all(ViewMatrix::is_upright);
        Ok(Self {
            device,
            upright: if is_upright { Upright::new(device, geometry)? } else { None },
            matrices,
            columns: plane.row_weights().extended_columns,
            volume_shape: geometry.volume_shape(),
            first_voxel: geometry.position([0; 3]),
            clip: DeviceClip::new(device, plane)?,
            gain: plane.gain(),
        })
    }

    pub fn kernel_name(&self) -> &'static str {
        if self.upright.is_some() { "upright" } else { "oblique" }
    }

    fn slab(&self, slices: &Range<usize>, into: DeviceSlice<'_, f32>) -> Result<SlabArg> {
        let [_, rows, columns] = self.volume_shape;
        into.check(self.device, "voxels in the output", slices.len() * rows * columns)?;
        let [x, y, z] = self.first_voxel;
        Ok(SlabArg {
            data: into.address(),
            spans: self.clip.spans(self.device, rows)?,
            slices: slices.len() as i32,
            rows: rows as i32,
            columns: columns as i32,
            accumulate: 0,
            corner: [x, y, z + slices.start as f64].map(|at| at as f32),
            gain: self.gain,
            fill: self.clip.fill,
        })
    }
}

impl CudaSpread for CudaBackprojection {
    fn footprint(&self) -> Footprint {
        let peak_bytes = self.peaks().map_or(0, |peaks| 4 * peaks.len());
        let line_bytes = self.upright.as_ref().map_or(0, Upright::line_bytes);
        Footprint { table_bytes: 8 * self.volume_shape[1] + peak_bytes, line_bytes }
    }

    fn peaks(&self) -> Option<DeviceSlice<'_, f32>> {
        self.upright.as_ref().map(Upright::peaks)
    }

    fn enqueue(
        &self,
        stream: &Stream,
        ring: &Ring<DeviceSlice<'_, f32>>,
        slices: Range<usize>,
        into: DeviceSlice<'_, f32>,
        scratch: DeviceSlice<'_, u8>,
    ) -> Result<()> {
        let held = RingArg::checked(ring, self.device)?;
        check_shape("the columns of the ring", &[self.columns], &[ring.columns])?;
        let slab = self.slab(&slices, into)?;
        let fitting = self
            .upright
            .as_ref()
            .map_or(LAUNCH_VIEWS, |upright| upright.views_in(scratch, ring.planes.len()));
        if fitting == 0 {
            return Err(Error::invalid("the scratch memory", "enough for one view", scratch.len()));
        }
        for first in ring.lines.clone().step_by(fitting) {
            let matrices = &self.matrices[first..ring.lines.end.min(first + fitting)];
            let first_view = (first - ring.lines.start) as i32;
            let slab = SlabArg { accumulate: i32::from(first > 0), ..slab };
            // SAFETY: the arguments follow each kernel's source. The views are lines of the ring, the kernels check
            // rows and columns against it and voxels against the slab, and the sizes of all three memories were
            // checked above.
            unsafe {
                match &self.upright {
                    Some(upright) => upright.enqueue(stream, held, first_view, matrices, slab, scratch)?,
                    None => {
                        let views = ViewsArg::new(matrices.iter().copied());
                        let oblique = Function::load(self.device, embed_ptx!("oblique"), c"backproject", 0)?;
                        stream.launch(oblique, slab.launch(RUN), args![views, held, first_view, slab])?;
                    }
                }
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
    fn the_arguments_match_the_ptx() {
        let ptx = embed_ptx!("oblique");
        assert_parameter::<ViewsArg>(ptx, &["backproject"], 0);
        assert_parameter::<RingArg>(ptx, &["backproject"], 1);
        assert_parameter::<SlabArg>(ptx, &["backproject"], 3);
    }
}
