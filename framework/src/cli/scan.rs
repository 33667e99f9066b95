//! Reading a stretch of the journal, commit by commit.

use std::vec;

use crate::domain::Position;
use crate::journal::JournalScan;
use crate::store::{Journal, Store, StoreError, StoreErrorKind, Stored};

/// What comes after a scan's end.
#[derive(Clone, Copy, PartialEq)]
enum AfterEnd {
    Nothing,
    Tombstones,
    /// The scan has passed its first end, and now gives only tombstones.
    Begun,
}

pub struct CommitScan<'a> {
    journal: &'a dyn Journal,
    pages: JournalScan<'a>,
    page: vec::IntoIter<Stored>,
    after_end: AfterEnd,
}

impl<'a> CommitScan<'a> {
    /// The commits above `after`, up to and with `end`, which the journal must have reached.
    pub fn new(store: &'a Store, after: Position, end: Position) -> Self {
        let journal = &*store.journal;
        let mut pages = JournalScan::new(journal, after, end);
        // Pages start small, because some callers want only the first commit.
        (pages.page_size, pages.if_short) = (1, StoreErrorKind::Damaged);
        Self { journal, pages, page: Vec::new().into_iter(), after_end: AfterEnd::Nothing }
    }

    /// Goes on with the tombstones that lie above the end once that is reached. A purge that runs
    /// meanwhile takes commits from the stretch, and only its tombstone explains their absence.
    pub fn then_tombstones(self) -> Self {
        Self { after_end: AfterEnd::Tombstones, ..self }
    }

    pub fn of(mut self, aggregates: &'a [String]) -> Self {
        self.pages.aggregates = aggregates;
        self
    }

    pub async fn next(&mut self) -> Result<Option<Stored>, StoreError> {
        if self.after_end != AfterEnd::Begun {
            let next = self.next_commit().await?;
            if next.is_some() || self.after_end == AfterEnd::Nothing {
                return Ok(next);
            }
            (self.pages.after, self.pages.end) = (self.pages.end, self.journal.end().await?);
            (self.page, self.after_end) = (Vec::new().into_iter(), AfterEnd::Begun);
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
                return Ok((stored.position <= self.pages.end).then_some(stored));
            }
            let Some(page) = self.pages.next_page().await? else { return Ok(None) };
            self.pages.page_size = JournalScan::PAGE.min(self.pages.page_size * 16);
            self.page = page.into_iter();
        }
    }
}
