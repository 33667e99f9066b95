//! A purge leaves a tombstone, and nothing else of the entity.

use evenfold_tests::faults::{Faults, Mishap};
use evenfold_tests::wait::until;
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::StreamExt;

use super::readers::{Ledger, line, lines};
use super::*;

on_every_store!(
    only_the_tombstone_stays_and_the_id_is_never_used_again,
    a_transaction_that_has_lost_commits_is_still_read_and_repeated,
);
on_shared_stores!(a_node_that_has_the_entity_in_memory_neither_serves_nor_snapshots_it);

async fn only_the_tombstone_stays_and_the_id_is_never_used_again(site: Site) {
    let site = site.with_one_pool().await;
    let program = || bar().projection::<Tab>().projection::<Peak>();
    let ledger = Ledger::default();
    let first = program().projection::<Takings>().read_model("ledger", ledger.clone());
    let (app, store) = open(first, &site).await;
    let ada = app.entity::<Tab>("ada");
    ada.send(Order(1)).once("first").await.unwrap();
    for _ in 0..3 {
        ada.send(Order(1)).await.unwrap();
    }
    until("it has a snapshot", async || store.snapshots.load(&key("ada")).await.unwrap().is_some())
        .await;
    let bo = app.entity::<Tab>("bo").send(Order(7)).await.unwrap().position;
    let refusal = app.purge::<Tab>("ada").await.unwrap_err();
    assert!(refusal.to_string().contains("is not closed"), "{refusal}");
    ada.close().await.unwrap();
    let mut following = app.commits().tagged("order").after(app.end().await.unwrap()).follow();

    app.purge::<Tab>("ada").await.unwrap();
    assert_eq!(line(&following.next().await.unwrap().unwrap()), "ada: 0, purged");
    assert_eq!(app.view::<Takings>().get(()).await.unwrap().value.unwrap().ordered, 11);
    app.handler("ledger").caught_up().await.unwrap();
    assert_eq!(ledger.tables.lock().1[5..], ["ada: 0, closed", "ada: 0, purged"]);
    let end = app.end().await.unwrap();

    let check = async |app: App, store: Store| {
        assert_eq!(app.view::<Tab>().get("ada").await.unwrap().value, None);
        let peaks = app.view::<Peak>().by(Peak::OWED).await.unwrap().value.items;
        assert_eq!(Vec::from_iter(peaks.iter().map(|peak| &*peak.key)), ["bo"]);
        assert_purged(&app, "ada").await;
        assert_eq!(stored(&store, "ada").await, [true]);
        assert_eq!(store.snapshots.load(&key("ada")).await.unwrap(), None);
        assert_eq!(lines(app.commits().entity::<Tab>("ada")).await, ["ada: 0, purged"]);
        assert_eq!(lines(app.commits()).await, ["bo: 1", "ada: 0, purged"]);
        assert_eq!(app.entity::<Tab>("bo").read(|_| ()).await.unwrap().position, bo);
        app.view::<Peak>().rebuild().await.unwrap();
        app.view::<Peak>().caught_up().await.unwrap();
        assert_eq!(app.view::<Peak>().scan().count().await.unwrap().value, 1);
        app.purge::<Tab>("ada").await.unwrap();
        assert_eq!(app.end().await.unwrap(), end);
        app.shutdown().await;
    };
    check(app, store).await;
    let (app, store) = open(program(), &site).await;
    check(app, store).await;
}

async fn a_transaction_that_has_lost_commits_is_still_read_and_repeated(site: Site) {
    let site = site.with_one_pool().await;
    let app = bar().open(site.location()).await.unwrap();
    let round = |app: &App, ids: [&str; 3], key: &str| {
        let tabs = Vec::from(ids.map(|id| app.entity::<Tab>(id)));
        app.transact(tabs, |tabs| tabs.iter_mut().try_for_each(|tab| tab.send(Order(1)).map(drop)))
            .once(key)
    };
    let first = round(&app, ["ada", "bo", "cy"], "one").await.unwrap();
    round(&app, ["bo", "di", "ed"], "two").await.unwrap();
    let purged = app.commits().entity::<Tab>("ed").read().next().await.unwrap().unwrap();
    for id in ["bo", "ed"] {
        app.entity::<Tab>(id).close().await.unwrap();
        app.purge::<Tab>(id).await.unwrap();
    }
    app.shutdown().await;

    let app = bar().projection::<RecentTakings>().open(site.location()).await.unwrap();
    let left = ["ada: 1", "cy: 1", "di: 1", "bo: 0, purged", "ed: 0, purged"];
    assert_eq!(lines(app.commits()).await, left);
    assert_eq!(lines(app.commits().after_commit(purged.position(), purged.id())).await, left[3..]);
    assert_eq!(app.view::<RecentTakings>().get(()).await.unwrap().value.unwrap().ordered, 3);
    let again = round(&app, ["ada", "bo", "cy"], "one").await.unwrap();
    assert_eq!((again.repeated, again.position), (true, first.position));
    let error = invalid(round(&app, ["bo", "di", "ed"], "two").await);
    assert!(matches!(error, Invalid::Purged { .. }), "{error}");
}

async fn a_node_that_has_the_entity_in_memory_neither_serves_nor_snapshots_it(site: Site) {
    let site = site.with_one_pool().await;
    let (one, store) = open(bar(), &site).await;
    let other = bar().open(site.location()).await.unwrap();
    for id in ["ada", "bo", "cy"] {
        other.entity::<Tab>(id).send(Order(5)).once("first").await.unwrap();
    }
    for id in ["ada", "bo"] {
        one.entity::<Tab>(id).close().await.unwrap();
        one.purge::<Tab>(id).await.unwrap();
    }
    assert_purged(&other, "ada").await;
    other.shutdown().await;
    assert!(store.snapshots.load(&key("cy")).await.unwrap().is_some());
    assert_eq!(store.snapshots.load(&key("bo")).await.unwrap(), None);
}

#[tokio::test]
async fn a_latest_read_lacks_the_row_although_the_view_has_not_folded_the_tombstone() {
    let app = bar().projection::<Peak>().open("memory:").await.unwrap();
    let peaks = app.view::<Peak>();
    visit(&app, "ada", 5).await;
    peaks.caught_up().await.unwrap();
    peaks.pause().await.unwrap();
    app.purge::<Tab>("ada").await.unwrap();
    assert_eq!(peaks.get("ada").confirmed().await.unwrap().value, Some(Peak { owed: 5 }));
    assert_eq!(peaks.get("ada").await.unwrap().value, None);
    assert_eq!(peaks.by(Peak::OWED).count().await.unwrap().value, 0);
}

#[tokio::test]
async fn a_store_that_cannot_purge_is_refused_before_anything_is_written() {
    let (store, _faults) = Faults::around(Store::memory());
    let refusal = bar().purge_after::<Tab>(DAY).open(store.clone()).await.unwrap_err();
    assert!(refusal.to_string().contains("cannot delete commits"), "{refusal}");
    let app = bar().projection::<Takings>().open(store.clone()).await.unwrap();
    visit(&app, "ada", 5).await;
    let refusal = app.purge::<Tab>("ada").await.unwrap_err();
    assert!(refusal.to_string().contains("cannot delete commits"), "{refusal}");
    assert_eq!(stored(&store, "ada").await, [false, false]);
    app.view::<Takings>().rebuild().await.unwrap();
}

#[tokio::test]
async fn a_command_that_was_purged_before_its_node_heard_that_it_was_stored_is_in_doubt() {
    let store = Store::memory();
    let (unsure, faults) = Faults::around(store.clone());
    let (one, other) = (bar().open(store).await.unwrap(), bar().open(unsure).await.unwrap());
    // Each attempt is refused after the first, until the plan is called off.
    faults.plan([Mishap::AnswerLost].into_iter().chain([Mishap::Refused; 1000]));
    let sent = other.entity::<Tab>("ada").send(Order(5)).enqueue().unwrap();
    let ada = one.entity::<Tab>("ada");
    until("it is stored", async || ada.read(|tab| tab.owed).await.unwrap().value == 5).await;
    ada.close().await.unwrap();
    one.purge::<Tab>("ada").await.unwrap();
    faults.call_off();
    let sent = sent.await;
    assert!(matches!(sent, Err(SendError::InDoubt(_))), "{sent:?}");
}
