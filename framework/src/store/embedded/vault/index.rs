//! A hash table on disk that says in which slots a name may be. It can be made again from them.
//!
//! ```text
//! file   = header  bucket*
//! bucket = crc32  u32 count  (u32 hash  u32 slot)*
//! ```
//!
//! There are a power of two of buckets, chosen by a hash's top bits. The header is the slots' own
//! as it was when they were all indexed, and is written only once the buckets are synced.

use std::io;
use std::path::{Path, PathBuf};

use super::slots::VaultHeader;
use crate::store::StoreError;
use crate::store::embedded::engine::{File, Files, io_error};
use crate::store::embedded::errors::damaged;

pub const FILE: &str = "vault.index";
const DRAFT: &str = "vault.index.draft";
/// One sector, which a disk seldom tears.
const BUCKET: usize = 512;
const ENTRIES_PER_BUCKET: usize = BUCKET / 8 - 1;
/// With no more than this on average, hardly any index has a bucket that overflows.
const MEAN_ENTRIES_PER_BUCKET: u32 = 24;
/// So many buckets make a page, and are written together.
const PAGE_BUCKETS: u64 = 8;
const BUCKETS_START: u64 = PAGE_BUCKETS * BUCKET as u64;
const WRITE_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotEntry {
    pub hash: u32,
    pub slot: u32,
}

/// Every call blocks. After a `Damaged` error, it must be made again.
pub struct SlotIndex {
    file: Box<dyn File>,
    path: PathBuf,
    buckets: u64,
    pub covers: VaultHeader,
}

/// How many buckets an index of so many slots has at least.
fn buckets_for(slots: u32) -> u64 {
    u64::from(slots.div_ceil(MEAN_ENTRIES_PER_BUCKET)).next_power_of_two().max(PAGE_BUCKETS)
}

/// The most room that indexing so many slots can take.
pub fn size_for(slots: u32) -> u64 {
    buckets_for(slots) * BUCKET as u64
}

impl SlotIndex {
    pub fn open(files: &dyn Files) -> Result<Self, StoreError> {
        let (path, mut header) = (files.path(FILE), [0; BUCKET]);
        let opened = files.open(FILE, false).and_then(|file| {
            file.sync()?;
            file.read_at(0, &mut header)?;
            Ok((file.size()?, file))
        });
        let (size, file) = opened.map_err(|error| failure(&path, error))?;
        let buckets = size.saturating_sub(BUCKETS_START) / BUCKET as u64;
        let covers = VaultHeader::decode(&header).filter(|it| buckets >= buckets_for(it.slots));
        match covers.filter(|_| buckets.is_power_of_two()) {
            Some(covers) => Ok(Self { file, path, buckets, covers }),
            None => Err(failure(&path, io::ErrorKind::InvalidData.into())),
        }
    }

    /// An empty index with room for these slots, in place of any other.
    pub fn create(files: &dyn Files, slots: VaultHeader) -> Result<Self, StoreError> {
        Self::write_new(files, VaultHeader { slots: 0, ..slots }, buckets_for(slots.slots), None)
    }

    fn write_new(
        files: &dyn Files,
        covers: VaultHeader,
        buckets: u64,
        old: Option<&Self>,
    ) -> Result<Self, StoreError> {
        let path = files.path(FILE);
        let failed = |error| io_error(&path, error);
        if files.list().map_err(failed)?.iter().any(|name| name == DRAFT) {
            files.remove(DRAFT).map_err(failed)?;
        }
        let file = files.open(DRAFT, true).map_err(failed)?;
        let new = Self { file, path: path.clone(), buckets, covers };
        let (mut bytes, mut written) = (covers.encode(), 0);
        bytes.resize(BUCKETS_START as usize, 0);
        let old_pages = old.map_or(1, |old| old.buckets / PAGE_BUCKETS);
        for page in 0..old_pages {
            let read = old.map(|old| old.read(page * PAGE_BUCKETS, PAGE_BUCKETS)).transpose()?;
            let mut entries = read.unwrap_or_default().concat();
            entries.sort_unstable();
            let (mut rest, share) = (&entries[..], buckets / old_pages);
            for number in page * share..(page + 1) * share {
                let own;
                (own, rest) = rest.split_at(rest.partition_point(|it| new.home(it.hash) <= number));
                new.encode(number, own, &mut bytes);
                if bytes.len() >= WRITE_BYTES || number + 1 == buckets {
                    new.file.write_at(written, &bytes).map_err(failed)?;
                    written += bytes.len() as u64;
                    bytes.clear();
                }
            }
        }
        new.file.sync().and_then(|()| files.rename(DRAFT, FILE)).map_err(failed)?;
        files.sync().map_err(failed)?;
        Ok(new)
    }

    /// The slots whose names have had this hash.
    pub fn find(&self, hash: u32) -> Result<Vec<u32>, StoreError> {
        let (number, mut bytes) = (self.home(hash), [0; BUCKET]);
        self.read_bytes(number, &mut bytes)?;
        Ok(self.decode(number, &bytes)?.filter(|it| it.hash == hash).map(|it| it.slot).collect())
    }

    /// Adds entries, which it may have already, and then covers the slots of `covers`.
    pub fn add(
        &mut self,
        files: &dyn Files,
        mut entries: Vec<SlotEntry>,
        covers: VaultHeader,
    ) -> Result<(), StoreError> {
        entries.sort_unstable();
        let mut buckets = buckets_for(covers.slots);
        loop {
            if buckets > self.buckets {
                *self = Self::write_new(files, self.covers, buckets, Some(self))?;
            }
            let add = |bucket: &mut Vec<SlotEntry>, entry| {
                if !bucket.contains(&entry) {
                    bucket.push(entry);
                }
            };
            if self.change(&entries, add)? {
                return self.commit(covers);
            }
            buckets = self.buckets * 2;
        }
    }

    /// Removes entries, because even a part of a name's hash says that the name was there.
    pub fn remove(&mut self, mut entries: Vec<SlotEntry>, removals: u32) -> Result<(), StoreError> {
        entries.sort_unstable();
        self.change(&entries, |bucket, entry| bucket.retain(|it| *it != entry))?;
        self.commit(VaultHeader { removals, ..self.covers })
    }

    /// Applies `change` to the bucket of each of these sorted entries, unless one overflows.
    fn change(
        &self,
        entries: &[SlotEntry],
        change: impl Fn(&mut Vec<SlotEntry>, SlotEntry),
    ) -> Result<bool, StoreError> {
        let page_start = |entry: &SlotEntry| self.home(entry.hash) / PAGE_BUCKETS * PAGE_BUCKETS;
        for run in entries.chunk_by(|one, next| page_start(one) == page_start(next)) {
            let first = page_start(&run[0]);
            let (mut buckets, mut bytes) = (self.read(first, PAGE_BUCKETS)?, Vec::new());
            for &entry in run {
                change(&mut buckets[(self.home(entry.hash) - first) as usize], entry);
            }
            if buckets.iter().any(|bucket| bucket.len() > ENTRIES_PER_BUCKET) {
                return Ok(false);
            }
            buckets
                .iter()
                .zip(first..)
                .for_each(|(it, number)| self.encode(number, it, &mut bytes));
            self.file.write_at(offset(first), &bytes).map_err(|it| io_error(&self.path, it))?;
        }
        Ok(true)
    }

    fn commit(&mut self, covers: VaultHeader) -> Result<(), StoreError> {
        let written = self.file.sync().and_then(|()| self.file.write_at(0, &covers.encode()));
        written.and_then(|()| self.file.sync()).map_err(|error| io_error(&self.path, error))?;
        self.covers = covers;
        Ok(())
    }

    fn home(&self, hash: u32) -> u64 {
        (u64::from(hash) * self.buckets) >> 32
    }

    fn read(&self, first: u64, count: u64) -> Result<Vec<Vec<SlotEntry>>, StoreError> {
        let mut bytes = vec![0; count as usize * BUCKET];
        self.read_bytes(first, &mut bytes)?;
        let decode = |(bytes, number)| Ok(self.decode(number, bytes)?.collect());
        bytes.chunks_exact(BUCKET).zip(first..).map(decode).collect()
    }

    fn read_bytes(&self, first: u64, bytes: &mut [u8]) -> Result<(), StoreError> {
        self.file.read_at(offset(first), bytes).map_err(|error| failure(&self.path, error))
    }

    /// Ties a bucket to its place, in a table of this size.
    fn checksum(&self, number: u64, body: &[u8]) -> [u8; 4] {
        let place = self.covers.id.wrapping_add(self.buckets + number) as u32;
        (crc32fast::hash(body) ^ place).to_le_bytes()
    }

    fn encode(&self, number: u64, entries: &[SlotEntry], bytes: &mut Vec<u8>) {
        let start = bytes.len();
        let words = entries.iter().flat_map(|entry| [entry.hash, entry.slot]);
        for word in [0, entries.len() as u32].into_iter().chain(words) {
            bytes.extend_from_slice(&word.to_le_bytes());
        }
        bytes.resize(start + BUCKET, 0);
        let checksum = self.checksum(number, &bytes[start + 4..]);
        bytes[start..start + 4].copy_from_slice(&checksum);
    }

    fn decode<'a>(
        &self,
        number: u64,
        bytes: &'a [u8],
    ) -> Result<impl Iterator<Item = SlotEntry> + use<'a>, StoreError> {
        let words = bytes.as_chunks::<4>().0;
        if words[0] != self.checksum(number, &bytes[4..]) {
            return Err(failure(&self.path, io::ErrorKind::InvalidData.into()));
        }
        let entries = words[2..].as_chunks::<2>().0.iter();
        Ok(entries.take(u32::from_le_bytes(words[1]) as usize).map(|&[hash, slot]| SlotEntry {
            hash: u32::from_le_bytes(hash),
            slot: u32::from_le_bytes(slot),
        }))
    }
}

fn offset(bucket: u64) -> u64 {
    BUCKETS_START + bucket * BUCKET as u64
}

fn failure(path: &Path, error: io::Error) -> StoreError {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => {
            damaged(format_args!("{} is damaged or cut short", path.display()))
        }
        _ => io_error(path, error),
    }
}
