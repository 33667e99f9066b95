//! Commands over HTTP: receipts, conditions, errors and origins.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use evenfold::limits;
use evenfold::store::Store;
use evenfold_tests::bank::bank;
use evenfold_tests::faults::{Faults, Mishap};
use serde_json::json;

use super::{Server, patient};

const DEPOSITS: &str = "/accounts/a/deposits";

#[tokio::test(flavor = "multi_thread")]
async fn a_receipt_has_the_reply_and_gives_its_version_and_position_as_headers() {
    let Server { app, client, stop: _stop, .. } = Server::start().await;
    client.post(DEPOSITS, 20).ok();
    let answer = client.post(DEPOSITS, 30);

    let end = app.end().await.unwrap().to_string();
    assert_eq!(answer.ok(), json!({"reply": 50, "version": 2, "position": end, "repeated": false}));
    assert_eq!(answer.header("etag"), Some(r#""2""#));
    assert_eq!(answer.header("evenfold-position"), Some(&*end));

    let read = client.get("/accounts/a");
    assert_eq!(read.ok(), json!({"value": 50, "version": 2, "position": end}));
    assert_eq!(read.header("etag"), Some(r#""2""#));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_idempotency_key_gives_the_first_answer_even_with_its_old_version() {
    let server = Server::start().await;
    let client = server.client.with("If-Match", r#""0""#);
    let first = client.with("Idempotency-Key", "k").post(DEPOSITS, 20).ok();
    let again = client.with("Idempotency-Key", r#""k""#).post(DEPOSITS, 20).ok();

    assert_eq!((&first["repeated"], &again["repeated"]), (&json!(false), &json!(true)));
    assert_eq!(first["position"], again["position"]);
    assert_eq!(server.client.get("/accounts/a").ok()["value"], 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_runs_only_at_the_version_that_it_names() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    let creating = client.with("If-None-Match", "*");
    let tag = creating.post(DEPOSITS, 1).header("etag").unwrap().to_owned();
    creating.post(DEPOSITS, 1).is(412, "wrong_version", "at version 1");

    client.with("If-Match", &tag).post(DEPOSITS, 1).ok();
    client.with("If-Match", &tag).post(DEPOSITS, 1).is(412, "wrong_version", "at version 2");
    assert_eq!(client.with("If-Match", r#"W/"2""#).post(DEPOSITS, 1).ok()["reply"], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tag_to_which_a_proxy_has_added_its_coding_names_the_same_version() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    for tag in [r#""0-gzip""#, r#""1-zstd""#, r#""2-br""#, r#""3-deflate""#, r#"W/"4-gzip""#] {
        client.with("If-Match", tag).post(DEPOSITS, 1).ok();
        client.with("If-Match", tag).post(DEPOSITS, 1).is(412, "wrong_version", "");
    }
    for tag in [r#""5-6""#, r#""5-""#, r#""-gzip""#, r#""5-gzip", "6-gzip""#] {
        client.with("If-Match", tag).post(DEPOSITS, 1).is(400, "malformed", "If-Match");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_that_cannot_be_honoured_is_named_and_nothing_is_stored() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    let long = "k".repeat(limits::COMMAND_KEY + 1);
    let tags = ["*", "", r#""x""#, r#""0", "1""#, "-1", "99999999999999999999"];
    let others = [("Idempotency-Key", ""), ("Idempotency-Key", &long), ("If-None-Match", "\"0\"")];
    for (name, value) in tags.map(|tag| ("If-Match", tag)).into_iter().chain(others) {
        client.with(name, value).post(DEPOSITS, 1).is(400, "malformed", name);
    }
    let twice = client.with("Idempotency-Key", "a").with("Idempotency-Key", "b");
    twice.post(DEPOSITS, 1).is(400, "malformed", "twice");
    assert_eq!(client.get("/accounts/a").ok()["version"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_senders_own_mistakes_are_named_and_not_worth_a_retry() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    let rejected = client.post("/accounts/a/withdrawals", 1);
    rejected.is(422, "rejected", "the funds are insufficient");
    assert_eq!(rejected.json()["rejection"], "InsufficientFunds");
    assert_eq!(rejected.header("retry-after"), None);

    client.post("/accounts/a/withdrawals", "{").is(422, "malformed", "expected u64");
    client.post("/accounts/a/withdrawals", "1 1").is(400, "malformed", "trailing characters");
    let essay = json!("a".repeat(limits::EVENT));
    client.post("/accounts/a/notes", essay).is(413, "too_large", "an event is too large");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_on_the_server_says_whether_to_retry_and_keeps_its_cause_to_itself() {
    let (store, faults) = Faults::around(Store::memory());
    let Server { app, client, stop: _stop, .. } = Server::on(patient(), store).await;

    let panicked = client.get("/accounts/a/secret");
    panicked.is(500, "internal", "panicked");
    assert!(!panicked.text.contains("hunter2") && panicked.header("retry-after").is_none());

    faults.plan([Mishap::Refused]);
    let refused = client.post(DEPOSITS, 1);
    refused.is(503, "unavailable", "the store");
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert!(!refused.text.contains("cut the store off"), "{}", refused.text);
    assert_eq!(client.post(DEPOSITS, 1).ok()["reply"], 1);

    app.shutdown().await;
    assert_eq!(client.post(DEPOSITS, 1).is(503, "stopped", "").header("retry-after"), Some("1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_in_doubt_is_settled_by_sending_its_key_again() {
    let (store, faults) = Faults::around(Store::memory());
    let server = Server::on(bank().timeout(Duration::from_millis(300)), store).await;
    let client = server.client.with("Idempotency-Key", "k");
    let try_until = |is_done: &dyn Fn(u16) -> bool| {
        (0..400).map(|_| client.post(DEPOSITS, 5)).find(|answer| is_done(answer.status)).unwrap()
    };

    faults.holds_appends.send_replace(true);
    let in_doubt = try_until(&|status| status != 503 && faults.groups.load(SeqCst) > 0);
    in_doubt.is(504, "in_doubt", "the same Idempotency-Key");
    assert_eq!(in_doubt.header("retry-after"), None);

    faults.holds_appends.send_replace(false);
    let settled = try_until(&|status| status < 500).ok();
    assert_eq!((&settled["reply"], &settled["repeated"]), (&json!(5), &json!(true)));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_pages_of_other_origins_are_refused() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    let (site, origin) = (|site| client.with("Sec-Fetch-Site", site), client.url(""));
    let behind_a_proxy = site("same-origin").with("Origin", "https://bank.example");
    for welcome in [client.clone(), client.with("Origin", &origin), site("none"), behind_a_proxy] {
        welcome.post("/guarded", "").ok();
    }
    let others = ["null", "http://127.0.0.1", &format!("{origin}0"), "https://bank.example"];
    let others = others.map(|other| client.with("Origin", other));
    for stranger in others.into_iter().chain([site("cross-site"), site("same-site")]) {
        stranger.post("/guarded", "").is(403, "cross_origin", "another origin");
    }
}
