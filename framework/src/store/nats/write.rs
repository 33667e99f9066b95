//! Writes with exact outcomes: of one message, or of several as an atomic batch.

use std::time::Duration;

use async_nats::{Client, HeaderMap, Request, StatusCode};
use bytes::Bytes;
use futures::StreamExt;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::{ApiError, code};
use super::link::NatsRequestError;
use super::retry::Retry;
use super::stream::Stream;
use crate::store::StoreError;

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// A message to be stored.
#[derive(Clone)]
pub(super) struct OutgoingMessage {
    pub subject: String,
    pub headers: HeaderMap,
    pub data: Bytes,
}

/// What became of a write.
pub(super) enum Written {
    /// Its last message has this sequence.
    At(u64),
    /// A subject's last message is not the expected one. The server that answered has it at the
    /// sequence `found`, or has none if that is 0.
    Conflict {
        found: u64,
        /// Then the conflict may be with this very write: a deposed leader can turn away a message
        /// that the true one stores.
        was_resent: bool,
    },
    Refused(StoreError),
    Unknown(StoreError),
}

/// An attempt that surely stored nothing, and what to say if no later one does better.
struct Failed(StoreError, fn(StoreError) -> Written);

impl Stream {
    /// Stores one message or more, all or none, and sends them again only after a try that was
    /// turned away or never delivered.
    pub async fn write(&self, messages: &[OutgoingMessage], mut retry: Retry) -> Written {
        let mut was_resent = false;
        loop {
            let attempt = match messages {
                [only] => self.commit(only.clone()).await,
                several => self.write_batch(several).await,
            };
            match attempt {
                Ok(Written::Conflict { found, .. }) => {
                    return Written::Conflict { found, was_resent };
                }
                Ok(written) => return written,
                Err(Failed(error, in_the_end)) => {
                    was_resent = true;
                    if let Err(error) = retry.back_off(error).await {
                        return in_the_end(error);
                    }
                }
            }
        }
    }

    /// The server stores a batch only when it gets the last message. That is held back until the
    /// others have been taken, so that a failure until then leaves no doubt.
    async fn write_batch(&self, messages: &[OutgoingMessage]) -> Result<Written, Failed> {
        let _permit = self.batches.acquire().await;
        let client = self.link.client().map_err(|error| Failed(error, Written::Refused))?;
        // An inbox's name ends in a token that no other client has.
        let inbox = client.new_inbox();
        let id = inbox.rsplit('.').next().unwrap_or(&inbox);
        let mut batch = Vec::from(messages);
        for (number, message) in (1_u64..).zip(&mut batch) {
            message.headers.insert("Nats-Batch-Id", id);
            message.headers.insert("Nats-Batch-Sequence", number.to_string());
        }
        let mut last = batch.pop().expect("every write has a message");
        match self.stage(&client, &inbox, batch).await {
            Ok(None) => {}
            Ok(Some(api_error)) if self.is_turned_away(&api_error) => {
                return Ok(Written::Refused(self.denied(&api_error)));
            }
            Ok(Some(api_error)) => return Err(Failed(self.denied(&api_error), Written::Refused)),
            Err(error) => return Err(Failed(error, Written::Refused)),
        }
        last.headers.insert("Nats-Batch-Commit", "1");
        self.commit(last).await
    }

    /// Sends a batch's earlier messages, and gives the first objection to any of them.
    async fn stage(
        &self,
        client: &Client,
        inbox: &str,
        messages: Vec<OutgoingMessage>,
    ) -> Result<Option<ApiError>, StoreError> {
        let exchange = async {
            let answers = client.subscribe(inbox.to_owned()).await?.take(messages.len());
            for OutgoingMessage { subject, headers, data } in messages {
                client
                    .publish_with_reply_and_headers(subject, inbox.to_owned(), headers, data)
                    .await?;
            }
            let mut refusals = answers.filter(|answer| {
                std::future::ready(answer.status.is_some() || !answer.payload.is_empty())
            });
            Ok::<_, async_nats::Error>(refusals.next().await)
        };
        let refusal = self.link.within(WRITE_TIMEOUT, exchange).await?;
        match refusal.map_err(|error| self.link.unavailable(error))? {
            None => Ok(None),
            Some(answer) if answer.status == Some(StatusCode::NO_RESPONDERS) => {
                Err(self.link.no_responders())
            }
            Some(answer) => match self.parse::<IgnoredAny>(&answer.payload)? {
                Err(api_error) => Ok(Some(api_error)),
                Ok(_) => Err(self.link.unusable("the server does not know atomic batches")),
            },
        }
    }

    /// Sends the message that makes the server store something.
    async fn commit(
        &self,
        OutgoingMessage { subject, headers, data }: OutgoingMessage,
    ) -> Result<Written, Failed> {
        #[derive(Deserialize)]
        struct Ack {
            seq: u64,
        }
        let request = Request::new().headers(headers).payload(data);
        let answer = self.link.request(subject, request, WRITE_TIMEOUT).await;
        match answer.map(|answer| self.parse(&answer.payload)) {
            Ok(Ok(Ok(Ack { seq }))) => Ok(Written::At(seq)),
            Ok(Ok(Err(api_error))) => match (api_error.code, self.denied(&api_error)) {
                (code::WRONG_SEQUENCE, _) => {
                    let found = api_error.description.rsplit(' ').next().map(str::parse);
                    let found = found.and_then(Result::ok).unwrap_or(u64::MAX);
                    Ok(Written::Conflict { found, was_resent: false })
                }
                // The write in flight may yet fail, or be an earlier call's with this data.
                (code::WRITE_IN_FLIGHT, error) => Err(Failed(error, Written::Unknown)),
                (code::TOO_MANY_REQUESTS, error) => Err(Failed(error, Written::Refused)),
                (_, error) if self.is_turned_away(&api_error) => Ok(Written::Refused(error)),
                // What the leader failed to store, its followers may have.
                (_, error) => Ok(Written::Unknown(error)),
            },
            Err(NatsRequestError::Undelivered(error)) => Err(Failed(error, Written::Refused)),
            Ok(Err(error)) | Err(NatsRequestError::Unanswered(error)) => {
                Ok(Written::Unknown(error))
            }
        }
    }

    /// Whether a limit or a setting stopped a message before any replica could store it.
    fn is_turned_away(&self, api_error: &ApiError) -> bool {
        match api_error.code {
            code::TOO_LARGE | code::SEALED | code::ACCOUNT_FULL => true,
            code::BATCHES_DISABLED | code::BATCH_TOO_LARGE => true,
            code::SERVER_FULL => !self.leadership.is_replicated(),
            _ => api_error.is_stream_full(),
        }
    }
}

/// Headers that store a message only if its subject's last one is at `sequence`, or for 0, if
/// it has none.
pub(super) fn expecting(sequence: u64) -> HeaderMap {
    let name = async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
    HeaderMap::from_iter([(name, sequence.into())])
}
