use ndarray::{ArrayView, ArrayViewMut, Axis, Dimension};
use sinoray_core::Result;
use sinoray_device::{Device, DeviceBuffer, DeviceClip, DeviceSlice, DeviceStack, Stream};

use super::Value;
use crate::cuda::{CudaGrid, Images, SplitBins};
use crate::gridding::Gridding;

type Values<'a> = DeviceSlice<'a, Value>;

pub(super) struct CudaNufft {
    grid: CudaGrid,
    weights: Option<DeviceBuffer<f32>>,
    stream: Stream,
}

impl CudaNufft {
    pub fn new(device: Device, gridding: &Gridding, weights: Option<Vec<f32>>) -> Result<Self> {
        Ok(Self {
            grid: CudaGrid::new(device, gridding, Some(&SplitBins::new(gridding)?), 0)?,
            weights: weights.map(|weights| DeviceBuffer::from_host(device, &weights)).transpose()?,
            stream: Stream::new(device)?,
        })
    }

    /// Comes before a call's transforms, and returns how many images they take at a time.
    pub fn reserve(&mut self, batch: usize) -> Result<usize> {
        let lanes = self.grid.affordable_lanes(batch)?;
        self.grid.reserve(lanes).map(|()| lanes)
    }

    pub fn forward(&mut self, images: Values<'_>, samples: Values<'_>) -> Result<()> {
        let [rows, columns] = self.grid.image;
        self.in_groups(images, samples, |Self { grid, stream, .. }, images, samples| {
            let stack = DeviceStack::new(
                images.cast::<f32>()?,
                [images.len() / (rows * columns), rows, 2 * columns],
            )?;
            grid.enqueue_forward(stream, stack, Images::Complex, Some(samples.cast()?))
        })
    }

    pub fn adjoint(&mut self, samples: Values<'_>, images: Values<'_>) -> Result<()> {
        self.in_groups(images, samples, |Self { grid, weights, stream }, images, samples| {
            grid.enqueue_interleave(stream, samples.cast()?, weights.as_ref().map(DeviceBuffer::as_slice))?;
            grid.enqueue_adjoint(stream, Images::Complex, 1.0, &DeviceClip::NONE, images.cast()?)
        })
    }

    /// Queues as many images at a time as there are lanes, and waits even after a failure.
    fn in_groups(
        &mut self,
        images: Values<'_>,
        samples: Values<'_>,
        enqueue: impl Fn(&mut Self, Values<'_>, Values<'_>) -> Result<()>,
    ) -> Result<()> {
        let (pixels, each) = (self.grid.image[0] * self.grid.image[1], self.grid.samples);
        let (batch, lanes) = (images.len() / pixels, self.grid.lanes());
        let queued = (0..batch).step_by(lanes).try_for_each(|first| {
            let end = batch.min(first + lanes);
            enqueue(
                self,
                images.slice(first * pixels..end * pixels)?,
                samples.slice(first * each..end * each)?,
            )
        });
        queued.and(self.stream.synchronize())
    }

    /// Runs a transform on host arrays, a few of the batch at a time.
    pub fn round_trip<From: Dimension, To: Dimension>(
        &mut self,
        input: ArrayView<'_, Value, From>,
        mut output: ArrayViewMut<'_, Value, To>,
        transform: fn(&mut Self, Values<'_>, Values<'_>) -> Result<()>,
    ) -> Result<()> {
        let (device, most) = (self.grid.device, self.reserve(input.shape()[0])?);
        for (input, output) in
            input.axis_chunks_iter(Axis(0), most).zip(output.axis_chunks_iter_mut(Axis(0), most))
        {
            let from =
                DeviceBuffer::from_host(device, input.as_standard_layout().as_slice().unwrap_or_default())?;
            let to = DeviceBuffer::new(device, output.len())?;
            transform(self, from.as_slice(), to.as_slice())?;
            to.copy_to(output)?;
        }
        Ok(())
    }
}
