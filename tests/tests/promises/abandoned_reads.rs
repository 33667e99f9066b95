//! A future or a stream that is polled a few times, and then never again, holds nothing that
//! anyone else needs.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use evenfold::store::Store;
use evenfold::{App, Position, Subscription, Timestamp};
use evenfold_tests::bank::{Account, Deposit, Statement, bank};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::in_time;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::Notify;

use crate::processors::quiet;

on_every_store!(subscriptions_and_histories, bookmarks_and_marks, the_apps_own_futures);

const AT_ONCE: usize = 100;
/// No call here is woken this often before it ends.
const MOST_POLLS: usize = 40;

/// An app whose journal has commits that its tail lacks.
struct Fixture {
    app: App,
    store: Store,
}

impl Fixture {
    async fn open(site: &Site) -> Self {
        let long = Duration::from_secs(100);
        let builder = || bank().handler(quiet("quiet")).timeout(long).lease(long);
        let app = builder().open(site.location()).await.unwrap();
        for _ in 0..3 {
            app.entity::<Account>("old").send(Deposit(1)).await.unwrap();
        }
        app.shutdown().await;
        let store = site.store().await;
        Self { app: builder().open(&store).await.unwrap(), store }
    }

    /// Abandons a hundred calls after one poll, a hundred more after two, and so on until they
    /// end. All are kept, and after each hundred everything else must still work.
    async fn abandon<'a>(&'a self, what: &str, call: impl Fn(usize) -> BoxFuture<'a, ()>) {
        let mut abandoned = Vec::new();
        for polls in 1..=MOST_POLLS {
            let calls = (0..AT_ONCE).map(|number| poll_times(call(number), polls));
            let calls = in_time(what, futures::future::join_all(calls)).await;
            let before = abandoned.len();
            abandoned.extend(calls.into_iter().flatten());
            if abandoned.len() == before {
                return;
            }
            let what = format!("all goes on beside {what}, abandoned after {polls} polls");
            in_time(&what, self.do_everything_else()).await;
        }
        panic!("{what} had not ended after {MOST_POLLS} polls");
    }

    async fn do_everything_else(&self) {
        let (app, id) = (&self.app, format!("cold-{}", fastrand::u64(..)));
        let position = app.entity::<Account>(&id).send(Deposit(5)).await.unwrap().position;
        let view = app.view::<Statement>();
        let row = view.get(&id).confirmed().after(position).await.unwrap().value;
        assert_eq!(row.unwrap().paid_in, 5);
        app.handler("quiet").reached(position).await.unwrap();
        app.bookmarks().set("busy", position).await.unwrap();
        assert_eq!(app.bookmarks().get("busy").await.unwrap(), Some(position));
        let history: Vec<_> =
            app.commits().entity::<Account>("old").read().try_collect().await.unwrap();
        assert_eq!(history.len(), 3);
        assert_eq!(app.commits().read().next().await.unwrap().unwrap().version(), 1);
        assert!(!app.remove_view("unknown").await.unwrap());
    }
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Polls `call` at once and then each time it is woken, and gives it back unless it has ended.
async fn poll_times(mut call: BoxFuture<'_, ()>, polls: usize) -> Option<BoxFuture<'_, ()>> {
    let woken = Arc::<Woken>::default();
    let waker = Waker::from(woken.clone());
    for poll in 0..polls {
        if poll > 0 {
            woken.0.notified().await;
        }
        // Otherwise tokio's budget would turn some polls away before they reach the store.
        let mut call = tokio::task::coop::unconstrained(&mut call);
        if call.poll_unpin(&mut Context::from_waker(&waker)).is_ready() {
            return None;
        }
    }
    Some(call)
}

fn succeeds<'a, T, E: std::fmt::Debug>(
    call: impl Future<Output = Result<T, E>> + Send + 'a,
) -> BoxFuture<'a, ()> {
    call.map(|result| drop(result.unwrap())).boxed()
}

fn first_three<'a>(commits: Subscription) -> BoxFuture<'a, ()> {
    succeeds(commits.take(3).try_collect::<Vec<_>>())
}

async fn subscriptions_and_histories(site: Site) {
    let it = Fixture::open(&site).await;
    let (commits, old) = (|| it.app.commits(), it.app.entity::<Account>("old"));
    it.abandon("a read", |_| first_three(commits().read())).await;
    it.abandon("a follower", |_| first_three(commits().follow())).await;
    it.abandon("a seek", |_| first_three(commits().since(Timestamp::EPOCH).read())).await;
    it.abandon("a resumption", |_| first_three(commits().resume("none").read())).await;
    it.abandon("a history", |_| first_three(commits().entity::<Account>("old").read())).await;
    it.abandon("a past state", |_| succeeds(old.at(2))).await;
    it.app.shutdown().await;
}

async fn bookmarks_and_marks(site: Site) {
    let it = Fixture::open(&site).await;
    let (bookmarks, marks) = (&it.app.bookmarks(), &it.store.marks);
    it.abandon("getting a bookmark", |_| succeeds(bookmarks.get("busy"))).await;
    it.abandon("listing bookmarks", |_| succeeds(bookmarks.list())).await;
    it.abandon("getting a mark", |_| succeeds(marks.get("app/none"))).await;
    it.abandon("listing marks", |_| succeeds(marks.list("app/"))).await;
    let swap = async |number| marks.swap(&format!("app/{number}"), None, Some(b"value")).await;
    it.abandon("swapping a mark", |number| succeeds(swap(number))).await;
    let set = async |number| bookmarks.set(&format!("{number}"), Position::START).await;
    it.abandon("setting a bookmark", |number| succeeds(set(number))).await;
    let delete = async |number| bookmarks.delete(&format!("{number}")).await;
    it.abandon("deleting a bookmark", |number| succeeds(delete(number))).await;
    it.app.shutdown().await;
}

async fn the_apps_own_futures(site: Site) {
    let it = Fixture::open(&site).await;
    it.abandon("the journal's end", |_| succeeds(it.app.end())).await;
    it.abandon("the status", |_| it.app.status().map(drop).boxed()).await;
    it.abandon("removing a view", |_| succeeds(it.app.remove_view("totals"))).await;
    if site.folder().is_some() {
        let parent = tempfile::tempdir().unwrap();
        let folder = || parent.path().join(fastrand::u64(..).to_string());
        it.abandon("a backup", |_| succeeds(it.app.backup(folder()))).await;
    }
    it.app.shutdown().await;
}
