//! What a whole store must satisfy, checked on its marks and then on its commits in order.
//!
//! It is no stricter than the runtime, or a sound store could be exported and never imported.
//!
//! A purge takes commits out of histories and transactions, and the tombstone that explains this
//! comes later. So a gap is only noted where it is met, and is a flaw if it is still open at the end.

use std::collections::BTreeSet;
use std::error::Error;

use foldhash::{HashMap, HashSet};

use super::format::Counts;
use super::marks::{Discarded, ExportedDeadLetter, Mark};
use crate::domain::limits::{self, check_name};
use crate::domain::{EntityKey, Invalid, Position, TransactionPart};
use crate::store::mark::PURGES;
use crate::store::{Head, Stored};

/// The bytes in a mark's name and in its value that every store accepts.
const MARK: (usize, usize) = (512, 16 * 1024);

type AuditError = Box<dyn Error>;

/// What is missing, and the place that the caller gave for the commit at which that showed.
type HistoryGap = (u64, String);

#[derive(Default)]
pub struct Audit {
    pub counts: Counts,
    pub heads: HashMap<EntityKey, Head>,
    /// The entities that end in a tombstone.
    pub purged: HashSet<EntityKey>,
    last_tombstone: Position,
    /// The first gap in the versions of each entity that has no tombstone so far.
    version_gaps: HashMap<EntityKey, HistoryGap>,
    /// The first gap in a transaction since the last tombstone. Nothing says whose commit is
    /// missing, so any later tombstone explains it.
    transaction_gap: Option<HistoryGap>,
    end: Position,
    /// The last commit, if more of its transaction must follow.
    unfinished: Option<TransactionPart>,
    names: BTreeSet<String>,
    /// The positions at which marks expect a commit that has not come.
    awaited: BTreeSet<Position>,
}

impl Audit {
    pub fn mark(&mut self, mark: &Mark) -> Result<(), AuditError> {
        if self.counts.commits > 0 && mark.name() != PURGES {
            return Err("it must come before the first commit".into());
        }
        mark.check()?;
        match mark {
            Mark::Bookmark(it) => limits::check_text("a bookmark's name", &it.name, limits::ID)?,
            Mark::Handler(it) => check_name("a handler's name", &it.name)?,
            Mark::DeadLetter(ExportedDeadLetter { handler, key, position, .. })
            | Mark::Discarded(Discarded { handler, key, position, .. }) => {
                check_name("a handler's name", handler)?;
                limits::check("a handler's key", key.len(), limits::ID)?;
                self.awaited.insert(position.0);
            }
            Mark::Other(_) => {}
        }
        let name = mark.name();
        limits::check("a mark's name", name.len(), MARK.0)?;
        // Another store's positions may take more bytes.
        let longest = mark.value(|position| Position::new(position.get() | 1 << 62));
        limits::check("a mark", longest.len(), MARK.1)?;
        self.counts.marks += 1;
        match self.names.replace(name) {
            Some(name) => Err(format!("{name:?} is there twice").into()),
            None => Ok(()),
        }
    }

    /// Takes the next commit. Its `place` comes back if it [shows a gap](Self::first_gap).
    pub fn commit(&mut self, stored: &Stored, place: u64) -> Result<(), AuditError> {
        let Stored { entity, position, version, commit } = stored;
        if *position <= self.end {
            return Err(format!("its position {position} is not above {}", self.end).into());
        }
        check_limits(stored)?;
        if self.purged.contains(entity) {
            return Err(format!("{entity} has been purged, so it can have no more commits").into());
        }
        self.continue_transaction(commit.id.transaction(), place);
        let head = self.heads.entry(entity.clone()).or_default();
        let (before, events) = (head.version, commit.event_count());
        let due = before.saturating_add(events);
        if *version != due {
            let flaw = format!(
                "{entity} is at version {before}, so {events} more events cannot bring it to \
                 {version}: a commit is missing or repeated"
            );
            if *version < due {
                return Err(flaw.into());
            }
            self.version_gaps.entry(entity.clone()).or_insert((place, flaw));
        }
        if commit.is_tombstone() {
            self.version_gaps.remove(entity);
            self.purged.insert(entity.clone());
            (self.transaction_gap, self.last_tombstone) = (None, *position);
        }
        (*head, self.end) = (Head::new(*version, *position), *position);
        self.awaited.remove(position);
        self.counts.add(commit);
        Ok(())
    }

    fn continue_transaction(&mut self, part: Option<TransactionPart>, place: u64) {
        let flaw = match (self.unfinished, part) {
            (Some(last), Some(part)) if (part.id, part.index) == (last.id, last.index + 1) => None,
            (Some(_), _) => self.ends_whole().err().map(|flaw| flaw.to_string()),
            (None, Some(TransactionPart { id, index: 1.., .. })) => {
                Some(format!("the transaction {id} lacks its first commit"))
            }
            (None, _) => None,
        };
        self.transaction_gap = self.transaction_gap.take().or(flaw.map(|flaw| (place, flaw)));
        self.unfinished = part.filter(|part| part.remaining() > 0);
    }

    /// The first gap that no purge explains, once all commits have been seen.
    pub fn first_gap(&self) -> Option<&HistoryGap> {
        self.transaction_gap.iter().chain(self.version_gaps.values()).min_by_key(|gap| gap.0)
    }

    /// Checks that the commits so far end with no half transaction.
    pub fn ends_whole(&self) -> Result<(), AuditError> {
        let Some(TransactionPart { id, index, count }) = self.unfinished else { return Ok(()) };
        Err(format!("the transaction {id} lacks commit {} of its {count}", index + 2).into())
    }

    /// Checks a mark against the commits, once they have all been seen. A bookmark may be anywhere.
    pub fn placed(&self, mark: &Mark) -> Result<(), AuditError> {
        for position in mark.positions() {
            match mark {
                Mark::Handler(_) if position > self.end => {
                    return Err(format!("{position} is beyond the journal's end").into());
                }
                // A purge waits for dead letters, but not for what has been discarded.
                Mark::Discarded(_) if position < self.last_tombstone => {}
                Mark::DeadLetter(_) | Mark::Discarded(_) if self.awaited.contains(&position) => {
                    return Err(format!("there is no commit at {position}").into());
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub fn check_limits(Stored { entity, commit, .. }: &Stored) -> Result<(), Invalid> {
    check_name("an aggregate's name", entity.aggregate())?;
    limits::check_text("an entity's id", entity.id(), limits::ID)?;
    limits::check("the count of events", commit.events.len(), limits::EVENTS_PER_COMMIT)?;
    for event in &commit.events {
        limits::check("an event", event.payload.len(), limits::EVENT)?;
    }
    for timer in &commit.timers {
        limits::check_text("a timer's key", &timer.key, limits::ID)?;
    }
    if let Some(keyed) = &commit.keyed {
        limits::check_text("a command's key", &keyed.key, limits::COMMAND_KEY)?;
        keyed.origin.iter().try_for_each(|(name, _)| check_name("a handler's name", name))?;
    }
    limits::check("a commit", commit.size(), limits::COMMIT)
}
