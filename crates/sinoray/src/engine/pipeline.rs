//! Overlaps the transfers of a job with its computation.
//!
//! The calling thread computes one batch after another. Meanwhile a pool of threads moves blocks:
//! in, for the next batch, and out, for the last. Each takes whichever direction has fewer threads
//! at work, so a slow source or sink ends up with most of them. Nothing here knows of CUDA.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sinoray_core::sync::lock;

use crate::{Cancel, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    In,
    Out,
}

/// The transfers of a job. Batch `b` uses input and output buffer `b % depth`.
pub(super) trait Transfers: Sync {
    /// The pool, and how many of its threads take part.
    fn pool(&self) -> (&rayon::ThreadPool, usize);
    fn batches(&self) -> usize;
    fn depth(&self) -> usize;
    fn blocks(&self, direction: Direction, batch: usize) -> usize;
    /// Moves one block, and returns when it has arrived.
    fn transfer(&self, thread: usize, direction: Direction, batch: usize, block: usize) -> Result<()>;
}

/// The transfers in one direction.
#[derive(Default)]
struct Lane {
    /// The batch and block to hand out next.
    next: (usize, usize),
    /// Blocks of each batch that have not arrived.
    missing: Vec<usize>,
    /// Leading batches that have arrived whole.
    complete: usize,
    threads: usize,
    busy: Duration,
}

impl Lane {
    /// Goes on to this batch, or the first after it that has any blocks.
    fn hand_out_from(&mut self, batch: usize) {
        let empty = self.missing[batch..].iter().take_while(|&&blocks| blocks == 0).count();
        self.next = (batch + empty, 0);
    }

    /// Returns whether further batches are complete.
    fn count_arrivals(&mut self) -> bool {
        let arrived = self.missing[self.complete..].iter().take_while(|&&blocks| blocks == 0).count();
        self.complete += arrived;
        arrived > 0
    }
}

struct State {
    lanes: [Lane; 2],
    computed: usize,
    stopped: bool,
    error: Option<Error>,
}

struct Pipeline<'a> {
    transfers: &'a dyn Transfers,
    cancel: &'a Cancel,
    state: Mutex<State>,
    work_ready: Signal,
    batch_arrived: Signal,
}

/// Runs the job, calling `written` for each batch in order. Returns the time spent moving blocks
/// in and out, averaged over the threads.
pub(super) fn run(
    transfers: &dyn Transfers,
    cancel: &Cancel,
    compute: impl FnMut(usize) -> Result<()>,
    written: impl FnMut(usize) -> Result<()>,
) -> Result<[Duration; 2]> {
    let lane = |direction| {
        let missing = (0..transfers.batches()).map(|batch| transfers.blocks(direction, batch)).collect();
        let mut lane = Lane { missing, ..Lane::default() };
        lane.hand_out_from(0);
        lane.count_arrivals();
        lane
    };
    let state = Mutex::new(State {
        lanes: [Direction::In, Direction::Out].map(lane),
        computed: 0,
        stopped: false,
        error: None,
    });
    let pipeline = Pipeline {
        transfers,
        cancel,
        state,
        work_ready: Signal::default(),
        batch_arrived: Signal::default(),
    };
    let (pool, threads) = transfers.pool();
    pool.in_place_scope(|scope| {
        scope.spawn_broadcast(|_, thread| {
            if thread.index() < threads {
                pipeline.guard(|| pipeline.move_blocks(thread.index()));
            }
        });
        pipeline.guard(|| pipeline.compute_loop(compute, written));
    });
    let state = pipeline.state.into_inner().unwrap_or_else(PoisonError::into_inner);
    match state.error {
        Some(error) => Err(error),
        None => Ok(state.lanes.map(|lane| lane.busy / threads as u32)),
    }
}

impl Pipeline<'_> {
    /// Stops everyone when `part` ends, whether by success, by error or by panic.
    fn guard(&self, part: impl FnOnce() -> Result<()>) {
        struct Stop<'a, 'b>(&'a Pipeline<'b>);
        impl Drop for Stop<'_, '_> {
            fn drop(&mut self) {
                let mut state = lock(&self.0.state);
                state.stopped = true;
                self.0.work_ready.raise();
                self.0.batch_arrived.raise();
            }
        }
        let _stop = Stop(self);
        if let Err(error) = part() {
            lock(&self.state).error.get_or_insert(error);
        }
    }

    fn compute_loop(
        &self,
        mut compute: impl FnMut(usize) -> Result<()>,
        mut written: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let mut reported = 0;
        let mut state = lock(&self.state);
        while reported < self.transfers.batches() {
            let read = state.lanes[Direction::In as usize].complete;
            // A batch without outputs is not stored before it is computed.
            let stored = state.lanes[Direction::Out as usize].complete.min(state.computed);
            let next = state.computed;
            // Reporting comes first even after a failure, so that finished batches count.
            if reported < stored {
                drop(state);
                written(reported)?;
                reported += 1;
                state = lock(&self.state);
            } else if state.stopped {
                break;
            } else if next < read && next < stored + self.transfers.depth() {
                drop(state);
                self.cancel.check()?;
                compute(next)?;
                state = lock(&self.state);
                state.computed += 1;
                self.work_ready.raise();
            } else {
                state = self.batch_arrived.wait(&self.state, state);
            }
        }
        Ok(())
    }

    fn move_blocks(&self, thread: usize) -> Result<()> {
        let mut state = lock(&self.state);
        while !state.stopped {
            // A batch may come in once its buffer is free, and go out once it is computed.
            let open_batches = |direction| match direction {
                Direction::In => (state.computed + self.transfers.depth()).min(self.transfers.batches()),
                Direction::Out => state.computed,
            };
            let directions = [Direction::Out, Direction::In].into_iter();
            let available = directions
                .filter(|&direction| state.lanes[direction as usize].next.0 < open_batches(direction));
            let Some(direction) = available.min_by_key(|&direction| state.lanes[direction as usize].threads)
            else {
                state = self.work_ready.wait(&self.state, state);
                continue;
            };
            let lane = &mut state.lanes[direction as usize];
            let (batch, block) = lane.next;
            if block + 1 < self.transfers.blocks(direction, batch) {
                lane.next = (batch, block + 1);
            } else {
                lane.hand_out_from(batch + 1);
            }
            lane.threads += 1;
            drop(state);

            self.cancel.check()?;
            let start = Instant::now();
            self.transfers.transfer(thread, direction, batch, block)?;

            state = lock(&self.state);
            let lane = &mut state.lanes[direction as usize];
            lane.busy += start.elapsed();
            lane.threads -= 1;
            lane.missing[batch] -= 1;
            if lane.count_arrivals() {
                self.batch_arrived.raise();
            }
        }
        Ok(())
    }
}

/// A condition variable that polls before it sleeps. Waking a pool takes as long as copying a
/// slice, which matters when the job is one slice.
#[derive(Default)]
struct Signal {
    raised: AtomicUsize,
    sleepers: Condvar,
}

impl Signal {
    const PATIENCE: Duration = Duration::from_millis(3);

    /// The state's lock must be held, or a thread about to sleep could miss it.
    fn raise(&self) {
        self.raised.fetch_add(1, Ordering::Relaxed);
        self.sleepers.notify_all();
    }

    fn wait<'a>(&self, mutex: &'a Mutex<State>, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let seen = self.raised.load(Ordering::Relaxed);
        let start = Instant::now();
        let unchanged = || self.raised.load(Ordering::Relaxed) == seen;
        drop(state);
        while unchanged() && start.elapsed() < Self::PATIENCE {
            std::thread::yield_now();
        }
        self.sleepers.wait_while(lock(mutex), |_| unchanged()).unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::thread_pool;

    const BATCHES: usize = 40;
    const BLOCKS: usize = 5;

    /// Stamps each block of each buffer with its batch, so that a buffer reused too early shows.
    struct Stamps {
        pool: rayon::ThreadPool,
        buffers: Mutex<[Vec<[usize; BLOCKS]>; 2]>,
        before_each: Box<dyn Fn(Direction, usize) -> Result<()> + Sync>,
    }

    impl Stamps {
        fn new(depth: usize, before_each: impl Fn(Direction, usize) -> Result<()> + Sync + 'static) -> Self {
            let buffers = Mutex::new([(); 2].map(|()| vec![[usize::MAX; BLOCKS]; depth]));
            Self { pool: thread_pool(4).unwrap(), buffers, before_each: Box::new(before_each) }
        }

        fn run(&self, cancel: &Cancel) -> (Result<()>, Vec<usize>) {
            let mut written = Vec::new();
            let compute = |batch: usize| {
                let depth = self.depth();
                let [inputs, outputs] = &mut *lock(&self.buffers);
                assert_eq!(inputs[batch % depth], [batch; BLOCKS]);
                outputs[batch % depth] = [batch; BLOCKS];
                Ok(())
            };
            let report = |batch| {
                written.push(batch);
                Ok(())
            };
            (run(self, cancel, compute, report).map(drop), written)
        }
    }

    impl Transfers for Stamps {
        fn pool(&self) -> (&rayon::ThreadPool, usize) {
            (&self.pool, 3)
        }

        fn batches(&self) -> usize {
            BATCHES
        }

        fn depth(&self) -> usize {
            lock(&self.buffers)[0].len()
        }

        fn blocks(&self, _: Direction, _: usize) -> usize {
            BLOCKS
        }

        fn transfer(&self, _: usize, direction: Direction, batch: usize, block: usize) -> Result<()> {
            (self.before_each)(direction, batch)?;
            std::thread::sleep(Duration::from_micros((batch * 37 + block * 101) as u64 % 300));
            let depth = self.depth();
            let stamp = &mut lock(&self.buffers)[direction as usize][batch % depth][block];
            match direction {
                Direction::In => *stamp = batch,
                Direction::Out => assert_eq!(*stamp, batch),
            }
            Ok(())
        }
    }

    #[test]
    fn every_batch_passes_in_order_and_no_buffer_is_reused_early() {
        for depth in [1, 2] {
            let (result, written) = Stamps::new(depth, |_, _| Ok(())).run(&Cancel::new());
            result.unwrap();
            assert_eq!(written, (0..BATCHES).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_failure_in_either_direction_ends_the_job_with_that_error() {
        for failing in [Direction::In, Direction::Out] {
            let fail = move |direction, batch| {
                if (direction, batch) == (failing, 7) { Err(Error::external("broken")) } else { Ok(()) }
            };
            let (result, written) = Stamps::new(2, fail).run(&Cancel::new());
            assert_eq!(result.unwrap_err().to_string(), "broken");
            assert!((3..=7).contains(&written.len()), "{written:?}");
        }
    }

    #[test]
    fn cancelling_ends_the_job() {
        let cancel = Cancel::new();
        let flag = cancel.clone();
        let cancel_midway = move |_, batch| {
            if batch == 9 {
                flag.cancel();
            }
            Ok(())
        };
        let (result, written) = Stamps::new(2, cancel_midway).run(&cancel);
        assert!(matches!(result, Err(Error::Cancelled)) && written.len() <= 9);
    }

    #[test]
    #[should_panic = "a sink's own bug"]
    fn a_panic_in_a_transfer_reaches_the_caller() {
        let _ = Stamps::new(
            2,
            |direction, _| if direction == Direction::Out { panic!("a sink's own bug") } else { Ok(()) },
        )
        .run(&Cancel::new());
    }
}
