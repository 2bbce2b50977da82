//! Simulated scans.

mod flaws;
mod solid;

use std::path::Path;
use std::sync::Mutex;

use ndarray::{Array2, Axis, Zip};
use sinoray_core::limits::{MAX_COLUMNS, MAX_VIEWS, check_count};
use sinoray_core::memory;
use sinoray_core::sync::lock;
use sinoray_io::{Description, Destination, Existing, Format, Opened, RawScan, SideFile};

pub use self::flaws::Flaws;
use super::Watcher;
use crate::phantom::Phantom;
use crate::recipe::for_option;
use crate::{Error, Geometry, Result, Sample, even_angles};

const DARK: f32 = 100.0;
const REFERENCE_FRAMES: usize = 5;
/// The counts of a scan without noise: as many as 16 bits hold with room for an uneven beam.
const NOISELESS_COUNTS: f64 = 50_000.0;

/// A simulated scan of [`Phantom::beads`], from exact line integrals. By default the cylinder fills nine
/// tenths of the field of view and attenuates by 2 across its middle, so its density is `1 / radius` per pixel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulation {
    /// The number of views.
    pub views: usize,
    /// Detector columns.
    pub width: usize,
    /// Detector rows.
    pub rows: usize,
    /// The arc in degrees.
    pub range: f64,
    /// Whether the last view is at the end of the arc.
    pub endpoint: bool,
    /// The column of the rotation axis; the middle if `None`.
    pub center: Option<f64>,
    /// Makes the object as wide as a half-tomo scan sees.
    pub half_tomo: bool,
    /// Counts in the open beam, which sets the photon noise; no noise if `None`.
    pub photons: Option<f64>,
    /// The share of pixels whose gain differs from the flats', which gives rings.
    pub stripes: f64,
    /// The share of samples that are bright spots.
    pub spots: f64,
    /// Chooses the noise, the stripes, the spots and the jitter.
    pub seed: u64,
    /// The cylinder's width, as a share of the field of view.
    pub fill: f64,
    /// The cylinder's line integral across its middle.
    pub attenuation: f64,
    /// Makes the source of [`Flaws::source_distance`] one point for all rows.
    pub cone: bool,
    /// Inclines the beam by so many degrees, and puts a plate with grains in place of the cylinder.
    pub lamino: Option<f64>,
    /// For either, the row that the central ray meets; the middle if `None`.
    pub center_row: Option<f64>,
    /// What else is wrong with it.
    pub flaws: Flaws,
}

/// What random numbers are drawn for.
#[derive(Clone, Copy)]
enum Draw {
    Projection,
    Flat,
    Dark,
    Stripes,
    Jitter,
}

fn within(option: &str, value: f64, low: f64, high: f64) -> Result<()> {
    match (low..=high).contains(&value) {
        true => Ok(()),
        false => Err(Error::usage(option, format!("expected {low} to {high}, but it is {value}"))),
    }
}

impl Simulation {
    /// A clean half turn about the middle of the detector.
    pub fn new(views: usize, width: usize, rows: usize) -> Self {
        Self {
            views,
            width,
            rows,
            range: 180.0,
            endpoint: false,
            center: None,
            half_tomo: false,
            photons: None,
            stripes: 0.0,
            spots: 0.0,
            seed: 0,
            fill: 0.9,
            attenuation: 2.0,
            cone: false,
            lamino: None,
            center_row: None,
            flaws: Flaws::default(),
        }
    }

    /// The column of the rotation axis.
    pub fn axis(&self) -> f64 {
        self.center.unwrap_or((self.width as f64 - 1.0) / 2.0)
    }

    /// The cylinder's radius in pixels.
    pub fn radius(&self) -> f64 {
        let left = self.axis() + 0.5;
        let right = self.width as f64 - 0.5 - self.axis();
        let reach = if self.half_tomo { left.max(right) } else { left.min(right) };
        let spread =
            self.flaws.source_distance.filter(|_| self.cone).map_or(0.0, |distance| reach / distance);
        self.fill * reach / spread.hypot(1.0)
    }

    /// The cylinder's attenuation per pixel.
    pub fn density(&self) -> f64 {
        1.0 / self.free_path()
    }

    fn free_path(&self) -> f64 {
        let Some(degrees) = self.lamino else { return self.radius() * (2.0 / self.attenuation) };
        (self.thickness() / degrees.to_radians().sin().abs()).min(2.0 * self.radius()) / self.attenuation
    }

    fn check(&self) -> Result<()> {
        check_count("views", self.views, MAX_VIEWS).map_err(for_option("views"))?;
        check_count("columns", self.width, MAX_COLUMNS).map_err(for_option("width"))?;
        check_count("rows", self.rows, MAX_COLUMNS).map_err(for_option("rows"))?;
        within("range", self.range, -1e6, 1e6)?;
        within("center", self.axis(), 0.0, (self.width - 1) as f64)?;
        within("photons", self.photons.unwrap_or(NOISELESS_COUNTS), 10.0, NOISELESS_COUNTS)?;
        within("stripes", self.stripes, 0.0, 1.0)?;
        within("spots", self.spots, 0.0, 1.0)?;
        within("fill", self.fill, 0.01, 100.0)?;
        within("attenuation", self.attenuation, 1e-6, 100.0)?;
        self.check_solid()?;
        self.check_flaws()
    }

    /// Writes raw counts with flats and darks to HDF5 (Data Exchange) or a folder of TIFF files, and
    /// sinograms of line integrals to `.npy` or one TIFF file.
    pub fn write(&self, output: &Path, overwrite: bool, watcher: &mut Watcher<'_>) -> Result<()> {
        self.check()?;
        let angles = even_angles(self.views, self.range.to_radians(), self.endpoint);
        if Format::of(output)?.holds_raw_scans() {
            self.write_counts(output, overwrite, &angles, watcher)
        } else {
            self.write_sinograms(output, overwrite, angles, watcher)
        }
    }

    fn stated_angles(&self) -> Vec<f64> {
        even_angles(self.views, self.flaws.stated_range.unwrap_or(self.range).to_radians(), self.endpoint)
    }

    /// Writes the true shifts, as the option `shifts` takes them.
    pub fn write_shifts(&self, path: &Path, overwrite: bool) -> Result<()> {
        self.check()?;
        let shifts: Vec<_> = (0..self.views).map(|view| self.shift(view)).collect();
        SideFile::claim(path, overwrite, &[])?.write(&sinoray_io::text::shifts::to_text(&shifts))
    }

    fn random(&self, draw: Draw, frame: usize, row: usize) -> fastrand::Rng {
        let mut random = fastrand::Rng::with_seed(self.seed);
        fastrand::Rng::with_seed(random.u64(..) ^ ((draw as u64) << 60 | (frame as u64) << 24 | row as u64))
            .fork()
    }

    fn phantom(&self, row: usize) -> Phantom {
        Phantom::beads(self.radius(), row as f64 - (self.rows - 1) as f64 / 2.0)
    }

    /// The open beam, brightest in the middle.
    fn beam(&self, column: usize) -> f32 {
        (self.photons.unwrap_or(NOISELESS_COUNTS)
            * (1.0 - 0.8 * (column as f64 / self.width as f64 - 0.5).powi(2))) as f32
    }

    /// Turns one row of one frame from line integrals into counts above the dark.
    fn expose<'a>(
        &self,
        draw: Draw,
        frame: usize,
        row: usize,
        samples: impl IntoIterator<Item = &'a mut f32>,
    ) {
        let mut random = self.random(draw, frame, row);
        let strength = self.strength(frame);
        let mut gains = self.random(Draw::Stripes, 0, row);
        for (column, sample) in samples.into_iter().enumerate() {
            let mut counts = self.beam(column) * (-*sample / self.free_path() as f32).exp();
            if matches!(draw, Draw::Projection) {
                counts *= strength;
            }
            if matches!(draw, Draw::Projection) && self.stripes > 0.0 && gains.f64() < self.stripes {
                counts *= 1.0 + (0.02 + 0.08 * gains.f32()) * if gains.bool() { 1.0 } else { -1.0 };
            }
            if self.photons.is_some() {
                // Poisson noise is close to Gaussian at these counts.
                counts += counts.sqrt()
                    * (-2.0 * (1.0 - random.f32()).ln()).sqrt()
                    * (std::f32::consts::TAU * random.f32()).cos();
            }
            if matches!(draw, Draw::Projection) && self.spots > 0.0 && random.f64() < self.spots {
                counts += self.beam(column) * (0.5 + 4.0 * random.f32());
            }
            *sample = counts.min(self.flaws.full_scale.map_or(f32::MAX, |top| f32::from(top) - DARK));
        }
    }

    fn write_counts(
        &self,
        output: &Path,
        overwrite: bool,
        angles: &[f64],
        watcher: &mut Watcher<'_>,
    ) -> Result<()> {
        let phantoms: Vec<_> = (0..self.rows).map(|row| self.phantom(row)).collect();
        let watcher = Mutex::new(watcher);
        let frame = |draw: Draw, index: usize| -> Result<Vec<u16>> {
            lock(&watcher).cancel.check()?;
            let mut pixels = memory::zeros3([1, self.rows, self.width])?.remove_axis(Axis(0));
            Zip::indexed(pixels.rows_mut()).par_for_each(|row, mut samples| match draw {
                Draw::Projection => {
                    match self.is_aligned() {
                        true => phantoms[row].project(angles[index], self.axis(), samples.view_mut()),
                        false => self.trace(index, angles[index], row, samples.view_mut()),
                    }
                    self.expose(draw, index, row, samples);
                }
                Draw::Flat => self.expose(draw, index, row, samples),
                Draw::Dark | Draw::Stripes | Draw::Jitter => {}
            });
            if matches!(draw, Draw::Projection) {
                lock(&watcher).progress("simulating", "views", index + 1, self.views);
            }
            Ok(pixels.iter().map(|counts| u16::from_f32(counts + DARK)).collect())
        };
        let [projection, flat, dark] =
            [Draw::Projection, Draw::Flat, Draw::Dark].map(|draw| move |index| frame(draw, index));
        let frame_shape = [self.rows, self.width];
        RawScan {
            frame_shape,
            angles: &self.stated_angles(),
            references: REFERENCE_FRAMES,
            projection: &projection,
            flat: &flat,
            dark: &dark,
        }
        .write(output, overwrite)
    }

    fn write_sinograms(
        &self,
        output: &Path,
        overwrite: bool,
        angles: Vec<f64>,
        watcher: &mut Watcher<'_>,
    ) -> Result<()> {
        let geometry =
            Geometry::builder(self.views, self.width).angles(angles).center(self.axis()).build()?;
        // A sinogram that does not fit in memory is refused here, since making one would abort.
        memory::zeros::<f32>(self.views * self.width)?;
        let mut description = Description::of_sinograms(self.rows, &self.stated_angles(), self.width);
        description.parameters.insert("simulation".into(), format!("{self:?}").into());
        let existing = Existing::from_flags(false, overwrite);
        let Opened::Writer(writer) = Destination::claim(output, existing, &[])?.open(description)? else {
            return Ok(());
        };
        for row in 0..self.rows {
            watcher.cancel.check()?;
            let mut sinogram: Array2<f32> = self.phantom(row).sinogram(&geometry);
            if !self.is_aligned() {
                let angles = geometry.angles();
                Zip::indexed(sinogram.rows_mut())
                    .par_for_each(|view, samples| self.trace(view, angles[view], row, samples));
            }
            let Flaws { bad_views, decay, full_scale, .. } = &self.flaws;
            let is_steady = bad_views.is_empty() && *decay == 0.0 && full_scale.is_none();
            if self.photons.is_none() && self.stripes == 0.0 && self.spots == 0.0 && is_steady {
                sinogram /= self.free_path() as f32;
            } else {
                Zip::indexed(sinogram.rows_mut()).par_for_each(|view, mut samples| {
                    self.expose(Draw::Projection, view, row, samples.view_mut());
                    for (column, counts) in samples.indexed_iter_mut() {
                        *counts = -(counts.max(0.5) / self.beam(column)).ln();
                    }
                });
            }
            writer.write(row, 0, sinogram.as_slice().expect("a new array is contiguous"))?;
            watcher.progress("simulating", "rows", row + 1, self.rows);
        }
        writer.written_up_to(self.rows)?;
        writer.finish()
    }
}
