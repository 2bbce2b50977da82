//! What the caller may say of an iterative method, and its defaults.

use sinoray_core::limits::{MAX_ITERATIONS, check_count, within};

use crate::{Compat, Error, Method, Result};

/// `None` is the method's default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Iterating {
    pub iterations: Option<usize>,
    pub strength: Option<f64>,
    pub is_positive: Option<bool>,
    pub extension: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Solver {
    pub method: Method,
    pub iterations: usize,
    pub strength: f64,
    pub is_positive: bool,
    pub extension: f64,
}

impl Iterating {
    /// The method must be an iterative one.
    pub fn resolve(&self, method: Method, compat: Compat) -> Result<Solver> {
        if compat == Compat::Nabu {
            return Err(Error::invalid("the method that imitates nabu", "fbp or fourier", method));
        }
        let iterations = self.iterations.unwrap_or(if method == Method::Sirt { 100 } else { 20 });
        check_count("iterations", iterations, MAX_ITERATIONS)?;
        let is_positive = self.is_positive.unwrap_or(method == Method::Tv);
        if is_positive && method == Method::Cgls {
            return Err(Error::invalid("the method that keeps values positive", "tv or sirt", method));
        }
        Ok(Solver {
            method,
            iterations,
            is_positive,
            strength: within("the strength", self.strength.unwrap_or(1.0), 0.001..=1000.0)?,
            extension: within("the grid's extension", self.extension.unwrap_or(1.0), 1.0..=4.0)?,
        })
    }
}
