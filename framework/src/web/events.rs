//! Server-Sent Events that pass through a proxy as they come, and that a browser does not give up.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_ENCODING};
use axum::http::request::Parts;
use axum::http::{HeaderName, Method};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

/// Whether the request is one that an `EventSource` makes.
pub(super) fn is_from_event_source(request: &Parts) -> bool {
    request.method == Method::GET
        && request.headers.get(ACCEPT).is_some_and(|accepted| accepted == "text/event-stream")
}

pub(super) fn open(messages: BoxStream<'static, String>, heartbeat: Duration) -> Response {
    // A proxy that compresses holds the headers back until the body begins.
    let opening = stream::iter([Event::default().comment("")]);
    let events = opening.chain(messages.map(|text| Event::default().data(text)));
    unbuffered(sse(events).keep_alive(KeepAlive::new().interval(heartbeat)))
}

/// A stream of one message, after which a browser connects again. Any other status than 200 would
/// make it give up for good.
pub(super) fn come_back(message: String, after: Duration) -> Response {
    unbuffered(sse(stream::iter([Event::default().retry(after).data(message)])))
}

fn sse(
    events: impl Stream<Item = Event> + Send + 'static,
) -> Sse<impl Stream<Item = Result<Event, Infallible>> + Send + 'static> {
    Sse::new(events.map(Ok))
}

/// Without these, events would wait in nginx's buffer, or in a compressor's.
fn unbuffered(events: impl IntoResponse) -> Response {
    let headers = [
        (HeaderName::from_static("x-accel-buffering"), "no"),
        (CACHE_CONTROL, "no-cache, no-transform"),
        // Caddy 2.6 compresses in spite of `no-transform`, and then never flushes.
        (CONTENT_ENCODING, "identity"),
    ];
    (headers, events).into_response()
}
