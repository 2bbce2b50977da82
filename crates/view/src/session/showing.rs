//! Pictures and findings.

use serde::Deserialize;
use serde_json::{Value, json};
use sinoray::Cancel;
use sinoray::files::{CheckFiles, Cut, Event, Finding, Options, Picture, Warning, WarningCode, Watcher};

use super::{Session, Subject};
use crate::encode::encode;
use crate::refusal::Refusal;
use crate::scans::Snapshot;
use crate::settings::Settings;
use crate::{budgets, unfinished};

/// The options whose values are found from the scan unless they are given.
const FOUND: [&str; 5] = ["center", "tilt", "lamino", "reverse", "outliers"];

#[derive(Deserialize)]
pub(crate) struct PictureRequest {
    /// A request takes the place of any earlier one on its channel.
    pub channel: String,
    #[serde(default)]
    pub is_urgent: bool,
    cut: String,
    place: Option<f64>,
    #[serde(default)]
    coarseness: usize,
    /// Which volume of a time series.
    #[serde(default)]
    time: usize,
    #[serde(default)]
    settings: Settings,
    /// What is kept for the present settings is not given up for pinned ones.
    #[serde(default)]
    is_pinned: bool,
}

impl Session {
    pub fn picture(&self, request: &PictureRequest, cancel: Cancel) -> Result<Vec<u8>, Refusal> {
        let cut: Cut = request.cut.parse()?;
        let scans = match &self.subject {
            Subject::Scan(scans) => scans,
            Subject::Volume(stored) => {
                return Ok(encode(
                    &stored.picture(cut, request.place, request.time, &cancel)?,
                    json!({ "scan": null }),
                ));
            }
        };
        let given = self.start.options(&request.settings)?;
        let mut options = budgets::for_pictures(&given, self.folder.path());
        let snapshot = scans.read_with(&options, !request.is_pinned)?;
        let is_raw = matches!(cut, Cut::RawProjection | Cut::RawSinogram);
        let notes = if is_raw { Vec::new() } else { unfinished::stand_in(&snapshot, &mut options)? };

        let mut warnings = snapshot.warnings.clone();
        let mut watcher = Watcher::new().cancel(cancel).on_event(|event| {
            if let Event::Warning(warning) = event {
                warnings.push(warning);
            }
        });
        let lacks_views = snapshot.lacks_views(&options);
        if cut.is_vertical() && request.coarseness <= 1 && !request.is_pinned && !lacks_views {
            snapshot.open.load(&options, budgets::for_loading(&given), &mut watcher)?;
        }
        let picture =
            snapshot.open.picture(cut, request.place, request.coarseness, &options, &mut watcher)?;
        drop(watcher);
        warnings.retain(|warning| !(lacks_views && warning.code == WarningCode::MissingWedge));
        Ok(encode(&picture, json!({ "scan": facts_of_scan(&snapshot, cut, &picture, &warnings, &notes) })))
    }

    pub fn check(&self, settings: &Settings, cancel: Cancel) -> Result<Value, Refusal> {
        let options = budgets::for_pictures(&self.start.options(settings)?, self.folder.path());
        let snapshot = self.tunable_scans()?.read_with(&options, true)?;
        unfinished::check_has_arrived(&snapshot, &options)?;
        let diagnosis =
            snapshot.open.check(&options, &CheckFiles::default(), &mut Watcher::new().cancel(cancel))?;
        let describe = |finding: &Finding| {
            json!({
                "code": finding.code.name(),
                "message": finding.message,
                "confidence": finding.confidence.name(),
                "option": finding.option,
                "settings": Settings::from_iter(finding.settings.clone()),
            })
        };
        Ok(json!({ "findings": Vec::from_iter(diagnosis.findings.iter().map(describe)) }))
    }
}

/// What the page shows beside a picture of a scan, or in the controls that are not set.
fn facts_of_scan(
    snapshot: &Snapshot,
    cut: Cut,
    picture: &Picture,
    warnings: &[Warning],
    notes: &[&str],
) -> Value {
    let scan = snapshot.open.scan();
    let metadata = scan.metadata();
    let mut stated = Options::default();
    stated.energy = metadata.energy_kev;
    stated.distance = metadata.distance_cm;
    stated.beam = metadata.beam;
    stated.source_distance = metadata.source_distance;
    stated.center_row = metadata.center_row;
    stated.half_tomo = Some(metadata.half_tomo);
    let found = picture.settled.only(|flag| FOUND.contains(&flag.name.as_str()));
    let is_view = matches!(cut, Cut::Projection | Cut::RawProjection);
    let degrees = scan.angles().ok().filter(|_| is_view).map(|angles| angles[picture.index].to_degrees());
    let describe = |warning: &Warning| json!({ "code": warning.code.name(), "message": warning.message });
    json!({
        "shape": scan.sinograms().shape(),
        "stated": Settings::from_iter(stated.texts()),
        "found": Settings::from_iter(found.texts()),
        "parameters": picture.parameters,
        "degrees": degrees,
        "backend": picture.made_by.map(|(backend, _)| backend.name()),
        "method": picture.made_by.map(|(_, method)| method.name()),
        "warnings": Vec::from_iter(warnings.iter().map(describe)),
        "notes": notes,
    })
}
