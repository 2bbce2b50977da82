//! The wavelet-FFT stripe removal of Münch, Trtik, Marone and Stampanoni (2009).
//!
//! At each level of a 2D wavelet transform, stripes lie in the band that is smooth along the views
//! and detailed across the columns, and there in the lowest frequencies along the views. The method
//! is linear, so only that part is worked out, transformed back and subtracted.
#![allow(unsafe_code, reason = "launches a kernel of cuda/munch.cu")]

use rayon::prelude::*;
use sinoray_core::{Result, memory};
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Function, Launch, Stream, args, embed_ptx};

use super::wavelets::{Map, Tap, daubechies, high_pass};
use super::{CudaStep, Domain, Phase, Step, StepImpl, slices_per_group, stripe_removal_host_bytes, within};
use crate::outcome::Clock;

const THREADS: usize = 256;
/// The array that is the sinogram itself.
const SINOGRAM: usize = 0;

/// This much scratch memory is enough to fill a GPU.
const GROUP_BYTES: usize = 256 << 20;

impl Step {
    /// Münch's wavelet-FFT stripe removal, on stripes up to about `2^levels` columns wide, with the
    /// Daubechies wavelet of this order. `sigma`, in cycles a scan, is how much a stripe may vary.
    pub fn munch(levels: usize, order: usize, sigma: f64) -> Result<Self> {
        let levels = within("the number of levels", levels, 1..=12)?;
        let sigma = within("sigma", sigma, 0.01..=32.0)?;
        let order = within("the wavelet's order", order, 1..=20)?;
        Ok(Self::new(Munch { levels, low_pass: daubechies(order), sigma }))
    }
}

#[derive(Debug)]
struct Munch {
    levels: usize,
    low_pass: Vec<f64>,
    sigma: f64,
}

/// A map along one axis of an array, into another or added to it.
struct Operation {
    map: Map,
    /// The length of the axes after the mapped one: 1 across the columns.
    inner: usize,
    from: usize,
    to: usize,
    add: bool,
}

/// The operations for one sinogram, and the shapes of the arrays that they use.
struct Program {
    shapes: Vec<[usize; 2]>,
    operations: Vec<Operation>,
}

impl Program {
    /// Appends a map along an axis of the array `from`, and returns the array that takes the result. That
    /// is a new one, unless the result is added to another.
    fn apply(&mut self, map: Map, axis: usize, from: usize, add_to: Option<usize>) -> usize {
        let mut shape = self.shapes[from];
        shape[axis] = map.outputs;
        let to = match add_to {
            Some(array) => array,
            None => {
                self.shapes.push(shape);
                self.shapes.len() - 1
            }
        };
        self.operations.push(Operation {
            map,
            inner: if axis == 0 { shape[1] } else { 1 },
            from,
            to,
            add: add_to.is_some(),
        });
        to
    }

    fn length(&self, array: usize) -> usize {
        let [rows, columns] = self.shapes[array];
        rows * columns
    }

    /// The length of each array but the sinogram.
    fn scratch_lengths(&self) -> impl Iterator<Item = usize> {
        (SINOGRAM + 1..self.shapes.len()).map(|array| self.length(array))
    }

    fn scratch_bytes(&self) -> usize {
        size_of::<f32>() * self.scratch_lengths().sum::<usize>()
    }
}

impl Munch {
    fn program(&self, [_, views, columns]: [usize; 3]) -> Program {
        let mut program = Program { shapes: vec![[views, columns]], operations: Vec::new() };
        self.add_stripes(&mut program, SINOGRAM, self.levels);
        program
    }

    /// Appends the operations that find the stripes of the array `smooth`, and returns the array that then
    /// holds them. If `smooth` is the sinogram, they are subtracted from it instead.
    fn add_stripes(&self, program: &mut Program, smooth: usize, levels: usize) -> usize {
        let [views, columns] = program.shapes[smooth];
        let low = &self.low_pass;
        let high = &high_pass(low);
        let halved = program.apply(Map::analysis(views, low), 0, smooth, None);
        // Maps along different axes commute. Taking the few harmonics first leaves the others less to do.
        let [into_harmonics, from_harmonics] = Map::harmonics(Map::halved(views, low), self.sigma);
        let harmonics = program.apply(into_harmonics, 0, halved, None);
        let detail = program.apply(Map::analysis(columns, high), 1, harmonics, None);
        let detail = program.apply(Map::synthesis(columns, high, 1.0), 1, detail, None);
        let stripes = program.apply(from_harmonics, 0, detail, None);
        if levels > 1 {
            let smoother = program.apply(Map::analysis(columns, low), 1, halved, None);
            let wider = self.add_stripes(program, smoother, levels - 1);
            program.apply(Map::synthesis(columns, low, 1.0), 1, wider, Some(stripes));
        }
        if smooth == SINOGRAM {
            program.apply(Map::synthesis(views, low, -1.0), 0, stripes, Some(SINOGRAM))
        } else {
            program.apply(Map::synthesis(views, low, 1.0), 0, stripes, None)
        }
    }
}

impl Operation {
    fn on_cpu(&self, from: &[f32], to: &mut [f32]) {
        if !self.add {
            to.fill(0.0);
        }
        if self.inner == 1 {
            self.within_rows(from, to);
        } else {
            self.between_rows(from, to);
        }
    }

    fn within_rows(&self, from: &[f32], to: &mut [f32]) {
        let Map { inputs, outputs, taps } = &self.map;
        to.par_chunks_mut(*outputs).zip(from.par_chunks(*inputs)).for_each(|(to, from)| {
            for taps in taps.chunks(*outputs) {
                for (sum, tap) in to.iter_mut().zip(taps) {
                    *sum += tap.weight * from[tap.input as usize];
                }
            }
        });
    }

    fn between_rows(&self, from: &[f32], to: &mut [f32]) {
        let Map { outputs, taps, .. } = &self.map;
        to.par_chunks_mut(self.inner).enumerate().for_each(|(output, to)| {
            for tap in taps[output..].iter().step_by(*outputs) {
                for (sum, value) in to.iter_mut().zip(&from[tap.input as usize * self.inner..]) {
                    *sum += tap.weight * value;
                }
            }
        });
    }
}

impl StepImpl for Munch {
    fn name(&self) -> &'static str {
        "Münch's stripe removal"
    }

    fn phase(&self) -> Phase {
        Phase::AfterLogarithm
    }

    fn clock(&self) -> Clock {
        Clock::Rings
    }

    fn needed_domain(&self) -> Option<Domain> {
        None
    }

    fn is_per_sinogram(&self) -> bool {
        true
    }

    fn margin(&self) -> usize {
        0
    }

    fn pixels_averaged(&self) -> f32 {
        1.0
    }

    fn host_bytes(&self, shape: [usize; 3]) -> usize {
        stripe_removal_host_bytes(shape)
    }

    fn on_cpu(&self, data: &mut [f32], shape: [usize; 3], _: Domain) -> Result<()> {
        let program = self.program(shape);
        let mut scratch = program.scratch_lengths().map(memory::zeros).collect::<Result<Vec<Vec<f32>>>>()?;
        for sinogram in data.chunks_mut(shape[1] * shape[2]) {
            let mut arrays: Vec<&mut [f32]> =
                std::iter::once(sinogram).chain(scratch.iter_mut().map(Vec::as_mut_slice)).collect();
            for operation in &program.operations {
                // The target leaves the list for a moment, so that the source can be borrowed beside it.
                let to = std::mem::take(&mut arrays[operation.to]);
                operation.on_cpu(arrays[operation.from], to);
                arrays[operation.to] = to;
            }
        }
        Ok(())
    }

    fn gpu_bytes(&self, shape: [usize; 3]) -> usize {
        let program = self.program(shape);
        let tables: usize =
            program.operations.iter().map(|operation| size_of_val(&operation.map.taps[..])).sum();
        slices_per_group(shape[0], program.scratch_bytes(), GROUP_BYTES) * program.scratch_bytes() + tables
    }

    fn on_gpu(&self, device: Device, shape: [usize; 3]) -> Result<Box<dyn CudaStep>> {
        let program = self.program(shape);
        let group = slices_per_group(shape[0], program.scratch_bytes(), GROUP_BYTES);
        let mut arrays = Vec::new();
        for length in program.scratch_lengths() {
            arrays.push(DeviceBuffer::new(device, group * length)?);
        }
        let mut tables = Vec::new();
        for operation in &program.operations {
            tables.push(DeviceBuffer::from_host(device, &operation.map.taps)?);
        }
        let function = Function::load(device, embed_ptx!("munch"), c"map_axis", 0)?;
        Ok(Box::new(CudaMunch { program, group, arrays, tables, function }))
    }
}

struct CudaMunch {
    program: Program,
    /// The slices that are cleaned at a time.
    group: usize,
    /// The program's arrays after the sinogram, each for a whole group.
    arrays: Vec<DeviceBuffer<f32>>,
    /// The taps of each operation.
    tables: Vec<DeviceBuffer<Tap>>,
    function: Function,
}

impl CudaStep for CudaMunch {
    fn enqueue(&mut self, stream: &Stream, data: DeviceSlice<'_, f32>, rows: usize, _: Domain) -> Result<()> {
        for first in (0..rows).step_by(self.group) {
            let sinograms =
                data.address() + (size_of::<f32>() * first * self.program.length(SINOGRAM)) as u64;
            let address =
                |array: usize| if array == SINOGRAM { sinograms } else { self.arrays[array - 1].address() };
            for (operation, table) in self.program.operations.iter().zip(&self.tables) {
                let Operation { map, inner, from, to, add } = operation;
                let total = self.group.min(rows - first) * self.program.length(*to);
                let count = (map.taps.len() / map.outputs) as i32;
                let inputs = map.inputs as i32;
                let outputs = map.outputs as i32;
                let inner = *inner as i32;
                let launch = Launch { grid: [total.div_ceil(THREADS), 1, 1], threads: THREADS };
                // SAFETY: the arguments follow `map_axis`. Each array holds a group of its shape, and the
                // taps index that shape.
                unsafe {
                    stream.launch(
                        self.function,
                        launch,
                        args![
                            address(*from),
                            address(*to),
                            total as i64,
                            table.address(),
                            count,
                            inputs,
                            outputs,
                            inner,
                            i32::from(*add)
                        ],
                    )?;
                }
            }
        }
        Ok(())
    }
}
