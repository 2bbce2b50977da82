//! The filter on a GPU, by one of two paths.
#![allow(unsafe_code, reason = "checks the shapes that the launches of both paths rely on")]

mod chunked;
mod fused;

use ndarray::{ArrayView3, ArrayViewMut3};
use sinoray_core::limits::check_stacks;
use sinoray_core::{Compat, Filter, Geometry, NonFinite, Result, RowWeights, Sample};
use sinoray_device::{
    Device, DeviceSlice, DeviceStack, DeviceWeights, PeakScan, RowFft, Staged, StagedLayout, Stream,
    WeightsArg,
};

use self::chunked::ChunkedFilter;
use self::fused::FusedFilter;

/// `Layout` of `cuda/padding.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct LayoutArg {
    length: i32,
    columns: i32,
    extension: i32,
    right_end: i32,
    padding: i32,
}

/// What the kernels of both paths are told of the rows.
#[derive(Clone, Copy)]
struct RowsArg {
    weights: WeightsArg,
    layout: LayoutArg,
    gain_bound: f32,
}

enum Path {
    Fused(FusedFilter),
    Chunked(ChunkedFilter),
}

/// Filters rows on a GPU: in one kernel if a padded row fits its shared memory, and otherwise with cuFFT.
pub struct CudaFilter {
    device: Device,
    weights: RowWeights,
    /// The path holds the addresses of its tables.
    _device_weights: DeviceWeights,
    length: usize,
    path: Path,
}

impl CudaFilter {
    /// A plain filter for sinograms of `views × columns`.
    pub fn new(
        device: Device,
        filter: &Filter,
        [views, columns]: [usize; 2],
        compat: Compat,
    ) -> Result<Self> {
        Self::weighted(device, filter, RowWeights::unit(views, columns)?, compat, true)
    }

    fn weighted(
        device: Device,
        filter: &Filter,
        weights: RowWeights,
        compat: Compat,
        may_fuse: bool,
    ) -> Result<Self> {
        let columns = weights.extended_columns;
        let response = filter.response(columns, compat)?;
        let device_weights = DeviceWeights::new(device, &weights)?;
        let layout = LayoutArg {
            length: response.length as i32,
            columns: columns as i32,
            extension: weights.extension as i32,
            right_end: response.right_end(columns) as i32,
            padding: response.padding as i32,
        };
        let rows = RowsArg { weights: device_weights.arg(), layout, gain_bound: response.gain_bound };
        let path = if may_fuse
            && let Some(spectrum) = &response.spectrum
            && let Some(fft) = RowFft::new(device, response.length)?
        {
            Path::Fused(FusedFilter::new(device, rows, weights.views.len(), fft, spectrum)?)
        } else {
            Path::Chunked(ChunkedFilter::new(device, rows, &response)?)
        };
        Ok(Self { device, weights, _device_weights: device_weights, length: response.length, path })
    }

    /// Filters `slices × views × columns` into `output`, and returns how many samples it repaired.
    pub fn apply<'a, 'b, T: Sample>(
        &mut self,
        sinograms: impl Into<ArrayView3<'a, T>>,
        output: impl Into<ArrayViewMut3<'b, f32>>,
        non_finite: NonFinite,
    ) -> Result<u64> {
        let input = sinograms.into();
        let output = output.into();
        check_stacks(input.shape(), self.weights.input_shape(), output.shape(), self.weights.output_shape())?;
        self.device.round_trip(input, output, PeakScan::MAX_SLICES, |from, to| {
            self.apply_on_device(from, to, non_finite)
        })
    }

    /// [`apply`](Self::apply) on device memory, into contiguous rows. Whatever writes the input
    /// must have finished; the output is complete on return.
    pub fn apply_on_device<'a>(
        &mut self,
        sinograms: DeviceStack<'_>,
        output: impl Into<DeviceSlice<'a, f32>>,
        non_finite: NonFinite,
    ) -> Result<u64> {
        let output = output.into();
        let slices = sinograms.shape()[0];
        let [views, columns] = self.weights.output_shape();
        output.check(self.device, "samples in the output", slices * views * columns)?;
        let batch_slices = slices.min(PeakScan::MAX_SLICES);
        let rows = Self::chunk_rows(self.length, views, batch_slices, Self::CHUNK_BYTES);
        if self.reserved_rows() < rows {
            self.reserve(rows)?;
        }
        let stream = Stream::new(self.device)?;
        let mut peak_scan = PeakScan::new(self.device)?;
        let mut repaired = 0;
        for first in (0..slices).step_by(PeakScan::MAX_SLICES) {
            let end = slices.min(first + PeakScan::MAX_SLICES);
            let batch = sinograms.slices(first..end)?;
            let memory = output.slice(first * views * columns..end * views * columns)?.cast()?;
            let staged = Staged::new(memory, StagedLayout::Planar, [end - first, views, columns])?;
            self.enqueue(&stream, batch, &mut peak_scan, &staged)?;
            let bad_samples = peak_scan.bad_samples(&stream)?;
            repaired += bad_samples.into_result(non_finite).map_err(|error| error.in_batch_at(first))?;
        }
        Ok(repaired)
    }
}

/// What a whole reconstruction needs.
#[doc(hidden)]
impl CudaFilter {
    /// The best size of a chunk on an H100: it mostly stays in L2, yet outweighs its five launches.
    pub const CHUNK_BYTES: usize = 40 << 20;

    /// A filter that also applies the geometry's view and half-tomo weights.
    pub fn for_geometry(device: Device, filter: &Filter, geometry: &Geometry) -> Result<Self> {
        Self::weighted(device, filter, geometry.row_weights().clone(), geometry.compat(), true)
    }

    /// [`for_geometry`](Self::for_geometry) through cuFFT at any length, to test the fused kernel against.
    pub fn through_cufft(device: Device, filter: &Filter, geometry: &Geometry) -> Result<Self> {
        Self::weighted(device, filter, geometry.row_weights().clone(), geometry.compat(), false)
    }

    pub fn is_fused(&self) -> bool {
        matches!(self.path, Path::Fused(_))
    }

    /// Complex rows in a chunk of about `bytes`. It holds a pair of views of every slice at least,
    /// and is a power of two so that few cuFFT plans are ever made.
    pub fn chunk_rows(length: usize, views: usize, slices: usize, bytes: usize) -> usize {
        let fitting = 1 << (bytes / (8 * length)).max(1).ilog2();
        (views.div_ceil(2) * slices).next_power_of_two().min(fitting).max(slices.next_power_of_two())
    }

    /// A bound on the GPU memory that [`reserve`](Self::reserve) takes, by either path. For lengths without large
    /// prime factors, cuFFT's work area is no larger than the chunk.
    pub fn work_bytes(length: usize, views: usize, rows: usize) -> usize {
        (2 * 8 * rows * length).max(FusedFilter::work_bytes(views, rows))
    }

    pub fn reserved_rows(&self) -> usize {
        match &self.path {
            Path::Fused(fused) => fused.reserved_rows(),
            Path::Chunked(chunked) => chunked.reserved_rows(),
        }
    }

    /// Makes room for chunks of exactly `rows`, and so for batches of no more slices than that.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        if self.reserved_rows() == rows {
            return Ok(());
        }
        match &mut self.path {
            Path::Fused(fused) => fused.reserve(rows),
            Path::Chunked(chunked) => chunked.reserve(rows),
        }
    }

    /// Queues the peak scan and the filtering of a batch, straight into the backprojector's layout.
    pub fn enqueue(
        &mut self,
        stream: &Stream,
        batch: DeviceStack<'_>,
        peak_scan: &mut PeakScan,
        staged: &Staged<'_>,
    ) -> Result<()> {
        check_stacks(
            &batch.shape(),
            self.weights.input_shape(),
            &staged.shape(),
            self.weights.output_shape(),
        )?;
        self.device.check_owns(staged.memory().device())?;
        // SAFETY: the shapes and the device of `staged` were checked above, and the peak scan checks the batch's.
        unsafe {
            match &mut self.path {
                Path::Fused(fused) => fused.enqueue(stream, batch, peak_scan, staged),
                Path::Chunked(chunked) => chunked.enqueue(stream, batch, peak_scan, staged),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sinoray_core::Padding;
    use sinoray_device::abi::assert_enum;

    #[test]
    fn the_kernels_number_the_paddings_alike() {
        let variants = Padding::ALL.iter().map(|&variant| (variant.name(), variant as usize));
        assert_enum(include_str!("../../../../cuda/padding.cuh"), "Padding", variants);
    }
}
