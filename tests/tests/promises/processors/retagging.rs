//! Computing tags by a new rule reads each commit at most twice, however many entities there are.

use std::sync::atomic::Ordering::SeqCst;

use evenfold::store::Store;
use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit};
use evenfold_tests::faults::Faults;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::*;

/// More than the states that are cached.
const ENTITIES: u64 = 16_500;
const ROUNDS: u64 = 3;

#[derive(Clone, Serialize, Deserialize, Event)]
struct Added(u64);

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "sum", event = Added, id = u64)]
struct Untagged;

impl Evolve for Untagged {
    fn evolve(&mut self, _: &Added) {}
}

impl Decide<u64> for Untagged {
    type Reply = ();

    fn decide(&self, &amount: &u64, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(Added(amount)))
    }
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "sum", event = Added, id = u64, tags = remainder)]
struct Tagged(u64);

/// The other tags are so long that those which are computed ahead do not all stay in memory.
fn remainder(Tagged(sum): &Tagged, _: &Added) -> Vec<String> {
    (0..20).map(|n| format!("{n:x>256}")).chain([(sum % 7).to_string()]).collect()
}

impl Evolve for Tagged {
    fn evolve(&mut self, Added(amount): &Added) {
        self.0 += amount;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_history_is_replayed_twice_when_many_entities_take_turns() {
    let store = Store::memory();
    let app = App::builder().aggregate::<Untagged>().timeout(LONG).open(&store).await.unwrap();
    let mut expected = Vec::new();
    for round in 1..=ROUNDS {
        let sends = (0..ENTITIES).map(|id| app.entity::<Untagged>(id).send(id + round));
        let receipts = try_join_all(sends.map(IntoFuture::into_future)).await.unwrap();
        let is_picked = |id: u64| (id * round + round * (round + 1) / 2) % 7 == 3;
        expected.extend((0..).zip(receipts).filter(|it| is_picked(it.0)).map(|it| it.1.position));
    }
    expected.sort();
    app.shutdown().await;

    let (store, faults) = Faults::around(store);
    let app = App::builder().aggregate::<Tagged>().open(store).await.unwrap();
    let picked = app.commits().tagged("3").read().map(|commit| commit.map(|it| it.position()));
    assert!(picked.try_collect::<Vec<_>>().await.unwrap() == expected, "the tags are wrong");
    let read = faults.commits_read.load(SeqCst) as u64;
    assert!(read <= 2 * ENTITIES * ROUNDS, "{read} commits were read");
    let replays = std::mem::take(&mut *faults.replays.lock());
    assert!(replays.len() > 2000, "only {} states were evicted", replays.len());
    assert_eq!(replays.into_values().max(), Some(1));
    app.shutdown().await;
}
