//! What a store remembers of a read model, to tell whether its checkpoint is one of this journal's.
//!
//! The record moves before each batch is offered. It is backed up and restored with the journal, so
//! a checkpoint beyond it was reached on commits that this journal does not have.

use serde::{Deserialize, Serialize};

use crate::domain::Position;
use crate::journal::{Bookmarks, Criteria, Node};
use crate::processor::{Processor, SinkError};
use crate::store::mark::MODEL;
use crate::store::{StoreError, Swap, encode_record, read_mark};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fed {
    /// The end of the furthest batch that it has been offered.
    pub through: Position,
    /// What that position was before an import changed it, until the model has a new one.
    imported_from: Option<Position>,
    criteria: Criteria,
}

#[cfg(feature = "cli")]
impl Fed {
    /// The record in a store whose positions are `moved`.
    pub fn imported(self, moved: impl Fn(Position) -> Position) -> Self {
        let through = moved(self.through);
        let changed = (through != self.through).then_some(self.through);
        Self { through, imported_from: self.imported_from.or(changed), ..self }
    }
}

/// A read model's record, as it was last read or written.
pub(super) struct Provenance {
    mark: String,
    fed: Option<Fed>,
}

impl Provenance {
    pub async fn read(node: &Node, stored_name: &str) -> Result<Self, StoreError> {
        let mark = format!("{MODEL}{stored_name}");
        let fed = node.store.marks.get(&mark).await?.map(|it| read_mark(&mark, &it)).transpose()?;
        Ok(Self { mark, fed })
    }

    /// Why a checkpoint that was read before this record cannot be a position in this journal.
    pub fn objection(&self, checkpoint: Position, end: Position) -> Option<String> {
        const FOREIGN: &str =
            "so it comes from another store, or from before this one was restored";
        Some(match self.fed {
            _ if checkpoint == Position::START => return None,
            Some(Fed { imported_from: Some(from), through, .. }) if checkpoint == from => format!(
                "its checkpoint {checkpoint} is from before this store was imported, \
                and that commit is now at {through}"
            ),
            _ if checkpoint > end => {
                format!("its checkpoint {checkpoint} is beyond the journal's end, {FOREIGN}")
            }
            Some(Fed { imported_from: Some(_), through, .. }) if checkpoint != through => {
                format!("its checkpoint {checkpoint} is from before this store was imported")
            }
            Some(Fed { through, .. }) if checkpoint > through => format!(
                "its checkpoint is {checkpoint}, but this store has fed it only up to {through}, \
                {FOREIGN}"
            ),
            _ => return None,
        })
    }

    /// Accepts the checkpoint from which the model is to be fed, or says what to do about it.
    pub async fn admit(
        &mut self,
        processor: &Processor,
        checkpoint: Position,
    ) -> Result<(), SinkError> {
        let Processor { node, name, selection, .. } = processor;
        let end = node.store.journal.end().await?;
        let bookmark = Bookmarks::new(node.store.marks.clone()).get(name).await?;
        let is_vouched_for = checkpoint <= end && bookmark == Some(checkpoint);
        let mut objection = self.objection(checkpoint, end).filter(|_| !is_vouched_for);
        if let (None, Some(fed), false) = (&objection, &self.fed, is_vouched_for) {
            let difference = fed.criteria.first_difference(node, name, selection, checkpoint);
            objection = processor.unless_stopping(difference).await??.map(|position| {
                format!("it now selects the commit at {position} differently, and has passed it")
            });
        }
        let fed = |through| Fed { through, imported_from: None, criteria: selection.criteria() };
        let Some(objection) = objection else {
            return self.store(processor, fed(checkpoint)).await;
        };
        if self.fed.is_none() {
            self.store(processor, fed(Position::START)).await?;
        }
        Err(SinkError::Retry(format!(
            "{objection}: empty it and set its checkpoint to 0; or, if you know the right \
            checkpoint, store that in it and set the bookmark {name:?} to the same position"
        )))
    }

    /// Notes that the model is about to be offered the commits up to `through`.
    pub async fn offer(
        &mut self,
        processor: &Processor,
        through: Position,
    ) -> Result<(), SinkError> {
        let criteria = match &self.fed {
            Some(fed) => fed.criteria.clone(),
            None => processor.selection.criteria(),
        };
        self.store(processor, Fed { through, imported_from: None, criteria }).await
    }

    async fn store(&mut self, processor: &Processor, mut fed: Fed) -> Result<(), SinkError> {
        // A batch whose answer was lost may yet be applied, so the record does not go back.
        let offered = self.fed.as_ref().filter(|old| old.imported_from.is_none());
        fed.through = fed.through.max(offered.map_or(Position::START, |old| old.through));
        // A node of the first release would feed the model without moving the record.
        let new = (!processor.has_old_peers()).then_some(fed);
        if new != self.fed {
            let [seen, bytes] = [&self.fed, &new].map(|fed| fed.as_ref().map(encode_record));
            let marks = &processor.node.store.marks;
            if marks.swap(&self.mark, seen.as_deref(), bytes.as_deref()).await? == Swap::Stale {
                return Err(SinkError::Stale);
            }
            self.fed = new;
        }
        Ok(())
    }
}
