//! Flats and darks, wherever they are kept.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::Array3;
use rayon::prelude::*;
use sinoray_core::{Error, Result, SampleType, memory};

use super::contents::Views;
use super::exposure::Exposure;
use super::role::Role;
use super::sinograms::check_rows;
use crate::format::frames::{Frames, gather_f32};

/// The position of frames that were taken before the first view.
pub(super) const BEFORE_SCAN: f64 = -0.5;
/// The position of frames that were taken after the last view, until the number of views is known.
pub(super) const AFTER_SCAN: f64 = f64::INFINITY;

#[derive(Clone)]
struct ReferenceFrame {
    stack: Arc<dyn Frames>,
    /// Its frame in that stack.
    index: usize,
    path: PathBuf,
    /// Its place among the views, which the frames of one series share.
    position: f64,
    /// Its place among all the flats or darks that were found.
    number: usize,
    exposure: Exposure,
}

/// One frame with the same level everywhere.
struct ConstantFrame {
    shape: [usize; 2],
    level: f32,
}

impl Frames for ConstantFrame {
    fn shape(&self) -> [usize; 3] {
        [1, self.shape[0], self.shape[1]]
    }

    fn sample_type(&self) -> SampleType {
        SampleType::F32
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        None
    }

    fn read(&self, _frames: Range<usize>, _rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        bytemuck::cast_slice_mut(into).fill(self.level);
        Ok(())
    }
}

/// The flats, or the darks, of a scan: one or more series, each taken at one moment of it.
#[derive(Clone, Default)]
pub struct ReferenceFrames {
    frames: Vec<ReferenceFrame>,
}

impl ReferenceFrames {
    /// The number of frames.
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    fn by_series(&self) -> impl Iterator<Item = &[ReferenceFrame]> {
        self.frames.chunk_by(|a, b| a.position == b.position)
    }

    /// Each series' position, counted in chosen views, and its frames' numbers as `--skip-flats`
    /// and `--skip-darks` take them.
    pub fn series(&self) -> Vec<(f64, Vec<usize>)> {
        self.by_series()
            .map(|frames| (frames[0].position, frames.iter().map(|frame| frame.number).collect()))
            .collect()
    }

    /// Some detector rows of one series, as `frames × rows × columns`.
    pub fn read(&self, series: usize, rows: &[usize]) -> Result<Array3<f32>> {
        let Some(frames) = self.by_series().nth(series) else {
            return Err(Error::invalid("the series", format!("below {}", self.by_series().count()), series));
        };
        let [_, all_rows, columns] = frames[0].stack.shape();
        check_rows(rows, all_rows)?;
        let mut pixels = memory::zeros3([frames.len(), rows.len(), columns])?;
        let values = pixels.as_slice_mut().expect("a new array is contiguous");
        values
            .par_chunks_mut(rows.len() * columns)
            .zip(frames)
            .try_for_each(|(into, frame)| gather_f32(&*frame.stack, &[frame.index], rows, into))?;
        Ok(pixels)
    }

    pub(super) fn add(&mut self, stack: Arc<dyn Frames>, index: usize, path: &Path, position: f64) {
        let number = self.len();
        let exposure = Exposure::default();
        self.frames.push(ReferenceFrame { stack, index, path: path.into(), position, number, exposure });
    }

    /// One frame of rows and columns with the same level everywhere.
    pub(super) fn constant(level: f64, shape: [usize; 2], path: &Path) -> Self {
        let mut frames = Self::default();
        frames.add_all(Arc::new(ConstantFrame { shape, level: level as f32 }), path, BEFORE_SCAN);
        frames
    }

    /// Gives each frame the exposure that goes with its index in its stack.
    pub(super) fn set_exposures(&mut self, of_index: impl Fn(usize) -> Exposure) {
        for frame in &mut self.frames {
            frame.exposure = of_index(frame.index);
        }
    }

    /// Each series' position, and its frames' exposures.
    pub(super) fn exposures(&self) -> Vec<(f64, Vec<Exposure>)> {
        self.by_series()
            .map(|frames| (frames[0].position, frames.iter().map(|frame| frame.exposure).collect()))
            .collect()
    }

    /// Reads each frame through what `adapt` makes of its stack, which must keep the order of the frames.
    pub(super) fn adapt(&mut self, adapt: impl Fn(Arc<dyn Frames>) -> Arc<dyn Frames>) {
        for frame in &mut self.frames {
            frame.stack = adapt(frame.stack.clone());
        }
    }

    pub(super) fn add_all(&mut self, stack: Arc<dyn Frames>, path: &Path, position: f64) {
        for index in 0..stack.shape()[0] {
            self.add(stack.clone(), index, path, position);
        }
    }

    /// Adds those of a part of the scan, which has so many views after the `earlier` ones.
    pub(super) fn append(&mut self, part: &Self, earlier: usize, views: usize) {
        for frame in &part.frames {
            let position = earlier as f64 + frame.position.min(views as f64 + BEFORE_SCAN);
            self.add(frame.stack.clone(), frame.index, &frame.path, position);
        }
    }

    /// Each frame's stack, and its number there.
    pub(super) fn stacks(&self) -> Vec<(&dyn Frames, usize)> {
        self.frames.iter().map(|frame| (&*frame.stack, frame.index)).collect()
    }

    pub(super) fn truncate(&mut self, count: usize) {
        self.frames.truncate(count);
    }

    /// Every `step`th frame of each series, for a scan of which only every `step`th view is used.
    pub(super) fn thinned(&self, step: usize) -> Self {
        let mut frames = Vec::new();
        for series in self.by_series() {
            // The first of a series is the likeliest to have been taken with the shutter moving.
            let kept = series.iter().skip((step / 2).min(series.len() / 2)).step_by(step);
            frames.extend(
                kept.map(|frame| ReferenceFrame { position: frame.position / step as f64, ..frame.clone() }),
            );
        }
        Self { frames }
    }

    /// Makes all frames one series, taken before the scan.
    pub(super) fn join_series(&mut self) {
        for frame in &mut self.frames {
            frame.position = BEFORE_SCAN;
        }
    }

    /// Refuses frames of another size than the projections have.
    pub(super) fn check_shape(&self, role: Role, [rows, columns]: [usize; 2]) -> Result<()> {
        for frame in &self.frames {
            let [_, own_rows, own_columns] = frame.stack.shape();
            if [own_rows, own_columns] != [rows, columns] {
                let name = role.plural();
                let cause = format!(
                    "its {name} are {own_rows} × {own_columns}, but the projections are {rows} × {columns}; \
                     give others with `{name}`"
                );
                return Err(Error::file(&frame.path, cause));
            }
        }
        Ok(())
    }

    /// Leaves out the frames with these numbers.
    pub(super) fn skip(&mut self, role: Role, numbers: &[usize]) -> Result<()> {
        let count = self.len();
        if let Some(number) = numbers.iter().find(|&&number| number >= count) {
            let name = role.plural();
            let cause = format!("there is no frame {number}: the {count} {name} are numbered from 0");
            return Err(Error::usage(&format!("skip_{name}"), cause));
        }
        self.frames.retain(|frame| !numbers.contains(&frame.number));
        Ok(())
    }

    /// Turns positions among all views into positions among those that are used. The selected ones are `step` apart.
    pub(super) fn count_in_chosen_views(&mut self, views: &Views, step: i64) {
        let after_last_view = views.all.len() as f64 - 0.5;
        let kept: Vec<_> =
            (0..views.selected.len()).filter(|view| views.skipped.binary_search(view).is_err()).collect();
        for frame in &mut self.frames {
            let position = (frame.position.min(after_last_view) - views.selected[0] as f64) / step as f64;
            frame.position = if views.skipped.is_empty() { position } else { among_kept(position, &kept) };
        }
    }
}

/// A position counted in the rising views that are `kept`. Beyond their ends, it stays as far away as it was.
fn among_kept(position: f64, kept: &[usize]) -> f64 {
    let later = kept.partition_point(|&view| view as f64 <= position);
    let nearest = later.saturating_sub(1);
    let spacing = kept.get(later).filter(|_| later > 0).map_or(1, |next| next - kept[nearest]);
    nearest as f64 + (position - kept[nearest] as f64) / spacing as f64
}
