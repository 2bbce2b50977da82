#![allow(unsafe_code, reason = "launches the backprojection kernels of cuda/")]

mod fan;
mod rays;
mod variant;

use ndarray::{ArrayView3, ArrayViewMut3};
use sinoray_core::limits::{check_shape, check_stacks};
use sinoray_core::{Error, Geometry, NonFinite, Ray, Result, RowWeights, Sample};
use sinoray_device::{
    Device, DeviceBuffer, DeviceClip, DeviceSlice, DeviceStack, DeviceWeights, Function, Launch, PeakScan,
    Staged, StagedLayout, Stream, TensorMap, Texture, args, embed_ptx,
};

use self::fan::CudaFan;
pub use self::variant::{Pass, Variant};
use crate::Kernel;

const WEIGH_THREADS: usize = 256;

/// `Target` of `cuda/backproject.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct TargetArg {
    data: u64,
    spans: u64,
    unscale: u64,
    slices: i32,
    rows: i32,
    columns: i32,
    accumulate: i32,
    gain: f32,
    fill: f32,
}

/// `Waves` of `cuda/hopper.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct WavesArg {
    counts: u64,
    blocks: u32,
}

impl WavesArg {
    fn enqueue_reset(stream: &Stream, staged: &Staged<'_>) -> Result<Self> {
        let counts = staged.counters()?;
        stream.zero(counts)?;
        Ok(Self { counts: counts.address(), blocks: stream.device().info().multiprocessors as u32 })
    }
}

/// The views, as the kernels of each kind of beam take them.
enum Beam {
    Parallel { rays: DeviceBuffer<Ray>, in_fours: Option<DeviceBuffer<Ray>>, texture: Option<Texture> },
    Fan(CudaFan),
}

impl Beam {
    fn parallel(device: Device, geometry: &Geometry, choices: &[&Variant]) -> Result<Self> {
        let may_use = |kernel| choices.iter().any(|variant| variant.kernel == kernel);
        let rays = geometry.rays();
        let in_fours = may_use(Kernel::TensorHopper)
            .then(|| DeviceBuffer::from_host(device, &rays::in_close_fours(&rays)))
            .transpose()?;
        let texture_shape = [rays.len().min(rays::MAX_VIEWS), geometry.row_weights().extended_columns];
        let texture = may_use(Kernel::Texture).then(|| Texture::new(device, texture_shape)).transpose()?;
        Ok(Self::Parallel {
            rays: DeviceBuffer::from_host(device, &rays::in_order(rays))?,
            in_fours,
            texture,
        })
    }
}

/// Backprojects on a GPU.
pub struct CudaBackprojector {
    device: Device,
    choices: Vec<&'static Variant>,
    weights: RowWeights,
    beam: Beam,
    clip: DeviceClip,
    slice_shape: [usize; 2],
    gain: f32,
}

impl CudaBackprojector {
    /// Plans for a geometry, with the given kernel or else the fastest for each number of slices.
    pub fn new(device: Device, geometry: &Geometry, kernel: Option<Kernel>) -> Result<Self> {
        let card = &device.info().capabilities;
        let (choices, beam) = match geometry.fan()? {
            Some((distance, rays)) => (
                Variant::for_fan(card, kernel, geometry, distance)?,
                Beam::Fan(CudaFan::new(device, geometry, distance, &rays)?),
            ),
            None => {
                let choices = Variant::choices(card, kernel)?;
                let beam = Beam::parallel(device, geometry, &choices)?;
                (choices, beam)
            }
        };
        Ok(Self {
            device,
            beam,
            choices,
            weights: geometry.row_weights().clone(),
            clip: DeviceClip::new(device, geometry)?,
            slice_shape: geometry.slice_shape(),
            gain: geometry.gain(),
        })
    }

    /// Backprojects `slices × views × columns` into `output`, and returns how many samples it repaired.
    pub fn apply<'a, 'b, T: Sample>(
        &self,
        sinograms: impl Into<ArrayView3<'a, T>>,
        output: impl Into<ArrayViewMut3<'b, f32>>,
        non_finite: NonFinite,
    ) -> Result<u64> {
        let input = sinograms.into();
        let output = output.into();
        check_stacks(input.shape(), self.weights.input_shape(), output.shape(), self.slice_shape)?;
        self.device.round_trip(input, output, PeakScan::MAX_SLICES, |from, to| {
            self.apply_on_device(from, to, non_finite)
        })
    }

    /// [`apply`](Self::apply) on device memory, into contiguous slices. Whatever writes the input
    /// must have finished; the output is complete on return.
    pub fn apply_on_device<'a>(
        &self,
        sinograms: DeviceStack<'_>,
        output: impl Into<DeviceSlice<'a, f32>>,
        non_finite: NonFinite,
    ) -> Result<u64> {
        let output = output.into();
        let [slices, views, columns] = sinograms.shape();
        check_shape("each sinogram", &self.weights.input_shape(), &[views, columns])?;
        let shape = self.weights.output_shape();
        let pixels = self.slice_shape[0] * self.slice_shape[1];
        output.check(self.device, "pixels in the output", slices * pixels)?;
        let budget = self.device.free_memory()? as usize / 2;
        let max_slices = (budget / StagedLayout::Planar.bytes(1, shape)).clamp(1, PeakScan::MAX_SLICES);
        let passes = Pass::cover(&self.choices, slices, max_slices);
        let bytes = passes.iter().map(|pass| pass.variant.layout().bytes(pass.slices, shape)).max();
        let memory = DeviceBuffer::new(self.device, bytes.unwrap_or(0))?;
        let stream = Stream::new(self.device)?;
        let mut peak_scan = PeakScan::new(self.device)?;
        let weights = DeviceWeights::new(self.device, &self.weights)?;
        let mut first = 0;
        let mut repaired = 0;
        for Pass { variant, slices } in passes {
            let batch = sinograms.slices(first..first + slices)?;
            let staged = Staged::new(memory.as_slice(), variant.layout(), [slices, shape[0], shape[1]])?;
            peak_scan.enqueue(&stream, batch)?;
            self.enqueue_weighing(&stream, batch, &weights, &peak_scan, &staged)?;
            let batch_output = output.slice(first * pixels..(first + slices) * pixels)?;
            self.enqueue(&stream, variant, &staged, batch_output)?;
            let bad_samples = peak_scan.bad_samples(&stream)?;
            repaired += bad_samples.into_result(non_finite).map_err(|error| error.in_batch_at(first))?;
            first += slices;
        }
        Ok(repaired)
    }

    fn enqueue_weighing(
        &self,
        stream: &Stream,
        batch: DeviceStack<'_>,
        weights: &DeviceWeights,
        peak_scan: &PeakScan,
        staged: &Staged<'_>,
    ) -> Result<()> {
        let function = |name| Function::load(self.device, embed_ptx!("weigh"), name, 0);
        let [slices, views, columns] = staged.shape();
        let extension = self.weights.extension as i32;
        let launch = |across: usize, deep| Launch {
            grid: [views, across.div_ceil(WEIGH_THREADS), deep],
            threads: WEIGH_THREADS,
        };
        // SAFETY: the arguments follow cuda/weigh.cu, and the caller made `staged` to fit the batch and
        // the weights.
        unsafe {
            match staged.layout() {
                StagedLayout::Planar => stream.launch(
                    function(c"weigh_planar")?,
                    launch(columns, slices),
                    args![batch.arg(), weights.arg(), extension, staged.arg()],
                ),
                StagedLayout::Packed(max_slices) => stream.launch(
                    function(c"weigh_packed")?,
                    launch(columns * max_slices / 8, 1),
                    args![batch.arg(), weights.arg(), extension, peak_scan.peaks(), staged.arg()],
                ),
            }
        }
    }
}

/// What a whole reconstruction needs.
#[doc(hidden)]
impl CudaBackprojector {
    pub fn choices(&self) -> &[&'static Variant] {
        &self.choices
    }

    /// Compiles a variant, unless it is loaded already.
    pub fn load(&self, variant: &Variant) -> Result<Function> {
        Function::load(self.device, variant.ptx, c"backproject", variant.shared_memory())
    }

    /// Queues the backprojection of rows that are in the variant's layout.
    pub fn enqueue(
        &self,
        stream: &Stream,
        variant: &Variant,
        staged: &Staged<'_>,
        output: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        self.check(variant, staged, output)?;
        let [slices, views, columns] = staged.shape();
        let [height, width] = self.slice_shape;
        let function = self.load(variant)?;
        let rows = staged.arg();
        let blocks = width.div_ceil(variant.block[0]) * height.div_ceil(variant.block[1]);
        let launch = |deep| Launch { grid: [blocks, deep, 1], threads: variant.threads };
        let target = TargetArg {
            data: output.address(),
            spans: self.clip.spans(self.device, self.slice_shape[0])?,
            unscale: rows.unscale,
            slices: slices as i32,
            rows: height as i32,
            columns: width as i32,
            accumulate: 0,
            gain: self.gain,
            fill: self.clip.fill,
        };
        let (table, texture) = match &self.beam {
            Beam::Fan(fan) => {
                // SAFETY: the variant, the rows and the output were checked above.
                return unsafe { fan.enqueue(stream, variant.kernel, function, launch(1), staged, target) };
            }
            Beam::Parallel { in_fours: Some(fours), .. } if variant.kernel == Kernel::TensorHopper => {
                (fours, &None)
            }
            Beam::Parallel { rays, texture, .. } => (rays, texture),
        };
        let table = table.as_slice();
        for part in rays::launches(table.len()) {
            let rays = table.slice(part.clone())?.address();
            let count = part.len() as i32;
            let target = TargetArg { accumulate: i32::from(part.start > 0), ..target };
            // SAFETY: the arguments follow each kernel's source. The rays name rows of `staged`, the
            // kernels check bins against `columns` and pixels against `target`, and the output's size
            // was checked above.
            unsafe {
                match variant.kernel {
                    Kernel::Texture => {
                        // The texture holds one sinogram, so each slice has a launch of its own.
                        let texture = texture.as_ref().expect("`new` made one for this kernel");
                        let samples = staged.memory().cast::<f32>()?;
                        let unpadded = part.start..part.end.min(views);
                        let count = unpadded.len() as i32;
                        for slice in 0..slices {
                            let start = (slice * views + unpadded.start) * columns;
                            let end = (slice * views + unpadded.end) * columns;
                            texture.enqueue_fill(stream, samples.slice(start..end)?)?;
                            let data = output.address() + (4 * slice * height * width) as u64;
                            let target = TargetArg { data, slices: 1, ..target };
                            stream.launch(
                                function,
                                launch(1),
                                args![texture.handle(), rays, count, target],
                            )?;
                        }
                    }
                    Kernel::Tensor => stream.launch(
                        function,
                        launch(1),
                        args![rows.data, columns as i32, rays, count, target],
                    )?,
                    Kernel::TensorHopper => {
                        let windows = TensorMap::windows(staged, variant.window)?;
                        let waves = WavesArg::enqueue_reset(stream, staged)?;
                        stream.launch(function, launch(1), args![windows, rays, count, target, waves])?;
                    }
                    Kernel::Shared => stream.launch(
                        function,
                        launch(slices),
                        args![rows.data, views as i32, columns as i32, rays, count, target],
                    )?,
                    Kernel::CpuAvx512 | Kernel::CpuAvx2 | Kernel::CpuPortable => {
                        unreachable!("only GPU kernels have variants")
                    }
                }
            }
        }
        Ok(())
    }

    /// Refuses a variant, rows or an output that this backprojector was not planned for.
    fn check(&self, variant: &Variant, staged: &Staged<'_>, output: DeviceSlice<'_, f32>) -> Result<()> {
        let [slices, views, columns] = staged.shape();
        let [height, width] = self.slice_shape;
        check_shape("the staged rows", &self.weights.output_shape(), &[views, columns])?;
        output.check(self.device, "pixels in the output", slices * height * width)?;
        self.device.check_owns(staged.memory().device())?;
        let is_planned = self.choices.iter().any(|choice| choice.ptx.name == variant.ptx.name);
        if staged.layout() != variant.layout() || !is_planned {
            let expected = format!("made for {}", variant.kernel);
            return Err(Error::invalid("the staged rows", expected, format!("{:?}", staged.layout())));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::Layout;
    use std::mem::offset_of;

    use sinoray_device::abi::{assert_element, assert_parameter, parameter_layout};
    use sinoray_device::{StackArg, StagedArg, WeightsArg};

    use super::variant::VARIANTS;
    use super::*;

    #[test]
    fn the_weighing_arguments_match_the_ptx() {
        let ptx = embed_ptx!("weigh");
        assert_parameter::<StackArg>(ptx, &["weigh_planar", "weigh_packed"], 0);
        assert_parameter::<WeightsArg>(ptx, &["weigh_planar", "weigh_packed"], 1);
        assert_parameter::<StagedArg>(ptx, &["weigh_planar"], 3);
        assert_parameter::<StagedArg>(ptx, &["weigh_packed"], 4);
    }

    #[test]
    fn the_target_matches_the_ptx_of_every_variant() {
        for variant in &VARIANTS {
            let index = match variant.kernel {
                Kernel::Texture | Kernel::TensorHopper => 3,
                Kernel::Tensor => 4,
                Kernel::Shared => 5,
                other => panic!("no test knows the parameters of {other}"),
            };
            assert_parameter::<TargetArg>(variant.ptx, &["backproject"], index);
        }
    }

    /// The driver copies a parameter to its place, so Rust's stricter alignment does no harm.
    #[test]
    fn the_tensor_map_and_the_waves_match_the_ptx() {
        let own = Layout::new::<TensorMap>();
        for variant in VARIANTS.iter().filter(|variant| variant.kernel == Kernel::TensorHopper) {
            let declared = parameter_layout(variant.ptx, "backproject", 0);
            assert_eq!(own.size(), declared.size());
            assert!(own.align() >= declared.align());
            assert_parameter::<WavesArg>(variant.ptx, &["backproject"], 4);
        }
    }

    #[test]
    fn a_ray_matches_the_cuda_source() {
        let offsets = [
            ("origin", offset_of!(Ray, origin)),
            ("dx", offset_of!(Ray, dx)),
            ("dy", offset_of!(Ray, dy)),
            ("row", offset_of!(Ray, row)),
        ];
        assert_element::<Ray>(include_str!("../../../../cuda/backproject.cuh"), "Ray", &offsets);
    }
}
