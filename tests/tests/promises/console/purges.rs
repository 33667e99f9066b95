//! The console says which entities are closed or purged, and shows what is left of a transaction.

use evenfold::testing::conformance::sample_tombstone;
use evenfold::{Context, Decide, Decision, EntityKey, reply};
use evenfold_tests::on_every_store;
use evenfold_tests::smallbank::transfer;

use super::*;

on_every_store!(closed_and_purged_entities_are_shown_as_such);

#[derive(Clone)]
struct Close;

impl Decide<Close> for Account {
    type Reply = ();

    fn decide(&self, _: &Close, _: &Context<Self>) -> Decision<Self> {
        Ok(reply(()).close())
    }
}

async fn open(site: &Site) -> Operated {
    Operated::open_at(App::builder().aggregate::<Account>(), site).await
}

fn history(ops: &Operated, id: &str) -> Value {
    ops.get(&format!("history?aggregate=account&id={id}"))
}

async fn closed_and_purged_entities_are_shown_as_such(site: Site) {
    let ops = open(&site).await;
    let (gone, kept) = (ops.app.entity::<Account>("gone"), ops.app.entity::<Account>("kept"));
    ops.app.transact((gone.clone(), kept), |(gone, kept)| transfer(gone, kept, 0)).await.unwrap();
    gone.send(Close).await.unwrap();
    let closed = history(&ops, "gone");
    let event = &closed["commits"][1]["events"][0];
    assert_eq!([&closed["marker"], &event["marker"]], ["closed"; 2]);
    assert_eq!([&event["is_dropped"], &event["unreadable"]], [&json!(false), &Value::Null]);

    let states =
        ["", "&version=1"].map(|at| format!("/ops/api/state?aggregate=account&id=gone{at}"));
    for state in &states {
        assert_eq!(ops.client.get(state).ok()["state"]["json"], r#"{"balance":0}"#);
    }

    ops.app.purge::<Account>("gone").await.unwrap();
    for state in &states {
        ops.client.get(state).is(410, "purged", "its history is gone");
    }
    let (purged, kept) = (history(&ops, "gone"), history(&ops, "kept"));
    assert_eq!([&purged["marker"], &purged["commits"][0]["events"][0]["marker"]], ["purged"; 2]);
    assert_eq!((length(&purged["commits"]), &kept["marker"]), (1, &Value::Null));
    let newest = ops.get("recent")[0].take();
    assert_eq!([&newest["marker"], &newest["names"]], [&json!("purged"), &json!([])]);

    let position = kept["commits"][0]["position"].as_str().unwrap();
    let left = ops.get(&format!("transaction?position={position}"))["commits"].take();
    assert_eq!((length(&left), &left[0]["transaction"]["count"]), (1, &json!(2)));
    ops.app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_an_unfinished_purge_has_left_is_not_shown() {
    let site = Site::new(evenfold_tests::stores::Engine::Memory);
    let (ops, store) = (open(&site).await, site.store().await);
    ops.deposit("gone").await;
    let entity = EntityKey::new("account", "gone");
    let head = store.journal.head(&entity).await.unwrap();
    store.journal.append(&[sample_tombstone(&entity, head)]).await;
    let page = history(&ops, "gone");
    assert_eq!((length(&page["commits"]), &page["marker"]), (1, &json!("purged")));
    assert_eq!(history(&ops, "gone&through=7fffffffffffffff"), page);
}
