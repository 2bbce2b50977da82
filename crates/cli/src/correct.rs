use clap::{ArgMatches, Command};
use serde_json::json;
use sinoray::files::{Flag, Watcher, correct};
use sinoray::{Layout, Result};

use crate::{Answer, arguments};

pub fn command() -> Command {
    let about = "Save the corrected projections, as the line integrals that recon would filter";
    arguments::command_with("correct", about, Flag::bears_on_correction)
        .arg(arguments::switch("sinograms", "Save a sinogram for each row, which needs no temporary file"))
        .mut_arg("output", |output| {
            output.help("x.npy, x.tif, x.h5 (Data Exchange, with the angles), x.zarr, or a folder x/")
        })
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let options = arguments::options(matches)?;
    let layout = if matches.get_flag("sinograms") { Layout::Sinograms } else { Layout::Projections };
    let shape @ [count, rows, columns] = correct(arguments::input(matches), layout, &options, watcher)?;
    let output = options.output.expect("a run without an output is refused").display().to_string();
    Ok(Answer {
        text: format!("{output}: {count} {layout} of {rows} × {columns}"),
        json: json!({ "output": output, "shape": shape, "layout": layout.name() }),
    })
}
