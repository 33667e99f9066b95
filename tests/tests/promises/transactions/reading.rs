//! No latest read, checkpoint or batch of a read model has half of a transaction.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Once};

use evenfold::store::Store;
use evenfold::{
    App, Batch, Commits, Entity, Fact, HandlerError, Position, Project, Projection, ReadModel, Row,
    ShardState, async_trait,
};
use evenfold_tests::bank::{Account, AccountEvent, Deposit, Statement, Totals, Withdraw};
use evenfold_tests::faults::Faults;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::{PATIENT, deposit, patient, transfer};

on_every_store!(the_sum_of_balances_never_wavers);

const ACCOUNTS: usize = 6;
const TOTAL: u64 = 100_000;

/// The sum by a query, by keys, and from the one row of a view with one shard.
async fn sums(app: &App) -> [u64; 4] {
    let (view, totals) = (app.view::<Statement>(), app.view::<Totals>());
    let net = |sum: u64, row: &Statement| sum.wrapping_add(row.paid_in).wrapping_sub(row.paid_out);
    let queried = view.scan().fold(0, move |sum, item| net(sum, &item.row)).await.unwrap().value;
    let rows = view.get_many((0..ACCOUNTS).map(|id| id.to_string())).await.unwrap().value;
    let held = |totals: Option<Totals>| totals.unwrap().held;
    let latest = held(totals.get(()).await.unwrap().value);
    let confirmed = held(totals.get(()).confirmed().await.unwrap().value);
    [queried, rows.iter().flatten().fold(0, net), latest, confirmed]
}

async fn the_sum_of_balances_never_wavers(site: Site) {
    let mut apps = Vec::new();
    for _ in 0..1 + usize::from(site.is_shared()) {
        let (store, faults) = Faults::around(site.store().await);
        // Each page would end within a transaction.
        faults.page_length.store(3, SeqCst);
        apps.push(patient().open(store).await.unwrap());
    }
    deposit(&apps[0], "0", TOTAL).await;
    for app in &apps {
        app.view::<Totals>().caught_up().await.unwrap();
        app.view::<Statement>().get("0").after(app.end().await.unwrap()).await.unwrap();
    }
    for are_paused in [false, true, false] {
        for view in apps.iter().map(App::view::<Statement>) {
            if are_paused { view.pause().await } else { view.resume().await }.unwrap();
        }
        let is_done = AtomicBool::new(false);
        let client = async |number: usize| {
            for step in 0..12 {
                let (from, to) = ((number + step) % ACCOUNTS, (number + 2 * step + 1) % ACCOUNTS);
                let (app, from, to) =
                    (&apps[number % apps.len()], from.to_string(), to.to_string());
                let _rejected_or_invalid = transfer(app, &from, &to, 1 + step as u64).await;
            }
        };
        let clients = async {
            join_all((0..8).map(client)).await;
            is_done.store(true, SeqCst);
        };
        let reader = async |app: &App| {
            while !is_done.load(SeqCst) {
                assert_eq!(sums(app).await, [TOTAL; 4]);
                tokio::task::yield_now().await;
            }
        };
        tokio::join!(clients, join_all(apps.iter().map(reader)));
    }
    assert!(apps[0].view::<Totals>().get(()).await.unwrap().value.unwrap().events > 100);
    join_all(apps.iter().map(App::shutdown)).await;
}

/// The first of `count` accounts pays 1 to each of the others.
async fn share(app: &App, first: usize, count: usize) {
    let others = (1..count).map(|number| app.entity((first + number).to_string()));
    let others: Vec<Entity<Account>> = others.collect();
    let share = app.transact((app.entity::<Account>("0"), others), |(from, others)| {
        from.send(Withdraw(others.len() as u64))?;
        others.iter_mut().try_for_each(|to| to.send(Deposit(1)).map(drop))
    });
    share.await.unwrap();
}

/// Its first fold waits at the gate twice: to say that it has begun, and to be let on.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "gated", from = Account)]
struct Gated(i64);

static GATE: Barrier = Barrier::new(2);

impl Project<Account> for Gated {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        static FIRST: Once = Once::new();
        FIRST.call_once(|| block_in_place(|| _ = [GATE.wait(), GATE.wait()]));
        match *fact.event {
            AccountEvent::Deposited { amount } => row.0 += amount as i64,
            AccountEvent::Withdrawn { amount } => row.0 -= amount as i64,
            AccountEvent::Noted { .. } => {}
        }
    }
}

/// Pending rows are folded in strides, and the tail is read in pages.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn long_backlogs_are_cut_only_between_transactions() {
    let batches = Batches::default();
    let app = App::builder().aggregate::<Account>().projection::<Gated>().timeout(PATIENT);
    let app = app.read_model("batches", batches.clone()).open(Store::memory()).await.unwrap();
    let (view, model) = (app.view::<Gated>(), app.handler("batches"));
    view.pause().await.unwrap();
    model.pause().await.unwrap();
    deposit(&app, "0", TOTAL).await;
    join_all((0..2).map(|round| share(&app, 1000 * round, 700))).await;

    let sum = view.scan().after(app.end().await.unwrap()).fold(0, |sum, item| sum + item.row.0);
    let sum = tokio::spawn(sum.into_future());
    GATE.wait();
    join_all((2..7).map(|round| share(&app, 1000 * round, 700))).await;
    GATE.wait();
    assert_eq!(sum.await.unwrap().unwrap().value, TOTAL as i64);

    model.resume().await.unwrap();
    model.caught_up().await.unwrap();
    assert_eq!(batches.0.lock().1, [1 + 6 * 700, 700]);
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "fussy", from = Account, shards = 1)]
struct Fussy {
    events: u64,
}

impl Project<Account> for Fussy {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        assert_ne!(*fact.event, AccountEvent::Deposited { amount: 13 });
        row.events += 1;
    }
}

#[derive(Clone, Default)]
struct Batches(Arc<Mutex<(Position, Vec<usize>)>>);

#[async_trait]
impl ReadModel for Batches {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Account>()
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.0.lock().0)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        for commit in &batch.commits {
            assert_ne!(
                *commit.facts::<Account>()?[0].event,
                AccountEvent::Deposited { amount: 13 }
            );
        }
        let mut stored = self.0.lock();
        stored.0 = batch.through;
        stored.1.push(batch.commits.len());
        Ok(())
    }
}

#[tokio::test]
async fn a_processor_that_catches_up_or_halts_stops_between_transactions() {
    let (store, faults) = Faults::around(Store::memory());
    let writer = App::builder().aggregate::<Account>().timeout(PATIENT);
    let writer = writer.open(store.clone()).await.unwrap();
    deposit(&writer, "ada", 100).await;
    for amount in [1, 2, 13, 3] {
        transfer(&writer, "ada", "bo", amount).await.unwrap();
    }
    for page_length in [2, 100] {
        faults.page_length.store(page_length, SeqCst);
        let batches = Batches::default();
        let app = App::builder().aggregate::<Account>().projection::<Fussy>().timeout(PATIENT);
        let app = app.read_model("batches", batches.clone()).open(store.clone()).await.unwrap();
        until("both halt", async || {
            let status = app.status().await;
            let states = [&status.views[0], &status.handlers[0]].map(|it| &it.shards[0].state);
            states.iter().all(|state| matches!(state, ShardState::Halted(_)))
        })
        .await;
        let (stored, batches) = batches.0.lock().clone();
        assert_eq!(batches.iter().sum::<usize>(), 5, "{batches:?}");
        assert_eq!(app.status().await.views[0].shards[0].checkpoint, stored);
        app.remove_view("fussy").await.unwrap();
        app.shutdown().await;
    }
}
