//! The journal: a row for each commit.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::error::{column, number, only, text};
use super::load::{load, load_one};
use super::sql::Params;
use super::{PAGE_BYTES, PAGE_LENGTH, Postgres, bigint, purge, schema};
use crate::domain::{EntityKey, Position, Timestamp};
use crate::store::{
    Append, AtomicAppend, Capabilities, Commit, Head, Journal, Load, Loaded, Outcome, Page,
    StoreError, Stored,
};

/// The most positions that one `read` passes over, so that a rare aggregate's stays short.
const POSITIONS_PER_READ: i64 = 50_000;

const LAST_COMMIT: &str = "
    select position, time, aggregate, id from {schema}.commits order by position desc limit 1";

const SEEK: &str = "select {schema}.seek_commit($1) where {settings}";

// The journal's end comes last, in a row of its own, with its time in place of a version. It is
// from the same snapshot as the commits, or a reader could pass one that it has not seen.
const READ: &str = "
    (select position, version, body, aggregate, id from (
        select *, sum(octet_length(body)) over (order by position rows unbounded preceding) as bytes
        from {schema}.commits
        where position > $1 and position <= $2
            and (cardinality($3::bytea[]) = 0 or aggregate = any ($3))
        order by position limit $4
    ) page where bytes - octet_length(body) < $5 order by position)
    union all
    (select position, time, null::bytea, aggregate, id from {schema}.commits
        order by position desc limit 1)";

#[async_trait]
impl Journal for Postgres {
    async fn append(&self, group: &[Append]) -> Vec<Outcome> {
        self.append_group(group).await
    }

    async fn append_atomic(&self, group: &[AtomicAppend]) -> Vec<Outcome> {
        self.append_group(group).await
    }

    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError> {
        Ok(load_one(&self.calls, Load::new(entity.clone(), Position::START, 0)).await?.head)
    }

    async fn end(&self) -> Result<Position, StoreError> {
        let last = self.calls.query(LAST_COMMIT, &[]).await?;
        last.first()
            .map_or(Ok(Position::START), |row| self.calls.witness().saw_in(row, [0, 1, 2, 3]))
    }

    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError> {
        position(only(&self.calls.query(SEEK, &[&time.as_micros()]).await?)?, 0)
    }

    async fn history(
        &self,
        entity: &EntityKey,
        after: Position,
    ) -> Result<Vec<Stored>, StoreError> {
        Ok(load_one(&self.calls, Load::new(entity.clone(), after, u64::MAX)).await?.commits)
    }

    async fn load(&self, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
        load(&self.calls, group).await
    }

    async fn read(
        &self,
        after: Position,
        aggregates: &[String],
        limit: usize,
    ) -> Result<Page, StoreError> {
        let aggregates: Vec<_> = aggregates.iter().map(String::as_bytes).collect();
        let (from, limit) = (bigint(after.get()), limit.min(PAGE_LENGTH));
        let horizon = from.saturating_add(POSITIONS_PER_READ);
        let params: Params = &[&from, &horizon, &aggregates, &bigint(limit), &PAGE_BYTES];

        let (mut commits, mut bytes, mut end) = (Vec::new(), 0, after);
        for row in &self.calls.query(READ, params).await? {
            match column::<Option<&[u8]>>(row, 2)? {
                Some(body) => {
                    bytes += bigint(body.len());
                    commits.push(stored(EntityKey::new(text(row, 3)?, text(row, 4)?), row)?);
                }
                None => end = self.calls.witness().saw_in(row, [0, 1, 3, 4])?,
            }
        }
        let through = match commits.len() == limit || bytes >= PAGE_BYTES {
            true => commits.last().map_or(after, |last| last.position),
            false => end.min(Position::new(horizon.unsigned_abs())).max(after),
        };
        Ok(Page::new(commits, through))
    }

    async fn wait(&self, after: Position) {
        self.wait_for(self.signals.end_above(after)).await;
    }

    async fn raise_format(&self, format: u32) -> Result<(), StoreError> {
        schema::raise_format(&self.calls, format).await
    }

    async fn purge(&self, tombstones: &[(EntityKey, Position)]) -> Result<(), StoreError> {
        purge::purge(&self.calls, tombstones).await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { grouped_loads: true, format_upgrades: true, atomic_appends: true }
    }

    async fn close(&self) {
        self.shut();
    }
}

pub(super) fn position(row: &Row, index: usize) -> Result<Position, StoreError> {
    number(row, index).map(Position::new)
}

/// The commit in a row that starts with its position, version and body.
pub(super) fn stored(entity: EntityKey, row: &Row) -> Result<Stored, StoreError> {
    let position = position(row, 0)?;
    let commit = Commit::decode(&mut column(row, 2)?)
        .map_err(|error| error.kind().because(format_args!("at position {position}, {error}")))?;
    Ok(Stored::new(entity, position, number(row, 1)?, commit))
}
