//! The Fourier slice theorem: the spectrum of a view is a line through the spectrum of the slice.
//!
//! A row is taken as periodic, with enough zeros that its copies miss the slice. Backprojecting it
//! is then a sum of plane waves, which is an adjoint NUFFT, and projecting is the adjoint of that.

use std::f64::consts::PI;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use sinoray_core::limits::check_count;
use sinoray_core::{Geometry, Ray, Result, memory};

use crate::gridding::{Gridding, MAX_SAMPLES, Position, fast_length, grid_shape, position};
use crate::window::KaiserBessel;

/// The frequencies, in cycles a column, between which the interpolation fades out. A sharp end at the
/// Nyquist frequency would ring, by 4% inside a disc.
const TAPER: [f64; 2] = [0.45, 0.55];
/// The columns over which that interpolation dies away.
const REACH: f64 = 32.0;
const WINDOW_WIDTH: usize = 5;
/// What lies around a slice of under half the detector's width is aliased into it, and may be far brighter.
const WINDOW_WIDTH_OF_A_PART: usize = 6;
const OVERSAMPLING: f64 = 1.5;

/// One view. `cuda/lines.cu` has the same fields.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Line {
    /// Where the slice's middle pixel lands, counted from `first`, in 2⁻⁶⁴ periods.
    pub middle: u64,
    /// The columns that the slice can see.
    pub first: u32,
    pub count: u32,
}

pub(crate) struct Lines {
    /// The period of a row, and its columns.
    pub length: usize,
    pub columns: usize,
    pub views: Vec<Line>,
    /// The interpolation's response at each frequency from 0 up, divided by `length`. The negative
    /// frequencies mirror it.
    pub response: Vec<f32>,
    pub gridding: Gridding,
}

/// Linear interpolation, as in direct backprojection, without its aliases.
fn interpolation(frequency: f64) -> f64 {
    let sinc = if frequency == 0.0 { 1.0 } else { (PI * frequency).sin() / (PI * frequency) };
    let taper = ((frequency - TAPER[0]) / (TAPER[1] - TAPER[0])).clamp(0.0, 1.0);
    sinc * sinc * (0.5 + 0.5 * (PI * taper).cos())
}

/// Where pixel `(x, y)` lands in a row that lacks the first `skipped` columns of the extended one.
fn landing(ray: &Ray, x: usize, y: usize, skipped: usize) -> f64 {
    ray.at(x, y) as f64 / Ray::ONE - skipped as f64
}

/// The part of one view's row that reaches the slice.
struct Shadow {
    columns: Range<usize>,
    /// The shortest period at which the copies of those columns miss the slice.
    min_period: usize,
}

impl Shadow {
    fn new(ray: &Ray, [height, width]: [usize; 2], columns: usize, skipped: usize) -> Self {
        let corners = [(0, 0), (0, height - 1), (width - 1, 0), (width - 1, height - 1)];
        let landings = corners.map(|(x, y)| landing(ray, x, y, skipped));
        let low = landings.into_iter().fold(f64::MAX, f64::min) - REACH;
        let high = landings.into_iter().fold(f64::MIN, f64::max) + REACH;
        let seen = (low as usize).min(columns)..(high.ceil() as usize).min(columns);
        let period = (high - seen.start as f64).max(seen.end as f64 - low).ceil() as usize;
        let min_period = if seen.is_empty() { 0 } else { period.max(seen.len()) };
        Self { columns: seen, min_period }
    }
}

/// Where each view's frequencies, from `-highest` to `highest` cycles in `length`, lie in the slice's
/// spectrum.
fn positions(rays: &[Ray], length: usize, highest: usize) -> Result<Vec<Position>> {
    let frequencies = 2 * highest + 1;
    check_count("frequencies in all views of the Fourier method", rays.len() * frequencies, MAX_SAMPLES)?;
    let mut positions = memory::zeros(rays.len() * frequencies)?;
    positions.par_chunks_mut(frequencies).zip(rays).for_each(|(line, ray)| {
        let step = [ray.dy, ray.dx].map(|step| f64::from(step) / (Ray::ONE * length as f64));
        for (place, k) in line.iter_mut().zip(-(highest as i32)..) {
            *place = position(step.map(|step| step * f64::from(k)));
        }
    });
    Ok(positions)
}

/// The sizes of a plan's tables, which are known before they are made.
pub(crate) struct TableSizes {
    /// The frequencies of all views.
    pub samples: usize,
    pub grid: [usize; 2],
}

/// The part of the extended rows that is transformed.
#[derive(Clone, Copy)]
pub(crate) struct RowPart {
    columns: usize,
    skipped: usize,
}

impl RowPart {
    /// Filtered rows, with their half-tomo extension.
    pub fn for_backprojection(geometry: &Geometry) -> Self {
        Self { columns: geometry.row_weights().extended_columns, skipped: 0 }
    }

    /// The detector's own rows.
    pub fn for_projection(geometry: &Geometry) -> Self {
        Self { columns: geometry.sinogram_shape()[1], skipped: geometry.row_weights().extension }
    }

    fn period(self, rays: &[Ray], image: [usize; 2]) -> usize {
        let min_period = |ray: &Ray| Shadow::new(ray, image, self.columns, self.skipped).min_period;
        fast_length(rays.iter().map(min_period).max().expect("a geometry has views"))
    }

    pub fn table_sizes(self, geometry: &Geometry) -> TableSizes {
        let rays = geometry.rays();
        let image = geometry.slice_shape();
        let frequencies = 2 * highest_frequency(self.period(&rays, image)) + 1;
        TableSizes { samples: rays.len() * frequencies, grid: grid_shape(image, OVERSAMPLING) }
    }
}

/// In cycles a period.
fn highest_frequency(period: usize) -> usize {
    (TAPER[1] * period as f64) as usize
}

impl Lines {
    pub fn for_backprojection(geometry: &Geometry) -> Result<Self> {
        Self::new(geometry, RowPart::for_backprojection(geometry))
    }

    pub fn for_projection(geometry: &Geometry) -> Result<Self> {
        Self::new(geometry, RowPart::for_projection(geometry))
    }

    fn new(geometry: &Geometry, part: RowPart) -> Result<Self> {
        geometry.check_parallel("gridding")?;
        let RowPart { columns, skipped } = part;
        let rays = geometry.rays();
        let image @ [height, width] = geometry.slice_shape();
        let shadow = |ray: &Ray| Shadow::new(ray, image, columns, skipped);
        let length = part.period(&rays, image);
        let line = |ray: &Ray| {
            let seen = shadow(ray).columns;
            let middle = (landing(ray, width / 2, height / 2, skipped) - seen.start as f64) / length as f64;
            Line {
                middle: (middle * 2f64.powi(64)) as i128 as u64,
                first: seen.start as u32,
                count: seen.len() as u32,
            }
        };
        let highest = highest_frequency(length);
        let response =
            (0..=highest).map(|k| (interpolation(k as f64 / length as f64) / length as f64) as f32).collect();

        let positions = positions(&rays, length, highest)?;
        let is_part = 2 * height.min(width) < geometry.sinogram_shape()[1];
        let window =
            KaiserBessel::new(if is_part { WINDOW_WIDTH_OF_A_PART } else { WINDOW_WIDTH }, OVERSAMPLING);
        let gridding = Gridding::new(image, window, positions)?;
        Ok(Self { length, columns, views: rays.iter().map(line).collect(), response, gridding })
    }

    /// The samples of one view.
    pub fn frequencies(&self) -> usize {
        2 * self.response.len() - 1
    }
}
