use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::json;
use sinoray::files::Watcher;
use sinoray::{Cancel, Error, Result};
use sinoray_view::{Serving, Viewer};

use crate::{arguments, console};

/// How often the flag that Ctrl-C raises is looked at.
const POLL: Duration = Duration::from_millis(50);

pub fn command() -> Command {
    let port = Arg::new("port").long("port").value_name("N").value_parser(value_parser!(u16));
    let host = Arg::new("host").long("host").value_name("ADDRESS").value_parser(value_parser!(IpAddr));
    let planned = Arg::new("planned").long("planned").value_name("VIEWS").value_parser(value_parser!(usize));
    arguments::command_with(
        "view",
        "Tune a scan in the browser, watch one arrive, or look at a volume",
        Viewer::takes,
    )
    .arg(port.help("The port to listen on; 0 takes a free one (0)"))
    .arg(
        host.help(
            "The address to listen on; any other lets other machines in, without encryption (127.0.0.1)",
        ),
    )
    .arg(arguments::switch(
        "follow",
        "Show a growing folder, or an HDF5 file in SWMR mode, as its views arrive",
    ))
    .arg(
        planned
            .help("With --follow: how many views the scan will have, which --range needs (from the angles)"),
    )
}

/// Serves until it is interrupted. That is its usual end, unless a volume was being written.
pub fn run(matches: &ArgMatches, cancel: &Cancel, watcher: &mut Watcher<'_>) -> Result<()> {
    let mut serving = Serving::default();
    serving.host = matches.get_one("host").copied().unwrap_or(serving.host);
    serving.port = matches.get_one("port").copied().unwrap_or(serving.port);
    serving.follow = matches.get_flag("follow");
    serving.planned = matches.get_one("planned").copied();
    let viewer = Viewer::open(arguments::input(matches), &arguments::options(matches)?, &serving, watcher)?;

    let line = if matches.get_flag("json") {
        json!({ "url": viewer.url() }).to_string()
    } else {
        viewer.url().into()
    };
    writeln!(std::io::stdout(), "{line}").map_err(Error::external)?;
    let port = viewer.address().port();
    if !serving.host.is_loopback() {
        console::say("warning: other machines can reach the viewer, and its token travels unencrypted");
    } else if !matches.get_flag("quiet") {
        console::say(&format!(
            "from another computer, first run: ssh -N -L {port}:{} THIS_HOST",
            viewer.address()
        ));
        console::say("Ctrl-C ends the viewer");
    }
    while cancel.check().is_ok() {
        std::thread::sleep(POLL);
    }
    if viewer.is_writing() { Err(Error::Cancelled) } else { Ok(()) }
}
