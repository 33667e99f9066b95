//! A write wakes the watches whose answer it can change, and equal watches share their reads.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use evenfold::store::Location;
use evenfold::{App, Page, View, Watch};
use evenfold_tests::bank::Statement;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use fastrand::Rng;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::hindered::Hindered;
use super::{accounts, deposit, deposit_in_each, next};

on_every_store!(watches_of_short_pages_end_on_what_a_query_gives);

/// A paused view on a store that no other node shares, so that only writes make its watches read.
async fn paused() -> (App, View<Statement>, Arc<Hindered>) {
    let (store, rows) = Hindered::around(Location::from("memory:").open().await.unwrap());
    let app = accounts().projection::<Statement>().open(store).await.unwrap();
    let view = app.view::<Statement>();
    view.pause().await.unwrap();
    (app, view, rows)
}

fn ids(page: &Page<Statement>) -> Vec<String> {
    page.items.iter().map(|item| item.key.clone()).collect()
}

/// Polls a watch for ever, and keeps its last answer.
async fn follow<T: Clone + Send + 'static>(mut watch: Watch<T>) -> Arc<Mutex<T>> {
    let last = Arc::new(Mutex::new(next(&mut watch).await.seen().value.clone()));
    let kept = last.clone();
    tokio::spawn(async move {
        while let Some(Ok(update)) = watch.next().await {
            *kept.lock() = update.seen().value.clone();
        }
    });
    last
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_wakes_only_the_watches_that_it_can_change() {
    let (app, view, rows) = paused().await;
    for (id, amount) in [("first", 9000), ("second", 8000), ("third", 7000)] {
        deposit(&app, id, amount).await;
    }
    let by_amount = || view.by(Statement::PAID_IN);
    let tens =
        join_all((0..200).map(|n| follow(by_amount().range(10 * n..10 * n + 10).watch()))).await;
    let top = follow(by_amount().descending().limit(2).watch()).await;
    let _by_key = follow(view.scan().prefix("z").watch()).await;
    let before = rows.freezes.load(SeqCst);

    // The row enters one range, and then moves to another.
    deposit(&app, "a", 15).await;
    until("it shows in the second range", async || ids(&tens[1].lock()) == ["a"]).await;
    deposit(&app, "a", 1000).await;
    let has_moved = async || tens[1].lock().items.is_empty() && ids(&tens[101].lock()) == ["a"];
    until("it has moved", has_moved).await;
    deposit(&app, "third", 1500).await;
    until("the top changes", async || ids(&top.lock()) == ["first", "third"]).await;
    assert_eq!(rows.freezes.load(SeqCst) - before, 4);
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn equal_watches_share_one_read_and_others_do_not() {
    let (app, view, rows) = paused().await;
    let odd = || view.by(Statement::PAID_IN).filter(|row| row.paid_in % 2 == 1).count();
    let equal = join_all((0..100).map(|_| follow(odd().watch()))).await;
    let above = |least| view.scan().filter(move |row| row.paid_in > least).count();
    let [low, high] = [follow(above(1).watch()).await, follow(above(5).watch()).await];
    let before = rows.freezes.load(SeqCst);
    deposit(&app, "a", 3).await;
    let are_told = async || equal.iter().chain([&low]).all(|count| *count.lock() == 1);
    until("all are told", are_told).await;
    until("each has read", async || rows.freezes.load(SeqCst) - before >= 3).await;
    assert_eq!((rows.freezes.load(SeqCst) - before, *high.lock()), (3, 0));

    // One that joins starts with the present answer, however recent the write.
    for expected in 2..30 {
        deposit(&app, &expected.to_string(), 1).await;
        assert_eq!(next(&mut odd().watch()).await.seen().value, expected);
    }
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_count_of_more_rows_than_are_listed_notices_one_that_leaves() {
    let (app, view, _) = paused().await;
    deposit_in_each(&app, 10_010, 1).await;
    let mut ones = view.by(Statement::PAID_IN).equal(1u64).count().watch();
    assert_eq!(next(&mut ones).await.seen().value, 10_010);
    deposit(&app, "9999", 1).await;
    assert_eq!(next(&mut ones).await.seen().value, 10_009);
    app.shutdown().await;
}

/// Starts `watch`, and returns once its read has its snapshot and is held.
async fn held_in_its_read<T>(watch: &mut Watch<T>, rows: &Hindered) {
    let before = rows.held_scans.load(SeqCst);
    assert!(watch.next().now_or_never().is_none());
    until("its read is held", async || rows.held_scans.load(SeqCst) > before).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_row_that_leaves_while_the_answer_is_read_is_noticed() {
    let (app, view, rows) = paused().await;
    deposit(&app, "a", 1).await;
    let row = follow(view.get("a").watch()).await;
    rows.holds_scans.send_replace(true);
    let mut ones = view.by(Statement::PAID_IN).equal(1u64).count().watch();
    held_in_its_read(&mut ones, &rows).await;
    deposit(&app, "a", 1).await;
    until("the write is matched", async || row.lock().as_ref().is_some_and(|row| row.paid_in == 2))
        .await;
    rows.holds_scans.send_replace(false);
    assert_eq!([next(&mut ones).await.seen().value, next(&mut ones).await.seen().value], [1, 0]);
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_row_that_comes_just_past_a_page_while_the_page_grows_is_noticed() {
    let (app, view, rows) = paused().await;
    for (id, amount) in [("a", 10), ("b", 20), ("c", 90)] {
        deposit(&app, id, amount).await;
    }
    let lowest = follow(view.by(Statement::PAID_IN).limit(1).watch()).await;
    let _fifties = follow(view.by(Statement::PAID_IN).equal(50u64).watch()).await;
    // Both rows that the page rests on leave before it is read again.
    rows.holds_reads.send_replace(true);
    rows.holds_scans.send_replace(true);
    tokio::join!(deposit(&app, "a", 100), deposit(&app, "b", 100));
    rows.holds_reads.send_replace(false);
    until("the page is being read", async || rows.held_scans.load(SeqCst) >= 1).await;
    deposit(&app, "d", 50).await;
    until("the write is matched", async || rows.held_scans.load(SeqCst) >= 2).await;
    rows.holds_scans.send_replace(false);
    until("the page has the new row", async || ids(&lowest.lock()) == ["d"]).await;
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_confirmed_watch_follows_commits_that_were_pending_when_it_began() {
    let (app, view, rows) = paused().await;
    deposit(&app, "a", 1).await;
    rows.allowance.forget_permits(usize::MAX);
    view.resume().await.unwrap();
    until("each shard is storing", async || rows.commits.load(SeqCst) == 4).await;
    deposit(&app, "a", 1).await;

    let mut ones = view.by(Statement::PAID_IN).equal(1u64).count().confirmed().watch();
    for (count, permits) in [(0, 4), (1, 1 << 20), (0, 0)] {
        assert_eq!(next(&mut ones).await.seen().value, count);
        rows.allowance.add_permits(permits);
    }
    app.shutdown().await;
}

async fn watches_of_short_pages_end_on_what_a_query_gives(site: Site) {
    let app = accounts().projection::<Statement>().open(site.location()).await.unwrap();
    let (view, mut rng) = (app.view::<Statement>(), Rng::with_seed(3));
    let query = |number: u64| {
        let query = view.by(Statement::PAID_IN).range(number..2 * number + 9).limit(2);
        let query = if number % 2 == 1 { query.descending() } else { query };
        if number % 3 == 1 { query.confirmed() } else { query }
    };
    let watches = join_all((0..24).map(|number| follow(query(number).watch()))).await;
    for round in 0..10 {
        if round % 2 == 0 {
            view.pause().await.unwrap();
        }
        let writes: Vec<_> = (0..20).map(|_| (rng.u8(..40).to_string(), rng.u64(1..9))).collect();
        for at_once in writes.chunks(4) {
            join_all(at_once.iter().map(|(id, amount)| deposit(&app, id, *amount))).await;
        }
        view.resume().await.unwrap();
        view.caught_up().await.unwrap();
        for (number, watched) in (0..).zip(&watches) {
            let page = query(number).await.unwrap().value;
            until("the watch has the true page", async || *watched.lock() == page).await;
        }
    }
    app.shutdown().await;
}
