//! Marks: a stream that keeps the last message of each name.
//!
//! A value follows one byte that says it is there. A removal is a message too, because only a
//! write can be conditional. `sweep` says when the server may drop that message.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::api::StoredMessage;
use super::retry::Retry;
use super::stream::Stream;
use super::subject;
use super::sweep::{self, Sweep};
use super::write::{OutgoingMessage, Written, expecting};
use crate::store::{Marks, StoreError, StoreErrorKind, Swap, mark};

const PRESENT: u8 = 1;
/// A name is split into tokens at its first slashes, so that the server can narrow a listing.
const MOST_TOKENS: usize = 8;
const GETS_AT_ONCE: usize = 16;

pub(super) struct NatsMarks {
    stream: Arc<Stream>,
    sweep: Arc<Sweep>,
}

impl NatsMarks {
    pub fn new(stream: Stream) -> Self {
        Self { stream: Arc::new(stream), sweep: Arc::default() }
    }

    fn subject(&self, name: &str) -> String {
        self.stream.subject(
            name.splitn(MOST_TOKENS, '/').map(subject::token).collect::<Vec<_>>().join("."),
        )
    }

    fn name(&self, subject: &str) -> Option<String> {
        let pieces = subject.strip_prefix(&self.stream.prefix)?.split('.').map(subject::text);
        Some(pieces.collect::<Option<Vec<_>>>()?.join("/"))
    }

    /// The names that start with `prefix`, and some that have just been removed.
    async fn names(&self, prefix: &str) -> Result<BTreeSet<String>, StoreError> {
        // The prefix's last token may be the start of a longer one.
        let mut filter = self.subject(prefix);
        filter.replace_range(filter.rfind('.').map_or(0, |dot| dot + 1).., ">");
        let (mut names, mut offset) = (BTreeSet::new(), 0);
        loop {
            let query = json!({ "subjects_filter": filter, "offset": offset });
            let info = self.stream.current_info(query).await?;
            let page = info.state.subjects;
            let found = page.keys().filter_map(|subject| self.name(subject));
            names.extend(found.filter(|name| name.starts_with(prefix)));
            if page.is_empty() || offset + page.len() >= info.total {
                return Ok(names);
            }
            // Pages overlap, because removals move later names forward between two requests.
            offset += page.len().div_ceil(2);
        }
    }
}

#[async_trait]
impl Marks for NatsMarks {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let last = self.stream.last_for_sure(&self.subject(name)).await?;
        Ok(last.as_ref().and_then(value).map(Vec::from))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let marks = stream::iter(self.names(prefix).await?)
            .map(|name| async move { Ok(self.get(&name).await?.map(|value| (name, value))) });
        let marks: Result<Vec<_>, _> = marks.buffered(GETS_AT_ONCE).try_collect().await;
        marks.map(|marks| marks.into_iter().flatten().collect())
    }

    async fn swap(
        &self,
        name: &str,
        seen: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap, StoreError> {
        let (subject, mut retry) = (self.subject(name), Retry::new());
        loop {
            let last = self.stream.last_for_sure(&subject).await?;
            if last.as_ref().and_then(value) != seen {
                return Ok(Swap::Stale);
            }
            let (subject, sequence) = (subject.clone(), last.map_or(0, |last| last.sequence));
            let message = |data: Vec<u8>| OutgoingMessage {
                subject: subject.clone(),
                headers: expecting(sequence),
                data: data.into(),
            };
            // A lease that came back would only run out again, and leases are listed every second.
            let is_kept = new.is_none() && !name.starts_with(mark::LEASE);
            let message = match new {
                Some(value) => message([&[PRESENT], value].concat()),
                None if is_kept => message(sweep::KEPT_REMOVAL.into()),
                None => sweep::expiring_removal(subject, sequence),
            };
            match self.stream.write(&[message], retry).await {
                Written::At(sequence) => {
                    if is_kept {
                        self.sweep.after_removal(&self.stream, sequence);
                    }
                    return Ok(Swap::Done);
                }
                // The message has changed, but its value may be the same.
                Written::Conflict { .. } => {
                    let busy = format!("has a mark that keeps changing: {name:?}");
                    retry.back_off(self.stream.error(StoreErrorKind::Unavailable, busy)).await?;
                }
                Written::Refused(error) | Written::Unknown(error) => return Err(error),
            }
        }
    }
}

fn value(message: &StoredMessage) -> Option<&[u8]> {
    message.data.strip_prefix(&[PRESENT])
}
