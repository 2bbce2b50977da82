use sinoray_core::limits::{MAX_ITERATIONS, check_count};

use super::{Record, for_option};
use crate::options::Options;
use crate::{Compat, Complex, Filter, Padding, Result, Window};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FilterRecipe {
    window: Window,
    cutoff: f64,
    padding: Padding,
    /// Only the window that imitates SIRT has any.
    iterations: Option<usize>,
}

impl FilterRecipe {
    pub fn resolve(options: &Options, compat: Compat) -> Result<Self> {
        let cutoff = options.cutoff.unwrap_or(Filter::DEFAULT_CUTOFF);
        Filter::check_cutoff(cutoff, compat).map_err(for_option("cutoff"))?;
        let padding = options.padding.unwrap_or(Padding::default_for(compat));
        let window = options.filter.unwrap_or_default();
        let iterations =
            (window == Window::Sirt).then(|| options.iterations.unwrap_or(Filter::DEFAULT_ITERATIONS));
        check_count("iterations", iterations.unwrap_or(1), MAX_ITERATIONS)
            .map_err(for_option("iterations"))?;
        Ok(Self { window, cutoff, padding, iterations })
    }

    pub fn record(&self, record: &mut Record) {
        let Self { window, cutoff, padding, iterations } = self;
        record.set("iterations", *iterations);
        record.set("filter", window.name());
        record.set("cutoff", *cutoff);
        record.set("padding", padding.name());
    }

    /// The filter, with the caller's own response if there is one.
    pub fn filter(&self, response: Option<Vec<Complex<f64>>>) -> Filter {
        let filter = response.map_or(Filter::new(self.window), Filter::custom);
        filter
            .cutoff(self.cutoff)
            .padding(self.padding)
            .iterations(self.iterations.unwrap_or(Filter::DEFAULT_ITERATIONS))
    }
}
