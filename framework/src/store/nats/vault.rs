//! The vault: a stream with a subject for each record, which the first write makes.
//!
//! The stream drops nothing by itself, because the server would leave such a message in its files.
//! A change is written after the old message, which is then erased: the server writes over it. A
//! removal is erased in its turn, and by then there is no value that a crash could bring back.
//!
//! A node may die between the two steps, so whoever reads the record finishes its change.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use hashlink::LruCache;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{OnceCell, Semaphore};

use super::address::NatsUrl;
use super::api::StoredMessage;
use super::link::NatsLink;
use super::retry::Retry;
use super::setup;
use super::stream::Stream;
use super::write::{OutgoingMessage, Written, expecting};
use crate::store::StoreErrorKind::{Damaged, Unavailable, Unusable};
use crate::store::{StoreError, Swap, Vault, VaultChange, VaultName, VaultPage};

/// A message's first byte: it is a value on a subject that had no message.
const ADDED: u8 = 0;
/// It is a value or a removal, and follows a message that must be erased.
const CHANGED: u8 = 1;

const RECORDS_AT_ONCE: usize = 64;
/// The most subjects about which one request asks the server's index.
const MOST_SUBJECTS: usize = 256;
const PAGE_LENGTH: usize = 2048;
/// The server rewrites a file for each erasure, and reads must not queue behind many of those.
const ERASURES_AT_ONCE: usize = 2;
const MOST_FINISHED: usize = 1024;

pub(super) struct NatsVault {
    stream: Stream,
    address: NatsUrl,
    /// Once the stream has been seen, its absence is an error and not an empty vault.
    found: OnceCell<()>,
    /// Some sequences of changes whose old messages are known to be erased.
    finished: Mutex<LruCache<u64, ()>>,
    erasures: Semaphore,
}

/// A record's value, and the sequence that the next write must expect.
#[derive(Default)]
struct SequencedValue {
    value: Option<Vec<u8>>,
    sequence: u64,
}

impl NatsVault {
    pub fn new(link: &Arc<NatsLink>, address: NatsUrl) -> Self {
        let stream = Stream::new(link, &address.namespace, "vault");
        let finished = Mutex::new(LruCache::new(MOST_FINISHED));
        let erasures = Semaphore::new(ERASURES_AT_ONCE);
        Self { stream, address, found: OnceCell::new(), finished, erasures }
    }

    async fn exists(&self, create: bool) -> Result<bool, StoreError> {
        let open = || async {
            match setup::open_vault(&self.stream, &self.address, create).await {
                Ok(true) => Ok(()),
                other => Err(other),
            }
        };
        match self.found.get_or_try_init(open).await {
            Ok(()) => Ok(true),
            Err(not_found) => not_found,
        }
    }

    /// Its first token is a byte of the name's hash, by which a listing goes.
    fn subject(&self, name: &VaultName) -> String {
        self.stream.subject(format_args!("{:02x}.{}", name[1], hex::encode(name)))
    }

    async fn read(&self, subject: &str) -> Result<SequencedValue, StoreError> {
        match self.stream.last_for_sure(subject).await? {
            Some(last) => self.record_in(last).await,
            None => Ok(SequencedValue::default()),
        }
    }

    async fn record_in(&self, last: StoredMessage) -> Result<SequencedValue, StoreError> {
        let StoredMessage { subject, sequence, data, .. } = last;
        match &data[..] {
            [ADDED, value @ ..] if !value.is_empty() => {
                Ok(SequencedValue { value: Some(value.to_vec()), sequence })
            }
            [CHANGED] => {
                self.erase_through(&subject, sequence).await.map(|()| SequencedValue::default())
            }
            [CHANGED, value @ ..] => {
                self.finish_change(&subject, sequence).await?;
                Ok(SequencedValue { value: Some(value.to_vec()), sequence })
            }
            _ => Err(self.stream.error(Damaged, format_args!("has a foreign message {sequence}"))),
        }
    }

    async fn finish_change(&self, subject: &str, sequence: u64) -> Result<(), StoreError> {
        if self.finished.lock().get(&sequence).is_none() {
            self.erase_through(subject, sequence.saturating_sub(1)).await?;
            self.finished.lock().insert(sequence, ());
        }
        Ok(())
    }

    /// Erases a subject's messages up to a sequence, oldest first.
    async fn erase_through(&self, subject: &str, last: u64) -> Result<(), StoreError> {
        let (mut retry, mut tried) = (Retry::new(), None);
        while let Some(first) = self.stream.next(subject, 1).await?.filter(|it| it.sequence <= last)
        {
            // A refusal counts only if the message is still there, since another node may be first.
            if let Some((_, error)) = tried.take().filter(|(at, _)| *at == first.sequence) {
                retry.back_off(error).await?;
            }
            let _permit = self.erasures.acquire().await;
            let which = json!({ "seq": first.sequence });
            let answer = self.stream.call::<IgnoredAny>("MSG.DELETE", &which).await;
            let error = match answer.map_err(|error| self.not_erased(&error))? {
                Ok(_) => self.stream.error(Unavailable, "still has a message that it has erased"),
                Err(api_error) => self.not_erased(&self.stream.denied(&api_error)),
            };
            tried = Some((first.sequence, error));
        }
        Ok(())
    }

    fn not_erased(&self, error: &StoreError) -> StoreError {
        error.kind().because(format_args!(
            "{error}, while erasing an old key; this user must be allowed to publish to \
             $JS.API.STREAM.MSG.DELETE.{}",
            self.stream.name
        ))
    }

    async fn get_some(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let subjects = Vec::from_iter(names.iter().map(|name| self.subject(name)));
        let lasts = all(subjects.iter().map(|subject| self.stream.last(subject))).await?;
        // The leader also gives no message if it cannot read one, so an index must agree.
        let absent = subjects.iter().zip(&lasts).filter(|(_, last)| last.is_none());
        let absent = Vec::from_iter(absent.map(|(subject, _)| subject.clone()));
        let is_sure = absent.is_empty() || self.stream.has_none_of(&absent).await;
        let value = |(subject, last): (String, _)| async move {
            Ok(match last {
                Some(last) => self.record_in(last).await?.value,
                None if is_sure => None,
                None => self.read(&subject).await?.value,
            })
        };
        all(subjects.into_iter().zip(lasts).map(value)).await
    }

    async fn swap_one(&self, change: &VaultChange) -> Result<Swap, StoreError> {
        let VaultChange { name, seen, new } = change;
        let (subject, mut retry) = (self.subject(name), Retry::new());
        // A new record needs no read, because its write expects that there is no message.
        let mut guess = (seen.is_none() && new.is_some()).then(SequencedValue::default);
        loop {
            let SequencedValue { value, sequence } = match guess.take() {
                Some(record) => record,
                None => self.read(&subject).await?,
            };
            if value != *seen || new == seen {
                return Ok(if value == *seen { Swap::Done } else { Swap::Stale });
            }
            let kind = if sequence == 0 { ADDED } else { CHANGED };
            let data = [&[kind], new.as_deref().unwrap_or_default()].concat().into();
            let message =
                OutgoingMessage { subject: subject.clone(), headers: expecting(sequence), data };
            match self.stream.write(&[message], retry).await {
                Written::At(_) if kind == ADDED => return Ok(Swap::Done),
                Written::At(at) => {
                    match new {
                        Some(_) => self.finish_change(&subject, at).await?,
                        None => self.erase_through(&subject, at).await?,
                    }
                    return Ok(Swap::Done);
                }
                // The message has changed, but its value may be the same.
                Written::Conflict { .. } => {
                    let busy = self.stream.error(Unavailable, "has a record that keeps changing");
                    retry.back_off(busy).await?;
                }
                Written::Refused(error) | Written::Unknown(error) => return Err(error),
            }
        }
    }

    /// The names on the subjects that match, in order.
    async fn names(&self, tokens: &str) -> Result<Vec<VaultName>, StoreError> {
        let filter = json!({ "subjects_filter": self.stream.subject(tokens) });
        let info = self.stream.current_info(filter).await?;
        if info.total > info.state.subjects.len() {
            return Err(self.stream.error(Unusable, "has too many records to list"));
        }
        let name = |subject: &String| {
            let name = subject.rsplit('.').next().and_then(|it| hex::FromHex::from_hex(it).ok());
            let foreign = format_args!("has the foreign subject {subject}");
            name.ok_or_else(|| self.stream.error(Damaged, foreign))
        };
        let mut names: Vec<_> = info.state.subjects.keys().map(name).collect::<Result<_, _>>()?;
        names.sort_unstable();
        Ok(names)
    }

    /// Up to a page of names, by their first token and then in order, and whether more may follow.
    async fn names_after(
        &self,
        last: Option<VaultName>,
    ) -> Result<(Vec<VaultName>, bool), StoreError> {
        if last.is_none()
            && self.stream.current_info(json!({})).await?.state.messages < PAGE_LENGTH as u64
        {
            return Ok((self.names(">").await?, false));
        }
        let mut page = Vec::new();
        for token in last.map_or(0, |last| last[1])..=u8::MAX {
            let mut names = self.names(&format!("{token:02x}.*")).await?;
            names.retain(|name| last.is_none_or(|last| (last[1], last) < (token, *name)));
            page.append(&mut names);
            if page.len() >= PAGE_LENGTH {
                page.truncate(PAGE_LENGTH);
                return Ok((page, true));
            }
        }
        Ok((page, false))
    }
}

#[async_trait]
impl Vault for NatsVault {
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        if !self.exists(false).await? {
            return Ok(vec![None; names.len()]);
        }
        let mut values = Vec::with_capacity(names.len());
        for part in names.chunks(MOST_SUBJECTS) {
            values.append(&mut self.get_some(part).await?);
        }
        Ok(values)
    }

    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        VaultChange::check_all(changes)?;
        self.exists(true).await?;
        all(changes.iter().map(|change| self.swap_one(change))).await
    }

    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        let last = page.map(VaultName::try_from).transpose();
        let last = last.map_err(|_| self.stream.error(Unusable, "has named no such page"))?;
        if !self.exists(false).await? {
            return Ok(VaultPage::new(Vec::new(), None));
        }
        let (names, has_more) = self.names_after(last).await?;
        let next = names.last().filter(|_| has_more).map(|name| name.to_vec());
        let values = self.get(&names).await?;
        let records = names.into_iter().zip(values).filter_map(|(name, it)| Some((name, it?)));
        Ok(VaultPage::new(records.collect(), next))
    }
}

/// Runs the calls, several at once, and gives their results in order.
fn all<T, F>(calls: impl Iterator<Item = F>) -> impl Future<Output = Result<Vec<T>, StoreError>>
where
    F: Future<Output = Result<T, StoreError>>,
{
    stream::iter(Vec::from_iter(calls)).buffered(RECORDS_AT_ONCE).try_collect()
}
