//! Clients on a disk that fails and forgets, audited against what they were told.
//!
//! A seed fixes the commands and the faults, but not how threads interleave.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use evenfold::{App, SendError};
use fastrand::Rng;
use futures::future::join_all;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::audit::audit;
use super::simulated::{Cue, Disk, Loss, Mishap, Target};
use super::tills::{Ack, Bucket, Pay, tills};
use crate::wait::in_time;

const CRASHES: usize = 3;
const CLIENTS: usize = 4;
const TARGETS: [Target; 4] = [Target::Log, Target::Derived, Target::Ring, Target::Segments];

/// What the clients know.
#[derive(Default)]
struct Model {
    sent: Vec<Pay>,
    acknowledged: Vec<Ack>,
    /// Payments of which the last attempt was not applied, and no earlier one was made.
    refused: Vec<u64>,
}

struct World {
    rng: Rng,
    disk: Disk,
    losses: &'static [Loss],
    targets: &'static [Target],
    model: Mutex<Model>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let losses = &[Loss::None, Loss::All, Loss::Suffix, Loss::Scattered];
        // Two worlds in three have files, as a folder does.
        let (disk, targets): (_, &[_]) = match seed % 3 {
            0 => (Disk::new(rng.u64(..)), &TARGETS[..2]),
            _ => (Disk::with_files(rng.u64(..)), &TARGETS),
        };
        Self { disk, rng, losses, targets, model: Mutex::default() }
    }

    async fn run(&mut self) -> Result<()> {
        for crash in 1..=CRASHES {
            self.live_until_a_mishap().await;
            // Without an audit, the next mishap can strike the recovery from this one.
            if crash == CRASHES || self.rng.u8(..3) > 0 {
                self.audit().await.with_context(|| format!("after crash {crash}"))?;
            }
        }
        Ok(())
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    async fn live_until_a_mishap(&mut self) {
        let soon = self.pick(&[8, 30, 60]);
        let cue = Cue {
            mishap: self.pick(&[Mishap::Stop, Mishap::Stop, Mishap::Fail, Mishap::Panic]),
            target: self.pick(self.targets),
            on_read: self.rng.u8(..5) == 0,
            after: self.rng.u32(..soon),
        };
        self.disk.cue(cue);
        let scripts: Vec<_> = (0..CLIENTS).map(|_| self.script()).collect();
        let rebuilds = self.rng.u8(..4) == 0;

        if let Ok(store) = self.disk.store().await {
            let work = async {
                let Ok(app) = tills().open(&store).await else { return };
                if rebuilds {
                    let _ = app.view::<Bucket>().rebuild().await;
                }
                join_all(scripts.into_iter().map(|script| self.client(&app, script))).await;
            };
            tokio::select! {
                () = in_time("every client has an answer", work) => {}
                () = self.disk.stopped() => {}
            }
            // This writes the derived database, so a cue may strike here.
            in_time("the store closes", store.close()).await;
        }
        self.crash();
    }

    /// New payments, and repeats of earlier ones whatever became of those.
    fn script(&mut self) -> Vec<(Pay, bool)> {
        let payment = |_| {
            let longest = self.pick(&[50, 50, 50, 12_000]);
            let (rng, sent) = (&mut self.rng, &self.model.get_mut().sent);
            let new = Pay { till: rng.u16(..4), key: rng.u64(..), padding: rng.usize(..longest) };
            let (repeats, back) = (rng.u8(..4) == 0, rng.usize(..8));
            sent.iter().nth_back(back).filter(|_| repeats).map_or((new, true), |old| (*old, false))
        };
        (0..6).map(payment).collect()
    }

    async fn client(&self, app: &App, script: Vec<(Pay, bool)>) {
        for (payment, is_new) in script {
            self.model.lock().sent.push(payment);
            self.model.lock().refused.retain(|&key| key != payment.key);
            match payment.send(app).await {
                Ok(ack) => self.model.lock().acknowledged.push(ack),
                Err(SendError::NotApplied(_)) if is_new => {
                    self.model.lock().refused.push(payment.key);
                }
                Err(SendError::NotApplied(_) | SendError::InDoubt(_)) => {}
                Err(error) => panic!("a failing disk makes no command wrong, but: {error}"),
            }
        }
    }

    async fn audit(&mut self) -> Result<()> {
        let store = self.disk.store().await?;
        let app = tills().open(&store).await?;
        let model = self.model.get_mut();
        let stored = audit(&app, &model.acknowledged).await?.payments;
        for key in stored.keys() {
            ensure!(!model.refused.contains(key), "{key} was not applied, and yet is stored");
            ensure!(model.sent.iter().any(|sent| sent.key == *key), "{key} was never sent");
        }
        // What has been read is acknowledged too.
        model.acknowledged = stored.into_values().collect();
        match self.rng.bool() {
            true => app.shutdown().await,
            false => self.disk.stop(),
        }
        drop(app);
        store.close().await;
        self.crash();
        Ok(())
    }

    fn crash(&mut self) {
        let loss = self.pick(self.losses);
        self.disk.crash(loss);
    }
}

async fn run_seed(seed: u64) -> Result<Disk> {
    let mut world = World::new(seed);
    let ran = tokio::spawn(async move { world.run().await.map(|()| world.disk) }).await;
    let again = || format!("seed {seed} failed: run `strain simulate {seed} {}`", seed + 1);
    ran.with_context(again)?.with_context(again)
}

/// Runs each seed, on all of the runtime's workers.
pub async fn simulate(seeds: Range<u64>) -> Result<()> {
    // A world often waits for a thread or a timer, so each worker takes several.
    let at_once = 4 * tokio::runtime::Handle::current().metrics().num_workers();
    let mut disks = stream::iter(seeds.clone()).map(run_seed).buffer_unordered(at_once);
    let (mut mishaps, mut discards, mut segments) = (Vec::new(), 0, 0);
    while let Some(disk) = disks.next().await.transpose()? {
        mishaps.extend(disk.mishaps());
        (discards, segments) = (discards + disk.discards(), segments + disk.segments());
    }
    let count = seeds.count();
    let struck = TARGETS.map(|target| (target, mishaps.iter().filter(|it| **it == target).count()));
    println!(
        "{count} seeds passed: mishaps {struck:?}, {segments} segments sealed, {discards} derived \
         databases discarded"
    );
    let is_each_struck = struck.iter().all(|(_, times)| *times > count / 10);
    ensure!(count < 100 || mishaps.len() > count && is_each_struck, "too few cues strike");
    ensure!(count < 100 || segments > count, "too few segments are sealed");
    Ok(())
}

/// Runs one seed as if the store never synced.
pub async fn simulate_without_syncs(seed: u64) -> Result<()> {
    let mut world = World { losses: &[Loss::All], ..World::new(seed) };
    world.disk.skip_syncs();
    world.run().await
}
