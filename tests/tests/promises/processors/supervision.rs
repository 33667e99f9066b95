//! A failure is never silent, and nothing that has halted starts again unasked.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenfold::{Batch, Commits, Error, Obstacle, ReadModel, SendError};
use evenfold_tests::bank::Statement;
use evenfold_tests::faults::{Faults, Mishap};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use futures::FutureExt;

use super::*;

on_every_store!(
    a_shard_that_was_resumed_while_running_stays_halted,
    a_panic_in_an_append_stops_the_app_and_says_why,
    a_shutdown_goes_on_when_nobody_awaits_it,
);

/// A read model that panics on every batch, and counts them.
struct Broken(Arc<AtomicUsize>);

#[async_trait]
impl ReadModel for Broken {
    fn select(&self, all: Commits) -> Commits {
        all
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(Position::START)
    }

    async fn apply(&self, _: &Batch) -> Result<(), HandlerError> {
        self.0.fetch_add(1, SeqCst);
        panic!("the test makes this batch panic")
    }
}

async fn a_shard_that_was_resumed_while_running_stays_halted(site: Site) {
    let batches = Arc::<AtomicUsize>::default();
    let builder = accounts().read_model("broken", Broken(batches.clone()));
    let app = builder.open(site.location()).await.unwrap();
    let model = app.handler("broken");
    until("it runs", async || states(&app).await == [ShardState::Running]).await;
    // A round trip to the store lets the shard's actor begin.
    app.bookmarks().set("begun", Position::START).await.unwrap();

    for resumes in 1..=3 {
        model.resume().await.unwrap();
        if resumes == 1 {
            deposit(&app, "ada", 1).await;
        }
        assert!(matches!(in_time("it halts", model.caught_up()).await, Err(Error::Halted(_))));
        // A shard that started again would be at work, and this would wait for it.
        model.pause().await.unwrap();
        assert!(matches!(states(&app).await[..], [ShardState::Halted(_)]));
        assert_eq!(batches.load(SeqCst), resumes);
    }
    app.shutdown().await;
}

async fn a_panic_in_an_append_stops_the_app_and_says_why(site: Site) {
    let (store, faults) = Faults::around(site.store().await);
    let app = accounts().projection::<Statement>().open(store).await.unwrap();
    deposit(&app, "ada", 1).await;
    assert_eq!(app.status().await.failure, None);

    faults.plan([Mishap::Panic]);
    let send = async || app.entity::<Account>("ada").send(Deposit(1)).await.unwrap_err();
    assert_eq!(send().await, SendError::InDoubt(Obstacle::Stopped));
    assert!(app.status().await.failure.unwrap().contains("the test makes this append panic"));
    until("the shards have ended", async || states(&app).await == vec![ShardState::Stopped; 4])
        .await;
    until("commands are refused", async || {
        send().await == SendError::NotApplied(Obstacle::Stopped)
    })
    .await;
    in_time("the app shuts down", app.shutdown()).await;

    let app = accounts().open(site.location()).await.unwrap();
    assert_eq!(app.entity::<Account>("ada").send(Deposit(1)).await.unwrap().reply, 2);
    app.shutdown().await;
}

async fn a_shutdown_goes_on_when_nobody_awaits_it(site: Site) {
    let app = accounts().projection::<Statement>().open(site.location()).await.unwrap();
    deposit(&app, "ada", 1).await;
    let _ = app.shutdown().now_or_never();
    let view = app.view::<Statement>();
    until("it has stopped", async || view.get("ada").await == Err(Obstacle::Stopped.into())).await;
    app.shutdown().await;
}
