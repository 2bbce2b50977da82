//! Backprojection and projection on a stream.

use std::ffi::CStr;

use sinoray_core::limits::{check_count, check_shape};
use sinoray_core::{Error, Geometry, Result};
use sinoray_device::{
    Device, DeviceBuffer, DeviceClip, DeviceSlice, DeviceStack, Direction, Function, Launch, PeakScan,
    Stream, args, embed_ptx,
};

use super::ffts::{FusedFft, LaneFfts};
use super::{CudaGrid, Footprint, Images, SplitBins, by_rows};
use crate::lines::{Line, Lines};
use crate::{MAX_LANES, lanes_for};

/// `Lines` of `cuda/lines.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct LinesArg {
    lines: u64,
    response: u64,
    views: i32,
    columns: i32,
    length: i32,
    highest: i32,
}

pub(crate) struct CudaLines {
    pub grid: CudaGrid,
    arg: LinesArg,
    _tables: (DeviceBuffer<Line>, DeviceBuffer<f32>),
    /// Transforms the rows of all lanes, which lie in the grid's memory.
    plan: Option<LaneFfts>,
    /// Does that for a backprojection, if the rows fit shared memory.
    fused: Option<FusedFft>,
}

fn kernel(device: Device, name: &CStr) -> Result<Function> {
    Function::load(device, embed_ptx!("lines"), name, 0)
}

/// The peaks that a scan has found, or will have when the stream gets there.
fn peaks_of(peak_scan: &PeakScan, device: Device) -> DeviceSlice<'_, f32> {
    // SAFETY: a peak scan holds a peak for each slice that it can take, and stays borrowed.
    unsafe { DeviceSlice::from_raw(device, peak_scan.peaks(), PeakScan::MAX_SLICES) }
}

impl CudaLines {
    pub fn new(device: Device, lines: &Lines, bins: Option<&SplitBins>) -> Result<Self> {
        let views = DeviceBuffer::from_host(device, &lines.views)?;
        let response = DeviceBuffer::from_host(device, &lines.response)?;
        let arg = LinesArg {
            lines: views.address(),
            response: response.address(),
            views: lines.views.len() as i32,
            columns: lines.columns as i32,
            length: lines.length as i32,
            highest: lines.response.len() as i32 - 1,
        };
        let grid = CudaGrid::new(device, &lines.gridding, bins, lines.views.len() * lines.length)?;
        let fused = if bins.is_some() { FusedFft::new(device, lines.length)? } else { None };
        Ok(Self { grid, arg, _tables: (views, response), plan: None, fused })
    }

    /// Views, columns and the period of a row.
    fn sizes(&self) -> [usize; 3] {
        [self.arg.views, self.arg.columns, self.arg.length].map(|size| size as usize)
    }

    pub fn reserve(&mut self, lanes: usize) -> Result<()> {
        if self.grid.lanes() != lanes || self.plan.is_none() {
            let [views, _, length] = self.sizes();
            self.plan = None;
            self.grid.reserve(lanes)?;
            let mut ffts = LaneFfts::new(self.grid.device, [views, length], lanes);
            if self.fused.is_none() {
                ffts.plan()?;
            }
            self.plan = Some(ffts);
        }
        Ok(())
    }

    /// The slices that it has room to grid together.
    pub fn reserved_slices(&self) -> usize {
        if self.plan.is_some() { 2 * self.grid.lanes() } else { 0 }
    }

    /// Frees what [`reserve`](Self::reserve) took.
    pub fn release(&mut self) {
        self.plan = None;
        self.grid.release();
    }

    fn enqueue_fft(&mut self, stream: &Stream, lanes: usize, direction: Direction) -> Result<()> {
        let plan = self.plan.as_mut().ok_or_else(|| Error::invalid("the rows' FFT", "planned", "not"))?;
        plan.enqueue(stream, self.grid.memory()?[0], lanes, direction)
    }

    /// Queues the spectra of contiguous sinograms, one for each peak, into the grid's samples.
    fn enqueue_samples(
        &mut self,
        stream: &Stream,
        rows: DeviceSlice<'_, f32>,
        peaks: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let device = self.grid.device;
        let [views, columns, length] = self.sizes();
        let slices = peaks.len();
        let lanes = lanes_for(slices.div_ceil(2));
        let arg = self.arg;
        rows.check(device, "samples in the rows", slices * views * columns)?;
        check_count("slices in one pass", slices, 2 * self.grid.lanes())?;
        let [spectra, samples] = self.grid.memory()?.map(|memory| memory.address());
        if let Some(FusedFft { fft, places, .. }) = &self.fused {
            let block_lanes = fft.rows_per_block(lanes);
            let function = fft.kernel(embed_ptx!("lines"), c"rows_to_samples", block_lanes)?;
            let launch =
                Launch { grid: [views * lanes / block_lanes, 1, 1], threads: fft.threads(block_lanes) };
            let [slices, lanes] = [slices, lanes].map(|count| count as i32);
            let fft = fft.arg(block_lanes);
            // SAFETY: the arguments follow `rows_to_samples`. The rows and peaks hold these slices, the grid
            // has samples for each lane, and the FFT and its places are as long as a period.
            return unsafe {
                stream.launch(
                    function,
                    launch,
                    args![
                        arg,
                        rows.address(),
                        slices,
                        peaks.address(),
                        fft,
                        places.address(),
                        lanes,
                        block_lanes as i32,
                        samples
                    ],
                )
            };
        }
        // SAFETY: the arguments follow cuda/lines.cu. The rows and peaks hold these slices, and
        // the grid lends spectra and samples for each of its lanes.
        unsafe {
            stream.launch(
                kernel(device, c"pair_rows")?,
                by_rows(views, length, lanes),
                args![arg, rows.address(), slices as i32, peaks.address(), spectra],
            )?;
            self.enqueue_fft(stream, lanes, Direction::Forward)?;
            stream.launch(
                kernel(device, c"unfold")?,
                by_rows(views, (2 * arg.highest as usize + 1) * lanes, 1),
                args![arg, spectra, lanes as i32, samples],
            )
        }
    }

    /// Queues the projection of slices that `peak_scan` has been given, into contiguous sinograms.
    pub fn enqueue_projection(
        &mut self,
        stream: &Stream,
        slices: DeviceStack<'_>,
        peak_scan: &PeakScan,
        gain: f32,
        output: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let device = self.grid.device;
        let [views, columns, length] = self.sizes();
        let count = slices.shape()[0];
        output.check(device, "samples in the output", count * views * columns)?;
        let peaks = peaks_of(peak_scan, device).slice(0..count)?;
        let lanes = count.div_ceil(2);
        self.grid.enqueue_forward(stream, slices, Images::Real { peaks }, None)?;
        let [rows, samples] = self.grid.memory()?.map(|memory| memory.address());
        // SAFETY: the arguments follow cuda/lines.cu. The grid has accepted this many lanes, and
        // lends rows for each.
        unsafe {
            stream.launch(
                kernel(device, c"fold")?,
                by_rows(views, length, lanes),
                args![self.arg, samples, rows],
            )?;
            self.enqueue_fft(stream, lanes, Direction::Inverse)?;
            stream.launch(
                kernel(device, c"part_rows")?,
                by_rows(views, columns, lanes),
                args![self.arg, rows, count as i32, peaks.address(), gain, output.address()],
            )
        }
    }
}

/// What the Fourier method works out once for a geometry, however many GPUs then use it.
#[doc(hidden)]
pub struct FourierTables {
    lines: Lines,
    bins: SplitBins,
}

impl FourierTables {
    pub fn new(geometry: &Geometry) -> Result<Self> {
        let lines = Lines::for_backprojection(geometry)?;
        Ok(Self { bins: SplitBins::new(&lines.gridding)?, lines })
    }

    pub fn footprint(&self) -> Footprint {
        let Lines { length, views, gridding, .. } = &self.lines;
        let mut footprint = Footprint::new(gridding, Some(&self.bins), views.len() * length);
        // The tables also hold the lines, their response, their FFT and the spans of the clip circle.
        footprint.table_bytes +=
            16 * views.len() + 4 * length + FusedFft::table_bytes(*length) + 8 * gridding.image[0];
        footprint
    }
}

/// The Fourier method's backprojection of filtered rows, on a GPU.
#[doc(hidden)]
pub struct CudaFourier {
    pub(crate) lines: CudaLines,
    clip: DeviceClip,
    pub(crate) gain: f32,
}

impl CudaFourier {
    /// Slices that share the work of gridding.
    pub const BEST_BATCH: usize = 2 * MAX_LANES;

    pub fn new(device: Device, geometry: &Geometry, tables: &FourierTables) -> Result<Self> {
        Ok(Self {
            lines: CudaLines::new(device, &tables.lines, Some(&tables.bins))?,
            clip: DeviceClip::new(device, geometry)?,
            gain: geometry.gain(),
        })
    }

    /// Allocates and plans for gridding up to this many slices at a time.
    pub fn reserve(&mut self, slices: usize) -> Result<()> {
        self.lines.reserve(lanes_for(slices.div_ceil(2)))
    }

    /// The slices that it has room to grid together.
    pub fn reserved_slices(&self) -> usize {
        self.lines.reserved_slices()
    }

    /// Frees what [`reserve`](Self::reserve) took.
    pub fn release(&mut self) {
        self.lines.release();
    }

    /// Queues the backprojection of contiguous rows that are finite, weighted and extended.
    /// `peak_scan` has been given them, or the sinograms that they were filtered from.
    pub fn enqueue(
        &mut self,
        stream: &Stream,
        rows: DeviceSlice<'_, f32>,
        peak_scan: &PeakScan,
        output: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let device = self.lines.grid.device;
        let [views, columns, _] = self.lines.sizes();
        let samples_per_slice = views * columns;
        let pixels: usize = self.lines.grid.image.iter().product();
        let slices = rows.len() / samples_per_slice;
        let group = 2 * self.lines.grid.lanes();
        check_shape("the output", &[slices * pixels], &[output.len()])?;
        for first in (0..slices).step_by(group) {
            let end = slices.min(first + group);
            let rows = rows.slice(first * samples_per_slice..end * samples_per_slice)?;
            let peaks = peaks_of(peak_scan, device).slice(first..end)?;
            self.lines.enqueue_samples(stream, rows, peaks)?;
            let output = output.slice(first * pixels..end * pixels)?;
            self.lines.grid.enqueue_adjoint(stream, Images::Real { peaks }, self.gain, &self.clip, output)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use sinoray_device::RowFftArg;
    use sinoray_device::abi::{assert_element, assert_parameter};

    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        let ptx = embed_ptx!("lines");
        assert_parameter::<LinesArg>(
            ptx,
            &["pair_rows", "unfold", "rows_to_samples", "fold", "part_rows"],
            0,
        );
        assert_parameter::<RowFftArg>(ptx, &["rows_to_samples"], 4);
        // The kernels take the address of the peaks as a struct of one pointer.
        assert_parameter::<u64>(ptx, &["pair_rows", "rows_to_samples", "part_rows"], 3);
    }

    #[test]
    fn a_line_matches_the_cuda_source() {
        let offsets = [
            ("middle", offset_of!(Line, middle)),
            ("first", offset_of!(Line, first)),
            ("count", offset_of!(Line, count)),
        ];
        assert_element::<Line>(include_str!("../../../../cuda/lines.cu"), "Line", &offsets);
    }
}
