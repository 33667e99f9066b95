//! The shop's page under people's hands: double clicks, the Enter key, typed numbers, and phones.

use serde_json::json;

use crate::driver::Browser;
use crate::driver::devices::{double_click, set_width};
use crate::program::{Desk, Serving};

const ENTER: char = '\u{e007}';

/// The elements that reach past the screen, or that hide some of what they hold.
const CUT_OFF: &str = "
    const width = document.documentElement.clientWidth;
    const isCut = (node) => node.getBoundingClientRect().right > width + 1
        || (getComputedStyle(node).overflow !== 'visible'
            && (node.scrollWidth > node.clientWidth + 1 || node.scrollHeight > node.clientHeight + 1));
    return [...document.querySelectorAll('header *, main *:not(input, .track, .track *)')]
        .filter((node) => node.checkVisibility() && isCut(node))
        .map((node) => node.id || node.className || node.tagName)
        .concat(document.documentElement.scrollWidth > width ? ['the page'] : [])";

#[track_caller]
pub fn complains(browser: &Browser, words: &str) {
    // The complaint fades, and its text stays.
    let text = "document.querySelector('#problem').textContent";
    browser.until_true(&format!("{text}.includes({words:?})"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_does_what_people_mean_and_fits_their_phones() {
    let desk = Desk::with_days(0);
    let (serving, browser) = (desk.serve(""), Browser::start());
    browser.open_tab(&serving.client.url("/"));
    browser.until(".good", |goods| !goods.is_empty());

    a_double_click_counts_once_except_on_the_shelf(&browser);
    numbers_are_read_as_they_were_meant_or_refused(&browser);
    enter_in_the_country_adds_nothing(&browser);
    nothing_is_cut_off_on_a_phone(&browser, &serving);
}

fn a_double_click_counts_once_except_on_the_shelf(browser: &Browser) {
    double_click(browser, ".good", || ());
    browser.shows("#total", &["£5.90"]);
    double_click(browser, ".remove", || browser.shows("#lines .amount", &["£2.95"]));

    // A second removal would be sent before this checkout.
    let basket = browser.run("return localStorage.basket");
    double_click(browser, "#check-out", || browser.shows("#total-name", &["Paid"]));
    assert_eq!(browser.run("return localStorage.basket"), basket);
    browser.shows("#lines .amount, #total", &["£2.95", "£2.95"]);

    browser.click("#new-basket");
    browser.shows("#total", &["£0.00"]);
}

fn numbers_are_read_as_they_were_meant_or_refused(browser: &Browser) {
    let enter = |field: &str, text: &str| {
        browser.fill(&format!("[name={field}]"), &format!("{text}{ENTER}"));
    };
    browser.click("summary");
    browser.fill("[name=code]", "M");
    enter("unit_price", "1,000");
    complains(browser, "price: it could be 1000 or 1;");
    enter("unit_price", "1.250");
    complains(browser, "price: that point could mark thousands");

    browser.fill("[name=unit_price]", "£2,55");
    enter("quantity", "0");
    complains(browser, "quantity: it is at least 1");
    // A field for numbers would drop the comma, and order fifteen.
    enter("quantity", "1,5");
    enter("quantity", "2");
    browser.shows("#lines .amount", &["£5.10"]);
}

fn enter_in_the_country_adds_nothing(browser: &Browser) {
    browser.fill("[name=country]", &format!("Peru{ENTER}"));
    browser.click(".good");
    browser.until("#lines .amount", |amounts| amounts[0] == "£2.95");
    assert_eq!(browser.texts("#lines .detail"), ["× 1 · Peru", "× 2 · France"]);
}

fn nothing_is_cut_off_on_a_phone(browser: &Browser, serving: &Serving) {
    let client = &serving.client;
    let lines = format!("/baskets/{}/lines", browser.texts("#basket-id")[0]);
    client.send("PATCH", "/controls", json!({"pace": "paused"})).ok();
    for number in 0..8 {
        let line = json!({
            "code": number.to_string(), "quantity": 1000, "unit_price": "1999.99",
            "description": format!("{} {}", "A very long name".repeat(4), "W".repeat(50)),
            "country": "The United Kingdom of Great Britain and Northern Ireland",
        });
        client.post(&lines, line).ok();
    }
    browser.until("#lines li", |lines| lines.len() == 10);
    for width in [360, 320] {
        set_width(browser, width);
        assert_eq!(browser.run(CUT_OFF), json!([]), "at {width} pixels");
    }
    assert_eq!(browser.texts("#basket-size"), ["10 lines"]);
}
