use std::ops::Range;

use sinoray_core::limits::{MAX_SLICE_SIDE, check_count};
use sinoray_io::Selection;

use super::{Record, for_option};
use crate::options::Options;
use crate::{Error, GeometryBuilder, Result};

/// The pixels of each slice.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GridRecipe {
    /// `None` for the field of view.
    pub size: Option<usize>,
    /// Columns and rows.
    roi: Option<[Selection; 2]>,
    clip_circle: bool,
    /// As bits, so that NaN equals itself.
    fill: u32,
}

impl GridRecipe {
    pub fn resolve(options: &Options) -> Result<Self> {
        if let Some(size) = options.size {
            check_count("rows of a slice", size, MAX_SLICE_SIDE).map_err(for_option("size"))?;
        }
        Ok(Self {
            size: options.size,
            roi: options.roi,
            clip_circle: options.clip_circle == Some(true),
            fill: options.fill.unwrap_or(0.0).to_bits(),
        })
    }

    pub fn record(&self, record: &mut Record) {
        let Self { size, roi, clip_circle, fill } = self;
        record.set("size", *size);
        record.set("roi", roi.map(|[x, y]| format!("{x},{y}")));
        record.set("clip_circle", *clip_circle);
        // As text, since JSON has no NaN.
        record.set("fill", f32::from_bits(*fill).to_string());
    }

    /// The columns and the rows of the whole slice that are made, given its shape.
    pub fn region(&self, [rows, columns]: [usize; 2]) -> Result<[Range<usize>; 2]> {
        let [x, y] = self.roi.unwrap_or_default();
        Ok([pixels(x, columns)?, pixels(y, rows)?])
    }

    pub fn without_region(&self) -> Self {
        Self { roi: None, ..self.clone() }
    }

    /// Puts the grid on a scan, of which only the centre is still unchecked.
    pub fn add_to(&self, mut builder: GeometryBuilder) -> Result<GeometryBuilder> {
        if let Some(size) = self.size {
            builder = builder.slice_shape(size, size);
        }
        if self.clip_circle {
            builder = builder.clip_circle(f32::from_bits(self.fill));
        }
        let whole = builder.clone().build().map_err(for_option("center"))?;
        // A region may count from the end of a slice, so it needs the whole one first.
        let Some([x, y]) = self.roi else { return Ok(builder) };
        let [rows, columns] = whole.slice_shape();
        Ok(builder.region(pixels(y, rows)?, pixels(x, columns)?))
    }
}

fn pixels(part: Selection, side: usize) -> Result<Range<usize>> {
    let indices = part.indices(side);
    match indices.first() {
        Some(&first) => Ok(first..first + indices.len()),
        None => Err(Error::usage("roi", format!("{part} picks none of a slice's {side} pixels"))),
    }
}
