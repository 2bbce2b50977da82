//! Notes and progress, on standard error: a bar on a terminal, and plain lines otherwise.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sinoray::files::{Event, Note, Warning};

const LINE_INTERVAL: Duration = Duration::from_secs(2);

/// A line with any control characters from a file or its name made harmless.
pub fn printable(line: &str) -> String {
    line.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

pub fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

struct Stage {
    name: &'static str,
    began: Instant,
    /// What a resumed run began with, which must not count towards the rate.
    first: usize,
    last_line: Option<Instant>,
    bar: Option<ProgressBar>,
}

pub struct Console {
    quiet: bool,
    stage: Option<Stage>,
    /// All that were shown, for the JSON answer.
    pub warnings: Vec<Warning>,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, stage: None, warnings: Vec::new() }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Warning(warning) => {
                self.line(&format!("warning: {}", warning.message));
                self.warnings.push(warning);
            }
            _ if self.quiet => {}
            Event::Note(Note::Info(text)) => self.line(&text),
            Event::Progress { stage, unit, done, total, .. } => self.progress(stage, unit, done, total),
            _ => {}
        }
    }

    fn line(&self, text: &str) {
        match self.stage.as_ref().and_then(|stage| stage.bar.as_ref()) {
            Some(bar) => bar.suspend(|| say(text)),
            None => say(text),
        }
    }

    fn progress(&mut self, name: &'static str, unit: &str, done: usize, total: usize) {
        self.stage.take_if(|stage| stage.name != name);
        let stage = self.stage.get_or_insert_with(|| {
            let bar = std::io::stderr().is_terminal().then(|| {
                let style =
                    ProgressStyle::with_template("{prefix} [{wide_bar}] {msg}").expect("a valid template");
                let bar =
                    ProgressBar::new(total as u64).with_prefix(name).with_finish(ProgressFinish::AndClear);
                bar.with_style(style.progress_chars("=> "))
            });
            Stage { name, began: Instant::now(), first: done, last_line: None, bar }
        });
        let mut status = format!("{done}/{total} {unit}");
        if done > stage.first {
            let rate = (done - stage.first) as f64 / stage.began.elapsed().as_secs_f64();
            let left = ((total - done) as f64 / rate).ceil() as u64;
            status += &format!(", {rate:.1} {unit}/s, {}:{:02} left", left / 60, left % 60);
        }
        if let Some(bar) = &stage.bar {
            bar.set_position(done as u64);
            bar.set_message(status);
        } else if done > stage.first
            && (done == total || stage.last_line.is_none_or(|time| time.elapsed() >= LINE_INTERVAL))
        {
            stage.last_line = Some(Instant::now());
            say(&format!("{name}: {status}"));
        }
        self.stage.take_if(|_| done == total);
    }
}
