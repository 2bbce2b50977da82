use ndarray::{Array3, Zip};
use sinoray_core::View;

use crate::VolumeGeometry;

/// A ball of constant density. Lengths are in voxels, along the `x`, `y` and `z` of a [`VolumeGeometry`].
#[derive(Clone, Copy, Debug)]
pub struct Ball {
    density: f64,
    middle: [f64; 3],
    radius: f64,
}

impl Ball {
    /// Overlapping densities add up.
    pub fn new(density: f64, middle: [f64; 3], radius: f64) -> Self {
        Self { density, middle, radius }
    }

    /// Where its middle lands, and a distance from there that holds its shadow.
    #[cfg(feature = "files")]
    pub(crate) fn shadow(&self, matrix: &sinoray_core::ViewMatrix) -> ([f64; 2], f64) {
        let middle = glam::DVec3::from(self.middle).extend(1.0);
        let depth = matrix.depth.dot(middle);
        // Seen from the source, it is at most twice as wide as its middle is magnified.
        ([matrix.across, matrix.down].map(|row| row.dot(middle) / depth), 2.0 * self.radius / depth)
    }

    /// Along the ray of a pixel.
    pub(crate) fn integral(&self, view: &View, column: f64, row: f64) -> f64 {
        let [start, direction] = view.ray(column, row);
        let to_middle = -start + glam::DVec3::from(self.middle);
        let miss_squared = to_middle.cross(direction).length_squared() / direction.length_squared();
        2.0 * self.density * (self.radius * self.radius - miss_squared).max(0.0).sqrt()
    }
}

/// A simulated object in three dimensions.
#[derive(Clone, Debug, Default)]
pub struct Balls(Vec<Ball>);

impl FromIterator<Ball> for Balls {
    fn from_iter<I: IntoIterator<Item = Ball>>(balls: I) -> Self {
        Self(balls.into_iter().collect())
    }
}

impl Balls {
    /// The density at a point.
    pub fn density(&self, point: [f64; 3]) -> f64 {
        let holds = |ball: &&Ball| glam::DVec3::from(point).distance(ball.middle.into()) <= ball.radius;
        self.0.iter().filter(holds).map(|ball| ball.density).sum()
    }

    /// The line integrals that a geometry's detector would see, as `rows × views × columns`.
    pub fn scan(&self, geometry: &VolumeGeometry) -> Array3<f32> {
        let mut scan = Array3::zeros(geometry.scan_shape());
        Zip::indexed(&mut scan).par_for_each(|(row, view, column), sample| {
            let integral = |ball: &Ball| ball.integral(&geometry.views()[view], column as f64, row as f64);
            *sample = self.0.iter().map(integral).sum::<f64>() as f32;
        });
        scan
    }
}
