//! Where the pixels of a block land in a view, and the line that they read there.
//!
//! The kernels for one slice and for a stack both take these from here, and both add a run of views as
//! `sum += slope × abscissa + intercept`. So they round alike, and a slice does not depend on its batch.

use bytemuck::{Pod, cast};
use sinoray_core::Ray;

use super::simd::{Lanes, Simd};

/// Pixels along a block: a multiple of every kernel's tile.
pub const SIDE: usize = 48;
/// The views that are summed in registers, before they are added to a block's sums.
pub const VIEWS: usize = 32;
/// A block spans under 67 bins, and so meets at most this many intervals between bins.
pub const INTERVALS: usize = 68;

/// Positions are fixed point, with the fraction where an `f32` has its mantissa.
pub const FRACTION_BITS: u32 = 23;
/// Every position has the bits of `2f32` added. This mask then clears its interval, and leaves an `f32`
/// of `2 + 2 × fraction`: the abscissa. That is one instruction, where a true fraction takes three.
pub const ABSCISSA_MASK: i32 = TWO | ((1 << FRACTION_BITS) - 1);
const TWO: i32 = 2f32.to_bits() as i32;

/// The interval that a position lies in, counted from the block's first. It is under 128.
#[inline(always)]
pub fn interval(position: i32) -> i32 {
    (position >> FRACTION_BITS) & 127
}

/// The intercepts and the slopes of the lines that are `left` at abscissa 2 and `right` at 4.
#[inline(always)]
pub fn lines(simd: impl Simd, left: &Lanes, right: &Lanes) -> [Lanes; 2] {
    let left = cast(*left);
    let rise = simd.sub(cast(*right), left);
    [cast(simd.sub(left, rise)), cast(simd.mul(rise, 0.5))]
}

/// How a block lands in one view.
#[derive(Clone, Copy)]
pub struct Landing {
    /// The bin that begins the block's first interval. It may be off the detector.
    pub first_bin: i64,
    pub intervals: usize,
    /// The position of the block's first pixel, and the steps to the right and down.
    pub origin: i32,
    pub dx: i32,
    pub dy: i32,
}

impl Landing {
    #[inline(always)]
    pub fn new(ray: &Ray, left: usize, top: usize) -> Self {
        let dropped_bits = Ray::FRACTION_BITS - FRACTION_BITS;
        let rounded = |fixed: i64| (fixed + (1 << (dropped_bits - 1))) >> dropped_bits;
        let dx = rounded(ray.dx.into());
        let dy = rounded(ray.dy.into());
        // The rounding of the steps adds up least if they start from the middle.
        let half = SIDE / 2;
        let corner = rounded(ray.at(left + half, top + half)) - half as i64 * (dx + dy);
        let last = SIDE as i64 - 1;
        let first_bin = (corner + last * (dx.min(0) + dy.min(0))) >> FRACTION_BITS;
        let last_bin = (corner + last * (dx.max(0) + dy.max(0))) >> FRACTION_BITS;
        Self {
            first_bin,
            intervals: (last_bin - first_bin + 1) as usize,
            origin: TWO + (corner - (first_bin << FRACTION_BITS)) as i32,
            dx: dx as i32,
            dy: dy as i32,
        }
    }
}

/// The positions of a block in a run of views, with the views side by side so that they vectorise.
#[derive(Default)]
pub struct Run {
    origin: [i32; VIEWS],
    pub dx: [i32; VIEWS],
    pub dy: [i32; VIEWS],
}

impl Run {
    #[inline(always)]
    pub fn set(&mut self, view: usize, landing: &Landing) {
        self.origin[view] = landing.origin;
        self.dx[view] = landing.dx;
        self.dy[view] = landing.dy;
    }

    /// Where a pixel of the block lands in each view.
    #[inline(always)]
    pub fn positions(&self, x: usize, y: usize) -> [i32; VIEWS] {
        let mut positions = self.origin;
        for (view, position) in positions.iter_mut().enumerate() {
            *position += x as i32 * self.dx[view] + y as i32 * self.dy[view];
        }
        positions
    }

    /// How far each of a tile's pixels lands from its corner, row after row.
    #[inline(always)]
    pub fn offsets<const PIXELS: usize>(&self, view: usize, width: usize) -> [i32; PIXELS] {
        std::array::from_fn(|at| (at % width) as i32 * self.dx[view] + (at / width) as i32 * self.dy[view])
    }
}

/// The bins of a row from `first` on, as many as `spare` holds. Those past an end of the row are zero, so the
/// kernels have no edge cases. `spare` is used only then.
#[inline(always)]
pub fn bins_from<'a, T: Pod>(row: &'a [T], first: i64, spare: &'a mut [T]) -> &'a [T] {
    let end = first + spare.len() as i64;
    if first >= 0 && end <= row.len() as i64 {
        return &row[first as usize..end as usize];
    }
    spare.fill(T::zeroed());
    let [start, end] = [first, end].map(|bin| bin.clamp(0, row.len() as i64));
    if start < end {
        spare[(start - first) as usize..(end - first) as usize]
            .copy_from_slice(&row[start as usize..end as usize]);
    }
    spare
}

/// The corners of the tiles of one size that cover the wanted part of a block. Sizes are width, then height.
#[inline(always)]
pub fn tiles(wanted: [usize; 2], tile: [usize; 2]) -> impl Iterator<Item = (usize, usize)> {
    (0..wanted[1]).step_by(tile[1]).flat_map(move |y| (0..wanted[0]).step_by(tile[0]).map(move |x| (x, y)))
}

/// A block of pixels, and the views that are to be added to it.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub rays: &'a [Ray],
    /// Begins with the first view of the block's slice, or of its interleaved slices.
    pub rows: &'a [f32],
    /// The floats from one view to the next, and the bins in a view.
    pub view_stride: usize,
    pub columns: usize,
    pub left: usize,
    pub top: usize,
    /// The width and height of the part that is wanted.
    pub wanted: [usize; 2],
}

impl<'a> Block<'a> {
    /// The bins of one view: `f32` for one slice, and [`Lanes`] for a stack.
    #[inline(always)]
    pub fn row<T: Pod>(&self, ray: &Ray) -> &'a [T] {
        let floats = self.columns * size_of::<T>() / size_of::<f32>();
        bytemuck::cast_slice(&self.rows[ray.row as usize * self.view_stride..][..floats])
    }

    /// The bins on the detector that it meets in one view.
    #[inline(always)]
    pub fn bins_met<T: Pod>(&self, ray: &Ray) -> &'a [T] {
        let Landing { first_bin, intervals, .. } = Landing::new(ray, self.left, self.top);
        let on_detector = |bin: i64| bin.clamp(0, self.columns as i64) as usize;
        &self.row(ray)[on_detector(first_bin)..on_detector(first_bin + intervals as i64 + 1)]
    }
}
