//! How far each processor has read, so that the tail knows what to keep and whom to wait for.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::domain::Position;

/// A reader that has not moved for this long has stalled.
const STALL: Duration = Duration::from_secs(1);

/// Whether commands are slowed when a reader lags.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pace {
    /// They are, because latest reads fail once it falls off the tail.
    SlowsWrites,
    /// They are not, because it can go on from the store.
    Free,
}

/// The position up to which one processor needs nothing more of the tail.
pub(crate) struct TailReader(AtomicU64);

impl TailReader {
    pub fn pass(&self, position: Position) {
        self.0.fetch_max(position.get(), SeqCst);
    }

    /// From now on it needs nothing.
    pub fn leave(&self) {
        self.0.store(u64::MAX, SeqCst);
    }
}

struct TrackedReader {
    reader: Weak<TailReader>,
    pace: Pace,
    /// Where it was last seen, and when it was first seen there if it has moved at all.
    after: Position,
    moved: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Readers(Vec<TrackedReader>);

impl Readers {
    pub fn add(&mut self, after: Position, pace: Pace) -> Arc<TailReader> {
        // Readers come and go with reads, also while no commit comes to have them looked at.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|tracked| tracked.reader.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let reader = Arc::new(TailReader(AtomicU64::new(after.get())));
        self.0.push(TrackedReader { reader: Arc::downgrade(&reader), pace, after, moved: None });
        reader
    }

    fn refresh(&mut self) {
        self.0.retain_mut(|tracked| {
            let Some(reader) = tracked.reader.upgrade() else { return false };
            let after = Position::new(reader.0.load(SeqCst));
            if after != tracked.after {
                (tracked.after, tracked.moved) = (after, Some(Instant::now()));
            }
            true
        });
    }

    /// The position that all have passed.
    pub fn lowest(&mut self) -> Position {
        self.refresh();
        self.0.iter().map(|tracked| tracked.after).min().unwrap_or(Position::new(u64::MAX))
    }

    /// The position of the slowest reader that slows writes, is moving, and has reached `start`.
    pub fn slowest_moving(&mut self, start: Position) -> Option<Position> {
        self.refresh();
        let is_moving =
            |tracked: &TrackedReader| tracked.moved.is_some_and(|at| at.elapsed() < STALL);
        let counts =
            |tracked: &&TrackedReader| tracked.pace == Pace::SlowsWrites && is_moving(tracked);
        self.0
            .iter()
            .filter(counts)
            .map(|tracked| tracked.after)
            .filter(|after| *after >= start)
            .min()
    }
}
