//! The two kinds of append, and how one with an unknown outcome is settled.

use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;

use super::transactions::{has_any_moved, read_next};
use super::writer::{AppendResult, no_outcome};
use super::{Decoded, Entry, History, Node};
use crate::base::Backoff;
use crate::domain::{EntityKey, Position};
use crate::store::{Append, AtomicAppend, Commit, Outcome, StoreError, StoreErrorKind, Stored};

pub(super) type DecodedCommits = SmallVec<[Decoded; 1]>;
pub(super) type Entries = SmallVec<[Arc<Entry>; 2]>;

pub(crate) enum AnyAppend {
    Single(Append),
    Atomic(AtomicAppend),
}

impl From<Append> for AnyAppend {
    fn from(append: Append) -> Self {
        Self::Single(append)
    }
}

impl From<AtomicAppend> for AnyAppend {
    fn from(append: AtomicAppend) -> Self {
        Self::Atomic(append)
    }
}

impl AnyAppend {
    /// Its first commit, with that commit's entity and the position after which it would lie.
    fn first(&self) -> (&Commit, &EntityKey, Position) {
        match self {
            Self::Single(Append { entity, expected, commits }) => {
                (&commits[0], entity, expected.position)
            }
            Self::Atomic(AtomicAppend { expected, commits }) => {
                let (entity, head) = &expected[commits[0].0];
                (&commits[0].1, entity, head.position)
            }
        }
    }

    /// Whether it closes or purges an entity.
    pub(super) fn has_marker(&self) -> bool {
        match self {
            Self::Single(append) => append.commits.last().is_some_and(Commit::has_marker),
            Self::Atomic(append) => append.commits.iter().any(|(_, commit)| commit.has_marker()),
        }
    }

    fn commit(&self, index: usize) -> &Commit {
        match self {
            Self::Single(append) => &append.commits[index],
            Self::Atomic(append) => &append.commits[index].1,
        }
    }

    pub(super) fn first_entity(&self) -> &EntityKey {
        self.first().1
    }

    pub(super) fn into_entries(self, decoded: DecodedCommits, positions: Vec<Position>) -> Entries {
        let Append { entity, expected, commits } = match self {
            Self::Single(append) => append,
            Self::Atomic(append) => {
                let stored = append.into_stored(positions).zip(decoded);
                return stored.map(|(stored, decoded)| Entry::written(stored, decoded)).collect();
            }
        };
        let mut version = expected.version;
        let entry = |((commit, decoded), position): ((Commit, _), _)| {
            version += commit.event_count();
            Entry::written(Stored::new(entity.clone(), position, version, commit), decoded)
        };
        commits.into_iter().zip(decoded).zip(positions).map(entry).collect()
    }

    /// Resends it until it commits or conflicts. Nothing else settles it: an attempt that the
    /// store has not seen yet can still land for as long as no head has moved.
    pub(super) async fn settle(self, node: &Node, decoded: DecodedCommits) -> AppendResult {
        let (journal, mut backoff) = (&node.store.journal, Backoff::FOR_STORES);
        let entries = loop {
            let mut outcomes = match &self {
                Self::Single(append) => journal.append(slice::from_ref(append)).await,
                Self::Atomic(append) => journal.append_atomic(slice::from_ref(append)).await,
            };
            let error = match outcomes.pop().unwrap_or_else(no_outcome) {
                Outcome::Committed(positions) => break self.into_entries(decoded, positions),
                Outcome::Conflict => match self.look_for(node).await {
                    Ok(Some(AppendResult::Committed(found))) => break found,
                    Ok(Some(result)) => return result,
                    Ok(None) => None,
                    Err(error) => Some(error),
                },
                Outcome::Refused(error) | Outcome::Unknown(error) => Some(error),
            };
            if let Some(error) = error.filter(|error| !error.is_transient()) {
                return AppendResult::InDoubt(error);
            }
            backoff.wait().await;
        };
        // Later commits may be on the tail already, so these reach it by being followed.
        entries.iter().for_each(|entry| node.tail.raise_floor(entry.position()));
        AppendResult::Committed(entries)
    }

    /// After a conflict, the commit that stands where its first would tells who was stored. It
    /// gives `None` if the journal does not show that yet.
    async fn look_for(&self, node: &Node) -> Result<Option<AppendResult>, StoreError> {
        let ((first, entity, after), journal) = (self.first(), &*node.store.journal);
        // Heads come first: once one has moved, this append is either there or can never land.
        if let Self::Atomic(append) = self
            && !has_any_moved(journal, &append.expected).await?
        {
            return Ok(None);
        }
        let mut history = History::new(node, entity, after);
        let mut found = match (history.next().await?, self) {
            (Some(entry), _) if entry.stored.commit.id == first.id => Entries::from_iter([entry]),
            (Some(entry), _) if entry.stored.commit.is_tombstone() && !first.is_tombstone() => {
                return Err(purged_meanwhile());
            }
            (None, Self::Single(_)) => return Ok(None),
            _ => return Ok(Some(AppendResult::Conflict)),
        };
        let count = match self {
            Self::Single(Append { commits, .. }) => {
                while found.len() < commits.len()
                    && let Some(entry) = history.next().await?
                {
                    found.push(entry);
                }
                commits.len()
            }
            Self::Atomic(AtomicAppend { commits, .. }) => {
                let rest = read_next(journal, found[0].position(), commits.len() - 1).await?;
                found.extend(rest.into_iter().map(Entry::read));
                commits.len()
            }
        };
        if (0..found.len()).any(|at| found[at].stored.commit.id != self.commit(at).id) {
            return Err(purged_meanwhile());
        }
        Ok((found.len() == count).then_some(AppendResult::Committed(found)))
    }
}

fn purged_meanwhile() -> StoreError {
    StoreErrorKind::Unusable.because("an entity was purged before its append had been settled")
}
