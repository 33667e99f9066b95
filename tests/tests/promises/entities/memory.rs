//! States are bounded in bytes, wherever they wait, and cold entities are loaded together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use evenfold::store::{Snapshots, Store, StoreError};
use evenfold::{Aggregate, Context, Decide, Decision, EntityKey, Event, Evolve, async_trait, emit};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::faults::Faults;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{accounts, hold, release, with_faults};

on_every_store!(cold_entities_with_short_histories_are_loaded_in_groups_without_snapshots,);

const MIB: usize = 1024 * 1024;

#[derive(Clone, Serialize, Deserialize, Event)]
struct Filled;

/// Counts its copies, for the test with this number.
#[derive(Serialize, Deserialize)]
#[serde(from = "String")]
struct Ballast<const TEST: usize>(String);

static COPIES: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
static MOST_COPIES: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

impl<const TEST: usize> From<String> for Ballast<TEST> {
    fn from(text: String) -> Self {
        MOST_COPIES[TEST].fetch_max(COPIES[TEST].fetch_add(1, SeqCst) + 1, SeqCst);
        Self(text)
    }
}

impl<const TEST: usize> Clone for Ballast<TEST> {
    fn clone(&self) -> Self {
        self.0.clone().into()
    }
}

impl<const TEST: usize> Drop for Ballast<TEST> {
    fn drop(&mut self) {
        COPIES[TEST].fetch_sub(1, SeqCst);
    }
}

macro_rules! tanks {
    ($($tank:ident($test:literal, $($policy:tt)+))+) => {$(
        /// One small event gives it a megabyte.
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "tank", event = Filled, id = u32)]
        #[snapshot($($policy)+)]
        struct $tank(Option<Ballast<$test>>);

        impl Evolve for $tank {
            fn evolve(&mut self, _: &Filled) {
                self.0.get_or_insert_with(|| "x".repeat(MIB).into());
            }
        }

        impl Decide<Filled> for $tank {
            type Reply = ();

            fn decide(&self, _: &Filled, _: &Context<Self>) -> Decision<Self> {
                Ok(emit(Filled))
            }
        }
    )+};
}

tanks! {
    IdleTank(0, never)
    BusyTank(1, never)
    SavedTank(2, every = 1)
}

#[tokio::test]
async fn idle_states_keep_within_their_bytes() {
    let builder = accounts().aggregate::<IdleTank>().entity_memory(20 * MIB);
    let app = builder.open(Store::memory()).await.unwrap();
    for round in 1..=2 {
        for id in 0..100 {
            assert_eq!(app.entity::<IdleTank>(id).send(Filled).await.unwrap().version, round);
        }
    }
    let most = MOST_COPIES[0].load(SeqCst);
    assert!((8..=22).contains(&most), "{most} MiB were held");
}

#[tokio::test]
async fn loads_wait_while_busy_states_fill_their_bytes() {
    let builder = accounts().aggregate::<BusyTank>().entity_memory(20 * MIB);
    let app = builder.open(Store::memory()).await.unwrap();
    for id in 0..200 {
        app.entity::<BusyTank>(id).send(Filled).await.unwrap();
    }
    try_join_all((0..200).map(|id| app.entity::<BusyTank>(id).send(Filled).into_future()))
        .await
        .unwrap();
    let most = MOST_COPIES[1].load(SeqCst);
    assert!(most <= 80, "{most} MiB were held");
}

/// Counts loads, and never finishes a save.
#[derive(Default)]
struct StuckSnapshots(AtomicUsize);

#[async_trait]
impl Snapshots for StuckSnapshots {
    async fn load(&self, _: &EntityKey) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.fetch_add(1, SeqCst);
        Ok(None)
    }

    async fn save(&self, _: &EntityKey, _: Vec<u8>) -> Result<(), StoreError> {
        std::future::pending().await
    }
}

#[tokio::test]
async fn queued_snapshots_keep_within_their_bytes() {
    let mut store = Store::memory();
    store.snapshots = Arc::new(StuckSnapshots::default());
    let app = accounts().aggregate::<SavedTank>().open(store).await.unwrap();
    for _ in 0..200 {
        app.entity::<SavedTank>(1u32).send(Filled).await.unwrap();
    }
    let most = MOST_COPIES[2].load(SeqCst);
    assert!((8..=34).contains(&most), "{most} MiB were held");
}

async fn cold_entities_with_short_histories_are_loaded_in_groups_without_snapshots(site: Site) {
    let lookups = Arc::<StuckSnapshots>::default();
    for round in 1..=2 {
        let (mut store, faults) = Faults::around(site.store().await);
        store.snapshots = lookups.clone();
        // Only loads that have to wait are grouped, and a store may be quicker than their senders.
        *faults.pause_per_load.lock() = Duration::from_millis(50);
        let app = accounts().open(store).await.unwrap();
        let send = |id: u32| app.entity::<Account>(id.to_string()).send(Deposit(1)).into_future();
        let receipts = try_join_all((0..300).map(send)).await.unwrap();
        assert!(receipts.iter().all(|receipt| receipt.reply == round));
        let loads = faults.loads.load(SeqCst);
        assert!((1..100).contains(&loads), "300 entities took {loads} loads");
        app.shutdown().await;
    }
    assert_eq!(lookups.0.load(SeqCst), 0);
}

#[tokio::test]
async fn more_entities_stay_in_memory_than_there_are_actors() {
    let (app, faults) = with_faults(accounts(), &Site::new(Engine::Memory)).await;
    let send = |id: u32| app.entity::<Account>(id.to_string()).send(Deposit(1)).into_future();
    // Those beyond the 16,384 actors wait for one.
    try_join_all((0..20_000).map(send).map(tokio::spawn))
        .await
        .unwrap()
        .into_iter()
        .for_each(|receipt| assert_eq!(receipt.unwrap().reply, 1));
    assert_eq!(app.status().await.live_entities, 20_000);
    let loads = faults.loads.load(SeqCst);
    assert_eq!(send(0).await.unwrap().reply, 2);
    assert_eq!(faults.loads.load(SeqCst), loads, "it was loaded again");
}

#[tokio::test]
async fn entities_that_wait_for_an_actor_get_it_in_turn_even_if_nobody_polls() {
    let (app, faults) = with_faults(accounts().live_entities(1), &Site::new(Engine::Memory)).await;
    let held = hold(&app.entity("a"), &faults).await;
    let send = |id: &str| app.entity::<Account>(id).send(Deposit(1));
    let mut waiting = ["b", "c", "b"].map(|id| send(id).timeout(Duration::MAX).into_future());
    for future in &mut waiting {
        assert!(futures::poll!(future).is_pending());
    }
    release(&faults);
    held.await.unwrap();
    until("all have run", async || app.status().await.pending_commands == 0).await;
    let receipts = try_join_all(waiting).await.unwrap();
    assert_eq!(Vec::from_iter(receipts.iter().map(|receipt| receipt.reply)), [1, 1, 2]);
    assert!(receipts[2].position < receipts[1].position);
}
