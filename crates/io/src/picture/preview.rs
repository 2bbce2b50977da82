//! One slice in grey levels.

use std::path::Path;

use ndarray::{Array2, ArrayView2};
use sinoray_core::{Error, Result};

use crate::disk;

/// The values below which these fractions of the finite values lie; `None` if there are none.
pub fn percentiles<const N: usize>(
    values: impl IntoIterator<Item = f32>,
    fractions: [f64; N],
) -> Option<[f32; N]> {
    let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
    let last = values.len().checked_sub(1)?;
    Some(fractions.map(|fraction| {
        let rank = (fraction.clamp(0.0, 1.0) * last as f64).round() as usize;
        let (_, value, _) = values.select_nth_unstable_by(rank, f32::total_cmp);
        *value
    }))
}

/// Writes a slice as an 8-bit PNG, black at its 0.5th percentile and white at its 99.5th.
pub fn write_preview(path: &Path, slice: ArrayView2<'_, f32>) -> Result<()> {
    let window = display_window(slice.iter().copied());
    write_png(path, &grey_levels(slice, window))
}

/// A slice as an 8-bit PNG, from black to white across a window.
pub fn png_bytes(slice: ArrayView2<'_, f32>, window: [f32; 2]) -> Result<Vec<u8>> {
    encode_png(&grey_levels(slice, window)).map_err(Error::external)
}

/// The values that are shown as black and white. A picture that is nearly all of one value gets
/// its whole range.
pub fn display_window(values: impl Iterator<Item = f32> + Clone) -> [f32; 2] {
    let between = |fractions| percentiles(values.clone(), fractions).filter(|[low, high]| low < high);
    between([0.005, 0.995]).or_else(|| between([0.0, 1.0])).unwrap_or([0.0, 1.0])
}

pub(super) fn grey_levels(slice: ArrayView2<'_, f32>, [low, high]: [f32; 2]) -> Array2<u8> {
    slice.mapv(|value| (255.0 * (value - low) / (high - low)).round() as u8)
}

pub(super) fn write_png(path: &Path, picture: &Array2<u8>) -> Result<()> {
    let bytes = encode_png(picture).map_err(|error| Error::file(path, error))?;
    std::fs::create_dir_all(disk::folder_of(path)).map_err(|error| Error::io(path, error))?;
    disk::write_whole(path, &bytes)
}

fn encode_png(picture: &Array2<u8>) -> Result<Vec<u8>, png::EncodingError> {
    let pixels: Vec<u8> = picture.iter().copied().collect();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, picture.ncols() as u32, picture.nrows() as u32);
    encoder.set_color(png::ColorType::Grayscale);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(bytes)
}
