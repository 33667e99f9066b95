//! An open database, guarded against its engine.

use parking_lot::RwLock;

use super::key_value::{Database, KeyValue};
use super::volume::Volume;
use crate::domain::guarded;
use crate::store::embedded::errors::{closed, damaged};
use crate::store::error::StoreError;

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
