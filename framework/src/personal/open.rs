//! Opening values, once or whenever they change.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, pending};
use futures::stream::{self, BoxStream};
use serde::Serialize;
use tokio::sync::watch;

use super::{Opened, PersonalData};
use crate::base::{Error, Obstacle};
use crate::domain::personal::{FoundValues, OpenedValues, Sealed, SubjectKeys};
use crate::journal::plain;

/// More values than this are opened off the async workers.
const MOST_OPENED_INLINE: usize = 256;
/// A watched answer that could not be opened is tried again after this.
const RETRY_AFTER: Duration = Duration::from_secs(1);

impl PersonalData {
    /// Gives the values, and the keys that they rest on.
    pub(super) fn open_found(
        &self,
        found: FoundValues,
    ) -> BoxFuture<'_, Result<(OpenedValues, SubjectKeys), Error>> {
        Box::pin(async move {
            if found.sealed().all(|sealed| sealed.key().is_none()) {
                return Ok((found.open(&SubjectKeys::default())?, SubjectKeys::default()));
            }
            let (keyring, found) = (self.keyring()?, Arc::new(found));
            loop {
                let keys = keyring.for_opening(found.sealed()).await?;
                let values = if found.len() <= MOST_OPENED_INLINE {
                    found.open(&keys)?
                } else {
                    let (found, keys) = (found.clone(), keys.clone());
                    let opened = tokio::task::spawn_blocking(move || found.open(&keys)).await;
                    opened.map_err(|_| Obstacle::Stopped)??
                };
                // This task, or the whole node, may have stood still through an erasure.
                if !keyring.has_revoked(&keys).await? {
                    return Ok((values, keys));
                }
            }
        })
    }

    /// Each value as JSON, or `None` if it has been erased. It needs no type.
    pub(crate) async fn open_as_json(
        &self,
        values: &[Sealed],
    ) -> Result<Vec<Option<String>>, Error> {
        let keyring = self.keyring()?;
        loop {
            let (keys, mut texts) = (keyring.for_opening(values.iter()).await?, Vec::new());
            for sealed in values {
                texts.push(sealed.open_with(&keys)?.map(|plaintext| {
                    let json = plaintext.value().and_then(|(codec, it)| plain(codec, it).ok());
                    json.map_or_else(
                        || r#""(it has no form in JSON)""#.to_owned(),
                        |it| it.to_string(),
                    )
                }));
            }
            if !keyring.has_revoked(&keys).await? {
                return Ok(texts);
            }
        }
    }
}

pub(super) struct Reopening<T> {
    personal: PersonalData,
    items: BoxStream<'static, Result<T, Error>>,
    last: Option<T>,
    validity: Validity,
}

/// Whether what was last given still holds.
struct Validity {
    /// The keys with which it was opened, or `None` if that failed.
    keys: Option<SubjectKeys>,
    revocations: Option<watch::Receiver<()>>,
}

impl Validity {
    async fn ended(&mut self) {
        let Some(keys) = &self.keys else { return tokio::time::sleep(RETRY_AFTER).await };
        let Some(revocations) = &mut self.revocations else { return pending().await };
        while !keys.values().any(|key| key.is_revoked()) {
            if revocations.changed().await.is_err() {
                pending::<()>().await;
            }
        }
    }
}

impl<T: Serialize + Clone + Send + 'static> Reopening<T> {
    pub fn stream(
        personal: PersonalData,
        items: BoxStream<'static, Result<T, Error>>,
    ) -> BoxStream<'static, Result<Opened<T>, Error>> {
        let revocations = personal.keyring().ok().map(|keyring| keyring.revocations());
        let validity = Validity { keys: Some(SubjectKeys::default()), revocations };
        let first = Self { personal, items, last: None, validity };
        stream::unfold(first, async |mut this| Some((this.next().await?, this))).fuse().boxed()
    }

    async fn next(&mut self) -> Option<Result<Opened<T>, Error>> {
        tokio::select! {
            biased;
            item = self.items.next() => match item? {
                Ok(item) => self.last = Some(item),
                Err(error) => return Some(Err(error)),
            },
            () = self.validity.ended() => {}
        }
        let item = self.last.clone()?;
        let opened = match FoundValues::inside(&item) {
            Ok(found) => self.personal.open_found(found).await,
            Err(invalid) => Err(invalid.into()),
        };
        self.validity.keys = match &opened {
            Ok((_, keys)) => Some(keys.clone()),
            Err(Error::Invalid(_)) => Some(SubjectKeys::default()),
            Err(_) => None,
        };
        Some(opened.map(|(values, _)| Opened::new(item, values)))
    }
}
