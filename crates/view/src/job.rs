//! The whole volume, made while the page goes on being used.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde::Serialize;
use serde_json::{Value, json};
use sinoray::files::{Event, Summary, Watcher};
use sinoray::{Cancel, Error, Result};
use sinoray_core::sync::lock;

use crate::lanes::{Lane, thread_pool};
use crate::refusal::Refusal;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Running,
    Done,
    Cancelled,
    Failed,
}

/// What the page is told of the last volume.
#[derive(Clone, Serialize)]
struct Course {
    /// It counts the volumes that were started.
    number: usize,
    output: String,
    state: State,
    stage: &'static str,
    done: usize,
    total: usize,
    warnings: Vec<String>,
    shape: Option<[usize; 3]>,
    seconds: Option<f64>,
    refusal: Option<Value>,
}

struct Started {
    course: Arc<Mutex<Course>>,
    cancel: Cancel,
    thread: JoinHandle<()>,
}

/// One volume at a time.
#[derive(Default)]
pub(crate) struct Job(Mutex<Option<Started>>);

impl Course {
    fn hear(&mut self, event: Event) {
        match event {
            Event::Progress { stage, done, total, .. } => {
                self.stage = stage;
                self.done = done;
                self.total = total;
            }
            Event::Warning(warning) => self.warnings.push(warning.message),
            _ => {}
        }
    }

    fn end(&mut self, outcome: Result<Summary, Refusal>) {
        self.state = match outcome {
            Ok(summary) => {
                self.shape = Some(summary.shape);
                self.seconds = Some(summary.elapsed.as_secs_f64());
                State::Done
            }
            Err(Refusal::Failed(Error::Cancelled)) => State::Cancelled,
            Err(refusal) => {
                self.refusal = Some(refusal.to_json());
                State::Failed
            }
        };
    }
}

impl Job {
    pub fn start(
        &self,
        output: &str,
        write: impl FnOnce(&mut Watcher<'_>) -> Result<Summary, Refusal> + Send + 'static,
    ) -> Result<()> {
        let mut last = lock(&self.0);
        let earlier = last.as_ref().map(|started| lock(&started.course).clone());
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.state == State::Running) {
            return Err(Error::usage(
                "output",
                format!("{} is still being written; wait, or cancel it", earlier.output),
            ));
        }
        let course = Arc::new(Mutex::new(Course {
            number: earlier.map_or(1, |earlier| earlier.number + 1),
            output: output.into(),
            state: State::Running,
            stage: "starting",
            done: 0,
            total: 0,
            warnings: Vec::new(),
            shape: None,
            seconds: None,
            refusal: None,
        }));
        let cancel = Cancel::new();
        let heard = Arc::clone(&course);
        let mut watcher =
            Watcher::new().cancel(cancel.clone()).on_event(move |event| lock(&heard).hear(event));
        let pool = thread_pool(Lane::Patient)?;
        let ended = Arc::clone(&course);
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| pool.install(|| write(&mut watcher))));
            lock(&ended).end(outcome.unwrap_or(Err(Refusal::Crashed)));
        };
        let thread =
            std::thread::Builder::new().name("sinoray-volume".into()).spawn(run).map_err(Error::external)?;
        *last = Some(Started { course, cancel, thread });
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        lock(&self.0).as_ref().is_some_and(|started| lock(&started.course).state == State::Running)
    }

    pub fn status(&self) -> Value {
        json!(lock(&self.0).as_ref().map(|started| lock(&started.course).clone()))
    }

    pub fn cancel(&self) {
        if let Some(started) = &*lock(&self.0) {
            started.cancel.cancel();
        }
    }

    /// Cancels it, and waits until it has saved its place.
    pub fn stop(&self) {
        let started = lock(&self.0).take();
        if let Some(Started { cancel, thread, .. }) = started {
            cancel.cancel();
            let _ = thread.join();
        }
    }
}
