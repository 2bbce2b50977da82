//! The memory that decoding takes. A packed unit is decoded whole, however little of it is wanted.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use sinoray_core::sync::lock;
use sinoray_core::{Error, Memory, Result, SampleType};

use super::frames::Frames;

/// Decoding may take this much whatever the budget, since it is less than the program itself takes.
pub(crate) const MIN_WORKING_BYTES: usize = 4 << 20;

/// The size of a packed unit once it is decoded, or of a row if there are no such units.
pub(crate) fn unit_bytes(source: &dyn Frames) -> usize {
    let [frames, rows, _] = source.shape();
    let [unit_frames, unit_rows] = source.packed_unit().unwrap_or([1, 1]);
    unit_frames.min(frames) * unit_rows.min(rows) * source.row_bytes()
}

/// The part of a run's memory that decoding may take.
fn working_bytes(memory: u64) -> usize {
    (memory as usize / 2).max(MIN_WORKING_BYTES)
}

/// A decoder holds a unit as it is stored, at a stage of its filters, and decoded.
fn decoder_bytes(source: &dyn Frames) -> usize {
    3 * unit_bytes(source)
}

/// Refuses a stack of which not even one row can be read within the memory. The error asks for
/// enough to read any rows.
pub(crate) fn check_unit_fits(source: &dyn Frames, memory: Option<u64>) -> Result<()> {
    match memory {
        Some(memory) if source.packed_unit().is_some() && 2 * unit_bytes(source) > working_bytes(memory) => {
            let needed = decoder_bytes(source) as u64;
            Err(Error::Budget { memory: Memory::Host, needed, budget: memory / 2 })
        }
        _ => Ok(()),
    }
}

/// Memory that threads take turns with, so that no more of them decode at once than fit.
pub(crate) struct DecodingBudget(Option<Arc<Pool>>);

struct Pool {
    total: usize,
    free: Mutex<usize>,
    returned: Condvar,
}

/// Bytes that go back to their pool when this is dropped.
struct Loan<'a> {
    pool: &'a Pool,
    bytes: usize,
}

impl DecodingBudget {
    /// Without a `memory`, nothing is limited.
    pub fn new(memory: Option<u64>) -> Self {
        let pool = |total| Arc::new(Pool { total, free: Mutex::new(total), returned: Condvar::new() });
        Self(memory.map(working_bytes).map(pool))
    }

    /// The same frames, whose reads wait until there is room to decode them.
    pub fn limit(&self, source: Arc<dyn Frames>) -> Arc<dyn Frames> {
        match &self.0 {
            Some(pool) if source.packed_unit().is_some() => Arc::new(Limited { source, pool: pool.clone() }),
            _ => source,
        }
    }
}

impl Pool {
    /// Whoever asks for more than there is waits for all of it.
    fn borrow(&self, bytes: usize) -> Loan<'_> {
        let bytes = bytes.min(self.total);
        let waited = self.returned.wait_while(lock(&self.free), |free| *free < bytes);
        *waited.unwrap_or_else(PoisonError::into_inner) -= bytes;
        Loan { pool: self, bytes }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        *lock(&self.pool.free) += self.bytes;
        self.pool.returned.notify_all();
    }
}

struct Limited {
    source: Arc<dyn Frames>,
    pool: Arc<Pool>,
}

impl Frames for Limited {
    fn shape(&self) -> [usize; 3] {
        self.source.shape()
    }

    fn sample_type(&self) -> SampleType {
        self.source.sample_type()
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        self.source.packed_unit()
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let _loan = self.pool.borrow(decoder_bytes(&*self.source));
        self.source.read(frames, rows, into)
    }

    fn check_written(&self, frame: usize) -> Result<()> {
        self.source.check_written(frame)
    }

    fn is_fill(&self, sample: &[u8]) -> bool {
        self.source.is_fill(sample)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    use super::*;

    /// Frames of 1 MiB, which count the threads that read them.
    #[derive(Default)]
    struct CountedFrames {
        readers: AtomicUsize,
        most_readers: AtomicUsize,
    }

    impl Frames for CountedFrames {
        fn shape(&self) -> [usize; 3] {
            [8, 1024, 1024]
        }

        fn sample_type(&self) -> SampleType {
            SampleType::U8
        }

        fn packed_unit(&self) -> Option<[usize; 2]> {
            Some([1, 1024])
        }

        fn read(&self, _: Range<usize>, _: Range<usize>, _: &mut [u8]) -> Result<()> {
            self.most_readers.fetch_max(self.readers.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(Duration::from_millis(10));
            self.readers.fetch_sub(1, SeqCst);
            Ok(())
        }
    }

    #[test]
    fn no_more_threads_decode_at_once_than_fit() {
        for (memory, fitting) in [(1, 1), (14 << 20, 2)] {
            let source = Arc::new(CountedFrames::default());
            let limited = DecodingBudget::new(Some(memory)).limit(source.clone());
            std::thread::scope(|scope| {
                for _ in 0..8 {
                    scope.spawn(|| limited.read(0..1, 0..1, &mut []).unwrap());
                }
            });
            assert!((1..=fitting).contains(&source.most_readers.load(SeqCst)));
        }
    }
}
