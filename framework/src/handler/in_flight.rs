//! The deliveries that a handler has begun on this node, so that its status can show stuck ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::event::HandlerKey;
use crate::journal::Entry;
use crate::processor::{MOST_LISTED, StuckDelivery};

#[derive(Default)]
pub(super) struct InFlight(Mutex<Deliveries>);

#[derive(Default)]
struct Deliveries {
    /// By serial number, and so oldest first.
    progress: BTreeMap<u64, DeliveryProgress>,
    serial: u64,
}

struct DeliveryProgress {
    key: HandlerKey,
    entry: Arc<Entry>,
    began: Instant,
    attempt: u32,
    /// `None` between two attempts.
    attempt_began: Option<Instant>,
    last_error: Option<String>,
}

/// Keeps a delivery listed until it is dropped, however its task ends.
pub(super) struct InFlightGuard<'a> {
    among: &'a InFlight,
    serial: u64,
}

impl InFlight {
    /// Lists a delivery whose first attempt begins now.
    pub fn track(&self, key: &HandlerKey, entry: &Arc<Entry>) -> InFlightGuard<'_> {
        let (key, entry) = (key.clone(), entry.clone());
        let Deliveries { progress, serial } = &mut *self.0.lock();
        let began = Instant::now();
        *serial += 1;
        let first = DeliveryProgress {
            key,
            entry,
            began,
            attempt: 1,
            attempt_began: Some(began),
            last_error: None,
        };
        progress.insert(*serial, first);
        InFlightGuard { among: self, serial: *serial }
    }

    /// The oldest deliveries that began at least `age` ago.
    pub fn older_than(&self, age: Duration) -> Vec<StuckDelivery> {
        let show = |progress: &DeliveryProgress| StuckDelivery {
            key: progress.key.to_string(),
            entity: progress.entry.stored.entity.clone(),
            position: progress.entry.position(),
            age: progress.began.elapsed(),
            attempt: progress.attempt,
            attempt_age: progress.attempt_began.map(|began| began.elapsed()),
            last_error: progress.last_error.clone(),
        };
        let deliveries = self.0.lock();
        let old = deliveries.progress.values().take_while(|it| it.began.elapsed() >= age);
        old.take(MOST_LISTED).map(show).collect()
    }
}

impl InFlightGuard<'_> {
    pub fn retrying(&self, attempt: u32) {
        self.update(|it| (it.attempt, it.attempt_began) = (attempt, Some(Instant::now())));
    }

    pub fn failed(&self, reason: String) {
        self.update(|it| (it.attempt_began, it.last_error) = (None, Some(reason)));
    }

    fn update(&self, change: impl FnOnce(&mut DeliveryProgress)) {
        self.among.0.lock().progress.get_mut(&self.serial).map(change);
    }
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.among.0.lock().progress.remove(&self.serial);
    }
}
