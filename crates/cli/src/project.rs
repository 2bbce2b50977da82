use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::json;
use sinoray::Result;
use sinoray::files::{Call, Projected, Projection, Watcher, project};

use crate::{Answer, arguments};

pub fn command() -> Command {
    let count = |id: &'static str, long: &'static str, help: &'static str| {
        Arg::new(id).long(long).value_name("N").value_parser(value_parser!(usize)).help(help)
    };
    arguments::scan_command(Call::Project, "Project a slice or a volume to sinograms")
        .override_usage("sinoray project <VOLUME> -o <OUTPUT> --views <N> --range <DEG> [OPTIONS]")
        .arg(count("view-count", "views", "The number of views over --range"))
        .arg(count("width", "width", "Detector columns (as many as a slice has)"))
        .arg(count("height", "height", "Detector rows, for a cone or laminography (one for each slice of a cone; as many as hold a plate)"))
        .mut_arg("config", |config| config.help("The options but --views, --width and --height, as TOML; flags win"))
        .mut_arg("input", |input| input.value_name("VOLUME"))
        .mut_arg("center", |center| center.value_name("X").help("The detector column of the rotation axis, which goes through the middle of each slice (the middle)"))
        .mut_arg("pixel-size", |size| size.help("Such as 1.3um, if the values are in 1/cm; none takes them per pixel (as sinoray recorded it)"))
        .mut_arg("lamino", |lamino| lamino.value_name("DEG"))
        .mut_arg("dataset", |dataset| dataset.help("The HDF5 dataset, where there are several"))
        .mut_arg("gpus", |gpus| gpus.help("The GPUs to use (0)"))
        .mut_arg("output", |output| output.help("x.npy, x.tif, x.h5 (Data Exchange, with the angles), x.zarr, or a folder x/"))
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let options = arguments::options(matches)?;
    let mut projection = Projection::default();
    projection.views = matches.get_one("view-count").copied();
    projection.width = matches.get_one("width").copied();
    projection.height = matches.get_one("height").copied();
    let Projected { shape: shape @ [slices, views, columns], center, backend, .. } =
        project(arguments::input(matches), projection, &options, watcher)?;
    let output = options.output.expect("a run without an output is refused").display().to_string();
    Ok(Answer {
        text: format!(
            "{output}: {slices} sinograms of {views} views × {columns} columns, center {center}, on {backend}"
        ),
        json: json!({ "output": output, "shape": shape, "center": center, "backend": backend.name() }),
    })
}
