//! A group of appends with its commits encoded, so that the log's thread has only to copy them.

use std::ops::Range;

use super::chunk::{RecordGroup, RecordLink};
use crate::domain::{EntityKey, Position, Timestamp};
use crate::store::embedded::derived::{Derived, HeadChanges, LogEnd, StoredHead};
use crate::store::{Append, AtomicAppend, Commit, Outcome, StoreErrorKind};

/// The appends' entities and commits lie one after another, in the order of the appends.
pub struct EncodedAppends {
    pub bytes: Vec<u8>,
    pub appends: Vec<AppendCounts>,
    /// Each with its expected position.
    pub entities: Vec<(EntityKey, Position)>,
    pub commits: Vec<EncodedCommit>,
}

/// How many entities and commits an append has.
pub struct AppendCounts {
    pub entities: usize,
    pub commits: usize,
}

pub struct EncodedCommit {
    /// Its entity's index among those of its append.
    pub entity: usize,
    pub bytes: Range<usize>,
    pub events: u64,
    pub time: Timestamp,
}

impl EncodedAppends {
    pub fn new(group: &[Append]) -> Self {
        let mut encoded = Self::with_capacity(group.len(), group.iter().map(Append::size).sum());
        for Append { entity, expected, commits } in group {
            encoded.appends.push(AppendCounts { entities: 1, commits: commits.len() });
            encoded.entities.push((entity.clone(), expected.position));
            commits.iter().for_each(|commit| encoded.push(0, commit));
        }
        encoded
    }

    pub fn atomic(group: &[AtomicAppend]) -> Self {
        let size = group.iter().map(AtomicAppend::size).sum();
        let mut encoded = Self::with_capacity(group.len(), size);
        for AtomicAppend { expected, commits } in group {
            encoded.appends.push(AppendCounts { entities: expected.len(), commits: commits.len() });
            let entities = expected.iter().map(|(entity, head)| (entity.clone(), head.position));
            encoded.entities.extend(entities);
            commits.iter().for_each(|(entity, commit)| encoded.push(*entity, commit));
        }
        encoded
    }

    /// Adds to `group` the appends that meet their condition.
    pub(super) fn place(
        self,
        derived: &Derived,
        group: &mut RecordGroup,
        heads: &mut HeadChanges,
        end: &mut LogEnd,
    ) -> Vec<Outcome> {
        let Self { bytes, appends, entities, commits } = self;
        let (mut entities, mut commits) = (entities.into_iter(), commits.into_iter());
        let mut members = Vec::<(EntityKey, Position)>::new();
        let (mut own_commits, mut found) = (Vec::new(), Vec::<StoredHead>::new());
        let place = |AppendCounts { entities: entity_count, commits: commit_count }| {
            members.clear();
            members.extend(entities.by_ref().take(entity_count));
            own_commits.clear();
            own_commits.extend(commits.by_ref().take(commit_count));
            found.clear();
            for (entity, expected) in &members {
                match heads.head(derived, entity) {
                    Ok(head) if head.position == *expected => found.push(head),
                    Ok(_) => return Outcome::Conflict,
                    Err(error) => return Outcome::Refused(error),
                }
            }
            if let Some(commit) = own_commits
                .iter()
                .find(|it: &&EncodedCommit| found[it.entity].purged_at().is_some())
            {
                let message = format_args!("{} has been purged", members[commit.entity].0);
                return Outcome::Refused(StoreErrorKind::Unusable.because(message));
            }
            let positions = own_commits.iter().map(|commit: &EncodedCommit| {
                let (entity, head) = (&members[commit.entity].0, &mut found[commit.entity]);
                let version = head.version + commit.events;
                let link = RecordLink { entity, version, previous: head.position };
                let record = group.push(&link, &bytes[commit.bytes.clone()]);
                heads.advance(entity, head, record, version);
                (end.position, end.time) = (head.position, end.time.max(commit.time));
                head.position
            });
            let outcome = Outcome::Committed(positions.collect());
            for ((entity, expected), head) in members.drain(..).zip(&found) {
                if head.position != expected {
                    heads.set(entity, *head);
                }
            }
            outcome
        };
        appends.into_iter().map(place).collect()
    }

    fn with_capacity(appends: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            appends: Vec::with_capacity(appends),
            entities: Vec::with_capacity(appends),
            commits: Vec::with_capacity(appends),
        }
    }

    fn push(&mut self, entity: usize, commit: &Commit) {
        let start = self.bytes.len();
        commit.encode(&mut self.bytes);
        let (bytes, events) = (start..self.bytes.len(), commit.event_count());
        self.commits.push(EncodedCommit { entity, bytes, events, time: commit.time });
    }
}
