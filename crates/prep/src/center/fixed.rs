//! Finding what belongs to the detector or to one frame, and so mirrors about no axis.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, Axis, s};

/// A border attenuates at least this much more than what lies just inside it.
const BORDER_STEP: f32 = 0.5;
/// Its step is also this many times the usual one between neighbouring columns, which is noise.
const BORDER_SIGNIFICANCE: f32 = 6.0;
/// On a full turn, a lone border may be the dense core of a half-tomo sample, unless it is this opaque.
const LONE_BORDER_STEP: f32 = 3.0;
/// A border ends where the attenuation falls by less than this share of its step.
const BORDER_FOOT: f32 = 0.01;
/// A frame is spoilt if it is this many times further from its neighbours than they are from each other.
const SPOILT_DISTANCE: f32 = 5.0;

/// The value with `rank` others below it.
fn ranked(values: ArrayView1<'_, f32>, rank: usize) -> f32 {
    *values.to_vec().select_nth_unstable_by(rank, f32::total_cmp).1
}

/// The attenuation that each column of `views × columns` has in three quarters of the views.
pub fn lasting_attenuation(sinogram: ArrayView2<'_, f32>) -> Array1<f32> {
    sinogram.map_axis(Axis(0), |column| ranked(column, column.len() / 4))
}

/// The columns between the shadows of slits, or other dark borders.
pub fn lit_columns(lasting: &[f32], full_turn: bool) -> Range<usize> {
    let reversed: Vec<f32> = lasting.iter().rev().copied().collect();
    let steps: Array1<f32> = lasting.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    let noise = BORDER_SIGNIFICANCE * ranked(steps.view(), steps.len() / 2);
    let widths = |step: f32| [lasting, &reversed].map(|side| border_width(side, step.max(noise)));
    let [left, right] = match widths(BORDER_STEP) {
        [0, _] | [_, 0] if full_turn => widths(LONE_BORDER_STEP),
        both => both,
    };
    left..lasting.len() - right
}

/// The same for `views × rows × columns`, unless that would leave too few.
pub fn lit_columns_of(frames: ArrayView3<'_, f32>, full_turn: bool) -> Range<usize> {
    let (views, _, columns) = frames.dim();
    let some_views = frames.slice(s![..;views.div_ceil(64), .., ..]);
    let sinogram = some_views.mean_axis(Axis(1)).expect("there are rows");
    let lit = lit_columns(&lasting_attenuation(sinogram.view()).to_vec(), full_turn);
    if lit.len() < super::MIN_COLUMNS { 0..columns } else { lit }
}

/// The leading columns that are dark and end in a steep fall. A sample's shadow deepens inwards instead.
fn border_width(lasting: &[f32], min_step: f32) -> usize {
    let slope_columns = (lasting.len() / 16).max(2);
    let limit = lasting.len() * 2 / 5;
    let mut border = None;
    let mut brightest = f32::INFINITY;
    for column in 0..limit {
        brightest = brightest.min(lasting[column]);
        let step = brightest - lasting[column + slope_columns];
        if step >= min_step {
            border = Some((column + 1, lasting[0] - lasting[column + slope_columns]));
        }
    }
    let Some((mut width, step)) = border else { return 0 };
    while width < limit && lasting[width] - lasting[width + slope_columns] > BORDER_FOOT * step {
        width += 1;
    }
    width
}

/// Interpolates across runs of columns that never change, and stand out from changing ones on both sides.
pub fn bridge_stuck_columns(sinogram: &mut Array2<f32>) {
    let extremes = |column: ArrayView1<'_, f32>| {
        column
            .fold([f32::INFINITY, f32::NEG_INFINITY], |[low, high], &value| [low.min(value), high.max(value)])
    };
    let ranges: Vec<[f32; 2]> = sinogram.columns().into_iter().map(extremes).collect();
    let changing: Vec<usize> =
        (0..ranges.len()).filter(|&column| ranges[column][0] < ranges[column][1]).collect();
    for pair in changing.windows(2) {
        let [left, right] = [pair[0], pair[1]];
        let stands_out = |stuck: usize, beside: usize| {
            let [low, high] = ranges[beside];
            let margin = (high - low) / 2.0;
            !(low - margin..=high + margin).contains(&ranges[stuck][0])
        };
        let is_narrow_run = (2..=ranges.len() / 8).contains(&(right - left));
        if !(is_narrow_run && stands_out(left + 1, left) && stands_out(right - 1, right)) {
            continue;
        }
        for mut row in sinogram.rows_mut() {
            for column in left + 1..right {
                let share = (column - left) as f32 / (right - left) as f32;
                row[column] = row[left] + share * (row[right] - row[left]);
            }
        }
    }
}

/// Which of some views in nearly one direction are unlike the rest, as a saturated or dark frame is. They are
/// always fewer than half.
pub fn spoilt_views(views: ArrayView2<'_, f32>) -> Vec<usize> {
    let middle = views.nrows() / 2;
    let usual = views.map_axis(Axis(0), |column| ranked(column, middle));
    let distance = |view: ArrayView1<'_, f32>| ((&view - &usual).pow2().sum() / usual.len() as f32).sqrt();
    let distances = views.map_axis(Axis(1), distance);
    let limit = (SPOILT_DISTANCE * ranked(distances.view(), middle)).max(usual.std(0.0) / 2.0);
    (0..views.nrows()).filter(|&view| distances[view] > limit).collect()
}
