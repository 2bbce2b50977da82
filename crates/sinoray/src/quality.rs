//! Measures of how good a slice is. They look at the largest square within the circle that a scan covers.

use ndarray::{Array1, Array2, ArrayView2, s};
use rustfft::FftPlanner;

use crate::Complex;

/// Resolution is measured on a square of at most this side, in so many rings.
const MAX_SIDE: usize = 1024;
const RINGS: usize = 32;
/// Two halves of the data agree where they correlate by this much (Rosenthal and Henderson, 2003).
pub(crate) const RESOLVED: f64 = 1.0 / 7.0;

/// The square of this side, or the largest there is, whose middle is nearest to a place. Places are shares of
/// the height and the width.
pub(crate) fn crop(slice: ArrayView2<'_, f32>, place: [f64; 2], side: usize) -> ArrayView2<'_, f32> {
    let [rows, columns] = [(slice.nrows(), place[0]), (slice.ncols(), place[1])].map(|(length, share)| {
        let side = side.clamp(1, length);
        let first = ((share * length as f64) as usize).saturating_sub(side / 2).min(length - side);
        first..first + side
    });
    slice.slice_move(s![rows, columns])
}

fn inner_square(slice: ArrayView2<'_, f32>) -> ArrayView2<'_, f32> {
    crop(slice, [0.5; 2], slice.nrows().min(slice.ncols()) * 7 / 10)
}

/// The squared gradients of blocks of 2 × 2 pixels, where those are finite.
fn squared_slopes(slice: ArrayView2<'_, f32>) -> impl Iterator<Item = f64> {
    let corners = (slice.nrows().saturating_sub(1), slice.ncols().saturating_sub(1));
    let slope = move |(row, column): (usize, usize)| {
        let [falling, rising] =
            [0, 1].map(|side| slice[[row + 1, column + 1 - side]] - slice[[row, column + side]]);
        f64::from(falling).powi(2) / 2.0 + f64::from(rising).powi(2) / 2.0
    };
    ndarray::indices(corners).into_iter().map(slope).filter(|square| square.is_finite())
}

/// The fourth root of the mean fourth power of the gradient, over a [`contrast`]. A wrong centre spreads
/// an edge into an arc with the same squared gradient, so a higher power is needed to see it.
pub(crate) fn sharpness(slice: ArrayView2<'_, f32>, contrast: f64) -> f64 {
    let square = inner_square(slice);
    let count = square.iter().filter(|value| value.is_finite()).count();
    let powers: f64 = squared_slopes(square).map(|square| square * square).sum();
    let sharpness = (powers / count as f64).powf(0.25) / contrast;
    if sharpness.is_finite() { sharpness } else { 0.0 }
}

/// The standard deviation of the middle of a slice.
pub(crate) fn contrast(slice: ArrayView2<'_, f32>) -> f64 {
    let values: Array1<f64> =
        inner_square(slice).iter().filter(|value| value.is_finite()).map(|&value| value.into()).collect();
    if values.is_empty() { 0.0 } else { values.std(0.0) }
}

/// Where a crop of this side shows most detail, among nine places about the middle.
pub(crate) fn busiest_place(slice: ArrayView2<'_, f32>, side: usize) -> [f64; 2] {
    let shares = [0.5, 0.33, 0.67];
    let detail = |place: [f64; 2]| squared_slopes(crop(slice, place, side)).sum::<f64>();
    let places = shares.into_iter().flat_map(|row| shares.map(|column| [row, column]));
    places.map(|place| (place, detail(place))).max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are places").0
}

/// What the slices of the even and of the odd views say of the slice of all.
pub(crate) struct Halves {
    /// Its standard deviation, in the slice's unit. Streaks from too few views count too.
    pub noise: f64,
    /// The Fourier ring correlation at each frequency, in cycles per pixel.
    pub correlation: Vec<[f64; 2]>,
}

impl Halves {
    /// From the mean of the two slices, and half of their difference.
    pub fn compare(mean: ArrayView2<'_, f32>, half_difference: ArrayView2<'_, f32>) -> Self {
        let [mean, half_difference] = [inner_square(mean), inner_square(half_difference)];
        let finite =
            |slice: ArrayView2<'_, f32>| slice.mapv(|value| if value.is_finite() { value } else { 0.0 });
        let [common, apart] =
            [mean, half_difference].map(|slice| ring_powers(finite(crop(slice, [0.5; 2], MAX_SIDE))));
        // The halves are the mean plus and minus the other.
        let of_ring = |ring: usize| {
            let total = common[ring] + apart[ring];
            (total > 0.0)
                .then(|| [(ring as f64 + 0.5) / (2 * RINGS) as f64, (common[ring] - apart[ring]) / total])
        };
        Self {
            noise: finite(half_difference).std(0.0).into(),
            correlation: (0..RINGS).filter_map(of_ring).collect(),
        }
    }

    /// The shortest period, in pixels, down to which the halves agree. It is 2 if they do throughout.
    pub fn resolution(&self) -> f64 {
        let first_lost = self.correlation.iter().find(|&&[_, correlation]| correlation < RESOLVED);
        first_lost.map_or(2.0, |&[frequency, _]| 1.0 / frequency)
    }
}

/// The power of a square in each ring of frequencies, under a Hann window.
fn ring_powers(square: Array2<f32>) -> [f64; RINGS] {
    let side = square.nrows();
    let level = square.mean().unwrap_or(0.0);
    let window = |index: usize| (std::f32::consts::PI * (index as f32 + 0.5) / side as f32).sin().powi(2);
    let mut spectrum = Array2::from_shape_fn((side, side), |(row, column)| {
        Complex::from((square[[row, column]] - level) * window(row) * window(column))
    });
    let fft = FftPlanner::new().plan_fft_forward(side);
    for _axis in 0..2 {
        fft.process(spectrum.as_slice_mut().expect("a new array is contiguous"));
        spectrum = spectrum.t().as_standard_layout().into_owned();
    }
    let frequency = |index: usize| index.min(side - index) as f64 / side as f64;
    let mut powers = [0.0; RINGS];
    for ((row, column), value) in spectrum.indexed_iter() {
        let ring = (frequency(row).hypot(frequency(column)) * (2 * RINGS) as f64) as usize;
        if let Some(power) = powers.get_mut(ring) {
            *power += f64::from(value.norm_sqr());
        }
    }
    powers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_agree_up_to_the_signals_highest_frequency() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = || Array2::from_shape_simple_fn((400, 400), || random.f32() - 0.5);
        // Waves of every frequency up to an eighth of a cycle per pixel.
        let signal = Array2::from_shape_fn((400, 400), |(_, column)| {
            let phase =
                |wave: usize| (column * wave) as f32 * std::f32::consts::TAU / 128.0 + (wave * wave) as f32;
            (1..=16).map(|wave| phase(wave).sin()).sum::<f32>()
        });
        let halves = Halves::compare((signal + noise()).view(), noise().view());
        assert!((halves.noise / 12f64.sqrt().recip() - 1.0).abs() < 0.02);
        assert!((6.0..=8.0).contains(&halves.resolution()), "{}", halves.resolution());
    }
}
