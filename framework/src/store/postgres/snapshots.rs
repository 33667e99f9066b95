//! Snapshots: a row for each entity, saved without waiting for a sync.

use async_trait::async_trait;

use super::Postgres;
use super::error::column;
use crate::domain::EntityKey;
use crate::store::{Snapshots, StoreError};

const LOAD: &str = "select snapshot from {schema}.snapshots where aggregate = $1 and id = $2";

const SAVE: &str = "
    insert into {schema}.snapshots (aggregate, id, snapshot)
    select $1, $2, $3 from set_config('synchronous_commit', 'off', true)
    on conflict (id, aggregate) do update set snapshot = excluded.snapshot";

// Durably, because a purged entity's state must not come back with a crash.
const REMOVE: &str = "
    delete from {schema}.snapshots where {settings} and ctid = any (array(
        select (select ctid from {schema}.snapshots where aggregate = asked.aggregate and id = asked.id)
        from unnest($1::bytea[], $2::bytea[]) asked (aggregate, id)
    ))";

/// Few enough that the largest are deleted in time.
const REMOVALS_AT_ONCE: usize = 64;

#[async_trait]
impl Snapshots for Postgres {
    async fn load(&self, entity: &EntityKey) -> Result<Option<Vec<u8>>, StoreError> {
        let (aggregate, id) = (entity.aggregate().as_bytes(), entity.id().as_bytes());
        let rows = self.calls.query(LOAD, &[&aggregate, &id]).await?;
        rows.first().map(|row| column(row, 0)).transpose()
    }

    async fn save(&self, entity: &EntityKey, snapshot: Vec<u8>) -> Result<(), StoreError> {
        let (aggregate, id) = (entity.aggregate().as_bytes(), entity.id().as_bytes());
        self.calls.query(SAVE, &[&aggregate, &id, &snapshot]).await?;
        Ok(())
    }

    async fn remove(&self, entities: &[EntityKey]) -> Result<(), StoreError> {
        for some in entities.chunks(REMOVALS_AT_ONCE) {
            let aggregates = Vec::from_iter(some.iter().map(|it| it.aggregate().as_bytes()));
            let ids = Vec::from_iter(some.iter().map(|it| it.id().as_bytes()));
            self.calls.query(REMOVE, &[&aggregates, &ids]).await?;
        }
        Ok(())
    }
}
