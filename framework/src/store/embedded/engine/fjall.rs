//! fjall, with its memory bounded and its recovery checked.
//!
//! These facts about fjall 3.1.13 shape this file:
//!
//! - Recovery drops what it cannot read, so the files are [checked first](super::fjall_files).
//! - One of two workers spins while the other compacts, so there is only one.
//! - A worker that is busy does not seal a full memtable, and one that has failed leaves a
//!   stalled writer waiting for ever. So the writer seals memtables, and does the waiting, here.
//! - After any failed write, sync, flush or compaction, it refuses all writes.
//! - Its defaults for compression follow a Cargo feature. Recovery checks a compressed entry by
//!   compressing it again, which a later lz4_flex may do differently. So compression is off.

use std::fs::File;
use std::io::ErrorKind::{NotFound, UnexpectedEof};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fjall::config::{CompressionPolicy, FilterPolicy, PartitioningPolicy};
use fjall::{CompressionType, Keyspace, KeyspaceCreateOptions, LsmError, PersistMode};
use parking_lot::Mutex;

use super::disk::{SYNCED, in_use, io_error, open_file, overwrite, patiently};
use super::disk::{sync_folder, sync_tree};
use super::fjall_files::{WritePlace, has_moved_on, journals, prepare};
use super::{Database, KeyAndValue, KeyValue};
use crate::store::embedded::errors::damaged;
use crate::store::{StoreError, StoreErrorKind};

const MEMTABLE: u64 = 8 * 1024 * 1024;
/// Full memtables that may wait to be written. fjall's own waiting starts at four.
const MOST_SEALED: usize = 3;
/// What an entry costs in a memtable, beside its key and value.
const ENTRY_OVERHEAD: usize = 96;
const MOST_OPEN_TABLES: usize = 64;

pub struct Fjall {
    map: Keyspace,
    db: fjall::Database,
    synced: File,
    path: PathBuf,
    writing: Mutex<Writing>,
}

struct Writing {
    /// The journal that fjall writes to, or an earlier one.
    journal: u64,
    /// Where the last write is, until it has been synced.
    unsynced: Option<WritePlace>,
    memtable: u64,
}

impl Fjall {
    pub fn open(path: &Path, database: Database) -> Result<Self, StoreError> {
        let cache_megabytes = match database {
            Database::Log => 8,
            Database::Derived => 24,
        };
        let is_new = !path.exists();
        let last = if is_new { None } else { prepare(path, database)? };
        let open = || {
            fjall::Database::builder(path)
                .cache_size(cache_megabytes << 20)
                .max_cached_files(Some(MOST_OPEN_TABLES))
                .worker_threads(1)
                .journal_compression(CompressionType::None)
                .open()
        };
        let refused = |error| failure(path, error);
        let db = patiently(open, |error| matches!(error, fjall::Error::Locked)).map_err(refused)?;
        let map = db.keyspace("evenfold", options).map_err(refused)?;

        let failed = |error| io_error(path, error);
        let synced = open_file(&path.join(SYNCED), true).map_err(failed)?;
        if is_new { sync_tree(path) } else { sync_folder(path) }.map_err(failed)?;
        let writing = Writing { journal: 0, unsynced: last, memtable: db.write_buffer_size() };
        let fjall = Self { map, db, synced, path: path.to_owned(), writing: Mutex::new(writing) };
        fjall.sync()?;
        Ok(fjall)
    }

    fn checked<T>(&self, result: fjall::Result<T>) -> Result<T, StoreError> {
        result.map_err(|error| failure(&self.path, error))
    }

    fn will_write(&self, bytes: usize) -> Result<(), StoreError> {
        let mut writing = self.writing.lock();
        if writing.memtable >= MEMTABLE {
            while self.map.sealed_memtable_count() >= MOST_SEALED {
                // This fails if the worker has.
                self.checked(self.db.persist(PersistMode::Buffer))?;
                std::thread::sleep(Duration::from_millis(1));
            }
            self.checked(self.map.rotate_memtable())?;
            writing.memtable = 0;
        }
        writing.memtable += (bytes + ENTRY_OVERHEAD) as u64;
        writing.unsynced = Some(WritePlace { journal: writing.journal, number: self.db.seqno() });
        Ok(())
    }
}

/// These are stored with a new database, and fixed from then on.
fn options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .manual_journal_persist(true)
        .max_memtable_size(u64::MAX)
        .data_block_compression_policy(CompressionPolicy::disabled())
        .index_block_compression_policy(CompressionPolicy::disabled())
        // Nearly every read finds its key, or asks for a range.
        .filter_policy(FilterPolicy::disabled())
        // A table's whole index would take much of the cache.
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
}

impl Drop for Fjall {
    fn drop(&mut self) {
        let _ = self.synced.sync_data();
    }
}

fn failure(path: &Path, error: fjall::Error) -> StoreError {
    use fjall::Error::{Io, Locked, Poisoned, Storage};
    let shown = path.display();
    match error {
        Io(error) | Storage(LsmError::Io(error))
            if !matches!(error.kind(), NotFound | UnexpectedEof) =>
        {
            io_error(path, error)
        }
        Locked => in_use(path),
        Poisoned => StoreErrorKind::Unavailable
            .because(format_args!("{shown}: fjall could not write or compact its files")),
        other => damaged(format_args!("{shown} is damaged: {other}")),
    }
}

impl KeyValue for Fjall {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.checked(self.map.get(key))?.map(|value| value.to_vec()))
    }

    fn first_from(&self, key: &[u8]) -> Result<Option<KeyAndValue>, StoreError> {
        let first = self.map.range(key..).next().map(fjall::Guard::into_inner);
        Ok(self.checked(first.transpose())?.map(|(key, value)| (key.to_vec(), value.to_vec())))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        self.will_write(key.len() + value.len())?;
        self.checked(self.map.insert(key, value))
    }

    fn delete(&self, key: &[u8]) -> Result<(), StoreError> {
        self.will_write(key.len())?;
        self.checked(self.map.remove(key))
    }

    fn sync(&self) -> Result<(), StoreError> {
        let mut writing = self.writing.lock();
        self.checked(self.db.persist(PersistMode::SyncData))?;
        // A place or a journal that stays behind only vouches for less.
        if let Some(place) = writing.unsynced.take() {
            overwrite(&self.synced, &place.encode());
        }
        if has_moved_on(&self.path, writing.journal) {
            writing.journal = journals(&self.path).ok().and_then(|mut all| all.pop()).unwrap_or(0);
        }
        Ok(())
    }
}
