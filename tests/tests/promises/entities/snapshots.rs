//! Snapshots are taken as the policy says, and are only ever a cache.

use std::time::Duration;

use evenfold::store::{Sharing, Store};
use evenfold::testing::Given;
use evenfold::{
    Aggregate, Builder, Clock, Context, Decide, Decision, EntityKey, Event, Evolve, NoTimer,
    Timestamp, emit, limits,
};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{BRIEFLY, accounts};

on_every_store!(
    a_damaged_snapshot_or_one_of_another_revision_is_passed_over,
    ids_with_any_characters_keep_their_own_histories_and_snapshots,
    a_state_of_sixteen_megabytes_is_snapshotted,
);

/// The state grows by this many bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
struct Grew(usize);

trait Heap: Decide<Grew, Id = String, Timer = NoTimer, Reply = ()> {
    /// Its size, and how many events it has folded since it was new or read from a snapshot.
    fn size_and_folded(&self) -> (usize, u64);
}

macro_rules! heaps {
    ($($heap:ident($($policy:tt)+))+) => {$(
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "heap", event = Grew)]
        #[snapshot($($policy)+, allow_skipped)]
        struct $heap {
            filling: String,
            #[serde(skip)]
            folded: u64,
        }

        impl Evolve for $heap {
            fn evolve(&mut self, Grew(bytes): &Grew) {
                self.filling += &"x".repeat(*bytes);
                self.folded += 1;
            }
        }

        impl Decide<Grew> for $heap {
            type Reply = ();

            fn decide(&self, grew: &Grew, _: &Context<Self>) -> Decision<Self> {
                Ok(emit(grew.clone()))
            }
        }

        impl Heap for $heap {
            fn size_and_folded(&self) -> (usize, u64) {
                (self.filling.len(), self.folded)
            }
        }
    )+};
}

heaps! {
    EveryThird(every = 3)
    Revised(every = 3, revision = 2)
    Occasional(after = "10m", when = is_a_leap)
    Leaving(on_passivation)
    Never(never)
}

fn is_a_leap(_: &Occasional, Grew(bytes): &Grew) -> bool {
    assert_ne!(*bytes, 13, "a predicate that panics");
    *bytes >= 100
}

fn app_of<H: Heap>() -> Builder {
    accounts().aggregate::<H>()
}

async fn grow<H: Heap>(store: &Store, by: &[usize]) {
    let app = app_of::<H>().open(store.clone()).await.unwrap();
    for bytes in by {
        app.entity::<H>("a").send(Grew(*bytes)).await.unwrap();
    }
    app.shutdown().await;
}

/// The size that a new app finds, and how many events it replays for that.
async fn recovered<H: Heap>(store: &Store) -> (usize, u64) {
    let app = app_of::<H>().open(store.clone()).await.unwrap();
    let found = app.entity::<H>("a").read(H::size_and_folded).await.unwrap().value;
    app.shutdown().await;
    found
}

async fn snapshot(store: &Store) -> Option<Vec<u8>> {
    store.snapshots.load(&EntityKey::new("heap", "a")).await.unwrap()
}

async fn replace_snapshot(store: &Store, bytes: Vec<u8>) {
    store.snapshots.save(&EntityKey::new("heap", "a"), bytes).await.unwrap();
}

#[tokio::test]
async fn every_third_event_is_snapshotted_also_across_restarts() {
    let store = Store::memory();
    grow::<EveryThird>(&store, &[1; 2]).await;
    assert_eq!(snapshot(&store).await, None);
    grow::<EveryThird>(&store, &[1; 5]).await;
    assert_eq!(recovered::<EveryThird>(&store).await, (7, 1));
}

#[tokio::test]
async fn a_predicate_asks_for_a_snapshot_and_its_panic_harms_nothing() {
    let store = Store::memory();
    grow::<Occasional>(&store, &[1, 13, 100, 1, 13]).await;
    assert_eq!(recovered::<Occasional>(&store).await, (128, 2));
}

#[tokio::test]
async fn the_first_commit_after_the_time_has_passed_is_snapshotted() {
    let (store, clock) = (Store::memory(), Clock::manual(Timestamp::EPOCH));
    let app = app_of::<Occasional>().clock(clock.clone()).open(store.clone()).await.unwrap();
    for minutes in [0, 9, 1, 5, 9] {
        clock.advance(Duration::from_secs(60 * minutes));
        app.entity::<Occasional>("a").send(Grew(1)).await.unwrap();
    }
    app.shutdown().await;
    assert_eq!(recovered::<Occasional>(&store).await, (5, 2));
}

#[tokio::test]
async fn an_entity_is_snapshotted_when_it_is_idle_evicted_or_shut_down() {
    for builder in
        [app_of::<Leaving>().passivate_after(BRIEFLY), app_of::<Leaving>().live_entities(1)]
    {
        let store = Store::memory();
        let app = builder.open(store.clone()).await.unwrap();
        for id in ["a", "b"] {
            app.entity::<Leaving>(id).send(Grew(1)).await.unwrap();
        }
        until("it is snapshotted", async || snapshot(&store).await.is_some()).await;
        app.shutdown().await;
        grow::<Leaving>(&store, &[1, 1]).await;
        assert_eq!(recovered::<Leaving>(&store).await, (3, 0));
    }
}

#[tokio::test]
async fn never_neither_writes_a_snapshot_nor_reads_one() {
    let store = Store::memory();
    grow::<Never>(&store, &[1; 501]).await;
    assert_eq!(snapshot(&store).await, None);
    grow::<EveryThird>(&store, &[1]).await;
    assert!(snapshot(&store).await.is_some());
    assert_eq!(recovered::<Never>(&store).await, (502, 502));
}

#[test]
fn the_kit_loses_what_a_snapshot_would_lose() {
    assert_eq!(EveryThird::given([Grew(1)]).when(Grew(1)).state().folded, 1);
    assert_eq!(Never::given([Grew(1)]).when(Grew(1)).state().folded, 2);
}

#[tokio::test]
async fn a_snapshot_beyond_the_journals_end_is_passed_over() {
    let (later, restored) = (Store::memory(), Store::memory());
    grow::<EveryThird>(&later, &[1; 6]).await;
    grow::<EveryThird>(&restored, &[1; 2]).await;
    replace_snapshot(&restored, snapshot(&later).await.unwrap()).await;
    assert_eq!(recovered::<EveryThird>(&restored).await, (2, 2));
}

#[tokio::test]
async fn a_state_too_large_for_a_snapshot_loads_by_replay() {
    let store = Store::memory();
    grow::<Leaving>(&store, &[limits::SNAPSHOT]).await;
    assert_eq!(recovered::<Leaving>(&store).await, (limits::SNAPSHOT, 1));
}

async fn a_damaged_snapshot_or_one_of_another_revision_is_passed_over(site: Site) {
    let mut store = site.store().await;
    // An app would close a store that it has to itself.
    store.sharing = Sharing::Everything;
    grow::<EveryThird>(&store, &[1; 4]).await;
    assert_eq!(recovered::<EveryThird>(&store).await, (4, 1));
    let whole = snapshot(&store).await.unwrap();
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    for damaged in [flipped, whole[..whole.len() / 2].to_vec(), vec![0]] {
        replace_snapshot(&store, damaged).await;
        assert_eq!(recovered::<EveryThird>(&store).await, (4, 4));
    }
    assert_eq!(recovered::<EveryThird>(&store).await, (4, 0), "the replay has replaced it");
    assert_eq!(recovered::<Revised>(&store).await, (4, 4));
    assert_eq!(recovered::<Revised>(&store).await, (4, 0));
}

async fn ids_with_any_characters_keep_their_own_histories_and_snapshots(site: Site) {
    let longest = "🦀".repeat(limits::ID / 4);
    let ids = [
        "x",
        "X",
        "x-y",
        "x/y",
        "x.y",
        "x.*",
        "*",
        ">",
        "x%",
        "x_",
        "x ",
        " ",
        "x\0",
        "\0",
        "x\r\n",
        "..",
        "'; --",
        "\\",
        "é",
        "e\u{301}",
        "口座",
        "\u{202e}x",
        "\u{10ffff}",
        &longest,
    ];
    let app = app_of::<EveryThird>().open(site.location()).await.unwrap();
    let grow = |(id, bytes): (&str, usize)| {
        let heap = app.entity::<EveryThird>(id);
        async move {
            for _ in 0..4 {
                heap.send(Grew(bytes)).await.unwrap();
            }
        }
    };
    try_join_all(ids.into_iter().zip(1..).map(grow).map(tokio::spawn)).await.unwrap();
    app.shutdown().await;

    let app = app_of::<EveryThird>().open(site.location()).await.unwrap();
    for (id, bytes) in ids.into_iter().zip(1..) {
        let found = app.entity::<EveryThird>(id).read(Heap::size_and_folded).await.unwrap();
        assert_eq!((found.value, found.version), ((4 * bytes, 1), 4), "{id:?}");
    }
}

async fn a_state_of_sixteen_megabytes_is_snapshotted(site: Site) {
    let app = app_of::<Leaving>().open(site.location()).await.unwrap();
    app.entity::<Leaving>("a").send(Grew(16 << 20)).await.unwrap();
    app.shutdown().await;
    assert_eq!(recovered::<Leaving>(&site.store().await).await, (16 << 20, 0));
}
