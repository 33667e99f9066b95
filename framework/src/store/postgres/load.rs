//! Entities' heads and commits, for a whole group in one statement.

use tokio_postgres::Row;

use super::error::{column, damaged, number};
use super::journal::{position, stored};
use super::pool::Pool;
use super::sql::Params;
use super::{PAGE_BYTES, PAGE_LENGTH, bigint};
use crate::store::{Head, Load, Loaded, StoreError};

/// The most commits in one answer: 64 for each entity in a group of 256.
const GROUP_LENGTH: usize = 4 * PAGE_LENGTH;

// Gives a row for each commit, a row without one for an entity that has only its head to give, and
// nothing for an unknown entity. A subquery with a limit cannot be merged into a join, so whatever
// the statistics say, each runs once for each entity, along `commits_by_entity`. `octet_length`
// fetches no large value, so a page is measured before it is read.
const LOAD: &str = "
    select page.position, page.version, page.body, asked.n - 1,
        head.version, head.position, head.time
    from unnest($1::bytea[], $2::bytea[], $3::bigint[], $4::bigint[])
        with ordinality asked (aggregate, id, after, below_version, n)
    cross join lateral (
        select version, position, time from {schema}.commits
        where aggregate = asked.aggregate and id = asked.id
        order by position + 0 desc limit 1
    ) head
    left join lateral (
        select position, version, body,
            sum(octet_length(body)) over (order by position + 0 rows unbounded preceding) as bytes
        from {schema}.commits
        where head.position > asked.after and head.version < asked.below_version
            and aggregate = asked.aggregate and id = asked.id and position + 0 > asked.after
        order by position + 0 limit $5
    ) page on page.bytes <= $6";

/// Each entity gets an equal share of the answer, so that a long history starves no other.
pub(super) async fn load(pool: &Pool, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
    if group.is_empty() {
        return Vec::new();
    }
    let aggregates = Vec::from_iter(group.iter().map(|load| load.entity.aggregate().as_bytes()));
    let ids = Vec::from_iter(group.iter().map(|load| load.entity.id().as_bytes()));
    let afters = Vec::from_iter(group.iter().map(|load| bigint(load.after.get())));
    let versions = Vec::from_iter(group.iter().map(|load| bigint(load.below_version)));
    let length = bigint((GROUP_LENGTH / group.len()).min(PAGE_LENGTH));
    let bytes = PAGE_BYTES / bigint(group.len());
    let params: Params = &[&aggregates, &ids, &afters, &versions, &length, &bytes];

    let rows = pool.query(LOAD, params).await.map_err(StoreError::from);
    match rows.and_then(|rows| by_entity(rows, group.len())) {
        Ok(rows) => group.iter().zip(rows).map(|(load, rows)| loaded(pool, load, &rows)).collect(),
        Err(error) => vec![Err(error); group.len()],
    }
}

fn by_entity(rows: Vec<Row>, count: usize) -> Result<Vec<Vec<Row>>, StoreError> {
    let mut entities = vec![Vec::new(); count];
    for row in rows {
        let index = usize::try_from(number(&row, 3)?).ok();
        let entity = index.and_then(|index| entities.get_mut(index));
        entity.ok_or_else(|| damaged("a row was not asked for"))?.push(row);
    }
    Ok(entities)
}

fn loaded(pool: &Pool, load: &Load, rows: &[Row]) -> Result<Loaded, StoreError> {
    let Some(first) = rows.first() else { return Ok(Loaded::new(Head::default(), Vec::new())) };
    let head = Head::new(number(first, 4)?, position(first, 5)?);
    pool.witness().saw(head.position, column(first, 6)?, || load.entity.clone());
    let mut commits = Vec::new();
    if column::<Option<i64>>(first, 0)?.is_some() {
        let decoded = rows.iter().map(|row| stored(load.entity.clone(), row));
        commits = decoded.collect::<Result<_, _>>()?;
        // SQL promises no order without `order by`, and that would have the server sort the bodies.
        commits.sort_by_key(|stored| stored.position);
    }
    Ok(Loaded::new(head, commits))
}

/// A group of one. Its share is larger than any commit.
pub(super) async fn load_one(pool: &Pool, one: Load) -> Result<Loaded, StoreError> {
    load(pool, &[one]).await.pop().ok_or_else(|| damaged("a row is missing"))?
}
