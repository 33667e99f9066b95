//! Positions stored under names.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::base::Error;
use crate::domain::{Position, limits};
use crate::store::mark::BOOKMARK;
use crate::store::{Marks, Swap, encode_record, read_mark};

/// Named positions, kept durably by the store. Resume from one with
/// [`Commits::resume`](crate::Commits::resume).
#[derive(Clone)]
pub struct Bookmarks {
    marks: Arc<dyn Marks>,
}

fn mark(name: &str) -> Result<String, Error> {
    limits::check_text("a bookmark's name", name, limits::ID)?;
    Ok(format!("{BOOKMARK}{name}"))
}

impl Bookmarks {
    pub(crate) fn new(marks: Arc<dyn Marks>) -> Self {
        Self { marks }
    }

    /// The position under `name`.
    pub async fn get(&self, name: &str) -> Result<Option<Position>, Error> {
        let mark = mark(name)?;
        Ok(self.marks.get(&mark).await?.map(|bytes| read_mark(&mark, &bytes)).transpose()?)
    }

    /// Puts `position` under `name`, whether that moves it forward or back.
    pub async fn set(&self, name: &str, position: Position) -> Result<(), Error> {
        self.replace(name, Some(&encode_record(&position))).await.map(drop)
    }

    /// Deletes a bookmark, and says whether there was one.
    pub async fn delete(&self, name: &str) -> Result<bool, Error> {
        self.replace(name, None).await
    }

    /// Every bookmark, by name.
    pub async fn list(&self) -> Result<BTreeMap<String, Position>, Error> {
        let read = |(mark, bytes): (String, Vec<u8>)| {
            Ok((mark[BOOKMARK.len()..].to_owned(), read_mark(&mark, &bytes)?))
        };
        self.marks.list(BOOKMARK).await?.into_iter().map(read).collect()
    }

    async fn replace(&self, name: &str, new: Option<&[u8]>) -> Result<bool, Error> {
        let mark = mark(name)?;
        loop {
            let seen = self.marks.get(&mark).await?;
            if self.marks.swap(&mark, seen.as_deref(), new).await? == Swap::Done {
                return Ok(seen.is_some());
            }
        }
    }
}

impl fmt::Debug for Bookmarks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bookmarks").finish_non_exhaustive()
    }
}
