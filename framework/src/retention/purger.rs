//! The steps of a purge.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::{StreamExt, stream};
use metrics::counter;
use tokio::sync::{Mutex, Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::needs::Needs;
use super::reports::Reports;
use crate::base::{Backoff, Error, Obstacle, deadline_after};
use crate::domain::{EntityKey, Position};
use crate::entity::{Entities, Life, not_closed};
use crate::handler::Running;
use crate::journal::{Node, RECORD_LEASE};
use crate::store::Sharing;
use crate::view::Core;

/// So many tombstones are on their way at once. They share the writer's syncs.
const TOMBSTONES_AT_ONCE: usize = 512;

pub(crate) struct Purger {
    pub(super) node: Arc<Node>,
    entities: Arc<Entities>,
    /// All that this node runs, with Evenfold's own.
    pub(super) views: Vec<Arc<Core>>,
    pub(super) handlers: Vec<Arc<Running>>,
    pub(super) reports: Reports,
    /// Held through each purge, so that a note which its holder finds is not one in progress here.
    pub(super) turn: Mutex<PurgerState>,
    /// Notified when a purge on this node is left unfinished.
    pub(super) failed: Notify,
}

#[derive(Default)]
pub(super) struct PurgerState {
    /// How far each aggregate's tables are known to be durable. A policy's purges lie far behind that.
    rows_synced: HashMap<String, Position>,
}

/// What came of purging a batch.
#[derive(Default)]
pub(super) struct Purged {
    /// The entities that this purge has given their tombstones.
    pub count: u64,
    /// Why some entity has none.
    pub error: Option<Error>,
}

impl Purger {
    pub async fn start(
        node: &Arc<Node>,
        entities: Arc<Entities>,
        views: Vec<Arc<Core>>,
        handlers: Vec<Arc<Running>>,
        has_policy: bool,
    ) -> Arc<Self> {
        let (reports, turn, failed) = Default::default();
        let purger =
            Arc::new(Self { node: node.clone(), entities, views, handlers, reports, turn, failed });
        node.tasks.spawn(purger.clone().finish_interrupted());
        purger.start_reporting(has_policy).await;
        purger
    }

    /// Purges one entity. Once begun, it goes on even if this future is dropped.
    pub async fn purge(self: &Arc<Self>, entity: EntityKey) -> Result<(), Error> {
        let (purger, (reply, purged)) = (self.clone(), oneshot::channel());
        self.node
            .tasks
            .spawn(async move { drop(reply.send(purger.purge_when_free(entity).await)) });
        purged.await.map_err(|_| Obstacle::Stopped)?
    }

    async fn purge_when_free(&self, entity: EntityKey) -> Result<(), Error> {
        let deadline = deadline_after(self.node.settings.timeout);
        let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(250));
        self.node.store.journal.purge(&[]).await?;
        let end = match self.entities.life(&entity).await? {
            (Life::Open, _) => return Err(not_closed(&entity).into()),
            (Life::Closed, end) => end,
            (Life::Purged, tombstone) => {
                return self.remove(&[(entity, tombstone)], Instant::now()).await;
            }
        };
        loop {
            let needs = self.needs(entity.aggregate(), end).await?;
            let blockers = needs.blockers(&self.node, &entity, end).await?;
            if blockers.is_empty() {
                return self
                    .purge_all(vec![(entity, end)], &needs)
                    .await?
                    .error
                    .map_or(Ok(()), Err);
            } else if Instant::now() >= deadline {
                return Err(Error::PurgeBlocked { entity, blockers });
            }
            backoff.wait().await;
        }
    }

    /// Purges entities of one aggregate that nothing `needs`, each given with the position of the
    /// commit that closed it.
    pub(super) async fn purge_all(
        &self,
        closed: Vec<(EntityKey, Position)>,
        needs: &Needs,
    ) -> Result<Purged, Error> {
        self.check_first_purge(&closed).await?;
        let mut turn = self.turn.lock().await;
        // However this ends short of its last step, the note is left to recovery.
        let mut unfinished = WakeOnDrop(Some(&self.failed));
        let (node, id) = (&self.node, fastrand::u64(..));
        // A view that a crash took back would need the commits again.
        if let Some(reached) = needs.rows_reached
            && let Some((entity, end)) = closed.iter().max_by_key(|(_, end)| *end)
            && turn.rows_synced.get(entity.aggregate()).is_none_or(|synced| synced < end)
        {
            node.store.rows.sync().await?;
            turn.rows_synced.insert(entity.aggregate().to_owned(), reached);
        }
        let after = node.store.journal.end().await?;
        node.change_purges(|purges| {
            closed.iter().for_each(|(entity, end)| purges.raise(entity, *end));
            purges.unfinished.push((id, after));
        })
        .await?;
        let noted = Instant::now();

        let (mut purged, mut tombstones, mut is_in_doubt) = (Purged::default(), Vec::new(), false);
        let append = |(entity, _): (EntityKey, Position)| async move {
            let (found, position) = self.entities.append_tombstone(&entity).await?;
            Ok::<_, Error>((entity, found, position))
        };
        // Commands keep most of the room.
        let at_once = TOMBSTONES_AT_ONCE.min(node.settings.pending_commands.div_ceil(4) as usize);
        let mut appended = stream::iter(closed).map(append).buffer_unordered(at_once);
        while let Some(result) = appended.next().await {
            match result {
                Ok((entity, found, position)) => {
                    purged.count += u64::from(found == Life::Closed);
                    tombstones.push((entity, position));
                }
                Err(error) => {
                    is_in_doubt |= !matches!(error, Error::Invalid(_));
                    purged.error = Some(error);
                }
            }
        }
        counter!("evenfold_purged_entities_total").increment(purged.count);
        self.remove(&tombstones, noted).await?;
        if !is_in_doubt {
            node.change_purges(|purges| purges.unfinished.retain(|note| note.0 != id)).await?;
            unfinished.0 = None;
        }
        Ok(purged)
    }

    /// An aggregate's first horizon ends the rebuilding of some views for good. So it is not raised
    /// unless at least one of the entities loads, and can be given its tombstone.
    async fn check_first_purge(&self, closed: &[(EntityKey, Position)]) -> Result<(), Error> {
        let (purges, mut loaded) = (self.node.purges().await?, Ok(()));
        for (entity, _) in closed.iter().filter(|(it, _)| !purges.has_purged(it.aggregate())) {
            loaded = self.entities.life(entity).await.map(drop);
            if !matches!(loaded, Err(Error::Invalid(_))) {
                break;
            }
        }
        loaded
    }

    /// Removes all but these tombstones. The store has had their purge's note since `noted`.
    pub(super) async fn remove(
        &self,
        tombstones: &[(EntityKey, Position)],
        noted: Instant,
    ) -> Result<(), Error> {
        if tombstones.is_empty() {
            return Ok(());
        }
        let store = &self.node.store;
        if store.sharing == Sharing::Journal {
            // The tenth is for clocks' rates.
            sleep_until(noted + RECORD_LEASE + RECORD_LEASE / 10).await;
        }
        self.entities.flush_snapshots().await;
        let entities: Vec<_> = tombstones.iter().map(|(entity, _)| entity.clone()).collect();
        store.snapshots.remove(&entities).await?;
        Ok(store.journal.purge(tombstones).await?)
    }
}

struct WakeOnDrop<'a>(Option<&'a Notify>);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|failed| failed.notify_one());
    }
}
