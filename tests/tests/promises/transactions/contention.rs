//! Hot entities, full bounds, failed appends and other nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use evenfold::store::{AtomicAppend, Store};
use evenfold::{App, Obstacle, RejectedBy, SendError};
use evenfold_tests::bank::{Account, Deposit, Note, Refusal, Withdraw};
use evenfold_tests::faults::{Faults, Mishap};
use evenfold_tests::smallbank;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::future::{join_all, try_join_all};

use super::{PATIENT, balances, deposit, pair, patient, started, transfer};

on_every_store!(
    transactions_on_a_hot_entity_share_syncs_and_run_once,
    large_commands_between_transactions_keep_within_the_stores_limits,
    an_append_whose_answer_is_lost_is_stored_once,
);
on_shared_stores!(
    it_is_decided_again_when_another_node_has_changed_what_it_only_read,
    a_delayed_append_never_lands_once_a_participant_has_moved,
    one_that_stores_nothing_sees_no_half_of_another_nodes,
);

async fn open(site: &Site) -> (App, Arc<Faults>) {
    let (store, faults) = Faults::around(site.store().await);
    (patient().open(store).await.unwrap(), faults)
}

async fn transactions_on_a_hot_entity_share_syncs_and_run_once(site: Site) {
    const COUNT: usize = AtomicAppend::MOST_PARTS / 2 + 100;
    let ((app, faults), runs) = (open(&site).await, Arc::new(AtomicUsize::new(0)));
    deposit(&app, "hot", 1000).await;
    let groups = faults.groups.load(SeqCst);
    faults.holds_appends.send_replace(true);
    let pay = |number: usize| {
        let (other, runs) = ((number % 7).to_string(), runs.clone());
        // They name their entities in both orders, which would deadlock locks.
        let accounts = if number.is_multiple_of(2) {
            pair(&app, "hot", &other)
        } else {
            pair(&app, &other, "hot")
        };
        started(app.transact(accounts, move |(a, b)| {
            runs.fetch_add(1, SeqCst);
            if number.is_multiple_of(2) {
                smallbank::transfer(a, b, 1)
            } else {
                smallbank::transfer(b, a, 1)
            }
        }))
    };
    let pending: Vec<_> = (0..COUNT).map(pay).collect();
    until("hundreds are decided before any is stored", async || runs.load(SeqCst) >= 500).await;
    faults.holds_appends.send_replace(false);

    let receipts = try_join_all(pending).await.unwrap();
    assert!(receipts.is_sorted_by_key(|receipt| receipt.position));
    assert_eq!(runs.load(SeqCst), COUNT);
    assert!(faults.groups.load(SeqCst) - groups <= 3);
    assert_eq!(balances(&app, ["hot"]).await, [1000 - COUNT as u64]);
    app.shutdown().await;
}

async fn large_commands_between_transactions_keep_within_the_stores_limits(site: Site) {
    let (app, faults) = open(&site).await;
    deposit(&app, "ada", 10).await;
    faults.holds_appends.send_replace(true);
    let first = transfer(&app, "ada", "bo", 1);
    let note = |_| app.entity::<Account>("ada").send(Note("x".repeat(700_000))).enqueue().unwrap();
    let notes: Vec<_> = (0..5).map(note).collect();
    faults.holds_appends.send_replace(false);
    first.await.unwrap();
    let versions: Vec<_> = try_join_all(notes).await.unwrap().iter().map(|it| it.version).collect();
    assert_eq!(versions, [3, 4, 5, 6, 7]);
    app.shutdown().await;
}

#[tokio::test]
async fn one_senders_commands_and_transactions_keep_their_order() {
    let app = patient().open(Store::memory()).await.unwrap();
    let ada = app.entity::<Account>("ada");
    for round in 0..50 {
        let before = ada.send(Deposit(3)).enqueue().unwrap();
        let between = transfer(&app, "ada", "bo", 2);
        let after = ada.send(Withdraw(1)).enqueue().unwrap();
        let seen = started(Box::pin(ada.read(|ada| ada.balance)));
        assert_eq!(before.await.unwrap().reply, 3);
        assert_eq!(between.await.unwrap().reply, 2 * round + 2);
        assert_eq!(after.await.unwrap().reply, 0);
        assert_eq!(seen.await.unwrap().version, 3 * round + 3);
    }
}

#[tokio::test]
async fn what_was_decided_on_a_refused_append_is_decided_again() {
    let (store, faults) = Faults::around(Store::memory());
    let (app, runs) = (patient().open(store).await.unwrap(), Arc::new(AtomicUsize::new(0)));
    deposit(&app, "ada", 5).await;
    faults.holds_appends.send_replace(true);
    faults.plan([Mishap::Refused]);
    let groups = faults.groups.load(SeqCst);
    let first = transfer(&app, "ada", "bo", 5);
    until("it is on its way", async || faults.groups.load(SeqCst) > groups).await;
    let counted = runs.clone();
    let onwards = started(app.transact(pair(&app, "bo", "cy"), move |(bo, cy)| {
        counted.fetch_add(1, SeqCst);
        smallbank::transfer(bo, cy, 5)
    }));
    until("the next is decided on it", async || runs.load(SeqCst) == 1).await;
    faults.holds_appends.send_replace(false);

    assert!(matches!(first.await, Err(SendError::NotApplied(_))));
    let poor = RejectedBy::First(Refusal::InsufficientFunds);
    assert_eq!(onwards.await, Err(SendError::Rejected(poor)));
    assert_eq!(balances(&app, ["ada", "bo", "cy"]).await, [5, 0, 0]);
}

async fn an_append_whose_answer_is_lost_is_stored_once(site: Site) {
    let (app, faults) = open(&site).await;
    deposit(&app, "ada", 10).await;
    for mishap in [Mishap::AnswerLost, Mishap::Delayed] {
        faults.plan([mishap]);
        let receipt = transfer(&app, "ada", "bo", 2).await.unwrap();
        faults.land_delayed().await;
        assert_eq!(receipt.position, app.end().await.unwrap());
    }
    assert_eq!(balances(&app, ["ada", "bo"]).await, [6, 4]);
    app.shutdown().await;
}

#[tokio::test]
async fn a_full_bound_refuses_it_and_a_caller_who_leaves_holds_up_nobody() {
    let (store, faults) = Faults::around(Store::memory());
    let app = patient().pending_commands(8).live_entities(4).open(store).await.unwrap();
    deposit(&app, "ada", 100).await;
    let brief = |from: &str, to: &str| {
        let pay = app.transact(pair(&app, from, to), |(a, b)| smallbank::transfer(a, b, 1));
        pay.timeout(Duration::from_millis(40))
    };
    faults.holds_appends.send_replace(true);
    let mut held: Vec<_> = ["b", "b", "c", "d"].map(|to| transfer(&app, "ada", to, 1)).into();
    let full = |what| Err(SendError::NotApplied(Obstacle::Overloaded(what)));
    assert_eq!(brief("b", "ada").await, full("pending commands for one entity"));
    assert_eq!(brief("b", "e").await, full("busy entities"));
    held.push(transfer(&app, "c", "d", 1));
    faults.holds_appends.send_replace(false);
    try_join_all(held).await.unwrap();

    // This one waits for an entity whose append hangs, and is never polled again.
    faults.holds_appends.send_replace(true);
    let stuck = app.entity::<Account>("stuck").send(Deposit(1)).enqueue().unwrap();
    let left = started(brief("ada", "stuck"));
    assert_eq!(in_time("the read is answered", balances(&app, ["ada"])).await, [96]);
    faults.holds_appends.send_replace(false);
    stuck.await.unwrap();
    assert_eq!(left.await, Err(SendError::NotApplied(Obstacle::TimedOut)));
    until("nothing is pending", async || app.status().await.pending_commands == 0).await;
    until("few entities are kept", async || app.status().await.live_entities <= 4).await;
}

async fn it_is_decided_again_when_another_node_has_changed_what_it_only_read(site: Site) {
    let ((here, _), (there, _)) = (open(&site).await, open(&site).await);
    let charge = || {
        here.transact(pair(&here, "till", "price"), |(till, price)| {
            till.send(Deposit(price.state().balance))
        })
    };
    deposit(&there, "price", 3).await;
    assert_eq!(charge().await.unwrap().reply, 3);
    deposit(&there, "price", 4).await;
    assert_eq!(charge().await.unwrap().reply, 10);
    assert_eq!(there.entity::<Account>("price").read(|_| ()).await.unwrap().version, 2);

    // Nor does a rejection rest on a stale state.
    assert!(transfer(&here, "ada", "till", 1).await.is_err());
    deposit(&there, "ada", 1).await;
    assert_eq!(transfer(&here, "ada", "till", 1).await.unwrap().reply, 11);
    join_all([here.shutdown(), there.shutdown()]).await;
}

async fn a_delayed_append_never_lands_once_a_participant_has_moved(site: Site) {
    let ((here, faults), (there, _)) = (open(&site).await, open(&site).await);
    deposit(&here, "price", 3).await;
    faults.plan([Mishap::Delayed; 10_000]);
    let groups = faults.groups.load(SeqCst);
    let charge = started(here.transact(pair(&here, "till", "price"), |(till, price)| {
        till.send(Deposit(price.state().balance))
    }));
    until("it is sent again", async || faults.groups.load(SeqCst) > groups + 1).await;
    deposit(&there, "price", 4).await;
    faults.call_off();
    assert_eq!(charge.await.unwrap().reply, 7);
    faults.land_delayed().await;
    assert_eq!(balances(&there, ["till"]).await, [7]);
    join_all([here.shutdown(), there.shutdown()]).await;
}

async fn one_that_stores_nothing_sees_no_half_of_another_nodes(site: Site) {
    let ((store, faults), (there, _)) = (Faults::around(site.store().await), open(&site).await);
    // With no room for an idle entity, the transaction has to load both of its own.
    let here = App::builder().aggregate::<Account>().timeout(PATIENT).live_entities(2);
    let here = here.open(store).await.unwrap();
    deposit(&there, "ada", 100).await;
    let total = || {
        started(here.transact(pair(&here, "ada", "bo"), |(ada, bo)| {
            Ok(ada.state().balance + bo.state().balance)
        }))
    };
    // One participant is loaded before the other node's transfer, and one after it.
    faults.holds_appends.send_replace(true);
    let busy = here.entity::<Account>("bo").send(Note("busy".into())).enqueue().unwrap();
    until("one is busy", async || faults.groups.load(SeqCst) == 1).await;
    faults.holds_reads.send_replace(true);
    let read = faults.commits_read.load(SeqCst);
    let across = total();
    until("the other is loaded", async || faults.commits_read.load(SeqCst) > read).await;
    faults.holds_reads.send_replace(false);
    transfer(&there, "ada", "bo", 30).await.unwrap();
    faults.holds_appends.send_replace(false);
    busy.await.unwrap();
    assert_eq!(across.await.unwrap().reply, 100);

    for _ in 0..10 {
        let (moved, total) = tokio::join!(transfer(&there, "ada", "bo", 1), total());
        assert_eq!((moved.is_ok(), total.unwrap().reply), (true, 100));
    }
    join_all([here.shutdown(), there.shutdown()]).await;
}
