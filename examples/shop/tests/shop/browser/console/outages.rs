//! An app that hangs, and a reply that is lost.

use std::process::Command;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;

use super::*;
use crate::program::Desk;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium"]
async fn a_hung_app_is_not_called_live_nor_a_lost_reply_a_failure() {
    let (desk, browser) = (Desk::with_days(0), Browser::start());
    let serving = desk.serve("");
    let signal = |name: &str| {
        let kill = format!("kill -s {name} {}", serving.shop.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    };
    browser.open_tab(&serving.client.url("/console"));
    browser.shows("#mode", &["Live"]);
    signal("STOP");
    // A request that has timed out would say "Offline".
    browser.shows("#mode", &["Not answering"]);
    browser.mentions("#notices p", "has not answered for");
    signal("CONT");
    browser.shows("#mode, #notices p", &["Live"]);

    let loses_replies = from_fn(async |request: Request, next: Next| {
        let is_action = request.method() == Method::POST;
        let response = next.run(request).await;
        let is_lost = is_action && response.status().is_success();
        if is_lost { StatusCode::BAD_GATEWAY.into_response() } else { response }
    });
    let app = program().open("memory:").await.unwrap();
    browser.open_tab(&format!("{}/ops", serve(consoles(&app).layer(loses_replies)).await));
    browser.click(&button("pause_view", "totals"));
    browser.shows(&state_of("totals"), &["Paused"]);
    browser.shows("#notices strong", &["The action may have been carried out"]);
}
