//! The derived database: a sorted map whose writes land in memory and reach the disk behind.
//!
//! It needs no write-ahead log, because the journal is one. A thread takes all that has been
//! written and hands it to an [`Engine`] as one batch, so after a crash the map is in a state that
//! it once had. A key that is written often reaches the engine once for each batch.
//!
//! Entities' heads have a lock and a bound of their own, so that the log never waits for views.

mod background;
mod blocks;
mod bytes;
mod filters;
mod heads;
mod lsm;
mod purged;
mod snapshot;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use self::background::Backlog;
pub use self::blocks::BlockEngine;
pub use self::bytes::Bytes;
use self::heads::RecentHeads;
pub use self::heads::{HeadChanges, LogEnd, StoredHead};
pub use self::lsm::LsmEngine;
pub use self::purged::seconds_now;
pub use self::snapshot::{SCAN_BYTES, Snapshot};
use super::engine::Volume;
use super::{closed, damaged, keys, spawn_thread};
use crate::domain::successor;
use crate::store::{StoreError, StoreErrorKind};

/// A key with its new value, or with `None` to remove it.
type Change = (Bytes, Option<Bytes>);
/// Changes by key. Clones share their memory.
type Memtable = imbl::OrdMap<Bytes, Option<Bytes>>;
type Pairs<'a> = Box<dyn Iterator<Item = Result<(Bytes, Bytes), StoreError>> + 'a>;
pub type OpenEngine<'a> = &'a dyn Fn() -> Result<Box<dyn Engine>, StoreError>;

/// Every key is below this one.
const TOP: &[u8] = &[u8::MAX];
/// What an entry costs in memory, beside its key and value.
const ENTRY_OVERHEAD: usize = 96;
/// Nothing is written while the disk has less room, because an engine may not recover from a
/// failed write.
const LEAST_ROOM: u64 = 32 * 1024 * 1024;

/// Where the batches go. Every call but [`version`](Self::version) may block.
pub trait Engine: Send + Sync {
    /// What it holds now.
    fn version(&self) -> Arc<dyn Version>;

    /// Applies changes, which are in the order of their keys, atomically and durably. If that
    /// disturbs earlier versions, it waits for their readers only until it `is_urgent`.
    fn write(&self, changes: &[Change], is_urgent: &dyn Fn() -> bool) -> Result<(), StoreError>;

    /// Its compaction, if it has any. That also drops the rows of removed tables.
    fn compaction(&self) -> Option<&dyn Compaction> {
        None
    }

    fn close(&self);
}

pub trait Compaction {
    /// Does one step, and says whether there was one to do.
    fn step(&self) -> Result<bool, StoreError>;

    /// Merges all files, which leaves out all that was removed. It says whether it got to the end.
    fn merge_all(&self) -> Result<bool, StoreError>;

    /// Has [`merge_all`](Self::merge_all) give up, now and from now on.
    fn interrupt(&self);

    /// How many values and removals its files hold.
    fn entries(&self) -> u64;

    /// How many batches have not been merged yet. A read may have to look into each.
    fn unmerged(&self) -> usize;

    /// The bytes of the engine's files.
    fn size(&self) -> u64;
}

/// What an engine held at one time. Every call may block.
pub trait Version: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError>;

    /// The entries of a range. It may leave out those whose keys are `hidden` by a memtable.
    fn range<'a>(
        &'a self,
        range: Range<Vec<u8>>,
        descending: bool,
        hidden: &'a dyn Fn(&[u8]) -> bool,
    ) -> Pairs<'a>;
}

/// The range of the keys that start with `prefix`.
pub fn starting_with(prefix: &[u8]) -> Range<Vec<u8>> {
    prefix.to_vec()..successor(prefix).unwrap_or_else(|| TOP.to_vec())
}

pub struct Derived {
    shared: Arc<Shared>,
    flusher: Mutex<Option<JoinHandle<()>>>,
}

/// Its locks are taken in the order of its fields.
struct Shared {
    engine: Box<dyn Engine>,
    memtables: Mutex<Memtables>,
    heads: Mutex<RecentHeads>,
    backlog: Mutex<Backlog>,
    /// Wakes the threads that wait for the backlog to change.
    changed: Condvar,
    /// Wakes the tasks that do.
    shrank: Notify,
    /// How many entities have been purged.
    purged: AtomicU64,
}

#[derive(Default)]
struct Memtables {
    newer: Memtable,
    /// The last batch, which the engine may not have yet.
    older: Memtable,
    is_closed: bool,
}

/// Writes that become visible, and durable, together.
pub struct WriteBatch<'a> {
    memtable: &'a mut Memtable,
    growth: isize,
}

impl WriteBatch<'_> {
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.set(key, Some(value.into()));
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.set(key, None);
    }

    fn set(&mut self, key: &[u8], value: Option<Bytes>) {
        let size = |value: &Option<Bytes>| value.as_ref().map_or(0, |value| value.len() as isize);
        self.growth += size(&value);
        match self.memtable.insert(key.into(), value) {
            Some(old) => self.growth -= size(&old),
            None => self.growth += (key.len() + ENTRY_OVERHEAD) as isize,
        }
    }
}

impl Shared {
    fn write(&self, changes: impl FnOnce(&mut WriteBatch)) {
        let mut memtables = self.memtables.lock();
        let mut batch = WriteBatch { memtable: &mut memtables.newer, growth: 0 };
        changes(&mut batch);
        let growth = batch.growth;
        self.grow(|backlog| backlog.rows = backlog.rows.saturating_add_signed(growth));
    }
}

impl Derived {
    /// Opens the database. If it is damaged, or what it holds does not `fit`, it starts empty.
    pub fn open(
        volume: Arc<dyn Volume>,
        open_engine: OpenEngine,
        fits: impl FnOnce(&Snapshot) -> Result<bool, StoreError>,
    ) -> Result<Arc<Self>, StoreError> {
        let found = open_engine().and_then(|engine| match fits(&Snapshot::of(engine.version()))? {
            true => Ok(engine),
            false => Err(damaged("it does not belong to this journal")),
        });
        let engine = found.or_else(|error| {
            // A full disk is no fault of the database, and leaves no room to build another.
            let is_full = error.is_transient() && volume.room() < LEAST_ROOM;
            if is_full || error.kind() == StoreErrorKind::Locked {
                return Err(error);
            }
            tracing::warn!(%error, "discarding the derived database, to build it again");
            volume.discard_derived()?;
            open_engine()
        })?;

        let (memtables, heads, backlog, changed, shrank) = Default::default();
        // It only says when to merge, so it can be done without.
        let purged = purged::read_or_default(&Snapshot::of(engine.version()), keys::PURGED);
        let purged = AtomicU64::new(purged.unwrap_or(0));
        let shared =
            Arc::new(Shared { engine, memtables, heads, backlog, changed, shrank, purged });
        let flusher = shared.clone();
        let flusher = spawn_thread("evenfold-derived", move || flusher.run(&*volume))?;
        Ok(Arc::new(Self { shared, flusher: Mutex::new(Some(flusher)) }))
    }

    pub fn snapshot(&self) -> Result<Snapshot, StoreError> {
        let Memtables { newer, older, is_closed } = &*self.shared.memtables.lock();
        if *is_closed {
            return Err(closed());
        }
        let stored = self.shared.engine.version();
        Ok(Snapshot { newer: newer.clone(), older: older.clone(), stored })
    }

    /// Writes without waiting. Callers wait for [`room`](Self::room) first.
    pub fn write(&self, changes: impl FnOnce(&mut WriteBatch)) {
        self.shared.write(changes);
    }

    /// Waits until there is room for rows and snapshots.
    pub async fn room(&self) -> Result<(), StoreError> {
        loop {
            let shrank = self.shared.shrank.notified();
            if self.shared.backlog.lock().takes_rows()? {
                return Ok(());
            }
            shrank.await;
        }
    }

    /// Waits until all that has been written so far is durable.
    pub async fn sync(&self) -> Result<(), StoreError> {
        self.shared.sync().await
    }

    pub fn block_until_room(&self) -> Result<(), StoreError> {
        self.shared.block_until(Backlog::takes_rows)
    }

    /// Whether the rows of removed tables go by themselves.
    pub fn drops_removed_tables(&self) -> bool {
        self.shared.engine.compaction().is_some()
    }

    /// Writes what is in memory, and releases the database. It blocks.
    pub fn close(&self) {
        self.shared.begin_closing();
        // The lock is held throughout, so that a second caller waits too.
        let mut flusher = self.flusher.lock();
        if let Some(flusher) = flusher.take() {
            let _ = flusher.join();
        }
    }
}

impl Drop for Derived {
    fn drop(&mut self) {
        self.shared.begin_closing();
    }
}
