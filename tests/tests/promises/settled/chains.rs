//! Work that ends is waited for, wherever it is.

use std::pin::pin;

use evenfold::Slices;
use evenfold::store::{Sharing, Store};
use evenfold_tests::faults::Faults;
use evenfold_tests::{on_every_store, on_shared_stores};
use fastrand::Rng;

use super::*;

on_every_store!(random_chains_have_run_as_far_as_the_clock_allows, a_rebuild_is_over);
on_shared_stores!(random_chains_have_run_on_two_nodes, another_nodes_rebuild_is_over);

const RUNNERS: u8 = 5;

fn random_legs(random: &mut Rng) -> Vec<Leg> {
    let count = random.usize(..7);
    let leg = |_| match (random.u8(..6), random.u8(..RUNNERS)) {
        (0, _) => Leg::Timer(1),
        (1 | 2, _) => Leg::Timer(0),
        (3, to) => Leg::Send(to),
        (4, to) => Leg::Retry(to),
        (_, to) => Leg::Enqueue(to),
    };
    (0..count).map(leg).collect()
}

/// Counts a baton's runners up to a timer that is not due, and gives what is left of it then.
fn run(mut runner: u8, legs: &[Leg], counts: &mut BTreeMap<String, u32>) -> Option<(u8, Vec<Leg>)> {
    for at in 0..=legs.len() {
        *counts.entry(runner.to_string()).or_default() += 1;
        match legs.get(at) {
            Some(Leg::Timer(1)) => return Some((runner, legs[at + 1..].to_vec())),
            Some(Leg::Send(to) | Leg::Retry(to) | Leg::Enqueue(to)) => runner = *to,
            _ => {}
        }
    }
    None
}

async fn random_chains(site: Site, nodes: usize, seed: u64) {
    let (race, tally, mut apps) = (Race::at(site).await, Tally::default(), Vec::new());
    for _ in 0..nodes {
        let builder = race.builder().handler(race.handler()).read_model("tally", tally.clone());
        apps.push(race.open(builder).await);
    }
    let app = &apps[0];
    let runners = || (0..RUNNERS).map(|id| app.entity::<Runner>(id.to_string())).collect();
    let runners = race.coach.runners.get_or_init(runners);

    let (mut random, mut expected) = (Rng::with_seed(seed), BTreeMap::new());
    let mut waiting = Vec::new();
    for round in 0..10 {
        // Never both, so that no command keeps the app busy while the timers wake.
        let mut moving = Vec::new();
        if round % 2 == 0 {
            for _ in 0..random.usize(2..5) {
                let (runner, legs) = (random.u8(..RUNNERS), random_legs(&mut random));
                drop(runners[usize::from(runner)].send(Baton(legs.clone())).enqueue().unwrap());
                moving.push((runner, legs));
            }
        } else {
            race.clock.advance(MINUTE);
            moving.append(&mut waiting);
        }
        waiting.extend(moving.iter().filter_map(|(at, legs)| run(*at, legs, &mut expected)));

        app.settled().await.unwrap();
        assert_eq!(tally.0.lock().1, expected, "seed {seed}, round {round}");
        for (runner, count) in &expected {
            assert_eq!(score(app, runner).await, *count, "seed {seed}, round {round}");
        }
        assert_eq!(app.timers(100).await.unwrap().len(), waiting.len());
    }
    for app in apps {
        app.shutdown().await;
    }
}

async fn random_chains_have_run_as_far_as_the_clock_allows(site: Site) {
    let seed = site.engine() as u64;
    random_chains(site, 1, seed).await;
}

async fn random_chains_have_run_on_two_nodes(site: Site) {
    let seed = 100 + site.engine() as u64;
    random_chains(site, 2, seed).await;
}

async fn rebuild(site: Site, nodes: usize) {
    let (race, mut apps) = (Race::at(site).await, Vec::new());
    for _ in 0..nodes {
        apps.push(race.open(race.builder()).await);
    }
    start(&apps[0], "a", &[Leg::Timer(0); 20]).await;
    apps[0].settled().await.unwrap();

    // On NATS each node has rows of its own, and a folder cannot be opened twice.
    let store = if nodes > 1 { Some(race.site.store().await) } else { None };
    let end = apps[0].end().await.unwrap();
    apps[nodes - 1].view::<Score>().rebuild().await.unwrap();
    apps[0].settled().await.unwrap();
    if let Some(store) = store.filter(|store| store.sharing == Sharing::Everything) {
        let tables = store.rows.tables().await.unwrap();
        let rebuilt = tables.iter().find(|table| table.spec.generation == 2).unwrap();
        assert!(rebuilt.checkpoints.lowest(Slices::ALL) >= end);
    }
    assert_eq!(apps[0].status().await.views[0].rebuild, None);
    assert_eq!(score(&apps[0], "a").await, 21);

    // Rows that were removed have nothing to catch up on.
    assert!(apps[0].remove_view("scores").await.unwrap());
    start(&apps[0], "a", &[]).await;
    apps[0].settled().await.unwrap();
    for app in apps {
        app.shutdown().await;
    }
}

async fn a_rebuild_is_over(site: Site) {
    rebuild(site, 1).await;
}

async fn another_nodes_rebuild_is_over(site: Site) {
    rebuild(site, 2).await;
}

#[tokio::test]
async fn a_command_that_nobody_awaits_and_a_store_that_is_down_are_waited_for() {
    let (store, faults) = Faults::around(Store::memory());
    let builder = App::builder().aggregate::<Runner>().projection::<Score>().timeout(LONG);
    let app = builder.open(store).await.unwrap();
    faults.holds_appends.send_replace(true);
    drop(app.entity::<Runner>("a").send(Baton(Vec::new())).enqueue().unwrap());

    let mut settled = pin!(app.settled());
    assert!(tokio::time::timeout(SHORT, &mut settled).await.is_err());
    faults.is_down.store(true, SeqCst);
    assert!(tokio::time::timeout(SHORT, &mut settled).await.is_err());
    faults.is_down.store(false, SeqCst);
    faults.holds_appends.send_replace(false);
    settled.await.unwrap();
    assert_eq!(score(&app, "a").await, 1);
}
