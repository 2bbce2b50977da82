//! Arrays in memory as a source and a sink.

use std::ops::Range;
use std::sync::Mutex;

use ndarray::{ArrayView2, ArrayView3, ArrayViewMut2, ArrayViewMut3, Axis, s};
use sinoray_core::sync::lock;
use sinoray_device::Device;

use super::{Block, FillSlice, Input, Layout, Output, samples_in};
use crate::{Result, Sample, SampleType};

/// Slices are locked in bands of about this many pixels, so that threads can share one slice.
const BAND_PIXELS: usize = 64 << 10;

pub(crate) struct ArrayInput<'a, T> {
    array: ArrayView3<'a, T>,
    pinned: Option<&'a [T]>,
}

impl<'a, T: Sample> ArrayInput<'a, T> {
    pub fn new(array: ArrayView3<'a, T>, device: Option<Device>) -> Self {
        Self {
            array,
            pinned: array.to_slice().filter(|samples| device.is_some_and(|device| device.is_pinned(samples))),
        }
    }
}

impl<T: Sample> Input for ArrayInput<'_, T> {
    fn shape(&self) -> [usize; 3] {
        self.array.dim().into()
    }

    fn layout(&self) -> Layout {
        let [slice, view] = [0, 1].map(|axis| self.array.stride_of(Axis(axis)).abs());
        if self.pinned.is_none() && view > slice && self.array.dim().0 > 1 {
            Layout::Projections
        } else {
            Layout::Sinograms
        }
    }

    fn sample_type(&self) -> SampleType {
        T::TYPE
    }

    fn read(&self, block: &Block, into: &mut [u8]) -> Result<()> {
        let from = self.array.slice(s![block.slices.clone(), block.rows.clone(), ..]);
        let mut to = samples_in::<T>(into, self.layout(), from.dim().into());
        match (to.as_slice_mut(), from.as_slice()) {
            (Some(to), Some(from)) => to.copy_from_slice(from),
            _ => to.assign(&from),
        }
        Ok(())
    }

    fn is_array(&self) -> bool {
        true
    }

    fn pinned(&self) -> Option<&[u8]> {
        self.pinned.map(bytemuck::cast_slice)
    }
}

pub(crate) struct ArrayOutput<'a, T> {
    /// Every slice's bands, from the top.
    bands: Vec<Mutex<ArrayViewMut2<'a, T>>>,
    band_rows: usize,
    slice_shape: [usize; 2],
    pinned: bool,
}

impl<'a, T: Sample> ArrayOutput<'a, T> {
    pub fn new(array: ArrayViewMut3<'a, T>, device: Option<Device>) -> Self {
        let (_, rows, columns) = array.dim();
        let contiguous = array.as_slice().filter(|_| T::TYPE == SampleType::F32);
        let pinned = contiguous.zip(device).is_some_and(|(pixels, device)| device.is_pinned(pixels));
        let band_rows = if pinned { rows } else { BAND_PIXELS.div_ceil(columns) };
        let bands =
            array.into_outer_iter_mut().flat_map(|slice| slice.into_axis_chunks_iter_mut(Axis(0), band_rows));
        Self { bands: bands.map(Mutex::new).collect(), band_rows, slice_shape: [rows, columns], pinned }
    }
}

impl<T: Sample> Output for ArrayOutput<'_, T> {
    fn takes_partial_slices(&self) -> bool {
        !self.pinned
    }

    fn write(&self, block: &Block, mut values: &[f32]) -> Result<()> {
        let [rows, columns] = self.slice_shape;
        for slice in block.slices.clone() {
            for band in block.rows.start / self.band_rows..block.rows.end.div_ceil(self.band_rows) {
                let top = band * self.band_rows;
                let within = block.rows.start.max(top) - top..(block.rows.end - top).min(self.band_rows);
                let from = values.split_off(..within.len() * columns).expect("the values fill the block");
                let mut band = lock(&self.bands[slice * rows.div_ceil(self.band_rows) + band]);
                let mut to = band.slice_mut(s![within, ..]);
                match to.as_slice_mut() {
                    Some(to) if T::TYPE == SampleType::F32 => {
                        bytemuck::cast_slice_mut(to).copy_from_slice(from)
                    }
                    _ => {
                        let from = ArrayView2::from_shape(to.dim(), from).expect("it was cut to the band");
                        to.zip_mut_with(&from, |to, &from| *to = T::from_f32(from));
                    }
                }
            }
        }
        Ok(())
    }

    fn is_pinned(&self) -> bool {
        self.pinned
    }

    fn fill_pinned(&self, slices: Range<usize>, fill: &mut FillSlice<'_>) -> Result<()> {
        for slice in slices {
            // A pinned slice is one band.
            let mut band = lock(&self.bands[slice]);
            let pixels = band.as_slice_mut().expect("a pinned output is contiguous");
            fill(slice, bytemuck::cast_slice_mut(pixels))?;
        }
        Ok(())
    }
}
