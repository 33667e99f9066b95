//! What an engine must do.

use crate::store::error::StoreError;

/// A key and its value.
pub type KeyAndValue = (Vec<u8>, Vec<u8>);

/// An ordered map of bytes. Calls may block, and come from several threads, of which one writes.
///
/// Keys have up to 1.5 KiB. Values have about 4 KiB, and never more than 17 KiB. A crash may
/// lose any of the writes since the last [`sync`](Self::sync), but keeps each whole or not at all.
pub trait KeyValue: Send + Sync + 'static {
    /// The value under `key`.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// The least key at or above `key`, with its value.
    fn first_from(&self, key: &[u8]) -> Result<Option<KeyAndValue>, StoreError>;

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
