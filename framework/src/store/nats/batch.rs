//! Many messages at a time, without a consumer, from a stream whose messages never change.

use std::time::Duration;

use async_nats::{Message, Request};
use futures::StreamExt;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::api::StoredMessage;
use super::part::{self, AppendPart};
use super::stream::{READ_TIMEOUT, Stream};
use crate::store::{StoreError, StoreErrorKind};

/// The bytes in one answer of the server, which it may pass by one message.
const BATCH_BYTES: usize = 1024 * 1024;
/// The same for a repeated request, which may be answered in vain.
const REPEAT_BYTES: usize = 128 * 1024;
const SHORTEST_TIME_LIMIT: Duration = Duration::from_millis(2);
/// A replica that is busy with a purge answers later than usual.
const PROBE_TIME_LIMIT: Duration = Duration::from_millis(500);

impl Stream {
    /// The first messages on `subject` (all, if that is `>`) from the sequence `from` through
    /// `last`, which the leader gave: at least one, and at most `most`. It stops early once it
    /// has `room` bytes.
    pub async fn range(
        &self,
        subject: &str,
        mut from: u64,
        last: StoredMessage,
        most: usize,
        room: usize,
    ) -> Result<Vec<StoredMessage>, StoreError> {
        let (mut messages, mut bytes, mut healthy) = (Vec::new(), 0, true);
        while healthy && from < last.sequence && messages.len() < most && bytes < room {
            let count = (last.sequence - from + 1).min((most - messages.len()) as u64);
            let mut batch = Vec::new();
            healthy = self.batch(subject, from, count, room - bytes, &mut batch).await.is_ok();
            if batch.is_empty() {
                // Whichever replica answered is behind, or none did.
                batch.extend(self.next(subject, from).await?);
            }
            batch.retain(|message| (from..=last.sequence).contains(&message.sequence));
            // Even `last` may have been purged by now. Callers check every gap.
            from = batch.last().map_or(last.sequence, |message| message.sequence + 1);
            bytes += batch.iter().map(|message| message.data.len()).sum::<usize>();
            messages.append(&mut batch);
        }
        if from == last.sequence && messages.len() < most {
            messages.push(last);
        }
        Ok(messages)
    }

    /// One direct get. What it has put in `messages` is right, and without a gap, even if it fails.
    ///
    /// The server hands it to a replica picked at random, and goes on picking a frozen one for
    /// about a minute. So it is sent again whenever the answer is later than usual.
    async fn batch(
        &self,
        subject: &str,
        from: u64,
        count: u64,
        room: usize,
        messages: &mut Vec<StoredMessage>,
    ) -> Result<(), StoreError> {
        let query = |most_bytes: usize| {
            let bytes = room.min(most_bytes);
            json!({ "seq": from, "next_by_subj": subject, "batch": count, "max_bytes": bytes })
        };
        let _permit = self.reads.acquire().await;
        let client = self.link.client()?;
        let exchange = async {
            let (api, inbox) = (self.direct_get(), client.new_inbox());
            let mut answers = client.subscribe(format!("{inbox}.*")).await?;
            let (mut sent, mut time_limit) = (Vec::new(), self.time_limit());
            let first = loop {
                let query = query(if sent.is_empty() { BATCH_BYTES } else { REPEAT_BYTES });
                let reply = format!("{inbox}.{}", sent.len());
                sent.push((reply.clone(), Instant::now()));
                client.publish_with_reply(api.clone(), reply, query.to_string().into()).await?;
                match timeout(time_limit, answers.next()).await {
                    Ok(first) => break first.ok_or("the connection was closed")?,
                    Err(_) => time_limit *= 2,
                }
            };
            let (reply, mut answer) = (first.subject.clone(), Some(first));
            if let Some((_, at)) = sent.iter().find(|(to, _)| to == reply.as_str()) {
                let mut usual = self.usual_delay.lock();
                *usual = (*usual * 7 + at.elapsed()) / 8;
            }
            let mut rest = answers.filter(|answer| std::future::ready(answer.subject == reply));
            while let Some(message) = answer.and_then(|it| following(messages.last(), it)) {
                messages.push(message);
                answer = rest.next().await;
            }
            Ok::<_, async_nats::Error>(())
        };
        let done = self.link.within(READ_TIMEOUT, exchange).await?;
        done.map_err(|error| self.link.unavailable(error))
    }

    /// Whether a replica's index has none of these subjects. `false` may mean that it did not say.
    pub async fn has_none_of(&self, subjects: &[String]) -> bool {
        let query = json!({ "multi_last": subjects, "batch": 1, "max_bytes": 1 });
        let request = Request::new().payload(query.to_string().into());
        let _permit = self.reads.acquire().await;
        let answer = self.link.request(self.direct_get(), request, self.time_limit()).await;
        answer.is_ok_and(|answer| answer.description.as_deref() == Some("No Results"))
    }

    /// The sequence of the first message on a subject, if some replica says so in time.
    pub async fn first_on_any_replica(&self, subject: &str) -> Option<u64> {
        let query = json!({ "seq": 1, "next_by_subj": subject });
        let request = Request::new().payload(query.to_string().into());
        let _permit = self.reads.acquire().await;
        let time_limit = self.time_limit().max(PROBE_TIME_LIMIT);
        let answer = self.link.request(self.direct_get(), request, time_limit).await.ok()?;
        answer.headers?.get_last("Nats-Sequence")?.as_str().parse().ok()
    }

    fn direct_get(&self) -> String {
        format!("$JS.API.DIRECT.GET.{}", self.name)
    }

    /// How long to wait for a replica before asking again.
    fn time_limit(&self) -> Duration {
        match self.leadership.is_replicated() {
            true => (*self.usual_delay.lock() * 3).max(SHORTEST_TIME_LIMIT),
            false => 2 * READ_TIMEOUT,
        }
    }

    pub fn missing(&self, sequence: u64) -> StoreError {
        self.error(StoreErrorKind::Damaged, format_args!("has lost its message {sequence}"))
    }
}

/// The message in an answer, unless the batch is over or an answer before it was dropped.
fn following(previous: Option<&StoredMessage>, answer: Message) -> Option<StoredMessage> {
    let headers = answer.headers.filter(|_| answer.status.is_none())?;
    let header = |name: &str| headers.get_last(name).map(|value| value.as_str());
    let follows: u64 = header("Nats-Last-Sequence")?.parse().ok()?;
    let message = StoredMessage {
        subject: header("Nats-Subject")?.into(),
        sequence: header("Nats-Sequence")?.parse().ok()?,
        part: header(part::HEADER).and_then(AppendPart::parse),
        data: answer.payload,
    };
    (follows == previous.map_or(0, |previous| previous.sequence)).then_some(message)
}
