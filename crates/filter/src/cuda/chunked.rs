//! The general path: chunks of rows go through cuFFT, between kernels that pad, multiply and crop.
#![allow(unsafe_code, reason = "launches the kernels of cuda/filter.cu")]

use sinoray_core::limits::check_shape;
use sinoray_core::{Response, Result};
use sinoray_device::{
    Device, DeviceBuffer, DeviceStack, Direction, FftPlan, Function, Launch, PeakScan, Staged, StagedLayout,
    Stream, args, embed_ptx,
};

use super::RowsArg;

const THREADS: usize = 256;
const PER_THREAD: usize = 4;

/// The complex rows that are transformed together.
struct FftChunk {
    rows: usize,
    memory: DeviceBuffer<[f32; 2]>,
    plan: Option<FftPlan>,
}

/// What the chunk holds in one round: some pairs of views of every slice in a batch.
#[derive(Clone, Copy)]
struct ChunkContents {
    /// The chunk's address.
    work: u64,
    first_view: i32,
    pairs: usize,
    slices: usize,
}

/// The blocks that cover one row of so many samples.
fn blocks_for(samples: usize) -> usize {
    samples.div_ceil(THREADS * PER_THREAD)
}

pub(super) struct ChunkedFilter {
    device: Device,
    rows: RowsArg,
    spectrum: Option<DeviceBuffer<[f32; 2]>>,
    pad: Function,
    multiply: Function,
    crop_planar: Function,
    crop_packed: Function,
    chunk: Option<FftChunk>,
}

impl ChunkedFilter {
    pub fn new(device: Device, rows: RowsArg, response: &Response) -> Result<Self> {
        let spectrum = match &response.spectrum {
            Some(spectrum) => {
                let parts: Vec<_> = spectrum.iter().map(|value| [value.re, value.im]).collect();
                Some(DeviceBuffer::from_host(device, &parts)?)
            }
            None => None,
        };
        let function = |name| Function::load(device, embed_ptx!("filter"), name, 0);
        Ok(Self {
            device,
            rows,
            spectrum,
            pad: function(c"pad")?,
            multiply: function(c"multiply")?,
            crop_planar: function(c"crop_planar")?,
            crop_packed: function(c"crop_packed")?,
            chunk: None,
        })
    }

    pub fn reserved_rows(&self) -> usize {
        self.chunk.as_ref().map_or(0, |chunk| chunk.rows)
    }

    /// Allocates a chunk of exactly `rows`, and plans its FFT.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.chunk = None;
        let length = self.rows.layout.length as usize;
        let plan = match self.spectrum {
            Some(_) => Some(FftPlan::new(self.device, &[length], rows)?),
            None => None,
        };
        self.chunk = Some(FftChunk { rows, memory: DeviceBuffer::new(self.device, rows * length)?, plan });
        Ok(())
    }

    /// # Safety
    /// The batch and `staged` must be on this device, with the shapes that its weights were made for.
    pub unsafe fn enqueue(
        &mut self,
        stream: &Stream,
        batch: DeviceStack<'_>,
        peak_scan: &mut PeakScan,
        staged: &Staged<'_>,
    ) -> Result<()> {
        let [slices, views, _] = batch.shape();
        let reserved = self.reserved_rows();
        let Some(chunk) = self.chunk.as_ref().filter(|chunk| chunk.rows >= slices) else {
            return check_shape("the filter's reserved chunk", &[slices], &[reserved]);
        };
        peak_scan.enqueue(stream, batch)?;

        let pairs_per_chunk = chunk.rows / slices;
        let work = chunk.memory.address();
        for first_view in (0..views).step_by(2 * pairs_per_chunk) {
            let pairs = pairs_per_chunk.min((views - first_view).div_ceil(2));
            let part = ChunkContents { work, first_view: first_view as i32, pairs, slices };
            // SAFETY: the chunk holds `pairs × slices` rows, and the caller vouches for the rest.
            unsafe {
                self.enqueue_pad(stream, batch, part)?;
                self.enqueue_convolution(stream, pairs * slices)?;
                self.enqueue_crop(stream, part, peak_scan, staged)?;
            }
        }
        Ok(())
    }
}

/// The steps that filter one chunk.
impl ChunkedFilter {
    /// Copies views of the batch into the chunk, weighted and padded.
    ///
    /// # Safety
    /// `part` must lie within the reserved chunk and the batch, whose sinograms have the weights' input
    /// shape.
    unsafe fn enqueue_pad(&self, stream: &Stream, batch: DeviceStack<'_>, part: ChunkContents) -> Result<()> {
        let ChunkContents { work, first_view, pairs, slices } = part;
        let RowsArg { weights, layout, .. } = self.rows;
        let length = layout.length as usize;
        let launch = Launch { grid: [pairs, slices, blocks_for(length)], threads: THREADS };
        // SAFETY: the arguments follow `pad`, and the caller vouches for the shapes.
        unsafe { stream.launch(self.pad, launch, args![batch.arg(), weights, layout, first_view, work]) }
    }

    /// Multiplies the spectra of the chunk's first `rows` by the response, if there is one.
    ///
    /// # Safety
    /// The reserved chunk must hold at least `rows`.
    unsafe fn enqueue_convolution(&mut self, stream: &Stream, rows: usize) -> Result<()> {
        let chunk = self.chunk.as_mut().expect("the caller has checked that a chunk is reserved");
        let (Some(plan), Some(spectrum)) = (&mut chunk.plan, &self.spectrum) else { return Ok(()) };
        let work = chunk.memory.address();
        let half_length = self.rows.layout.length as usize / 2;
        let launch =
            Launch { grid: [rows.div_ceil(PER_THREAD), half_length.div_ceil(THREADS), 1], threads: THREADS };
        // A last, partial chunk also transforms stale rows, which nothing reads.
        plan.enqueue(stream, chunk.memory.as_slice(), Direction::Forward)?;
        // SAFETY: the arguments follow `multiply`. The chunk holds these rows, each as long as the spectrum.
        unsafe {
            stream.launch(
                self.multiply,
                launch,
                args![work, spectrum.address(), half_length as i32, rows as i32],
            )?;
        }
        plan.enqueue(stream, chunk.memory.as_slice(), Direction::Inverse)
    }

    /// Copies the filtered views out of the chunk, weighted and without their padding.
    ///
    /// # Safety
    /// `part` must lie within the reserved chunk and `staged`, whose sinograms have the weights' output
    /// shape.
    unsafe fn enqueue_crop(
        &self,
        stream: &Stream,
        part: ChunkContents,
        peak_scan: &PeakScan,
        staged: &Staged<'_>,
    ) -> Result<()> {
        let ChunkContents { work, first_view, pairs, slices } = part;
        let RowsArg { weights, layout, gain_bound } = self.rows;
        let length = layout.length;
        let columns = layout.columns as usize;
        let out = staged.arg();
        match staged.layout() {
            StagedLayout::Planar => {
                let launch = Launch { grid: [pairs, slices, blocks_for(columns)], threads: THREADS };
                // SAFETY: the arguments follow `crop_planar`, and the caller vouches for the shapes.
                unsafe {
                    stream.launch(self.crop_planar, launch, args![work, length, weights, first_view, out])
                }
            }
            StagedLayout::Packed(max_slices) => {
                // A thread packs one column of eight slices.
                let launch = Launch {
                    grid: [pairs, (columns * max_slices / 8).div_ceil(THREADS), 1],
                    threads: THREADS,
                };
                let peaks = peak_scan.peaks();
                // SAFETY: the arguments follow `crop_packed`, and the caller vouches for the shapes.
                unsafe {
                    stream.launch(
                        self.crop_packed,
                        launch,
                        args![work, length, slices as i32, weights, first_view, peaks, gain_bound, out],
                    )
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;
    use sinoray_device::{StackArg, StagedArg, WeightsArg};

    use super::super::LayoutArg;
    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        let ptx = embed_ptx!("filter");
        assert_parameter::<StackArg>(ptx, &["pad"], 0);
        assert_parameter::<WeightsArg>(ptx, &["pad"], 1);
        assert_parameter::<LayoutArg>(ptx, &["pad"], 2);
        assert_parameter::<WeightsArg>(ptx, &["crop_planar"], 2);
        assert_parameter::<StagedArg>(ptx, &["crop_planar"], 4);
        assert_parameter::<WeightsArg>(ptx, &["crop_packed"], 3);
        assert_parameter::<StagedArg>(ptx, &["crop_packed"], 7);
    }
}
