//! Where the work is done. Each lane makes one thing at a time on threads of its own, so that a picture which follows a
//! control never queues behind one that takes seconds.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use sinoray::{Cancel, Error, Result};
use sinoray_core::sync::lock;
use tokio::sync::{Notify, oneshot};

use crate::refusal::Refusal;

/// A page has about a dozen channels.
const MAX_CHANNELS: usize = 128;
/// Added to the niceness of threads whose work can wait.
const NICENESS: i32 = 12;

#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Urgent,
    Patient,
}

type Task = Box<dyn FnOnce() + Send>;

struct Worker {
    tasks: mpsc::Sender<Task>,
    thread: JoinHandle<()>,
}

/// A request that has not been answered.
#[derive(Default)]
struct Pending {
    cancel: Cancel,
    superseded: Notify,
}

pub(crate) struct Lanes {
    /// In the order of [`Lane`], until they are stopped.
    workers: Mutex<Vec<Worker>>,
    /// The newest request of each channel.
    newest: Mutex<HashMap<String, Arc<Pending>>>,
}

/// Threads for one lane or one volume. Those that they start inherit their niceness.
pub(crate) fn thread_pool(lane: Lane) -> Result<rayon::ThreadPool> {
    let give_way = move |_| {
        // Linux keeps a niceness for each thread. Without the change, urgent work is only slower.
        if let (Lane::Patient, Ok(niceness)) = (lane, rustix::process::getpriority_process(None)) {
            let _ = rustix::process::setpriority_process(None, niceness + NICENESS);
        }
    };
    rayon::ThreadPoolBuilder::new().start_handler(give_way).build().map_err(Error::external)
}

impl Worker {
    fn start(lane: Lane) -> Result<Self> {
        let pool = thread_pool(lane)?;
        let (tasks, queue) = mpsc::channel::<Task>();
        let work = move || {
            for task in queue {
                // A task that panics drops its answer, which tells its request.
                let _ = catch_unwind(AssertUnwindSafe(|| pool.install(task)));
            }
        };
        let thread =
            std::thread::Builder::new().name("sinoray-lane".into()).spawn(work).map_err(Error::external)?;
        Ok(Self { tasks, thread })
    }
}

impl Lanes {
    pub fn start() -> Result<Self> {
        let workers = vec![Worker::start(Lane::Urgent)?, Worker::start(Lane::Patient)?];
        Ok(Self { workers: Mutex::new(workers), newest: Mutex::default() })
    }

    /// Queues work that nobody waits for.
    pub fn queue(&self, lane: Lane, task: impl FnOnce() + Send + 'static) {
        if let Some(worker) = lock(&self.workers).get(lane as usize) {
            let _ = worker.tasks.send(Box::new(task));
        }
    }

    /// Does some work, unless a newer request comes on the same channel or the caller stops waiting.
    pub async fn run<R: Send + 'static>(
        &self,
        lane: Lane,
        channel: String,
        work: impl FnOnce(Cancel) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        let ticket = self.take_over(channel)?;
        let cancel = ticket.pending.cancel.clone();
        let (answer, answered) = oneshot::channel();
        self.queue(lane, move || {
            drop(answer.send(cancel.check().map_err(Refusal::from).and_then(|()| work(cancel))))
        });
        tokio::select! {
            biased;
            () = ticket.pending.superseded.notified() => Err(Refusal::Superseded),
            outcome = answered => outcome.unwrap_or(Err(Refusal::Crashed)),
        }
    }

    fn take_over(&self, channel: String) -> Result<Ticket<'_>, Refusal> {
        let mut newest = lock(&self.newest);
        if newest.len() >= MAX_CHANNELS && !newest.contains_key(&channel) {
            return Err(Refusal::TooManyRequests);
        }
        let pending = Arc::<Pending>::default();
        if let Some(older) = newest.insert(channel.clone(), Arc::clone(&pending)) {
            older.superseded.notify_one();
        }
        Ok(Ticket { lanes: self, channel, pending })
    }

    /// Waits for what is queued, which should have been cancelled.
    pub fn stop(&self) {
        let workers = std::mem::take(&mut *lock(&self.workers));
        for Worker { tasks, thread } in workers {
            drop(tasks);
            let _ = thread.join();
        }
    }
}

/// A request's place in its channel. However the request ends, its work is then cancelled.
struct Ticket<'a> {
    lanes: &'a Lanes,
    channel: String,
    pending: Arc<Pending>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.pending.cancel.cancel();
        let mut newest = lock(&self.lanes.newest);
        if newest.get(&self.channel).is_some_and(|pending| Arc::ptr_eq(pending, &self.pending)) {
            newest.remove(&self.channel);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn until_cancelled(cancel: Cancel) -> Result<u8, Refusal> {
        loop {
            cancel.check()?;
            std::thread::yield_now();
        }
    }

    #[tokio::test]
    async fn only_the_newest_request_of_a_channel_is_answered() {
        let lanes = Lanes::start().unwrap();
        let (old, queued, other, new) = tokio::join!(
            biased;
            lanes.run(Lane::Urgent, "a".into(), until_cancelled),
            lanes.run(Lane::Urgent, "a".into(), |_| Ok(1)),
            lanes.run(Lane::Urgent, "b".into(), |_| Ok(2)),
            lanes.run(Lane::Urgent, "a".into(), |_| Ok(3)),
        );
        assert!(matches!(
            (old, queued, other, new),
            (Err(Refusal::Superseded), Err(Refusal::Superseded), Ok(2), Ok(3))
        ));
        assert!(lock(&lanes.newest).is_empty());
    }

    #[tokio::test]
    async fn urgent_work_passes_patient_work_and_a_lane_outlives_a_panic() {
        let lanes = Lanes::start().unwrap();
        let crashed = lanes.run::<u8>(Lane::Urgent, "a".into(), |_| panic!("on purpose")).await;
        assert!(matches!(crashed, Err(Refusal::Crashed)));
        let first = tokio::select! {
            biased;
            slow = lanes.run(Lane::Patient, "slow".into(), until_cancelled) => slow,
            quick = lanes.run(Lane::Urgent, "quick".into(), |_| Ok(7)) => quick,
        };
        assert!(matches!(first, Ok(7)));
        // This returns only if giving up on the slow request has cancelled it.
        lanes.stop();
    }
}
