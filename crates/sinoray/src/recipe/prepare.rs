use std::ops::Range;

use super::steps::{self, Detector, StepRecipe};
use super::{AlignRecipe, BeamRecipe, Record, ScanFacts, for_option};
use crate::options::Options;
use crate::{Correction, Result};

/// How normalised samples become the line integrals that are reconstructed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PrepareRecipe {
    pub bin: usize,
    air: Option<Range<usize>>,
    steps: Vec<StepRecipe>,
    pub align: Option<AlignRecipe>,
}

impl PrepareRecipe {
    pub fn resolve(options: &Options, facts: &ScanFacts, beam: &BeamRecipe) -> Result<Self> {
        let bin = options.bin.unwrap_or(1);
        let [rows, views, columns] = facts.shape;
        let mut prepare = Self { bin, air: options.air.clone(), steps: Vec::new(), align: None };
        // A detector that does not fill one bin repeats its last row.
        prepare.check_shape([rows.max(bin), views, columns])?;
        let detector = Detector {
            columns: columns / bin,
            distance_cm: beam.lengths.effective_distance_cm(),
            pixel_size_cm: beam.pixel_size_cm.map(|size| size * bin as f64),
            metadata: facts.metadata,
        };
        prepare.steps = steps::resolve(options, &detector)?;
        prepare.align = AlignRecipe::resolve(options, facts)?;
        Ok(prepare)
    }

    pub fn record(&self, record: &mut Record) {
        let Self { bin, air, steps, align } = self;
        record.set("bin", *bin);
        record.set("air", air.as_ref().map(|air| vec![air.start, air.end]));
        steps::record(steps, record);
        if let Some(align) = align {
            align.record(record);
        }
    }

    /// Checks the binning and the air columns against raw sinograms.
    pub fn check_shape(&self, raw_shape: [usize; 3]) -> Result<()> {
        Correction::attenuation().bin(self.bin).output_shape(raw_shape, 0).map_err(for_option("bin"))?;
        self.complete(Correction::attenuation()).output_shape(raw_shape, 0).map_err(for_option("air"))?;
        Ok(())
    }

    pub fn has_air_columns(&self) -> bool {
        self.air.is_some()
    }

    /// Whether it leaves line integrals as they are.
    pub fn does_nothing(&self) -> bool {
        let Self { bin, air, steps, align } = self;
        *bin == 1 && air.is_none() && steps.is_empty() && align.is_none()
    }

    /// Adds itself to a correction that only normalises.
    pub fn complete(&self, normalising: Correction) -> Correction {
        self.complete_from(0, normalising)
    }

    /// The same for the detector's rows from this one on.
    pub fn complete_from(&self, first_row: usize, normalising: Correction) -> Correction {
        let mut correction = normalising.bin(self.bin);
        if let Some(air) = &self.air {
            correction = correction.air(air.clone());
        }
        for StepRecipe { step, .. } in &self.steps {
            correction = correction.step(step.clone());
        }
        match &self.align {
            Some(align) => correction.align(align.alignment().starting_at(first_row)),
            None => correction,
        }
    }

    pub fn tilt_degrees(&self) -> f64 {
        self.align.as_ref().map_or(0.0, |align| align.tilt_degrees)
    }

    pub fn shifts(&self) -> Option<&[[f64; 2]]> {
        self.align.as_ref()?.shifts.as_deref()
    }
}
