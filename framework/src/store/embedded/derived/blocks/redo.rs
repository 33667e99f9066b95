//! Makes writing a batch into the blocks atomic, with a redo record and plain writes.
//!
//! The changes are written to scratch keys, the header is flagged, the blocks are updated, and the
//! flag is cleared, with a sync after each step. A flagged batch is done again on opening.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::map::{BLOCK, Blocks};
use crate::store::StoreError;
use crate::store::embedded::derived::Bytes;
use crate::store::embedded::derived::engine::KeyChange;
use crate::store::embedded::engine::KeyValue;
use crate::store::embedded::errors::damaged;
use crate::store::framing::{decode_checksummed, encode_checksummed};

const HEADER_KEY: &[u8] = b"a";
const REMOVED: u32 = u32::MAX;

#[derive(Default, Serialize, Deserialize)]
pub struct RedoHeader {
    /// How many batches have been begun.
    generation: u64,
    /// The sum of all blocks' checksums, which exposes a block that has gone back in time.
    sum: u64,
    /// How many scratch keys are in use.
    parts: u32,
    /// The hash of the batch in the scratch keys, while it is being applied.
    redo: Option<u64>,
}

fn part_key(part: u32) -> Vec<u8> {
    [b"r", &part.to_be_bytes()[..]].concat()
}

impl RedoHeader {
    /// Starts an empty database.
    pub fn create(blocks: &Blocks) -> Result<Self, StoreError> {
        let header = Self { sum: blocks.create()?, ..Self::default() };
        header.save(blocks)?;
        Ok(header)
    }

    /// Finishes an interrupted batch and checks every block. Gives `None` for an empty database.
    pub fn recover(blocks: &Blocks) -> Result<Option<Self>, StoreError> {
        if blocks.db.first_from(&[])?.is_none() {
            return Ok(None);
        }
        let header = blocks.db.get(HEADER_KEY)?.and_then(|framed| decode_checksummed(&framed));
        let mut header: Self = header.ok_or_else(|| damaged("its header is unreadable"))?;
        if let Some(hash) = header.redo.take() {
            let bytes = blocks.join((0..header.parts).map(part_key))?;
            let changes = decode(&bytes).filter(|_| xxh3_64(&bytes) == hash);
            let changes = changes.ok_or_else(|| damaged("its last batch is unreadable"))?;
            blocks.fix_overlaps()?;
            blocks.apply(&changes, header.generation)?;
            header.sum = blocks.verify()?;
            header.save(blocks)?;
        } else if blocks.verify()? != header.sum {
            return Err(damaged("its blocks are not those that were written last"));
        }
        Ok(Some(header))
    }

    pub fn write(&mut self, blocks: &Blocks, changes: &[KeyChange]) -> Result<(), StoreError> {
        let bytes = encode(changes);
        let parts = bytes.len().div_ceil(BLOCK) as u32;
        for (part, bytes) in (0..).zip(bytes.chunks(BLOCK)) {
            blocks.db.put(&part_key(part), bytes)?;
        }
        let mut surplus = part_key(parts);
        while let Some((key, _)) = blocks.db.first_from(&surplus)?.filter(|(key, _)| key[0] == b'r')
        {
            blocks.db.delete(&key)?;
            surplus = key;
        }
        (self.generation, self.parts, self.redo) =
            (self.generation.wrapping_add(1), parts, Some(xxh3_64(&bytes)));
        drop(bytes);
        self.save(blocks)?;

        self.sum = self.sum.wrapping_add(blocks.apply(changes, self.generation)?);
        self.redo = None;
        self.save(blocks)
    }

    /// Makes the header durable, after all that it speaks of.
    fn save(&self, blocks: &Blocks) -> Result<(), StoreError> {
        blocks.db.sync()?;
        blocks.db.put(HEADER_KEY, &encode_checksummed(self))?;
        blocks.db.sync()
    }
}

fn encode(changes: &[KeyChange]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in changes.iter().flat_map(|(key, value)| [Some(key), value.as_ref()]) {
        bytes.extend(field.map_or(REMOVED, |field| field.len() as u32).to_le_bytes());
        bytes.extend_from_slice(field.map_or(&[], |field| field));
    }
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Vec<KeyChange>> {
    fn field(bytes: &mut &[u8]) -> Option<Option<Bytes>> {
        match u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) {
            REMOVED => Some(None),
            length => Some(Some(bytes.split_off(..length as usize)?.into())),
        }
    }
    let mut changes = BTreeMap::new();
    while !bytes.is_empty() {
        changes.insert(field(&mut bytes)??, field(&mut bytes)?);
    }
    Some(changes.into_iter().collect())
}
