//! A picture as the page gets it: the length of a JSON header in four bytes, the header, and the pixels, all little-endian.
//!
//! Pixels are 16-bit levels, which the page turns into values and then windows. They are f32 where levels would be too coarse.

use rayon::prelude::*;
use serde_json::{Value, json};
use sinoray::files::{Picture, Ruler};

/// The level of a value that is not finite.
const NO_VALUE: u16 = u16::MAX;
const TOP_LEVEL: f64 = (NO_VALUE - 1) as f64;
/// The bulk of the values must span so many levels, so that a few extreme ones do not flatten it.
const MIN_BULK_LEVELS: f64 = 2000.0;
const BULK_SAMPLES: usize = 4096;
/// The values that one thread takes at a time.
const PIECE: usize = 1 << 16;
/// Adding this to a number below 2²² leaves it rounded in the low bits of the sum, in a form that vectorises.
const ROUNDER: f32 = (3 << 22) as f32;

/// A value is `offset + step × level`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Levels {
    offset: f32,
    step: f32,
}

/// The least and the greatest finite value.
fn extremes(values: &[f32]) -> [f32; 2] {
    const LANES: usize = 16;
    let mut least = [f32::INFINITY; LANES];
    let mut greatest = [f32::NEG_INFINITY; LANES];
    let mut take = |lane: usize, value: f32| {
        least[lane] = if value < least[lane] && value > f32::NEG_INFINITY { value } else { least[lane] };
        greatest[lane] = if value > greatest[lane] && value < f32::INFINITY { value } else { greatest[lane] };
    };
    let (groups, rest) = values.as_chunks::<LANES>();
    for group in groups {
        (0..LANES).for_each(|lane| take(lane, group[lane]));
    }
    rest.iter().for_each(|&value| take(0, value));
    [least.into_iter().fold(f32::INFINITY, f32::min), greatest.into_iter().fold(f32::NEG_INFINITY, f32::max)]
}

fn choose_levels(values: &[f32]) -> Option<Levels> {
    let join = |a: [f32; 2], b: [f32; 2]| [a[0].min(b[0]), a[1].max(b[1])];
    let [least, greatest] = values.par_chunks(PIECE).map(extremes).reduce_with(join)?;
    let span = f64::from(greatest) - f64::from(least);
    // The step is odd, so that the sample does not keep to a few columns.
    let spread = values.iter().copied().step_by((values.len() / BULK_SAMPLES) | 1);
    let mut sample = Vec::from_iter(spread.filter(|value| value.is_finite()));
    sample.sort_unstable_by(f32::total_cmp);
    let bulk = f64::from(sample.get(sample.len() * 9 / 10)? - sample[sample.len() / 10]);
    if values.par_iter().all(|value| value.fract() == 0.0) {
        // Counts stay exact.
        return (span <= TOP_LEVEL).then_some(Levels { offset: least, step: 1.0 });
    }
    let step = (span / TOP_LEVEL) as f32;
    let is_fine_enough =
        step.is_normal() && span <= f64::from(f32::MAX) && bulk >= MIN_BULK_LEVELS * f64::from(step);
    is_fine_enough.then_some(Levels { offset: least, step })
}

fn ruler_json(ruler: Ruler) -> Value {
    json!({ "first": ruler.first, "step": ruler.step, "count": ruler.count })
}

/// `header` is an object with what else there is to say.
pub(crate) fn encode(picture: &Picture, mut header: Value) -> Vec<u8> {
    let values = picture.values.as_standard_layout();
    let values = values.as_slice().expect("the standard layout is contiguous");
    let levels = choose_levels(values);
    header["index"] = json!(picture.index);
    header["rulers"] = json!(picture.rulers.map(ruler_json));
    header["pixels"] = json!(picture.pixels.map(ruler_json));
    header["unit"] = json!(picture.unit);
    header["pixel_size_cm"] = json!(picture.pixel_size_cm);
    header["levels"] = json!(levels.map(|Levels { offset, step }| json!({ "offset": offset, "step": step })));
    let mut header = header.to_string().into_bytes();
    // A typed array must begin at a multiple of its element's size.
    header.resize(header.len().next_multiple_of(4), b' ');

    let start = 4 + header.len();
    let pixel_bytes = if levels.is_some() { 2 } else { 4 };
    let mut bytes = vec![0; start + pixel_bytes * values.len()];
    bytes[..4].copy_from_slice(&(header.len() as u32).to_le_bytes());
    bytes[4..start].copy_from_slice(&header);
    let pieces = bytes[start..].par_chunks_mut(pixel_bytes * PIECE).zip(values.par_chunks(PIECE));
    pieces.for_each(|(bytes, values)| match levels {
        Some(Levels { offset, step }) => {
            for (pixel, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                let level = ((value - offset) / step + ROUNDER).to_bits() as u16;
                *pixel = if value.is_finite() { level } else { NO_VALUE }.to_le_bytes();
            }
        }
        None => {
            for (pixel, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                *pixel = value.to_le_bytes();
            }
        }
    });
    bytes
}

#[cfg(test)]
mod tests {
    use sinoray::ndarray::Array2;

    use super::*;

    /// The values as the page reads them, and the step between levels.
    fn sent(values: Vec<f32>) -> (Vec<f32>, Option<f32>) {
        let count = values.len();
        let rulers = [1, 1, count].map(Ruler::counting);
        let bytes = encode(
            &Picture::new(Array2::from_shape_vec((1, count), values).unwrap(), rulers, 0, ""),
            json!({}),
        );
        let start = 4 + u32::from_le_bytes(bytes[..4].try_into().unwrap()) as usize;
        let header: Value = serde_json::from_slice(&bytes[4..start]).unwrap();
        let [Some(offset), Some(step)] = ["offset", "step"].map(|key| header["levels"][key].as_f64()) else {
            return (
                bytes[start..].as_chunks().0.iter().map(|&pixel| f32::from_le_bytes(pixel)).collect(),
                None,
            );
        };
        let value = |&pixel| match u16::from_le_bytes(pixel) {
            NO_VALUE => f32::NAN,
            level => (offset + step * f64::from(level)) as f32,
        };
        (bytes[start..].as_chunks().0.iter().map(value).collect(), Some(step as f32))
    }

    fn wave() -> Vec<f32> {
        (0..100_001).map(|index| (index as f32 * 0.37).sin() * 3.0 + 1.0).collect()
    }

    #[test]
    fn values_come_back_within_half_a_level_and_the_rest_as_nan() {
        let mut values = wave();
        values[..3].copy_from_slice(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]);
        let (read, step) = sent(values.clone());
        assert!(read[..3].iter().all(|value| value.is_nan()));
        assert!(
            read[3..]
                .iter()
                .zip(&values[3..])
                .all(|(read, value)| (read - value).abs() <= 0.51 * step.unwrap())
        );
    }

    #[test]
    fn counts_and_pictures_with_extreme_values_come_back_exactly() {
        let counts = Vec::from_iter((7..60_000).map(|count| count as f32));
        let every_count = Vec::from_iter((0..=u16::MAX).map(f32::from));
        let with_spike = [wave(), vec![1e6]].concat();
        for (values, step) in
            [(counts, Some(1.0)), (every_count, None), (with_spike, None), (vec![0.25; 9], None)]
        {
            assert_eq!(sent(values.clone()), (values, step));
        }
        assert!(sent(vec![f32::NAN; 5]).0.iter().all(|value| value.is_nan()));
    }
}
