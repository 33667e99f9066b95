//! Views' checkpoints without their rows: read and moved for many tables in one statement.

use foldhash::HashMap;
use tokio_postgres::Row;

use super::batcher::numbered;
use super::bigint;
use super::error::{column, damaged, number};
use super::pool::Pool;
use super::sql::Params;
use crate::domain::{Position, Slice, Slices};
use crate::store::{Checkpoints, StoreError, TableId};

const READ: &str = "select starts, positions, id from {schema}.views where id = any ($1)";

// It takes all its locks first and waits for none, so it holds up nobody and cannot deadlock.
// A step that is stale is left out, because `advance_view` would undo the others with it.
const SKIP: &str = "
    with locked as materialized (
        select id, starts, positions from {schema}.views where id = any ($1)
        for no key update skip locked
    ), fresh as materialized (
        select step.*
        from unnest($1::bigint[], $2::integer[], $3::integer[], $4::bigint[], $5::bigint[])
            with ordinality step (id, low, high, seen, new, n)
        join locked using (id)
        where not exists (
            select from unnest(starts || low) slice
            where slice >= low and slice < high and positions[width_bucket(slice, starts)] <> seen
        )
    )
    select n, {schema}.advance_view(
        id, low, high, array[low], array[seen], array[low], array[new],
        '{}', '{}', '{}', '{}', '{}', '{}'
    ) from fresh where {settings}";

/// A table's checkpoints, or `None` if it is gone.
pub(super) type CheckpointsResult = Result<Option<Checkpoints>, StoreError>;

pub(super) async fn read(
    pool: Pool,
    tables: Vec<TableId>,
) -> Result<Vec<CheckpointsResult>, StoreError> {
    let ids = Vec::from_iter(tables.iter().map(|table| bigint(table.0)));
    let found = by_table(&pool.query(READ, &[&ids]).await?)?;
    Ok(tables.iter().map(|table| found.get(table).cloned().transpose()).collect())
}

pub(super) type ByTable = HashMap<TableId, Result<Checkpoints, StoreError>>;

/// Decodes rows of `starts`, `positions` and `id`.
pub(super) fn by_table(rows: &[Row]) -> Result<ByTable, StoreError> {
    rows.iter().map(|row| Ok((TableId(number(row, 2)?), checkpoints(row)))).collect()
}

/// A shard's step over commits that change no row, from one position for all its slices.
pub(super) struct Skip {
    pub table: TableId,
    pub slices: Slices,
    pub from: Position,
    pub to: Position,
}

/// Says which steps it took. Each of the others has changed nothing, and may be tried alone.
pub(super) async fn skip(pool: Pool, steps: Vec<Skip>) -> Result<Vec<bool>, StoreError> {
    let ids = Vec::from_iter(steps.iter().map(|step| bigint(step.table.0)));
    let lows = Vec::from_iter(steps.iter().map(|step| i32::from(step.slices.start)));
    let highs = Vec::from_iter(steps.iter().map(|step| i32::from(step.slices.end)));
    let seen = Vec::from_iter(steps.iter().map(|step| bigint(step.from.get())));
    let new = Vec::from_iter(steps.iter().map(|step| bigint(step.to.max(step.from).get())));
    let params: Params = &[&ids, &lows, &highs, &seen, &new];
    match pool.query(SKIP, params).await {
        Ok(rows) => numbered(&rows, steps.len()),
        // Two nodes that share this store have taken the same step.
        Err(failed) if failed.is_stale() => Ok(vec![false; steps.len()]),
        Err(failed) => Err(failed.error),
    }
}

/// The checkpoints in a row that starts with `starts` and `positions`.
pub(super) fn checkpoints(row: &Row) -> Result<Checkpoints, StoreError> {
    let (starts, positions): (Vec<i32>, Vec<i64>) = (column(row, 0)?, column(row, 1)?);
    let run = |(&start, &position): (&i32, &i64)| {
        let start = u16::try_from(start).ok().filter(|&start| start <= Slice::COUNT)?;
        Some((start, Position::new(position.try_into().ok()?)))
    };
    let runs: Option<Vec<_>> = starts.iter().zip(&positions).map(run).collect();
    let runs = runs
        .filter(|runs| runs.is_sorted() && starts.len() == positions.len())
        .ok_or_else(|| damaged("a view's checkpoints are out of order"))?;
    let ends = runs.iter().map(|run| run.0).chain([Slice::COUNT]);
    Ok(Checkpoints::from_fn(ends, |slice| {
        let begun = &runs[..runs.partition_point(|run| run.0 <= slice)];
        begun.last().map_or(Position::START, |run| run.1)
    }))
}
