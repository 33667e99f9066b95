//! A command that asks for it is refused under a key that another command has used.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use evenfold::store::{Location, Store};
use evenfold::{
    Aggregate, App, Context, Decide, Decision, Entity, Event, Evolve, Invalid, SendError, emit,
};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

on_every_store!(another_payload_under_a_used_key_is_refused_only_on_request);

#[derive(Clone, Serialize, Deserialize, Event)]
struct Ran;

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "runs", event = Ran, codec = json)]
struct Runs;

impl Evolve for Runs {
    fn evolve(&mut self, _: &Ran) {}
}

#[derive(Serialize)]
#[serde(transparent)]
struct Run<T>(T);

impl<T> Decide<Run<T>> for Runs {
    type Reply = u64;

    fn decide(&self, _: &Run<T>, context: &Context<Self>) -> Decision<Self, u64> {
        Ok(emit(Ran).reply(context.version))
    }
}

#[derive(Serialize)]
struct Add(u32);

#[derive(Serialize)]
struct Take(u32);

async fn open(store: impl Into<Location>) -> (App, Entity<Runs>) {
    let builder = App::builder().aggregate::<Runs>().timeout(Duration::from_secs(100));
    let app = builder.open(store).await.unwrap();
    let entity = app.entity("r");
    (app, entity)
}

/// The reply, or `None` if the key was used for another command.
async fn checked<T>(runs: &Entity<Runs>, key: &str, command: T) -> Option<u64>
where
    T: Serialize + Send + 'static,
{
    match runs.send(Run(command)).check_payload().once(key).await {
        Ok(receipt) => Some(receipt.reply),
        Err(SendError::Invalid(Invalid::KeyReused { key: reused, .. })) if reused == key => None,
        Err(other) => panic!("{other}"),
    }
}

async fn another_payload_under_a_used_key_is_refused_only_on_request(site: Site) {
    let (app, runs) = open(site.location()).await;
    // The second is sent while the first is on its way.
    let first = runs.send(Run(Add(10))).once("k").check_payload().enqueue().unwrap();
    assert_eq!(checked(&runs, "k", Add(99)).await, None);
    assert_eq!(first.await.unwrap().reply, 0);
    runs.send(Run(Add(10))).once("unchecked").await.unwrap();
    app.shutdown().await;

    let (app, runs) = open(site.location()).await;
    assert_eq!(checked(&runs, "k", Add(10)).await, Some(0));
    assert_eq!(checked(&runs, "k", Add(99)).await, None);
    assert_eq!(checked(&runs, "k", Take(10)).await, None);
    assert_eq!(runs.send(Run(Add(99))).once("k").await.unwrap().reply, 0);
    assert_eq!(checked(&runs, "unchecked", Add(99)).await, Some(1));
    assert_eq!(runs.read(|_| ()).await.unwrap().version, 2);
    app.shutdown().await;
}

#[tokio::test]
async fn the_order_of_a_list_counts_and_that_of_a_set_or_a_map_does_not() {
    let (_app, runs) = open(Store::memory()).await;
    let command = |list: [u8; 2]| {
        let set = HashSet::<u8>::from_iter(0..50);
        (list.to_vec(), set, HashMap::<u8, u8>::from_iter((0..50).zip(1..)))
    };
    assert_eq!(checked(&runs, "k", command([1, 2])).await, Some(0));
    assert_eq!(checked(&runs, "k", command([1, 2])).await, Some(0));
    assert_eq!(checked(&runs, "k", command([2, 1])).await, None);
}

#[tokio::test]
async fn a_fingerprint_is_the_same_in_every_release_and_is_stored_only_with_a_key() {
    #[derive(Serialize)]
    enum Order {
        Place { items: Vec<(String, i8)>, note: Option<f32>, rush: bool, add: Add },
    }
    let (app, runs) = open(Store::memory()).await;
    let items = vec![("tea".to_owned(), -2)];
    checked(&runs, "k", Order::Place { items, note: Some(0.5), rush: true, add: Add(1) }).await;
    runs.send(Run(Add(1))).check_payload().await.unwrap();

    let commits: Vec<_> = app.commits().read().try_collect().await.unwrap();
    let stored = commits.iter().map(|commit| commit.metadata().get("evenfold.fingerprint"));
    assert_eq!(Vec::from_iter(stored), [Some("00c58ba61dcdc0c1"), None]);
}
