//! A transaction over HTTP, in the console, and in a trace.

use std::sync::Arc;

use axum::routing::post;
use axum::{Json, Router};
use evenfold::store::Store;
use evenfold::web::{Conditions, Console};
use evenfold_tests::http::Client;
use evenfold_tests::smallbank;
use futures::TryStreamExt;
use serde_json::json;
use tokio::net::TcpListener;
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::FmtSpan;

use super::{deposit, pair, patient, transfer};

async fn listen(routes: Router) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn it_takes_a_requests_conditions_and_is_a_response() {
    let app = patient().open(Store::memory()).await.unwrap();
    deposit(&app, "ada", 10).await;
    let served = app.clone();
    let pay = async move |conditions: Conditions, Json(amount): Json<u64>| {
        let accounts = pair(&served, "ada", "bo");
        let pay = served.transact(accounts, move |(a, b)| smallbank::transfer(a, b, amount));
        pay.under(conditions).await
    };
    let client = listen(Router::new().route("/pay", post(pay))).await;

    for repeated in [false, true] {
        let answer = client.with("Idempotency-Key", "k").with("If-Match", "\"1\"").post("/pay", 4);
        let end = app.end().await.unwrap().to_string();
        assert_eq!(answer.ok(), json!({"reply": 4, "position": end, "repeated": repeated}));
        assert_eq!(answer.header("evenfold-position"), Some(&*end));
    }
    client.with("If-Match", "\"1\"").post("/pay", 1).is(412, "wrong_version", "at version 2");
    let refused = client.post("/pay", 7);
    refused.is(422, "rejected", "the funds are insufficient");
    let body: serde_json::Value = serde_json::from_str(&refused.text).unwrap();
    assert_eq!(
        body["rejection"],
        json!({"participant": "first", "rejection": "InsufficientFunds"})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_shows_all_of_it_from_any_of_its_commits() {
    let app = patient().open(Store::memory()).await.unwrap();
    let client = listen(Console::new(app.clone()).router()).await;
    deposit(&app, "ada", 10).await;
    for to in ["bo", "cy", "di"] {
        transfer(&app, "ada", to, 1).await.unwrap();
    }
    let commits = client.get("/api/history?aggregate=account&id=ada").ok()["commits"].take();
    let of_cy = client.get("/api/history?aggregate=account&id=cy").ok()["commits"][0].take();
    assert_eq!(commits[0]["transaction"], json!(null));
    assert_eq!(of_cy["transaction"], json!({"id": commits[2]["id"], "index": 1, "count": 2}));
    assert_eq!(client.get("/api/recent").ok()[2]["transaction"], of_cy["transaction"]);

    let whole = |commit: &serde_json::Value| {
        client.get(&format!("/api/transaction?position={}", commit["position"].as_str().unwrap()))
    };
    for commit in [&commits[2], &of_cy] {
        let shown = whole(commit).ok();
        let ids = shown["commits"].as_array().unwrap().iter().map(|it| &it["entity"]["id"]);
        assert_eq!(ids.collect::<Vec<_>>(), ["ada", "cy"]);
        assert_eq!(shown["commits"][1]["events"], of_cy["events"]);
    }
    whole(&commits[0]).is(404, "unknown", "no transaction");
}

#[tokio::test]
async fn its_span_names_its_first_commit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(Arc::new(file.reopen().unwrap()));
    let logger = logger.with_max_level(Level::DEBUG).with_span_events(FmtSpan::CLOSE).finish();
    // With a single subscriber, tracing mutes whatever another test's thread reaches first.
    let _second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging = tracing::subscriber::set_default(logger);

    let app = patient().open(Store::memory()).await.unwrap();
    transfer(&app, "ada", "bo", 0).await.unwrap();
    let first = app.commits().read().try_next().await.unwrap().unwrap();
    app.shutdown().await;
    let span = format!(
        r#"command="transaction" aggregate="account" id="ada" participants=2 commit={} position={} outcome="accepted""#,
        first.id(),
        first.position()
    );
    let log = std::fs::read_to_string(file.path()).unwrap();
    assert!(log.contains(&span), "{span} is not in:\n{log}");
}
