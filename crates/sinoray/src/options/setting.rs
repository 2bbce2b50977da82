//! Options as the text of a configuration file.

use std::ops::Range;
use std::path::{Path, PathBuf};

use sinoray_io::{AngleUnit, Beam, Compression, Flip, Length, Selection, Values, ZarrVersion};
use toml::Value;

use super::config::{FORMAT_VERSION, as_text};
use super::{
    Center, Flag, Gpus, Lamino, Options, PixelSize, Plane, Rings, Series, Shard, Shifts, TABLE, Tilt,
};
use crate::{Backend, Compat, Error, Kernel, Layout, Method, Padding, Precision, Result, SampleType, Window};

impl Options {
    /// A configuration file for this folder, which [`from_config`](Self::from_config) reads as these options.
    /// Without a folder, its paths are absolute. Shifts in memory must be saved first.
    #[doc(hidden)]
    pub fn to_config(&self, folder: Option<&Path>) -> Result<String> {
        let absolute = |path: &Path| {
            std::path::absolute(Path::new(".").join(path)).map_err(|error| Error::io(path, error))
        };
        let folder = folder.map(absolute).transpose()?;
        let mut options = self.clone();
        let mut text = format!("version = {FORMAT_VERSION}\n");
        for flag in TABLE.iter() {
            if let Some(file) = options.file_mut(flag.field) {
                // A final slash asks for a folder, so the path is cut as text.
                let whole = absolute(file)?;
                let Some(whole) = whole.to_str() else {
                    return Err(Error::file(
                        file,
                        "its path is not Unicode, so no configuration can hold it",
                    ));
                };
                let within = folder
                    .as_ref()
                    .and_then(|folder| whole.strip_prefix(folder.to_str()?.trim_end_matches('/')))
                    .filter(|rest| rest.starts_with('/'));
                *file = within.map_or(whole.into(), |rest| format!(".{rest}")).into();
            }
            if let Some(value) = options.setting_with_unit(flag) {
                text += &format!("{} = {value}\n", flag.name);
            }
        }
        Ok(text)
    }

    /// The name of each option that is set, with a text that [`set`](Self::set) takes for its value.
    #[doc(hidden)]
    pub fn texts(&self) -> Vec<(String, String)> {
        let named_text = |flag: &Flag| {
            Some((flag.name.clone(), as_text(&self.setting_with_unit(flag)?, flag.kind.separator())))
        };
        TABLE.iter().filter_map(named_text).collect()
    }

    fn setting_with_unit(&self, flag: &Flag) -> Option<Value> {
        Some(match (self.setting(flag.field)?, flag.value_name) {
            (Value::Float(length), "LENGTH") => format!("{length}cm").into(),
            (Value::Float(energy), "ENERGY") => format!("{energy}keV").into(),
            (value, _) => value,
        })
    }
}

/// A value that an option's parser reads back.
pub(super) trait Setting {
    fn setting(&self) -> Value;
}

macro_rules! settings {
    ($($($type:ty),+ => |$own:ident| $value:expr;)+) => {
        $($(impl Setting for $type {
            fn setting(&self) -> Value {
                let $own = self;
                $value.into()
            }
        })+)+
    };
}

settings! {
    bool, f32 => |value| *value;
    f64 => |value| if *value == Options::AUTO_OUTLIERS { Value::from("auto") } else { Value::from(*value) };
    usize, u64 => |count| *count as i64;
    AngleUnit, Backend, Beam, Compat, Flip, Kernel, Layout, Method, Padding, Precision, Rings, SampleType, Selection, String,
        Values, Window, Compression, ZarrVersion, Plane => |value| value.to_string();
    PathBuf => |path| path.display().to_string();
    Range<usize> => |range| format!("{}:{}", range.start, range.end);
    Series => |series| format!("{}:{}", series.views, series.step);
    Center => |center| match center {
        Center::Auto => Value::from("auto"),
        Center::At(column) => Value::from(*column),
    };
    Tilt => |tilt| match tilt {
        Tilt::Auto => Value::from("auto"),
        Tilt::Degrees(degrees) => Value::from(*degrees),
    };
    Lamino => |lamino| match lamino {
        Lamino::Auto => Value::from("auto"),
        Lamino::Degrees(degrees) => Value::from(*degrees),
    };
    Length => |length| match length {
        Length::Pixels(pixels) => Value::from(format!("{pixels}px")),
        Length::Centimetres(length) => Value::from(*length),
        other => unreachable!("no option is parsed as {other:?}"),
    };
    Shifts => |shifts| match shifts {
        Shifts::None | Shifts::Given(_) => "none".into(),
        Shifts::Auto => "auto".into(),
        Shifts::Stored => "stored".into(),
        Shifts::File(path) => path.setting(),
    };
    PixelSize => |size| match size {
        PixelSize::None => Value::from("none"),
        PixelSize::Centimetres(length) => Value::from(*length),
    };
    Gpus => |gpus| match gpus {
        Gpus::All => Value::from("all"),
        Gpus::These(numbers) => numbers.setting(),
    };
    Shard => |shard| match shard {
        Shard::Auto => "auto".into(),
        Shard::Of { index, count } => format!("{index}/{count}"),
    };
}

impl<T: Setting> Setting for Vec<T> {
    fn setting(&self) -> Value {
        Value::Array(self.iter().map(T::setting).collect())
    }
}

impl<T: Setting, const N: usize> Setting for [T; N] {
    fn setting(&self) -> Value {
        Value::Array(self.iter().map(T::setting).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_is_read_back_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("saved.toml");
        let odd_path = folder.path().join("a \"b\"\n= c/").display().to_string();
        let usual = [
            "true",
            "auto",
            "2",
            "-0.5",
            "nan",
            "1:3",
            "1:3,2:",
            "1,4:6",
            "0/2",
            "xz=3",
            "3,5,3",
            "1,1.5",
            "2G",
            "1.3um",
            "20keV",
            "900px",
            "shared",
            "hann",
            "zeros",
            "counts",
            "sinograms",
            "/x",
            &odd_path,
        ];
        for flag in Options::flags() {
            let mut tried = 0;
            for value in flag.value_name.split('|').chain(usual) {
                let mut options = Options::default();
                let is_relative = |options: &mut Options| {
                    options.file_mut(flag.field).is_some_and(|file| file.is_relative())
                };
                if options.set(&flag.name, value).is_err() || is_relative(&mut options) {
                    continue;
                }
                std::fs::write(&config, options.to_config(Some(folder.path())).unwrap()).unwrap();
                let read = Options::from_config(&config).unwrap();
                let mut retyped = Options::default();
                for (name, text) in options.texts() {
                    retyped.set(&name, &text).unwrap();
                }
                for returned in [read, retyped] {
                    let fills_with_nan = value == "nan" && returned.fill.is_some_and(f32::is_nan);
                    assert!(returned == options || fills_with_nan, "{}={value}", flag.name);
                }
                tried += 1;
            }
            assert!(tried > 0, "{}", flag.name);
        }
    }
}
