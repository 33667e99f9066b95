//! Which parts of a stored event a selection wants.
//!
//! A stored event is one part, unless upcasters drop it or split it. Versions, checkpoints, dead
//! letters and deliveries' ids all count stored events, so a split moves none of them.

use smallvec::{SmallVec, smallvec};

use super::retag::Retagger;
use super::{Entry, Node, Selection};
use crate::base::Error;
use crate::domain::Invalid;

pub(crate) type PartIndexes = SmallVec<[usize; 2]>;

impl Selection {
    /// The wanted parts of the event with this index, in a commit of a wanted aggregate.
    ///
    /// A tag that some parts have as a fixed one selects those. Any other tag of the stored event,
    /// such as a computed one, selects them all.
    pub fn parts(&self, entry: &Entry, index: usize) -> Result<PartIndexes, Invalid> {
        if !self.selects(entry, index)? {
            return Ok(PartIndexes::new());
        }
        let Some(schema) = self.schema(entry) else { return Ok(smallvec![0]) };
        let kinds = (schema.kinds_of)(entry, index)?;
        let selects_all = |tag: &str| {
            self.tags.iter().any(|wanted| wanted == tag)
                && !kinds.iter().any(|kind| kind.tags.contains(&tag))
        };
        let takes_all = kinds.len() == 1
            || self.takes_every_event()
            || match entry.fresh_tags.get().filter(|_| self.retag_schema(entry).is_some()) {
                Some(fresh) => fresh[index].iter().any(|tag| selects_all(tag)),
                None => entry.stored.commit.events[index].tags.iter().any(|tag| selects_all(tag)),
            };
        Ok((0..kinds.len()).filter(|&part| takes_all || self.picks(kinds[part])).collect())
    }

    /// The wanted parts of an event that has been split, or `None` if it has not. The commit need
    /// not come from a feed, so it may lack today's tags.
    pub async fn parts_if_split(
        &self,
        node: &Node,
        entry: &Entry,
        index: usize,
    ) -> Result<Option<PartIndexes>, Error> {
        let Some(schema) = self.schema(entry) else { return Ok(None) };
        if (schema.kinds_of)(entry, index)?.len() <= 1 {
            return Ok(None);
        }
        if self.awaits_replay(entry) {
            Box::pin(Retagger::new().retag(node, self, entry)).await?;
        }
        Ok(Some(self.parts(entry, index)?))
    }
}
