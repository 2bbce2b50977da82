//! The picture of a volume's three middle planes.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ndarray::{Array2, ArrayView2, ArrayView3, Axis, s};
use sinoray_core::WarningCode;
use sinoray_core::sync::lock;
use sinoray_io::{Description, Existing, Planes, VolumeWriter, already_exists, check_not_an_input};

use crate::watcher::Watcher;
use crate::{Block, Error, Result, Sink};

const MAX_SIDE: usize = 4096;
/// Three planes are held as f32, again while the window is found, and as grey levels.
const BYTES_PER_PIXEL: usize = 40;

pub(super) fn check_path(path: &Path, existing: Existing, inputs: &[PathBuf]) -> Result<()> {
    check_not_an_input(path, inputs)?;
    let is_png = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png"));
    if !is_png || path.is_dir() {
        return Err(Error::usage("preview", format!("{} must be a file that ends in .png", path.display())));
    }
    if path.exists() && existing == Existing::Refuse {
        return Err(already_exists(path));
    }
    Ok(())
}

/// A run that only resumes cannot know whose picture is there.
pub(super) fn may_write(path: &Path, existing: Existing, watcher: &mut Watcher<'_>) -> bool {
    let is_kept = existing == Existing::Resume && path.exists();
    if is_kept {
        let text =
            format!("{} exists and is left as it is; replace it with `overwrite=true`", path.display());
        watcher.warn(WarningCode::PreviewSkipped, text);
    }
    !is_kept
}

/// Which voxels of a volume its picture shows.
pub(super) struct Thinning {
    /// Along the rows and columns.
    pub step: usize,
    /// The slice in each row of a vertical plane. Slices that lie far apart fill several.
    slices: Vec<usize>,
}

impl Thinning {
    pub fn new(description: &Description, memory: u64) -> Self {
        let [slices, rows, columns] = description.volume_shape();
        let spacing = if slices > 1 { description.slice_spacing() } else { 1.0 };
        let height = (slices as f64 * spacing).ceil() as usize;
        let side = (memory as usize / BYTES_PER_PIXEL).isqrt().clamp(1, MAX_SIDE);
        let step = rows.max(columns).max(height).div_ceil(side);
        let slice_at = |row: usize| ((row as f64 / spacing) as usize).min(slices - 1);
        Self { step, slices: (0..height).step_by(step).map(slice_at).collect() }
    }

    /// Of a vertical plane at full size.
    pub fn vertical(&self, plane: ArrayView2<'_, f32>) -> Array2<f32> {
        plane.slice(s![.., ..;self.step]).select(Axis(0), &self.slices)
    }

    pub fn planes(&self, description: &Description, [xy, xz, yz]: [Array2<f32>; 3]) -> Planes {
        Planes {
            xy,
            xz,
            yz,
            step: self.step,
            voxel_size_cm: description.voxel_size_cm,
            unit: description.unit.clone(),
        }
    }
}

/// Keeps the vertical planes of the slices that pass through it. Reading them back would read the whole volume.
pub(super) struct Catcher<'a> {
    sink: &'a dyn Sink,
    thinning: Thinning,
    /// The row and the column that the planes go through, among those that are shown.
    middle: [usize; 2],
    planes: Mutex<[Array2<f32>; 2]>,
}

impl<'a> Catcher<'a> {
    pub fn new(sink: &'a dyn Sink, description: &Description, memory: u64) -> Self {
        let thinning = Thinning::new(description, memory);
        let [_, rows, columns] = description.shape.map(|length| length.div_ceil(thinning.step));
        let planes = [columns, rows].map(|length| Array2::zeros((thinning.slices.len(), length)));
        Self { sink, thinning, middle: [rows / 2, columns / 2], planes: Mutex::new(planes) }
    }

    /// Takes some of the shown rows of a slice, from `first` on.
    fn catch(&self, slice: usize, first: usize, shown: ArrayView2<'_, f32>) {
        let slices = &self.thinning.slices;
        let [row, column] = self.middle;
        for height in
            slices.partition_point(|&other| other < slice)..slices.partition_point(|&other| other <= slice)
        {
            let [xz, yz] = &mut *lock(&self.planes);
            yz.slice_mut(s![height, first..first + shown.nrows()]).assign(&shown.column(column));
            if (first..first + shown.nrows()).contains(&row) {
                xz.row_mut(height).assign(&shown.row(row - first));
            }
        }
    }

    /// The first `resumed` slices did not pass through it, and are read back.
    pub fn into_planes(self, writer: &VolumeWriter, resumed: usize, middle_slice: usize) -> Result<Planes> {
        let step = self.thinning.step;
        for same in self.thinning.slices.chunk_by(usize::eq).filter(|same| same[0] < resumed) {
            self.catch(same[0], 0, writer.read_slice(same[0], step)?.view());
        }
        let [xz, yz] = std::mem::take(&mut *lock(&self.planes));
        Ok(self.thinning.planes(writer.description(), [writer.read_slice(middle_slice, step)?, xz, yz]))
    }
}

impl Sink for Catcher<'_> {
    fn write(&self, block: &Block, values: ArrayView3<'_, f32>) -> Result<()> {
        let step = self.thinning.step;
        let first = block.rows.start.div_ceil(step);
        let skipped = (first * step - block.rows.start).min(block.rows.len());
        for (slice, values) in
            block.slices.clone().zip(values.outer_iter()).filter(|_| skipped < block.rows.len())
        {
            self.catch(slice, first, values.slice(s![skipped..;step, ..;step]));
        }
        self.sink.write(block, values)
    }

    fn takes_partial_slices(&self) -> bool {
        self.sink.takes_partial_slices()
    }

    fn written_up_to(&self, end: usize) -> Result<()> {
        self.sink.written_up_to(end)
    }
}
