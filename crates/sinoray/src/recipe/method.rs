use super::{Record, for_option};
use crate::algorithm::{Iterating, Solver};
use crate::options::Options;
use crate::{Compat, Kernel, Method, PlanBuilder, Precision, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MethodRecipe {
    /// `None` if the user has not chosen.
    method: Option<Method>,
    precision: Precision,
    kernel: Option<Kernel>,
    solver: Option<Solver>,
}

impl MethodRecipe {
    pub fn resolve(options: &Options) -> Result<Self> {
        let iterative = options.method.filter(|method| method.is_iterative());
        Ok(Self {
            solver: iterative.map(|method| solver_of(method, options)).transpose()?,
            method: options.method,
            precision: options.precision.unwrap_or_default(),
            kernel: options.kernel,
        })
    }

    pub fn record(&self, record: &mut Record) {
        let Self { method, precision, kernel, solver } = self;
        record.set("method", method.unwrap_or_default().name());
        record.set("precision", precision.name());
        record.set("kernel", kernel.map(Kernel::name));
        if let Some(Solver { method, iterations, strength, is_positive, extension }) = *solver {
            record.set("iterations", iterations);
            record.set("strength", (method == Method::Tv).then_some(strength));
            record.set("positive", is_positive);
            record.set("extend", extension);
            record.set("halo", method.halo());
        }
    }

    /// The slices either side that a slice depends on.
    pub fn halo(&self) -> usize {
        self.method.map_or(0, Method::halo)
    }

    pub fn needs_noise(&self) -> bool {
        self.method == Some(Method::Tv)
    }

    /// How many times as wide as the field of view an iterative method's grid is.
    pub fn extension(&self) -> Option<f64> {
        self.solver.map(|solver| solver.extension)
    }

    pub fn is_auto(&self) -> bool {
        self.method == Some(Method::Auto)
    }

    /// Whether the user has left both the method and the kernel to the defaults.
    pub fn is_unchosen(&self) -> bool {
        self.method.is_none() && self.kernel.is_none()
    }

    pub fn apply(&self, builder: PlanBuilder) -> PlanBuilder {
        let mut builder = builder.method(self.method.unwrap_or_default()).precision(self.precision);
        if let Some(Solver { iterations, strength, is_positive, extension, method: _ }) = self.solver {
            builder =
                builder.iterations(iterations).strength(strength).positive(is_positive).extend(extension);
        }
        match self.kernel {
            Some(kernel) => builder.kernel(kernel),
            None => builder,
        }
    }
}

/// The options are added one by one, so that an error names its own.
fn solver_of(method: Method, options: &Options) -> Result<Solver> {
    let mut iterating =
        Iterating { is_positive: options.positive, iterations: options.iterations, ..Iterating::default() };
    iterating.resolve(method, Compat::Sinoray).map_err(for_option("iterations"))?;
    iterating.strength = options.strength;
    iterating.resolve(method, Compat::Sinoray).map_err(for_option("strength"))?;
    iterating.extension = options.extend;
    iterating.resolve(method, Compat::Sinoray).map_err(for_option("extend"))
}
