//! The console shows an entity's state, now and at any version, or says why it cannot.

use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit, emit_all};
use serde::{Deserialize, Serialize, Serializer};

use super::*;

#[derive(Clone, Serialize, Deserialize, Event)]
struct Listed(u32);

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "list", id = u32, event = Listed)]
#[snapshot(never)]
struct List {
    #[serde(serialize_with = "unless_unlucky")]
    items: Vec<String>,
}

fn unless_unlucky<S: Serializer>(items: &[String], to: S) -> Result<S::Ok, S::Error> {
    match items.len() {
        13 => Err(serde::ser::Error::custom("it is unlucky")),
        _ => items.serialize(to),
    }
}

impl Evolve for List {
    fn evolve(&mut self, &Listed(count): &Listed) {
        self.items.extend((0..count).map(|_| "a,\"b".to_owned()));
    }
}

impl Decide<u32> for List {
    type Reply = ();

    fn decide(&self, count: &u32, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(Listed(*count)))
    }
}

impl Decide<[u32; 2]> for List {
    type Reply = ();

    fn decide(&self, counts: &[u32; 2], _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all(counts.map(Listed)))
    }
}

async fn open() -> Operated {
    Operated::open(bank().aggregate::<List>()).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_state_is_shown_now_and_after_each_event() {
    let ops = open().await;
    ops.app.entity::<List>(7).send([1, 1]).await.unwrap();
    let at = |version: &str| {
        let answer = ops.get(&format!("state?aggregate=list&id=7{version}"));
        let state: Value = serde_json::from_str(answer["state"]["json"].as_str().unwrap()).unwrap();
        (answer["version"].as_str().unwrap().to_owned(), length(&state["items"]))
    };
    let asked = ["", "&version=0", "&version=1", "&version=2", "&version=99"];
    assert_eq!(asked.map(at), [2, 0, 1, 2, 2].map(|version| (version.to_string(), version)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_state_that_is_large_or_does_not_serialize_says_so() {
    let ops = open().await;
    ops.app.entity::<List>(7).send([13, 99_987]).await.unwrap();
    let unlucky = ops.get("state?aggregate=list&id=7&version=1")["state"].take();
    assert_eq!(unlucky, json!({ "problem": "it cannot be serialized: it is unlucky" }));

    let large = ops.get("state?aggregate=list&id=7")["state"].take();
    assert_eq!([&large["is_cut"], &large["size"]], [&json!(true), &json!(800_011)]);
    let shown = large["json"].as_str().unwrap();
    assert!((255 * 1024..=256 * 1024).contains(&shown.len()));
    assert!(shown.ends_with(r#""a,\"b","#), "it ends with a whole item");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_unknown_aggregate_is_told_from_an_unknown_id() {
    let ops = open().await;
    let get = |rest: &str| ops.client.get(&format!("/ops/api/{rest}"));
    assert_eq!(get("history?aggregate=account&id=nobody").ok()["is_unknown"], Value::Null);
    assert_eq!(get("history?aggregate=acount&id=nobody").ok()["is_unknown"], true);
    assert_eq!(get("find?aggregate=acount").ok()["is_unknown"], true);
    get("state?aggregate=acount&id=a").is(404, "unknown", "no aggregate named \"acount\"");
    get("state?aggregate=list&id=seven").is(400, "malformed", "no id of list");
    get("state?aggregate=list&id=7&version=-1").is(400, "malformed", "version");
}
