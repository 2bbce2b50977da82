//! What the user said. One table gives the fields of [`Options`], the command's flags, the keys of
//! a configuration file and Python's keywords. The `recipe` module turns them into what will be done.

mod config;
mod flag;
mod recorded;
mod setting;
mod table;
mod values;

use std::ffi::OsStr;
use std::path::Path;

use sinoray_core::Remark;
use sinoray_io::{Metadata, ScanOptions};

pub use self::flag::{Call, Flag, Section, ValueKind};
pub(crate) use self::recorded::CONFIG_KEY;
pub use self::table::Options;
use self::table::TABLE;
pub use self::values::{Center, Gpus, Lamino, PixelSize, Plane, Rings, Series, Shard, Shifts, Tilt};
use crate::{Error, Result};

impl Options {
    /// The value of [`outliers`](Self::outliers) that has the threshold found from the scan's noise.
    pub const AUTO_OUTLIERS: f64 = f64::NEG_INFINITY;

    /// Every option.
    pub fn flags() -> Vec<Flag> {
        TABLE.clone()
    }

    /// These options, with `fallback` wherever they say nothing. A setting of `fallback` that cannot
    /// go with one of these is dropped, as its `vo` is when these say `rings = none`.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        let mut decided: Vec<_> =
            TABLE.iter().map(|flag| flag.field).filter(|field| self.is_set(field)).collect();
        let mut merged = self.or_fields(fallback);
        for flag in TABLE.iter() {
            for rule in &flag.rules {
                if !merged.is_set(flag.field) || (rule.holds)(&merged) {
                    continue;
                }
                let loser = match (decided.contains(&flag.field), decided.contains(&rule.other)) {
                    (false, true) => flag.field,
                    (true, false) => rule.other,
                    // The two come from one source, so it is that source's mistake.
                    _ => continue,
                };
                let mut without = merged.clone();
                without.unset(loser);
                if !without.is_set(flag.field) || (rule.holds)(&without) {
                    merged = without;
                    decided.push(loser);
                }
            }
        }
        merged
    }

    /// These options with one set from text, and without those that cannot go with it.
    pub(crate) fn with(&self, name: &str, text: &str) -> Result<Self> {
        let mut changed = Self::default();
        changed.set(name, text)?;
        Ok(changed.or(self.clone()))
    }

    /// Refuses an option that is given without another that it needs.
    #[doc(hidden)]
    pub fn check_rules(&self) -> Result<()> {
        for flag in TABLE.iter().filter(|flag| self.is_set(flag.field)) {
            for rule in flag.rules.iter().filter(|rule| !(rule.holds)(self)) {
                if let Some(complaint) = rule.complaint {
                    return Err(Error::usage(flag.field, complaint));
                }
            }
        }
        Ok(())
    }

    /// Only those of the options that `wanted` accepts.
    #[doc(hidden)]
    pub fn only(&self, wanted: impl Fn(&Flag) -> bool) -> Self {
        let mut kept = self.clone();
        for flag in TABLE.iter().filter(|flag| !wanted(flag)) {
            kept.unset(flag.field);
        }
        kept
    }

    /// Only those that a call takes. One configuration file serves all calls, so it may hold more.
    #[doc(hidden)]
    pub fn for_call(&self, call: Call) -> Self {
        self.only(|flag| flag.calls.contains(&call))
    }

    /// [`set`](Self::set) for text from the operating system: a path need not be valid Unicode.
    #[doc(hidden)]
    pub fn set_os(&mut self, name: &str, text: &OsStr) -> Result<()> {
        self.set(name, &text.to_string_lossy())?;
        if let Some(file) = self.file_mut(&name.replace('-', "_")) {
            *file = text.into();
        }
        Ok(())
    }

    /// The same with its relative paths starting from this folder.
    #[doc(hidden)]
    #[must_use]
    pub fn starting_from(mut self, folder: &Path) -> Self {
        for flag in TABLE.iter() {
            if let Some(place) = self.file_mut(flag.field) {
                *place = folder.join(&place);
            }
        }
        self
    }

    /// What reading a configuration file left to say.
    #[doc(hidden)]
    pub fn remarks(&self) -> &[Remark] {
        &self.config_remarks.0
    }

    pub(crate) fn without_remarks(mut self) -> Self {
        self.config_remarks.0.clear();
        self
    }

    /// The side of an unbinned pixel: as given, or else as the scan states it.
    #[doc(hidden)]
    pub fn pixel_size_cm(&self, metadata: Metadata) -> Option<f64> {
        match self.pixel_size {
            Some(PixelSize::Centimetres(size)) => Some(size),
            Some(PixelSize::None) => None,
            None => metadata.pixel_size_cm,
        }
    }

    /// The options that say how to read the scan.
    pub fn for_scan(&self) -> ScanOptions {
        let mut scan = ScanOptions::default();
        scan.dataset = self.dataset.clone();
        scan.layout = self.layout;
        scan.values = self.values;
        scan.views = self.views.unwrap_or_default();
        scan.flats = self.flats.clone();
        scan.darks = self.darks.clone();
        scan.skip_flats = self.skip_flats.clone().unwrap_or_default();
        scan.skip_darks = self.skip_darks.clone().unwrap_or_default();
        scan.angles = self.angles.clone();
        scan.angle_unit = self.angle_unit;
        scan.angle_column = self.angle_column.clone();
        scan.skip_views = self.skip_views.clone().unwrap_or_default();
        scan.columns = self.columns.clone();
        scan.flip = self.flip;
        scan.transpose = self.transpose;
        scan.unsigned = self.unsigned == Some(true);
        scan.dark_value = self.dark_value;
        scan.flat_scale = self.flat_scale;
        scan.range = self.range;
        scan.endpoint = self.endpoint == Some(true);
        scan
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(settings: &str) -> Options {
        let mut options = Options::default();
        for (name, value) in settings.split(' ').filter_map(|setting| setting.split_once('=')) {
            options.set(name, value).unwrap();
        }
        options
    }

    #[test]
    fn flags_win_over_a_configuration_and_what_depends_on_it() {
        let cases = [
            ("rings=none", "rings=vo vo=3,51,21", "rings=none"),
            ("rings=munch", "rings=vo vo=3,51,21 bin=2", "rings=munch bin=2"),
            ("dtype=f32", "dtype=u8 window=0:1", "dtype=f32"),
            ("dtype=u16", "dtype=u8 window=0:1", "dtype=u16 window=0:1"),
            ("clip-circle=false", "clip-circle=true fill=1", "clip-circle=false"),
            ("outliers=0.2", "outliers=0.1 outlier-size=5", "outliers=0.2 outlier-size=5"),
            ("method=fourier", "kernel=tensor", "method=fourier"),
            ("kernel=tensor", "method=fourier backend=cpu precision=f32", "kernel=tensor"),
            ("backend=cpu", "kernel=tensor", "backend=cpu"),
            ("precision=f32", "kernel=shared", "precision=f32 kernel=shared"),
            ("angles=a.txt", "range=180 endpoint=true", "angles=a.txt"),
            ("range=360", "angles=a.txt", "range=360"),
            ("values=transmission", "flats=f darks=d", "values=transmission"),
            ("flats=none", "skip-flats=1 skip-darks=2", "flats=none skip-darks=2"),
            ("flats=f", "values=attenuation", "flats=f"),
        ];
        for (flags, config, expected) in cases {
            assert_eq!(options(flags).or(options(config)), options(expected), "{flags} over {config}");
        }
    }

    #[test]
    fn a_source_that_contradicts_itself_is_refused() {
        for (flags, config) in [("", "rings=munch vo=3,51,21"), ("vo=3,51,21", "rings=munch"), ("fill=1", "")]
        {
            assert!(options(flags).or(options(config)).check_rules().is_err(), "{flags} over {config}");
        }
    }

    #[test]
    fn rules_name_options() {
        for rule in TABLE.iter().flat_map(|flag| &flag.rules) {
            assert!(TABLE.iter().any(|flag| flag.field == rule.other), "{}", rule.other);
        }
    }
}
