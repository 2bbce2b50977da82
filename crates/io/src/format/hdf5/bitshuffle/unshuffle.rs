//! Putting the bits of a block back into their samples.
//!
//! A shuffled block has a plane for each bit of a sample, lowest first. Bit `j` of a plane's byte `k` belongs
//! to sample `8k + j`. So this transposes bits among eight planes, and then bytes among all of them.

use bytemuck::cast;
use wide::{u8x16, u64x2};

/// So many bytes of each plane are taken at a time.
const LANES: usize = 16;

/// Both slices hold the same multiple of eight samples.
pub(super) fn unshuffle(shuffled: &[u8], sample_bytes: usize, into: &mut [u8]) {
    // With their number a constant, the planes stay in registers.
    match sample_bytes {
        1 => unshuffle_planes::<8>(shuffled, into),
        2 => unshuffle_planes::<16>(shuffled, into),
        4 => unshuffle_planes::<32>(shuffled, into),
        8 => unshuffle_planes::<64>(shuffled, into),
        _ => unreachable!("no sample type has {sample_bytes} bytes"),
    }
}

fn unshuffle_planes<const PLANES: usize>(shuffled: &[u8], into: &mut [u8]) {
    let plane_bytes = shuffled.len() / PLANES;
    let mut planes = [[0; LANES]; PLANES];
    let mut pieces = into.chunks_exact_mut(PLANES * LANES);
    for (index, piece) in (&mut pieces).enumerate() {
        for (plane, lanes) in planes.iter_mut().enumerate() {
            lanes.copy_from_slice(&shuffled[plane * plane_bytes + index * LANES..][..LANES]);
        }
        piece.copy_from_slice(bytemuck::cast_slice(&samples_of(&planes)));
    }
    // The last piece fills only some lanes. The others make samples that are dropped.
    let rest = pieces.into_remainder();
    if !rest.is_empty() {
        let used = plane_bytes % LANES;
        for (lanes, plane) in planes.iter_mut().zip(shuffled.chunks(plane_bytes)) {
            lanes[..used].copy_from_slice(&plane[plane_bytes - used..]);
        }
        rest.copy_from_slice(&bytemuck::cast_slice(&samples_of(&planes))[..used * PLANES]);
    }
}

/// The bytes of `8 · LANES` samples, in order.
#[inline(always)]
fn samples_of<const PLANES: usize>(planes: &[[u8; LANES]; PLANES]) -> [u8x16; PLANES] {
    let sample_bytes = PLANES / 8;
    // Lane `k` of row `j · sample_bytes + byte` gets that byte of sample `8k + j`.
    let mut rows = [u8x16::default(); PLANES];
    for (byte, &eight) in planes.as_chunks::<8>().0.iter().enumerate() {
        for (j, row) in transpose_bits(cast(eight)).into_iter().enumerate() {
            rows[j * sample_bytes + byte] = cast(row);
        }
    }
    // Each riffle of the two halves moves one bit of the row's number behind the lane's.
    for _ in 0..PLANES.ilog2() {
        let before = rows;
        for row in 0..PLANES / 2 {
            rows[2 * row] = before[row].interleave_low(before[row + PLANES / 2]);
            rows[2 * row + 1] = before[row].interleave_high(before[row + PLANES / 2]);
        }
    }
    rows
}

/// In each byte, bit `j` of row `i` changes places with bit `i` of row `j`.
#[inline(always)]
fn transpose_bits(mut rows: [u64x2; 8]) -> [u64x2; 8] {
    swap_corners::<4>(&mut rows, 0x0F);
    swap_corners::<2>(&mut rows, 0x33);
    swap_corners::<1>(&mut rows, 0x55);
    rows
}

/// Swaps the two corners off the diagonal in each square of twice this `SIDE`. The mask has the lower bits of those.
#[inline(always)]
fn swap_corners<const SIDE: usize>(rows: &mut [u64x2; 8], mask: u8) {
    let mask = u64x2::splat(u64::from_ne_bytes([mask; 8]));
    for row in 0..8 {
        if row & SIDE == 0 {
            let differing = ((rows[row] >> SIDE as u32) ^ rows[row + SIDE]) & mask;
            rows[row + SIDE] ^= differing;
            rows[row] ^= differing << SIDE as u32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bit_goes_to_its_sample() {
        let mut random = fastrand::Rng::with_seed(3);
        for sample_bytes in [1, 2, 4, 8] {
            for samples in [0, 8, 120, 128, 136, 4096] {
                let mut expected = vec![0u8; samples * sample_bytes];
                random.fill(&mut expected);
                let mut shuffled = vec![0; expected.len()];
                for sample in 0..samples {
                    for plane in 0..8 * sample_bytes {
                        let bit = expected[sample * sample_bytes + plane / 8] >> (plane % 8) & 1;
                        shuffled[(plane * samples + sample) / 8] |= bit << (sample % 8);
                    }
                }
                let mut made = vec![0xAA; expected.len()];
                unshuffle(&shuffled, sample_bytes, &mut made);
                assert_eq!(made, expected, "{samples} samples of {sample_bytes} bytes");
            }
        }
    }
}
