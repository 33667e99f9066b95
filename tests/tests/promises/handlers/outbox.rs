//! A handler can wait out any outage, and says so while it does.

use evenfold::{Error, ShardState, StuckDelivery};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;

use super::*;

on_every_store!(a_handler_that_retries_forever_outlasts_an_outage_and_shows_it);

async fn stuck(app: &App) -> Vec<StuckDelivery> {
    app.status().await.handlers.remove(0).stuck
}

async fn a_handler_that_retries_forever_outlasts_an_outage_and_shows_it(site: Site) {
    let probe = Probe::default();
    probe.fail_on("ada", 1);
    let handler = probe.handler().retry_forever().stuck_after(Duration::ZERO);
    let app = accounts_with(handler).open(site.location()).await.unwrap();
    let position = deposits(&app, "ada", 2).await[0];
    let has_tried_often = async || stuck(&app).await.first().is_some_and(|it| it.attempt > 30);
    until("it has tried more often than by default", has_tried_often).await;
    let [delivery] = &stuck(&app).await[..] else { panic!("only the first event is begun") };
    assert_eq!((&*delivery.key, delivery.entity.id(), delivery.position), ("ada", "ada", position));
    assert_eq!(delivery.last_error.as_deref(), Some("the mail server is down"));
    assert_eq!(shards(&app).await[0].state, ShardState::Running);

    probe.mend();
    catch_up(&app).await;
    assert_eq!((probe.handled("ada"), stuck(&app).await), (vec![1, 2], vec![]));
    app.shutdown().await;
}

#[tokio::test]
async fn attempts_that_never_return_show_in_the_status_oldest_first() {
    let (probe, age) = (Probe::default(), Duration::from_millis(20));
    probe.stalled.send_replace(true);
    let app = accounts_with(probe.handler().stuck_after(age)).open("memory:").await.unwrap();
    let ids: Vec<_> = (0..20).map(|number| format!("account-{number}")).collect();
    for id in &ids {
        deposits(&app, id, 1).await;
    }
    until("every worker is stuck", async || stuck(&app).await.len() == 16).await;
    for (delivery, id) in stuck(&app).await.iter().zip(&ids) {
        assert_eq!((&delivery.key, delivery.attempt, &delivery.last_error), (id, 1, &None));
        assert!(delivery.age >= age && delivery.attempt_age >= Some(age), "{delivery:?}");
    }

    probe.stalled.send_replace(false);
    catch_up(&app).await;
    assert_eq!(stuck(&app).await, []);
}

#[tokio::test]
async fn a_delivery_is_not_stuck_before_its_time() {
    let probe = Probe::default();
    probe.stalled.send_replace(true);
    let app = accounts_with(probe.handler().stuck_after(LONG * 10)).open("memory:").await.unwrap();
    deposits(&app, "ada", 1).await;
    until("it has begun", async || !probe.attempts("ada", 1).is_empty()).await;
    assert_eq!(stuck(&app).await, []);
}

#[tokio::test]
async fn the_status_lists_a_hundred_deliveries_and_none_of_a_paused_handler() {
    let (probe, pause) = (Probe::default(), LONG * 10);
    let handler = probe.handler().backoff(pause, pause).stuck_after(Duration::ZERO);
    let app = accounts_with(handler).open("memory:").await.unwrap();
    for id in (0..120).map(|number| number.to_string()) {
        probe.fail_on(&id, 1);
        deposits(&app, &id, 1).await;
    }
    until("all have failed", async || probe.notes.lock().attempts.len() == 120).await;
    let listed = stuck(&app).await;
    assert_eq!((listed.len(), &*listed[0].key, listed[0].attempt_age), (100, "0", None));
    app.handler("probe").pause().await.unwrap();
    assert_eq!(stuck(&app).await, []);
}

#[tokio::test]
async fn an_attempt_that_times_out_is_cancelled_and_counts_as_failed() {
    let probe = Probe::default();
    probe.stalled.send_replace(true);
    let handler = probe.handler().attempt_timeout(Duration::from_millis(10));
    let app = accounts_with(handler).open("memory:").await.unwrap();
    deposits(&app, "ada", 1).await;
    let halted = in_time("it halts", app.handler("probe").caught_up()).await;
    let Err(Error::Halted(failure)) = halted else { panic!("{halted:?}") };
    assert_eq!(failure.reason, "the attempt timed out after 10ms");
    assert_eq!((probe.attempts("ada", 1).len(), probe.stalled.receiver_count()), (3, 0));

    probe.stalled.send_replace(false);
    app.handler("probe").resume().await.unwrap();
    catch_up(&app).await;
    assert_eq!(probe.handled("ada"), [1]);
}
