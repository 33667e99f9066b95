//! Live answers: Optimistic, Confirmed and Corrected, for rows and for queries.

use evenfold::{App, Error, Obstacle, Page, Update};
use evenfold_tests::bank::{Statement, Totals};
use evenfold_tests::faults::Faults;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::in_time;
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::StreamExt;

use super::{accounts, deposit, deposit_in_each, next};

on_every_store!(a_write_is_optimistic_and_then_confirmed);
on_shared_stores!(
    a_guess_is_corrected_when_another_node_came_first,
    another_nodes_later_write_corrects_nothing,
);

/// A watcher that has skipped an answer works out for itself whether its guess was wrong.
#[tokio::test]
async fn a_watch_that_the_apps_end_overtakes_corrects_nothing() {
    let (store, faults) = Faults::around(evenfold::store::Store::memory());
    let app = accounts().projection::<Totals>().open(store).await.unwrap();
    faults.holds_reads.send_replace(true);
    let [mut quick, mut slow] = [(); 2].map(|()| app.view::<Totals>().get(()).watch());
    for total in 1..=3 {
        deposit(&app, "a", 1).await;
        assert_eq!(told(next(&mut quick).await, held), ("optimistic", total));
        if total == 1 {
            next(&mut slow).await;
        }
    }
    assert!(futures::poll!(slow.next()).is_pending());
    tokio::task::yield_now().await;
    drop(app);
    let last = slow.next().await.unwrap().map(|update| told(update, held));
    assert!(
        matches!(last, Ok(("optimistic", 3)) | Err(Error::Unavailable(Obstacle::Stopped))),
        "{last:?}"
    );
}

fn told<T, U>(update: Update<T>, gist: impl FnOnce(&T) -> U) -> (&'static str, U) {
    let kind = match update {
        Update::Optimistic(_) => "optimistic",
        Update::Corrected(_) => "corrected",
        _ => "confirmed",
    };
    (kind, gist(&update.seen().value))
}

fn held(totals: &Option<Totals>) -> u64 {
    totals.as_ref().map_or(0, |totals| totals.held)
}

fn ids(page: &Page<Statement>) -> String {
    page.items.iter().map(|item| &item.key[..]).collect()
}

async fn a_write_is_optimistic_and_then_confirmed(site: Site) {
    let app = accounts().projection::<Statement>().open(site.location()).await.unwrap();
    let view = app.view::<Statement>();
    deposit(&app, "a", 5).await;
    view.caught_up().await.unwrap();
    view.pause().await.unwrap();
    let mut row = view.get("b").watch();
    let mut stored = view.get("b").confirmed().watch();
    let mut top = view.by(Statement::PAID_IN).descending().limit(1).watch();
    assert_eq!(told(next(&mut row).await, Option::is_some), ("confirmed", false));
    assert_eq!(told(next(&mut stored).await, Option::is_some), ("confirmed", false));
    assert_eq!(told(next(&mut top).await, ids), ("confirmed", "a".into()));

    deposit(&app, "b", 9).await;
    assert_eq!(told(next(&mut row).await, Option::is_some), ("optimistic", true));
    assert_eq!(told(next(&mut top).await, ids), ("optimistic", "b".into()));
    view.resume().await.unwrap();
    assert_eq!(told(next(&mut row).await, Option::is_some), ("confirmed", true));
    assert_eq!(told(next(&mut stored).await, Option::is_some), ("confirmed", true));
    assert_eq!(told(next(&mut top).await, ids), ("confirmed", "b".into()));

    app.shutdown().await;
    let rest: Vec<_> = in_time("the watch ends", row.collect()).await;
    assert_eq!(rest, [Err(Error::Unavailable(Obstacle::Stopped))]);
}

/// A node with both views paused, whose reads of the journal are held, and one that only writes.
async fn two_nodes(site: &Site) -> (App, std::sync::Arc<Faults>, App) {
    let (store, faults) = Faults::around(site.store().await);
    faults.holds_reads.send_replace(true);
    let here =
        accounts().projection::<Totals>().projection::<Statement>().open(store).await.unwrap();
    here.view::<Totals>().pause().await.unwrap();
    here.view::<Statement>().pause().await.unwrap();
    (here, faults, accounts().open(site.location()).await.unwrap())
}

async fn a_guess_is_corrected_when_another_node_came_first(site: Site) {
    let (here, faults, there) = two_nodes(&site).await;
    let (totals, statements) = (here.view::<Totals>(), here.view::<Statement>());
    deposit(&there, "a", 10).await;
    deposit(&here, "b", 1).await;

    let (mut row, mut all) = (totals.get(()).watch(), statements.scan().watch());
    let mut untouched = statements.get("b").watch();
    assert_eq!(told(next(&mut row).await, held), ("optimistic", 1));
    assert_eq!(told(next(&mut all).await, ids), ("optimistic", "b".into()));
    assert_eq!(told(next(&mut untouched).await, Option::is_some), ("optimistic", true));
    faults.holds_reads.send_replace(false);
    assert_eq!(told(next(&mut row).await, held), ("corrected", 11));
    assert_eq!(told(next(&mut all).await, ids), ("corrected", "ab".into()));

    totals.resume().await.unwrap();
    statements.resume().await.unwrap();
    statements.caught_up().await.unwrap();
    assert_eq!(told(next(&mut row).await, held), ("confirmed", 11));
    assert_eq!(told(next(&mut all).await, ids), ("confirmed", "ab".into()));
    assert_eq!(told(next(&mut untouched).await, Option::is_some), ("confirmed", true));
    tokio::join!(here.shutdown(), there.shutdown());
}

async fn another_nodes_later_write_corrects_nothing(site: Site) {
    let (here, faults, there) = two_nodes(&site).await;
    deposit(&here, "b", 1).await;
    deposit(&there, "a", 10).await;

    let mut row = here.view::<Totals>().get(()).watch();
    assert_eq!(told(next(&mut row).await, held), ("optimistic", 1));
    faults.holds_reads.send_replace(false);
    assert_eq!(told(next(&mut row).await, held), ("optimistic", 11));
    tokio::join!(here.shutdown(), there.shutdown());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_watcher_that_is_not_polled_queues_nothing_and_ends_on_the_true_value() {
    let app = accounts().projection::<Totals>().tail(16).open("memory:").await.unwrap();
    let mut slow = app.view::<Totals>().get(()).watch();
    assert_eq!(told(next(&mut slow).await, held), ("confirmed", 0));
    for _ in 0..20 {
        deposit_in_each(&app, 50, 1).await;
    }
    app.view::<Totals>().caught_up().await.unwrap();
    assert_eq!(told(next(&mut slow).await, held), ("confirmed", 1000));
    app.shutdown().await;
}
