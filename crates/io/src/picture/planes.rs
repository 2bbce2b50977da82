//! A volume's three middle planes in one picture, with a scale bar and the window.

use std::path::Path;

use ndarray::{Array2, s};
use sinoray_core::Result;

use super::letters::{LABEL_HEIGHT, draw_label, label_width};
use super::preview::{display_window, grey_levels, write_png};

const GAP: usize = 8;

/// The planes that cross in the middle of a volume.
pub struct Planes {
    /// Rows × columns.
    pub xy: Array2<f32>,
    /// Slices × columns.
    pub xz: Array2<f32>,
    /// Slices × rows.
    pub yz: Array2<f32>,
    /// The voxels from one pixel of the picture to the next.
    pub step: usize,
    /// The side of a voxel, if it is known.
    pub voxel_size_cm: Option<f64>,
    /// The unit of the values.
    pub unit: String,
}

impl Planes {
    /// The length of a bar in pixels, and its label. It is round, and up to a third of the slice's width.
    fn scale_bar(&self) -> (usize, String) {
        let pixel = self.step as f64 * self.voxel_size_cm.map_or(1.0, |size| size * 1e7);
        let longest = (self.xy.ncols() as f64 / 3.0).max(1.0) * pixel;
        let power = longest.log10().floor() as i32;
        let digit = [5.0, 2.0].into_iter().find(|digit| digit * 10f64.powi(power) <= longest).unwrap_or(1.0);
        let thousands = if self.voxel_size_cm.is_some() { (power / 3).clamp(0, 2) } else { 0 };
        let unit = if self.voxel_size_cm.is_some() { ["nm", "um", "mm"][thousands as usize] } else { "px" };
        let label = format!("{} {unit}", (digit * 10f64.powi(power - 3 * thousands)) as f32);
        ((digit * 10f64.powi(power) / pixel).round() as usize, label)
    }

    /// The slice is at the top left. The plane below it shares its columns, and the one to its right its rows.
    pub fn write(&self, path: &Path) -> Result<()> {
        let (rows, columns) = self.xy.dim();
        let depth = if self.xz.nrows() > 1 { self.xz.nrows() } else { 0 };
        let planes = if depth > 0 { vec![&self.xy, &self.xz, &self.yz] } else { vec![&self.xy] };
        let window @ [low, high] = display_window(planes.iter().flat_map(|plane| plane.iter().copied()));
        let (bar, length) = self.scale_bar();
        let shown = format!("{low:.2e} to {high:.2e} {}", self.unit);
        let top = rows + GAP + depth;
        let width = (columns + GAP + depth).max(label_width(&shown)).max(bar + GAP + label_width(&length));

        let mut picture = Array2::zeros((top + 2 * LABEL_HEIGHT, width));
        picture.slice_mut(s![..rows, ..columns]).assign(&grey_levels(self.xy.view(), window));
        if depth > 0 {
            picture.slice_mut(s![rows + GAP..top, ..columns]).assign(&grey_levels(self.xz.view(), window));
            let beside = s![..rows, columns + GAP..columns + GAP + depth];
            picture.slice_mut(beside).assign(&grey_levels(self.yz.t(), window));
        }
        picture.slice_mut(s![top + LABEL_HEIGHT / 2 - 2..top + LABEL_HEIGHT / 2 + 2, 2..2 + bar]).fill(255);
        draw_label(picture.slice_mut(s![top.., bar + GAP..]), &length);
        draw_label(picture.slice_mut(s![top + LABEL_HEIGHT.., ..]), &shown);
        write_png(path, &picture)
    }
}
