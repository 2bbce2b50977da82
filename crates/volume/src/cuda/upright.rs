//! The launches of `cuda/upright.cu`.

use sinoray_core::limits::check_count;
use sinoray_core::{Result, ViewMatrix, VolumeGeometry};
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Function, Launch, Ptx, Stream, args, embed_ptx};

use super::{LAUNCH_VIEWS, RingArg, SlabArg, ViewsArg};

/// As in `cuda/upright.cu`.
const PITCH: usize = 38;
const PACK_THREADS: usize = 128;
const PACK_ROWS: usize = 16;
const BORDER: usize = 2;
/// The border, and an empty last row.
pub(super) const EXTRA_ROWS: usize = BORDER + 1;

/// The long runs are faster, and the short ones take what is left over.
const RUNS: [(usize, Ptx); 2] = [(64, embed_ptx!("upright64")), (16, embed_ptx!("upright16"))];
/// More slices than this are made faster by one long run than by short ones.
const MOST_IN_SHORT_RUNS: usize = 32;

/// `Texels` of `cuda/upright.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct TexelsArg {
    data: u64,
    peaks: u64,
    rows: i32,
    columns: i32,
    first_row: i32,
}

pub(super) struct Upright {
    pack: Function,
    /// For each of [`RUNS`].
    backproject: [Function; 2],
    texel_columns: usize,
    /// Brings the largest weight to 2^15.
    weight_scale: f32,
    peaks: DeviceBuffer<f32>,
}

fn shared_memory(run: usize) -> usize {
    2 * 8 * PITCH * (run * 3 / 2 + 16)
}

impl Upright {
    /// `None` if the GPU is too old for it, or a view's texels could not be counted in 31 bits.
    pub fn new(device: Device, geometry: &VolumeGeometry) -> Result<Option<Self>> {
        let rows = geometry.scan_shape()[0];
        // Texels are copied in pairs.
        let texel_columns =
            (geometry.plane().row_weights().extended_columns + BORDER + 1).next_multiple_of(2);
        if device.info().capabilities.compute < (8, 0) || (rows + EXTRA_ROWS) * texel_columns > 1 << 29 {
            return Ok(None);
        }
        let [long, short] =
            RUNS.map(|(run, ptx)| Function::load(device, ptx, c"backproject", shared_memory(run)));
        Ok(Some(Self {
            pack: Function::load(device, RUNS[0].1, c"pack", 0)?,
            backproject: [long?, short?],
            texel_columns,
            weight_scale: (32768.0 * geometry.least_depth().powi(2)) as f32,
            peaks: DeviceBuffer::new(device, rows)?,
        }))
    }

    pub fn peaks(&self) -> DeviceSlice<'_, f32> {
        self.peaks.as_slice()
    }

    pub fn line_bytes(&self) -> usize {
        8 * self.texel_columns
    }

    /// How many views of so many rows a launch can take.
    pub fn views_in(&self, scratch: DeviceSlice<'_, u8>, rows: usize) -> usize {
        let is_aligned = scratch.address().is_multiple_of(16);
        let fitting = scratch.len() / ((rows + EXTRA_ROWS) * self.line_bytes());
        if is_aligned { fitting.min(LAUNCH_VIEWS) } else { 0 }
    }

    /// Packs the ring's lines from `first_view` on, one for each matrix, and backprojects them.
    ///
    /// # Safety
    /// The ring and the slab must describe memory on this GPU. The ring must have those lines and the geometry's
    /// columns, and [`views_in`](Self::views_in) must allow that many.
    pub unsafe fn enqueue(
        &self,
        stream: &Stream,
        ring: RingArg,
        first_view: i32,
        matrices: &[ViewMatrix],
        slab: SlabArg,
        scratch: DeviceSlice<'_, u8>,
    ) -> Result<()> {
        check_count("detector rows", ring.end as usize, self.peaks().len())?;
        let rows = (ring.end - ring.first) as usize + EXTRA_ROWS;
        let texels = TexelsArg {
            data: scratch.address(),
            peaks: self.peaks.address(),
            rows: rows as i32,
            columns: self.texel_columns as i32,
            first_row: ring.first - BORDER as i32,
        };
        let grid = [self.texel_columns.div_ceil(PACK_THREADS), rows.div_ceil(PACK_ROWS), matrices.len()];
        // SAFETY: the arguments follow `pack`, each row has a peak, and the caller vouches for the rest.
        unsafe {
            stream.launch(
                self.pack,
                Launch { grid, threads: PACK_THREADS },
                args![ring, first_view, texels],
            )?
        };

        let in_texels = |matrix: &ViewMatrix| matrix.shifted(BORDER as f64, -f64::from(texels.first_row));
        let views = ViewsArg::new(matrices.iter().map(in_texels));
        let slices = slab.slices as usize;
        let left_over = slices % RUNS[0].0;
        let in_long_runs = if left_over > MOST_IN_SHORT_RUNS { slices } else { slices - left_over };
        for (index, part) in [0..in_long_runs, in_long_runs..slices].into_iter().enumerate() {
            if !part.is_empty() {
                let slab = slab.part(part);
                let launch = slab.launch(RUNS[index].0);
                // SAFETY: the arguments follow `backproject`, which clamps what it reads to the texels.
                unsafe {
                    stream.launch(
                        self.backproject[index],
                        launch,
                        args![views, texels, self.weight_scale, slab],
                    )?
                };
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;

    use super::*;

    #[test]
    fn the_arguments_match_the_ptx() {
        for (_, ptx) in RUNS {
            assert_parameter::<RingArg>(ptx, &["pack"], 0);
            assert_parameter::<TexelsArg>(ptx, &["pack"], 2);
            assert_parameter::<ViewsArg>(ptx, &["backproject"], 0);
            assert_parameter::<TexelsArg>(ptx, &["backproject"], 1);
            assert_parameter::<SlabArg>(ptx, &["backproject"], 3);
        }
    }
}
