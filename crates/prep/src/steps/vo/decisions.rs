//! Which columns have stripes, and what is done about each. `cuda/vo_decisions.cu` is its twin.

use crate::fit::{self, FittedLine};
use crate::steps::Domain;
use crate::steps::sinograms::running_median;

/// The levelling of a column whose values are all replaced by the medians.
pub const REPLACE: [f32; 2] = [0.0; 2];

#[derive(Clone, Copy, Debug)]
pub struct Vo {
    pub snr: f64,
    pub large_radius: usize,
    pub small_radius: usize,
}

/// Ranks at either end that a column's level leaves out.
pub fn dropped_ranks(views: usize) -> usize {
    views / 20
}

impl Vo {
    /// Marks the values that stand out, and their neighbours. The noise is the rise of a line
    /// through the middle half of the sorted values.
    fn stand_out(&self, values: &[f32]) -> Vec<bool> {
        let count = values.len();
        if count < 8 {
            return vec![false; count];
        }
        let mut sorted: Vec<f64> = values.iter().map(|&value| f64::from(value)).collect();
        sorted.sort_by(f64::total_cmp);
        let middle = (count / 4..count - count / 4 - 1).map(|rank| (rank as f64, sorted[rank], 1.0));
        let FittedLine { intercept: lowest, slope } = fit::line(middle);
        let noise = slope * (count - 1) as f64;
        let highest = lowest + noise;
        let is_significant = |excess: f64| noise > 1e-5 && excess.abs() >= self.snr * noise;
        let has_high = is_significant(sorted[count - 1] - highest);
        let has_low = is_significant(lowest - sorted[0]);
        let margin = 0.5 * self.snr * noise;
        let stands_out = |&value: &f32| {
            let value = f64::from(value);
            (has_high && value > highest + margin) || (has_low && value <= lowest - margin)
        };
        (0..count).map(|at| values[at.saturating_sub(1)..count.min(at + 2)].iter().any(stands_out)).collect()
    }

    /// Writes the two columns that each is interpolated between. For one that is unresponsive or fluctuates,
    /// they are the nearest good ones on either side. A good one names itself twice.
    pub fn bridges(&self, roughness: &[f32], bridges: &mut [[i32; 2]]) {
        let count = roughness.len();
        let mut usual = vec![0.0; count];
        running_median(roughness, self.large_radius, &mut usual);
        let mean = usual.iter().sum::<f32>() / count as f32;
        let ratio = |(own, &usual): (&f32, &f32)| {
            if mean == 0.0 {
                1.0
            } else if usual == 0.0 {
                own / mean
            } else {
                own / usual
            }
        };
        let ratios: Vec<f32> = roughness.iter().zip(&usual).map(ratio).collect();
        let mut dead = self.stand_out(&ratios);
        // The two columns at either end count as good, so that every bridge has two ends.
        dead[..count.min(2)].fill(false);
        dead[count.saturating_sub(2)..].fill(false);
        // If a third of the columns stand out, that is the sample's own structure.
        if dead.iter().filter(|&&dead| dead).count() >= count / 3 {
            dead.fill(false);
        }
        for (at, bridge) in bridges.iter_mut().enumerate() {
            let left = (0..=at).rev().find(|&left| !dead[left]).expect("the first column is good");
            let right = (at..count).find(|&right| !dead[right]).expect("the last column is good");
            *bridge = [left as i32, right as i32];
        }
    }

    /// From each column's level and that of its medians, writes the gain and offset that level it. A large
    /// stripe gets [`REPLACE`].
    pub fn levellings(&self, levels: &[[f32; 2]], domain: Domain, levellings: &mut [[f32; 2]]) {
        let excess = |&[own, smooth]: &[f32; 2]| match domain {
            Domain::Attenuation => own - smooth,
            Domain::Transmission if own > 0.0 && smooth > 0.0 => own / smooth,
            Domain::Transmission => 1.0,
        };
        let excesses: Vec<f32> = levels.iter().map(excess).collect();
        let large = self.stand_out(&excesses);
        for ((levelling, excess), is_large) in levellings.iter_mut().zip(&excesses).zip(large) {
            *levelling = match domain {
                _ if is_large => REPLACE,
                Domain::Attenuation => [1.0, -excess],
                Domain::Transmission => [excess.recip(), 0.0],
            };
        }
    }
}
