//! The NUFFT of a few images, on a stream.

use std::ffi::CStr;

use sinoray_core::limits::{check_count, check_shape};
use sinoray_core::{Error, Result};
use sinoray_device::{
    Device, DeviceBuffer, DeviceClip, DeviceSlice, DeviceStack, Direction, Function, Launch, Stream, args,
    embed_ptx,
};

use super::bins::{self, DeviceBins, SIDE, SplitBins};
use super::ffts::{FusedFft, LaneFfts};
use super::{Cell, Footprint, THREADS, by_rows, flat};
use crate::gridding::{Gridding, Position};
use crate::{lanes_for, lanes_within};

/// As in `cuda/gridding.cu` and `cuda/images.cu`.
const GATHER_THREADS: usize = 128;
const TILE: usize = 32;
/// Cells in a sector of the GPU's memory.
const SECTOR_CELLS: usize = 4;
/// The cells of a bin that can lie before a sample's first. The table has zeros for them.
const TAPS_BEFORE: usize = SIDE - 1;

/// `Gridding` of `cuda/gridding.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct GriddingArg {
    positions: u64,
    table: u64,
    corrections: u64,
    samples: i32,
    width: i32,
    stride: i32,
    grid: [i32; 2],
    image: [i32; 2],
}

/// `Images` of `cuda/images.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct ImagesArg {
    data: u64,
    spans: u64,
    peaks: u64,
    planes: i32,
    paired: i32,
    gain: f32,
    fill: f32,
}

/// What the images of a transform are.
#[derive(Clone, Copy)]
pub(crate) enum Images<'a> {
    /// Real and imaginary parts side by side.
    Complex,
    /// Real ones, which go in pairs and are scaled by their peaks.
    Real { peaks: DeviceSlice<'a, f32> },
}

impl Images<'_> {
    /// Whether they are paired, and the address of their peaks.
    fn arguments(self, device: Device, count: usize) -> Result<(bool, u64)> {
        match self {
            Self::Complex => Ok((false, 0)),
            Self::Real { peaks } => {
                peaks.check(device, "peaks", count)?;
                Ok((true, peaks.address()))
            }
        }
    }
}

struct LaneMemory {
    lanes: usize,
    /// The grid, which its owner may borrow between transforms.
    cells: DeviceBuffer<Cell>,
    /// Samples and the partial sums after them, or the rows between the two FFTs.
    other: DeviceBuffer<Cell>,
    down: LaneFfts,
    across: LaneFfts,
}

pub(crate) struct CudaGrid {
    pub device: Device,
    pub image: [usize; 2],
    pub samples: usize,
    grid: [usize; 2],
    pub footprint: Footprint,
    arg: GriddingArg,
    _tables: (DeviceBuffer<Position>, DeviceBuffer<[f32; 2]>, DeviceBuffer<f32>),
    bins: Option<DeviceBins>,
    /// The adjoint's FFT along the rows, if they fit shared memory.
    fused_across: Option<FusedFft>,
    work: Option<LaneMemory>,
}

fn gridding_kernel(device: Device, name: &CStr) -> Result<Function> {
    Function::load(device, embed_ptx!("gridding"), name, 0)
}

fn image_kernel(device: Device, name: &CStr) -> Result<Function> {
    Function::load(device, embed_ptx!("images"), name, 0)
}

/// For transposing `lanes × lines × length`.
fn by_tiles(lines: usize, length: usize, lanes: usize) -> Launch {
    Launch { grid: [length.div_ceil(TILE), lines.div_ceil(TILE), lanes], threads: THREADS }
}

fn unprepared() -> Error {
    Error::invalid("the NUFFT's memory", "reserved", "not")
}

/// The window's table as the kernels read it: rows of `stride` taps, with zeros beyond the window.
fn padded_table(gridding: &Gridding, stride: usize) -> Vec<[f32; 2]> {
    let mut table = vec![[0.0; 2]; TAPS_BEFORE];
    for row in &gridding.table {
        table.extend((0..stride).map(|tap| row.get(tap).copied().unwrap_or([0.0; 2])));
    }
    table
}

impl CudaGrid {
    /// Only the adjoint needs `bins`.
    pub fn new(
        device: Device,
        gridding: &Gridding,
        bins: Option<&SplitBins>,
        lent_cells: usize,
    ) -> Result<Self> {
        let stride = SIDE * bins::reach(gridding);
        let positions = DeviceBuffer::from_host(device, &gridding.positions)?;
        let table = DeviceBuffer::from_host(device, &padded_table(gridding, stride))?;
        let corrections = DeviceBuffer::from_host(device, &gridding.corrections.concat())?;
        let Gridding { image, grid, width, .. } = *gridding;
        let samples = gridding.positions.len();
        let arg = GriddingArg {
            positions: positions.address(),
            table: table.address(),
            corrections: corrections.address(),
            samples: samples as i32,
            width: width as i32,
            stride: stride as i32,
            grid: grid.map(|side| side as i32),
            image: image.map(|side| side as i32),
        };
        let footprint = Footprint::new(gridding, bins, lent_cells);
        let bins = bins.map(|bins| bins.upload(device)).transpose()?;
        let fused_across = if bins.is_some() { FusedFft::new(device, grid[1])? } else { None };
        let _tables = (positions, table, corrections);
        Ok(Self { device, image, samples, grid, footprint, arg, _tables, bins, fused_across, work: None })
    }

    /// The most lanes for so many complex images that fit in half of the free memory, or are held already.
    pub fn affordable_lanes(&self, images: usize) -> Result<usize> {
        if self.lanes() >= lanes_for(images) {
            return Ok(self.lanes());
        }
        let fitting =
            lanes_within(images, self.device.free_memory()? / 2, |lanes| self.footprint.lane_bytes(lanes));
        Ok(fitting.max(self.lanes()))
    }

    pub fn lanes(&self) -> usize {
        self.work.as_ref().map_or(0, |work| work.lanes)
    }

    pub fn release(&mut self) {
        self.work = None;
    }

    /// Allocates for up to 1, 2 or 4 lanes, and plans their FFTs.
    pub fn reserve(&mut self, lanes: usize) -> Result<()> {
        if self.lanes() != lanes {
            self.release();
            let [cells, other] = self.footprint.buffers();
            let [rows, columns] = self.grid;
            let mut down = LaneFfts::new(self.device, [columns, rows], lanes);
            let mut across = LaneFfts::new(self.device, [self.image[0], columns], lanes);
            down.plan()?;
            if self.fused_across.is_none() {
                across.plan()?;
            }
            self.work = Some(LaneMemory {
                lanes,
                cells: DeviceBuffer::new(self.device, lanes * cells)?,
                other: DeviceBuffer::new(self.device, lanes * other)?,
                down,
                across,
            });
        }
        Ok(())
    }

    /// The lent cells and the samples, of all lanes.
    pub fn memory(&self) -> Result<[DeviceSlice<'_, Cell>; 2]> {
        let LaneMemory { lanes, cells, other, .. } = self.work.as_ref().ok_or_else(unprepared)?;
        Ok([
            cells.as_slice().slice(0..lanes * self.footprint.lent)?,
            other.as_slice().slice(0..lanes * self.samples)?,
        ])
    }

    /// Fills its own samples from contiguous rows of samples.
    pub fn enqueue_interleave(
        &self,
        stream: &Stream,
        rows: DeviceSlice<'_, Cell>,
        weights: Option<DeviceSlice<'_, f32>>,
    ) -> Result<()> {
        let count = rows.len() / self.samples;
        let lanes = lanes_for(count);
        let samples = self.memory()?[1].slice(0..lanes * self.samples)?;
        self.device.check_owns(rows.device())?;
        let weights: u64 = match weights {
            Some(weights) => {
                weights.check(self.device, "weights", self.samples)?;
                weights.address()
            }
            None => 0,
        };
        // SAFETY: the arguments follow cuda/gridding.cu. It reads `count` whole rows and a weight for
        // each sample.
        unsafe {
            stream.launch(
                gridding_kernel(self.device, c"interleave")?,
                flat(samples.len()),
                args![
                    rows.address(),
                    count as i32,
                    weights,
                    self.arg.samples,
                    lanes as i32,
                    samples.address()
                ],
            )
        }
    }

    /// From its own samples to the grid.
    fn enqueue_gather(&self, stream: &Stream, lanes: usize) -> Result<()> {
        let (Some(work), Some(DeviceBins { arg: bins, .. })) = (&self.work, &self.bins) else {
            return Err(unprepared());
        };
        check_count("lanes", lanes, work.lanes)?;
        let (gather, lanes) = match lanes {
            1 => (c"gather1", 1),
            2 => (c"gather2", 2),
            3 | 4 => (c"gather4", 4),
            _ => unreachable!("at most 4 lanes are ever reserved"),
        };
        let cells = work.cells.address();
        let samples = work.other.address();
        let partial = samples + (size_of::<Cell>() * lanes * self.samples) as u64;
        let threads = SIDE * bins.piece_count as usize + self.footprint.grid / SIDE;
        // SAFETY: the arguments follow cuda/gridding.cu. The bins were made from these positions, and
        // the buffers have room for the cells, samples and partial sums of this many lanes.
        unsafe {
            stream.launch(
                gridding_kernel(self.device, gather)?,
                Launch { grid: [threads.div_ceil(GATHER_THREADS), 1, 1], threads: GATHER_THREADS },
                args![self.arg, *bins, samples, cells, partial],
            )?;
            stream.launch(
                gridding_kernel(self.device, c"join")?,
                flat(bins.split_count as usize * SIDE * SIDE * lanes),
                args![self.arg, *bins, lanes as i32, partial, cells],
            )
        }
    }

    /// From its own samples to the images that fill `output`. The samples are `[sample][lane]`, with
    /// the fewest of 1, 2 or 4 lanes that hold those images.
    pub fn enqueue_adjoint(
        &mut self,
        stream: &Stream,
        images: Images<'_>,
        gain: f32,
        clip: &DeviceClip,
        output: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let device = self.device;
        let [rows, columns] = self.image;
        let planes = output.len() / (rows * columns);
        check_count("parts of images in one pass", planes, 2 * self.lanes())?;
        let (paired, peaks) = images.arguments(device, planes)?;
        let lanes = planes.div_ceil(2);
        let whole = if paired { planes } else { 2 * lanes };
        output.check(device, "values in the output", whole * rows * columns)?;
        let images = ImagesArg {
            data: output.address(),
            spans: clip.spans(device, rows)?,
            peaks,
            planes: planes as i32,
            paired: paired.into(),
            gain,
            fill: clip.fill,
        };
        self.enqueue_gather(stream, lanes)?;
        let LaneMemory { cells, other: halfway, down, across, .. } =
            self.work.as_mut().ok_or_else(unprepared)?;
        down.enqueue(stream, cells.as_slice(), lanes, Direction::Inverse)?;
        if let Some(FusedFft { fft, indices, .. }) = &self.fused_across {
            let block_rows = fft.rows_per_block(SECTOR_CELLS);
            let function = fft.kernel(embed_ptx!("images"), c"grid_to_images", block_rows)?;
            let launch =
                Launch { grid: [rows.div_ceil(block_rows), lanes, 1], threads: fft.threads(block_rows) };
            // SAFETY: the arguments follow `grid_to_images`. The FFT and its indices are as long as a row of
            // the grid, and the lanes, output, peaks and spans were checked above.
            return unsafe {
                stream.launch(
                    function,
                    launch,
                    args![
                        self.arg,
                        cells.address(),
                        fft.arg(block_rows),
                        indices.address(),
                        block_rows as i32,
                        images
                    ],
                )
            };
        }
        // SAFETY: the arguments follow cuda/images.cu, and the lanes, output, peaks and spans were
        // checked above.
        unsafe {
            stream.launch(
                image_kernel(device, c"keep_rows")?,
                by_tiles(self.grid[1], rows, lanes),
                args![self.arg, cells.address(), halfway.address()],
            )?;
            across.enqueue(stream, halfway.as_slice(), lanes, Direction::Inverse)?;
            stream.launch(
                image_kernel(device, c"crop")?,
                by_rows(rows, columns, lanes),
                args![self.arg, halfway.address(), images],
            )
        }
    }

    /// From images to rows of samples, which go to `output` or else to its own memory. Complex
    /// images come as real ones twice as wide.
    pub fn enqueue_forward(
        &mut self,
        stream: &Stream,
        stack: DeviceStack<'_>,
        images: Images<'_>,
        output: Option<DeviceSlice<'_, Cell>>,
    ) -> Result<()> {
        let LaneMemory { lanes: max_lanes, cells, other: halfway, down, across } =
            self.work.as_mut().ok_or_else(unprepared)?;
        let device = self.device;
        let [rows, image_columns] = self.image;
        let count = stack.shape()[0];
        let (paired, peaks) = images.arguments(device, count)?;
        let lanes = if paired { count.div_ceil(2) } else { count };
        let columns = if paired { image_columns } else { 2 * image_columns };
        check_count("images in one pass", lanes, *max_lanes)?;
        check_shape("the images", &[count, rows, columns], &stack.shape())?;
        device.check_owns(stack.device())?;
        let output = match output {
            Some(output) => output,
            None => halfway.as_slice().slice(0..lanes * self.samples)?,
        };
        output.check(device, "samples in the output", lanes * self.samples)?;
        // SAFETY: the arguments follow cuda/images.cu and cuda/gridding.cu, and the lanes, stack, peaks
        // and output were checked above.
        unsafe {
            stream.launch(
                image_kernel(device, c"embed")?,
                by_rows(rows, self.grid[1], lanes),
                args![self.arg, stack.arg(), i32::from(paired), peaks, halfway.address()],
            )?;
            across.enqueue(stream, halfway.as_slice(), lanes, Direction::Forward)?;
            stream.launch(
                image_kernel(device, c"pad_rows")?,
                by_tiles(self.grid[0], self.grid[1], lanes),
                args![self.arg, halfway.address(), cells.address()],
            )?;
            down.enqueue(stream, cells.as_slice(), lanes, Direction::Forward)?;
            stream.launch(
                gridding_kernel(device, c"degrid")?,
                flat(self.samples),
                args![self.arg, cells.address(), lanes as i32, output.address()],
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;
    use sinoray_device::{RowFftArg, StackArg};

    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        let gridding = embed_ptx!("gridding");
        assert_parameter::<GriddingArg>(gridding, &["gather1", "gather2", "gather4", "join", "degrid"], 0);
        let images = embed_ptx!("images");
        assert_parameter::<GriddingArg>(
            images,
            &["keep_rows", "pad_rows", "crop", "grid_to_images", "embed"],
            0,
        );
        assert_parameter::<RowFftArg>(images, &["grid_to_images"], 2);
        assert_parameter::<ImagesArg>(images, &["grid_to_images"], 5);
        assert_parameter::<ImagesArg>(images, &["crop"], 2);
        assert_parameter::<StackArg>(images, &["embed"], 1);
        // The kernel takes the address of the peaks as a struct of one pointer.
        assert_parameter::<u64>(images, &["embed"], 3);
    }
}
