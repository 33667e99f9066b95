//! The view of pending timers, folded from the timer changes in commits.

use serde::{Deserialize, Serialize};

use crate::domain::{AnyIndex, Codec, EntityKey, Index, Projection, Slice, Sources, Timestamp};
use crate::journal::Schema;
use crate::view::{Fold, Item, Items, RowSource, typed_mut};

/// Into how many parts the timers are divided, to be spread over nodes.
pub(super) const LANES: u16 = 4;

/// A timer that has been set, and has neither fired nor been cancelled.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PendingTimer {
    /// The entity that set it.
    pub entity: EntityKey,
    /// The key under which it was set.
    pub key: String,
    /// When it fires.
    pub due: Timestamp,
}

impl From<Item<Due>> for PendingTimer {
    fn from(Item { key: (aggregate, id, key), row, .. }: Item<Due>) -> Self {
        Self { entity: EntityKey::new(&aggregate, &id), key, due: row.at }
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Due {
    lane: u16,
    at: Timestamp,
}

impl Due {
    pub const BY_LANE: Index<Self, (u16, Timestamp)> =
        Index::new("lane", |due| vec![(due.lane, due.at)]);
}

pub(super) fn lane_of(slice: u16) -> u16 {
    slice / (Slice::COUNT / LANES)
}

impl Projection for Due {
    // No projection of an application can have this name.
    const NAME: &'static str = "$timers";
    const CODEC: Codec = Codec::Bincode;
    const ACCEPTS_PURGED: bool = true;

    /// The entity's aggregate and id, and the timer's key.
    type Key = (String, String, String);

    fn sources(_: &mut impl Sources<Self>) {}

    fn indexes() -> Vec<AnyIndex<Self>> {
        vec![Self::BY_LANE.into()]
    }
}

pub(super) fn fold(schemas: Vec<Schema>) -> Fold {
    let source = RowSource {
        keys: |entry, index, touches| {
            let (entity, change) = (&entry.stored.entity, &entry.stored.commit.timers[index]);
            let (aggregate, id) = (entity.aggregate().to_owned(), entity.id().to_owned());
            touches.push(index, &(aggregate, id, change.key.clone()));
            Ok(())
        },
        apply: |row, entry, index| {
            let row = typed_mut::<Due>(row);
            match &entry.stored.commit.timers[index].set {
                Some(timer) => {
                    **row = Due { lane: lane_of(Slice::of(&row.key().1).get()), at: timer.due }
                }
                None => row.remove(),
            }
            Ok(())
        },
    };
    let mut fold = Fold::of::<Due>();
    fold.items = Items::TimerChanges;
    schemas.into_iter().for_each(|schema| fold.add_source(schema, source));
    fold
}
