//! The library's options as flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use sinoray::Result;
use sinoray::files::{Call, Flag, Options, ValueKind};

pub fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
}

fn argument(flag: &Flag) -> Arg {
    let argument = Arg::new(&flag.name)
        .long(&flag.name)
        .short((flag.name == "output").then_some('o'))
        .help(flag.help)
        .help_heading(format!("{:?}", flag.section))
        .value_parser(value_parser!(OsString));
    match flag.kind {
        ValueKind::Switch => {
            argument.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL")
        }
        ValueKind::Path => argument.value_name(flag.value_name).value_hint(ValueHint::AnyPath),
        // Numbers and ranges may begin with a minus sign.
        _ => argument.value_name(flag.value_name).allow_hyphen_values(true),
    }
}

/// A command that reads a scan, with the options that the table gives it.
pub fn scan_command(call: Call, about: &'static str) -> Command {
    command_with(call.name(), about, |flag| flag.calls.contains(&call))
}

pub fn command_with(name: &'static str, about: &'static str, takes: impl Fn(&Flag) -> bool) -> Command {
    let input = Arg::new("input").value_name("INPUT").required(true).value_parser(value_parser!(PathBuf));
    let config = Arg::new("config").long("config").value_name("FILE").value_parser(value_parser!(PathBuf));
    Command::new(name)
        .about(about)
        .args_override_self(true)
        .arg(input.help("An HDF5, TIFF, FITS, EDF, MRC or .npy file, a scanner's .xtekct, .log or .txrm, a folder of frames, or a glob in quotes"))
        .arg(config.help("The same options as TOML, or a volume whose options to repeat; flags win"))
        .args(Options::flags().iter().filter(|flag| takes(flag)).map(argument))
}

pub fn input(matches: &ArgMatches) -> &Path {
    matches.get_one::<PathBuf>("input").expect("clap requires the input")
}

pub fn options(matches: &ArgMatches) -> Result<Options> {
    let mut options = Options::default();
    for Flag { name, .. } in Options::flags() {
        let Ok(Some(value)) = matches.try_get_one::<OsString>(&name) else { continue };
        options.set_os(&name, value)?;
    }
    let config = matches.get_one::<PathBuf>("config").map(|path| Options::from_config(path)).transpose()?;
    let options = options.or(config.unwrap_or_default());
    crate::allocator::keep_within(options.memory);
    Ok(options)
}
