use clap::{Arg, ArgMatches, Command};
use serde_json::json;
use sinoray::files::{Call, Sweep, Trial, Watcher, sweep};
use sinoray::{Error, Result};

use crate::{Answer, arguments};

pub fn command() -> Command {
    let vary =
        Arg::new("vary").long("vary").value_name("NAME=A,B,C").required(true).allow_hyphen_values(true);
    arguments::scan_command(
        Call::Recon,
        "Reconstruct the middle row with each value of an option, to choose one by eye",
    )
    .name("sweep")
    .arg(vary.help("The option and its values; also NAME=FROM:TO:STEP, or NAME=A;B for values with commas"))
    .mut_arg("output", |output| output.value_name("DIR").help("The folder for the slices and their sheets"))
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let vary = matches.get_one::<String>("vary").expect("clap requires it");
    let Some((name, values)) = vary.split_once('=') else {
        return Err(Error::usage(
            "vary",
            format!("expected NAME=A,B,C or NAME=FROM:TO:STEP, but it is {vary:?}"),
        ));
    };
    let name = name.trim().trim_start_matches('-');
    let made = sweep(
        arguments::input(matches),
        name,
        &Sweep::values(values)?,
        &arguments::options(matches)?,
        watcher,
    )?;
    let line = |trial: &Trial| format!("{name} {}: sharpness {:.4}", trial.value, trial.sharpness);
    let sheets = [&made.contact_sheet, &made.crops].map(|path| path.display().to_string());
    let lines: Vec<_> = made.trials.iter().map(line).chain(sheets.clone()).collect();
    let trial = |Trial { value, path, sharpness, .. }: &Trial| json!({ "value": value, "path": path.display().to_string(), "sharpness": sharpness });
    let json = json!({
        "option": name,
        "trials": Vec::from_iter(made.trials.iter().map(trial)),
        "contact_sheet": sheets[0],
        "crops": sheets[1],
    });
    Ok(Answer { text: lines.join("\n"), json })
}
