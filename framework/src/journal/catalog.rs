//! The store's list of view tables, polled once for all of a node's views.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Node;
use crate::store::{StoreError, Table};

#[derive(Default)]
pub(super) struct TableListing {
    /// The newest list, and when it was asked for.
    listed: Mutex<Option<(Instant, Vec<Table>)>>,
    /// Held by the poller who is asking the store, so that the others use its answer.
    polling: tokio::sync::Mutex<()>,
}

impl Node {
    /// A view's tables, oldest first, from a list that was asked for at most `max_age` ago. No
    /// answer is older than one that was given before.
    ///
    /// Only background tasks may pass an age above zero, because they wait for each other.
    pub async fn tables_of(&self, view: &str, max_age: Duration) -> Result<Vec<Table>, StoreError> {
        let TableListing { listed, polling } = &self.catalog;
        let _polling = if max_age.is_zero() { None } else { Some(polling.lock().await) };
        if listed.lock().as_ref().is_none_or(|(asked, _)| asked.elapsed() >= max_age) {
            let asked = Instant::now();
            let tables = self.store.rows.tables().await?;
            let listed = &mut *listed.lock();
            if listed.as_ref().is_none_or(|(other, _)| *other <= asked) {
                *listed = Some((asked, tables));
            }
        }
        let listed = listed.lock();
        let tables = listed.iter().flat_map(|(_, tables)| tables);
        Ok(tables.filter(|table| table.spec.view == view).cloned().collect())
    }
}
