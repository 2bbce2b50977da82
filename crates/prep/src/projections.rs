//! Where estimates get their line integrals: a scan of which only the rows and views that they ask for are read.

use ndarray::{Array3, ArrayView3, Axis, s};
use sinoray_core::{Result, Sample, memory};

use crate::{Alignment, Correction};

/// Gives the line integrals of the chosen rows at any views, as `rows × views × columns`.
pub type Reader<'a> = Box<dyn Fn(&[usize]) -> Result<Array3<f32>> + Sync + 'a>;

/// A scan, normalised but otherwise as it was recorded.
pub trait Projections {
    /// Rows, views and columns.
    fn shape(&self) -> [usize; 3];

    /// Prepares to read these rising rows, in bins of `bin × bin` pixels, at any of these rising views.
    fn reader(&self, rows: &[usize], bin: usize, views: &[usize]) -> Result<Reader<'_>>;

    /// Reads them all at once.
    fn read(&self, rows: &[usize], bin: usize, views: &[usize]) -> Result<Array3<f32>> {
        self.reader(rows, bin, views)?(views)
    }

    /// Refuses work that needs more memory than the scan's budget.
    fn check_room(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
}

/// At most so many indices, spread evenly over a length.
pub fn evenly(length: usize, at_most: usize) -> impl Iterator<Item = usize> {
    let count = at_most.min(length);
    (0..count).map(move |index| (2 * index + 1) * length / (2 * count))
}

/// Bins line integrals, and repairs those that are not finite.
fn binned<T: Sample>(integrals: ArrayView3<'_, T>, bin: usize) -> Result<Array3<f32>> {
    let correction = Correction::attenuation().bin(bin);
    let mut binned = memory::zeros3(correction.output_shape(integrals.dim().into(), 0)?)?;
    correction.apply(integrals, 0, &mut binned)?;
    Ok(binned)
}

impl<T: Sample> Projections for ArrayView3<'_, T> {
    fn shape(&self) -> [usize; 3] {
        self.dim().into()
    }

    fn reader(&self, rows: &[usize], bin: usize, _: &[usize]) -> Result<Reader<'_>> {
        let rows = rows.to_vec();
        Ok(Box::new(move |views| {
            let mut picked = memory::zeros3::<T>([rows.len(), views.len(), self.dim().2])?;
            for (mut sinogram, &row) in picked.outer_iter_mut().zip(&rows) {
                for (mut line, &view) in sinogram.outer_iter_mut().zip(views) {
                    line.assign(&self.slice(s![row, view, ..]));
                }
            }
            binned(picked.view(), bin)
        }))
    }
}

/// A scan with its tilt and shifts undone.
pub struct Straightened<'a> {
    pub recorded: &'a dyn Projections,
    pub alignment: Alignment,
}

impl Projections for Straightened<'_> {
    fn shape(&self) -> [usize; 3] {
        self.recorded.shape()
    }

    fn reader(&self, rows: &[usize], bin: usize, views: &[usize]) -> Result<Reader<'_>> {
        let alignment = &self.alignment;
        let [all_rows, _, columns] = self.shape();
        let runs: Vec<_> = rows.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect();
        let mut read_rows: Vec<_> =
            runs.iter().flat_map(|run| alignment.source_rows(1, run, all_rows)).collect();
        read_rows.sort_unstable();
        read_rows.dedup();
        let read = self.recorded.reader(&read_rows, 1, views)?;
        let count = rows.len();
        Ok(Box::new(move |views| {
            let recorded = read(views)?;
            let mut straight = memory::zeros3([count, views.len(), columns])?;
            let mut done = 0;
            for run in &runs {
                let source = alignment.source_rows(1, run, all_rows);
                let first = read_rows.partition_point(|&row| row < source.start);
                let part = recorded.slice_axis(Axis(0), (first..first + source.len()).into());
                let alignment = alignment.clone().starting_at(source.start).for_views(views);
                let mut into = straight.slice_axis_mut(Axis(0), (done..done + run.len()).into());
                let wanted = run.start - source.start..run.end - source.start;
                let values = into.as_slice_mut().expect("whole rows of a new array are contiguous");
                Correction::attenuation().align(alignment).apply_rows(&part, 0, wanted, values)?;
                done += run.len();
            }
            if bin == 1 { Ok(straight) } else { binned(straight.view(), bin) }
        }))
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        self.recorded.check_room(bytes)
    }
}
