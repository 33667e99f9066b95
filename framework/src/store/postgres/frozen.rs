//! One state of a view's table: a repeatable-read transaction on a connection of its own.

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio_postgres::Row;

use super::error::{column, only};
use super::pool::{Pool, Pooled};
use super::rows::{GET, fetched};
use super::sql::Params;
use super::{PAGE_BYTES, PAGE_LENGTH, bigint};
use crate::domain::limits;
use crate::store::{Checkpoints, Frozen, Hit, Scan, StoreError, StoreErrorKind, TableId};

/// A page of keys, rows' keys and rows from a range of `$table`.
macro_rules! scan {
    ($columns:literal, $table:literal, $order:literal) => {
        concat!(
            "select key, row_key, value from (
                select *, sum(octet_length(value)) over (order by key ",
            $order,
            " rows unbounded preceding) as bytes from (select key, ",
            $columns,
            " from {schema}.",
            $table,
            " t where view = $1 and key >= $2 and key < $3 order by key ",
            $order,
            " limit $4) range
            ) page where bytes - octet_length(value) < $5 order by key ",
            $order
        )
    };
    (rows $order:literal) => {
        scan!("key as row_key, value", "view_rows", $order)
    };
    (entries $order:literal) => {
        scan!(
            "row_key, (select value from {schema}.view_rows r
                where r.view = $1 and r.key = t.row_key)",
            "view_entries",
            $order
        )
    };
}

/// Above every place, since none is so long.
const TOP: &[u8] = &[u8::MAX; 2 * limits::KEY + 1];

pub(super) async fn freeze(
    pool: &Pool,
    table: TableId,
) -> Result<Option<Box<dyn Frozen>>, StoreError> {
    let (view, no_keys) = (bigint(table.0), Vec::<Vec<u8>>::new());
    let (transaction, first) = ReadTransaction::begin(pool, GET, &[&view, &no_keys]).await?;
    let Some(found) = fetched(&first)? else { return Ok(None) };
    Ok(Some(Box::new(FrozenTable { transaction, view, checkpoints: found.checkpoints })))
}

struct FrozenTable {
    transaction: ReadTransaction,
    view: i64,
    checkpoints: Checkpoints,
}

#[async_trait]
impl Frozen for FrozenTable {
    fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        column(only(&self.transaction.query(GET, &[&self.view, &keys]).await?)?, 2)
    }

    fn is_last_page(&self, scan: &Scan, hits: &[Hit]) -> bool {
        scan.has_room_after(hits)
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Hit>, StoreError> {
        let sql = match (scan.index, scan.descending) {
            (None, false) => scan!(rows "asc"),
            (None, true) => scan!(rows "desc"),
            (Some(_), false) => scan!(entries "asc"),
            (Some(_), true) => scan!(entries "desc"),
        };
        let index = scan.index.as_slice();
        let from = [index, &scan.from].concat();
        let until = [index, scan.until.as_deref().unwrap_or(TOP)].concat();
        let limit = bigint(scan.limit.min(PAGE_LENGTH));
        let hit = |row: &Row| {
            let place = column::<&[u8]>(row, 0)?.get(index.len()..).unwrap_or_default();
            Ok(Hit::new(place.to_vec(), column(row, 1)?, column(row, 2)?))
        };
        let params: Params = &[&self.view, &from, &until, &limit, &PAGE_BYTES];
        self.transaction.query(sql, params).await?.iter().map(hit).collect()
    }
}

/// A read-only transaction that is rolled back when dropped.
struct ReadTransaction {
    pool: Pool,
    /// Taken only in `drop`.
    connection: Option<Pooled>,
}

impl ReadTransaction {
    /// Begins, and runs the first statement in the same round trip.
    async fn begin(
        pool: &Pool,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<(Self, Vec<Row>), StoreError> {
        let mut connection = pool.borrow().await?;
        connection.in_transaction = true;
        let transaction = Self { pool: pool.clone(), connection: Some(connection) };
        let begin = transaction.connection()?.begin_frozen();
        // The driver sends statements in the order in which they are first polled.
        let (begun, first) = tokio::join!(biased; begin, transaction.query(sql, params));
        begun?;
        Ok((transaction, first?))
    }

    async fn query(&self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>, StoreError> {
        Ok(self.connection()?.query(sql, params).await?)
    }

    fn connection(&self) -> Result<&Pooled, StoreError> {
        self.pool.check_open()?;
        self.connection.as_ref().filter(|connection| !connection.is_broken()).ok_or_else(|| {
            StoreErrorKind::Unavailable
                .because("a view's frozen state has expired, or lost its connection to PostgreSQL")
        })
    }
}

impl Drop for ReadTransaction {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        let pool = self.pool.clone();
        // Ending the connection ends the transaction too.
        let Ok(runtime) = Handle::try_current() else { return drop(Pooled::take(connection)) };
        runtime.spawn(async move {
            if !connection.is_broken() && connection.script("rollback").await.is_ok() {
                connection.in_transaction = false;
            }
            pool.give_back(connection);
        });
    }
}
