//! The shop's page while the shop restarts, hangs, or has views that cannot answer.

use std::process::Command;

use evenfold_tests::reverse_proxy::Port;
use serde_json::json;

use super::page_input::complains;
use crate::controls::{ShortTail, in_console, mug};
use crate::driver::Browser;
use crate::driver::devices::set_width;
use crate::program::{Desk, Serving, signal};

/// A network on which each `DELETE` waits for `window.gate`, and is lost if that gives true.
/// The first answer to each checkout is lost as well. Time does not count, since tests may be slow.
const NETWORK: &str = "
    const [fetch, answered] = [window.fetch, new Set()];
    window.sent = [];
    window.hold = () => (window.gate = new Promise((resolve) => (window.release = resolve)));
    window.fetch = async (path, { signal, ...request }) => {
        sent.push(request.method);
        if (request.method === 'DELETE' && await window.gate) throw new TypeError('lost');
        const [response, key] = [await fetch(path, request), request.headers['Idempotency-Key']];
        if (!path.endsWith('checkout') || answered.has(key)) return response;
        answered.add(key);
        throw new TypeError('lost');
    };";

/// Whether a notice is on the screen, wherever the page is scrolled to, and the basket is greyed.
const LOOKS_STALE: &str = "(() => {
    const { top, bottom } = document.querySelector('#outage').getBoundingClientRect();
    const isGrey = getComputedStyle(document.querySelector('.till')).filter !== 'none';
    return 0 <= top && top < bottom && bottom <= innerHeight && isGrey;
})()";

#[test]
#[ignore = "needs Chromium"]
fn a_shopper_pays_only_for_what_they_meant_to_whatever_is_lost_on_the_way() {
    let (desk, port, browser) = (Desk::with_days(0), Port::claim(), Browser::start());
    let serve = || desk.serve_at(&port.address, "--store store");
    let mut serving = serve();
    browser.open_tab(&serving.client.url("/"));
    browser.until(".good", |goods| !goods.is_empty());
    browser.run(NETWORK);
    browser.click(".good");
    browser.click(".good:nth-child(2)");
    browser.shows("#total", &["£4.20"]);
    let basket = format!("/baskets/{}", browser.texts("#basket-id")[0]);
    let remove_and_check_out = |line: u32| {
        browser.run("sent.length = 0; hold(); document.querySelector('#problem').textContent = ''");
        browser.click(&format!("#lines [data-key='{line}'] .remove"));
        browser.click("#check-out");
        browser.until_true("sent.length > 0");
        assert_eq!(browser.run("return sent"), json!(["DELETE"]));
    };

    // A removal that is lost for good takes the checkout with it.
    remove_and_check_out(1);
    browser.run("release(true)");
    complains(&browser, "What you did after it was not sent");
    assert_eq!(browser.run("return sent"), json!(["DELETE", "DELETE", "DELETE"]));

    // Someone else's line, which the shopper had not seen, stops the checkout.
    browser.click(".good:nth-child(2)");
    browser.shows("#total", &["£5.45"]);
    remove_and_check_out(1);
    serving.client.post(&format!("{basket}/lines"), mug()).ok();
    browser.run("release(false)");
    complains(&browser, "nothing was paid, because the basket has changed");
    browser.shows("#total-name, #total", &["Total", "£3.50"]);

    // A removal that is sent again after a restart still comes first.
    remove_and_check_out(4);
    assert_eq!(signal(&mut serving.shop, "TERM"), Some(0));
    browser.until_true(LOOKS_STALE);
    let _serving = serve();
    browser.run("release(true); gate = false");
    browser.shows("#total-name, #total", &["Paid", "£2.50"]);
    browser.until_true("document.querySelector('#check-out').ariaBusy === 'false'");
    assert_eq!(browser.run("return sent"), json!(["DELETE", "DELETE", "POST", "POST"]));
    assert_eq!(browser.run("return document.querySelector('#problem').textContent"), "");
}

fn send_signal(serving: &Serving, name: &str) {
    let kill = format!("kill -s {name} {}", serving.shop.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

#[test]
#[ignore = "needs Chromium"]
fn a_hung_shop_and_a_pause_past_the_tail_show_at_the_basket() {
    let (desk, browser) = (Desk::with_days(0), Browser::start());
    let (hung, paused) = (desk.serve(""), ShortTail::serve());
    let tabs = [&hung.client, &paused.client].map(|client| {
        let tab = browser.open_tab(&client.url("/"));
        set_width(&browser, 360);
        browser.shows("#link", &["Live"]);
        browser.run("document.querySelector('#basket').scrollIntoView()");
        tab
    });
    send_signal(&hung, "STOP");

    in_console(&paused.client, "pause_view", "countries");
    browser.shows("#mixed, #pace [aria-pressed=true]", &["Mixed"]);
    paused.overflow();
    browser.until("#outage", |said| said.concat().contains("set them to Running"));
    browser.until_true(LOOKS_STALE);
    browser.click("#pace [value=running]");
    browser.shows("#link, #pace [aria-pressed=true], #mixed, #outage", &["Live", "Running"]);

    browser.switch_to(&tabs[0]);
    browser.until("#outage", |said| said.concat().contains("not answering"));
    browser.until_true(LOOKS_STALE);
    send_signal(&hung, "CONT");
    browser.shows("#link, #outage, .stale", &["Live"]);
}
