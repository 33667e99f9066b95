//! How commits lie in the log: records in groups, cut into chunks under increasing keys.
//!
//! ```text
//! record = u32 length  (entity, version, previous position)  commit
//! chunk  = crc32  u64 group's hash  u32 index  u32 count  i64 time  u16 first record  bytes
//! ```
//!
//! A purge is a record too, with the top bit of its length set. A chunk from which purged commits
//! were removed has the top bit of `first record` set, and in place of its bytes:
//!
//! ```text
//! (u16 offset  u16 length  bytes)*
//! ```
//!
//! A position is a chunk's number above twelve bits of offset, so it leads straight to its record.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::domain::{EntityKey, Position, Timestamp};
use crate::store::embedded::errors::damaged;
use crate::store::error::StoreError;
use crate::store::framing::{add_checksum, encode_record_into, strip_checksum};

const HEADER_BYTES: usize = 30;
/// The bytes of records in a full chunk.
pub const CAPACITY: usize = Chunk::LARGEST - HEADER_BYTES;
const NO_RECORD: u16 = u16::MAX;
const HAS_HOLES: u16 = 0x8000;
/// What `NO_RECORD` is in a chunk with holes.
const NO_RECORD_WITH_HOLES: u16 = 0xfff;
/// Set in the length of a purge's record.
pub const IS_PURGE: u32 = 1 << 31;
pub const FIRST_CHUNK: u64 = 1;

pub fn chunk_key(number: u64) -> [u8; 9] {
    let mut key = [b'c'; 9];
    key[1..].copy_from_slice(&number.to_be_bytes());
    key
}

pub fn chunk_number(key: &[u8]) -> Option<u64> {
    key.strip_prefix(b"c")?.try_into().ok().map(u64::from_be_bytes)
}

pub fn position(chunk: u64, offset: usize) -> Position {
    Position::new(chunk << 12 | offset as u64)
}

/// The chunk and the offset of a position.
pub fn locate(position: Position) -> (u64, usize) {
    (position.get() >> 12, (position.get() & 0xfff) as usize)
}

/// What precedes a commit in its record.
#[derive(Serialize, Deserialize)]
pub struct RecordLink<Entity = EntityKey> {
    pub entity: Entity,
    /// The entity's version after the commit.
    pub version: u64,
    /// Where the entity's commit before this one is.
    pub previous: Position,
}

pub struct Chunk {
    pub number: u64,
    /// The hash of all its group's records, which is the group's identity.
    pub group: u64,
    pub index: u32,
    pub count: u32,
    /// The latest time of any commit up to its group's end, so it never decreases.
    pub time: Timestamp,
    /// The offset of the first record that starts in it, or did before it was purged.
    pub first_record: Option<usize>,
    has_holes: bool,
    encoded: Vec<u8>,
}

/// What a chunk has at an offset.
pub enum Stretch<'a> {
    /// The bytes up to the next hole or the chunk's end, and whether the next chunk's follow them.
    Bytes(&'a [u8], bool),
    /// A hole, and the offset of the next record in this chunk.
    Hole(Option<usize>),
}

/// Takes a piece and its offset from the front of the bytes of a chunk with holes.
fn take_piece<'a>(bytes: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    let (&[o0, o1, l0, l1], rest) = bytes.split_first_chunk()?;
    let (piece, rest) = rest.split_at_checked(u16::from_le_bytes([l0, l1]).into())?;
    let offset = usize::from(u16::from_le_bytes([o0, o1]));
    (offset + piece.len() <= CAPACITY).then(|| {
        *bytes = rest;
        (offset, piece)
    })
}

impl Chunk {
    pub const LARGEST: usize = 4096;

    pub fn decode(number: u64, encoded: Vec<u8>) -> Option<Self> {
        let (group, rest) = strip_checksum(&encoded)?.split_first_chunk()?;
        let (index, rest) = rest.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let first_record = u16::from_le_bytes(*rest.first_chunk()?);
        let has_holes = first_record & !0xfff == HAS_HOLES;
        let first_record = match has_holes {
            true => Some(first_record & 0xfff).filter(|&first| first != NO_RECORD_WITH_HOLES),
            false => Some(first_record).filter(|&first| first != NO_RECORD),
        };
        Some(Self {
            number,
            group: u64::from_le_bytes(*group),
            index: u32::from_le_bytes(*index),
            count: u32::from_le_bytes(*count),
            time: Timestamp::from_micros(i64::from_le_bytes(*time)),
            first_record: first_record.map(usize::from),
            has_holes,
            encoded,
        })
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    pub fn checksum(&self) -> u32 {
        self.encoded.first_chunk().map_or(0, |checksum| u32::from_le_bytes(*checksum))
    }

    pub fn ends_group(&self) -> bool {
        self.index.saturating_add(1) >= self.count
    }

    fn bytes(&self) -> &[u8] {
        &self.encoded[HEADER_BYTES..]
    }

    fn pieces(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = self.bytes();
        std::iter::from_fn(move || take_piece(&mut rest))
    }

    /// Gives nothing if the offset lies beyond its end.
    pub fn at(&self, offset: usize) -> Option<Stretch<'_>> {
        if !self.has_holes {
            return Some(Stretch::Bytes(self.bytes().get(offset..)?, true));
        }
        Some(match self.pieces().find(|(start, piece)| start + piece.len() > offset) {
            Some((start, piece)) if start <= offset => {
                Stretch::Bytes(&piece[offset - start..], start + piece.len() == CAPACITY)
            }
            later => Stretch::Hole(later.map(|(start, _)| start)),
        })
    }

    /// The chunk with only these ranges of its bytes, and whether that is less than it had. It
    /// gives nothing if a range starts in a hole.
    pub fn keeping(self, ranges: &[Range<usize>]) -> Option<(Self, bool)> {
        let (mut pieces, mut kept) = (Vec::new(), 0);
        for range in ranges {
            let Stretch::Bytes(bytes, _) = self.at(range.start)? else { return None };
            let bytes = &bytes[..bytes.len().min(range.len())];
            pieces.extend((range.start as u16).to_le_bytes());
            pieces.extend((bytes.len() as u16).to_le_bytes());
            pieces.extend_from_slice(bytes);
            kept += bytes.len();
        }
        let had = match self.has_holes {
            true => self.pieces().map(|(_, piece)| piece.len()).sum(),
            false => self.bytes().len(),
        };
        if kept == had {
            return Some((self, false));
        }
        let first = self.first_record.map_or(NO_RECORD_WITH_HOLES, |first| first as u16 & 0xfff);
        let first = (first | HAS_HOLES).to_le_bytes();
        let encoded = add_checksum(&[&self.encoded[4..HEADER_BYTES - 2], &first, &pieces]);
        Some((Self { has_holes: true, encoded, ..self }, true))
    }

    /// The number of its group's first chunk.
    pub fn group_start(&self) -> u64 {
        self.number.saturating_sub(self.index.into())
    }
}

/// Records that will be synced together. They count only if all their chunks are there.
pub struct RecordGroup {
    first_chunk: u64,
    bytes: Vec<u8>,
    first_records: Vec<u16>,
}

impl RecordGroup {
    pub fn new(first_chunk: u64, capacity: usize) -> Self {
        Self { first_chunk, bytes: Vec::with_capacity(capacity), first_records: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record, and gives its position and size.
    pub fn push(&mut self, link: &RecordLink<&EntityKey>, commit: &[u8]) -> (Position, usize) {
        let start = self.bytes.len();
        self.bytes.extend([0; 4]);
        encode_record_into(link, &mut self.bytes);
        self.bytes.extend_from_slice(commit);
        let length = self.bytes.len() - start - 4;
        self.bytes[start..start + 4].copy_from_slice(&(length as u32).to_le_bytes());
        (self.note_record(start), length)
    }

    /// Adds a purge's record, and gives its position.
    pub fn push_purge(&mut self, record: &[u8]) -> Position {
        let start = self.bytes.len();
        self.bytes.extend((record.len() as u32 | IS_PURGE).to_le_bytes());
        self.bytes.extend_from_slice(record);
        self.note_record(start)
    }

    fn note_record(&mut self, start: usize) -> Position {
        let (index, offset) = (start / CAPACITY, start % CAPACITY);
        if self.first_records.len() <= index {
            self.first_records.resize(index, NO_RECORD);
            self.first_records.push(offset as u16);
        }
        position(self.first_chunk + index as u64, offset)
    }

    /// The group's hash, and its chunks by number.
    pub fn chunks(&self, time: Timestamp) -> (u64, impl Iterator<Item = (u64, Vec<u8>)>) {
        let hash = xxh3_64(&self.bytes);
        let count = self.bytes.len().div_ceil(CAPACITY) as u32;
        let chunks = (0u32..).zip(self.bytes.chunks(CAPACITY)).map(move |(index, bytes)| {
            let first_record = self.first_records.get(index as usize).unwrap_or(&NO_RECORD);
            let encoded = add_checksum(&[
                &hash.to_le_bytes(),
                &index.to_le_bytes(),
                &count.to_le_bytes(),
                &time.as_micros().to_le_bytes(),
                &first_record.to_le_bytes(),
                bytes,
            ]);
            (self.first_chunk + u64::from(index), encoded)
        });
        (hash, chunks)
    }
}

pub fn damage_at(position: Position, what: impl std::fmt::Display) -> StoreError {
    let (chunk, _) = locate(position);
    damaged(format_args!("the log is damaged at position {position} (chunk {chunk}): {what}"))
}
