//! Where sinograms come from and where slices go.

mod arrays;
mod blocks;
mod job;
mod reach;
mod row_map;
mod task;

use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3};
use sinoray_core::repair::Rows;
use sinoray_core::with_sample_type;
use sinoray_device::DeviceSlice;

pub(crate) use self::arrays::{ArrayInput, ArrayOutput};
pub(crate) use self::blocks::Split;
pub use self::job::{Job, Progress};
pub(crate) use self::reach::{Gathering, Reach, Spread};
pub(crate) use self::row_map::RowMap;
pub(crate) use self::task::{Observer, Step, Task, Work};
use crate::{Layout, Result, Sample, SampleType};

/// A part of a stack, with all its columns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Which slices; for a raw scan, which detector rows.
    pub slices: Range<usize>,
    /// Which rows of each: views of a sinogram, or rows of a slice.
    pub rows: Range<usize>,
}

impl Block {
    /// These rows of these slices.
    pub fn new(slices: Range<usize>, rows: Range<usize>) -> Self {
        Self { slices, rows }
    }
}

/// Sinograms that are read a block at a time, by several threads at once.
pub trait Source: Sync {
    /// The type that samples have on their way to the GPU.
    type Sample: Sample;

    /// Slices, views and columns.
    fn shape(&self) -> [usize; 3];

    /// The order in which it reads fastest. Blocks are cut, and laid out in memory, to suit.
    fn layout(&self) -> Layout {
        Layout::Sinograms
    }

    /// Fills `into`, which is indexed by slice, view and column whatever the layout.
    fn read(&self, block: &Block, into: ArrayViewMut3<'_, Self::Sample>) -> Result<()>;
}

/// Takes finished slices a block at a time, from several threads at once and in any order.
pub trait Sink: Sync {
    /// Stores `values`, which are contiguous and indexed by slice, row and column.
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()>;

    /// Whether a block may hold only some rows of a slice, which needs less staging memory.
    fn takes_partial_slices(&self) -> bool {
        false
    }

    /// Says that all the job's slices before `end` have been written.
    fn written_up_to(&self, end: usize) -> Result<()> {
        let _ = end;
        Ok(())
    }
}

/// A source with its sample type erased.
pub(crate) trait Input: Sync {
    fn shape(&self) -> [usize; 3];
    fn layout(&self) -> Layout;
    fn sample_type(&self) -> SampleType;
    /// Fills `into` with a block, contiguous in the input's layout.
    fn read(&self, block: &Block, into: &mut [u8]) -> Result<()>;

    /// The size of one view of one slice.
    fn row_bytes(&self) -> usize {
        self.shape()[2] * self.sample_type().size()
    }

    /// Whether it is an array, so that reading never waits for a disk.
    fn is_array(&self) -> bool {
        false
    }

    /// All the samples, if they are contiguous sinograms in pinned memory.
    fn pinned(&self) -> Option<&[u8]> {
        None
    }
}

/// Fills a slice's own memory, given its number.
pub(crate) type FillSlice<'a> = dyn FnMut(usize, &mut [f32]) -> Result<()> + 'a;

pub(crate) trait Output: Sync {
    fn takes_partial_slices(&self) -> bool;
    fn write(&self, block: &Block, values: &[f32]) -> Result<()>;

    fn written_up_to(&self, _end: usize) -> Result<()> {
        Ok(())
    }

    /// Whether the slices are contiguous f32 in pinned memory.
    fn is_pinned(&self) -> bool {
        false
    }

    /// Lends the memory of a pinned output.
    fn fill_pinned(&self, _slices: Range<usize>, _fill: &mut FillSlice<'_>) -> Result<()> {
        Ok(())
    }

    /// If the slices stay on the GPU: their place there, from this one on.
    fn on_device(&self, _first_slice: usize) -> Option<Result<DeviceSlice<'_, f32>>> {
        None
    }
}

/// The axes of slice, view and column in the order of a layout, and the reverse.
fn axis_order(layout: Layout) -> [usize; 3] {
    if layout == Layout::Projections { [1, 0, 2] } else { [0, 1, 2] }
}

/// Bytes in a layout, as an array indexed by slice, view and column.
fn samples_in<T: Sample>(bytes: &mut [u8], layout: Layout, shape: [usize; 3]) -> ArrayViewMut3<'_, T> {
    let order = axis_order(layout);
    let stored = ArrayViewMut3::from_shape(order.map(|axis| shape[axis]), bytemuck::cast_slice_mut(bytes));
    stored.expect("the buffer was cut to the block").permuted_axes(order)
}

/// The same for reading, from the start of `bytes` and with the sample type erased.
pub(crate) fn rows_in(
    bytes: &[u8],
    sample_type: SampleType,
    layout: Layout,
    shape: [usize; 3],
) -> Box<dyn Rows + '_> {
    let order = axis_order(layout);
    let bytes = &bytes[..shape.iter().product::<usize>() * sample_type.size()];
    with_sample_type!(sample_type, T => {
        let stored = ArrayView3::<T>::from_shape(order.map(|axis| shape[axis]), bytemuck::cast_slice(bytes));
        Box::new(stored.expect("the buffer was cut to the shape").permuted_axes(order))
    })
}

pub(crate) struct SourceInput<'a, S>(pub &'a S);

impl<S: Source> Input for SourceInput<'_, S> {
    fn shape(&self) -> [usize; 3] {
        self.0.shape()
    }

    fn layout(&self) -> Layout {
        self.0.layout()
    }

    fn sample_type(&self) -> SampleType {
        S::Sample::TYPE
    }

    fn read(&self, block: &Block, into: &mut [u8]) -> Result<()> {
        let shape = [block.slices.len(), block.rows.len(), self.shape()[2]];
        self.0.read(block, samples_in(into, self.layout(), shape))
    }
}

pub(crate) struct SinkOutput<'a> {
    pub sink: &'a dyn Sink,
    pub slice_shape: [usize; 2],
}

impl Output for SinkOutput<'_> {
    fn takes_partial_slices(&self) -> bool {
        self.sink.takes_partial_slices()
    }

    fn write(&self, block: &Block, values: &[f32]) -> Result<()> {
        let shape = [block.slices.len(), block.rows.len(), self.slice_shape[1]];
        self.sink
            .write(block, ArrayView3::from_shape(shape, values).expect("the values are those of the block"))
    }

    fn written_up_to(&self, end: usize) -> Result<()> {
        self.sink.written_up_to(end)
    }
}

/// Contiguous slices on the GPU that makes them.
#[cfg(feature = "files")]
pub(crate) struct DeviceOutput<'a> {
    pub values: DeviceSlice<'a, f32>,
    /// The number of the slice that they begin with.
    pub first_slice: usize,
    pub slice_floats: usize,
}

#[cfg(feature = "files")]
impl Output for DeviceOutput<'_> {
    fn takes_partial_slices(&self) -> bool {
        true
    }

    fn write(&self, _: &Block, _: &[f32]) -> Result<()> {
        Err(crate::Error::invalid("the back end for device buffers", "cuda", "cpu"))
    }

    fn on_device(&self, first_slice: usize) -> Option<Result<DeviceSlice<'_, f32>>> {
        Some(self.values.slice((first_slice - self.first_slice) * self.slice_floats..self.values.len()))
    }
}
