//! Whether a view has work left, for those who wait until the app has settled.

use super::Core;
use super::tables::{Create, ViewTables, shares_rows};
use crate::base::Error;
use crate::domain::Position;

impl Core {
    /// Describes it if it is being rebuilt, or has not confirmed all through `end`.
    pub async fn unfinished_work(&self, end: Position) -> Result<Option<String>, Error> {
        // Another node may have begun a rebuild, and one that is done need not wait for the upkeep.
        if shares_rows(&self.node) || self.tables.borrow().building.is_some() {
            self.reconcile(Create::Never).await?;
        }
        let (ViewTables { serving, building, .. }, name) =
            (self.tables.borrow().clone(), self.name());
        match (building, serving) {
            // The rows that it replaces do not matter: they may be the ones that have halted.
            (Some(run), _) => {
                let title = format!("the rebuild of the view {name}");
                Ok(run.processor.unfinished_work(&title, end).await?.or(Some(title)))
            }
            (None, Some(run)) => {
                run.processor.unfinished_work(&format!("the view {name}"), end).await
            }
            (None, None) => Ok(None),
        }
    }
}
