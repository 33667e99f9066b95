//! What a purge removes from the derived database, and its count of purged entities.

use std::sync::atomic::Ordering::Relaxed;

use super::Derived;
use crate::domain::{EntityKey, Position};
use crate::store::StoreError;
use crate::store::embedded::keys;
use crate::store::framing::encode_record;

impl Derived {
    /// Only one thread at a time calls this.
    pub fn count_purged(&self, entities: usize) {
        let total = self.shared.purged.fetch_add(entities as u64, Relaxed);
        let total = total.wrapping_add(entities as u64);
        self.write(|batch| batch.put(keys::PURGED, &encode_record(&total)));
    }

    /// It blocks. Most entities have none, and a removal takes room too, so it looks first.
    pub fn remove_snapshots<'a>(
        &self,
        entities: impl IntoIterator<Item = &'a EntityKey>,
    ) -> Result<(), StoreError> {
        for key in entities.into_iter().map(keys::snapshot) {
            if self.snapshot()?.get(&key)?.is_some() {
                self.block_until_room()?;
                self.write(|batch| batch.remove(&key));
            }
        }
        Ok(())
    }

    /// It blocks.
    pub fn remove_waypoints(&self, entity: &EntityKey) -> Result<(), StoreError> {
        let [first, last] = [0, u64::MAX].map(|at| keys::waypoint(entity, Position::new(at)));
        let mut range = first..last;
        loop {
            let page = self.snapshot()?.scan(range.clone(), false, 1024)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            range.start = last.to_vec();
            self.block_until_room()?;
            self.write(|batch| page.iter().for_each(|(key, _)| batch.remove(key)));
        }
    }
}
