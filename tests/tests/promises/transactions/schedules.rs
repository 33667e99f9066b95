//! Seeded SmallBank runs equal a serial replay of their journal, whatever goes wrong meanwhile.
//!
//! `EVENFOLD_SEED=n` runs one seed. It fixes what is done, though not how tasks interleave.

use std::sync::Arc;
use std::time::Duration;

use evenfold::{App, SendError};
use evenfold_tests::faults::{Faults, Mishap};
use evenfold_tests::on_every_store;
use evenfold_tests::smallbank::{Ack, Request, audit};
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::{in_time, until};
use fastrand::Rng;
use futures::future::{join_all, try_join_all};

use super::{PATIENT, patient, started};

on_every_store!(smallbank_equals_a_serial_replay);

const CLIENTS: usize = 12;
const REQUESTS: usize = 15;

async fn smallbank_equals_a_serial_replay(site: Site) {
    run(&site, if site.is_shared() { 3 } else { 1 }, Rng::with_seed(100)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn so_do_many_schedules_on_one_node_and_on_several() {
    let chosen = std::env::var("EVENFOLD_SEED").map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(0..9, |seed| seed..seed + 1) {
        // Shown only if the test fails, and then the last one is the culprit.
        println!("EVENFOLD_SEED={seed}");
        run(&Site::new(Engine::Memory), 1 + seed as usize % 3, Rng::with_seed(seed)).await;
    }
}

#[derive(Default)]
struct Told {
    acks: Vec<Ack>,
    not_applied: Vec<String>,
}

async fn run(site: &Site, count: usize, mut rng: Rng) {
    let (customers, mut nodes) = (rng.choice([2, 4, 30]).unwrap(), Vec::new());
    for _ in 0..count {
        let (store, faults) = Faults::around(site.store().await);
        let bounds = patient().pending_commands(rng.choice([3, 1000]).unwrap());
        let app = bounds.live_entities(rng.choice([2, 1000]).unwrap()).open(store).await.unwrap();
        nodes.push((app, faults));
    }
    let start = |number: usize| {
        let (app, faults) = nodes[number % count].clone();
        tokio::spawn(client(app, faults, number, customers, rng.fork()))
    };
    let told = in_time("the clients finish", try_join_all((0..CLIENTS).map(start))).await.unwrap();
    for (app, faults) in &nodes {
        faults.call_off();
        until("all is settled", async || app.status().await.pending_commands == 0).await;
        faults.land_delayed().await;
    }

    let acks: Vec<_> = told.iter().flat_map(|told| told.acks.clone()).collect();
    assert!(acks.len() > CLIENTS * REQUESTS / 2);
    for (app, _) in &nodes {
        let stored = audit(app, &acks).await.unwrap();
        let mut not_applied = told.iter().flat_map(|told| &told.not_applied);
        assert_eq!(not_applied.find(|key| stored.contains_key(*key)), None, "it was applied");
    }
    join_all(nodes.iter().map(|(app, _)| app.shutdown())).await;
}

async fn client(
    app: App,
    faults: Arc<Faults>,
    number: usize,
    customers: u32,
    mut rng: Rng,
) -> Told {
    let mut told = Told::default();
    for step in 0..REQUESTS {
        let (request, key) = (Request::random(&mut rng, customers), format!("{number}-{step}"));
        match rng.u8(..40) {
            0 => faults.plan([Mishap::Refused]),
            1 => faults.plan([Mishap::AnswerLost]),
            2 => faults.plan([Mishap::Delayed]),
            3 => drop(faults.land_delayed().await),
            _ => {}
        }
        match rng.u8(..12) {
            // The caller leaves.
            0 => drop(started(Box::pin(request.send(&app, &key, PATIENT)))),
            1 => match request.send(&app, &key, Duration::from_micros(rng.u64(..5000))).await {
                Ok(reply) => told.acks.push((key, reply)),
                Err(SendError::NotApplied(_)) => told.not_applied.push(key),
                Err(_) => {}
            },
            2 => {
                let twice = join_all([(); 2].map(|()| request.settle(&app, &key))).await;
                told.acks.extend(twice.into_iter().map(|reply| (key.clone(), reply)));
            }
            _ => told.acks.push((key.clone(), request.settle(&app, &key).await)),
        }
    }
    told
}
