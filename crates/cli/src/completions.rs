use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use serde_json::json;

use crate::Answer;

pub fn command() -> Command {
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell));
    Command::new("completions")
        .about("Print a shell's completions, as for: source <(sinoray completions bash)")
        .arg(shell)
}

pub fn run(matches: &ArgMatches) -> Answer {
    let shell = *matches.get_one::<Shell>("shell").expect("clap requires it");
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::command(), "sinoray", &mut script);
    let text = String::from_utf8(script).expect("it is made of the help's text");
    Answer { json: json!({ "script": text }), text }
}
