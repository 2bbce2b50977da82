//! The compiled forms of the GPU kernels, and how a stack is shared out among them.

use sinoray_core::{Geometry, Result};
use sinoray_device::{Capabilities, Ptx, StagedLayout, embed_ptx};

use crate::Kernel;

/// Sparse warpgroup products came with CUDA 12.2.
const HOPPER_DRIVER: u32 = 12_020;
/// An upper bound on the shared memory that a kernel declares beside its windows.
const TABLE_BYTES: usize = 7 << 10;

/// A kernel compiled for a number of slices. The shapes repeat the constants in `cuda/`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub kernel: Kernel,
    /// The most slices in one pass.
    pub max_slices: usize,
    /// Milliseconds on an H100 at 1800 × 2048: for a whole pass of a tensor kernel, however full,
    /// and for each slice otherwise. Only the ratios matter.
    cost: f32,
    pub(super) ptx: Ptx,
    /// Width and height of a block, in pixels.
    pub(super) block: [usize; 2],
    pub(super) threads: usize,
    /// Bins that are staged for one view, and how many views are staged at once.
    pub(super) window: usize,
    staged_views: usize,
}

/// Some slices that one variant backprojects together.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub variant: &'static Variant,
    pub slices: usize,
}

const fn planar(kernel: Kernel, cost: f32, ptx: Ptx, side: usize, threads: usize) -> Variant {
    Variant { kernel, max_slices: 32, cost, ptx, block: [side; 2], threads, window: 0, staged_views: 0 }
}

const fn tensor(max_slices: usize, cost: f32, ptx: Ptx, stages: usize) -> Variant {
    Variant {
        kernel: Kernel::Tensor,
        max_slices,
        cost,
        ptx,
        block: [32, 16],
        threads: 256,
        window: 40,
        staged_views: 8 * stages,
    }
}

const fn hopper(max_slices: usize, cost: f32, ptx: Ptx, block: [usize; 2], window: usize) -> Variant {
    Variant {
        kernel: Kernel::TensorHopper,
        max_slices,
        cost,
        ptx,
        block,
        threads: 640,
        window,
        staged_views: 32,
    }
}

pub(super) static VARIANTS: [Variant; 8] = [
    planar(Kernel::Texture, 7.5, embed_ptx!("texture"), 32, 256),
    planar(Kernel::Shared, 1.8, embed_ptx!("shared"), 64, 128),
    tensor(16, 12.0, embed_ptx!("tensor16"), 3),
    tensor(32, 16.5, embed_ptx!("tensor32"), 3),
    tensor(64, 28.0, embed_ptx!("tensor64"), 2),
    hopper(32, 15.8, embed_ptx!("hopper32"), [32, 32], 46),
    hopper(64, 19.8, embed_ptx!("hopper64"), [32, 16], 37),
    hopper(128, 30.0, embed_ptx!("hopper128"), [16, 16], 24),
];

pub(super) static FAN_VARIANTS: [Variant; 5] = [
    planar(Kernel::Shared, 2.5, embed_ptx!("fan"), 16, 256),
    Variant { window: 80, staged_views: 8, ..tensor(16, 40.0, embed_ptx!("fan_tensor16"), 0) },
    Variant { window: 80, staged_views: 8, ..tensor(64, 73.0, embed_ptx!("fan_tensor64"), 0) },
    hopper(64, 36.0, embed_ptx!("fan_hopper64"), [16, 16], 48),
    Variant { staged_views: 16, ..hopper(128, 46.0, embed_ptx!("fan_hopper128"), [16, 16], 48) },
];
/// The windows of a fan's tensor kernels hold a block that is magnified this much.
const MAX_MAGNIFICATION: f64 = 2.0;

fn why_unavailable(kernel: Kernel, card: &Capabilities) -> String {
    let (major, minor) = card.compute;
    match kernel {
        Kernel::Tensor => {
            format!("it needs compute capability 8.0 or later, and this GPU has {major}.{minor}")
        }
        Kernel::TensorHopper if card.compute == (9, 0) => "it needs driver 535 or later".into(),
        Kernel::TensorHopper => format!("it needs compute capability 9.0, and this GPU has {major}.{minor}"),
        Kernel::Texture | Kernel::Shared => "this GPU has too little shared memory".into(),
        Kernel::CpuAvx512 | Kernel::CpuAvx2 | Kernel::CpuPortable => "it runs on the CPU".into(),
    }
}

impl Variant {
    /// The variants of `kernel` that a card runs, or without one, all that are worth choosing.
    pub fn choices(card: &Capabilities, kernel: Option<Kernel>) -> Result<Vec<&'static Self>> {
        Self::among(&VARIANTS, card, kernel)
    }

    /// The same for a fan whose source is at this distance.
    pub(super) fn for_fan(
        card: &Capabilities,
        kernel: Option<Kernel>,
        geometry: &Geometry,
        distance: f64,
    ) -> Result<Vec<&'static Self>> {
        let is_narrow = distance <= MAX_MAGNIFICATION * (distance - geometry.reach(32));
        match kernel {
            Some(kernel @ Kernel::Texture) => kernel.unavailable("it takes only parallel rays"),
            Some(kernel @ (Kernel::Tensor | Kernel::TensorHopper)) if !is_narrow => {
                kernel.unavailable("the source is so near that it magnifies some pixels more than twice")
            }
            None if !is_narrow => Self::among(&FAN_VARIANTS, card, Some(Kernel::Shared)),
            _ => Self::among(&FAN_VARIANTS, card, kernel),
        }
    }

    fn among(
        all: &'static [Self],
        card: &Capabilities,
        kernel: Option<Kernel>,
    ) -> Result<Vec<&'static Self>> {
        let is_wanted = |variant: &&Self| match kernel {
            Some(kernel) => variant.kernel == kernel,
            None => variant.kernel != Kernel::Texture,
        };
        let choices: Vec<_> = all.iter().filter(is_wanted).filter(|variant| variant.runs_on(card)).collect();
        match kernel {
            Some(kernel) if choices.is_empty() => kernel.unavailable(why_unavailable(kernel, card)),
            _ => Ok(choices),
        }
    }

    fn runs_on(&self, card: &Capabilities) -> bool {
        let has_instructions = match self.kernel {
            Kernel::Tensor => card.compute >= (8, 0),
            Kernel::TensorHopper => card.compute == (9, 0) && card.driver >= HOPPER_DRIVER,
            Kernel::Texture | Kernel::Shared => true,
            Kernel::CpuAvx512 | Kernel::CpuAvx2 | Kernel::CpuPortable => false,
        };
        has_instructions && self.shared_memory() + TABLE_BYTES <= card.shared_memory
    }

    pub(super) fn shared_memory(&self) -> usize {
        match self.layout() {
            StagedLayout::Planar => 0,
            StagedLayout::Packed(max_slices) => self.staged_views * self.window * max_slices * 2 + 1024,
        }
    }

    pub fn layout(&self) -> StagedLayout {
        if self.window == 0 { StagedLayout::Planar } else { StagedLayout::Packed(self.max_slices) }
    }
}

impl Pass {
    pub fn cost(&self) -> f32 {
        match self.variant.layout() {
            StagedLayout::Planar => self.variant.cost * self.slices as f32,
            StagedLayout::Packed(_) => self.variant.cost,
        }
    }

    /// The cheapest passes over `slices`, none of more than `max_slices`, the largest first.
    pub fn cover(choices: &[&'static Variant], slices: usize, max_slices: usize) -> Vec<Self> {
        let filled = |left: usize| {
            choices
                .iter()
                .map(move |&variant| Self { variant, slices: variant.max_slices.min(max_slices).min(left) })
        };
        let cost_per_slice = |pass: &Self| pass.cost() / pass.slices as f32;
        let Some(best) = filled(max_slices).min_by(|a, b| cost_per_slice(a).total_cmp(&cost_per_slice(b)))
        else {
            return Vec::new();
        };
        // Full passes of the best variant take most slices. The rest is under two passes' worth, and is
        // searched for the cheapest cover.
        let mut passes = vec![best; (slices / best.slices).saturating_sub(1)];
        let mut left = slices - passes.len() * best.slices;
        // For each count of slices, this holds the least cost of covering them and the last pass of that
        // cover.
        let mut cheapest = vec![(0.0, best)];
        for count in 1..=left {
            // A pass has a small price of its own, which settles ties for fewer passes.
            let options =
                filled(count).map(|pass| (cheapest[count - pass.slices].0 + pass.cost() + 0.01, pass));
            let choice = options.min_by(|a, b| a.0.total_cmp(&b.0));
            cheapest.push(choice.expect("there is a variant, since one was the best"));
        }
        while left > 0 {
            let (_, pass) = cheapest[left];
            passes.push(pass);
            left -= pass.slices;
        }
        passes.sort_by_key(|pass| std::cmp::Reverse(pass.slices));
        passes
    }
}
