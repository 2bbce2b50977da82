//! Degrees or radians, judged by how far the angles reach.

use std::f64::consts::TAU;

use sinoray_core::{Remark, WarningCode};

use crate::text::units::AngleUnit;

/// A span above this is taken for degrees. It leaves room for a full turn in radians that overshoots.
const MAX_SPAN_IN_RADIANS: f64 = 1.5 * TAU;

/// The largest finite angle less the smallest, in their own unit; 0 if none is finite.
pub fn span(angles: &[f64]) -> f64 {
    let finite = angles.iter().copied().filter(|angle| angle.is_finite());
    match (finite.clone().reduce(f64::min), finite.reduce(f64::max)) {
        (Some(smallest), Some(largest)) => largest - smallest,
        _ => 0.0,
    }
}

/// The stated unit or else the likely one, and what a user should know of that.
pub(in crate::scan) fn choose_unit(span: f64, stated: Option<AngleUnit>) -> (AngleUnit, Option<Remark>) {
    let likely = if span > MAX_SPAN_IN_RADIANS { AngleUnit::Degrees } else { AngleUnit::Radians };
    match stated {
        None => {
            let text = format!(
                "the angles have no unit and span {span:.4}, so they are taken as {} (`angle_unit`)",
                likely.in_words()
            );
            (likely, Some(Remark::info(text)))
        }
        Some(stated) if stated != likely => {
            let text = format!(
                "the angles are said to be {}, but their span of {span:.4} suggests {} (`angle_unit`)",
                stated.in_words(),
                likely.in_words()
            );
            (stated, Some(Remark::warning(WarningCode::AngleUnit, text)))
        }
        Some(stated) => (stated, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_needs_no_order_and_skips_what_is_not_finite() {
        assert_eq!(span(&[3.0, f64::NAN, -2.0, f64::INFINITY, 1.0]), 5.0);
        assert_eq!(span(&[f64::NAN]), 0.0);
        assert_eq!(span(&[]), 0.0);
    }
}
