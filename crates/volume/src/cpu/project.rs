//! Projection ray by ray, as `cuda/rays.cu` describes.

use std::ops::Range;

use glam::DVec3;
use ndarray::{ArrayViewMut3, Zip};
use sinoray_core::{Cancel, Result};

use super::CpuSpread;
use crate::{Rays, Ring};

pub struct CpuRayProjection(pub Rays);

/// The voxels of a ring, counted from the first that it holds.
struct Voxels<'a> {
    slices: Vec<&'a [f32]>,
    /// Along x, y and z.
    counts: [usize; 3],
}

impl Voxels<'_> {
    #[inline(always)]
    fn at(&self, voxel: [i64; 3]) -> f32 {
        let [x, y, z] = voxel.map(|index| index as usize);
        let is_held = x < self.counts[0] && y < self.counts[1] && z < self.counts[2];
        if is_held { self.slices[z][y * self.counts[0] + x] } else { 0.0 }
    }

    fn sum(&self, start: DVec3, direction: DVec3) -> f64 {
        let DVec3 { x, y, z } = direction.abs();
        // On a diagonal, rounding must not choose another axis than a GPU does.
        let leads = |part: f64, other: f64| part >= 0.9999 * other;
        if leads(x, y) && leads(x, z) {
            self.sum_along::<0, 1, 2>(start, direction)
        } else if leads(y, z) {
            self.sum_along::<1, 0, 2>(start, direction)
        } else {
            self.sum_along::<2, 0, 1>(start, direction)
        }
    }

    fn sum_along<const ALONG: usize, const FIRST: usize, const SECOND: usize>(
        &self,
        start: DVec3,
        direction: DVec3,
    ) -> f64 {
        let slopes = direction / direction[ALONG];
        let at_layer_zero = start - start[ALONG] * slopes;
        let mut layers = [0.0, (self.counts[ALONG] - 1) as f64];
        for axis in [FIRST, SECOND] {
            // Without a slope these are infinite, and keep all layers or none.
            let [a, b] =
                [-1.0, self.counts[axis] as f64].map(|edge| (edge - at_layer_zero[axis]) / slopes[axis]);
            layers = [layers[0].max(a.min(b)), layers[1].min(a.max(b))];
        }
        let mut sum = 0.0;
        for layer in layers[0].ceil() as i64..=layers[1].floor() as i64 {
            // Positions are above −1, so this rounds them down.
            let [(first, first_share), (second, second_share)] = [FIRST, SECOND].map(|axis| {
                let position = at_layer_zero[axis] + layer as f64 * slopes[axis];
                let index = (position + 2.0) as i64 - 2;
                (index, (position - index as f64) as f32)
            });
            let line = |second: i64| {
                let [near, far] = [first, first + 1].map(|first| {
                    let mut voxel = [layer; 3];
                    voxel[FIRST] = first;
                    voxel[SECOND] = second;
                    self.at(voxel)
                });
                near + first_share * (far - near)
            };
            let near = line(second);
            sum += f64::from(if second_share > 0.0 {
                near + second_share * (line(second + 1) - near)
            } else {
                near
            });
        }
        sum * slopes.length()
    }
}

impl CpuSpread for CpuRayProjection {
    fn scratch_floats(&self, _: usize, _: usize) -> usize {
        0
    }

    fn add(
        &self,
        ring: &Ring<&[f32]>,
        rows: Range<usize>,
        mut into: ArrayViewMut3<'_, f32>,
        _: &mut [f32],
        cancel: &Cancel,
    ) -> Result<()> {
        let Rays { views, gain, .. } = &self.0;
        let slices = ring.planes.clone().map(|plane| ring.plane(plane)).collect();
        let voxels = Voxels { slices, counts: [ring.columns, ring.lines.len(), ring.planes.len()] };
        let first_held = DVec3::new(0.0, ring.lines.start as f64, ring.planes.start as f64);
        Zip::indexed(into.rows_mut()).par_for_each(|(row, view), mut samples| {
            if cancel.check().is_err() {
                return;
            }
            for (column, sample) in samples.iter_mut().enumerate() {
                let [start, direction] = views[view].ray(column as f64, (rows.start + row) as f64);
                let before = if ring.continues() { *sample } else { 0.0 };
                *sample = before + gain * voxels.sum(start - first_held, direction) as f32;
            }
        });
        cancel.check()
    }
}
