//! One entity's commits, and its state at a moment in the past.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Entry, Node};
use crate::base::Error;
use crate::domain::{EntityKey, Evolve, Invalid, Position, Timestamp, guarded};
use crate::store::{StoreError, Stored};

/// Something read from an entity, with the point in its history at which it held.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Versioned<T> {
    /// What was read.
    pub value: T,
    /// How many events the entity had; 0 if none.
    pub version: u64,
    /// The position of the last commit that it reflects.
    pub position: Position,
}

/// A point in an entity's history. Make one from a version, a [`Position`] or a [`Timestamp`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// Just after the event with this number.
    Version(u64),
    /// Just after this position.
    Position(Position),
    /// Before the first event whose [time](crate::Fact::time) is later than this.
    Time(Timestamp),
}

impl From<u64> for Moment {
    fn from(version: u64) -> Self {
        Self::Version(version)
    }
}

impl From<Position> for Moment {
    fn from(position: Position) -> Self {
        Self::Position(position)
    }
}

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

/// Reads an entity's commits in order, a page at a time. A gap in their versions is an error.
pub(crate) struct History<'a> {
    node: &'a Node,
    entity: &'a EntityKey,
    after: Position,
    /// The entity's version at `after`, once that is known.
    version: Option<u64>,
    page: std::vec::IntoIter<Stored>,
}

impl<'a> History<'a> {
    pub fn new(node: &'a Node, entity: &'a EntityKey, after: Position) -> Self {
        let version = (after == Position::START).then_some(0);
        Self { node, entity, after, version, page: Default::default() }
    }

    pub async fn next(&mut self) -> Result<Option<Arc<Entry>>, StoreError> {
        if self.page.len() == 0 {
            self.page = self.node.store.journal.history(self.entity, self.after).await?.into_iter();
        }
        let Some(stored) = self.page.next() else { return Ok(None) };
        if let Some(version) = self.version {
            stored.check_follows(version)?;
        }
        (self.after, self.version) = (stored.position, Some(stored.version));
        Ok(Some(Entry::read(stored)))
    }
}

/// Applies events. After an error, `state` must be discarded.
pub(crate) fn evolve<A: Evolve>(state: &mut A, events: &[A::Event]) -> Result<(), Invalid> {
    guarded("evolve", || {
        for event in events {
            state.evolve(event);
        }
    })
}

/// Replays an entity from the start up to `moment`, or to its end if that comes first.
pub(crate) async fn state_at<A: Evolve>(
    node: &Node,
    entity: &EntityKey,
    moment: Moment,
) -> Result<Versioned<A>, Error> {
    let mut value = A::default();
    let mut apply = |entry: &Entry, index| evolve(&mut value, entry.parts::<A>(index)?);
    let (version, position) = replay(node, entity, moment, &mut apply).await?;
    Ok(Versioned { value, version, position })
}

#[cfg(feature = "axum")]
impl super::Schema {
    /// [`state_at`], without the aggregate's type.
    pub async fn state_at(
        &self,
        node: &Node,
        entity: &EntityKey,
        moment: Moment,
    ) -> Result<Versioned<super::selection::AnyState>, Error> {
        let mut value = guarded("default", self.initial)?;
        let mut apply = |entry: &Entry, index| self.evolve(&mut value, entry, index);
        let (version, position) = replay(node, entity, moment, &mut apply).await?;
        Ok(Versioned { value, version, position })
    }
}

type Apply<'a> = dyn FnMut(&Entry, usize) -> Result<(), Invalid> + Send + 'a;

/// Gives the version and the position that it reached. It is boxed so that it is compiled once.
fn replay<'a>(
    node: &'a Node,
    entity: &'a EntityKey,
    moment: Moment,
    apply: &'a mut Apply<'a>,
) -> BoxFuture<'a, Result<(u64, Position), Error>> {
    Box::pin(async move {
        let reached = replay_unless_purged(node, entity, moment, apply).await;
        // A purge that is under way leaves any part of the history.
        match node.tombstone_of(entity).await? {
            Some(_) => Err(Invalid::Purged { entity: entity.clone() }.into()),
            None => reached,
        }
    })
}

async fn replay_unless_purged(
    node: &Node,
    entity: &EntityKey,
    moment: Moment,
    apply: &mut Apply<'_>,
) -> Result<(u64, Position), Error> {
    let mut reached = (0, Position::START);
    let mut history = History::new(node, entity, Position::START);
    while moment != Moment::Version(reached.0)
        && let Some(entry) = history.next().await?
    {
        if entry.stored.commit.is_tombstone() {
            return Err(Invalid::Purged { entity: entity.clone() }.into());
        }
        for index in 0..entry.event_count() {
            let version = entry.stored.version_of(index);
            let is_later = match moment {
                Moment::Version(last) => version > last,
                Moment::Position(last) => entry.position() > last,
                Moment::Time(last) => entry.stored.commit.happened_at() > last,
            };
            if is_later {
                return Ok(reached);
            }
            apply(&entry, index)?;
            reached = (version, entry.position());
        }
    }
    Ok(reached)
}
