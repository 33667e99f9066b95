//! The derived database: a sorted map whose writes land in memory and reach the disk behind.
//!
//! It needs no write-ahead log, because the journal is one. A thread takes all that has been
//! written and hands it to an [`Engine`] as one batch, so after a crash the map is in a state that
//! it once had. A key that is written often reaches the engine once for each batch.
//!
//! Entities' heads have a lock and a bound of their own, so that the log never waits for views.

mod background;
mod backlog;
mod blocks;
mod bytes;
mod engine;
mod filters;
mod head_changes;
mod heads;
mod lsm;
mod memtable;
mod purged;
mod snapshot;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::JoinHandle;

use parking_lot::Mutex;

pub use self::background::seconds_now;
use self::background::{DerivedShared, LEAST_ROOM};
use self::backlog::FlushBacklog;
pub use self::blocks::BlockEngine;
pub use self::bytes::Bytes;
pub use self::engine::{Engine, OpenEngine, starting_with};
pub use self::head_changes::HeadChanges;
pub use self::heads::{LogEnd, StoredHead};
pub use self::lsm::LsmEngine;
use self::memtable::Memtables;
pub use self::memtable::WriteBatch;
pub use self::snapshot::{DerivedSnapshot, SCAN_BYTES};
use super::engine::Volume;
use super::errors::{closed, damaged};
use super::keys;
use super::threads::spawn_thread;
use crate::store::{StoreError, StoreErrorKind};

pub struct Derived {
    shared: Arc<DerivedShared>,
    flusher: Mutex<Option<JoinHandle<()>>>,
}

impl Derived {
    /// Opens the database. If it is damaged, or what it holds does not `fit`, it starts empty.
    pub fn open(
        volume: Arc<dyn Volume>,
        open_engine: OpenEngine,
        fits: impl FnOnce(&DerivedSnapshot) -> Result<bool, StoreError>,
    ) -> Result<Arc<Self>, StoreError> {
        let found =
            open_engine().and_then(|engine| match fits(&DerivedSnapshot::of(engine.version()))? {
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
        let purged = DerivedSnapshot::of(engine.version()).get_or_default(keys::PURGED);
        let purged = AtomicU64::new(purged.unwrap_or(0));
        let shared =
            Arc::new(DerivedShared { engine, memtables, heads, backlog, changed, shrank, purged });
        let flusher = shared.clone();
        let flusher = spawn_thread("evenfold-derived", move || flusher.run(&*volume))?;
        Ok(Arc::new(Self { shared, flusher: Mutex::new(Some(flusher)) }))
    }

    pub fn snapshot(&self) -> Result<DerivedSnapshot, StoreError> {
        let Memtables { newer, older, is_closed } = &*self.shared.memtables.lock();
        if *is_closed {
            return Err(closed());
        }
        let stored = self.shared.engine.version();
        Ok(DerivedSnapshot { newer: newer.clone(), older: older.clone(), stored })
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
        self.shared.block_until(FlushBacklog::takes_rows)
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
