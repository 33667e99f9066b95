//! What a processor says about itself.

use std::time::Duration;

use serde::Serialize;

use super::Processor;
use super::state::ShardState;
use crate::domain::{EntityKey, Position, Slices, Timestamp};

/// The most stuck deliveries of a handler, or broken timers, that a status lists.
pub(crate) const MOST_LISTED: usize = 100;

/// The state of a view, a handler or a read model.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ProcessorStatus {
    /// Its name.
    pub name: String,
    /// Its shards; none if it is a view whose rows were removed.
    pub shards: Vec<ShardStatus>,
    /// The rows that are being built, if it is a view that has some.
    pub rebuild: Option<RebuildStatus>,
    /// How the last rebuild that this node has seen came to its end.
    pub last_rebuild: Option<RebuildEnd>,
    /// If it is a handler, the events that it [should have](crate::Handler::stuck_after) delivered
    /// by now on this node: the 100 oldest, oldest first.
    pub stuck: Vec<StuckDelivery>,
}

/// An event whose attempt has not returned, or whose attempts keep failing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StuckDelivery {
    /// Its key, whose later events wait behind it.
    pub key: String,
    /// The entity that stored it.
    pub entity: EntityKey,
    /// Its commit's position.
    pub position: Position,
    /// The time since its first attempt began.
    pub age: Duration,
    /// The number of its latest attempt, from 1.
    pub attempt: u32,
    /// How long that attempt has been running; `None` if it has failed and the next is to come.
    pub attempt_age: Option<Duration>,
    /// The error of the last attempt that failed, cut to 1 KiB.
    pub last_error: Option<String>,
}

/// How far a view's new rows have got.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RebuildStatus {
    /// About how much is done, from 0 to 1.
    pub progress: f64,
    /// The shards that build them.
    pub shards: Vec<ShardStatus>,
    /// Whether the view has other rows meanwhile, so that the rebuild can be
    /// [cancelled](crate::View::cancel_rebuild).
    pub can_cancel: bool,
}

/// The end of a view's rebuild.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RebuildEnd {
    /// When this node saw it end.
    pub time: Timestamp,
    /// Whether the new rows are now read. If not, it was cancelled or given up.
    pub finished: bool,
}

/// The state of one shard.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ShardStatus {
    /// The slices that it runs.
    pub slices: Slices,
    /// What it is doing.
    pub state: ShardState,
    /// The lowest checkpoint of its slices.
    pub checkpoint: Position,
    /// The age of the first commit above its checkpoint; zero if there is none.
    pub lag: Duration,
    /// The commits above its checkpoint, of any aggregate.
    pub pending: usize,
    /// Whether `pending` is only a lower bound so far. Commits from before the tail are counted in
    /// the background, from the first status on that needs them.
    pub counting: bool,
}

impl ProcessorStatus {
    pub(crate) fn new(name: &str, shards: Vec<ShardStatus>) -> Self {
        Self { name: name.to_owned(), shards, rebuild: None, last_rebuild: None, stuck: Vec::new() }
    }
}

impl Processor {
    pub async fn status(&self) -> ProcessorStatus {
        self.backlog.follow(&self.node, self.lowest(Slices::ALL));
        let mut shards = Vec::new();
        for (index, &slices) in self.shards.iter().enumerate() {
            let own_state = self.progress.borrow().states[index].clone();
            let state =
                self.failure(slices).map_or(own_state, |why| ShardState::Halted(why.into()));
            let checkpoint = self.lowest(slices);
            let lag = self.lag(checkpoint).await;
            let (pending, is_exact) = self.backlog.count_above(&self.node, checkpoint).await;
            shards.push(ShardStatus {
                slices,
                state,
                checkpoint,
                lag,
                pending,
                counting: !is_exact,
            });
        }
        ProcessorStatus::new(&self.name, shards)
    }

    async fn lag(&self, checkpoint: Position) -> Duration {
        let first = match self.node.tail.read(checkpoint, 1) {
            Some((entries, _)) => entries.first().map(|entry| entry.stored.commit.time),
            None => {
                let journal = self.node.store.journal.clone();
                let read = async move { journal.read(checkpoint, &[], 1).await.ok() };
                let page = self.node.tasks.detached(read).await.ok().flatten();
                page.and_then(|page| page.commits.first().map(|stored| stored.commit.time))
            }
        };
        first.map_or(Duration::ZERO, |time| self.node.settings.clock.now().since(time))
    }
}
