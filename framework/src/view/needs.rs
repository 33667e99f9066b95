//! Which commits the store's tables have yet to fold, so that a purge can wait for them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Core;
use super::shape::Description;
use super::tables::{roster, shares_rows};
use crate::base::Error;
use crate::domain::{Position, Slices};
use crate::journal::Node;
use crate::processor::has_live_member;
use crate::store::{StoreError, Table};

/// A table needs the commits of its aggregates above its checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableNeed {
    pub view: String,
    pub aggregates: Vec<String>,
    pub after: Position,
}

/// The needs of the tables in this node's rows. `views` are those that it runs.
pub(crate) async fn table_needs(node: &Node, views: &[Arc<Core>]) -> Result<Vec<TableNeed>, Error> {
    let (tables, purges) = (node.store.rows.tables().await?, node.purges().await?);
    let mut needs = Vec::new();
    for table in tables {
        let after = table.checkpoints.lowest(Slices::ALL);
        let is_needy = match views.iter().find(|view| view.name() == table.spec.view) {
            // One that has missed a purge has halted, and waiting would not bring it on.
            Some(view) if view.is_running(&table).await? => {
                let fold = &view.fold;
                !fold.needs_every_commit() || purges.missed(&fold.selection, after).is_none()
            }
            // If the new rows cannot be built, these are all that a rollback has.
            Some(view) if view.is_replacing(&table) && view.fold.needs_every_commit() => true,
            // Another program may come back to it. The names of Evenfold's own start with a dollar.
            None if !table.spec.view.starts_with('$') => true,
            // It is of another release, which may still be running.
            _ => shares_rows(node) && has_live_member(node, &roster(table.id)).await?,
        };
        if is_needy {
            let shape = Description::of(&table).map(|found| found.shape);
            let aggregates = shape.iter().flat_map(|shape| shape.aggregates()).cloned().collect();
            needs.push(TableNeed { view: table.spec.view, aggregates, after });
        }
    }
    Ok(needs)
}

impl TableNeed {
    /// A table whose sources cannot be told may have any.
    pub fn has_aggregate(&self, name: &str) -> bool {
        self.aggregates.is_empty() || self.aggregates.iter().any(|aggregate| aggregate == name)
    }
}

impl Core {
    /// Whether it serves or builds the table, which another node may have made just now.
    async fn is_running(self: &Arc<Self>, table: &Table) -> Result<bool, Error> {
        let is_running = || self.runs().iter().any(|run| run.table == table.id);
        if !is_running() {
            self.refresh().await?;
        }
        Ok(is_running())
    }

    fn is_replacing(&self, table: &Table) -> bool {
        self.tables.borrow().outdated.as_ref().is_some_and(|outdated| outdated.0 == table.id)
    }

    /// Gives up a rebuild that began too late for a purge to wait for it. It can never finish, and
    /// the rows that are read have lost nothing.
    pub(super) async fn drop_overtaken_rebuild(&self) -> Result<(), StoreError> {
        let building = self.tables.borrow().building.clone();
        let Some(run) = building.filter(|_| self.fold.needs_every_commit()) else { return Ok(()) };
        if let Some(failure) = run.processor.failure(Slices::ALL)
            && let reached = run.processor.lowest(Slices::ALL)
            && self.node.purges().await?.missed(&self.fold.selection, reached).is_some()
        {
            tracing::error!(%failure, "a rebuild is given up, and the present rows stay");
            self.node.store.rows.remove(run.table).await?;
        }
        Ok(())
    }
}
