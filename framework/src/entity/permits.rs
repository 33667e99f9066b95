//! The app's bound on pending jobs, and the queue of those that wait for a permit.
//!
//! A semaphore hands a freed permit to its first waiter, whether or not that is ever polled again.
//! So no caller waits on it. A caller leaves its job in a queue, and one task waits for permits and
//! admits the jobs in the order in which they came.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// The task admits up to this many jobs without giving way to others.
const ADMITTED_AT_ONCE: usize = 256;

type Waiters<W> = LinkedHashMap<u64, W, foldhash::fast::RandomState>;

pub(super) struct Permits<W> {
    total: u32,
    semaphore: Arc<Semaphore>,
    waiters: Mutex<Waiters<W>>,
    /// The length of `waiters`, which each send reads without the lock.
    waiting: AtomicUsize,
    /// Notified when the first waiter comes, and when the last leaves.
    changed: Notify,
    next_id: AtomicU64,
}

/// Takes a job out of the queue when its caller stops waiting.
pub(super) struct WaitGuard<'a, W>(&'a Permits<W>, u64);

impl<W> Drop for WaitGuard<'_, W> {
    fn drop(&mut self) {
        self.0.update(|waiters| waiters.remove(&self.1));
    }
}

impl<W> Permits<W> {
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

    /// Adds a waiter to the queue, or drops it if the app `is_closed`.
    pub fn enqueue(&self, waiter: W, is_closed: &AtomicBool) -> WaitGuard<'_, W> {
        let guard = WaitGuard(self, self.next_id.fetch_add(1, SeqCst));
        self.update(|waiters| match is_closed.load(SeqCst) {
            true => Some(waiter),
            false => waiters.insert(guard.1, waiter),
        });
        guard
    }

    /// Gives each waiter a permit in its turn, until the app has ended.
    pub async fn serve(&self, admit: impl Fn(W, OwnedSemaphorePermit)) {
        while let Some(first) = self.acquire_for_waiter().await {
            let more = std::iter::from_fn(|| match self.waiting.load(SeqCst) {
                0 => None,
                _ => self.semaphore.clone().try_acquire_owned().ok(),
            });
            for permit in [first].into_iter().chain(more).take(ADMITTED_AT_ONCE) {
                let Some((_, waiter)) = self.update(Waiters::pop_front) else { break };
                admit(waiter, permit);
            }
        }
    }

    /// What `change` gives is dropped outside the lock, since a job holds the application's values.
    fn update<T>(&self, change: impl FnOnce(&mut Waiters<W>) -> T) -> T {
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
