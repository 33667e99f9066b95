//! A bound in bytes on the states of busy entities, which loads wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

/// States are counted in whole units of this size, so that small ones cost nothing to count. Each
/// busy entity's actor takes about as much anyway.
const UNIT_BYTES: usize = 8 * 1024;
/// One load goes ahead this often even without room, so that entities which are always busy
/// cannot shut the others out.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

pub(super) struct Budget {
    most: usize,
    used: AtomicUsize,
    freed: Notify,
    queue: Mutex<()>,
}

/// One actor's part of a budget.
pub(super) struct Reservation {
    pub budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(most: usize) -> Self {
        Self { most, used: AtomicUsize::new(0), freed: Notify::new(), queue: Mutex::new(()) }
    }

    fn has_room(&self) -> bool {
        self.used.load(SeqCst) <= self.most
    }

    /// Waits until another state may be built.
    pub async fn room(&self) {
        if self.has_room() {
            return;
        }
        let _first = self.queue.lock().await;
        let freed = async {
            while let freed = self.freed.notified()
                && !self.has_room()
            {
                freed.await;
            }
        };
        let _ = Box::pin(tokio::time::timeout(LONGEST_WAIT, freed)).await;
    }
}

impl Reservation {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn set(&mut self, bytes: usize) {
        let bytes = bytes / UNIT_BYTES * UNIT_BYTES;
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            self.budget.used.fetch_add(bytes - before, SeqCst);
        } else if bytes < before {
            self.budget.used.fetch_sub(before - bytes, SeqCst);
            self.budget.freed.notify_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
