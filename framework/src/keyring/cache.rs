//! The keys that a node has in memory, and its lease on them.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hashlink::LinkedHashMap;

use crate::domain::personal::{KeyName, SubjectKey};

/// On a shared store, a node uses its keys for this long after it began to look for erasures, and
/// an erasure waits this long. All nodes and the tool must agree, so it is no setting.
pub(super) const LEASE: Duration = Duration::from_secs(2);

/// They take about 20 MB.
const MOST_CACHED_KEYS: usize = 131_072;

/// A time by two clocks, since one stands while the machine sleeps and the other can be set back.
#[derive(Clone, Copy)]
pub(super) struct LeaseStart(Instant, SystemTime);

impl LeaseStart {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

pub(super) struct SubjectKeyCache {
    /// Oldest first.
    keys: LinkedHashMap<KeyName, Arc<SubjectKey>>,
    pub needs_lease: bool,
    lease: Option<LeaseStart>,
    is_renewing: bool,
}

impl SubjectKeyCache {
    pub fn new(needs_lease: bool) -> Self {
        Self { keys: LinkedHashMap::new(), needs_lease, lease: None, is_renewing: false }
    }

    pub fn get(&self, name: &KeyName) -> Option<&Arc<SubjectKey>> {
        self.keys.get(name)
    }

    /// A key that someone holds is never evicted, so that its revocation reaches them.
    pub fn insert(&mut self, key: Arc<SubjectKey>) {
        self.revoke(&key.name);
        self.keys.insert(key.name, key);
        // Two for each new one, so that it shrinks again once many held keys are let go.
        for _ in 0..2 {
            if self.keys.len() > MOST_CACHED_KEYS
                && let Some((name, oldest)) = self.keys.pop_front()
                && Arc::strong_count(&oldest) > 1
            {
                self.keys.insert(name, oldest);
            }
        }
    }

    pub fn revoke(&mut self, name: &KeyName) {
        if let Some(key) = self.keys.remove(name) {
            key.revoke();
        }
    }

    pub fn revoke_all(&mut self) {
        self.keys.drain().for_each(|(_, key)| key.revoke());
    }

    pub fn is_leased(&self) -> bool {
        !self.needs_lease || self.lease.is_some_and(|start| start.elapsed() < LEASE)
    }

    /// Whether the caller is the first to find that half of the lease has passed.
    pub fn begins_renewal(&mut self) -> bool {
        let is_due = self.needs_lease && self.lease.is_some_and(|it| it.elapsed() > LEASE / 2);
        is_due && !std::mem::replace(&mut self.is_renewing, true)
    }

    pub fn renew(&mut self, start: LeaseStart) {
        (self.lease, self.is_renewing) = (Some(start), false);
    }
}
