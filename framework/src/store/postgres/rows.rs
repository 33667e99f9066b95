//! Views' tables. All share one table of rows and one of index entries.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::checkpoints::{Skip, checkpoints};
use super::error::{column, number, text};
use super::sql::Params;
use super::{Postgres, bigint, frozen};
use crate::domain::{Position, Slices};
use crate::store::{
    Advance, Change, Checkpoints, Fetched, Frozen, IndexEntry, Rows, StoreError, Swap, Table,
    TableId, TableSpec,
};

const TABLES: &str =
    "select starts, positions, id, name, generation, description from {schema}.views order by id";

// The lock makes ids show in the order in which they are drawn.
const CREATE: &str = "
    with turn as (select from {schema}.evenfold where {settings} for update)
    insert into {schema}.views (name, generation, description) select $1, $2, $3 from turn
    on conflict (name, generation) do nothing";

const REMOVE: &str = "
    with gone as (delete from {schema}.views where id = $1 and {settings} returning id)
    insert into {schema}.removed_views select id from gone";

pub(super) const GET: &str = "
    select starts, positions, array(
        select (select value from {schema}.view_rows where view = $1 and key = sought)
        from unnest($2::bytea[]) with ordinality keys (sought, n) order by n
    ) from {schema}.views where id = $1";

const ADVANCE: &str = "
    select {schema}.advance_view($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
    where {settings}";

#[async_trait]
impl Rows for Postgres {
    async fn tables(&self) -> Result<Vec<Table>, StoreError> {
        let table = |row: &Row| {
            let generation = column::<i64>(row, 4)?.cast_unsigned();
            let spec = TableSpec::new(text(row, 3)?.to_owned(), generation, column(row, 5)?);
            Ok(Table::new(TableId(number(row, 2)?), spec, checkpoints(row)?))
        };
        self.calls.query(TABLES, &[]).await?.iter().map(table).collect()
    }

    async fn create(&self, spec: &TableSpec) -> Result<(), StoreError> {
        let generation = spec.generation.cast_signed();
        self.calls.query(CREATE, &[&spec.view.as_bytes(), &generation, &spec.description]).await?;
        Ok(())
    }

    async fn remove(&self, table: TableId) -> Result<(), StoreError> {
        self.calls.query(REMOVE, &[&bigint(table.0)]).await?;
        self.signals.changed(table);
        self.removals.notify_one();
        Ok(())
    }

    async fn get(&self, table: TableId, keys: &[Vec<u8>]) -> Result<Option<Fetched>, StoreError> {
        match keys {
            [] => {
                let found = self.checkpoints.call(table).await??;
                Ok(found.map(|checkpoints| Fetched::new(checkpoints, Vec::new())))
            }
            [key] => self.lookups.get(table, key.clone()).await,
            _ => fetched(&self.calls.query(GET, &[&bigint(table.0), &keys]).await?),
        }
    }

    async fn freeze(&self, table: TableId) -> Result<Option<Box<dyn Frozen>>, StoreError> {
        frozen::freeze(&self.freezes, table).await
    }

    async fn commit(&self, table: TableId, advance: Advance) -> Result<Swap, StoreError> {
        let Advance { slices, from, to, changes } = advance;
        let lowest = from.lowest(slices);
        if changes.is_empty()
            && lowest == from.highest(slices)
            && self.skips.call(Skip { table, slices, from: lowest, to }).await?
        {
            self.signals.changed(table);
            return Ok(Swap::Done);
        }
        let (seen, new) = (runs(&from, slices), runs(&from.raised(slices, to), slices));
        let (rows, entries) = edits(changes);
        let params: Params = &[
            &bigint(table.0),
            &i32::from(slices.start),
            &i32::from(slices.end),
            &seen.0,
            &seen.1,
            &new.0,
            &new.1,
            &rows.lost,
            &rows.keys,
            &rows.values,
            &entries.lost,
            &entries.keys,
            &entries.values,
        ];
        match self.advances.query(ADVANCE, params).await {
            Ok(_) => {
                self.signals.changed(table);
                Ok(Swap::Done)
            }
            Err(failed) if failed.is_stale() => Ok(Swap::Stale),
            Err(failed) => Err(failed.error),
        }
    }

    async fn wait(&self, table: TableId, seen: &Checkpoints) {
        // Listening starts before looking, so that no change falls between the two.
        let change = self.signals.next_change(table);
        match self.checkpoints.call(table).await.flatten() {
            Ok(now) if now.as_ref() != Some(seen) => {}
            Ok(_) => {
                tokio::select! {
                    () = change => {}
                    () = self.signals.polled_other_than(table, seen) => {}
                    () = self.closed.cancelled() => {}
                }
            }
            Err(_) => self.wait_for(change).await,
        }
    }

    async fn close(&self) {
        self.shut();
    }
}

/// What to delete from and write to `view_rows` or `view_entries`.
#[derive(Default)]
struct Edits {
    lost: Vec<Vec<u8>>,
    keys: Vec<Vec<u8>>,
    values: Vec<Vec<u8>>,
}

impl Edits {
    fn write(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.keys.push(key);
        self.values.push(value);
    }
}

/// The edits to rows and to entries.
fn edits(mut changes: Vec<Change>) -> (Edits, Edits) {
    // Two nodes that run the same step then lock its rows in the same order.
    changes.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let (mut rows, mut entries) = (Edits::default(), Edits::default());
    for Change { key, row, unindex, index } in changes {
        let entry_key = |entry: &IndexEntry| [&[entry.index], &entry.value[..], &key].concat();
        entries.lost.extend(unindex.iter().map(entry_key));
        for entry in &index {
            entries.write(entry_key(entry), key.clone());
        }
        match row {
            Some(row) => rows.write(key, row),
            None => rows.lost.push(key),
        }
    }
    (rows, entries)
}

/// The starts and positions of the runs within `slices`.
fn runs(checkpoints: &Checkpoints, slices: Slices) -> (Vec<i32>, Vec<i64>) {
    let run = |(run, position): (Slices, Position)| (i32::from(run.start), bigint(position.get()));
    checkpoints.within(slices).map(run).unzip()
}

/// The result of [`GET`].
pub(super) fn fetched(rows: &[Row]) -> Result<Option<Fetched>, StoreError> {
    rows.first().map(|row| Ok(Fetched::new(checkpoints(row)?, column(row, 2)?))).transpose()
}
