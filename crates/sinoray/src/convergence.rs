//! How an iterative method fared.

use std::ops::Range;

use sinoray_solve::History;

use crate::Method;

/// The course of an iterative method, over all the slices that it made.
#[derive(Clone, Debug)]
pub struct Convergence {
    method: Method,
    weight: Option<f64>,
    /// These are sums of squares, so that those of batches add up.
    residuals: Vec<f64>,
    data: f64,
    change: f64,
    images: f64,
    noise: Option<SliceNoise>,
    slices: usize,
}

/// The squared norms of one slice's noise: in its data, and in its FBP.
#[derive(Clone, Copy, Debug)]
struct SliceNoise {
    #[cfg_attr(not(feature = "files"), expect(dead_code, reason = "only warnings need it"))]
    data: f64,
    image: f64,
}

fn root_of_ratio(top: f64, bottom: f64) -> f64 {
    if bottom > 0.0 { (top / bottom).sqrt() } else { 0.0 }
}

impl Convergence {
    pub(crate) fn new(method: Method, history: &History, slices: Range<usize>, weight: Option<f64>) -> Self {
        let squares =
            |norms: &Vec<f32>| norms[slices.clone()].iter().map(|&norm| f64::from(norm).powi(2)).sum::<f64>();
        Self {
            method,
            weight,
            residuals: history.residuals.iter().map(squares).collect(),
            data: squares(&history.data),
            change: squares(&history.change),
            images: squares(&history.images),
            noise: None,
            slices: slices.len(),
        }
    }

    pub(crate) fn with_noise(self, data: f64, image: f64) -> Self {
        Self { noise: Some(SliceNoise { data, image }), ..self }
    }

    /// Adds further slices of the same job.
    pub(crate) fn add(&mut self, other: &Self) {
        for (sum, residual) in self.residuals.iter_mut().zip(&other.residuals) {
            *sum += residual;
        }
        self.data += other.data;
        self.change += other.change;
        self.images += other.images;
        self.slices += other.slices;
    }

    /// The residual that each iteration began with, as `‖A·x − b‖ / ‖b‖`.
    pub fn residuals(&self) -> Vec<f64> {
        self.residuals.iter().map(|&residual| root_of_ratio(residual, self.data)).collect()
    }

    /// How far the last iteration moved the slices, as a share of their norm. For total variation, the noise of
    /// an FBP counts towards that norm.
    pub fn last_change(&self) -> f64 {
        // A slice of air has next to no norm of its own.
        let of_noise = self.noise.map_or(0.0, |noise| noise.image * self.slices as f64);
        root_of_ratio(self.change, self.images + of_noise)
    }

    /// The weight on the total variation, with values per pixel. The other methods have none.
    pub fn weight(&self) -> Option<f64> {
        self.weight
    }

    /// The last residual, if it is a third of the data and far beyond their noise.
    #[cfg(feature = "files")]
    pub(crate) fn poor_fit(&self) -> Option<f64> {
        let residual = *self.residuals.last()?;
        let is_poor = residual > self.data / 9.0 && residual > 9.0 * self.noise?.data * self.slices as f64;
        is_poor.then(|| root_of_ratio(residual, self.data))
    }

    /// Whether the last change was within 0.5%. SIRT and CGLS must stop before they fit the noise, and may have 2%.
    pub fn has_converged(&self) -> bool {
        self.last_change() <= if self.method == Method::Tv { 0.005 } else { 0.02 }
    }
}
