use super::Record;
use crate::options::Options;
use crate::{Kernel, Method, PlanBuilder, Precision};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MethodRecipe {
    /// `None` if the user has not chosen.
    method: Option<Method>,
    precision: Precision,
    kernel: Option<Kernel>,
}

impl MethodRecipe {
    pub fn resolve(options: &Options) -> Self {
        Self {
            method: options.method,
            precision: options.precision.unwrap_or_default(),
            kernel: options.kernel,
        }
    }

    pub fn record(&self, record: &mut Record) {
        let Self { method, precision, kernel } = self;
        record.set("method", method.unwrap_or_default().name());
        record.set("precision", precision.name());
        record.set("kernel", kernel.map(Kernel::name));
    }

    pub fn is_auto(&self) -> bool {
        self.method == Some(Method::Auto)
    }

    /// Whether the user has left both the method and the kernel to the defaults.
    pub fn is_unchosen(&self) -> bool {
        self.method.is_none() && self.kernel.is_none()
    }

    pub fn apply(&self, builder: PlanBuilder) -> PlanBuilder {
        let builder = builder.method(self.method.unwrap_or_default()).precision(self.precision);
        match self.kernel {
            Some(kernel) => builder.kernel(kernel),
            None => builder,
        }
    }
}
