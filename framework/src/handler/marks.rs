//! A handler's marks: its checkpoints, a dead letter for each parked key, and the discarded events
//! that the checkpoints have yet to pass.

use super::Declaration;
use super::dead_letter::{DeadLetter, DeadLetterChange, DiscardChange};
use super::event::Offset;
use crate::domain::{Position, Slices, Timestamp};
use crate::journal::Node;
use crate::processor::SinkError;
use crate::store::mark::{DEAD, DISCARDED, HANDLER};
use crate::store::{Checkpoints, Marks, StoreError, Swap, encode_record, read_mark};

pub(super) struct HandlerMarks<'a> {
    marks: &'a dyn Marks,
    name: &'a str,
}

impl<'a> HandlerMarks<'a> {
    pub fn of(node: &'a Node, handler: &'a Declaration) -> Self {
        Self { marks: &*node.store.marks, name: &handler.stored_name }
    }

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
    pub async fn discards(&self) -> Result<Vec<(String, Offset)>, StoreError> {
        let prefix = self.discard_mark("");
        let read = |(mark, bytes): (String, Vec<u8>)| {
            Ok((mark[prefix.len()..].to_owned(), read_mark(&mark, &bytes)?))
        };
        self.marks.list(&prefix).await?.into_iter().map(read).collect()
    }

    pub async fn replace_discard(
        &self,
        key: &str,
        seen: Option<Offset>,
        new: Option<Offset>,
    ) -> Result<Swap, StoreError> {
        let (seen, new) = (seen.as_ref().map(encode_record), new.as_ref().map(encode_record));
        self.marks.swap(&self.discard_mark(key), seen.as_deref(), new.as_deref()).await
    }

    /// Stores a shard's change, and gives the key's dead letter after it.
    pub async fn apply(
        &self,
        DeadLetterChange { key, seen, new, discard }: &DeadLetterChange,
        now: Timestamp,
    ) -> Result<Option<DeadLetter>, SinkError> {
        if let Some(DiscardChange { seen, new }) = *discard
            && self.replace_discard(key, seen, Some(new)).await? == Swap::Stale
        {
            return Err(SinkError::Stale);
        }
        let letter = new.as_ref().map(|event| DeadLetter {
            key: key.clone(),
            failure: event.failure.clone(),
            index: event.index,
            parked_at: now,
            resolution: None,
        });
        match self.replace_letter(key, seen.as_ref(), letter.as_ref()).await? {
            Swap::Done => Ok(letter),
            Swap::Stale => Err(SinkError::Stale),
        }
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
