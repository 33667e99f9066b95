//! Marks: a row each, swapped by one conditional statement. Concurrent calls share statements.

use async_trait::async_trait;

use super::Postgres;
use super::batcher::numbered;
use super::error::{column, only, text};
use super::pool::Pool;
use super::sql::Params;
use crate::store::{Marks, StoreError, Swap};

const GET: &str = "
    select array(
        select (select value from {schema}.marks where name = sought)
        from unnest($1::bytea[]) with ordinality names (sought, n) order by n
    )";
const LIST: &str =
    "select name, value from {schema}.marks where name >= $1 and name < $2 order by name";

// Each of these gives a row if the swap was done.
const KEEP_ABSENT: &str = "select where not exists (select from {schema}.marks where name = $1)";
const INSERT: &str = "
    insert into {schema}.marks select $1, $2 where {settings}
    on conflict do nothing returning true";
const UPDATE: &str = "
    update {schema}.marks set value = $3 where name = $1 and value = $2 and {settings}
    returning true";
const DELETE: &str = "
    delete from {schema}.marks where name = $1 and value = $2 and {settings} returning true";

// It waits for no lock, so one mark cannot hold up the others.
const UPDATE_MANY: &str = "
    update {schema}.marks set value = swap.new
    from unnest($1::bytea[], $2::bytea[], $3::bytea[]) with ordinality swap (name, seen, new, n)
    where marks.name = swap.name and marks.value = swap.seen and marks.name = any (array(
        select name from {schema}.marks where name = any ($1) for no key update skip locked
    )) and {settings}
    returning swap.n";

/// A mark's name, the value that was seen, and the new one.
pub(super) type MarkUpdate = [Vec<u8>; 3];

pub(super) async fn read(
    pool: Pool,
    names: Vec<Vec<u8>>,
) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
    column(only(&pool.query(GET, &[&names]).await?)?, 0)
}

/// Says which updates it made. Each of the others has changed nothing, and may be tried alone.
pub(super) async fn update(pool: Pool, updates: Vec<MarkUpdate>) -> Result<Vec<bool>, StoreError> {
    let [names, seen, new] =
        [0, 1, 2].map(|part| Vec::from_iter(updates.iter().map(|it| &it[part])));
    numbered(&pool.query(UPDATE_MANY, &[&names, &seen, &new]).await?, updates.len())
}

#[async_trait]
impl Marks for Postgres {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.mark_reads.call(name.into()).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        // UTF-8 has no such byte.
        let until = [prefix.as_bytes(), &[u8::MAX]].concat();
        let rows = self.calls.query(LIST, &[&prefix.as_bytes(), &until]).await?;
        rows.iter().map(|row| Ok((text(row, 0)?.to_owned(), column(row, 1)?))).collect()
    }

    async fn swap(
        &self,
        name: &str,
        seen: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap, StoreError> {
        let name = name.as_bytes();
        if let (Some(seen), Some(new)) = (seen, new)
            && self.mark_updates.call([name, seen, new].map(Vec::from)).await?
        {
            return Ok(Swap::Done);
        }
        let (sql, params): (_, Params) = match (&seen, &new) {
            (None, None) => (KEEP_ABSENT, &[&name]),
            (None, Some(_)) => (INSERT, &[&name, &new]),
            (Some(_), Some(_)) => (UPDATE, &[&name, &seen, &new]),
            (Some(_), None) => (DELETE, &[&name, &seen]),
        };
        Ok(if self.calls.query(sql, params).await?.is_empty() { Swap::Stale } else { Swap::Done })
    }
}
