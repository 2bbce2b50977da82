//! Reading the angles and quantities that every layout has, wherever it keeps them.

use sinoray_core::{Remark, Result, WarningCode};

use crate::format::hdf5::{Dataset, Hdf5};
use crate::scan::contents::{Contents, OwnAngles, StoredAngles};
use crate::scan::movements::Movement;
use crate::text::excerpt;
use crate::text::units::{AngleUnit, centimetres};

/// Adds what a file holds to the contents of its scan.
pub(super) struct ScanReader<'a> {
    pub file: &'a Hdf5,
    pub contents: Contents,
    /// The budget that the user gave, if any.
    pub memory: Option<u64>,
}

/// The first value of a dataset, if it can be read as a number.
fn first_number(dataset: &mut Dataset) -> Option<f64> {
    let numbers = dataset.numbers().ok().flatten()?;
    numbers.first().copied()
}

impl ScanReader<'_> {
    /// The values of a dataset that decides the volume, whose files therefore become inputs too.
    pub fn numbers(&mut self, dataset: &mut Dataset) -> Result<Option<Vec<f64>>> {
        let numbers = dataset.numbers()?;
        self.contents.files.extend_from_slice(&dataset.files);
        Ok(numbers)
    }

    /// Says that something which the file states is not applied.
    pub fn warn(&mut self, text: String) {
        self.contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
    }

    /// Keeps a motor's positions, and warns if they matter. They are lengths unless they `are_pixels`.
    pub fn add_movement(&mut self, name: &str, places: Vec<f64>, units: Option<String>, are_pixels: bool) {
        let sizes = self.contents.metadata.pixel_size_cm.zip(units.as_deref().and_then(centimetres));
        let pixel = if are_pixels { Some(1.0) } else { sizes.map(|(pixel, unit)| pixel / unit) };
        let movement = Movement { places, units, pixel };
        self.contents.movements.extend(movement.in_pixels());
        if let Some(text) = movement.complaint(name) {
            self.warn(text);
        }
    }

    /// The first of some names that the file has, or else the first of all.
    pub fn first_present<const N: usize>(&self, names: [String; N]) -> String {
        names.iter().find(|name| self.file.has(name)).unwrap_or(&names[0]).clone()
    }

    /// The first value of a dataset, if it has one that is finite.
    pub fn number(&self, name: &str) -> Option<f64> {
        first_number(&mut self.file.dataset(name).ok()?).filter(|value| value.is_finite())
    }

    /// The values of a dataset, with their units.
    pub fn list(&self, name: &str) -> Option<(Vec<f64>, Option<String>)> {
        let mut dataset = self.file.dataset(name).ok()?;
        Some((dataset.numbers().ok()??, dataset.units()))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.file.dataset(name).ok()?.text()
    }

    /// Whether a dataset says yes, as a boolean, a number or a word.
    pub fn switch(&self, name: &str) -> bool {
        match self.text(name) {
            Some(word) => ["true", "yes", "1"].contains(&word.to_lowercase().as_str()),
            None => self.number(name).is_some_and(|value| value != 0.0),
        }
    }

    /// A quantity for each of `count` frames, from a dataset with one value for each or one for all.
    /// `factor_of` gives the size of a unit in the wanted one, which values without a unit are taken to have.
    pub fn per_frame(
        &mut self,
        name: &str,
        count: usize,
        factor_of: fn(&str) -> Option<f64>,
    ) -> Option<Vec<f64>> {
        let (values, units) = self.list(name)?;
        let factor = units.as_deref().map_or(Some(1.0), factor_of);
        let is_constant = values.iter().all(|value| value.total_cmp(&values[0]).is_eq());
        match factor {
            Some(factor) if is_constant => return Some(vec![values[0] * factor; count]),
            Some(factor) if values.len() == count => {
                return Some(values.iter().map(|value| value * factor).collect());
            }
            Some(_) => {
                self.warn(format!("{name} has {} values for {count} frames, and is not used", values.len()))
            }
            None if is_constant => {}
            None => self.warn(format!(
                "{name} varies, but is in {} and is not used; `air` follows a drifting beam",
                excerpt(&units.unwrap_or_default())
            )),
        }
        None
    }

    /// The first of some datasets that holds a positive number with a known unit. `factor_of` gives
    /// the size of a unit in the wanted one.
    pub fn quantity(&mut self, names: &[String], factor_of: fn(&str) -> Option<f64>) -> Option<f64> {
        for name in names.iter().filter(|name| self.file.has(name)) {
            let Ok(mut dataset) = self.file.dataset(name) else { continue };
            let Some(value) = first_number(&mut dataset).filter(|value| value.is_finite() && *value > 0.0)
            else {
                continue;
            };
            if let Some(factor) = dataset.units().as_deref().and_then(factor_of) {
                return Some(value * factor);
            }
            let text = format!("{name} is {value} in no known unit, and is not used");
            self.contents.remarks.push(Remark::info(text));
        }
        None
    }

    /// Takes this dataset for the scan's angles.
    pub fn read_angles(&mut self, name: &str) {
        self.contents.angles = self.angles(name);
    }

    fn angles(&mut self, name: &str) -> Result<Option<OwnAngles>> {
        let mut dataset = self.file.dataset(name)?;
        let Some(values) = self.numbers(&mut dataset)? else { return Ok(None) };
        let unit = self.angle_unit(name, &dataset);
        Ok(Some(OwnAngles { name: name.into(), stored: StoredAngles { values, unit } }))
    }

    fn angle_unit(&mut self, name: &str, dataset: &Dataset) -> Option<AngleUnit> {
        let units = dataset.units().filter(|units| units != "undefined")?;
        let unit = units.parse().ok();
        if unit.is_none() {
            let text = format!("{name} is in {}, which is neither degrees nor radians", excerpt(&units));
            self.contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
        }
        unit
    }
}
