//! Joining the shards of a volume.

use std::path::{Path, PathBuf};

use sinoray_core::{Cancel, Error, Remark, Result, WarningCode};

use super::claim::{Existing, check_no_stray_parts, through_link};
use super::destination::{Destination, Opened};
use super::finished::stored_description;
use super::shards::{ShardSet, disagreement};
use crate::disk::name_is_taken;
use crate::output::{Format, LinkedShard, LinkedVolume, OpenShard, Sharding, VolumeFormat};
use crate::record::Description;

/// About so much is copied at a time.
const COPIED_BYTES: usize = 16 << 20;

/// What [`merge`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// Slices, rows and columns of the whole volume.
    pub shape: [usize; 3],
    /// How many shards made it, those without slices included.
    pub shards: usize,
    /// The folder with the shards' files.
    pub folder: PathBuf,
    /// Whether the volume still needs those files.
    pub needs_shards: bool,
    #[doc(hidden)]
    pub remarks: Vec<Remark>,
}

/// Joins the shards of `output`, or says which are missing or differ. HDF5 gets a virtual dataset,
/// `.npy`, TIFF and Zarr get a copy, and a folder is only checked. `progress` hears of copied slices.
pub fn merge(
    output: &Path,
    overwrite: bool,
    cancel: &Cancel,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Merged> {
    let driver = Format::of(output)?.driver();
    let sharding = driver.sharding();
    let output = &through_link(output);
    let set = ShardSet::find(output, driver)?;
    let merged = |needs_shards| Merged {
        shape: set.whole.shape,
        shards: set.count,
        folder: sharding.folder(output),
        needs_shards,
        remarks: Vec::from_iter(older_shards(&set)),
    };
    // A linked volume is always written again, since the shards that it names may have been renamed.
    let is_in_the_way =
        !sharding.is_in_place() && name_is_taken(output) && !sharding.is_linked_volume(output);
    if is_in_the_way && !overwrite {
        check_is_whole_volume(output, driver, &set.whole)?;
        return Ok(merged(false));
    }
    if !overwrite {
        check_no_stray_parts(output, driver)?;
    }
    match sharding {
        Sharding::InPlace => Ok(merged(true)),
        Sharding::Linked(linked) => {
            link_shards(output, linked, &set)?;
            Ok(merged(true))
        }
        Sharding::Copied(open_shard) => {
            copy_shards(output, open_shard, &set, cancel, progress)?;
            Ok(merged(false))
        }
    }
}

/// Names the shards that an earlier release made, if they are joined with later ones.
fn older_shards(set: &ShardSet) -> Option<Remark> {
    let older = set.shards.iter().filter(|shard| shard.description.has_older_numerics());
    let names: Vec<_> = older.map(|shard| format!("{}/{}", shard.part.index(), set.count)).collect();
    if names.is_empty() || names.len() == set.shards.len() {
        return None;
    }
    let text = format!(
        "an earlier release made shard {}. If the scan has samples at or below the dark, or nearly dead \
         pixels, those slices differ from the rest; make them again with `overwrite=true`, and merge again",
        names.join(", ")
    );
    Some(Remark::warning(WarningCode::OlderSlices, text))
}

/// An existing output is no fault if it already is the volume that the shards make.
fn check_is_whole_volume(output: &Path, driver: &dyn VolumeFormat, whole: &Description) -> Result<()> {
    match stored_description(output) {
        Some(stored)
            if disagreement(&stored, whole).is_none() && driver.find_loss(output, &stored).is_none() =>
        {
            Ok(())
        }
        _ => Err(Error::file(output, "it exists, and is another volume; replace it with `overwrite=true`")),
    }
}

fn claim(output: &Path, set: &ShardSet) -> Result<Destination> {
    let sharding = Format::of(output)?.driver().sharding();
    let inputs: Vec<_> = set.shards.iter().map(|shard| sharding.target(output, shard.part)).collect();
    Ok(Destination::claim(output, Existing::Overwrite, &inputs)?.not_resumable())
}

fn link_shards(output: &Path, linked: &'static dyn LinkedVolume, set: &ShardSet) -> Result<()> {
    let destination = claim(output, set)?;
    // The paths are relative, so that the volume can be moved together with its shards.
    let name = Path::new(output.file_name().expect("a path with an extension has a file name"));
    let mut shards = Vec::new();
    for shard in &set.shards {
        let path = Sharding::Linked(linked).target(name, shard.part);
        let Some(path) = path.to_str() else {
            return Err(Error::file(output, "a merged volume cannot refer to a name that is not Unicode"));
        };
        shards.push(LinkedShard { path: path.into(), slices: shard.description.shape[0] });
    }
    destination.write_at_once(|unfinished| linked.create(unfinished, &set.whole, &shards))
}

fn copy_shards(
    output: &Path,
    open_shard: OpenShard,
    set: &ShardSet,
    cancel: &Cancel,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<()> {
    let Opened::Writer(writer) = claim(output, set)?.open(set.whole.clone())? else {
        unreachable!("an output that is overwritten is never complete already");
    };
    let [slices, rows_per_slice, _] = set.whole.shape;
    let row_bytes = set.whole.row_bytes();
    let rows_per_copy = (COPIED_BYTES / row_bytes).max(1).next_multiple_of(writer.rows_per_unit());
    let mut buffer = vec![0; rows_per_copy * row_bytes];
    for shard in &set.shards {
        let values =
            open_shard(&Sharding::Copied(open_shard).target(output, shard.part), &shard.description)?;
        let first_slice = shard.part.slices(slices).start;
        let all_rows = shard.description.shape[0] * rows_per_slice;
        for start in (0..all_rows).step_by(rows_per_copy) {
            cancel.check()?;
            let slice = start / rows_per_slice;
            let row = start % rows_per_slice;
            progress(first_slice + slice, slices);
            let bytes = &mut buffer[..rows_per_copy.min(all_rows - start) * row_bytes];
            values.read(slice, row, bytes)?;
            writer.write_encoded(first_slice + slice, row, bytes)?;
        }
    }
    progress(slices, slices);
    writer.written_up_to(slices)?;
    writer.finish_with(cancel, &mut |_, _| {})
}
