//! What the viewer does for each request, whatever carries it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use sinoray::files::{
    CheckFiles, Cut, Event, FedScan, Finding, GrowingScan, OpenScan, Options, Picture, SideFile, Warning,
    WarningCode, Watcher,
};
use sinoray::limits::MAX_VIEWS;
use sinoray::{Cancel, Error, Result};

use crate::encode::encode;
use crate::folder::Folder;
use crate::job::Job;
use crate::lanes::{Lane, Lanes};
use crate::refusal::Refusal;
use crate::scans::{Scans, Snapshot, Source};
use crate::settings::{Settings, Start};
use crate::stored::Stored;
use crate::{Serving, budgets, guard, unfinished};

/// The options whose values are found from the scan unless they are given.
const FOUND: [&str; 5] = ["center", "tilt", "lamino", "reverse", "outliers"];

pub(crate) enum Input<'a> {
    Files(&'a Path),
    Frames,
}

enum Subject {
    Scan(Arc<Scans>),
    Volume(Box<Stored>),
}

pub(crate) struct Session {
    pub lanes: Lanes,
    pub job: Job,
    subject: Subject,
    /// The input as it was given.
    name: String,
    /// It tells a page whether the settings that it has saved are of this viewer.
    identity: String,
    start: Start,
    folder: Folder,
    /// Stops the work that no request waits for.
    closing: Cancel,
}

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

fn check_plan(serving: &Serving, options: &Options, is_arriving: bool) -> Result<()> {
    match serving.planned {
        Some(_) if !is_arriving => Err(Error::usage("planned", "it needs `follow=true`")),
        Some(views) if !(1..=MAX_VIEWS).contains(&views) => {
            Err(Error::usage("planned", format!("expected 1 to {MAX_VIEWS} views, but it is {views}")))
        }
        None if is_arriving && options.range.is_some() => Err(Error::usage(
            "planned",
            "`range` gives the angles of a scan that is arriving only with its number of views",
        )),
        _ => Ok(()),
    }
}

impl Session {
    pub fn new(
        input: Input<'_>,
        options: &Options,
        serving: &Serving,
        watcher: &mut Watcher<'_>,
    ) -> Result<Self> {
        check_plan(serving, options, serving.follow || matches!(input, Input::Frames))?;
        let folder = Folder::working()?;
        let start = Start::new(options, folder.path())?;
        let lanes = Lanes::start()?;
        let for_pictures = budgets::for_pictures(&start.options, folder.path());
        let (name, path) = match input {
            Input::Files(path) => (path.display().to_string(), folder.path().join(path)),
            Input::Frames => ("Frames from a program".into(), FedScan::NAME.into()),
        };
        let stored = match input {
            Input::Files(_) if options.dataset.is_none() => {
                Stored::open(&path, budgets::for_stored_volume(options))
            }
            _ => None,
        };
        let subject = match stored {
            Some(stored) => {
                if let Some(option) = start.settings.keys().next() {
                    return Err(Error::usage(
                        option,
                        format!("{name} is a finished volume, and is shown as it is"),
                    ));
                }
                Subject::Volume(Box::new(stored?))
            }
            None => {
                let own = for_pictures.clone();
                // Its errors come again with the first picture.
                lanes.queue(Lane::Patient, move || drop(OpenScan::start_cuda(&own)));
                let source = match input {
                    Input::Frames => {
                        let scratch = for_pictures.scratch.as_deref().unwrap_or(folder.path());
                        Source::Fed(Box::new(FedScan::new(scratch, serving.planned)))
                    }
                    Input::Files(_) if serving.follow => {
                        Source::Growing(Box::new(GrowingScan::new(&path, serving.planned)))
                    }
                    Input::Files(_) => Source::Finished,
                };
                // CUDA must not be starting while the process ends.
                Subject::Scan(
                    Scans::new(&path, source, &for_pictures, watcher).inspect_err(|_| lanes.stop())?,
                )
            }
        };
        let identity = guard::random_text()?;
        let session = Self {
            lanes,
            job: Job::default(),
            subject,
            name,
            identity,
            start,
            folder,
            closing: Cancel::new(),
        };
        session.find_axis_ahead(for_pictures);
        Ok(session)
    }

    /// The user takes a moment to open the page.
    fn find_axis_ahead(&self, options: Options) {
        let Some(snapshot) =
            self.scans().and_then(Scans::latest).filter(|snapshot| snapshot.arrival.is_none())
        else {
            return;
        };
        let mut watcher = Watcher::new().cancel(self.closing.clone());
        self.lanes.queue(Lane::Urgent, move || drop(snapshot.open.settle(&options, &mut watcher)));
    }

    pub fn scans(&self) -> Option<&Scans> {
        match &self.subject {
            Subject::Scan(scans) => Some(scans),
            Subject::Volume(_) => None,
        }
    }

    pub fn has_planned_angles(&self) -> bool {
        self.start.options.range.is_some() || self.start.options.angles.is_some()
    }

    fn tunable_scans(&self) -> Result<&Arc<Scans>> {
        match &self.subject {
            Subject::Scan(scans) => Ok(scans),
            Subject::Volume(_) => Err(Error::invalid("the viewer's input", "a scan", "a volume")),
        }
    }

    /// What does not change.
    pub fn about(&self) -> Value {
        let volume = match &self.subject {
            Subject::Scan(_) => Value::Null,
            Subject::Volume(stored) => {
                let description = stored.description();
                json!({ "times": description.time_points().unwrap_or(1), "parameters": description.parameters })
            }
        };
        json!({
            "identity": self.identity,
            "name": self.name,
            "folder": self.folder.path().display().to_string(),
            "settings": self.start.settings,
            "flags": self.start.flags(),
            "volume": volume,
        })
    }

    pub fn status(&self) -> Value {
        json!({ "arrival": self.scans().map(Scans::status), "job": self.job.status() })
    }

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
        let lacks_views = snapshot.arrival.as_ref().is_some_and(|arrival| arrival.lacks_views());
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
        check_has_arrived(&snapshot)?;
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

    pub fn command(&self, settings: &Settings) -> Result<String> {
        self.start.command(self.tunable_scans()?.path(), settings)
    }

    pub fn save_config(&self, settings: &Settings, path: &str, overwrite: bool) -> Result<PathBuf> {
        let path = self.folder.below(path.as_ref(), "config")?;
        let options = self.start.options(settings)?.starting_from(self.folder.path());
        let mut inputs =
            self.tunable_scans()?.latest().map_or(Vec::new(), |latest| latest.open.scan().files().to_vec());
        if let Some(sinoray::files::Shifts::File(shifts)) = &self.start.options.shifts {
            inputs.push(shifts.clone());
        }
        let text = options.to_config(path.parent())?;
        SideFile::claim(&path, overwrite, &inputs)?.write(&text)?;
        Ok(path)
    }

    pub fn start_volume(&self, settings: &Settings, overwrite: bool, resume: bool) -> Result<(), Refusal> {
        let given = self.start.options(settings)?;
        let output =
            given.output.as_deref().ok_or_else(|| Error::usage("output", "give the volume a name"))?;
        let mut options = budgets::one_share(&given, self.folder.path());
        options.output = Some(self.folder.below(output, "output")?);
        options.overwrite = Some(overwrite);
        options.resume = Some(resume);
        let snapshot =
            self.tunable_scans()?.read_with(&budgets::for_pictures(&given, self.folder.path()), true)?;
        check_has_arrived(&snapshot)?;
        Ok(self.job.start(&output.display().to_string(), move |watcher| {
            Ok(snapshot.open.write(&options, watcher)?)
        })?)
    }

    /// Ends all work, and waits for that.
    pub fn stop(&self) {
        self.closing.cancel();
        self.job.stop();
        if let Some(scans) = self.scans() {
            scans.stop();
        }
        self.lanes.stop();
    }
}

fn check_has_arrived(snapshot: &Snapshot) -> Result<(), Refusal> {
    match &snapshot.arrival {
        Some(arrival) if arrival.lacks_views() => {
            let planned = arrival.planned.unwrap_or_default();
            Err(Refusal::Waiting(format!("only {} of the {planned} views have arrived", arrival.views)))
        }
        _ => Ok(()),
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
