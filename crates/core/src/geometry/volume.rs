//! Geometries in which a slice is seen by many detector rows: cone beams and laminography.

use std::ops::Range;

use glam::DVec3;

use super::view::{View, ViewMatrix};
use super::{Geometry, GeometryBuilder, VolumeBuilder};

/// A checked description of a cone-beam or laminography scan, and of the volume wanted from it.
///
/// Its data is `rows × views × columns`. Voxels are cubes as wide as a detector pixel is at the axis. With
/// `t = x·cos θ − y·sin θ` and `s = x·sin θ + y·cos θ`, voxel `(x, y, z)` lands as its constructor says.
///
/// ```
/// use sinoray_core::{Geometry, VolumeGeometry};
///
/// let scan = Geometry::builder(720, 256).center(130.2); // views, columns
/// let cone = VolumeGeometry::cone(scan, 200, 900.0).center_row(101.7).build()?;
/// assert_eq!(cone.volume_shape(), [200, 256, 256]);
/// # Ok::<(), sinoray_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct VolumeGeometry {
    pub(super) plane: Geometry,
    pub(super) rows: usize,
    pub(super) depth: usize,
    /// That of the first slice.
    pub(super) first_z: f64,
    pub(super) views: Vec<View>,
}

impl VolumeGeometry {
    /// A circular scan with its source at `s = source_distance`, in voxels. With
    /// `m = source_distance / (source_distance − s)`, a voxel lands on column `center + m·t` and row
    /// `center_row + m·z`. Slice `k` has `z = k − center_row`, so there is one for each row.
    ///
    /// `scan` gives the angles, which by default make a full turn, the centre and the slices' grid. With
    /// [`half_tomo`](GeometryBuilder::half_tomo) the detector is offset.
    pub fn cone(scan: GeometryBuilder, rows: usize, source_distance: f64) -> VolumeBuilder {
        VolumeBuilder::cone(scan, rows, source_distance)
    }

    /// A cone beam that is given view by view, as ASTRA's `cone_vec` is: the source, the detector's middle, the step
    /// to the next column, and the step to the next row. Each is `x`, `y` and `z` in voxels from the middle of the
    /// volume, along its columns, rows and slices.
    ///
    /// The angles and the centre of `scan` are not used. Reconstruction takes the source to circle the `z` axis,
    /// with the rows about level.
    pub fn cone_vectors(
        scan: GeometryBuilder,
        rows: usize,
        vectors: impl IntoIterator<Item = [f64; 12]>,
    ) -> VolumeBuilder {
        VolumeBuilder::cone_vectors(scan, rows, vectors)
    }

    /// A parallel beam that is inclined by `a` degrees to the slices. A voxel lands on column `center + t` and row
    /// `center_row + z·cos a − s·sin a`. Slice `k` has `z = k − (depth − 1) / 2`.
    pub fn laminography(scan: GeometryBuilder, rows: usize, degrees: f64) -> VolumeBuilder {
        VolumeBuilder::laminography(scan, rows, degrees)
    }

    /// The angles, the centre and the grid of each slice.
    pub fn plane(&self) -> &Geometry {
        &self.plane
    }

    /// Detector rows, views and columns.
    pub fn scan_shape(&self) -> [usize; 3] {
        let [views, columns] = self.plane.sinogram_shape();
        [self.rows, views, columns]
    }

    /// Slices, and their rows and columns.
    pub fn volume_shape(&self) -> [usize; 3] {
        let [rows, columns] = self.plane.slice_shape();
        [self.depth, rows, columns]
    }

    /// The `x`, `y` and `z` of a voxel, given its slice, row and column.
    pub fn position(&self, [slice, row, column]: [usize; 3]) -> [f64; 3] {
        let [x, y] = self.plane.corner;
        [x + column as f64, y + row as f64, self.first_z + slice as f64]
    }
}

/// What the stages need.
#[doc(hidden)]
impl VolumeGeometry {
    pub fn views(&self) -> &[View] {
        &self.views
    }

    /// They count the columns of filtered rows, which an offset detector extends.
    pub fn matrices(&self) -> Vec<ViewMatrix> {
        let extension = self.plane.weights.extension as f64;
        self.views.iter().map(|view| view.matrix().shifted(extension, 0.0)).collect()
    }

    /// The corners of a slice at `z = 0`, so many voxels further out.
    pub fn corners(&self, beyond: f64) -> [DVec3; 4] {
        let [left, top] = self.plane.corner.map(|first| first - beyond);
        let [height, width] = self.plane.slice_shape.map(|length| (length - 1) as f64 + 2.0 * beyond);
        [[0.0, 0.0], [width, 0.0], [0.0, height], [width, height]]
            .map(|[x, y]| DVec3::new(left + x, top + y, 0.0))
    }

    /// The least `depth` of any voxel in any view: its distance from the source over that of the origin.
    pub fn least_depth(&self) -> f64 {
        let ends = [self.first_z, self.first_z + (self.depth - 1) as f64];
        let corners = ends.map(|z| self.corners(0.0).map(|corner| corner.with_z(z).extend(1.0)));
        let of_view = |view: &View| {
            let depth = view.matrix().depth;
            corners.as_flattened().iter().map(|&corner| depth.dot(corner)).fold(f64::MAX, f64::min)
        };
        self.views.iter().map(of_view).fold(f64::MAX, f64::min)
    }

    /// For each slice, the detector rows that it is made from. There is always one.
    pub fn rows_of_slices(&self) -> Vec<Range<usize>> {
        // The slack allows for positions that are rounded to f32.
        let rows = |[low, high]: [f64; 2]| within(low - 0.01, high + 1.01, self.rows);
        self.landings(0.0).into_iter().map(rows).collect()
    }

    /// For each detector row, the slices that its rays meet. There is always one.
    pub fn slices_of_rows(&self) -> Vec<Range<usize>> {
        // Interpolation spreads a voxel as far as its neighbours.
        let landings = self.landings(1.0);
        let of_row = |row: usize| {
            let is_met = |&[low, high]: &[f64; 2]| (low..=high).contains(&(row as f64));
            let first = landings.iter().position(is_met);
            let last = landings.iter().rposition(is_met);
            match first.zip(last) {
                Some((first, last)) => first..last + 1,
                None => {
                    let distance = |slice: &usize| (landings[*slice][0] - row as f64).abs();
                    let nearest = if distance(&0) < distance(&(self.depth - 1)) { 0 } else { self.depth - 1 };
                    nearest..nearest + 1
                }
            }
        };
        (0..self.rows).map(of_row).collect()
    }

    /// For each slice, the lowest and the highest row on which anything lands that is so near to it.
    fn landings(&self, beyond: f64) -> Vec<[f64; 2]> {
        // Along z, a corner's row is one straight line over another.
        let mut edges: Vec<[f64; 4]> = Vec::new();
        for matrix in self.views.iter().map(View::matrix) {
            for corner in self.corners(beyond).map(|corner| corner.extend(1.0)) {
                edges.push([
                    matrix.down.dot(corner),
                    matrix.down.z,
                    matrix.depth.dot(corner),
                    matrix.depth.z,
                ]);
            }
        }
        let of_slice = |slice: usize| {
            let mut extremes = [f64::MAX, f64::MIN];
            let ends = [-beyond, beyond].map(|by| self.first_z + slice as f64 + by);
            for &z in &ends[..if beyond == 0.0 { 1 } else { 2 }] {
                for [down, down_slope, depth, depth_slope] in &edges {
                    let row = (down + z * down_slope) / (depth + z * depth_slope).max(1e-9);
                    extremes = [extremes[0].min(row), extremes[1].max(row)];
                }
            }
            extremes
        };
        // The extremes are convex in z where the depth does not change with it, so a few slices bound the others.
        let is_upright = edges.iter().all(|edge| edge[3] == 0.0);
        let stride = if is_upright { 16 } else { 1 };
        let last = self.depth - 1;
        let known: Vec<_> = (0..=last.div_ceil(stride)).map(|index| of_slice(index * stride)).collect();
        let between = |slice: usize| {
            let share = (slice % stride) as f64 / stride as f64;
            let [before, after] = [slice / stride, slice.div_ceil(stride)].map(|index| known[index]);
            [0, 1].map(|end| before[end] + share * (after[end] - before[end]))
        };
        (0..self.depth).map(between).collect()
    }

    /// Why reconstruction cannot be quantitative for views that were given one by one, if so.
    pub fn departure_from_a_circle(&self) -> Option<String> {
        const MAX_SLANT_DEGREES: f64 = 5.0;
        let slant = |view: &View| view.start[1].normalize().z.abs().asin().to_degrees();
        let steepest = self.views.iter().map(slant).fold(0.0, f64::max);
        if steepest > MAX_SLANT_DEGREES {
            return Some(format!("the detector's rows slant by up to {steepest:.0}° against the slices"));
        }
        let heights = || self.views.iter().filter_map(|view| Some(view.source?.z));
        let rise = heights().fold(f64::MIN, f64::max) - heights().fold(f64::MAX, f64::min);
        let seen = self.rows as f64 / self.views[0].matrix().down.z.abs();
        (rise > seen / 4.0).then(|| format!("the source moves along the axis by {rise:.0} voxels"))
    }
}

/// The whole numbers from `low` to `high`, both rounded down, as far as they are below `count`. If none is, the
/// nearest that is.
fn within(low: f64, high: f64, count: usize) -> Range<usize> {
    let [first, last] = [low, high].map(|end| (end as usize).min(count - 1));
    first..last + 1
}
