//! The gross faults that one sinogram shows within milliseconds.

use ndarray::{ArrayView2, Axis, s};
use sinoray_core::{Cancel, Result};

use super::opposites::{self, Opposites};
use super::range;
use crate::center::rough;
use crate::consistency::{Consistency, Pose, is_full_turn};
use crate::statistics::{median, spread};
use crate::survey::{Survey, pooled};

const MIN_VIEWS: usize = 48;
const MIN_COLUMNS: usize = 48;
/// Without a fit to bear it out, another range must match this many times better, and differ by this share.
const CLEARLY_BETTER: f64 = 6.0;
const CLEARLY_OTHER: f64 = 0.02;
/// Jitter must be this large in pixels, and this many times what noise passes for.
const CLEAR_JITTER: f64 = 0.6;
const JITTER_SIGNIFICANCE: f64 = 3.0;
/// Views are compared in about this many bins.
const BINS: usize = 64;

#[derive(Debug, Default)]
pub struct Glance {
    /// The factor on the angles, if they clearly cover another range.
    pub stretch: Option<f64>,
    /// In pixels, if the beam is a fan.
    pub source_distance: Option<f64>,
    /// The root mean square in pixels, if the views clearly jitter.
    pub jitter: Option<f64>,
}

impl Glance {
    /// `sinogram` is `views × columns` of line integrals, which need not be finite.
    pub fn at(sinogram: ArrayView2<'_, f32>, angles: &[f64]) -> Result<Self> {
        if angles.len() < MIN_VIEWS || sinogram.ncols() < MIN_COLUMNS {
            return Ok(Self::default());
        }
        let survey = Survey::of_bands(&sinogram.insert_axis(Axis(0)), angles, &[0], 1)?;
        let is_clear = |found: &range::OtherRange| {
            found.contrast > CLEARLY_BETTER && (found.stretch - 1.0).abs() > CLEARLY_OTHER
        };
        let stretch = range::search(&survey).filter(is_clear).map(|found| found.stretch);
        let mut source_distance = None;
        if stretch.is_none() && is_full_turn(angles) {
            let consistency = Consistency::new(&survey, survey.angles.clone(), &Cancel::new());
            let pose = Pose::upright(rough(&consistency)?, &survey);
            if let Some(Opposites::Fan { source_distance: distance, .. }) =
                opposites::compare(&consistency, &pose)
            {
                source_distance = Some(distance);
            }
        }
        Ok(Self { stretch, source_distance, jitter: jitter(&survey) })
    }
}

/// From how far each view lies beside the mean of its two neighbours.
fn jitter(survey: &Survey) -> Option<f64> {
    let mut order = Vec::from_iter(0..survey.angles.len());
    order.sort_by(|&a, &b| survey.angles[a].total_cmp(&survey.angles[b]));
    let bin = survey.frames.dim().2.div_ceil(BINS);
    let sinogram = pooled(survey.frames.slice(s![.., 0, ..]), [1, bin]);
    let mut offsets = Vec::new();
    let mut errors = Vec::new();
    for three in order.windows(3) {
        let between = (&sinogram.row(three[0]) + &sinogram.row(three[2])) / 2.0;
        let slope = (&between.slice(s![2..]) - &between.slice(s![..-2])) / 2.0;
        let slope = &slope - slope.mean()?;
        let difference = &sinogram.slice(s![three[1], 1..=slope.len()]) - &between.slice(s![1..=slope.len()]);
        let contrast = slope.dot(&slope) + f32::MIN_POSITIVE;
        let offset = difference.dot(&slope) / contrast;
        offsets.push(offset);
        errors.push((difference - slope * offset).std(0.0) / contrast.sqrt());
    }
    // The sample's own turning changes the offsets only slowly. The steps between them have √5 times the jitter.
    let size = f64::from(spread(offsets.windows(2).map(|pair| pair[1] - pair[0]))) / 5f64.sqrt();
    let error = f64::from(median(errors)?) / 1.5f64.sqrt();
    let pixels = size * bin as f64 * survey.column_step;
    (pixels > CLEAR_JITTER && size > JITTER_SIGNIFICANCE * error).then_some(pixels)
}
