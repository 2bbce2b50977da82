use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ndarray::{Array3, Axis};
use sinoray::files::{
    Cut, Event, Note, OpenScan, Options, Simulation, WarningCode, Watcher, find_center, reconstruct,
};
use sinoray::{Backend, Cancel, Error};
use tempfile::TempDir;

use crate::harness::Suite;
use crate::register;

pub fn register(suite: &mut Suite) {
    register!(suite.on_backends:
        slices_are_what_a_volume_holds,
        a_row_is_read_and_corrected_once_for_all_centres_and_filters,
        a_change_of_options_never_gives_an_earlier_result,
        slices_beyond_the_cache_are_the_same,
        slices_can_be_made_while_a_volume_is_written,
        a_loaded_scan_gives_pictures_without_its_file,
    );
    register!(suite.test:
        the_axis_is_found_once,
        calls_fall_back_on_how_the_scan_was_opened,
        each_warning_comes_as_a_note_and_with_its_code,
        a_cancelled_call_leaves_the_scan_usable,
    );
}

const CENTER: f64 = 33.2;

struct Fixture {
    folder: TempDir,
    backend: Backend,
}

impl Fixture {
    fn new(backend: Backend) -> Result<Self> {
        let fixture = Self { folder: tempfile::tempdir()?, backend };
        let mut simulation = Simulation::new(90, 64, 24);
        simulation.center = Some(CENTER);
        simulation.photons = Some(20_000.0);
        simulation.stripes = 0.05;
        simulation.write(&fixture.input(), false, &mut Watcher::new())?;
        Ok(fixture)
    }

    fn input(&self) -> PathBuf {
        self.folder.path().join("scan.h5")
    }

    /// From `name=value` pairs with spaces between.
    fn options(&self, settings: &str) -> Result<Options> {
        let mut options = Options::default();
        options.backend = Some(self.backend);
        options.set("center", &CENTER.to_string())?;
        for (name, value) in settings.split(' ').filter_map(|setting| setting.split_once('=')) {
            options.set(name, value)?;
        }
        Ok(options)
    }

    fn open(&self) -> Result<OpenScan> {
        Ok(OpenScan::open(&self.input(), &Options::default(), &mut Watcher::new())?)
    }

    fn slices(&self, scan: &OpenScan, settings: &str) -> Result<Array3<f32>> {
        Ok(scan.slices(&self.options(settings)?, &mut Watcher::new())?)
    }

    /// The volume that a scan which has kept nothing writes.
    fn volume(&self, settings: &str) -> Result<Array3<f32>> {
        let output = self.folder.path().join("volume.npy");
        let mut options = self.options(&format!("overwrite=true {settings}"))?;
        options.output = Some(output.clone());
        reconstruct(&self.input(), &options, &mut Watcher::new())?;
        Ok(ndarray_npy::read_npy(output)?)
    }

    /// Overwrites the scan in place, so that whatever is read from now on is wrong.
    fn spoil_input(&self) -> Result<()> {
        let length = self.input().metadata()?.len() as usize;
        Ok(std::fs::File::options().write(true).open(self.input())?.write_all(&vec![1; length])?)
    }
}

fn slices_are_what_a_volume_holds(backend: Backend) -> Result<()> {
    let fixture = Fixture::new(backend)?;
    let scan = fixture.open()?;
    for settings in
        ["", "rows=3:20:4 rings=vo outliers=0.05", "rows=5:9 bin=2 smooth=1 filter=hann roi=4:20,9:"]
    {
        ensure!(fixture.slices(&scan, settings)? == fixture.volume(settings)?, "with {settings:?}");
    }
    Ok(())
}

fn a_row_is_read_and_corrected_once_for_all_centres_and_filters(backend: Backend) -> Result<()> {
    let fixture = Fixture::new(backend)?;
    let other = "rows=12 rings=vo center=30 filter=hann";
    let expected = fixture.volume(other)?;
    let trial = fixture.volume("rows=12 rings=vo center=31")?;
    let scan = fixture.open()?;
    fixture.slices(&scan, "rows=12 rings=vo")?;
    fixture.spoil_input()?;
    ensure!(fixture.slices(&scan, other)? == expected);

    let mut options = fixture.options("rings=vo")?;
    options.output = Some(fixture.folder.path().join("trials"));
    let sheet = scan.try_centers(&[30.0, 31.0], &options, &mut Watcher::new())?;
    let written = sinoray::files::Scan::open(&sheet.with_file_name("center_31.0.tif"), &Default::default())?;
    ensure!(written.sinograms().to_array(&[0])? == trial);

    // Another row has to be read, which shows that the file is spoilt.
    ensure!(fixture.slices(&scan, "rows=13").is_err());
    Ok(())
}

fn a_change_of_options_never_gives_an_earlier_result(backend: Backend) -> Result<()> {
    let fixture = Fixture::new(backend)?;
    let scan = fixture.open()?;
    let phase = "paganin=5 energy=30keV distance=1cm";
    let changes = [
        "rows=8",
        "rows=7:10",
        "rows=8 center=30",
        "rows=8 center=30 cutoff=0.5",
        "rows=8 center=30 cutoff=0.5 size=40",
        "rows=8 method=fourier",
        "rows=8 bin=2",
        "rows=8 air=0:2",
        "rows=8 rings=munch",
        "rows=8 rings=munch munch=3,4,2",
        &format!("rows=8 {phase} pixel-size=2um"),
        &format!("rows=8 {phase} pixel-size=3um"),
    ];
    for settings in changes {
        ensure!(fixture.slices(&scan, settings)? == fixture.volume(settings)?, "with {settings:?}");
    }
    Ok(())
}

fn slices_beyond_the_cache_are_the_same(backend: Backend) -> Result<()> {
    let fixture = Fixture::new(backend)?;
    let scan = fixture.open()?;
    // The 24 corrected sinograms take 540 KiB.
    ensure!(fixture.slices(&scan, "memory=800K outliers=0.05")? == fixture.volume("outliers=0.05")?);
    Ok(())
}

fn slices_can_be_made_while_a_volume_is_written(backend: Backend) -> Result<()> {
    let fixture = Fixture::new(backend)?;
    let scan = fixture.open()?;
    let mut options = fixture.options("")?;
    options.output = Some(fixture.folder.path().join("whole.npy"));
    let mut previews = Vec::new();
    // Progress is told from inside the volume's job, so a lock that both took would never be released.
    let mut watcher = Watcher::new().on_event(|event| {
        if matches!(event, Event::Progress { .. }) {
            previews.push(fixture.slices(&scan, "rows=3"));
        }
    });
    scan.write(&options, &mut watcher)?;
    drop(watcher);
    let expected = fixture.volume("rows=3")?;
    ensure!(previews.len() >= 2);
    for preview in previews {
        ensure!(preview? == expected);
    }
    Ok(())
}

fn the_axis_is_found_once() -> Result<()> {
    let fixture = Fixture::new(Backend::Cpu)?;
    let options = Options::default();
    let expected = find_center(&fixture.input(), &options, &mut Watcher::new())?.center;
    ensure!((expected - CENTER).abs() < 0.25, "{expected}");
    let scan = fixture.open()?;
    ensure!(
        fixture.slices(&scan, "rows=2 center=auto")?
            == fixture.volume(&format!("rows=2 center={expected}"))?
    );
    fixture.spoil_input()?;
    ensure!(scan.find_center(&options, &mut Watcher::new())?.center == expected);
    Ok(())
}

fn calls_fall_back_on_how_the_scan_was_opened() -> Result<()> {
    let fixture = Fixture::new(Backend::Cpu)?;
    let opened_with = fixture.options("views=::2 rows=4 filter=hann")?;
    let scan = OpenScan::open(&fixture.input(), &opened_with, &mut Watcher::new())?;
    ensure!(fixture.slices(&scan, "")? == fixture.volume("views=::2 rows=4")?);
    ensure!(fixture.slices(&scan, "views=::2 rows=5")? == fixture.volume("views=::2 rows=5")?);
    ensure!(fixture.slices(&scan, "views=::3")? == fixture.volume("views=::3 rows=4")?);
    Ok(())
}

fn each_warning_comes_as_a_note_and_with_its_code() -> Result<()> {
    let fixture = Fixture::new(Backend::Cpu)?;
    let options = fixture.options("views=:45 rows=0")?;
    let mut notes = Vec::new();
    let mut warnings = Vec::new();
    let mut watcher = Watcher::new().on_event(|event| match event {
        Event::Note(Note::Warning(text)) => notes.push(text),
        Event::Warning(warning) => warnings.push(warning),
        _ => {}
    });
    OpenScan::open(&fixture.input(), &options, &mut watcher)?.slices(&options, &mut watcher)?;
    drop(watcher);
    ensure!(warnings.len() == 1 && warnings[0].code == WarningCode::MissingWedge, "{warnings:?}");
    ensure!(notes == [warnings[0].message.clone()]);
    Ok(())
}

fn a_cancelled_call_leaves_the_scan_usable() -> Result<()> {
    let fixture = Fixture::new(Backend::Cpu)?;
    let scan = fixture.open()?;
    let cancel = Cancel::new();
    cancel.cancel();
    let cancelled = scan.slices(&fixture.options("rows=1")?, &mut Watcher::new().cancel(cancel));
    ensure!(matches!(cancelled, Err(Error::Cancelled)));
    ensure!(fixture.slices(&scan, "rows=1")? == fixture.volume("rows=1")?);
    Ok(())
}

fn a_loaded_scan_gives_pictures_without_its_file(backend: Backend) -> Result<()> {
    for settings in ["smooth=1 rings=munch", "beam=cone source-distance=300px rows=3:20"] {
        let fixture = Fixture::new(backend)?;
        let volume = fixture.volume(settings)?;
        let scan = fixture.open()?;
        let options = fixture.options(settings)?;
        let mut watcher = Watcher::new();
        ensure!(!scan.load(&options, Some(1000), &mut watcher)?);
        let is_loaded = scan.load(&options, None, &mut watcher)?;
        ensure!(is_loaded == (backend == Backend::Cuda));
        if is_loaded {
            std::fs::File::create(fixture.input())?;
        }
        let largest = volume.fold(0.0, |largest: f32, value| largest.max(value.abs()));
        for (axis, cut) in [Cut::Xy, Cut::Xz, Cut::Yz].into_iter().enumerate() {
            let picture = scan.picture(cut, None, 1, &options, &mut watcher)?;
            let difference = picture.values - volume.index_axis(Axis(axis), picture.index);
            ensure!(difference.iter().all(|value| value.abs() < 1e-3 * largest), "{cut} with {settings}");
        }
        scan.unload();
        ensure!(scan.picture(Cut::Xz, None, 1, &options, &mut watcher).is_err() == is_loaded);
    }
    Ok(())
}
