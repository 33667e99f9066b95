//! Letting idle entities go, and snapshotting them as they do.

use super::{Directory, DirectoryState};
use crate::entity::live::LiveEntity;

impl Directory {
    /// Evicts the idle entities that are over the bounds, and releases the lock.
    pub(super) fn trim(&self, mut entities: parking_lot::MutexGuard<DirectoryState>) {
        let settings = &self.shared.node.settings;
        let room = settings.live_entities.map(|most| most.saturating_sub(entities.in_use()));
        let evicted = entities.idle.trim(room.unwrap_or(usize::MAX), settings.entity_memory);
        self.report(&mut entities);
        drop(entities);
        evicted.into_iter().for_each(|(entity, size)| self.passivate(entity, Some(size)));
    }

    pub fn offer_snapshot(&self, LiveEntity { key, durable, .. }: &mut LiveEntity) {
        if durable.wants_snapshot(false) && self.shared.snapshotter.offer(key, durable) {
            durable.snapshotted();
        }
    }

    /// Without a `size`, its snapshot is queued whatever the queue holds.
    fn passivate(&self, mut entity: Box<LiveEntity>, size: Option<usize>) {
        if entity.durable.wants_snapshot(true)
            && let Some(snapshot) = entity.durable.unload()
        {
            self.shared.snapshotter.save(&entity.key, snapshot, size);
        }
    }

    /// Passivates each entity that `sweeps` sweeps have found idle, and stops some spare actors.
    pub fn sweep(&self, sweeps: u64) {
        let (leaving, surplus) = {
            let mut entities = self.entities.lock();
            let (leaving, half) = (entities.idle.sweep(sweeps), entities.spare.len().div_ceil(2));
            self.report(&mut entities);
            (leaving, entities.spare.drain(..half).collect::<Vec<_>>())
        };
        surplus.iter().for_each(|actor| actor.stop(None));
        for (entity, size) in leaving {
            self.passivate(entity, (sweeps > 0).then_some(size));
        }
    }
}
