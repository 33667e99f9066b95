//! Which chunks may still hold purged commits. There is about one entry for each such segment.
//!
//! The entries are kept in the derived database too. They get there no later than the heads of
//! their purges, and leave only after a durable rewrite, so a crash can only bring some back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::segments::Segments;
use crate::domain::Position;
use crate::store::StoreError;
use crate::store::embedded::derived::{Derived, WriteBatch, seconds_now};
use crate::store::embedded::errors::decode_stored;
use crate::store::embedded::keys;
use crate::store::framing::encode_record;

pub struct Garbage {
    derived: Arc<Derived>,
    state: Mutex<GarbageState>,
    /// Each backup has a clone.
    backups: Arc<()>,
}

pub struct GarbageState {
    /// By first chunk.
    entries: BTreeMap<u64, GarbageEntry>,
    /// Every purge up to here shows in the entries and in the heads.
    horizon: Position,
}

#[derive(Serialize, Deserialize)]
pub struct PurgeRecord {
    pub tombstones: Vec<Position>,
    pub garbage: Vec<GarbageExtent>,
}

/// Purged records of this many bytes start in the chunks from `first` to `last`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GarbageExtent {
    pub first: u64,
    pub last: u64,
    pub bytes: u64,
}

/// Its times are seconds on the system's clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GarbageEntry {
    pub extent: GarbageExtent,
    pub oldest: u64,
    pub newest: u64,
    /// When to try again after a rewrite has failed.
    #[serde(skip)]
    pub retry_at: u64,
}

/// A rewrite that is to leave out what was purged up to `horizon`.
pub struct RewriteTask {
    pub extent: GarbageExtent,
    pub horizon: Position,
    begun: u64,
}

impl GarbageState {
    fn merge(&mut self, batch: &mut WriteBatch, mut new: GarbageEntry) {
        if let Some(old) = self.entries.get(&new.extent.first) {
            new.extent.last = new.extent.last.max(old.extent.last);
            new.extent.bytes = new.extent.bytes.saturating_add(old.extent.bytes);
            (new.oldest, new.newest) = (new.oldest.min(old.oldest), new.newest.max(old.newest));
            new.retry_at = old.retry_at;
        }
        batch.put(&keys::garbage(new.extent.first), &encode_record(&new));
        self.entries.insert(new.extent.first, new);
    }

    fn remove(&mut self, batch: &mut WriteBatch, first: u64) -> Option<GarbageEntry> {
        batch.remove(&keys::garbage(first));
        self.entries.remove(&first)
    }
}

impl Garbage {
    pub fn load(derived: Arc<Derived>) -> Result<Self, StoreError> {
        let mut entries = BTreeMap::new();
        for (_, bytes) in derived.snapshot()?.all(keys::GARBAGE)? {
            let entry: GarbageEntry = decode_stored(&bytes)?;
            entries.insert(entry.extent.first, entry);
        }
        let state = Mutex::new(GarbageState { entries, horizon: Position::START });
        Ok(Self { derived, state, backups: Arc::default() })
    }

    /// Notes purges that were made at `time`. The caller marks their heads before it drops the
    /// guard, so that no rewrite sees the one without the other.
    pub fn add(
        &self,
        purges: &[(Position, PurgeRecord)],
        time: u64,
    ) -> MutexGuard<'_, GarbageState> {
        let mut state = self.state.lock();
        for (position, record) in purges {
            self.derived.write(|batch| {
                for &extent in &record.garbage {
                    state.merge(
                        batch,
                        GarbageEntry { extent, oldest: time, newest: time, retry_at: 0 },
                    );
                }
            });
            self.derived.count_purged(record.tombstones.len());
            state.horizon = *position;
        }
        state
    }

    /// Says that the log has been replayed up to `end`.
    pub fn opened_at(&self, end: Position) {
        self.state.lock().horizon = end;
    }

    /// The lowest chunk from `from` on that may hold a purged commit. Ask before reading chunks.
    pub fn first_from(&self, from: u64) -> Option<u64> {
        let state = self.state.lock();
        state.entries.values().find(|it| it.extent.last >= from).map(|it| it.extent.first.max(from))
    }

    /// Keeps rewrites from starting until it is dropped, so that later purges leave no holes.
    pub fn hold(&self) -> Arc<()> {
        let _state = self.state.lock();
        self.backups.clone()
    }

    /// Has each entry that starts in a segment start with it, and end in it.
    pub fn align(&self, segments: &Segments) {
        let (mut state, mut from) = (self.state.lock(), 0);
        while let Some((&first, &entry)) = state.entries.range(from..).next()
            && let Some(Range { start, end }) = segments.around(first)
        {
            let GarbageExtent { last, bytes, .. } = entry.extent;
            from = first + 1;
            if first == start && last < end {
                continue;
            }
            self.derived.write(|batch| {
                state.remove(batch, first);
                let inside = GarbageExtent { first: start, last: last.min(end - 1), bytes };
                let beyond = (last >= end).then_some(GarbageExtent { first: end, last, bytes });
                for extent in [inside].into_iter().chain(beyond) {
                    state.merge(batch, GarbageEntry { extent, ..entry });
                }
            });
        }
    }

    pub fn entries(&self) -> Vec<GarbageEntry> {
        self.state.lock().entries.values().copied().collect()
    }

    /// Starts on the entry with this first chunk, unless a backup is being made.
    pub fn begin(&self, first: u64) -> Option<RewriteTask> {
        let state = self.state.lock();
        let entry = state.entries.get(&first).filter(|_| Arc::strong_count(&self.backups) == 1)?;
        Some(RewriteTask { extent: entry.extent, horizon: state.horizon, begun: seconds_now() })
    }

    /// Forgets the garbage that a durable rewrite has removed, and keeps any that came meanwhile.
    pub fn finish(&self, task: &RewriteTask) {
        let mut state = self.state.lock();
        self.derived.write(|batch| {
            let Some(mut entry) = state.remove(batch, task.extent.first) else { return };
            entry.extent.bytes = entry.extent.bytes.saturating_sub(task.extent.bytes);
            if entry.extent.bytes > 0 {
                state.merge(batch, GarbageEntry { oldest: task.begun, ..entry });
            }
        });
    }

    pub fn postpone(&self, task: &RewriteTask, seconds: u64) {
        if let Some(entry) = self.state.lock().entries.get_mut(&task.extent.first) {
            entry.retry_at = seconds_now() + seconds;
        }
    }

    /// For a copy that was made without any.
    pub fn forget_all(&self) {
        let mut state = self.state.lock();
        let entries = std::mem::take(&mut state.entries);
        self.derived
            .write(|batch| entries.keys().for_each(|first| batch.remove(&keys::garbage(*first))));
    }
}
