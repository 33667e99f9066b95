//! Deletes the commits of purged entities in small batches, which take no lock that an append needs.
//!
//! An entity's newest commits go first. So whatever a reader or an interruption finds of a history
//! is its beginning and then its tombstone, and never a part whose versions do not join.

use super::bigint;
use super::error::{column, damaged, number, only};
use super::journal::stored;
use super::pool::Pool;
use super::sql::Params;
use crate::domain::{EntityKey, Position};
use crate::store::{StoreError, StoreErrorKind};

/// The entities in one statement, which share its commits and bytes equally.
const ENTITIES_PER_STATEMENT: usize = 128;
const COMMITS_PER_STATEMENT: usize = 4096;
/// The server deletes a large body piece by piece.
const BYTES_PER_STATEMENT: usize = 16 * 1024 * 1024;

const MAY_DELETE: &str = "
    select has_table_privilege('{schema}.commits', 'delete'), '{schema}', current_user::text";

/// Gives a row for each entity whose last commit is at the position that was named.
const HEADS: &str = "
    select head.position, head.version, head.body, asked.n - 1
    from unnest($1::bytea[], $2::bytea[], $3::bigint[])
        with ordinality asked (aggregate, id, position, n)
    cross join lateral (
        select position, version, body from {schema}.commits
        where aggregate = asked.aggregate and id = asked.id
        order by position + 0 desc limit 1
    ) head
    where head.position = asked.position";

/// Gives the lowest position that each entity lost. Going on from there spares the next batch a
/// walk over the dead.
const DELETE: &str = "
    with batch as materialized (
        select old.ctid, old.position, asked.n
        from unnest($1::bytea[], $2::bytea[], $3::bigint[])
            with ordinality asked (aggregate, id, below, n)
        cross join lateral (
            select ctid, position, octet_length(body) as size, sum(octet_length(body))
                over (order by position + 0 desc rows unbounded preceding) as bytes
            from {schema}.commits
            where aggregate = asked.aggregate and id = asked.id and position + 0 < asked.below
            order by position + 0 desc limit $4
        ) old
        where old.bytes - old.size < $5
    ), gone as (
        delete from {schema}.commits where ctid = any (array(select ctid from batch)) and {settings}
    )
    select n - 1, min(position) from batch group by n";

pub(super) async fn purge(
    pool: &Pool,
    tombstones: &[(EntityKey, Position)],
) -> Result<(), StoreError> {
    check_privilege(pool).await?;
    for some in tombstones.chunks(ENTITIES_PER_STATEMENT) {
        check_tombstones(pool, some).await?;
    }
    for some in tombstones.chunks(ENTITIES_PER_STATEMENT) {
        let mut left = some.to_vec();
        while !left.is_empty() {
            left = delete_batch(pool, &left).await?;
        }
    }
    Ok(())
}

async fn check_privilege(pool: &Pool) -> Result<(), StoreError> {
    let rows = pool.query(MAY_DELETE, &[]).await?;
    let row = only(&rows)?;
    if column(row, 0)? {
        return Ok(());
    }
    let (schema, role) = (column::<&str>(row, 1)?, column::<&str>(row, 2)?);
    Err(StoreErrorKind::Unusable.because(format_args!(
        "this PostgreSQL role may not delete commits, so it cannot purge; have the schema's owner \
         run: grant delete on {schema}.commits to \"{role}\""
    )))
}

async fn check_tombstones(pool: &Pool, named: &[(EntityKey, Position)]) -> Result<(), StoreError> {
    let (aggregates, ids, positions) = columns(named);
    let mut is_tombstone = vec![false; named.len()];
    for row in pool.query(HEADS, &[&aggregates, &ids, &positions]).await? {
        let index = index_among(named, number(&row, 3)?)?;
        is_tombstone[index] = stored(named[index].0.clone(), &row)?.commit.is_tombstone();
    }
    match named.iter().zip(is_tombstone).find(|(_, is_tombstone)| !is_tombstone) {
        Some(((entity, position), _)) => Err(StoreError::no_tombstone(entity, *position)),
        None => Ok(()),
    }
}

/// Deletes some commits below each position, and gives the entities that may have more.
async fn delete_batch(
    pool: &Pool,
    below: &[(EntityKey, Position)],
) -> Result<Vec<(EntityKey, Position)>, StoreError> {
    let (aggregates, ids, positions) = columns(below);
    let (commits, bytes) =
        (bigint(COMMITS_PER_STATEMENT / below.len()), bigint(BYTES_PER_STATEMENT / below.len()));
    let params: Params = &[&aggregates, &ids, &positions, &commits, &bytes];
    let rows = pool.query(DELETE, params).await?;
    let left = rows.iter().map(|row| {
        let (entity, _) = &below[index_among(below, number(row, 0)?)?];
        Ok((entity.clone(), Position::new(number(row, 1)?)))
    });
    left.collect()
}

fn columns(named: &[(EntityKey, Position)]) -> (Vec<&[u8]>, Vec<&[u8]>, Vec<i64>) {
    let rows = named.iter().map(|(entity, position)| {
        (entity.aggregate().as_bytes(), entity.id().as_bytes(), bigint(position.get()))
    });
    rows.collect()
}

fn index_among<T>(asked: &[T], index: u64) -> Result<usize, StoreError> {
    let index = usize::try_from(index).ok().filter(|&index| index < asked.len());
    index.ok_or_else(|| damaged("a row was not asked for"))
}
