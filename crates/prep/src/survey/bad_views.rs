//! Views that are unlike those around them: without beam, overexposed, torn, or from another angle.

use ndarray::{Array2, ArrayView2, ArrayView3, Axis, s};
use rayon::prelude::*;

use super::pooled;
use crate::fit::least_squares;
use crate::statistics::median;

/// Views are compared in this many blocks, down and across, so that noise counts for little.
const BLOCKS: [usize; 2] = [8, 32];
/// A jump is this many times the usual change from view to view, among so many views either side.
const JUMP: f32 = 5.0;
const NEARBY: usize = 12;
/// It is also at least this share of the contrast.
const MIN_JUMP: f32 = 0.02;
const MIN_VIEWS: usize = 16;
/// A view has only moved if a shift explains this share of its squared difference.
const MOVED: f64 = 0.7;

/// The bad ones among `views × rows × columns`, rising.
pub fn find(frames: ArrayView3<'_, f32>, angles: &[f64]) -> Vec<usize> {
    let (views, rows, columns) = frames.dim();
    if views < MIN_VIEWS {
        return Vec::new();
    }
    let mut order = Vec::from_iter(0..views);
    order.sort_by(|&a, &b| angles[a].total_cmp(&angles[b]));
    let block = [rows.div_ceil(BLOCKS[0]), columns.div_ceil(BLOCKS[1])];
    let small: Vec<_> =
        order.par_iter().map(|&view| pooled(frames.index_axis(Axis(0), view), block)).collect();
    let distance = |a: usize, b: usize| (&small[a] - &small[b]).pow2().mean().unwrap_or(0.0).sqrt();
    let changes: Vec<f32> = (1..views).map(|place| distance(place - 1, place)).collect();
    let floor = MIN_JUMP * median(small.iter().map(|frame| frame.std(0.0))).unwrap_or(0.0);
    let usual_change = median(changes.iter().copied()).unwrap_or(0.0);
    let limit = |place: usize| {
        let nearby = &changes[place.saturating_sub(NEARBY)..changes.len().min(place + NEARBY)];
        // Within a run of views without beam, the changes are all noise and large.
        let usual =
            median(nearby.iter().copied()).unwrap_or(0.0).clamp(usual_change / 2.0, 3.0 * usual_change);
        (JUMP * usual).max(floor)
    };

    // Long runs without a jump are trusted, and the other views are compared with them.
    let places = Vec::from_iter(0..views);
    let runs = places.chunk_by(|&before, _| changes[before] <= limit(before));
    let trusted: Vec<usize> = runs.filter(|run| run.len() > (views / 25).max(3)).flatten().copied().collect();
    if 2 * trusted.len() < views {
        return Vec::new();
    }
    let is_bad = |&place: &usize| {
        let Err(next) = trusted.binary_search(&place) else { return false };
        let beside = &trusted[next.saturating_sub(1)..trusted.len().min(next + 1)];
        beside.iter().all(|&good| {
            // The sample turns by as much between the good view and one as far away on its other side.
            let beyond = (2 * good).saturating_sub(place).min(views - 1);
            let turned = if trusted.binary_search(&beyond).is_ok() { distance(good, beyond) } else { 0.0 };
            let [odd, usual] = [place, good].map(|place| frames.index_axis(Axis(0), order[place]));
            distance(place, good) > limit(place).max(2.0 * turned) && !has_only_moved(odd, usual, block)
        })
    };
    let mut bad: Vec<usize> = places.iter().copied().filter(is_bad).map(|place| order[place]).collect();
    bad.sort_unstable();
    bad
}

fn has_only_moved(odd: ArrayView2<'_, f32>, usual: ArrayView2<'_, f32>, block: [usize; 2]) -> bool {
    let between = (&odd + &usual) / 2.0;
    let (rows, columns) = between.dim();
    let mut across = Array2::zeros(between.dim());
    let mut down = Array2::zeros(between.dim());
    across
        .slice_mut(s![.., 1..columns - 1])
        .assign(&(&between.slice(s![.., 2..]) - &between.slice(s![.., ..-2])));
    if rows > 2 {
        down.slice_mut(s![1..rows - 1, ..])
            .assign(&(&between.slice(s![2.., ..]) - &between.slice(s![..-2, ..])));
    }
    let as_list = |frame: Array2<f32>| Vec::from_iter(pooled(frame.view(), block).into_iter().map(f64::from));
    let difference = as_list(&odd - &usual);
    let left = least_squares(&[as_list(across), as_list(down)], &difference).residuals;
    let squares = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>();
    squares(&left) < (1.0 - MOVED) * squares(&difference)
}
