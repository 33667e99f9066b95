//! An entity's history shows all that was stored, exactly, whatever its codec.

use std::collections::BTreeMap;

use evenfold::{Aggregate, Clock, Context, Decide, Decision, Event, Evolve, Timestamp};
use evenfold::{emit, reply};
use evenfold_tests::bank::Note;
use evenfold_tests::on_every_store;
use serde::{Deserialize, Serialize};

use super::*;

on_every_store!(any_id_finds_its_history_with_its_text_and_numbers_intact);

impl Operated {
    fn history(&self, aggregate: &str, id: &str, after: &Value) -> Value {
        let id: String = id.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let after = after.as_str().map(|after| format!("&after={after}")).unwrap_or_default();
        self.get(&format!("history?aggregate={aggregate}&id={id}{after}"))
    }

    fn first_commit(&self, aggregate: &str, id: &str) -> Value {
        self.history(aggregate, id, &Value::Null)["commits"][0].take()
    }
}

/// An aggregate that stores what it is sent.
macro_rules! storing {
    ($aggregate:ident, $name:literal, $event:ident) => {
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = $name, event = $event)]
        struct $aggregate {}

        impl Evolve for $aggregate {
            fn evolve(&mut self, _: &$event) {}
        }

        impl Decide<$event> for $aggregate {
            type Reply = ();

            fn decide(&self, event: &$event, _: &Context<Self>) -> Decision<Self> {
                Ok(emit(event.clone()))
            }
        }
    };
}

#[derive(Clone, Serialize, Deserialize, Event)]
struct Odd {
    ratios: (f64, f32, f32),
    by_number: BTreeMap<i8, ()>,
    by_pair: BTreeMap<(u8, u8), bool>,
    binary: std::ffi::CString,
}
storing!(Packed, "packed", Odd);

#[derive(Clone, Serialize, Deserialize, Event)]
#[event(codec = json)]
struct Wide {
    z: u128,
    a: i64,
}
storing!(Textual, "textual", Wide);

#[derive(Clone, Serialize, Deserialize, Event)]
#[event(codec = bincode)]
struct Terse {
    count: u8,
}
storing!(Positional, "positional", Terse);

#[derive(Clone, Serialize, Deserialize, Event)]
struct Renamed {}
storing!(Forgetful, "textual", Renamed);

async fn any_id_finds_its_history_with_its_text_and_numbers_intact(site: Site) {
    let app = bank().timeout(Duration::from_secs(100)).open(site.location()).await.unwrap();
    let ops = Operated::serve(app).await;
    for id in ["a/../b?c=d&e#f", " + %2F ", "ö\u{202e}🦀\n\0", MARKUP] {
        let account = ops.app.entity::<Account>(id);
        let sending = account.send(Deposit((1 << 60) + 1)).once(id).metadata(MARKUP, id);
        let position = sending.correlation("talk").await.unwrap().position;

        let commit = ops.first_commit("account", id);
        assert_eq!(commit["position"], position.to_string());
        assert_eq!(commit["metadata"]["entries"], json!({ MARKUP: id }));
        assert_eq!(commit["metadata"]["correlation"], "talk");
        let value = json!({ "json": "1152921504606846977" });
        assert_eq!(commit["keyed"], json!({ "key": id, "outcome": "Replied", "value": value }));
        let event = &commit["events"][0];
        assert_eq!([&event["version"], &event["name"]], ["1", "Deposited"]);
        assert_eq!(event["fields"]["json"], r#"{"amount":1152921504606846977}"#);
        assert!(event["unreadable"].is_null());
    }
    let nobody = ops.history("account", "nobody", &Value::Null);
    assert_eq!(nobody, json!({ "version": "0", "commits": [], "next": null }));
    ops.app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn events_of_every_codec_are_decoded_and_those_that_cannot_be_say_why() {
    let store = Store::memory();
    let app = App::builder().aggregate::<Packed>().aggregate::<Textual>().aggregate::<Positional>();
    let ops = Operated::serve(app.open(store.clone()).await.unwrap()).await;
    let odd = Odd {
        ratios: (f64::NAN, f32::NEG_INFINITY, 0.1),
        by_number: [(-1, ())].into(),
        by_pair: [((1, 2), true)].into(),
        binary: c"\xff\x01".into(),
    };
    ops.app.entity::<Packed>("a").send(odd).await.unwrap();
    ops.app.entity::<Textual>("a").send(Wide { z: u128::MAX, a: -1 }).await.unwrap();
    ops.app.entity::<Positional>("a").send(Terse { count: 7 }).await.unwrap();
    let event = |ops: &Operated, aggregate| ops.first_commit(aggregate, "a")["events"][0].take();
    let wide = format!(r#"{{"z":{},"a":-1}}"#, u128::MAX);
    assert_eq!(
        event(&ops, "packed")["fields"]["json"],
        r#"{"ratios":["NaN","-inf",0.1],"by_number":{"-1":null},"by_pair":[[[1,2],true]],"binary":"0xff01"}"#
    );
    assert_eq!(event(&ops, "textual")["fields"]["json"], wide);
    assert_eq!(event(&ops, "positional")["fields"]["json"], r#"{"count":7}"#);

    let later = App::builder().aggregate::<Forgetful>().open(store).await.unwrap();
    let later = Operated::serve(later).await;
    let (unknown, untyped) = (event(&later, "textual"), event(&later, "positional"));
    assert_eq!(unknown["unreadable"], "no variant or upcaster is named Wide");
    assert_eq!(unknown["fields"]["json"], wide);
    let reason = "bincode cannot be read without its type";
    assert_eq!(untyped["fields"], json!({ "reason": reason, "hex": "07", "size": 1 }));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pages_are_bounded_in_count_and_size_and_leave_nothing_out() {
    let ops = Operated::open(bank()).await;
    let account = ops.app.entity::<Account>("ada");
    for size in [[1; 52].as_slice(), &[200_000; 3]].concat() {
        account.send(Note("x".repeat(size))).await.unwrap();
    }
    let (mut after, mut pages) = (Value::Null, Vec::new());
    while pages.is_empty() || !after.is_null() {
        let mut page = ops.history("account", "ada", &after);
        let commits = page["commits"].as_array().unwrap();
        pages.push((commits[0]["events"][0]["version"].clone(), commits.len()));
        after = page["next"].take();
    }
    assert_eq!(pages, [(json!("1"), 50), (json!("51"), 4), (json!("55"), 1)]);

    let last = ops.deposit("bob").await;
    let recent = ops.get("recent");
    assert_eq!((length(&recent), &recent[0]["position"]), (20, &json!(last)));
    assert_eq!([&recent[0]["entity"]["id"], &recent[1]["names"][0]], ["bob", "Noted"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_bad_request_for_a_history_names_its_fault() {
    let Operated { client, .. } = Operated::open(bank()).await;
    let get = |rest: &str| client.get(&format!("/ops/api/history?aggregate=account{rest}"));
    get("").is(400, "malformed", "`id`");
    get("&id=").is(400, "malformed", "empty");
    get("&id=a&after=7").is(400, "malformed", "hexadecimal");
    get(&format!("&id={}", "a".repeat(257))).is(413, "too_large", "256");
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "alarm", event = Renamed, timer = Snooze)]
struct Alarm {}

impl Evolve for Alarm {
    fn evolve(&mut self, _: &Renamed) {}
}

/// By this many seconds.
#[derive(Clone, Serialize, Deserialize)]
struct Snooze(u64);

impl Decide<Snooze> for Alarm {
    type Reply = ();

    fn decide(&self, snooze: &Snooze, context: &Context<Self>) -> Decision<Self> {
        Ok(reply(()).schedule(MARKUP, context.now + Duration::from_secs(snooze.0), snooze.clone()))
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_timer_shows_in_its_commit_and_among_those_due_soonest() {
    let clock = Clock::manual(Timestamp::EPOCH);
    let ops = Operated::open(App::builder().aggregate::<Alarm>().clock(clock)).await;
    for seconds in (1..=201).rev() {
        ops.app.entity::<Alarm>(seconds.to_string()).send(Snooze(seconds)).await.unwrap();
    }
    let (timers, due) = (ops.get("timers"), "1970-01-01T00:00:01.000000Z");
    assert_eq!((length(&timers["items"]), &timers["is_cut"]), (200, &json!(true)));
    let entity = json!({ "aggregate": "alarm", "id": "1" });
    assert_eq!(timers["items"][0], json!({ "entity": entity, "key": MARKUP, "due": due }));
    assert_eq!(
        ops.first_commit("alarm", "1")["timers"],
        json!([{ "key": MARKUP, "set": { "due": due, "command": { "json": "1" } } }])
    );
}
