//! Writing one file on tmpfs from many threads at once.
//!
//! Plain writes to a file take turns at its lock, and on tmpfs that is what limits them. Writes into a
//! mapping do not. Those would wait for each other's page faults instead, so the file is first given
//! huge pages. With 16 threads, plain writes gave 1.5 GB/s, a mapping 2.5, and one of huge pages 15.
//!
//! A disk is slower than any of these, so other file systems keep to plain writes.

mod window;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use self::window::{HUGE_PAGE, Window, is_on_tmpfs};

/// A smaller write is over before a mapping is made, and a smaller file before the threads meet.
const MIN_WRITE_BYTES: usize = 256 << 10;
const MIN_FILE_BYTES: u64 = 8 << 20;
/// A larger file would need a large table of its pages, and no machine has the memory for it.
const MAX_FILE_BYTES: u64 = 1 << 43;
/// Mapped pages count as the process's memory, so a thread maps only about so much at a time.
const WINDOW_BYTES: usize = 4 << 20;
/// Looking for a huge page in vain takes time, so the search ends after so many failures in a row.
const MAX_FAILURES: u32 = 16;

pub(super) struct TmpfsWriter {
    /// For each whole huge page of the file, whether it has been asked for.
    pages: Vec<Once>,
    failures_in_a_row: AtomicU32,
    /// A copy has failed: the file system is full, or a sandbox forbids the system call.
    has_failed: AtomicBool,
}

impl TmpfsWriter {
    /// Makes the file at least `length` bytes long, which takes no room. `None` if plain writes serve as well.
    pub fn new(file: &File, length: u64) -> Option<Self> {
        if !(MIN_FILE_BYTES..=MAX_FILE_BYTES).contains(&length) || !is_on_tmpfs(file) {
            return None;
        }
        if file.metadata().ok()?.len() < length {
            file.set_len(length).ok()?;
        }
        Some(Self {
            pages: (0..length / HUGE_PAGE as u64).map(|_| Once::new()).collect(),
            failures_in_a_row: AtomicU32::new(0),
            has_failed: AtomicBool::new(false),
        })
    }

    /// Gives how many of the leading bytes it wrote. The rest are left to a plain write, which also
    /// knows the cause of a failure.
    pub fn write(&self, file: &File, bytes: &[u8], offset: u64) -> usize {
        let mut written = 0;
        for piece in bytes.chunks(WINDOW_BYTES) {
            if piece.len() < MIN_WRITE_BYTES || self.has_failed.load(Ordering::Relaxed) {
                break;
            }
            if self.write_piece(file, piece, offset + written as u64).is_err() {
                self.has_failed.store(true, Ordering::Relaxed);
                break;
            }
            written += piece.len();
        }
        written
    }

    fn write_piece(&self, file: &File, bytes: &[u8], offset: u64) -> std::io::Result<()> {
        let window = Window::around(file, offset..offset + bytes.len() as u64)?;
        for page_start in window.huge_pages() {
            let Some(page) = self.pages.get((page_start / HUGE_PAGE as u64) as usize) else { break };
            // A neighbour that shares the page waits here, so that nothing has to be moved into it.
            page.call_once(|| {
                if self.failures_in_a_row.load(Ordering::Relaxed) >= MAX_FAILURES {
                    return;
                }
                // The kernel makes no huge page of a hole, so one byte goes ahead of the others.
                let first = page_start.max(offset);
                let seeded = file.write_all_at(&bytes[(first - offset) as usize..][..1], first);
                match seeded.and_then(|()| window.make_huge(page_start)) {
                    Ok(()) => self.failures_in_a_row.store(0, Ordering::Relaxed),
                    Err(_) => _ = self.failures_in_a_row.fetch_add(1, Ordering::Relaxed),
                }
            });
        }
        window.copy_in(bytes, offset)
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;

    const LENGTH: usize = 13_000_003;

    #[test]
    fn pieces_of_any_length_arrive_and_leave_their_neighbours_alone() {
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        let mut expected = vec![0; LENGTH];
        fastrand::Rng::with_seed(1).fill(&mut expected);
        // This much is there from an earlier run.
        let kept = 1_000_001;
        file.write_all_at(&expected[..kept], 0).unwrap();
        let writer = TmpfsWriter::new(&file, LENGTH as u64).unwrap();
        let cuts = [kept, 1_400_000, 2 * HUGE_PAGE, 11_000_007, LENGTH];
        cuts.par_windows(2).rev().for_each(|cut| {
            let piece = &expected[cut[0]..cut[1]];
            assert_eq!(writer.write(&file, piece, cut[0] as u64), piece.len());
        });
        let mut stored = vec![0; LENGTH];
        file.read_exact_at(&mut stored, 0).unwrap();
        assert!(stored == expected);
        assert_eq!(file.metadata().unwrap().len(), LENGTH as u64);
    }

    #[test]
    fn a_page_that_cannot_be_had_raises_no_signal() {
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        let writer = TmpfsWriter::new(&file, LENGTH as u64).unwrap();
        // A store beyond the end of a file raises the same signal as one on a full file system.
        file.set_len(0).unwrap();
        assert_eq!(writer.write(&file, &vec![1; 300_000], LENGTH as u64 - 300_000), 0);
    }
}
