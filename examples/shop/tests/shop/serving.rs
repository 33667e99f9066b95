//! `shop serve`, through its routes.

use evenfold_tests::http::Messages;
use serde_json::{Value, json};

use crate::program::{Desk, signal};

const LINES: &str = "/baskets/a/lines";

fn mugs(changes: Value) -> Value {
    let mut line = json!({
        "code": "MUG", "description": "A mug", "quantity": 6, "unit_price": "2.55",
        "country": "Côte d'Ivoire",
    });
    line.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    line
}

/// The first board in which this place holds `value`.
fn until(boards: &mut Messages, place: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    boards.find(|board| board.pointer(place) == Some(&value)).expect("the stream goes on")
}

#[test]
fn a_country_shows_each_line_at_once_and_as_the_report_does() {
    let desk = Desk::with_days(0);
    let mut serving = desk.serve("--store store");
    let client = &serving.client;
    let revenue = || client.get("/countries/C%C3%B4te%20d'Ivoire").ok()["revenue"].clone();
    client.send("PATCH", "/controls", json!({"pace": "paused"})).ok();
    client.get("/countries/Peru").is(404, "not_found", "Peru");

    let keyed = client.with("Idempotency-Key", "first");
    for _ in 0..2 {
        assert_eq!(keyed.post(LINES, mugs(json!({"customer": 17850}))).ok()["reply"], 1);
        assert_eq!(revenue(), "15.300");
    }
    let untidy = mugs(json!({"country": " Co\u{302}te  d'Ivoire", "customer": "17850"}));
    client.post(LINES, untidy).ok();
    client.post("/baskets/b/lines", mugs(json!({"quantity": -1, "customer": null}))).ok();
    assert_eq!(revenue(), "28.050");

    client.send("DELETE", "/baskets/a/lines/1", "").ok();
    client.with("If-Match", "\"2\"").post("/baskets/a/checkout", "").is(412, "wrong_version", "3");
    let tag = client.get("/baskets/a").header("etag").unwrap().to_owned();
    assert_eq!(
        client.with("If-Match", tag).post("/baskets/a/checkout", "").ok()["reply"],
        "15.300"
    );
    client.post(LINES, mugs(json!({}))).is(422, "rejected", "already checked out");
    assert_eq!(revenue(), "12.750");

    assert_eq!(signal(&mut serving.shop, "TERM"), Some(0));
    let report = desk.json("report --store store");
    assert_eq!(report["countries"], json!({"Côte d'Ivoire": "12.750"}));
    assert_eq!(report["customers"], 1);
}

#[test]
fn a_bad_request_is_told_its_cause_and_stores_nothing() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    let client = &serving.client;
    for (field, value) in [
        ("code", json!(" ")),
        ("code", json!(7)),
        ("description", json!("a".repeat(2001))),
        ("quantity", json!(1.5)),
        ("quantity", json!(1_u64 << 40)),
        ("unit_price", json!(2.55)),
        ("unit_price", json!("2.5555")),
        ("unit_price", json!("9".repeat(60))),
        ("country", json!("")),
        ("country", json!("a".repeat(700))),
        ("customer", json!(-1)),
        ("costumer", json!(1)),
    ] {
        client.post(LINES, mugs(json!({field: value}))).is(422, "malformed", field);
    }
    client.post(LINES, "{}").is(422, "malformed", "missing field `code`");
    client.post(LINES, r#"{"code": "#).is(400, "malformed", "EOF");
    client.post(LINES, mugs(json!({"quantity": 1_000_001}))).is(422, "rejected", "at most");
    for size in [64 << 10, 16 << 20] {
        client.post(LINES, " ".repeat(size + 1)).is(413, "too_large", "the limit is 65536 bytes");
    }
    let far = format!("/baskets/{}/lines", "a".repeat(300));
    client.post(&far, mugs(json!({}))).is(413, "too_large", "id");

    client.send("DELETE", "/baskets/a/lines/one", "").is(400, "malformed", "one");
    client.send("DELETE", "/baskets/a/lines/1", "").is(422, "rejected", "no line 1");
    client.send("PATCH", "/controls", json!({"pace": "fast"})).is(422, "malformed", "pace");
    client.get("/countries/%FF").is(400, "malformed", "UTF-8");
    client.get(LINES).is(405, "wrong_method", "GET");
    client.get("/till").is(404, "not_found", "/till");

    let stranger = client.with("Origin", "https://elsewhere.example");
    stranger.post(LINES, mugs(json!({}))).is(403, "cross_origin", "");
    stranger.send("PATCH", "/controls", json!({"visitors": true})).is(403, "cross_origin", "");
    assert_eq!(client.get("/baskets/a").ok()["version"], 0);
}

#[test]
fn latest_and_confirmed_part_while_processors_are_paused_and_meet_when_they_are_slow() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    let client = &serving.client;
    let boards = &mut client.events("/baskets/a/board");
    client.post(LINES, mugs(json!({}))).ok();
    for figure in ["/revenue", "/products/0", "/basket/total"] {
        let boards = &mut client.events("/baskets/a/board");
        until(boards, &format!("{figure}/confirmed/text"), "£15.30");
    }

    client.send("PATCH", "/controls", json!({"pace": "paused"})).ok();
    client.post(LINES, mugs(json!({"quantity": 1}))).ok();
    let board = until(boards, "/lines", 2);
    for figure in ["/revenue", "/countries/0", "/products/0", "/basket/total"] {
        let figure = board.pointer(figure).unwrap();
        let texts = ["latest", "confirmed", "gap"].map(|amount| &figure[amount]["text"]);
        assert_eq!(texts, ["£17.85", "£15.30", "£2.55"], "{board}");
        assert_eq!(figure["provisional"], true);
    }
    assert_eq!([0, 1].map(|at| &board["basket"]["lines"][at]["provisional"]), [true, false]);

    client.send("PATCH", "/controls", json!({"pace": "slow"})).ok();
    assert_eq!(until(boards, "/revenue/provisional", false)["revenue"]["confirmed"]["size"], 17.85);
}

#[test]
fn visitors_come_only_when_they_are_let_in() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    let boards = &mut serving.client.socket("/baskets/a/board").unwrap();
    assert_eq!(boards.find(|board| board["error"].is_null()).unwrap()["lines"], 0);

    serving.client.send("PATCH", "/controls", json!({"visitors": true})).ok();
    let board = boards.find(|board| board["countries"][1].is_object()).unwrap();
    assert_eq!(board["controls"], json!({"pace": "running", "visitors": true}));
}

#[test]
fn the_console_is_found_with_or_without_a_last_slash() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    for path in ["/console", "/console/"] {
        assert!(serving.client.get(path).text.contains("<title>Evenfold console"), "{path}");
    }
}

#[test]
fn metrics_count_the_commands_and_name_no_basket() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    for _ in 0..3 {
        serving.client.post("/baskets/private/lines", mugs(json!({}))).ok();
    }
    let metrics = serving.client.get("/metrics").text;
    assert!(metrics.contains("\nevenfold_commits_total 3\n"), "{metrics}");
    assert!(metrics.contains("# TYPE evenfold_command_seconds histogram"), "{metrics}");
    assert!(!metrics.contains("private"), "{metrics}");
}

#[test]
fn ctrl_c_ends_open_streams_and_removes_a_temporary_store() {
    let desk = Desk::with_days(0);
    let mut serving = desk.serve("");
    serving.client.send("PATCH", "/controls", json!({"pace": "paused", "visitors": true})).ok();
    let mut boards = serving.client.events("/baskets/a/board");
    until(&mut boards, "/revenue/provisional", true);
    assert_eq!(desk.temporary_folders(), 1);

    assert_eq!(signal(&mut serving.shop, "INT"), Some(0));
    assert_eq!(desk.temporary_folders(), 0);
    // This panics if the stream was cut off rather than ended.
    boards.for_each(drop);
}

#[test]
fn a_port_that_is_taken_is_named_and_no_store_is_made() {
    let desk = Desk::with_days(0);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let message = desk.failure(&format!("serve --store store --listen {address}"), 1);
    assert!(message.contains(&format!("cannot listen on {address}")), "{message}");
    assert!(!desk.path("store").exists());
}
