//! A shard's side of a view: folding commits into rows, and storing both with the checkpoint.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::BoxFuture;
use smallvec::SmallVec;

use super::Touches;
use super::fold::Fold;
use super::row::Folded;
use crate::domain::{Invalid, Position, Slice, Slices};
use crate::journal::{Entry, FeedBatch};
use crate::processor::{Processor, Sink, SinkError, Sinks};
use crate::store::{Advance, Change, Checkpoints, IndexEntry, Rows, Swap, TableId};

/// About how many bytes of rows the shards of one view keep between them.
const CACHE_BYTES: usize = 16 * 1024 * 1024;
/// What a cached row costs beside its encoding.
const ROW_OVERHEAD: usize = 256;
/// A range of commits that touches more rows than this is split.
const MOST_TOUCHES: usize = 16_384;

pub(super) struct RowSinks {
    pub fold: Arc<Fold>,
    pub table: TableId,
}

impl Sinks for RowSinks {
    fn open(
        &self,
        processor: Arc<Processor>,
        slices: Slices,
    ) -> BoxFuture<'_, Result<Box<dyn Sink>, SinkError>> {
        Box::pin(async move {
            let (rows, fold, table) =
                (processor.node.store.rows.clone(), self.fold.clone(), self.table);
            let checkpoints = rows.get(table, &[]).await?.ok_or(SinkError::Stale)?.checkpoints;
            let (slots, cache, size, touches) = Default::default();
            let sink =
                RowSink { fold, rows, table, slices, checkpoints, slots, cache, size, touches };
            Ok(Box::new(sink) as _)
        })
    }
}

struct RowSink {
    fold: Arc<Fold>,
    rows: Arc<dyn Rows>,
    table: TableId,
    slices: Slices,
    checkpoints: Checkpoints,
    /// Where in `cache` each row is.
    slots: HashMap<RowKey, usize>,
    cache: Vec<Cached>,
    size: usize,
    touches: Touches,
}

/// Most keys lie in place, so that finding a row follows no pointer.
type RowKey = SmallVec<[u8; 24]>;

struct Cached {
    key: RowKey,
    folded: Folded,
    is_changed: bool,
    /// Its index entries and size, as stored.
    indexed: Vec<IndexEntry>,
    size: usize,
}

/// An item of a commit, and the slot in the cache of a row that it touches.
type RowStep<'a> = (&'a Entry, usize, usize);

/// Why a range of commits was not stored.
enum StoreRowsError {
    TooLong,
    Sink(SinkError),
}

impl<T: Into<SinkError>> From<T> for StoreRowsError {
    fn from(error: T) -> Self {
        Self::Sink(error.into())
    }
}

impl Sink for RowSink {
    fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    fn take(&mut self, batch: FeedBatch) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            let mut ranges = batch.ranges();
            while let Some((entries, through)) = ranges.next() {
                let stored = self.store(entries, through).await;
                if stored.is_err()
                    || self.size > CACHE_BYTES / usize::from(self.fold.projection.shards)
                {
                    (self.slots, self.cache, self.size) = Default::default();
                }
                match stored {
                    Ok(()) => {}
                    Err(StoreRowsError::Sink(error @ (SinkError::Stale | SinkError::Retry(_)))) => {
                        return Err(error);
                    }
                    Err(error) => {
                        if let (false, StoreRowsError::Sink(halt)) =
                            (ranges.halve(entries, through), error)
                        {
                            return Err(halt);
                        }
                    }
                }
            }
            Ok(())
        })
    }
}

impl RowSink {
    async fn store(&mut self, entries: &[Arc<Entry>], to: Position) -> Result<(), StoreRowsError> {
        let (mut steps, missing) = self.plan(entries)?;
        let mut changes = Vec::new();
        if let Some(&(last, ..)) = steps.last() {
            let fold = self.fold.clone();
            let blame = |why| fold.failure(last, why);
            if !missing.is_empty() {
                let fetched = self.rows.get(self.table, &missing).await?.ok_or(SinkError::Stale)?;
                // Folding onto rows of another state could panic, and halt the shard for nothing.
                if fetched.checkpoints.advanced(self.slices, &self.checkpoints, to).is_none() {
                    return Err(SinkError::Stale.into());
                }
                self.load(missing, fetched.rows).map_err(blame)?;
            }
            if fold.parks() {
                // That fold costs a copy of the row for each run of steps.
                steps.sort_by_key(|step| step.2);
            }
            let (mut changed, mut items) = (Vec::with_capacity(steps.len()), Vec::new());
            for run in steps.chunk_by(|first, second| first.2 == second.2) {
                let slot = run[0].2;
                let cached = &mut self.cache[slot];
                items.clear();
                items.extend(run.iter().map(|&(entry, index, _)| (entry, index)));
                fold.apply(&mut cached.folded, &items)?;
                if !std::mem::replace(&mut cached.is_changed, true) {
                    changed.push(slot);
                }
            }
            changes.reserve_exact(changed.len());
            for slot in changed {
                changes.push(self.change(slot).map_err(blame)?);
            }
        }
        let advance = Advance { slices: self.slices, from: self.checkpoints.clone(), to, changes };
        if self.rows.commit(self.table, advance).await? == Swap::Stale {
            return Err(SinkError::Stale.into());
        }
        self.checkpoints = self.checkpoints.raised(self.slices, to);
        Ok(())
    }

    /// What this shard has to fold, and the keys of the rows to be appended to the cache first.
    fn plan<'a>(
        &mut self,
        entries: &'a [Arc<Entry>],
    ) -> Result<(Vec<RowStep<'a>>, Vec<Vec<u8>>), StoreRowsError> {
        let (mut steps, mut missing) = (Vec::with_capacity(entries.len()), Vec::new());
        for entry in entries {
            // A range is too long only if it can be halved.
            if steps.len() > MOST_TOUCHES && !entry.is_joined_to(&entries[0]) {
                return Err(StoreRowsError::TooLong);
            }
            self.fold.route(entry, &mut self.touches)?;
            for (index, key) in self.touches.iter() {
                let slice = Slice::of_encoded(key);
                if self.slices.contains(slice) && entry.position() > self.checkpoints.of(slice) {
                    let slot = self.slots.get(key).copied().unwrap_or_else(|| {
                        let slot = self.cache.len() + missing.len();
                        self.slots.insert(RowKey::from_slice(key), slot);
                        missing.push(key.to_vec());
                        slot
                    });
                    steps.push((&**entry, index, slot));
                }
            }
        }
        Ok((steps, missing))
    }

    fn load(&mut self, keys: Vec<Vec<u8>>, rows: Vec<Option<Vec<u8>>>) -> Result<(), Invalid> {
        for (key, stored) in keys.into_iter().zip(rows) {
            let folded = self.fold.decode(&key, stored.as_deref())?;
            let indexed = self.fold.index_entries(&folded)?;
            self.size += ROW_OVERHEAD + 2 * key.len();
            let key = RowKey::from_slice(&key);
            self.cache.push(Cached { key, folded, is_changed: false, indexed, size: 0 });
        }
        Ok(())
    }

    fn change(&mut self, slot: usize) -> Result<Change, Invalid> {
        let cached = &mut self.cache[slot];
        let (row, indexed) =
            (self.fold.encode(&cached.folded)?, self.fold.index_entries(&cached.folded)?);
        let without = |these: &[IndexEntry], those: &[IndexEntry]| {
            these.iter().filter(|entry| those.binary_search(entry).is_err()).cloned().collect()
        };
        let (unindex, index) =
            (without(&cached.indexed, &indexed), without(&indexed, &cached.indexed));
        let size = row.as_ref().map_or(0, Vec::len);
        self.size = self.size + size - cached.size;
        (cached.indexed, cached.size, cached.is_changed) = (indexed, size, false);
        Ok(Change { key: cached.key.to_vec(), row, unindex, index })
    }
}
