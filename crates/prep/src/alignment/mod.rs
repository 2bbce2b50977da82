//! Straightening projections: a tilt and the shifts of each view, undone in one resampling.

mod cpu;
mod cuda;

use std::ops::Range;
use std::sync::Arc;

use sinoray_core::limits::{MAX_COLUMNS, check_shape};
use sinoray_core::{Error, Result};

pub(crate) use self::cuda::CudaResampling;

/// A larger tilt calls for transposed frames.
const MAX_TILT_DEGREES: f64 = 45.0;
/// The interpolation reads this many samples either side of a position.
const REACH: usize = 3;

/// How the projections lie on the detector, where that is not as the geometry assumes. Lengths are in unbinned
/// pixels.
///
/// With `u` and `w` counted from the axis's column and the middle row, the straightened pixel is read at
/// `u·cos ρ + w·sin ρ` and `w·cos ρ − u·sin ρ`, plus its view's shifts. The interpolation is Keys's cubic of six
/// points, and beyond the detector its outermost pixels repeat.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Alignment {
    /// The rows and columns of the whole detector.
    frame_shape: [usize; 2],
    tilt_degrees: f64,
    center: f64,
    shifts: Option<Arc<[[f64; 2]]>>,
    /// The detector row that the reference frames begin with.
    first_row: usize,
}

impl Alignment {
    /// No tilt and no shifts, on a detector of this size.
    pub fn new(rows: usize, columns: usize) -> Self {
        let center = (columns as f64 - 1.0) / 2.0;
        Self { frame_shape: [rows, columns], tilt_degrees: 0.0, center, shifts: None, first_row: 0 }
    }

    /// The lean of the axis, positive where it moves to higher columns in later rows.
    pub fn tilt(self, degrees: f64) -> Self {
        Self { tilt_degrees: degrees, ..self }
    }

    /// The column of the axis at the middle row, about which a tilt is undone. By default it is the middle one.
    pub fn center(self, column: f64) -> Self {
        Self { center: column, ..self }
    }

    /// For each view, how far its image lies towards higher columns, and towards higher rows.
    pub fn shifts(self, shifts: impl IntoIterator<Item = [f64; 2]>) -> Self {
        Self { shifts: Some(shifts.into_iter().collect()), ..self }
    }

    /// For a part of the detector that begins at this row, which must be the first of a bin.
    #[doc(hidden)]
    pub fn starting_at(self, first_row: usize) -> Self {
        Self { first_row, ..self }
    }

    /// Returns the tilt, if it can be undone.
    #[doc(hidden)]
    pub fn check_tilt(degrees: f64) -> Result<f64> {
        if degrees.abs() <= MAX_TILT_DEGREES {
            Ok(degrees)
        } else {
            Err(Error::invalid("the tilt", format!("within ±{MAX_TILT_DEGREES}°"), degrees))
        }
    }

    /// Refuses raw sinograms of so many views and columns, if it does not suit them.
    #[doc(hidden)]
    pub fn check(&self, views: usize, columns: usize) -> Result<()> {
        check_shape("the columns of the alignment", &[columns], &[self.frame_shape[1]])?;
        Self::check_tilt(self.tilt_degrees)?;
        let is_near = |length: f64| length.abs() <= 2.0 * MAX_COLUMNS as f64;
        if !is_near(self.center) {
            return Err(Error::invalid("the centre of the tilt", "near the detector", self.center));
        }
        let Some(shifts) = &self.shifts else { return Ok(()) };
        check_shape("the shifts", &[views, 2], &[shifts.len(), 2])?;
        for (view, &[across, down]) in shifts.iter().enumerate() {
            if !(across.abs() < columns as f64 && is_near(down)) {
                let expected = "finite pixels that leave the image on the detector";
                let received = format!("{across}, {down}");
                return Err(Error::invalid(format!("the shifts of view {view}"), expected, received));
            }
        }
        Ok(())
    }

    pub(crate) fn for_views(self, views: &[usize]) -> Self {
        // A view without shifts leaves the list short, which `check` refuses.
        let picked = |all: Arc<[_]>| views.iter().filter_map(|&view| all.get(view).copied()).collect();
        Self { shifts: self.shifts.map(picked), ..self }
    }

    /// Binned rows either side that a straightened row is read from.
    pub(crate) fn margin(&self, bin: usize) -> usize {
        let [rows, columns] = self.frame_shape;
        let (sin, cos) = self.tilt_degrees.to_radians().sin_cos();
        let farthest_column = self.center.abs().max((columns as f64 - 1.0 - self.center).abs());
        let shifts = self.shifts.iter().flat_map(|shifts| shifts.iter());
        let largest_shift = shifts.map(|[_, down]| down.abs()).fold(0.0, f64::max);
        let distance = farthest_column * sin.abs() + rows as f64 / 2.0 * (1.0 - cos) + largest_shift;
        if distance == 0.0 {
            return 0;
        }
        ((distance / bin as f64).ceil().min(rows as f64) as usize + REACH).min(rows)
    }

    /// The rows behind the `wanted` ones, among so many binned rows.
    pub(crate) fn source_rows(&self, bin: usize, wanted: &Range<usize>, rows: usize) -> Range<usize> {
        let margin = self.margin(bin);
        wanted.start.saturating_sub(margin)..rows.min(wanted.end + margin)
    }

    /// The same in binned pixels, as the kernels take it.
    pub(crate) fn resampling(&self, bin: usize, views: usize) -> Resampling {
        let (sin, cos) = self.tilt_degrees.to_radians().sin_cos();
        let binned = |position: f64| ((position + 0.5) / bin as f64 - 0.5) as f32;
        let mapping = Mapping {
            cos_less_one: (cos - 1.0) as f32,
            sin: sin as f32,
            axis_column: binned(self.center),
            middle_row: binned((self.frame_shape[0] as f64 - 1.0) / 2.0),
        };
        let shifts = match &self.shifts {
            Some(shifts) => shifts.iter().map(|shift| shift.map(|by| (by / bin as f64) as f32)).collect(),
            None => vec![[0.0; 2]; views],
        };
        Resampling { mapping, shifts, bin, first_row: self.first_row }
    }
}

/// `Mapping` of `cuda/resample.cu`. A pixel's displacement is found apart from its position, so that it is
/// as precise in every row and the same in every batch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Mapping {
    cos_less_one: f32,
    sin: f32,
    axis_column: f32,
    middle_row: f32,
}

pub(crate) struct Resampling {
    mapping: Mapping,
    shifts: Vec<[f32; 2]>,
    bin: usize,
    first_row: usize,
}

/// The rows of one call, numbered among the binned rows of its raw sinograms.
pub(crate) struct ResampledRows {
    /// The row of the reference frames that the raw sinograms begin with.
    pub first_raw_row: usize,
    pub source: Range<usize>,
    pub wanted: Range<usize>,
}

impl Resampling {
    /// The row of the binned detector that the source begins with.
    fn first_source_row(&self, rows: &ResampledRows) -> usize {
        (self.first_row + rows.first_raw_row) / self.bin + rows.source.start
    }
}
