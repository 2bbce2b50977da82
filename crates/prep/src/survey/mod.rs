//! A small, clean copy of all views of a scan, in which its geometry is measured. Its size follows from the
//! scan's shape alone, so no estimate depends on a memory budget.

mod bad_views;
mod cleaning;
mod extent;

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;
use sinoray_core::{Result, memory};

pub use self::cleaning::{remove_dropouts, remove_spots, running_median};
pub use self::extent::Extent;
use crate::center::lit_columns_of;
use crate::consistency::{is_full_turn, max_lines};
use crate::projections::Projections;

const MAX_COLUMNS: usize = 256;
/// The band has about this many detector rows, within these numbers of binned ones.
const BAND_HEIGHT: usize = 512;
const BAND_ROWS: [usize; 2] = [64, 128];
/// Rows are not binned to fewer than this.
const MIN_BINNED_ROWS: usize = 32;
/// With fewer rows, nothing vertical can be measured.
pub(crate) const MIN_IMAGE_ROWS: usize = 8;
const MAX_BIN: usize = 64;
/// About this many samples are read by a thread at a time.
const PIECE_SAMPLES: usize = 1 << 18;
/// What a fit to a survey holds for each view and line, in floats.
const FIT_FLOATS: usize = 640;

/// Binned line integrals, without spots, stripes, dark borders and bad views. Positions are in unbinned pixels,
/// with rows counted from the detector's middle.
#[doc(hidden)]
pub struct Survey {
    /// `views × rows × columns`
    pub(crate) frames: Array3<f32>,
    /// The number of each view in the scan.
    pub(crate) views: Vec<usize>,
    pub(crate) angles: Vec<f64>,
    pub(crate) first_column: f64,
    pub(crate) column_step: f64,
    pub(crate) heights: Vec<f64>,
    /// `None` unless the rows are neighbours that make an image.
    pub(crate) row_step: Option<f64>,
    /// The standard deviation of the values.
    pub(crate) contrast: f32,
    /// The variance of the noise that all views share, over that of one view's own.
    pub(crate) fixed_noise: f32,
    /// The views that were left out for being unlike those around them.
    pub bad_views: Vec<usize>,
    pub extent: Extent,
}

/// Which detector rows are read, and how they become a survey's.
struct Layout {
    rows: Vec<usize>,
    /// The binning as they are read.
    bin: usize,
    /// How many of those bins are then averaged, down and across.
    pooled: [usize; 2],
    is_image: bool,
}

impl Survey {
    /// Of the band of neighbouring rows that has the most contrast.
    pub fn of_image(scan: &dyn Projections, angles: &[f64]) -> Result<Self> {
        let [rows, _, columns] = scan.shape();
        let column_step = columns.div_ceil(MAX_COLUMNS);
        let bin = column_step.min(rows / MIN_BINNED_ROWS).clamp(1, MAX_BIN);
        let height = (BAND_HEIGHT / bin).clamp(BAND_ROWS[0], BAND_ROWS[1]).min(rows / bin);
        let first = if height < rows / bin { best_band(scan, bin, height)? } else { 0 };
        let layout = Layout {
            rows: Vec::from_iter(first * bin..(first + height) * bin),
            bin,
            pooled: [1, column_step.div_ceil(bin)],
            is_image: height >= MIN_IMAGE_ROWS,
        };
        Self::new(scan, angles, &layout)
    }

    /// Of separate bands of `rows_per_band` rows, each of which becomes one row.
    pub fn of_bands(
        scan: &dyn Projections,
        angles: &[f64],
        rows: &[usize],
        rows_per_band: usize,
    ) -> Result<Self> {
        let pooled = [rows_per_band, scan.shape()[2].div_ceil(MAX_COLUMNS)];
        Self::new(scan, angles, &Layout { rows: rows.to_vec(), bin: 1, pooled, is_image: false })
    }

    fn new(scan: &dyn Projections, angles: &[f64], layout: &Layout) -> Result<Self> {
        let [row_step, column_step] = layout.pooled.map(|count| count * layout.bin);
        let mut frames = layout.read(scan)?;
        let bad_views = bad_views::find(frames.view(), angles);
        let views: Vec<usize> = (0..angles.len()).filter(|view| !bad_views.contains(view)).collect();
        keep_views(&mut frames, &views);
        let angles: Vec<f64> = views.iter().map(|&view| angles[view]).collect();

        let lit = lit_columns_of(frames.view(), is_full_turn(&angles));
        frames.slice_axis_inplace(Axis(2), lit.clone().into());
        let extent = Extent::of(frames.view(), lit.start * column_step, column_step);
        let fixed_noise = cleaning::remove_stripes(frames.view_mut());
        let middle_row = (scan.shape()[0] - 1) as f64 / 2.0;
        let height = |rows: &[usize]| rows.iter().sum::<usize>() as f64 / rows.len() as f64 - middle_row;
        let first_column = ((2 * lit.start + 1) * column_step - 1) as f64 / 2.0;
        Ok(Self {
            contrast: frames.slice(s![..;views.len().div_ceil(16), .., ..]).std(0.0),
            extent,
            fixed_noise,
            frames,
            views,
            angles,
            first_column,
            column_step: column_step as f64,
            heights: layout.rows.chunks(row_step).map(height).collect(),
            row_step: layout.is_image.then_some(row_step as f64),
            bad_views,
        })
    }

    /// The same with its rows averaged into one, which shows more of a weak sample that is alike in all.
    pub(crate) fn merged(self) -> Self {
        let frames = self.shrunk([1, self.frames.dim().2]);
        Self { frames, heights: vec![0.0], row_step: None, ..self }
    }

    /// Whether it shows a tilt and vertical shifts.
    pub fn is_image(&self) -> bool {
        self.row_step.is_some()
    }

    /// The detector rows that it covers, counted from the middle one.
    pub fn height_range(&self) -> [f64; 2] {
        [self.heights[0], self.heights[self.heights.len() - 1]]
    }

    pub(crate) fn last_column(&self) -> f64 {
        self.column_at((self.frames.dim().2 - 1) as f64)
    }

    pub(crate) fn width(&self) -> f64 {
        self.frames.dim().2 as f64 * self.column_step
    }

    /// The detector column of one of its own.
    pub(crate) fn column_at(&self, index: f64) -> f64 {
        self.first_column + index * self.column_step
    }

    /// Its frames, averaged down to at most this shape.
    pub(crate) fn shrunk(&self, [max_rows, max_columns]: [usize; 2]) -> Array3<f32> {
        let (views, rows, columns) = self.frames.dim();
        let block = [rows.div_ceil(max_rows), columns.div_ceil(max_columns)];
        let mut shrunk = Array3::zeros((views, rows / block[0], columns / block[1]));
        for (frame, into) in self.frames.outer_iter().zip(shrunk.outer_iter_mut()) {
            pool(frame, block, into);
        }
        shrunk
    }
}

impl Layout {
    fn read(&self, scan: &dyn Projections) -> Result<Array3<f32>> {
        let [_, views, all_columns] = scan.shape();
        let rows = self.rows.len() / self.bin / self.pooled[0];
        let columns = all_columns / self.bin / self.pooled[1];
        // A few bands take about as much as one slice does, and every budget allows for that.
        if self.is_image {
            let floats = rows * columns + FIT_FLOATS * max_lines(views);
            scan.check_room((size_of::<f32>() * views * floats) as u64)?;
        }
        let mut frames = memory::zeros3([views, rows, columns])?;
        let read = scan.reader(&self.rows, self.bin, &Vec::from_iter(0..views))?;
        let piece = (PIECE_SAMPLES / (self.rows.len() * all_columns)).max(1);
        let pieces = frames.axis_chunks_iter_mut(Axis(0), piece).into_par_iter().enumerate();
        pieces.try_for_each(|(index, mut into)| -> Result<()> {
            let mut integrals = read(&Vec::from_iter(index * piece..index * piece + into.dim().0))?;
            for mut line in integrals.rows_mut() {
                let line = line.as_slice_mut().expect("a reader's rows are contiguous");
                cleaning::remove_dropouts(line);
                cleaning::remove_spots(line);
            }
            for (frame, into) in integrals.axis_iter(Axis(1)).zip(into.outer_iter_mut()) {
                pool(frame, self.pooled, into);
            }
            Ok(())
        })?;
        Ok(frames)
    }
}

/// Fills `into` with the means of blocks of `down × across` values.
pub(crate) fn pool(frame: ArrayView2<'_, f32>, [down, across]: [usize; 2], mut into: ArrayViewMut2<'_, f32>) {
    let share = 1.0 / (down * across) as f32;
    for (band, mut means) in frame.axis_chunks_iter(Axis(0), down).zip(into.outer_iter_mut()) {
        let sums = band.sum_axis(Axis(0));
        let sums = sums.as_slice().expect("a new array is contiguous");
        for (mean, block) in means.iter_mut().zip(sums.chunks_exact(across)) {
            *mean = share * block.iter().sum::<f32>();
        }
    }
}

pub(crate) fn pooled(frame: ArrayView2<'_, f32>, block: [usize; 2]) -> Array2<f32> {
    let mut means = Array2::zeros((frame.nrows() / block[0], frame.ncols() / block[1]));
    pool(frame, block, means.view_mut());
    means
}

fn keep_views(frames: &mut Array3<f32>, views: &[usize]) {
    for (place, &view) in views.iter().enumerate().filter(|&(place, &view)| place != view) {
        let frame = frames.index_axis(Axis(0), view).to_owned();
        frames.index_axis_mut(Axis(0), place).assign(&frame);
    }
    frames.slice_axis_inplace(Axis(0), (..views.len()).into());
}

/// The first of the `height` binned rows that stand out most from their noise. Of equal bands, it takes the
/// one nearest to the middle.
fn best_band(scan: &dyn Projections, bin: usize, height: usize) -> Result<usize> {
    let [all_rows, views, _] = scan.shape();
    let rows = all_rows / bin;
    let views = [views / 6, views / 2, views * 5 / 6];
    let read = scan.reader(&Vec::from_iter(0..rows * bin), bin, &views)?;
    let mut merits = vec![0.0; rows];
    for view in views {
        for (merit, line) in merits.iter_mut().zip(read(&[view])?.rows()) {
            let noise = (&line.slice(s![1..]) - &line.slice(s![..-1])).pow2().mean().unwrap_or(0.0);
            *merit += f64::from(line.var(0.0) / (noise + 1e-12)).ln_1p();
        }
    }
    let merit = |band: Range<usize>| {
        let from_middle = (band.start + band.end).abs_diff(rows) as f64 / rows as f64;
        (merits[band].iter().sum::<f64>() + 1e-9) * (1.0 - 0.2 * from_middle)
    };
    let best = (0..=rows - height).max_by(|&a, &b| merit(a..a + height).total_cmp(&merit(b..b + height)));
    Ok(best.expect("the band is within the detector"))
}
