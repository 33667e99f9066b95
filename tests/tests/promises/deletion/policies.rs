//! A policy purges each entity a stated time after it was closed.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use evenfold::{Clock, RetentionStatus};
use evenfold_tests::wait::until;
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::future::try_join_all;
use futures::{StreamExt, stream};

use super::interrupted::Removals;
use super::readers::Kitchen;
use super::*;

on_every_store!(it_goes_by_the_apps_clock_across_restarts_and_says_what_it_waits_for);
on_shared_stores!(
    one_node_applies_it_and_another_takes_over,
    under_load_on_two_nodes_no_reader_misses_an_event,
);

fn with_policy(clock: &Clock) -> Builder {
    bar().clock(clock.clone()).purge_after::<Tab>(7 * DAY)
}

async fn status(app: &App) -> RetentionStatus {
    app.status().await.retention.remove(0)
}

async fn until_purged(store: &Store, id: &str) {
    until("the policy has purged it", async || stored(store, id).await == [true]).await;
}

async fn it_goes_by_the_apps_clock_across_restarts_and_says_what_it_waits_for(site: Site) {
    let site = site.with_one_pool().await;
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = bar().clock(clock.clone()).open(site.location()).await.unwrap();
    app.entity::<Tab>("open").send(Order(1)).await.unwrap();
    let closed = visit(&app, "ada", 5).await;
    clock.advance(DAY);
    visit(&app, "bo", 7).await;
    app.shutdown().await;

    clock.advance(6 * DAY);
    let (app, store) = open(with_policy(&clock), &site).await;
    until_purged(&store, "ada").await;
    until("it is counted", async || status(&app).await.purged == 1).await;
    assert_eq!(stored(&store, "bo").await, [false, false]);

    app.bookmarks().set("audit", closed).await.unwrap();
    clock.advance(DAY);
    let audit = [PurgeBlocker::Bookmark("audit".into())];
    until("it names the bookmark", async || status(&app).await.blockers == audit).await;
    assert_eq!(stored(&store, "bo").await, [false, false]);
    app.bookmarks().delete("audit").await.unwrap();
    until_purged(&store, "bo").await;
    until("it waits no more", async || status(&app).await.blockers.is_empty()).await;

    visit(&app, "cy", 9).await;
    clock.advance(7 * DAY);
    until_purged(&store, "cy").await;
    assert_eq!(stored(&store, "open").await, [false]);
}

/// A release that cannot read the tabs' events.
#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "tab", event = Unheard)]
struct Stranger;

#[derive(Clone, Serialize, Deserialize, Event)]
enum Unheard {
    Of,
}

impl Evolve for Stranger {
    fn evolve(&mut self, _: &Unheard) {}
}

#[tokio::test]
async fn one_that_can_purge_nothing_leaves_every_view_rebuildable() {
    let store = Store::memory();
    let app = bar().open(&store).await.unwrap();
    visit(&app, "ada", 5).await;
    app.shutdown().await;

    let stranger = App::builder().aggregate::<Stranger>().purge_after::<Stranger>(Duration::ZERO);
    for table in store.rows.tables().await.unwrap() {
        store.rows.remove(table.id).await.unwrap();
    }
    let app = stranger.open(&store).await.unwrap();
    until("the policy has failed", async || status(&app).await.last_error.is_some()).await;
    app.shutdown().await;

    let app = bar().projection::<Takings>().open(&store).await.unwrap();
    app.view::<Takings>().caught_up().await.unwrap();
}

/// It has seen no entity close, and the first purge may begin on another node at any time.
#[cfg(feature = "nats")]
#[tokio::test]
async fn a_nats_node_with_a_policy_reports_its_rows_from_the_start() {
    let site = Site::new(evenfold_tests::stores::Engine::Nats);
    let (app, store) = open(with_policy(&Clock::default()).timeout(DAY), &site).await;
    assert_eq!(store.marks.list("lease/rows/").await.unwrap().len(), 1);
    app.shutdown().await;
}

async fn one_node_applies_it_and_another_takes_over(site: Site) {
    let site = site.with_one_pool().await;
    let clock = Clock::manual(Timestamp::EPOCH);
    let one = with_policy(&clock).open(site.location()).await.unwrap();
    let (other, store) = open(with_policy(&clock), &site).await;
    visit(&other, "ada", 5).await;
    clock.advance(7 * DAY);
    until_purged(&store, "ada").await;
    visit(&one, "bo", 7).await;
    one.shutdown().await;
    clock.advance(7 * DAY);
    until_purged(&store, "bo").await;
    assert_purged(&other, "ada").await;
}

async fn under_load_on_two_nodes_no_reader_misses_an_event(site: Site) {
    const COUNT: u64 = 60;
    let kitchen = Kitchen::default();
    let node = || {
        let views = bar().projection::<Takings>().projection::<Peak>().tail(16);
        views.handler(kitchen.handler()).purge_after::<Tab>(Duration::ZERO)
    };
    let (one, store) = open(node(), &site).await;
    let nodes = [one, node().open(site.location()).await.unwrap()];
    nodes[0].bookmarks().set("start", Position::START).await.unwrap();
    visit(&nodes[0], "first", 0).await;
    if has_rows_on_each_node(&store) {
        until("both report", async || store.marks.list("lease/rows/").await.unwrap().len() == 2)
            .await;
    }
    nodes[0].bookmarks().delete("start").await.unwrap();
    until_purged(&store, "first").await;

    let guests = (1..=COUNT).map(async |price| {
        let app = &nodes[price as usize % 2];
        visit(app, &price.to_string(), price).await;
        if price % 10 == 0 {
            app.view::<Peak>().rebuild().await.unwrap();
            app.purge::<Tab>(price.to_string()).await.unwrap();
        }
    });
    stream::iter(guests).buffer_unordered(4).count().await;
    for price in 1..=COUNT {
        until_purged(&store, &price.to_string()).await;
    }
    for app in &nodes {
        app.view::<Takings>().caught_up().await.unwrap();
        app.view::<Peak>().caught_up().await.unwrap();
        let ordered = app.view::<Takings>().get(()).await.unwrap().value.unwrap().ordered;
        assert_eq!(ordered, (1..=COUNT).sum::<u64>());
        assert_eq!(app.view::<Peak>().scan().count().await.unwrap().value, 0);
    }
    assert_eq!(BTreeSet::from_iter(kitchen.prices.lock().clone()), (0..=COUNT).collect());
}

#[tokio::test]
async fn it_purges_in_batches_and_passes_an_entity_that_a_dead_letter_holds() {
    const COUNT: usize = 1100;
    let (clock, kitchen) = (Clock::manual(Timestamp::EPOCH), Kitchen::default());
    *kitchen.refused.lock() = Some(13);
    let (store, removals) = Removals::around(Store::memory(), false);
    let app = with_policy(&clock).handler(kitchen.handler()).open(store.clone()).await.unwrap();
    visit(&app, "ada", 13).await;
    clock.advance(DAY);
    let tabs = Vec::from_iter((0..COUNT).map(|id| app.entity::<Tab>(id.to_string())));
    try_join_all(tabs.iter().map(|tab| tab.close())).await.unwrap();
    app.handler("kitchen").caught_up().await.unwrap();

    let groups = removals.groups.load(SeqCst);
    clock.advance(7 * DAY);
    until("all others are purged", async || status(&app).await.purged == COUNT as u64).await;
    let (calls, groups) = (removals.calls.load(SeqCst), removals.groups.load(SeqCst) - groups);
    assert!(calls < 15 && groups < COUNT / 10, "{calls} removals and {groups} syncs");
    let letter = [PurgeBlocker::DeadLetter { handler: "kitchen".into(), key: "a".into() }];
    until("it names the letter", async || status(&app).await.blockers == letter).await;
    assert_eq!(stored(&store, "ada").await, [false, false]);
}

#[tokio::test]
async fn a_policy_needs_its_aggregate_and_is_stated_once() {
    let error = App::builder().purge_after::<Tab>(DAY).open("memory:").await.unwrap_err();
    assert_eq!(error.to_string(), r#"there is no aggregate named "tab""#);
    let twice = bar().purge_after::<Tab>(DAY).purge_after::<Tab>(2 * DAY);
    assert!(twice.open("memory:").await.unwrap_err().to_string().contains("is used twice"));
}
