//! Objects made of ellipses or balls, whose line integrals are known exactly.

mod balls;

use ndarray::{Array2, ArrayViewMut1, Zip};

pub use self::balls::{Ball, Balls};
use crate::Geometry;

/// An ellipse of constant density. Lengths are in pixels from the rotation axis, with `x` along
/// a slice's rows and `y` down them.
#[derive(Clone, Copy, Debug)]
pub struct Ellipse {
    density: f64,
    middle: [f64; 2],
    half_axes: [f64; 2],
    tilt: f64,
}

impl Ellipse {
    /// The first half axis points `tilt` radians from `x` towards `y`. Overlapping densities add up.
    pub fn new(density: f64, middle: [f64; 2], half_axes: [f64; 2], tilt: f64) -> Self {
        Self { density, middle, half_axes, tilt }
    }
}

/// One of the spheres of [`Phantom::beads`]. It repeats along the cylinder, so that no height is empty.
#[derive(Clone, Copy)]
pub(crate) struct Bead {
    pub density: f64,
    pub middle: [f64; 2],
    pub size: f64,
    level: f64,
}

impl Bead {
    pub fn all(radius: f64) -> impl Iterator<Item = Self> {
        (1..=60).map(move |index: u32| {
            // Multiples of irrational numbers scatter evenly, and need no generator.
            let scatter = |step: f64| (f64::from(index) * step).fract();
            let size = radius * (0.01 + 0.13 * scatter(0.754_877_666).powi(2));
            let distance = 0.8 * radius * scatter(0.569_840_291).sqrt();
            let (sin, cos) = (f64::from(index) * 2.399_963).sin_cos();
            let level = size * (1.6 * scatter(0.414_213_562) - 0.8);
            Self {
                density: scatter(0.732_050_808) - 0.4,
                middle: [distance * cos, distance * sin],
                size,
                level,
            }
        })
    }

    /// From the middle of its nearest repeat to a height.
    pub fn rise_at(&self, height: f64) -> f64 {
        (height - self.level + 1.5 * self.size).rem_euclid(3.0 * self.size) - 1.5 * self.size
    }
}

/// A slice of a simulated object.
#[derive(Clone, Debug, Default)]
pub struct Phantom(Vec<Ellipse>);

impl FromIterator<Ellipse> for Phantom {
    fn from_iter<I: IntoIterator<Item = Ellipse>>(ellipses: I) -> Self {
        Self(ellipses.into_iter().collect())
    }
}

impl Phantom {
    /// A disc of density 1 about the axis.
    pub fn disc(radius: f64) -> Self {
        Self(vec![Ellipse::new(1.0, [0.0; 2], [radius; 2], 0.0)])
    }

    /// A cut through a cylinder of density 1 that holds 60 lighter and denser spheres, `height`
    /// pixels from its middle. It has no symmetry, and is the same every time.
    pub fn beads(radius: f64, height: f64) -> Self {
        let cut = |bead: Bead| {
            let radius = (bead.size.powi(2) - bead.rise_at(height).powi(2)).sqrt();
            (radius > 0.0).then(|| Ellipse::new(bead.density, bead.middle, [radius; 2], 0.0))
        };
        Self::disc(radius).0.into_iter().chain(Bead::all(radius).filter_map(cut)).collect()
    }

    /// The density at a point.
    pub fn density(&self, x: f64, y: f64) -> f64 {
        let inside = |ellipse: &&Ellipse| {
            let (sin, cos) = ellipse.tilt.sin_cos();
            let [a, b] = ellipse.half_axes;
            let x = x - ellipse.middle[0];
            let y = y - ellipse.middle[1];
            ((x * cos + y * sin) / a).hypot((y * cos - x * sin) / b) <= 1.0
        };
        self.0.iter().filter(inside).map(|ellipse| ellipse.density).sum()
    }

    /// The line integrals that a geometry's detector would see, in pixels times density.
    pub fn sinogram(&self, geometry: &Geometry) -> Array2<f32> {
        let mut sinogram = Array2::zeros(geometry.sinogram_shape());
        Zip::from(sinogram.rows_mut()).and(geometry.angles()).and(geometry.axis_shifts()).par_for_each(
            |row, &angle, shift| match geometry.source_distance() {
                Some(distance) => self.project_fan(angle, geometry.center() + shift, distance, row),
                None => self.project(angle, geometry.center() + shift, row),
            },
        );
        sinogram
    }

    /// Each ray of a fan is one of a parallel view at another angle.
    fn project_fan(&self, angle: f64, axis: f64, distance: f64, mut row: ArrayViewMut1<'_, f32>) {
        for (column, sample) in row.iter_mut().enumerate() {
            let offset = column as f64 - axis;
            let slant = (offset / distance).atan();
            self.project(
                angle - slant,
                -offset * slant.cos(),
                ArrayViewMut1::from(std::slice::from_mut(sample)),
            );
        }
    }

    pub(crate) fn project(&self, angle: f64, axis: f64, mut row: ArrayViewMut1<'_, f32>) {
        let mut sums = vec![0.0; row.len()];
        for &Ellipse { density, middle: [x, y], half_axes: [a, b], tilt } in &self.0 {
            let reach = (a * (angle + tilt).cos()).hypot(b * (angle + tilt).sin());
            let middle = axis + x * angle.cos() - y * angle.sin();
            let factor = 2.0 * density * a * b / (reach * reach);
            let shadow = sums
                .iter_mut()
                .enumerate()
                .take((middle + reach + 1.0) as usize)
                .skip((middle - reach).ceil() as usize);
            for (column, sum) in shadow {
                *sum += factor * (reach * reach - (column as f64 - middle).powi(2)).max(0.0).sqrt();
            }
        }
        for (sample, sum) in row.iter_mut().zip(sums) {
            *sample = sum as f32;
        }
    }
}
