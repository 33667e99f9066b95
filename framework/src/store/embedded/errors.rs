//! The errors that all parts of the embedded store give.

use serde::de::DeserializeOwned;

use crate::store::error::{StoreError, StoreErrorKind};
use crate::store::framing::decode_record;

/// What to do about a log that has lost what it once held.
pub const REMEDY: &str = "restore a backup, or remove the `witness` file to accept the loss";

pub fn closed() -> StoreError {
    StoreErrorKind::Closed.because("the store is closed")
}

pub fn damaged(message: impl std::fmt::Display) -> StoreError {
    StoreErrorKind::Damaged.because(message)
}

/// Decodes a record that the store has written, so that a failure is damage.
pub fn decode_stored<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    decode_record(bytes).map(|(record, _)| record).map_err(damaged)
}
