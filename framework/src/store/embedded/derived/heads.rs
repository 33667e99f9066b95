//! Where each entity's chain of commits ends, the waypoints along it, and where the log ends.

use std::mem::{replace, take};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Backlog, Change, Derived, ENTRY_OVERHEAD, Snapshot};
use crate::domain::{EntityKey, Position, Timestamp, decode_record, encode_record};
use crate::store::embedded::{damaged, keys};
use crate::store::{Head, StoreError};

/// A waypoint is left after this many bytes of an entity's records, which bounds a walk back.
const WAYPOINT_EVERY: u64 = 32 * 1024;
/// The log's bytes count towards the next flush at this discount, which bounds what opening has
/// to replay.
const LOG_DISCOUNT: usize = 16;
/// No living entity has this span.
const PURGED: u64 = WAYPOINT_EVERY;
const MOST_LOADED: usize = 4096;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StoredHead {
    pub version: u64,
    pub position: Position,
    /// Once the entity is purged, the position of that purge's record.
    last_waypoint: Position,
    /// The bytes of its records since that waypoint, or else [`PURGED`].
    span: u64,
}

impl StoredHead {
    pub fn to_head(self) -> Head {
        Head::new(self.version, self.position)
    }

    /// Where the purge is that has left the entity only its last commit.
    pub fn purged_at(self) -> Option<Position> {
        (self.span == PURGED).then_some(self.last_waypoint)
    }

    /// The same head after the purge at `position`. The first purge is the one that counts.
    pub fn purged(self, position: Position) -> Self {
        Self { last_waypoint: self.purged_at().unwrap_or(position), span: PURGED, ..self }
    }

    pub fn has_waypoints(self) -> bool {
        self.span != PURGED && self.last_waypoint > Position::START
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
    pub fn read(from: &Snapshot) -> Result<Option<Self>, StoreError> {
        from.get(keys::LOG_END)?.map(|bytes| decode(&bytes)).transpose()
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    decode_record(bytes).map(|(record, _)| record).map_err(damaged)
}

/// What one group of commits does to the heads.
#[derive(Default)]
pub struct HeadChanges {
    heads: HashMap<EntityKey, StoredHead>,
    waypoints: Vec<Vec<u8>>,
    size: usize,
}

impl HeadChanges {
    pub fn with_capacity(entities: usize) -> Self {
        Self { heads: HashMap::with_capacity(entities), ..Self::default() }
    }

    /// The entity's head, as this group has left it so far.
    pub fn head(&self, derived: &Derived, entity: &EntityKey) -> Result<StoredHead, StoreError> {
        self.heads.get(entity).map_or_else(|| derived.head(entity), |head| Ok(*head))
    }

    /// Moves `head` over the record with this position and size.
    pub fn advance(
        &mut self,
        entity: &EntityKey,
        head: &mut StoredHead,
        (position, size): (Position, usize),
        version: u64,
    ) {
        (head.version, head.position, head.span) = (version, position, head.span + size as u64);
        if head.span >= WAYPOINT_EVERY {
            (head.last_waypoint, head.span) = (position, 0);
            self.waypoints.push(keys::waypoint(entity, position));
        }
        self.size += size;
    }

    pub fn set(&mut self, entity: EntityKey, head: StoredHead) {
        self.heads.insert(entity, head);
    }
}

/// The heads that have moved between two flushes. No scan needs them, so they are not sorted.
#[derive(Default)]
pub struct Generation {
    heads: HashMap<EntityKey, StoredHead>,
    end: Option<LogEnd>,
}

impl Generation {
    pub fn changes(&self) -> Vec<Change> {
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
    newer: Generation,
    /// Those of the last batch, which the engine may not have yet.
    older: Arc<Generation>,
    /// What loads have read from the engine in this generation, since appends will ask again.
    /// A head that has moved since is in `newer`.
    loaded: HashMap<EntityKey, StoredHead>,
    generation: u64,
}

impl RecentHeads {
    /// Starts a new generation. It gives the one to be flushed, and the one before that.
    pub fn rotate(&mut self) -> (Arc<Generation>, Arc<Generation>) {
        self.generation += 1;
        self.loaded.clear();
        let due = Arc::new(take(&mut self.newer));
        (due.clone(), replace(&mut self.older, due))
    }

    fn get(&self, entity: &EntityKey) -> Option<StoredHead> {
        let mut maps = [&self.newer.heads, &self.loaded, &self.older.heads].into_iter();
        maps.find_map(|heads| heads.get(entity)).copied()
    }
}

impl Derived {
    /// Answers without I/O, if the entity was written lately.
    pub fn recent_head(&self, entity: &EntityKey) -> Option<StoredHead> {
        self.shared.heads.lock().get(entity)
    }

    /// May block.
    pub fn head(&self, entity: &EntityKey) -> Result<StoredHead, StoreError> {
        self.recent_head(entity).map_or_else(|| self.stored_head(entity), Ok)
    }

    /// The same for an entity that is likely to be appended to next.
    pub fn load_head(&self, entity: &EntityKey) -> Result<StoredHead, StoreError> {
        let recent = self.shared.heads.lock();
        if let Some(head) = recent.get(entity) {
            return Ok(head);
        }
        let generation = recent.generation;
        drop(recent);
        let head = self.stored_head(entity)?;
        let mut recent = self.shared.heads.lock();
        if recent.generation == generation {
            if recent.loaded.len() >= MOST_LOADED {
                recent.loaded.clear();
            }
            recent.loaded.insert(entity.clone(), head);
        }
        Ok(head)
    }

    fn stored_head(&self, entity: &EntityKey) -> Result<StoredHead, StoreError> {
        let stored = self.shared.engine.version().get(&keys::head(entity))?;
        stored.map_or_else(|| Ok(StoredHead::default()), |bytes| decode(&bytes))
    }

    /// The commit from which to walk back, so as to find the entity's next ones above `after`.
    pub fn walk_from(
        &self,
        entity: &EntityKey,
        head: StoredHead,
        after: Position,
    ) -> Result<Position, StoreError> {
        if head.last_waypoint <= after || !head.has_waypoints() {
            return Ok(head.position);
        }
        let above = keys::waypoint(entity, Position::new(after.get() + 1));
        let range = above..keys::waypoint(entity, head.last_waypoint);
        let first = self.snapshot()?.scan(range, false, 1)?.pop();
        let position = first.and_then(|(key, _)| key.last_chunk().copied());
        Ok(position.map_or(head.last_waypoint, |bytes| Position::new(u64::from_be_bytes(bytes))))
    }

    pub fn block_until_room_for_heads(&self) -> Result<(), StoreError> {
        self.shared.block_until(Backlog::takes_heads)
    }

    /// Makes a durable group's heads visible, and has `announce` show the log's new end in the
    /// same step.
    pub fn move_heads(&self, changes: HeadChanges, end: LogEnd, announce: impl FnOnce()) {
        // These come first, because a flushed head must have all its waypoints.
        if !changes.waypoints.is_empty() {
            self.write(|batch| changes.waypoints.iter().for_each(|key| batch.put(key, &[])));
        }
        let newer = &mut self.shared.heads.lock().newer;
        let mut growth = 1 + changes.size / LOG_DISCOUNT;
        for (entity, head) in changes.heads {
            // It is in memory twice while it is being flushed.
            let size = 2 * (entity.id().len() + ENTRY_OVERHEAD);
            growth += newer.heads.insert(entity, head).map_or(size, |_| 0);
        }
        newer.end = Some(end);
        self.shared.grow(|backlog| backlog.heads += growth);
        announce();
    }
}
