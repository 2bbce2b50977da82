//! Reading a scan by detector row, whichever way it is stored.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ndarray::{Array3, s};
use rayon::prelude::*;
use sinoray_core::{Cancel, Error, Layout, Result, SampleType, memory};

use super::spool::Spool;
use crate::format::frames::{Frames, gather, gather_f32};

/// Strips of up to this many rows are decoded as they are needed. Only those on the border of a
/// batch are then decoded twice.
const MAX_STRIP_ROWS: usize = 8;

/// The chosen views of a scan, read by detector row. Any number of threads may read at once.
#[derive(Clone)]
pub struct Sinograms {
    frames: Arc<dyn Frames>,
    layout: Layout,
    /// Each view's index in the stored array.
    views: Vec<usize>,
}

pub(super) fn check_rows(rows: &[usize], count: usize) -> Result<()> {
    match rows.iter().max() {
        None => Err(Error::Empty { what: "detector rows" }),
        Some(row) if *row >= count => Err(Error::invalid("a detector row", format!("below {count}"), row)),
        Some(_) => Ok(()),
    }
}

impl Sinograms {
    pub(super) fn new(frames: Arc<dyn Frames>, layout: Layout, views: Vec<usize>) -> Self {
        Self { frames, layout, views }
    }

    pub(super) fn thinned(&self, step: usize) -> Self {
        Self { views: self.views.iter().copied().step_by(step).collect(), ..self.clone() }
    }

    /// Detector rows, views and columns.
    pub fn shape(&self) -> [usize; 3] {
        let [frames, rows, columns] = self.frames.shape();
        let detector_rows = if self.layout == Layout::Projections { rows } else { frames };
        [detector_rows, self.views.len(), columns]
    }

    /// The type of the stored samples.
    pub fn sample_type(&self) -> SampleType {
        self.frames.sample_type()
    }

    /// The order in which they are stored.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The frames and the rows of the stored array that hold these detector rows and views.
    fn stored_indices<'a>(&'a self, rows: &'a [usize], views: Range<usize>) -> Result<[&'a [usize]; 2]> {
        check_rows(rows, self.shape()[0])?;
        let Some(views) = self.views.get(views.clone()).filter(|views| !views.is_empty()) else {
            return Err(Error::invalid(
                "the views",
                format!("a range within 0..{}", self.views.len()),
                format!("{views:?}"),
            ));
        };
        Ok(if self.layout == Layout::Projections { [views, rows] } else { [rows, views] })
    }

    /// Reads samples in their own type and in the order of [`layout`](Self::layout).
    pub fn read<T: sinoray_core::Sample>(
        &self,
        rows: &[usize],
        views: Range<usize>,
        into: &mut [T],
    ) -> Result<()> {
        let [frames, rows] = self.stored_indices(rows, views)?;
        let expected = frames.len() * rows.len() * self.shape()[2];
        if T::TYPE != self.sample_type() || into.len() != expected {
            return Err(Error::invalid(
                "the buffer",
                format!("{expected} of {}", self.sample_type()),
                format!("{} of {}", into.len(), T::TYPE),
            ));
        }
        gather(&*self.frames, frames, rows, bytemuck::cast_slice_mut(into))
    }

    /// Whole sinograms as `rows × views × columns`.
    pub fn to_array(&self, rows: &[usize]) -> Result<Array3<f32>> {
        self.views_to_array(rows, 0..self.views.len())
    }

    /// Some views of some rows, as `rows × views × columns`.
    pub fn views_to_array(&self, rows: &[usize], views: Range<usize>) -> Result<Array3<f32>> {
        let [frames, rows] = self.stored_indices(rows, views)?;
        let mut array = memory::zeros3([frames.len(), rows.len(), self.shape()[2]])?;
        let values = array.as_slice_mut().expect("a new array is contiguous");
        gather_f32(&*self.frames, frames, rows, values)?;
        Ok(if self.layout == Layout::Projections { array.permuted_axes([1, 0, 2]) } else { array })
    }

    /// Any views of any rows, as `rows × views × columns`, read by several threads.
    pub fn sample(&self, rows: &[usize], views: &[usize]) -> Result<Array3<f32>> {
        let [_, all_views, columns] = self.shape();
        // The indices are checked before any of them is used.
        let views_end = views.iter().max().map_or(all_views, |last| last.saturating_add(1));
        self.stored_indices(rows, 0..views_end)?;
        let mut array = memory::zeros3([views.len(), rows.len(), columns])?;
        if self.layout == Layout::Sinograms && self.needs_unpacking() {
            // Each sinogram is packed as a whole, so it is decoded once.
            for (row_place, &row) in rows.iter().enumerate() {
                let sinogram = self.to_array(&[row])?;
                for (view_place, &view) in views.iter().enumerate() {
                    array.slice_mut(s![view_place, row_place, ..]).assign(&sinogram.slice(s![0, view, ..]));
                }
            }
        } else {
            array.outer_iter_mut().into_par_iter().zip(views).try_for_each(
                |(mut into, &view)| -> Result<()> {
                    let projection = self.views_to_array(rows, view..view + 1)?;
                    into.assign(&projection.slice(s![.., 0, ..]));
                    Ok(())
                },
            )?;
        }
        Ok(array.permuted_axes([1, 0, 2]))
    }

    /// Whether reading in batches of rows would decode the same data again and again.
    pub fn needs_unpacking(&self) -> bool {
        self.frames.packed_unit().is_some_and(|[frames, rows]| frames > 1 || rows > MAX_STRIP_ROWS)
    }

    /// Whether reading view by view would.
    #[doc(hidden)]
    pub fn packs_views_together(&self) -> bool {
        let views =
            |[frames, rows]: [usize; 2]| if self.layout == Layout::Projections { frames } else { rows };
        self.frames.packed_unit().is_some_and(|unit| views(unit) > 1)
    }

    /// The size of some rows in their own type.
    pub fn bytes(&self, rows: usize) -> u64 {
        (rows * self.views.len() * self.frames.row_bytes()) as u64
    }

    /// Decodes these rows once, so that they then read quickly in any order. They are kept in memory
    /// if `folder` is `None`, and otherwise in files there that vanish with the result. Decoding
    /// takes about `working_memory` bytes beside that, and reports how many of how many pieces are done.
    pub fn unpack(
        &self,
        rows: &[usize],
        folder: Option<&Path>,
        working_memory: u64,
        cancel: &Cancel,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Self> {
        let [frames, rows] = self.stored_indices(rows, 0..self.views.len())?;
        let spool = Spool::new(&*self.frames, frames, rows, folder)?;
        spool.fill(&*self.frames, working_memory, cancel, progress)?;
        Ok(Self { frames: Arc::new(spool), ..self.clone() })
    }
}
