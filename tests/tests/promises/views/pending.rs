//! Pending rows are folded once for all queries, and an answer has one position.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenfold::{App, Fact, Position, Project, Projection, Route, Row, Slice};
use evenfold_tests::bank::{Account, AccountEvent};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::hindered::Hindered;
use super::{accounts, deposit, deposit_in_each, status};

on_every_store!(an_answer_never_shows_half_of_a_commit);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_pending_event_is_folded_once_however_many_queries_ask() {
    static FOLDED: AtomicUsize = AtomicUsize::new(0);

    #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
    #[projection(name = "visits", from = Account)]
    struct Visits {
        #[index]
        count: u64,
    }

    impl Project<Account> for Visits {
        fn project(row: &mut Row<Self>, _: &Fact<Account>) {
            FOLDED.fetch_add(1, SeqCst);
            row.count += 1;
        }
    }

    let app = accounts().projection::<Visits>().open("memory:").await.unwrap();
    let view = app.view::<Visits>();
    view.pause().await.unwrap();
    for (round, accounts) in [(1, 2500), (2, 10)] {
        deposit_in_each(&app, accounts, 1).await;
        let query = |_| tokio::spawn(view.by(Visits::COUNT).equal(round).count().into_future());
        for seen in try_join_all((0..10).map(query)).await.unwrap() {
            assert_eq!(seen.unwrap().value, accounts);
        }
    }
    assert_eq!(FOLDED.load(SeqCst), 2510);
    app.shutdown().await;
}

/// Each deposit moves its amount from the first row to the second, which another shard has.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "sides", from = Account, key = u8, shards = 2)]
struct Side(i64);

fn sides() -> [u8; 2] {
    let is_low = |key: &u8| Slice::of(key).get() < Slice::COUNT / 2;
    [true, false].map(|low| (0..).find(|key| is_low(key) == low).unwrap())
}

impl Route<Account> for Side {
    fn keys(_: &Fact<Account>) -> Vec<u8> {
        sides().into()
    }
}

impl Project<Account> for Side {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        if let AccountEvent::Deposited { amount } = *fact.event {
            row.0 += if *row.key() == sides()[0] { -(amount as i64) } else { amount as i64 };
        }
    }
}

async fn until_the_first_side_has(app: &App, position: Position) {
    let has_it = async || status(app).await.shards[0].checkpoint >= position;
    until("the first shard has stored its side", has_it).await;
}

async fn an_answer_never_shows_half_of_a_commit(site: Site) {
    let (store, rows) = Hindered::around(site.store().await);
    let app = accounts().projection::<Side>().open(store.clone()).await.unwrap();
    let view = app.view::<Side>();
    deposit(&app, "a", 1).await;
    view.caught_up().await.unwrap();

    // Both reads begin before the commit, and reach the table when only one shard has stored it.
    rows.starve(Slice::of(&sides()[1]));
    rows.holds_reads.send_replace(true);
    let many = tokio::spawn(view.get_many(sides()).into_future());
    let sum = tokio::spawn(view.scan().fold(0, |sum, item| sum + item.row.0).into_future());
    until("both reads are held", async || rows.held_reads.load(SeqCst) == 2).await;
    until_the_first_side_has(&app, deposit(&app, "a", 5).await).await;
    rows.holds_reads.send_replace(false);

    let many = in_time("the rows are read", many).await.unwrap().unwrap();
    assert_eq!(many.value, [Some(Side(-6)), Some(Side(6))]);
    assert_eq!(in_time("the query ends", sum).await.unwrap().unwrap().value, 0);
    app.shutdown().await;
    store.close().await;
}
