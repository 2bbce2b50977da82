use std::f64::consts::PI;
use std::sync::Arc;

use rustfft::FftPlanner;

use crate::limits::{MAX_ITERATIONS, check_count};
use crate::{Compat, Complex, Error, Result, named_enum};

named_enum! {
    /// The window that multiplies the ramp, or a filter without one.
    #[derive(Default)]
    pub enum Window as "the filter" {
        /// The plain ramp: the sharpest and the noisiest.
        #[default]
        RamLak = "ramlak" | "ram-lak",
        /// `sinc(v/2)`, where `v` is the frequency over the cutoff.
        SheppLogan = "shepp-logan",
        /// `cos(πv/2)`.
        Cosine = "cosine",
        /// `0.54 + 0.46 cos(πv)`.
        Hamming = "hamming",
        /// `0.5 + 0.5 cos(πv)`.
        Hann = "hann",
        /// Flat up to half the cutoff, then half a cosine.
        Tukey = "tukey",
        /// `sinc(v)`.
        Lanczos = "lanczos",
        /// The cubic B-spline: the smoothest.
        Parzen = "parzen",
        /// A Hilbert transform in place of the ramp, for differential data.
        Hilbert = "hilbert",
        /// No filtering.
        None = "none",
        /// What some iterations of SIRT leave of each frequency; see [`Filter::iterations`].
        Sirt = "sirt",
    }
}

named_enum! {
    /// What a row `a b c d` is extended with before it is filtered.
    pub enum Padding as "the padding" {
        // `cuda/filter.cu` has the same order, which a test of the filter crate checks.
        /// `0 0 | a b c d | 0 0`
        Zeros = "zeros" | "zero" | "constant",
        /// `a a | a b c d | d d`
        Edge = "edge" | "edges",
        /// `c b | a b c d | c b`
        Reflect = "reflect" | "mirror",
        /// `b a | a b c d | d c`
        Symmetric = "symmetric",
        /// `c d | a b c d | a b`
        Wrap = "wrap",
    }
}

impl Padding {
    /// The column that position `at` of a padded row repeats; `None` for zero.
    #[doc(hidden)]
    pub fn source(self, at: isize, columns: usize) -> Option<usize> {
        let n = columns as isize;
        let fold = |period: isize, turn: isize| {
            let folded = at.rem_euclid(period);
            if folded < n { folded } else { period - folded - turn }
        };
        let column = match self {
            _ if (0..n).contains(&at) => at,
            Self::Zeros => return None,
            Self::Edge => at.clamp(0, n - 1),
            Self::Reflect => fold((2 * n - 2).max(1), 0),
            Self::Symmetric => fold(2 * n, 1),
            Self::Wrap => at.rem_euclid(n),
        };
        Some(column as usize)
    }
}

/// The FFT length for rows of `columns` samples: the smallest multiple of 4 that is at least
/// twice that and has no prime factor above 7.
pub fn padded_length(columns: usize) -> usize {
    let is_smooth = |mut rest: usize| {
        for prime in [2, 3, 5, 7] {
            while rest.is_multiple_of(prime) {
                rest /= prime;
            }
        }
        rest == 1
    };
    let mut length = 4 * columns.div_ceil(2).max(1);
    while !is_smooth(length) {
        length += 4;
    }
    length
}

#[derive(Clone, Debug)]
enum FilterShape {
    Window(Window),
    Custom(Arc<[Complex<f64>]>),
}

/// How the rows of a sinogram are filtered. The default is the plain ramp with edge padding.
#[derive(Clone, Debug)]
pub struct Filter {
    shape: FilterShape,
    cutoff: f64,
    padding: Option<Padding>,
    iterations: usize,
}

impl Default for Filter {
    fn default() -> Self {
        Self::new(Window::default())
    }
}

impl From<Window> for Filter {
    fn from(window: Window) -> Self {
        Self::new(window)
    }
}

impl Padding {
    #[doc(hidden)]
    pub fn default_for(compat: Compat) -> Self {
        if compat.is_nabu() { Self::Zeros } else { Self::Edge }
    }
}

impl Filter {
    #[doc(hidden)]
    pub const DEFAULT_CUTOFF: f64 = 1.0;
    #[doc(hidden)]
    pub const DEFAULT_ITERATIONS: usize = 100;

    /// nabu takes a cutoff beyond the Nyquist frequency too.
    #[doc(hidden)]
    pub fn check_cutoff(cutoff: f64, compat: Compat) -> Result<()> {
        let largest = if compat.is_nabu() { f64::MAX } else { 1.0 };
        if cutoff > 0.0 && cutoff <= largest {
            return Ok(());
        }
        Err(Error::invalid("the cutoff", "above 0 and at most 1", cutoff))
    }

    /// The ramp times a window.
    pub fn new(window: Window) -> Self {
        Self {
            shape: FilterShape::Window(window),
            cutoff: Self::DEFAULT_CUTOFF,
            padding: None,
            iterations: Self::DEFAULT_ITERATIONS,
        }
    }

    /// The caller's own response, ramp included, at bins `0..=L/2` of a real FFT. `L` is
    /// [`Geometry::padded_length`](crate::Geometry::padded_length), and the plain ramp is close to
    /// `k / L`. Values may be real or complex.
    pub fn custom(response: impl IntoIterator<Item = impl Into<Complex<f64>>>) -> Self {
        Self { shape: FilterShape::Custom(response.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    /// Stretches the window to end at this fraction of the Nyquist frequency, and passes nothing above.
    pub fn cutoff(self, cutoff: f64) -> Self {
        Self { cutoff, ..self }
    }

    /// Sets the padding, which is otherwise [`Padding::Edge`], or zeros under [`Compat::Nabu`].
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding: Some(padding), ..self }
    }

    /// The iterations that [`Window::Sirt`] imitates; 100 by default. More are sharper and noisier.
    pub fn iterations(self, iterations: usize) -> Self {
        Self { iterations, ..self }
    }

    /// The window; `None` for a custom response.
    pub fn window(&self) -> Option<Window> {
        match self.shape {
            FilterShape::Window(window) => Some(window),
            FilterShape::Custom(_) => None,
        }
    }

    /// Works the filter out for rows of `columns` samples.
    #[doc(hidden)]
    pub fn response(&self, columns: usize, compat: Compat) -> Result<Response> {
        let nabu = compat.is_nabu();
        Self::check_cutoff(self.cutoff, compat)?;
        let length = padded_length(columns);
        let padding = self.padding.unwrap_or(Padding::default_for(compat));
        let mut half = match &self.shape {
            FilterShape::Window(Window::None) if nabu || self.cutoff == 1.0 => {
                return Ok(Response { length: columns, padding, spectrum: None, gain_bound: 1.0 });
            }
            FilterShape::Window(Window::Sirt) => like_sirt(self.iterations, columns, length)?,
            FilterShape::Window(window) => windowed_ramp(*window, length, self.cutoff, nabu),
            FilterShape::Custom(values) => checked_response(values, length)?,
        };
        if !nabu {
            let last_passed = (self.cutoff * (length / 2) as f64) as usize;
            for value in half.iter_mut().skip(last_passed + 1) {
                *value = 0.0.into();
            }
        }
        // A filter that keeps rows real has no imaginary part at frequency 0 or at the Nyquist frequency.
        half[0].im = 0.0;
        half[length / 2].im = 0.0;
        let mirrored = half[1..length / 2].iter().rev().map(Complex::conj);
        let mut full: Vec<_> =
            half.iter().copied().chain(mirrored).map(|value| value / length as f64).collect();
        let spectrum = full.iter().map(|value| Complex::new(value.re as f32, value.im as f32)).collect();
        FftPlanner::new().plan_fft_inverse(length).process(&mut full);
        let gain_bound = full.iter().map(|tap| tap.re.abs()).sum::<f64>() as f32;
        Ok(Response { length, padding, spectrum: Some(spectrum), gain_bound })
    }
}

/// A [`Filter`] worked out for one row length.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// The length of a padded row.
    pub length: usize,
    /// What the row is padded with.
    pub padding: Padding,
    /// The factor at each of the `length` bins of a complex FFT, with the inverse transform's
    /// `1 / length`. `None` leaves rows as they are.
    pub spectrum: Option<Vec<Complex<f32>>>,
    /// No filtered sample exceeds the largest input times this.
    pub gain_bound: f32,
}

impl Response {
    /// With a row of `columns` samples at index 0, where its right padding ends. The left padding
    /// follows, wrapped round.
    pub fn right_end(&self, columns: usize) -> usize {
        self.length - (self.length - columns) / 2
    }
}

fn checked_response(values: &[Complex<f64>], length: usize) -> Result<Vec<Complex<f64>>> {
    if values.len() != length / 2 + 1 {
        return Err(Error::Count {
            what: "values in the response",
            expected: length / 2 + 1,
            received: values.len(),
        });
    }
    match values.iter().position(|value| !value.is_finite() || value.norm() > 1e6) {
        Some(at) => {
            Err(Error::invalid(format!("value {at} of the response"), "finite and within ±1e6", values[at]))
        }
        None => Ok(values.to_vec()),
    }
}

fn windowed_ramp(window: Window, length: usize, cutoff: f64, nabu: bool) -> Vec<Complex<f64>> {
    let bins = length / 2 + 1;
    match window {
        Window::None => vec![1.0.into(); bins],
        Window::Hilbert => vec![Complex::new(0.0, -0.5 / PI); bins],
        Window::RamLak
        | Window::SheppLogan
        | Window::Cosine
        | Window::Hamming
        | Window::Hann
        | Window::Tukey
        | Window::Lanczos
        | Window::Parzen
        | Window::Sirt => {
            let ramp = ramp(length);
            let gain = |bin| if bin == 0 { 1.0 } else { window_gain(window, bin, length, cutoff, nabu) };
            (0..bins).map(|bin| (ramp[bin].re * gain(bin)).into()).collect()
        }
    }
}

/// The ramp times the share of each frequency that so many Landweber steps recover (Zeng, 2012).
fn like_sirt(iterations: usize, columns: usize, length: usize) -> Result<Vec<Complex<f64>>> {
    check_count("iterations", iterations, MAX_ITERATIONS)?;
    // In a square slice, the mean ray is about this share of the width long.
    let mean_ray = 0.88 * columns as f64;
    let of_one_step = |bin: usize| (length as f64 / (PI * mean_ray * bin as f64)).min(1.0);
    let recovered = |bin: usize| 1.0 - (1.0 - of_one_step(bin)).powi(iterations as i32);
    let ramp = ramp(length);
    Ok((0..=length / 2).map(|bin| (ramp[bin].re * recovered(bin)).into()).collect())
}

/// The transform of the band-limited ramp's samples. Sampling |k| itself would give slices the wrong mean.
fn ramp(length: usize) -> Vec<Complex<f64>> {
    let tap = |index: usize| match index.min(length - index) {
        0 => 0.25,
        distance if distance % 2 == 1 => -(PI * distance as f64).powi(-2),
        _ => 0.0,
    };
    let mut ramp: Vec<Complex<f64>> = (0..length).map(|index| tap(index).into()).collect();
    FftPlanner::new().plan_fft_forward(length).process(&mut ramp);
    ramp
}

fn window_gain(window: Window, bin: usize, length: usize, cutoff: f64, nabu: bool) -> f64 {
    let sinc = |z: f64| (PI * z).sin() / (PI * z);
    let v = 2.0 * bin as f64 / (length as f64 * cutoff);
    // Tukey and Lanczos are sampled half a bin higher, as nabu does, which also never stretches them.
    let stretch = if nabu { 1.0 } else { cutoff };
    let t = ((2 * bin + 1) as f64 / ((length - 1) as f64 * stretch)).min(1.0);
    match window {
        Window::SheppLogan => sinc(v / 2.0),
        Window::Cosine => (PI * v / 2.0).cos(),
        Window::Hamming => 0.54 + 0.46 * (PI * v).cos(),
        Window::Hann => 0.5 + 0.5 * (PI * v).cos(),
        Window::Tukey => {
            let taper = if nabu { cutoff / 2.0 } else { 0.5 };
            0.5 + 0.5 * (PI * (t - 1.0 + taper).max(0.0) / taper).cos()
        }
        Window::Lanczos => sinc(t),
        Window::Parzen if v <= 0.5 => 1.0 - 6.0 * v * v * (1.0 - v),
        Window::Parzen => 2.0 * (1.0 - v).max(0.0).powi(3),
        Window::RamLak | Window::Hilbert | Window::None | Window::Sirt => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padded_lengths_match_nabu() {
        assert_eq!([96, 97, 101, 161, 2049, 1].map(padded_length), [192, 196, 216, 324, 4116, 4]);
    }

    #[test]
    fn a_cutoff_is_a_true_low_pass_for_every_window() {
        for &window in Window::ALL {
            let spectrum =
                Filter::new(window).cutoff(0.5).response(64, Compat::Sinoray).unwrap().spectrum.unwrap();
            assert!(spectrum[33..96].iter().all(|value| value.norm() == 0.0), "{window}");
            assert!(spectrum[1..31].iter().all(|value| value.norm() > 0.0), "{window}");
        }
    }

    #[test]
    fn names_ignore_case_and_unknown_ones_list_the_choices() {
        assert_eq!("Ram-Lak".parse::<Window>().unwrap(), Window::RamLak);
        assert!("ramp".parse::<Window>().unwrap_err().to_string().contains("shepp-logan"));
    }
}
