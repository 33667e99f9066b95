//! Reading records out of the log's chunks. Every call here blocks.

use super::chunk::{
    Chunk, FIRST_CHUNK, IS_PURGE, RecordLink, Stretch, damage_at, locate, position,
};
use super::database::LogDatabase;
use super::shared::LogShared;
use crate::domain::{EntityKey, Position, Timestamp, limits};
use crate::store::embedded::derived::{Derived, StoredHead};
use crate::store::framing::decode_record;
use crate::store::{Commit, Page, StoreError, Stored};

/// A page ends after about this many bytes of records, whether they were wanted or not.
const PAGE_BYTES: usize = 1024 * 1024;
/// A hole counts as this many, since it may have cost a read.
const HOLE_BYTES: usize = 256;

pub struct LogReader<'a> {
    db: &'a LogDatabase,
    chunk: Option<Chunk>,
    record: Vec<u8>,
}

/// A record whose commit is not decoded yet.
pub struct LogRecord<'a> {
    pub position: Position,
    pub link: RecordLink,
    pub size: usize,
    /// Where the next record is, or will be.
    pub next: Position,
    commit: &'a [u8],
}

/// What lies where a record once started.
pub enum LogItem<'a> {
    Commit(LogRecord<'a>),
    Purge {
        record: &'a [u8],
        next: Position,
    },
    /// Purged commits were here.
    Hole {
        next: Position,
    },
}

impl LogItem<'_> {
    pub fn next(&self) -> Position {
        match self {
            Self::Commit(LogRecord { next, .. })
            | Self::Purge { next, .. }
            | Self::Hole { next } => *next,
        }
    }
}

/// How far a copy got.
enum Copied {
    Until(Position),
    /// It met a hole, after which the next record is here.
    Hole(Position),
}

impl LogRecord<'_> {
    /// Whether a purge at or below `horizon` has removed it.
    pub fn is_purged(&self, derived: &Derived, horizon: Position) -> Result<bool, StoreError> {
        let head = derived.head(&self.link.entity)?;
        Ok(self.position < head.position && head.purged_at().is_some_and(|at| at <= horizon))
    }

    pub fn decode(mut self) -> Result<Stored, StoreError> {
        let commit = Commit::decode(&mut self.commit);
        let commit = commit.map_err(|error| damage_at(self.position, error))?;
        Ok(Stored::new(self.link.entity, self.position, self.link.version, commit))
    }
}

impl<'a> LogReader<'a> {
    pub fn new(db: &'a LogDatabase) -> Self {
        Self { db, chunk: None, record: Vec::new() }
    }

    fn load<'c>(
        db: &LogDatabase,
        held: &'c mut Option<Chunk>,
        number: u64,
    ) -> Result<&'c Chunk, StoreError> {
        let chunk = held.take().filter(|chunk| chunk.number == number);
        Ok(held.insert(chunk.map_or_else(|| db.chunk(number), Ok)?))
    }

    fn chunk(&mut self, number: u64) -> Result<&Chunk, StoreError> {
        Self::load(self.db, &mut self.chunk, number)
    }

    /// Replaces `self.record` by the `length` bytes at `from`.
    fn copy(&mut self, from: Position, length: usize) -> Result<Copied, StoreError> {
        let (mut number, mut offset) = locate(from);
        self.record.clear();
        while self.record.len() < length {
            let (rest, ends_chunk) = match Self::load(self.db, &mut self.chunk, number)?.at(offset)
            {
                Some(Stretch::Bytes(rest, ends_chunk)) => (rest, ends_chunk),
                Some(Stretch::Hole(Some(next))) => return Ok(Copied::Hole(position(number, next))),
                // A purge's record comes after all its holes, so there is a later one.
                Some(Stretch::Hole(None)) => {
                    return self.first_record_from(number + 1).map(Copied::Hole);
                }
                None => return Err(damage_at(from, "no record is there")),
            };
            let taken = rest.len().min(length - self.record.len());
            self.record.extend_from_slice(&rest[..taken]);
            (number, offset) = match taken == rest.len() && ends_chunk {
                true => (number + 1, 0),
                false => (number, offset + taken),
            };
        }
        Ok(Copied::Until(position(number, offset)))
    }

    /// A record is a hole if any part of it is, since its chunks may be rewritten one by one.
    pub fn item(&mut self, position: Position) -> Result<LogItem<'_>, StoreError> {
        let body = match self.copy(position, 4)? {
            Copied::Until(body) => body,
            Copied::Hole(next) => return Ok(LogItem::Hole { next }),
        };
        let length = self.record.first_chunk().map_or(0, |length| u32::from_le_bytes(*length));
        let size = (length & !IS_PURGE) as usize;
        if size > 2 * limits::COMMIT {
            return Err(damage_at(position, "the record is longer than any that is written"));
        }
        let next = match self.copy(body, size)? {
            Copied::Until(next) => next,
            Copied::Hole(next) => return Ok(LogItem::Hole { next }),
        };
        if length & IS_PURGE != 0 {
            return Ok(LogItem::Purge { record: &self.record, next });
        }
        let (link, commit) = decode_record(&self.record).map_err(|why| damage_at(position, why))?;
        Ok(LogItem::Commit(LogRecord { position, link, size, next, commit }))
    }

    /// The record to which an entity's chain leads, or nothing if there is a hole.
    pub fn record_of(
        &mut self,
        entity: &EntityKey,
        position: Position,
    ) -> Result<Option<LogRecord<'_>>, StoreError> {
        match self.item(position)? {
            LogItem::Hole { .. } => Ok(None),
            LogItem::Commit(record) if record.link.previous >= position => {
                Err(damage_at(position, "the record points forward"))
            }
            LogItem::Commit(record) if record.link.entity == *entity => Ok(Some(record)),
            _ => Err(damage_at(position, format_args!("the record is not of {entity}"))),
        }
    }

    /// The first record that starts in or after this chunk. There must be one.
    fn first_record_from(&mut self, mut number: u64) -> Result<Position, StoreError> {
        loop {
            if let Some(offset) = self.chunk(number)?.first_record {
                return Ok(position(number, offset));
            }
            number += 1;
        }
    }

    /// The commits of `aggregates` above `after`, up to `end`, which must be above it.
    pub fn page(
        log: &LogShared,
        after: Position,
        end: Position,
        aggregates: &[String],
        limit: usize,
    ) -> Result<Page, StoreError> {
        let (mut reader, first) = (LogReader::new(&log.db), locate(after).0.max(FIRST_CHUNK));
        let garbage = log.garbage.first_from(first).map(|chunk| position(chunk, 0));
        let mut next = reader.first_record_from(first)?;
        let (mut page, mut size) = (Page::new(Vec::new(), after), 0);
        while next <= end && page.commits.len() < limit && size < PAGE_BYTES {
            let (at, item) = (next, reader.item(next)?);
            next = item.next();
            if at <= after {
                continue;
            }
            page.through = at;
            let LogItem::Commit(record) = item else {
                size += HOLE_BYTES;
                continue;
            };
            size += record.size;
            let aggregate = record.link.entity.aggregate();
            let is_wanted =
                aggregates.is_empty() || aggregates.iter().any(|name| name == aggregate);
            let may_be_purged = garbage.is_some_and(|garbage| at >= garbage);
            if is_wanted
                && !(may_be_purged && record.is_purged(&log.derived, Position::new(u64::MAX))?)
            {
                page.commits.push(record.decode()?);
            }
        }
        Ok(page)
    }

    /// An entity's next commits above `after`, and its head, which is `head` unless a purge has
    /// come in between.
    pub fn history(
        &mut self,
        derived: &Derived,
        entity: &EntityKey,
        mut head: StoredHead,
        after: Position,
    ) -> Result<(StoredHead, Vec<Stored>), StoreError> {
        let (mut top, mut commits) = (derived.walk_from(entity, head, after)?, Vec::new());
        while top > after && (top == head.position || head.purged_at().is_none()) {
            if let Some(record) = self.record_of(entity, top)? {
                top = record.link.previous;
                commits.push(record.decode()?);
                continue;
            }
            head = derived.head(entity)?;
            if head.purged_at().is_none() || top == head.position {
                return Err(damage_at(top, format_args!("a commit of {entity} is missing")));
            }
            top = head.position;
            commits.clear();
        }
        commits.reverse();
        Ok((head, commits))
    }

    /// The position just before the first commit decided at or after `time`, or else `end`.
    pub fn seek(&mut self, time: Timestamp, end: Position) -> Result<Position, StoreError> {
        let last = locate(end).0;
        let (mut low, mut high) = (FIRST_CHUNK, last + 1);
        while low < high {
            let middle = low.midpoint(high);
            if self.chunk(middle)?.time < time { low = middle + 1 } else { high = middle }
        }
        // A group's chunks share their time, so `low` starts a group, and with it a record.
        let mut next = position(low, 0);
        let group_end = if next <= end { low + u64::from(self.chunk(low)?.count) } else { low };
        while next <= end {
            // The group's commit of that time has been purged, and what follows is no earlier.
            if locate(next).0 >= group_end {
                return Ok(next.before());
            }
            let item = self.item(next)?;
            next = item.next();
            if let LogItem::Commit(record) = item
                && let stored = record.decode()?
                && stored.commit.time >= time
            {
                return Ok(stored.position.before());
            }
        }
        Ok(end)
    }
}
