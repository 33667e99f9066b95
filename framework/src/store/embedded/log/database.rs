//! The log's storage as one: its engine, the ring before it, and the segments behind it.

use parking_lot::Mutex;

use super::chunk::{Chunk, FIRST_CHUNK, chunk_key, damage_at, position};
use super::ring::{LAP, Ring};
use super::segments::Segments;
use super::witness::Witness;
use crate::store::embedded::engine::{Database, Db, KeyAndValue, KeyValue, Volume};
use crate::store::framing::{decode_checksummed, encode_checksummed};
use crate::store::{StoreError, StoreErrorKind};

const IDENTITY: &[u8] = b"a";

/// Every call blocks. Only one thread writes.
pub struct LogDatabase {
    pub identity: u128,
    engine: Db,
    /// A volume without files has neither of these, and its engine does all the work.
    ring: Mutex<Option<Ring>>,
    pub segments: Option<Segments>,
}

impl LogDatabase {
    /// Opens it, with all that it holds durable. A new log is given `identity`, or a random one.
    pub fn open(volume: &dyn Volume, identity: Option<u128>) -> Result<Self, StoreError> {
        let (engine, files) = (Db::open(volume, Database::Log)?, volume.files());
        let accepts_loss = volume.witness()?.is_empty();
        let ring = files.as_deref().map(|files| Ring::open(&engine, files, accepts_loss));
        let mut db =
            Self { identity: 0, engine, ring: Mutex::new(ring.transpose()?), segments: None };
        db.identity = read_identity(&db, Witness::read(volume)?.is_some(), identity)?;
        // What a killed process left in the system's cache must not be built upon before this.
        db.sync()?;
        db.segments = files.map(|files| Segments::open(files, db.identity)).transpose()?;
        Ok(db)
    }

    /// The first chunk that no segment holds.
    pub fn first_unsealed(&self) -> u64 {
        self.segments.as_ref().map_or(FIRST_CHUNK, Segments::end)
    }

    /// The chunk with this number, if it is there and intact. Damage to a segment is an error.
    pub fn find_chunk(&self, number: u64) -> Result<Option<Chunk>, StoreError> {
        let sealed = || self.segments.as_ref().map_or(Ok(None), |sealed| sealed.chunk(number));
        if let Some(chunk) = sealed()? {
            return Ok(Some(chunk));
        }
        match self.engine.get(&chunk_key(number)) {
            Ok(Some(encoded)) => Ok(Chunk::decode(number, encoded)),
            // It may have moved meanwhile.
            Ok(None) => sealed(),
            Err(error) if error.kind() == StoreErrorKind::Damaged => {
                Err(damage_at(position(number, 0), error))
            }
            Err(error) => Err(error),
        }
    }

    /// A chunk that must be there.
    pub fn chunk(&self, number: u64) -> Result<Chunk, StoreError> {
        let lost = || damage_at(position(number, 0), "the chunk is missing or fails its checksum");
        self.find_chunk(number)?.ok_or_else(lost)
    }

    /// Removes the engine's copy of a sealed chunk. If a crash brings it back, no harm is done.
    pub fn evict(&self, number: u64) -> Result<(), StoreError> {
        self.unlogged(|| self.engine.delete(&chunk_key(number)))
    }

    /// Makes a write that the ring does not keep, and whose failure it must know of.
    fn unlogged(&self, write: impl FnOnce() -> Result<(), StoreError>) -> Result<(), StoreError> {
        write().inspect_err(|_| self.ring.lock().iter_mut().for_each(Ring::distrust))
    }

    pub fn close(&self) {
        if let Some(ring) = self.ring.lock().take() {
            ring.close(&self.engine);
        }
        self.segments.iter().for_each(Segments::close);
        self.engine.close();
    }
}

impl Drop for LogDatabase {
    fn drop(&mut self) {
        self.close();
    }
}

impl KeyValue for LogDatabase {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.engine.get(key)
    }

    fn first_from(&self, key: &[u8]) -> Result<Option<KeyAndValue>, StoreError> {
        match self.engine.first_from(key)? {
            Some((key, _)) if key == LAP => self.engine.first_from(&[LAP, &[0]].concat()),
            first => Ok(first),
        }
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        self.ring.lock().iter_mut().for_each(|ring| ring.put(key, value));
        self.unlogged(|| self.engine.put(key, value))
    }

    fn delete(&self, key: &[u8]) -> Result<(), StoreError> {
        // The engine can be ahead of the frames that survive, so no frame may remove anything.
        self.ring.lock().iter_mut().for_each(Ring::end_lap);
        self.unlogged(|| self.engine.delete(key))
    }

    fn reserve(&self, key: &[u8]) -> Result<(), StoreError> {
        self.unlogged(|| self.engine.reserve(key))
    }

    fn sync(&self) -> Result<(), StoreError> {
        match &mut *self.ring.lock() {
            Some(ring) => ring.sync(&self.engine),
            None => self.engine.sync(),
        }
    }
}

/// The log's identity. A new log is given `new`, or a random one.
fn read_identity(
    db: &LogDatabase,
    is_witnessed: bool,
    new: Option<u128>,
) -> Result<u128, StoreError> {
    if let Some(identity) = db.get(IDENTITY)?.and_then(|framed| decode_checksummed(&framed)) {
        return Ok(identity);
    }
    if is_witnessed || db.first_from(&chunk_key(0))?.is_some() {
        return Err(damage_at(position(0, 0), "its first record is missing or unreadable"));
    }
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| StoreErrorKind::Unavailable.because(error))?;
    let identity = new.unwrap_or(u128::from_le_bytes(bytes));
    db.put(IDENTITY, &encode_checksummed(&identity))?;
    Ok(identity)
}
