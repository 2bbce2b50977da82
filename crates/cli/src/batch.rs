use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::json;
use sinoray::Result;
use sinoray::files::{BatchOptions, BatchScan, Call, Watcher, batch};

use crate::console::printable;
use crate::{Answer, add_warnings, arguments};

pub fn command() -> Command {
    let file = |name: &'static str, value_name| {
        Arg::new(name).long(name).value_name(value_name).value_parser(value_parser!(PathBuf))
    };
    arguments::scan_command(
        Call::Recon,
        "Reconstruct many scans with one recipe, and list those that stand out",
    )
    .name("batch")
    .override_usage("sinoray batch <INPUT>... -o 'DIR/{name}.h5' [OPTIONS]")
    .mut_arg("input", |input| input.num_args(1..).help("The scans, each as recon takes it"))
    .mut_arg("output", |output| {
        output.help("As for recon, with {name} for each scan's name without its extension")
    })
    .mut_arg("shard", |shard| {
        shard.help("Make only part I of N of the scans, counted from 0; auto asks Slurm or MPI")
    })
    .mut_arg("resume", |resume| {
        resume.help("Keep finished volumes and slices (on, unless there is --overwrite)")
    })
    .mut_arg("series", |series| series.hide(true))
    .arg(arguments::switch("shared-window", "Give all integer volumes one window"))
    .arg(file("table", "FILE.csv").help("The table (batch.csv beside the volumes)"))
    .arg(file("report", "FILE.html").help("The page of thumbnails (batch.html beside the volumes)"))
}

fn cells(scan: &BatchScan) -> [String; 6] {
    let codes = Vec::from_iter(scan.warnings.iter().map(|warning| warning.code.name()));
    let remark = scan.outcome.as_ref().err().cloned().unwrap_or_else(|| scan.stands_out.join("; "));
    [
        printable(&scan.name),
        scan.status().into(),
        scan.outcome.as_ref().map_or(String::new(), |summary| summary.center.to_string()),
        format!("{:.2}", scan.elapsed.as_secs_f64()),
        codes.join(" "),
        if remark.is_empty() { remark } else { format!("* {}", printable(&remark)) },
    ]
}

fn aligned(rows: &[[String; 6]]) -> String {
    let widths: [usize; 6] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max));
    let line = |row: &[String; 6]| {
        let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let inputs: Vec<PathBuf> = matches.get_many("input").expect("clap requires an input").cloned().collect();
    let mut settings = BatchOptions::default();
    settings.shared_window = matches.get_flag("shared-window");
    settings.table = matches.get_one("table").cloned();
    settings.report = matches.get_one("report").cloned();
    let done = batch(&inputs, &arguments::options(matches)?, &settings, watcher)?;

    let heading = ["scan", "status", "center", "seconds", "warnings", "stands out"].map(String::from);
    let rows = Vec::from_iter([heading].into_iter().chain(done.scans.iter().map(cells)));
    let [table, report] = [&done.table, &done.report].map(|path| path.display().to_string());
    let of_scan = |scan: &BatchScan| {
        let summary = scan.outcome.as_ref().ok();
        let mut json = json!({
            "name": scan.name,
            "input": scan.input.display().to_string(),
            "output": scan.output.display().to_string(),
            "status": scan.status(),
            "error": scan.outcome.as_ref().err(),
            "center": summary.map(|summary| summary.center),
            "shape": summary.map(|summary| summary.shape),
            "window": summary.and_then(|summary| summary.window),
            "seconds": scan.elapsed.as_secs_f64(),
            "stands_out": scan.stands_out,
        });
        add_warnings(&mut json, &scan.warnings);
        json
    };
    let json = json!({
        "scans": Vec::from_iter(done.scans.iter().map(of_scan)),
        "failed": done.scans.iter().filter(|scan| scan.outcome.is_err()).count(),
        "table": table,
        "report": report,
    });
    Ok(Answer { text: format!("{}{table}\n{report}", aligned(&rows)), json })
}
