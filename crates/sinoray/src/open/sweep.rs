//! One slice for each value of an option.

use std::path::PathBuf;

use ndarray::Array2;
use sinoray_io::{shrunk, write_contact_sheet};

use super::trials::{CONTACT_SHEET, MAX_TRIALS, claim_folder, thumbnail_side, write_trial};
use super::{OpenScan, center};
use crate::options::{Options, Section};
use crate::quality::{busiest_place, contrast, crop, sharpness};
use crate::recipe::OutputRecipe;
use crate::watcher::{Event, Watcher};
use crate::{Error, Result};

/// A file's name has at most so many characters of a value.
const MAX_NAME: usize = 64;

/// What [`OpenScan::sweep`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// One for each value, in their order.
    pub trials: Vec<Trial>,
    /// All slices in one picture, with one window.
    pub contact_sheet: PathBuf,
    /// The same for a part of each that has much detail, at full size.
    pub crops: PathBuf,
}

/// One slice of a [`Sweep`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The option's value.
    pub value: String,
    /// The slice, as a TIFF file of f32.
    pub path: PathBuf,
    /// How steep its edges are for its contrast. Noise raises it too, so it compares geometry best.
    pub sharpness: f64,
}

impl Sweep {
    /// The values of `A,B,C`, of `FROM:TO:STEP` with both ends and any one unit, or of `A;B` where they hold
    /// commas themselves.
    pub fn values(text: &str) -> Result<Vec<String>> {
        let separator = if text.contains(';') { ';' } else { ',' };
        let parts: Vec<_> =
            text.split(':').map(|part| sinoray_io::units::split_quantity(part.trim())).collect();
        let (&[Some((from, unit)), Some((to, to_unit)), Some((step, step_unit))], false) =
            (&parts[..], text.contains(separator))
        else {
            return Ok(text
                .trim_end_matches(separator)
                .split(separator)
                .map(|value| value.trim().into())
                .collect());
        };
        let steps = (to - from) / step + 1e-6;
        if !(0.0..MAX_TRIALS as f64).contains(&steps) || unit != to_unit || unit != step_unit {
            let expected = format!(
                "FROM:TO:STEP in one unit, which leads from one to the other in under {MAX_TRIALS} steps"
            );
            return Err(Error::usage("vary", format!("expected {expected}, but it is {text:?}")));
        }
        // Sums such as 0.1 + 0.2 are rounded, so that a short label is exactly the value.
        let scale = 10f64.powi(6 - (step.abs().log10().floor() as i32).min(0));
        let value = |index| ((from + f64::from(index) * step) * scale).round() / scale + 0.0;
        Ok((0..=steps as u32).map(|index| format!("{}{unit}", value(index))).collect())
    }
}

impl OpenScan {
    /// Reconstructs the middle one of the chosen rows with each value of an option, as the command line would give
    /// it, into the folder `options.output`. What the option does not affect is done once.
    pub fn sweep(
        &self,
        name: &str,
        values: &[String],
        options: &Options,
        watcher: &mut Watcher<'_>,
    ) -> Result<Sweep> {
        let name = &name.trim_start_matches('-').replace('_', "-");
        let output = OutputRecipe::resolve(options, "trials")?;
        let varied = self.varied(name, values, options)?;
        let mut paths: Vec<_> = file_names(name, values).iter().map(|file| output.path.join(file)).collect();
        let [contact_sheet, crops] = [CONTACT_SHEET, "crops.png"].map(|file| output.path.join(file));
        paths.extend([contact_sheet.clone(), crops.clone()]);

        let mut trials = Vec::new();
        let mut thumbnails = Vec::new();
        let mut details: Vec<Array2<f32>> = Vec::new();
        let mut place = None;
        let mut first_contrast = None;
        let total = values.len();
        watcher.without_repeats(|watcher, emit| {
            let progress = |done| emit(Event::Progress { stage: "sweeping", unit: "trials", done, total });
            for (index, mut options) in varied.into_iter().enumerate() {
                progress(index);
                let other = self.reopened(&options, watcher)?;
                let scan = other.as_ref().unwrap_or(self);
                options.rows = Some(scan.middle_row(&options, watcher)?);
                let (slice, side) = scan.run(&options, watcher, |setup, watcher| {
                    let center = center::given_or_found(setup, watcher)?;
                    if index == 0 {
                        setup.recipe.geometry(center)?;
                        claim_folder(&output, &paths, &setup.inputs)?;
                    }
                    watcher.info(format!("the trial slices are of row {}", setup.middle_row()));
                    Ok((
                        write_trial(setup, center, &paths[index], &output, watcher)?,
                        thumbnail_side(setup, 2 * total),
                    ))
                })?;
                let place = *place.get_or_insert_with(|| busiest_place(slice.view(), side));
                let own_contrast = contrast(slice.view());
                // A wrong angle leaves the middle sharp and takes the contrast of the rest, which must not count as a gain.
                let contrast =
                    if name == "lamino" { *first_contrast.get_or_insert(own_contrast) } else { own_contrast };
                thumbnails.push(shrunk(slice.view(), side));
                details.push(crop(slice.view(), place, side).to_owned());
                trials.push(Trial {
                    value: values[index].clone(),
                    path: paths[index].clone(),
                    sharpness: sharpness(slice.view(), contrast),
                });
            }
            progress(total);
            Ok::<(), Error>(())
        })?;
        let labels: Vec<_> =
            trials.iter().map(|trial| format!("{} ({:.3})", trial.value, trial.sharpness)).collect();
        write_contact_sheet(&contact_sheet, &thumbnails, &labels)?;
        write_contact_sheet(&crops, &details, &labels)?;
        Ok(Sweep { trials, contact_sheet, crops })
    }

    /// The options of each trial. A value that cannot be read is refused before any is tried.
    fn varied(&self, name: &str, values: &[String], options: &Options) -> Result<Vec<Options>> {
        let makes_a_slice =
            |flag: &crate::options::Flag| flag.section != Section::Output && flag.name != "shard";
        if !Options::flags().iter().any(|flag| flag.name == name && makes_a_slice(flag)) {
            return Err(Error::usage("vary", format!("{name:?} is no option that a slice depends on")));
        }
        if !(1..=MAX_TRIALS).contains(&values.len()) {
            let cause = format!("expected 1 to {MAX_TRIALS} values, but there are {}", values.len());
            return Err(Error::usage("vary", cause));
        }
        let with_value = |value: &String| {
            let mut varied = self.complete(&options.with(name, value)?).only(makes_a_slice);
            // An option that does not suit an iterative method must not quietly put FBP in its place.
            varied.method = varied.method.or(options.method.filter(|method| method.is_iterative()));
            varied.check_rules()?;
            Ok(varied)
        };
        values.iter().map(with_value).collect()
    }
}

/// `NAME_VALUE.tif`, with a number in front if the values would not tell the files apart.
fn file_names(name: &str, values: &[String]) -> Vec<String> {
    let plain = |value: &String| -> String {
        let kept = |letter: char| {
            if letter.is_ascii_alphanumeric() || ".+-".contains(letter) { letter } else { '_' }
        };
        value.chars().skip(value.chars().count().saturating_sub(MAX_NAME)).map(kept).collect()
    };
    let names: Vec<String> = values.iter().map(|value| format!("{name}_{}.tif", plain(value))).collect();
    let repeats =
        |index: usize| names[..index].iter().any(|earlier| earlier.eq_ignore_ascii_case(&names[index]));
    if !(0..names.len()).any(repeats) {
        return names;
    }
    names.iter().enumerate().map(|(index, name)| format!("{index}_{name}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_listed_or_stepped() {
        let cases: [(&str, &[&str]); 6] = [
            ("none, vo", &["none", "vo"]),
            ("0.1:0.3:0.1", &["0.1", "0.2", "0.3"]),
            ("1:-1:-1", &["1", "0", "-1"]),
            ("5cm:15cm:5cm", &["5cm", "10cm", "15cm"]),
            ("3,51,21;2,31,11", &["3,51,21", "2,31,11"]),
            ("0:9,::2", &["0:9", "::2"]),
        ];
        for (text, values) in cases {
            assert_eq!(Sweep::values(text).unwrap(), values);
        }
        for text in ["0:1:0", "0:1:-1", "0:1e9:1", "1cm:2mm:1cm"] {
            assert!(Sweep::values(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_never_leads_out_of_the_folder() {
        let values = ["../a".into(), ".._a".into()];
        assert_eq!(file_names("flats", &values), ["0_flats_.._a.tif", "1_flats_.._a.tif"]);
    }
}
