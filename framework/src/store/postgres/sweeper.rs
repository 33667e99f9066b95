//! Deletes the rows of removed views in small batches, which no timeout cuts short.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::error::column;
use super::pool::Pool;
use crate::store::StoreError;

const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Deletes a batch from a key on, and gives the last key that it met. Going on from there spares
/// the next batch a walk over the dead.
macro_rules! delete_batch {
    ($table:literal) => {
        concat!(
            "with batch as (select ctid, key from {schema}.",
            $table,
            " where view = $1 and key >= $2 order by key limit 500),
            gone as (delete from {schema}.",
            $table,
            " where ctid = any (array(select ctid from batch)))
            select key from batch order by key desc limit 1"
        )
    };
}

/// Sweeps after each removal, and once at first for what a stopped node has left.
pub(super) async fn sweep(pool: Pool, removals: Arc<Notify>) {
    loop {
        match sweep_once(&pool).await {
            Ok(()) => removals.notified().await,
            Err(error) => {
                tracing::debug!(%error, "a removed view's rows will be deleted later");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

async fn sweep_once(pool: &Pool) -> Result<(), StoreError> {
    for removed in pool.query("select id from {schema}.removed_views", &[]).await? {
        let view: i64 = column(&removed, 0)?;
        for sql in [delete_batch!("view_entries"), delete_batch!("view_rows")] {
            let mut from = Vec::<u8>::new();
            while let Some(last) = pool.query(sql, &[&view, &from]).await?.first() {
                from = column(last, 0)?;
            }
        }
        pool.query("delete from {schema}.removed_views where id = $1", &[&view]).await?;
    }
    Ok(())
}
