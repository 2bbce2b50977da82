//! Putting symptoms into words, each with the option that mends it.

use sinoray_core::wording::Spelling;
use sinoray_core::{Remark, WarningCode};
use sinoray_io::Length;
use sinoray_prep::symptoms::{Opposites, Symptoms, outlier_threshold};

use super::{Confidence, Finding};
use crate::axis::wrong_sense;
use crate::estimates::of_all_views;
use crate::misalignment::{fan_text, true_range};
use crate::open::setup::Setup;
use crate::options::{Center, Options, Rings, Shifts};
use crate::plausibility::{leave_out, views_are};
use crate::recipe::Rays;
use crate::{AxisEstimate, Result};

/// A centre that was given is wrong from this many pixels on, and this many times the error of the found one.
const LEAST_CENTER_ERROR: f64 = 0.5;
const CENTER_ERRORS: f64 = 5.0;
/// Likewise a laminography angle, in degrees.
const LEAST_LAMINO_ERROR: f64 = 0.25;
/// On a narrower detector, noise passes for a tilt or another range.
const MIN_COLUMNS: usize = 32;
/// Streaks show with fewer views in a half turn than this share of the slice's width.
const FEW_VIEWS: f64 = 0.25;
/// The noise of a line integral from about 70 photons.
const FEW_PHOTONS: f64 = 0.12;

struct Doctor<'a> {
    setup: &'a Setup<'a>,
    symptoms: &'a Symptoms,
    spelling: Spelling,
    findings: Vec<Finding>,
    mended: Options,
}

/// The findings, and the options with them mended. `doubts` are the warnings of a reconstruction.
pub(super) fn find(
    setup: &Setup<'_>,
    (symptoms, axis): (&Symptoms, Option<&AxisEstimate>),
    doubts: &[Remark],
    center: f64,
    given: Options,
    spelling: Spelling,
) -> Result<(Vec<Finding>, Options)> {
    let mut doctor = Doctor { setup, symptoms, spelling, findings: Vec::new(), mended: given };
    doctor.doubts(doubts)?;
    doctor.bad_views()?;
    if let Some(axis) = axis {
        doctor.beam(axis)?;
    }
    if doctor.shows_geometry() {
        doctor.angles()?;
        // A plate is meant to leave the field.
        if axis.is_none_or(|axis| axis.lamino_degrees.is_none()) {
            doctor.field_of_view(center)?;
        }
        doctor.motion()?;
    }
    doctor.center(center)?;
    doctor.pixels()?;
    doctor.sampling()?;
    Ok((doctor.findings, doctor.mended))
}

fn sure_if(is_sure: bool) -> Confidence {
    if is_sure { Confidence::Sure } else { Confidence::Likely }
}

impl Doctor<'_> {
    /// The first option that the text names is the one that mends it.
    fn add(&mut self, code: WarningCode, confidence: Confidence, text: &str) -> Result<()> {
        let mention = text.split('`').nth(1).map(|mention| {
            mention.split_once('=').map_or((mention, None), |(name, value)| (name, Some(value)))
        });
        if let Some((name, Some(value))) = mention {
            let skipped = self.mended.skip_views.clone().unwrap_or_default();
            self.mended = self.mended.with(name, value)?;
            if let (Some(more), "skip_views") = (&mut self.mended.skip_views, name) {
                more.extend(skipped);
            }
        }
        self.findings.push(Finding {
            code,
            message: self.spelling.apply(text),
            confidence,
            option: mention.map(|(name, _)| name.replace('_', "-")),
            value: mention.and_then(|(_, value)| value.map(String::from)),
            settings: Vec::from_iter(
                mention.and_then(|(name, value)| Some((name.replace('_', "-"), value?.into()))),
            ),
        });
        Ok(())
    }

    /// Says that the last finding is mended by these options too, as they now stand.
    fn also_mended_by(&mut self, names: &[&str]) {
        let settings = &mut self.findings.last_mut().expect("a finding was just added").settings;
        settings.retain(|(name, _)| !names.contains(&name.as_str()));
        settings.extend(self.mended.texts().into_iter().filter(|(name, _)| names.contains(&name.as_str())));
    }

    fn doubts(&mut self, doubts: &[Remark]) -> Result<()> {
        for Remark { code, text } in doubts {
            let is_measured_better = match code {
                Some(WarningCode::WrongRange | WarningCode::FanBeam | WarningCode::Jitter) => true,
                Some(WarningCode::ViewsWithoutBeam) => !self.symptoms.bad_views.is_empty(),
                // A flat's scale cannot follow a beam that changes.
                Some(WarningCode::AirNotOne) => self.symptoms.beam.is_some(),
                _ => false,
            };
            if let Some(code) = code.filter(|_| !is_measured_better) {
                self.add(
                    code,
                    sure_if(matches!(code, WarningCode::Saturated | WarningCode::MissingWedge)),
                    text,
                )?;
            }
        }
        Ok(())
    }

    fn bad_views(&mut self) -> Result<()> {
        let input = &self.setup.recipe.input;
        let bad: Vec<_> = self.symptoms.bad_views.iter().map(|&view| input.view_number(view)).collect();
        if bad.is_empty() {
            return Ok(());
        }
        // The option replaces any that was given.
        let mut all = [&bad[..], &input.adjustments.skipped_views].concat();
        all.sort_unstable();
        let text = format!("{} unlike the views nearby; {}", views_are(&bad), leave_out(&all));
        self.add(WarningCode::BadViews, Confidence::Sure, &text)
    }

    fn shows_geometry(&self) -> bool {
        self.setup.recipe.input.shape[2] >= MIN_COLUMNS
    }

    fn is_fan(&self) -> bool {
        matches!(self.symptoms.opposites, Some(Opposites::Fan { .. }))
    }

    /// What is wrong with the sense of a fan or a cone, or with the angle of laminography.
    fn beam(&mut self, axis: &AxisEstimate) -> Result<()> {
        let (Rays::Inclined { degrees: given, .. }, Some(found)) =
            (self.setup.recipe.beam.rays, axis.lamino_degrees)
        else {
            let text = axis.is_reversed.then(|| wrong_sense(axis, &self.mended));
            return text.map_or(Ok(()), |text| self.add(WarningCode::WrongSense, Confidence::Sure, &text));
        };
        if let Some(doubt) = &axis.doubt {
            let text =
                format!("the laminography angle cannot be confirmed: {doubt}; check `lamino` with a sweep");
            return self.add(WarningCode::LaminoUnsure, Confidence::Likely, &text);
        }
        // This is how far a point at the rim lands from where it is sought.
        let miss = (found.to_radians().sin() - given.to_radians().sin()).abs()
            * self.setup.recipe.input.shape[2] as f64
            / 2.0;
        if (found - given).abs() > LEAST_LAMINO_ERROR && miss > 0.5 {
            let text = format!("the laminography angle is {found}°, and not {given}°; give `lamino={found}`");
            self.add(
                WarningCode::WrongLamino,
                sure_if((found - given).abs() > 2.0 * LEAST_LAMINO_ERROR),
                &text,
            )?;
        }
        Ok(())
    }

    fn angles(&mut self) -> Result<()> {
        if let Some(stretch) = self.symptoms.stretch.filter(|_| !self.is_fan()) {
            let range = true_range(&self.setup.recipe.input, stretch);
            self.add(WarningCode::WrongRange, sure_if(range.is_round), &range.text)?;
            self.mended.endpoint = Some(range.has_endpoint);
            self.also_mended_by(&["endpoint"]);
        }
        match self.symptoms.opposites {
            Some(Opposites::Fan { source_distance, is_reversed }) => {
                let text = fan_text(source_distance, self.setup.recipe.input.shape[0]);
                self.mended.source_distance.get_or_insert(Length::Pixels(source_distance.round()));
                if is_reversed {
                    self.mended.reverse = Some(self.mended.reverse != Some(true));
                }
                self.add(WarningCode::FanBeam, Confidence::Sure, &text)?;
                self.also_mended_by(&["source-distance", "reverse"]);
                Ok(())
            }
            Some(Opposites::Differ { share }) => {
                let text = format!(
                    "opposite views differ by {:.0}% of their contrast, whatever the axis: the sample may have changed, \
                     or the axis may lean towards the source",
                    100.0 * share
                );
                self.add(WarningCode::OppositesDiffer, Confidence::Likely, &text)
            }
            None => Ok(()),
        }
    }

    fn field_of_view(&mut self, center: f64) -> Result<()> {
        let columns = self.setup.recipe.input.columns();
        let room = [center - columns.start as f64, (columns.end - 1) as f64 - center];
        let near = usize::from(room[1] < room[0]);
        let has_air = self.symptoms.extent.air.each_ref().map(Option::is_some);
        let is_half_acquisition = self.symptoms.is_full_turn && room[near] < columns.len() as f64 / 4.0;
        // With air at the far edge alone, half-tomo takes in the whole sample wherever the axis is.
        let would_hold_it = self.symptoms.is_full_turn
            && !has_air[near]
            && has_air[1 - near]
            && room[1 - near] > 1.2 * room[near];
        if !self.setup.recipe.beam.half_tomo && (is_half_acquisition || would_hold_it) {
            let text = format!(
                "this 360° scan has its axis {:.0} columns from an edge, which looks like half-tomo; add `half_tomo=true`",
                room[near]
            );
            self.add(WarningCode::LooksLikeHalfTomo, sure_if(!has_air[near]), &text)?;
        }
        let fits = if self.mended.half_tomo.unwrap_or(self.setup.recipe.beam.half_tomo) {
            has_air[1 - near]
        } else {
            has_air == [true; 2]
        };
        if fits {
            return Ok(());
        }
        let remedy = match self.mended.padding {
            Some(padding) if padding != crate::Padding::Edge => "; `padding=edge` lessens that",
            _ => ", and no option restores what was not seen",
        };
        let text = format!(
            "the sample leaves the field of view, so values are offset and rise towards the rim{remedy}"
        );
        self.add(WarningCode::WiderThanField, sure_if(has_air == [false; 2]), &text)
    }

    fn motion(&mut self) -> Result<()> {
        let motion = &self.symptoms.motion;
        let has_converged = motion.estimate.doubt.is_none();
        // A fan passes in part for a tilt and a drift, and much noise for jitter along the axis.
        if let Some(tilt) = motion.tilt.filter(|_| motion.is_tilted && !self.is_fan()) {
            let degrees = motion.estimate.tilt_degrees;
            let columns = degrees.to_radians().tan() * (self.setup.recipe.input.shape[0] - 1) as f64;
            let text = format!(
                "the axis is tilted by {degrees}°, and moves {columns:+.1} columns from the first row to the last; \
                 add `tilt={degrees}`"
            );
            self.add(WarningCode::AxisTilted, sure_if(tilt.error < 0.02), &text)?;
        }
        let count = self.findings.len();
        if let Some([across, down]) = motion.drift.filter(|_| !self.is_fan()) {
            let text = format!(
                "the image drifts by {across:.1} pixels across and {down:.1} down during the scan; add `shifts=auto`"
            );
            self.add(
                WarningCode::Drift,
                sure_if(has_converged && (self.symptoms.is_full_turn || down > across)),
                &text,
            )?;
        }
        let is_noisy = self.symptoms.pixels.noise > FEW_PHOTONS;
        if let Some([across, down]) = motion.jitter.filter(|[across, _]| !is_noisy || *across > 0.5) {
            let text = format!(
                "the views jitter by {across:.2} pixels rms across and {down:.2} down; add `shifts=auto`"
            );
            self.add(
                WarningCode::Jitter,
                sure_if(has_converged && across.max(down) > 5.0 * motion.shift_error),
                &text,
            )?;
        }
        if self.findings.len() > count {
            self.mended.shifts = Some(Shifts::Given(
                of_all_views(&motion.estimate.shifts, self.setup.scan.stored_views()).into(),
            ));
        }
        Ok(())
    }

    fn center(&mut self, center: f64) -> Result<()> {
        let motion = &self.symptoms.motion;
        if !self.shows_geometry()
            || motion.estimate.doubt.is_some()
            || motion.center_error > LEAST_CENTER_ERROR
        {
            let text = "the views do not show the axis clearly; choose `center` by eye, from a sweep";
            return match self.setup.recipe.beam.center {
                Some(_) => Ok(()),
                None => self.add(WarningCode::CenterUnsure, Confidence::Likely, text),
            };
        }
        let tolerance = LEAST_CENTER_ERROR.max(CENTER_ERRORS * motion.center_error);
        match self.setup.recipe.beam.center {
            Some(given) if (given - center).abs() > tolerance => {
                let text =
                    format!("the axis is at column {center}, and not at {given}; give `center={center}`");
                self.add(WarningCode::WrongCenter, sure_if((given - center).abs() > 2.0 * tolerance), &text)?;
            }
            // Shifts that were found count from the axis that was found.
            Some(_) if motion.drift.is_none() && motion.jitter.is_none() => {}
            _ => self.mended.center = Some(Center::At(center)),
        }
        Ok(())
    }

    fn pixels(&mut self) -> Result<()> {
        let symptoms = self.symptoms;
        if let Some(beam) = symptoms.beam.as_ref().filter(|_| self.mended.air.is_none()) {
            let how = if beam.is_steady { "changes steadily" } else { "flickers" };
            let text = format!(
                "the beam {how} by {:.0}% during the scan; add `air={}:{}`",
                100.0 * beam.share,
                beam.air.start,
                beam.air.end
            );
            self.add(WarningCode::BeamDecay, sure_if(symptoms.extent.is_inside()), &text)?;
        }
        if let Some(stripes) =
            symptoms.pixels.stripes.filter(|_| matches!(self.mended.rings, None | Some(Rings::None)))
        {
            let (fault, filter) = if stripes.are_constant {
                (format!("is off by about {:.1}%", 100.0 * stripes.size), Rings::DoubleFlat)
            } else {
                ("changes during the scan".into(), Rings::Vo)
            };
            let text = format!(
                "{:.1}% of the pixels have a gain that {fault}, which leaves rings; add `rings={filter}`",
                100.0 * stripes.share
            );
            self.add(WarningCode::Rings, sure_if(stripes.share > 0.01), &text)?;
        }
        if let Some(spots) = symptoms.pixels.spots.filter(|_| self.mended.outliers.is_none()) {
            let text = format!(
                "one sample in {:.0} is a bright spot, which leaves a streak; add `outliers={}`",
                1.0 / spots.share,
                outlier_threshold(self.setup, self.mended.outlier_domain(self.setup.recipe.input.values))?
            );
            self.add(WarningCode::Spots, sure_if(spots.count >= 20), &text)?;
        }
        Ok(())
    }

    fn sampling(&mut self) -> Result<()> {
        let [rows, views, columns] = self.setup.recipe.input.shape;
        let bin = self.setup.recipe.prepare.bin;
        let arc = sinoray_io::span(self.setup.angles()) * self.symptoms.stretch.unwrap_or(1.0);
        let in_a_half_turn = views as f64 / (arc / std::f64::consts::PI).clamp(1.0, 2.0);
        let noise = self.symptoms.pixels.noise;
        let for_views = (FEW_VIEWS * columns as f64 / in_a_half_turn).ceil() as usize;
        // A detector of one row has only columns to pool.
        let for_photons = (noise / FEW_PHOTONS).powi(if rows > 1 { 1 } else { 2 }).ceil() as usize;
        let enough = for_views.max(for_photons).clamp(1, 8);
        if for_views > bin && enough > bin {
            let text = format!(
                "{in_a_half_turn:.0} views in a half turn are few for {columns} columns, and leave streaks; `bin={enough}` \
                 trades those for resolution"
            );
            self.add(WarningCode::FewViews, Confidence::Sure, &text)?;
        }
        if for_photons > bin && enough > bin {
            let text = format!(
                "the darkest parts have the noise of about {:.0} photons a pixel; `bin={enough}` pools them",
                noise.powi(-2)
            );
            self.add(WarningCode::FewPhotons, sure_if(noise > 1.5 * FEW_PHOTONS), &text)?;
        }
        Ok(())
    }
}
