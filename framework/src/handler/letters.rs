//! A handler's marks: its checkpoints, a dead letter for each parked key, and the discarded events
//! that the checkpoints have yet to pass.

use serde::{Deserialize, Serialize};

use crate::base::Failure;
use crate::domain::{Position, Slices, Timestamp, encode_record};
use crate::store::mark::{DEAD, DISCARDED, HANDLER};
use crate::store::{Checkpoints, Marks, StoreError, Swap, read_mark};

/// An event's place among all events: its commit's position, and its index there.
pub(super) type Place = (Position, usize);

/// An event on which a handler gave up. Its key's later events wait behind it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The key that is parked.
    pub key: String,
    /// The event's commit, and the last attempt's error.
    pub failure: Failure,
    /// The event's index in its commit.
    pub index: usize,
    /// When the handler gave up.
    pub parked_at: Timestamp,
    pub(crate) verdict: Option<Verdict>,
}

/// What an operator has decided about a dead letter. The shard that owns its key carries it out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Retry,
    Discard,
}

impl DeadLetter {
    /// The place of the first event that its verdict lets through.
    pub(super) fn resumes_at(&self) -> Option<Place> {
        Some((self.failure.position, self.index + usize::from(self.verdict? == Verdict::Discard)))
    }
}

pub(super) struct HandlerMarks<'a> {
    pub marks: &'a dyn Marks,
    pub name: &'a str,
}

impl HandlerMarks<'_> {
    fn checkpoints_mark(&self) -> String {
        format!("{HANDLER}{}", self.name)
    }

    fn letter_mark(&self, key: &str) -> String {
        format!("{DEAD}{}/{key}", self.name)
    }

    fn discard_mark(&self, key: &str) -> String {
        format!("{DISCARDED}{}/{key}", self.name)
    }

    /// The stored checkpoints, which start at `first` if there are none.
    pub async fn checkpoints_or(&self, first: Position) -> Result<Checkpoints, StoreError> {
        let mark = self.checkpoints_mark();
        loop {
            match self.marks.get(&mark).await? {
                Some(bytes) => return Checkpoints::from_bytes(&bytes),
                None => {
                    _ = self
                        .marks
                        .swap(&mark, None, Some(&Checkpoints::all(first).to_bytes()))
                        .await?
                }
            }
        }
    }

    /// Moves `slices` to `to`, if they still stand as they do in `from`.
    pub async fn advance(
        &self,
        slices: Slices,
        from: &Checkpoints,
        to: Position,
    ) -> Result<Swap, StoreError> {
        loop {
            let seen = self.checkpoints_or(Position::START).await?;
            let Some(moved) = seen.advanced(slices, from, to) else { return Ok(Swap::Stale) };
            // The record is shared with the other shards, whose moves are no conflict.
            let (seen, moved) = (seen.to_bytes(), moved.to_bytes());
            if self.marks.swap(&self.checkpoints_mark(), Some(&seen), Some(&moved)).await?
                == Swap::Done
            {
                return Ok(Swap::Done);
            }
        }
    }

    pub async fn letters(&self) -> Result<Vec<DeadLetter>, StoreError> {
        let marks = self.marks.list(&self.letter_mark("")).await?;
        marks.iter().map(|(name, bytes)| read_mark(name, bytes)).collect()
    }

    pub async fn letter(&self, key: &str) -> Result<Option<DeadLetter>, StoreError> {
        let mark = self.letter_mark(key);
        self.marks.get(&mark).await?.map(|bytes| read_mark(&mark, &bytes)).transpose()
    }

    /// Each key's latest discarded event, where one is noted.
    pub async fn discards(&self) -> Result<Vec<(String, Place)>, StoreError> {
        let prefix = self.discard_mark("");
        let read = |(mark, bytes): (String, Vec<u8>)| {
            Ok((mark[prefix.len()..].to_owned(), read_mark(&mark, &bytes)?))
        };
        self.marks.list(&prefix).await?.into_iter().map(read).collect()
    }

    pub async fn replace_discard(
        &self,
        key: &str,
        seen: Option<&Place>,
        new: Option<&Place>,
    ) -> Result<Swap, StoreError> {
        let (seen, new) = (seen.map(encode_record), new.map(encode_record));
        self.marks.swap(&self.discard_mark(key), seen.as_deref(), new.as_deref()).await
    }

    pub async fn replace_letter(
        &self,
        key: &str,
        seen: Option<&DeadLetter>,
        new: Option<&DeadLetter>,
    ) -> Result<Swap, StoreError> {
        let (seen, new) = (seen.map(encode_record), new.map(encode_record));
        self.marks.swap(&self.letter_mark(key), seen.as_deref(), new.as_deref()).await
    }
}
