//! Several slices in one picture, each under its label.

use std::path::Path;

use ndarray::{Array2, ArrayView2, s};
use sinoray_core::{Error, Result};

use super::letters::{LABEL_HEIGHT, draw_label, label_width};
use super::preview::{display_window, grey_levels, write_png};

/// The pixels between two slices.
const GAP: usize = 4;

/// A slice averaged down until neither side exceeds `max_side`.
pub fn shrunk(slice: ArrayView2<'_, f32>, max_side: usize) -> Array2<f32> {
    let (rows, columns) = slice.dim();
    let step = rows.max(columns).div_ceil(max_side.max(1)).max(1);
    let block = |index: usize, length: usize| index * step..length.min((index + 1) * step);
    Array2::from_shape_fn((rows.div_ceil(step), columns.div_ceil(step)), |(row, column)| {
        let pixels = slice.slice(s![block(row, rows), block(column, columns)]);
        pixels.mean().expect("every block begins inside the slice")
    })
}

/// Writes slices side by side as a PNG, all with one window, under their labels.
pub fn write_contact_sheet(path: &Path, slices: &[Array2<f32>], labels: &[String]) -> Result<()> {
    if slices.is_empty() || slices.len() != labels.len() {
        return Err(Error::Count { what: "labels", expected: slices.len().max(1), received: labels.len() });
    }
    let mut cell_width = 0;
    let mut cell_height = 0;
    for (slice, label) in slices.iter().zip(labels) {
        cell_width = cell_width.max(slice.ncols().max(label_width(label)) + GAP);
        cell_height = cell_height.max(slice.nrows() + LABEL_HEIGHT + GAP);
    }
    let across = (slices.len() as f64).sqrt().ceil() as usize;
    let down = slices.len().div_ceil(across);
    let window = display_window(slices.iter().flatten().copied());

    let mut sheet = Array2::zeros((down * cell_height, across * cell_width));
    for (index, (slice, label)) in slices.iter().zip(labels).enumerate() {
        let top = index / across * cell_height;
        let left = index % across * cell_width;
        let mut cell = sheet.slice_mut(s![top.., left..]);
        cell.slice_mut(s![LABEL_HEIGHT..LABEL_HEIGHT + slice.nrows(), ..slice.ncols()])
            .assign(&grey_levels(slice.view(), window));
        draw_label(cell, label);
    }
    write_png(path, &sheet)
}
