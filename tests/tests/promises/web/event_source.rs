//! A browser's `EventSource` gives up at any status but 200, so a failure that may pass has none.

use std::sync::atomic::Ordering::SeqCst;

use evenfold::store::Store;
use evenfold_tests::faults::Faults;
use evenfold_tests::http::Client;

use super::{Server, patient};

const AHEAD: &str = "/statements/a/live?evenfold-position=7fffffffffffffff";

fn event_source(client: &Client) -> Client {
    client.with("Accept", "text/event-stream")
}

#[track_caller]
fn assert_is_told_to_come_back(client: &Client, path: &str, error: &str) {
    let errors: Vec<_> = event_source(client).events(path).map(|it| it["error"].clone()).collect();
    assert_eq!(errors, [error]);
    assert!(event_source(client).get(path).text.lines().any(|line| line == "retry: 1000"));

    // Other clients can read a status, and decide for themselves.
    client.get(path).is(503, error, "");
    assert_eq!(client.socket(path).err(), Some(503));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_told_to_come_back_by_an_app_that_has_stopped() {
    let Server { app, client, stop: _stop, .. } = Server::start().await;
    app.shutdown().await;
    assert_is_told_to_come_back(&client, "/silence", "stopped");
    assert_is_told_to_come_back(&client, AHEAD, "stopped");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_told_to_come_back_while_its_position_cannot_be_checked() {
    let (store, faults) = Faults::around(Store::memory());
    let Server { client, stop: _stop, .. } = Server::on(patient(), store).await;
    faults.is_down.store(true, SeqCst);
    assert_is_told_to_come_back(&client, AHEAD, "unavailable");

    faults.is_down.store(false, SeqCst);
    event_source(&client).get(AHEAD).is(400, "malformed", "beyond the end");
}
