//! A note of the log's length, kept outside it, which exposes a log that has lost its end.

use serde::{Deserialize, Serialize};

use crate::store::embedded::derived::LogEnd;
use crate::store::embedded::engine::Volume;
use crate::store::error::StoreError;
use crate::store::framing::{decode_checksummed, encode_checksummed};

/// How much the log held at some sync. It never holds less.
#[derive(Serialize, Deserialize)]
pub struct Witness {
    pub log: u128,
    pub next_chunk: [u8; 8],
    pub mark_syncs: [u8; 8],
}

impl Witness {
    /// Its bytes always have the same length, so that each overwrites the last.
    pub fn encode(end: &LogEnd, mark_syncs: u64) -> Vec<u8> {
        let (next_chunk, mark_syncs) = (end.next_chunk.to_le_bytes(), mark_syncs.to_le_bytes());
        encode_checksummed(&Self { log: end.log, next_chunk, mark_syncs })
    }

    pub fn read(volume: &dyn Volume) -> Result<Option<Self>, StoreError> {
        Ok(decode_checksummed(&volume.witness()?))
    }
}
