//! What shows only in unbinned pixels: stripes, spots and noise. It rests on a few rows of some views.

use ndarray::{Array1, Array2, Array3, ArrayView2, ArrayView3, Axis, s};
use rayon::prelude::*;
use sinoray_core::Result;

use crate::Domain;
use crate::projections::Projections;
use crate::statistics::{median, noise_of, quantile, spread};
use crate::survey::{remove_spots, running_median};

/// So many bands of three rows are read, in at most so many views.
const BANDS: usize = 3;
const VIEWS: usize = 96;
/// A stripe is this strong at least, and this many times what the flats' noise leaves in every column.
const LEAST_STRIPE: f32 = 0.012;
const STRIPE_SIGNIFICANCE: f32 = 5.0;
/// Rings are named from this share of the columns on.
const STRIPED_SHARE: f64 = 0.004;
/// A stripe that is this strong for a part of the scan is a pixel that fails, and no grain that lingers.
const FAILING: f32 = 0.3;
/// Every column has a stripe if the mean of all views is this rough, and this many times as rough as one view's
/// own noise. The noise of four or more flats stays below that.
const LEAST_ROUGHNESS: f32 = 0.002;
const ROUGHER: f32 = 0.7;
/// The threshold for outliers is this many times what one pixel in 500 lies below its neighbours.
const THRESHOLD_FACTOR: f32 = 1.6;
const LEAST_THRESHOLD: f32 = 0.01;
/// A spot is at least this much brighter than its neighbours, in transmission.
const LEAST_SPOT: f32 = 0.15;
const LEAST_SPOTS: usize = 6;

#[derive(Clone, Copy, Debug)]
pub struct Stripes {
    /// The share of the columns that have one, and their usual size as a line integral.
    pub share: f64,
    pub size: f64,
    /// Whether they keep their size through the scan.
    pub are_constant: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Spots {
    /// Of all samples.
    pub share: f64,
    pub count: usize,
}

pub struct Pixels {
    pub stripes: Option<Stripes>,
    pub spots: Option<Spots>,
    /// The noise of the line integrals where the sample is darkest.
    pub noise: f64,
}

/// Bands of up to three rows, as `rows × views × columns` each.
struct Bands {
    bands: Vec<Array3<f32>>,
    /// The detector row of each of their rows.
    rows: Vec<usize>,
}

impl Bands {
    /// They are spread between two rows.
    fn read(scan: &dyn Projections, [first, last]: [usize; 2], views: &[usize]) -> Result<Self> {
        let height = last + 1 - first;
        let thickness = height.min(3);
        let count = BANDS.min(height / thickness);
        let top = |band: usize| first + ((2 * band + 1) * height - count * thickness) / (2 * count);
        let rows: Vec<usize> = (0..count).flat_map(|band| top(band)..top(band) + thickness).collect();
        let views: Vec<usize> = views.iter().copied().step_by(views.len().div_ceil(VIEWS)).collect();
        let all = scan.read(&rows, 1, &views)?;
        Ok(Self {
            bands: all.axis_chunks_iter(Axis(0), thickness).map(|band| band.to_owned()).collect(),
            rows,
        })
    }
}

/// `axis_at` gives the axis's column in a row.
pub(super) fn examine(
    scan: &dyn Projections,
    rows: [usize; 2],
    views: &[usize],
    axis_at: impl Fn(usize) -> f64,
) -> Result<Pixels> {
    let next = Bands::read(scan, rows, &views[1..])?.bands;
    let Bands { bands, rows } = Bands::read(scan, rows, &views[..views.len() - 1])?;
    let axes: Vec<f64> = rows.into_iter().map(axis_at).collect();
    let mut sinograms: Vec<Array2<f32>> =
        bands.iter().flat_map(|band| band.outer_iter().map(|sinogram| sinogram.to_owned())).collect();
    for mut line in sinograms.iter_mut().flat_map(|sinogram| sinogram.rows_mut()) {
        remove_spots(line.as_slice_mut().expect("a reader's rows are contiguous"));
    }
    let noise = sinograms.iter().map(|sinogram| dark_noise(sinogram.view()));
    Ok(Pixels {
        stripes: stripes(&sinograms, &axes).or_else(|| roughness(&sinograms)),
        spots: spots(&excesses(&bands, Domain::Transmission), &flashes(&bands, &next)),
        noise: median(noise).unwrap_or(0.0).into(),
    })
}

/// A threshold for the outlier filter that noise and fine detail stay below. Those darken a pixel as often as they
/// brighten it, and spots only brighten.
pub fn outlier_threshold(scan: &dyn Projections, domain: Domain) -> Result<f64> {
    let [rows, views, _] = scan.shape();
    Ok(threshold(&excesses(&Bands::read(scan, [0, rows - 1], &Vec::from_iter(0..views))?.bands, domain)))
}

fn threshold(excesses: &[f32]) -> f64 {
    let darkest = -quantile(excesses.iter().copied(), 0.002).unwrap_or(0.0);
    let threshold = (THRESHOLD_FACTOR * darkest).max(LEAST_THRESHOLD);
    (f64::from(threshold) * 1e3).ceil() / 1e3
}

/// How much brighter each pixel of the bands' middle rows is than the median of those around it, beyond what
/// it always does.
fn excesses(bands: &[Array3<f32>], domain: Domain) -> Vec<f32> {
    let brightness =
        |integral: f32| if domain == Domain::Transmission { (-integral).exp() } else { -integral };
    let of_band = |band: ArrayView3<'_, f32>| {
        let (rows, views, columns) = band.dim();
        let mut excesses = Array2::from_shape_fn((views, columns), |(view, column)| {
            let mut around: [f32; 9] = std::array::from_fn(|place| {
                let row = (rows / 2 + place / 3).saturating_sub(1).min(rows - 1);
                band[[row, view, (column + place % 3).saturating_sub(1).min(columns - 1)]]
            });
            let (_, median, _) = around.select_nth_unstable_by(4, f32::total_cmp);
            brightness(band[[rows / 2, view, column]]) - brightness(*median)
        });
        for mut column in excesses.columns_mut() {
            let lasting = median(column.iter().copied()).unwrap_or(0.0);
            column -= lasting;
        }
        excesses
    };
    bands.par_iter().flat_map_iter(|band| of_band(band.view())).collect()
}

/// How much more the same pixels transmit than any beside them in the next view. A gap between grains is as
/// bright there.
fn flashes(bands: &[Array3<f32>], next: &[Array3<f32>]) -> Vec<f32> {
    let of_band = |(band, next): (&Array3<f32>, &Array3<f32>)| {
        let (rows, views, columns) = band.dim();
        Array2::from_shape_fn((views, columns), |(view, column)| {
            let beside = next.slice(s![rows / 2, view, column.saturating_sub(2)..columns.min(column + 3)]);
            (-band[[rows / 2, view, column]]).exp() - (-beside.fold(f32::MAX, |a, &b| a.min(b))).exp()
        })
    };
    bands.iter().zip(next).flat_map(of_band).collect()
}

fn spots(excesses: &[f32], flashes: &[f32]) -> Option<Spots> {
    let least = LEAST_SPOT.max(1.5 * threshold(excesses) as f32);
    let count = excesses.iter().zip(flashes).filter(|&(&excess, &flash)| excess.min(flash) > least).count();
    (count >= LEAST_SPOTS).then_some(Spots { share: count as f64 / excesses.len() as f64, count })
}

/// From second differences along the rows without their stripes, among the tenth of the samples that attenuate most.
fn dark_noise(sinogram: ArrayView2<'_, f32>) -> f32 {
    let mean = sinogram.mean_axis(Axis(0)).expect("there are views");
    let sinogram = &sinogram - &(&mean - running_median(mean.view()));
    // The level is taken from other samples than the difference, so that noise does not choose them.
    let windows =
        || sinogram.rows().into_iter().flat_map(|line| line.to_slice().unwrap_or_default().windows(5));
    let level = |five: &[f32]| five[0] + five[4];
    let dark = quantile(windows().map(level), 0.9).unwrap_or(0.0);
    spread(windows().filter(|five| level(five) >= dark).map(|five| five[1] - 2.0 * five[2] + five[3]))
        / 6f32.sqrt()
}

fn stripes(sinograms: &[Array2<f32>], axes: &[f64]) -> Option<Stripes> {
    // The least and the greatest size of each stripe, over the thirds of the scan.
    let of_row = |(sinogram, center): (&Array2<f32>, &f64)| {
        let in_views = |views: ArrayView2<'_, f32>| {
            let mean = views.mean_axis(Axis(0)).expect("there are views");
            &mean - running_median(mean.view())
        };
        let thirds: Vec<Array1<f32>> =
            sinogram.axis_chunks_iter(Axis(0), sinogram.nrows().div_ceil(3)).map(in_views).collect();
        let whole = in_views(sinogram.view());
        let noise = noise_of(sinogram.mean_axis(Axis(0)).expect("there are views").view());
        let least = LEAST_STRIPE.max(STRIPE_SIGNIFICANCE * noise);
        let mut found = Vec::new();
        for (column, &stripe) in whole.iter().enumerate().filter(|(_, stripe)| stripe.abs() > least) {
            // A grain lingers in a column for part of the scan only, and a tube's wall is on both sides of the axis.
            let sizes = || thirds.iter().map(|third| third[column] * stripe.signum());
            let mirrored = (2.0 * center - column as f64).round() as usize;
            let opposite =
                whole.slice(s![mirrored.saturating_sub(1).min(whole.len())..whole.len().min(mirrored + 2)]);
            let is_wall = opposite.iter().any(|other| (0.4..2.5).contains(&(other / stripe)));
            let smallest = sizes().fold(f32::MAX, f32::min);
            let largest = sizes().fold(0.0, f32::max);
            if (smallest > least / 2.0 || largest > FAILING) && !is_wall {
                found.push([smallest, largest]);
            }
        }
        found
    };
    let found: Vec<[f32; 2]> = sinograms.par_iter().zip(axes).flat_map_iter(of_row).collect();
    let share = found.len() as f64 / (sinograms.len() * sinograms[0].ncols()) as f64;
    let changing = found.iter().filter(|[smallest, largest]| largest - smallest > 0.1).count();
    let size = median(found.iter().map(|[smallest, largest]| (smallest + largest) / 2.0))?;
    let has_failing = found.iter().any(|&[_, largest]| largest > FAILING);
    (share >= STRIPED_SHARE || has_failing).then_some(Stripes {
        share,
        size: size.into(),
        are_constant: 10 * changing <= found.len(),
    })
}

/// Stripes in every column, none of which stands out from the others.
fn roughness(sinograms: &[Array2<f32>]) -> Option<Stripes> {
    let of_row = |sinogram: &Array2<f32>| {
        let mean = sinogram.mean_axis(Axis(0)).expect("there are views");
        let own = sinogram.outer_iter().map(|view| noise_of((&view - &mean).view()));
        [noise_of(mean.view()), median(own).unwrap_or(0.0)]
    };
    let rows: Vec<[f32; 2]> = sinograms.iter().map(of_row).collect();
    let lasting = median(rows.iter().map(|row| row[0]))?;
    let own = median(rows.iter().map(|row| row[1]))?;
    (lasting > LEAST_ROUGHNESS.max(ROUGHER * own)).then_some(Stripes {
        share: 1.0,
        size: lasting.into(),
        are_constant: true,
    })
}
