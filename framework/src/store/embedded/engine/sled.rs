//! sled, made safe against power loss.
//!
//! These facts about sled 0.34.7 shape this file:
//!
//! - `flush` does not sync on Linux, so each one is followed by a sync of sled's data file.
//! - sled reuses a segment once it believes the pages that replaced it to be on disk, so only a
//!   fraction of a segment may be written between two syncs.
//! - A page above a quarter of a segment goes to `blobs/`, which is never synced. A leaf holds up
//!   to 17 values and an inner page 257 keys, which the seam's limits keep below that.
//! - A leaf that splits is written again whole, which triples what ascending keys cost. So a key is
//!   reserved with an empty value, and its leaf splits while it is small. No real value is empty.
//! - Recovery quietly drops what follows damage, so the file is checked first, up to the place
//!   that the `synced` file gives.
//! - Opening writes a snapshot under a draft name. A later opening takes a draft that a crash or a
//!   full disk has left for the newest snapshot, and fails for good, so drafts are removed.
//!
//! Batches and transactions are not used: they take a lock shared by every database in the process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::disk::{SYNCED, damage_in, in_use, io_error, open_file, overwrite};
use super::disk::{patiently, refusal, sync_tree};
use super::sled_files::{SEGMENT, find_damage};
use super::{Database, KeyValue};
use crate::store::StoreError;
use crate::store::embedded::errors::damaged;
use crate::store::framing::{add_checksum, strip_checksum};

const DATA: &str = "db";
const CACHE_BYTES: u64 = 8 * 1024 * 1024;
const MOST_UNSYNCED: usize = SEGMENT / 4;
/// Even a small write can make sled write its whole page again.
const LEAST_WRITE: usize = 4096;
/// The same for a reservation, whose page is nearly empty.
const RESERVATION: usize = 512;

pub struct Sled {
    db: sled::Db,
    data: File,
    synced: File,
    path: PathBuf,
    unsynced: AtomicUsize,
}

impl Sled {
    pub fn open(path: &Path, database: Database) -> Result<Self, StoreError> {
        prepare(path, database)?;
        let config = sled::Config::new()
            .path(path)
            .segment_size(SEGMENT)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None);
        // sled's own threads can hold its lock for a moment after it is dropped.
        let held = |error: &sled::Error| error.to_string().contains("could not acquire lock");
        let db = patiently(|| config.open(), held).map_err(|error| match held(&error) {
            true => in_use(path),
            false => failure(path, error),
        })?;
        let failed = |error| io_error(path, error);
        let data = open_file(&path.join(DATA), false).map_err(failed)?;
        let synced = open_file(&path.join(SYNCED), true).map_err(failed)?;
        let sled = Self { db, data, synced, path: path.to_owned(), unsynced: AtomicUsize::new(0) };
        sled.sync()?;
        sync_tree(path).map_err(failed)?;
        Ok(sled)
    }

    fn checked<T>(&self, result: sled::Result<T>) -> Result<T, StoreError> {
        result.map_err(|error| failure(&self.path, error))
    }

    fn will_write(&self, bytes: usize) -> Result<(), StoreError> {
        if self.unsynced.load(Relaxed) >= MOST_UNSYNCED {
            self.sync()?;
        }
        self.unsynced.fetch_add(bytes, Relaxed);
        Ok(())
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        let _ = self.synced.sync_data();
    }
}

/// Makes a database safe for sled to open. One that is damaged is refused, and not changed.
fn prepare(path: &Path, database: Database) -> Result<(), StoreError> {
    let failed = |error| io_error(path, error);
    let synced = fs::read(path.join(SYNCED)).unwrap_or_default();
    let synced =
        strip_checksum(&synced).and_then(<[u8]>::first_chunk).copied().map(u64::from_le_bytes);
    let data = match open_file(&path.join(DATA), false) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
        Err(_) if synced.is_none() => return Ok(()),
        Err(_) => return Err(damaged(format_args!("{} has lost its `{DATA}`", path.display()))),
        Ok(data) => data,
    };
    // The store's lock is held, so only sled's threads from the last opening can have this one.
    patiently(|| data.try_lock(), |error| matches!(error, fs::TryLockError::WouldBlock))
        .map_err(|_| in_use(path))?;
    let checked = check_and_tidy(path, &data, synced.unwrap_or(0));
    // Closing would not do, since a process that is being started holds a copy of the handle.
    data.unlock().map_err(failed)?;
    let Some(offset) = checked.map_err(failed)? else { return Ok(()) };
    Err(refusal(&path.join(DATA), offset, database))
}

/// Gives the offset of any damage in what sled will replay, or else removes snapshots' drafts.
fn check_and_tidy(path: &Path, data: &File, synced: u64) -> io::Result<Option<u64>> {
    let (mut snapshot, mut drafts) = (0, Vec::new());
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        let Some(place) = name.to_str().and_then(|name| name.strip_prefix("snap.")) else {
            continue;
        };
        match u64::from_str_radix(place, 16) {
            Ok(place) => snapshot = snapshot.max(place),
            Err(_) => drafts.push(path.join(name)),
        }
    }
    // Replay starts at the head of the snapshot's segment.
    let damage = find_damage(data, snapshot - snapshot % SEGMENT as u64..synced)?;
    if damage.is_none() {
        drafts.iter().try_for_each(fs::remove_file)?;
        // The next snapshot must not speak of what a killed process left in the system's cache.
        data.sync_data()?;
    }
    Ok(damage)
}

fn failure(path: &Path, error: sled::Error) -> StoreError {
    match error {
        sled::Error::Io(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
            io_error(path, error)
        }
        sled::Error::Corruption { at: Some(sled::DiskPtr::Inline(offset)), .. } => {
            damaged(damage_in(&path.join(DATA), offset))
        }
        other => damaged(format_args!("{}: {other}", path.display())),
    }
}

impl KeyValue for Sled {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let value = self.checked(self.db.get(key))?;
        Ok(value.filter(|value| !value.is_empty()).map(|value| value.to_vec()))
    }

    fn first_from(&self, key: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>, StoreError> {
        let mut pairs = self.db.range(key..);
        let first = pairs.find(|pair| !pair.as_ref().is_ok_and(|(_, value)| value.is_empty()));
        let first = self.checked(first.transpose())?;
        Ok(first.map(|(key, value)| (key.to_vec(), value.to_vec())))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        self.will_write(value.len().max(LEAST_WRITE))?;
        self.checked(self.db.insert(key, value)).map(drop)
    }

    fn delete(&self, key: &[u8]) -> Result<(), StoreError> {
        self.will_write(LEAST_WRITE)?;
        self.checked(self.db.remove(key)).map(drop)
    }

    fn reserve(&self, key: &[u8]) -> Result<(), StoreError> {
        self.will_write(RESERVATION)?;
        self.checked(self.db.compare_and_swap(key, None::<&[u8]>, Some(&[][..]))).map(drop)
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.checked(self.db.flush())?;
        let place = (self.db.context.pagecache.log.stable_offset() + 1).unsigned_abs();
        self.data.sync_data().map_err(|error| io_error(&self.path, error))?;
        // A place that stays behind only vouches for less.
        overwrite(&self.synced, &add_checksum(&[&place.to_le_bytes()]));
        self.unsynced.store(0, Relaxed);
        Ok(())
    }
}
