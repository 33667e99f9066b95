//! The journal: one stream, a subject for each entity, a message for each ordinary append.

use async_trait::async_trait;
use tokio::sync::Semaphore;

use super::api::StoredMessage;
use super::continuity::{Continuity, half_an_append};
use super::hints::{Hints, POLL};
use super::layout::{AppendLayout, CHECKS};
use super::ledger::{self, PurgeLedger};
use super::record;
use super::stream::{ALL, Stream};
use super::subject;
use crate::domain::{EntityKey, Position, Timestamp};
use crate::store::framing::decode_record;
use crate::store::{
    Append, AtomicAppend, Capabilities, Head, Journal, Load, Loaded, Outcome, Page, StoreError,
    Stored, format,
};

/// Few enough that the last is answered in time by a server that syncs each one.
const WRITES_AT_ONCE: usize = 256;
pub(super) const MESSAGES_PER_READ: usize = 4096;
/// The bytes after which a read stops early. Any one message is smaller.
const PAGE_BYTES: usize = 3 * 1024 * 1024;

pub(super) struct NatsJournal {
    pub stream: Stream,
    pub continuity: Continuity,
    pub writes: Semaphore,
    pub hints: Hints,
    pub ledger: PurgeLedger,
}

impl NatsJournal {
    pub fn new(stream: Stream, identity: u128, hints: Hints) -> Self {
        let continuity = Continuity::new(identity);
        let (writes, ledger) = (Semaphore::new(WRITES_AT_ONCE), PurgeLedger::default());
        Self { stream, continuity, writes, hints, ledger }
    }

    /// The journal's last message with commits.
    async fn last(&self) -> Result<Option<StoredMessage>, StoreError> {
        let before = *self.hints.heard.borrow();
        let last = self.continuity.last(&self.stream).await?;
        let sequence = last.as_ref().map_or(0, |last| last.sequence);
        // The leader's word replaces older hints, or a false one would keep readers spinning.
        self.hints.heard.send_if_modified(|heard| {
            let truth = if *heard == before { sequence } else { sequence.max(*heard) };
            std::mem::replace(heard, truth) < truth
        });
        Ok(last)
    }

    /// The journal's next messages from the sequence `from` through `last`, none of which belongs
    /// to an append that was stored only in part. Only purged ones are left out.
    async fn messages(
        &self,
        from: u64,
        last: &StoredMessage,
        most: usize,
    ) -> Result<Vec<StoredMessage>, StoreError> {
        let messages = self.stream.range(ALL, from, last.clone(), most, PAGE_BYTES).await?;
        let (mut due, mut beyond) = (from, None);
        for message in &messages {
            if message.sequence > due {
                self.ledger.check_purged(&self.stream, due..message.sequence).await?;
            }
            due = message.sequence + 1;
            let Some(part) = message.part else { continue };
            let end = message.sequence.saturating_add(part.remaining());
            let found = match messages.get(messages.partition_point(|it| it.sequence < end)) {
                Some(found) => Some(found),
                None if beyond.is_some() => beyond.as_ref(),
                None => {
                    beyond = self.stream.next(ALL, end).await?;
                    beyond.as_ref()
                }
            };
            match found {
                Some(found) if (found.sequence, found.part) == (end, Some(part.last())) => {}
                Some(found) if found.sequence > end => {
                    self.ledger.check_purged(&self.stream, end..end + 1).await?;
                }
                _ => return Err(half_an_append(&self.stream, message)),
            }
        }
        Ok(messages)
    }

    /// The first message from `sequence` on that has a time, which the ledger's do not.
    async fn next_timed(&self, mut sequence: u64) -> Result<StoredMessage, StoreError> {
        loop {
            let message = self.stream.next(ALL, sequence).await?;
            let message = message.ok_or_else(|| self.stream.missing(sequence))?;
            if !ledger::owns(&self.stream, &message) {
                return Ok(message);
            }
            let rest = message.part.map_or(0, |part| part.remaining());
            sequence = (message.sequence + 1).saturating_add(rest);
        }
    }

    /// The place just before a message's first commit from `time` on, if it has one. A check
    /// stands for the commit that follows it.
    fn place_of(
        &self,
        time: Timestamp,
        message: &StoredMessage,
    ) -> Result<Option<Position>, StoreError> {
        if self.is_check(message) {
            let decided = decode_record::<Timestamp>(&message.data);
            let (decided, _) = decided.map_err(|_| self.stream.unreadable(message))?;
            return Ok((decided >= time).then(|| record::end_of(message.sequence - 1)));
        }
        let mut commits = self.commits(self.entity(message)?, message)?;
        Ok(commits.find(|stored| stored.commit.time() >= time).map(|it| it.position.before()))
    }

    fn is_check(&self, message: &StoredMessage) -> bool {
        message.subject.strip_prefix(&self.stream.prefix) == Some(CHECKS)
    }

    fn entity(&self, message: &StoredMessage) -> Result<EntityKey, StoreError> {
        let tokens = message.subject.strip_prefix(&self.stream.prefix);
        tokens.and_then(subject::to_entity).ok_or_else(|| self.stream.unreadable(message))
    }

    pub fn commits(
        &self,
        entity: EntityKey,
        message: &StoredMessage,
    ) -> Result<impl Iterator<Item = Stored>, StoreError> {
        let commits = record::decode(message.sequence, &message.data);
        Ok(commits.ok_or_else(|| self.stream.unreadable(message))?.into_iter().map(
            move |(position, version, commit)| {
                Stored::new(entity.clone(), position, version, commit)
            },
        ))
    }
}

#[async_trait]
impl Journal for NatsJournal {
    async fn append(&self, group: &[Append]) -> Vec<Outcome> {
        self.store(group.iter().map(|append| AppendLayout::of(&self.stream, append)).collect())
            .await
    }

    async fn append_atomic(&self, group: &[AtomicAppend]) -> Vec<Outcome> {
        let layouts = group.iter().map(|append| AppendLayout::of_atomic(&self.stream, append));
        self.store(layouts.collect()).await
    }

    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError> {
        Ok(self.load_one(Load::new(entity.clone(), Position::START, 0), 0).await?.head)
    }

    async fn end(&self) -> Result<Position, StoreError> {
        Ok(record::end_of(self.last().await?.map_or(0, |last| last.sequence)))
    }

    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError> {
        let last = self.last().await?.map_or(0, |last| last.sequence);
        let (mut low, mut high, mut place) = (1, last + 1, record::end_of(last));
        while low < high {
            let middle = low.midpoint(high);
            let message = self.next_timed(middle).await?;
            match self.place_of(time, &message)? {
                Some(found) => (high, place) = (middle, found),
                None => low = message.sequence + 1,
            }
        }
        Ok(place)
    }

    async fn history(
        &self,
        entity: &EntityKey,
        after: Position,
    ) -> Result<Vec<Stored>, StoreError> {
        Ok(self.load_one(Load::new(entity.clone(), after, u64::MAX), PAGE_BYTES).await?.commits)
    }

    // One direct get with `multi_last` could give all the heads, but the server answers it by
    // walking every block between the newest and the oldest of them, while it blocks writes.
    async fn load(&self, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
        // Equal shares, so that a long history starves no other.
        self.load_all(group, PAGE_BYTES / group.len().max(1)).await
    }

    async fn read(
        &self,
        after: Position,
        aggregates: &[String],
        limit: usize,
    ) -> Result<Page, StoreError> {
        let (mut page, from) = (Page::new(Vec::new(), after), record::first_above(after));
        let Some(last) = self.last().await?.filter(|last| last.sequence >= from) else {
            return Ok(page);
        };
        // Aggregates are picked out here, because the server is slow to match a wildcard against
        // many subjects. So a filtered read looks further than its limit.
        let least = if aggregates.is_empty() { 1 } else { MESSAGES_PER_READ / 16 };
        let most = limit.clamp(least, MESSAGES_PER_READ);
        let mut messages = self.messages(from, &last, most).await?;
        // Checks hold no commit, so they must not use up the limit.
        if messages.iter().all(|message| self.is_check(message)) {
            messages = self.messages(from, &last, most + AtomicAppend::MOST_PARTS).await?;
        }
        for message in messages {
            let sequence = message.sequence;
            if self.is_check(&message) || ledger::owns(&self.stream, &message) {
                page.through = record::end_of(sequence);
                continue;
            }
            let entity = self.entity(&message)?;
            if aggregates.is_empty() || aggregates.iter().any(|name| name == entity.aggregate()) {
                for stored in self.commits(entity, &message)?.filter(|c| c.position > after) {
                    if page.commits.len() == limit {
                        return Ok(page);
                    }
                    page.through = stored.position;
                    page.commits.push(stored);
                }
            }
            page.through = record::end_of(sequence);
        }
        Ok(page)
    }

    async fn wait(&self, after: Position) {
        let mut heard = self.hints.heard.subscribe();
        let news = heard.wait_for(|&sequence| record::end_of(sequence) > after);
        let _early_is_harmless = self.stream.link.within(POLL, async { news.await.is_ok() }).await;
    }

    async fn raise_format(&self, format: u32) -> Result<(), StoreError> {
        self.continuity.raise_format(&self.stream, format::check_target(format)?).await
    }

    async fn purge(&self, tombstones: &[(EntityKey, Position)]) -> Result<(), StoreError> {
        self.purge_all(tombstones).await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { grouped_loads: true, format_upgrades: true, atomic_appends: true }
    }

    async fn close(&self) {
        self.stream.link.close();
    }
}
