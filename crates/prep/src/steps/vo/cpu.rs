//! Vo's method on the CPU.

use rayon::prelude::*;
use sinoray_core::{Result, memory};

use super::decisions::{REPLACE, Vo, dropped_ranks};
use crate::steps::sinograms::running_median;
use crate::steps::{Domain, mirrored};

/// Views in the running mean that a column's roughness is measured against.
const SMOOTHING: isize = 10;

/// Removes the dead, the large and then all other stripes of one sinogram of `views × columns`.
pub fn clean(vo: &Vo, sinogram: &mut [f32], shape: [usize; 2], domain: Domain) -> Result<()> {
    let [_, columns] = shape;
    let mut bridges = vec![[0; 2]; columns];
    vo.bridges(&roughness(sinogram, shape), &mut bridges);
    bridge_dead(sinogram, &bridges);

    let mut ranks = Ranks::new(shape)?;
    let mut levellings = vec![REPLACE; columns];
    ranks.sort(sinogram);
    ranks.take_medians(vo.large_radius);
    vo.levellings(&ranks.levels(), domain, &mut levellings);
    ranks.level(&levellings);
    ranks.take_medians(vo.small_radius);
    ranks.unsort_medians(sinogram);
    Ok(())
}

/// How far each column departs from its running mean over the views.
fn roughness(sinogram: &[f32], [views, columns]: [usize; 2]) -> Vec<f32> {
    let mut roughness = vec![0.0; columns];
    let mut departures = vec![0.0f32; columns];
    let row = |view: isize| &sinogram[mirrored(view, views) * columns..][..columns];
    for view in 0..views as isize {
        departures.fill(0.0);
        for other in view - SMOOTHING / 2..view + SMOOTHING / 2 {
            for ((sum, own), other) in departures.iter_mut().zip(row(view)).zip(row(other)) {
                *sum += own - other;
            }
        }
        for (sum, departure) in roughness.iter_mut().zip(&departures) {
            *sum += departure.abs();
        }
    }
    roughness
}

fn bridge_dead(sinogram: &mut [f32], bridges: &[[i32; 2]]) {
    for (column, bridge) in bridges.iter().enumerate() {
        let [left, right] = bridge.map(|good| good as usize);
        if left == right {
            continue;
        }
        let share = (column - left) as f32 / (right - left) as f32;
        for row in sinogram.chunks_mut(bridges.len()) {
            row[column] = row[left] + (row[right] - row[left]) * share;
        }
    }
}

/// A sinogram with each column sorted, and the medians across the columns at each rank.
struct Ranks {
    views: usize,
    columns: usize,
    /// Each value with the view that it came from, as `[column][rank]`.
    sorted: Vec<(f32, u32)>,
    /// `[rank][column]`
    medians: Vec<f32>,
}

impl Ranks {
    fn new([views, columns]: [usize; 2]) -> Result<Self> {
        let sorted = memory::zeros(views * columns)?;
        let medians = memory::zeros(views * columns)?;
        Ok(Self { views, columns, sorted, medians })
    }

    fn sort(&mut self, sinogram: &[f32]) {
        let Self { views, columns, .. } = *self;
        self.sorted.par_chunks_mut(views).enumerate().for_each(|(column, ranks)| {
            for (view, entry) in ranks.iter_mut().enumerate() {
                *entry = (sinogram[view * columns + column], view as u32);
            }
            ranks.sort_by(|a, b| a.0.total_cmp(&b.0));
        });
    }

    fn take_medians(&mut self, radius: usize) {
        let Self { views, columns, .. } = *self;
        self.medians.par_chunks_mut(columns).enumerate().for_each(|(rank, medians)| {
            let values: Vec<f32> =
                self.sorted[rank..].iter().step_by(views).map(|&(value, _)| value).collect();
            running_median(&values, radius, medians);
        });
    }

    /// For each column, the mean of its values and that of its medians, without the extreme ranks.
    fn levels(&self) -> Vec<[f32; 2]> {
        let Self { views, columns, .. } = *self;
        let kept = dropped_ranks(views)..views - dropped_ranks(views);
        let mean = |value: &dyn Fn(usize) -> f32| {
            let sum: f64 = kept.clone().map(|rank| f64::from(value(rank))).sum();
            (sum / kept.len() as f64) as f32
        };
        let level = |column: usize| {
            let own = mean(&|rank| self.sorted[column * views + rank].0);
            let smooth = mean(&|rank| self.medians[rank * columns + column]);
            [own, smooth]
        };
        (0..columns).into_par_iter().map(level).collect()
    }

    /// Levels each value, or replaces it by its median where the gain is 0. A gain is never negative, and the
    /// medians rise with the rank, so the columns stay sorted.
    fn level(&mut self, levellings: &[[f32; 2]]) {
        let Self { views, columns, .. } = *self;
        let by_column = self.sorted.par_chunks_mut(views).zip(levellings).enumerate();
        by_column.for_each(|(column, (ranks, &[gain, offset]))| {
            for (rank, (value, _)) in ranks.iter_mut().enumerate() {
                *value =
                    if gain == 0.0 { self.medians[rank * columns + column] } else { *value * gain + offset };
            }
        });
    }

    /// Puts each median at the view that its rank came from.
    fn unsort_medians(&self, sinogram: &mut [f32]) {
        let Self { views, columns, .. } = *self;
        for (column, ranks) in self.sorted.chunks(views).enumerate() {
            for (rank, &(_, view)) in ranks.iter().enumerate() {
                sinogram[view as usize * columns + column] = self.medians[rank * columns + column];
            }
        }
    }
}
