//! Where each entity's chain of commits ends, the waypoints along it, and where the log ends.

use std::mem::{replace, take};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::DerivedSnapshot;
use super::engine::KeyChange;
use crate::domain::{EntityKey, Position, Timestamp};
use crate::store::embedded::errors::decode_stored;
use crate::store::embedded::keys;
use crate::store::framing::encode_record;
use crate::store::{Head, StoreError};

/// A waypoint is left after this many bytes of an entity's records, which bounds a walk back.
pub const WAYPOINT_EVERY: u64 = 32 * 1024;
/// No living entity has this span.
const PURGED_SPAN: u64 = WAYPOINT_EVERY;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StoredHead {
    pub version: u64,
    pub position: Position,
    /// Once the entity is purged, the position of that purge's record.
    pub(super) last_waypoint: Position,
    /// The bytes of its records since that waypoint, or else [`PURGED_SPAN`].
    pub(super) span: u64,
}

impl StoredHead {
    pub fn to_head(self) -> Head {
        Head::new(self.version, self.position)
    }

    /// Where the purge is that has left the entity only its last commit.
    pub fn purged_at(self) -> Option<Position> {
        (self.span == PURGED_SPAN).then_some(self.last_waypoint)
    }

    /// The same head after the purge at `position`. The first purge is the one that counts.
    pub fn purged(self, position: Position) -> Self {
        Self { last_waypoint: self.purged_at().unwrap_or(position), span: PURGED_SPAN, ..self }
    }

    pub fn has_waypoints(self) -> bool {
        self.span != PURGED_SPAN && self.last_waypoint > Position::START
    }
}

/// How far into which log the heads reach.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogEnd {
    pub log: u128,
    pub next_chunk: u64,
    /// The hash of the group that ends before `next_chunk`.
    pub group: u64,
    pub position: Position,
    pub time: Timestamp,
}

impl LogEnd {
    pub fn read(from: &DerivedSnapshot) -> Result<Option<Self>, StoreError> {
        from.get(keys::LOG_END)?.map(|bytes| decode_stored(&bytes)).transpose()
    }
}

/// The heads that have moved between two flushes. No scan needs them, so they are not sorted.
#[derive(Default)]
pub struct Generation {
    pub(super) heads: HashMap<EntityKey, StoredHead>,
    pub(super) end: Option<LogEnd>,
}

impl Generation {
    pub fn changes(&self) -> Vec<KeyChange> {
        let change = |key: Vec<u8>, value: Vec<u8>| (key.into(), Some(value.into()));
        let end = self.end.iter().map(|end| change(keys::LOG_END.to_vec(), encode_record(end)));
        let heads = self.heads.iter();
        heads
            .map(|(entity, head)| change(keys::head(entity), encode_record(head)))
            .chain(end)
            .collect()
    }
}

#[derive(Default)]
pub struct RecentHeads {
    pub(super) newer: Generation,
    /// Those of the last batch, which the engine may not have yet.
    older: Arc<Generation>,
    /// What loads have read from the engine in this generation, since appends will ask again.
    /// A head that has moved since is in `newer`.
    pub(super) loaded: HashMap<EntityKey, StoredHead>,
    pub(super) generation: u64,
}

impl RecentHeads {
    /// Starts a new generation. It gives the one to be flushed, and the one before that.
    pub fn rotate(&mut self) -> (Arc<Generation>, Arc<Generation>) {
        self.generation += 1;
        self.loaded.clear();
        let due = Arc::new(take(&mut self.newer));
        (due.clone(), replace(&mut self.older, due))
    }

    pub(super) fn get(&self, entity: &EntityKey) -> Option<StoredHead> {
        let mut maps = [&self.newer.heads, &self.loaded, &self.older.heads].into_iter();
        maps.find_map(|heads| heads.get(entity)).copied()
    }
}
