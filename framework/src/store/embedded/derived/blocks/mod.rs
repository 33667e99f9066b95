//! The derived database on a [`KeyValue`](crate::store::KeyValue), which has no batches, no
//! snapshots, no descending scans and no large values.
//!
//! It serves volumes that users wrote, and the memory store. Folders of format 1 hold it too.

mod block;
mod map;
mod redo;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::map::Blocks;
use self::redo::RedoHeader;
use super::Bytes;
use super::engine::{Engine, EngineVersion, KeyChange, Pairs};
use crate::store::embedded::engine::{Database, Db, Volume};
use crate::store::{StoreError, StoreErrorKind};

/// How long a write waits for the readers of the version before it.
const LONGEST_READ: Duration = Duration::from_secs(60);

pub struct BlockEngine {
    blocks: Arc<Blocks>,
    header: Mutex<RedoHeader>,
    latest: Mutex<Arc<BlockVersion>>,
}

/// The blocks change in place, but only towards what a reader's older memtable says already. The
/// write after that waits for the reader, or makes it fail.
struct BlockVersion {
    blocks: Arc<Blocks>,
    is_expired: AtomicBool,
}

impl BlockVersion {
    fn of(blocks: &Arc<Blocks>) -> Arc<Self> {
        Arc::new(Self { blocks: blocks.clone(), is_expired: AtomicBool::new(false) })
    }

    fn unless_expired<T>(&self, read: Result<T, StoreError>) -> Result<T, StoreError> {
        match self.is_expired.load(SeqCst) {
            true => Err(StoreErrorKind::Unavailable.because("a read held its state for too long")),
            false => read,
        }
    }
}

impl BlockEngine {
    pub fn open(volume: &dyn Volume) -> Result<Box<dyn Engine>, StoreError> {
        let blocks = Arc::new(Blocks { db: Db::open(volume, Database::Derived)? });
        let header =
            RedoHeader::recover(&blocks)?.map_or_else(|| RedoHeader::create(&blocks), Ok)?;
        let latest = Mutex::new(BlockVersion::of(&blocks));
        Ok(Box::new(Self { blocks, header: Mutex::new(header), latest }))
    }
}

impl Engine for BlockEngine {
    fn version(&self) -> Arc<dyn EngineVersion> {
        self.latest.lock().clone()
    }

    fn write(&self, changes: &[KeyChange], is_urgent: &dyn Fn() -> bool) -> Result<(), StoreError> {
        let before = std::mem::replace(&mut *self.latest.lock(), BlockVersion::of(&self.blocks));
        let deadline = Instant::now() + LONGEST_READ;
        while Arc::strong_count(&before) > 1 && Instant::now() < deadline && !is_urgent() {
            std::thread::sleep(Duration::from_millis(1));
        }
        before.is_expired.store(true, SeqCst);
        self.header.lock().write(&self.blocks, changes)
    }

    fn close(&self) {
        self.blocks.db.close();
    }
}

impl EngineVersion for BlockVersion {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.unless_expired(self.blocks.get(key))
    }

    fn range<'a>(
        &'a self,
        mut range: Range<Vec<u8>>,
        descending: bool,
        hidden: &'a dyn Fn(&[u8]) -> bool,
    ) -> Pairs<'a> {
        // The next entry is the last.
        let mut entries = Vec::new();
        Box::new(std::iter::from_fn(move || {
            while entries.is_empty() && !range.is_empty() {
                let taken = self.blocks.take_block(&mut range, descending, hidden);
                entries = match self.unless_expired(taken) {
                    Ok(entries) => entries,
                    Err(error) => return Some(Err(error)),
                };
                if !descending {
                    entries.reverse();
                }
            }
            entries.pop().map(Ok)
        }))
    }
}
