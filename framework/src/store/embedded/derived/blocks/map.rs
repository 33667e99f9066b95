//! A sorted map packed into blocks, so that the engine sees a hundredth of the keys.
//!
//! Blocks chain: each one's lower bound is the upper bound of the one before, so a missing block
//! is noticed. Readers need no lock, because a split writes the new lower blocks before it
//! shrinks the old one, and a reader checks that the block it finds covers its key.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::block::{Block, BlockEntry, checksum_of};
use crate::store::StoreError;
use crate::store::embedded::derived::Bytes;
use crate::store::embedded::derived::engine::{KeyChange, TOP};
use crate::store::embedded::engine::{Db, KeyValue};
use crate::store::embedded::errors::{damaged, decode_stored};
use crate::store::framing::encode_record;

/// The size of a block, and of each part of a value that is too large for one.
pub const BLOCK: usize = 4000;
const LARGEST_INLINE: usize = 1024;

pub struct Blocks {
    pub db: Db,
}

/// Where a large value's parts are.
#[derive(Serialize, Deserialize)]
struct Spill {
    generation: u64,
    serial: u64,
    length: u32,
    checksum: u32,
}

impl Spill {
    fn read(entry: BlockEntry) -> Result<Self, StoreError> {
        decode_stored(entry.value)
    }

    fn part_keys(&self) -> impl Iterator<Item = Vec<u8>> {
        let (generation, serial) = (self.generation.to_be_bytes(), self.serial.to_be_bytes());
        (0..self.length.div_ceil(BLOCK as u32))
            .map(move |part| [b"v", &generation[..], &serial, &part.to_be_bytes()].concat())
    }
}

fn block_key(upper: &[u8]) -> Vec<u8> {
    [b"b", upper].concat()
}

fn just_above(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl Blocks {
    /// Writes the one block of an empty map, and gives its checksum.
    pub fn create(&self) -> Result<u64, StoreError> {
        self.put_block(&[], TOP, &[])
    }

    fn first_block_from(&self, key: &[u8]) -> Result<Option<Block>, StoreError> {
        match self.db.first_from(&block_key(key))? {
            Some((key, framed)) if key.starts_with(b"b") => {
                Block::decode(key[1..].to_vec(), framed).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn block_of(&self, key: &[u8]) -> Result<Block, StoreError> {
        // A search that is overtaken by a split can land above its key; the next one cannot be
        // overtaken by the same split.
        for _ in 0..4 {
            if let Some(block) = self.first_block_from(key)?.filter(|block| block.lower() < key) {
                return Ok(block);
            }
        }
        Err(damaged("a block of the derived database is missing"))
    }

    fn value_of(&self, entry: BlockEntry) -> Result<Bytes, StoreError> {
        if !entry.spilled {
            return Ok(entry.value.into());
        }
        let spill = Spill::read(entry)?;
        let value = self.join(spill.part_keys())?;
        match crc32fast::hash(&value) == spill.checksum {
            true => Ok(value.into()),
            false => Err(damaged("a value of the derived database fails its checksum")),
        }
    }

    /// The values under `keys`, one after another. A damaged count ends at the first missing one.
    pub fn join(&self, keys: impl Iterator<Item = Vec<u8>>) -> Result<Vec<u8>, StoreError> {
        let mut joined = Vec::new();
        for key in keys {
            let part = self.db.get(&key)?;
            joined
                .extend(part.ok_or_else(|| damaged("a part of the derived database is missing"))?);
        }
        Ok(joined)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let block = self.block_of(key)?;
        let entry = block.entries().find(|entry| entry.key >= key);
        entry.filter(|entry| entry.key == key).map(|entry| self.value_of(entry)).transpose()
    }

    /// Takes the first or last block's worth off `range`, and gives its entries in order.
    /// `is_hidden` keys are left out: their large values may be in the middle of being replaced.
    pub fn take_block(
        &self,
        range: &mut Range<Vec<u8>>,
        descending: bool,
        is_hidden: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let mut block = self.block_of(if descending { &range.end } else { &range.start })?;
        if descending && just_above(block.lower()) == range.end {
            block = self.block_of(block.lower())?;
        }
        let mut part = range.clone();
        if descending {
            part.start = part.start.max(just_above(block.lower()));
            range.end.clone_from(&part.start);
        } else {
            part.end = part.end.min(just_above(&block.upper));
            range.start.clone_from(&part.end);
        }
        block
            .entries()
            .filter(|entry| &part.start[..] <= entry.key && entry.key < &part.end[..])
            .filter(|entry| !(entry.spilled && is_hidden(entry.key)))
            .map(|entry| Ok((entry.key.into(), self.value_of(entry)?)))
            .collect()
    }

    /// Merges `changes` into the blocks, and gives the change in the sum of their checksums.
    /// Doing it again with the same `generation` has the same result.
    pub fn apply(&self, changes: &[KeyChange], generation: u64) -> Result<u64, StoreError> {
        let mut changes = changes.iter().zip(0..).peekable();
        let mut sum = 0u64;
        while let Some(((key, _), _)) = changes.peek() {
            let block = self.block_of(key)?;
            let mut updates = Vec::new();
            let mut old = block.entries().peekable();
            let mut kept = Vec::new();
            while let Some(((key, value), serial)) =
                changes.next_if(|((key, _), _)| key[..] <= block.upper[..])
            {
                kept.extend(std::iter::from_fn(|| old.next_if(|entry| entry.key < &key[..])));
                if let Some(entry) =
                    old.next_if(|entry| entry.key == &key[..]).filter(|e| e.spilled)
                {
                    Spill::read(entry)?.part_keys().try_for_each(|part| self.db.delete(&part))?;
                }
                if let Some(value) = value {
                    updates.push((key, value, self.spill(value, generation, serial)?));
                }
            }
            kept.extend(old);
            kept.extend(updates.iter().map(|(key, value, spill)| BlockEntry {
                key,
                value: spill.as_deref().unwrap_or(value),
                spilled: spill.is_some(),
            }));
            // Two sorted runs, which this sort merges in one pass.
            kept.sort_by_key(|entry| entry.key);
            sum = sum.wrapping_add(self.replace(&block, &kept)?).wrapping_sub(block.checksum());
        }
        Ok(sum)
    }

    fn spill(
        &self,
        value: &[u8],
        generation: u64,
        serial: u64,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        if value.len() <= LARGEST_INLINE {
            return Ok(None);
        }
        let (length, checksum) = (value.len() as u32, crc32fast::hash(value));
        let spill = Spill { generation, serial, length, checksum };
        for (key, part) in spill.part_keys().zip(value.chunks(BLOCK)) {
            self.db.put(&key, part)?;
        }
        Ok(Some(encode_record(&spill)))
    }

    /// Puts `entries` in the place of `block`, in as many blocks as they need.
    fn replace(&self, block: &Block, mut entries: &[BlockEntry]) -> Result<u64, StoreError> {
        if entries.is_empty() && block.upper != TOP {
            let next = self.block_of(&just_above(&block.upper))?;
            let entries: Vec<_> = next.entries().collect();
            let widened = self.put_block(block.lower(), &next.upper, &entries)?;
            self.db.delete(&block_key(&block.upper))?;
            return Ok(widened.wrapping_sub(next.checksum()));
        }
        let mut left: usize = entries.iter().map(BlockEntry::size).sum();
        let (mut lower, mut sum) = (block.lower(), 0u64);
        while left > BLOCK && entries.len() > 1 {
            let leave = left - left / left.div_ceil(BLOCK);
            let mut count = 0;
            while left > leave && count + 1 < entries.len() {
                left -= entries[count].size();
                count += 1;
            }
            let (piece, rest) = entries.split_at(count);
            let upper = piece[count - 1].key;
            sum = sum.wrapping_add(self.put_block(lower, upper, piece)?);
            (lower, entries) = (upper, rest);
        }
        Ok(sum.wrapping_add(self.put_block(lower, &block.upper, entries)?))
    }

    fn put_block(
        &self,
        lower: &[u8],
        upper: &[u8],
        entries: &[BlockEntry],
    ) -> Result<u64, StoreError> {
        let framed = Block::encode(lower, entries);
        self.db.put(&block_key(upper), &framed)?;
        Ok(checksum_of(&framed))
    }

    fn each_block(
        &self,
        mut visit: impl FnMut(&[u8], &Block) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut lower = Vec::new();
        while lower != TOP {
            let block = self.block_of(&just_above(&lower))?;
            visit(&lower, &block)?;
            lower = block.upper;
        }
        Ok(())
    }

    /// Shrinks each block that an interrupted [`apply`](Self::apply) left over the one before.
    pub fn fix_overlaps(&self) -> Result<(), StoreError> {
        self.each_block(|lower, block| {
            if block.lower() != lower {
                let entries: Vec<_> = block.entries().filter(|entry| entry.key > lower).collect();
                self.put_block(lower, &block.upper, &entries)?;
            }
            Ok(())
        })
    }

    /// Reads everything, and gives the sum of the blocks' checksums.
    pub fn verify(&self) -> Result<u64, StoreError> {
        let mut sum = 0u64;
        self.each_block(|_, block| {
            sum = sum.wrapping_add(block.checksum());
            let mut spilled = block.entries().filter(|entry| entry.spilled);
            spilled.try_for_each(|entry| self.value_of(entry).map(drop))
        })?;
        Ok(sum)
    }
}
