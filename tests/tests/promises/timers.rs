//! A timer fires once, whatever happens to its entity, its node or the derived database.

mod broken;

use std::time::Duration;

use evenfold::{Aggregate, App, Builder, Clock, Context, Decide, Decision, Event, Evolve};
use evenfold::{Timestamp, emit, reply};
use evenfold_tests::disk::tills::Till;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::TryStreamExt;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

on_every_store!(
    timers_fire_when_due_unless_they_are_replaced_or_cancelled,
    a_timer_outlives_its_entitys_actor_and_a_restart,
    a_timer_can_set_itself_again_and_a_rejection_uses_it_up,
);
on_shared_stores!(
    two_nodes_fire_each_timer_once,
    the_timers_of_a_node_that_dies_still_fire,
    nodes_with_other_aggregates_each_fire_their_own_timers
);

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize, Event)]
struct Rang(String);

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "alarm", event = Rang, rejection = (), timer = Ring)]
#[snapshot(on_passivation)]
struct Alarm {
    rang: Vec<String>,
}

impl Evolve for Alarm {
    fn evolve(&mut self, Rang(tune): &Rang) {
        self.rang.push(tune.clone());
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Ring {
    Once(String),
    /// Rings each minute, until it has done so twice.
    Snooze,
}

impl Decide<Ring> for Alarm {
    type Reply = ();

    fn decide(&self, ring: &Ring, context: &Context<Self>) -> Decision<Self> {
        match ring {
            Ring::Once(tune) => Ok(emit(Rang(tune.clone()))),
            Ring::Snooze if self.rang.len() == 2 => Err(()),
            Ring::Snooze => {
                Ok(emit(Rang("snooze".into())).schedule("key", context.now + MINUTE, Ring::Snooze))
            }
        }
    }
}

enum Wish {
    Set(&'static str, Duration, Ring),
    Cancel(&'static str),
}

impl Decide<Wish> for Alarm {
    type Reply = ();

    fn decide(&self, wish: &Wish, context: &Context<Self>) -> Decision<Self> {
        Ok(match wish {
            Wish::Set(key, wait, ring) => {
                reply(()).schedule(*key, context.now + *wait, ring.clone())
            }
            Wish::Cancel(key) => reply(()).cancel(*key),
        })
    }
}

fn alarms(clock: &Clock) -> Builder {
    let long = Duration::from_secs(100);
    App::builder().aggregate::<Alarm>().clock(clock.clone()).timeout(long).lease(long)
}

async fn set(app: &App, id: &str, key: &'static str, minutes: u32, tune: &str) {
    let wish = Wish::Set(key, minutes * MINUTE, Ring::Once(tune.into()));
    app.entity::<Alarm>(id).send(wish).await.unwrap();
}

/// Waits until just these timers are pending, each with its key and the minute when it is due.
async fn pending_are(app: &App, expected: &[(&str, u32)]) {
    let expected =
        expected.iter().map(|&(key, minute)| (key.to_owned(), Timestamp::EPOCH + minute * MINUTE));
    let are_they = async || {
        let Ok(timers) = app.timers(10).await else { return false };
        timers.into_iter().map(|timer| (timer.key, timer.due)).eq(expected.clone())
    };
    until("the expected timers are pending", are_they).await;
}

async fn rang(app: &App, id: &str) -> Vec<String> {
    app.entity::<Alarm>(id).read(|alarm| alarm.rang.clone()).await.unwrap().value
}

async fn timers_fire_when_due_unless_they_are_replaced_or_cancelled(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = alarms(&clock).open(site.location()).await.unwrap();
    set(&app, "a", "delayed", 1, "too early").await;
    set(&app, "a", "delayed", 3, "third").await;
    set(&app, "a", "hastened", 9, "too late").await;
    set(&app, "a", "hastened", 2, "second").await;
    set(&app, "a", "cancelled", 1, "never").await;
    app.entity::<Alarm>("a").send(Wish::Cancel("cancelled")).await.unwrap();
    app.entity::<Alarm>("a").send(Wish::Cancel("unknown")).await.unwrap();
    pending_are(&app, &[("hastened", 2), ("delayed", 3)]).await;

    clock.advance(2 * MINUTE);
    pending_are(&app, &[("delayed", 3)]).await;
    assert_eq!(rang(&app, "a").await, ["second"]);
    clock.advance(60 * MINUTE);
    pending_are(&app, &[]).await;
    assert_eq!(rang(&app, "a").await, ["second", "third"]);
    app.shutdown().await;
}

async fn a_timer_outlives_its_entitys_actor_and_a_restart(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let builder = alarms(&clock).passivate_after(Duration::from_millis(20));
    let app = builder.open(site.location()).await.unwrap();
    set(&app, "a", "first", 1, "asleep").await;
    set(&app, "a", "second", 2, "while down").await;
    set(&app, "a", "third", 3, "afterwards").await;
    until("the entity has no actor", async || app.status().await.live_entities == 0).await;
    clock.advance(MINUTE);
    pending_are(&app, &[("second", 2), ("third", 3)]).await;
    app.shutdown().await;

    clock.advance(MINUTE);
    let app = alarms(&clock).open(site.location()).await.unwrap();
    pending_are(&app, &[("third", 3)]).await;
    clock.advance(MINUTE);
    pending_are(&app, &[]).await;
    assert_eq!(rang(&app, "a").await, ["asleep", "while down", "afterwards"]);
    app.shutdown().await;
}

async fn a_timer_can_set_itself_again_and_a_rejection_uses_it_up(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = alarms(&clock).open(site.location()).await.unwrap();
    let wish = Wish::Set("key", MINUTE, Ring::Snooze);
    app.entity::<Alarm>("a").send(wish).correlation("morning").await.unwrap();
    for minute in 1..=3 {
        pending_are(&app, &[("key", minute)]).await;
        clock.advance(MINUTE);
    }
    pending_are(&app, &[]).await;
    assert_eq!(rang(&app, "a").await, ["snooze", "snooze"]);

    let commits: Vec<_> = app.commits().read().try_collect().await.unwrap();
    assert_eq!(commits.len(), 4);
    for (cause, firing) in commits.iter().zip(&commits[1..]) {
        assert_eq!(firing.metadata().correlation.as_deref(), Some("morning"));
        assert_eq!(firing.metadata().causation, Some(cause.id().to_string()));
    }
    app.shutdown().await;
}

async fn two_nodes_fire_each_timer_once(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let first = alarms(&clock).open(site.location()).await.unwrap();
    let second = alarms(&clock).open(site.location()).await.unwrap();
    let ids: Vec<_> = (0..20).map(|number| format!("alarm-{number}")).collect();
    for (id, node) in ids.iter().zip([&first, &second].into_iter().cycle()) {
        set(node, id, "key", 1, "tune").await;
    }
    clock.advance(MINUTE);
    for id in &ids {
        until("it has rung", async || !rang(&first, id).await.is_empty()).await;
    }
    first.shutdown().await;
    pending_are(&second, &[]).await;
    for id in &ids {
        assert_eq!(rang(&second, id).await, ["tune"]);
    }
    second.shutdown().await;
}

async fn the_timers_of_a_node_that_dies_still_fire(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let open = || alarms(&clock).lease(Duration::from_secs(1)).open(site.location());
    let first = open().await.unwrap();
    set(&first, "a", "first", 0, "before").await;
    set(&first, "a", "second", 1, "after").await;
    pending_are(&first, &[("second", 1)]).await;
    let second = open().await.unwrap();
    drop(first);

    clock.advance(MINUTE);
    until("it has rung", async || rang(&second, "a").await.len() > 1).await;
    assert_eq!(rang(&second, "a").await, ["before", "after"]);
    second.shutdown().await;
}

async fn nodes_with_other_aggregates_each_fire_their_own_timers(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let first = alarms(&clock).open(site.location()).await.unwrap();
    set(&first, "a", "key", 1, "tune").await;
    pending_are(&first, &[("key", 1)]).await;
    let second = App::builder().aggregate::<Till>().open(site.location()).await.unwrap();
    pending_are(&second, &[]).await;
    // A node looks for tables that it has replaced twice a second.
    tokio::time::sleep(Duration::from_millis(1200)).await;

    clock.advance(MINUTE);
    pending_are(&first, &[]).await;
    assert_eq!(rang(&first, "a").await, ["tune"]);
    tokio::join!(first.shutdown(), second.shutdown());
}

#[tokio::test]
async fn deleting_the_derived_database_neither_repeats_nor_loses_a_timer() {
    let (site, clock) = (Site::new(Engine::Sled), Clock::manual(Timestamp::EPOCH));
    let app = alarms(&clock).open(site.location()).await.unwrap();
    set(&app, "a", "fired", 1, "before").await;
    set(&app, "a", "cancelled", 1, "never").await;
    set(&app, "a", "pending", 2, "after").await;
    app.entity::<Alarm>("a").send(Wish::Cancel("cancelled")).await.unwrap();
    clock.advance(MINUTE);
    pending_are(&app, &[("pending", 2)]).await;
    app.shutdown().await;

    std::fs::remove_dir_all(site.folder().unwrap().join("derived")).unwrap();
    let app = alarms(&clock).open(site.location()).await.unwrap();
    pending_are(&app, &[("pending", 2)]).await;
    clock.advance(MINUTE);
    pending_are(&app, &[]).await;
    assert_eq!(rang(&app, "a").await, ["before", "after"]);
    app.shutdown().await;
}

#[tokio::test]
async fn more_timers_than_are_fired_at_once_all_fire_on_the_systems_clock() {
    let app = alarms(&Clock::default()).open("memory:").await.unwrap();
    let ids: Vec<_> = (0..1500).map(|number| number.to_string()).collect();
    let wish = || Wish::Set("key", Duration::from_millis(300), Ring::Once("tune".into()));
    try_join_all(ids.iter().map(|id| app.entity::<Alarm>(id).send(wish()).into_future()))
        .await
        .unwrap();
    pending_are(&app, &[]).await;
    for id in &ids {
        assert_eq!(rang(&app, id).await, ["tune"]);
    }
}
