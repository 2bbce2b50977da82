//! The cleaning steps that the options ask for.

use serde_json::{Value, json};
use sinoray_io::Metadata;

use super::{Record, for_option};
use crate::options::{Options, Rings};
use crate::{Error, Result, Step};

/// A step comes with its entries for the record, so it cannot be left out of that.
#[derive(Clone, Debug)]
pub(super) struct StepRecipe {
    pub step: Step,
    entries: Vec<(&'static str, Value)>,
    /// The record has it under a key of its own.
    pixel_size_cm: Option<f64>,
}

impl PartialEq for StepRecipe {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries && self.pixel_size_cm == other.pixel_size_cm
    }
}

/// The detector after binning.
pub(super) struct Detector {
    pub columns: usize,
    pub pixel_size_cm: Option<f64>,
    /// As far as a parallel beam would travel to show the same fringes.
    pub distance_cm: Option<f64>,
    pub metadata: Metadata,
}

type Resolve = fn(&Options, &Detector) -> Result<Option<StepRecipe>>;

/// Steps that run in the same phase do so in this order.
const STEPS: &[Resolve] = &[outliers, paganin, smooth, unsharp, rings, beam_hardening];

pub(super) fn resolve(options: &Options, detector: &Detector) -> Result<Vec<StepRecipe>> {
    STEPS.iter().filter_map(|resolve| resolve(options, detector).transpose()).collect()
}

pub(super) fn record(steps: &[StepRecipe], record: &mut Record) {
    // Format 1 has these keys even for a run without steps.
    for key in ["outliers", "paganin", "smooth", "unsharp"] {
        record.set(key, Value::Null);
    }
    record.set("rings", Rings::None.name());
    for (key, value) in steps.iter().flat_map(|step| &step.entries) {
        record.set(key, value.clone());
    }
}

impl Detector {
    fn chosen(&self, step: Step, entries: Vec<(&'static str, Value)>) -> Option<StepRecipe> {
        Some(StepRecipe { step, entries, pixel_size_cm: self.pixel_size_cm })
    }
}

fn outliers(options: &Options, detector: &Detector) -> Result<Option<StepRecipe>> {
    let Some(threshold) = options.outliers else { return Ok(None) };
    let size =
        Step::check_outlier_size(options.outlier_size.unwrap_or(3)).map_err(for_option("outlier_size"))?;
    let step = Step::outliers(threshold, size).map_err(for_option("outliers"))?;
    Ok(detector.chosen(step, vec![("outliers", json!({ "threshold": threshold, "size": size }))]))
}

fn paganin(options: &Options, detector: &Detector) -> Result<Option<StepRecipe>> {
    let Some(delta_beta) = options.paganin else { return Ok(None) };
    let required = |value: Option<f64>, option: &str, example: &str| {
        let cause =
            format!("`paganin` needs it and the scan does not give it; add it, as in `{option}={example}`");
        value.ok_or_else(|| Error::usage(option, cause))
    };
    let energy = required(options.energy.or(detector.metadata.energy_kev), "energy", "20keV")?;
    let distance = required(detector.distance_cm, "distance", "10cm")?;
    let pixel_size = required(detector.pixel_size_cm, "pixel_size", "1.3um")?;
    Step::check_energy(energy).map_err(for_option("energy"))?;
    Step::check_distance(distance).map_err(for_option("distance"))?;
    let step = Step::paganin(delta_beta, energy, distance, pixel_size).map_err(for_option("paganin"))?;
    let parameters = json!({ "delta_beta": delta_beta, "energy_kev": energy, "distance_cm": distance });
    // Records without the reach are of a kernel that had no end, whose slices differ.
    let reach = json!(step.margin());
    Ok(detector.chosen(step, vec![("paganin", parameters), ("paganin_reach", reach)]))
}

fn smooth(options: &Options, detector: &Detector) -> Result<Option<StepRecipe>> {
    let Some(sigma) = options.smooth else { return Ok(None) };
    let step = Step::smooth(sigma).map_err(for_option("smooth"))?;
    Ok(detector.chosen(step, vec![("smooth", json!(sigma))]))
}

fn unsharp(options: &Options, detector: &Detector) -> Result<Option<StepRecipe>> {
    let Some([amount, sigma]) = options.unsharp else { return Ok(None) };
    let step = Step::unsharp(amount, sigma).map_err(for_option("unsharp"))?;
    Ok(detector.chosen(step, vec![("unsharp", json!([amount, sigma]))]))
}

fn rings(options: &Options, detector: &Detector) -> Result<Option<StepRecipe>> {
    let rings = options.rings.unwrap_or(Rings::None);
    let (step, parameters) = match rings {
        Rings::None => return Ok(None),
        Rings::DoubleFlat => return double_flat(options, detector),
        Rings::Vo => {
            let parameters @ [snr, large, small] = options.vo.unwrap_or(default_vo(detector.columns));
            (Step::vo(snr, whole("vo", large)?, whole("vo", small)?), parameters)
        }
        Rings::Munch => {
            let parameters @ [levels, order, sigma] =
                options.munch.unwrap_or(default_munch(detector.columns));
            (Step::munch(whole("munch", levels)?, whole("munch", order)?, sigma), parameters)
        }
    };
    // Each filter's parameters are in the option of its own name.
    let step = step.map_err(for_option(rings.name()))?;
    Ok(detector.chosen(step, vec![("rings", json!(rings.name())), (rings.name(), json!(parameters))]))
}

fn double_flat(options: &Options, detector: &Detector) -> Result<Option<StepRecipe>> {
    let width = options.double_flat.unwrap_or(7);
    let step = Step::double_flat(width).map_err(for_option("double_flat"))?;
    Ok(detector.chosen(step, vec![("rings", json!(Rings::DoubleFlat.name())), ("double_flat", json!(width))]))
}

fn beam_hardening(options: &Options, detector: &Detector) -> Result<Option<StepRecipe>> {
    let Some([square, cube]) = options.beam_hardening else { return Ok(None) };
    let step = Step::beam_hardening(square, cube).map_err(for_option("beam_hardening"))?;
    Ok(detector.chosen(step, vec![("beam_hardening", json!([square, cube]))]))
}

/// The published widths suit 2048 columns. On fewer, they would take the sample for stripes.
fn default_vo(columns: usize) -> [f64; 3] {
    let width =
        |published: usize, least: usize| ((published * columns.min(2048) / 2048) | 1).max(least) as f64;
    [3.0, width(51, 5), width(21, 3)]
}

fn default_munch(columns: usize) -> [f64; 3] {
    [f64::from((columns / 64).clamp(4, 16).ilog2()), 8.0, 1.0]
}

fn whole(option: &str, value: f64) -> Result<usize> {
    if value >= 0.0 && value.fract() == 0.0 {
        Ok(value as usize)
    } else {
        Err(Error::usage(option, format!("expected a whole number where it has {value}")))
    }
}
