//! The tables of `cuda/row_fft.cuh`, the FFT that kernels run in their own shared memory.

use std::f64::consts::TAU;
use std::ffi::CStr;

use sinoray_core::Result;

use crate::{Device, DeviceBuffer, Function, Ptx};

/// The butterflies that the kernels have.
const RADICES: [usize; 11] = [16, 15, 12, 10, 9, 8, 7, 5, 4, 3, 2];
/// The powers of each root that a pass looks up.
const POWERS: [usize; 6] = [1, 2, 3, 4, 8, 12];
/// These take all the registers of a multiprocessor.
const MAX_THREADS: usize = 1024;
const THREAD_MULTIPLE: usize = 64;
/// An upper bound on the shared memory that a kernel declares beside its rows.
const DECLARED_BYTES: usize = 1 << 10;

/// `RowFft` of `cuda/row_fft.cuh`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RowFftArg {
    passes: u64,
    twiddles: u64,
    length: i32,
    pass_count: i32,
    run_bits: i32,
}

/// How a length is split: into the radices of the passes, and then runs of neighbours.
#[derive(Debug)]
struct Factors {
    radices: Vec<usize>,
    run: usize,
}

/// The fewest radices whose product is `rest`, and of those the most alike, the largest first.
fn fewest_radices(rest: usize, largest: usize) -> Option<Vec<usize>> {
    if rest == 1 {
        return Some(Vec::new());
    }
    let firsts = RADICES.into_iter().filter(|&radix| radix <= largest && rest.is_multiple_of(radix));
    let choices =
        firsts.filter_map(|first| Some([vec![first], fewest_radices(rest / first, first)?].concat()));
    choices.min_by_key(|radices| (radices.len(), radices.iter().sum::<usize>()))
}

impl Factors {
    fn of(length: usize) -> Option<Self> {
        let run = [16, 8, 4].into_iter().find(|&run| length.is_multiple_of(run))?;
        Some(Self { radices: fewest_radices(length / run, usize::MAX)?, run })
    }

    fn length(&self) -> usize {
        self.radices.iter().product::<usize>() * self.run
    }

    /// Each pass sends the lowest digit of a frequency to the highest of its place.
    fn place(&self, frequency: usize) -> usize {
        let mut place = 0;
        let mut rest = frequency;
        for &radix in self.radices.iter().chain([&self.run]) {
            place = place * radix + rest % radix;
            rest /= radix;
        }
        place
    }

    /// Each pass as `FftPass` of the kernels, and the twiddles of all.
    fn tables(&self) -> (Vec<[u32; 4]>, Vec<[f32; 2]>) {
        let mut passes = Vec::new();
        let mut twiddles = Vec::new();
        let mut span = self.length();
        for &radix in &self.radices {
            let stride = span / radix;
            let reciprocal = (1usize << 32).div_ceil(stride);
            passes.push([radix, stride, reciprocal, twiddles.len()].map(|number| number as u32));
            for power in POWERS.into_iter().filter(|&power| power < radix) {
                for within in 0..stride {
                    let (sine, cosine) = (-TAU * (power * within) as f64 / span as f64).sin_cos();
                    twiddles.push([cosine as f32, sine as f32]);
                }
            }
            span = stride;
        }
        (passes, twiddles)
    }
}

/// An FFT of one length on a GPU. A block may hold several rows end to end, and transforms each.
#[doc(hidden)]
#[derive(Debug)]
pub struct RowFft {
    device: Device,
    factors: Factors,
    passes: DeviceBuffer<[u32; 4]>,
    twiddles: DeviceBuffer<[f32; 2]>,
}

impl RowFft {
    /// `None` unless the length is a multiple of 4 without a prime factor above 7, and a row fits the
    /// GPU's shared memory.
    pub fn new(device: Device, length: usize) -> Result<Option<Self>> {
        let Some(factors) = Factors::of(length) else { return Ok(None) };
        if row_bytes(&factors) > room(device) {
            return Ok(None);
        }
        let (mut passes, mut twiddles) = factors.tables();
        // A single run has no passes, but an allocation cannot be empty.
        passes.push([0; 4]);
        twiddles.push([0.0; 2]);
        Ok(Some(Self {
            device,
            factors,
            passes: DeviceBuffer::from_host(device, &passes)?,
            twiddles: DeviceBuffer::from_host(device, &twiddles)?,
        }))
    }

    /// A bound on the GPU memory of its tables.
    pub fn table_bytes(length: usize) -> usize {
        8 * length + 256
    }

    /// The values in a run.
    pub fn run(&self) -> usize {
        self.factors.run
    }

    /// Where a frequency lies in the transformed row.
    pub fn place(&self, frequency: usize) -> usize {
        self.factors.place(frequency)
    }

    /// Where `convolve` looks for the factor of a place, in a block of so many rows.
    pub fn response_index(&self, place: usize, rows: usize) -> usize {
        let run = self.factors.run;
        place % run * (rows * self.factors.length() / run) + place / run
    }

    /// Whether a multiprocessor has room for two blocks, so that one can compute while the other loads.
    fn fits_twice(&self, rows: usize) -> bool {
        2 * (rows * row_bytes(&self.factors) + DECLARED_BYTES) <= room(self.device)
    }

    /// The rows for a block that would like so many, which is a power of two. So is the answer.
    pub fn rows_per_block(&self, wanted: usize) -> usize {
        let mut rows = wanted;
        while rows > 1 && !self.fits_twice(rows) {
            rows /= 2;
        }
        rows
    }

    /// Loads a kernel whose blocks hold so many rows.
    pub fn kernel(&self, ptx: Ptx, name: &CStr, rows: usize) -> Result<Function> {
        // The limit belongs to the kernel, which plans of other lengths share, so it is always the most.
        let function = Function::load(self.device, ptx, name, room(self.device))?;
        Ok(function.with_shared_memory(rows * row_bytes(&self.factors)))
    }

    /// The threads for a block of so many rows, which share the largest butterflies evenly.
    pub fn threads(&self, rows: usize) -> usize {
        let butterflies = (rows * self.factors.length()).div_ceil(16);
        let most = if self.fits_twice(rows) { MAX_THREADS / 2 } else { MAX_THREADS };
        butterflies.div_ceil(butterflies.div_ceil(most)).next_multiple_of(THREAD_MULTIPLE)
    }

    pub fn arg(&self, rows: usize) -> RowFftArg {
        RowFftArg {
            passes: self.passes.address(),
            twiddles: self.twiddles.address(),
            length: (rows * self.factors.length()) as i32,
            pass_count: self.factors.radices.len() as i32,
            run_bits: self.factors.run.ilog2() as i32,
        }
    }
}

/// A gap follows each run.
fn row_bytes(factors: &Factors) -> usize {
    8 * (factors.length() + factors.length() / factors.run)
}

fn room(device: Device) -> usize {
    device.info().capabilities.shared_memory - DECLARED_BYTES
}

#[cfg(test)]
mod tests {
    use sinoray_core::padded_length;

    use super::*;

    #[test]
    fn every_padded_length_has_factors_and_its_places_are_a_permutation() {
        let mut lengths: Vec<_> = (1..=8192).map(padded_length).collect();
        lengths.dedup();
        for length in lengths {
            let factors = Factors::of(length).unwrap();
            assert_eq!(factors.length(), length);
            let mut places: Vec<_> = (0..length).map(|frequency| factors.place(frequency)).collect();
            places.sort_unstable();
            assert!(places.into_iter().eq(0..length), "{factors:?}");
            let (passes, twiddles) = factors.tables();
            assert!(16 * (passes.len() + 1) + 8 * (twiddles.len() + 1) <= RowFft::table_bytes(length));
        }
    }

    #[test]
    fn lengths_take_the_fewest_passes_or_are_refused() {
        let radices = |length| Factors::of(length).map(|factors| factors.radices);
        // scripts/build-ptx compiles kernels for these four.
        assert_eq!(radices(2048).unwrap(), [16, 8]);
        assert_eq!(radices(4096).unwrap(), [16, 16]);
        assert_eq!(radices(5120).unwrap(), [8, 8, 5]);
        assert_eq!(radices(8192).unwrap(), [8, 8, 8]);
        assert_eq!(radices(3072).unwrap(), [16, 12]);
        assert_eq!([radices(44), radices(30)], [None, None]);
    }
}
