use clap::Command;
use serde_json::json;
use sinoray::Kernel;
use sinoray::device::{Device, DeviceInfo, check_cufft, cufft_version, devices, driver_version};

use crate::Answer;

pub fn command() -> Command {
    Command::new("devices").about("List the GPUs, the driver, cuFFT and the kernels, or say what is missing")
}

fn names(kernels: &[Kernel]) -> Vec<&'static str> {
    kernels.iter().map(|kernel| kernel.name()).collect()
}

/// The reason, if the installed cuFFT runs on none of these GPUs. Only those before Turing can be too old.
fn too_old_for_cufft(gpus: &[DeviceInfo]) -> Option<String> {
    let generations: Vec<_> = gpus.iter().map(|gpu| gpu.capabilities.compute).collect();
    refusal_of_all(&generations, |place| Device::open(gpus[place].index).and_then(check_cufft))
}

/// The same for GPUs of these compute capabilities. `check` tries cuFFT on one of them, which takes a context.
fn refusal_of_all(
    generations: &[(u32, u32)],
    check: impl Fn(usize) -> sinoray::Result<()>,
) -> Option<String> {
    let mut reason = None;
    for (place, &generation) in generations.iter().enumerate() {
        if generation >= (7, 5) {
            return None;
        }
        match check(place) {
            Ok(()) => return None,
            Err(error) => reason = Some(error.to_string()),
        }
    }
    reason
}

pub fn run() -> Answer {
    let driver = driver_version().map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
    let cufft = cufft_version()
        .map(|version| format!("{}.{}.{}", version / 1000, version % 1000 / 100, version % 100));
    let gpus = devices();
    let missing = gpus.as_ref().err().or(cufft.as_ref().err()).map(ToString::to_string);
    let problem = missing.or_else(|| gpus.as_deref().ok().and_then(too_old_for_cufft));
    let cpu_kernels = names(&Kernel::for_cpu());
    let threads = std::thread::available_parallelism().map_or(1, usize::from);

    let mut text =
        format!("CPU: {threads} threads\n  kernels: {} (the first is used)\n", cpu_kernels.join(", "));
    let mut describe = |gpu: &DeviceInfo| {
        let kernels = names(&Kernel::for_gpu(&gpu.capabilities));
        let (major, minor) = gpu.capabilities.compute;
        let one = Kernel::Shared.name();
        let many = kernels.last().expect("every GPU that can be opened runs some kernel");
        text += &format!(
            "GPU {}: {}, {:.1} GiB, compute capability {major}.{minor}\n",
            gpu.index,
            gpu.name,
            gpu.memory as f64 / f64::from(1 << 30)
        );
        text += &format!("  kernels: {} ({one} for a few slices, {many} for a stack)\n", kernels.join(", "));
        json!({ "index": gpu.index, "name": gpu.name, "memory": gpu.memory, "compute_capability": format!("{major}.{minor}"), "kernels": kernels })
    };
    let listed: Vec<_> = gpus.iter().flatten().map(&mut describe).collect();
    if let Ok(version) = &driver {
        text += &format!("Driver: CUDA {version}\n");
    }
    if let Ok(version) = &cufft {
        text += &format!("cuFFT: {version}\n");
    }
    if let Some(problem) = &problem {
        text += &format!("No GPU can be used: {problem}\n");
    }
    let json = json!({
        "cpu": { "threads": threads, "kernels": cpu_kernels },
        "gpus": listed,
        "driver": driver.ok(),
        "cufft": cufft.ok(),
        "backend": if problem.is_none() { "cuda" } else { "cpu" },
        "problem": problem,
    });
    Answer { text, json }
}

#[cfg(test)]
mod tests {
    use sinoray::DeviceError;

    use super::*;

    const PASCAL: (u32, u32) = (6, 1);
    const VOLTA: (u32, u32) = (7, 0);
    const TURING: (u32, u32) = (7, 5);

    fn refuse(_: usize) -> sinoray::Result<()> {
        Err(DeviceError::NewCufft { name: "Tesla V100".into() }.into())
    }

    #[test]
    fn old_cards_are_a_problem_only_if_cufft_runs_on_none() {
        let problem = refusal_of_all(&[PASCAL, VOLTA], refuse).unwrap();
        assert!(problem.contains("Tesla V100") && problem.contains("cuFFT"), "{problem}");
        assert_eq!(refusal_of_all(&[VOLTA, TURING], refuse), None);
        assert_eq!(
            refusal_of_all(&[PASCAL, VOLTA], |place| if place == 0 { refuse(0) } else { Ok(()) }),
            None
        );
        assert_eq!(refusal_of_all(&[TURING], |_| panic!("a newer card needs no context")), None);
    }
}
