//! Filtered backprojection in f64, written for obviousness from `docs/conventions.md`. It shares no
//! arithmetic with the product.

use std::f64::consts::{PI, TAU};
use std::ops::Range;

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;
use rustfft::FftPlanner;
use sinoray::{Compat, Complex, Filter, Geometry, Padding, Window, even_angles};

/// Every choice that affects a reconstruction. Each field is the builder call of the same name.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Case {
    pub columns: usize,
    pub angles: Vec<f64>,
    pub center: f64,
    pub axis_shifts: Vec<f64>,
    pub half_tomo: bool,
    pub compat: Compat,
    pub slice_shape: Option<[usize; 2]>,
    pub region: Option<[Range<usize>; 2]>,
    pub centered: bool,
    pub clip_circle: Option<f32>,
    pub window: Window,
    pub cutoff: f64,
    pub padding: Padding,
}

impl Case {
    /// The defaults.
    pub fn new(views: usize, columns: usize) -> Self {
        Self {
            columns,
            angles: even_angles(views, PI, false),
            center: (columns - 1) as f64 / 2.0,
            axis_shifts: vec![0.0; views],
            half_tomo: false,
            compat: Compat::Sinoray,
            slice_shape: None,
            region: None,
            centered: true,
            clip_circle: None,
            window: Window::RamLak,
            cutoff: 1.0,
            padding: Padding::Edge,
        }
    }

    /// The product's geometry for this case.
    pub fn geometry(&self) -> sinoray::Result<Geometry> {
        let mut builder = Geometry::builder(self.angles.len(), self.columns)
            .angles(self.angles.clone())
            .center(self.center)
            .axis_shifts(self.axis_shifts.clone())
            .half_tomo(self.half_tomo)
            .compat(self.compat)
            .centered(self.centered);
        if let Some([rows, columns]) = self.slice_shape {
            builder = builder.slice_shape(rows, columns);
        }
        if let Some([rows, columns]) = self.region.clone() {
            builder = builder.region(rows, columns);
        }
        if let Some(fill) = self.clip_circle {
            builder = builder.clip_circle(fill);
        }
        builder.build()
    }

    /// The product's filter for this case.
    pub fn filter(&self) -> Filter {
        Filter::new(self.window).cutoff(self.cutoff).padding(self.padding)
    }

    fn nabu(&self) -> bool {
        self.compat == Compat::Nabu
    }

    fn last(&self) -> f64 {
        (self.columns - 1) as f64
    }

    fn axes(&self) -> impl Iterator<Item = f64> {
        self.axis_shifts.iter().map(|shift| self.center + shift)
    }

    fn overlap(&self) -> f64 {
        (2.0 * self.center.min(self.last() - self.center)).trunc()
    }

    /// Holds for scans without a missing wedge.
    fn view_weights(&self) -> Vec<f64> {
        let count = self.angles.len();
        if self.nabu() {
            let largest = self.angles.iter().copied().fold(f64::MIN, f64::max);
            let smallest = self.angles.iter().copied().fold(f64::MAX, f64::min);
            let span = largest - smallest;
            let step = span / (count - 1) as f64;
            let half_turns = (10.0 * span / PI).round() / 10.0;
            let repeats = if half_turns > 1.0 && !self.half_tomo { half_turns } else { 1.0 };
            return vec![step / repeats; count];
        }
        let period = if self.half_tomo { TAU } else { PI };
        let mut directions: Vec<f64> = self.angles.iter().map(|angle| angle.rem_euclid(period)).collect();
        directions = directions.iter().flat_map(|&at| [at - period, at, at + period]).collect();
        directions.sort_by(f64::total_cmp);
        let weight = |angle: &f64| {
            let folded = angle.rem_euclid(period);
            let from = directions.partition_point(|&at| at < folded - 1e-6);
            let to = directions.partition_point(|&at| at < folded + 1e-6);
            (directions[to] - directions[from - 1]) / 2.0 / (to - from) as f64
        };
        self.angles.iter().map(weight).collect()
    }

    fn window_at(&self, bin: usize, length: usize, columns: usize) -> f64 {
        let sinc = |z: f64| (PI * z).sin() / (PI * z);
        let v = 2.0 * bin as f64 / (length as f64 * self.cutoff);
        let stretch = if self.nabu() { 1.0 } else { self.cutoff };
        let taper = if self.nabu() { self.cutoff / 2.0 } else { 0.5 };
        let t = ((2 * bin + 1) as f64 / (length - 1) as f64 / stretch).min(1.0);
        match self.window {
            _ if bin == 0 => 1.0,
            _ if v > 1.0 && !self.nabu() => 0.0,
            Window::SheppLogan => sinc(v / 2.0),
            Window::Cosine => (PI * v / 2.0).cos(),
            Window::Hamming => 0.54 + 0.46 * (PI * v).cos(),
            Window::Hann => 0.5 + 0.5 * (PI * v).cos(),
            Window::Tukey if t > 1.0 - taper => 0.5 + 0.5 * (PI * (t - 1.0 + taper) / taper).cos(),
            Window::Lanczos => sinc(t),
            Window::Parzen => 2.0 * (1.0 - v).max(0.0).powi(3) - 8.0 * (0.5 - v).max(0.0).powi(3),
            Window::Sirt => {
                let frequency = bin as f64 / length as f64;
                1.0 - (1.0 - 1.0 / (0.88 * PI * columns as f64 * frequency)).max(0.0).powi(100)
            }
            _ => 1.0,
        }
    }

    /// Pads, filters and crops each row.
    pub fn filter_rows(&self, rows: &mut [Vec<f64>]) {
        let columns = rows[0].len();
        let smooth = |length: &usize| {
            (11..=*length)
                .all(|n| !length.is_multiple_of(n) || [2, 3, 5, 7].iter().any(|&p| n.is_multiple_of(p)))
        };
        let length =
            (2 * columns..).filter(|length| length % 4 == 0).find(smooth).expect("powers of two qualify");
        let mut planner = FftPlanner::new();
        let forward = planner.plan_fft_forward(length);
        let inverse = planner.plan_fft_inverse(length);
        let distance = |index: usize| index.min(length - index);
        let tap = |at: usize| if at == 0 { 0.25 } else { -((at % 2) as f64) / (PI * at as f64).powi(2) };
        let mut response: Vec<Complex<f64>> = (0..length).map(|index| tap(distance(index)).into()).collect();
        forward.process(&mut response);
        for (index, value) in response.iter_mut().enumerate() {
            let base = match self.window {
                Window::None => 1.0.into(),
                Window::Hilbert if index % (length / 2) == 0 => 0.0.into(),
                Window::Hilbert => Complex::new(0.0, if index < length / 2 { -1.0 } else { 1.0 } / TAU),
                _ => *value,
            };
            *value = base * self.window_at(distance(index), length, columns) / length as f64;
        }
        let left = (length - columns) / 2;
        rows.par_iter_mut().for_each(|row| {
            let mut padded: Vec<Complex<f64>> =
                (0..length).map(|at| self.padded(row, at as isize - left as isize).into()).collect();
            forward.process(&mut padded);
            for (value, factor) in padded.iter_mut().zip(&response) {
                *value *= factor;
            }
            inverse.process(&mut padded);
            *row = padded[left..left + columns].iter().map(|value| value.re).collect();
        });
    }

    fn padded(&self, row: &[f64], at: isize) -> f64 {
        let last = row.len() as isize - 1;
        match self.padding {
            _ if (0..=last).contains(&at) => row[at as usize],
            Padding::Zeros => 0.0,
            Padding::Reflect if last > 0 => self.padded(row, if at < 0 { -at } else { 2 * last - at }),
            Padding::Symmetric => self.padded(row, if at < 0 { -at - 1 } else { 2 * last + 1 - at }),
            Padding::Wrap => self.padded(row, at - at.signum() * (last + 1)),
            _ => row[at.clamp(0, last) as usize],
        }
    }

    /// Filters and weights a sinogram, ready to be backprojected at any pixel.
    pub fn reference(&self, sinogram: ArrayView2<'_, f32>) -> Reference<'_> {
        let mut rows: Vec<Vec<f64>> =
            sinogram.outer_iter().map(|row| row.iter().map(|&sample| sample.into()).collect()).collect();
        let near_left = self.center < self.last() / 2.0;
        let from_near_edge = |column: f64| if near_left { column } else { self.last() - column };
        let mut first_column = 0.0;
        if self.half_tomo && !self.nabu() {
            let half_overlap =
                self.axes().map(|axis| axis.min(self.last() - axis)).fold(f64::MAX, f64::min) + 0.5;
            let added = (self.last() - 2.0 * self.axes().map(from_near_edge).fold(f64::MAX, f64::min)).ceil()
                as usize;
            for (row, axis) in rows.iter_mut().zip(self.axes()) {
                for (column, sample) in row.iter_mut().enumerate() {
                    let beyond_axis = (from_near_edge(column as f64) - from_near_edge(axis)) / half_overlap;
                    let t = (1.0 + beyond_axis.clamp(-1.0, 1.0)) / 2.0;
                    *sample *= 10.0 * t.powi(3) - 15.0 * t.powi(4) + 6.0 * t.powi(5);
                }
                row.resize(self.columns + added, 0.0);
                row.rotate_right(if near_left { added } else { 0 });
            }
            first_column = if near_left { -(added as f64) } else { 0.0 };
        }
        self.filter_rows(&mut rows);
        for (row, weight) in rows.iter_mut().zip(self.view_weights()) {
            for (column, sample) in row.iter_mut().enumerate() {
                let ramp = (from_near_edge(column as f64) / (self.overlap() - 1.0)).min(1.0);
                *sample *= weight * if self.half_tomo && self.nabu() { ramp } else { 1.0 };
            }
        }
        let side = if self.half_tomo { 2 * self.columns - self.overlap() as usize } else { self.columns };
        let whole = self.slice_shape.unwrap_or([side; 2]);
        let region = self.region.clone().unwrap_or(whole.map(|length| 0..length));
        Reference {
            case: self,
            rows,
            first_column,
            samples_per_column: 1.0,
            whole,
            region,
            directions: self.angles.iter().map(|angle| angle.sin_cos()).collect(),
        }
    }
}

/// The exact reconstruction of one sinogram.
pub struct Reference<'a> {
    case: &'a Case,
    rows: Vec<Vec<f64>>,
    first_column: f64,
    samples_per_column: f64,
    whole: [usize; 2],
    region: [Range<usize>; 2],
    directions: Vec<(f64, f64)>,
}

impl Reference<'_> {
    /// Interpolates as the Fourier method does, by resampling the rows finely.
    pub fn band_limited(mut self) -> Self {
        const FINER: usize = 16;
        const ZEROS: usize = 100;
        let length = self.rows[0].len() + 2 * ZEROS;
        let mut planner = FftPlanner::new();
        let forward = planner.plan_fft_forward(length);
        let inverse = planner.plan_fft_inverse(FINER * length);
        self.rows.par_iter_mut().for_each(|row| {
            let mut spectrum = vec![Complex::default(); length];
            for (bin, &sample) in spectrum[ZEROS..].iter_mut().zip(&*row) {
                bin.re = sample;
            }
            forward.process(&mut spectrum);
            let mut fine = vec![Complex::default(); FINER * length];
            fine[0] = spectrum[0];
            for k in 1..length {
                let frequency = k as f64 / length as f64;
                let taper = (PI / 2.0 * ((frequency - 0.45) / 0.1).clamp(0.0, 1.0)).cos();
                fine[k] = 2.0 * spectrum[k] * (taper * (PI * frequency).sin() / (PI * frequency)).powi(2);
            }
            inverse.process(&mut fine);
            *row = fine.iter().map(|value| value.re / length as f64).collect();
        });
        Self { first_column: self.first_column - ZEROS as f64, samples_per_column: FINER as f64, ..self }
    }

    /// One pixel of the output.
    pub fn pixel(&self, row: usize, column: usize) -> f64 {
        let case = self.case;
        let from_middle = |at: usize, length: usize| at as f64 - (length - 1) as f64 / 2.0;
        let from_axis = |axis: usize, at: usize| match (case.centered, case.nabu()) {
            (false, _) => (self.region[axis].start + at) as f64 - case.center,
            (true, true) => from_middle(at, self.region[axis].len()),
            (true, false) => from_middle(self.region[axis].start + at, self.whole[axis]),
        };
        let y = from_axis(0, row);
        let x = from_axis(1, column);
        if let Some(fill) = case.clip_circle {
            let [height, width] = self.region.clone().map(|range| range.len());
            let outside = if case.nabu() {
                from_middle(row, height).powi(2) + from_middle(column, width).powi(2)
                    > (height.min(width) / 2).pow(2) as f64
            } else {
                let distance = (x * x + y * y).sqrt();
                let misses = |axis: f64| {
                    [axis + 0.5, case.last() + 0.5 - axis].iter().filter(|&&reach| distance > reach).count()
                };
                case.axes().any(|axis| misses(axis) > usize::from(case.half_tomo))
            };
            if outside {
                return fill.into();
            }
        }
        let contribution = |((row, axis), (sin, cos)): ((&Vec<f64>, f64), &(f64, f64))| {
            let at = (axis + x * cos - y * sin - self.first_column) * self.samples_per_column;
            let sample =
                |bin: f64| if bin < 0.0 { 0.0 } else { row.get(bin as usize).copied().unwrap_or(0.0) };
            if self.samples_per_column > 1.0 {
                // Lagrange's cubic is as good as exact on rows that are resampled so finely.
                let nodes = [-1.0, 0.0, 1.0, 2.0].map(|offset| at.floor() + offset);
                let weight = |node: f64| {
                    nodes
                        .iter()
                        .filter(|&&other| other != node)
                        .map(|other| (at - other) / (node - other))
                        .product::<f64>()
                };
                return nodes.iter().map(|&node| sample(node) * weight(node)).sum();
            }
            sample(at.floor()) * (at.floor() + 1.0 - at) + sample(at.floor() + 1.0) * (at - at.floor())
        };
        self.rows.iter().zip(case.axes()).zip(&self.directions).map(contribution).sum()
    }

    /// Every `step`th pixel of every `step`th row.
    pub fn lattice(&self, step: usize) -> Array2<f64> {
        let mut pixels = Array2::zeros(self.region.clone().map(|range| range.len().div_ceil(step)));
        ndarray::Zip::indexed(&mut pixels)
            .par_for_each(|(row, column), pixel| *pixel = self.pixel(row * step, column * step));
        pixels
    }

    /// What a pixel would typically hold if the views added up at random. Rounding errors are
    /// relative to this even where the true values are near zero.
    pub fn incoherent_level(&self) -> f64 {
        self.rows
            .iter()
            .map(|row| row.iter().map(|sample| sample * sample).sum::<f64>() / row.len() as f64)
            .sum::<f64>()
            .sqrt()
    }
}
