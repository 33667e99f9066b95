//! A watch sent to a client, as Server-Sent Events or over a WebSocket.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{FromRef, FromRequestParts};
use axum::http::header::{SEC_WEBSOCKET_KEY, UPGRADE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, Stream, StreamExt};
use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::answers::to_json;
use super::header::malformed;
use super::{Problem, SameOrigin, events, socket};
use crate::app::App;
use crate::base::{Error, Obstacle};

/// Well within the 60 s for which nginx keeps a quiet connection.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// An extractor that answers with a stream: over a WebSocket if the request asks for one, and
/// otherwise as Server-Sent Events.
///
/// A WebSocket is refused to pages of [other origins](SameOrigin), since browsers let any page
/// open one with the user's cookies. [`AllowedOrigins`](super::AllowedOrigins) lets others in.
///
/// An `EventSource` gives up at any status but 200. So where this extractor or
/// [`After`](super::After) would give it a 5xx, it gets the error as a message, and connects again.
pub struct Live {
    upgrade: Option<WebSocketUpgrade>,
    stopped: CancellationToken,
    heartbeat: Duration,
}

impl<S: Send + Sync> FromRequestParts<S> for Live
where
    App: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Problem> {
        let stopped = App::from_ref(state).node().tasks.stopped.clone();
        if stopped.is_cancelled() {
            return Err(Problem::from(Obstacle::Stopped).answering(request));
        }
        let protocol = request.headers.get(UPGRADE).map(|protocol| protocol.as_bytes());
        // Over HTTP/2, a WebSocket opens with CONNECT.
        let wants_socket = request.method == "CONNECT"
            || protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"));
        if !wants_socket {
            if request.headers.contains_key(SEC_WEBSOCKET_KEY) {
                let reason = "a WebSocket needs it, and a proxy on the way has not passed it on";
                return Err(malformed("Upgrade", reason));
            }
            return Ok(Self { upgrade: None, stopped, heartbeat: HEARTBEAT });
        }
        SameOrigin::from_request_parts(request, state).await?;
        match WebSocketUpgrade::from_request_parts(request, state).await {
            Ok(upgrade) => Ok(Self { upgrade: Some(upgrade), stopped, heartbeat: HEARTBEAT }),
            Err(refusal) => Err(Problem::new(refusal.status(), "malformed", refusal.body_text())),
        }
    }
}

impl Live {
    /// How often a quiet connection is written to, so that proxies keep it and a dead one is found.
    /// It is 15 s unless set, and is kept between 100 ms and an hour.
    ///
    /// A WebSocket ends when its client has answered no ping, or accepted no message, for four
    /// times as long.
    #[must_use]
    pub fn heartbeat(self, every: Duration) -> Self {
        let heartbeat = every.clamp(Duration::from_millis(100), Duration::from_secs(3600));
        Self { heartbeat, ..self }
    }

    /// Sends each item of a [`Watch`](crate::Watch), or of any such stream, as a message of JSON.
    ///
    /// An error is sent as the body of its [`Problem`], and the stream goes on if it can. A watch
    /// that is invalid from the start is answered with a status instead. The stream is polled only
    /// as fast as the client reads, and is dropped when the client leaves or the app stops.
    pub fn stream<T: Serialize + Send + 'static>(
        self,
        items: impl Stream<Item = Result<T, Error>> + Send + 'static,
    ) -> Response {
        let mut items = items.boxed().peekable();
        if let Some(Some(Err(Error::Invalid(invalid)))) = Pin::new(&mut items).peek().now_or_never()
        {
            return Problem::from(invalid.clone()).into_response();
        }
        let messages = items.map(message).take_until(self.stopped.cancelled_owned()).boxed();
        match self.upgrade {
            Some(upgrade) => socket::open(upgrade, messages, self.heartbeat),
            None => events::open(messages, self.heartbeat),
        }
    }
}

fn message(item: Result<impl Serialize, Error>) -> String {
    let text = item.map_err(Problem::from).and_then(|item| to_json(&item));
    text.unwrap_or_else(|problem| json!(problem).to_string())
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live").field("is_socket", &self.upgrade.is_some()).finish_non_exhaustive()
    }
}
