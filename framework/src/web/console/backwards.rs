//! Reads commits newest first.
//!
//! A journal is read only forwards, and its positions are not dense. So this reads a window of
//! positions at a time, which widens while it holds few commits and narrows when one read does not
//! cover it.

use crate::domain::{EntityKey, Position};
use crate::store::{Journal, StoreError, Stored};

const FIRST_WIDTH: u64 = 256;
/// The limit of a read of the journal starts small, for those who want only a few, and doubles.
const FIRST_LIMIT: usize = 64;
const LARGEST_LIMIT: usize = 1024;

pub(super) enum CommitSource<'a> {
    /// The commits of these aggregates, or of all if none is named.
    Aggregates(&'a [String]),
    Entity(&'a EntityKey),
}

pub(super) struct Backwards<'a> {
    journal: &'a dyn Journal,
    source: CommitSource<'a>,
    /// What is still to be read lies above `floor`, up to and including `top`.
    floor: Position,
    top: Position,
    width: u64,
    limit: usize,
}

impl<'a> Backwards<'a> {
    /// `top` is no later than the journal's end.
    pub fn new(
        journal: &'a dyn Journal,
        source: CommitSource<'a>,
        floor: Position,
        top: Position,
    ) -> Self {
        Self { journal, source, floor, top, width: FIRST_WIDTH, limit: FIRST_LIMIT }
    }

    /// The highest position that is still to be read, if any is.
    pub fn rest(&self) -> Option<Position> {
        (self.top > self.floor).then_some(self.top)
    }

    /// Reads once, and gives the next commits, newest first. There may be none although some remain.
    pub async fn step(&mut self) -> Result<Vec<Stored>, StoreError> {
        let after = Position::new(self.top.get().saturating_sub(self.width)).max(self.floor);
        let (mut commits, through) = match self.source {
            CommitSource::Aggregates(names) => {
                let page = self.journal.read(after, names, self.limit).await?;
                (page.commits, page.through)
            }
            CommitSource::Entity(entity) => {
                let commits = self.journal.history(entity, after).await?;
                let through = commits.last().map_or(after, |last| last.position);
                (commits, through)
            }
        };
        // A read that gets nowhere has found that nothing follows.
        if after < through && through < self.top {
            self.width = ((through.get() - after.get()) / 4 * 3).max(1);
            return Ok(Vec::new());
        }
        commits.retain(|stored| stored.position <= self.top);
        commits.reverse();
        self.limit = (2 * self.limit).min(LARGEST_LIMIT);
        if 8 * commits.len() < self.limit {
            self.width = self.width.saturating_mul(4);
        } else if 3 * commits.len() < self.limit {
            self.width = self.width.saturating_mul(2);
        }
        self.top = after;
        Ok(commits)
    }

    /// The next `count` commits, or fewer once they have `bytes`, and whether more remain.
    pub async fn take(
        mut self,
        count: usize,
        bytes: usize,
    ) -> Result<(Vec<Stored>, bool), StoreError> {
        let (mut taken, mut size) = (Vec::new(), 0);
        while self.rest().is_some() {
            for stored in self.step().await? {
                if taken.len() == count || size >= bytes {
                    return Ok((taken, true));
                }
                size += stored.commit.size();
                taken.push(stored);
            }
        }
        Ok((taken, false))
    }
}
