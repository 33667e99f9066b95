//! Commits of several entities that are stored together or not at all.

use super::{Append, Commit, Head, StoreError, StoreErrorKind, Stored};
use crate::domain::{EntityKey, Position, limits};

/// Commits of several entities, to be stored together or not at all, and only if each of those
/// entities is still at its head. It holds one transaction, or several that depend on each other.
///
/// Its first commit's id identifies it. It has at least one commit, and keeps within
/// [`MOST_PARTS`](Self::MOST_PARTS) and [`MOST_BYTES`](Self::MOST_BYTES). Each commit keeps within
/// [`limits::COMMIT`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct AtomicAppend {
    /// Each entity once, with the head on which the commits were decided. One that was only read
    /// has no commit, and its head must be checked all the same.
    pub expected: Vec<(EntityKey, Head)>,
    /// The commits in order, each with the index of its entity in `expected`.
    pub commits: Vec<(usize, Commit)>,
}

impl AtomicAppend {
    /// The most commits, and entities without one, taken together. It fits an atomic batch of NATS.
    pub const MOST_PARTS: usize = 1000;
    /// The most bytes in all its commits.
    pub const MOST_BYTES: usize = 2 * limits::COMMIT;

    /// The entities' versions after each commit, in the order of the commits.
    pub fn versions(&self) -> impl Iterator<Item = u64> {
        let mut versions = Vec::from_iter(self.expected.iter().map(|(_, head)| head.version));
        self.commits.iter().map(move |(entity, commit)| {
            versions[*entity] += commit.event_count();
            versions[*entity]
        })
    }

    pub(crate) fn unsupported() -> StoreError {
        StoreErrorKind::Unusable.because(
            "this store has no transactions: its journal must implement `append_atomic`, and say \
             so in its `capabilities`",
        )
    }

    pub(crate) fn size(&self) -> usize {
        self.commits.iter().map(|(_, commit)| commit.size()).sum()
    }

    /// Its commits as the journal has them, once they are stored at `positions`.
    pub(crate) fn into_stored(self, positions: Vec<Position>) -> impl Iterator<Item = Stored> {
        let Self { mut expected, commits } = self;
        commits.into_iter().zip(positions).map(move |((entity, commit), position)| {
            let (entity, head) = &mut expected[entity];
            head.version += commit.event_count();
            Stored::new(entity.clone(), position, head.version, commit)
        })
    }
}

/// An ordinary append is one of a single entity, so that both kinds can share a group. It may then
/// have up to [`Append::MOST_COMMITS`] commits.
impl From<Append> for AtomicAppend {
    fn from(Append { entity, expected, commits }: Append) -> Self {
        let commits = commits.into_iter().map(|commit| (0, commit)).collect();
        Self { expected: vec![(entity, expected)], commits }
    }
}
