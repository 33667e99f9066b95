//! Reading straight from the store: a stretch of the journal, or one commit.

use crate::domain::Position;
use crate::store::{Journal, StoreError, StoreErrorKind, Stored};

/// Pages through the commits above `after`, at least up to `end`.
pub(crate) struct JournalScan<'a> {
    journal: &'a dyn Journal,
    pub after: Position,
    pub end: Position,
    /// With none, it reads all.
    pub aggregates: &'a [String],
    pub page_size: usize,
    /// What it means if the journal stops short of `end`.
    pub if_short: StoreErrorKind,
}

impl<'a> JournalScan<'a> {
    pub const PAGE: usize = 4096;

    /// The journal must have reached `end`.
    pub fn new(journal: &'a dyn Journal, after: Position, end: Position) -> Self {
        let if_short = StoreErrorKind::Unavailable;
        Self { journal, after, end, aggregates: &[], page_size: Self::PAGE, if_short }
    }

    /// A scan up to where the journal ends now.
    pub async fn to_end(journal: &'a dyn Journal, after: Position) -> Result<Self, StoreError> {
        Ok(Self::new(journal, after, journal.end().await?))
    }

    /// A page may be empty, and the last may reach beyond `end`.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Stored>>, StoreError> {
        let Self { journal, after, end, aggregates, page_size, if_short } = *self;
        if after >= end {
            return Ok(None);
        }
        let page = journal.read(after, aggregates, page_size).await?;
        if page.through <= after {
            let reason = format_args!("the journal stops at {after}, short of {end}");
            return Err(if_short.because(reason));
        }
        self.after = page.through;
        Ok(Some(page.commits))
    }
}

/// The commit at `position`, if there is one.
pub(crate) async fn commit_at(
    journal: &dyn Journal,
    position: Position,
) -> Result<Option<Stored>, StoreError> {
    let page = journal.read(position.before(), &[], 1).await?;
    Ok(page.commits.into_iter().find(|stored| stored.position == position))
}
