//! The angle and the axis of laminography, from whole frames at some of the views.

use std::f64::consts::TAU;

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use sinoray_core::{Error, Result};

use super::common_lines::{Pose, Views};
use super::{AxisEstimate, Peak, Search};
use crate::survey::{remove_dropouts, remove_spots};

/// The directions that views are taken from. Each separation of a pair is a multiple of their step.
const DIRECTIONS: usize = 120;
/// The most pixels along a frame as it is read, and about as many as the whole range is searched in.
const FINE_SIDE: usize = 512;
const COARSE_SIDE: usize = 96;
const MIN_ROWS: usize = 16;
/// The angles that are searched, in degrees either way.
const WIDEST: usize = 70;
/// With a lower mean correlation than this, noise may lead.
const SURE: f64 = 0.08;
/// The optimum is flat if angles this many degrees away have this share of its score.
const BESIDE: usize = 5;
const FLAT: f64 = 0.9;

pub(super) fn find(search: &Search<'_>, degrees: Option<f64>) -> Result<AxisEstimate> {
    let [rows, _, columns] = search.scan.shape();
    if rows < MIN_ROWS {
        return Err(Error::invalid(
            "laminography whose axis is sought",
            format!("{MIN_ROWS} rows or more"),
            rows,
        ));
    }
    let thickest = rows.min(columns) / MIN_ROWS;
    let read_bin = rows.max(columns).div_ceil(FINE_SIDE).min(thickest).min(64);
    let (frames, angles) = read(search, read_bin)?;
    let coarsest = (rows.max(columns).div_ceil(COARSE_SIDE).min(thickest) / read_bin).max(1);
    let mut views = Views::new(&frames, &angles, [read_bin, coarsest], 2);
    if !views.has_pairs() {
        return Err(Error::invalid("laminography whose axis is sought", "a turn of 60° or more", "less"));
    }

    let width = views.shape()[1] as f64;
    let rough = |degrees: f64| {
        views.best_center(
            Pose { inclination: degrees.to_radians(), tilt: 0.0, center: (width - 1.0) / 2.0 },
            width / 4.0,
        )
    };
    let mut doubt = None;
    let mut is_reversed = false;
    let start = match degrees {
        // Changing the sense of rotation is the same as changing the angle's sign.
        Some(given) => {
            let [stated, reversed] = [given, -given].map(|degrees| rough(degrees).score);
            is_reversed = reversed > SURE && reversed > 1.5 * stated;
            if is_reversed { -given } else { given }
        }
        None => {
            let trial =
                |index: usize| search.cancel.check().map(|()| rough(index as f64 - WIDEST as f64).score);
            let scores: Vec<_> = (0..=2 * WIDEST).map(trial).collect::<Result<_>>()?;
            let best = Peak::among(-(WIDEST as f64), 1.0, &scores);
            doubt = doubt_of(&scores, best);
            best.at
        }
    };

    let mut pose = Pose { inclination: start.to_radians(), tilt: 0.0, center: rough(start).at };
    let mut score = f64::MIN;
    let mut bin = coarsest;
    let mut on_detector = (pose.center + 0.5) * views.bin as f64 - 0.5;
    loop {
        search.cancel.check()?;
        let start = Pose { center: (on_detector + 0.5) / views.bin as f64 - 0.5, ..pose };
        let (found, own_score) = refined(&views, start, degrees.is_none(), search.seeks_tilt);
        // Finer frames help only while they show more than noise.
        if own_score < SURE / 2.0 && own_score < score {
            break;
        }
        (pose, on_detector, score) =
            (found, (found.center + 0.5) * views.bin as f64 - 0.5, own_score.max(score));
        if bin == 1 {
            break;
        }
        bin /= 2;
        views = Views::new(&frames, &angles, [read_bin, bin], 1);
    }
    if score < SURE {
        doubt = Some("the views have too little detail in common".into());
    }
    Ok(AxisEstimate {
        center: on_detector,
        tilt_degrees: search.seeks_tilt.then(|| pose.tilt.to_degrees()),
        lamino_degrees: Some(degrees.unwrap_or(pose.inclination.to_degrees())),
        is_reversed,
        score: score.clamp(0.0, 1.0),
        doubt,
    })
}

/// Binned frames at evenly spread directions, with their angles. Their mean is taken out. That is what is fixed to
/// the detector, and a sample that looks alike from all sides, so the rest is still a true scan.
fn read(search: &Search<'_>, bin: usize) -> Result<(Vec<Array2<f32>>, Vec<f64>)> {
    let [rows, all_views, columns] = search.scan.shape();
    let nearest = |direction: usize| {
        let wanted = search.angles[0] + TAU * direction as f64 / DIRECTIONS as f64;
        let miss = |view: usize| 1.0 - (search.angles[view] - wanted).cos();
        (0..all_views).min_by(|&a, &b| miss(a).total_cmp(&miss(b))).expect("there are views")
    };
    let mut views: Vec<_> = (0..DIRECTIONS).map(nearest).collect();
    views.sort_unstable();
    views.dedup();
    // Each frame is held as it is read, and twice as it is compared.
    search.scan.check_room((3 * size_of::<f32>() * views.len() * (rows / bin) * (columns / bin)) as u64)?;
    let reader = search.scan.reader(&Vec::from_iter(0..rows / bin * bin), bin, &views)?;
    let frame = |&view: &usize| {
        let mut frame = reader(&[view])?.remove_axis(Axis(1));
        for mut line in frame.rows_mut() {
            let samples = line.as_slice_mut().expect("a reader's rows are contiguous");
            remove_dropouts(samples);
            remove_spots(samples);
        }
        Ok(frame)
    };
    let mut frames: Vec<_> = views.par_iter().map(frame).collect::<Result<_>>()?;
    let mean =
        frames.iter().fold(Array2::zeros(frames[0].dim()), |sum, frame| sum + frame) / frames.len() as f32;
    frames.par_iter_mut().for_each(|frame| *frame -= &mean);
    Ok((frames, views.iter().map(|&view| search.angles[view]).collect()))
}

/// `scores` are those of each whole degree.
fn doubt_of(scores: &[f64], best: Peak) -> Option<String> {
    if best.at.abs() > WIDEST as f64 - 1.0 {
        return Some(format!("the best angle is at the edge of the search, which ends at ±{WIDEST}°"));
    }
    let index = (best.at + WIDEST as f64).round() as usize;
    let others = (0..scores.len()).filter(|other| other.abs_diff(index) >= BESIDE);
    let rival = others.map(|other| scores[other]).fold(f64::MIN, f64::max);
    (rival > FLAT * best.score)
        .then(|| format!("the optimum is flat: angles {BESIDE}° away or more fit about as well"))
}

/// Improves each part of a pose that is sought, and returns its score.
fn refined(views: &Views, mut pose: Pose, seeks_angle: bool, seeks_tilt: bool) -> (Pose, f64) {
    const REACH: f64 = 3.0;
    // This turn moves the end of a frame by half a pixel.
    let step = 1.0 / views.shape()[0].max(views.shape()[1]) as f64;
    if seeks_tilt {
        pose.tilt =
            Peak::near(pose.tilt, step, 12, |tilt| views.best_center(Pose { tilt, ..pose }, REACH).score).at;
    }
    if seeks_angle {
        let score = |inclination| views.best_center(Pose { inclination, ..pose }, REACH).score;
        pose.inclination = Peak::near(pose.inclination, step / pose.inclination.cos(), 12, score).at;
    }
    let center = views.best_center(pose, REACH);
    (Pose { center: center.at, ..pose }, center.score)
}
