//! One stream, as its leader has it: reads that are not stale.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use async_nats::Request;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::api::{ApiError, Info, StoredMessage, code};
use super::leadership::Leadership;
use super::ledger::{self, LedgerTotal};
use super::link::{NatsLink, NatsRequestError};
use super::retry::Retry;
use crate::store::StoreErrorKind::{Damaged, Unavailable};
use crate::store::{StoreError, StoreErrorKind};

/// Matches every subject, and lets the server skip its index.
pub(super) const ALL: &str = ">";
/// Short, because a question that is put during an election is never answered.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// The server drops a client to which it owes 64 MiB, and one answer may have 2 MiB.
const READS_AT_ONCE: usize = 16;
/// All nodes together may have 50 open on a stream. Past that, they take turns by trying again.
const BATCHES_AT_ONCE: usize = 16;

type ApiResult<T> = Result<T, ApiError>;

#[derive(Deserialize)]
struct MessageResponse {
    message: StoredMessage,
}

pub(super) struct Stream {
    pub link: Arc<NatsLink>,
    pub name: String,
    /// What its subjects start with, up to and including a dot.
    pub prefix: String,
    pub reads: Semaphore,
    pub batches: Semaphore,
    pub leadership: Leadership,
    /// How long a replica takes to begin its answer to a direct get, as a moving average.
    pub usual_delay: Mutex<Duration>,
    forbids_gaps: AtomicBool,
    /// How many of its messages purges are known to account for.
    purged: AtomicU64,
}

impl Stream {
    pub fn new(link: &Arc<NatsLink>, namespace: &str, role: &str) -> Self {
        Self {
            link: link.clone(),
            name: format!("{namespace}_{role}"),
            prefix: format!("{namespace}.{role}."),
            reads: Semaphore::new(READS_AT_ONCE),
            batches: Semaphore::new(BATCHES_AT_ONCE),
            leadership: Leadership::default(),
            usual_delay: Mutex::new(Duration::from_millis(10)),
            forbids_gaps: AtomicBool::new(false),
            purged: AtomicU64::new(0),
        }
    }

    pub fn subject(&self, tokens: impl Display) -> String {
        format!("{}{tokens}", self.prefix)
    }

    /// The last message on a subject. The server also says that there is none if it cannot read it.
    pub async fn last(&self, subject: &str) -> Result<Option<StoredMessage>, StoreError> {
        self.get(json!({ "last_by_subj": subject })).await
    }

    /// The last message on a subject, or in the stream if that is [`ALL`]. If the server gives
    /// none, its index must agree.
    pub async fn last_for_sure(&self, subject: &str) -> Result<Option<StoredMessage>, StoreError> {
        // A message may come and go between two requests, though hardly twice.
        for _ in 0..3 {
            if let Some(last) = self.last(subject).await? {
                return Ok(Some(last));
            }
            let is_indexed = match subject {
                ALL => self.current_info(json!({})).await?.state.messages > 0,
                _ => self.current_info(json!({ "subjects_filter": subject })).await?.total > 0,
            };
            if !is_indexed {
                return Ok(None);
            }
        }
        Err(self.error(Damaged, format_args!("cannot read its last message on {subject}")))
    }

    /// The first message at or after `sequence` on a subject, or in the stream if that is [`ALL`].
    pub async fn next(
        &self,
        subject: &str,
        sequence: u64,
    ) -> Result<Option<StoredMessage>, StoreError> {
        self.get(json!({ "seq": sequence, "next_by_subj": subject })).await
    }

    async fn get(&self, which: Value) -> Result<Option<StoredMessage>, StoreError> {
        self.found(self.under_lease(|| self.ask("MSG.GET", &which)).await?)
    }

    fn found(
        &self,
        answer: ApiResult<MessageResponse>,
    ) -> Result<Option<StoredMessage>, StoreError> {
        match answer {
            Ok(MessageResponse { message }) => Ok(Some(message)),
            Err(api_error) if api_error.code == code::NO_MESSAGE => Ok(None),
            Err(api_error) => Err(self.denied(&api_error)),
        }
    }

    /// What a leader says of the stream, or `None` if there is no such stream.
    pub async fn info(&self, query: Value) -> Result<Option<Info>, StoreError> {
        match Retry::new().run(|| self.ask_info(&query)).await? {
            Err(api_error) if api_error.code == code::NO_STREAM => Ok(None),
            answer => answer.map(Some).map_err(|api_error| self.denied(&api_error)),
        }
    }

    /// What the stream's only leader says of it.
    pub async fn current_info(&self, query: Value) -> Result<Info, StoreError> {
        let answer = self.under_lease(|| self.ask_info(&query)).await?;
        answer.map_err(|api_error| self.denied(&api_error))
    }

    /// Calls an operation of the stream API that is safe to repeat.
    pub async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        body: &Value,
    ) -> Result<ApiResult<T>, StoreError> {
        Retry::new().run(|| self.ask(operation, body)).await
    }

    /// From now on, a stream that lacks more messages than were purged stops this node. That is how
    /// the server leaves one after finding a damaged file, and entities' histories could then fork.
    pub async fn forbid_gaps(&self, info: &Info) -> Result<(), StoreError> {
        self.forbids_gaps.store(true, SeqCst);
        let absent = info.state.last_seq.saturating_sub(info.state.messages);
        // A purge raises the total before it removes anything, so a total that is read after `info`
        // covers it. This is part of renewing the lease, so a deposed leader may answer once.
        for _ in 0..3 {
            if absent <= self.purged.load(SeqCst) {
                break;
            }
            let which = json!({ "last_by_subj": self.subject(ledger::TOTALS) });
            if let Some(last) = self.found(self.request("MSG.GET", &which).await?)? {
                self.purged.fetch_max(ledger::decode::<LedgerTotal>(self, &last)?.purged, SeqCst);
            }
        }
        match absent.saturating_sub(self.purged.load(SeqCst)) {
            0 => Ok(()),
            lost => {
                let what = format_args!("has lost {lost} of its {} messages", info.state.last_seq);
                Err(self.link.poison(self.error(Damaged, what)))
            }
        }
    }

    /// Repeats a read until it is answered by a leader that cannot have been replaced.
    async fn under_lease<T, F>(&self, read: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let first = self.link.connection();
        let attempt = || async {
            let connection = self.link.connection()?;
            self.leadership.confirm(connection, self.renew_lease(connection)).await?;
            let answer = read().await?;
            match self.link.connection()? == connection {
                true => Ok(answer),
                false => Err(self.link.unavailable("the connection was lost")),
            }
        };
        let answer = Retry::new().run(attempt).await;
        if answer.is_err()
            && self.leadership.is_replicated()
            && let Ok(connection) = first
        {
            self.link.leave(connection).await;
        }
        answer
    }

    async fn renew_lease(&self, connection: u64) -> Result<(), StoreError> {
        self.ask_info(&json!({})).await?.map_err(|api_error| self.denied(&api_error))?;
        match self.leadership.holds(connection) {
            true => Ok(()),
            false => Err(self.error(Unavailable, "has a leader that may be cut off from the rest")),
        }
    }

    async fn ask_info(&self, query: &Value) -> Result<ApiResult<Info>, StoreError> {
        let _permit = self.reads.acquire().await;
        let (connection, asked) = (self.link.connection()?, Instant::now());
        let answer = self.request::<Info>("INFO", query).await?;
        if let Ok(info) = &answer {
            // Any member may answer while there is no leader.
            if info.cluster.as_ref().is_some_and(|cluster| cluster.leader.is_none()) {
                return Err(self.error(Unavailable, "has no leader"));
            }
            if self.forbids_gaps.load(SeqCst) {
                self.forbid_gaps(info).await?;
            }
            self.leadership.observe(info, connection, asked);
        }
        Ok(answer)
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        operation: &str,
        body: &Value,
    ) -> Result<ApiResult<T>, StoreError> {
        let _permit = self.reads.acquire().await;
        self.request(operation, body).await
    }

    /// Sends one request to the stream API.
    async fn request<T: DeserializeOwned>(
        &self,
        operation: &str,
        body: &Value,
    ) -> Result<ApiResult<T>, StoreError> {
        let subject = format!("$JS.API.STREAM.{operation}.{}", self.name);
        let request = Request::new().payload(body.to_string().into());
        match self.link.request(subject, request, READ_TIMEOUT).await {
            Ok(answer) => match self.parse(&answer.payload)? {
                Err(api_error) if matches!(api_error.code, code::NO_LEADER | code::OFFLINE) => {
                    Err(self.denied(&api_error))
                }
                answer => Ok(answer),
            },
            Err(NatsRequestError::Undelivered(error)) => Err(error),
            Err(NatsRequestError::Unanswered(error)) => {
                self.leadership.suspect();
                Err(error)
            }
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, answer: &[u8]) -> Result<ApiResult<T>, StoreError> {
        #[derive(Deserialize)]
        struct ApiResponse {
            error: Option<ApiError>,
        }
        let parsed = serde_json::from_slice(answer).and_then(|ApiResponse { error }| match error {
            Some(api_error) => Ok(Err(api_error)),
            None => serde_json::from_slice(answer).map(Ok),
        });
        parsed.map_err(|error| self.link.unavailable(format_args!("a strange answer: {error}")))
    }

    pub fn denied(&self, api_error: &ApiError) -> StoreError {
        self.error(api_error.kind(), format_args!("gave {api_error}"))
    }

    pub fn unreadable(
        &self,
        StoredMessage { sequence, subject, .. }: &StoredMessage,
    ) -> StoreError {
        let what = format_args!("has a message that does not decode: {sequence}, on {subject}");
        self.error(Damaged, what)
    }

    pub fn gone(&self) -> StoreError {
        self.error(Unavailable, "is gone")
    }

    /// An error that says `predicate` of this stream.
    pub fn error(&self, kind: StoreErrorKind, predicate: impl Display) -> StoreError {
        self.link.error(kind, format_args!("the stream {} {predicate}", self.name))
    }
}
