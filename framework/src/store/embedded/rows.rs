//! View tables in the derived database.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::derived::{Derived, DerivedSnapshot, SCAN_BYTES, starting_with};
use super::errors::{damaged, decode_stored};
use super::keys;
use super::threads::blocking;
use crate::store::framing::encode_record;
use crate::store::{
    Advance, Checkpoints, Fetched, Frozen, Hit, Rows, Scan, StoreError, Swap, Table, TableId,
    TableSpec,
};

pub struct EmbeddedRows {
    derived: Arc<Derived>,
    /// Locked around each write and each taking of a snapshot, so that the two agree.
    catalog: Mutex<TableCatalog>,
    changed: Notify,
}

struct TableCatalog {
    tables: BTreeMap<TableId, Table>,
    last: TableId,
    /// Removed tables whose rows may still be there.
    uncleared: Vec<TableId>,
}

impl TableCatalog {
    fn read(from: &DerivedSnapshot) -> Result<Self, StoreError> {
        let mut tables = BTreeMap::new();
        for (_, bytes) in from.all(keys::TABLES)? {
            let (id, spec) = decode_stored(&bytes)?;
            let checkpoints = from.get(&keys::checkpoints(id))?;
            let checkpoints =
                checkpoints.map(|bytes| Checkpoints::from_bytes(&bytes)).transpose()?;
            tables.insert(id, Table::new(id, spec, checkpoints.unwrap_or_default()));
        }
        let last =
            from.get(keys::LAST_TABLE)?.map_or(Ok(TableId(0)), |bytes| decode_stored(&bytes))?;
        let uncleared = from.all(keys::REMOVED_TABLES)?;
        let uncleared =
            uncleared.iter().map(|(_, id)| decode_stored(id)).collect::<Result<_, _>>()?;
        Ok(Self { tables, last, uncleared })
    }
}

impl EmbeddedRows {
    pub fn load(derived: Arc<Derived>) -> Result<Self, StoreError> {
        let mut catalog = TableCatalog::read(&derived.snapshot()?)?;
        catalog.uncleared.drain(..).try_for_each(|table| clear(&derived, table))?;
        Ok(Self { derived, catalog: Mutex::new(catalog), changed: Notify::new() })
    }

    /// The highest checkpoint of any table.
    #[cfg(feature = "nats")]
    pub fn furthest(from: &DerivedSnapshot) -> Result<crate::domain::Position, StoreError> {
        let tables = TableCatalog::read(from)?.tables.into_values();
        let highest = tables.map(|table| table.checkpoints.highest(crate::domain::Slices::ALL));
        Ok(highest.max().unwrap_or_default())
    }

    fn state(&self, id: TableId) -> Result<Option<TableState>, StoreError> {
        let catalog = self.catalog.lock();
        let snapshot = self.derived.snapshot()?;
        let checkpoints = catalog.tables.get(&id).map(|table| table.checkpoints.clone());
        Ok(checkpoints.map(|checkpoints| TableState { id, checkpoints, snapshot }))
    }
}

/// Removes what a removed table held, a page at a time, unless the engine does that better.
fn clear(derived: &Derived, table: TableId) -> Result<(), StoreError> {
    if derived.drops_removed_tables() {
        return Ok(());
    }
    let mut range = starting_with(&keys::contents(table));
    loop {
        derived.block_until_room()?;
        let page = derived.snapshot()?.scan(range.clone(), false, 1024)?;
        let Some((last, _)) = page.last() else { break };
        range.start = last.to_vec();
        derived.write(|batch| page.iter().for_each(|(key, _)| batch.remove(key)));
    }
    derived.write(|batch| batch.remove(&keys::removed_table(table)));
    Ok(())
}

#[async_trait]
impl Rows for EmbeddedRows {
    async fn tables(&self) -> Result<Vec<Table>, StoreError> {
        self.derived.snapshot()?;
        Ok(self.catalog.lock().tables.values().cloned().collect())
    }

    async fn create(&self, spec: &TableSpec) -> Result<(), StoreError> {
        self.derived.room().await?;
        let mut catalog = self.catalog.lock();
        let mut specs = catalog.tables.values().map(|table| &table.spec);
        if !specs.any(|other| other.view == spec.view && other.generation == spec.generation) {
            let id = TableId(catalog.last.0.wrapping_add(1));
            catalog.last = id;
            catalog.tables.insert(id, Table::new(id, spec.clone(), Checkpoints::default()));
            self.derived.write(|batch| {
                batch.put(keys::LAST_TABLE, &encode_record(&id));
                batch.put(&keys::table(id), &encode_record(&(id, spec)));
            });
        }
        Ok(())
    }

    async fn remove(&self, table: TableId) -> Result<(), StoreError> {
        self.derived.room().await?;
        {
            let mut catalog = self.catalog.lock();
            if catalog.tables.remove(&table).is_none() {
                return Ok(());
            }
            self.derived.write(|batch| {
                batch.remove(&keys::table(table));
                batch.remove(&keys::checkpoints(table));
                batch.put(&keys::removed_table(table), &encode_record(&table));
            });
        }
        self.changed.notify_waiters();
        let derived = self.derived.clone();
        blocking(move || clear(&derived, table)).await
    }

    async fn get(&self, table: TableId, keys: &[Vec<u8>]) -> Result<Option<Fetched>, StoreError> {
        let Some(state) = self.state(table)? else { return Ok(None) };
        let rows = state.snapshot.fetch(row_keys(table, keys)).await?;
        Ok(Some(Fetched::new(state.checkpoints, rows)))
    }

    async fn freeze(&self, table: TableId) -> Result<Option<Box<dyn Frozen>>, StoreError> {
        Ok(self.state(table)?.map(|state| Box::new(state) as _))
    }

    async fn commit(&self, id: TableId, advance: Advance) -> Result<Swap, StoreError> {
        self.derived.room().await?;
        let mut catalog = self.catalog.lock();
        let Some(table) = catalog.tables.get_mut(&id) else { return Ok(Swap::Stale) };
        let Some(moved) = table.checkpoints.advanced(advance.slices, &advance.from, advance.to)
        else {
            return Ok(Swap::Stale);
        };
        let mut row_key = keys::row(id, &[]);
        let prefix = row_key.len();
        self.derived.write(|batch| {
            for change in &advance.changes {
                let key = &change.key;
                row_key.truncate(prefix);
                row_key.extend_from_slice(key);
                match &change.row {
                    Some(row) => batch.put(&row_key, row),
                    None => batch.remove(&row_key),
                }
                for entry in &change.unindex {
                    batch.remove(&keys::index_entry(id, entry.index, &entry.value, key));
                }
                // An entry's value is the length of the row's key, with which its own key ends.
                let length = (key.len() as u16).to_le_bytes();
                for entry in &change.index {
                    batch.put(&keys::index_entry(id, entry.index, &entry.value, key), &length);
                }
            }
            batch.put(&keys::checkpoints(id), &moved.to_bytes());
        });
        table.checkpoints = moved;
        drop(catalog);
        self.changed.notify_waiters();
        Ok(Swap::Done)
    }

    async fn wait(&self, id: TableId, seen: &Checkpoints) {
        loop {
            let changed = self.changed.notified();
            let is_same = |table: &Table| table.checkpoints == *seen;
            if !self.catalog.lock().tables.get(&id).is_some_and(is_same) {
                return;
            }
            changed.await;
        }
    }

    async fn sync(&self) -> Result<(), StoreError> {
        self.derived.sync().await
    }

    async fn close(&self) {
        let derived = self.derived.clone();
        let _ = tokio::task::spawn_blocking(move || derived.close()).await;
    }
}

#[derive(Clone)]
struct TableState {
    id: TableId,
    checkpoints: Checkpoints,
    snapshot: DerivedSnapshot,
}

fn row_keys(table: TableId, keys: &[Vec<u8>]) -> Vec<Vec<u8>> {
    keys.iter().map(|key| keys::row(table, key)).collect()
}

impl TableState {
    fn hits(&self, scan: &Scan) -> Result<Vec<Hit>, StoreError> {
        let prefix = match scan.index {
            Some(index) => keys::index_entry(self.id, index, &[], &[]),
            None => keys::row(self.id, &[]),
        };
        let mut range = starting_with(&prefix);
        range.start.extend(&scan.from);
        if let Some(until) = &scan.until {
            range.end = [&prefix[..], until].concat();
        }
        let (mut hits, mut size) = (Vec::new(), 0);
        for (stored_key, value) in self.snapshot.scan(range, scan.descending, scan.limit)? {
            let place = stored_key[prefix.len()..].to_vec();
            let hit = match scan.index {
                None => Hit::new(place.clone(), place, value.to_vec()),
                Some(_) => self.indexed_row(place, &value)?,
            };
            size += hit.row.len();
            hits.push(hit);
            if size >= SCAN_BYTES {
                break;
            }
        }
        Ok(hits)
    }

    fn indexed_row(&self, place: Vec<u8>, key_length: &[u8]) -> Result<Hit, StoreError> {
        let dangling = || damaged("an index names a row that is not there");
        let length = key_length.try_into().map(u16::from_le_bytes).map_err(|_| dangling())?;
        let key = place[place.len().saturating_sub(length.into())..].to_vec();
        let row = self.snapshot.get(&keys::row(self.id, &key))?.ok_or_else(dangling)?;
        Ok(Hit::new(place, key, row.to_vec()))
    }
}

#[async_trait]
impl Frozen for TableState {
    fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.snapshot.clone().fetch(row_keys(self.id, keys)).await
    }

    fn is_last_page(&self, scan: &Scan, hits: &[Hit]) -> bool {
        scan.has_room_after(hits)
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Hit>, StoreError> {
        let (state, scan) = (self.clone(), scan.clone());
        blocking(move || state.hits(&scan)).await
    }
}
