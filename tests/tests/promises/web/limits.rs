//! The limits of a stream: its heartbeat, a client's patience, and the size of what a client sends.

use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenfold_tests::http::Client;
use evenfold_tests::wait::until;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::{Message, WebSocket};

use super::Server;

/// Reads this many heartbeats of a quiet route, as pings and as comments, on connections that are
/// open at the same time.
pub fn hear_heartbeats(client: &Client, path: &str, count: usize) {
    let (mut socket, (_, lines)) = (client.frames(path).unwrap(), client.lines(path));
    for _ in 0..count {
        assert!(socket.read().unwrap().is_ping());
    }
    // One more opens the stream.
    let comments = lines.map(Result::unwrap).filter(|line| line.starts_with(':'));
    assert_eq!(comments.take(count + 1).count(), count + 1);
}

async fn until_freed(streams: &Arc<()>) {
    until("the stream is dropped", async || Arc::strong_count(streams) == 1).await;
}

/// How long the server keeps a socket that is never read.
async fn life_of_a_silent_client(path: &str) -> Duration {
    let Server { client, streams, stop: _stop, .. } = Server::start().await;
    let opened = Instant::now();
    let _socket = client.frames(path).unwrap();
    until_freed(&streams).await;
    opened.elapsed()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_stream_has_a_heartbeat_and_a_client_that_answers_it_is_kept() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    hear_heartbeats(&client, "/quiet?heartbeat=1000", 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_answers_no_ping_for_four_heartbeats_loses_its_socket() {
    // No heartbeat is shorter than 100 ms, and the first ping comes after one.
    assert!(life_of_a_silent_client("/quiet?heartbeat=0").await >= Duration::from_millis(500));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes over a minute: .ci/soak runs it"]
async fn by_default_a_ping_comes_after_15_seconds_and_may_go_unanswered_for_60() {
    assert!(life_of_a_silent_client("/quiet").await >= Duration::from_secs(75));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_accepts_no_message_loses_its_socket_though_it_keeps_talking() {
    let Server { client, streams, stop: _stop, .. } = Server::start().await;
    let mut socket = client.frames("/flood?heartbeat=200").unwrap();
    until("the stream is dropped", async || {
        let _ = socket.send(Message::Pong(Default::default()));
        Arc::strong_count(&streams) == 1
    })
    .await;
}

/// Sends one message in frames of these lengths, and says whether the server still answers.
fn survives(socket: &mut WebSocket<TcpStream>, lengths: &[usize]) -> bool {
    for (at, &length) in lengths.iter().enumerate() {
        let kind = OpCode::Data(if at == 0 { Data::Binary } else { Data::Continue });
        let frame = Frame::message(vec![0; length], kind, at + 1 == lengths.len());
        let _ = socket.send(Message::Frame(frame));
    }
    let _ = socket.send(Message::Ping(Default::default()));
    socket.read().is_ok_and(|answer| answer.is_pong())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clients_message_may_have_4_kib_however_it_is_split() {
    let Server { client, streams, stop: _stop, .. } = Server::start().await;
    for (longest, too_long) in [(&[4096][..], &[4097][..]), (&[2048, 2048], &[2048, 2049])] {
        let mut socket = client.frames(&format!("/quiet?heartbeat={}", u64::MAX)).unwrap();
        assert!(survives(&mut socket, longest));
        assert!(!survives(&mut socket, too_long));
        until_freed(&streams).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clients_close_is_answered_and_frees_its_watch() {
    let Server { client, streams, stop: _stop, .. } = Server::start().await;
    let mut socket = client.frames("/quiet?heartbeat=3600000").unwrap();
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    until_freed(&streams).await;
}
