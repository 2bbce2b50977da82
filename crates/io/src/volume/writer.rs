//! Taking a volume's values, and noting how many of its slices are safe.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ndarray::{Array2, Axis, s};
use sinoray_core::sync::lock;
use sinoray_core::{Cancel, Error, Result, SampleType, memory};

use super::claim::Claim;
use crate::output::Store;
use crate::record::Description;

/// Slices are made safe this often. Each time waits for the disk, and a kill loses no more than this.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);
/// About so many values are converted at a time, where a format lets a slice be written in parts.
const ENCODED_VALUES: usize = 1 << 18;

struct Checkpoint {
    /// The leading slices that are written.
    written: usize,
    /// Those of them that are on the disk, and that the resume file knows of.
    recorded: usize,
    /// When they were last recorded.
    time: Option<Instant>,
}

/// Takes the slices of a volume from any number of threads. If it is dropped unfinished, the slices
/// that were reported with [`written_up_to`](Self::written_up_to) stay for a resumed run.
pub struct VolumeWriter {
    store: Box<dyn Store>,
    description: Description,
    /// The slices that an earlier run had finished.
    resumed: usize,
    checkpoint: Mutex<Checkpoint>,
    clamped: AtomicU64,
    published: bool,
    claim: Claim,
}

impl VolumeWriter {
    pub(super) fn new(claim: Claim, store: Box<dyn Store>, description: Description, done: usize) -> Self {
        let checkpoint = Mutex::new(Checkpoint { written: done, recorded: done, time: None });
        Self {
            store,
            description,
            resumed: done,
            checkpoint,
            clamped: AtomicU64::new(0),
            published: false,
            claim,
        }
    }

    /// What is being written.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// What to say if the usual viewers of its format cannot open it.
    #[doc(hidden)]
    pub fn advice_on_viewers(&self) -> Option<&'static str> {
        self.claim.driver().advice_on_viewers(&self.description)
    }

    /// How many leading slices are written. For a resumed run, this is where to go on.
    pub fn done(&self) -> usize {
        lock(&self.checkpoint).written
    }

    /// How many values lay beyond the window, or beyond the range of f16.
    pub fn clamped(&self) -> u64 {
        self.clamped.load(Ordering::Relaxed)
    }

    /// Whether [`write`](Self::write) accepts some rows of a slice.
    pub fn takes_partial_slices(&self) -> bool {
        self.store.takes_partial_slices()
    }

    /// Every write begins and ends on a multiple of so many rows.
    pub(super) fn rows_per_unit(&self) -> usize {
        if self.takes_partial_slices() { 1 } else { self.description.shape[1] }
    }

    /// Writes whole rows, from `row` of `slice` on and perhaps into the following slices.
    pub fn write(&self, slice: usize, row: usize, values: &[f32]) -> Result<()> {
        self.check_place(slice, row, values.len())?;
        let [_, rows, columns] = self.description.shape;
        // `row` may lie beyond its slice, and then counts on through the following ones.
        let write_at = |row: usize, bytes: &[u8]| self.write_encoded(slice + row / rows, row % rows, bytes);
        if self.description.sample_type == SampleType::F32 && cfg!(target_endian = "little") {
            return write_at(row, bytemuck::cast_slice(values));
        }
        let rows_per_chunk = ENCODED_VALUES.div_ceil(columns).next_multiple_of(self.rows_per_unit());
        let mut bytes = Vec::new();
        for (index, chunk) in values.chunks(rows_per_chunk * columns).enumerate() {
            let clamped = self.description.encode(chunk, &mut bytes);
            self.clamped.fetch_add(clamped, Ordering::Relaxed);
            write_at(row + index * rows_per_chunk, &bytes)?;
        }
        Ok(())
    }

    /// Writes rows that are of the stored type already.
    pub(super) fn write_encoded(&self, slice: usize, row: usize, bytes: &[u8]) -> Result<()> {
        self.store.write(slice, row, bytes)
    }

    /// Refuses `count` values that are not whole units, or that would not lie within the volume.
    fn check_place(&self, slice: usize, row: usize, count: usize) -> Result<()> {
        let [slices, rows, columns] = self.description.shape;
        let unit = self.rows_per_unit() * columns;
        let start = row.saturating_mul(columns);
        let available = (slices.saturating_sub(slice) * rows * columns).saturating_sub(start);
        let fits = available > 0 && count <= available;
        if fits && start.is_multiple_of(unit) && count.is_multiple_of(unit) {
            return Ok(());
        }
        Err(Error::invalid(
            "the values",
            format!("in whole runs of {unit} within {slices} × {rows} × {columns}"),
            format!("{count} from slice {slice}, row {row}"),
        ))
    }

    /// Says that all slices before `end` have been written.
    pub fn written_up_to(&self, end: usize) -> Result<()> {
        let mut checkpoint = lock(&self.checkpoint);
        checkpoint.written = checkpoint.written.max(end.min(self.description.shape[0]));
        if checkpoint.time.is_none_or(|time| time.elapsed() >= CHECKPOINT_INTERVAL) {
            self.record(&mut checkpoint)?;
        }
        Ok(())
    }

    /// Waits for the written slices to reach the disk, and then counts them in the resume file.
    fn record(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        if checkpoint.recorded >= checkpoint.written {
            return Ok(());
        }
        if let Err(error) = self.store.flush() {
            // After a failed sync the data may be gone though the next sync succeeds.
            checkpoint.written = checkpoint.recorded;
            return Err(error);
        }
        self.claim.resume_file.note_done(checkpoint.written)?;
        checkpoint.recorded = checkpoint.written;
        checkpoint.time = Some(Instant::now());
        Ok(())
    }

    /// Reads a written slice back, every `step`th pixel of every `step`th row.
    pub fn read_slice(&self, slice: usize, step: usize) -> Result<Array2<f32>> {
        let done = self.done();
        if slice >= done || step == 0 {
            let expected = format!("below {done}, with a step above 0");
            return Err(Error::invalid("the slice to read back", expected, slice));
        }
        let [_, rows, columns] = self.description.shape;
        let mut values = memory::zeros3([1, rows.div_ceil(step), columns])?.remove_axis(Axis(0));
        let row_bytes = self.description.row_bytes();
        let band_rows = (ENCODED_VALUES / columns / step).max(1);
        let mut bytes = Vec::new();
        for (band, mut into) in values.axis_chunks_iter_mut(Axis(0), band_rows).enumerate() {
            bytes.resize(((into.nrows() - 1) * step + 1) * row_bytes, 0);
            self.store.read(slice, band * band_rows * step, &mut bytes)?;
            for (bytes, into) in bytes.chunks(row_bytes).step_by(step).zip(into.rows_mut()) {
                self.description.decode(bytes, into);
            }
        }
        Ok(values.slice_move(s![.., ..;step]))
    }

    /// Gives up the slices of this run. Those that it resumed from stay for a later one.
    pub fn discard(self) -> Result<()> {
        let mut checkpoint = lock(&self.checkpoint);
        checkpoint.written = self.resumed;
        checkpoint.recorded = self.resumed;
        // The highest count in the file holds, so a lower one needs a fresh file.
        self.claim.resume_file.restart(&self.description, false)?;
        self.claim.resume_file.note_done(self.resumed)
    }

    /// Gives the complete volume its name.
    pub fn finish(self) -> Result<()> {
        self.finish_with(&Cancel::new(), &mut |_, _| {})
    }

    /// The same. `progress` hears how many of how many pieces are compressed, if any are.
    pub fn finish_with(mut self, cancel: &Cancel, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        let done = self.done();
        let slices = self.description.shape[0];
        if done < slices {
            return Err(Error::Count { what: "written slices", expected: slices, received: done });
        }
        self.record(&mut lock(&self.checkpoint))?;
        self.store.pack(&mut |done, total| {
            progress(done, total);
            cancel.check()
        })?;
        // Files may have appeared in the target since the run began.
        self.claim.driver().check_no_foreign_files(&self.claim.paths.target, &self.description)?;
        self.claim.remove_linked_volume()?;
        self.store.publish(&self.description)?;
        self.published = true;
        Ok(())
    }
}

impl Drop for VolumeWriter {
    fn drop(&mut self) {
        let mut checkpoint = lock(&self.checkpoint);
        if !self.published {
            // If this fails too, the resume file still names the slices of the last checkpoint.
            let _ = self.record(&mut checkpoint);
        }
        self.claim.keep_partial = !self.published && self.claim.resumable && checkpoint.recorded > 0;
    }
}
