use std::f64::consts::{PI, TAU};
use std::ops::Range;

use super::redundancy::{self, Fan};
use super::volume_builder::LEAST_DEPTH;
use super::{Circle, Compat, Geometry, RowWeights, even_angles, to_farthest_corner, view_weights};
use crate::limits::{
    MAX_COLUMNS, MAX_OFFSET, MAX_SLICE_SIDE, MAX_SOURCE_DISTANCE, MAX_VIEWS, check_count, within,
};
use crate::{Error, Result};

/// How the rays of a view run. All but the first two belong to a volume.
#[derive(Clone, Debug, Default)]
pub(super) enum Rays {
    #[default]
    Parallel,
    /// From a source at this distance.
    Fan(f64),
    Cone(f64),
    /// A cone that is given view by view.
    Given(Vec<Fan>),
    /// Parallel, at so many radians to the slices.
    Inclined(f64),
}

/// Collects the parts of a [`Geometry`]. Nothing is checked before [`build`](Self::build).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GeometryBuilder {
    views: usize,
    columns: usize,
    angles: Option<Vec<f64>>,
    center: Option<f64>,
    shifts: Option<Vec<f64>>,
    half_tomo: bool,
    rays: Rays,
    compat: Compat,
    slice_shape: Option<[usize; 2]>,
    region: Option<[Range<usize>; 2]>,
    centered: Option<bool>,
    fill: Option<f32>,
    scale: Option<f64>,
    pixel_size_cm: Option<f64>,
}

impl GeometryBuilder {
    pub(super) fn new(views: usize, columns: usize) -> Self {
        Self { views, columns, ..Self::default() }
    }

    /// One angle for each view, in radians and in any order. The default is a half turn without
    /// its end point, for a beam that is not parallel a full turn, and for half-tomo a full turn with its end.
    pub fn angles(self, radians: impl IntoIterator<Item = f64>) -> Self {
        // Taking one too many lets `build` refuse an endless iterator, which would otherwise fill the memory.
        Self { angles: Some(radians.into_iter().take(MAX_VIEWS + 1).collect()), ..self }
    }

    /// [`angles`](Self::angles) in degrees.
    pub fn angles_degrees(self, degrees: impl IntoIterator<Item = f64>) -> Self {
        self.angles(degrees.into_iter().map(f64::to_radians))
    }

    /// The detector column of the rotation axis, the middle of the first column being 0. The
    /// default is `(columns − 1) / 2`.
    pub fn center(self, column: f64) -> Self {
        Self { center: Some(column), ..self }
    }

    /// How far the axis lies from the centre in each view, in pixels.
    pub fn axis_shifts(self, pixels: impl IntoIterator<Item = f64>) -> Self {
        Self { shifts: Some(pixels.into_iter().take(MAX_VIEWS + 1).collect()), ..self }
    }

    /// Marks a full turn with the axis near either edge. It needs a centre, and widens the slice.
    pub fn half_tomo(self, half_tomo: bool) -> Self {
        Self { half_tomo, ..self }
    }

    /// Makes each view a fan onto a flat detector, from a source at `s = x·sin θ + y·cos θ` of so many pixels.
    /// A pixel then lands `distance / (distance − s)` times as far from the centre. Less than a full turn gets
    /// Parker's weights.
    pub fn source_distance(self, pixels: f64) -> Self {
        self.rays(Rays::Fan(pixels))
    }

    pub(super) fn rays(self, rays: Rays) -> Self {
        Self { rays, ..self }
    }

    pub(super) fn sinogram_shape(&self) -> [usize; 2] {
        [self.views, self.columns]
    }

    /// Chooses whose defaults apply, to the filter too.
    pub fn compat(self, compat: Compat) -> Self {
        Self { compat, ..self }
    }

    /// The size of the whole slice. The default is a square as wide as the field of view.
    pub fn slice_shape(self, rows: usize, columns: usize) -> Self {
        Self { slice_shape: Some([rows, columns]), ..self }
    }

    /// Reconstructs only these rows and columns of the whole slice.
    pub fn region(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { region: Some([rows, columns]), ..self }
    }

    /// Puts the axis in the middle of the slice, or else on pixel `(center, center)`. The default
    /// is the middle, except under [`Compat::Nabu`].
    pub fn centered(self, centered: bool) -> Self {
        Self { centered: Some(centered), ..self }
    }

    /// Gives `fill` to the pixels outside the largest circle that the scan covers.
    pub fn clip_circle(self, fill: f32) -> Self {
        Self { fill: Some(fill), ..self }
    }

    /// Multiplies every value.
    pub fn scale(self, factor: f64) -> Self {
        Self { scale: Some(factor), ..self }
    }

    /// The side of a pixel, which gives values per centimetre.
    pub fn pixel_size_cm(self, size: f64) -> Self {
        Self { pixel_size_cm: Some(size), ..self }
    }

    /// Checks the parts and works out the grid and the weights.
    pub fn build(mut self) -> Result<Geometry> {
        let Self { views, columns, half_tomo, .. } = self;
        let nabu = self.compat.is_nabu();
        check_count("views", views, MAX_VIEWS)?;
        check_count("detector columns", columns, MAX_COLUMNS)?;
        let is_parallel = matches!(self.rays, Rays::Parallel);
        if nabu && !is_parallel {
            return Err(Error::invalid("the beam of nabu's Backprojector", "parallel", "not"));
        }
        let period = if half_tomo || !is_parallel { TAU } else { PI };
        let angles = self.angles.take().unwrap_or_else(|| even_angles(views, period, half_tomo));
        check_each("angles", "angle", &angles, views, 1e12)?;
        let shifts = self.shifts.take().unwrap_or_else(|| vec![0.0; views]);
        check_each("axis shifts", "axis shift", &shifts, views, MAX_OFFSET)?;
        let center = match self.center {
            Some(center) => center,
            None if half_tomo => {
                return Err(Error::invalid("the centre of a half-tomo scan", "given", "missing"));
            }
            None => (columns - 1) as f64 / 2.0,
        };
        check_within("the centre", center, MAX_OFFSET)?;
        let scale = match self.scale {
            // nabu takes a scale of zero to mean that none was given.
            Some(factor) if nabu && factor == 0.0 => 1.0,
            Some(factor) => factor,
            None => 1.0,
        };
        check_within("the scale", scale, 1e20)?;
        if let Some(size) = self.pixel_size_cm {
            crate::limits::check_pixel_size(size)?;
        }

        let axes: Vec<f64> = shifts.iter().map(|shift| center + shift).collect();
        let fans = self.fans(&axes)?;
        let half_angle = |fan: &Fan| self.covered(fan.half_angles(columns));
        let narrowest = fans.iter().map(half_angle).fold(f64::MAX, f64::min);
        let (coverage, gaps, needed_arc) = match self.rays {
            Rays::Inclined(inclination) if inclination != 0.0 && half_tomo => {
                return Err(Error::invalid(
                    "a laminography scan",
                    "centred, since opposite views differ",
                    "half-tomo",
                ));
            }
            Rays::Inclined(inclination) if inclination != 0.0 => {
                (redundancy::of_inclined(&angles, inclination), None, TAU)
            }
            _ if half_tomo => (view_weights::by_coverage(&angles, TAU), None, TAU),
            _ if fans.is_empty() => (view_weights::by_coverage(&angles, PI), None, PI),
            _ => {
                let (coverage, gaps) = redundancy::of_fans(&angles, narrowest);
                (coverage, gaps, PI + 2.0 * narrowest)
            }
        };
        let by_view =
            if nabu { vec![view_weights::nabu(&angles, half_tomo); views] } else { coverage.weights };
        let largest = by_view.iter().copied().fold(0.0, f64::max);
        let mut weights = RowWeights::unit(views, columns)?;
        weights.views = by_view.iter().map(|weight| (weight / largest) as f32).collect();
        // In a cone, the cosine depends on the row too, and is applied with it.
        let has_cosine = matches!(self.rays, Rays::Fan(_));
        if has_cosine || gaps.is_some() {
            let differs_by_view = gaps.is_some() || shifts.iter().any(|&shift| shift != 0.0);
            weights.weigh_samples(differs_by_view, |view, column| {
                let gamma = fans[view].angle(column as f64);
                let cosine = if has_cosine { gamma.cos() } else { 1.0 };
                cosine * gaps.as_ref().map_or(1.0, |gaps| gaps.weight(angles[view], gamma))
            })?;
        }
        // Half-tomo sees this many columns from both sides.
        let overlap = (2.0 * center.min((columns - 1) as f64 - center)).trunc();
        if half_tomo && nabu {
            weights.ramp_after_filtering(center, overlap)?;
        } else if half_tomo {
            weights.blend_before_filtering(center, &axes)?;
        }

        let side = if half_tomo { (2.0 * columns as f64 - overlap) as usize } else { columns };
        let (slice_shape, corner) = self.grid(side, center)?;
        self.check_source(slice_shape, corner)?;
        let covered_radius = self.covered_radius(&axes, &fans);
        let circle = self.fill.map(|fill| self.circle(fill, slice_shape, corner, covered_radius));
        Ok(Geometry {
            angles,
            shifts,
            center,
            half_tomo,
            rays: self.rays,
            compat: self.compat,
            slice_shape,
            corner,
            circle,
            field_of_view: side,
            covered_radius,
            weights,
            largest_weight: largest,
            scale: largest * scale,
            pixel_size_cm: self.pixel_size_cm,
            wedges: coverage.wedges,
            needed_arc,
            shares_near_repeats: coverage.shares_near_repeats && !nabu,
        })
    }

    /// The circle of this radius about the axis. nabu's is the one that fits the slice.
    fn circle(&self, fill: f32, [rows, columns]: [usize; 2], corner: [f64; 2], radius: f64) -> Circle {
        if self.compat.is_nabu() {
            let middle = [columns, rows].map(|length| (length - 1) as f64 / 2.0);
            return Circle { middle, radius: (rows.min(columns) / 2) as f64, fill };
        }
        Circle { middle: corner.map(|at| -at), radius, fill }
    }

    /// That of each view, given the axis in each. Parallel rays have none.
    fn fans(&self, axes: &[f64]) -> Result<Vec<Fan>> {
        match self.rays {
            Rays::Parallel | Rays::Inclined(_) => Ok(Vec::new()),
            Rays::Given(ref fans) => Ok(fans.clone()),
            Rays::Fan(distance) | Rays::Cone(distance) => {
                within("the source's distance in pixels", distance, 1.0..=MAX_SOURCE_DISTANCE)?;
                Ok(axes.iter().map(|&axis| Fan::about(axis, distance)).collect())
            }
        }
    }

    fn check_source(&self, slice_shape: [usize; 2], corner: [f64; 2]) -> Result<()> {
        let (Rays::Fan(distance) | Rays::Cone(distance)) = self.rays else { return Ok(()) };
        let least = (to_farthest_corner(slice_shape, corner) / (1.0 - LEAST_DEPTH)).ceil();
        if distance >= least {
            return Ok(());
        }
        let expected = format!("at least {least} pixels, to lie beyond the corners of a slice");
        Err(Error::invalid("the source's distance", expected, format!("{distance:.1}")))
    }

    /// Of the reach to both edges of the detector, the one within which a turn sees everything.
    fn covered(&self, [left, right]: [f64; 2]) -> f64 {
        if self.half_tomo { left.max(right) } else { left.min(right) }
    }

    /// That of the largest circle that every view covers, given the axis and any fan in each.
    fn covered_radius(&self, axes: &[f64], fans: &[Fan]) -> f64 {
        let of_axis = |axis: &f64| self.covered([axis + 0.5, self.columns as f64 - 0.5 - axis]);
        let of_fan = |fan: &Fan| fan.distance * self.covered(fan.half_angles(self.columns)).sin();
        let least = fans.iter().map(of_fan).reduce(f64::min);
        least.unwrap_or_else(|| axes.iter().map(of_axis).fold(f64::MAX, f64::min))
    }

    /// The output's rows and columns, and the x and y of its first pixel.
    fn grid(&self, side: usize, center: f64) -> Result<([usize; 2], [f64; 2])> {
        let nabu = self.compat.is_nabu();
        if nabu && self.slice_shape.is_some() && self.region.is_some() {
            return Err(Error::invalid("nabu's output grid", "a slice shape or a region", "both"));
        }
        let whole = self.slice_shape.unwrap_or([side; 2]);
        let mut shape = [0; 2];
        let mut corner = [0.0; 2];
        for (axis, what) in ["rows of a slice", "columns of a slice"].into_iter().enumerate() {
            check_count(what, whole[axis], MAX_SLICE_SIDE)?;
            let mut part = self.region.as_ref().map_or(0..whole[axis], |region| region[axis].clone());
            if nabu {
                part.end = part.end.min(whole[axis]);
            }
            if part.is_empty() || part.end > whole[axis] {
                let expected = format!("a range within 0..{} that is not empty", whole[axis]);
                return Err(Error::invalid(
                    format!("the region's {}", ["rows", "columns"][axis]),
                    expected,
                    format!("{part:?}"),
                ));
            }
            shape[axis] = part.len();
            corner[1 - axis] = match self.centered.unwrap_or(!nabu) {
                false => part.start as f64 - center,
                true if nabu => -((part.len() - 1) as f64) / 2.0,
                true => part.start as f64 - (whole[axis] - 1) as f64 / 2.0,
            };
        }
        Ok((shape, corner))
    }
}

pub(super) fn check_within(what: impl std::fmt::Display, value: f64, limit: f64) -> Result<()> {
    if value.abs() <= limit {
        Ok(())
    } else {
        Err(Error::invalid(what, format!("finite and within ±{limit:e}"), value))
    }
}

fn check_each(plural: &'static str, singular: &str, values: &[f64], views: usize, limit: f64) -> Result<()> {
    if values.len() != views {
        return Err(Error::Count { what: plural, expected: views, received: values.len() });
    }
    for (view, &value) in values.iter().enumerate() {
        check_within(format_args!("{singular} {view}"), value, limit)?;
    }
    Ok(())
}
