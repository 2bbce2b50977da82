//! Sinograms on the host or on a GPU, of which checks and estimates take samples.

use ndarray::{Array3, ArrayView2, ArrayView3, Axis};
use sinoray_core::memory;
use sinoray_prep::CudaCorrection;
use sinoray_prep::projections::{Projections, Reader};

use crate::device::{DeviceBuffer, DeviceStack};
use crate::stream::{Input, rows_in};
use crate::{Block, Correction, Noise, Result, Sample, SampleType};

/// Sinograms of `rows × views × columns`, wherever they are. Only the few samples that are looked at come to the host.
#[doc(hidden)]
pub trait Stack: Sync {
    fn shape(&self) -> [usize; 3];

    fn sample_type(&self) -> SampleType;

    fn is_on_gpu(&self) -> bool {
        false
    }

    /// Some views of some rows.
    fn sample(&self, rows: &[usize], views: &[usize]) -> Result<Array3<f32>>;
}

impl<T: Sample> Stack for ArrayView3<'_, T> {
    fn shape(&self) -> [usize; 3] {
        self.dim().into()
    }

    fn sample_type(&self) -> SampleType {
        T::TYPE
    }

    fn sample(&self, rows: &[usize], views: &[usize]) -> Result<Array3<f32>> {
        let shape = (rows.len(), views.len(), self.dim().2);
        Ok(Array3::from_shape_fn(shape, |(row, view, column)| {
            self[[rows[row], views[view], column]].to_f32()
        }))
    }
}

impl Stack for DeviceStack<'_> {
    fn shape(&self) -> [usize; 3] {
        DeviceStack::shape(self)
    }

    fn sample_type(&self) -> SampleType {
        DeviceStack::sample_type(self)
    }

    fn is_on_gpu(&self) -> bool {
        true
    }

    fn sample(&self, rows: &[usize], views: &[usize]) -> Result<Array3<f32>> {
        let [_, all_views, columns] = DeviceStack::shape(self);
        // A correction that does nothing converts any type and strides to contiguous f32.
        let mut convert =
            CudaCorrection::new(self.device(), &Correction::attenuation(), [1, all_views, columns])?;
        let on_gpu = DeviceBuffer::new(self.device(), all_views * columns)?;
        let mut sample = Array3::zeros([rows.len(), views.len(), columns]);
        for (&row, mut into) in rows.iter().zip(sample.outer_iter_mut()) {
            convert.apply_on_device(self.slices(row..row + 1)?, 0, &on_gpu)?;
            let values = on_gpu.to_vec()?;
            let sinogram =
                ArrayView2::from_shape([all_views, columns], &values).expect("the buffer has that shape");
            into.assign(&sinogram.select(Axis(0), views));
        }
        Ok(sample)
    }
}

/// A job's input in host memory, or its source.
pub(crate) struct OnHost<'a>(pub &'a dyn Input);

impl Stack for OnHost<'_> {
    fn shape(&self) -> [usize; 3] {
        self.0.shape()
    }

    fn sample_type(&self) -> SampleType {
        self.0.sample_type()
    }

    fn sample(&self, rows: &[usize], views: &[usize]) -> Result<Array3<f32>> {
        let columns = self.shape()[2];
        // Words of 8 bytes are aligned for any sample.
        let mut words = vec![0u64; self.0.row_bytes().div_ceil(8)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..self.0.row_bytes()];
        let mut sample = memory::zeros3([rows.len(), views.len(), columns])?;
        let places = rows.iter().flat_map(|&row| views.iter().map(move |&view| (row, view)));
        for ((row, view), line) in places.zip(sample.rows_mut()) {
            self.0.read(&Block::new(row..row + 1, view..view + 1), bytes)?;
            let line = line.into_slice().expect("a new array is contiguous");
            rows_in(bytes, self.sample_type(), self.0.layout(), [1, 1, columns]).copy_row(0, 0, line);
        }
        Ok(sample)
    }
}

/// The noise of a stack, once it has had any correction.
pub(crate) fn noise_of(raw: &dyn Stack, correction: Option<&Correction>) -> Result<Noise> {
    let correction = correction.cloned().unwrap_or_else(Correction::attenuation);
    let scan = Normalised { raw, correction: correction.normalising() };
    Noise::estimate(&scan, &correction, correction.is_of_intensities(), Noise::ROWS)
}

/// A stack with the correction that makes line integrals of it.
pub(crate) struct Normalised<'a> {
    pub raw: &'a dyn Stack,
    pub correction: Correction,
}

impl Normalised<'_> {
    fn integrals(&self, rows: &[usize], bin: usize, views: &[usize]) -> Result<Array3<f32>> {
        let correction = self.correction.clone().bin(bin).for_views(views);
        let mut integrals = memory::zeros3([rows.len() / bin, views.len(), self.shape()[2] / bin])?;
        for (rows, into) in rows.chunks(bin).zip(integrals.axis_chunks_iter_mut(Axis(0), 1)) {
            correction.apply(&self.raw.sample(rows, views)?, rows[0], into)?;
        }
        Ok(integrals)
    }
}

impl Projections for Normalised<'_> {
    fn shape(&self) -> [usize; 3] {
        self.raw.shape()
    }

    fn reader(&self, rows: &[usize], bin: usize, views: &[usize]) -> Result<Reader<'_>> {
        if !self.raw.is_on_gpu() {
            let rows = rows.to_vec();
            return Ok(Box::new(move |views| self.integrals(&rows, bin, views)));
        }
        // A GPU gives whole sinograms, so each is fetched once.
        let all = self.integrals(rows, bin, views)?;
        let fetched = views.to_vec();
        Ok(Box::new(move |views| {
            let place = |view: &usize| fetched.partition_point(|other| other < view);
            let picked = all.select(Axis(1), &Vec::from_iter(views.iter().map(place)));
            Ok(picked.as_standard_layout().into_owned())
        }))
    }
}
