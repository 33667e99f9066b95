//! A block: a few kilobytes of sorted entries, stored as one value.
//!
//! ```text
//! block = crc32  u16 length, lower bound  entry*
//! entry = u16 key length  u16 value length (top bit: spilled)  key  value
//! ```
//!
//! It covers the keys above its lower bound, up to and including the bound that it is stored under.

use crate::store::StoreError;
use crate::store::embedded::errors::damaged;
use crate::store::framing::{add_checksum, strip_checksum};

const SPILLED: u16 = 1 << 15;

#[derive(Clone, Copy)]
pub struct BlockEntry<'a> {
    pub key: &'a [u8],
    /// The value, or where to find it if it is `spilled`.
    pub value: &'a [u8],
    pub spilled: bool,
}

impl<'a> BlockEntry<'a> {
    pub fn size(&self) -> usize {
        4 + self.key.len() + self.value.len()
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (key_length, value_length) = (take_u16(bytes)?, take_u16(bytes)?);
        let key = bytes.split_off(..usize::from(key_length))?;
        let value = bytes.split_off(..usize::from(value_length & !SPILLED))?;
        Some(Self { key, value, spilled: value_length & SPILLED != 0 })
    }
}

fn take_u16(bytes: &mut &[u8]) -> Option<u16> {
    let (number, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u16::from_le_bytes(*number))
}

pub struct Block {
    pub upper: Vec<u8>,
    framed: Vec<u8>,
    entries_start: usize,
}

impl Block {
    const LOWER_START: usize = 6;

    pub fn encode(lower: &[u8], entries: &[BlockEntry]) -> Vec<u8> {
        let mut body = Vec::with_capacity(entries.iter().map(BlockEntry::size).sum());
        for entry in entries {
            let flag = if entry.spilled { SPILLED } else { 0 };
            body.extend((entry.key.len() as u16).to_le_bytes());
            body.extend((entry.value.len() as u16 | flag).to_le_bytes());
            body.extend_from_slice(entry.key);
            body.extend_from_slice(entry.value);
        }
        add_checksum(&[&(lower.len() as u16).to_le_bytes(), lower, &body])
    }

    pub fn decode(upper: Vec<u8>, framed: Vec<u8>) -> Result<Self, StoreError> {
        let entries_start = strip_checksum(&framed)
            .and_then(|mut body| take_u16(&mut body))
            .map(|length| Self::LOWER_START + usize::from(length))
            .filter(|&start| start <= framed.len())
            .ok_or_else(|| damaged("a block of the derived database fails its checksum"))?;
        Ok(Self { upper, framed, entries_start })
    }

    pub fn lower(&self) -> &[u8] {
        &self.framed[Self::LOWER_START..self.entries_start]
    }

    pub fn entries(&self) -> impl Iterator<Item = BlockEntry<'_>> {
        let mut rest = &self.framed[self.entries_start..];
        std::iter::from_fn(move || BlockEntry::take(&mut rest))
    }

    pub fn checksum(&self) -> u64 {
        checksum_of(&self.framed)
    }
}

pub fn checksum_of(framed: &[u8]) -> u64 {
    framed.first_chunk().map_or(0, |checksum| u32::from_le_bytes(*checksum).into())
}
