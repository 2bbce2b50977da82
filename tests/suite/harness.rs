//! Registers tests, and skips those that this machine cannot run.
//!
//! A test that needs a GPU is skipped without one, or fails if `SINORAY_REQUIRE_GPU=1`. A test of a
//! kernel is skipped if this CPU or GPU lacks the instructions for it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use libtest_mimic::{Arguments, Trial};
use sinoray::device::{Device, cufft_version};
use sinoray::{Backend, Geometry, Kernel, Method, Plan, PlanBuilder};

static GPU: LazyLock<Result<Device, String>> = LazyLock::new(|| {
    Device::open(0).and_then(|device| cufft_version().map(|_| device)).map_err(|error| error.to_string())
});

/// The GPU, in a test that was registered as needing one.
pub fn gpu() -> Result<Device> {
    GPU.clone().map_err(|reason| anyhow!("no GPU: {reason}"))
}

/// A file of the repository, from wherever in it the suite was started.
pub fn repository(path: &str) -> PathBuf {
    let here = std::env::current_dir().expect("a working folder");
    here.ancestors()
        .find(|folder| folder.join("data/golden").is_dir())
        .expect("run inside the repository")
        .join(path)
}

/// What a test's plans are built with: a forced kernel, or a method on a back end.
#[derive(Clone, Copy)]
pub enum PlanKind {
    Kernel(Kernel),
    Method(Method, Backend),
}

impl PlanKind {
    pub fn builder(self, geometry: Geometry) -> PlanBuilder {
        match self {
            Self::Kernel(kernel) => Plan::builder(geometry).kernel(kernel),
            Self::Method(method, backend) => Plan::builder(geometry).method(method).backend(backend),
        }
    }
}

#[derive(Default)]
pub struct Suite(Vec<Trial>);

impl Suite {
    fn push(&mut self, name: String, skipped: bool, test: impl FnOnce() -> Result<()> + Send + 'static) {
        self.0.push(
            Trial::test(name, move || Ok(test().map_err(|error| format!("{error:#}"))?))
                .with_ignored_flag(skipped),
        );
    }

    fn lacks_gpu() -> bool {
        GPU.is_err() && std::env::var("SINORAY_REQUIRE_GPU").as_deref() != Ok("1")
    }

    pub fn test(&mut self, name: &str, test: fn() -> Result<()>) {
        self.push(name.into(), false, test);
    }

    pub fn on_gpu(&mut self, name: &str, test: fn(Device) -> Result<()>) {
        self.push(format!("{name}::cuda"), Self::lacks_gpu(), move || test(gpu()?));
    }

    pub fn on_backends(&mut self, name: &str, test: impl Fn(Backend) -> Result<()> + Copy + Send + 'static) {
        self.push(format!("{name}::cpu"), false, move || test(Backend::Cpu));
        self.push(format!("{name}::cuda"), Self::lacks_gpu(), move || test(Backend::Cuda));
    }

    pub fn on_kernels(&mut self, name: &str, test: impl Fn(Kernel) -> Result<()> + Copy + Send + 'static) {
        for &kernel in Kernel::ALL {
            let skipped = match (kernel.is_cuda(), &*GPU) {
                (false, _) => !Kernel::for_cpu().contains(&kernel),
                (true, Ok(device)) => !Kernel::for_gpu(&device.info().capabilities).contains(&kernel),
                (true, Err(_)) => Self::lacks_gpu(),
            };
            let prefix = if kernel.is_cuda() { "cuda-" } else { "" };
            self.push(format!("{name}::{prefix}{kernel}"), skipped, move || test(kernel));
        }
    }

    pub fn on_cpu_kernels(&mut self, name: &str, test: fn(Kernel) -> Result<()>) {
        for &kernel in Kernel::ALL.iter().filter(|kernel| !kernel.is_cuda()) {
            self.push(format!("{name}::{kernel}"), !Kernel::for_cpu().contains(&kernel), move || {
                test(kernel)
            });
        }
    }

    fn on_method(&mut self, name: &str, method: Method, test: fn(PlanKind) -> Result<()>) {
        self.on_backends(&format!("{name}::{method}"), move |backend| {
            test(PlanKind::Method(method, backend))
        });
    }

    /// Each direct method on each back end.
    pub fn on_methods(&mut self, name: &str, test: fn(PlanKind) -> Result<()>) {
        for &method in Method::ALL.iter().filter(|&&method| method != Method::Auto && !method.is_iterative())
        {
            self.on_method(name, method, test);
        }
    }

    /// Each kernel, and the Fourier method on each back end.
    pub fn on_plan_kinds(&mut self, name: &str, test: fn(PlanKind) -> Result<()>) {
        self.on_kernels(name, move |kernel| test(PlanKind::Kernel(kernel)));
        self.on_method(name, Method::Fourier, test);
    }

    pub fn run(self) -> ExitCode {
        libtest_mimic::run(&Arguments::from_args(), self.0).exit_code()
    }
}

/// Registers functions under their own names: `register!(suite.on_kernels: first, second)`.
#[macro_export]
macro_rules! register {
    ($suite:ident.$how:ident: $($test:ident),+ $(,)?) => {
        $($suite.$how(&format!("{}::{}", module_path!().trim_start_matches("suite::"), stringify!($test)), $test);)+
    };
}

/// Fails unless `error` is at most `limit`. NaN fails.
#[macro_export]
macro_rules! ensure_within {
    ($error:expr, $limit:expr, $($context:tt)+) => {{
        let error: f64 = $error;
        let limit: f64 = $limit;
        anyhow::ensure!(error <= limit, "{}: error {error:.2e} exceeds {limit:.1e}", format!($($context)+));
    }};
}
