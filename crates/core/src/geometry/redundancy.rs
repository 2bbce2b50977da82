//! How much each ray counts in a beam that spreads, where a line is met once or twice in a turn.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI, TAU};

use super::Wedge;
use super::view_weights::{Coverage, by_coverage};

/// A short scan may lack this much of its arc without a word, in radians. Scanners round their arcs.
const SLACK: f64 = PI / 180.0;
/// Views count less and less over this angle before one of several gaps.
const TAPER: f64 = 20.0 * PI / 180.0;

/// The rays of one view, seen along the axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fan {
    /// From the source to the axis.
    pub distance: f64,
    /// The ray to column 0, as its parts along `t` and towards the axis, and their change with each column.
    pub first_ray: [f64; 2],
    pub step: [f64; 2],
}

impl Fan {
    /// On a flat detector that faces the source, with the axis at this column.
    pub fn about(axis: f64, distance: f64) -> Self {
        Self { distance, first_ray: [-axis, distance], step: [1.0, 0.0] }
    }

    /// The angle γ of a column's ray. Its line is met again `π + 2γ` later.
    pub fn angle(&self, column: f64) -> f64 {
        let [beside, ahead] = [0, 1].map(|part| self.first_ray[part] + column * self.step[part]);
        -beside.atan2(ahead)
    }

    /// The angles from the axis to the detector's two edges, positive where the axis lies between them.
    pub fn half_angles(&self, columns: usize) -> [f64; 2] {
        let sign = self.step[0].signum();
        [sign * self.angle(-0.5), -sign * self.angle(columns as f64 - 0.5)]
    }
}

/// The gaps in a turn, in their order. There is at least one.
pub(super) struct Gaps(Vec<Wedge>);

impl Gaps {
    /// The share of its line that a ray of angle γ in the view at `angle` stands for.
    pub fn weight(&self, angle: f64, gamma: f64) -> f64 {
        if let [gap] = self.0[..] {
            return ShortScan { first: gap.start + gap.width, arc: TAU - gap.width }.weight(angle, gamma);
        }
        // As in Noo, Defrise, Clackdoyle and Kudo, Phys. Med. Biol. 47, 2002.
        let other = self.trust(angle + PI + 2.0 * gamma);
        if other == 0.0 {
            return 1.0;
        }
        let own = self.trust(angle);
        own / (own + other)
    }

    /// 0 within a gap, rising smoothly to 1 away from them.
    fn trust(&self, angle: f64) -> f64 {
        let Self(gaps) = self;
        let angle = angle.rem_euclid(TAU);
        let next = gaps.partition_point(|gap| gap.start < angle);
        let before = gaps[(next + gaps.len() - 1) % gaps.len()];
        let since = (angle - before.start).rem_euclid(TAU) - before.width;
        let until = (gaps[next % gaps.len()].start - angle).rem_euclid(TAU);
        let rise = |distance: f64| (FRAC_PI_2 * (distance / TAPER).clamp(0.0, 1.0)).sin().powi(2);
        rise(since) * rise(until)
    }

    /// The directions whose lines are met from neither end.
    fn missing(&self, half_angle: f64) -> impl Iterator<Item = Wedge> {
        let middle = |gap: &Wedge| gap.start + gap.width / 2.0;
        self.0.iter().enumerate().map(move |(index, gap)| {
            let overlap = |other: &Wedge| {
                let from_opposite = ((middle(other) - middle(gap)).rem_euclid(TAU) - PI).abs();
                let shared = (gap.width + other.width) / 2.0 + 2.0 * half_angle - from_opposite;
                shared.min(other.width + 4.0 * half_angle)
            };
            let widest = self.0[index..].iter().map(overlap).fold(0.0, f64::max);
            Wedge { start: gap.start, width: widest.min(gap.width) }
        })
    }
}

/// The directions of a scan with one gap.
struct ShortScan {
    first: f64,
    arc: f64,
}

impl ShortScan {
    /// Parker's weight (Med. Phys. 9, 1982), for a ray of angle γ in the view at `angle`.
    fn weight(&self, angle: f64, gamma: f64) -> f64 {
        // Rounding must not put the first view at the end of the turn.
        let spare = (TAU - self.arc) / 2.0;
        let turned = ((angle - self.first + spare).rem_euclid(TAU) - spare).clamp(0.0, self.arc);
        let delta = (self.arc - PI) / 2.0;
        let rise = |along: f64, half_width: f64| (FRAC_PI_4 * along / half_width).sin().powi(2);
        if turned < 2.0 * (delta - gamma) {
            rise(turned, delta - gamma)
        } else if turned > PI - 2.0 * gamma {
            rise(self.arc - turned, delta + gamma)
        } else {
            1.0
        }
    }
}

/// The views' weights and what they miss. If they leave gaps in the turn, their rays need the gaps' weights too.
pub(super) fn of_fans(angles: &[f64], half_angle: f64) -> (Coverage, Option<Gaps>) {
    let coverage = by_coverage(angles, TAU);
    if coverage.wedges.is_empty() {
        return (coverage.scaled(0.5), None);
    }
    let arc = TAU - coverage.wedges.iter().map(|gap| gap.width).sum::<f64>();
    let slack = SLACK.max(arc / angles.len() as f64);
    let gaps = Gaps(coverage.wedges);
    let wedges = gaps.missing(half_angle).filter(|wedge| wedge.width > slack).collect();
    (Coverage { wedges, ..coverage }, Some(gaps))
}

/// In laminography opposite views differ, so a turn with gaps is incomplete. They then stand in for each other
/// as well as they can.
pub(super) fn of_inclined(angles: &[f64], inclination: f64) -> Coverage {
    let of_turn = by_coverage(angles, TAU);
    if of_turn.wedges.is_empty() {
        return of_turn.scaled(0.5 * inclination.cos());
    }
    Coverage { wedges: of_turn.wedges, ..by_coverage(angles, PI) }.scaled(inclination.cos())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_miss_lines_only_where_they_face_each_other() {
        let without = |gaps: [std::ops::Range<i32>; 2]| {
            let kept = (0..360).filter(|degree| !gaps.iter().any(|gap| gap.contains(degree)));
            of_fans(&Vec::from_iter(kept.map(|degree| f64::from(degree).to_radians())), 0.1).0.wedges
        };
        assert_eq!(without([80..90, 200..210]), []);
        let [wedge] = without([80..90, 260..270])[..] else { panic!("one pair of gaps is one wedge") };
        assert!(
            (wedge.start.to_degrees() - 79.0).abs() < 1e-9 && (wedge.width.to_degrees() - 11.0).abs() < 1e-9
        );
    }

    #[test]
    fn the_two_meetings_with_a_line_weigh_one_together() {
        for arc in [170f64, 200.0, 250.0, 350.0].map(f64::to_radians) {
            let scan = ShortScan { first: 5.0, arc };
            for (step, gamma) in (0..=40).flat_map(|step| [-0.3, -0.1, 0.0, 0.2].map(|gamma| (step, gamma))) {
                let turned = arc * (f64::from(step) + 0.3) / 41.0;
                let again = (turned + PI + 2.0 * gamma).rem_euclid(TAU);
                let other = if again <= arc { scan.weight(5.0 + again, -gamma) } else { 0.0 };
                assert!((scan.weight(5.0 + turned, gamma) + other - 1.0).abs() < 1e-9);
            }
        }
    }
}
