//! The `key=value` lines that instruments write, perhaps under `[headings]`.

use std::path::Path;

use sinoray_core::{Error, Result};

use crate::text::{self, excerpt};

const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Settings<'a> {
    pub path: &'a Path,
    text: String,
}

impl<'a> Settings<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        Ok(Self { path, text: text::read(path, MAX_BYTES)? })
    }

    pub fn has_heading(&self, heading: &str) -> bool {
        self.text.lines().any(|line| line.trim().eq_ignore_ascii_case(heading))
    }

    /// The first value of a key, whatever its case, unless that is empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        let mut pairs = self.text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    /// Some of these files follow Windows in writing a decimal comma.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        let parse = |value: &str| {
            let number = value.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite());
            number.ok_or_else(|| self.refuse(key, &format!("{}, which is no number", excerpt(value))))
        };
        self.text(key).map(parse).transpose()
    }

    pub fn required(&self, key: &str) -> Result<f64> {
        self.number(key)?.ok_or_else(|| self.refuse(key, "missing"))
    }

    pub fn positive(&self, key: &str) -> Result<f64> {
        match self.required(key)? {
            number if number > 0.0 => Ok(number),
            number => Err(self.refuse(key, &format!("{number}, but it must be above 0"))),
        }
    }

    pub fn refuse(&self, key: &str, what_it_is: &str) -> Error {
        Error::file(self.path, format!("its {key} is {what_it_is}"))
    }
}
