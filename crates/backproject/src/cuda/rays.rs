//! The order in which the kernels take the views.

use std::ops::Range;

use sinoray_core::Ray;

/// The kernels take views in groups of this many.
pub const GROUP: usize = 8;

/// Tensor cores round their sums towards zero, by about 2e-8 of the value for each view, so a
/// launch takes no more views than this and launches add up in ordinary f32. It also keeps
/// textures and single launches small.
pub const MAX_VIEWS: usize = 2048;

/// How far apart, in radians, the four views of a Hopper product may point. Across a block of
/// 32×32 pixels that moves a tile by 2.7 bins, and its 16 bins have 3.1 to spare.
const MAX_SPREAD: f64 = 0.08;

/// The views in the order given, with blanks to fill the last group.
pub fn in_order(mut rays: Vec<Ray>) -> Vec<Ray> {
    pad(&mut rays, GROUP);
    rays
}

/// The views sorted into fours of nearly one direction, with blanks where there are not enough.
pub fn in_close_fours(rays: &[Ray]) -> Vec<Ray> {
    let mut sorted: Vec<_> =
        rays.iter().map(|&ray| (f64::from(-ray.dy).atan2(f64::from(ray.dx)), ray)).collect();
    sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut fours = Vec::with_capacity(rays.len() + GROUP);
    let mut first_direction = f64::NEG_INFINITY;
    for (direction, ray) in sorted {
        if direction - first_direction > MAX_SPREAD {
            pad(&mut fours, 4);
        }
        if fours.len().is_multiple_of(4) {
            first_direction = direction;
        }
        fours.push(ray);
    }
    in_order(fours)
}

/// Adds blank views, which add nothing to a sum, up to a multiple.
fn pad(rays: &mut Vec<Ray>, multiple: usize) {
    if let Some(last) = rays.last() {
        rays.resize(rays.len().next_multiple_of(multiple), last.blank());
    }
}

/// Splits a padded table into launches of nearly equal size.
pub fn launches(count: usize) -> impl Iterator<Item = Range<usize>> {
    let size = count.div_ceil(count.div_ceil(MAX_VIEWS)).next_multiple_of(GROUP);
    (0..count).step_by(size).map(move |first| first..count.min(first + size))
}

#[cfg(test)]
mod tests {
    use sinoray_core::Geometry;

    use super::*;

    #[test]
    fn fours_are_close_and_hold_every_view_once() {
        for views in [1, 7, 50, 181, 1800] {
            let angles: Vec<f64> = (0..views).map(|view| view as f64 * 1.941_611).collect();
            let fours = in_close_fours(&Geometry::builder(views, 64).angles(angles).build().unwrap().rays());
            assert!(fours.len().is_multiple_of(GROUP));
            for four in fours.chunks(4) {
                let apart = |ray: &Ray| {
                    (f64::from(ray.dx) - f64::from(four[0].dx))
                        .hypot(f64::from(ray.dy) - f64::from(four[0].dy))
                };
                assert!(four.iter().all(|ray| apart(ray) / Ray::ONE <= MAX_SPREAD));
            }
            let mut rows: Vec<_> = fours.iter().map(|ray| ray.row).filter(|&row| row >= 0).collect();
            rows.sort_unstable();
            assert_eq!(rows, (0..views as i32).collect::<Vec<_>>());
        }
    }
}
