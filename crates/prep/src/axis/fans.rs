//! The axis of a fan or a cone, from a few bands of rows.

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use sinoray_core::{Result, memory};

use super::conjugates::{Turn, Without};
use super::{AxisEstimate, Peak, Search};
use crate::consistency::is_full_turn;
use crate::fit::line;
use crate::survey::{remove_dropouts, remove_spots};

/// Where the bands lie, as shares of the detector's height from the central row.
const BANDS: [f64; 7] = [0.0, -0.1, 0.1, -0.2, 0.2, -0.35, 0.35];
const MAX_BAND_ROWS: usize = 8;
/// The columns in which the whole detector is searched, and the most in which the result is refined.
const LEVELS: [usize; 3] = [128, 512, 2048];
const MAX_VIEWS: usize = 2048;
/// With less agreement than this, a band says nothing sure.
const SURE: f64 = 0.25;
/// The other sense of rotation must leave this share of the disagreement at most.
const REVERSED_LEAVES: f64 = 0.85;

struct Band {
    row: f64,
    peak: Peak,
}

/// The mean sinogram of each band of rows, the one at the central row first.
struct Bands {
    firsts: Vec<usize>,
    height: usize,
    angles: Vec<f64>,
    sinograms: Vec<Array2<f32>>,
}

impl Bands {
    fn read(search: &Search<'_>, center_row: Option<f64>, min_height: usize) -> Result<Self> {
        let [rows, views, _] = search.scan.shape();
        let middle_row = (rows - 1) as f64 / 2.0;
        let height = (rows / 64).clamp(min_height, MAX_BAND_ROWS).min(rows);
        let first_row = |share: f64| {
            let middle = center_row.unwrap_or(middle_row) + share * rows as f64;
            ((middle - (height - 1) as f64 / 2.0).round() as usize).min(rows - height)
        };
        let mut firsts = Vec::new();
        for first in BANDS.map(first_row) {
            if firsts.iter().all(|&other: &usize| other.abs_diff(first) >= height) {
                firsts.push(first);
            }
        }
        let views = Vec::from_iter((0..views).step_by(views.div_ceil(MAX_VIEWS)));
        let angles = views.iter().map(|&view| search.angles[view]).collect();
        let sinograms = read_bands(search, &firsts, height, &views)?;
        Ok(Self { firsts, height, angles, sinograms })
    }
}

/// The log-likelihood that all bands share one upright axis near `center`. A tilt that is left slants their rows too,
/// which shows in the mid-plane, where a cone's rays agree exactly.
pub(super) fn fit(search: &Search<'_>, distance: f64, center_row: Option<f64>, center: f64) -> Result<f64> {
    // Resampling would smooth the noise of a single row, and so pass for a better fit.
    let Bands { angles, sinograms, .. } = Bands::read(search, center_row, 3)?;
    let turn_of = |sinogram: &Array2<f32>| {
        let can_lose_means = is_full_turn(&angles) && changes_with_the_view(sinogram);
        let without = if can_lose_means { Without::Means } else { Without::Stripes };
        Turn::new(sinogram.view(), &angles, without).shrunk(LEVELS[2])
    };
    let turns: Vec<_> = sinograms.par_iter().map(turn_of).collect();
    let likelihood = |at: f64| turns.iter().map(|turn| -(1.002 - turn.agreement(at, distance)).ln()).sum();
    let best = Peak::near(turns[0].own_column(center), 0.25, 16, likelihood);
    Ok(likelihood(best.at))
}

pub(super) fn find(
    search: &Search<'_>,
    source_distance: f64,
    center_row: Option<f64>,
) -> Result<AxisEstimate> {
    let Bands { firsts, height, angles, sinograms } = Bands::read(search, center_row, 1)?;

    // The band nearest to the mid-plane that shows the sample decides the sense, and where the others look.
    let is_full_turn = is_full_turn(&angles);
    let can_lose_means = |band: &usize| is_full_turn && changes_with_the_view(&sinograms[*band]);
    let without_means = (0..firsts.len()).filter(can_lose_means).map(|band| (band, Without::Means));
    let mut tried = Vec::new();
    for (band, without) in without_means.chain((0..firsts.len()).map(|band| (band, Without::Stripes))) {
        search.cancel.check()?;
        let turn = Turn::new(sinograms[band].view(), &angles, without);
        let senses =
            [source_distance, -source_distance].map(|distance| everywhere(&turn, distance, is_full_turn));
        tried.push(((band, without), senses));
        if senses.iter().any(|peak| peak.score > 2.0 * SURE) {
            break;
        }
    }
    let best_of = |senses: &[Peak; 2]| senses[0].score.max(senses[1].score);
    let ((leading, without), [stated, reversed]) =
        *tried.iter().max_by(|a, b| best_of(&a.1).total_cmp(&best_of(&b.1))).expect("there is a band");
    let is_reversed =
        reversed.score > SURE && 1.001 - reversed.score < REVERSED_LEAVES * (1.0 - stated.score);
    let (distance, rough) =
        if is_reversed { (-source_distance, reversed) } else { (source_distance, stated) };

    let refine = |band: usize| -> Result<Band> {
        search.cancel.check()?;
        let row = firsts[band] as f64 + (height - 1) as f64 / 2.0;
        let turn = Turn::new(sinograms[band].view(), &angles, without);
        Ok(Band { row, peak: refined(&turn, distance, rough.at) })
    };
    let bands: Vec<_> = (0..firsts.len()).map(refine).collect::<Result<_>>()?;
    Ok(AxisEstimate {
        is_reversed,
        ..conclude(search, &bands, leading, center_row.is_none() || is_full_turn)
    })
}

/// Whether it does so by more than rounding.
fn changes_with_the_view(sinogram: &Array2<f32>) -> bool {
    sinogram.var_axis(Axis(0), 0.0).mean().unwrap_or(0.0) > 1e-6 * sinogram.var(0.0)
}

/// The mean of each band's rows, as `views × columns`.
fn read_bands(
    search: &Search<'_>,
    firsts: &[usize],
    height: usize,
    views: &[usize],
) -> Result<Vec<Array2<f32>>> {
    let columns = search.scan.shape()[2];
    let mut rows: Vec<_> = firsts.iter().flat_map(|&first| first..first + height).collect();
    rows.sort_unstable();
    let read = search.scan.reader(&rows, 1, views)?;
    let mut means = memory::zeros3::<f32>([views.len(), firsts.len(), columns])?;
    means.outer_iter_mut().into_par_iter().zip(views).try_for_each(|(mut means, &view)| -> Result<()> {
        for (row, mut line) in rows.iter().zip(read(&[view])?.rows_mut()) {
            let samples = line.as_slice_mut().expect("a reader's rows are contiguous");
            remove_dropouts(samples);
            remove_spots(samples);
            let band = firsts.iter().position(|first| (*first..first + height).contains(row));
            means
                .row_mut(band.expect("the rows are those of the bands"))
                .scaled_add(1.0 / height as f32, &line);
        }
        Ok(())
    })?;
    Ok(means.axis_iter(Axis(1)).map(|band| band.to_owned()).collect())
}

/// The best axis on the whole detector. Only a full turn can have it near an edge.
fn everywhere(turn: &Turn, distance: f64, is_full_turn: bool) -> Peak {
    let coarse = turn.shrunk(LEVELS[0]);
    let last = (coarse.columns() - 1) as f64;
    let margin = if is_full_turn { 4.0 } else { last / 4.0 };
    let trials = 0..=(2.0 * (last - 2.0 * margin)) as usize;
    let score = |step: usize| {
        let center = margin + step as f64 / 2.0;
        // A few columns may agree by chance.
        let overlap = center.min(last - center);
        coarse.agreement(center, distance) * overlap / (overlap + 4.0)
    };
    let scores: Vec<_> = trials.into_par_iter().map(score).collect();
    let at = Peak::among(margin, 0.5, &scores).at;
    let rough = Peak { at, score: coarse.agreement(at, distance) };
    // The sense shows in fine detail if the fan is narrow, and in coarse detail if there is noise.
    let finer = turn.shrunk(LEVELS[1]);
    let peak = Peak::near(finer.own_column(coarse.on_detector(rough.at)), 0.5, 16, |at| {
        finer.agreement(at, distance)
    });
    if peak.score > 2.0 * SURE {
        Peak { at: finer.on_detector(peak.at), ..peak }
    } else {
        Peak { at: coarse.on_detector(rough.at), ..rough }
    }
}

/// Goes to finer columns for as long as those show more than noise.
fn refined(turn: &Turn, distance: f64, start: f64) -> Peak {
    let mut best = Peak { at: start, score: f64::MIN };
    for columns in LEVELS {
        let level = turn.shrunk(columns);
        let peak = Peak::near(level.own_column(best.at), 0.5, 24, |at| level.agreement(at, distance));
        if peak.score < SURE && best.score > peak.score {
            break;
        }
        best = Peak { at: level.on_detector(peak.at), score: peak.score.max(best.score) };
        if level.bin == 1 {
            break;
        }
    }
    best
}

/// Beside the mid-plane, a cone's rays agree only roughly. In a full turn that favours no axis.
fn conclude(search: &Search<'_>, bands: &[Band], leading: usize, are_unbiased: bool) -> AxisEstimate {
    let middle_row = (search.scan.shape()[0] - 1) as f64 / 2.0;
    let lead = &bands[leading];
    let sure: Vec<_> = bands.iter().filter(|band| band.peak.score > SURE).collect();
    let weight = |band: &Band| band.peak.score / (1.02 - band.peak.score);
    let fitted = line(sure.iter().map(|band| (band.row - middle_row, band.peak.at, weight(band))));
    let miss =
        |band: &&Band| (band.peak.at - fitted.intercept - fitted.slope * (band.row - middle_row)).abs();
    let scatter = sure.iter().map(miss).fold(0.0, f64::max);
    let lean = fitted.slope.abs() * middle_row;
    let is_plain = are_unbiased && lean > 4.0 * scatter && lean > 0.5;
    let slope = (sure.len() >= 3 && search.tells_of(fitted.slope) && (search.seeks_tilt || is_plain))
        .then_some(fitted.slope);

    let center = match slope {
        _ if are_unbiased && sure.len() >= 3 && scatter < 0.5 => fitted.intercept,
        Some(slope) => lead.peak.at - slope * (lead.row - middle_row),
        None => lead.peak.at,
    };
    AxisEstimate {
        center,
        tilt_degrees: slope.map(|slope| slope.atan().to_degrees()),
        lamino_degrees: None,
        is_reversed: false,
        score: lead.peak.score.clamp(0.0, 1.0),
        doubt: (lead.peak.score < SURE)
            .then(|| "rays along the same lines agree poorly about any axis".into()),
    }
}
