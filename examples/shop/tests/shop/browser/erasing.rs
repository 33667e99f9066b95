//! Erasing in the console. The shop has no personal values, so this serves an app of its own.

use std::time::Duration;

use evenfold::web::Console;
use evenfold_tests::members::{Member, club, rename};
use serde_json::json;
use tokio::net::TcpListener;

use crate::driver::Browser;

const MARKUP: &str = "<b id=injected>Ada</b>";

// The driver blocks, so the server needs threads of its own.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium"]
async fn a_subject_is_erased_once_it_has_been_typed_twice() {
    let app = club().timeout(Duration::from_secs(100)).open("memory:").await.unwrap();
    app.entity::<Member>("ada").send(rename(MARKUP)).await.unwrap();
    let console = Console::new(app);
    let routes = axum::Router::new()
        .nest("/all", console.clone().with_actions().with_personal_values().router())
        .nest("/plain", console.router());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let (browser, history) = (Browser::start(), "#history?aggregate=member&id=ada");

    browser.open_tab(&format!("{url}/plain{history}"));
    // In the state, and in the event.
    browser.shows("pre .badge", &["sealed"; 2]);
    browser.shows("[href='#erase'], #eraser", &[]);

    browser.open_tab(&format!("{url}/all{history}"));
    browser.shows("pre .string, #injected", &[format!("{MARKUP:?}").as_str(); 2]);
    browser.click("[href='#erase']");
    browser.shows("#eraser h2", &["Erase a subject"]);
    browser.fill("[name=subject]", "ada");
    browser.fill("[name=confirmation]", "ad");
    browser.shows("#eraser button:disabled", &["Erase for good"]);
    browser.fill("[name=confirmation]", "ada");
    browser.click("#eraser button:enabled");
    browser.shows("#erasure strong", &["Erased"]);

    browser.open_tab(&format!("{url}/all{history}"));
    browser.shows("pre .badge, pre .string", &["erased"; 2]);
    assert_eq!(browser.errors(), json!([]));
}
