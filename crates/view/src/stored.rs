//! The planes of a volume on disk.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use sinoray::files::{Cut, Description, Picture, Ruler, StoredVolume, stored_description};
use sinoray::ndarray::{Array3, Axis, Slice, s};
use sinoray::{Cancel, Error, Result};
use sinoray_core::memory::{self, Bytes};
use sinoray_core::sync::lock;

/// A thread reads about this much at a time, unless more is packed together or the budget is tight.
const PIECE_BYTES: usize = 4 << 20;
/// The most neighbouring planes that are kept.
const MAX_THICKNESS: usize = 128;

/// Neighbouring planes. One column of every slice costs as much to read as many do.
struct Slab {
    /// Its slices, rows and columns in the stored array.
    extent: [Range<usize>; 3],
    values: Array3<f32>,
}

pub(crate) struct Stored {
    volume: StoredVolume,
    description: Description,
    memory: usize,
    /// The last one that was read across each axis.
    slabs: [Mutex<Option<Arc<Slab>>>; 3],
}

impl Stored {
    /// `None` unless the path is a volume that sinoray wrote. Its line integrals are a scan.
    pub fn open(input: &Path, memory: u64) -> Option<Result<Self>> {
        let description = stored_description(input).filter(|description| description.layout().is_none())?;
        let open = || {
            let volume = StoredVolume::open(input, None)?;
            if volume.shape() != description.shape {
                let cause = format!(
                    "it has the shape {:?}, but its record says {:?}",
                    volume.shape(),
                    description.shape
                );
                return Err(Error::file(input, cause));
            }
            Ok(Self { volume, description, memory: memory as usize, slabs: Default::default() })
        };
        Some(open())
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The places count voxels.
    pub fn picture(&self, cut: Cut, place: Option<f64>, time: usize, cancel: &Cancel) -> Result<Picture> {
        if !matches!(cut, Cut::Xy | Cut::Xz | Cut::Yz) {
            return Err(Error::invalid("a picture of a volume", "one of its planes", cut));
        }
        let shape = self.description.volume_shape();
        let mut rulers = shape.map(Ruler::counting);
        rulers[0].step = self.description.slice_spacing();
        let [axis, ..] = cut.axes();
        let index = rulers[axis].nearest(place);
        let first_slice = shape[0] * time.min(self.description.time_points().unwrap_or(1) - 1);
        let whole = [first_slice..first_slice + shape[0], 0..shape[1], 0..shape[2]];
        let stored_index = whole[axis].start + index;

        let extent = self.extent_about(whole, axis, stored_index)?;
        let kept = lock(&self.slabs[axis]).take().filter(|slab| slab.extent == extent);
        let slab = match kept {
            Some(slab) => slab,
            None => Arc::new(self.read(extent, cancel)?),
        };
        *lock(&self.slabs[axis]) = Some(Arc::clone(&slab));
        let values = slab.values.index_axis(Axis(axis), stored_index - slab.extent[axis].start).to_owned();
        let mut picture =
            Picture::new(values, cut.axes().map(|axis| rulers[axis]), index, &self.description.unit);
        picture.pixel_size_cm = self.description.voxel_size_cm;
        Ok(picture)
    }

    /// The slab that has a plane. Each of the three takes a sixth of the budget at most.
    fn extent_about(&self, whole: [Range<usize>; 3], axis: usize, index: usize) -> Result<[Range<usize>; 3]> {
        let plane_bytes = 4 * whole.iter().map(Range::len).product::<usize>() / whole[axis].len();
        let affordable = self.memory / 6 / plane_bytes;
        if affordable == 0 {
            let cause = format!(
                "{} is too little: give {}",
                Bytes(self.memory as u64),
                Bytes(7 * plane_bytes as u64)
            );
            return Err(Error::external(format!("--memory: {cause}")));
        }
        let [packed_slices, packed_rows] = self.volume.packed_unit();
        let thickness = [packed_slices, packed_rows, MAX_THICKNESS][axis].min(MAX_THICKNESS).min(affordable);
        let start = index / thickness * thickness;
        let mut extent = whole;
        extent[axis] = start.max(extent[axis].start)..(start + thickness).min(extent[axis].end);
        Ok(extent)
    }

    fn read(&self, extent: [Range<usize>; 3], cancel: &Cancel) -> Result<Slab> {
        let [slices, rows, columns] = extent.clone();
        let mut values = memory::zeros3([slices.len(), rows.len(), columns.len()])?;
        // A piece has whole rows, and is held as it is stored and as f32. Both lanes may be reading.
        let [packed_slices, packed_rows] = self.volume.packed_unit();
        let depth = packed_slices.min(slices.len());
        let band_bytes = 8 * depth * self.volume.shape()[2];
        let allowed_bytes = self.memory / 8;
        let height = (PIECE_BYTES / band_bytes)
            .max(1)
            .next_multiple_of(packed_rows)
            .min(allowed_bytes / band_bytes)
            .max(1);
        let together = (allowed_bytes / (height * band_bytes)).clamp(1, rayon::current_num_threads());

        let mut pieces = Vec::new();
        for (layer, part) in values.axis_chunks_iter_mut(Axis(0), depth).enumerate() {
            for (band, piece) in part.into_axis_chunks_iter_mut(Axis(1), height).enumerate() {
                pieces.push((slices.start + layer * depth, rows.start + band * height, piece));
            }
        }
        for some in pieces.chunks_mut(together) {
            cancel.check()?;
            some.par_iter_mut().try_for_each(|(slice, row, piece)| -> Result<()> {
                let (depth, height, _) = piece.dim();
                let read = self.volume.read_rows(*slice..*slice + depth, *row..*row + height)?;
                piece.assign(&read.slice(s![.., .., Slice::from(columns.clone())]));
                Ok(())
            })?;
        }
        Ok(Slab { extent, values })
    }
}
