//! What a view's lag costs: the tail keeps its commits, and commands are slowed for it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenfold::store::Store;
use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, Projection, emit};
use evenfold_tests::bank::Statement;
use evenfold_tests::wait::{in_time, until};
use futures::future::try_join_all;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde::{Deserialize, Serialize};

use super::hindered::Hindered;
use super::{PATIENT, accounts, deposit, deposit_in_each, status};

#[tokio::test]
async fn commands_are_slowed_for_a_view_that_lags_and_not_for_one_that_stands_still() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let was_slowed = || {
        let text = recorder.handle().render();
        let sum = text.lines().find_map(|it| it.strip_prefix("evenfold_write_delay_seconds_sum "));
        sum.is_some_and(|sum| sum != "0")
    };
    let (store, rows) = Hindered::around(Store::memory());
    let app = accounts().projection::<Statement>().tail(1000).open(store).await.unwrap();

    rows.allowance.forget_permits(usize::MAX);
    let first = deposit(&app, "a", 1).await;
    until("each shard is storing", async || rows.commits.load(SeqCst) == 4).await;
    deposit_in_each(&app, 900, 1).await;
    assert!(!was_slowed());

    rows.allowance.add_permits(4);
    let has_moved = async || status(&app).await.shards.iter().all(|it| it.checkpoint == first);
    until("each shard has stored the first commit", has_moved).await;
    deposit_in_each(&app, 50, 1).await;
    until("the writer rests", async || was_slowed()).await;
    let view = app.view::<Statement>();
    assert_eq!(view.get("0").await.unwrap().value.unwrap().paid_in, 2);

    rows.allowance.add_permits(1 << 20);
    in_time("the view catches up", view.caught_up()).await.unwrap();
    app.shutdown().await;
}

static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);

#[derive(Serialize)]
struct Counted;

impl Counted {
    fn new() -> Self {
        IN_MEMORY.fetch_add(1, SeqCst);
        Self
    }
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl<'de> Deserialize<'de> for Counted {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        serde::de::IgnoredAny::deserialize(from).map(|_| Self::new())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        IN_MEMORY.fetch_sub(1, SeqCst);
    }
}

#[derive(Clone, Serialize, Deserialize, Event)]
struct Ticked {
    counted: Counted,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "meter", event = Ticked)]
#[projection(name = "meters", mirror)]
struct Meter(u32);

impl Evolve for Meter {
    fn evolve(&mut self, _: &Ticked) {
        self.0 += 1;
    }
}

impl Decide<()> for Meter {
    type Reply = ();

    fn decide(&self, (): &(), _: &Context<Self>) -> Decision<Self> {
        Ok(emit(Ticked { counted: Counted::new() }))
    }
}

#[tokio::test]
async fn the_tail_lets_go_of_commits_that_every_view_has_stored() {
    let builder = App::builder().aggregate::<Meter>().projection::<Meter>().timeout(PATIENT);
    let app = builder.open("memory:").await.unwrap();
    let (meter, view) = (app.entity::<Meter>("a"), app.view::<Meter>());
    view.pause().await.unwrap();
    try_join_all((0..5000).map(|_| meter.send(()).into_future())).await.unwrap();
    assert!(IN_MEMORY.load(SeqCst) >= 5000);

    view.resume().await.unwrap();
    view.caught_up().await.unwrap();
    meter.send(()).await.unwrap();
    until("only the newest are left", async || IN_MEMORY.load(SeqCst) <= 2048).await;
    assert_eq!(view.get("a").await.unwrap().value.unwrap().0, 5001);
    app.shutdown().await;
}
