//! The slices that a report shows.

use ndarray::{Array2, Axis};

use super::Diagnosis;
use crate::open::setup::Setup;
use crate::open::{center, slices};
use crate::options::{Options, Section};
use crate::quality::Halves;
use crate::recipe::Rays;
use crate::watcher::Watcher;
use crate::{Method, Result};

pub(super) struct Proof {
    /// The detector row of the slices.
    pub row: usize,
    /// With the options as they were given, and as they are mended.
    pub before: Array2<f32>,
    pub after: Array2<f32>,
    /// Of the mended slice.
    pub unit: crate::Unit,
    pub halves: Halves,
}

impl Proof {
    pub fn make(
        setup: &Setup<'_>,
        settled: &Options,
        diagnosis: &Diagnosis,
        watcher: &mut Watcher<'_>,
    ) -> Result<Self> {
        let row = if settled.rows.is_some() || settled.lamino.is_some() {
            setup.middle_row()
        } else {
            (diagnosis.rows[0] + diagnosis.rows[1]) / 2
        };
        let of_one_slice = |options: &Options| {
            let mut options = options.only(|flag| {
                flag.section != Section::Output && !["shard", "strict"].contains(&flag.name.as_str())
            });
            // Even against odd views measures noise only for a method that is linear.
            if options.method.is_some_and(Method::is_iterative) {
                options = options.with("method", "fbp").expect("that is a method");
            }
            // Another angle would give the row another height.
            options.depth =
                matches!(setup.recipe.beam.rays, Rays::Inclined { .. }).then(|| setup.recipe.depth());
            options.rows = Some((row..row + 1).into());
            options
        };
        let workplace = std::env::temp_dir();
        // Whatever there is to say is among the findings.
        let watcher = &mut watcher.silent();
        let (after, unit, halves) =
            setup.open.run(&of_one_slice(&diagnosis.mended), watcher, |setup, watcher| {
                let (plan, [after, half_difference]) =
                    slices::with_halves(setup, center::given_or_found(setup, watcher)?, &workplace, watcher)?;
                let halves = Halves::compare(after.view(), half_difference.view());
                Ok((after, plan.geometry().unit(), halves))
            })?;
        let before = if diagnosis.findings.iter().all(|finding| finding.value.is_none()) {
            after.clone()
        } else {
            setup.open.slices(&of_one_slice(settled), watcher)?.index_axis_move(Axis(0), 0)
        };
        Ok(Self { row, before, after, unit, halves })
    }
}
