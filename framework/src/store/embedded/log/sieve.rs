//! Gives the log's chunks again, with holes where purged commits were. Every call here blocks.

use std::ops::Range;

use super::chunk::{Chunk, damage_at, locate, position};
use super::database::LogDatabase;
use super::reader::{LogItem, LogReader};
use crate::domain::Position;
use crate::store::StoreError;
use crate::store::embedded::derived::Derived;

pub struct Sieve<'a> {
    db: &'a LogDatabase,
    derived: &'a Derived,
    reader: LogReader<'a>,
    /// Later purges are not applied.
    horizon: Position,
    /// The last record that was found to stay. The search goes on from its end.
    kept: Range<Position>,
    end: Position,
}

impl<'a> Sieve<'a> {
    /// `chunks` must be whole groups.
    pub fn new(
        db: &'a LogDatabase,
        derived: &'a Derived,
        chunks: &Range<u64>,
        horizon: Position,
    ) -> Self {
        let (start, end) = (position(chunks.start, 0), position(chunks.end, 0));
        Self { db, derived, reader: LogReader::new(db), horizon, kept: start..start, end }
    }

    /// The next chunk, and whether it has changed. Each must be asked for, in order.
    ///
    /// All goes that is no part of a record that stays. That includes the rest of a record whose
    /// start went in a rewrite that was cut short.
    pub fn chunk(&mut self, number: u64) -> Result<(Chunk, bool), StoreError> {
        let (start, end) = (position(number, 0), position(number + 1, 0));
        let mut pieces = Vec::<Range<usize>>::new();
        while self.kept.start < end {
            if self.kept.end > start {
                let from = locate(self.kept.start.max(start)).1;
                let to = if self.kept.end < end { locate(self.kept.end).1 } else { usize::MAX };
                match pieces.last_mut() {
                    Some(last) if last.end == from => last.end = to,
                    _ => pieces.push(from..to),
                }
            }
            if self.kept.end >= end {
                break;
            }
            self.kept = self.next_kept()?;
        }
        let kept = self.db.chunk(number)?.keeping(&pieces);
        kept.ok_or_else(|| damage_at(start, "a record lies in a hole"))
    }

    fn next_kept(&mut self) -> Result<Range<Position>, StoreError> {
        let mut at = self.kept.end;
        while at < self.end {
            let item = self.reader.item(at)?;
            let stays = match &item {
                LogItem::Commit(record) => !record.is_purged(self.derived, self.horizon)?,
                LogItem::Purge { .. } => true,
                LogItem::Hole { .. } => false,
            };
            if stays {
                return Ok(at..item.next());
            }
            at = item.next();
        }
        Ok(self.end..self.end)
    }
}
