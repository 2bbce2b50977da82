//! The line integrals of a cone beam and of laminography, ray by ray in three dimensions.

use glam::DVec3;
use ndarray::ArrayViewMut1;
use sinoray_core::View;

use super::{Simulation, within};
use crate::phantom::{Ball, Bead};
use crate::{Error, Result, limits};

/// The grains in a plate, which are many so that every part of it has detail.
const GRAINS: u32 = 400;

impl Simulation {
    pub(super) fn is_solid(&self) -> bool {
        self.cone || self.lamino.is_some()
    }

    pub(super) fn check_solid(&self) -> Result<()> {
        within("lamino", self.lamino.unwrap_or(0.0), -limits::MAX_INCLINATION, limits::MAX_INCLINATION)?;
        within("center_row", self.center_row.unwrap_or(0.0), -limits::MAX_OFFSET, limits::MAX_OFFSET)?;
        match (self.cone, self.flaws.source_distance, self.lamino) {
            (true, None, _) => Err(Error::usage("source_distance", "a cone needs it")),
            (_, Some(_), Some(_)) => Err(Error::usage("lamino", "it needs a parallel beam")),
            _ => Ok(()),
        }
    }

    /// The thickness of the plate that laminography has in place of the cylinder.
    pub fn thickness(&self) -> f64 {
        self.width as f64 / 16.0
    }

    /// Along a ray, the length that lies within the cylinder or the plate.
    fn chord(&self, [start, direction]: [DVec3; 2]) -> f64 {
        let direction = direction.normalize();
        let level = direction.truncate();
        let nearest = -start.truncate().dot(level) / level.length_squared();
        let miss_squared = (start.truncate() + nearest * level).length_squared();
        let half = ((self.radius().powi(2) - miss_squared).max(0.0) / level.length_squared()).sqrt();
        let half_height = if self.lamino.is_some() { self.thickness() / 2.0 } else { f64::INFINITY };
        let [a, b] = [-half_height, half_height].map(|face| (face - start.z) / direction.z);
        ((nearest + half).min(a.max(b)) - (nearest - half).max(a.min(b))).max(0.0)
    }

    /// The balls that the rays near a row of a view may meet.
    fn balls(&self, view: &View, row: f64) -> Vec<Ball> {
        if self.lamino.is_some() {
            return self.grains().collect();
        }
        let matrix = view.matrix();
        let repeats = |bead: Bead| {
            let [x, y] = bead.middle;
            let foot = DVec3::new(x, y, 0.0).extend(1.0);
            let height = (row * matrix.depth.dot(foot) - matrix.down.dot(foot)) / matrix.down.z;
            let nearest = height - bead.rise_at(height);
            // A tilted row passes many heights.
            let count =
                1 + (self.width as f64 * self.flaws.tilt.to_radians().sin().abs() / (3.0 * bead.size)) as i32;
            (-count..=count).map(move |repeat| {
                Ball::new(bead.density, [x, y, nearest + 3.0 * bead.size * f64::from(repeat)], bead.size)
            })
        };
        Bead::all(self.radius()).flat_map(repeats).collect()
    }

    fn grains(&self) -> impl Iterator<Item = Ball> {
        (1..=GRAINS).map(|index| {
            // Multiples of irrational numbers scatter evenly, and need no generator.
            let scatter = |step: f64| (f64::from(index) * step).fract();
            let size = self.thickness() * (0.06 + 0.24 * scatter(0.754_877_666).powi(2));
            let distance = (self.radius() - size) * scatter(0.569_840_291).sqrt();
            let (sin, cos) = (f64::from(index) * 2.399_963).sin_cos();
            let height = (self.thickness() - 2.0 * size) * (scatter(0.414_213_562) - 0.5);
            Ball::new(0.5 + 3.0 * scatter(0.732_050_808), [distance * cos, distance * sin, height], size)
        })
    }

    /// The line integrals of one row of one view.
    pub(super) fn trace_solid(
        &self,
        view: usize,
        angle: f64,
        row: usize,
        mut samples: ArrayViewMut1<'_, f32>,
    ) {
        let middle_row = (self.rows - 1) as f64 / 2.0;
        let (sin, cos) = self.flaws.tilt.to_radians().sin_cos();
        let central = [0.0, (self.center_row.unwrap_or(middle_row) - middle_row) / cos];
        let rays = match self.flaws.source_distance {
            Some(distance) => View::of_cone(angle, distance, central),
            None => View::inclined(angle, self.lamino.unwrap_or(0.0).to_radians(), central),
        };
        // Where each column lies on an upright detector, counted from where the axis crosses the middle row.
        let [across, down] = self.shift(view);
        let [first, height] = [-self.axis() - across, row as f64 - middle_row - down];
        let upright = |column: usize| {
            let beside = first + column as f64;
            [beside * cos - height * sin, beside * sin + height * cos]
        };
        let mut sums: Vec<_> =
            (0..self.width).map(upright).map(|[u, v]| self.chord(rays.ray(u, v))).collect();
        let matrix = rays.matrix();
        for ball in self.balls(&rays, height) {
            let (middle, radius) = ball.shadow(&matrix);
            let column = middle[0] * cos + middle[1] * sin - first;
            if (middle[1] * cos - middle[0] * sin - height).abs() > radius {
                continue;
            }
            for (column, sum) in sums
                .iter_mut()
                .enumerate()
                .take((column + radius + 1.0) as usize)
                .skip((column - radius) as usize)
            {
                let [u, v] = upright(column);
                *sum += ball.integral(&rays, u, v);
            }
        }
        for (sample, sum) in samples.iter_mut().zip(sums) {
            *sample = sum as f32;
        }
    }
}
