//! Each pixel's ray, for the weights before the filter and for projection.

use bytemuck::{Pod, Zeroable};
use glam::DVec3;
use sinoray_core::repair::usable;
use sinoray_core::{Geometry, Result, View, VolumeGeometry};

/// The weights of one view of a cone before the filter. `cuda/oblique.cu` has the same fields.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Weighting {
    /// Of the ray to pixel (0, 0), and its changes with the column and the row.
    direction: [[f32; 3]; 3],
    factor: [f32; 3],
}

impl Weighting {
    /// One for each view, or `None` if the rays are parallel.
    pub fn of(geometry: &VolumeGeometry) -> Option<Vec<Self>> {
        let of_view = |view: &View| {
            // The length of a direction does not matter, and its square must not overflow.
            let length = view.direction[0].length();
            let direction = view.direction.map(|part| (part / length).as_vec3().into());
            Some(Self { direction, factor: view.weighting()?.as_vec3().into() })
        };
        geometry.views().iter().map(of_view).collect()
    }

    pub(crate) fn apply(&self, row: usize, first_column: usize, samples: &mut [f32]) {
        let [first, across, down] = self.direction.map(glam::Vec3::from);
        let start = first + row as f32 * down;
        for (column, sample) in (first_column..).zip(samples) {
            let ray = start + column as f32 * across;
            let weight = ray.dot(self.factor.into()) / ray.length();
            *sample = if usable(*sample) { *sample * weight } else { f32::NAN };
        }
    }
}

/// What a volume is projected along. Positions count its voxels.
#[derive(Clone, Debug)]
pub struct Rays {
    pub(crate) views: Vec<View>,
    pub(crate) columns: usize,
    pub(crate) gain: f32,
}

impl Rays {
    pub fn of_volume(geometry: &VolumeGeometry) -> Self {
        Self::new(geometry.plane(), geometry.views().iter().copied(), geometry.position([0; 3]).into())
    }

    /// Of a stack of fans, or `None` for parallel rays.
    pub fn of_fans(geometry: &Geometry) -> Result<Option<Self>> {
        let Some((distance, _)) = geometry.fan()? else { return Ok(None) };
        let view = |(&angle, shift): (&f64, &f64)| View::of_fans(angle, distance, geometry.center() + shift);
        let [x, y] = geometry.corner();
        let views = geometry.angles().iter().zip(geometry.axis_shifts()).map(view);
        Ok(Some(Self::new(geometry, views, DVec3::new(x, y, 0.0))))
    }

    fn new(plane: &Geometry, views: impl Iterator<Item = View>, first_voxel: DVec3) -> Self {
        let in_voxels = |mut view: View| {
            view.start[0] -= first_voxel;
            view
        };
        let gain = plane.pixel_size_cm().unwrap_or(1.0) as f32;
        Self { views: views.map(in_voxels).collect(), columns: plane.sinogram_shape()[1], gain }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use sinoray_device::abi::assert_element;

    use super::*;

    #[test]
    fn a_weighting_matches_the_cuda_source() {
        let offsets =
            [("first", offset_of!(Weighting, direction)), ("factor", offset_of!(Weighting, factor))];
        assert_element::<Weighting>(include_str!("../../../cuda/oblique.cu"), "Weighting", &offsets);
    }
}
