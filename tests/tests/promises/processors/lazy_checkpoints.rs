//! On a server, checkpoints pass unwanted commits once a second, or at once if anyone is waiting.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use evenfold::Slices;
use evenfold::store::{Checkpoints, Sharing, Store};
use evenfold_tests::bank::{Note, Statement};
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;

use super::leases::beat_as_old_node;
use super::*;
use crate::views::hindered::Hindered;

macro_rules! on_each_server {
    ($($test:ident,)+) => {$(
        mod $test {
            evenfold_tests::on_servers!($test);
        }
    )+};
}

on_each_server!(
    unwanted_commits_are_passed_many_at_a_time,
    a_wait_on_any_node_does_not_wait_for_the_next_second,
    nothing_is_deferred_beside_a_node_of_the_first_release,
    latest_reads_go_on_when_unwanted_commits_overflow_the_tail,
);

/// With a second's wait in each, these rounds would take twice the time that they are given.
const ROUNDS: u32 = 60;
const PROMPT: Duration = Duration::from_secs(30);

async fn note(app: &App) -> Position {
    app.entity::<Account>("ada").send(Note("unwanted".into())).await.unwrap().position
}

async fn stored_checkpoint(store: &Store) -> Position {
    let stored = store.marks.get("handler/quiet").await.unwrap().unwrap();
    Checkpoints::from_bytes(&stored).unwrap().lowest(Slices::ALL)
}

async fn unwanted_commits_are_passed_many_at_a_time(site: Site) {
    let store = site.store().await;
    let (counted, calls) = Hindered::around(store.clone());
    let app = accounts().projection::<Statement>().handler(quiet("quiet"));
    let app = app.open(counted).await.unwrap();
    until("all run", async || states(&app).await == vec![ShardState::Running; 5]).await;

    let (began, swaps_before, mut last) = (Instant::now(), calls.swaps.load(SeqCst), None);
    for _ in 0..ROUNDS {
        last = Some(note(&app).await);
        // Further apart than a handler's writes of its checkpoint.
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    until("they are passed", async || Some(stored_checkpoint(&store).await) == last).await;
    let (swaps, commits) = (calls.swaps.load(SeqCst) - swaps_before, calls.commits.load(SeqCst));
    let seconds = began.elapsed().as_secs() as usize + 2;
    assert!(swaps <= 3 * seconds, "{swaps} swaps of marks, the lease's included");
    if store.sharing == Sharing::Everything {
        assert!(commits <= 4 * seconds, "{commits} commits by four shards");
    }
    app.shutdown().await;
}

async fn a_wait_on_any_node_does_not_wait_for_the_next_second(site: Site) {
    let open = async || {
        let builder = accounts().projection::<Statement>().handler(quiet("quiet"));
        builder.open(site.location()).await.unwrap()
    };
    let owner = open().await;
    until("it runs all", async || states(&owner).await == vec![ShardState::Running; 5]).await;
    let other = open().await;

    for (writer, reader) in [(&owner, &other), (&other, &owner)] {
        let view = reader.view::<Statement>();
        let rounds = async {
            for round in 0..ROUNDS {
                let position = note(writer).await;
                match round % 2 {
                    0 => drop(view.scan().confirmed().after(position).await.unwrap()),
                    _ => view.caught_up().await.unwrap(),
                }
                reader.handler("quiet").reached(note(writer).await).await.unwrap();
            }
        };
        tokio::time::timeout(PROMPT, rounds).await.expect("the waits are prompt");
    }
    tokio::join!(owner.shutdown(), other.shutdown());
}

async fn nothing_is_deferred_beside_a_node_of_the_first_release(site: Site) {
    let store = site.store().await;
    // It has more shards than the old node, and so runs them all.
    let app = accounts().handler(quiet("quiet").shards(3)).open(site.location()).await.unwrap();
    until("it runs", async || states(&app).await == vec![ShardState::Running; 3]).await;
    beat_as_old_node(&store, &[]).await;

    let rounds = async {
        for _ in 0..ROUNDS {
            let position = note(&app).await;
            until("it is passed", async || stored_checkpoint(&store).await == position).await;
        }
    };
    tokio::time::timeout(PROMPT, rounds).await.expect("checkpoints move at once");
    app.shutdown().await;
}

async fn latest_reads_go_on_when_unwanted_commits_overflow_the_tail(site: Site) {
    let app = accounts().projection::<Statement>().tail(32).open(site.location()).await.unwrap();
    let (view, ada) = (app.view::<Statement>(), app.entity::<Account>("ada"));
    deposit(&app, "ada", 5).await;
    let rounds = async {
        for _ in 0..ROUNDS {
            // It alone is larger than the tail.
            ada.send(Note("x".repeat(20_000))).await.unwrap();
            assert_eq!(view.get("ada").await.unwrap().value.unwrap().paid_in, 5);
        }
    };
    tokio::time::timeout(PROMPT, rounds).await.expect("the reads are prompt");
    app.shutdown().await;
}
