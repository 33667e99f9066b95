//! A WebSocket that only sends, and that ends when its client has gone, however quietly.

use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

/// Bytes in a client's message. It is read only to be dropped, so a longer one ends the socket.
const LONGEST_MESSAGE: usize = 4096;
/// For how many heartbeats a client may put off accepting a message, or answering a ping.
const MOST_MISSED_HEARTBEATS: u32 = 4;

pub(super) fn open(
    upgrade: WebSocketUpgrade,
    messages: BoxStream<'static, String>,
    heartbeat: Duration,
) -> Response {
    upgrade
        .read_buffer_size(LONGEST_MESSAGE)
        .max_frame_size(LONGEST_MESSAGE)
        .max_message_size(LONGEST_MESSAGE)
        .on_upgrade(move |socket| send_all(socket, messages, heartbeat))
}

async fn send_all(
    mut socket: WebSocket,
    mut messages: BoxStream<'static, String>,
    heartbeat: Duration,
) {
    // Pings are counted, and never sent in a burst, so a server's own pause costs no client its socket.
    let mut unanswered = 0;
    let mut pings = interval_at(Instant::now() + heartbeat, heartbeat);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            text = messages.next() => match text {
                Some(text) => Message::text(text),
                None => Message::Close(Some(CloseFrame { code: close_code::AWAY, reason: "".into() })),
            },
            // The read after a client's `Close` answers it, and then finds the end.
            received = socket.recv() => match received {
                Some(Ok(_)) => {
                    unanswered = 0;
                    continue;
                }
                Some(Err(_)) | None => return,
            },
            _ = pings.tick() => {
                if unanswered == MOST_MISSED_HEARTBEATS {
                    return;
                }
                unanswered += 1;
                Message::Ping(Default::default())
            }
        };
        let is_last = matches!(message, Message::Close(_));
        let sent = timeout(heartbeat * MOST_MISSED_HEARTBEATS, socket.send(message)).await;
        if !matches!(sent, Ok(Ok(()))) || is_last {
            return;
        }
    }
}
