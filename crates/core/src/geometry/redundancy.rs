//! How much each ray counts in a beam that spreads, where a line is met once or twice in a turn.

use std::f64::consts::{FRAC_PI_4, PI, TAU};

use super::Wedge;
use super::view_weights::{Coverage, by_coverage};

/// A short scan may lack this much of its arc without a word, in radians. Scanners round their arcs.
const SLACK: f64 = PI / 180.0;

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

/// The directions of a scan that is less than a full turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct ShortScan {
    first: f64,
    arc: f64,
}

impl ShortScan {
    /// Parker's weight (Med. Phys. 9, 1982), for a ray of angle γ in the view at `angle`.
    pub fn weight(&self, angle: f64, gamma: f64) -> f64 {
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

/// The views' weights and what they miss. If they leave a gap in the turn, their rays need the short scan's weights too.
pub(super) fn of_fans(angles: &[f64], half_angle: f64) -> (Coverage, Option<ShortScan>) {
    let mut coverage = by_coverage(angles, TAU);
    let widest = (0..coverage.wedges.len()).max_by(|&a, &b| {
        let [first, second] = [a, b].map(|index| coverage.wedges[index].width);
        first.total_cmp(&second)
    });
    let Some(widest) = widest else { return (coverage.scaled(0.5), None) };
    let gap = coverage.wedges.remove(widest);
    let arc = TAU - gap.width;
    let missing = PI + 2.0 * half_angle - arc;
    if missing > SLACK.max(arc / angles.len() as f64) {
        coverage.wedges.push(Wedge { start: gap.start, width: missing });
    }
    (coverage, Some(ShortScan { first: gap.start + gap.width, arc }))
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
