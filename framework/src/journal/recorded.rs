//! A commit as subscribers and read models see it.

use std::fmt;
use std::sync::Arc;

use super::{Entry, Selection};
use crate::domain::{
    CommitId, EntityKey, Evolve, Fact, Invalid, Metadata, Position, Timestamp, TransactionPart,
};

/// A commit in the journal: all that one command stored. Clones are cheap.
#[derive(Clone)]
pub struct Recorded {
    entry: Arc<Entry>,
    selection: Arc<Selection>,
}

impl Recorded {
    /// The commit, if `selection` wants it.
    pub(crate) fn select(entry: Arc<Entry>, selection: &Arc<Selection>) -> Option<Self> {
        selection.selects_commit(&entry).then(|| Self { entry, selection: selection.clone() })
    }

    /// Its identity.
    pub fn id(&self) -> CommitId {
        self.entry.stored.commit.id
    }

    /// The transaction that stored it, if one did. A transaction's commits come one after another.
    pub fn transaction(&self) -> Option<TransactionPart> {
        self.id().transaction()
    }

    /// Its place in the journal.
    pub fn position(&self) -> Position {
        self.entry.position()
    }

    /// The entity that stored it.
    pub fn entity(&self) -> &EntityKey {
        &self.entry.stored.entity
    }

    /// The entity's version after it.
    pub fn version(&self) -> u64 {
        self.entry.stored.version
    }

    /// When its command was decided, by the app's clock. Its facts have another time if the command
    /// was [given one](crate::Sending::happened_at).
    pub fn time(&self) -> Timestamp {
        self.entry.stored.commit.time
    }

    /// Its command's metadata.
    pub fn metadata(&self) -> &Metadata {
        self.entry.stored.commit.metadata()
    }

    /// Whether it [closes](crate::Effect::close) its entity. Such a commit is given whatever tags
    /// were asked for.
    pub fn closes(&self) -> bool {
        self.entry.stored.commit.closes()
    }

    /// Whether it is all that stays of a [purged](crate::App::purge) entity. It has no facts, and
    /// is given whatever tags were asked for.
    pub fn is_tombstone(&self) -> bool {
        self.entry.stored.commit.is_tombstone()
    }

    /// Those of its events that were asked for; none if it is a commit of another aggregate.
    pub fn facts<A: Evolve>(&self) -> Result<Vec<Fact<'_, A>>, Invalid> {
        if self.entry.aggregate() != A::NAME {
            return Ok(Vec::new());
        }
        self.selection.facts(&self.entry)
    }
}

impl fmt::Debug for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let events = self.entry.stored.commit.events.iter().map(|event| &event.name);
        f.debug_struct("Recorded")
            .field("position", &self.position())
            .field("entity", self.entity())
            .field("version", &self.version())
            .field("events", &events.collect::<Vec<_>>())
            .finish()
    }
}
