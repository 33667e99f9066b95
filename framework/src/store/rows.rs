//! Tables of view rows, each stored atomically with its checkpoints.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Checkpoints, StoreError, Swap};
use crate::domain::{Position, Slices};

/// Tables of rows with their indexes and checkpoints. A view has one table, or two in a rebuild.
///
/// Rows can be recomputed, so they need not be durable. After a crash a table may go back, but
/// only to a state that it once had, checkpoints included.
#[async_trait]
pub trait Rows: Send + Sync + 'static {
    /// Every table, oldest first.
    async fn tables(&self) -> Result<Vec<Table>, StoreError>;

    /// Makes an empty table, unless that view has one of that generation. Its id is above every
    /// id used before, also by tables since removed.
    async fn create(&self, spec: &TableSpec) -> Result<(), StoreError>;

    /// Removes a table, if it is there. To readers it goes at once and whole.
    async fn remove(&self, table: TableId) -> Result<(), StoreError>;

    /// The table's checkpoints and these rows, all from one state; `None` if the table is gone.
    async fn get(&self, table: TableId, keys: &[Vec<u8>]) -> Result<Option<Fetched>, StoreError>;

    /// The table as it is now, for several reads of one state; `None` if it is gone.
    async fn freeze(&self, table: TableId) -> Result<Option<Box<dyn Frozen>>, StoreError>;

    /// Atomically applies the changes and moves the checkpoints, if
    /// [`Checkpoints::advanced`] allows it and the table is there.
    async fn commit(&self, table: TableId, advance: Advance) -> Result<Swap, StoreError>;

    /// Waits until the table's checkpoints may differ from `seen`, or it may be gone. Returning
    /// early is harmless, and a store that can miss a notification returns now and then.
    async fn wait(&self, table: TableId, seen: &Checkpoints);

    /// Makes sure that no crash takes a table back behind where it is now, once a mark has been
    /// changed after this call. A purge calls it before it removes commits that the tables have
    /// passed. The default does nothing, which is right if rows are durable anyway.
    async fn sync(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Releases what the rows hold. It may be called twice.
    async fn close(&self);
}

/// One state of a table. Holding it keeps resources, so a store may expire it after a minute.
#[async_trait]
pub trait Frozen: Send + Sync {
    /// How far each slice had been folded.
    fn checkpoints(&self) -> &Checkpoints;

    /// The row under each key.
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, StoreError>;

    /// The first rows of a range. It may stop early after a few megabytes, but gives none only
    /// if there are none.
    async fn scan(&self, scan: &Scan) -> Result<Vec<Hit>, StoreError>;

    /// Whether `hits`, which `scan` has given, are known to be all that its range has. That spares
    /// most queries the call which would find no more.
    fn is_last_page(&self, scan: &Scan, hits: &[Hit]) -> bool {
        let _ = (scan, hits);
        false
    }
}

/// Identifies a table in its store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

/// What a table is for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableSpec {
    /// The projection's name.
    pub view: String,
    /// Tells that view's tables apart.
    pub generation: u64,
    /// What the runtime needs to know about the table, in its own encoding.
    pub description: Vec<u8>,
}

impl TableSpec {
    /// The table of this view and generation.
    pub fn new(view: String, generation: u64, description: Vec<u8>) -> Self {
        Self { view, generation, description }
    }
}

/// A table that exists.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// Its identity.
    pub id: TableId,
    /// What it was made with.
    pub spec: TableSpec,
    /// How far each slice has been folded.
    pub checkpoints: Checkpoints,
}

impl Table {
    /// A table as it stands.
    pub fn new(id: TableId, spec: TableSpec, checkpoints: Checkpoints) -> Self {
        Self { id, spec, checkpoints }
    }
}

/// Rows, with the checkpoints of the state from which they were read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fetched {
    /// How far each slice had been folded.
    pub checkpoints: Checkpoints,
    /// The row under each key that was asked for.
    pub rows: Vec<Option<Vec<u8>>>,
}

impl Fetched {
    /// `rows` as they were at `checkpoints`.
    pub fn new(checkpoints: Checkpoints, rows: Vec<Option<Vec<u8>>>) -> Self {
        Self { checkpoints, rows }
    }
}

/// One step of a shard.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Advance {
    /// The shard's slices.
    pub slices: Slices,
    /// Where the shard believes that they stand.
    pub from: Checkpoints,
    /// Where they stand afterwards.
    pub to: Position,
    /// The rows that changed, each once.
    pub changes: Vec<Change>,
}

/// The new state of one row.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Change {
    /// The row's key. It may be empty.
    pub key: Vec<u8>,
    /// Its value, or `None` to remove it.
    pub row: Option<Vec<u8>>,
    /// The index entries that it no longer has.
    pub unindex: Vec<IndexEntry>,
    /// The index entries that it has gained.
    pub index: Vec<IndexEntry>,
}

/// A row's place in an index. Entries sort by their value joined with the row's key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct IndexEntry {
    /// The index's number in its table.
    pub index: u8,
    /// The encoded value.
    pub value: Vec<u8>,
}

/// A range of a table's rows, by their keys or by an index.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scan {
    /// The index to go by, or `None` for the rows' keys.
    pub index: Option<u8>,
    /// The least place in the range.
    pub from: Vec<u8>,
    /// The least place above the range, or `None` for no end.
    pub until: Option<Vec<u8>>,
    /// Whether to start at the top.
    pub descending: bool,
    /// The most rows to give.
    pub limit: usize,
}

impl Scan {
    /// Whether `hits` are too few and too small for any built-in store to have stopped early.
    pub(super) fn has_room_after(&self, hits: &[Hit]) -> bool {
        let bytes: usize = hits.iter().map(|hit| hit.place.len() + hit.row.len()).sum();
        hits.len() < self.limit.min(4096) && bytes < 1024 * 1024
    }
}

/// A row found by a scan.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit {
    /// Its place in the order scanned: the index value, if any, joined with its key.
    pub place: Vec<u8>,
    /// Its key.
    pub key: Vec<u8>,
    /// Its value.
    pub row: Vec<u8>,
}

impl Hit {
    /// The row `row` under `key`, found at `place`.
    pub fn new(place: Vec<u8>, key: Vec<u8>, row: Vec<u8>) -> Self {
        Self { place, key, row }
    }
}
