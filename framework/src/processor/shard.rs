//! The actor that runs one range of slices.

use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, stream};
use metrics::{counter, histogram};
use ractor::{ActorCell, ActorProcessingErr, ActorRef, ActorRuntime};

use super::control::Desired;
use super::deferred::Deferred;
use super::{Processor, ShardState, Sink, SinkError, Sinks};
use crate::base::{Backoff, Failure, guarded_async, local_message};
use crate::journal::Feed;

/// Tells a shard to take on its desired state, until that changes.
struct Reconcile;
local_message!(Reconcile);

struct Shard {
    processor: Arc<Processor>,
    index: usize,
    sinks: Arc<dyn Sinks>,
}

pub(super) fn spawn(
    processor: &Arc<Processor>,
    index: usize,
    sinks: Arc<dyn Sinks>,
    supervisor: &ActorCell,
) {
    let shard = Shard { processor: processor.clone(), index, sinks };
    // Either call fails only if the app has ended.
    if let Ok((actor, _)) = ActorRuntime::spawn_linked_instant(None, shard, (), supervisor.clone())
    {
        let _ = actor.send_message(Reconcile);
    }
}

#[ractor::actor(message = Reconcile, state = Backoff)]
impl Shard {
    async fn pre_start(
        &self,
        _myself: ActorRef<Reconcile>,
        _none: (),
    ) -> Result<Backoff, ActorProcessingErr> {
        Ok(Backoff::FOR_STORES)
    }

    async fn handle(
        &self,
        myself: ActorRef<Reconcile>,
        _message: Reconcile,
        backoff: &mut Backoff,
    ) -> Result<(), ActorProcessingErr> {
        let state = self.desired_state(&self.processor.desired.borrow());
        self.set(state.clone());
        match state {
            ShardState::Stopped => myself.stop(None),
            ShardState::Running => {
                // Nothing starts a failed actor again, and its slices would wait for ever.
                let worked = guarded_async("the shard", self.work(backoff)).await;
                let worked =
                    worked.unwrap_or_else(|panic| Err(SinkError::Retry(panic.to_string())));
                if let Err(error) = worked {
                    self.recover(error, backoff).await;
                }
            }
            idle => self.until(|desired| self.desired_state(desired) != idle).await,
        }
        let _ = myself.send_message(Reconcile);
        Ok(())
    }
}

/// A shard that is killed with its app must not go on looking alive.
impl Drop for Shard {
    fn drop(&mut self) {
        self.set(ShardState::Stopped);
    }
}

impl Shard {
    fn desired_state(&self, desired: &Desired) -> ShardState {
        match desired {
            Desired { is_stopped: true, .. } => ShardState::Stopped,
            Desired { owned, .. } if !owned[self.index] => ShardState::Elsewhere,
            Desired { is_paused: true, .. } => ShardState::Paused,
            _ => ShardState::Running,
        }
    }

    fn set(&self, state: ShardState) {
        let Processor { progress, next_round, .. } = &*self.processor;
        let is_halted = matches!(state, ShardState::Halted(_));
        let is_released =
            state == ShardState::Elsewhere && progress.borrow().states[self.index] != state;
        progress.send_modify(|progress| progress.states[self.index] = state);
        // The other nodes should learn of each at once.
        if let Some(next_round) = next_round
            && (is_halted || is_released || progress.borrow().has_stopped())
        {
            next_round.notify_one();
        }
    }

    async fn until(&self, is_met: impl FnMut(&Desired) -> bool) {
        let _ = self.processor.desired.subscribe().wait_for(is_met).await;
    }

    async fn interrupted(&self) {
        self.until(|desired| self.desired_state(desired) != ShardState::Running).await;
    }

    /// Waits until this halted shard is resumed, stopped or given to another node.
    async fn until_resumed(&self) {
        let mut progress = self.processor.progress.subscribe();
        let resumed = async {
            let is_halted = |state: &ShardState| matches!(state, ShardState::Halted(_));
            drop(progress.wait_for(|progress| !is_halted(&progress.states[self.index])).await);
        };
        tokio::select! {
            () = resumed => {}
            () = self.until(|desired| desired.is_stopped || !desired.owned[self.index]) => {}
        }
    }

    async fn work(&self, backoff: &mut Backoff) -> Result<(), SinkError> {
        let slices = self.processor.shards[self.index];
        let Processor { name, pages, .. } = &*self.processor;
        // The feed comes first, so that the other shards keep their pages while the sink opens.
        let mut feed = Feed::sharing(pages.clone(), name, self.processor.lowest(slices));
        feed.needs_every_commit = self.processor.needs_every_commit;
        let mut sink = self.sinks.open(self.processor.clone(), slices).await?;
        feed.after = sink.checkpoints().lowest(slices);
        let worked = self.consume(feed, &mut *sink, backoff).await;
        let finished = sink.finish().await;
        self.processor.report(sink.checkpoints());
        worked.and(finished)
    }

    async fn consume(
        &self,
        feed: Feed,
        sink: &mut dyn Sink,
        backoff: &mut Backoff,
    ) -> Result<(), SinkError> {
        let Processor { node, name, shards, .. } = &*self.processor;
        let after = feed.after;
        // As a stream, a read of the store outlives the iterations of the loop.
        let mut batches =
            pin!(stream::unfold(feed, |mut feed| async { Some((feed.next().await, feed)) }));
        let mut interrupted = pin!(self.interrupted());
        let delays = histogram!("evenfold_processor_delay_seconds", "processor" => name.clone());
        let mut deferred = Deferred::new(&self.processor, after);
        let mut rewound = self.processor.rewound.subscribe();
        let ended = loop {
            self.processor.report(sink.checkpoints());
            if sink.checkpoints().lowest(shards[self.index]) > after {
                *backoff = Backoff::FOR_STORES;
            }
            let has_room = sink.has_room();
            tokio::select! {
                biased;
                () = &mut interrupted => break Ok(()),
                Ok(()) = rewound.changed() => {
                    if sink.checkpoints().is_ahead_of(&rewound.borrow(), shards[self.index]) {
                        return Err(SinkError::Stale);
                    }
                }
                () = deferred.due(), if has_room => flush(&mut deferred, sink).await?,
                Some(batch) = batches.next(), if has_room => {
                    let batch = match batch {
                        Ok(batch) => batch,
                        Err(error) => break Err(error.into()),
                    };
                    let oldest = batch.entries.first().map(|entry| entry.stored.commit.time);
                    if let Some(batch) = deferred.push(batch) {
                        sink.take(batch).await?;
                        oldest.inspect(|time| delays.record(node.settings.clock.now().since(*time)));
                    }
                }
                () = sink.ready() => sink.poll().await?,
            }
            // A shard with a backlog in the tail would otherwise never leave its worker.
            tokio::task::yield_now().await;
        };
        ended.and(flush(&mut deferred, sink).await)
    }

    /// A purge that is under way leaves any part of a history. What failed on that will soon be gone.
    async fn is_being_purged(&self, failure: &Failure) -> bool {
        let Processor { node, needs_every_commit, .. } = &*self.processor;
        !needs_every_commit
            && matches!(node.tombstone_of(&failure.entity).await,
                Ok(Some(tombstone)) if tombstone.position > failure.position)
    }

    async fn recover(&self, error: SinkError, backoff: &mut Backoff) {
        let name = &self.processor.name;
        let count = |fault: &'static str| {
            counter!("evenfold_processor_faults_total", "processor" => name.clone(), "fault" => fault)
                .increment(1);
        };
        let error = match error {
            SinkError::Halt(failure) if self.is_being_purged(&failure).await => {
                SinkError::Retry(format!("{} is being purged", failure.entity))
            }
            other => other,
        };
        match error {
            SinkError::Stale => {}
            SinkError::Retry(reason) => {
                count("retry");
                tracing::warn!(name, reason, "a shard will try again");
                self.set(ShardState::Retrying(reason));
            }
            SinkError::Halt(failure) => {
                let slices = self.processor.shards[self.index];
                if failure.is_unreadable && self.processor.give_way(slices).await {
                    return;
                }
                count("halt");
                tracing::error!(%failure, "a shard has halted");
                self.set(ShardState::Halted(failure));
                return self.until_resumed().await;
            }
        }
        let _ = tokio::time::timeout(backoff.pause(), self.interrupted()).await;
    }
}

async fn flush(deferred: &mut Deferred<'_>, sink: &mut dyn Sink) -> Result<(), SinkError> {
    match deferred.take() {
        Some(batch) if sink.has_room() => sink.take(batch).await,
        _ => Ok(()),
    }
}
