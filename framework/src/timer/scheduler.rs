//! The shards that fire timers. Each drives the [`TimerSchedule`] of one lane.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::pending::{self, Due, LANES, lane_of};
use super::schedule::{FireOutcome, Firing, Frontier, PAGE, TimerSchedule};
use super::{BrokenTimer, PendingTimer};
use crate::base::{Error, deadline_after, guarded_async};
use crate::domain::{Slice, Slices, Timestamp};
use crate::entity::Entities;
use crate::journal::{FeedBatch, Node, Pace, Schema};
use crate::processor::{MOST_LISTED, Plan, Processor, Sink, SinkError, Sinks};
use crate::store::mark::LEASE;
use crate::store::{Checkpoints, Sharing, StoreError};
use crate::view::{Core, View};

pub(crate) struct Timers {
    pub processor: Arc<Processor>,
    core: Arc<Core>,
    schedules: Schedules,
}

/// Each lane's schedule, which is empty unless this node runs the lane.
type Schedules = Arc<[Mutex<TimerSchedule>; LANES as usize]>;

impl Timers {
    /// Starts the timers of these aggregates.
    pub async fn start(
        node: &Arc<Node>,
        supervisor: &ActorCell,
        entities: Arc<Entities>,
        schemas: Vec<Schema>,
    ) -> Result<Self, StoreError> {
        let mut names: Vec<_> = schemas.iter().map(|schema| schema.name).collect();
        names.sort_unstable();
        let fold = pending::fold(schemas);
        // Nodes with other aggregates have other timers to fire, so they keep another roster.
        let roster = format!(
            "{LEASE}timers/{:016x}",
            xxhash_rust::xxh3::xxh3_64(names.join("/").as_bytes())
        );
        let plan = Plan {
            name: "$scheduler".to_owned(),
            selection: fold.selection.clone(),
            shards: LANES,
            checkpoints: Checkpoints::all(node.opened_at),
            roster: (node.store.sharing != Sharing::Exclusive).then_some(roster),
            generation: 0,
            is_paused: false,
            pace: Pace::Free,
            needs_every_commit: false,
        };
        let core = Core::open(node, supervisor.clone(), fold).await?;
        let schedules = Schedules::default();
        let view = View::among(std::slice::from_ref(&core));
        let lanes = Lanes { view, entities, schedules: schedules.clone() };
        let processor = Processor::start(node, supervisor, plan, Arc::new(lanes));
        Ok(Self { processor, core, schedules })
    }

    pub fn view(&self) -> Arc<Core> {
        self.core.clone()
    }

    /// The `limit` timers that are due first.
    pub async fn pending(&self, limit: usize) -> Result<Vec<PendingTimer>, Error> {
        let (view, mut timers) = (View::<Due>::among(&[self.view()]), Vec::new());
        for lane in 0..LANES {
            let page = view.by(Due::BY_LANE).prefix((lane,)).limit(limit).await?.value;
            timers.extend(page.items.into_iter().map(PendingTimer::from));
        }
        timers.sort_by_key(|timer| timer.due);
        timers.truncate(limit);
        Ok(timers)
    }

    /// The timers that have failed on this node, of which those that were due first.
    pub fn broken(&self) -> Vec<BrokenTimer> {
        let mut timers: Vec<_> = self
            .schedules
            .iter()
            .flat_map(|schedule| schedule.lock().broken(MOST_LISTED))
            .collect();
        timers.sort_by_key(|timer| timer.due);
        timers.truncate(MOST_LISTED);
        timers
    }
}

#[derive(Clone)]
struct Lanes {
    view: View<Due>,
    entities: Arc<Entities>,
    schedules: Schedules,
}

impl Sinks for Lanes {
    fn open(
        &self,
        processor: Arc<Processor>,
        slices: Slices,
    ) -> BoxFuture<'_, Result<Box<dyn Sink>, SinkError>> {
        Box::pin(async move {
            let node = processor.node.clone();
            // A lane stores nothing: it looks at the view first, and follows the journal from there.
            let checkpoints = Checkpoints::all(node.store.journal.end().await?);
            let (lanes, firings) = (self.clone(), JoinSet::new());
            let sink = Lane { lanes, processor, node, slices, checkpoints, firings, joined: None };
            Ok(Box::new(sink) as _)
        })
    }
}

struct Lane {
    lanes: Lanes,
    processor: Arc<Processor>,
    node: Arc<Node>,
    slices: Slices,
    checkpoints: Checkpoints,
    firings: JoinSet<(Firing, FireOutcome)>,
    /// The firing whose end woke the shard.
    joined: Option<Result<(Firing, FireOutcome), JoinError>>,
}

impl Sink for Lane {
    fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    fn take(&mut self, batch: FeedBatch) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            for stored in batch.entries.iter().map(|entry| &entry.stored) {
                let (entity, changes) = (&stored.entity, &stored.commit.timers);
                if !changes.is_empty() && self.slices.contains(Slice::of(&entity.id().to_owned())) {
                    let mut schedule = self.schedule().lock();
                    for change in changes {
                        schedule.changed(
                            entity,
                            &change.key,
                            change.set.as_ref().map(|set| set.due),
                        );
                    }
                }
            }
            self.checkpoints = Checkpoints::all(batch.through);
            // A journal that never rests must not keep timers waiting.
            self.poll().await
        })
    }

    fn ready(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (due, retry) = self.schedule().lock().wake_at();
            tokio::select! {
                Some(joined) = self.firings.join_next() => self.joined = Some(joined),
                () = self.node.settings.clock.reach(due.unwrap_or_default()), if due.is_some() => {}
                () = sleep_until(retry.unwrap_or_else(|| deadline_after(Duration::MAX))) => {}
            }
        })
    }

    fn poll(&mut self) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            while let Some(joined) = self.joined.take().or_else(|| self.firings.try_join_next()) {
                // A task that has died leaves its timer in flight, so the lane starts again.
                let (firing, outcome) =
                    joined.map_err(|error| SinkError::Retry(error.to_string()))?;
                self.schedule().lock().completed(firing, outcome, Instant::now());
            }
            let now = self.node.settings.clock.now();
            let firings = self.schedule().lock().start_firings(now, Instant::now());
            for firing in firings {
                self.firings.spawn(fire(
                    self.lanes.entities.clone(),
                    self.processor.clone(),
                    firing,
                ));
            }
            let page = self.schedule().lock().next_page();
            match page {
                Some(from) => {
                    self.load(from).await.map_err(|error| SinkError::Retry(error.to_string()))
                }
                None => Ok(()),
            }
        })
    }
}

impl Lane {
    fn number(&self) -> u16 {
        lane_of(self.slices.start)
    }

    fn schedule(&self) -> &Mutex<TimerSchedule> {
        &self.lanes.schedules[usize::from(self.number())]
    }

    /// Reads a page of the view, which includes every commit that the schedule has been told of.
    async fn load(&self, Frontier { due, cursor }: Frontier) -> Result<(), Error> {
        let (lane, last) = (self.number(), Timestamp::from_micros(i64::MAX));
        let query = self.lanes.view.by(Due::BY_LANE).range((lane, due)..=(lane, last));
        let query = query.after(self.checkpoints.lowest(Slices::ALL)).resume(cursor).limit(PAGE);
        let page = query.await?.value;
        let timers = page.items.into_iter().map(PendingTimer::from).collect();
        self.schedule().lock().loaded(timers, page.next);
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        *self.schedule().lock() = TimerSchedule::default();
    }
}

async fn fire(
    entities: Arc<Entities>,
    processor: Arc<Processor>,
    firing: Firing,
) -> (Firing, FireOutcome) {
    let (entity, key) = &*firing.id;
    let fired = guarded_async("firing", entities.fire(entity, key.clone())).await;
    let outcome = match fired.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(true) => FireOutcome::Fired,
        Ok(false) => FireOutcome::NotDue,
        Err(error) => {
            if matches!(&error, Error::Invalid(invalid) if invalid.is_unreadable()) {
                processor.decline();
            }
            tracing::error!(%entity, key, %error, "a timer did not fire");
            FireOutcome::Failed(error.to_string())
        }
    };
    (firing, outcome)
}
