//! How well opposite projections match for every position of the axis. Index `s` is the axis at
//! column `s / 2`, where column `j` of one projection meets column `s − j` of the other.
#![allow(unsafe_code, reason = "launches the kernel of cuda/center.cu")]

use std::ops::{Range, RangeInclusive};

use rustfft::FftPlanner;
use sinoray_core::{Complex, Result, padded_length};
use sinoray_device::{Device, DeviceBuffer, Function, Launch, Stream, args, embed_ptx};

/// An overlap counts as empty if it varies by less than this share of what whole rows do.
const EMPTY: f64 = 2e-3;

/// How opposite projections compare for each position of the axis. Each figure is a mean over the overlap,
/// about each projection's own mean there, and is summed over the pairs.
#[derive(Clone)]
pub struct Mirror {
    /// The variances of the two projections, added.
    variance: Vec<f64>,
    /// Twice their covariance, which equals `variance` where they match perfectly.
    covariance: Vec<f64>,
    contrast: f64,
}

/// The sum of the first `n` values, each raised to a power, for every `n` from 0 up.
fn running_sums(profile: &[f32], power: i32) -> Vec<f64> {
    let mut sums = Vec::with_capacity(profile.len() + 1);
    let mut sum = 0.0;
    sums.push(sum);
    for &value in profile {
        sum += f64::from(value).powi(power);
        sums.push(sum);
    }
    sums
}

/// For each position of the axis, the sum of the products of the samples that meet. It is a convolution.
fn products_on_cpu(profiles: &[f32], columns: usize) -> Vec<f64> {
    let length = padded_length(columns);
    let mut planner = FftPlanner::new();
    let forward = planner.plan_fft_forward(length);
    let mut sum = vec![Complex::<f64>::default(); length];
    for pair in profiles.chunks(2 * columns) {
        let [first, second] = [&pair[..columns], &pair[columns..]].map(|profile| {
            let mut padded: Vec<Complex<f64>> =
                profile.iter().map(|&value| f64::from(value).into()).collect();
            padded.resize(length, Complex::default());
            forward.process(&mut padded);
            padded
        });
        for ((sum, first), second) in sum.iter_mut().zip(first).zip(second) {
            *sum += first * second;
        }
    }
    planner.plan_fft_inverse(length).process(&mut sum);
    sum[..2 * columns - 1].iter().map(|value| value.re / length as f64).collect()
}

fn products_on_gpu(device: Device, profiles: &[f32], columns: usize) -> Result<Vec<f64>> {
    let function = Function::load(device, embed_ptx!("center"), c"mirror_products", 0)?;
    let uploaded = DeviceBuffer::from_host(device, profiles)?;
    let sums = DeviceBuffer::<f64>::new(device, 2 * columns - 1)?;
    let launch = Launch { grid: [(2 * columns).div_ceil(32), 1, 1], threads: 32 };
    let pairs = profiles.len() / (2 * columns);
    let stream = Stream::new(device)?;
    // SAFETY: the arguments follow the kernel, which reads the pairs and writes one sum for each axis.
    unsafe {
        stream.launch(
            function,
            launch,
            args![uploaded.address(), pairs as i32, columns as i32, sums.address()],
        )?;
    }
    sums.to_vec()
}

impl Mirror {
    /// `profiles` is `[pair][2][column]`.
    pub fn new(profiles: &[f32], columns: usize, device: Option<Device>) -> Result<Self> {
        Ok(match device {
            Some(device) => {
                Self::from_products(products_on_gpu(device, profiles, columns)?, profiles, columns)
            }
            None => Self::on_cpu(profiles, columns),
        })
    }

    pub fn on_cpu(profiles: &[f32], columns: usize) -> Self {
        Self::from_products(products_on_cpu(profiles, columns), profiles, columns)
    }

    fn from_products(mut covariance: Vec<f64>, profiles: &[f32], columns: usize) -> Self {
        let mut variance = vec![0.0; covariance.len()];
        let overlap = |s: usize| (s + 1).saturating_sub(columns)..columns.min(s + 1);
        for pair in profiles.chunks(2 * columns) {
            let (first, second) = pair.split_at(columns);
            let sums = [
                running_sums(first, 1),
                running_sums(second, 1),
                running_sums(first, 2),
                running_sums(second, 2),
            ];
            for (s, (variance, covariance)) in variance.iter_mut().zip(&mut covariance).enumerate() {
                let range = overlap(s);
                let count = range.len() as f64;
                let [first, second, first_squares, second_squares] =
                    sums.each_ref().map(|sums| sums[range.end] - sums[range.start]);
                *variance +=
                    (first_squares + second_squares - (first * first + second * second) / count) / count;
                *covariance -= first * second / count;
            }
        }
        for (s, covariance) in covariance.iter_mut().enumerate() {
            *covariance *= 2.0 / overlap(s).len() as f64;
        }
        let contrast = variance[columns - 1];
        Self { variance, covariance, contrast }
    }

    /// Places what was matched on the columns `used` on a detector of all `columns`. Only the positions
    /// `trusted`, which count from those columns, and their neighbours keep their figures.
    pub fn widened(self, used: &Range<usize>, columns: usize, trusted: &RangeInclusive<usize>) -> Self {
        if used.len() == columns {
            return self;
        }
        let widen = |figures: Vec<f64>| {
            let mut wide = vec![0.0; 2 * columns - 1];
            for s in trusted.start() - 1..=trusted.end() + 1 {
                wide[2 * used.start + s] = figures[s];
            }
            wide
        };
        Self { variance: widen(self.variance), covariance: widen(self.covariance), contrast: self.contrast }
    }

    /// The pairs of both together.
    pub fn pooled(mut self, other: Self) -> Self {
        for (sum, more) in self.variance.iter_mut().zip(other.variance) {
            *sum += more;
        }
        for (sum, more) in self.covariance.iter_mut().zip(other.covariance) {
            *sum += more;
        }
        self.contrast += other.contrast;
        self
    }

    /// How much whole rows vary: next to nothing for rows without the sample.
    pub fn contrast(&self) -> f64 {
        self.contrast
    }

    /// 1 for a perfect match, and about 0 for none.
    pub fn agreement(&self, s: usize) -> f64 {
        self.covariance[s] / (self.variance[s] + 0.05 * EMPTY * self.contrast() + 1e-20)
    }

    /// The agreement, marked down where the overlap is nearly empty and may agree by chance.
    pub fn score(&self, s: usize) -> f64 {
        self.covariance[s] / (self.variance[s] + EMPTY * self.contrast() + 1e-20)
    }

    pub fn best(&self, among: impl Iterator<Item = usize>) -> Option<usize> {
        among.max_by(|&a, &b| self.score(a).total_cmp(&self.score(b)))
    }

    /// One less the agreement at the best of some positions, between which it interpolates.
    pub fn least_disagreement(&self, among: RangeInclusive<usize>) -> f64 {
        let Some(s) = self.best(among) else { return 1.0 };
        let [before, at, after] = [s - 1, s, s + 1].map(|s| 1.0 - self.agreement(s));
        let curvature = before - 2.0 * at + after;
        let is_lowest = at <= before.min(after) && curvature > 0.0;
        if is_lowest { (at - (before - after).powi(2) / (8.0 * curvature)).max(at / 10.0) } else { at }
    }

    /// The axis near `s`, as a column and to a fraction of one. It minimises the mismatch, because the
    /// score would lean towards overlaps with more contrast.
    pub fn refine(&self, mut s: usize, within: &RangeInclusive<usize>) -> f64 {
        let mismatch = |s: usize| self.variance[s] - self.covariance[s];
        while let Some(better) =
            [s - 1, s + 1].into_iter().find(|&next| within.contains(&next) && mismatch(next) < mismatch(s))
        {
            s = better;
        }
        // The vertex of a parabola through the three gives the fraction.
        let [before, at, after] = [s - 1, s, s + 1].map(mismatch);
        let curvature = before - 2.0 * at + after;
        let fraction =
            if curvature > 0.0 { (0.5 * (before - after) / curvature).clamp(-1.0, 1.0) } else { 0.0 };
        (s as f64 + fraction) / 2.0
    }
}
