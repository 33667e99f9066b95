//! A purge waits for all that still needs the commits, and names it.

use evenfold_tests::wait::until;
use evenfold_tests::{on_every_store, on_shared_stores};

use super::readers::{Kitchen, Ledger};
use super::*;

on_every_store!(
    it_waits_for_views_handlers_read_models_and_bookmarks,
    it_waits_only_for_the_dead_letters_that_need_the_entity,
);
on_shared_stores!(it_waits_for_the_views_of_another_node);

/// The timeout of an app that only purges. Whatever it misses is tried again.
const SHORT: Duration = Duration::from_millis(100);

fn view(name: &str) -> PurgeBlocker {
    PurgeBlocker::View(name.into())
}

/// Stores what `work` does, in an app without readers.
async fn prepare(site: &Site, work: impl AsyncFnOnce(&App)) {
    let app = bar().open(site.location()).await.unwrap();
    work(&app).await;
    app.shutdown().await;
}

/// A command under a short timeout is sent until it has been stored.
async fn close(app: &App, id: &str) {
    until("it is closed", async || app.entity::<Tab>(id).close().await.is_ok()).await;
}

async fn it_waits_for_views_handlers_read_models_and_bookmarks(site: Site) {
    let site = site.with_one_pool().await;
    prepare(&site, async |app| _ = app.entity::<Tab>("ada").send(Order(5)).await.unwrap()).await;
    let (kitchen, ledger) = (Kitchen::default(), Ledger::default());
    let program = bar().projection::<Takings>().handler(kitchen.handler());
    let (app, store) =
        open(program.read_model("ledger", ledger.clone()).timeout(SHORT), &site).await;
    let takings = app.view::<Takings>();
    takings.pause().await.unwrap();
    for name in ["kitchen", "ledger"] {
        app.handler(name).pause().await.unwrap();
    }
    app.bookmarks().set("audit", app.end().await.unwrap()).await.unwrap();
    close(&app, "ada").await;

    let all = [
        view("takings"),
        PurgeBlocker::Handler("kitchen".into()),
        PurgeBlocker::ReadModel("ledger".into()),
        PurgeBlocker::Bookmark("audit".into()),
    ];
    assert_eq!(
        blocked_by(&app, "ada", &all).await,
        "tab \"ada\" cannot be purged yet: it waits for the view takings, the handler kitchen, \
         the read model ledger, the bookmark \"audit\""
    );
    takings.resume().await.unwrap();
    for name in ["kitchen", "ledger"] {
        app.handler(name).resume().await.unwrap();
    }
    blocked_by(&app, "ada", &all[3..]).await;

    // The rows that are read have passed the entity, and those that are being built have not.
    takings.pause().await.unwrap();
    takings.rebuild().await.unwrap();
    app.bookmarks().set("audit", app.end().await.unwrap()).await.unwrap();
    blocked_by(&app, "ada", &all[..1]).await;
    assert_eq!(stored(&store, "ada").await, [false, false]);
    takings.resume().await.unwrap();
    purge(&app, "ada").await;
    takings.caught_up().await.unwrap();
    let is_whole = async || takings.get(()).await.is_ok_and(|it| it.value.unwrap().ordered == 5);
    until("the new rows have the order", is_whole).await;
    assert_eq!(stored(&store, "ada").await, [true]);
}

async fn it_waits_only_for_the_dead_letters_that_need_the_entity(site: Site) {
    let site = site.with_one_pool().await;
    // The first three share the handler's key.
    prepare(&site, async |app| {
        for (id, price) in [("abe", 1), ("ada", 13), ("amy", 2), ("bo", 3)] {
            visit(app, id, price).await;
        }
    })
    .await;
    let kitchen = Kitchen::default();
    *kitchen.refused.lock() = Some(13);
    let app = bar().handler(kitchen.handler()).timeout(SHORT).open(site.location()).await.unwrap();
    let letter = [PurgeBlocker::DeadLetter { handler: "kitchen".into(), key: "a".into() }];
    for id in ["ada", "amy"] {
        blocked_by(&app, id, &letter).await;
    }
    for id in ["abe", "bo"] {
        purge(&app, id).await;
    }
    *kitchen.refused.lock() = None;
    app.handler("kitchen").retry("a").await.unwrap();
    purge(&app, "amy").await;
    assert!(kitchen.prices.lock().ends_with(&[13, 2]));
}

async fn it_waits_for_the_views_of_another_node(site: Site) {
    let site = site.with_one_pool().await;
    let (one, store) = open(bar().timeout(SHORT), &site).await;
    let other = bar().projection::<Takings>().open(site.location()).await.unwrap();
    other.view::<Takings>().pause().await.unwrap();
    visit(&other, "ada", 5).await;
    if has_rows_on_each_node(&store) {
        let has_reported = async || !store.marks.list("lease/rows/").await.unwrap().is_empty();
        until("the other node has seen an entity close", has_reported).await;
    }
    blocked_by(&one, "ada", &[view("takings")]).await;
    other.view::<Takings>().resume().await.unwrap();
    purge(&one, "ada").await;
    other.view::<Takings>().caught_up().await.unwrap();
    assert_eq!(other.view::<Takings>().get(()).await.unwrap().value.unwrap().ordered, 5);
}

#[tokio::test]
async fn it_waits_for_what_the_program_has_left_out_until_that_is_removed() {
    let store = Store::memory();
    let program = bar().projection::<Takings>().handler(Kitchen::default().handler());
    let app = program.read_model("ledger", Ledger::default()).open(store.clone()).await.unwrap();
    app.entity::<Tab>("ada").send(Order(5)).await.unwrap();
    app.handler("ledger").caught_up().await.unwrap();
    assert!(app.remove_handler("kitchen").await.unwrap_err().to_string().contains("runs kitchen"));
    app.shutdown().await;

    let app = bar().timeout(SHORT).open(store).await.unwrap();
    close(&app, "ada").await;
    let (handler, model) =
        (PurgeBlocker::Handler("kitchen".into()), PurgeBlocker::ReadModel("ledger".into()));
    blocked_by(&app, "ada", &[view("takings"), handler, model]).await;
    assert!(app.remove_view("takings").await.unwrap());
    for name in ["kitchen", "ledger"] {
        assert!(app.remove_handler(name).await.unwrap());
        assert!(!app.remove_handler(name).await.unwrap());
    }
    purge(&app, "ada").await;
}

#[tokio::test]
async fn it_does_not_wait_for_the_rows_of_another_release_that_was_killed() {
    #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
    #[projection(name = "peaks", from = Tab, revision = 2)]
    struct NextPeak {}

    impl Project<Tab> for NextPeak {
        fn project(_: &mut Row<Self>, _: &Fact<Tab>) {}
    }

    let (store, node) = (Store::memory(), || bar().lease(Duration::from_secs(1)));
    let app = node().projection::<Peak>().timeout(SHORT).open(store.clone()).await.unwrap();
    let next = node().projection::<NextPeak>().open(store).await.unwrap();
    next.view::<NextPeak>().pause().await.unwrap();
    visit(&next, "ada", 5).await;
    drop(next);
    purge(&app, "ada").await;
}
