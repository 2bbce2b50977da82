//! One viewer's input and what is at work on it. `showing` and `keeping` answer the requests, whatever carries them.

mod keeping;
mod showing;

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use sinoray::files::{FedScan, GrowingScan, OpenScan, Options, Watcher};
use sinoray::limits::MAX_VIEWS;
use sinoray::{Cancel, Error, Result};

pub(crate) use self::showing::PictureRequest;
use crate::folder::Folder;
use crate::job::Job;
use crate::lanes::{Lane, Lanes};
use crate::scans::{Scans, Source};
use crate::settings::Start;
use crate::stored::Stored;
use crate::{Serving, budgets, guard};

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

    fn tunable_scans(&self) -> Result<&Scans> {
        self.scans().ok_or_else(|| Error::invalid("the viewer's input", "a scan", "a volume"))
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
