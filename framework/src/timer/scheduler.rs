//! The shards that fire timers. Each sleeps until its next one is due, or a commit sets one sooner.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use ractor::ActorCell;
use tokio::time::{Instant, sleep_until};

use super::PendingTimer;
use super::pending::{self, Due, LANES, lane_of};
use crate::base::{Backoff, Error, deadline_after};
use crate::domain::{Slice, Slices, Timestamp};
use crate::entity::Entities;
use crate::journal::{Batch, Node, Schema};
use crate::processor::{Fault, Plan, Processor, Sink, Sinks};
use crate::store::mark::LEASE;
use crate::store::{Checkpoints, Sharing, StoreError};
use crate::view::{AnyView, Core, View};

const FIRED_AT_ONCE: usize = 256;
const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));

pub(crate) struct Timers {
    pub processor: Arc<Processor>,
    core: Arc<Core<Due>>,
}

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
            is_paused: false,
        };
        let core = Core::open(node, supervisor.clone(), fold).await?;
        let lanes = Lanes { view: View { core: Some(core.clone()) }, entities };
        Ok(Self { processor: Processor::start(node, supervisor, plan, Arc::new(lanes)), core })
    }

    pub fn view(&self) -> Arc<dyn AnyView> {
        self.core.clone()
    }

    /// The `limit` timers that are due first.
    pub async fn pending(&self, limit: usize) -> Result<Vec<PendingTimer>, Error> {
        let (view, mut timers) = (View { core: Some(self.core.clone()) }, Vec::new());
        for lane in 0..LANES {
            let page = view.by(Due::BY_LANE).prefix((lane,)).limit(limit).await?.value;
            timers.extend(page.items.into_iter().map(PendingTimer::from));
        }
        timers.sort_by_key(|timer| timer.due);
        timers.truncate(limit);
        Ok(timers)
    }
}

#[derive(Clone)]
struct Lanes {
    view: View<Due>,
    entities: Arc<Entities>,
}

#[async_trait]
impl Sinks for Lanes {
    async fn open(
        &self,
        processor: Arc<Processor>,
        slices: Slices,
    ) -> Result<Box<dyn Sink>, Fault> {
        let node = processor.node.clone();
        // A lane stores nothing: it looks at the view first, and follows the journal from there.
        let checkpoints = Checkpoints::all(node.store.journal.end().await?);
        let next = Some(Timestamp::from_micros(i64::MIN));
        Ok(Box::new(Lane {
            lanes: self.clone(),
            node,
            slices,
            checkpoints,
            next,
            retry: None,
            backoff: RETRIES,
        }))
    }
}

struct Lane {
    lanes: Lanes,
    node: Arc<Node>,
    slices: Slices,
    checkpoints: Checkpoints,
    /// No later than its next timer.
    next: Option<Timestamp>,
    /// When to try again the timers that were due and did not fire.
    retry: Option<Instant>,
    backoff: Backoff,
}

#[async_trait]
impl Sink for Lane {
    fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    async fn take(&mut self, batch: Batch) -> Result<(), Fault> {
        let stored = batch
            .entries
            .iter()
            .map(|entry| &entry.stored)
            .filter(|stored| !stored.commit.timers.is_empty());
        let own =
            stored.filter(|stored| self.slices.contains(Slice::of(&stored.entity.id().to_owned())));
        let set =
            own.flat_map(|stored| &stored.commit.timers).filter_map(|change| change.set.as_ref());
        self.next = set.map(|timer| timer.due).chain(self.next).min();
        self.checkpoints = Checkpoints::all(batch.through);
        // A journal that never rests must not keep timers waiting.
        let is_due = self.next.is_some_and(|next| next <= self.node.settings.clock.now());
        if is_due || self.retry.is_some_and(|retry| retry <= Instant::now()) {
            self.tend().await
        } else {
            Ok(())
        }
    }

    async fn stirred(&mut self) {
        tokio::select! {
            () = self.node.settings.clock.reach(self.next.unwrap_or_default()), if self.next.is_some() => {}
            () = sleep_until(self.retry.unwrap_or_else(|| deadline_after(Duration::MAX))) => {}
        }
    }

    async fn tend(&mut self) -> Result<(), Fault> {
        let now = self.node.settings.clock.now();
        let (mut cursor, mut all_fired) = (None, true);
        loop {
            let query = self.lanes.view.by(Due::BY_LANE).prefix((lane_of(self.slices.start),));
            let query = query.after(self.checkpoints.lowest(Slices::ALL)).limit(FIRED_AT_ONCE);
            let page =
                query.resume(cursor).await.map_err(|error| Fault::Retry(error.to_string()))?.value;
            let (due, later): (Vec<_>, Vec<_>) =
                page.items.into_iter().map(PendingTimer::from).partition(|timer| timer.due <= now);
            all_fired &=
                !join_all(due.into_iter().map(|timer| self.fire(timer))).await.contains(&false);
            (self.next, cursor) = (later.first().map(|timer| timer.due), page.next);
            if self.next.is_some() || cursor.is_none() {
                break;
            }
        }
        if all_fired {
            self.backoff = RETRIES;
        }
        self.retry = (!all_fired).then(|| Instant::now() + self.backoff.pause());
        Ok(())
    }
}

impl Lane {
    async fn fire(&self, PendingTimer { entity, key, .. }: PendingTimer) -> bool {
        let fired = self.lanes.entities.fire(&entity, key.clone()).await;
        fired
            .inspect_err(|error| tracing::error!(%entity, key, %error, "a timer did not fire"))
            .unwrap_or(false)
    }
}
