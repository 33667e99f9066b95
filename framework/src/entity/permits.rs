//! The app's bound on pending jobs, and the queue of those that wait for a permit.
//!
//! A semaphore hands a freed permit to its first waiter, whether or not that is ever polled again.
//! So no caller waits on it. A caller leaves its job in a queue, and one task waits for permits and
//! admits the jobs in the order in which they came.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit, oneshot};
use tokio::time::{Instant, timeout_at};

use super::admission::{TOO_MANY_COMMANDS, offer};
use super::directory::{Admission, Directory, Shared, WhenBusy};
use super::job::Job;
use super::request::RequestError;
use crate::base::Obstacle;
use crate::domain::{EntityKey, guarded};

/// The task admits up to this many jobs without giving way to others.
const MOST_AT_ONCE: usize = 256;

type Waiters = LinkedHashMap<u64, Waiter, foldhash::fast::RandomState>;

pub(super) struct Permits {
    total: u32,
    semaphore: Arc<Semaphore>,
    waiters: Mutex<Waiters>,
    /// The length of `waiters`, which each send reads without the lock.
    waiting: AtomicUsize,
    /// Notified when the first waiter comes, and when the last leaves.
    changed: Notify,
    next_id: AtomicU64,
}

/// Dropping it refuses its job.
struct Waiter {
    directory: Arc<Directory>,
    entity: EntityKey,
    job: Job,
    until: Instant,
    caller: oneshot::Sender<Result<Admission, RequestError>>,
}

/// Takes a job out of the queue when its caller stops waiting.
struct WaitGuard<'a>(&'a Permits, u64);

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.0.update(|waiters| waiters.remove(&self.1));
    }
}

impl Permits {
    pub fn new(total: u32) -> Self {
        let semaphore = Arc::new(Semaphore::new(total as usize));
        let (waiters, waiting, changed, next_id) = Default::default();
        Self { total, semaphore, waiters, waiting, changed, next_id }
    }

    /// A permit, if there is one that no waiting job needs.
    pub fn try_acquire(&self) -> Option<OwnedSemaphorePermit> {
        let waiting = self.waiting.load(SeqCst);
        if waiting > 0 && self.semaphore.available_permits() <= waiting {
            return None;
        }
        self.semaphore.clone().try_acquire_owned().ok()
    }

    /// Waits until no job has a permit.
    pub async fn acquire_all(&self) -> Option<SemaphorePermit<'_>> {
        self.semaphore.acquire_many(self.total).await.ok()
    }

    pub fn in_use(&self) -> usize {
        self.total as usize - self.semaphore.available_permits()
    }

    /// Refuses the waiting jobs. `is_closed` must have been set, so that no more come.
    pub fn refuse_waiting(&self) {
        self.update(std::mem::take);
    }

    /// Ends every wait for a permit, because the app has ended.
    pub fn close(&self) {
        self.semaphore.close();
        self.refuse_waiting();
    }

    /// What `change` gives is dropped outside the lock, since a job holds the application's values.
    fn update<T>(&self, change: impl FnOnce(&mut Waiters) -> T) -> T {
        let mut waiters = self.waiters.lock();
        let changed = change(&mut waiters);
        if (self.waiting.swap(waiters.len(), SeqCst) == 0) != waiters.is_empty() {
            self.changed.notify_one();
        }
        changed
    }

    /// Waits for a permit, but only while some job waits too.
    async fn acquire_for_waiter(&self) -> Option<OwnedSemaphorePermit> {
        loop {
            let is_needed = self.waiting.load(SeqCst) > 0;
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                permit = self.semaphore.clone().acquire_owned(), if is_needed => return permit.ok(),
            }
        }
    }
}

/// Leaves a job in the queue until it has been offered to its directory, or its time is up.
pub(super) async fn wait_for_permit(
    directory: &Arc<Directory>,
    entity: &EntityKey,
    job: Job,
    until: Instant,
) -> Result<Admission, RequestError> {
    let Shared { permits, is_closed, .. } = &*directory.shared;
    let ((caller, mut offered), ticket) = (oneshot::channel(), job.ticket.clone());
    let waiter =
        Waiter { directory: directory.clone(), entity: entity.clone(), job, until, caller };
    let guard = WaitGuard(permits, permits.next_id.fetch_add(1, SeqCst));
    permits.update(|waiters| match is_closed.load(SeqCst) {
        true => Some(waiter),
        false => waiters.insert(guard.1, waiter),
    });
    let offered = match timeout_at(until, &mut offered).await {
        Ok(offered) => offered,
        Err(_) => {
            drop(guard);
            // This waits only if the task has just taken the job.
            offered.await
        }
    };
    offered.unwrap_or_else(|_| match ticket.withdraw() {
        true if is_closed.load(SeqCst) => Err(Obstacle::Stopped.into()),
        true => Err(TOO_MANY_COMMANDS.into()),
        false => Ok(Admission::Running),
    })
}

/// The task that admits waiting jobs.
pub(super) async fn admit_waiting(shared: Arc<Shared>) {
    let permits = &shared.permits;
    while let Some(first) = permits.acquire_for_waiter().await {
        let more = std::iter::from_fn(|| match permits.waiting.load(SeqCst) {
            0 => None,
            _ => permits.semaphore.clone().try_acquire_owned().ok(),
        });
        for permit in [first].into_iter().chain(more).take(MOST_AT_ONCE) {
            let Some((_, waiter)) = permits.update(Waiters::pop_front) else { break };
            // Admitting can drop a command or an evicted state, whose panic must not end the task.
            let _ = guarded("drop", || waiter.admit(permit));
        }
    }
}

impl Waiter {
    fn admit(self, permit: OwnedSemaphorePermit) {
        let Self { directory, entity, job, until, caller } = self;
        if Instant::now() < until {
            let _ = caller.send(offer(&directory, &entity, job, Some(permit), WhenBusy::Queue));
        }
    }
}
