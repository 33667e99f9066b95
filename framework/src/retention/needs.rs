//! Everything that still needs an aggregate's commits, as it was at one moment.

use super::Purger;
use crate::base::{Error, PurgeBlocker};
use crate::domain::{EntityKey, Position};
use crate::handler::HandlerNeeds;
use crate::journal::{Bookmarks, Node};
use crate::view::table_needs;

/// The most blockers that an error or a status names.
pub(super) const MOST_BLOCKERS: usize = 100;

/// One serves for a whole batch of entities.
pub(super) struct Needs {
    /// Each needs the commits above its position.
    checkpoints: Vec<(PurgeBlocker, Position)>,
    handlers: HandlerNeeds,
    /// How far all tables of the aggregate have got in this node's rows, if it has any.
    pub rows_reached: Option<Position>,
}

impl Purger {
    /// What needs the aggregate's commits up to `through`.
    pub(super) async fn needs(&self, aggregate: &str, through: Position) -> Result<Needs, Error> {
        let node = &*self.node;
        let mut tables = self.reports.of_other_nodes(node, through).await?;
        let own = table_needs(node, &self.views).await?;
        let rows_reached =
            own.iter().filter(|it| it.has_aggregate(aggregate)).map(|it| it.after).min();
        tables.extend(own);
        tables.retain(|table| table.has_aggregate(aggregate));
        let mut handlers = HandlerNeeds::of(node, &self.handlers, aggregate).await?;
        let bookmarks = Bookmarks::new(node.store.marks.clone()).list().await?;

        let mut checkpoints = std::mem::take(&mut handlers.checkpoints);
        checkpoints.extend(tables.into_iter().map(|it| (PurgeBlocker::View(it.view), it.after)));
        checkpoints
            .extend(bookmarks.into_iter().map(|(name, at)| (PurgeBlocker::Bookmark(name), at)));
        checkpoints.retain(|(_, after)| *after < through);
        checkpoints.sort();
        checkpoints.dedup_by(|later, first| later.0 == first.0);
        Ok(Needs { checkpoints, handlers, rows_reached })
    }
}

impl Needs {
    /// What a purge of the entity must wait for, if the commit at `end` closed it.
    pub async fn blockers(
        &self,
        node: &Node,
        entity: &EntityKey,
        end: Position,
    ) -> Result<Vec<PurgeBlocker>, Error> {
        let behind = self.checkpoints.iter().filter(|(_, after)| *after < end);
        let mut blockers: Vec<_> = behind.take(MOST_BLOCKERS).map(|it| it.0.clone()).collect();
        // Dead letters take a read of the history, so they wait until they matter.
        if blockers.is_empty() {
            blockers = self.handlers.letters_needing(node, entity, end).await?;
            blockers.truncate(MOST_BLOCKERS);
        }
        Ok(blockers)
    }
}
