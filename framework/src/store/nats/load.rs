//! Entities' heads and histories.

use futures::future::{self, OptionFuture};

use super::api::StoredMessage;
use super::journal::{MESSAGES_PER_READ, NatsJournal};
use super::purge::is_tombstone;
use super::record::{self, MessageHeader};
use super::subject;
use crate::domain::EntityKey;
use crate::store::{Head, Load, Loaded, StoreError};

/// Few enough that the longest fit in a message.
const SUBJECTS_PER_REQUEST: usize = 512;

impl NatsJournal {
    /// Loads a group, in which each entity may take `room` bytes.
    ///
    /// The server takes a last message that it cannot read for none, and would let a new history
    /// start there. So its index is asked about all the entities that seem to be new.
    pub async fn load_all(&self, group: &[Load], room: usize) -> Vec<Result<Loaded, StoreError>> {
        let found = future::join_all(group.iter().map(async |load| {
            let last = self.stream.last(&self.subject(&load.entity)).await?;
            OptionFuture::from(last.map(|last| self.load_up_to(last, load, room))).await.transpose()
        }));
        let found = found.await;
        let new = group.iter().zip(&found).filter(|(_, found)| matches!(found, Ok(None)));
        let new = Vec::from_iter(new.map(|(load, _)| self.subject(&load.entity)));
        let answers = new.chunks(SUBJECTS_PER_REQUEST).map(|some| self.stream.has_none_of(some));
        let are_new = !future::join_all(answers).await.contains(&false);
        let loaded = group.iter().zip(found).map(|(load, found)| async move {
            let last = match found? {
                Some(loaded) => return Ok(loaded),
                None if are_new => None,
                None => self.stream.last_for_sure(&self.subject(&load.entity)).await?,
            };
            match last {
                Some(last) => self.load_up_to(last, load, room).await,
                None => Ok(Loaded::new(Head::default(), Vec::new())),
            }
        });
        future::join_all(loaded).await
    }

    pub async fn load_one(&self, load: Load, room: usize) -> Result<Loaded, StoreError> {
        self.load_all(&[load], room).await.remove(0)
    }

    /// An entity's head, and as many of its next messages as fit in `room` bytes.
    ///
    /// The leader gave the last message. Only if earlier ones are wanted does a second request
    /// follow, to any replica; each message names the one before it, so a gap shows.
    async fn load_up_to(
        &self,
        last: StoredMessage,
        load: &Load,
        mut room: usize,
    ) -> Result<Loaded, StoreError> {
        let (subject, mut from) = (self.subject(&load.entity), record::first_above(load.after));
        let MessageHeader { previous, version } = self.header(&last)?;
        let head = Head::new(version, record::end_of(last.sequence));
        // A last message that cannot be given is not held through the second request either.
        if !load.wants_commits(head) || last.data.len() > room {
            return Ok(Loaded::new(head, Vec::new()));
        }
        let messages = match previous < from {
            true => vec![last],
            false => self.stream.range(&subject, from, last, MESSAGES_PER_READ, room).await?,
        };
        let mut commits = Vec::new();
        for message in messages {
            let Some(left) = room.checked_sub(message.data.len()) else { break };
            let previous = self.header(&message)?.previous;
            if previous >= from {
                return self.load_purged(load, previous).await;
            }
            (from, room) = (message.sequence + 1, left);
            let stored = self.commits(load.entity.clone(), &message)?;
            commits.extend(stored.filter(|stored| stored.position > load.after));
        }
        Ok(Loaded::new(head, commits))
    }

    /// An entity that lacks its message `lost`, which is no damage if it ends in a tombstone.
    async fn load_purged(&self, load: &Load, lost: u64) -> Result<Loaded, StoreError> {
        let last = self.stream.last(&self.subject(&load.entity)).await?;
        let last = last.filter(is_tombstone).ok_or_else(|| self.stream.missing(lost))?;
        let head = Head::new(self.header(&last)?.version, record::end_of(last.sequence));
        let commits = self.commits(load.entity.clone(), &last)?;
        Ok(Loaded::new(head, commits.filter(|_| load.wants_commits(head)).collect()))
    }

    pub fn subject(&self, entity: &EntityKey) -> String {
        self.stream.subject(subject::of_entity(entity))
    }

    pub fn header(&self, message: &StoredMessage) -> Result<MessageHeader, StoreError> {
        record::header(message.sequence, &message.data)
            .ok_or_else(|| self.stream.unreadable(message))
    }
}
