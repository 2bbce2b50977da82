//! One view in three dimensions. Lengths are in voxels.

use glam::{DMat3, DVec3, DVec4};

/// A vector for each pixel: that of pixel (0, 0), and its changes with the column and with the row.
pub type ByPixel = [DVec3; 3];

/// The ray of each pixel, as a point on it and a direction.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub start: ByPixel,
    pub direction: ByPixel,
    /// Where all rays meet, if they do.
    pub source: Option<DVec3>,
}

/// With `p = (x, y, z, 1)`, a voxel lands on column `across·p / depth·p` and row `down·p / depth·p`. Its weight in
/// backprojection is `1 / (depth·p)²`, which is 1 at the origin.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct ViewMatrix {
    pub across: DVec4,
    pub down: DVec4,
    pub depth: DVec4,
}

impl ViewMatrix {
    /// The same with so much added to each column and each row.
    pub fn shifted(self, columns: f64, rows: f64) -> Self {
        Self { across: self.across + columns * self.depth, down: self.down + rows * self.depth, ..self }
    }

    /// Whether a voxel's column and weight are the same in every slice.
    pub fn is_upright(&self) -> bool {
        self.across.z.abs().max(1e3 * self.depth.z.abs()) < 1e-9
    }
}

/// The directions of `t` and of `s`.
pub(super) fn axes_at(angle: f64) -> [DVec3; 2] {
    let (sin, cos) = angle.sin_cos();
    [DVec3::new(cos, -sin, 0.0), DVec3::new(sin, cos, 0.0)]
}

impl View {
    pub fn from_source(source: DVec3, detector: ByPixel) -> Self {
        let [first, across, down] = detector;
        Self { start: detector, direction: [first - source, across, down], source: Some(source) }
    }

    /// A circular cone, whose central ray meets this column and row.
    pub fn of_cone(angle: f64, source_distance: f64, [column, row]: [f64; 2]) -> Self {
        let [t, s] = axes_at(angle);
        Self::from_source(source_distance * s, [-column * t - row * DVec3::Z, t, DVec3::Z])
    }

    /// A stack of fans, in which each row sees the slice at its own `z`.
    pub fn of_fans(angle: f64, source_distance: f64, axis: f64) -> Self {
        let cone = Self::of_cone(angle, source_distance, [axis, 0.0]);
        Self { direction: [cone.direction[0], cone.direction[1], DVec3::ZERO], source: None, ..cone }
    }

    /// A parallel beam that is inclined by so many radians, whose ray through the origin meets this column and row.
    pub fn inclined(angle: f64, inclination: f64, [column, row]: [f64; 2]) -> Self {
        let [t, s] = axes_at(angle);
        let (sin, cos) = inclination.sin_cos();
        let down = cos * DVec3::Z - sin * s;
        let direction = [cos * s + sin * DVec3::Z, DVec3::ZERO, DVec3::ZERO];
        Self { start: [-column * t - row * down, t, down], direction, source: None }
    }

    /// A point on the ray of a pixel, and the ray's direction.
    pub fn ray(&self, column: f64, row: f64) -> [DVec3; 2] {
        [self.start, self.direction].map(|[first, across, down]| first + column * across + row * down)
    }

    /// It is not finite if the detector is flat or edge on. A stack of fans has none.
    pub fn matrix(&self) -> ViewMatrix {
        let inverse = DMat3::from_cols(self.start[1], self.start[2], self.direction[0]).inverse();
        let origin = self.source.unwrap_or(self.start[0]);
        let [across, down, depth] =
            [0, 1, 2].map(|row| inverse.row(row).extend(-inverse.row(row).dot(origin)));
        match self.source {
            Some(_) => ViewMatrix { across: across / depth.w, down: down / depth.w, depth: depth / depth.w },
            None => ViewMatrix { across, down, depth: DVec4::W },
        }
    }

    /// The weight of a sample before the filter is this vector times the unit direction of its ray. On a circle, that
    /// is the cosine of the angle to the central ray. Parallel rays need none.
    pub fn weighting(&self) -> Option<DVec3> {
        let source = self.source?;
        let normal = self.start[1].cross(self.start[2]).normalize();
        let to_detector = normal.dot(self.direction[0]);
        let to_origin = -normal.dot(source);
        Some(-source.with_z(0.0) * to_detector.abs() / (to_origin * to_origin * self.start[1].length()))
    }
}
