//! The console shows a view's rows, latest and confirmed, by key and by page.

use evenfold::{Project, Projection, Route, Row};
use evenfold_tests::bank::{AccountEvent, Note};
use evenfold_tests::on_every_store;
use serde::{Deserialize, Serialize};

use super::*;

on_every_store!(rows_are_shown_latest_and_confirmed_by_key_and_by_page);

/// Each note, under its length and its first letter. An empty one halts the view.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "notes", from = Account, key = (u64, String), codec = bincode)]
struct Notes {
    texts: Vec<String>,
}

impl Route<Account> for Notes {
    fn keys(fact: &Fact<Account>) -> Vec<(u64, String)> {
        let AccountEvent::Noted { text } = fact.event else { return Vec::new() };
        vec![(text.len() as u64, text.chars().take(1).collect())]
    }
}

impl Project<Account> for Notes {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        match fact.event {
            AccountEvent::Noted { text } if !text.is_empty() => row.texts.push(text.clone()),
            _ => std::panic::resume_unwind(Box::new("the note is empty")),
        }
    }
}

async fn note(ops: &Operated, id: &str, text: &str) {
    ops.app.entity::<Account>(id).send(Note(text.to_owned())).await.unwrap();
}

async fn rows_are_shown_latest_and_confirmed_by_key_and_by_page(site: Site) {
    let ops = Operated::open_at(bank(), &site).await;
    let ids: Vec<_> = (10..35).map(|number| format!("a{number}")).collect();
    ops.deposit_to(&ids).await;
    in_time("it is confirmed", ops.app.view::<Statement>().caught_up()).await.unwrap();
    ops.act(json!({ "action": "pause_view", "name": "statement" }));
    ops.deposit_to(["a10", "b"]).await;

    let row = |rest: &str| ops.get(&format!("rows?view=statement&{rest}"))["items"][0].take();
    let (latest, confirmed) = (row("key=a10"), row("key=a10&confirmed=true"));
    assert_eq!(latest["value"]["json"], r#"{"paid_in":2,"paid_out":0}"#);
    assert_eq!(confirmed["value"]["json"], r#"{"paid_in":1,"paid_out":0}"#);
    assert_eq!([&latest["is_provisional"], &confirmed["is_provisional"]], [true, false]);
    assert_eq!(latest["entity"], json!({ "aggregate": "account", "id": "a10" }));
    assert_eq!(row(&format!("row={}", latest["row"].as_str().unwrap())), latest);
    assert_eq!(row("key=b&confirmed=true")["value"], Value::Null);

    let all = |how: &str| {
        let first = ops.get(&format!("rows?view=statement{how}"));
        let cursor = first["next"].as_str().unwrap();
        let second = ops.get(&format!("rows?view=statement{how}&cursor={cursor}"));
        assert_eq!((length(&first["items"]), &second["next"]), (20, &Value::Null));
        [each(&first["items"], "/entity/id"), each(&second["items"], "/entity/id")].concat()
    };
    assert_eq!(all("&confirmed=true"), ids);
    assert_eq!(all(""), [&ids[..], &["b".to_owned()]].concat());
    ops.app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_row_of_many_entities_is_found_by_its_key_and_leads_to_them() {
    let ops = Operated::open(bank().projection::<Notes>()).await;
    for (id, text) in [("ada", "hi"), ("bob", "hello"), ("cy", "ho")] {
        note(&ops, id, text).await;
    }
    let row = ops.get("rows?view=notes&key=%5B2,%22h%22%5D")["items"][0].take();
    assert_eq!([&row["key"], &row["value"]["json"]], [r#"[2,"h"]"#, r#"{"texts":["hi","ho"]}"#]);
    assert_eq!(row["entity"], Value::Null);
    let found = ops.get(&format!("find?view=notes&row={}", row["row"].as_str().unwrap()));
    assert_eq!(each(&found["items"], "/entity/id"), ["cy", "ada"]);
    assert_eq!(
        ops.get("rows?view=totals&row=")["items"][0]["value"]["json"],
        r#"{"events":3,"held":0}"#
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_rows_halted_views_and_bad_requests_say_what_is_wrong() {
    let ops = Operated::open(bank().projection::<Notes>()).await;
    for _ in 0..3 {
        note(&ops, "ada", &"x".repeat(100_000)).await;
    }
    let listed = ops.get("rows?view=notes")["items"][0].take();
    let cut = json!({ "json": r#"{"texts":["#, "size": 300_020, "is_cut": true });
    assert_eq!(listed["value"], cut);
    let alone = ops.get(&format!("rows?view=notes&row={}", listed["row"].as_str().unwrap()));
    assert_eq!(alone["items"][0]["value"]["json"].as_str().unwrap().len(), 200_016);

    let get = |rest: &str| ops.client.get(&format!("/ops/api/{rest}"));
    get("rows?view=nope").is(404, "unknown", "nope");
    get("rows?view=notes&key=seven").is(400, "malformed", "key");
    get("rows?view=notes&row=zz").is(400, "malformed", "key");
    get("rows?view=notes&row=00").is(400, "malformed", "this view's type");
    get("rows?view=notes&cursor=7").is(400, "malformed", "cursor");
    get("find?view=notes").is(400, "malformed", "go together");

    note(&ops, "ada", "").await;
    let halted = ops.get("rows?view=notes");
    assert!(halted["problem"].as_str().unwrap().contains("the note is empty"), "{halted}");
}
