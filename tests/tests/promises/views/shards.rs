//! Shards: their count, their status, their leases, and what waits on their checkpoints.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use evenfold::store::Store;
use evenfold::{
    Aggregate, App, Clock, Context, Decide, Decision, Error, Event, Evolve, Fact, Position,
    Project, Projection, Row, ShardState, Slice, Slices, Timestamp, emit,
};
use evenfold_tests::bank::{Account, AccountEvent, Deposit, Note, Statement};
use evenfold_tests::faults::{Faults, Mishap};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use serde::{Deserialize, Deserializer, Serialize};

use super::hindered::Hindered;
use super::{PATIENT, accounts, deposit, deposit_in_each, status};

on_every_store!(
    the_count_of_shards_changes_at_uneven_checkpoints,
    a_wait_ends_though_the_last_append_failed,
    a_commit_is_in_the_view_after_a_crash_before_its_fold,
    checkpoints_pass_events_that_are_not_selected,
);

/// On NATS each node has rows of its own, so no shard changes hands.
mod a_stalled_owner_is_refused_after_another_has_taken_over {
    use evenfold_tests::on_engine;

    on_engine!(a_stalled_owner_is_refused_after_another_has_taken_over, memory, Memory);
    #[cfg(feature = "postgres")]
    on_engine!(a_stalled_owner_is_refused_after_another_has_taken_over, postgres, Postgres);
}

/// [`Statement`], with three shards for its four.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "statement", from = Account, tag = "money", shards = 3)]
struct Resharded {
    #[index]
    paid_in: u64,
    paid_out: u64,
}

impl Project<Account> for Resharded {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        if let AccountEvent::Deposited { amount } = fact.event {
            row.paid_in += amount;
        }
    }
}

async fn count_shards(app: &App, is_counted: impl Fn(&evenfold::ShardStatus) -> bool) -> usize {
    status(app).await.shards.into_iter().filter(is_counted).count()
}

async fn the_count_of_shards_changes_at_uneven_checkpoints(site: Site) {
    let (store, rows) = Hindered::around(site.store().await);
    let app = accounts().projection::<Statement>().open(store).await.unwrap();
    deposit_in_each(&app, 40, 1).await;
    app.view::<Statement>().caught_up().await.unwrap();
    rows.starve(Slice::of(&"0".to_owned()));
    deposit_in_each(&app, 40, 2).await;
    let end = app.end().await.unwrap();
    let is_uneven = async || count_shards(&app, |shard| shard.checkpoint >= end).await == 3;
    until("all shards but one have caught up", is_uneven).await;
    app.shutdown().await;

    let store = site.store().await;
    let before = store.rows.tables().await.unwrap();
    let app = accounts().projection::<Resharded>().open(&store).await.unwrap();
    deposit_in_each(&app, 40, 4).await;
    let view = app.view::<Resharded>();
    view.caught_up().await.unwrap();
    assert_eq!(view.by(Resharded::PAID_IN).equal(7).count().confirmed().await.unwrap().value, 40);
    assert_eq!(view.by(Resharded::PAID_IN).count().await.unwrap().value, 40);
    let after = store.rows.tables().await.unwrap();
    assert!(before.iter().all(|old| after.iter().all(|new| new.id == old.id)), "it was rebuilt");
    app.shutdown().await;
}

static DECODED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Serialize, Deserialize, Event)]
struct Ticked {
    #[serde(deserialize_with = "counted")]
    by: u8,
}

fn counted<'de, D: Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
    DECODED.fetch_add(1, SeqCst);
    u8::deserialize(from)
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "meter", event = Ticked)]
#[projection(name = "meters", mirror, shards = 8)]
struct Meter(u8);

impl Evolve for Meter {
    fn evolve(&mut self, ticked: &Ticked) {
        self.0 += ticked.by;
    }
}

impl Decide<u8> for Meter {
    type Reply = ();

    fn decide(&self, &by: &u8, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(Ticked { by }))
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_event_is_decoded_once_for_all_shards_and_readers() {
    let builder = App::builder().aggregate::<Meter>().projection::<Meter>().timeout(PATIENT);
    let app = builder.open("memory:").await.unwrap();
    // Opening has asked the type for its shape.
    DECODED.store(0, SeqCst);
    let view = app.view::<Meter>();
    view.pause().await.unwrap();
    for id in 0..50 {
        app.entity::<Meter>(id.to_string()).send(1).await.unwrap();
    }
    assert_eq!(view.scan().count().await.unwrap().value, 50);
    view.resume().await.unwrap();
    view.caught_up().await.unwrap();
    // Its entity decodes it, to make sure that it can be read back, and the view uses that copy.
    assert_eq!(DECODED.load(SeqCst), 50);
    app.shutdown().await;
}

#[tokio::test]
async fn status_gives_each_shards_state_checkpoint_lag_and_pending_count() {
    let clock = Clock::manual(Timestamp::from_micros(0));
    let app = accounts().projection::<Statement>().clock(clock.clone());
    let app = app.open("memory:").await.unwrap();
    let view = app.view::<Statement>();
    let figures = async || {
        let shards = status(&app).await.shards.into_iter();
        shards.map(|it| (it.state, it.checkpoint, it.lag.as_secs(), it.pending)).collect::<Vec<_>>()
    };
    let first = deposit(&app, "a", 1).await;
    view.caught_up().await.unwrap();
    view.pause().await.unwrap();
    deposit(&app, "a", 1).await;
    clock.advance(Duration::from_secs(7));
    let last = deposit(&app, "b", 1).await;
    assert_eq!(figures().await, vec![(ShardState::Paused, first, 7, 2); 4]);
    view.resume().await.unwrap();
    view.caught_up().await.unwrap();
    assert_eq!(figures().await, vec![(ShardState::Running, last, 0, 0); 4]);
    app.shutdown().await;
}

#[tokio::test]
async fn a_read_that_the_tail_cannot_bridge_says_that_the_view_is_behind() {
    let builder = accounts().projection::<Statement>().tail(4).timeout(Duration::from_millis(50));
    let app = builder.open("memory:").await.unwrap();
    let view = app.view::<Statement>();
    view.pause().await.unwrap();
    deposit_in_each(&app, 10, 1).await;
    let error = view.get("0").await.unwrap_err();
    assert!(matches!(error, Error::Behind { reached: Position::START, .. }), "{error}");
    view.resume().await.unwrap();
    view.caught_up().await.unwrap();
    assert_eq!(view.scan().count().await.unwrap().value, 10);
    let error = view.get("0").after(Position::new(u64::MAX)).await.unwrap_err();
    assert!(matches!(error, Error::Behind { .. }), "{error}");
    app.shutdown().await;
}

async fn a_wait_ends_though_the_last_append_failed(site: Site) {
    let (store, faults) = Faults::around(site.store().await);
    let app = accounts().projection::<Statement>().open(store).await.unwrap();
    deposit(&app, "a", 1).await;
    faults.plan([Mishap::Refused]);
    app.entity::<Account>("a").send(Deposit(1)).await.unwrap_err();
    in_time("the view catches up", app.view::<Statement>().caught_up()).await.unwrap();
    assert_eq!(app.view::<Statement>().get("a").await.unwrap().value.unwrap().paid_in, 1);
    app.shutdown().await;
}

async fn a_commit_is_in_the_view_after_a_crash_before_its_fold(site: Site) {
    let builder = || accounts().projection::<Statement>().lease(Duration::from_secs(2));
    let app = builder().open(site.location()).await.unwrap();
    app.view::<Statement>().pause().await.unwrap();
    deposit(&app, "a", 5).await;
    drop(app);

    let mut reopened = None;
    until("the killed app has let go of its store", async || {
        reopened = builder().open(site.location()).await.ok();
        reopened.is_some()
    })
    .await;
    let app = reopened.unwrap();
    assert_eq!(
        app.view::<Statement>().get("a").confirmed().await.unwrap().value.unwrap().paid_in,
        5
    );
    app.shutdown().await;
}

async fn checkpoints_pass_events_that_are_not_selected(site: Site) {
    let store = site.store().await;
    let app = accounts().projection::<Statement>().open(&store).await.unwrap();
    for _ in 0..5 {
        app.entity::<Account>("a").send(Note("no money".into())).await.unwrap();
    }
    in_time("the view catches up", app.view::<Statement>().caught_up()).await.unwrap();
    app.shutdown().await;

    // On NATS, a store's rows end with it unless it is given a folder.
    let store = match site.is_shared() {
        true => store,
        false => {
            store.close().await;
            site.store().await
        }
    };
    let (store, faults) = Faults::around(store);
    let app = accounts().projection::<Statement>().open(store).await.unwrap();
    in_time("the view catches up", app.view::<Statement>().caught_up()).await.unwrap();
    assert_eq!(count_shards(&app, |shard| shard.lag.is_zero() && shard.pending == 0).await, 4);
    assert_eq!(faults.commits_read.load(SeqCst), 0);
    app.shutdown().await;
}

async fn running(app: &App) -> BTreeSet<Slices> {
    let shards = status(app).await.shards.into_iter();
    shards.filter(|shard| shard.state == ShardState::Running).map(|shard| shard.slices).collect()
}

async fn leasing(store: &Store) -> App {
    accounts().projection::<Statement>().lease(Duration::from_secs(1)).open(store).await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_nodes_share_the_shards_and_one_takes_all_when_the_other_leaves() {
    let store = Store::memory();
    let first = leasing(&store).await;
    until("the first has all", async || running(&first).await.len() == 4).await;
    let second = leasing(&store).await;
    until("each has half", async || {
        let (these, those) = (running(&first).await, running(&second).await);
        these.len() == 2 && those.len() == 2 && these.is_disjoint(&those)
    })
    .await;
    deposit_in_each(&first, 20, 1).await;
    first.shutdown().await;
    deposit_in_each(&second, 20, 1).await;
    let view = second.view::<Statement>();
    in_time("the second catches up", view.caught_up()).await.unwrap();
    assert_eq!(view.by(Statement::PAID_IN).equal(2).count().confirmed().await.unwrap().value, 20);
    second.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nodes_that_disagree_on_the_count_of_shards_leave_no_slice_out() {
    let store = Store::memory();
    let four = leasing(&store).await;
    let three = accounts().projection::<Resharded>().lease(Duration::from_secs(1));
    let three = three.open(&store).await.unwrap();
    for _ in 0..8 {
        let rosters = async || store.marks.list("lease/").await.unwrap();
        let before = rosters().await;
        until("a node takes its turn", async || rosters().await != before).await;
    }
    deposit_in_each(&three, 20, 1).await;
    let view = three.view::<Resharded>();
    in_time("every slice catches up", view.caught_up()).await.unwrap();
    assert_eq!(view.scan().count().confirmed().await.unwrap().value, 20);
    tokio::join!(four.shutdown(), three.shutdown());
}

async fn a_stalled_owner_is_refused_after_another_has_taken_over(site: Site) {
    let store = site.store().await;
    let (hindered, rows) = Hindered::around(store.clone());
    // A lease that it will not give up by itself before its shards have begun to store.
    let stalled = accounts().projection::<Statement>().lease(PATIENT).open(hindered).await.unwrap();
    until("it has all shards", async || running(&stalled).await.len() == 4).await;
    rows.is_stalled.send_replace(true);
    deposit(&stalled, "a", 1).await;
    until("each shard is storing", async || rows.commits.load(SeqCst) == 4).await;

    let successor = leasing(&store).await;
    let end = deposit(&successor, "a", 10).await;
    in_time("the successor takes over", successor.view::<Statement>().caught_up()).await.unwrap();
    rows.is_stalled.send_replace(false);
    until("the late commits are refused", async || rows.stale.load(SeqCst) >= 4).await;
    assert_eq!(store.rows.tables().await.unwrap()[0].checkpoints.lowest(Slices::ALL), end);
    for app in [stalled, successor] {
        let seen = app.view::<Statement>().get("a").confirmed().await.unwrap();
        assert_eq!(seen.value.unwrap().paid_in, 11);
        app.shutdown().await;
    }
}

#[tokio::test]
async fn a_shard_outlives_a_panic_in_its_store() {
    let (store, rows) = Hindered::around(Store::memory());
    let app = accounts().projection::<Statement>().open(store).await.unwrap();
    rows.panics_once.store(true, SeqCst);
    deposit_in_each(&app, 20, 1).await;
    let view = app.view::<Statement>();
    in_time("every shard catches up", view.caught_up()).await.unwrap();
    assert!(!rows.panics_once.load(SeqCst));
    assert_eq!(view.by(Statement::PAID_IN).equal(1).count().confirmed().await.unwrap().value, 20);
    app.shutdown().await;
}
