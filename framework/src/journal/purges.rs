//! What a store remembers of its purges, so that no reader passes over removed commits unawares.
//!
//! A purge raises its aggregate's *horizon* before it removes anything, and a reader looks at the
//! horizon after it has read. So a reader that may have missed a commit always finds out.

use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Node, Selection};
use crate::base::Failure;
use crate::domain::{EntityKey, Position};
use crate::store::mark::PURGES;
use crate::store::{Journal, Marks, Sharing, StoreError, Stored, Swap, encode_record, read_mark};

/// Where each node has its own rows, the tail's follower trusts the record for this long. So a
/// purge waits a little longer between raising a horizon and removing commits.
pub(crate) const RECORD_LEASE: Duration = Duration::from_millis(250);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Purges {
    /// For each aggregate, the entity and the position of the last commit that may be gone.
    horizons: Vec<(EntityKey, Position)>,
    /// The purges that have not finished: an id, and the position after which its tombstones lie.
    pub unfinished: Vec<(u64, Position)>,
}

impl Purges {
    pub async fn read(marks: &dyn Marks) -> Result<Self, StoreError> {
        Self::decode(marks.get(PURGES).await?.as_deref())
    }

    pub fn decode(stored: Option<&[u8]>) -> Result<Self, StoreError> {
        stored.map_or_else(|| Ok(Self::default()), |bytes| read_mark(PURGES, bytes))
    }

    /// Notes that the commits of `entity`, which end at `position`, are about to go.
    pub fn raise(&mut self, entity: &EntityKey, position: Position) {
        match self.horizons.iter_mut().find(|(other, _)| other.aggregate() == entity.aggregate()) {
            Some(horizon) if horizon.1 >= position => {}
            Some(horizon) => *horizon = (entity.clone(), position),
            None => self.horizons.push((entity.clone(), position)),
        }
    }

    pub fn has_any(&self) -> bool {
        !self.horizons.is_empty()
    }

    pub fn has_purged(&self, aggregate: &str) -> bool {
        self.horizons.iter().any(|(entity, _)| entity.aggregate() == aggregate)
    }

    /// No commit above this is gone.
    pub fn horizon(&self) -> Position {
        self.horizons.iter().map(|(_, position)| *position).max().unwrap_or_default()
    }

    /// A purged entity whose commits a reader at `after` would miss, and where they ended.
    pub fn missed(&self, selection: &Selection, after: Position) -> Option<&(EntityKey, Position)> {
        // An import moves a horizon to the start if no commit is left before it.
        let is_ahead = |position: Position| after < position || after == Position::START;
        let mut horizons = self.horizons.iter();
        horizons.find(|(entity, at)| selection.has_aggregate(entity.aggregate()) && is_ahead(*at))
    }

    /// Why the reader of this name, which needs every commit, cannot go on from `after`.
    pub fn refusal(&self, name: &str, selection: &Selection, after: Position) -> Option<Failure> {
        let (entity, position) = self.missed(selection, after)?.clone();
        let reason = format!(
            "entities of {} have been purged, and it has not seen their events; to go on without \
             those, declare `accept_purged` on a projection or a handler, or `accepts_purged` on \
             a read model",
            entity.aggregate()
        );
        Some(Failure { name: name.to_owned(), position, entity, reason, is_unreadable: false })
    }

    /// Every position in it, for an import to replace.
    #[cfg(feature = "cli")]
    pub fn positions_mut(&mut self) -> impl Iterator<Item = &mut Position> {
        let unfinished = self.unfinished.iter_mut().map(|(_, after)| after);
        self.horizons.iter_mut().map(|(_, position)| position).chain(unfinished)
    }
}

/// A node's copy of the record, and when that was asked for.
#[derive(Default)]
pub(super) struct CachedPurges(Mutex<Option<(Instant, Purges)>>);

impl CachedPurges {
    fn keep(&self, asked: Instant, purges: &Purges) {
        let cached = &mut *self.0.lock();
        if cached.as_ref().is_none_or(|(other, _)| *other <= asked) {
            *cached = Some((asked, purges.clone()));
        }
    }
}

impl Node {
    /// The record as it is now.
    pub async fn purges(&self) -> Result<Purges, StoreError> {
        let is_exclusive = self.store.sharing == Sharing::Exclusive;
        self.purges_within(if is_exclusive { Duration::MAX } else { Duration::ZERO }).await
    }

    /// The record as it was at most `max_age` ago.
    pub(super) async fn purges_within(&self, max_age: Duration) -> Result<Purges, StoreError> {
        if let Some((asked, purges)) = &*self.cached_purges.0.lock()
            && asked.elapsed() < max_age
        {
            return Ok(purges.clone());
        }
        let asked = Instant::now();
        let purges = Purges::read(&*self.store.marks).await?;
        self.cached_purges.keep(asked, &purges);
        Ok(purges)
    }

    /// Durably changes the record. A node makes one change at a time.
    pub async fn change_purges(&self, change: impl Fn(&mut Purges)) -> Result<(), StoreError> {
        let marks = &self.store.marks;
        loop {
            let seen = marks.get(PURGES).await?;
            let mut purges = Purges::decode(seen.as_deref())?;
            change(&mut purges);
            let swapped = marks.swap(PURGES, seen.as_deref(), Some(&encode_record(&purges))).await;
            // A swap that failed may have been stored all the same.
            if swapped != Ok(Swap::Stale) {
                self.cached_purges.keep(Instant::now(), &purges);
                return swapped.map(drop);
            }
        }
    }

    /// The entity's tombstone, if it has one. Some of its earlier commits may still be there.
    pub async fn tombstone_of(&self, entity: &EntityKey) -> Result<Option<Stored>, StoreError> {
        match self.purges().await?.has_purged(entity.aggregate()) {
            true => last_if_tombstone(&*self.store.journal, entity).await,
            false => Ok(None),
        }
    }
}

pub(crate) async fn last_if_tombstone(
    journal: &dyn Journal,
    entity: &EntityKey,
) -> Result<Option<Stored>, StoreError> {
    let head = journal.head(entity).await?;
    let last = journal.history(entity, head.position.before()).await?.pop();
    Ok(last.filter(|last| last.commit.is_tombstone()))
}
