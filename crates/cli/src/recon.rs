use clap::{ArgMatches, Command};
use serde_json::json;
use sinoray::Result;
use sinoray::files::{Call, Summary, Watcher, reconstruct};

use crate::{Answer, arguments};

pub fn command() -> Command {
    arguments::scan_command(Call::Recon, "Reconstruct a sinogram, a stack or a raw scan")
        .override_usage("sinoray recon <INPUT> -o <OUTPUT> [OPTIONS]")
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let options = arguments::options(matches)?;
    let summary = reconstruct(arguments::input(matches), &options, watcher)?;
    let Summary { center, shape: [slices, rows, columns], unit, backend, kernel, .. } = summary;
    let output = options.output.expect("a run without an output is refused");
    let seconds = summary.elapsed.as_secs_f64();
    let stages =
        summary.report.stages.named().map(|(name, time)| (name.to_owned(), json!(time.as_secs_f64())));
    let window = summary.window.map(|[low, high]| format!(", window {low}:{high}")).unwrap_or_default();
    let shard = summary.shard.map(|[index, count]| format!(", shard {index}/{count}")).unwrap_or_default();
    let text = format!(
        "{}{shard}: {slices} × {rows} × {columns} in {unit}{window}, center {center}, {kernel} kernel on {backend}, {seconds:.2} s",
        output.display()
    );
    let json = json!({
        "output": output.display().to_string(),
        "center": center,
        "tilt_degrees": summary.tilt_degrees,
        "shape": summary.shape,
        "shard": summary.shard,
        "unit": unit.name(),
        "voxel_size_cm": summary.voxel_size_cm,
        "window": summary.window,
        "backend": backend.name(),
        "method": summary.method.name(),
        "kernel": kernel,
        "repaired": summary.report.repaired,
        "clamped": summary.clamped,
        "resumed": summary.resumed,
        "batch": summary.report.batch,
        "gpu_memory": summary.report.gpu_memory,
        "seconds": seconds,
        "stage_seconds": stages.collect::<serde_json::Map<_, _>>(),
    });
    Ok(Answer { text, json })
}
