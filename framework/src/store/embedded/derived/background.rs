//! The threads that flush and compact the derived database, and the bounds on what waits for them.

use std::mem::{replace, take};
use std::time::Duration;

use super::{Change, Compaction, LEAST_ROOM, Shared};
use crate::store::embedded::closed;
use crate::store::embedded::engine::Volume;
use crate::store::{StoreError, StoreErrorKind};

const MIB: usize = 1024 * 1024;
/// A flush starts once rows or heads take this much memory. Their writers wait at twice as much.
const FLUSH_ROWS_AT: usize = 24 * MIB;
const FLUSH_HEADS_AT: usize = 12 * MIB;
/// Otherwise it comes after a pause. Each flush leads to a compaction that rewrites older data, so
/// the pause grows by a second for every few megabytes of that.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const BYTES_PER_SECOND_OF_PAUSE: u64 = 2 * MIB as u64;
/// With this many unmerged batches, rows wait for the compaction.
const MOST_UNMERGED_FOR_ROWS: usize = 20;
/// With this many, flushes wait too. Rows cannot bring that about, so the log never waits for them.
const MOST_UNMERGED: usize = 64;
/// No step of a compaction writes more than this.
pub const LARGEST_COMPACTION: u64 = 512 * MIB as u64;

/// The work that is waiting for the threads.
#[derive(Default)]
pub struct Backlog {
    /// The bytes in memory that no flush has taken yet.
    pub rows: usize,
    pub heads: usize,
    unmerged: usize,
    has_flushed: bool,
    /// Whether the last flush came before its pause was over.
    pub is_busy: bool,
    /// Why flushes are not going on, and why compactions are not.
    flush_error: Option<StoreError>,
    compaction_error: Option<StoreError>,
    is_closing: bool,
    /// How often a flush has been asked for, and how many of those requests are met.
    syncs_asked: u64,
    syncs_done: u64,
}

impl Backlog {
    pub fn takes_rows(&self) -> Result<bool, StoreError> {
        self.takes(self.rows < 2 * FLUSH_ROWS_AT, self.unmerged < MOST_UNMERGED_FOR_ROWS)
    }

    pub fn takes_heads(&self) -> Result<bool, StoreError> {
        self.takes(self.heads < 2 * FLUSH_HEADS_AT, self.unmerged < MOST_UNMERGED)
    }

    /// A writer waits only for work that is going on, and is otherwise told why it is not.
    fn takes(&self, is_flushed: bool, is_merged: bool) -> Result<bool, StoreError> {
        match (&self.flush_error, &self.compaction_error) {
            _ if self.is_closing => Err(closed()),
            (Some(error), _) if !is_flushed => Err(error.clone()),
            (_, Some(error)) if !is_merged => Err(error.clone()),
            _ => Ok(is_flushed && is_merged),
        }
    }

    fn may_flush(&self) -> bool {
        self.unmerged < MOST_UNMERGED
            && self.flush_error.as_ref().is_none_or(StoreError::is_transient)
    }

    fn is_flush_due(&self) -> bool {
        let is_large = self.rows >= FLUSH_ROWS_AT || self.heads >= FLUSH_HEADS_AT;
        let is_asked_for = self.syncs_asked > self.syncs_done;
        self.is_closing
            || (is_large || is_asked_for) && self.may_flush() && self.flush_error.is_none()
    }
}

fn disk_is_full() -> StoreError {
    StoreErrorKind::Unavailable.because("the disk is full")
}

impl Shared {
    pub(super) fn grow(&self, change: impl FnOnce(&mut Backlog)) {
        let mut backlog = self.backlog.lock();
        let was_due = backlog.is_flush_due();
        change(&mut backlog);
        if !was_due && backlog.is_flush_due() {
            self.changed.notify_all();
        }
    }

    fn update(&self, change: impl FnOnce(&mut Backlog)) {
        change(&mut self.backlog.lock());
        self.changed.notify_all();
        self.shrank.notify_waiters();
    }

    pub(super) fn block_until(
        &self,
        has_room: fn(&Backlog) -> Result<bool, StoreError>,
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
            let is_early = |backlog: &mut Backlog| !backlog.is_flush_due();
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
    fn take_batch(&self) -> Vec<Change> {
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
            let is_idle = |backlog: &mut Backlog| !backlog.is_closing && !backlog.has_flushed;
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
}
