//! The hand-over between the filter and the backprojector, which do not know of each other.

use sinoray_core::{Error, Result, RowWeights};

use crate::{Device, DeviceBuffer, DeviceSlice};

/// How weighted rows lie in memory.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StagedLayout {
    /// f32 `[slice][view][column]`.
    Planar,
    /// f16 `[view][group][column][lane]`, with room for this many slices, each scaled by its own
    /// power of two.
    Packed(usize),
}

impl StagedLayout {
    const MAX_LANES: usize = 64;
    const COUNTER_BYTES: usize = 8;

    /// Slices side by side in one bin, and the number of such groups.
    pub fn lanes_and_groups(self) -> (usize, usize) {
        match self {
            Self::Planar => (0, 0),
            Self::Packed(max_slices) => {
                (max_slices.min(Self::MAX_LANES), max_slices.div_ceil(Self::MAX_LANES))
            }
        }
    }

    /// The memory for `slices` sinograms of this shape.
    pub fn bytes(self, slices: usize, [views, columns]: [usize; 2]) -> usize {
        match self {
            Self::Planar => 4 * slices * views * columns,
            Self::Packed(max_slices) => max_slices * (2 * views * columns + 4) + Self::COUNTER_BYTES,
        }
    }
}

/// Weighted rows of a batch, ready for a backprojection kernel.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Staged<'a> {
    memory: DeviceSlice<'a, u8>,
    layout: StagedLayout,
    shape: [usize; 3],
}

/// `Staged` of `cuda/staged.cuh`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct StagedArg {
    pub data: u64,
    pub unscale: u64,
    views: i32,
    columns: i32,
    lanes: i32,
    groups: i32,
}

impl<'a> Staged<'a> {
    /// Lays `slices × views × columns` out at the start of `memory`.
    pub fn new(memory: DeviceSlice<'a, u8>, layout: StagedLayout, shape: [usize; 3]) -> Result<Self> {
        let alignment = match layout {
            StagedLayout::Planar => 4,
            StagedLayout::Packed(max_slices)
                if [16, 32, 64, 128].contains(&max_slices) && shape[0] <= max_slices =>
            {
                16
            }
            StagedLayout::Packed(max_slices) => {
                return Err(Error::invalid(
                    "a packed batch",
                    format!("at most {max_slices} slices"),
                    shape[0],
                ));
            }
        };
        if !memory.address().is_multiple_of(alignment) {
            return Err(Error::invalid(
                "a device address",
                format!("a multiple of {alignment}"),
                memory.address(),
            ));
        }
        Ok(Self { memory: memory.slice(0..layout.bytes(shape[0], [shape[1], shape[2]]))?, layout, shape })
    }

    pub fn memory(&self) -> DeviceSlice<'a, u8> {
        self.memory
    }

    /// The two words at the end of packed rows, in which a backprojection counts its blocks. They lie here
    /// because several calls may use one backprojector at once.
    pub fn counters(&self) -> Result<DeviceSlice<'a, u32>> {
        let end = self.memory.len();
        self.memory.slice(end - StagedLayout::COUNTER_BYTES..end)?.cast()
    }

    pub fn layout(&self) -> StagedLayout {
        self.layout
    }

    pub fn shape(&self) -> [usize; 3] {
        self.shape
    }

    pub fn arg(&self) -> StagedArg {
        let [_, views, columns] = self.shape;
        let (lanes, groups) = self.layout.lanes_and_groups();
        let data = self.memory.address();
        // The factors that undo the scales follow the packed rows.
        let unscale = data + (2 * lanes * groups * views * columns) as u64;
        StagedArg {
            data,
            unscale,
            views: views as i32,
            columns: columns as i32,
            lanes: lanes as i32,
            groups: groups as i32,
        }
    }
}

/// [`RowWeights`] on a GPU.
#[doc(hidden)]
#[derive(Debug)]
pub struct DeviceWeights {
    arg: WeightsArg,
    _tables: DeviceBuffer<f32>,
}

/// `Weights` of `cuda/staged.cuh`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WeightsArg {
    views: u64,
    columns: u64,
    axes: u64,
    samples: u64,
    blend_slope: f32,
    samples_per_view: i32,
}

impl DeviceWeights {
    pub fn new(device: Device, weights: &RowWeights) -> Result<Self> {
        let by_column: &[f32] = weights.by_column.as_deref().unwrap_or(&[]);
        let (axes, blend_slope): (&[f32], f32) = match &weights.blend {
            Some(blend) => (&blend.axes, blend.slope),
            None => (&[], 0.0),
        };
        let by_sample = weights.by_sample.as_deref();
        let samples =
            by_sample.map_or(&[][..], |factors| factors.as_slice().expect("a new array is contiguous"));
        let tables = DeviceBuffer::from_host(device, &[&weights.views, by_column, axes, samples].concat())?;
        // The tables lie one after another, and the kernels take a null pointer for an absent one.
        let address_of = |table: &[f32], offset: usize| {
            if table.is_empty() { 0 } else { tables.address() + (offset * size_of::<f32>()) as u64 }
        };
        let arg = WeightsArg {
            views: address_of(&weights.views, 0),
            columns: address_of(by_column, weights.views.len()),
            axes: address_of(axes, weights.views.len() + by_column.len()),
            samples: address_of(samples, weights.views.len() + by_column.len() + axes.len()),
            blend_slope,
            samples_per_view: if samples.len() > weights.columns { weights.columns as i32 } else { 0 },
        };
        Ok(Self { arg, _tables: tables })
    }

    pub fn arg(&self) -> WeightsArg {
        self.arg
    }
}
