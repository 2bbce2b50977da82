//! Many scans with one recipe, in one process.

mod ahead;
mod outliers;
mod tables;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sinoray_io::{Format, Note, check_not_an_input, stored_description};

use self::ahead::Ahead;
use self::tables::Tables;
use super::template::{fill, has_field};
use super::{Event, OpenScan, Options, Summary, Warning, Watcher};
use crate::open::{SparePlan, spanning};
use crate::recipe::{Encoding, OutputRecipe, Running};
use crate::{Error, Result};

const NAME: &str = "{name}";

/// What [`batch`] does beyond the options of each scan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BatchOptions {
    /// Gives all integer volumes one window, which holds that of each.
    pub shared_window: bool,
    /// The CSV file; by default `batch.csv` in the outputs' folder.
    pub table: Option<PathBuf>,
    /// The page of thumbnails; by default `batch.html` there.
    pub report: Option<PathBuf>,
}

/// What became of one scan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchScan {
    /// What stood for `{name}`.
    pub name: String,
    /// The scan.
    pub input: PathBuf,
    /// Its volume.
    pub output: PathBuf,
    /// What was made, or the message of the error.
    pub outcome: Result<Summary, String>,
    /// Its warnings.
    pub warnings: Vec<Warning>,
    /// How it differs from the other scans, in a few words for each way.
    pub stands_out: Vec<String>,
    /// The time from the end of the scan before it.
    pub elapsed: Duration,
}

impl BatchScan {
    /// `made`, `kept` if an earlier run had finished it, or `failed`.
    pub fn status(&self) -> &'static str {
        match &self.outcome {
            Ok(summary) if summary.resumed == summary.shape[0] => "kept",
            Ok(_) => "made",
            Err(_) => "failed",
        }
    }
}

/// What [`batch`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// In the order of the inputs.
    pub scans: Vec<BatchScan>,
    /// The CSV file.
    pub table: PathBuf,
    /// The page.
    pub report: PathBuf,
}

/// One scan, with its own paths in the options.
struct Entry<'a> {
    name: String,
    input: &'a Path,
    output: PathBuf,
    options: Options,
}

/// Reconstructs each input into `options.output`, in which `{name}` stands for the input's name without its extension.
///
/// A scan that fails does not stop the others. Finished volumes are kept, and unfinished ones resumed, unless there is
/// `overwrite`. With `shard`, a process takes its share of the scans, and makes each whole.
pub fn batch(
    inputs: &[PathBuf],
    options: &Options,
    batch: &BatchOptions,
    watcher: &mut Watcher<'_>,
) -> Result<Batch> {
    let running = Running::resolve(options)?;
    let mut entries = entries(inputs, options, &running)?;
    let tables = Tables::claim(options, batch, running.shard, inputs)?;
    watcher.remarks(options.remarks());
    let mut scans = std::thread::scope(|scope| {
        running.start_cuda(scope);
        if batch.shared_window {
            let window = shared_window(&entries, watcher)?;
            entries.iter_mut().for_each(|entry| entry.options.window = window);
        }
        make_all(&entries[running.shard.map_or(0..entries.len(), |part| part.slices(entries.len()))], watcher)
    })?;
    tables.restore_warnings(&mut scans);
    outliers::mark(&mut scans);
    tables.write(scans)
}

/// A folder has no extension, and a glob is named for its folder.
fn name_of(input: &Path) -> Result<&OsStr> {
    let is_glob = !input.exists()
        && input.file_name().is_some_and(|name| name.to_string_lossy().contains(['*', '?', '[']));
    let name = match input.parent() {
        Some(folder) if is_glob => folder.file_name(),
        _ if input.is_dir() && input.extension().is_none_or(|extension| extension != "zarr") => {
            input.file_name()
        }
        _ => input.file_stem(),
    };
    if is_glob && name.is_none() {
        return Err(Error::file(
            input,
            "a glob in quotes is the frames of one scan; for several scans, leave the quotes out",
        ));
    }
    name.filter(|name| *name != "." && *name != "..")
        .ok_or_else(|| Error::file(input, "it has no name that could stand for {name}"))
}

/// Refuses what would make every scan fail, or one spoil another.
fn entries<'a>(inputs: &'a [PathBuf], options: &Options, running: &Running) -> Result<Vec<Entry<'a>>> {
    options.check_rules()?;
    Encoding::resolve(options)?;
    let recipe = OutputRecipe::resolve(options, "volumes/{name}.h5")?;
    for (option, path) in [
        ("output", Some(&recipe.path)),
        ("preview", recipe.preview.as_ref()),
        ("save_shifts", recipe.shifts.as_ref()),
    ] {
        if path.is_some_and(|path| !has_field(path, NAME)) {
            return Err(Error::usage(option, "it must have {name}, which stands for each scan's name"));
        }
    }
    if recipe.series.is_some() {
        return Err(Error::usage("series", "a batch makes one volume of each scan; use sinoray recon"));
    }
    // A name with a point in it must not turn a folder into a file.
    let is_folder = Format::of(&fill(&recipe.path, NAME, "name".as_ref()))? == Format::Folder;
    let mut shared = options.only(|flag| flag.name != "shard").without_remarks();
    shared.resume.get_or_insert(options.overwrite != Some(true));
    if running.shard.is_some() {
        running.pin(&mut shared);
    }
    let mut named: HashMap<&OsStr, &Path> = HashMap::new();
    let mut entries = Vec::new();
    for input in inputs {
        let name = name_of(input)?;
        if let Some(other) = named.insert(name, input) {
            return Err(Error::file(
                input,
                format!("it has the same name as {}, so they would have one output", other.display()),
            ));
        }
        let filled = |path: &PathBuf| fill(path, NAME, name);
        let output = if is_folder { filled(&recipe.path).join("") } else { filled(&recipe.path) };
        check_not_an_input(&output, inputs)?;
        let mut options = shared.clone();
        options.output = Some(output.clone());
        options.preview = recipe.preview.as_ref().map(filled);
        options.save_shifts = recipe.shifts.as_ref().map(filled);
        entries.push(Entry { name: name.to_string_lossy().into(), input, output, options });
    }
    Ok(entries)
}

/// A volume that is finished decides it, so that scans can be added later. One that cannot be measured fails in its turn.
fn shared_window(entries: &[Entry<'_>], watcher: &mut Watcher<'_>) -> Result<Option<[f64; 2]>> {
    let Some(first) = entries.first() else { return Ok(None) };
    if first.options.dtype.is_none_or(|dtype| dtype.is_float()) {
        return Err(Error::usage("shared_window", "it applies only to `dtype=u16` and u8"));
    }
    let mut finished = entries.iter().filter(|entry| entry.options.resume == Some(true));
    if let Some(window) =
        first.options.window.or_else(|| finished.find_map(|entry| stored_description(&entry.output)?.window))
    {
        return Ok(Some(window));
    }
    let mut windows = Vec::new();
    for (done, entry) in entries.iter().enumerate() {
        watcher.progress("measuring", "scans", done, entries.len());
        let scan = OpenScan::open(entry.input, &entry.options, &mut watcher.silent());
        windows.extend(scan.and_then(|scan| scan.measure_window(&entry.options, watcher)));
        watcher.cancel.check()?;
    }
    watcher.progress("measuring", "scans", entries.len(), entries.len());
    Ok(spanning(windows))
}

fn make_all(entries: &[Entry<'_>], watcher: &mut Watcher<'_>) -> Result<Vec<BatchScan>> {
    let spare_plan = SparePlan::default();
    let mut scans = Vec::new();
    std::thread::scope(|scope| {
        let mut next = entries.first().map(|entry| Ahead::start(scope, entry, watcher));
        for (index, entry) in entries.iter().enumerate() {
            let start = Instant::now();
            let (scan, events) = next.take().expect("each scan is opened ahead").finish();
            next = entries.get(index + 1).map(|entry| Ahead::start(scope, entry, watcher));
            watcher.info(format!("scan {} of {}", index + 1, entries.len()));
            let mut warnings = Vec::new();
            let mut own =
                watcher.silent().on_event(|event| relay(event, &entry.name, &mut warnings, watcher));
            events.into_iter().for_each(|event| own.emit(event));
            let outcome =
                scan.and_then(|scan| scan.write_sharing(&entry.options, Some(&spare_plan), &mut own));
            drop(own);
            watcher.cancel.check()?;
            let outcome = outcome.map_err(|error| error.spelled(watcher.spelling));
            if let Err(message) = &outcome {
                watcher.emit(Event::Note(Note::Info(format!("{}: failed: {message}", entry.name))));
            }
            scans.push(BatchScan {
                name: entry.name.clone(),
                input: entry.input.into(),
                output: entry.output.clone(),
                outcome,
                warnings,
                stands_out: Vec::new(),
                elapsed: start.elapsed(),
            });
        }
        Ok(scans)
    })
}

/// Passes an event on under its scan's name, and keeps any warning.
fn relay(event: Event, name: &str, warnings: &mut Vec<Warning>, watcher: &mut Watcher<'_>) {
    watcher.emit(match event {
        Event::Note(Note::Info(text)) => Event::Note(Note::Info(format!("{name}: {text}"))),
        Event::Note(Note::Warning(text)) => Event::Note(Note::Warning(format!("{name}: {text}"))),
        Event::Warning(warning) => {
            warnings.push(warning.clone());
            Event::Warning(Warning::new(warning.code, format!("{name}: {}", warning.message)))
        }
        other => other,
    });
}
