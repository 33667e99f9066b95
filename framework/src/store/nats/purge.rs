//! Removes the messages of purged entities.
//!
//! Their sequences go into the [`ledger`](super::ledger) first. Then one request removes all of an
//! entity's messages but its tombstone, which has a message of its own and stays the subject's
//! last, so an append that expects any other still conflicts.

use futures::{StreamExt, TryStreamExt, future, stream};
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::StoredMessage;
use super::journal::{MESSAGES_PER_READ, NatsJournal};
use super::retry::Retry;
use super::{ledger, record};
use crate::domain::{EntityKey, Position};
use crate::store::{StoreError, StoreErrorKind};

/// The entities that share an entry in the ledger.
const ENTITIES_PER_ENTRY: usize = 256;
/// Few enough that other reads still get their turn.
const REQUESTS_AT_ONCE: usize = 8;
const PAGE_BYTES: usize = 1024 * 1024;
/// Each goes to a replica picked at random, so all of three are asked but for a chance of 1 in 10^5.
const PROBES: usize = 32;

/// How far an entity's messages have been listed.
struct Listing<'a> {
    tombstone: &'a StoredMessage,
    /// The sequence of the last message that was listed, or 0.
    reached: u64,
}

impl NatsJournal {
    pub async fn purge_all(&self, named: &[(EntityKey, Position)]) -> Result<(), StoreError> {
        self.check_allows_purges().await?;
        let found = Vec::from_iter(named.iter().map(|(entity, at)| self.tombstone(entity, *at)));
        let tombstones: Vec<_> = in_turn(found).await?.into_iter().flatten().collect();
        let Some(last) = tombstones.last() else { return Ok(()) };
        self.continuity.allow_batches(&self.stream, ledger::FORMAT).await?;
        for some in tombstones.chunks(ENTITIES_PER_ENTRY) {
            self.enter_in_ledger(some).await?;
            // One by one, because the stream stores nothing while it removes messages.
            for tombstone in some {
                self.remove_below(tombstone).await?;
            }
        }
        // A replica that has applied this removal has applied the earlier ones.
        self.wait_for_followers(last).await
    }

    async fn check_allows_purges(&self) -> Result<(), StoreError> {
        if self.stream.current_info(json!({})).await?.config["deny_purge"] != true {
            return Ok(());
        }
        Err(self.stream.error(
            StoreErrorKind::Unusable,
            "denies purges, as those of earlier releases do, and the server never lets that be \
             undone; stop the apps and move the store to a new namespace: \
             `evenfold export OLD_URL | evenfold import NEW_URL`",
        ))
    }

    /// The message of the entity's tombstone, unless it has never had another.
    async fn tombstone(
        &self,
        entity: &EntityKey,
        position: Position,
    ) -> Result<Option<StoredMessage>, StoreError> {
        match self.stream.last_for_sure(&self.subject(entity)).await? {
            Some(last) if record::end_of(last.sequence) == position && is_tombstone(&last) => {
                Ok((self.header(&last)?.previous > 0).then_some(last))
            }
            _ => Err(StoreError::no_tombstone(entity, position)),
        }
    }

    async fn enter_in_ledger(&self, tombstones: &[StoredMessage]) -> Result<(), StoreError> {
        let mut listings =
            Vec::from_iter(tombstones.iter().map(|tombstone| Listing { tombstone, reached: 0 }));
        while !listings.is_empty() {
            let pages = in_turn(listings.iter_mut().map(|it| self.list_page(it)).collect()).await?;
            self.ledger.add(&self.stream, pages.concat()).await?;
            listings.retain(|listing| listing.reached < listing.tombstone.sequence);
        }
        Ok(())
    }

    /// The sequences of an entity's next messages below its tombstone.
    ///
    /// The server passes over a message that it cannot read. Removing one that the ledger lacks
    /// would stop every node, so the chain of messages must be whole.
    async fn list_page(&self, listing: &mut Listing<'_>) -> Result<Vec<u64>, StoreError> {
        let (last, from) = (listing.tombstone, listing.reached + 1);
        let page =
            self.stream.range(&last.subject, from, last.clone(), MESSAGES_PER_READ, PAGE_BYTES);
        let mut sequences = Vec::new();
        for message in page.await? {
            let previous = self.header(&message)?.previous;
            if previous > listing.reached {
                self.ledger.check_purged(&self.stream, previous..previous + 1).await?;
            }
            listing.reached = message.sequence;
            sequences.extend((message.sequence < last.sequence).then_some(message.sequence));
        }
        Ok(sequences)
    }

    /// The tombstone is never the stream's first message here, whose sequence would mean no limit.
    async fn remove_below(&self, tombstone: &StoredMessage) -> Result<(), StoreError> {
        let which = json!({ "filter": tombstone.subject, "seq": tombstone.sequence });
        let purged = self.stream.call::<IgnoredAny>("PURGE", &which).await?;
        purged.map(drop).map_err(|api_error| self.stream.denied(&api_error))
    }

    /// Waits until no replica that answers has a message below this tombstone. The leader reports
    /// only what its followers have received, and not what they have applied.
    async fn wait_for_followers(&self, tombstone: &StoredMessage) -> Result<(), StoreError> {
        if !self.stream.leadership.is_replicated() {
            return Ok(());
        }
        let attempt = || async {
            let probes = (0..PROBES).map(|_| self.stream.first_on_any_replica(&tombstone.subject));
            let firsts = future::join_all(probes).await;
            match firsts.into_iter().flatten().all(|first| first == tombstone.sequence) {
                true => Ok(()),
                false => Err(self.stream.error(
                    StoreErrorKind::Unavailable,
                    "has a replica that is behind, and still serves purged commits",
                )),
            }
        };
        Retry::new().run(attempt).await
    }
}

/// Whether a message holds a tombstone and nothing else.
pub(super) fn is_tombstone(message: &StoredMessage) -> bool {
    let commits = record::decode(message.sequence, &message.data).unwrap_or_default();
    matches!(&commits[..], [(_, _, commit)] if commit.is_tombstone())
}

/// Makes calls a few at a time, and gives their answers in order.
pub(super) async fn in_turn<T>(
    calls: Vec<impl Future<Output = Result<T, StoreError>>>,
) -> Result<Vec<T>, StoreError> {
    stream::iter(calls).buffered(REQUESTS_AT_ONCE).try_collect().await
}
