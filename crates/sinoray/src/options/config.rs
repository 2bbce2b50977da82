//! Options from a TOML file, or from what people type in the belief that it is one.

use std::path::Path;

use sinoray_core::wording::Spelling;
use sinoray_core::{Remark, WarningCode};
use sinoray_io::Format;
use sinoray_io::text::{self, excerpt};
use toml::{Table, Value};

use super::{Flag, Options, TABLE, recorded};
use crate::{Error, Result};

pub(super) const FORMAT_VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

/// What reading a file left to say. It travels with the options, so that whoever uses them says it.
#[derive(Clone, Debug, Default)]
pub(super) struct ConfigRemarks(pub Vec<Remark>);

impl ConfigRemarks {
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

/// Options with the same settings are equal, however they were written.
impl PartialEq for ConfigRemarks {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Options {
    /// Reads a configuration file. Relative paths in it start from its folder. A run with these
    /// options warns of any line that was not taken as a setting.
    ///
    /// A volume that sinoray wrote, or the JSON of its record, gives the options that it was made with.
    pub fn from_config(path: &Path) -> Result<Self> {
        let text = match sinoray_io::stored_description(path) {
            Some(description) => description.to_json(),
            None if path.exists() && path.extension().is_some() && Format::of(path).is_ok() => {
                return Err(Error::file(
                    path,
                    "it is no configuration, and no volume with a record of sinoray's",
                ));
            }
            None => text::read(path, MAX_BYTES)?,
        };
        let record =
            serde_json::from_str(&text).ok().filter(|json: &serde_json::Value| json["software"] == "sinoray");
        let folder = path.parent().filter(|_| record.is_none()).unwrap_or(Path::new(""));
        let mut options = record
            .as_ref()
            .map_or_else(|| parse(&text), recorded::options_of)
            .map_err(|cause| Error::file(path, cause))?
            .starting_from(folder);
        for remark in &mut options.config_remarks.0 {
            remark.text = format!("{}: {}", path.display(), remark.text);
        }
        Ok(options)
    }
}

/// The settings of a file as names and texts, in the form of flags.
#[derive(Default)]
struct Settings {
    pairs: Vec<(String, String)>,
    remarks: Vec<Remark>,
}

pub(super) fn parse(text: &str) -> Result<Options, String> {
    let mut settings = Settings::default();
    match text.parse::<Table>() {
        Ok(table) => settings.add_table(table, ""),
        Err(_) => settings.add_lines(text)?,
    }
    let mut options = Options::default();
    for (index, (name, value)) in settings.pairs.iter().enumerate() {
        if settings.pairs[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(format!("{name} is set twice"));
        }
        if name != "version" {
            let as_in_the_file =
                |error: Error| error.spelled(Spelling::Flags).trim_start_matches('-').to_owned();
            options.set(name, value).map_err(as_in_the_file)?;
        } else if value.parse() != Ok(FORMAT_VERSION) {
            return Err(format!(
                "it is version {}, and this sinoray reads version {FORMAT_VERSION}",
                excerpt(value)
            ));
        }
    }
    options.config_remarks = ConfigRemarks(settings.remarks);
    Ok(options)
}

fn option_name(key: &str) -> String {
    key.trim().trim_matches(['"', '-']).to_lowercase().replace(['_', ' '], "-")
}

fn flag_named(name: &str) -> Option<&'static Flag> {
    TABLE.iter().find(|flag| flag.name == name)
}

fn is_known(name: &str) -> bool {
    name == "version" || flag_named(name).is_some()
}

pub(super) fn as_text(value: &Value, separator: &str) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(switch) => switch.to_string(),
        // An array in an array is a range, as in `roi`.
        Value::Array(items) => {
            items.iter().map(|item| as_text(item, ":")).collect::<Vec<_>>().join(separator)
        }
        other => other.type_str().into(),
    }
}

/// One word and a number are a misspelt option, not a title.
fn is_setting(name: &str, value: &str) -> bool {
    name.matches('-').count() < 2
        && value.split_whitespace().count() == 1
        && value.trim().starts_with(|first: char| first.is_ascii_digit())
}

impl Settings {
    /// Tables only group options, so their names are dropped.
    fn add_table(&mut self, table: Table, group: &str) {
        for (key, value) in table {
            let name = option_name(&key);
            if let Value::Table(inner) = value {
                self.add_table(inner, &name);
                continue;
            }
            let separator = flag_named(&name).map_or(", ", |flag| flag.kind.separator());
            self.add(name, as_text(&value, separator), group);
        }
    }

    fn add(&mut self, name: String, value: String, group: &str) {
        // Under [outliers], a reader would take `size` for `outlier-size`.
        if let Some(meant) = flag_named(&format!("{}-{name}", group.trim_end_matches('s'))) {
            let text = format!(
                "tables only group options, so {name} under [{group}] sets `{name}`; for the other, write {}",
                meant.name
            );
            self.remarks.push(Remark::warning(WarningCode::ConfigAmbiguous, text));
        }
        self.pairs.push((name, value));
    }

    /// Takes each line that is TOML as TOML, and the others as `name = text`.
    fn add_lines(&mut self, text: &str) -> Result<(), String> {
        let mut group = String::new();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.replace(['“', '”', '„'], "\"");
            let line = line.trim().trim_end_matches([';', ',', '\t', ' ']);
            // A spreadsheet may begin with "sep=;".
            if line.starts_with(['#', ';']) || line.starts_with("//") || line == "sep=" {
                continue;
            }
            if let Ok(table) = line.parse::<Table>() {
                if let Some(header) = table.keys().next().filter(|_| line.starts_with('[')) {
                    group = option_name(header);
                }
                self.add_table(table, &group);
                continue;
            }

            let content = line.split_once(" #").map_or(line, |(content, _)| content);
            if let Some((key, value)) = content.split_once(['=', ':', ';', ',', '\t']) {
                let name = option_name(key);
                if is_known(&name) || content.contains('=') || is_setting(&name, value) {
                    let value = value.trim_matches([' ', '\t', ';', ',']).trim_matches(['"', '\'']);
                    self.add(name, value.into(), &group);
                    continue;
                }
            }
            let begins_with_option =
                content.split_whitespace().next().is_some_and(|word| is_known(&option_name(word)));
            if begins_with_option || !self.pairs.is_empty() {
                return Err(format!("line {number}, {}, is not of the form name = value", excerpt(line)));
            }
            let text = format!(
                "line {number}, {}, names no option and is taken for a title; if it is one, put # before it",
                excerpt(line)
            );
            self.remarks.push(Remark::warning(WarningCode::ConfigLineSkipped, text));
        }
        if self.pairs.is_empty() {
            return Err("it is not TOML, and no line is of the form name = value".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{Center, Shard};

    #[test]
    fn files_as_people_type_them_mean_the_same() {
        let clean =
            parse("version = 1\ncenter = 295.9\nfilter = \"hann\"\nrows = \"0:2\"\nclip-circle = true\n")
                .unwrap();
        assert_eq!((clean.center, clean.clip_circle), (Some(Center::At(295.9)), Some(true)));
        let files = [
            "[reconstruction]\ncenter = \"295.9\"\nfilter = 'hann'\nclip_circle = true\n[input]\nrows = [0, 2]\n",
            "Tooth, second try\n\ncenter = 295,9 # by eye\nfilter = Hann;\n\n; all rows later\nrows = 0:2\nclip_circle = yes\n",
            "option;value\ncenter;295,9\nfilter;hann\nrows;0:2\nclip-circle;TRUE\n;\n",
            "center: 295.9\nfilter: “hann”\nrows: 0:2\n--clip-circle = on\n",
        ];
        for file in files {
            assert_eq!(parse(file).as_ref(), Ok(&clean), "{file:?}");
        }
    }

    #[test]
    fn a_line_that_is_not_used_as_it_reads_gets_a_warning() {
        let codes =
            |file: &str| Vec::from_iter(parse(file).unwrap().remarks().iter().map(|remark| remark.code));
        for file in ["ring: vo\ncenter: 295.9\n", "filtre: hann\ncenter: 295.9\n", "Tooth\nbin = 2\n"] {
            assert_eq!(codes(file), [Some(WarningCode::ConfigLineSkipped)], "{file:?}");
        }
        for file in ["[outliers]\nsize = 5\n", "[outliers]\nsize: 5\n", "gpu.memory = \"2G\"\n"] {
            assert_eq!(codes(file), [Some(WarningCode::ConfigAmbiguous)], "{file:?}");
        }
        assert_eq!(codes("# Tooth\n[reconstruction]\nsize = 5\n\nfilter = hann\n"), []);
    }

    #[test]
    fn an_array_is_joined_as_its_option_needs() {
        let options = parse("shard = [1, 4]\nroi = [[1, 5], [2, 6]]\nwindow = [0, 1.5]\n").unwrap();
        assert_eq!(options.shard, Some(Shard::Of { index: 1, count: 4 }));
        assert_eq!((options.roi, options.window), (Some([(1..5).into(), (2..6).into()]), Some([0.0, 1.5])));
    }

    #[test]
    fn random_text_is_parsed_or_refused() {
        let pieces = [
            "center",
            "rows",
            "memory",
            "roi",
            "window",
            "pixel-size",
            "=",
            " = ",
            "\n",
            "\n",
            ":",
            ",",
            ";",
            "\"",
            "[",
            "]",
            "1",
            "-9e99",
            "2G",
            "µm",
            "#",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let mut text =
            || (0..random.usize(1..9)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        let accepted = (0..20_000).filter(|_| parse(&text()).is_ok()).count();
        assert!((1..20_000).contains(&accepted));
    }

    #[test]
    fn mistakes_are_named() {
        let files = [
            ("center = 1,024\n", "ambiguous"),
            ("centre = 5\n", "centre: there is no such option"),
            ("centre: 7.5\nbin: 2\n", "centre: there is no such option"),
            ("half-tomo\ncenter = 5\n", "line 1"),
            ("center = 5\noops\n", "line 2"),
            ("center = 5\ncenter = 6\n", "twice"),
            ("center = [1, 5]\n", "expected a number"),
            ("version = 2\n", "version"),
        ];
        for (file, message) in files {
            assert!(
                parse(file).is_err_and(|cause| cause.contains(message)),
                "{file:?} gave {:?}",
                parse(file)
            );
        }
    }
}
