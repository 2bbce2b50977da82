//! Opening the next scan while one is reconstructed.

use std::fs::File;
use std::io::{Read, copy, sink};
use std::path::PathBuf;
use std::thread::{Scope, ScopedJoinHandle};

use sinoray_core::memory;

use super::Entry;
use crate::files::{Event, OpenScan, Watcher};
use crate::{Cancel, Result};

const PIECE_BYTES: u64 = 4 << 20;

type Opened = (Result<OpenScan>, Vec<Event>);

pub(super) struct Ahead<'scope> {
    thread: Option<ScopedJoinHandle<'scope, Opened>>,
    /// Raised once the scan's turn has come.
    is_due: Cancel,
}

impl<'scope> Ahead<'scope> {
    pub fn start(scope: &'scope Scope<'scope, '_>, entry: &'scope Entry<'_>, watcher: &Watcher<'_>) -> Self {
        let is_due = Cancel::new();
        let mut quiet = watcher.silent();
        let stop = is_due.clone();
        let thread = scope.spawn(move || {
            let mut events = Vec::new();
            let scan = OpenScan::open(
                entry.input,
                &entry.options,
                &mut quiet.silent().on_event(|event| events.push(event)),
            );
            if let Ok(scan) = &scan {
                // The scan keeps what it finds, and tells of it in its turn. Budgets that were given are for one scan.
                if entry.options.memory.is_none() && entry.options.threads.is_none() && stop.check().is_ok() {
                    let _ = scan.settle(&entry.options, &mut quiet);
                }
                if entry.options.rows.is_none() && !entry.output.is_file() {
                    read_into_cache(scan.scan().files(), &stop);
                }
            }
            (scan, events)
        });
        Self { thread: Some(thread), is_due }
    }

    pub fn finish(mut self) -> Opened {
        self.is_due.cancel();
        let thread = self.thread.take().expect("it is finished only once");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Ahead<'_> {
    fn drop(&mut self) {
        self.is_due.cancel();
    }
}

/// Has the operating system hold the files, in up to a quarter of the memory that is free. Errors come again later.
fn read_into_cache(files: &[PathBuf], stop: &Cancel) {
    let mut left = memory::available().unwrap_or(0) / 4;
    for file in files.iter().map_while(|path| File::open(path).ok().filter(|_| stop.check().is_ok())) {
        while stop.check().is_ok()
            && let Ok(count @ 1..) = copy(&mut (&file).take(PIECE_BYTES.min(left)), &mut sink())
        {
            left -= count;
        }
    }
}
