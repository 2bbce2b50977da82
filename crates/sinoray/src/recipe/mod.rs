//! What will be done. [`Recipe::resolve`] reads the options once, fills in defaults and checks the
//! rules, for files and for arrays alike. Nothing below it sees [`Options`].
//!
//! Each part of a recipe has a `record` method that takes it apart without `..`, so a new field
//! does not compile until it is recorded.

mod align;
mod beam;
mod filter;
mod geometry;
mod grid;
mod input;
mod launcher;
mod method;
mod output;
mod prepare;
mod projection;
mod rays;
mod record;
mod running;
mod steps;
#[cfg(test)]
mod tests;

use sinoray_io::{Selection, Values};
use sinoray_prep::projections::Projections;

pub(crate) use self::align::AlignRecipe;
use self::beam::BeamRecipe;
use self::filter::FilterRecipe;
pub use self::geometry::AnyGeometry;
use self::grid::GridRecipe;
pub(crate) use self::input::{InputRecipe, ScanFacts};
use self::method::MethodRecipe;
pub(crate) use self::output::{Encoding, OutputRecipe};
pub(crate) use self::prepare::PrepareRecipe;
pub(crate) use self::projection::ProjectionRecipe;
pub(crate) use self::rays::{Lengths, Rays};
pub(crate) use self::record::Record;
pub(crate) use self::running::{Running, explain_budget};
use crate::options::Options;
use crate::stream::RowMap;
use crate::{Correction, Error, Noise, PlanBuilder, Resources, Result};

/// Everything that decides the values, in the order of the work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Recipe {
    pub input: InputRecipe,
    pub rows: Selection,
    pub prepare: PrepareRecipe,
    pub filter: FilterRecipe,
    pub beam: BeamRecipe,
    pub grid: GridRecipe,
    pub method: MethodRecipe,
    pub encoding: Encoding,
}

/// Names the option that gave a value which the library refuses.
pub(crate) fn for_option(option: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Invalid { .. } | Error::TooLarge { .. } | Error::Empty { .. } => Error::usage(option, error),
        other => other,
    }
}

impl Recipe {
    pub fn resolve(options: &Options, facts: &ScanFacts) -> Result<Self> {
        options.check_rules()?;
        let beam = BeamRecipe::resolve(options, facts)?;
        Ok(Self {
            input: InputRecipe::resolve(options, facts),
            rows: options.rows.unwrap_or_default(),
            prepare: PrepareRecipe::resolve(options, facts, &beam)?,
            filter: FilterRecipe::resolve(options, beam.compat)?,
            grid: GridRecipe::resolve(options)?,
            method: MethodRecipe::resolve(options)?,
            encoding: Encoding::resolve(options)?,
            beam,
        })
    }

    /// The `parameters` of a volume that is made about this centre.
    pub fn record(&self, center: f64) -> Record {
        let Self { input, rows, prepare, filter, beam, grid, method, encoding } = self;
        let mut record = Record::default();
        input.record(&mut record);
        record.set("rows", rows.to_string());
        prepare.record(&mut record);
        filter.record(&mut record);
        beam.record(&mut record, center);
        grid.record(&mut record);
        method.record(&mut record);
        encoding.record(&mut record);
        record
    }

    /// Which detector rows each slice needs.
    pub fn row_map(&self) -> RowMap {
        RowMap::new(
            self.input.shape[0],
            Some(&self.prepare.complete(Correction::attenuation())),
            self.method.halo(),
        )
    }

    /// That of a normalised scan once it is corrected, if the method needs it.
    pub fn noise(&self, scan: &dyn Projections, max_rows: usize) -> Result<Option<Noise>> {
        let correction = self.prepare.complete(Correction::attenuation());
        let is_counted = self.input.values != Values::Attenuation;
        self.method
            .needs_noise()
            .then(|| Noise::estimate(scan, &correction, is_counted, max_rows))
            .transpose()
    }

    /// The side of a voxel, if it is known.
    pub fn voxel_size_cm(&self) -> Option<f64> {
        self.beam.pixel_size_cm.map(|size| size * self.prepare.bin as f64)
    }

    pub fn plan(&self, geometry: AnyGeometry, resources: Resources) -> PlanBuilder {
        self.method.apply(geometry.plan().filter(self.filter.filter(None)).resources(resources))
    }

    /// Whether a plan for one serves the other, about the same centre.
    pub fn has_plan_of(&self, other: &Self) -> bool {
        let Self { input, rows, prepare, filter, beam, grid, method, encoding: _ } = self;
        let chooses_alike = !method.is_auto() || *rows == other.rows;
        chooses_alike
            && self.rays() == other.rays()
            && (input, prepare.bin, filter) == (&other.input, other.prepare.bin, &other.filter)
            && (beam, grid, method) == (&other.beam, &other.grid, &other.method)
    }
}
