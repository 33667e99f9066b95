//! Appends of either kind, with one statement for a whole group.

use foldhash::{HashSet, HashSetExt};

use super::error::{Execution, QueryError, column, number, only};
use super::sql::Params;
use super::{Postgres, bigint};
use crate::domain::{EntityKey, Position};
use crate::store::{Append, AtomicAppend, Commit, Head, Outcome};

const APPEND: &str = "
    select base, conflicts from {schema}.append_commits($1, $2, $3, $4, $5, $6, $7)
    where {settings}";

// `append_commits` stores every row that passes its check, and existing stores have no other
// function. So a first call takes the lock and checks the entities that are only read, with one
// impossible head for each append so that nothing is stored. An append that conflicts more than
// once there has a head that moved, and gets impossible heads in the second call too.
const CHECK_AND_APPEND: &str = "
    with checked as materialized (
        select array(
            select append from unnest(conflicts) append group by 1 having count(*) > 1
        ) moved
        from {schema}.append_commits($8, $9, $10, $11, null, null, null)
    )
    select base, conflicts from checked, {schema}.append_commits($1, $2, $3, array(
        select case when head is not null and append = any (moved) then -1 else head end
        from unnest($1::integer[], $4::bigint[]) with ordinality new (append, head, n) order by n
    ), $5, $6, $7)
    where {settings}";

/// A position at which no entity is.
const IMPOSSIBLE: i64 = -1;

/// What an [`Append`] and an [`AtomicAppend`] have in common.
pub(super) trait AppendParts: Sync {
    fn heads(&self) -> impl Iterator<Item = (&EntityKey, Head)>;
    /// Each with the index of its entity among the heads.
    fn commits(&self) -> impl ExactSizeIterator<Item = (usize, &Commit)>;
}

impl AppendParts for Append {
    fn heads(&self) -> impl Iterator<Item = (&EntityKey, Head)> {
        std::iter::once((&self.entity, self.expected))
    }

    fn commits(&self) -> impl ExactSizeIterator<Item = (usize, &Commit)> {
        self.commits.iter().map(|commit| (0, commit))
    }
}

impl AppendParts for AtomicAppend {
    fn heads(&self) -> impl Iterator<Item = (&EntityKey, Head)> {
        self.expected.iter().map(|(entity, head)| (entity, *head))
    }

    fn commits(&self) -> impl ExactSizeIterator<Item = (usize, &Commit)> {
        self.commits.iter().map(|(entity, commit)| (*entity, commit))
    }
}

impl Postgres {
    pub(super) async fn append_group(&self, group: &[impl AppendParts]) -> Vec<Outcome> {
        if group.is_empty() {
            return Vec::new();
        }
        self.send_group(group).await.unwrap_or_else(|QueryError { error, execution }| {
            let outcome = match execution {
                Execution::Unsent | Execution::RolledBack(_) => Outcome::Refused(error),
                Execution::Unknown => Outcome::Unknown(error),
            };
            vec![outcome; group.len()]
        })
    }

    async fn send_group(&self, group: &[impl AppendParts]) -> Result<Vec<Outcome>, QueryError> {
        let mut columns = Columns { moving: HashSet::with_capacity(group.len()), ..<_>::default() };
        let offsets = Vec::from_iter(group.iter().map(|append| columns.push(append)));

        let Columns { written, versions, times, bodies, read, .. } = &columns;
        let params: Params = &[
            &written.appends,
            &written.aggregates,
            &written.ids,
            &written.expected,
            versions,
            times,
            bodies,
            &read.appends,
            &read.aggregates,
            &read.ids,
            &read.expected,
        ];
        let rows = match read.appends.is_empty() {
            true => self.appends.query(APPEND, &params[..7]).await?,
            false => self.appends.query(CHECK_AND_APPEND, params).await?,
        };
        let answer = only(&rows).and_then(|row| Ok((number(row, 0)?, column::<Vec<i32>>(row, 1)?)));
        let (base, conflicts) =
            answer.map_err(|error| QueryError { error, execution: Execution::Unknown })?;

        let mut last = None;
        let outcomes = group.iter().zip(offsets).map(|(append, offset)| match offset {
            Some(offset) if !conflicts.contains(&offset) => {
                let first = base + u64::from(offset.unsigned_abs()) + 1;
                let positions = (first..).take(append.commits().len()).map(Position::new);
                let positions: Vec<_> = positions.collect();
                last = positions.last().map(|&position| (position, append));
                Outcome::Committed(positions)
            }
            _ => Outcome::Conflict,
        });
        let outcomes = outcomes.collect();
        if let Some((position, append)) = last
            && let Some((entity, commit)) = append.commits().last()
            && let Some((entity, _)) = append.heads().nth(entity)
        {
            self.appends.witness().saw(position, commit.time().as_micros(), || entity.clone());
            self.signals.appended(position);
        }
        Ok(outcomes)
    }
}

/// The arguments of `append_commits`.
#[derive(Default)]
struct Columns<'a> {
    /// A row for each commit. An entity's first in an append has its head.
    written: Checks<'a>,
    versions: Vec<i64>,
    times: Vec<i64>,
    bodies: Vec<Vec<u8>>,
    /// The entities that have no commit in their append.
    read: Checks<'a>,
    /// The heads that the appends so far move, if they are stored.
    moving: HashSet<(&'a EntityKey, Position)>,
    /// The entities of the append that is being added.
    entities: Vec<AppendedEntity<'a>>,
}

struct AppendedEntity<'a> {
    key: &'a EntityKey,
    version: u64,
    /// Its head's position, until a row carries it.
    unchecked: Option<Position>,
}

impl<'a> Columns<'a> {
    /// Adds an append, and gives its number: the count of commits before it.
    ///
    /// The server checks all appends against the journal as it was before any of them. So one that
    /// expects a head which an earlier one moves is left out, and conflicts.
    fn push(&mut self, append: &'a impl AppendParts) -> Option<i32> {
        if append.heads().any(|(key, head)| self.moving.contains(&(key, head.position))) {
            return None;
        }
        // The driver refuses to send a longer array.
        let offset = i32::try_from(self.bodies.len()).unwrap_or(i32::MAX);
        self.entities.clear();
        self.entities.extend(append.heads().map(|(key, head)| AppendedEntity {
            key,
            version: head.version,
            unchecked: Some(head.position),
        }));
        for (entity, commit) in append.commits() {
            let entity = &mut self.entities[entity];
            entity.version += commit.event_count();
            let expected = entity.unchecked.take();
            self.moving.extend(expected.map(|position| (entity.key, position)));
            self.written.push(offset, entity.key, expected.map(|position| bigint(position.get())));
            self.versions.push(bigint(entity.version));
            self.times.push(commit.time().as_micros());
            let mut body = Vec::with_capacity(commit.size());
            commit.encode(&mut body);
            self.bodies.push(body);
        }
        for entity in &self.entities {
            let Some(position) = entity.unchecked else { continue };
            if self.read.appends.last() != Some(&offset) {
                self.read.push(offset, entity.key, Some(IMPOSSIBLE));
            }
            self.read.push(offset, entity.key, Some(bigint(position.get())));
        }
        Some(offset)
    }
}

#[derive(Default)]
struct Checks<'a> {
    appends: Vec<i32>,
    aggregates: Vec<&'a [u8]>,
    ids: Vec<&'a [u8]>,
    expected: Vec<Option<i64>>,
}

impl<'a> Checks<'a> {
    fn push(&mut self, append: i32, entity: &'a EntityKey, expected: Option<i64>) {
        self.appends.push(append);
        self.aggregates.push(entity.aggregate().as_bytes());
        self.ids.push(entity.id().as_bytes());
        self.expected.push(expected);
    }
}
