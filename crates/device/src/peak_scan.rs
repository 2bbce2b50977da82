use sinoray_core::Result;
use sinoray_core::limits::check_count;
use sinoray_core::repair::BadSamples;

use crate::{Device, DeviceBuffer, DeviceSlice, DeviceStack, Function, Launch, Stream, args, embed_ptx};

const WARPS: usize = 8;

/// One pass over a batch that finds each sinogram's largest magnitude, which sets its scale in
/// f16, and the samples that are not finite.
#[doc(hidden)]
#[derive(Debug)]
pub struct PeakScan {
    function: Function,
    /// The number of bad samples, the bitwise complement of the first one's index, and then the peaks.
    results: DeviceBuffer<u64>,
    shape: [usize; 3],
}

impl PeakScan {
    pub const MAX_SLICES: usize = 128;

    pub fn new(device: Device) -> Result<Self> {
        let function = Function::load(device, embed_ptx!("survey"), c"survey", 0)?;
        Ok(Self { function, results: DeviceBuffer::new(device, 2 + Self::MAX_SLICES / 2)?, shape: [1; 3] })
    }

    /// Clears the results for a batch. A kernel that reads the batch anyway can then fill them itself.
    pub fn enqueue_reset(&mut self, stream: &Stream, stack: DeviceStack<'_>) -> Result<()> {
        check_count("slices in a batch", stack.shape()[0], Self::MAX_SLICES)?;
        stream.device().check_owns(stack.device())?;
        self.shape = stack.shape();
        stream.zero(self.results.as_slice())
    }

    pub fn enqueue(&mut self, stream: &Stream, stack: DeviceStack<'_>) -> Result<()> {
        self.enqueue_reset(stream, stack)?;
        let [slices, views, _] = stack.shape();
        let launch = Launch { grid: [views.div_ceil(WARPS), slices, 1], threads: 32 * WARPS };
        // SAFETY: the arguments follow `survey` in cuda/survey.cu, and there is a peak for each slice.
        unsafe { stream.launch(self.function, launch, args![stack.arg(), self.peaks(), self.unusable()]) }
    }

    /// The address of the number of bad samples, which the complement of the first one's index follows.
    pub fn unusable(&self) -> u64 {
        self.results.address()
    }

    /// The address of one f32 for each slice.
    pub fn peaks(&self) -> u64 {
        self.results.address() + 16
    }

    /// The peaks of the batch that was queued last.
    pub fn peaks_of_batch(&self) -> Result<DeviceSlice<'_, f32>> {
        self.results.as_slice().cast::<f32>()?.slice(4..4 + self.shape[0])
    }

    /// Waits for the stream, and returns the bad samples of the batch that was queued last.
    pub fn bad_samples(&self, stream: &Stream) -> Result<BadSamples> {
        let mut words = [0; 2];
        stream.download(self.results.as_slice().slice(0..2)?, &mut words)?;
        let [count, complement] = words;
        let [_, views, columns] = self.shape;
        let index = !complement as usize;
        let first = (count > 0).then(|| [index / columns / views, index / columns % views, index % columns]);
        Ok(BadSamples { count, first })
    }
}
