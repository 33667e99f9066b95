//! Reading entities' heads through the derived database, and moving them.

use foldhash::{HashMap, HashMapExt};

use super::Derived;
use super::backlog::FlushBacklog;
use super::heads::{LogEnd, StoredHead, WAYPOINT_EVERY};
use super::memtable::ENTRY_OVERHEAD;
use crate::domain::{EntityKey, Position};
use crate::store::embedded::errors::decode_stored;
use crate::store::embedded::keys;
use crate::store::error::StoreError;

/// The log's bytes count towards the next flush at this discount, which bounds what opening has
/// to replay.
const LOG_DISCOUNT: usize = 16;
const MOST_LOADED: usize = 4096;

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
        stored.map_or_else(|| Ok(StoredHead::default()), |bytes| decode_stored(&bytes))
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
        self.shared.block_until(FlushBacklog::takes_heads)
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
