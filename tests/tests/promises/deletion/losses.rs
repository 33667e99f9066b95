//! Nothing passes over purged commits unless it has accepted that.

use evenfold::{Finding, Handler, Start};
use evenfold_tests::disk::simulated::{Disk, Loss};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;

use super::readers::{Kitchen, Ledger};
use super::*;

on_every_store!(what_would_miss_purged_events_halts_until_it_accepts_that);

#[track_caller]
fn assert_halted<T: Debug>(result: Result<T, Error>) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Halted(_)), "{error}");
    assert!(error.to_string().contains("entities of tab have been purged"), "{error}");
}

async fn what_would_miss_purged_events_halts_until_it_accepts_that(site: Site) {
    let site = site.with_one_pool().await;
    let (app, store) = open(bar(), &site).await;
    visit(&app, "ada", 5).await;
    visit(&app, "bo", 7).await;
    app.purge::<Tab>("ada").await.unwrap();

    let (kitchen, ledger) = (Kitchen::default(), Ledger::default());
    let strict = bar().projection::<Takings>().projection::<Peak>().handler(kitchen.handler());
    let strict = strict.handler(Handler::new("new", Start::Now, Kitchen::default()).of::<Tab>());
    let report = strict.check(store).await.unwrap();
    let problems = report.findings.iter().filter(|finding| finding.is_problem());
    let problems = problems.map(|finding| match finding {
        Finding::NeedsPurged { name, .. } => name,
        other => panic!("{other}"),
    });
    assert_eq!(Vec::from_iter(problems), ["takings", "kitchen"]);
    app.shutdown().await;

    let app = strict.read_model("ledger", ledger.clone()).open(site.location()).await.unwrap();
    assert_halted(app.view::<Takings>().caught_up().await);
    assert_halted(app.view::<Takings>().get(()).await);
    assert_halted(app.handler("kitchen").caught_up().await);
    assert_halted(app.handler("ledger").caught_up().await);
    assert!(kitchen.prices.lock().is_empty() && ledger.tables.lock().1.is_empty());
    app.handler("new").caught_up().await.unwrap();
    assert_eq!(app.view::<Peak>().scan().count().await.unwrap().value, 1);
    app.shutdown().await;

    let ledger = Ledger { accepts_purged: true, ..ledger };
    let lenient = bar().projection::<RecentTakings>().handler(kitchen.handler().accept_purged());
    let app = lenient.read_model("ledger", ledger.clone()).open(site.location()).await.unwrap();
    app.view::<RecentTakings>().rebuild().await.unwrap();
    app.view::<RecentTakings>().caught_up().await.unwrap();
    assert_eq!(app.view::<RecentTakings>().get(()).await.unwrap().value.unwrap().ordered, 7);
    for name in ["kitchen", "ledger"] {
        app.handler(name).caught_up().await.unwrap();
    }
    assert_eq!(*kitchen.prices.lock(), [7]);
    assert_eq!(ledger.tables.lock().1, ["bo: 1", "bo: 0, closed", "ada: 0, purged"]);
}

#[tokio::test]
async fn a_view_that_has_seen_every_event_goes_on_and_is_not_rebuilt() {
    let (store, program) = (Store::memory(), || bar().projection::<Takings>());
    let is_noted = async |program: Builder| {
        let report = program.check(store.clone()).await.unwrap();
        assert!(report.is_ok(), "{report}");
        report.findings.iter().any(|finding| matches!(finding, Finding::NotRebuildable { .. }))
    };
    let app = program().open(store.clone()).await.unwrap();
    visit(&app, "ada", 5).await;
    assert!(!is_noted(program()).await);
    assert!(is_noted(program().purge_after::<Tab>(DAY)).await);
    app.purge::<Tab>("ada").await.unwrap();
    assert!(is_noted(program()).await);
    let refusal = app.view::<Takings>().rebuild().await.unwrap_err().to_string();
    assert!(refusal.contains("in takings, entities of tab have been purged"), "{refusal}");
    app.shutdown().await;

    let writer = bar().open(store.clone()).await.unwrap();
    visit(&writer, "bo", 7).await;
    let app = program().open(store).await.unwrap();
    assert_eq!(app.view::<Takings>().get(()).await.unwrap().value.unwrap().ordered, 12);
}

#[tokio::test]
async fn a_power_cut_does_not_take_a_view_back_behind_a_purge() {
    let (disk, program) = (Disk::new(1), || bar().projection::<Takings>());
    let store = disk.store().await.unwrap();
    let app = program().open(store.clone()).await.unwrap();
    for (id, price) in [("ada", 5), ("bo", 7)] {
        visit(&app, id, price).await;
        app.purge::<Tab>(id).await.unwrap();
    }
    disk.stop();
    drop(app);
    store.close().await;
    disk.crash(Loss::All);

    let app = program().open(disk.store().await.unwrap()).await.unwrap();
    assert_eq!(app.view::<Takings>().get(()).await.unwrap().value.unwrap().ordered, 12);
}

#[tokio::test]
async fn rows_that_are_lost_after_a_purge_are_not_guessed() {
    let (site, folder) = (Site::new(Engine::Sled), tempfile::tempdir().unwrap());
    let program = || bar().projection::<Takings>();
    let app = program().open(site.location()).await.unwrap();
    visit(&app, "ada", 5).await;
    app.purge::<Tab>("ada").await.unwrap();
    // A backup has no rows.
    let backup = folder.path().join("backup");
    app.backup(&backup).await.unwrap();
    let app = program().open(backup).await.unwrap();
    assert_halted(app.view::<Takings>().get(()).await);
    assert_purged(&app, "ada").await;
}

#[tokio::test]
async fn a_rebuild_that_a_purge_has_not_seen_is_given_up_and_the_old_rows_stay() {
    let store = Store::memory();
    let app = bar().projection::<Takings>().tail(1).open(store.clone()).await.unwrap();
    let takings = app.view::<Takings>();
    visit(&app, "ada", 5).await;
    takings.caught_up().await.unwrap();
    takings.pause().await.unwrap();
    takings.rebuild().await.unwrap();
    let mut blind = store.clone();
    (blind.rows, blind.sharing) = (Store::memory().rows, Sharing::Journal);
    bar().open(blind).await.unwrap().purge::<Tab>("ada").await.unwrap();

    takings.resume().await.unwrap();
    until("the rebuild has gone", async || app.status().await.views[0].rebuild.is_none()).await;
    takings.caught_up().await.unwrap();
    assert_eq!(takings.get(()).await.unwrap().value.unwrap().ordered, 5);
}

#[cfg(feature = "nats")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_nats_node_that_was_cut_off_during_a_purge_halts_its_view() {
    use evenfold_tests::faults::Faults;

    let site = Site::new(Engine::Nats);
    let (store, faults) = Faults::around(site.store().await);
    let cut_off = bar().projection::<Takings>().projection::<Tab>().open(store).await.unwrap();
    cut_off.view::<Takings>().caught_up().await.unwrap();
    faults.holds_reads.send_replace(true);
    let app = bar().open(site.location()).await.unwrap();
    visit(&app, "ada", 5).await;
    visit(&app, "bo", 7).await;
    app.purge::<Tab>("ada").await.unwrap();

    faults.holds_reads.send_replace(false);
    assert_halted(cut_off.view::<Takings>().caught_up().await);
    cut_off.view::<Tab>().caught_up().await.unwrap();
    assert_eq!(cut_off.view::<Tab>().scan().count().await.unwrap().value, 1);
}

#[cfg(feature = "nats")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_nats_node_that_was_killed_holds_up_purges_for_one_lease() {
    let site = Site::new(Engine::Nats);
    let (app, store) = open(bar().lease(Duration::from_millis(300)), &site).await;
    let killed = bar().projection::<Takings>().open(site.location()).await.unwrap();
    visit(&app, "ada", 5).await;
    let reports = async || store.marks.list("lease/rows/").await.unwrap().len();
    until("both nodes report", async || reports().await == 2).await;
    drop(killed);
    visit(&app, "bo", 7).await;
    app.purge::<Tab>("bo").await.unwrap();
    app.shutdown().await;
    assert_eq!(reports().await, 0);
}
