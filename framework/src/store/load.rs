//! What an entity asks of the journal when it is loaded, and the answer.

use super::{Head, Stored};
use crate::domain::{EntityKey, Position};

/// A request for an entity's head, and for its commits above a position.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Load {
    /// The entity to load.
    pub entity: EntityKey,
    /// The caller has the commits up to here.
    pub after: Position,
    /// Commits are wanted only if the entity's version is below this. With a longer history, the
    /// caller looks for a snapshot first.
    pub below_version: u64,
}

impl Load {
    /// A request for `entity`.
    pub fn new(entity: EntityKey, after: Position, below_version: u64) -> Self {
        Self { entity, after, below_version }
    }

    /// Whether the caller has a use for commits, if the entity's history ends at `head`.
    pub fn wants_commits(&self, head: Head) -> bool {
        head.position > self.after && head.version < self.below_version
    }
}

/// The answer to a [`Load`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// Where the entity's history ended at some time during the call.
    pub head: Head,
    /// Its next commits, in order and with none left out between them. They may stop short of the
    /// head, or be none at all: the caller reads the rest with [`history`](super::Journal::history).
    pub commits: Vec<Stored>,
}

impl Loaded {
    /// An entity's head, and its next commits.
    pub fn new(head: Head, commits: Vec<Stored>) -> Self {
        Self { head, commits }
    }
}
