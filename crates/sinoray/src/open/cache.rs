//! What an open scan keeps between calls. How the scan is read is fixed, so no key needs to say that.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use ndarray::Array2;
use sinoray_core::sync::lock;
use sinoray_io::Sinograms;

use super::OpenScan;
use super::pictures::Loaded;
use super::setup::Setup;
use crate::engine::SpareTransfers;
use crate::estimates::{Estimates, FoundCenter, Memo};
use crate::recipe::{AlignRecipe, PrepareRecipe, Recipe, Running};
use crate::{Correction, Noise, Plan, Resources, Result};

#[derive(Clone)]
pub(super) enum Item {
    /// Detector rows of a compressed scan, in order.
    Unpacked {
        rows: Arc<[usize]>,
        sinograms: Sinograms,
    },
    /// The correction that only normalises these detector rows, with their flats and darks.
    Normalising {
        rows: Arc<[usize]>,
        correction: Correction,
    },
    Corrected {
        prepare: PrepareRecipe,
        slice: usize,
        sinogram: Arc<Array2<f32>>,
    },
}

struct KeptPlan {
    recipe: Recipe,
    running: Running,
    center: f64,
    plan: Arc<Plan>,
}

impl KeptPlan {
    fn serves(&self, recipe: &Recipe, running: &Running, center: f64) -> bool {
        self.center == center && self.running == *running && self.recipe.has_plan_of(recipe)
    }
}

/// The plan on a GPU that one whole volume leaves for the next, with the budgets that it was built for.
#[derive(Default)]
pub(crate) struct SparePlan(Mutex<Option<(KeptPlan, Resources)>>);

impl SparePlan {
    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).is_none()
    }

    pub(super) fn take_or_build(
        &self,
        setup: &Setup<'_>,
        center: f64,
        resources: Resources,
        build: impl FnOnce() -> Result<Plan>,
    ) -> Result<Arc<Plan>> {
        let mut spare = lock(&self.0);
        // One that does not serve frees its memory before the new one measures what is free.
        spare.take_if(|(kept, own)| *own != resources || !kept.serves(&setup.recipe, &setup.running, center));
        if let Some((kept, _)) = &*spare {
            return Ok(Arc::clone(&kept.plan));
        }
        let plan = Arc::new(build()?);
        if plan.device().is_some() {
            let kept = KeptPlan {
                recipe: setup.recipe.clone(),
                running: setup.running.clone(),
                center,
                plan: Arc::clone(&plan),
            };
            *spare = Some((kept, resources));
        }
        Ok(plan)
    }
}

#[derive(Default)]
pub(super) struct Cache {
    pub center: Memo<Option<AlignRecipe>, FoundCenter>,
    pub estimates: Estimates,
    pub noise: Memo<PrepareRecipe, Option<Noise>>,
    pub open_beam: OnceLock<f32>,
    /// Each with its size, the one that was used longest ago first.
    items: Arc<Mutex<VecDeque<(Item, u64)>>>,
    /// Only one, since it may hold most of a GPU.
    plan: Mutex<Option<KeptPlan>>,
    pub transfers: SpareTransfers,
    pub loaded: Mutex<Option<Arc<Loaded>>>,
    /// The scan with fewer views that coarse pictures were last made of, by their coarseness.
    pub thinned: Memo<usize, Arc<OpenScan>>,
}

impl Cache {
    /// The cache of the same samples at other angles. The two share their items.
    pub fn for_other_angles(&self) -> Self {
        Self { items: Arc::clone(&self.items), open_beam: self.open_beam.clone(), ..Self::default() }
    }

    /// What `pick` makes of the first item that it accepts, which then counts as just used.
    pub fn find<R>(&self, pick: impl Fn(&Item) -> Option<R>) -> Option<R> {
        let mut items = lock(&self.items);
        let (index, found) =
            items.iter().enumerate().find_map(|(index, (item, _))| Some((index, pick(item)?)))?;
        let entry = items.remove(index).expect("it was just found");
        items.push_back(entry);
        Some(found)
    }

    /// The correction that only normalises exactly these detector rows.
    pub fn normalising(&self, wanted: &[usize]) -> Option<Correction> {
        self.find(|item| match item {
            Item::Normalising { rows, correction } if **rows == *wanted => Some(correction.clone()),
            _ => None,
        })
    }

    /// Keeps an item if it fits the budget, at the cost of older ones.
    pub fn keep(&self, item: Item, bytes: u64, budget: u64) {
        if bytes <= budget {
            self.shrink(budget - bytes);
            lock(&self.items).push_back((item, bytes));
        }
    }

    /// Drops the oldest items until the rest fit the budget, and returns their size.
    pub fn shrink(&self, budget: u64) -> u64 {
        let mut items = lock(&self.items);
        let mut held: u64 = items.iter().map(|(_, bytes)| bytes).sum();
        while held > budget {
            let (_, bytes) = items.pop_front().expect("what is held is in some item");
            held -= bytes;
        }
        held
    }

    /// The last plan if it serves, and otherwise a new one, which replaces it.
    pub fn plan(
        &self,
        recipe: &Recipe,
        running: &Running,
        center: f64,
        build: impl FnOnce() -> Result<Plan>,
    ) -> Result<Arc<Plan>> {
        if let Some(kept) = lock(&self.plan).as_ref().filter(|kept| kept.serves(recipe, running, center)) {
            return Ok(Arc::clone(&kept.plan));
        }
        // The old plan's memory is freed before the new one measures what is free.
        self.drop_plan();
        let plan = Arc::new(build()?);
        let kept =
            KeptPlan { recipe: recipe.clone(), running: running.clone(), center, plan: Arc::clone(&plan) };
        *lock(&self.plan) = Some(kept);
        Ok(plan)
    }

    /// A plan on the CPU keeps its batch's buffers, while one on a GPU holds little of the host's memory.
    pub fn drop_plan_on_cpu(&self) {
        lock(&self.plan).take_if(|kept| kept.plan.device().is_none());
    }

    pub fn drop_plan(&self) {
        *lock(&self.plan) = None;
    }
}

impl Setup<'_> {
    /// The part of the host's memory that the cache may hold.
    pub fn cache_budget(&self) -> u64 {
        self.memory / 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(cache: &Cache, row: usize, bytes: u64) {
        cache.keep(
            Item::Normalising { rows: [row].into(), correction: Correction::attenuation() },
            bytes,
            100,
        );
    }

    fn has(cache: &Cache, row: usize) -> bool {
        cache
            .find(|item| matches!(item, Item::Normalising { rows, .. } if rows[0] == row).then_some(()))
            .is_some()
    }

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let cache = Cache::default();
        keep(&cache, 0, 40);
        keep(&cache, 1, 40);
        assert!(has(&cache, 0));
        keep(&cache, 2, 40);
        keep(&cache, 3, 101);
        assert_eq!([0, 1, 2, 3].map(|row| has(&cache, row)), [true, false, true, false]);
        assert_eq!(cache.shrink(50), 40);
    }
}
