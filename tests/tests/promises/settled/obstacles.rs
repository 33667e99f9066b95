//! Work that does not end gives an error that names it.

use evenfold::{Obstacle, OnFailure};
use evenfold_tests::wait::in_time;
use evenfold_tests::{on_every_store, on_shared_stores};

use super::*;

on_every_store!(
    what_is_paused_or_halted_fails_at_once_and_so_does_a_stopped_app,
    a_parked_key_is_settled_until_it_is_retried_or_discarded,
    a_failing_delivery_a_broken_timer_and_an_endless_chain_are_named,
);
on_shared_stores!(a_shard_that_another_node_has_paused_is_named);

async fn what_is_paused_or_halted_fails_at_once_and_so_does_a_stopped_app(site: Site) {
    let race = Race::at(site).await;
    // No wait ends by its deadline.
    let builder = race.builder().timeout(Duration::MAX).handler(race.handler().attempts(1));
    let app = race.open(builder).await;
    let (view, coach) = (app.view::<Score>(), app.handler("coach"));
    let error = async || in_time("it fails", app.settled()).await.unwrap_err();

    view.pause().await.unwrap();
    coach.pause().await.unwrap();
    app.settled().await.expect("they have nothing to do");
    start(&app, "a", &[Leg::Send(1)]).await;
    assert!(error().await.to_string().ends_with("the view scores, which is paused"));
    view.resume().await.unwrap();
    assert!(error().await.to_string().ends_with("the handler coach, which is paused"));

    race.coach.is_ill.store(true, SeqCst);
    coach.resume().await.unwrap();
    assert!(matches!(error().await, Error::Halted(it) if it.reason == "the coach is ill"));
    race.coach.is_ill.store(false, SeqCst);
    coach.resume().await.unwrap();
    app.settled().await.unwrap();
    assert_eq!(score(&app, "1").await, 1);

    start(&app, "a", &[Leg::BreakView]).await;
    assert!(matches!(error().await, Error::Halted(failure) if failure.name == "scores"));
    app.shutdown().await;
    assert_eq!(error().await, Obstacle::Stopped.into());
}

async fn a_parked_key_is_settled_until_it_is_retried_or_discarded(site: Site) {
    let race = Race::at(site).await;
    let handler = race.handler().attempts(3).on_failure(OnFailure::Park);
    let app = race.open(race.builder().handler(handler)).await;
    let coach = app.handler("coach");
    race.coach.is_ill.store(true, SeqCst);
    for runner in ["a", "a", "b", "b"] {
        start(&app, runner, &[Leg::Retry(1), Leg::Timer(0)]).await;
    }
    app.settled().await.unwrap();
    assert_eq!(coach.dead_letters().await.unwrap().len(), 2);

    race.coach.is_ill.store(false, SeqCst);
    coach.retry("a").await.unwrap();
    app.settled().await.unwrap();
    assert_eq!(score(&app, "1").await, 4);

    coach.pause().await.unwrap();
    coach.discard("b").await.unwrap();
    never_settles(&app, &["the handler coach, which is paused"]).await;
    coach.resume().await.unwrap();
    app.settled().await.unwrap();
    assert_eq!(score(&app, "1").await, 6);
    assert_eq!(coach.dead_letters().await.unwrap(), []);
    app.shutdown().await;
}

async fn a_failing_delivery_a_broken_timer_and_an_endless_chain_are_named(site: Site) {
    let race = Race::at(site).await;
    let handler = race.handler().retry_forever();
    let app = race.open(race.builder().timeout(SHORT).handler(handler)).await;
    race.coach.is_ill.store(true, SeqCst);
    start(&app, "a", &[Leg::BrokenTimer]).await;
    let delivery = r#"its delivery for "a" has failed: the coach is ill"#;
    let timer = r#"the timer "baton 0" of runner "a", which has failed"#;
    never_settles(&app, &["the handler coach", delivery, timer, "the baton fell"]).await;

    start(&app, "b", &[Leg::Forever]).await;
    never_settles(&app, &[r#"new commits, the last of which is to runner "b""#]).await;
    app.shutdown().await;
}

async fn a_shard_that_another_node_has_paused_is_named(site: Site) {
    let race = Race::at(site).await;
    let builder = || race.builder().handler(race.handler().shards(1));
    let owner = race.open(builder()).await;
    start(&owner, "a", &[]).await;
    owner.settled().await.unwrap();
    owner.handler("coach").pause().await.unwrap();

    let app = race.open(builder().timeout(SHORT)).await;
    start(&app, "a", &[]).await;
    never_settles(&app, &["the handler coach", "is left to another node"]).await;
    app.shutdown().await;
    owner.shutdown().await;
}
