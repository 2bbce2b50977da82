//! Which columns the sample ever covers.

use std::ops::Range;

use ndarray::{Array1, ArrayView1, ArrayView3, Axis, s};

use super::running_median;
use crate::statistics::noise_of;

/// The views are averaged in this many runs, and so are the rows.
const VIEW_RUNS: usize = 12;
const ROW_RUNS: usize = 3;
/// The sample attenuates more than air by this many times the noise, and this share of the profile's height.
const SIGNIFICANCE: f32 = 5.0;
const SHARE: f32 = 0.015;
/// A profile is binned until it is this many such steps high.
const VISIBLE: f32 = 5.0;
const BINS: [usize; 4] = [1, 2, 4, 8];
/// A side needs this share of the columns as air, and 3 at least.
const MIN_AIR: f64 = 0.02;

/// Where the sample ends, in unbinned columns.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    /// The columns of air at the left and at the right edge, or `None` where the sample reaches that edge.
    pub air: [Option<Range<usize>>; 2],
}

impl Extent {
    /// `frames` is `views × rows × columns`, in bins of `step` columns from the detector's `first_column` on.
    pub(super) fn of(frames: ArrayView3<'_, f32>, first_column: usize, step: usize) -> Self {
        let (views, rows, columns) = frames.dim();
        let needed = ((MIN_AIR * columns as f64).ceil() as usize).max(3);
        let mut profiles = Vec::new();
        for run in frames.axis_chunks_iter(Axis(0), views.div_ceil(VIEW_RUNS)) {
            let mean = run.mean_axis(Axis(0)).expect("a run has views");
            let of_rows = |band: ndarray::ArrayView2<'_, f32>| band.mean_axis(Axis(0));
            profiles.extend(mean.axis_chunks_iter(Axis(0), rows.div_ceil(ROW_RUNS)).filter_map(of_rows));
        }
        profiles
            .push(profiles.iter().fold(Array1::zeros(columns), |sum, one| sum + one) / profiles.len() as f32);
        let least_step = SHARE * profiles.iter().map(|profile| height(profile.view())).fold(0.0, f32::max);
        let seen: Vec<[Side; 2]> =
            profiles.iter().filter_map(|profile| sides_of(profile.view(), least_step)).collect();
        let [left, right] = [0, 1].map(|which| {
            let sides = || seen.iter().map(|sides| sides[which]);
            // A few grains may pass for a slope, but not in many views.
            if 3 * sides().filter(|side| side.is_slope).count() > seen.len() {
                return 0;
            }
            // A sample that is too faint to show its edges does little harm if it has none.
            sides().map(|side| side.width).min().unwrap_or(needed).min(columns / 2)
        });
        let unbinned = |bins: Range<usize>| first_column + bins.start * step..first_column + bins.end * step;
        Self {
            air: [0..left, columns - right..columns].map(|air| (air.len() >= needed).then(|| unbinned(air))),
        }
    }

    /// Whether there is air on both sides in every view.
    pub fn is_inside(&self) -> bool {
        self.air.iter().all(Option::is_some)
    }
}

fn height(profile: ArrayView1<'_, f32>) -> f32 {
    profile.fold(f32::MIN, |a, &b| a.max(b)) - profile.fold(f32::MAX, |a, &b| a.min(b))
}

/// At the left and at the right, or `None` if the sample is lost in noise however the profile is binned.
fn sides_of(profile: ArrayView1<'_, f32>, least_step: f32) -> Option<[Side; 2]> {
    let noise = noise_of(profile);
    BINS.into_iter().filter(|&bin| profile.len() >= 8 * bin).find_map(|bin| {
        let step = least_step.max(SIGNIFICANCE * noise / (bin as f32).sqrt());
        let binned = |inwards: ArrayView1<'_, f32>| {
            let means = inwards.axis_chunks_iter(Axis(0), bin).filter_map(|chunk| chunk.mean());
            running_median(Array1::from_iter(means).view())
        };
        let sides = [profile, profile.slice(s![..;-1])].map(binned);
        let air = sides[0][0].min(sides[1][0]);
        // Air may differ a little between the sides, as the beam moves.
        let side = |inwards: &Array1<f32>| {
            let Side { width, is_slope } = side_of(inwards.view(), step);
            Side { width: if inwards[0] > air + 5.0 * step { 0 } else { bin * width }, is_slope }
        };
        (height(sides[0].view()) > VISIBLE * step).then(|| sides.each_ref().map(side))
    })
}

/// One end of a profile.
#[derive(Clone, Copy)]
struct Side {
    /// The columns before it has risen by a step.
    width: usize,
    /// Whether it has been climbing all the way, as that of a sample wider than the field does.
    is_slope: bool,
}

fn side_of(inwards: ArrayView1<'_, f32>, step: f32) -> Side {
    let edge = inwards[0];
    let width = inwards.iter().position(|&value| value > edge + step).unwrap_or(inwards.len());
    let rise_at = |column: usize| inwards.get(column).map_or(0.0, |value| value - edge);
    // Air is level up to the edge, but for noise.
    let level = |columns: Range<usize>| inwards.slice(s![columns]).mean().unwrap_or(edge);
    let climb = level(width / 2..width * 5 / 6) - level(0..width / 3);
    let is_slope = climb > 0.3 * step && rise_at(2 * width) < 4.0 * step && rise_at(3 * width) > step;
    Side { width, is_slope }
}
