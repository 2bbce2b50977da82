use glam::DVec3;

use super::builder::{Rays, check_within};
use super::redundancy::Fan;
use super::view::{View, axes_at};
use super::{Geometry, GeometryBuilder, VolumeGeometry};
use crate::limits::{
    MAX_COLUMNS, MAX_INCLINATION, MAX_OFFSET, MAX_SLICE_SIDE, MAX_VIEWS, check_count, within,
};
use crate::{Error, Result};

/// No voxel may be nearer to the source than this share of the origin's distance.
pub(super) const LEAST_DEPTH: f64 = 0.02;

#[derive(Clone, Debug)]
enum Orbit {
    Cone { source_distance: f64 },
    Vectors(Vec<[f64; 12]>),
    Inclined { degrees: f64 },
}

/// Collects the parts of a [`VolumeGeometry`]. Nothing is checked before [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct VolumeBuilder {
    scan: GeometryBuilder,
    rows: usize,
    orbit: Orbit,
    center_row: Option<f64>,
    depth: Option<usize>,
}

impl VolumeBuilder {
    fn new(scan: GeometryBuilder, rows: usize, orbit: Orbit) -> Self {
        Self { scan, rows, orbit, center_row: None, depth: None }
    }

    pub(super) fn cone(scan: GeometryBuilder, rows: usize, source_distance: f64) -> Self {
        Self::new(scan, rows, Orbit::Cone { source_distance })
    }

    pub(super) fn cone_vectors(
        scan: GeometryBuilder,
        rows: usize,
        vectors: impl IntoIterator<Item = [f64; 12]>,
    ) -> Self {
        Self::new(scan, rows, Orbit::Vectors(vectors.into_iter().take(MAX_VIEWS + 1).collect()))
    }

    pub(super) fn laminography(scan: GeometryBuilder, rows: usize, degrees: f64) -> Self {
        Self::new(scan, rows, Orbit::Inclined { degrees })
    }

    /// The row that the central ray meets; by default the middle one. Vectors need none.
    pub fn center_row(self, row: f64) -> Self {
        Self { center_row: Some(row), ..self }
    }

    /// The number of slices, which lie evenly about `z = 0`. By default a cone has one for each row, and
    /// laminography as many as the axis shows.
    pub fn depth(self, slices: usize) -> Self {
        Self { depth: Some(slices), ..self }
    }

    /// The slices that laminography has by default.
    #[doc(hidden)]
    pub fn usual_depth(rows: usize, degrees: f64) -> usize {
        (rows as f64 / degrees.to_radians().cos()).round() as usize
    }

    /// Checks the parts and works out each view.
    pub fn build(self) -> Result<VolumeGeometry> {
        let Self { scan, rows, orbit, .. } = &self;
        check_count("detector rows", *rows, MAX_COLUMNS)?;
        let center_row = self.center_row.unwrap_or((rows - 1) as f64 / 2.0);
        check_within("the central row", center_row, MAX_OFFSET)?;
        let each_view = |plane: &Geometry, view: &dyn Fn(f64, [f64; 2]) -> View| {
            let axes = plane.shifts.iter().map(|shift| [plane.center + shift, center_row]);
            plane.angles.iter().zip(axes).map(|(&angle, axis)| view(angle, axis)).collect()
        };
        let (plane, views, usual_depth) = match *orbit {
            Orbit::Cone { source_distance } => {
                let plane = scan.clone().rays(Rays::Cone(source_distance)).build()?;
                let views = each_view(&plane, &|angle, axis| View::of_cone(angle, source_distance, axis));
                (plane, views, *rows)
            }
            Orbit::Inclined { degrees } => {
                let inclination =
                    within("the laminography angle", degrees, -MAX_INCLINATION..=MAX_INCLINATION)?
                        .to_radians();
                let plane = scan.clone().rays(Rays::Inclined(inclination)).build()?;
                let views = each_view(&plane, &|angle, axis| View::inclined(angle, inclination, axis));
                (plane, views, Self::usual_depth(*rows, degrees))
            }
            Orbit::Vectors(ref vectors) => {
                let views = self.views_of(vectors)?;
                (self.plane_of(&views)?, views, *rows)
            }
        };
        let depth = self.depth.unwrap_or(usual_depth);
        check_count("slices", depth, MAX_SLICE_SIDE)?;
        let is_by_row = matches!(orbit, Orbit::Cone { .. }) && self.depth.is_none();
        let first_z = if is_by_row { -center_row } else { -((depth - 1) as f64) / 2.0 };
        let geometry = VolumeGeometry { plane, rows: *rows, depth, first_z, views };
        if geometry.least_depth() < LEAST_DEPTH {
            return Err(Error::invalid(
                "the source",
                "outside the volume in every view",
                "within it or beside it",
            ));
        }
        Ok(geometry)
    }

    fn views_of(&self, vectors: &[[f64; 12]]) -> Result<Vec<View>> {
        let [views, columns] = self.scan.sinogram_shape();
        check_count("views", views, MAX_VIEWS)?;
        check_count("detector columns", columns, MAX_COLUMNS)?;
        if vectors.len() != views {
            return Err(Error::Count { what: "views' vectors", expected: views, received: vectors.len() });
        }
        if let Some(row) = self.center_row {
            return Err(Error::invalid("the central row of views that have vectors", "absent", row));
        }
        let view_of = |(index, numbers): (usize, &[f64; 12])| {
            let [source, middle, across, down] =
                [0, 3, 6, 9].map(|first| DVec3::from_slice(&numbers[first..]));
            let first = middle - (columns - 1) as f64 / 2.0 * across - (self.rows - 1) as f64 / 2.0 * down;
            let view = View::from_source(source, [first, across, down]);
            let normal = across.cross(down);
            let faces_the_volume = normal.dot(middle - source) * normal.dot(source) < 0.0;
            if faces_the_volume && view.matrix().across.is_finite() && source.truncate().length() > 0.0 {
                return Ok(view);
            }
            let expected =
                "finite, with a source off the axis that faces both the volume and a flat detector";
            Err(Error::invalid(format!("the vectors of view {index}"), expected, format!("{numbers:?}")))
        };
        vectors.iter().enumerate().map(view_of).collect()
    }

    /// The angles are the sources', and the axis is where the origin lands.
    fn plane_of(&self, views: &[View]) -> Result<Geometry> {
        let mut angles = Vec::new();
        let mut axes = Vec::new();
        let mut fans = Vec::new();
        for view in views {
            let source = view.source.expect("vectors give a source");
            let angle = source.x.atan2(source.y);
            let matrix = view.matrix();
            let [t, s] = axes_at(angle);
            let in_plane = |vector: DVec3| [vector.dot(t), -vector.dot(s)];
            let [_, first_ray] = view.ray(0.0, matrix.down.w);
            let distance = source.truncate().length();
            fans.push(Fan { distance, first_ray: in_plane(first_ray), step: in_plane(view.direction[1]) });
            angles.push(angle);
            axes.push(matrix.across.w);
        }
        let center = axes.iter().sum::<f64>() / axes.len() as f64;
        let shifts = axes.iter().map(|axis| axis - center);
        self.scan.clone().angles(angles).center(center).axis_shifts(shifts).rays(Rays::Given(fans)).build()
    }
}
