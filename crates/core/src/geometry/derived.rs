//! The geometries that operators and solvers work on.

use super::{Circle, Geometry, RowWeights};
use crate::Result;
use crate::limits::{MAX_COLUMNS, check_count};

/// The grid that an iterative method solves on, and where the slices that are wanted lie in it.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct SolverGrid {
    /// Its values are per pixel.
    pub geometry: Geometry,
    /// The wanted slices' first row and column.
    pub origin: [usize; 2],
    /// The factor that gives them their unit and scale.
    pub gain: f32,
}

#[doc(hidden)]
impl Geometry {
    /// The same rays, whose backprojection is the transpose of their projection.
    pub fn unweighted(&self) -> Self {
        let [views, columns] = self.sinogram_shape();
        // The gain divides by the pixel size, and a projection multiplies by it.
        self.with_plain_rows(views, columns, self.center, self.pixel_size_cm.unwrap_or(1.0).powi(2))
    }

    /// That whose projector has the backprojection of filtered rows as its transpose, but for the gain and the clip
    /// circle.
    pub fn of_filtered_rows(&self) -> Self {
        let [views, columns] = self.weights.output_shape();
        self.with_plain_rows(views, columns, self.center + self.weights.extension as f64, 1.0)
            .without_pixel_size()
    }

    fn with_plain_rows(&self, views: usize, columns: usize, center: f64, scale: f64) -> Self {
        let weights = RowWeights::ones(views, columns);
        Self { weights, center, scale, half_tomo: false, circle: None, ..self.clone() }
    }

    /// A fit must account for all that the rays cross. So its grid holds the wanted slices, and a square about the
    /// axis that is `extension` times as wide as the field of view. Unless it is extended, FBP on it is 0 beyond the
    /// circle that every view covers.
    pub fn for_solver(&self, extension: f64) -> Result<SolverGrid> {
        self.check_parallel("an iterative method")?;
        let reach = (extension * self.field_of_view as f64 - 1.0) / 2.0;
        let pixels_in = |length: f64| (length - 1e-6).ceil().max(0.0) as usize;
        let [x, y] = self.corner;
        let origin = [y, x].map(|first| pixels_in(first + reach));
        let corner = [x - origin[1] as f64, y - origin[0] as f64];
        let side = |axis: usize| {
            (origin[axis] + self.slice_shape[axis]).max(pixels_in(reach - corner[1 - axis]) + 1)
        };
        let slice_shape = [side(0), side(1)];
        for side in slice_shape {
            check_count("pixels along a side of an iterative method's grid", side, MAX_COLUMNS)?;
        }
        let circle = Circle { middle: corner.map(|at| -at), radius: self.covered_radius, fill: 0.0 };
        let geometry = Self {
            slice_shape,
            corner,
            circle: (extension == 1.0).then_some(circle),
            scale: self.largest_weight,
            pixel_size_cm: None,
            ..self.clone()
        };
        Ok(SolverGrid { geometry, origin, gain: (f64::from(self.gain()) / self.largest_weight) as f32 })
    }
}
