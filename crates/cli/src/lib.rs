//! The `sinoray` command, as a function. The work is all in the `sinoray` crate.

mod allocator;
mod arguments;
mod batch;
mod center;
mod check;
mod completions;
mod console;
mod correct;
mod devices;
mod info;
mod merge;
mod phantom;
mod project;
mod recon;
mod sweep;
mod view;
mod volume_info;

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;

use clap::{ArgMatches, Command};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use sinoray::files::{Warning, Watcher};
use sinoray::{Cancel, Error};

use crate::console::Console;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const INTERRUPTED: u8 = 130;

/// What a command has to say on standard output.
struct Answer {
    text: String,
    json: serde_json::Value,
}

fn command() -> Command {
    let command = Command::new("sinoray")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Fast tomographic reconstruction for parallel, cone and inclined beams");
    let subcommands = [
        recon::command(),
        view::command(),
        batch::command(),
        info::command(),
        check::command(),
        center::command(),
        sweep::command(),
        correct::command(),
        merge::command(),
        project::command(),
        phantom::command(),
        devices::command(),
        completions::command(),
    ];
    let common = [
        arguments::switch("json", "Print the result as one JSON object"),
        arguments::switch("quiet", "Print only warnings, errors and the result").short('q'),
    ];
    command
        .subcommand_required(true)
        .arg_required_else_help(true)
        .max_term_width(120)
        .subcommands(subcommands.map(|one| one.args(common.clone())))
}

/// The first Ctrl-C lets the run save its place, and a second ends it at once. Slurm sends SIGTERM.
fn catch_signals() -> std::io::Result<Cancel> {
    let raised = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, INTERRUPTED.into(), Arc::clone(&raised))?;
        flag::register(signal, Arc::clone(&raised))?;
    }
    // Past a file size limit, a write then fails with an error instead of killing the process.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(raised.into())
}

fn dispatch(name: &str, matches: &ArgMatches) -> anyhow::Result<Option<Answer>> {
    let mut console = Console::new(matches.get_flag("quiet"));
    let cancel = catch_signals()?;
    let mut watcher = Watcher::new().cancel(cancel.clone()).on_event(|event| console.show(event));
    let mut answer = match name {
        "recon" => recon::run(matches, &mut watcher)?,
        "batch" => batch::run(matches, &mut watcher)?,
        "correct" => correct::run(matches, &mut watcher)?,
        "center" => center::run(matches, &mut watcher)?,
        "check" => check::run(matches, &mut watcher)?,
        "sweep" => sweep::run(matches, &mut watcher)?,
        "project" => project::run(matches, &mut watcher)?,
        "merge" => merge::run(matches, &mut watcher)?,
        "phantom" => phantom::run(matches, &mut watcher)?,
        // What they have to say is their whole answer.
        "info" => return Ok(Some(info::run(matches)?)),
        "devices" => return Ok(Some(devices::run())),
        "completions" => return Ok(Some(completions::run(matches))),
        // It has printed its address long before it ends.
        "view" => return Ok(view::run(matches, &cancel, &mut watcher).map(|()| None)?),
        other => unreachable!("clap knows no command {other}"),
    };
    drop(watcher);
    add_warnings(&mut answer.json, &console.warnings);
    Ok(Some(answer))
}

/// Adds the messages and their codes to an answer, as two lists in the same order.
fn add_warnings(json: &mut serde_json::Value, warnings: &[Warning]) {
    json["warnings"] = warnings.iter().map(|warning| warning.message.as_str()).collect();
    json["warning_codes"] = warnings.iter().map(|warning| warning.code.name()).collect();
}

/// Runs the command with these arguments, its own name first, and returns the exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let matches = match command().try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    let Some((name, matches)) = matches.subcommand() else { return WRONG_USAGE };
    let (status, message) = match dispatch(name, matches) {
        Ok(None) => return 0,
        Ok(Some(answer)) => {
            let has_failed_scans = answer.json["failed"].as_u64().is_some_and(|count| count > 0);
            let result = if matches.get_flag("json") { answer.json.to_string() } else { answer.text };
            return match writeln!(std::io::stdout(), "{}", result.trim_end()) {
                Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => FAILED,
                _ if has_failed_scans => FAILED,
                _ => 0,
            };
        }
        Err(error) => match error.downcast_ref() {
            Some(Error::Cancelled) if ["recon", "view"].contains(&name) => {
                (INTERRUPTED, "interrupted; --resume keeps any finished slices".into())
            }
            Some(Error::Cancelled) => (INTERRUPTED, "interrupted".into()),
            Some(Error::Usage { .. }) => (WRONG_USAGE, format!("error: {error}")),
            Some(Error::KernelUnavailable { .. }) => {
                (FAILED, format!("error: {error}; choose another with --kernel, or leave that out"))
            }
            Some(Error::Device(_)) => (FAILED, format!("error: {error}. --backend cpu runs without a GPU")),
            Some(Error::File { kind: Some(kind), .. }) if name == "recon" && is_lack_of_space(*kind) => {
                (FAILED, format!("error: {error}; make room, then go on with --resume"))
            }
            _ => (FAILED, format!("error: {error}")),
        },
    };
    console::say(&message);
    status
}

fn is_lack_of_space(kind: std::io::ErrorKind) -> bool {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(kind, StorageFull | QuotaExceeded | FileTooLarge)
}
