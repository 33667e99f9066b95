//! A rebuild can be cancelled and says how it ended, and what is pending is counted in full.

use evenfold::{ShardState, ShardStatus, Slice};
use evenfold_tests::faults::Faults;
use evenfold_tests::{on_every_store, on_shared_stores};

use super::*;

on_every_store!(what_is_pending_is_counted_beyond_the_tail);
on_shared_stores!(a_rebuild_is_started_once_and_cancelled_on_every_node);

fn statements() -> Builder {
    App::builder().aggregate::<Account>().projection::<Statement>()
}

fn on_statement(action: &str) -> Value {
    json!({ "action": action, "name": "statement" })
}

impl Operated {
    /// Waits until the shards at this JSON pointer have been counted, and gives their counts.
    async fn pending(&self, shards: &str) -> Vec<Value> {
        let mut counted = Value::Null;
        until("the count has ended", async || {
            counted = self.first("views").pointer(shards).unwrap().clone();
            each(&counted, "/counting") == [false; 4]
        })
        .await;
        each(&counted, "/pending")
    }
}

async fn what_is_pending_is_counted_beyond_the_tail(site: Site) {
    let ops = Operated::open_at(statements().tail(8), &site).await;
    ops.deposit_to(["ada"; 30]).await;
    in_time("it is confirmed", ops.app.view::<Statement>().caught_up()).await.unwrap();
    ops.act(on_statement("pause_view"));
    ops.deposit_to(["bob"; 600]).await;
    until("the node has seen them", async || ops.pending("/shards").await == [600; 4]).await;
    ops.deposit_to(["bob"; 25]).await;
    until("the count follows", async || ops.pending("/shards").await == [625; 4]).await;
    ops.act(on_statement("start_rebuild"));
    assert_eq!(ops.pending("/rebuild/shards").await, [655; 4]);
    ops.app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_shard_that_is_part_way_has_the_rest_pending_and_is_counted_once() {
    let (store, faults) = Faults::around(Store::memory());
    let mailer = Mailer::default();
    let handler = mailer.handler(OnFailure::Halt).shards(2);
    let app = App::builder().aggregate::<Account>().handler(handler).tail(8);
    let app = app.timeout(Duration::from_secs(100)).open(store).await.unwrap();
    let deposit = async |id: &str, times| {
        let sends = (0..times).map(|_| app.entity::<Account>(id).send(Deposit(1)).into_future());
        futures::future::try_join_all(sends).await.unwrap();
    };
    let is_low = |id: &String| Slice::of(id).get() < Slice::COUNT / 2;
    let [low, high] = [true, false]
        .map(|wanted| (0..).map(|it| it.to_string()).find(|id| is_low(id) == wanted).unwrap());

    // Each shard halts at its first commit, the second 700 commits after the first.
    deposit(&low, 700).await;
    deposit(&high, 50).await;
    let is_counted = async || {
        let shards = app.status().await.handlers.remove(0).shards;
        let is_halted = |it: &ShardStatus| matches!(it.state, ShardState::Halted(_));
        shards.iter().all(is_halted)
            && shards.iter().map(|it| (it.pending, it.counting)).eq([(750, false), (50, false)])
    };
    until("both are counted", is_counted).await;
    // The node may still be reading its own commits back.
    until("they are not counted again", async || {
        faults.commits_read.store(0, SeqCst);
        is_counted().await && faults.commits_read.load(SeqCst) < 50
    })
    .await;
}

async fn a_rebuild_is_started_once_and_cancelled_on_every_node(site: Site) {
    let site = site.with_one_pool().await;
    let ops = Operated::open_at(statements(), &site).await;
    let other = Operated::open_at(statements(), &site).await;
    // On NATS each node has rows of its own, and so rebuilds of its own.
    let is_nats = format!("{:?}", site.engine()) == "Nats";
    let second = if is_nats { &ops } else { &other };
    ops.deposit("ada").await;
    for node in [&ops, &other] {
        in_time("it is confirmed", node.app.view::<Statement>().caught_up()).await.unwrap();
    }
    ops.ask(on_statement("cancel_rebuild")).is(409, "not_rebuilding", "no rebuild");
    for node in [&ops, &other] {
        node.act(on_statement("pause_view"));
    }
    ops.act(on_statement("start_rebuild"));
    second.ask(on_statement("start_rebuild")).is(409, "rebuilding", "already");
    // This replaces the first, which must not come back.
    ops.app.view::<Statement>().rebuild().await.unwrap();
    assert_eq!(ops.first("views")["rebuild"]["can_cancel"], true);

    second.act(on_statement("cancel_rebuild"));
    for node in [second, &ops] {
        until("it has gone", async || node.first("views")["rebuild"].is_null()).await;
        assert_eq!(node.first("views")["last_rebuild"]["finished"], false);
        let row = node.app.view::<Statement>().get("ada").confirmed().await.unwrap();
        assert_eq!(row.value.unwrap().paid_in, 1);
    }

    for node in [&ops, &other] {
        node.act(on_statement("resume_view"));
    }
    ops.act(on_statement("start_rebuild"));
    until("it has finished", async || ops.first("views")["last_rebuild"]["finished"] == true).await;
    for node in [ops, other] {
        node.app.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_views_first_build_cannot_be_cancelled_and_says_when_it_has_ended() {
    let (store, faults) = Faults::around(Store::memory());
    let earlier = App::builder().aggregate::<Account>().open(store.clone()).await.unwrap();
    earlier.entity::<Account>("ada").send(Deposit(1)).await.unwrap();
    earlier.shutdown().await;

    faults.holds_reads.send_replace(true);
    let app = in_time("it opens", statements().open(store)).await.unwrap();
    assert_eq!(app.view::<Statement>().cancel_rebuild().await, Ok(false));
    faults.holds_reads.send_replace(false);
    let last_rebuild = async || app.status().await.views[0].last_rebuild;
    until("it has ended", async || last_rebuild().await.is_some_and(|end| end.finished)).await;
}
