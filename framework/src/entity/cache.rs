//! The states of idle entities, of which the least recently used go first.

use hashlink::LinkedHashMap;
use smallvec::SmallVec;

use super::live::LiveEntity;
use crate::domain::EntityKey;

/// An entity that has left the cache, with its size.
type Evicted = (Box<LiveEntity>, usize);

#[derive(Default)]
pub(super) struct IdleCache {
    entities: LinkedHashMap<EntityKey, Idle, foldhash::fast::RandomState>,
    size: usize,
    sweeps: u64,
}

struct Idle {
    entity: Box<LiveEntity>,
    size: usize,
    /// How many sweeps there had been when it came.
    since: u64,
}

impl IdleCache {
    pub fn len(&self) -> usize {
        self.entities.len()
    }

    pub fn put(&mut self, entity: Box<LiveEntity>, size: usize) {
        self.size += size;
        self.entities.insert(entity.key.clone(), Idle { entity, size, since: self.sweeps });
    }

    pub fn take(&mut self, key: &EntityKey) -> Option<Box<LiveEntity>> {
        let idle = self.entities.remove(key)?;
        self.size -= idle.size;
        Some(idle.entity)
    }

    fn evict(&mut self) -> Option<Evicted> {
        let (_, idle) = self.entities.pop_front()?;
        self.size -= idle.size;
        Some((idle.entity, idle.size))
    }

    /// Evicts what is over either bound. The last entity stays whatever its size, or each command
    /// to a very large one would have to load it.
    pub fn trim(&mut self, most: usize, most_bytes: usize) -> SmallVec<[Evicted; 2]> {
        let mut evicted = SmallVec::new();
        while self.len() > most || self.size > most_bytes && self.len() > 1 {
            evicted.extend(self.evict());
        }
        evicted
    }

    /// Evicts the entities that were here at each of the last `sweeps` sweeps.
    pub fn sweep(&mut self, sweeps: u64) -> Vec<Evicted> {
        let mut evicted = Vec::new();
        while self.entities.front().is_some_and(|(_, idle)| idle.since + sweeps <= self.sweeps) {
            evicted.extend(self.evict());
        }
        self.sweeps += 1;
        evicted
    }
}
