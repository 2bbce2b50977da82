use clap::{ArgMatches, Command};
use serde_json::json;
use sinoray::files::{Call, Summary, Watcher, reconstruct};
use sinoray::{Convergence, Result};

use crate::{Answer, arguments};

pub fn command() -> Command {
    arguments::scan_command(Call::Recon, "Reconstruct a sinogram, a stack or a raw scan")
        .override_usage("sinoray recon <INPUT> -o <OUTPUT> [OPTIONS]")
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let options = arguments::options(matches)?;
    let summary = reconstruct(arguments::input(matches), &options, watcher)?;
    let Summary { center, shape: [slices, rows, columns], unit, backend, kernel, .. } = summary;
    let output = options.output.or(options.preview).expect("a run without either is refused");
    let times = options.series.map_or(String::new(), |_| format!("{} volumes of ", summary.volumes));
    let seconds = summary.elapsed.as_secs_f64();
    let stages =
        summary.report.stages.named().map(|(name, time)| (name.to_owned(), json!(time.as_secs_f64())));
    let window = summary.window.map(|[low, high]| format!(", window {low}:{high}")).unwrap_or_default();
    let shard = summary.shard.map(|[index, count]| format!(", shard {index}/{count}")).unwrap_or_default();
    let convergence = summary.report.convergence.as_ref();
    let text = format!(
        "{}{shard}: {times}{slices} × {rows} × {columns} in {unit}{window}, center {center}, {kernel} kernel on {backend}, {seconds:.2} s{}",
        output.display(),
        convergence.map(course).unwrap_or_default()
    );
    let json = json!({
        "output": output.display().to_string(),
        "center": center,
        "tilt_degrees": summary.tilt_degrees,
        "shape": summary.shape,
        "volumes": summary.volumes,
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
        "residuals": convergence.map(Convergence::residuals),
        "last_change": convergence.map(Convergence::last_change),
        "weight": convergence.and_then(Convergence::weight),
        "seconds": seconds,
        "stage_seconds": stages.collect::<serde_json::Map<_, _>>(),
    });
    Ok(Answer { text, json })
}

/// A line with the weight, and the residuals of iterations 1, 2, 4 and so on, and of the last.
fn course(convergence: &Convergence) -> String {
    let residuals = convergence.residuals();
    let shown = (1..=residuals.len()).filter(|number| number.is_power_of_two() || *number == residuals.len());
    let shown: Vec<_> = shown.map(|number| format!("{number}: {:.2e}", residuals[number - 1])).collect();
    let weight = convergence.weight().map(|weight| format!("weight {weight:.3e}, ")).unwrap_or_default();
    format!("\n{weight}residual at iteration {}", shown.join(", "))
}
