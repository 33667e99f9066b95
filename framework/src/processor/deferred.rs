//! The batches that a shard holds back, so that its checkpoint is [lazy](super::lazy).
//!
//! All shards pass theirs on at the same tick, so that the store can group their writes.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::control::Processor;
use crate::domain::Position;
use crate::journal::FeedBatch;

const TICK: Duration = Duration::from_secs(1);
/// A shard defers no more commits than this, nor more than an eighth of the tail.
const MOST_DEFERRED: usize = 4096;
const MOST_DEFERRED_BYTES: usize = 4 * 1024 * 1024;

/// What a shard has read, and not given to its sink yet.
pub(super) struct Deferred<'a> {
    processor: &'a Processor,
    /// How far the sink has been fed.
    fed: Position,
    /// The batches after that as one, and when it is due.
    pending: Option<(FeedBatch, Instant)>,
    bytes: usize,
}

impl<'a> Deferred<'a> {
    pub fn new(processor: &'a Processor, fed: Position) -> Self {
        Self { processor, fed, pending: None, bytes: 0 }
    }

    /// Keeps the next batch if it can wait, or else gives it back behind those that were kept.
    pub fn push(&mut self, mut batch: FeedBatch) -> Option<FeedBatch> {
        self.bytes += batch.entries.iter().map(|entry| entry.size).sum::<usize>();
        let can_wait = self.can_wait(&batch);
        let mut due = None;
        if let Some((mut earlier, at)) = self.pending.take() {
            earlier.entries.append(&mut batch.entries);
            (batch.entries, due) = (earlier.entries, Some(at));
        }
        if can_wait {
            self.pending = Some((batch, due.unwrap_or_else(next_tick)));
            return None;
        }
        Some(self.release(batch))
    }

    pub fn take(&mut self) -> Option<FeedBatch> {
        self.pending.take().map(|(batch, _)| self.release(batch))
    }

    fn release(&mut self, batch: FeedBatch) -> FeedBatch {
        (self.fed, self.bytes) = (batch.through, 0);
        batch
    }

    /// Waits until what it keeps must be taken.
    pub async fn due(&self) {
        let (Some(lazy), Some((_, due))) = (&self.processor.lazy, &self.pending) else {
            return std::future::pending().await;
        };
        let mut wanted = lazy.wanted.subscribe();
        let is_wanted = async { drop(wanted.wait_for(|wanted| *wanted > self.fed).await) };
        let _ = timeout_at(*due, is_wanted).await;
    }

    fn can_wait(&self, batch: &FeedBatch) -> bool {
        let Processor { node, selection, lazy, .. } = self.processor;
        lazy.is_some()
            // Waiters on a node of the first release cannot ask.
            && !self.processor.has_old_peers()
            && !batch.entries.iter().any(|entry| selection.selects_commit(entry))
            && self.bytes < MOST_DEFERRED_BYTES
            // Latest reads need the tail to reach back to the checkpoint.
            && self.fed >= node.tail.extent().start
            && node.tail.count_above(self.fed) < MOST_DEFERRED.min(node.settings.tail / 8)
    }
}

fn next_tick() -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let ticks = FIRST.elapsed().div_duration_f64(TICK).floor();
    *FIRST + TICK.mul_f64(ticks + 1.0)
}
