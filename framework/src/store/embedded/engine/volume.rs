//! What holds the databases and the files of one store.

use std::sync::Arc;
use std::time::Duration;

use super::files::Files;
use super::key_value::{Database, KeyValue};
use crate::store::error::StoreError;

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
