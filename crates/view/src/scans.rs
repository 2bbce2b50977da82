//! The scan that is shown. It is opened again when the page reads it another way, or when more of it has arrived.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sinoray::files::{Arrival, Event, FedScan, FrameKind, GrowingScan, OpenScan, Options, Warning, Watcher};
use sinoray::{Error, Result, Sample};
use sinoray_core::Remark;
use sinoray_core::sync::lock;
use sinoray_core::wording::Spelling;

use crate::refusal::Refusal;

/// The pause between two looks at a scan that is arriving, and at one that has ended. Flats may follow the last view.
const BRISK_PAUSE: Duration = Duration::from_millis(250);
const IDLE_PAUSE: Duration = Duration::from_secs(2);
/// A pause is also so many times as long as the look before it, which spares a slow file system.
const PAUSE_OVER_LOOK: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(10);

pub(crate) enum Source {
    Finished,
    Growing(Box<GrowingScan>),
    Fed(Box<FedScan>),
}

/// The scan as it was at one moment, read in one way.
pub(crate) struct Snapshot {
    pub open: OpenScan,
    /// `None` unless it is followed or fed.
    pub arrival: Option<Arrival>,
    /// What opening it had to say.
    pub warnings: Vec<Warning>,
}

/// How the scan was last read with success, or else how it was asked to be at the start.
struct Kept {
    options: Options,
    snapshot: Option<Arc<Snapshot>>,
    /// Why the last look gave no snapshot.
    waiting_for: Option<String>,
    /// It counts the times that more has arrived.
    generation: u64,
}

pub(crate) struct Scans {
    input: PathBuf,
    source: Source,
    kept: Mutex<Kept>,
    /// Held during a look, so that an older look never replaces a newer one.
    looking: Mutex<()>,
    /// Dropping the sender stops the thread.
    follower: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

/// Without what an open scan would fall back on after the page has unset it.
fn for_opening(options: &Options) -> Options {
    options.only(|flag| !["rows", "bin", "pixel-size"].contains(&flag.name.as_str()))
}

impl Scans {
    /// A finished scan must open. Any other may have yet to begin.
    pub fn new(
        input: &Path,
        source: Source,
        options: &Options,
        watcher: &mut Watcher<'_>,
    ) -> Result<Arc<Self>> {
        let options = for_opening(options);
        let snapshot = match source {
            Source::Finished => {
                Some(Arc::new(Snapshot::new(OpenScan::open(input, &options, watcher)?, None)))
            }
            _ => None,
        };
        let is_arriving = snapshot.is_none();
        let scans = Arc::new(Self {
            input: input.into(),
            source,
            kept: Mutex::new(Kept { options, snapshot, waiting_for: None, generation: 0 }),
            looking: Mutex::default(),
            follower: Mutex::default(),
        });
        if is_arriving {
            scans.look_again();
            let waiting_for = lock(&scans.kept).waiting_for.clone();
            if let Some(reason) = waiting_for.filter(|_| scans.path().is_some()) {
                watcher.remarks(&[Remark::info(format!("waiting for the scan: {reason}"))]);
            }
            scans.follow()?;
        }
        Ok(scans)
    }

    /// The scan's path, unless it is fed.
    pub fn path(&self) -> Option<&Path> {
        (!matches!(self.source, Source::Fed(_))).then_some(&self.input)
    }

    pub fn latest(&self) -> Option<Arc<Snapshot>> {
        lock(&self.kept).snapshot.clone()
    }

    /// The scan as these options read it. If it must be opened for them, it is kept only when that is asked for.
    pub fn read_with(&self, options: &Options, is_kept: bool) -> Result<Arc<Snapshot>, Refusal> {
        let kept_for_these = || {
            let kept = lock(&self.kept);
            let waiting = || Refusal::Waiting(kept.waiting_for.clone().unwrap_or_default());
            (kept.options.for_scan() == options.for_scan()).then(|| kept.snapshot.clone().ok_or_else(waiting))
        };
        if let Some(outcome) = kept_for_these() {
            return outcome;
        }
        let _looking = lock(&self.looking);
        if let Some(outcome) = kept_for_these() {
            return outcome;
        }
        let options = for_opening(options);
        let snapshot = Arc::new(self.look(&options)?);
        if is_kept {
            self.keep(options, Arc::clone(&snapshot));
        }
        Ok(snapshot)
    }

    fn look(&self, options: &Options) -> Result<Snapshot> {
        let mut for_scan = options.for_scan();
        for_scan.memory = options.memory;
        let (scan, arrival) = match &self.source {
            Source::Finished => {
                return Ok(Snapshot::new(OpenScan::open(&self.input, options, &mut Watcher::new())?, None));
            }
            Source::Growing(growing) => growing.look(&for_scan)?,
            Source::Fed(fed) => fed.look(&for_scan)?,
        };
        Ok(Snapshot::new(OpenScan::of_scan(&self.input, scan, options, &mut Watcher::new()), Some(arrival)))
    }

    fn keep(&self, options: Options, snapshot: Arc<Snapshot>) {
        let mut kept = lock(&self.kept);
        let has_grown = kept.snapshot.as_ref().is_none_or(|older| older.arrival != snapshot.arrival);
        kept.generation += u64::from(has_grown);
        kept.options = options;
        kept.waiting_for = None;
        let older = kept.snapshot.replace(snapshot);
        drop(kept);
        // A volume may go on using the older one, but not what it has loaded.
        if let Some(older) = older {
            older.open.unload();
        }
    }

    /// After a failure, the last snapshot stays.
    fn look_again(&self) {
        let _looking = lock(&self.looking);
        let options = lock(&self.kept).options.clone();
        match self.look(&options) {
            Ok(snapshot) if self.latest().is_some_and(|older| older.arrival == snapshot.arrival) => {
                lock(&self.kept).waiting_for = None;
            }
            Ok(snapshot) => self.keep(options, Arc::new(snapshot)),
            Err(error) => lock(&self.kept).waiting_for = Some(error.to_string()),
        }
    }

    fn follow(self: &Arc<Self>) -> Result<()> {
        let (stop, stopped) = mpsc::channel();
        let scans = Arc::clone(self);
        let follow = move || {
            let mut pause = BRISK_PAUSE;
            while stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                let start = Instant::now();
                scans.look_again();
                let has_ended = scans
                    .latest()
                    .is_some_and(|latest| latest.arrival.as_ref().is_some_and(|arrival| arrival.is_complete));
                let least = if has_ended && scans.path().is_some() { IDLE_PAUSE } else { BRISK_PAUSE };
                pause = (PAUSE_OVER_LOOK * start.elapsed()).clamp(least, MAX_PAUSE);
            }
        };
        let thread = std::thread::Builder::new()
            .name("sinoray-follow".into())
            .spawn(follow)
            .map_err(Error::external)?;
        *lock(&self.follower) = Some((stop, thread));
        Ok(())
    }

    fn fed(&self) -> Result<&FedScan> {
        match &self.source {
            Source::Fed(fed) => Ok(fed),
            _ => Err(Error::invalid("the viewer's input", "frames", "a scan on disk")),
        }
    }

    pub fn feed<T: Sample>(&self, kind: FrameKind, shape: [usize; 2], samples: &[T]) -> Result<()> {
        self.fed()?.add(kind, shape, samples)
    }

    pub fn finish(&self) -> Result<()> {
        self.fed()?.end();
        self.look_again();
        Ok(())
    }

    /// How far a scan that is followed or fed has come; null for any other.
    pub fn status(&self) -> Value {
        if matches!(self.source, Source::Finished) {
            return Value::Null;
        }
        let kept = lock(&self.kept);
        let arrival = kept.snapshot.as_ref().and_then(|snapshot| snapshot.arrival.as_ref());
        let held_up_by =
            arrival.and_then(|arrival| Some(Spelling::Flags.apply(arrival.held_up_by.as_ref()?)));
        json!({
            "scan": arrival.map_or(0, |arrival| arrival.number),
            "generation": kept.generation,
            "views": arrival.map_or(0, |arrival| arrival.views),
            "planned": arrival.and_then(|arrival| arrival.planned),
            "is_complete": arrival.is_some_and(|arrival| arrival.is_complete),
            "waiting_for": kept.waiting_for.clone().or(held_up_by),
        })
    }

    pub fn stop(&self) {
        let follower = lock(&self.follower).take();
        if let Some((stop, thread)) = follower {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Snapshot {
    /// Whether it is known that views which these options choose are still to come.
    pub fn lacks_views(&self, options: &Options) -> bool {
        self.arrival.as_ref().is_some_and(|arrival| arrival.lacks(options.views.unwrap_or_default()))
    }

    fn new(open: OpenScan, arrival: Option<Arrival>) -> Self {
        let mut warnings = Vec::new();
        let hear = |event| {
            if let Event::Warning(warning) = event {
                warnings.push(warning);
            }
        };
        Watcher::new().on_event(hear).remarks(&open.scan().remarks());
        Self { open, arrival, warnings }
    }
}
