//! A node holds one lease for all its processors, also beside a node of the first release.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use evenfold::store::{Store, Swap};
use evenfold::{Project, Projection, Route, Row, Sources};
use evenfold_tests::on_shared_stores;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use serde::{Deserialize, Serialize};

use super::*;
use crate::views::hindered::Hindered;

on_shared_stores!(
    an_idle_node_renews_one_lease_and_polls_once_for_all_its_processors,
    a_node_of_the_first_release_gets_its_share_and_sees_the_other_beat,
    a_node_whose_lease_was_ended_claims_its_shards_anew,
);

const ROSTER: &str = "lease/handler/quiet";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Count<const N: usize>(u64);

impl<const N: usize> Projection for Count<N> {
    const NAME: &'static str = ["a", "b", "c", "d"][N];
    type Key = ();

    fn sources(sources: &mut impl Sources<Self>) {
        sources.add::<Account>();
    }
}

impl<const N: usize> Route<Account> for Count<N> {
    fn keys(_: &Fact<Account>) -> Vec<()> {
        vec![()]
    }
}

impl<const N: usize> Project<Account> for Count<N> {
    fn project(row: &mut Row<Self>, _: &Fact<Account>) {
        row.0 += 1;
    }
}

async fn running(app: &App) -> usize {
    states(app).await.iter().filter(|state| **state == ShardState::Running).count()
}

async fn until_it_changes(store: &Store, prefix: &str) {
    let before = store.marks.list(prefix).await.unwrap();
    until("a lease changes", async || store.marks.list(prefix).await.unwrap() != before).await;
}

async fn an_idle_node_renews_one_lease_and_polls_once_for_all_its_processors(site: Site) {
    let store = site.store().await;
    let (counted, calls) = Hindered::around(store.clone());
    let builder = (0..10).fold(accounts(), |builder, n| builder.handler(quiet(&format!("h{n}"))));
    let builder = builder.projection::<Count<0>>().projection::<Count<1>>();
    let app =
        builder.projection::<Count<2>>().projection::<Count<3>>().open(counted).await.unwrap();
    until("all run", async || running(&app).await == 14).await;
    until_it_changes(&store, "lease/node/").await;

    let counts = || [&calls.swaps, &calls.listings].map(|count| count.load(SeqCst));
    let (began, before) = (Instant::now(), counts());
    for _ in 0..4 {
        until_it_changes(&store, "lease/node/").await;
    }
    let [swaps, listings] = [0, 1].map(|kind| counts()[kind] - before[kind]);
    // Leases are renewed at most every 0.75 seconds, and tables listed every 0.5.
    let most = |interval| (began.elapsed().as_secs_f64() / interval) as usize + 2;
    assert!((1..=most(0.75)).contains(&swaps), "{swaps} swaps");
    assert!(listings <= most(0.75) + most(0.5), "{listings} listings");

    app.shutdown().await;
    assert_eq!(store.marks.list("lease/").await.unwrap(), []);
}

/// A member as the first release stores it: its beat, count of shards, claims and halted shards.
type Member = (u64, u16, Vec<(u16, u16)>, Option<()>);
type Roster = BTreeMap<u64, Member>;
const OLD: u64 = 7;

fn decode(bytes: &[u8]) -> Roster {
    bincode::decode_from_slice(bytes, bincode::config::standard()).unwrap().0
}

/// Does what a node of the first release does to stay in a roster, and gives the other member.
pub(super) async fn beat_as_old_node(store: &Store, claims: &[(u16, u16)]) -> Member {
    loop {
        let seen = store.marks.get(ROSTER).await.unwrap().unwrap();
        let mut roster = decode(&seen);
        let beat = roster.get(&OLD).map_or(1, |old| old.0 + 1);
        roster.insert(OLD, (beat, 2, claims.to_vec(), None));
        let new = bincode::encode_to_vec(&roster, bincode::config::standard()).unwrap();
        if store.marks.swap(ROSTER, Some(&seen), Some(&new)).await.unwrap() == Swap::Done {
            roster.remove(&OLD);
            return roster.pop_first().unwrap().1;
        }
        tokio::task::yield_now().await;
    }
}

async fn a_node_of_the_first_release_gets_its_share_and_sees_the_other_beat(site: Site) {
    let (store, lease) = (site.store().await, Duration::from_secs(3));
    let app = accounts().handler(quiet("quiet").shards(2)).lease(lease);
    let app = app.open(site.location()).await.unwrap();
    until("it runs both shards", async || running(&app).await == 2).await;

    let beat = async |claims: &[(u16, u16)]| {
        tokio::time::sleep(lease / 10).await;
        beat_as_old_node(&store, claims).await
    };
    until("it leaves one shard free", async || beat(&[]).await.2 == [(0, 512)]).await;
    // The old node has no lease of its own, and keeps its shard for longer than one lasts.
    let (began, mut beats) = (Instant::now(), std::collections::BTreeSet::new());
    until("it has kept beating in the roster", async || {
        let (other, _, claims, _) = beat(&[(512, 1024)]).await;
        assert_eq!(claims, [(0, 512)]);
        beats.insert(other);
        beats.len() > 3 && began.elapsed() > lease.mul_f64(1.5)
    })
    .await;

    // It falls silent.
    deposit(&app, "ada", 1).await;
    in_time("its shard is taken over", app.handler("quiet").caught_up()).await.unwrap();
    assert_eq!(running(&app).await, 2);
    app.shutdown().await;
}

/// A node that has ended another's lease is about to evict it from the roster that it has read.
async fn a_node_whose_lease_was_ended_claims_its_shards_anew(site: Site) {
    let store = site.store().await;
    let app = accounts().handler(quiet("quiet")).open(site.location()).await.unwrap();
    until("it runs", async || running(&app).await == 1).await;
    let roster = store.marks.get(ROSTER).await.unwrap();

    until("its lease is ended", async || {
        let (name, beat) = store.marks.list("lease/node/").await.unwrap().remove(0);
        store.marks.swap(&name, Some(&beat), None).await.unwrap() == Swap::Done
    })
    .await;
    until("it rewrites the roster", async || store.marks.get(ROSTER).await.unwrap() != roster)
        .await;
    assert_eq!(store.marks.swap(ROSTER, roster.as_deref(), None).await.unwrap(), Swap::Stale);
    assert_eq!((running(&app).await, store.marks.list("lease/node/").await.unwrap().len()), (1, 1));
    app.shutdown().await;
}
