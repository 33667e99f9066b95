//! Lazy checkpoints. On a server each checkpoint is a transaction, so a shard defers the batches in
//! which its processor wants nothing.
//!
//! All shards pass theirs on at the same tick, so that the store can group their writes. Whoever
//! waits for a checkpoint asks for it, on any node, and then it moves at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use super::Processor;
use crate::domain::{Position, Slices};
use crate::journal::{FeedBatch, Node};
use crate::store::{CheckpointRequest, CheckpointRequests};

const TICK: Duration = Duration::from_secs(1);
/// A shard defers no more commits than this, nor more than an eighth of the tail.
const MOST_DEFERRED: usize = 4096;
const MOST_DEFERRED_BYTES: usize = 4 * 1024 * 1024;

type WantedPosition = watch::Sender<Position>;

/// One processor's side of the requests.
pub(super) struct LazyCheckpoints {
    id: u64,
    requests: CheckpointRequests,
    /// The highest position that anyone has waited for.
    wanted: Arc<WantedPosition>,
    /// The highest position that this node has asked the others for.
    sent: AtomicU64,
}

/// Hands the other nodes' requests to this node's processors.
struct Router(Mutex<HashMap<u64, Weak<WantedPosition>>>);

impl Router {
    fn start(node: &Node, requests: &CheckpointRequests) -> Arc<Self> {
        let router = Arc::new(Self(Mutex::default()));
        let (routes, mut incoming) = (router.clone(), requests.subscribe());
        node.tasks.spawn(async move {
            loop {
                match incoming.recv().await {
                    Ok(CheckpointRequest { processor, position }) => {
                        let wanted = routes.0.lock().get(&processor).and_then(Weak::upgrade);
                        wanted.inspect(|wanted| raise(wanted, position));
                    }
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return,
                }
            }
        });
        router
    }
}

fn raise(wanted: &WantedPosition, to: Position) {
    wanted.send_if_modified(|wanted| std::mem::replace(wanted, to.max(*wanted)) < to);
}

impl LazyCheckpoints {
    /// `None` if the store cannot carry requests, so that every checkpoint must move at once.
    pub fn new(node: &Node, roster: &str) -> Option<Self> {
        let requests = node.store.checkpoint_requests.clone()?;
        let (id, wanted) = (xxh3_64(roster.as_bytes()), Arc::<WantedPosition>::default());
        let router = node.extension(|| Router::start(node, &requests));
        let mut routes = router.0.lock();
        routes.retain(|_, wanted| wanted.strong_count() > 0);
        routes.insert(id, Arc::downgrade(&wanted));
        Some(Self { id, requests, wanted, sent: AtomicU64::new(0) })
    }
}

impl Processor {
    /// Has the shards of `slices` defer nothing until they have reached `position`.
    pub(super) async fn request_checkpoint(&self, slices: Slices, position: Position) {
        let Some(lazy) = &self.lazy else { return };
        // A request for a position that never comes would keep them from deferring for good.
        self.node.tail.until(|tail| tail.last >= position).await;
        raise(&lazy.wanted, position);
        let is_elsewhere = (self.shards.iter().zip(&self.desired.borrow().owned))
            .any(|(shard, is_owned)| !is_owned && shard.overlaps(slices));
        if is_elsewhere && lazy.sent.fetch_max(position.get(), Relaxed) < position.get() {
            lazy.requests.send(CheckpointRequest { processor: lazy.id, position });
        }
    }
}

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
