//! A correction cut into passes over its data. The CPU and the GPU run the same passes.

use std::ops::Range;

use crate::pointwise::Pointwise;
use crate::steps::Phase;
use crate::{Correction, Domain, Step};

/// A conversion into a new array, and the steps that then work in that array.
pub(crate) struct CorrectionPass {
    pub pointwise: Pointwise,
    pub steps: Vec<PlannedStep>,
    /// What the array holds.
    pub domain: Domain,
    /// The last pass writes the caller's output, and each other one an array of its own.
    pub is_last: bool,
}

pub(crate) struct PlannedStep {
    pub step: Step,
    /// Neither this step nor a later one reads the rows of the margin, so it can leave them out.
    skips_margin: bool,
}

/// The rows that concern one pass, numbered as in the whole array that it could make.
pub(crate) struct PassRows {
    /// The rows that it makes.
    pub made: Range<usize>,
    /// The rows behind those that the last pass must finish. The others are the steps' margin.
    finished: Range<usize>,
    /// The rows behind those that the caller wants, which alone are counted.
    pub wanted: Range<usize>,
}

impl CorrectionPass {
    fn new(pointwise: Pointwise, steps: Vec<PlannedStep>, domain: Domain, is_last: bool) -> Self {
        for PlannedStep { step, .. } in &steps {
            assert!(step.check_domain(domain).is_ok(), "{step:?} needs a domain that its phase lacks");
            assert!(!is_last || step.margin() == 0, "{step:?} needs a margin, which the last pass lacks");
        }
        Self { pointwise, steps, domain, is_last }
    }

    /// Its whole array would have `rows`. Of the `slices` rows of the result the caller wants some, for which
    /// an alignment needs more to be finished.
    pub fn rows(&self, rows: usize, slices: usize, [finished, wanted]: [&Range<usize>; 2]) -> PassRows {
        let own = |part: &Range<usize>| part.start * (rows / slices)..part.end * (rows / slices);
        PassRows {
            made: if self.is_last { finished.clone() } else { 0..rows },
            finished: own(finished),
            wanted: own(wanted),
        }
    }

    /// The length of its own array, given the shape that it makes.
    pub fn array_length(&self, shape: [usize; 3]) -> usize {
        if self.is_last { 0 } else { shape.iter().product() }
    }
}

impl PassRows {
    /// The rows that a step must work on, counted from the first that was made.
    pub fn for_step(&self, step: &PlannedStep) -> Range<usize> {
        let rows = if step.skips_margin { &self.finished } else { &self.made };
        rows.start - self.made.start..rows.end - self.made.start
    }
}

/// A correction's steps, by the array that they can work in.
#[derive(Default)]
struct StepGroups {
    unbinned: Vec<PlannedStep>,
    binned: Vec<PlannedStep>,
    after_logarithm: Vec<PlannedStep>,
}

impl Correction {
    fn step_groups(&self) -> StepGroups {
        let mut groups = StepGroups::default();
        for (index, step) in self.steps.iter().enumerate() {
            let phase = step.0.phase();
            let rest_is_per_sinogram = self.steps[index..].iter().all(|step| step.0.is_per_sinogram());
            let skips_margin = rest_is_per_sinogram && phase != Phase::BeforeBinning;
            let group = match phase {
                Phase::BeforeBinning if self.bin > 1 => &mut groups.unbinned,
                Phase::BeforeBinning | Phase::Retrieval | Phase::Projections | Phase::Sinograms => {
                    &mut groups.binned
                }
                Phase::AfterLogarithm | Phase::Linearisation => &mut groups.after_logarithm,
            };
            group.push(PlannedStep { step: step.clone(), skips_margin });
        }
        groups
    }

    /// The fewest passes that run every step in its phase. Without steps, one pass does everything.
    pub(crate) fn passes(&self) -> Vec<CorrectionPass> {
        let StepGroups { unbinned, binned, after_logarithm } = self.step_groups();
        // Line integrals become transmissions only if a step needs that.
        let needs_transmission = |step: &Step| step.0.needed_domain() == Some(Domain::Transmission);
        let domain =
            if self.steps.iter().any(needs_transmission) { Domain::Transmission } else { self.input };
        let transmission = match domain {
            Domain::Transmission => true,
            Domain::Attenuation => false,
        };
        let copy = Pointwise { transmission, ..Pointwise::default() };

        // The conversions that no pass has taken yet collect here, and the next pass does them all.
        let mut pending = Pointwise {
            flats: self.flats.clone(),
            darks: self.darks.clone(),
            exposures: self.exposures.clone(),
            exponential: domain != self.input,
            ..copy.clone()
        };
        let mut passes = Vec::new();
        if !unbinned.is_empty() {
            passes.push(CorrectionPass::new(pending, unbinned, domain, false));
            pending = copy.clone();
        }
        pending.bin = self.bin;
        if !binned.is_empty() {
            passes.push(CorrectionPass::new(pending, binned, domain, false));
            pending = copy;
        }
        pending.logarithm = transmission;
        pending.air = self.binned_air();
        passes.push(CorrectionPass::new(pending, after_logarithm, Domain::Attenuation, true));
        passes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every step, in the reverse of the order in which they run.
    fn with_every_step(correction: Correction) -> Correction {
        correction
            .step(Step::munch(2, 3, 1.0).unwrap())
            .step(Step::vo(3.0, 51, 21).unwrap())
            .step(Step::smooth(1.0).unwrap())
            .step(Step::paganin(100.0, 20.0, 10.0, 1e-3).unwrap())
            .step(Step::outliers(0.1, 3).unwrap())
    }

    fn phases(correction: &Correction) -> Vec<Vec<Phase>> {
        let of_pass =
            |pass: &CorrectionPass| pass.steps.iter().map(|planned| planned.step.0.phase()).collect();
        correction.passes().iter().map(of_pass).collect()
    }

    #[test]
    fn steps_run_by_phase_and_only_binning_adds_a_third_pass() {
        use Phase::{AfterLogarithm, BeforeBinning, Projections, Retrieval, Sinograms};

        let correction = with_every_step(Correction::transmission());
        let unbinned = [vec![BeforeBinning, Retrieval, Projections, Sinograms], vec![AfterLogarithm]];
        assert_eq!(phases(&correction), unbinned);
        let binned = [vec![BeforeBinning], vec![Retrieval, Projections, Sinograms], vec![AfterLogarithm]];
        assert_eq!(phases(&correction.bin(2)), binned);
        assert_eq!(phases(&Correction::transmission().bin(2)), [[]]);
    }

    #[test]
    fn the_steps_of_one_phase_keep_their_order() {
        let wide = Step::smooth(2.0).unwrap();
        let narrow = Step::unsharp(1.0, 1.0).unwrap();
        let passes = Correction::attenuation().step(wide).step(narrow).passes();
        let margins: Vec<_> = passes[0].steps.iter().map(|planned| planned.step.margin()).collect();
        assert_eq!(margins, [8, 4]);
    }

    #[test]
    fn line_integrals_become_transmissions_only_for_a_step_that_needs_them() {
        let passes = with_every_step(Correction::attenuation()).passes();
        assert!(passes[0].pointwise.exponential && passes[1].pointwise.logarithm);
        let passes = Correction::attenuation().step(Step::smooth(1.0).unwrap()).passes();
        assert!(!passes[0].pointwise.exponential && !passes[1].pointwise.logarithm);
    }

    #[test]
    fn only_the_steps_on_single_sinograms_skip_the_margin() {
        let mut ranges = Vec::new();
        for pass in with_every_step(Correction::transmission()).passes() {
            let rows = pass.rows(10, 10, [&(3..7); 2]);
            ranges.extend(pass.steps.iter().map(|step| rows.for_step(step)));
        }
        assert_eq!(ranges, [0..10, 0..10, 0..10, 3..7, 0..4]);
    }

    #[test]
    fn steps_share_their_host_memory() {
        let arrays = 4 * (8 * 60 * 120 + 4 * 60 * 60);
        let rings = 16 * 100 * 100;
        let correction = with_every_step(Correction::transmission().bin(2));
        assert_eq!(correction.host_bytes([8, 60, 120]), arrays + rings);
    }
}
