//! Errors as HTTP responses: which status each one gets, and how much a client is told.

use std::error::Error as _;
use std::fmt::{self, Display};
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};

use super::events;
use crate::base::{Error, Obstacle, SendError};
use crate::domain::{Denial, Invalid};

/// Why a request failed: a status, and a JSON body with a fixed word in `error` and a sentence in
/// `message`.
///
/// `?` makes one of any of Evenfold's errors, and of axum's for JSON, paths and queries. What a
/// store, a codec or a panic said goes to the log, and never to the client.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// In seconds.
    #[serde(skip)]
    retry_after: Option<u16>,
    /// Whether it is sent as an event with status 200, so that an `EventSource` comes back.
    #[serde(skip)]
    is_event: bool,
    error: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rejection: Option<Value>,
}

impl Problem {
    /// A problem of the application's own. `error` is a word for programs, such as `"not_found"`.
    pub fn new(status: StatusCode, error: &'static str, message: impl Display) -> Self {
        let message = message.to_string();
        Self { status, retry_after: None, is_event: false, error, message, rejection: None }
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// As the answer to this request. The server's own failure may pass, so it must not be what
    /// ends an `EventSource`.
    pub(super) fn answering(self, request: &Parts) -> Self {
        let is_event = self.status.is_server_error() && events::is_from_event_source(request);
        Self { is_event, ..self }
    }

    pub(super) fn internal(message: &str, cause: impl Display) -> Self {
        tracing::error!(%cause, "a request failed");
        let message = format_args!("{message}; the server's log has the cause");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }

    fn unavailable(error: &'static str, message: impl Display, retry_after: Option<u16>) -> Self {
        Self { retry_after, ..Self::new(StatusCode::SERVICE_UNAVAILABLE, error, message) }
    }

    fn of_request(status: StatusCode, message: String) -> Self {
        match status {
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(status, "too_large", message),
            _ if status.is_client_error() => Self::new(status, "malformed", message),
            _ => Self::internal("the route does not fit its handler", message),
        }
    }
}

impl<R: Serialize + Display> From<SendError<R>> for Problem {
    fn from(error: SendError<R>) -> Self {
        match error {
            SendError::Rejected(rejection) => Self {
                rejection: serde_json::to_value(&rejection).ok(),
                ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, "rejected", rejection)
            },
            SendError::NotApplied(obstacle) => obstacle.into(),
            // Not 503, and with no `Retry-After`, on which some clients repeat a request unasked.
            SendError::InDoubt(cause) => {
                tracing::warn!(%cause, "a request's command is in doubt");
                let message = "the command may have been applied, \
                    so send it again only with the same Idempotency-Key";
                Self::new(StatusCode::GATEWAY_TIMEOUT, "in_doubt", message)
            }
            SendError::Invalid(invalid) => invalid.into(),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(obstacle) => obstacle.into(),
            Error::Invalid(invalid) => invalid.into(),
            Error::Behind { .. } => Self::unavailable("behind", error, Some(1)),
            Error::Rebuilding { .. } => Self::unavailable("rebuilding", error, Some(5)),
            Error::Removed { .. } => Self::unavailable("removed", error, None),
            // A dead letter's key may be someone else's data.
            Error::PurgeBlocked { entity, .. } => {
                let message = format_args!("{entity} cannot be purged yet: its history is needed");
                Self::new(StatusCode::CONFLICT, "purge_blocked", message)
            }
            // What it waits for may name someone else's data.
            Error::Unsettled { .. } => {
                Self::unavailable("unsettled", "the app has work left to do", Some(1))
            }
            // Its reason may quote someone else's data. The shard has logged it.
            Error::Halted(failure) => {
                let message = format_args!("{} has halted, and needs an operator", failure.name);
                Self::unavailable("halted", message, None)
            }
        }
    }
}

impl From<Obstacle> for Problem {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Store(cause) if cause.is_transient() => {
                tracing::warn!(%cause, "a request found the store unavailable");
                Self::unavailable("unavailable", "the store is unavailable just now", Some(1))
            }
            Obstacle::Store(cause) => Self::internal("the store has failed", cause),
            Obstacle::Overloaded(_) => Self::unavailable("overloaded", obstacle, Some(1)),
            Obstacle::TimedOut => Self::unavailable("timed_out", obstacle, Some(1)),
            // Another node, or this one after its restart, can answer.
            Obstacle::Stopped => Self::unavailable("stopped", obstacle, Some(1)),
            Obstacle::AuthorizationFailed(cause) => {
                tracing::warn!(cause, "a request's permissions could not be checked");
                Self::unavailable("unavailable", "permissions cannot be checked just now", Some(1))
            }
            Obstacle::OutOfTurn => Self::new(StatusCode::CONFLICT, "out_of_turn", obstacle),
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        let (status, error) = match &invalid {
            Invalid::Unreadable(_) | Invalid::Undecodable { .. } => {
                return Self::internal("stored data cannot be read", invalid);
            }
            Invalid::Unstorable { .. } => return Self::internal("a value is unstorable", invalid),
            Invalid::Panicked { .. } => return Self::internal("the application panicked", invalid),
            Invalid::Denied(denial) => return denial.clone().into(),
            Invalid::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Invalid::Malformed { .. } => (StatusCode::BAD_REQUEST, "malformed"),
            Invalid::WrongVersion { .. } => (StatusCode::PRECONDITION_FAILED, "wrong_version"),
            Invalid::KeyReused { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "key_reused"),
            Invalid::SubjectErased { .. } => (StatusCode::GONE, "erased"),
            Invalid::Closed { .. } => (StatusCode::GONE, "closed"),
            Invalid::Purged { .. } => (StatusCode::GONE, "purged"),
            Invalid::Unknown { .. } => (StatusCode::NOT_FOUND, "unknown"),
        };
        Self::new(status, error, invalid)
    }
}

/// So that a route which only reads can make the same check as the app's hook.
impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        if denial.is_failure {
            return Obstacle::AuthorizationFailed(denial.to_string()).into();
        }
        let (status, error) = denial.response.as_deref().copied().unwrap_or((403, "denied"));
        Self::new(StatusCode::from_u16(status).unwrap_or(StatusCode::FORBIDDEN), error, denial)
    }
}

impl Denial {
    /// Has its [`Problem`] answer with this status and word, in place of 403 and `denied`.
    #[must_use]
    pub fn with_status(mut self, status: StatusCode, error: &'static str) -> Self {
        self.response = Some(Box::new((status.as_u16(), error)));
        self
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        let cause = rejection.source();
        let message = match (rejection.status(), cause) {
            (StatusCode::PAYLOAD_TOO_LARGE, _) => "the body is larger than the limit".to_owned(),
            (_, Some(cause)) => format!("the body is not valid: {cause}"),
            (_, None) => rejection.body_text(),
        };
        Self::of_request(rejection.status(), message)
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::of_request(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::of_request(rejection.status(), rejection.body_text())
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        if self.is_event {
            let pause = Duration::from_secs(self.retry_after.unwrap_or(5).into());
            return events::come_back(json!(self).to_string(), pause);
        }
        let retry_after = self.retry_after.map(|seconds| [(RETRY_AFTER, seconds)]);
        (self.status, retry_after, Json(self)).into_response()
    }
}

impl<R: Serialize + Display> IntoResponse for SendError<R> {
    fn into_response(self) -> Response {
        Problem::from(self).into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Problem::from(self).into_response()
    }
}
