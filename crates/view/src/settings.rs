//! From what the page has set to options, and to the command that has the same.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use sinoray::files::{Flag, Options, Section, Shifts, ValueKind};
use sinoray::{Error, Result};

/// The text of each option that is set, by its name.
pub(crate) type Settings = BTreeMap<String, String>;

/// The output of a command when none has been chosen.
const USUAL_OUTPUT: &str = "volume/";

pub(crate) fn is_heeded(flag: &Flag) -> bool {
    !["series", "shard", "plane", "preview", "save-shifts", "overwrite", "resume"]
        .contains(&flag.name.as_str())
}

/// What the viewer may use, and which dataset it reads, is for whoever started it to say.
fn is_tunable(flag: &Flag) -> bool {
    is_heeded(flag) && flag.section != Section::Running && flag.name != "dataset"
}

/// What an option that takes a file may be set to instead. `None` if it takes no file that is read.
fn words_of(flag: &Flag) -> Option<&'static [&'static str]> {
    match flag.name.as_str() {
        _ if flag.kind != ValueKind::Path => None,
        "output" => None,
        "flats" | "darks" => Some(&["none"]),
        "shifts" => Some(&["none", "auto", "stored"]),
        _ => Some(&[]),
    }
}

/// The options that the viewer was started with.
pub(crate) struct Start {
    pub options: Options,
    /// Those that the page may change.
    pub settings: Settings,
    tunable: Vec<Flag>,
}

impl Start {
    /// Relative paths of inputs start from `folder`, whatever the working folder becomes.
    pub fn new(given: &Options, folder: &Path) -> Result<Self> {
        if matches!(given.shifts, Some(Shifts::Given(_))) {
            return Err(Error::usage(
                "shifts",
                "a command could not repeat shifts in memory; save them, and give the file",
            ));
        }
        // The page would only hide an option that does not apply.
        given.check_rules()?;
        let mut options = given.only(is_heeded).starting_from(folder);
        options.output = given.output.clone();
        let settings = options.only(is_tunable).texts().into_iter().collect();
        Ok(Self { options, settings, tunable: Options::flags().into_iter().filter(is_tunable).collect() })
    }

    /// The options that the page may change, as it lists them.
    pub fn flags(&self) -> Value {
        let describe = |flag: &Flag| {
            json!({
                "name": flag.name,
                "help": flag.help,
                "value_name": flag.value_name,
                "section": format!("{:?}", flag.section),
                "is_switch": flag.kind == ValueKind::Switch,
                "words": words_of(flag),
            })
        };
        self.tunable.iter().map(describe).collect()
    }

    pub fn options(&self, settings: &Settings) -> Result<Options> {
        let is_unchanged = |name: &str| settings.get(name) == self.settings.get(name);
        // These are not parsed again, since a path need not be valid Unicode.
        let mut options = self.options.only(|flag| !is_tunable(flag) || is_unchanged(&flag.name));
        for (name, text) in settings.iter().filter(|(name, _)| !is_unchanged(name)) {
            let Some(flag) = self.tunable.iter().find(|flag| flag.name == *name) else {
                return Err(Error::usage(name, "it is no option that the page can set"));
            };
            if words_of(flag).is_some_and(|words| !words.contains(&text.as_str())) {
                return Err(Error::usage(name, "the viewer reads only the files that it was started with"));
            }
            if text.contains(char::is_control) {
                return Err(Error::usage(name, "it must not have control characters"));
            }
            options.set(name, text)?;
        }
        Ok(options)
    }
}

/// The line for a POSIX shell, given the options of these settings. A scan without a path gets a word to replace.
pub(crate) fn command(input: Option<&Path>, options: &Options, settings: &Settings) -> Result<String> {
    let mut texts = options.texts();
    texts.retain(|(name, _)| name != "output");
    let output = settings.get("output").map_or(USUAL_OUTPUT, String::as_str);
    let mut words = vec!["sinoray".to_owned(), "recon".into()];
    words.push(input.map_or("SCAN".into(), |input| input.display().to_string()));
    words.extend(["-o".into(), if output.starts_with('-') { format!("./{output}") } else { output.into() }]);
    let flags = Options::flags();
    for (name, text) in &texts {
        let is_switch = flags.iter().any(|flag| flag.name == *name && flag.kind == ValueKind::Switch);
        match text.as_str() {
            "true" if is_switch => words.push(format!("--{name}")),
            _ if is_switch => words.push(format!("--{name}={text}")),
            // As it was typed, such as 1.3um for 0.00013cm.
            _ => words.extend([format!("--{name}"), settings.get(name).unwrap_or(text).clone()]),
        }
    }
    // A terminal acts on these when they are pasted, whatever quotes stand round them.
    if words.iter().any(|word| word.contains(char::is_control)) {
        return Err(Error::external(
            "a path has control characters, so no command can hold it; save the configuration",
        ));
    }
    shlex::try_join(words.iter().map(String::as_str)).map_err(Error::external)
}
