//! The share of the integral over directions that each view stands for.

use std::f64::consts::PI;

use super::near_repeats::{self, Cluster};

/// Directions closer than this, in radians, are one direction. It allows for angles stored as f32.
const SAME_DIRECTION: f64 = 1e-6;
/// A gap is a missing wedge if it is wider than this many usual steps, and than [`MIN_WEDGE`].
const WEDGE_STEPS: f64 = 4.5;
const MIN_WEDGE: f64 = 2.0 * PI / 180.0;
/// Near repeats whose weights are within this share of their mean keep them. That adds 0.5% of noise at most.
const EVEN_ENOUGH: f64 = 0.1;

/// A range of directions without views, in radians, folded into a half turn (a full turn for half-tomo,
/// a beam that spreads, and laminography).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Wedge {
    /// The direction of the last view before the gap.
    pub start: f64,
    /// The distance to the next view.
    pub width: f64,
}

pub(super) struct Coverage {
    pub weights: Vec<f64>,
    pub wedges: Vec<Wedge>,
    /// Whether any views share a weight although their directions differ.
    pub shares_near_repeats: bool,
}

impl Coverage {
    pub fn scaled(mut self, factor: f64) -> Self {
        self.weights.iter_mut().for_each(|weight| *weight *= factor);
        self
    }
}

/// Each direction gets half the gap to either neighbour, and its views share that equally. So do the views
/// of a cluster of directions, whose outermost would otherwise take nearly all.
pub(super) fn by_coverage(angles: &[f64], period: f64) -> Coverage {
    let fold = |angle: f64| (angle + SAME_DIRECTION).rem_euclid(period) - SAME_DIRECTION;
    let mut folded: Vec<(f64, usize)> = angles.iter().map(|&angle| fold(angle)).zip(0..).collect();
    folded.sort_by(|a, b| a.0.total_cmp(&b.0));
    let directions = group_by_direction(&folded);
    let count = directions.len();
    let next = |index: usize| directions.get(index + 1).map_or(folded[0].0 + period, |views| views[0].0);
    let gaps: Vec<f64> = (0..count).map(|index| next(index) - directions[index][0].0).collect();
    let gap_before = |index: usize| gaps[(index + count - 1) % count];

    let views_of = |cluster: &Cluster| -> Vec<usize> {
        cluster.directions.iter().flat_map(|&index| directions[index]).map(|&(_, view)| view).collect()
    };
    let mut clusters = near_repeats::clusters(&gaps, |index| directions[index].len());
    clusters.retain(|cluster| {
        let mean = (cluster.span + (cluster.before + cluster.after) / 2.0) / views_of(cluster).len() as f64;
        let weight = |index: usize| (gap_before(index) + gaps[index]) / 2.0 / directions[index].len() as f64;
        cluster.directions.iter().any(|&index| (weight(index) / mean - 1.0).abs() > EVEN_ENOUGH)
    });

    let usual = usual_step(&gaps_between(&clusters, &gaps), angles, period);
    let is_wedge = |gap: f64| gap > (WEDGE_STEPS * usual).max(MIN_WEDGE);
    // A view beside a wedge must not stand for the missing directions, so its other gap counts twice.
    let share = |before: f64, after: f64| match (is_wedge(before), is_wedge(after)) {
        (false, false) => (before + after) / 2.0,
        (true, false) => after,
        (false, true) => before,
        (true, true) => usual,
    };

    let mut weights = vec![0.0; angles.len()];
    let mut wedges = Vec::new();
    for (index, views) in directions.iter().enumerate() {
        let after = gaps[index];
        for &(_, view) in *views {
            weights[view] = share(gap_before(index), after) / views.len() as f64;
        }
        if is_wedge(after) {
            wedges.push(Wedge { start: views[0].0.max(0.0), width: after });
        }
    }
    for cluster in &clusters {
        let views = views_of(cluster);
        let weight = (cluster.span + share(cluster.before, cluster.after)) / views.len() as f64;
        for view in views {
            weights[view] = weight;
        }
    }
    Coverage { weights, wedges, shares_near_repeats: !clusters.is_empty() }
}

/// The gaps that lie within no cluster.
fn gaps_between(clusters: &[Cluster], gaps: &[f64]) -> Vec<f64> {
    let mut between: Vec<_> = gaps.iter().copied().map(Some).collect();
    for cluster in clusters {
        for pair in cluster.directions.windows(2) {
            between[pair[0]] = None;
        }
    }
    between.into_iter().flatten().collect()
}

/// Splits views, which are sorted pairs of a direction and a view's number, into runs of one direction.
fn group_by_direction(sorted: &[(f64, usize)]) -> Vec<&[(f64, usize)]> {
    let mut directions = Vec::new();
    let mut rest = sorted;
    while let Some(&(first, _)) = rest.first() {
        let (same, after) = rest.split_at(rest.partition_point(|view| view.0 <= first + SAME_DIRECTION));
        directions.push(same);
        rest = after;
    }
    directions
}

/// The usual gap between directions, against which a wedge is measured.
///
/// Folding several turns gives many tiny gaps for each true step, and golden-angle or random
/// orders give uneven ones, so this is a high percentile of the gaps. Past ten turns even that is
/// tiny, and the step of the unfolded angles takes over.
fn usual_step(gaps: &[f64], angles: &[f64], period: f64) -> f64 {
    let percentile = |mut values: Vec<f64>, percent: usize| {
        let at = values.len().checked_sub(1)? * percent / 100;
        Some(*values.select_nth_unstable_by(at, f64::total_cmp).1)
    };
    let mut sorted = angles.to_vec();
    sorted.sort_by(f64::total_cmp);
    let steps =
        sorted.windows(2).map(|pair| pair[1] - pair[0]).filter(|&step| step > SAME_DIRECTION).collect();
    let unfolded = percentile(steps, 50).filter(|&step| step < period / 8.0);
    percentile(gaps.to_vec(), 90).unwrap_or(period).max(unfolded.unwrap_or(0.0))
}

/// The one weight that nabu gives to every view.
pub(super) fn nabu(angles: &[f64], half_tomo: bool) -> f64 {
    let highest = angles.iter().copied().fold(f64::MIN, f64::max);
    let lowest = angles.iter().copied().fold(f64::MAX, f64::min);
    let span = highest - lowest;
    if span == 0.0 {
        return PI / angles.len() as f64;
    }
    let half_turns = (10.0 * span / PI).round_ties_even() / 10.0;
    let step = span / (angles.len() - 1) as f64;
    if half_turns > 1.0 && !half_tomo { step / half_turns } else { step }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_degrees(degrees: impl Iterator<Item = f64>) -> (Vec<f64>, Vec<Wedge>) {
        let Coverage { weights, wedges, .. } =
            by_coverage(&degrees.map(f64::to_radians).collect::<Vec<_>>(), PI);
        (weights.into_iter().map(f64::to_degrees).collect(), wedges)
    }

    #[test]
    fn a_repeated_end_point_shares_its_weight() {
        let (weights, wedges) = in_degrees((0..=180).map(f64::from));
        assert!(wedges.is_empty());
        for (view, weight) in weights.into_iter().enumerate() {
            assert!((weight - if view % 180 == 0 { 0.5 } else { 1.0 }).abs() < 1e-9, "view {view}: {weight}");
        }
    }

    #[test]
    fn a_missing_wedge_is_reported_and_not_handed_to_its_neighbours() {
        let (weights, wedges) = in_degrees((-60..=60).map(f64::from));
        assert!(weights.iter().all(|weight| (weight - 1.0).abs() < 1e-9));
        let [wedge] = wedges[..] else { panic!("{wedges:?}") };
        assert!((wedge.start.to_degrees() - 60.0).abs() < 1e-9);
        assert!((wedge.width.to_degrees() - 60.0).abs() < 1e-9);
    }

    #[test]
    fn near_repeats_share_their_weight() {
        let noise = |view: i32| 0.002 * (1.7 * f64::from(view).powi(2)).sin();
        let turns = (0..1800).map(|view| f64::from(view) + noise(view));
        let bursts = (0..1200).map(|view| f64::from(view / 20 * 3) + noise(view));
        let limited = (0..600).map(|view| f64::from(view / 5) + noise(view));
        for ((weights, wedges), expected, missing) in
            [(in_degrees(turns), 0.1, 0), (in_degrees(bursts), 0.15, 0), (in_degrees(limited), 0.2, 1)]
        {
            assert!(weights.iter().all(|weight| (weight / expected - 1.0).abs() < 0.01), "{weights:?}");
            assert_eq!(wedges.len(), missing);
        }
        let (weights, _) = in_degrees((0..180).map(f64::from).chain([0.002, -0.004, 180.003]));
        assert!([0, 180, 181, 182].iter().all(|&view| (weights[view] - 0.25).abs() < 0.002), "{weights:?}");
    }

    #[test]
    fn other_scans_have_no_near_repeats() {
        let scattered = |view: i32| (43_758.545 * f64::from(view).sin()).rem_euclid(180.0);
        let scans: [Vec<f64>; 5] = [
            (0..=3600).map(|view| f64::from(view) * 0.1).collect(),
            (0..2500).map(|view| f64::from(view) * 111.246_117_975).collect(),
            (0..360).map(|view| f64::from(view) + 0.002 * f64::from(view).sin()).collect(),
            (0..180).map(f64::from).chain((1..200).map(|view| 40.0 + f64::from(view) * 0.01)).collect(),
            (1..100).map(scattered).collect(),
        ];
        for scan in scans {
            let angles: Vec<_> = scan.iter().map(|angle| angle.to_radians()).collect();
            assert!(!by_coverage(&angles, PI).shares_near_repeats, "{} views", scan.len());
        }
    }

    #[test]
    fn complete_scans_have_no_wedge() {
        let jitter = |view: i32| 0.01 * f64::from(view).sin();
        let scans: [Vec<f64>; 5] = [
            (0..13).map(|view| f64::from(view) * 111.246).collect(),
            (0..1500).map(|view| f64::from(view) * 6.0 + jitter(view)).collect(),
            (0..1800).filter(|view| !(900..910).contains(view)).map(|view| f64::from(view) * 0.1).collect(),
            vec![0.0, 90.0],
            vec![17.0],
        ];
        for scan in scans {
            let (weights, wedges) = in_degrees(scan.iter().copied());
            assert!(wedges.is_empty(), "{} views: {wedges:?}", scan.len());
            assert!((weights.iter().sum::<f64>() - 180.0).abs() < 1e-6);
        }
    }
}
