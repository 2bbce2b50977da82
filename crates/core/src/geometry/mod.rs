//! Where each pixel of a slice lands on the detector, and how much each sample counts.

mod builder;
mod derived;
mod near_repeats;
mod redundancy;
mod row_weights;
mod view;
mod view_weights;
mod volume;
mod volume_builder;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

pub use builder::GeometryBuilder;
pub use derived::SolverGrid;
pub use row_weights::{Blend, RowWeights};
pub use view::{View, ViewMatrix};
pub use view_weights::Wedge;
pub use volume::VolumeGeometry;
pub use volume_builder::VolumeBuilder;

use self::builder::Rays;
use crate::{Error, Result, named_enum, padded_length};

named_enum! {
    /// Whose defaults apply. `docs/conventions.md` lists the differences.
    #[derive(Default)]
    pub enum Compat as "the compatibility mode" {
        /// Centred on the axis, edge padding, and quantitative for any arc and for half-tomo.
        #[default]
        Sinoray = "sinoray",
        /// The behaviour of nabu's `Backprojector`, quirks included.
        Nabu = "nabu",
    }
}

impl Compat {
    /// Whether nabu's quirks apply.
    pub(crate) fn is_nabu(self) -> bool {
        match self {
            Self::Sinoray => false,
            Self::Nabu => true,
        }
    }
}

named_enum! {
    /// What a reconstructed value is measured in.
    pub enum Unit as "the unit" {
        /// Attenuation per pixel length.
        PerPixel = "1/pixel",
        /// Attenuation per centimetre.
        PerCentimetre = "1/cm",
    }
}

/// `views` evenly spaced angles from 0 to `range`, which is included only with `endpoint`.
pub fn even_angles(views: usize, range: f64, endpoint: bool) -> Vec<f64> {
    let steps = if endpoint { views.saturating_sub(1).max(1) } else { views };
    (0..views).map(|view| range * view as f64 / steps as f64).collect()
}

/// From the axis, in a slice whose first pixel is at this x and y.
fn to_farthest_corner([rows, columns]: [usize; 2], [left, top]: [f64; 2]) -> f64 {
    let farthest = |first: f64, count: usize| first.abs().max((first + (count - 1) as f64).abs());
    farthest(left, columns).hypot(farthest(top, rows))
}

/// One view in fixed point: pixel `(x, y)` lands on bin `origin + x·dx + y·dy` of the extended
/// row. `cuda/backproject.cuh` has the same fields.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Ray {
    pub origin: i64,
    pub dx: i32,
    pub dy: i32,
    /// The view's row of the sinogram, or -1 for a row of zeros.
    pub row: i32,
    unused: i32,
}

impl Ray {
    pub const FRACTION_BITS: u32 = 30;
    pub const ONE: f64 = (1 << Self::FRACTION_BITS) as f64;

    pub fn at(&self, x: usize, y: usize) -> i64 {
        self.origin + x as i64 * i64::from(self.dx) + y as i64 * i64::from(self.dy)
    }

    /// The same direction, adding nothing.
    pub fn blank(mut self) -> Self {
        self.row = -1;
        self
    }
}

/// One view of a fan: a pixel lands on bin `axis + t / (1 − s / source_distance)` of the extended row.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct FanRay {
    pub cos: f64,
    pub sin: f64,
    pub axis: f64,
}

/// The circle outside which pixels are filled.
#[derive(Clone, Copy, Debug)]
struct Circle {
    /// Column and row of the centre.
    middle: [f64; 2],
    radius: f64,
    fill: f32,
}

/// A checked description of a scan and of the slices wanted from it.
///
/// A sinogram is `views × columns`. Pixel `(x, y)`, counted from the axis with `x` along a row
/// and `y` down the rows, lands on detector column `center + x·cos θ − y·sin θ`, unless the rays
/// form a [fan](GeometryBuilder::source_distance).
#[derive(Clone, Debug)]
pub struct Geometry {
    angles: Vec<f64>,
    shifts: Vec<f64>,
    center: f64,
    half_tomo: bool,
    rays: Rays,
    compat: Compat,
    slice_shape: [usize; 2],
    /// Where pixel (0, 0) lies from the axis, as x and y.
    corner: [f64; 2],
    circle: Option<Circle>,
    /// The side of a slice that holds the field of view, and the radius that every view covers.
    field_of_view: usize,
    covered_radius: f64,
    weights: RowWeights,
    largest_weight: f64,
    /// The largest view weight times the caller's scale.
    scale: f64,
    pixel_size_cm: Option<f64>,
    wedges: Vec<Wedge>,
    /// The arc that leaves none.
    needed_arc: f64,
    shares_near_repeats: bool,
}

impl Geometry {
    /// Starts from a half turn in even steps about the detector's middle.
    pub fn builder(views: usize, columns: usize) -> GeometryBuilder {
        GeometryBuilder::new(views, columns)
    }

    /// Views and detector columns.
    pub fn sinogram_shape(&self) -> [usize; 2] {
        self.weights.input_shape()
    }

    /// Rows and columns of a slice.
    pub fn slice_shape(&self) -> [usize; 2] {
        self.slice_shape
    }

    /// The angle of each view, in radians.
    pub fn angles(&self) -> &[f64] {
        &self.angles
    }

    /// The detector column of the rotation axis.
    pub fn center(&self) -> f64 {
        self.center
    }

    /// How far the axis lies from the centre in each view.
    pub fn axis_shifts(&self) -> &[f64] {
        &self.shifts
    }

    /// Whether the scan is a full turn with the axis near one edge.
    pub fn is_half_tomo(&self) -> bool {
        self.half_tomo
    }

    /// From the source to the axis, in pixels, if the rays spread from a circling source.
    pub fn source_distance(&self) -> Option<f64> {
        match self.rays {
            Rays::Fan(distance) | Rays::Cone(distance) => Some(distance),
            Rays::Parallel | Rays::Given(_) | Rays::Inclined(_) => None,
        }
    }

    /// Whose defaults apply.
    pub fn compat(&self) -> Compat {
        self.compat
    }

    /// The side of a pixel, if it is known.
    pub fn pixel_size_cm(&self) -> Option<f64> {
        self.pixel_size_cm
    }

    /// The unit of the reconstructed values.
    pub fn unit(&self) -> Unit {
        if self.pixel_size_cm.is_some() { Unit::PerCentimetre } else { Unit::PerPixel }
    }

    /// The ranges of directions that no view covers. Slices from such a scan have streaks and
    /// are not quantitative.
    pub fn missing_wedges(&self) -> &[Wedge] {
        &self.wedges
    }

    /// Whether any views share a weight although their directions differ.
    #[doc(hidden)]
    pub fn shares_near_repeats(&self) -> bool {
        self.shares_near_repeats
    }

    /// The FFT length that rows are padded to.
    pub fn padded_length(&self) -> usize {
        padded_length(self.weights.extended_columns)
    }
}

/// What the stages need.
#[doc(hidden)]
impl Geometry {
    pub fn row_weights(&self) -> &RowWeights {
        &self.weights
    }

    /// The factor on every sum, which leaves the view weights at most 1.
    pub fn gain(&self) -> f32 {
        (self.scale / self.pixel_size_cm.unwrap_or(1.0)) as f32
    }

    pub fn without_pixel_size(self) -> Self {
        Self { pixel_size_cm: None, ..self }
    }

    /// The arc that a complete scan covers, in radians.
    pub fn needed_arc(&self) -> f64 {
        self.needed_arc
    }

    /// Where pixel (0, 0) lies from the axis, as x and y.
    pub fn corner(&self) -> [f64; 2] {
        self.corner
    }

    pub fn is_parallel(&self) -> bool {
        matches!(self.rays, Rays::Parallel)
    }

    /// Refuses rays that are not parallel, for work that assumes so.
    pub fn check_parallel(&self, work: &str) -> Result<()> {
        if self.is_parallel() {
            return Ok(());
        }
        Err(Error::invalid(format!("the beam for {work}"), "parallel", "a fan, a cone or inclined"))
    }

    /// The source's distance and each view, if each slice has a fan of its own. The plane of a
    /// [`VolumeGeometry`] is refused, since it cannot be used by itself.
    pub fn fan(&self) -> Result<Option<(f64, Vec<FanRay>)>> {
        let ray = |(angle, shift): (&f64, &f64)| {
            let (sin, cos) = angle.sin_cos();
            FanRay { cos, sin, axis: self.center + shift + self.weights.extension as f64 }
        };
        match self.rays {
            Rays::Parallel => Ok(None),
            Rays::Fan(distance) => {
                Ok(Some((distance, self.angles.iter().zip(&self.shifts).map(ray).collect())))
            }
            _ => Err(Error::invalid("the geometry of single slices", "their own", "the plane of a volume")),
        }
    }

    /// How far from the axis the pixels reach that are not clipped, given that blocks of this side are made whole.
    pub fn reach(&self, block_side: usize) -> f64 {
        let to_corner = to_farthest_corner(self.slice_shape, self.corner);
        self.circle.map_or(to_corner, |circle| to_corner.min(circle.radius)) + 1.5 * block_side as f64
    }

    pub fn rays(&self) -> Vec<Ray> {
        let [x, y] = self.corner;
        let axis = self.center + self.weights.extension as f64;
        let fixed = |bins: f64| (bins * Ray::ONE).round();
        let ray = |(row, (angle, shift)): (usize, (&f64, &f64))| {
            let (sin, cos) = angle.sin_cos();
            let origin = fixed(axis + shift + x * cos - y * sin) as i64;
            Ray { origin, dx: fixed(cos) as i32, dy: fixed(-sin) as i32, row: row as i32, unused: 0 }
        };
        self.angles.iter().zip(&self.shifts).enumerate().map(ray).collect()
    }

    /// The fill value, and the columns of each row that lie inside the clip circle.
    pub fn clip(&self) -> Option<(f32, Vec<Range<usize>>)> {
        let Circle { middle: [x, y], radius, fill } = self.circle?;
        let [rows, columns] = self.slice_shape;
        let span = |row: usize| {
            let half_chord_squared = radius * radius - (row as f64 - y).powi(2);
            if radius < 0.0 || half_chord_squared < 0.0 {
                return 0..0;
            }
            let end = (((x + half_chord_squared.sqrt()).floor() + 1.0) as usize).min(columns);
            ((x - half_chord_squared.sqrt()).ceil() as usize).min(end)..end
        };
        Some((fill, (0..rows).map(span).collect()))
    }
}
