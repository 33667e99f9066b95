//! Reading a stretch of the journal, commit by commit.

use std::vec;

use crate::domain::Position;
use crate::store::{Journal, Store, StoreError, StoreErrorKind, Stored};

const PAGE: usize = 4096;

/// What comes after a scan's end.
#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    Nothing,
    Tombstones,
    /// The scan has passed its first end, and now gives only tombstones.
    Begun,
}

pub struct Scan<'a> {
    journal: &'a dyn Journal,
    aggregates: &'a [String],
    after: Position,
    end: Position,
    page: vec::IntoIter<Stored>,
    limit: usize,
    sequel: Sequel,
}

impl<'a> Scan<'a> {
    /// The commits above `after`, up to and with `end`, which the journal must have reached.
    pub fn new(store: &'a Store, after: Position, end: Position) -> Self {
        let page = Vec::new().into_iter();
        let (journal, sequel) = (&*store.journal, Sequel::Nothing);
        Self { journal, aggregates: &[], after, end, page, limit: 1, sequel }
    }

    /// Goes on with the tombstones that lie above the end once that is reached. A purge that runs
    /// meanwhile takes commits from the stretch, and only its tombstone explains their absence.
    pub fn then_tombstones(self) -> Self {
        Self { sequel: Sequel::Tombstones, ..self }
    }

    pub fn of(self, aggregates: &'a [String]) -> Self {
        Self { aggregates, ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Stored>, StoreError> {
        if self.sequel != Sequel::Begun {
            let next = self.next_commit().await?;
            if next.is_some() || self.sequel == Sequel::Nothing {
                return Ok(next);
            }
            (self.after, self.end) = (self.end, self.journal.end().await?);
            (self.page, self.sequel) = (Vec::new().into_iter(), Sequel::Begun);
        }
        loop {
            match self.next_commit().await? {
                Some(stored) if !stored.commit.is_tombstone() => {}
                next => return Ok(next),
            }
        }
    }

    async fn next_commit(&mut self) -> Result<Option<Stored>, StoreError> {
        loop {
            if let Some(stored) = self.page.next() {
                return Ok((stored.position <= self.end).then_some(stored));
            }
            if self.after >= self.end {
                return Ok(None);
            }
            let page = self.journal.read(self.after, self.aggregates, self.limit).await?;
            if page.through <= self.after {
                let reason = format!("the journal stops at {}, short of {}", self.after, self.end);
                return Err(StoreErrorKind::Damaged.because(reason));
            }
            // Pages start small, because some callers want only the first commit.
            self.limit = PAGE.min(self.limit * 16);
            (self.after, self.page) = (page.through, page.commits.into_iter());
        }
    }
}
