//! The kernel for a fan. Its lanes are slices, or there is only one. It is plain Rust, compiled for each
//! instruction set, so all give the same bits.

use sinoray_core::{FanRay, Geometry, Result};

use super::landing::{Block, SIDE, bins_from};

/// Finding a pixel's place costs more than its sums, so even a few slices are worth a stack.
pub const MIN_STACK: usize = 3;

/// The sums of a block, as `[row][column][slice]`.
pub type Sums<const LANES: usize> = [[[f32; LANES]; SIDE]; SIDE];

pub struct Fan {
    rays: Vec<FanRay>,
    /// One over the source's distance.
    nearness: f64,
    corner: [f64; 2],
}

/// Where the pixels of one row of a block land.
struct Landings {
    /// Counted from the first that the block meets.
    bins: [i32; SIDE],
    /// The weights of that bin and the next.
    weights: [[f32; SIDE]; 2],
}

impl Fan {
    pub fn of(geometry: &Geometry) -> Result<Option<Self>> {
        let of_rays =
            |(distance, rays): (f64, _)| Self { rays, nearness: distance.recip(), corner: geometry.corner() };
        Ok(geometry.fan()?.map(of_rays))
    }

    /// A pixel's bin and its magnification.
    #[inline(always)]
    fn landing(&self, ray: &FanRay, x: f64, y: f64) -> [f64; 2] {
        let magnification = 1.0 / (1.0 - self.nearness * (x * ray.sin + y * ray.cos));
        [ray.axis + (x * ray.cos - y * ray.sin) * magnification, magnification]
    }

    #[inline(always)]
    fn landings(&self, ray: &FanRay, xs: &[f64; SIDE], y: f64, first_bin: f64) -> Landings {
        let mut landings = Landings { bins: [0; SIDE], weights: [[0.0; SIDE]; 2] };
        for (column, &x) in xs.iter().enumerate() {
            let [position, magnification] = self.landing(ray, x, y);
            let position = (position - first_bin) as f32;
            // Adding 2^23 rounds to a whole number, and leaves that in the low bits.
            let rounded = (position - 0.5) + 8_388_608.0;
            let weight = (magnification * magnification) as f32;
            let right = (position - (rounded - 8_388_608.0)) * weight;
            landings.bins[column] = (rounded.to_bits() & 0x7F_FFFF) as i32;
            landings.weights[0][column] = weight - right;
            landings.weights[1][column] = right;
        }
        landings
    }
}

#[inline(always)]
pub fn add_views<const LANES: usize>(block: &Block<'_>, fan: &Fan, sums: &mut Sums<LANES>) {
    let [width, height] = block.wanted;
    // A pixel beyond the slice might lie behind the source, so the last one stands in for it.
    let xs: [f64; SIDE] = std::array::from_fn(|x| fan.corner[0] + (block.left + x.min(width - 1)) as f64);
    let y_of = |row: usize| fan.corner[1] + (block.top + row) as f64;
    let mut spare = Vec::new();
    for (ray, parallel) in fan.rays.iter().zip(block.rays) {
        let corners =
            [0, height - 1].map(|row| [xs[0], xs[SIDE - 1]].map(|x| fan.landing(ray, x, y_of(row))[0]));
        let first_bin = corners.as_flattened().iter().copied().fold(f64::MAX, f64::min).floor() - 1.0;
        let last_bin = corners.as_flattened().iter().copied().fold(f64::MIN, f64::max).ceil() + 1.0;
        if last_bin < 0.0 || first_bin >= block.columns as f64 {
            continue;
        }
        spare.resize((last_bin - first_bin) as usize + 1, [0.0; LANES]);
        let bins = bins_from(block.row::<[f32; LANES]>(parallel), first_bin as i64, &mut spare);
        for (row, sums) in sums.iter_mut().enumerate().take(height) {
            let Landings { bins: firsts, weights } = fan.landings(ray, &xs, y_of(row), first_bin);
            for (column, sum) in sums.iter_mut().enumerate().take(width) {
                let pair = &bins[firsts[column] as usize..][..2];
                let [left, right] = [weights[0][column], weights[1][column]];
                *sum = std::array::from_fn(|lane| sum[lane] + (left * pair[0][lane] + right * pair[1][lane]));
            }
        }
    }
}
