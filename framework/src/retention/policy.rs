//! The shard that purges entities a stated time after they were closed. One node runs it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use ractor::ActorCell;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use xxhash_rust::xxh3::xxh3_64;

use super::needs::MOST_BLOCKERS;
use super::{ClosedEntities, Purger};
use crate::base::{Backoff, Error, PurgeBlocker};
use crate::domain::{EntityKey, Position, Slices, Timestamp};
use crate::journal::{FeedBatch, Pace, Schema, Selection};
use crate::processor::{Plan, Processor, Sink, SinkError, Sinks};
use crate::store::mark::LEASE;
use crate::store::{Checkpoints, Sharing};
use crate::view::{Core, Cursor, View};

/// How many entities share one look at the checkpoints, and one removal.
const ENTITIES_PER_PASS: usize = 1000;
/// The pause after a pass, in which the next batch gathers.
const PAUSE: Duration = Duration::from_millis(250);
/// The pauses after passes that had to leave an entity.
const BACKOFF: Backoff = Backoff::new(PAUSE, Duration::from_secs(30));

/// Entities of this aggregate are purged so long after they were closed.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub schema: Schema,
    pub after: Duration,
}

/// What one node has done about a [policy](crate::Builder::purge_after). Of several nodes, one at
/// a time applies the policies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RetentionStatus {
    /// The aggregate.
    pub aggregate: String,
    /// How many of its entities the policy has purged on this node, since it opened.
    pub purged: u64,
    /// What keeps entities whose time has come from being purged: the first 100.
    pub blockers: Vec<PurgeBlocker>,
    /// Why the last attempt failed, if it did. It is made again.
    pub last_error: Option<String>,
}

pub(crate) struct Retention {
    pub processor: Arc<Processor>,
    pub view: Arc<Core>,
    pub(super) shared: RetentionShared,
}

impl Retention {
    pub fn start(
        supervisor: &ActorCell,
        purger: Arc<Purger>,
        view: Arc<Core>,
        policies: Vec<Policy>,
    ) -> Self {
        let node = purger.node.clone();
        let mut aggregates: Vec<_> = policies.iter().map(|it| it.schema.name.to_owned()).collect();
        let status = |aggregate: &String| RetentionStatus {
            aggregate: aggregate.clone(),
            purged: 0,
            blockers: Vec::new(),
            last_error: None,
        };
        let statuses = Arc::new(Mutex::new(aggregates.iter().map(status).collect()));
        aggregates.sort_unstable();
        // Nodes with policies for other aggregates keep another roster.
        let roster = format!("{LEASE}retention/{:016x}", xxh3_64(aggregates.join("/").as_bytes()));
        let plan = Plan {
            name: "$retention".to_owned(),
            selection: Arc::new(Selection { aggregates, ..Selection::default() }),
            shards: 1,
            checkpoints: Checkpoints::all(node.opened_at),
            roster: (node.store.sharing != Sharing::Exclusive).then_some(roster),
            generation: 0,
            is_paused: false,
            pace: Pace::Free,
            needs_every_commit: false,
        };
        let closed = View::among(std::slice::from_ref(&view));
        let (hurry, purging) = Default::default();
        let shared = RetentionShared { purger, closed, policies, statuses, hurry, purging };
        let processor = Processor::start(&node, supervisor, plan, Arc::new(shared.clone()));
        Self { processor, view, shared }
    }

    pub fn status(&self) -> Vec<RetentionStatus> {
        self.shared.statuses.lock().clone()
    }
}

#[derive(Clone)]
pub(super) struct RetentionShared {
    purger: Arc<Purger>,
    pub closed: View<ClosedEntities>,
    pub policies: Vec<Policy>,
    statuses: Arc<Mutex<Vec<RetentionStatus>>>,
    /// Ends the pauses between passes, because someone waits for a purge.
    pub hurry: Arc<Notify>,
    /// Held until a batch shows in the statuses.
    pub purging: Arc<tokio::sync::Mutex<()>>,
}

impl Sinks for RetentionShared {
    fn open(
        &self,
        processor: Arc<Processor>,
        _: Slices,
    ) -> BoxFuture<'_, Result<Box<dyn Sink>, SinkError>> {
        Box::pin(async move {
            // It stores nothing: it looks at the view first, and follows the journal from there.
            let checkpoints = Checkpoints::all(processor.node.store.journal.end().await?);
            let schedules = self.policies.iter().map(|_| PolicySchedule::new()).collect();
            let sink = RetentionSink { shared: self.clone(), processor, checkpoints, schedules };
            Ok(Box::new(sink) as _)
        })
    }
}

/// One policy's passes over its closed entities, oldest first.
struct PolicySchedule {
    /// When, by the app's clock, there is something to purge.
    due: Option<Timestamp>,
    /// No batch begins before this.
    rests_until: Instant,
    backoff: Backoff,
    pass: PolicyPass,
}

#[derive(Default)]
struct PolicyPass {
    next: Option<Cursor>,
    blockers: BTreeSet<PurgeBlocker>,
    error: Option<String>,
    has_purged: bool,
}

impl PolicySchedule {
    const DUE_NOW: Option<Timestamp> = Some(Timestamp::from_micros(i64::MIN));

    fn new() -> Self {
        Self {
            due: Self::DUE_NOW,
            rests_until: Instant::now(),
            backoff: BACKOFF,
            pass: PolicyPass::default(),
        }
    }

    fn end_pass(&mut self, next_due: Option<Timestamp>, status: &mut RetentionStatus) {
        let PolicyPass { blockers, error, has_purged, .. } = std::mem::take(&mut self.pass);
        let is_complete = blockers.is_empty() && error.is_none();
        if is_complete || has_purged {
            self.backoff = BACKOFF;
        }
        self.due = if is_complete { next_due } else { Self::DUE_NOW };
        self.rests_until = Instant::now() + if is_complete { PAUSE } else { self.backoff.pause() };
        (status.blockers, status.last_error) = (blockers.into_iter().collect(), error);
    }
}

struct RetentionSink {
    shared: RetentionShared,
    processor: Arc<Processor>,
    checkpoints: Checkpoints,
    /// One for each policy.
    schedules: Vec<PolicySchedule>,
}

impl Sink for RetentionSink {
    fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    fn take(&mut self, batch: FeedBatch) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            for entry in batch.entries.iter().filter(|entry| entry.stored.commit.closes()) {
                for (policy, schedule) in self.shared.policies.iter().zip(&mut self.schedules) {
                    if policy.schema.name == entry.aggregate() {
                        let due = entry.stored.commit.time + policy.after;
                        schedule.due = Some(schedule.due.map_or(due, |other| other.min(due)));
                    }
                }
            }
            self.checkpoints = Checkpoints::all(batch.through);
            // A journal that never rests must not keep purges waiting.
            self.poll().await
        })
    }

    fn ready(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let clock = &self.processor.node.settings.clock;
            let waits =
                self.schedules.iter().map(|&PolicySchedule { due, rests_until, .. }| {
                    Box::pin(async move {
                        let Some(due) = due else { return std::future::pending().await };
                        clock.reach(due).await;
                        sleep_until(rests_until).await;
                    })
                });
            let waits = futures::future::select_all(waits);
            tokio::select! {
                _ = waits => return,
                () = self.shared.hurry.notified() => {}
            }
            self.schedules.iter_mut().for_each(|schedule| schedule.rests_until = Instant::now());
        })
    }

    fn poll(&mut self) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            let (now, after) =
                (self.processor.node.settings.clock.now(), self.checkpoints.lowest(Slices::ALL));
            for (index, schedule) in self.schedules.iter_mut().enumerate() {
                if schedule.due.is_none_or(|due| due > now) || Instant::now() < schedule.rests_until
                {
                    continue;
                }
                let _purging = self.shared.purging.lock().await;
                let batch = self.shared.purge_batch(index, &mut schedule.pass, now, after);
                let next_due =
                    self.processor.unless_stopping(batch).await?.unwrap_or_else(|error| {
                        (schedule.pass.next, schedule.pass.error) = (None, Some(error.to_string()));
                        None
                    });
                if schedule.pass.next.is_none() {
                    let status = &mut self.shared.statuses.lock()[index];
                    schedule.end_pass(next_due, status);
                    if let Some(error) = &status.last_error {
                        tracing::warn!(
                            aggregate = status.aggregate,
                            error,
                            "a purge will be tried again"
                        );
                    }
                }
            }
            Ok(())
        })
    }
}

/// Another node is in charge now, and this one knows no longer what the purges wait for.
impl Drop for RetentionSink {
    fn drop(&mut self) {
        for status in self.shared.statuses.lock().iter_mut() {
            (status.blockers, status.last_error) = Default::default();
        }
    }
}

impl RetentionShared {
    /// Purges what it can of the pass's next page, which includes the commits up to `after`. Gives
    /// the time at which the first entity that is not due will be.
    async fn purge_batch(
        &self,
        index: usize,
        pass: &mut PolicyPass,
        now: Timestamp,
        after: Position,
    ) -> Result<Option<Timestamp>, Error> {
        let Policy { schema: Schema { name, .. }, after: period } = self.policies[index];
        let query = self.closed.by(ClosedEntities::BY_TIME).prefix((name.to_owned(),));
        let is_first = pass.next.is_none();
        let mut page =
            query.after(after).resume(pass.next.take()).limit(ENTITIES_PER_PASS).await?.value;
        let due = page.items.iter().take_while(|item| item.row.at + period <= now).count();
        let mut next_due = page.items.get(due).map(|item| item.row.at + period);
        // An entity that another clock closed meanwhile may lie before the cursor.
        if !is_first {
            next_due = PolicySchedule::DUE_NOW;
        }
        pass.next = page.next.filter(|_| due == page.items.len());
        page.items.truncate(due);
        let Some(through) = page.items.iter().map(|item| item.row.position).max() else {
            return Ok(next_due);
        };

        let (needs, mut free) = (self.purger.needs(name, through).await?, Vec::new());
        let mut is_behind_checkpoints = true;
        for item in page.items {
            let (entity, end) = (EntityKey::new(name, &item.key.1), item.row.position);
            let blockers = needs.blockers(&self.purger.node, &entity, end).await?;
            is_behind_checkpoints &=
                blockers.first().is_some_and(|it| !matches!(it, PurgeBlocker::DeadLetter { .. }));
            if blockers.is_empty() {
                free.push((entity, end));
            }
            let room = MOST_BLOCKERS - pass.blockers.len();
            pass.blockers.extend(blockers.into_iter().take(room));
        }
        if is_behind_checkpoints {
            // Those that were closed later are further still.
            pass.next = None;
        }
        if !free.is_empty() {
            let purged = self.purger.purge_all(free, &needs).await?;
            self.statuses.lock()[index].purged += purged.count;
            pass.has_purged |= purged.count > 0;
            pass.error = purged.error.map(|error| error.to_string()).or(pass.error.take());
        }
        Ok(next_due)
    }
}
