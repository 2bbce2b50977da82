//! The moments of one line that share their harmonics, weighted by the noise that they show.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip, s};

use super::Misfit;

/// A run of harmonics holds more than noise if its power is this many times that.
const SIGNIFICANT: f32 = 2.0;
/// The shortest run of forbidden harmonics whose power is measured.
const MIN_RUN: usize = 6;

/// An amount of moving across, moving down and turning for each view, as `3 × views`.
pub type Motion = Array2<f32>;

pub struct Moments<'a> {
    /// `moments × views`
    pub values: Array2<f32>,
    /// `functions × views`
    pub basis: ArrayView2<'a, f32>,
    /// How many of the functions each moment may have.
    pub allowed: Vec<usize>,
    /// The variance of the noise that all views share, over that of one view's own.
    pub fixed_noise: f32,
}

/// Moments as harmonics.
struct Spectrum {
    /// `moments × functions`
    factors: Array2<f32>,
    /// For each moment, the power that each of the functions beyond the basis has on average.
    rest: Array1<f32>,
    /// The same, steadied by the neighbouring moments.
    noise: Array1<f32>,
}

impl Moments<'_> {
    fn spectrum(&self) -> Spectrum {
        let factors = self.values.dot(&self.basis.t());
        let (functions, views) = self.basis.dim();
        let rest =
            (&self.values - &factors.dot(&self.basis)).pow2().sum_axis(Axis(1)) / (views - functions) as f32;
        let around =
            |moment: usize| rest.slice(s![moment.saturating_sub(1)..rest.len().min(moment + 2)]).mean();
        let noise = (0..rest.len()).map(|moment| around(moment).unwrap_or(0.0).max(rest[moment])).collect();
        Spectrum { factors, rest, noise }
    }

    /// What is left without the noise, which is the reprojection of all views. Noise in a slope would pass for
    /// contrast, and make every step too short.
    fn denoised(&self) -> Array2<f32> {
        let Spectrum { mut factors, noise, .. } = self.spectrum();
        let functions = self.basis.nrows();
        let shared = self.basis.sum_axis(Axis(1)).pow2() * self.fixed_noise;
        let powers = factors.pow2() / noise.mapv(|noise| noise + f32::MIN_POSITIVE).insert_axis(Axis(1));
        for (moment, &allowed) in self.allowed.iter().enumerate() {
            let allowed = allowed.min(functions);
            // Neighbouring moments have much the same power, and steady the measure of it.
            let reach = 1 + moment / 3;
            let nearby = moment.saturating_sub(reach)..self.allowed.len().min(moment + reach + 1);
            for run in runs(0..allowed, 1).chain(runs(allowed..functions, MIN_RUN)) {
                let is_forbidden = run.start >= allowed;
                let moments = if is_forbidden { moment..moment + 1 } else { nearby.clone() };
                let powers = powers.slice(s![moments, run.clone()]);
                let power = powers.mean().unwrap_or(0.0);
                let noise = 1.0 + shared.slice(s![run.clone()]).mean().unwrap_or(0.0);
                // Noise alone reaches this about once in 30,000 times.
                let count = powers.len() as f32;
                let least = noise * (1.0 + 5.7 / count.sqrt() + 10.7 / count);
                let share = if power > least { 1.0 - noise / power } else { 0.0 };
                factors.slice_mut(s![moment, run]).mapv_inplace(|factor| share * factor);
            }
        }
        factors.dot(&self.basis)
    }
}

fn power(factors: ArrayView1<'_, f32>) -> f32 {
    factors.dot(&factors) / factors.len() as f32
}

/// Cuts a range into runs that double in length.
fn runs(range: Range<usize>, first_length: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let length = first_length.max(start - range.start);
        let end = if start + 2 * length > range.end { range.end } else { start + length };
        let run = start..end;
        start = end;
        (!run.is_empty()).then_some(run)
    })
}

pub struct Block<'a> {
    values: Array2<f32>,
    basis: ArrayView2<'a, f32>,
    /// For each moment, the weight of what lies beyond the basis.
    rest_weights: Array1<f32>,
    /// `moments × functions`: each function's weight less that. An allowed function has no weight.
    extra_weights: Array2<f32>,
    /// `moments × views`. Each moment's weights lose this times its transpose, for the noise that all views share.
    fixed: Array2<f32>,
    /// How the values change with each direction of a [`Motion`].
    slopes: [Option<Array2<f32>>; 3],
    /// For each moment.
    misfits: Vec<Misfit>,
}

impl<'a> Block<'a> {
    pub fn new(moments: Moments<'a>, slopes: [Option<Moments<'_>>; 3], least_power: f32) -> Self {
        let Spectrum { factors, rest, noise } = moments.spectrum();
        let (functions, views) = moments.basis.dim();
        let rest_weights = noise.mapv(|noise| 1.0 / (noise + least_power));
        let mut extra_weights = Array2::zeros(factors.dim());
        let mut misfits = Vec::new();
        for (moment, &allowed) in moments.allowed.iter().enumerate() {
            let allowed = allowed.min(functions);
            let factors = factors.row(moment);
            let mut extra = extra_weights.row_mut(moment);
            extra.slice_mut(s![..allowed]).fill(-rest_weights[moment]);
            // What a sample wider than the line, or a changing beam, leaks into forbidden harmonics counts as noise.
            for run in runs(allowed..functions, MIN_RUN) {
                let power = power(factors.slice(s![run.clone()]));
                if power > SIGNIFICANT * noise[moment] {
                    extra.slice_mut(s![run]).fill(1.0 / (power + least_power) - rest_weights[moment]);
                }
            }
            let forbidden = factors.slice(s![allowed..]);
            let energy = forbidden.dot(&forbidden) + rest[moment] * (views - functions) as f32;
            let cost = f64::from(energy / (views - allowed) as f32 + least_power).ln();
            misfits.push(Misfit { cost, excess: cost - f64::from(rest[moment] + least_power).ln() });
        }
        let slopes = slopes.map(|slope| slope.as_ref().map(Moments::denoised));
        let Moments { values, basis, fixed_noise, .. } = moments;
        let fixed = Array2::zeros(values.dim());
        let mut block = Self { values, basis, rest_weights, extra_weights, fixed, slopes, misfits };
        // This is the formula of Sherman and Morrison.
        block.fixed = block.weighted(&Array2::ones(block.values.dim()));
        for (mut fixed, rest_weight) in block.fixed.outer_iter_mut().zip(&block.rest_weights) {
            fixed /= (rest_weight / fixed_noise + fixed.sum().max(0.0)).sqrt();
        }
        block
    }

    /// The mean over all moments.
    pub fn misfit(blocks: &[Self]) -> Misfit {
        let all = || blocks.iter().flat_map(|block| &block.misfits);
        let count = all().count().max(1) as f64;
        Misfit {
            cost: all().map(|misfit| misfit.cost).sum::<f64>() / count,
            excess: all().map(|misfit| misfit.excess).sum::<f64>() / count,
        }
    }

    /// How the weighted forbidden power grows with each motion of each view, halved.
    pub fn gradient(&self) -> Motion {
        self.onto_motion(&self.values)
    }

    /// How a motion changes the gradient.
    pub fn response(&self, motion: &Motion) -> Motion {
        let mut change = Array2::zeros(self.values.dim());
        for (slope, amounts) in self.slopes.iter().zip(motion.outer_iter()) {
            if let Some(slope) = slope {
                Zip::from(&mut change).and(slope).and_broadcast(&amounts).for_each(
                    |change, slope, amount| {
                        *change += slope * amount;
                    },
                );
            }
        }
        self.onto_motion(&change)
    }

    /// About what the motion of one view alone does to its own gradient.
    pub fn stiffness(&self) -> Motion {
        let views = self.values.ncols();
        let weights = &self.rest_weights + &(self.extra_weights.sum_axis(Axis(1)) / views as f32);
        let mut stiffness = Motion::zeros((3, views));
        for (slope, mut into) in self.slopes.iter().zip(stiffness.outer_iter_mut()) {
            if let Some(slope) = slope {
                for (slope, &weight) in slope.outer_iter().zip(&weights) {
                    into.zip_mut_with(&slope, |sum, slope| *sum += weight * slope * slope);
                }
            }
        }
        stiffness
    }

    fn weighted(&self, values: &Array2<f32>) -> Array2<f32> {
        let mut weighted = (values.dot(&self.basis.t()) * &self.extra_weights).dot(&self.basis);
        for (moment, mut weighted) in weighted.outer_iter_mut().enumerate() {
            let [values, fixed] = [values.row(moment), self.fixed.row(moment)];
            weighted.scaled_add(self.rest_weights[moment], &values);
            weighted.scaled_add(-fixed.dot(&values), &fixed);
        }
        weighted
    }

    fn onto_motion(&self, values: &Array2<f32>) -> Motion {
        let weighted = self.weighted(values);
        let mut motion = Motion::zeros((3, values.ncols()));
        for (slope, mut into) in self.slopes.iter().zip(motion.outer_iter_mut()) {
            if let Some(slope) = slope {
                into.assign(&(slope * &weighted).sum_axis(Axis(0)));
            }
        }
        motion
    }
}
