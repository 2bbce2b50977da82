//! The lines across the axis along which views are compared, and their samples under a pose.

use ndarray::{Array2, ArrayView2, Axis};

use super::{Level, Pose};
use crate::survey::Survey;

/// A line that holds the whole sample is this much longer, since polynomials swing fastest at their ends.
const OVERHANG: f64 = 1.12;
/// A sample that leaves the field is taken to be this many times as wide.
const BEYOND_THE_FIELD: f64 = 1.7;
const MIN_SAMPLES: usize = 10;
/// So many neighbouring columns share the weights of their rows, which are tabulated at so many fractions of a row.
const SHARING: usize = 4;
const PHASES: usize = 16;

/// Each line costs in proportion to the views.
pub fn max_lines(views: usize) -> usize {
    if views > 1000 { 16 } else { 24 }
}

/// What a line sees of the sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cover {
    /// All of it, in every view.
    Whole,
    /// A part about the axis.
    Middle,
    /// The long side of a half acquisition.
    Side,
}

/// A row of the straightened frames. Lengths are in unbinned pixels.
#[derive(Clone, Debug)]
pub struct Line {
    /// From the middle row.
    pub height: f64,
    /// The survey's row, if that is no image.
    row: Option<usize>,
    /// From the axis to the line's middle.
    offset: f64,
    pub samples: usize,
    pub step: f64,
    pub cover: Cover,
    /// How far from the axis the sample is taken to reach.
    pub radius: f64,
}

/// Each is `views × samples`.
pub struct Samples {
    pub values: Array2<f32>,
    /// The slopes, per unbinned pixel.
    pub across: Array2<f32>,
    pub down: Array2<f32>,
}

/// Lines that stay on the survey in every view.
pub fn choose(survey: &Survey, pose: &Pose, level: Level, is_full_turn: bool) -> Vec<Line> {
    let largest = |axis: usize| pose.shifts.iter().map(|shift| shift[axis].abs()).fold(0.0, f64::max);
    let sin = pose.tilt.sin();
    let [top, bottom] = survey.height_range();
    let axis_at = |height: f64| pose.center + height * sin;
    let radius_at = |height: f64| match &survey.extent.air {
        [Some(left), Some(right)] => {
            (axis_at(height) - left.end as f64).max(right.start as f64 - axis_at(height))
        }
        _ => (axis_at(height) - survey.first_column).max(survey.last_column() - axis_at(height)),
    };
    // The shadow is widest at one end of a tilted axis, and is that of the sample alone at the other.
    let radius = radius_at(top).min(radius_at(bottom)).max(MIN_SAMPLES as f64 * survey.column_step);

    // Within `inner`, the rows that the blur and the shifts reach are on the survey.
    let span = bottom - top;
    let reach = survey.row_step.map_or(0.0, |step| 1.5 * blur_within(survey, level.blur) * step + largest(1));
    let inner = [top + reach.min(0.35 * span), bottom - reach.min(0.35 * span)];
    let rise = (radius * sin.abs()).min(0.35 * (inner[1] - inner[0]));
    let places: Vec<(f64, Option<usize>)> = match survey.row_step {
        None => survey.heights.iter().copied().zip((0..).map(Some)).collect(),
        Some(step) => {
            let length = inner[1] - inner[0] - 2.0 * rise;
            let spacing = 1.5 * blur_within(survey, level.blur) * step;
            let count = ((length / spacing) as usize + 1).min(max_lines(survey.views.len()));
            let height = |index: usize| inner[0] + rise + length * (index as f64 + 0.5) / count as f64;
            (0..count).map(|index| (height(index), None)).collect()
        }
    };

    let mut lines = Vec::new();
    for (height, row) in places {
        // A line may leave the rows by half a row, where the last one stands in well enough.
        let rows_left = (height - inner[0]).min(inner[1] - height) + survey.row_step.unwrap_or(1.0) / 2.0;
        let on_rows = if row.is_some() { f64::INFINITY } else { rows_left / sin.abs() };
        let [left, right] = [axis_at(height) - survey.first_column, survey.last_column() - axis_at(height)]
            .map(|room| (room - largest(0).min(0.2 * room)).min(on_rows));
        let mut add = |cover: Cover, from: f64, to: f64| {
            let step = survey.column_step / pose.tilt.cos();
            let samples = ((to - from) / step) as usize;
            if samples >= MIN_SAMPLES {
                let radius = if survey.extent.is_inside() { radius } else { BEYOND_THE_FIELD * radius };
                lines.push(Line { height, row, offset: (from + to) / 2.0, samples, step, cover, radius });
            }
        };
        if survey.extent.is_inside() && on_rows >= radius {
            add(Cover::Whole, -OVERHANG * radius, OVERHANG * radius);
            continue;
        }
        let near = left.min(right);
        add(Cover::Middle, -near, near);
        if is_full_turn && left.max(right) > 2.0 * near {
            add(Cover::Side, -left, right);
        }
    }
    lines
}

/// A survey of few rows has no room for a wide blur.
fn blur_within(survey: &Survey, blur: f64) -> f64 {
    blur.min(survey.heights.len() as f64 / 12.0).max(0.8)
}

impl Line {
    /// How far a sample is from the axis.
    pub fn position(&self, index: usize) -> f64 {
        self.offset + (index as f64 - (self.samples - 1) as f64 / 2.0) * self.step
    }

    pub fn sample(&self, survey: &Survey, pose: &Pose, blur: f64) -> Samples {
        let (sin, cos) = pose.tilt.sin_cos();
        let shape = (survey.views.len(), self.samples);
        let mut samples = Samples {
            values: Array2::zeros(shape),
            across: Array2::zeros(shape),
            down: Array2::zeros(shape),
        };
        let bell = Bell::new(blur_within(survey, blur));
        let columns = survey.frames.dim().2;
        let mut values = vec![0.0; columns];
        let mut slopes = vec![0.0; columns];
        for (view, frame) in survey.frames.outer_iter().enumerate() {
            let [shift_across, shift_down] = pose.shifts[view];
            let axis = pose.center + shift_across + self.height * sin;
            match (self.row, survey.row_step) {
                (None, Some(step)) => {
                    let height = self.height * cos + shift_down - (survey.first_column - axis) * sin / cos;
                    let first_row = (height - survey.heights[0]) / step;
                    let rows_per_column = -survey.column_step * sin / cos / step;
                    bell.along(frame, first_row, rows_per_column, &mut values, &mut slopes);
                }
                (row, _) => values.copy_from_slice(row_of(&frame, row.unwrap_or(0))),
            }
            // The samples are one column apart, so they all have the same fraction.
            let first = (axis + self.position(0) * cos - survey.first_column) / survey.column_step;
            let [weights, derivatives] = spline((first - first.floor()) as f32);
            let first = first.floor() as isize - 1;
            let per_column = derivatives.map(|weight| weight / survey.column_step as f32);
            let per_row = weights.map(|weight| weight / survey.row_step.unwrap_or(1.0) as f32);
            let padded = |line: &[f32]| -> Vec<f32> {
                let columns = first..first + self.samples as isize + 3;
                columns.map(|column| line[column.clamp(0, line.len() as isize - 1) as usize]).collect()
            };
            let values = padded(&values);
            convolve(&values, weights, &mut samples.values, view);
            convolve(&values, per_column, &mut samples.across, view);
            convolve(&padded(&slopes), per_row, &mut samples.down, view);
        }
        samples
    }
}

fn row_of<'a>(frame: &ArrayView2<'a, f32>, row: usize) -> &'a [f32] {
    frame.index_axis_move(Axis(0), row).to_slice().expect("the rows of a survey are contiguous")
}

/// The weights of a cubic B-spline, and those of its derivative. It smooths noise alike at every fraction, so
/// that no shift is favoured for hiding noise.
pub fn spline(fraction: f32) -> [[f32; 4]; 2] {
    let rest = 1.0 - fraction;
    let near = |distance: f32| 2.0 / 3.0 + distance * distance * (distance / 2.0 - 1.0);
    let near_slope = |distance: f32| distance * (1.5 * distance - 2.0);
    [
        [rest.powi(3) / 6.0, near(fraction), near(rest), fraction.powi(3) / 6.0],
        [-rest * rest / 2.0, near_slope(fraction), -near_slope(rest), fraction * fraction / 2.0],
    ]
}

fn convolve(padded: &[f32], weights: [f32; 4], into: &mut Array2<f32>, view: usize) {
    let sums = into.row_mut(view).into_slice().expect("a new array is contiguous");
    for (tap, weight) in weights.into_iter().enumerate() {
        for (sum, value) in sums.iter_mut().zip(&padded[tap..]) {
            *sum += weight * value;
        }
    }
}

/// A Gaussian down the columns, and its derivative.
struct Bell {
    radius: usize,
    /// For each fraction of a row, both weights of each row from `radius` before it.
    weights: Vec<Vec<[f32; 2]>>,
}

impl Bell {
    fn new(sigma: f64) -> Self {
        let radius = (3.2 * sigma).ceil() as usize;
        let of_phase = |phase: usize| {
            let distance = |tap: usize| tap as f64 - radius as f64 - phase as f64 / PHASES as f64;
            let bell = |tap: usize| (-0.5 * (distance(tap) / sigma).powi(2)).exp();
            let taps = 0..2 * radius + 2;
            let total: f64 = taps.clone().map(bell).sum();
            let middle = taps.clone().map(|tap| bell(tap) * distance(tap)).sum::<f64>() / total;
            let both = |tap| {
                [1.0, (distance(tap) - middle) / (sigma * sigma)].map(|by| (by * bell(tap) / total) as f32)
            };
            taps.map(both).collect()
        };
        Self { radius, weights: (0..PHASES).map(of_phase).collect() }
    }

    /// The blurred frame and its slope down the rows, along a slanted line that has `first_row` at column 0.
    fn along(
        &self,
        frame: ArrayView2<'_, f32>,
        first_row: f64,
        slant: f64,
        values: &mut [f32],
        slopes: &mut [f32],
    ) {
        let rows: Vec<&[f32]> = (0..frame.nrows()).map(|row| row_of(&frame, row)).collect();
        let columns = values.len();
        for start in (0..columns).step_by(SHARING).map(|start| start.min(columns - SHARING)) {
            let row_at = |place: f64| first_row + slant * (start as f64 + place);
            let fine_row = (row_at((SHARING - 1) as f64 / 2.0) * PHASES as f64).round() as isize;
            let top = fine_row.div_euclid(PHASES as isize) - self.radius as isize;
            let mut value = [0.0; SHARING];
            let mut slope = [0.0; SHARING];
            for (row, weights) in (top..).zip(&self.weights[fine_row.rem_euclid(PHASES as isize) as usize]) {
                let samples = &rows[row.clamp(0, rows.len() as isize - 1) as usize][start..start + SHARING];
                for place in 0..SHARING {
                    value[place] += weights[0] * samples[place];
                    slope[place] += weights[1] * samples[place];
                }
            }
            // The slope bridges the little way from the shared row to each column's own.
            for place in 0..SHARING {
                let rest = row_at(place as f64) - fine_row as f64 / PHASES as f64;
                values[start + place] = value[place] + rest as f32 * slope[place];
                slopes[start + place] = slope[place];
            }
        }
    }
}
