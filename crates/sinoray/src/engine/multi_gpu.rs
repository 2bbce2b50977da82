//! Shares a job among several engines. Each has a thread, and takes the next slices when it is free.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use sinoray_core::sync::lock;

use super::Engine;
use crate::stream::{Task, Work};
use crate::{Cancel, Error, Progress, Report, Result};

/// A share is a multiple of this, which suits every kernel, unless there are too few slices.
const GRAIN: usize = 32;
/// Only leading slices count as written, so an interruption loses up to this many for each engine.
const MAX_SHARE: usize = 512;
const POLL: Duration = Duration::from_millis(20);

/// Shares start large, since a pipeline fills and drains for each, and shrink so that all end together.
fn next_share(left: &mut Range<usize>, total: usize, engines: usize) -> Option<Range<usize>> {
    let grain = total.div_ceil(2 * engines).next_power_of_two().min(GRAIN);
    let size = (left.len() / (2 * engines)).max(1).next_multiple_of(grain).min(MAX_SHARE).min(left.len());
    left.start += size;
    (size > 0).then(|| left.start - size..left.start)
}

/// Stops the other engines when one panics.
struct StopOnPanic<'a>(&'a Cancel);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.cancel();
        }
    }
}

pub(crate) fn run(engines: &[Engine], mut task: Task<'_>) -> Result<Report> {
    if let [engine] = engines {
        return engine.run(task);
    }
    task.reached(task.work.slices.start)?;
    task.work.cancel.check()?;
    let Task { input, output, .. } = task;
    let stop = Cancel::new();
    let whole = Work { cancel: stop.clone(), ..task.work.clone() };
    let left = Mutex::new(whole.slices.clone());

    let run_shares = |index: usize, written: Sender<Range<usize>>| {
        let _guard = StopOnPanic(&stop);
        let mut report = Report::default();
        // Neighbouring shares of a volume need many of the same rows, so it has as few as can be.
        let mut own_share =
            whole.spread.as_ref().map(|spread| spread.share(&whole.slices, index, engines.len()));
        let mut take_share = || match &mut own_share {
            Some(share) => share.take(),
            None => next_share(&mut lock(&left), whole.slices.len(), engines.len()),
        };
        while let Some(share) = take_share() {
            let first = share.start;
            let written = written.clone();
            let on_progress = move |progress: Progress| drop(written.send(first..first + progress.done));
            let part = Task::part(input, output, Work { slices: share, ..whole.clone() }, on_progress);
            report.add(engines[index].run(part).inspect_err(|_| stop.cancel())?);
        }
        Ok(report)
    };
    std::thread::scope(|scope| {
        let (sender, written) = channel();
        let mut workers = Vec::new();
        for index in 0..engines.len() {
            let sender = sender.clone();
            workers.push(scope.spawn(move || run_shares(index, sender)));
        }
        // The channel closes when the last engine ends.
        drop(sender);

        let _guard = StopOnPanic(&stop);
        let mut failure = follow(&mut task, &written, &stop).inspect_err(|_| stop.cancel()).err();
        let mut report = Report::default();
        for worker in workers {
            match worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Ok(part) => report.add(part),
                // The others are cancelled because of the one that failed.
                Err(error) if matches!(failure, None | Some(Error::Cancelled)) => failure = Some(error),
                Err(_) => {}
            }
        }
        match failure {
            Some(error) => Err(error),
            None => Ok(report),
        }
    })
}

/// Reports the leading slices that are written, and passes on a cancellation, until all engines end.
fn follow(task: &mut Task<'_>, written: &Receiver<Range<usize>>, stop: &Cancel) -> Result<()> {
    let mut reached = task.work.slices.start;
    // Where each share that is not yet counted begins, and how far it is written.
    let mut ends = BTreeMap::new();
    loop {
        if task.work.cancel.check().is_err() {
            stop.cancel();
        }
        let part = match written.recv_timeout(POLL) {
            Ok(part) => part,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        ends.insert(part.start, part.end);
        let before = reached;
        while let Some(first) = ends.first_entry().filter(|first| *first.key() <= reached) {
            reached = reached.max(first.remove());
        }
        if reached > before {
            task.reached(reached)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_engines_end_within_one_grain_of_each_other() {
        for (total, engines) in [(2160, 8), (2160, 4), (1200, 8), (600, 4), (6000, 2)] {
            let mut left = 0..total;
            let mut loads = vec![0; engines];
            while let Some(share) = next_share(&mut left, total, engines) {
                *loads.iter_mut().min().unwrap() += share.len();
            }
            assert!(loads.iter().all(|&load| load <= total / engines + GRAIN), "{loads:?}");
        }
    }

    #[test]
    fn shares_cover_the_job_and_shrink() {
        for (total, engines) in [(1, 4), (5, 2), (100, 3), (2048, 2), (6000, 8)] {
            let mut left = 7..7 + total;
            let shares: Vec<_> = std::iter::from_fn(|| next_share(&mut left, total, engines)).collect();
            assert!(shares.iter().cloned().flatten().eq(7..7 + total));
            assert!(shares.is_sorted_by(|a, b| a.len() >= b.len()) && shares.len() >= engines.min(total));
        }
    }
}
