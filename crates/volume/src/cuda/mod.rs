#![allow(unsafe_code, reason = "launches the kernels of cuda/oblique.cu, upright.cu and rays.cu")]

mod backproject;
mod project;
mod upright;
mod weigh;

use std::ops::Range;

use sinoray_core::{Error, Result, ViewMatrix};
use sinoray_device::{Device, DeviceSlice, Stream};

pub use self::backproject::CudaBackprojection;
pub use self::project::CudaRayProjection;
pub use self::weigh::CudaWeighing;
use crate::Ring;

/// As in `cuda/volume.cuh`.
const LAUNCH_VIEWS: usize = 80;

/// Spreads planes over outputs on a GPU.
pub trait CudaSpread: Send {
    fn footprint(&self) -> Footprint;

    /// A place for the largest magnitude of each plane, if it needs those.
    fn peaks(&self) -> Option<DeviceSlice<'_, f32>>;

    /// Queues the making of these outputs, or adding to them if the ring does not begin with the first line.
    fn enqueue(
        &self,
        stream: &Stream,
        ring: &Ring<DeviceSlice<'_, f32>>,
        outputs: Range<usize>,
        into: DeviceSlice<'_, f32>,
        scratch: DeviceSlice<'_, u8>,
    ) -> Result<()>;
}

/// The memory of a [`CudaSpread`], as plain data.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub table_bytes: usize,
    /// Of the scratch memory, for each line of each plane. The border counts as further planes.
    line_bytes: usize,
}

impl Footprint {
    /// For a ring of so many planes, of which it takes so many lines at a time.
    pub fn scratch_bytes(&self, planes: usize, lines: usize) -> usize {
        lines.min(LAUNCH_VIEWS) * (planes + upright::EXTRA_ROWS) * self.line_bytes
    }
}

/// `Ring` of `cuda/volume.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct RingArg {
    data: u64,
    slots: i32,
    lines: i32,
    columns: i32,
    first: i32,
    end: i32,
    wrap: i32,
}

impl RingArg {
    fn checked(ring: &Ring<DeviceSlice<'_, f32>>, device: Device) -> Result<Self> {
        let Ring { data, slots, planes, lines, columns } = ring;
        data.check(device, "values in the ring", ring.floats())?;
        if !(1..=*slots).contains(&planes.len()) {
            return Err(Error::invalid("the planes of a ring", format!("1 to {slots}"), planes.len()));
        }
        Ok(Self {
            data: data.address(),
            slots: *slots as i32,
            lines: lines.len() as i32,
            columns: *columns as i32,
            first: planes.start as i32,
            end: planes.end as i32,
            wrap: (planes.start / slots * slots) as i32,
        })
    }
}

/// `Views` of `cuda/volume.cuh`.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct ViewsArg {
    matrices: [[[f32; 4]; 3]; LAUNCH_VIEWS],
    count: i32,
}

impl ViewsArg {
    /// It takes no more than [`LAUNCH_VIEWS`].
    fn new(matrices: impl Iterator<Item = ViewMatrix>) -> Self {
        let mut views = Self { matrices: [[[0.0; 4]; 3]; LAUNCH_VIEWS], count: 0 };
        for (rows, ViewMatrix { across, down, depth }) in views.matrices.iter_mut().zip(matrices) {
            *rows = [across, down, depth].map(|row| row.as_vec4().into());
            views.count += 1;
        }
        views
    }
}

/// `Slab` of `cuda/volume.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct SlabArg {
    data: u64,
    spans: u64,
    slices: i32,
    rows: i32,
    columns: i32,
    accumulate: i32,
    corner: [f32; 3],
    gain: f32,
    fill: f32,
}

impl SlabArg {
    /// Those of its slices.
    fn part(self, slices: Range<usize>) -> Self {
        let [x, y, z] = self.corner;
        let data = self.data + 4 * slices.start as u64 * self.rows as u64 * self.columns as u64;
        Self { data, slices: slices.len() as i32, corner: [x, y, z + slices.start as f32], ..self }
    }

    /// The blocks of both backprojection kernels, each with runs of so many slices.
    fn launch(&self, run: usize) -> sinoray_device::Launch {
        const SIDE: usize = 16;
        let [columns, rows] = [self.columns, self.rows].map(|pixels| (pixels as usize).div_ceil(SIDE));
        sinoray_device::Launch {
            grid: [columns, rows, (self.slices as usize).div_ceil(run)],
            threads: SIDE * SIDE,
        }
    }
}
