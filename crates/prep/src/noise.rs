//! How noisy a scan's line integrals are, from a few of its rows and views.

use ndarray::{Array3, ArrayView3, Axis};
use sinoray_core::Result;

use crate::projections::{Projections, evenly};
use crate::statistics::spread;
use crate::steps::Phase;
use crate::{Correction, Domain};

const VIEWS: usize = 64;
/// Pixels do not fit any sample exactly. That error is about this share of one pixel's attenuation.
const MODEL_ERROR: f64 = 0.5;
/// It keeps an empty scan's weight above 0.
const DEVIATION_OF_NOTHING: f32 = 1e-12;
/// A row is outside the beam if it has the noise of about ten photons, and this many times that of the quietest.
const UNLIT_DEVIATION: f32 = 0.3;
const UNLIT_FACTOR: f32 = 3.0;

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    /// The standard deviation of a corrected line integral.
    pub deviation: f32,
    /// If the samples were counted: the usual line integral, which that is the deviation of.
    pub level: Option<f32>,
}

impl Noise {
    /// How many binned rows a volume's noise is measured on.
    pub const ROWS: usize = 16;
    /// Counting gives `b` a variance of `exp(b − level)` times the usual one. The exponent is kept within these
    /// bounds, since a wider range slows a solver and gains nothing.
    pub const EXPONENTS: [f32; 2] = [-2.0, 0.7];

    /// Of `scan` once it has had the binning and the steps of `correction`. Filters hide noise from the differences
    /// of neighbours, so it is measured before them, and multiplied by what they leave of it.
    pub fn estimate(
        scan: &dyn Projections,
        correction: &Correction,
        is_counted: bool,
        max_rows: usize,
    ) -> Result<Self> {
        let [all_rows, all_views, columns] = scan.shape();
        // A detector that does not fill one bin is read as it is.
        let bin = if all_rows < correction.bin { 1 } else { correction.bin };
        let unread_bin = if bin == correction.bin { 1 } else { correction.bin * all_rows };
        let rows: Vec<_> =
            evenly(all_rows / bin, max_rows).flat_map(|slice| slice * bin..(slice + 1) * bin).collect();
        let integrals = lit_rows(scan.read(&rows, bin, &Vec::from_iter(evenly(all_views, VIEWS)))?);

        let total =
            |power: i32| integrals.iter().map(|&value| f64::from(value.abs()).powi(power)).sum::<f64>();
        // The mean is weighted by the values themselves, so that air does not count.
        let usual = total(2) / total(1).max(f64::MIN_POSITIVE);
        let level = is_counted.then_some(usual as f32);
        let measured = deviation_of(integrals.view(), level);

        let shape = [all_rows / bin, columns / correction.bin];
        let left = measured * correction.noise_gain(shape)? / (unread_bin as f32).sqrt();
        let of_model = (MODEL_ERROR * usual / shape[1] as f64) as f32;
        let deviation = left.max(of_model);
        Ok(Self { deviation: if deviation > 1e-30 { deviation } else { DEVIATION_OF_NOTHING }, level })
    }
}

/// From second differences along the rows. With a level, each is scaled to the noise that counting has there.
fn deviation_of(integrals: ArrayView3<'_, f32>, level: Option<f32>) -> f32 {
    let [least, most] = Noise::EXPONENTS;
    let relative = |value: f32| level.map_or(1.0, |level| ((value - level).clamp(least, most) / 2.0).exp());
    let threes = integrals.rows().into_iter().flat_map(|line| line.to_slice().unwrap_or_default().windows(3));
    let differences = threes.map(|three| (three[0] - 2.0 * three[1] + three[2]) / relative(three[1]));
    // Samples that are masked or saturated do not differ at all.
    spread(differences.filter(|&difference| difference != 0.0)) / 6f32.sqrt()
}

/// Slits often leave much of a detector in the dark, and its noise says nothing of the sample's.
fn lit_rows(integrals: Array3<f32>) -> Array3<f32> {
    let deviations: Vec<f32> =
        integrals.axis_chunks_iter(Axis(0), 1).map(|row| deviation_of(row, None)).collect();
    let quietest =
        deviations.iter().copied().filter(|&deviation| deviation > 0.0).fold(f32::INFINITY, f32::min);
    let limit = UNLIT_DEVIATION.max(UNLIT_FACTOR * quietest);
    let lit = Vec::from_iter((0..deviations.len()).filter(|&row| deviations[row] <= limit));
    integrals.select(Axis(0), &lit).as_standard_layout().into_owned()
}

impl Correction {
    /// The share of white noise that its filters leave in a frame of this shape. That is the norm of what they
    /// make of one pixel.
    fn noise_gain(&self, frame: [usize; 2]) -> Result<f32> {
        let filters =
            self.steps.iter().filter(|step| matches!(step.0.phase(), Phase::Retrieval | Phase::Projections));
        let side = 2 * filters.clone().map(|step| step.margin()).sum::<usize>() + 1;
        let [rows, columns] = frame.map(|length| length.min(side));
        let mut response = vec![0.0; rows * columns];
        response[rows / 2 * columns + columns / 2] = 1.0;
        for step in filters {
            step.0.on_cpu(&mut response, [rows, 1, columns], Domain::Attenuation)?;
        }
        Ok(response.iter().map(|value| value * value).sum::<f32>().sqrt())
    }

    /// Only what makes line integrals of the raw samples.
    #[doc(hidden)]
    pub fn normalising(&self) -> Self {
        Self { bin: 1, air: None, steps: Vec::new(), alignment: None, ..self.clone() }
    }

    /// Whether its input is counts or transmissions.
    #[doc(hidden)]
    pub fn is_of_intensities(&self) -> bool {
        self.input == Domain::Transmission
    }
}
