//! What purges leave in the derived database, and when all of its files are merged to be rid of it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use super::background::LARGEST_COMPACTION;
use super::{Compaction, Derived, LEAST_ROOM, Shared, Snapshot};
use crate::domain::{EntityKey, Position, decode_record, encode_record};
use crate::store::StoreError;
use crate::store::embedded::engine::Volume;
use crate::store::embedded::{damaged, keys};

/// All is merged once there is a purged entity for this many entries, which bounds what is written
/// for each.
const ENTRIES_PER_PURGED: u64 = 32;

/// Seconds on the system's clock. They only say when space is given back.
pub fn seconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub(super) fn read_or_default<T: serde::de::DeserializeOwned + Default>(
    from: &Snapshot,
    key: &[u8],
) -> Result<T, StoreError> {
    let Some(bytes) = from.get(key)? else { return Ok(T::default()) };
    decode_record(&bytes).map(|(record, _)| record).map_err(damaged)
}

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

/// How many entities had been purged when all was last merged, and when that was.
pub(super) type Merged = (u64, u64);

impl Shared {
    /// Merges all files if purges call for it, and says whether it did.
    pub(super) fn merge_after_purges(
        &self,
        compaction: &dyn Compaction,
        volume: &dyn Volume,
        last: &mut Option<Merged>,
    ) -> Result<bool, StoreError> {
        if self.purged.load(Relaxed) == 0 {
            return Ok(false);
        }
        // Only what has been flushed can be merged away.
        let stored = Snapshot::of(self.engine.version());
        let purged: u64 = read_or_default(&stored, keys::PURGED)?;
        let (before, time) = last.map_or_else(|| read_or_default(&stored, keys::MERGED), Ok)?;
        let (new, size) = (purged.saturating_sub(before), compaction.size());
        let is_due = new.saturating_mul(ENTRIES_PER_PURGED) >= compaction.entries()
            || seconds_now().abs_diff(time) >= volume.rewrite_within().as_secs();
        // No other compaction runs meanwhile, so a long one must wait until batches are rare.
        let would_stall = size > LARGEST_COMPACTION && self.backlog.lock().is_busy;
        if new == 0 || !is_due || would_stall || volume.room() < 2 * LEAST_ROOM + size {
            return Ok(false);
        }
        let merged = (purged, seconds_now());
        if compaction.merge_all()? {
            *last = Some(merged);
            self.write(|batch| batch.put(keys::MERGED, &encode_record(&merged)));
        }
        Ok(true)
    }
}
