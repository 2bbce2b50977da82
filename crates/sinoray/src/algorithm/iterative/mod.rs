//! The iterative methods: a solver on the matched Fourier pair.

mod cpu;
mod cuda;
mod settings;

use std::f64::consts::PI;
use std::ops::Range;

use sinoray_core::{SolverGrid, padded_length};
use sinoray_device::Device;
use sinoray_fourier::HostBytes;
use sinoray_prep::Noise;
use sinoray_solve::{
    Cgls, Curve, Host, Map, Operator, Preconditioner, Problem, Sirt, Sizes, Space, TotalVariation, Vector,
};

pub(crate) use self::settings::{Iterating, Solver};
use super::{Method, Settings};
use crate::engine::{Algorithm, CpuWorker, GpuWorker, Shapes, TableNeeds};
use crate::{Cancel, Convergence, Filter, Geometry, NonFinite, Padding, Result};

/// Total variation couples the slices, so a batch is solved with this many more on either side.
pub(crate) const HALO: usize = 8;
/// The primal step, times the views.
const STEP: f64 = 0.3;
/// The automatic weight over `noise · √views`. A stack needs less, since its slices' noise is independent.
const WEIGHT_OF_A_SLICE: f64 = 1.9;
const WEIGHT_OF_A_STACK: f64 = 1.2;

/// What both back ends know of the work.
#[derive(Clone)]
struct Setup {
    solver: Solver,
    grid: SolverGrid,
    /// That of the slices which are wanted.
    wanted: Geometry,
    non_finite: NonFinite,
}

/// A batch, apart from its data.
struct Part<'a> {
    /// The slices that are not of the halo.
    own: Range<usize>,
    noise: Option<Noise>,
    cancel: &'a Cancel,
}

impl Setup {
    fn sizes(&self) -> Sizes {
        let area = |[rows, columns]: [usize; 2]| rows * columns;
        Sizes { image: area(self.grid.geometry.slice_shape()), data: area(self.wanted.sinogram_shape()) }
    }

    fn data_shape(&self, slices: usize) -> [usize; 3] {
        let [views, columns] = self.wanted.sinogram_shape();
        [slices, views, columns]
    }

    fn image_shape(&self, slices: usize) -> [usize; 3] {
        let [rows, columns] = self.grid.geometry.slice_shape();
        [slices, rows, columns]
    }

    /// The wanted part of the images.
    fn crop(&self, slices: Range<usize>) -> [Range<usize>; 3] {
        let [rows, columns] = self.wanted.slice_shape();
        let [top, left] = self.grid.origin;
        [slices, top..top + rows, left..left + columns]
    }

    /// The scratch memory for the data, the images and the solver.
    fn floats<S: Space>(&self, slices: usize) -> usize {
        let sizes = self.sizes();
        let Solver { method, iterations, .. } = self.solver;
        let of_solver = match method {
            Method::Tv => TotalVariation::<S>::floats(sizes, slices, iterations),
            Method::Sirt => Sirt::floats(sizes, slices, iterations),
            _ => Cgls::floats(sizes, slices, iterations),
        };
        slices * (sizes.image + sizes.data) + of_solver
    }

    /// The filter of the FBP that total variation starts from.
    fn first_filter() -> Filter {
        Filter::default().padding(Padding::Edge)
    }

    /// A filter with a response at each frequency of a padded row, which `gain` makes of the capped ramp's.
    ///
    /// The ramp makes `AᵀA` nearly the identity. Its cap is where the views no longer overlap in the spectrum.
    fn ramp(&self, gain: impl Fn(f64) -> f64) -> Filter {
        let [views, columns] = self.wanted.sinogram_shape();
        let side = self.grid.geometry.slice_shape()[1].max(columns) as f64;
        let length = padded_length(columns);
        let at =
            |bin: usize| (PI * (bin as f64 / length as f64).max(0.25 / side) / views as f64).min(1.0 / side);
        Filter::custom((0..=length / 2).map(|bin| gain(at(bin)))).padding(Padding::Zeros)
    }

    /// A greater strength takes shorter steps, or the denoising would need more of its own.
    fn step(&self) -> f64 {
        STEP / self.solver.strength.max(1.0) / self.wanted.sinogram_shape()[0] as f64
    }

    /// The dual steps for even variances and for those of counts, given a bound on the eigenvalues with the ramp.
    fn dual_steps(&self, eigenvalue: f32) -> [Filter; 2] {
        let scale = (self.step() * f64::from(eigenvalue)).recip();
        let largest_variances = [1.0, f64::from(Noise::EXPONENTS[1]).exp()];
        largest_variances.map(|variance| self.ramp(|ramp| scale * ramp / (1.0 + variance * scale * ramp)))
    }

    /// Goes on from `images`. Only total variation needs the [`dual_steps`](Self::dual_steps).
    fn solve<S: Space>(
        &self,
        space: &mut S,
        operator: &mut dyn Operator<S>,
        dual_steps: Option<&mut [impl Preconditioner<S>; 2]>,
        data: &S::Vector,
        images: &mut S::Vector,
        Part { own, noise, cancel }: Part<'_>,
    ) -> Result<Convergence> {
        let Solver { method, iterations, strength, is_positive, .. } = self.solver;
        let problem = Problem { space, operator, data, iterations, cancel };
        let mut weight = None;
        let history = match (method, dual_steps.zip(noise)) {
            (Method::Sirt, _) => Sirt { is_positive }.solve(problem, images)?,
            (Method::Cgls, _) => Cgls.solve(problem, images)?,
            (_, None) => unreachable!("total variation has its steps, and the operation gives it the noise"),
            (_, Some(([even, counted], Noise { deviation, level }))) => {
                let [slices, views, _] = data.shape();
                let automatic = if slices > 1 { WEIGHT_OF_A_STACK } else { WEIGHT_OF_A_SLICE };
                let variance =
                    |level: f32| Map { offset: -level, bounds: Noise::EXPONENTS, curve: Curve::Exponential };
                let solver = TotalVariation {
                    weight: *weight
                        .insert(strength * automatic * f64::from(deviation) * (views as f64).sqrt())
                        as f32,
                    step: self.step() as f32,
                    is_positive,
                    variance: level.map(variance),
                    preconditioner: if level.is_some() { counted } else { even },
                };
                solver.solve(problem, images)?
            }
        };
        let convergence = Convergence::new(method, &history, own, weight);
        let Some(Noise { deviation, .. }) = noise else { return Ok(convergence) };
        let variance = f64::from(deviation).powi(2);
        let sizes = self.sizes();
        // FBP leaves a pixel with about the variance of the mean of its rays.
        let of_image = variance * sizes.image as f64 / data.shape()[1] as f64;
        Ok(convergence.with_noise(variance * sizes.data as f64, of_image))
    }
}

pub(super) struct Iterative {
    setup: Setup,
    /// Made for the first GPU, and uploaded to each.
    tables: Option<cuda::Tables>,
}

impl Iterative {
    pub fn new(method: Method, geometry: &Geometry, settings: &Settings) -> Result<Self> {
        let solver = settings.iterating.resolve(method, geometry.compat())?;
        let grid = geometry.for_solver(solver.extension)?;
        let setup = Setup { solver, grid, wanted: geometry.clone(), non_finite: settings.non_finite };
        Ok(Self { setup, tables: None })
    }
}

impl Algorithm for Iterative {
    fn shapes(&self) -> Shapes {
        Shapes { input: self.setup.wanted.sinogram_shape(), output: self.setup.wanted.slice_shape() }
    }

    fn routine(&self) -> &'static str {
        "gridding"
    }

    fn halo(&self) -> usize {
        self.setup.solver.method.halo()
    }

    fn needs_noise(&self) -> bool {
        self.setup.solver.method == Method::Tv
    }

    fn has_costly_tables(&self) -> bool {
        true
    }

    fn table_needs(&self) -> TableNeeds {
        let HostBytes { building, on_cpu } = HostBytes::of_backprojection(&self.setup.grid.geometry);
        let to_project = HostBytes::of_projection(&self.setup.grid.geometry).on_cpu;
        let inputs = 1 + 2 * self.halo();
        // Total variation has the tables of its first FBP too, and its least batch grids four pairs of slices.
        let (copies, gridded_pairs) = if self.needs_noise() { (2, 4) } else { (1, 1) };
        // An input is held as it is read, as it is corrected and as it is filtered.
        let of_inputs = 16 * inputs * self.setup.sizes().data;
        let working = gridded_pairs * on_cpu.max(to_project)
            + on_cpu
            + of_inputs
            + 4 * self.setup.floats::<Host<'_>>(inputs);
        TableNeeds { building: copies * building, on_cpu: working }
    }

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>> {
        Ok(Box::new(cpu::OnCpu::new(self.setup.clone())?))
    }

    fn on_gpu(&mut self, device: Device) -> Result<Box<dyn GpuWorker>> {
        let tables = match &self.tables {
            Some(tables) => tables,
            None => self.tables.insert(cuda::Tables::new(&self.setup)?),
        };
        Ok(Box::new(cuda::OnGpu::new(device, self.setup.clone(), tables)?))
    }
}
