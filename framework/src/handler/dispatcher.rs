//! Taking events to a handler's code: their keys, their attempts, and the pauses between those.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use metrics::counter;
use tokio::sync::{Semaphore, SemaphorePermit, broadcast};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::backlog::ScannedPage;
use super::dead_letter::Undeliverable;
use super::event::{HandlerEvent, HandlerKey, Offset};
use super::in_flight::InFlight;
use super::marks::HandlerMarks;
use super::{Declaration, Delivery, explain};
use crate::base::{Error, Failure, guarded_async, trace_context};
use crate::domain::{Position, Slice, Slices};
use crate::entity::Entities;
use crate::journal::{Entry, Feed, FeedBatch, commit_at};
use crate::processor::{Processor, SinkError};
use crate::store::{StoreError, StoreErrorKind};
use crate::view::Core;

/// A shard that falls this many resolutions behind reads all of its dead letters again.
const QUEUED_RESOLUTIONS: usize = 256;

/// What all shards of one handler share on a node.
pub(super) struct HandlerShared {
    pub declaration: Declaration,
    pub entities: Arc<Entities>,
    pub views: Vec<Arc<Core>>,
    pub in_flight: InFlight,
    /// The key of each dead letter that is resolved on this node.
    pub resolutions: broadcast::Sender<String>,
    workers: Semaphore,
}

impl HandlerShared {
    pub fn new(
        declaration: Declaration,
        entities: Arc<Entities>,
        views: Vec<Arc<Core>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            workers: Semaphore::new(declaration.concurrency.min(Semaphore::MAX_PERMITS)),
            resolutions: broadcast::Sender::new(QUEUED_RESOLUTIONS),
            in_flight: InFlight::default(),
            declaration,
            entities,
            views,
        })
    }
}

/// Why an event was not delivered.
pub(super) enum DeliveryError {
    /// The shard is ending, or has lost its lease.
    Interrupted,
    GaveUp(Box<Undeliverable>),
    /// The event could not be read from the journal.
    Store(StoreError),
}

/// Delivers for one shard, until that stops.
pub(super) struct Dispatcher {
    pub shared: Arc<HandlerShared>,
    pub processor: Arc<Processor>,
    stopped: CancellationToken,
}

impl Dispatcher {
    pub fn new(shared: Arc<HandlerShared>, processor: Arc<Processor>) -> Arc<Self> {
        Arc::new(Self { shared, processor, stopped: CancellationToken::new() })
    }

    /// Lets the attempts in flight end, and starts no other.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.is_cancelled()
    }

    pub fn may_work(&self) -> bool {
        !self.is_stopped() && self.processor.holds_lease()
    }

    pub fn stored_name(&self) -> &str {
        &self.shared.declaration.stored_name
    }

    pub fn marks(&self) -> HandlerMarks<'_> {
        HandlerMarks::of(&self.processor.node, &self.shared.declaration)
    }

    /// Gives `visit` each event that the handler wants, with its key. Gives the batch's end, or
    /// else the last commit that it could read, if any, and the one that it could not.
    pub fn route(
        &self,
        batch: FeedBatch,
        mut visit: impl FnMut(String, HandlerEvent),
    ) -> (Position, Option<Box<Failure>>) {
        let mut last_read = Position::START;
        for entry in batch.entries {
            match self.shared.declaration.keys(&entry) {
                Ok(keys) => {
                    for (index, key) in keys {
                        visit(key, HandlerEvent { entry: entry.clone(), index });
                    }
                }
                Err(why) => {
                    let failure = Failure::invalid(&self.processor.name, &entry.stored, &why);
                    return (last_read, Some(Box::new(failure)));
                }
            }
            last_read = entry.position();
        }
        (batch.through, None)
    }

    /// Tries an event until it is delivered. The first attempt uses `worker`, if there is one.
    pub async fn deliver(
        self: &Arc<Self>,
        key: &HandlerKey,
        event: HandlerEvent,
        worker: Option<SemaphorePermit<'_>>,
    ) -> Result<(), DeliveryError> {
        let (dispatcher, has_met_unreadable) = (self.clone(), Arc::default());
        let mut delivery = Delivery { dispatcher, event, part: 0, attempt: 1, has_met_unreadable };
        // The application's code also runs between attempts: a subscriber, a recorder, a `Drop`.
        let result = guarded_async("a delivery", self.retry(key, &mut delivery, worker)).await;
        result.unwrap_or_else(|panic| {
            let HandlerEvent { entry, index } = delivery.event;
            let failure = Failure::new(&self.processor.name, &entry.stored, panic);
            Err(DeliveryError::GaveUp(Box::new(Undeliverable { failure, index })))
        })
    }

    async fn retry<'a>(
        &'a self,
        key: &HandlerKey,
        delivery: &mut Delivery,
        mut worker: Option<SemaphorePermit<'a>>,
    ) -> Result<(), DeliveryError> {
        let Declaration { name, attempts, backoff, .. } = &self.shared.declaration;
        let (mut backoff, mut tracked) = (*backoff, None);
        loop {
            // Held only during an attempt, so that a key that is pausing holds up no other.
            let worker = self.worker(worker.take()).await?;
            let HandlerEvent { ref entry, index } = delivery.event;
            let tracked = tracked.get_or_insert_with(|| self.shared.in_flight.track(key, entry));
            if delivery.attempt > 1 {
                tracked.retrying(delivery.attempt);
            }
            let cause = entry.stored.commit.metadata();
            let attempted = trace_context::continued(cause, self.attempt(key, delivery)).await;
            drop(worker);
            // Even if the handler has passed over the error, a node that can read would do more.
            let is_unreadable = delivery.has_met_unreadable.swap(false, Relaxed);
            if is_unreadable && self.processor.give_way(Slice::of(&key.to_string()).into()).await {
                return Err(DeliveryError::Interrupted);
            }
            let Err(reason) = attempted else { return Ok(()) };

            let failure = Failure::new(name, &entry.stored, reason);
            counter!("evenfold_failed_deliveries_total", "handler" => name.clone()).increment(1);
            tracing::warn!(%failure, attempt = delivery.attempt, "a delivery failed");
            if attempts.is_some_and(|most| delivery.attempt >= most) && self.may_work() {
                return Err(DeliveryError::GaveUp(Box::new(Undeliverable { failure, index })));
            }
            tracked.failed(failure.reason);
            self.stopped.run_until_cancelled(backoff.wait()).await;
            delivery.attempt = delivery.attempt.saturating_add(1);
        }
    }

    async fn worker<'a>(
        &'a self,
        held: Option<SemaphorePermit<'a>>,
    ) -> Result<SemaphorePermit<'a>, DeliveryError> {
        let worker = match held {
            Some(worker) => Some(worker),
            None => self
                .stopped
                .run_until_cancelled(self.shared.workers.acquire())
                .await
                .and_then(Result::ok),
        };
        worker.filter(|_| self.may_work()).ok_or(DeliveryError::Interrupted)
    }

    async fn attempt(&self, key: &HandlerKey, delivery: &Delivery) -> Result<(), String> {
        let (declaration, stored) = (&self.shared.declaration, &delivery.event.entry.stored);
        let span = tracing::debug_span!(
            "handle",
            handler = declaration.name,
            commit = %stored.commit.id,
            position = %stored.position,
            attempt = delivery.attempt,
        );
        let code = async {
            let handled = match declaration.attempt_timeout {
                None => declaration.handle(key, delivery).await,
                Some(limit) => timeout(limit, declaration.handle(key, delivery))
                    .await
                    .map_err(|_| format!("the attempt timed out after {limit:?}"))?,
            };
            let invalid = handled.as_ref().err().and_then(|error| error.downcast_ref());
            invalid.inspect(|invalid| delivery.note(invalid));
            handled.map_err(explain)
        };
        let result = guarded_async("handle", code).instrument(span).await;
        result.unwrap_or_else(|panic| Err(panic.to_string()))
    }

    /// Delivers events of a parked key's backlog. They were never copied anywhere, so they are
    /// read from the journal again.
    pub async fn replay(
        self: &Arc<Self>,
        key: &HandlerKey,
        offsets: Vec<Offset>,
    ) -> Result<(), DeliveryError> {
        let mut last: Option<Arc<Entry>> = None;
        for Offset { position, index } in offsets {
            // Reading takes a worker, so that many retries at once do not crowd the store.
            let worker = self.worker(None).await?;
            let entry = match last.filter(|entry| entry.position() == position) {
                Some(entry) => entry,
                None => self.read(position).await.map_err(DeliveryError::Store)?,
            };
            last = Some(entry.clone());
            self.deliver(key, HandlerEvent { entry, index }, Some(worker)).await?;
        }
        Ok(())
    }

    async fn read(&self, position: Position) -> Result<Arc<Entry>, StoreError> {
        let node = &self.processor.node;
        let first = match node.tail.read(position.before(), 1).and_then(|(mut one, _)| one.pop()) {
            Some(entry) => Some(entry),
            None => commit_at(&*node.store.journal, position).await?.map(Entry::read),
        };
        first.filter(|entry| entry.position() == position).ok_or_else(|| {
            StoreErrorKind::Damaged.because(format_args!("the commit at {position} is missing"))
        })
    }

    pub fn feed(&self, after: Position) -> Feed {
        let Processor { node, name, selection, .. } = &*self.processor;
        Feed::new(node.clone(), name, selection.clone(), after)
    }

    /// Finds the keys of a feed's next page, for the shard of `slices`.
    pub async fn scan(&self, feed: &mut Feed, slices: Slices) -> Result<ScannedPage, SinkError> {
        let (after, mut events) = (feed.after, Vec::new());
        let (through, unreadable) = match self.stopped.run_until_cancelled(feed.next()).await {
            Some(Ok(batch)) => {
                self.route(batch, |key, event| events.push((key.into(), event.offset())))
            }
            Some(Err(Error::Halted(failure))) => (after, Some(failure)),
            Some(Err(error)) => return Err(error.into()),
            None => return Err(SinkError::Stale),
        };
        if unreadable.as_ref().is_some_and(|failure| failure.is_unreadable)
            && self.processor.give_way(slices).await
        {
            return Err(SinkError::Stale);
        }
        let through = unreadable.as_ref().map_or(through, |failure| failure.position.before());
        Ok(ScannedPage { after, through, events, unreadable })
    }
}
