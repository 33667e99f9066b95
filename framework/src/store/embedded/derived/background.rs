//! The threads that flush and compact the derived database, and the state that they share with it.

use std::mem::{replace, take};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::backlog::{FLUSH_ROWS_AT, FlushBacklog, MOST_UNMERGED};
use super::engine::{Compaction, Engine, KeyChange};
use super::heads::RecentHeads;
use super::memtable::{Memtables, WriteBatch};
use super::snapshot::DerivedSnapshot;
use crate::store::embedded::engine::Volume;
use crate::store::embedded::keys;
use crate::store::framing::encode_record;
use crate::store::{StoreError, StoreErrorKind};

const MIB: usize = 1024 * 1024;
/// A flush that is not due comes after a pause. Each leads to a compaction that rewrites older
/// data, so the pause grows by a second for every few megabytes of that.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const BYTES_PER_SECOND_OF_PAUSE: u64 = 2 * MIB as u64;
/// No step of a compaction writes more than this.
const LARGEST_COMPACTION: u64 = 512 * MIB as u64;
/// Nothing is written while the disk has less room, because an engine may not recover from a
/// failed write.
pub const LEAST_ROOM: u64 = 32 * 1024 * 1024;
/// All is merged once there is a purged entity for this many entries, which bounds what is written
/// for each.
const ENTRIES_PER_PURGED: u64 = 32;

/// How many entities had been purged when all was last merged, and when that was.
type Merged = (u64, u64);

/// Its locks are taken in the order of its fields.
pub struct DerivedShared {
    pub engine: Box<dyn Engine>,
    pub memtables: Mutex<Memtables>,
    pub heads: Mutex<RecentHeads>,
    pub backlog: Mutex<FlushBacklog>,
    /// Wakes the threads that wait for the backlog to change.
    pub changed: Condvar,
    /// Wakes the tasks that do.
    pub shrank: Notify,
    /// How many entities have been purged.
    pub purged: AtomicU64,
}

impl DerivedShared {
    pub(super) fn write(&self, changes: impl FnOnce(&mut WriteBatch)) {
        let mut memtables = self.memtables.lock();
        let mut batch = WriteBatch { memtable: &mut memtables.newer, growth: 0 };
        changes(&mut batch);
        let growth = batch.growth;
        self.grow(|backlog| backlog.rows = backlog.rows.saturating_add_signed(growth));
    }

    pub(super) fn grow(&self, change: impl FnOnce(&mut FlushBacklog)) {
        let mut backlog = self.backlog.lock();
        let was_due = backlog.is_flush_due();
        change(&mut backlog);
        if !was_due && backlog.is_flush_due() {
            self.changed.notify_all();
        }
    }

    fn update(&self, change: impl FnOnce(&mut FlushBacklog)) {
        change(&mut self.backlog.lock());
        self.changed.notify_all();
        self.shrank.notify_waiters();
    }

    pub(super) fn block_until(
        &self,
        has_room: fn(&FlushBacklog) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let mut backlog = self.backlog.lock();
        while !has_room(&backlog)? {
            self.changed.wait(&mut backlog);
        }
        Ok(())
    }

    /// Waits until all that has been written so far is durable.
    pub(super) async fn sync(&self) -> Result<(), StoreError> {
        let mut request = 0;
        self.grow(|backlog| {
            backlog.syncs_asked += 1;
            request = backlog.syncs_asked;
        });
        loop {
            let shrank = self.shrank.notified();
            {
                let backlog = self.backlog.lock();
                if backlog.takes(backlog.syncs_done >= request, backlog.unmerged < MOST_UNMERGED)? {
                    return Ok(());
                }
            }
            shrank.await;
        }
    }

    pub(super) fn begin_closing(&self) {
        self.memtables.lock().is_closed = true;
        self.update(|backlog| backlog.is_closing = true);
        self.engine.compaction().inspect(|compaction| compaction.interrupt());
    }

    /// Runs until the database closes.
    pub(super) fn run(&self, volume: &dyn Volume) {
        std::thread::scope(|scope| {
            let compactor = std::thread::Builder::new().name("evenfold-compact".to_owned());
            if let Err(error) = compactor.spawn_scoped(scope, || self.compact_all(volume)) {
                let error = StoreErrorKind::Closed.because(format_args!("no compaction: {error}"));
                self.update(|backlog| backlog.compaction_error = Some(error));
            }
            self.flush_all(volume);
        });
        self.engine.close();
    }

    fn flush_all(&self, volume: &dyn Volume) {
        let mut is_last = false;
        while !is_last {
            let size = self.engine.compaction().map_or(0, Compaction::size);
            let pause = SHORTEST_PAUSE + Duration::from_secs(size / BYTES_PER_SECOND_OF_PAUSE);
            let mut backlog = self.backlog.lock();
            let pause = if backlog.flush_error.is_some() { SHORTEST_PAUSE } else { pause };
            let is_early = |backlog: &mut FlushBacklog| !backlog.is_flush_due();
            self.changed.wait_while_for(&mut backlog, is_early, pause.min(LONGEST_PAUSE));
            (is_last, backlog.is_busy) = (backlog.is_closing, backlog.is_flush_due());
            let unflushed = (backlog.rows + backlog.heads) as u64;
            let asked = backlog.syncs_asked;
            if unflushed == 0 && backlog.flush_error.is_none() && backlog.syncs_done < asked {
                backlog.syncs_done = asked;
                self.shrank.notify_waiters();
            }
            if unflushed == 0 || !backlog.may_flush() {
                continue;
            }
            drop(backlog);

            let flushed = match volume.room() < LEAST_ROOM + unflushed {
                true => Err(disk_is_full()),
                false => self.flush(),
            };
            self.update(|backlog| {
                if flushed.is_ok() {
                    backlog.syncs_done = asked;
                }
                (backlog.flush_error, backlog.has_flushed) = (flushed.err(), true);
                backlog.unmerged = self.engine.compaction().map_or(0, Compaction::unmerged);
            });
        }
    }

    fn flush(&self) -> Result<(), StoreError> {
        let _span = tracing::debug_span!("flush").entered();
        let is_urgent = || self.backlog.lock().takes_heads() != Ok(true);
        let is_large = self.backlog.lock().rows >= FLUSH_ROWS_AT / 2;
        self.engine.write(&self.take_batch(), &is_urgent).map_err(|error| {
            tracing::error!(%error, "the derived database cannot be written");
            let message = format_args!("the derived database has failed ({error}): reopen it");
            StoreErrorKind::Closed.because(message)
        })?;
        // A small batch stays, so that the rows of a small working set are read without I/O.
        if is_large {
            let _freed_outside_the_lock = take(&mut self.memtables.lock().older);
        }
        Ok(())
    }

    /// Starts new memtables, and gives what the old ones hold.
    ///
    /// Rows and heads are taken at one moment, so the batch's end of the log is at or above every
    /// checkpoint in it.
    fn take_batch(&self) -> Vec<KeyChange> {
        // The batch before is handed out, so that it is freed outside the locks.
        let (rows, heads, _written) = {
            let (mut memtables, mut recent) = (self.memtables.lock(), self.heads.lock());
            self.update(|backlog| {
                (backlog.rows, backlog.heads, backlog.flush_error) = (0, 0, None)
            });
            let (rows, (heads, written_heads)) = (take(&mut memtables.newer), recent.rotate());
            (rows.clone(), heads, (replace(&mut memtables.older, rows), written_heads))
        };
        let mut heads = heads.changes();
        heads.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let mut changes = Vec::with_capacity(heads.len() + rows.len());
        let mut heads = heads.into_iter().peekable();
        for (key, value) in &rows {
            changes.extend(std::iter::from_fn(|| heads.next_if(|head| head.0 < *key)));
            changes.push((key.clone(), value.clone()));
        }
        changes.extend(heads);
        changes
    }

    fn compact_all(&self, volume: &dyn Volume) {
        let Some(compaction) = self.engine.compaction() else { return };
        let mut merged = None;
        loop {
            // The log must keep the room that it needs.
            let needed = 2 * LEAST_ROOM + compaction.size().min(LARGEST_COMPACTION);
            let stepped = match volume.room() < needed {
                true => Err(disk_is_full()),
                false => self
                    .merge_after_purges(compaction, volume, &mut merged)
                    .and_then(|has_merged| Ok(has_merged || compaction.step()?)),
            };
            self.update(|backlog| {
                if let (Err(error), None) = (&stepped, &backlog.compaction_error) {
                    tracing::warn!(%error, "the derived database cannot be compacted");
                }
                backlog.compaction_error = stepped.clone().err();
                backlog.unmerged = compaction.unmerged();
            });

            let mut backlog = self.backlog.lock();
            let is_idle = |backlog: &mut FlushBacklog| !backlog.is_closing && !backlog.has_flushed;
            match stepped {
                Ok(true) => {}
                // A merge after purges can fall due with time alone.
                Ok(false) => {
                    _ = self.changed.wait_while_for(&mut backlog, is_idle, LONGEST_PAUSE);
                }
                Err(_) => drop(self.changed.wait_while_for(&mut backlog, is_idle, SHORTEST_PAUSE)),
            }
            backlog.has_flushed = false;
            if backlog.is_closing {
                return;
            }
        }
    }

    /// Merges all files if purges call for it, and says whether it did.
    fn merge_after_purges(
        &self,
        compaction: &dyn Compaction,
        volume: &dyn Volume,
        last: &mut Option<Merged>,
    ) -> Result<bool, StoreError> {
        if self.purged.load(Relaxed) == 0 {
            return Ok(false);
        }
        // Only what has been flushed can be merged away.
        let stored = DerivedSnapshot::of(self.engine.version());
        let purged: u64 = stored.get_or_default(keys::PURGED)?;
        let (before, time) = last.map_or_else(|| stored.get_or_default(keys::MERGED), Ok)?;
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

fn disk_is_full() -> StoreError {
    StoreErrorKind::Unavailable.because("the disk is full")
}

/// Seconds on the system's clock. They only say when space is given back.
pub fn seconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}
