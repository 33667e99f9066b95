//! Pages behind nginx and Caddy, which answer 502 while the shop restarts.

use evenfold_tests::reverse_proxy::{Kind, Port, ReverseProxy, documented};
use serde_json::Value;

use crate::driver::Browser;
use crate::program::{Desk, signal};

/// The shop's page and the console, behind one proxy.
struct Tabs {
    shop: Value,
    console: Value,
    _proxy: ReverseProxy,
}

/// Watches a board with the manual's function and with a bare `EventSource`, and counts commands.
const SPY: &str = r#"
    const url = `baskets/${localStorage.basket}/board`;
    window.bare = new EventSource(url);
    window.failures = 0;
    watch(url, (message) => message.error ? (failures += message.error === "disconnected") : (window.watched = message));

    const fetch = window.fetch;
    window.keys = [];
    window.fetch = (path, options) => (keys.push(options.headers["Idempotency-Key"]), fetch(path, options));
"#;

#[test]
#[ignore = "needs Chromium, nginx and Caddy"]
fn both_pages_and_the_manuals_watch_come_back_after_a_restart_behind_a_proxy() {
    let (desk, port, browser) = (Desk::with_days(0), Port::claim(), Browser::start());
    let mut serving = desk.serve_at(&port.address, "--store store");
    let all = [Kind::Nginx, Kind::Caddy].map(|kind| {
        let proxy = ReverseProxy::documented(kind, &serving.client);
        let shop = browser.open_tab(&proxy.client.url("/"));
        browser.click(".good");
        browser.shows("#link, #total", &["Live", "£2.95"]);
        browser.run(&format!("{}{SPY}", documented("js")));
        browser.until_true("window.watched?.basket.lines.length === 1 && bare.readyState === 1");
        let console = browser.open_tab(&proxy.client.url("/console"));
        browser.shows("#mode", &["Live"]);
        Tabs { shop, console, _proxy: proxy }
    });

    assert_eq!(signal(&mut serving.shop, "TERM"), Some(0));
    for tabs in &all {
        browser.switch_to(&tabs.shop);
        browser.shows("#link", &["Reconnecting"]);
        browser.click(".good");
        // The complaint fades, and its text stays.
        browser.until_true("document.querySelector('#problem').textContent.includes('be reached')");
        assert_eq!(browser.run("return `${keys.length} of ${new Set(keys).size}`"), "3 of 1");
        browser.until_true("bare.readyState === EventSource.CLOSED && failures > 1");

        browser.switch_to(&tabs.console);
        browser.shows("#mode", &["Offline"]);
        browser.until("#notices p", |said| {
            said.iter().any(|it| it == "The app does not answer (502).")
        });
    }

    let _serving = desk.serve_at(&port.address, "--store store");
    for tabs in &all {
        browser.switch_to(&tabs.shop);
        browser.shows("#link", &["Live"]);
        browser.click(".good");
        browser.shows("#total", &["£5.90"]);
        browser.until_true("watched.basket.lines.length === 2");

        browser.switch_to(&tabs.console);
        browser.shows("#mode, #notices p", &["Live"]);
        for (action, next) in [("pause_view", "resume_view"), ("resume_view", "pause_view")] {
            browser.click(&format!("[data-request*={action}][data-request*=countries]"));
            browser.until(&format!("[data-request*={next}][data-request*=countries]"), |it| {
                it.len() == 1
            });
        }
    }
}
