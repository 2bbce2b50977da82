//! No option can be left out of the record. Each row of the table is tried with values that its
//! own help suggests, so a new one is covered without a change here.

use std::path::Path;

use sinoray_io::Scan;

use super::*;
use crate::files::{Flag, Simulation, Watcher};

/// The options whose values are files, which the input's fingerprint covers, and the one that picks
/// from such a file the angles that are recorded. Shifts are read before a recipe is made, and have their own test.
const FINGERPRINTED: [&str; 5] = ["angles", "angle-column", "flats", "darks", "shifts"];
const USUAL_VALUES: [&str; 12] = [
    "true",
    "2",
    "5",
    "0.5",
    "1:3",
    "1:3,1:3",
    "0/2",
    "3,5,3",
    "2,4,2",
    "sinograms",
    "/exchange/data",
    "shared",
];
/// Some options take effect only beside others, so each is tried on top of each of these.
const SETTINGS: [&str; 8] = [
    "",
    "range=90 outliers=0.1 rings=vo clip-circle=true dtype=u8",
    "rings=munch paganin=10 energy=30keV distance=3cm pixel-size=9um",
    "range=180 rings=double-flat",
    "method=sirt",
    "method=tv",
    "beam=cone source-distance=90mm detector-distance=500mm detector-pixel=1mm",
    "lamino=20",
];

fn candidates(flag: &Flag) -> Vec<&'static str> {
    let words = flag.help.split([' ', '(', ')', ';']).map(|word| word.trim_end_matches([',', ':']));
    words.chain(flag.value_name.split('|')).chain(USUAL_VALUES).collect()
}

fn options(settings: &str) -> Options {
    let mut options = Options::default();
    for (name, value) in settings.split(' ').filter_map(|setting| setting.split_once('=')) {
        options.set(name, value).unwrap();
    }
    options
}

fn record_of(recipe: &Recipe) -> Record {
    recipe.record(recipe.beam.center.unwrap_or(7.0))
}

fn resolve(input: &Path, options: &Options) -> Result<(Recipe, Running, OutputRecipe)> {
    let scan = Scan::open(input, &options.for_scan())?;
    let with_output = options.clone().or(self::options("output=volume.tif"));
    Ok((
        Recipe::resolve(options, &ScanFacts::of_scan(&scan)?)?,
        Running::resolve(options)?,
        OutputRecipe::resolve(&with_output, "")?,
    ))
}

fn with_scan(test: impl FnOnce(&Path)) {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("scan.h5");
    Simulation::new(16, 16, 16).write(&input, false, &mut Watcher::new()).unwrap();
    test(&input);
}

#[test]
fn every_option_is_recorded_or_has_no_bearing_on_the_values() {
    with_scan(|input| {
        let mut faults = Vec::new();
        for flag in Options::flags().iter().filter(|flag| !FINGERPRINTED.contains(&flag.name.as_str())) {
            let mut changes_recipe = false;
            let mut changes_record = false;
            let mut changes_the_rest = false;
            for settings in SETTINGS {
                let (recipe, running, output) = resolve(input, &options(settings)).unwrap();
                for value in candidates(flag) {
                    let mut changed = options(settings);
                    let Ok(other) = changed.set(&flag.name, value).and_then(|()| resolve(input, &changed))
                    else {
                        continue;
                    };
                    changes_recipe |= other.0 != recipe;
                    changes_record |= record_of(&other.0) != record_of(&recipe);
                    changes_the_rest |= other.1 != running || other.2 != output;
                }
            }
            if !changes_recipe && !changes_the_rest {
                faults.push(format!("nothing resolves {}", flag.name));
            }
            if changes_record != changes_recipe {
                faults.push(format!("{} is not in the record", flag.name));
            }
        }
        assert_eq!(faults, [""; 0]);
    });
}

#[test]
fn shifts_are_recorded_by_their_values() {
    with_scan(|input| {
        let with = |last: f64| {
            let mut shifts = [[0.0; 2]; 16];
            shifts[15][1] = last;
            let mut options = Options::default();
            options.shifts = Some(crate::files::Shifts::Given(shifts.into()));
            record_of(&resolve(input, &options).unwrap().0)
        };
        assert_ne!(with(0.5), with(-0.5));
        assert_eq!(with(0.0), record_of(&resolve(input, &Options::default()).unwrap().0));
    });
}

#[test]
fn a_run_that_uses_nothing_new_has_a_record_of_format_1() {
    with_scan(|input| {
        let (recipe, ..) = resolve(input, &Options::default()).unwrap();
        assert_eq!(record_of(&recipe).later_keys(), [""; 0], "a new key must be null by default");
    });
}
