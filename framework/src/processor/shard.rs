//! The actor that runs one range of slices.

use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, stream};
use metrics::{counter, histogram};
use ractor::{ActorCell, ActorProcessingErr, ActorRef, ActorRuntime};

use super::control::Orders;
use super::{Fault, Processor, ShardState, Sink, Sinks};
use crate::base::{Backoff, guarded_async, local_message};
use crate::journal::Feed;

/// Tells a shard to do what its orders say now, until they change.
struct Turn;
local_message!(Turn);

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
        let _ = actor.send_message(Turn);
    }
}

#[ractor::actor(message = Turn, state = Backoff)]
impl Shard {
    async fn pre_start(
        &self,
        _myself: ActorRef<Turn>,
        _none: (),
    ) -> Result<Backoff, ActorProcessingErr> {
        Ok(Backoff::FOR_STORES)
    }

    async fn handle(
        &self,
        myself: ActorRef<Turn>,
        _turn: Turn,
        backoff: &mut Backoff,
    ) -> Result<(), ActorProcessingErr> {
        let (ordered, resumes) = {
            let orders = self.processor.orders.borrow();
            (self.ordered(&orders), orders.resumes)
        };
        self.set(ordered.clone());
        match ordered {
            ShardState::Stopped => myself.stop(None),
            ShardState::Running => {
                // Nothing starts a failed actor again, and its slices would wait for ever.
                let worked = guarded_async("the shard", self.work(backoff)).await;
                let worked = worked.unwrap_or_else(|panic| Err(Fault::Retry(panic.to_string())));
                if let Err(fault) = worked {
                    self.recover(fault, resumes, backoff).await;
                }
            }
            idle => self.until(|orders| self.ordered(orders) != idle).await,
        }
        let _ = myself.send_message(Turn);
        Ok(())
    }
}

impl Shard {
    fn ordered(&self, orders: &Orders) -> ShardState {
        match orders {
            Orders { is_stopped: true, .. } => ShardState::Stopped,
            Orders { owned, .. } if !owned[self.index] => ShardState::Elsewhere,
            Orders { is_paused: true, .. } => ShardState::Paused,
            _ => ShardState::Running,
        }
    }

    fn set(&self, state: ShardState) {
        self.processor.progress.send_modify(|progress| progress.states[self.index] = state);
    }

    async fn until(&self, is_met: impl FnMut(&Orders) -> bool) {
        let _ = self.processor.orders.subscribe().wait_for(is_met).await;
    }

    async fn interrupted(&self) {
        self.until(|orders| self.ordered(orders) != ShardState::Running).await;
    }

    async fn work(&self, backoff: &mut Backoff) -> Result<(), Fault> {
        let slices = self.processor.shards[self.index];
        let mut sink = self.sinks.open(self.processor.clone(), slices).await?;
        let worked = self.feed(&mut *sink, backoff).await;
        let finished = sink.finish().await;
        self.processor.report(sink.checkpoints());
        worked.and(finished)
    }

    async fn feed(&self, sink: &mut dyn Sink, backoff: &mut Backoff) -> Result<(), Fault> {
        let Processor { node, name, selection, shards, .. } = &*self.processor;
        let after = sink.checkpoints().lowest(shards[self.index]);
        let feed = Feed::new(node.clone(), name, selection.clone(), after).reading_ahead();
        // As a stream, a read of the store outlives the turns of the loop.
        let mut batches =
            pin!(stream::unfold(feed, |mut feed| async { Some((feed.next().await, feed)) }));
        let mut interrupted = pin!(self.interrupted());
        let delays = histogram!("evenfold_processor_delay_seconds", "processor" => name.clone());
        loop {
            self.processor.report(sink.checkpoints());
            if sink.checkpoints().lowest(shards[self.index]) > after {
                *backoff = Backoff::FOR_STORES;
            }
            let has_room = sink.has_room();
            tokio::select! {
                biased;
                () = &mut interrupted => return Ok(()),
                Some(batch) = batches.next(), if has_room => {
                    let batch = batch?;
                    let oldest = batch.entries.first().map(|entry| entry.stored.commit.time);
                    sink.take(batch).await?;
                    oldest.inspect(|time| delays.record(node.settings.clock.now().since(*time)));
                }
                () = sink.stirred() => sink.tend().await?,
            }
            // A shard with a backlog in the tail would otherwise never leave its worker.
            tokio::task::yield_now().await;
        }
    }

    async fn recover(&self, fault: Fault, resumes: u64, backoff: &mut Backoff) {
        let name = &self.processor.name;
        let count = |fault: &'static str| {
            counter!("evenfold_processor_faults_total", "processor" => name.clone(), "fault" => fault)
                .increment(1);
        };
        match fault {
            Fault::Stale => {}
            Fault::Retry(reason) => {
                count("retry");
                tracing::warn!(name, reason, "a shard will try again");
                self.set(ShardState::Retrying(reason));
            }
            Fault::Halt(failure) => {
                count("halt");
                tracing::error!(%failure, "a shard has halted");
                self.set(ShardState::Halted(failure));
                let is_over = |orders: &Orders| {
                    orders.resumes != resumes || orders.is_stopped || !orders.owned[self.index]
                };
                return self.until(is_over).await;
            }
        }
        let _ = tokio::time::timeout(backoff.pause(), self.interrupted()).await;
    }
}
