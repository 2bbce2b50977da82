//! The work that the engine runs, one module for each kind.

mod choice;
mod correct;
mod fbp;
mod filter;
mod filter_stage;
mod fourier;
mod iterative;
mod project;
#[cfg(test)]
mod tests;
mod volume;

use sinoray_core::named_enum;

pub(crate) use self::choice::{Estimate, Machine, Processor, Use};
pub(crate) use self::correct::Correct;
pub(crate) use self::filter::FilterRows;
pub(crate) use self::iterative::Iterating;
#[cfg(feature = "files")]
pub(crate) use self::iterative::Solver;
pub(crate) use self::project::Project;
pub(crate) use self::volume::{BackprojectVolume, ProjectRays};
use crate::engine::Algorithm;
use crate::{Filter, Geometry, Kernel, NonFinite, Result};

named_enum! {
    /// How sinograms become slices. All have one scale, and only [`Fbp`](Self::Fbp) takes rays that are not parallel. The iterative ones use no filter.
    #[derive(Default)]
    pub enum Method as "the method" {
        /// Direct backprojection, whose time grows with the cube of the width.
        #[default]
        Fbp = "fbp",
        /// Gridding and a 2D FFT, in f32, whose time grows with about its square.
        Fourier = "fourier",
        /// The faster of the two for the job and the machine. [`Plan::method`](crate::Plan::method) says which.
        Auto = "auto",
        /// An iterative fit with little total variation, within the slices and across them. It suits few views, few
        /// photons and a limited angle.
        Tv = "tv",
        /// The simultaneous iterative reconstruction technique.
        Sirt = "sirt",
        /// Least squares by conjugate gradients.
        Cgls = "cgls",
    }
}

impl Method {
    /// Whether it is [`Tv`](Self::Tv), [`Sirt`](Self::Sirt) or [`Cgls`](Self::Cgls).
    pub fn is_iterative(self) -> bool {
        matches!(self, Self::Tv | Self::Sirt | Self::Cgls)
    }

    /// The slices either side that a slice depends on.
    pub(crate) fn halo(self) -> usize {
        if self == Self::Tv { iterative::HALO } else { 0 }
    }

    pub(crate) fn algorithm<'a>(
        self,
        geometry: &'a Geometry,
        settings: &'a Settings,
    ) -> Result<Box<dyn Algorithm + 'a>> {
        if self != Self::Fbp {
            geometry.check_parallel(&format!("the method {self}"))?;
        }
        Ok(match self {
            Self::Fbp => Box::new(fbp::Fbp::new(geometry, settings)),
            Self::Fourier => Box::new(fourier::Fourier::new(geometry, settings)),
            Self::Auto => unreachable!("a builder chooses a method before it asks for an algorithm"),
            Self::Tv | Self::Sirt | Self::Cgls => {
                Box::new(iterative::Iterative::new(self, geometry, settings)?)
            }
        })
    }
}

named_enum! {
    /// The arithmetic that backprojection may use.
    #[derive(Default)]
    pub enum Precision as "the precision" {
        /// The fastest: f16 operands and f32 sums where there are tensor cores and enough slices.
        #[default]
        Auto = "auto",
        /// f32 throughout.
        F32 = "f32",
    }
}

/// What a method is told beside the geometry.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub filter: Filter,
    pub kernel: Option<Kernel>,
    pub precision: Precision,
    pub non_finite: NonFinite,
    pub iterating: Iterating,
}
