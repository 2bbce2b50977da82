//! The fast path: one kernel takes a pair of views from the input to the filtered rows.
#![allow(unsafe_code, reason = "launches the kernels of cuda/fused_filter.cu")]

use sinoray_core::limits::check_shape;
use sinoray_core::{Complex, Result};
use sinoray_device::{
    Device, DeviceBuffer, DeviceStack, Function, Launch, PeakScan, Ptx, RowFft, Staged, StagedLayout, Stream,
    args, embed_ptx,
};

use super::RowsArg;

/// As in `cuda/fused_filter.cu`.
const TILE: usize = 64;
const PACK_THREADS: usize = 256;

/// The kernels that are compiled for one padded length and number of threads, and are faster for it.
const FIXED: [(usize, usize, Ptx); 4] = [
    (2048, 128, embed_ptx!("fused_filter2048")),
    (4096, 256, embed_ptx!("fused_filter4096")),
    (5120, 320, embed_ptx!("fused_filter5120")),
    (8192, 512, embed_ptx!("fused_filter8192")),
];

/// `Findings` of `cuda/fused_filter.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct FindingsArg {
    unusable: u64,
    peaks: u64,
    pair_peaks: u64,
}

/// `Response` of `cuda/row_fft.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct ResponseArg {
    real: u64,
    imaginary: u64,
}

pub(super) struct FusedFilter {
    device: Device,
    rows: RowsArg,
    views: usize,
    fft: RowFft,
    response: ResponseArg,
    _response_table: DeviceBuffer<f32>,
    filter_pairs: Function,
    pack: Function,
    /// The rows that were asked for, and room for the peaks of that many slices' pairs of views.
    reserved: Option<(usize, DeviceBuffer<f32>)>,
}

/// The real parts of a spectrum and then the imaginary ones, in the kernel's order.
fn response_table(fft: &RowFft, spectrum: &[Complex<f32>]) -> Vec<f32> {
    let length = spectrum.len();
    let mut table = vec![0.0; 2 * length];
    for (frequency, factor) in spectrum.iter().enumerate() {
        let index = fft.response_index(fft.place(frequency), 1);
        table[index] = factor.re;
        table[length + index] = factor.im;
    }
    table
}

impl FusedFilter {
    pub fn new(
        device: Device,
        rows: RowsArg,
        views: usize,
        fft: RowFft,
        spectrum: &[Complex<f32>],
    ) -> Result<Self> {
        let table = DeviceBuffer::from_host(device, &response_table(&fft, spectrum))?;
        let is_real = spectrum.iter().all(|factor| factor.im == 0.0);
        let imaginary =
            if is_real { 0 } else { table.address() + (size_of::<f32>() * spectrum.len()) as u64 };
        let is_for_these = |&(length, threads, _): &_| length == spectrum.len() && threads == fft.threads(1);
        let ptx = FIXED.into_iter().find(is_for_these).map_or(embed_ptx!("fused_filter"), |(_, _, ptx)| ptx);
        Ok(Self {
            device,
            rows,
            views,
            response: ResponseArg { real: table.address(), imaginary },
            _response_table: table,
            filter_pairs: fft.kernel(ptx, c"filter_pairs", 1)?,
            pack: Function::load(device, ptx, c"pack", 0)?,
            fft,
            reserved: None,
        })
    }

    fn pair_peaks(views: usize, rows: usize) -> usize {
        views.div_ceil(2) * rows.min(PeakScan::MAX_SLICES)
    }

    pub fn work_bytes(views: usize, rows: usize) -> usize {
        size_of::<f32>() * Self::pair_peaks(views, rows)
    }

    pub fn reserved_rows(&self) -> usize {
        self.reserved.as_ref().map_or(0, |(rows, _)| *rows)
    }

    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.reserved = None;
        self.reserved = Some((rows, DeviceBuffer::new(self.device, Self::pair_peaks(self.views, rows))?));
        Ok(())
    }

    /// # Safety
    /// The batch and `staged` must be on this device, with the shapes that its weights were made for.
    pub unsafe fn enqueue(
        &self,
        stream: &Stream,
        batch: DeviceStack<'_>,
        peak_scan: &mut PeakScan,
        staged: &Staged<'_>,
    ) -> Result<()> {
        let [slices, views, columns] = staged.shape();
        let Some((_, pair_peaks)) = self.reserved.as_ref().filter(|(rows, _)| *rows >= slices) else {
            return check_shape("the filter's reserved slices", &[slices], &[self.reserved_rows()]);
        };
        peak_scan.enqueue_reset(stream, batch)?;
        let findings = FindingsArg {
            unusable: peak_scan.unusable(),
            peaks: peak_scan.peaks(),
            pair_peaks: pair_peaks.address(),
        };
        let RowsArg { weights, layout, gain_bound } = self.rows;
        let out = staged.arg();
        let launch = Launch { grid: [views.div_ceil(2), slices, 1], threads: self.fft.threads(1) };
        // SAFETY: the arguments follow `filter_pairs`. The peak scan has accepted this many slices, each of
        // their pairs has a peak, and the caller vouches for the shapes.
        unsafe {
            stream.launch(
                self.filter_pairs,
                launch,
                args![
                    batch.arg(),
                    weights,
                    layout,
                    self.fft.arg(1),
                    self.response,
                    gain_bound,
                    findings,
                    out
                ],
            )?;
        }
        if staged.layout() == StagedLayout::Planar {
            return Ok(());
        }
        let (_, groups) = staged.layout().lanes_and_groups();
        let launch = Launch { grid: [views, columns.div_ceil(TILE), groups], threads: PACK_THREADS };
        // SAFETY: the arguments follow `pack`, which stays within the tiles of `staged`.
        unsafe { stream.launch(self.pack, launch, args![slices as i32, gain_bound, findings, out]) }
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;
    use sinoray_device::{RowFftArg, StackArg, StagedArg, WeightsArg};

    use super::super::LayoutArg;
    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        let ptx = embed_ptx!("fused_filter");
        assert_parameter::<StackArg>(ptx, &["filter_pairs"], 0);
        assert_parameter::<WeightsArg>(ptx, &["filter_pairs"], 1);
        assert_parameter::<LayoutArg>(ptx, &["filter_pairs"], 2);
        assert_parameter::<RowFftArg>(ptx, &["filter_pairs"], 3);
        assert_parameter::<ResponseArg>(ptx, &["filter_pairs"], 4);
        assert_parameter::<FindingsArg>(ptx, &["filter_pairs"], 6);
        assert_parameter::<StagedArg>(ptx, &["filter_pairs"], 7);
        assert_parameter::<FindingsArg>(ptx, &["pack"], 2);
        assert_parameter::<StagedArg>(ptx, &["pack"], 3);
    }
}
