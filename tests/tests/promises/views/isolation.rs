//! A reader that is slow, or is never polled again, costs only itself.

use std::future::poll_fn;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use evenfold::{App, View};
use evenfold_tests::bank::Statement;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::future::{BoxFuture, join_all, try_join_all};
use futures::{FutureExt, StreamExt, stream};

use super::hindered::Hindered;
use super::{accounts, deposit, deposit_in_each};

on_every_store!(abandoned_reads_and_requests_hold_nobody_up);
on_shared_stores!(long_scans_leave_room_for_short_ones);

type Work = BoxFuture<'static, ()>;

fn work(work: impl Future + Send + 'static) -> Work {
    work.map(drop).boxed()
}

/// Each future and stream that a view offers.
const KINDS: [fn(View<Statement>) -> Work; 13] = [
    |view| work(view.get("1").into_future()),
    |view| work(view.get("1").confirmed().into_future()),
    |view| work(view.get_many(["1", "2", "3"]).into_future()),
    |view| work(view.scan().into_future()),
    |view| work(view.by(Statement::PAID_IN).confirmed().limit(3).into_future()),
    |view| work(view.by(Statement::PAID_IN).filter(|row| row.paid_in > 1).count().into_future()),
    |view| work(view.scan().fold(0, |sum, item| sum + item.row.paid_in).into_future()),
    |view| work(view.get("1").watch().into_future()),
    |view| {
        let count = |least| view.scan().filter(move |row| row.paid_in > least).count().watch();
        // The stream outlives its first update, with the other watch's read under way.
        let mut merged = stream::select(count(0), count(1));
        work(async move { std::mem::forget((merged.next().await.is_some(), merged)) })
    },
    |view| work(async move { view.resume().await }),
    |view| work(async move { view.caught_up().await }),
    |view| work(async move { (view.pause().await, view.resume().await) }),
    |view| work(async move { view.rebuild().await }),
];

/// Polls `work` this often, and gives it back unless it has ended.
async fn poll_times(mut work: Work, mut polls: usize) -> Option<Work> {
    let has_ended = poll_fn(|context| {
        polls -= 1;
        match work.poll_unpin(context) {
            Poll::Pending if polls > 0 => Poll::Pending,
            polled => Poll::Ready(polled.is_ready()),
        }
    });
    (!has_ended.await).then_some(work)
}

async fn everything_goes_on(app: &App, new_account: &str) {
    let view = app.view::<Statement>();
    view.resume().await.unwrap();
    let position = deposit(app, new_account, 1).await;
    assert!(view.scan().prefix(new_account).await.unwrap().value.items.len() == 1);
    let stored = async || {
        // A pause that was abandoned may take effect late.
        view.resume().await.unwrap();
        view.get(new_account).confirmed().await.unwrap().position >= position
    };
    until("the checkpoint moves", stored).await;
}

async fn abandoned_reads_and_requests_hold_nobody_up(site: Site) {
    let app = accounts().projection::<Statement>().open(site.location()).await.unwrap();
    let (view, mut abandoned) = (app.view::<Statement>(), Vec::new());
    deposit_in_each(&app, 20, 1).await;
    for (kind, start) in KINDS.iter().enumerate() {
        // Each rebuild makes a table, and one is enough to hold the view's lock.
        let count = if kind == KINDS.len() - 1 { 2 } else { 100 };
        for polls in 1..=8 {
            deposit(&app, "1", 1).await;
            let started = (0..count).map(|_| tokio::spawn(poll_times(start(view.clone()), polls)));
            let left = in_time("they are polled", try_join_all(started)).await.unwrap();
            let have_all_ended = left.iter().all(Option::is_none);
            abandoned.extend(left);
            in_time("others go on", everything_goes_on(&app, &format!("n{kind}-{polls}"))).await;
            if have_all_ended {
                break;
            }
        }
    }
    assert!(abandoned.iter().flatten().count() >= 100, "too little was abandoned");
    in_time("the app stops", app.shutdown()).await;
}

async fn long_scans_leave_room_for_short_ones(site: Site) {
    let (store, rows) = Hindered::around(site.store().await);
    let app = accounts().projection::<Statement>().open(store.clone()).await.unwrap();
    let view = app.view::<Statement>();
    deposit_in_each(&app, 1100, 1).await;
    view.caught_up().await.unwrap();
    rows.free_rows.store(1000, SeqCst);
    rows.holds_scans.send_replace(true);
    let sum = || view.scan().fold(0, |sum, item| sum + item.row.paid_in).into_future();
    let long: Vec<_> = (0..10).map(|_| tokio::spawn(sum())).collect();
    let have_begun = async || rows.freezes.load(SeqCst) >= 10 && rows.held_scans.load(SeqCst) >= 2;
    until("all have begun", have_begun).await;

    let short = in_time("a short query ends", view.scan().prefix("10").count()).await.unwrap();
    assert_eq!(short.value, 111);
    rows.holds_scans.send_replace(false);
    for seen in in_time("the long ones end", join_all(long)).await {
        assert_eq!(seen.unwrap().unwrap().value, 1100);
    }
    app.shutdown().await;
    store.close().await;
}
