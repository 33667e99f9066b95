//! Subscriptions give the commits that were asked for, in order, with no gap or repeat.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use evenfold::store::Location;
use evenfold::{Aggregate, App, Builder, Clock, Commits, Context, Decide, Decision, Error, Event};
use evenfold::{Evolve, Obstacle, Position, Subscription, Timestamp, emit_all};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::faults::Faults;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::{in_time, until};
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

on_every_store!(
    aggregates_entities_and_tags_match_exactly,
    reading_starts_at_a_position_or_a_time_without_scanning_what_came_before,
    history_hands_over_to_live_commits_with_no_gap_or_repeat,
    a_stalled_subscriber_holds_up_no_writer_and_catches_up_in_order,
);
on_shared_stores!(a_follower_gets_an_append_that_was_overtaken);

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize, Event)]
struct Posted(String);

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "board", event = Posted, tags = topic)]
struct Board;

fn topic(_: &Board, Posted(topic): &Posted) -> Vec<String> {
    vec![topic.clone()]
}

impl Evolve for Board {
    fn evolve(&mut self, _: &Posted) {}
}

struct Post(&'static [&'static str]);

impl Decide<Post> for Board {
    type Reply = ();

    fn decide(&self, Post(topics): &Post, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all(topics.iter().map(|topic| Posted((*topic).to_owned()))))
    }
}

fn boards() -> Builder {
    App::builder().aggregate::<Account>().aggregate::<Board>().timeout(Duration::from_secs(100))
}

async fn deposit(app: &App, id: &str) -> Position {
    app.entity::<Account>(id).send(Deposit(1)).await.unwrap().position
}

async fn read(commits: Commits) -> Vec<Position> {
    take(&mut commits.read(), usize::MAX).await
}

async fn take(commits: &mut Subscription, count: usize) -> Vec<Position> {
    let positions = commits.take(count).map_ok(|commit| commit.position()).try_collect();
    in_time("the commits have come", positions).await.unwrap()
}

async fn aggregates_entities_and_tags_match_exactly(site: Site) {
    let ids = ["x", "x-y", "x/y", "X", "x.*"];
    let app = boards().open(site.location()).await.unwrap();
    let (mut deposits, mut posts) = (Vec::new(), Vec::new());
    for id in ids {
        deposits.push(deposit(&app, id).await);
    }
    for topics in [&["t1"][..], &["t18"], &["T1", "t1"]] {
        posts.push(app.entity::<Board>("x").send(Post(topics)).await.unwrap().position);
    }

    let check = async |app: App| {
        let all = [&deposits[..], &posts].concat();
        assert_eq!(read(app.commits()).await, all);
        assert_eq!(read(app.commits().of::<Board>().of::<Account>()).await, all);
        assert_eq!(read(app.commits().of::<Account>()).await, deposits);
        assert_eq!(read(app.commits().entity::<Board>("x")).await, posts);
        for (id, deposit) in ids.into_iter().zip(&deposits) {
            assert_eq!(read(app.commits().entity::<Account>(id)).await, [*deposit]);
        }
        assert_eq!(read(app.commits().entity::<Account>("nobody")).await, []);
        assert_eq!(read(app.commits().tagged("t1")).await, [posts[0], posts[2]]);
        assert_eq!(read(app.commits().tagged("t18").tagged("T1")).await, posts[1..]);
        assert_eq!(read(app.commits().tagged("money")).await, deposits);

        let mixed =
            app.commits().tagged("t1").after(posts[1]).read().next().await.unwrap().unwrap();
        let versions: Vec<_> =
            mixed.facts::<Board>().unwrap().iter().map(|it| it.version).collect();
        assert_eq!((versions, mixed.facts::<Account>().unwrap().len()), (vec![4], 0));
        app.shutdown().await;
    };
    check(app).await;
    check(boards().open(site.location()).await.unwrap()).await;
}

async fn reading_starts_at_a_position_or_a_time_without_scanning_what_came_before(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let minute = |minute: u32| Timestamp::EPOCH + minute * MINUTE;
    let app = boards().clock(clock.clone()).open(site.location()).await.unwrap();
    let mut all = Vec::new();
    for _ in 0..20 {
        all.push(deposit(&app, "ada").await);
        clock.advance(MINUTE);
    }
    app.shutdown().await;

    let (store, faults) = Faults::around(site.store().await);
    let app = boards().clock(clock.clone()).open(store).await.unwrap();
    assert_eq!(read(app.commits().after(all[17])).await, all[18..]);
    assert_eq!(read(app.commits().since(minute(18))).await, all[18..]);
    assert_eq!(read(app.commits().entity::<Account>("ada").since(minute(18))).await, all[18..]);
    assert_eq!(faults.commits_read.load(SeqCst), 6);
    assert_eq!(read(app.commits().since(minute(0))).await, all);
    assert_eq!(read(app.commits().since(minute(21))).await, []);

    let mut in_a_minute = app.commits().since(minute(21)).follow();
    let too_soon = tokio::time::timeout(Duration::from_millis(50), in_a_minute.next()).await;
    assert!(too_soon.is_err());
    deposit(&app, "ada").await;
    clock.advance(MINUTE);
    let on_time = deposit(&app, "ada").await;
    assert_eq!(take(&mut in_a_minute, 1).await, [on_time]);
    app.shutdown().await;
}

async fn history_hands_over_to_live_commits_with_no_gap_or_repeat(site: Site) {
    let app = boards().tail(8).open(site.location()).await.unwrap();
    let (mut all, mut adas, mut followers) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..40 {
        adas.push(deposit(&app, "ada").await);
        all.extend([adas[round], deposit(&app, "bob").await]);
        if round % 8 == 0 {
            let (mut of_all, mut of_ada) =
                (app.commits().follow(), app.commits().entity::<Account>("ada").follow());
            let follow = async move { tokio::join!(take(&mut of_all, 80), take(&mut of_ada, 40)) };
            followers.push(tokio::spawn(follow));
        }
    }
    for seen in try_join_all(followers).await.unwrap() {
        assert_eq!(seen, (all.clone(), adas.clone()));
    }
    app.shutdown().await;
}

async fn a_follower_gets_an_append_that_was_overtaken(site: Site) {
    let (store, faults) = Faults::around(site.store().await);
    let slow = boards().open(store).await.unwrap();
    let quick = boards().open(site.location()).await.unwrap();
    let mut commits = quick.commits().follow();

    faults.holds_appends.send_replace(true);
    let held = slow.entity::<Account>("ada").send(Deposit(1)).enqueue().unwrap();
    until("the append is under way", async || faults.groups.load(SeqCst) == 1).await;
    let later = deposit(&quick, "bob").await;
    assert_eq!(take(&mut commits, 1).await, [later]);
    // Idle for longer than any store waits between two polls.
    assert!(tokio::time::timeout(Duration::from_millis(2500), commits.next()).await.is_err());
    faults.holds_appends.send_replace(false);
    assert_eq!(take(&mut commits, 1).await, [held.await.unwrap().position]);
    slow.shutdown().await;
    quick.shutdown().await;
}

#[tokio::test]
async fn following_waits_out_a_store_that_is_down_and_ends_with_the_app() {
    let (store, faults) = Faults::around(Site::new(Engine::Memory).store().await);
    let app = boards().open(store).await.unwrap();
    let first = deposit(&app, "ada").await;
    let mut commits = app.commits().follow();

    faults.is_down.store(true, SeqCst);
    let failed = app.commits().read().next().await;
    assert!(matches!(failed, Some(Err(Error::Unavailable(Obstacle::Store(_))))), "{failed:?}");
    assert!(tokio::time::timeout(Duration::from_millis(50), commits.next()).await.is_err());
    faults.is_down.store(false, SeqCst);
    assert_eq!(take(&mut commits, 1).await, [first]);

    app.shutdown().await;
    assert_eq!(commits.next().await.unwrap().unwrap_err(), Obstacle::Stopped.into());
    assert!(commits.next().await.is_none());
}

#[tokio::test]
async fn thousands_of_subscriptions_come_and_go_and_store_nothing() {
    let store = Location::from("memory:").open().await.unwrap();
    let app = boards().open(&store).await.unwrap();
    let end = deposit(&app, "ada").await;
    let marks = store.marks.list("").await.unwrap();
    let mut open: Vec<_> = (0..5000).map(|_| app.commits().follow()).collect();
    for commits in &mut open {
        assert_eq!(take(commits, 1).await, [end]);
    }
    assert_eq!((store.marks.list("").await.unwrap(), app.end().await.unwrap()), (marks, end));
}

async fn a_stalled_subscriber_holds_up_no_writer_and_catches_up_in_order(site: Site) {
    const WRITTEN: usize = 10_000;
    let (store, faults) = Faults::around(site.store().await);
    // On a shared store, the node itself follows the journal.
    let followed = if site.is_shared() { WRITTEN + 1 } else { 0 };
    let fetched = || faults.commits_read.load(SeqCst).saturating_sub(followed);
    let app = boards().tail(100).open(store).await.unwrap();
    let mut commits = app.commits().follow();
    let first = deposit(&app, "bob").await;
    assert_eq!(take(&mut commits, 1).await, [first]);

    let ada = app.entity::<Account>("ada");
    for _ in 0..WRITTEN / 1000 {
        try_join_all((0..1000).map(|_| ada.send(Deposit(1)).into_future())).await.unwrap();
    }
    assert_eq!(fetched(), 0, "nothing is fetched for a stalled reader");
    for version in 1..=WRITTEN {
        let commit = in_time("the next commit comes", commits.next()).await.unwrap().unwrap();
        assert_eq!(commit.version(), version as u64);
        assert!(fetched() < version + 4096, "it reads the store a page at a time");
    }
    assert!(faults.commits_read.load(SeqCst) >= WRITTEN - 100, "the tail has kept too much");
    app.shutdown().await;
}
