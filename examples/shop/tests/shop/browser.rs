//! The pages, in a real browser. `.ci/browser` runs this.

mod console;
mod erasing;
mod page_input;
mod page_outages;
mod restarts;

use serde_json::json;

use crate::driver::Browser;
use crate::program::Desk;

const MARKUP: &str = "<b id=injected>mug</b><img src=x onerror=alert(1)>";

#[test]
#[ignore = "needs Chromium"]
fn a_line_shows_at_once_in_every_tab_and_as_text_and_is_confirmed_after_resuming() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    let (browser, url) = (Browser::start(), serving.client.url("/"));
    // More tabs than a browser has HTTP/1 connections to one host.
    let tabs: Vec<_> = (0..7).map(|_| browser.open_tab(&url)).collect();
    let (here, there) = (&tabs[6], &tabs[0]);

    browser.click("#pace [value=paused]");
    browser.shows("#pace [aria-pressed=true]", &["Paused"]);
    browser.click("summary");
    let fields =
        [("description", MARKUP), ("code", "M"), ("quantity", "6"), ("unit_price", "2.55")];
    for (name, text) in fields.into_iter().chain([("country", MARKUP)]) {
        browser.fill(&format!("[name={name}]"), text);
    }
    browser.click("#other button");

    for tab in [here, there] {
        browser.switch_to(tab);
        browser.shows("#latest, #confirmed, #gap", &["£15.30", "£0.00", "£15.30"]);
        browser.shows("li.provisional .label", &[MARKUP; 3]);
        browser.shows("#lines em, .bars .gap", &["provisional", "+£15.30", "+£15.30"]);
        browser.shows("#injected, main img", &[]);
    }

    browser.click("#pace [value=running]");
    for tab in [here, there] {
        browser.switch_to(tab);
        browser.shows("#latest, #confirmed, #gap", &["£15.30", "£15.30", "£0.00"]);
        browser.shows(".provisional, #lines em, .bars .gap", &[]);
        browser.shows("li .label", &[MARKUP; 3]);
    }

    let basket = browser.texts("#basket-id").remove(0);
    browser.click(".good");
    browser.shows("#total", &["£18.25"]);
    browser.click("#lines [data-key='1'] .remove");
    browser.shows("#total", &["£2.95"]);
    browser.click("#check-out");
    browser.shows("#total-name", &["Paid"]);
    browser.click("#new-basket");
    browser.switch_to(here);
    browser.shows("#total, #latest", &["£2.95", "£0.00"]);

    browser.open_tab(&format!("{url}console#history?aggregate=basket&id={basket}"));
    // As the description and the country, of the line that was added and removed.
    browser.until(".commits", |all| all.concat().matches(MARKUP).count() == 4);
    browser.shows("#injected, main img", &[]);

    assert_eq!(browser.errors(), json!([]));
}
