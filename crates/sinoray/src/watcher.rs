use std::collections::HashSet;
use std::sync::Mutex;

use sinoray_core::sync::lock;
use sinoray_core::wording::Spelling;
use sinoray_core::{Remark, Warning, WarningCode};
use sinoray_io::Note;

use crate::Cancel;

/// What a run tells its caller.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something was found, assumed or doubted.
    Note(Note),
    /// A warning with its code. It follows the [`Note::Warning`] of the same text, so heed only one of the two.
    Warning(Warning),
    /// A stage has come further.
    #[non_exhaustive]
    Progress {
        /// `unpacking`, `reconstructing`, `projecting`, `sweeping`, `correcting`, `measuring`, `compressing`, `merging` or `simulating`.
        stage: &'static str,
        /// What is counted, in the plural.
        unit: &'static str,
        /// How many are finished, by a resumed run too.
        done: usize,
        /// How many there are.
        total: usize,
    },
}

/// Follows a run, and can stop it.
#[derive(Default)]
#[must_use]
pub struct Watcher<'a> {
    pub(crate) cancel: Cancel,
    pub(crate) spelling: Spelling,
    /// The warnings of the present call that bear on the values.
    pub(crate) doubts: Vec<Remark>,
    /// Whether the call is for a viewer's picture. It then leaves examinations that could only give a warning to `check`.
    pub(crate) is_in_a_hurry: bool,
    on_event: Option<Box<dyn FnMut(Event) + Send + 'a>>,
}

impl<'a> Watcher<'a> {
    /// Hears nothing and never stops the run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the run once this flag is raised. Its finished slices can be resumed.
    pub fn cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    /// Is called for each event, one at a time.
    pub fn on_event(self, callback: impl FnMut(Event) + Send + 'a) -> Self {
        Self { on_event: Some(Box::new(callback)), ..self }
    }

    /// Runs `work` with a watcher that passes on each note only once, and no progress.
    pub(crate) fn without_repeats<R>(
        &mut self,
        work: impl FnOnce(&mut Watcher<'_>, &dyn Fn(Event)) -> R,
    ) -> R {
        let quiet = self.silent();
        let outer = Mutex::new(self);
        let emit = |event| lock(&outer).emit(event);
        let mut told = HashSet::new();
        let mut quiet: Watcher<'_> = quiet;
        quiet = quiet.on_event(|event| {
            if !matches!(event, Event::Progress { .. }) && told.insert(format!("{event:?}")) {
                emit(event);
            }
        });
        work(&mut quiet, &emit)
    }

    /// How notes name options; by default as flags.
    #[doc(hidden)]
    pub fn spelling(self, spelling: Spelling) -> Self {
        Self { spelling, ..self }
    }

    pub(crate) fn emit(&mut self, event: Event) {
        if let Some(callback) = &mut self.on_event {
            callback(event);
        }
    }

    #[doc(hidden)]
    pub fn remarks(&mut self, remarks: &[Remark]) {
        for Remark { code, text } in remarks {
            match code {
                Some(code) => self.warn(*code, text),
                None => self.info(text),
            }
        }
    }

    /// Forgets the doubts of earlier calls, but for these remarks.
    pub(crate) fn start_call<'b>(&mut self, standing: impl Iterator<Item = &'b Remark>) {
        self.doubts.clear();
        for Remark { code, text } in standing {
            if let Some(code) = code {
                self.keep_doubt(*code, text);
            }
        }
    }

    fn keep_doubt(&mut self, code: WarningCode, text: &str) {
        if code.bears_on_values() {
            self.doubts.push(Remark::warning(code, text));
        }
    }

    pub(crate) fn first_doubt(&self) -> Option<Warning> {
        let Remark { code, text } = self.doubts.first()?;
        Some(Warning::new((*code)?, self.spelling.apply(text)))
    }

    /// A watcher for work whose events are not to be told. It stops with this one.
    pub(crate) fn silent(&self) -> Watcher<'static> {
        Watcher::new().cancel(self.cancel.clone()).spelling(self.spelling)
    }

    pub(crate) fn info(&mut self, text: impl AsRef<str>) {
        self.emit(Event::Note(Note::Info(self.spelling.apply(text.as_ref()))));
    }

    pub(crate) fn warn(&mut self, code: WarningCode, text: impl AsRef<str>) {
        let message = self.spelling.apply(text.as_ref());
        self.keep_doubt(code, text.as_ref());
        self.emit(Event::Note(Note::Warning(message.clone())));
        self.emit(Event::Warning(Warning::new(code, message)));
    }

    pub(crate) fn progress(&mut self, stage: &'static str, unit: &'static str, done: usize, total: usize) {
        self.emit(Event::Progress { stage, unit, done, total });
    }
}
