//! The seam under the embedded layout, and the engines that fill it.

mod copy;
mod disk;
mod files;
#[cfg(feature = "fjall")]
mod fjall;
#[cfg(feature = "fjall")]
mod fjall_files;
mod folder;
mod label;
mod memory;
mod sled;
mod sled_files;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

pub use self::copy::temporary_copy;
pub use self::disk::{SEGMENT_SUFFIX, has_intact_version, io_error, refusal, remove_tree};
pub use self::files::{File, Files};
pub use self::folder::{Folder, LogEngine};
pub use self::memory::Memory;
use super::{closed, damaged};
use crate::domain::guarded;
use crate::store::StoreError;

/// A key and its value.
pub type Pair = (Vec<u8>, Vec<u8>);

/// An ordered map of bytes. Calls may block, and come from several threads, of which one writes.
///
/// Keys have up to 1.5 KiB. Values have about 4 KiB, and never more than 17 KiB. A crash may
/// lose any of the writes since the last [`sync`](Self::sync), but keeps each whole or not at all.
pub trait KeyValue: Send + Sync + 'static {
    /// The value under `key`.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// The least key at or above `key`, with its value.
    fn first_from(&self, key: &[u8]) -> Result<Option<Pair>, StoreError>;

    /// Sets the value under `key`.
    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError>;

    /// Removes `key`, if it is there.
    fn delete(&self, key: &[u8]) -> Result<(), StoreError>;

    /// Makes every earlier write survive a loss of power.
    fn sync(&self) -> Result<(), StoreError>;

    /// A hint that `key` will be put soon, so that room can be made for it. No read may notice.
    fn reserve(&self, key: &[u8]) -> Result<(), StoreError> {
        let _ = key;
        Ok(())
    }
}

/// One of the two databases of an embedded store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Database {
    /// Commits and marks.
    Log,
    /// What can be computed again from the log.
    Derived,
}

/// The place that holds an embedded store. It is dropped when the store closes.
pub trait Volume: Send + Sync + 'static {
    /// Opens a database, which is empty the first time.
    fn open(&self, database: Database) -> Result<Box<dyn KeyValue>, StoreError>;

    /// Empties the derived database, which is not open.
    fn discard_derived(&self) -> Result<(), StoreError>;

    /// What [`set_witness`](Self::set_witness) was given at some earlier time, or nothing.
    fn witness(&self) -> Result<Vec<u8>, StoreError> {
        Ok(Vec::new())
    }

    /// Keeps a few bytes outside both databases, without waiting for the disk.
    ///
    /// They say how long the log was at its last sync, which exposes an engine that meets damage
    /// and quietly drops all that follows it.
    fn set_witness(&self, witness: &[u8]) {
        let _ = witness;
    }

    /// Plain files for the log, if the volume has a place for them.
    ///
    /// With files, a commit is synced by one small write to a ring, and older commits move out of
    /// the database into segments. From then on the store opens only together with its files.
    /// The keys of personal values need them too, and go in files whose names start with `vault`.
    fn files(&self) -> Option<Arc<dyn Files>> {
        None
    }

    /// How many more bytes fit.
    fn room(&self) -> u64 {
        u64::MAX
    }

    /// How long purged commits may stay in a segment that has too few to be worth a rewrite.
    fn rewrite_within(&self) -> Duration {
        Duration::from_secs(24 * 60 * 60)
    }
}

/// A database that can be closed while others still refer to it, and whose panics are errors.
pub struct Db(RwLock<Option<Box<dyn KeyValue>>>);

impl Db {
    pub fn open(volume: &dyn Volume, database: Database) -> Result<Self, StoreError> {
        let engine = guarded("the storage engine", || volume.open(database)).map_err(damaged)??;
        Ok(Self(RwLock::new(Some(engine))))
    }

    pub fn close(&self) {
        let engine = self.0.write().take();
        if let Err(error) = guarded("the storage engine", || drop(engine)) {
            tracing::warn!(%error, "a database did not close cleanly");
        }
    }

    fn call<T>(
        &self,
        call: impl FnOnce(&dyn KeyValue) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let engine = self.0.read();
        let engine = engine.as_deref().ok_or_else(closed)?;
        guarded("the storage engine", || call(engine)).map_err(damaged)?
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        self.close();
    }
}

impl KeyValue for Db {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.call(|engine| engine.get(key))
    }

    fn first_from(&self, key: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>, StoreError> {
        self.call(|engine| engine.first_from(key))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        self.call(|engine| engine.put(key, value))
    }

    fn delete(&self, key: &[u8]) -> Result<(), StoreError> {
        self.call(|engine| engine.delete(key))
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.call(KeyValue::sync)
    }

    fn reserve(&self, key: &[u8]) -> Result<(), StoreError> {
        self.call(|engine| engine.reserve(key))
    }
}
