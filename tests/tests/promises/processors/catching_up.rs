//! A processor's shards read the stored journal once between them, and none holds up another.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use evenfold::{Error, Project, Projection, Row, Slice};
use evenfold_tests::bank::{AccountEvent, Note};
use evenfold_tests::faults::Faults;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::*;
use crate::views::hindered::Hindered;

on_every_store!(
    a_new_view_and_its_rebuild_each_read_the_journal_once,
    a_shard_that_halts_or_hangs_holds_up_no_other,
);

const ROUNDS: usize = 12;
const NOTES: usize = 20;
const COMMITS: usize = ROUNDS * (NOTES + 1);
const FATAL: u64 = 13;

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "rare", from = Account, tag = "money", shards = 8)]
struct Rare(u64);

impl Project<Account> for Rare {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        if let AccountEvent::Deposited { amount } = *fact.event {
            assert_ne!(amount, FATAL, "an unlucky amount");
            row.0 += amount;
        }
    }
}

/// Writes many notes and a few deposits, of which the first has this amount. Pages are made
/// short, so that the journal has many more of them than the shards keep.
async fn journal(site: &Site, first: u64) -> (evenfold::store::Store, Arc<Faults>, Position) {
    let app = accounts().open(site.location()).await.unwrap();
    for round in 0..ROUNDS {
        deposit(&app, &round.to_string(), if round == 0 { first } else { 1 }).await;
        let note = |_| app.entity::<Account>("notes").send(Note("hello".into())).into_future();
        try_join_all((0..NOTES).map(note)).await.unwrap();
    }
    let end = app.end().await.unwrap();
    app.shutdown().await;
    let (store, faults) = Faults::around(site.store().await);
    faults.page_length.store(10, SeqCst);
    (store, faults, end)
}

async fn a_new_view_and_its_rebuild_each_read_the_journal_once(site: Site) {
    let (store, faults, _) = journal(&site, 1).await;
    let app = accounts().projection::<Rare>().open(store).await.unwrap();
    let view = app.view::<Rare>();
    for is_rebuild in [false, true] {
        if is_rebuild {
            view.rebuild().await.unwrap();
        }
        in_time("the view is built", view.caught_up()).await.unwrap();
        assert_eq!(view.scan().count().confirmed().await.unwrap().value, ROUNDS as u64);
        // A shard whose actor starts late may read the first pages for itself.
        let read = faults.commits_read.swap(0, SeqCst);
        assert!((COMMITS..2 * COMMITS).contains(&read), "{read} of {COMMITS} commits were read");
    }
    app.shutdown().await;
}

async fn a_shard_that_halts_or_hangs_holds_up_no_other(site: Site) {
    let (store, _, end) = journal(&site, FATAL).await;
    let shard_of = |id: &String| Slice::of(id).get() / (Slice::COUNT / 8);
    let fatal = "0".to_owned();
    let hung = (1..).map(|n| n.to_string()).find(|id| shard_of(id) != shard_of(&fatal)).unwrap();
    let (store, rows) = Hindered::around(store);
    rows.hung.send_replace(Some(Slice::of(&hung)));

    // The others wait for a fifth of the timeout.
    let app = accounts().projection::<Rare>().timeout(LONG / 5).open(store).await.unwrap();
    let count_done = async || {
        let shards = app.status().await.views.remove(0).shards;
        shards.iter().filter(|shard| shard.checkpoint >= end).count()
    };
    until("the other six have caught up", async || count_done().await == 6).await;
    rows.hung.send_replace(None);
    until("the one that hung has caught up", async || count_done().await == 7).await;
    let view = app.view::<Rare>();
    assert_eq!(view.get(&hung).confirmed().await.unwrap().value, Some(Rare(1)));
    assert!(matches!(view.caught_up().await, Err(Error::Halted(_))));
    app.shutdown().await;
}
