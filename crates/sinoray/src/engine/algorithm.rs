//! What the engine needs to know of the work that it runs. The `algorithm` module has the work itself.

use std::ops::Range;

use ndarray::ArrayViewMut3;
use sinoray_core::repair::Rows;
use sinoray_device::{Device, DeviceSlice, DeviceStack, Stream};

use super::Spool;
use super::schedule::{Costs, Schedule};
use crate::stream::{Gathering, Reach, Step, Work, rows_in};
use crate::{Cancel, Kernel, Layout, Noise, Report, Result, SampleType};

/// The rows and columns of one input and one output: a sinogram and a slice, or the reverse.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shapes {
    /// The input after any correction.
    pub input: [usize; 2],
    pub output: [usize; 2],
}

impl Shapes {
    pub fn input_floats(&self) -> usize {
        self.input[0] * self.input[1]
    }

    pub fn output_floats(&self) -> usize {
        self.output[0] * self.output[1]
    }
}

/// The host memory that an algorithm's tables ask for, before they are made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TableNeeds {
    /// The peak while they are made.
    pub building: usize,
    /// They and the scratch memory of one slice on the CPU.
    pub on_cpu: usize,
}

/// Turns each input of a stack into an output. It makes a worker for each engine, and is then dropped.
pub(crate) trait Algorithm {
    fn shapes(&self) -> Shapes;

    /// What reports and records call its inner loop where no [`Kernel`] runs.
    fn routine(&self) -> &'static str;

    /// The inputs either side of an output's own that it depends on. Its batches get those too.
    fn halo(&self) -> usize {
        0
    }

    /// The inputs that each output needs, if it gathers them from batch to batch. Its workers then get
    /// [`Gathered`], and keep their scratch memory throughout a job.
    fn reach(&self) -> Option<Reach> {
        None
    }

    /// Whether its batches must be told the input's noise.
    fn needs_noise(&self) -> bool {
        false
    }

    /// Whether its tables take so long to make that they should never be made twice.
    #[cfg_attr(not(feature = "files"), expect(dead_code, reason = "only a run on files warms up"))]
    fn has_costly_tables(&self) -> bool;

    /// Tables that grow only with the views or the columns need not be counted.
    fn table_needs(&self) -> TableNeeds;

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>>;

    fn on_gpu(&mut self, device: Device) -> Result<Box<dyn GpuWorker>>;
}

/// Runs batches on the current rayon pool. Several calls may use it at once.
pub(crate) trait CpuWorker: Send + Sync {
    fn kernel(&self) -> Option<Kernel> {
        None
    }

    /// How many slices share their work, so that a batch should be a multiple of it.
    fn best_batch(&self) -> usize {
        1
    }

    /// The memory that it always holds.
    fn table_bytes(&self) -> usize;

    fn scratch_floats(&self, slices: usize) -> usize;

    /// What takes the place of that, for an algorithm with a reach.
    fn gathering_floats(&self, _gathering: &Gathering) -> usize {
        0
    }

    /// What each thread allocates for itself, if that is worth counting.
    fn thread_bytes(&self, _slices: usize) -> usize {
        0
    }

    /// Whether its outputs are those of [`CpuBatch::write`], and so outlast the computing of the next batch.
    fn writes_its_batch(&self) -> bool {
        true
    }

    /// Returns the outputs of the batch, contiguous.
    fn run<'a>(&self, batch: CpuBatch<'a>, scratch: &mut [f32], report: &mut Report) -> Result<&'a [f32]>;
}

/// Where a job that gathers its inputs stands. Inputs and outputs count as the algorithm's reach does.
#[derive(Clone)]
pub(crate) struct Gathered<'a> {
    pub gathering: Gathering,
    /// The batch's inputs, to be kept.
    pub inputs: Range<usize>,
    /// The outputs to be made then, and all inputs that they need.
    pub outputs: Range<usize>,
    pub needed: Range<usize>,
    /// Where the inputs are kept, unless that is the scratch memory.
    pub spool: Option<&'a Spool>,
}

impl<'a> Gathered<'a> {
    pub(super) fn of(
        work: &Work<'_>,
        step: &Step,
        gathering: Option<Gathering>,
        spool: Option<&'a Spool>,
    ) -> Option<Self> {
        let spread = work.spread.as_ref()?;
        Some(Self {
            gathering: gathering?,
            inputs: spread.first_input + step.inputs.start..spread.first_input + step.inputs.end,
            outputs: step.outputs.clone(),
            needed: spread.reach.inputs_for(&step.outputs),
            spool,
        })
    }
}

/// A batch in host memory. To save memory the outputs take the place of the raw input, so a worker
/// must be done with the input before it can have them.
pub(crate) struct CpuBatch<'a> {
    /// The number of its first input, for errors.
    pub first: usize,
    /// Its inputs with any halo, and those of them that get outputs.
    pub slices: usize,
    pub own: Range<usize>,
    pub noise: Option<Noise>,
    pub cancel: &'a Cancel,
    pub gathered: Option<Gathered<'a>>,
    pub(super) shapes: Shapes,
    /// Raw samples on the way in, and outputs on the way out.
    pub(super) exchange: &'a mut [u8],
    pub(super) sample_type: SampleType,
    pub(super) layout: Layout,
    /// With a correction, this is the input.
    pub(super) corrected: Option<&'a [f32]>,
}

impl<'a> CpuBatch<'a> {
    pub fn input(&self) -> Box<dyn Rows + '_> {
        let shape = [self.slices, self.shapes.input[0], self.shapes.input[1]];
        match self.corrected {
            Some(values) => rows_in(bytemuck::cast_slice(values), SampleType::F32, Layout::Sinograms, shape),
            None => rows_in(self.exchange, self.sample_type, self.layout, shape),
        }
    }

    /// The input, if a correction made it.
    pub fn corrected(&self) -> Option<&'a [f32]> {
        self.corrected
    }

    /// Has `fill` write the outputs, and returns them.
    pub fn write(self, fill: impl FnOnce(ArrayViewMut3<'_, f32>) -> Result<()>) -> Result<&'a [f32]> {
        let count = self.gathered.as_ref().map_or(self.own.len(), |gathered| gathered.outputs.len());
        let bytes = 4 * count * self.shapes.output_floats();
        let outputs = bytemuck::cast_slice_mut(&mut self.exchange[..bytes]);
        fill(stack_in(outputs, count, self.shapes.output))?;
        Ok(outputs)
    }
}

/// A buffer of exactly so many slices, as an array.
pub(crate) fn stack_in(buffer: &mut [f32], slices: usize, shape: [usize; 2]) -> ArrayViewMut3<'_, f32> {
    ArrayViewMut3::from_shape([slices, shape[0], shape[1]], buffer).expect("the buffer was cut to the shape")
}

/// Runs batches on one GPU, one at a time.
pub(crate) trait GpuWorker: Send {
    fn costs(&self) -> Box<dyn Costs>;

    /// Whether what it holds is enough for the schedule.
    fn has_room_for(&self, schedule: &Schedule) -> bool;

    /// Allocates and plans FFTs for exactly this schedule.
    fn reserve(&mut self, schedule: &Schedule) -> Result<()>;

    /// Frees what is large of that.
    fn release(&mut self) {}

    /// Compiles the kernels that the schedule needs, so that no batch waits for them.
    fn compile(&self, _schedule: &Schedule) -> Result<()> {
        Ok(())
    }

    /// For an algorithm with a reach: makes the outputs of the inputs that [`run`](Self::run) has been given.
    fn emit(
        &mut self,
        _stream: &Stream,
        _gathered: &Gathered<'_>,
        _memory: (DeviceSlice<'_, u8>, DeviceSlice<'_, f32>),
        _cancel: &Cancel,
    ) -> Result<()> {
        Ok(())
    }

    /// Returns when the outputs are complete. After a failure, the engine waits for the stream.
    fn run(&mut self, stream: &Stream, batch: GpuBatch<'_>, report: &mut Report) -> Result<()>;
}

/// A batch in a GPU's memory.
pub(crate) struct GpuBatch<'a> {
    /// The number of its first input, for errors.
    pub first: usize,
    /// Its inputs with any halo, and those of them that get outputs.
    pub slices: usize,
    pub own: Range<usize>,
    pub noise: Option<Noise>,
    pub cancel: &'a Cancel,
    pub gathered: Option<Gathered<'a>>,
    /// As the worker's [`Costs`] chose it.
    pub variant: usize,
    pub input: DeviceStack<'a>,
    /// With a correction, the same as contiguous values.
    pub corrected: Option<DeviceSlice<'a, f32>>,
    pub scratch: DeviceSlice<'a, u8>,
    pub output: DeviceSlice<'a, f32>,
}
