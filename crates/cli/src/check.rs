use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::json;
use sinoray::Result;
use sinoray::files::{Call, CheckFiles, Finding, Watcher, check};

use crate::{Answer, arguments};

pub fn command() -> Command {
    let file = |name: &'static str, value_name| {
        Arg::new(name).long(name).value_name(value_name).value_parser(value_parser!(PathBuf))
    };
    arguments::scan_command(
        Call::Recon,
        "Examine a scan, and name the options that mend what is wrong with it",
    )
    .name("check")
    .arg(file("report", "FILE.html").help("Write one page with the findings, and slices before and after"))
    .arg(
        file("save-config", "FILE.toml")
            .help("Write these options with every finding mended, for recon --config"),
    )
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let mut files = CheckFiles::default();
    files.report = matches.get_one("report").cloned();
    files.config = matches.get_one("save-config").cloned();
    let found = check(arguments::input(matches), &arguments::options(matches)?, &files, watcher)?;

    let mut lines = vec![format!("center {} ± {:.2}", found.center, found.center_error.max(0.01))];
    if let Some((tilt, error)) = found.tilt_degrees.zip(found.tilt_error) {
        lines.push(format!("tilt {tilt}° ± {:.3}", error.max(0.001)));
    }
    lines.extend(found.lamino_degrees.map(|degrees| format!("laminography angle {degrees}°")));
    if let Some((noise, resolution)) = found.noise.zip(found.resolution) {
        lines.push(format!("noise {noise:.2e}, resolution {resolution:.1} pixels"));
    }
    lines.extend(
        found
            .findings
            .iter()
            .map(|Finding { code, confidence, message, .. }| format!("{code} ({confidence}): {message}")),
    );
    if found.findings.is_empty() {
        lines.push("nothing was found wrong".into());
    }
    let finding = |Finding { code, message, confidence, option, value, .. }: &Finding| json!({ "code": code.name(), "message": message, "confidence": confidence.name(), "option": option, "value": value });
    let shown = |path: Option<PathBuf>| path.map(|path| path.display().to_string());
    let json = json!({
        "findings": Vec::from_iter(found.findings.iter().map(finding)),
        "center": found.center,
        "center_error": found.center_error,
        "tilt_degrees": found.tilt_degrees,
        "tilt_error": found.tilt_error,
        "lamino_degrees": found.lamino_degrees,
        "rows": found.rows,
        "noise": found.noise,
        "resolution": found.resolution,
        "report": shown(files.report),
        "config": shown(files.config),
    });
    Ok(Answer { text: lines.join("\n"), json })
}
