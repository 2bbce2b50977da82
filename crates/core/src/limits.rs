//! Sizes and values beyond which input is refused.

use crate::{Error, Result};

/// The most detector columns.
pub const MAX_COLUMNS: usize = 65_536;
/// The most views.
pub const MAX_VIEWS: usize = 2_000_000;
/// The most rows or columns of a slice.
pub const MAX_SLICE_SIDE: usize = 131_072;
/// The most slices in one call.
pub const MAX_SLICES: usize = 1 << 24;
/// The most threads.
pub const MAX_THREADS: usize = 1024;
/// Iterations of an iterative method, or of the filter that imitates SIRT.
pub const MAX_ITERATIONS: usize = 10_000;
/// The largest magnitude of the centre or of an axis shift, in pixels.
pub const MAX_OFFSET: f64 = 1e6;
/// The farthest source, in pixels.
pub const MAX_SOURCE_DISTANCE: f64 = 1e12;
/// The largest magnitude of the laminography angle, in degrees.
pub const MAX_INCLINATION: f64 = 80.0;
/// The largest magnitude of a sample. Larger ones could overflow in the FFT and count as infinite.
pub const MAX_SAMPLE: f32 = 1e30;

/// Refuses a count of zero or above `limit`.
#[doc(hidden)]
pub fn check_count(what: &'static str, received: usize, limit: usize) -> Result<()> {
    match received {
        0 => Err(Error::Empty { what }),
        _ if received > limit => Err(Error::TooLarge { what, limit, received }),
        _ => Ok(()),
    }
}

/// Returns the value, unless it is outside the range.
#[doc(hidden)]
pub fn within<T: PartialOrd + std::fmt::Display>(
    what: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<T> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(Error::invalid(what, format!("from {} to {}", range.start(), range.end()), value))
    }
}

/// Refuses a pixel size, in centimetres, by which values could not be scaled in f32.
#[doc(hidden)]
pub fn check_pixel_size(size: f64) -> Result<()> {
    if (1e-12..=1e6).contains(&size) {
        return Ok(());
    }
    Err(Error::invalid("the pixel size", "between 1e-12 and 1e6 cm", size))
}

/// Refuses a shape other than the expected one.
#[doc(hidden)]
pub fn check_shape(what: &'static str, expected: &[usize], received: &[usize]) -> Result<()> {
    if expected == received {
        return Ok(());
    }
    Err(Error::Shape { what, expected: expected.to_vec(), received: received.to_vec() })
}

/// Checks that both stacks hold the same number of slices, each of the expected shape.
#[doc(hidden)]
pub fn check_stacks(
    input: &[usize],
    rows_in: [usize; 2],
    output: &[usize],
    rows_out: [usize; 2],
) -> Result<()> {
    let slices = input[0];
    check_count("slices", slices, MAX_SLICES)?;
    check_shape("the input", &[slices, rows_in[0], rows_in[1]], input)?;
    check_shape("the output", &[slices, rows_out[0], rows_out[1]], output)
}
