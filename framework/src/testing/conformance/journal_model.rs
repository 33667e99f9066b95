//! A model of the journal, to which the kit writes all that it writes to the real one.

use std::collections::HashMap;

use super::{Healthy, TOO_MANY_BYTES, noise};
use crate::domain::{Codec, CommitId, EntityKey, Position, Timestamp};
use crate::store::{
    Append, AtomicAppend, Commit, EventRecord, Head, Load, Loaded, Outcome, Store, Stored,
};

/// A commit of `events` events with `bytes` bytes each.
pub(super) fn commit(events: usize, bytes: usize) -> Commit {
    let event = |_| EventRecord {
        name: "Happened".into(),
        revision: 1,
        codec: Codec::default(),
        flags: 0,
        tags: vec!["tag".into()],
        payload: noise(fastrand::u64(..), bytes),
    };
    Commit {
        id: CommitId { node: fastrand::u64(..), serial: fastrand::u64(..1 << 63) },
        time: Timestamp::from_micros(1_700_000_000_000_000),
        tags_revision: 1,
        events: (0..events).map(event).collect(),
        timers: Vec::new(),
        keyed: None,
        metadata: None,
    }
}

pub(super) fn small(commits: usize) -> Vec<Commit> {
    (0..commits).map(|_| commit(1, 8)).collect()
}

/// An append of one new commit with one event, for a store's own tests of its failures.
pub fn sample_append(entity: &EntityKey, expected: Head) -> Append {
    Append { entity: entity.clone(), expected, commits: small(1) }
}

pub(super) fn tombstone() -> Commit {
    let Commit { id, time, .. } = commit(0, 0);
    Commit::tombstone(id, time)
}

/// An append of a tombstone, after which the entity can be [purged](crate::store::Journal::purge).
pub fn sample_tombstone(entity: &EntityKey, expected: Head) -> Append {
    Append { entity: entity.clone(), expected, commits: vec![tombstone()] }
}

/// What a journal must hold, given the outcomes that it reported.
#[derive(Default)]
pub(super) struct JournalModel {
    /// In order of position.
    pub commits: Vec<Stored>,
    heads: HashMap<EntityKey, Head>,
    /// The positions of each atomic append.
    runs: Vec<Vec<Position>>,
}

impl JournalModel {
    pub fn end(&self) -> Position {
        self.commits.last().map_or(Position::START, |stored| stored.position)
    }

    /// An append that follows all that `entity` has so far.
    pub fn next(&self, entity: &EntityKey, commits: Vec<Commit>) -> Append {
        let expected = self.heads.get(entity).copied().unwrap_or_default();
        Append { entity: entity.clone(), expected, commits }
    }

    /// Appends the group, and tells for each append whether it was stored or in conflict.
    pub async fn attempt(&mut self, store: &Store, group: &[Append]) -> Vec<bool> {
        let outcomes = store.journal.append(group).await;
        self.note(group, outcomes)
    }

    /// Appends a group that has no reason to conflict.
    pub async fn write(&mut self, store: &Store, group: &[Append]) {
        let stored = self.attempt(store, group).await;
        assert!(!stored.contains(&false), "an append on its entity's head must be stored");
    }

    pub async fn add(&mut self, store: &Store, entity: &EntityKey, commits: Vec<Commit>) {
        self.write(store, &[self.next(entity, commits)]).await;
    }

    pub fn entities(&self) -> impl Iterator<Item = &EntityKey> {
        self.heads.keys()
    }

    /// Gives each entity a tombstone, and says where they are.
    pub async fn add_tombstones(
        &mut self,
        store: &Store,
        entities: &[EntityKey],
    ) -> Vec<(EntityKey, Position)> {
        let group: Vec<_> = entities.iter().map(|to| self.next(to, vec![tombstone()])).collect();
        self.write(store, &group).await;
        entities.iter().map(|entity| (entity.clone(), self.heads[entity].position)).collect()
    }

    pub async fn purge(&mut self, store: &Store, tombstones: &[(EntityKey, Position)]) {
        store.journal.purge(tombstones).await.answered();
        let below: HashMap<_, _> = tombstones.iter().cloned().collect();
        self.commits.retain(|stored| below.get(&stored.entity) <= Some(&stored.position));
        let commits = &self.commits;
        let is_left = |at: &Position| commits.binary_search_by_key(at, |it| it.position).is_ok();
        self.runs.retain_mut(|run| {
            run.retain(is_left);
            !run.is_empty()
        });
    }

    /// An atomic append on these entities' heads, with a small commit for each of their `indexes`.
    pub fn next_atomic(&self, entities: &[&EntityKey], indexes: &[usize]) -> AtomicAppend {
        let head = |entity| self.heads.get(entity).copied().unwrap_or_default();
        AtomicAppend {
            expected: entities.iter().map(|&entity| (entity.clone(), head(entity))).collect(),
            commits: indexes.iter().copied().zip(small(indexes.len())).collect(),
        }
    }

    pub async fn attempt_atomic(&mut self, store: &Store, group: &[AtomicAppend]) -> Vec<bool> {
        let outcomes = store.journal.append_atomic(group).await;
        self.note_atomic(group, outcomes)
    }

    pub async fn write_atomic(&mut self, store: &Store, group: &[AtomicAppend]) {
        let stored = self.attempt_atomic(store, group).await;
        assert!(!stored.contains(&false), "an append on its entities' heads must be stored");
    }

    pub fn note_atomic(&mut self, group: &[AtomicAppend], outcomes: Vec<Outcome>) -> Vec<bool> {
        self.runs.extend(outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Committed(positions) if !positions.is_empty() => Some(positions.clone()),
            _ => None,
        }));
        self.note(group, outcomes)
    }

    /// Takes in the outcomes of appends that all began after those noted before had ended.
    pub fn note<A>(&mut self, group: &[A], outcomes: Vec<Outcome>) -> Vec<bool>
    where
        A: Clone + Into<AtomicAppend>,
    {
        assert_eq!(outcomes.len(), group.len(), "each append must get one outcome");
        let end = self.end();
        let note = |(append, outcome): (&A, Outcome)| match outcome {
            Outcome::Committed(positions) => {
                let append: AtomicAppend = append.clone().into();
                let count = append.commits.len();
                assert_eq!(positions.len(), count, "each commit must get a position");
                assert!(positions.is_sorted(), "an append's commits must keep their order");
                assert!(positions.first() > Some(&end), "a new commit must lie above all others");
                for stored in append.into_stored(positions) {
                    let Stored { entity, position, version, .. } = &stored;
                    assert!(i64::try_from(position.get()).is_ok(), "a position must fit an i64");
                    self.heads.insert(entity.clone(), Head::new(*version, *position));
                    self.commits.push(stored);
                }
                true
            }
            Outcome::Conflict => false,
            failed => panic!("a healthy store must settle a valid append, but said {failed:?}"),
        };
        let stored = group.iter().zip(outcomes).map(note).collect();
        self.settle();
        stored
    }

    /// Adds what another writer stored, to other entities.
    pub fn absorb(&mut self, other: Self) {
        self.commits.extend(other.commits);
        self.heads.extend(other.heads);
        self.runs.extend(other.runs);
        self.settle();
    }

    fn settle(&mut self) {
        self.commits.sort_by_key(|stored| stored.position);
        let distinct = self.commits.is_sorted_by(|a, b| a.position < b.position);
        assert!(distinct, "no two commits may share a position");
        for run in &self.runs {
            let from_its_first = self.above(run[0].before()).map(|stored| &stored.position);
            let is_unbroken = from_its_first.take(run.len()).eq(run);
            assert!(is_unbroken, "no other commit may come between those of an atomic append");
        }
    }

    /// Compares the end, the whole journal, and each entity's head and history.
    pub async fn verify(&self, store: &Store) {
        let end = store.journal.end().await.answered();
        assert_eq!(end, self.end(), "`end` must be the position of the last commit");
        self.verify_read(store, Position::START, &[], 1000).await;
        for (entity, head) in &self.heads {
            let found = store.journal.head(entity).await.answered();
            assert_eq!(found, *head, "`head` must be where the history of {entity} ends");
            self.verify_history(store, entity, Position::START).await;
        }
    }

    /// Checks where `seek` stops, and gives that position.
    pub async fn verify_seek(&self, store: &Store, time: Timestamp) -> Position {
        let after = store.journal.seek(time).await.answered();
        assert!(after <= self.end(), "`seek` must not pass commits that are yet to come");
        let next = self.commits.iter().find(|stored| stored.position > after);
        let due = self.commits.iter().find(|stored| stored.commit.time() >= time);
        assert_eq!(
            next.map(|stored| stored.position),
            due.map(|stored| stored.position),
            "`seek` must stop just before the first commit at or after {time}"
        );
        after
    }

    /// Pages to the end, and compares what came.
    pub async fn verify_read(&self, store: &Store, from: Position, of: &[String], limit: usize) {
        let (mut found, mut after) = (Vec::new(), from);
        loop {
            let page = store.journal.read(after, of, limit).await.answered();
            assert!(page.commits.len() <= limit, "`read` must keep to its limit");
            assert_modest("read", &page.commits);
            let reached = page.commits.last().map_or(after, |stored| stored.position);
            assert!(page.through >= reached, "a page must reach through its own commits");
            found.extend(page.commits);
            if page.through == after {
                break;
            }
            after = page.through;
        }
        assert!(after >= self.end(), "`through` may stand still only at the journal's end");
        let asked = |name: &str| of.is_empty() || of.iter().any(|asked| asked == name);
        let due = self.above(from).filter(|stored| asked(stored.entity.aggregate()));
        assert_same(&found, due, &format!("`read` of {of:?} after {from}, {limit} at a time"));
    }

    /// Pages to the end, and compares what came.
    pub async fn verify_history(&self, store: &Store, entity: &EntityKey, from: Position) {
        let (mut found, mut after) = (Vec::new(), from);
        loop {
            let page = store.journal.history(entity, after).await.answered();
            assert_modest("history", &page);
            let Some(last) = page.last() else { break };
            assert!(last.position > after, "`history` must give only commits above `after`");
            after = last.position;
            found.extend(page);
        }
        let due = self.above(from).filter(|stored| stored.entity == *entity);
        assert_same(&found, due, &format!("`history` of {entity} after {from}"));
    }

    /// Loads a group, and compares each head and as many commits as came.
    pub async fn verify_load(&self, store: &Store, group: &[Load]) {
        let answers = store.journal.load(group).await;
        assert_eq!(answers.len(), group.len(), "`load` must give one result for each request");
        let mut all = Vec::new();
        for (load, answer) in group.iter().zip(answers) {
            let (Load { entity, after, .. }, Loaded { head, commits }) = (load, answer.answered());
            let due = self.heads.get(entity).copied().unwrap_or_default();
            assert_eq!(head, due, "`load` must give the head of {entity}");
            let is_wanted = commits.is_empty() || load.wants_commits(head);
            assert!(is_wanted, "`load` must give no commits that are not wanted: {load:?}");
            let due = self.above(*after).filter(|stored| stored.entity == *entity);
            let what = format!("`load` of {entity} after {after}");
            assert_same(&commits, due.take(commits.len()), &what);
            assert_modest("load", &commits);
            all.extend(commits);
        }
        if store.journal.capabilities().grouped_loads {
            assert_modest("load", &all);
        }
    }

    fn above(&self, position: Position) -> impl Iterator<Item = &Stored> {
        self.commits.iter().filter(move |stored| stored.position > position)
    }
}

fn assert_modest(call: &str, page: &[Stored]) {
    let bytes: usize = page.iter().map(|stored| stored.commit.size()).sum();
    assert!(
        bytes < TOO_MANY_BYTES,
        "`{call}` must stop at a few megabytes, but gave {bytes} bytes"
    );
}

pub(super) fn assert_same<'a>(found: &[Stored], due: impl Iterator<Item = &'a Stored>, what: &str) {
    let due: Vec<_> = due.collect();
    let outline = |stored: &Stored| (stored.entity.clone(), stored.position, stored.version);
    for index in 0..found.len().max(due.len()) {
        let (found, due) = (found.get(index), due.get(index).copied());
        assert_eq!(found.map(outline), due.map(outline), "{what} must give each commit, in order");
        assert!(found == due, "{what} must give commits as they were appended");
    }
}
