//! The driver of a shard's [`HandlerMachine`]: it runs its tasks, and reads and writes its marks.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::future::join_all;
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};

use super::backlog::ScannedPage;
use super::dead_letter::DeadLetterChange;
use super::dispatcher::{DeliveryError, Dispatcher, HandlerShared};
use super::event::{HandlerEvent, HandlerKey};
use super::machine::{HandlerAction, HandlerMachine};
use crate::base::deadline_after;
use crate::domain::{Invalid, Position, Slices};
use crate::journal::{Feed, FeedBatch};
use crate::processor::{Processor, Sink, SinkError, Sinks};
use crate::store::{Checkpoints, Sharing, Swap};

/// The checkpoint is stored at most this often, since each time is a sync.
const SAVE_EVERY: Duration = Duration::from_millis(20);
/// How often a shard with dead letters looks whether another node has resolved one.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// How many marks are read or written together. Writes to a folder then share a sync.
const MARKS_AT_ONCE: usize = 16;

impl Sinks for Arc<HandlerShared> {
    fn open(
        &self,
        processor: Arc<Processor>,
        slices: Slices,
    ) -> BoxFuture<'_, Result<Box<dyn Sink>, SinkError>> {
        Box::pin(async move {
            let dispatcher = Dispatcher::new(self.clone(), processor);
            // First, so that no resolution falls between the reading and the subscription.
            let resolutions = self.resolutions.subscribe();
            let marks = dispatcher.marks();
            let machine = HandlerMachine::new(
                slices,
                self.declaration.on_failure,
                marks.checkpoints_or(Position::START).await?,
                marks.discards().await?,
                marks.letters().await?,
            );
            let mut sink = HandlerSink {
                machine,
                dispatcher,
                slices,
                tasks: JoinSet::new(),
                joined: None,
                scan: None,
                resolutions,
                resolved: Vec::new(),
                next_poll: None,
                saved_at: Instant::now(),
            };
            sink.run_actions().await?;
            Ok(Box::new(sink) as _)
        })
    }
}

enum Completed {
    Delivery(HandlerKey, Result<(), DeliveryError>),
    Scan(Box<Feed>, Result<ScannedPage, SinkError>),
}

struct HandlerSink {
    machine: HandlerMachine,
    dispatcher: Arc<Dispatcher>,
    slices: Slices,
    tasks: JoinSet<Completed>,
    /// The task whose end woke the shard.
    joined: Option<Result<Completed, JoinError>>,
    /// The feed of a scan for backlogs, between two pages.
    scan: Option<Box<Feed>>,
    resolutions: broadcast::Receiver<String>,
    /// The keys whose dead letters are to be read again.
    resolved: Vec<String>,
    /// When all dead letters are to be read again.
    next_poll: Option<Instant>,
    saved_at: Instant,
}

impl Sink for HandlerSink {
    fn checkpoints(&self) -> &Checkpoints {
        self.machine.checkpoints()
    }

    fn take(&mut self, batch: FeedBatch) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            let enqueue = |key, event: HandlerEvent| self.machine.enqueue(key, event);
            let (through, unreadable) = self.dispatcher.route(batch, enqueue);
            self.machine.read_through(through, unreadable);
            self.poll().await
        })
    }

    fn has_room(&self) -> bool {
        self.machine.has_room()
    }

    fn ready(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let save = self.machine.next_checkpoint().map(|_| self.saved_at + SAVE_EVERY);
            let wake = save.into_iter().chain(self.next_poll).min();
            tokio::select! {
                Some(joined) = self.tasks.join_next() => self.joined = Some(joined),
                resolved = self.resolutions.recv() => match resolved {
                    Ok(key) => self.resolved.push(key),
                    Err(_) => self.next_poll = Some(Instant::now()),
                },
                () = sleep_until(wake.unwrap_or_else(|| deadline_after(Duration::MAX))) => {}
            }
        })
    }

    fn poll(&mut self) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            while let Some(joined) = self.joined.take().or_else(|| self.tasks.try_join_next()) {
                self.complete(joined)?;
            }
            self.read_letters().await?;
            self.run_actions().await?;
            if self.saved_at.elapsed() >= SAVE_EVERY {
                self.save().await?;
            }
            self.machine.dead_end().map_or(Ok(()), |failure| Err(SinkError::Halt(failure)))
        })
    }

    fn finish(&mut self) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            self.dispatcher.stop();
            let grace = self.dispatcher.processor.node.settings.timeout / 2;
            let _ = timeout(grace, async {
                while let Some(joined) = self.tasks.join_next().await {
                    // An event that was not delivered comes again when the shard does.
                    if let Ok(Completed::Delivery(key, Ok(()))) = joined {
                        self.machine.delivered(key);
                        let _ = self.run_actions().await;
                    }
                }
            })
            .await;
            self.tasks.shutdown().await;
            self.save().await
        })
    }
}

impl HandlerSink {
    fn complete(&mut self, joined: Result<Completed, JoinError>) -> Result<(), SinkError> {
        // A task that has died leaves its key or its scan in flight, so the shard starts again.
        let completed = joined.map_err(|error| match error.try_into_panic() {
            Ok(panic) => {
                SinkError::Retry(Invalid::panicked("a handler's task", &*panic).to_string())
            }
            Err(cancelled) => SinkError::Retry(cancelled.to_string()),
        })?;
        match completed {
            Completed::Delivery(key, result) => match result {
                Ok(()) => self.machine.delivered(key),
                Err(DeliveryError::GaveUp(event)) => self.machine.gave_up(key, event)?,
                Err(DeliveryError::Interrupted) => return Err(SinkError::Stale),
                Err(DeliveryError::Store(error)) => return Err(error.into()),
            },
            Completed::Scan(feed, page) => {
                self.scan = Some(feed);
                self.machine.scanned(page?);
            }
        }
        Ok(())
    }

    async fn run_actions(&mut self) -> Result<(), SinkError> {
        loop {
            let mut changes = Vec::new();
            for action in self.machine.actions() {
                let dispatcher = self.dispatcher.clone();
                match action {
                    HandlerAction::Store(change) => changes.push(change),
                    _ if dispatcher.is_stopped() => {}
                    HandlerAction::Deliver(key, event) => self.spawn(async move {
                        let result = dispatcher.deliver(&key, event, None).await;
                        Completed::Delivery(key, result)
                    }),
                    HandlerAction::Replay(key, offsets) => self.spawn(async move {
                        let result = dispatcher.replay(&key, offsets).await;
                        Completed::Delivery(key, result)
                    }),
                    HandlerAction::Scan(after) => {
                        let feed = self.scan.take().filter(|feed| feed.after == after);
                        let mut feed = feed.unwrap_or_else(|| Box::new(dispatcher.feed(after)));
                        let slices = self.slices;
                        self.spawn(async move {
                            let page = dispatcher.scan(&mut feed, slices).await;
                            Completed::Scan(feed, page)
                        });
                    }
                }
            }
            if changes.is_empty() {
                break;
            }
            self.store_letters(changes).await?;
        }
        let is_shared = self.dispatcher.processor.node.store.sharing != Sharing::Exclusive;
        if is_shared && self.machine.has_dead_letters() {
            self.next_poll.get_or_insert_with(|| Instant::now() + POLL_EVERY);
        }
        Ok(())
    }

    fn spawn(&mut self, task: impl Future<Output = Completed> + Send + 'static) {
        self.tasks.spawn(task);
    }

    async fn store_letters(&mut self, mut changes: Vec<DeadLetterChange>) -> Result<(), SinkError> {
        let marks = self.dispatcher.marks();
        let now = self.dispatcher.processor.node.settings.clock.now();
        while !changes.is_empty() {
            let group = changes.split_off(changes.len().saturating_sub(MARKS_AT_ONCE));
            let letters = join_all(group.iter().map(|change| marks.apply(change, now))).await;
            for (change, letter) in group.into_iter().zip(letters) {
                self.machine.letter_stored(change, letter?);
            }
        }
        Ok(())
    }

    /// Reads the dead letters that were resolved on this node, or all of them if that is due.
    async fn read_letters(&mut self) -> Result<(), SinkError> {
        loop {
            match self.resolutions.try_recv() {
                Ok(key) => self.resolved.push(key),
                Err(TryRecvError::Lagged(_)) => self.next_poll = Some(Instant::now()),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        let (marks, mut keys) = (self.dispatcher.marks(), take(&mut self.resolved));
        if self.next_poll.take_if(|due| *due <= Instant::now()).is_some() {
            return self.machine.letters_read(marks.letters().await?);
        }
        keys.retain(|key| self.machine.owns(key));
        for group in keys.chunks(MARKS_AT_ONCE) {
            let letters = join_all(group.iter().map(|key| marks.letter(key))).await;
            for (key, letter) in group.iter().zip(letters) {
                self.machine.letter_read(key.into(), letter?)?;
            }
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<(), SinkError> {
        let Some(to) = self.machine.next_checkpoint() else { return Ok(()) };
        let marks = self.dispatcher.marks();
        if marks.advance(self.slices, self.machine.checkpoints(), to).await? == Swap::Stale {
            return Err(SinkError::Stale);
        }
        self.saved_at = Instant::now();
        for (key, offset) in self.machine.checkpoint_stored(to) {
            // If it is stale, the shard's next owner has taken charge of it.
            let _ = marks.replace_discard(&key, Some(offset), None).await?;
        }
        Ok(())
    }
}
