//! Measures that a few wild values do not move.

use ndarray::ArrayView1;

/// The value below which this fraction of the values lies, or `None` without values.
pub fn quantile(values: impl IntoIterator<Item = f32>, fraction: f64) -> Option<f32> {
    let mut values: Vec<f32> = values.into_iter().collect();
    let rank = (fraction * values.len().checked_sub(1)? as f64).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f32::total_cmp).1)
}

pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    quantile(values, 0.5)
}

/// The standard deviation of normal noise about 0, from the median of its size.
pub fn spread(values: impl IntoIterator<Item = f32>) -> f32 {
    1.4826 * median(values.into_iter().map(f32::abs)).unwrap_or(0.0)
}

/// The noise of a smooth profile. Its second differences have √6 times that, and next to nothing else.
pub fn noise_of(profile: ArrayView1<'_, f32>) -> f32 {
    spread(profile.windows(3).into_iter().map(|three| three[0] - 2.0 * three[1] + three[2])) / 6f32.sqrt()
}

pub fn root_mean_square(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1);
    (values.map(|value| value * value).sum::<f64>() / count as f64).sqrt()
}
